"""Mini-batch K-means, in which each centre is a running mean of the rows that it was given."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.centroids import Centroids, Partition
from daskcluster.kernels.moments import share
from daskcluster.methods.kmeans.centre_search import score_clusterings
from daskcluster.methods.kmeans.lloyd import Clustering, squared_moves
from daskcluster.methods.kmeans.seeding import draw
from daskcluster.methods.loop import Summarize
from daskcluster.methods.samples import most_rows
from daskcluster.methods.sweep import Candidate

#: A mean of m rows leaves 1/m of its cluster's inertia in excess, so early stopping waits for this many.
ROWS_PER_CENTRE = 1000
# Before this many rows, which take milliseconds, a lull in the smoothed inertia is only noise.
_LEAST_ROWS = 50_000
# Each batch's share in the smoothed inertia.
_SMOOTHING = 0.1


@dataclass(frozen=True)
class Learner:
    """Centres, with the weight of the batches that they have absorbed so far."""

    centroids: Centroids
    counts: np.ndarray  #: (K,) the weight that each centre has absorbed, whose inverse is its learning rate
    error: float = math.inf  #: the smoothed `error_per_row`
    #: the share of each centre's count that had each column. It broadcasts to (K, d).
    coverage: np.ndarray = field(default_factory=lambda: np.ones((1, 1)))
    grown: bool = False  #: whether the counts are of a search's many rows, and so need not fade

    def absorb(self, batch: Partition) -> "Learner":
        """Step towards the means of a batch."""
        centres, counts = self.centroids.centres, self.counts + batch.sizes
        observed = self.counts[:, None] * self.coverage + batch.observed
        moved = centres + share(batch.observed, observed) * (batch.moments.means - centres)
        error = smoothed(self.error, error_per_row(batch))
        return Learner(self.centroids.at(moved), counts, error, share(observed, counts[:, None]), self.grown)

    def revive(self, batch: Sample, ratio: float, generator: np.random.Generator) -> "Learner":
        """Move the centres with at most `ratio` of the largest count to rows drawn by squared distance."""
        learner = self
        for k in np.flatnonzero(self.counts <= ratio * self.counts.max()):
            odds = learner.centroids.classify(batch.values)[1] * batch.weights
            if not odds.any():
                break
            centres, counts = learner.centroids.centres.copy(), learner.counts.copy()
            centres[k], counts[k] = learner.centroids.impute(batch.values[draw(odds, 1, generator)])[0], 0.0
            learner = replace(learner, centroids=learner.centroids.at(centres), counts=counts)
        return learner


def error_per_row(batch: Partition) -> float:
    """Return the mean squared distance, scaled up to all columns so that gaps do not lower it."""
    return batch.inertia / float(batch.observed.sum(axis=0).mean())


def smoothed(earlier: float, error: float) -> float:
    """Return the moving average of the batches' errors. `earlier` is infinite before the first."""
    return error if math.isinf(earlier) else earlier + _SMOOTHING * (error - earlier)


@dataclass(frozen=True)
class Schedule:
    """The size of batches and the rules that stop them, under scikit-learn's names."""

    batch_size: int
    max_iter: int
    tol: float
    max_no_improvement: int | None
    reassignment_ratio: float
    effort: float

    def least_rows(self, learner: Learner, n_rows: int) -> float:
        """Return how many more rows a learner must be fed, which is none if it grew on all rows."""
        rows = self.effort**2 * max(_LEAST_ROWS, ROWS_PER_CENTRE * len(learner.counts))
        return min(rows, n_rows) - learner.counts.sum() if learner.grown else rows


def learn(
    rows: Rows, learners: list[Learner], schedule: Schedule, generator: np.random.Generator
) -> list[tuple[Learner, list[float]]]:
    """Feed the same batches to each learner. Return it with its error after each."""
    results = [(learner, False, list[float]()) for learner in learners]
    variance = float(((rows.statistics.deviation / learners[0].centroids.scale) ** 2).mean())
    least = [schedule.least_rows(learner, rows.n_rows) for learner in learners]
    enough = max(need if item.grown else 2 * need for need, item in zip(least, learners, strict=True))
    for batches in _draws(rows, schedule, enough if schedule.max_no_improvement else math.inf, generator):
        live = [index for index, (_, settled, _) in enumerate(results) if not settled]
        rows.report("mini-batches", len(results) - len(live), len(results))
        held, seed = rows.share(batches), int(generator.integers(2**31))
        calls = [
            (held, results[index][0], results[index][2], least[index], schedule, variance, seed)
            for index in live
        ]
        for index, result in zip(live, rows.map(_feed, calls), strict=True):
            results[index] = result
        rows.unshare(held)
        if all(settled for _, settled, _ in results):
            break
    return [(learner, errors) for learner, _, errors in results]


def score_learners(
    rows: Rows, results: list[tuple[Learner, list[float]]], audit: Sample, effort: float
) -> list[Candidate]:
    """Make the one pass. A learner has converged if a Lloyd step would gain at most 1% of its inertia.

    A lower `effort` allows for more. Each candidate's learner has the counts of all rows, so that a later
    batch weighs no more than it should.
    """
    clusterings, learners = [], []
    partitions = rows.aggregate([Summarize(learner.centroids) for learner, _ in results])
    for (learner, _), partition in zip(results, partitions, strict=True):
        centroids, gain = learner.centroids, learner.centroids.gain(partition)
        clusterings.append(
            Clustering(centroids, partition, bool(gain <= 0.01 / min(effort, 1) * partition.inertia), ())
        )
        learners.append(replace(learner, counts=partition.sizes))
    histories: list[list[dict[str, float]]] = [
        [{"iteration": step, "batch_inertia": error} for step, error in enumerate(errors, 1)]
        for _, errors in results
    ]
    return [
        replace(candidate, model=replace(candidate.model, model=learner))
        for candidate, learner in zip(score_clusterings(clusterings, histories, audit), learners, strict=True)
    ]


def _draws(rows: Rows, schedule: Schedule, enough: float, generator: np.random.Generator) -> Iterator[Sample]:
    """Yield shuffled rows from all over the input, in whole batches, for `max_iter` epochs."""
    size = schedule.batch_size
    wanted = max(1, int(min(most_rows(rows), enough + size)) // size) * size
    whole = rows.sample(wanted, generator).collapse() if rows.n_rows <= wanted else None
    left = schedule.max_iter * math.ceil((rows.n_rows if whole is None else len(whole)) / size) * size
    while left > 0:
        sample = whole or rows.sample(wanted, generator)
        # Rows are drawn by weight, so that each counts as one.
        cumulative = sample.weights.cumsum()
        marks = (generator.permutation(wanted)[:left] + generator.random()) * cumulative[-1] / wanted
        picks = np.minimum(np.searchsorted(cumulative, marks, side="right"), len(sample) - 1)
        yield Sample(sample.values[picks], np.ones(len(picks)), sample.row_numbers[picks])
        left -= wanted


def _feed(
    batches: Sample,
    learner: Learner,
    errors: list[float],
    least: float,
    schedule: Schedule,
    variance: float,
    seed: int,
) -> tuple[Learner, bool, list[float]]:
    """Feed batches to a learner. Return it, whether it has settled, and its errors so far."""
    size, k, errors = schedule.batch_size, len(learner.counts), list(errors)
    generator = np.random.default_rng([seed, k])
    for start in range(0, len(batches), size):
        batch, before = batches.take(slice(start, start + size)), learner.centroids
        # Early batches met poor centres. Weighting batch t by t² forgets them, and still averages the noise.
        fading = 1.0 if learner.grown else ((len(errors) + 1) / (len(errors) + 2)) ** 2
        learner = replace(learner, counts=learner.counts * fading).absorb(
            before.summarize(batch.values, None)
        )
        errors.append(learner.error)
        if len(errors) % math.ceil(10 * k / size) == 0:
            learner = learner.revive(batch, schedule.reassignment_ratio, generator)
        shift = squared_moves(before, learner.centroids).sum()
        patience = schedule.max_no_improvement
        stale = patience and len(errors) * size >= least and (learner.grown or _is_stale(errors, patience))
        if stale or (schedule.tol and shift <= schedule.tol * variance):
            return learner, True, errors
    return learner, False, errors


def _is_stale(errors: list[float], patience: int) -> bool:
    return len(errors) > patience and min(errors[-patience:]) >= min(errors[:-patience]) * (1 - 1e-9)
