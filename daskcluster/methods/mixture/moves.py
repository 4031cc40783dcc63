"""Moves that add, remove or relocate a mixture's components: splits, births, merges and trades.

Splits and merges are those of split-and-merge EM (Ueda et al., 2000). A trade makes many at once, as in
breathing K-means (Fritzke, 2020): it splits some components, lets EM settle, and merges as many. It costs a
few dozen E-steps however many components it moves.
"""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, xlogy

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.centroids import Centroids
from daskcluster.estimation.components import slices
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.methods.kmeans.seeding import kmeans_plus_plus
from daskcluster.methods.mixture.em import Estimate, Halves, Problem
from daskcluster.methods.mixture.starts import group, whole

# In a large search, two components that share this much of their rows are split alike.
_ALIKE = 0.93
#: What a second component's parameter gains on pure noise. Scaled up from a thinned sample, that would win.
LUCK = 0.7
#: How many of the worst-explained rows are looked at for a missing cluster.
N_WORST = 1024
# The steps of EM between a trade's splits and its merges.
_N_STEPS = 6
# The share of a merge's loss that is left, at the least, once the neighbours have closed in.
_LOST = 0.25


@dataclass(frozen=True)
class Members:
    """A component's rows in a sample, without those that it barely explains."""

    rows: np.ndarray
    shares: np.ndarray  #: its responsibility for each

    @property
    def core(self) -> np.ndarray:
        """Return the rows that are mostly the component's own, by which a later fit recognises it."""
        return self.rows[self.shares > self.shares.max(initial=0) / 2]


@dataclass(frozen=True)
class Split:
    """A pair to replace one component, and a rough figure for its gain in log-likelihood."""

    component: int
    gain: float
    pair: Statistics


def members(sample: Sample, mixture: Mixture) -> list[Members]:
    """Return the rows of the sample that each component partly explains."""
    pieces = [piece for pieces in sample.by_slice(_responsibilities, mixture) for piece in pieces]
    starts = np.cumsum([0, *(piece[0] for piece in pieces)])
    rows = np.concatenate([start + piece[1] for start, piece in zip(starts, pieces, strict=False)])
    components, shares = (np.concatenate([piece[field] for piece in pieces]) for field in (2, 3))
    ends = np.bincount(components, minlength=len(mixture) + 1).cumsum()[: len(mixture)]
    groups = np.split(components.argsort(kind="stable"), ends)[:-1]
    return [Members(rows[own].astype(np.int32), shares[own]) for own in groups]


def _responsibilities(sample: Sample, mixture: Mixture) -> list[tuple]:
    pieces = []
    for some in slices(sample.values, len(mixture)):
        posteriors = mixture.posteriors(sample.values[some])
        rows, components = np.nonzero(posteriors > 0.01)
        pieces.append((len(posteriors), rows, components.astype(np.int16), posteriors[rows, components]))
    return pieces


def find_splits(
    problem: Problem, estimate: Estimate, owners: Sequence[Members], generator: np.random.Generator
) -> list[Split]:
    """Return each component's best split, the greatest gain first. New ones join `problem.halves`."""
    alone = replace(problem.family, noise=None) if problem.family.noise else problem.family
    size = alone.n_parameters(1)
    known = {k: _recall(problem, own.core) for k, own in enumerate(owners) if len(own.rows) > 1}
    calls = {}
    for k in (k for k, halves in known.items() if halves is None):
        own = problem.sample.take(owners[k].rows)
        own = replace(own, weights=own.weights * owners[k].shares).thin(1000 + 20 * size, generator)
        component = replace(estimate.mixture.take(slice(k, k + 1)), noise=None)
        calls[k] = Problem(own, alone, problem.max_iter, large=problem.large), component, owners[k].core
    found = dict(zip(calls, problem.sample.map(_halve, list(calls.values())), strict=True))
    problem.halves.extend(filter(None, found.values()))
    luck, splits = LUCK * problem.family.n_parameters(1), []
    for k, halves in (known | found).items():
        if halves:
            factor = estimate.statistics.counts[k] / halves.pair.total
            splits.append(Split(k, (halves.gain - luck) * factor, halves.pair.times(factor)))
    return sorted(splits, key=lambda split: -split.gain)


def _recall(problem: Problem, core: np.ndarray) -> Halves | None:
    """Return the remembered split of a component with nearly these rows, if there is one."""
    inside, likeness = np.zeros(len(problem.sample), bool), _ALIKE if problem.large else 1
    inside[core] = True
    for halves in reversed(problem.halves):
        least = likeness * max(len(core), len(halves.core))
        if min(len(core), len(halves.core)) >= least and np.count_nonzero(inside[halves.core]) >= least:
            return halves
    return None


def _halve(problem: Problem, component: Mixture, core: np.ndarray) -> Halves | None:
    """Cut the rows in the ways that their shape suggests, and let EM pursue the best cut."""
    sample, family = problem.sample, problem.family
    with contextlib.suppress(np.linalg.LinAlgError):
        single = problem.evaluate(family.m_step(problem.expect(component).statistics))
        cuts = single.mixture.components.splits(sample.values, sample.weights)
        starts = (family.m_step(group(sample, family, cut.astype(np.intp), 2)) for cut in cuts)
        trials = [problem.improve(problem.evaluate(start), 1 if problem.large else 3) for start in starts]
        to_beat = single.log_likelihood + LUCK * family.n_parameters(1) if problem.large else -math.inf
        best = problem.improve(problem.best(trials, problem.objective), 9, to_beat)
        return Halves(core, problem.objective(best) - problem.objective(single), best.statistics)
    return None


@dataclass(frozen=True)
class Move:
    """The statistics that a move leads to, and a rough figure for its gain in log-likelihood."""

    gain: float
    statistics: Statistics


def splits(problem: Problem, estimate: Estimate, generator: np.random.Generator, n: int = 4) -> list[Move]:
    """Return the `n` best moves that replace a component by two."""
    found = find_splits(problem, estimate, members(problem.sample, estimate.mixture), generator)
    return [
        Move(split.gain, Statistics.join([estimate.statistics.without(split.component), split.pair]))
        for split in found[:n]
    ]


def births(problem: Problem, mixture: Mixture, generator: np.random.Generator) -> list[Move]:
    """Return moves that add a component for the worst-explained rows: a wide one, and perhaps a compact."""
    sample, family = problem.sample, problem.family
    others = mixture.implied(sample.total_weight)
    densities = mixture.log_density(sample.values)
    order = np.argsort(densities, kind="stable")[: min(N_WORST, 1 + len(sample) // 4)]
    worst = sample.take(order)
    # A cluster hidden under others shows only in their tails, as an excess of rows along its wide axes.
    moves = [Move(0.0, Statistics.join([others, whole(worst, family).times(0.25)]))]
    gain, born, n_rows = _compact(problem, mixture, worst, densities[order], generator)
    if not family.starved(n_rows) or gain > family.n_parameters(1):
        moves.append(Move(gain, Statistics.join([others, born])))
    return moves


def _compact(
    problem: Problem, mixture: Mixture, worst: Sample, densities: np.ndarray, generator: np.random.Generator
) -> tuple[float, Statistics, np.ndarray]:
    """Place a component of the usual shape where it helps most. Return its gain, statistics and rows."""
    family, total = problem.family, problem.sample.total_weight

    def usual(rows: Sample, labels: np.ndarray) -> Statistics:
        return mixture.components.transplant(mixture.weights, group(rows, family, labels, labels[-1] + 1))

    white = family.estimate(usual(worst, np.zeros(len(worst), int))).whiten(worst.values, 0)
    spread = kmeans_plus_plus(replace(worst, values=white), 8, np.ones(white.shape[1]), generator)
    nearest = Centroids(white, spread.scale).classify(spread.centres)[0]
    seeds = np.r_[nearest, np.unique(np.geomspace(1, len(white), 8).astype(int)) - 1]
    odds = family.estimate(usual(worst.take(seeds), np.arange(len(seeds)))).log_densities(worst.values)
    odds -= densities
    shares = np.full((len(seeds), 1), 0.01)
    for _ in range(4):
        claimed = expit(odds + np.log(shares))
        claims = claimed * worst.weights
        shares = np.maximum(claims.sum(axis=1, keepdims=True) / total, 1e-300)
    gains = np.logaddexp(0, odds + np.log(shares)) @ worst.weights - shares[:, 0] * total
    best = gains.argmax()
    born = usual(replace(worst, weights=claims[best] + 1e-300), np.zeros(len(worst), int))
    return gains[best], born, claimed[best].sum()


def merges(family: Family, estimate: Estimate, n_pairs: int) -> list[Statistics]:
    """Return statistics with one component fewer: without the lightest, or with a pair merged.

    Where there is noise, the component that is spread thinnest may also join that.
    """
    statistics, mixture = estimate.statistics, estimate.mixture
    moves, counts = [statistics.without(int(statistics.counts.argmin()))], mixture.weights * statistics.total
    for first, second in mergeable(family, estimate, n_pairs):
        merged = family.merged(statistics, np.array([[first], [second]]))
        moves.append(Statistics.join([statistics.without(first, second), merged]))
    if mixture.noise is not None:
        thinnest = int((mixture.log_weights - np.log(mixture.components.variances).sum(axis=1) / 2).argmin())
        moves.append(replace(statistics.without(thinnest), noise=statistics.noise + counts[thinnest]))
    return moves


def mergeable(family: Family, estimate: Estimate, n: int) -> list[tuple[int, int]]:
    """Return the `n` pairs that lose least by merging, under each of two bounds, and the lightest pair."""
    statistics, mixture = estimate.statistics, estimate.mixture
    pairs, counts = _close_pairs(mixture), mixture.weights * statistics.total
    losses = family.merge_losses(mixture, statistics, pairs)
    # The loss is overstated for pairs that lie apart, by up to the entropy of choosing between them.
    joint = counts[pairs].sum(axis=0)
    apart = losses - (xlogy(joint, joint) - xlogy(counts, counts)[pairs].sum(axis=0))
    best = pairs.T[np.column_stack([np.argsort(losses), np.argsort(apart)])[:n].ravel()].tolist()
    return list(dict.fromkeys(map(tuple, [*best, sorted(np.argsort(counts)[:2].tolist())])))


def _close_pairs(mixture: Mixture, n_neighbours: int = 8) -> np.ndarray:
    """Pair each component with its nearest few (2, m), so that the pairs grow with K and not K²."""
    k, distances = len(mixture), mixture.components.separations()
    distances = np.minimum(distances, distances.T) + np.diag(np.full(k, np.inf))
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : min(n_neighbours, k - 1)]
    close = np.zeros((k, k), bool)
    np.put_along_axis(close, nearest, True, axis=1)
    return np.array(np.nonzero(np.triu(close | close.T)))


def trades(problem: Problem, estimate: Estimate, generator: np.random.Generator) -> list[Statistics]:
    """Return the statistics after splitting every component that would repay a merge, and merging as many.

    The list is empty if no split would.
    """
    family, owners = problem.family, members(problem.sample, estimate.mixture)
    found = [split for split in find_splits(problem, estimate, owners, generator) if split.gain > 0]
    found = found[: len(estimate.mixture) // 3]
    losses = _cheapest_merges(problem, estimate, owners, len(found)).values()
    chosen = [split for split, loss in zip(found, losses, strict=False) if split.gain > _LOST * loss]
    if not chosen:
        return []
    others = estimate.statistics.without(*(split.component for split in chosen))
    grown = problem.evaluate(family.m_step(Statistics.join([others, *(split.pair for split in chosen)])))
    grown = problem.improve(grown, _N_STEPS)
    cheapest = _cheapest_merges(problem, grown, members(problem.sample, grown.mixture), len(chosen))
    if len(cheapest) < len(chosen):
        return []
    pairs, statistics = np.array(list(cheapest)).T, grown.statistics
    return [Statistics.join([statistics.without(*pairs.ravel()), family.merged(statistics, pairs)])]


def _cheapest_merges(
    problem: Problem, estimate: Estimate, owners: Sequence[Members], n: int
) -> dict[tuple[int, int], float]:
    """Return up to `n` disjoint pairs, each with the log-likelihood that merging it loses."""
    if not n:
        return {}
    shortlist = mergeable(problem.family, estimate, 2 * n + 2)
    mixture, alone = estimate.mixture, replace(problem.family, noise=None)
    merged = alone.estimate(alone.merged(estimate.statistics, np.array(shortlist).T))
    losses = {}
    for index, pair in enumerate(shortlist):
        rows, places = np.unique(np.concatenate([owners[k].rows for k in pair]), return_inverse=True)
        shares = np.bincount(places, np.concatenate([owners[k].shares for k in pair]))
        own, both = problem.sample.take(rows), replace(mixture.take(np.array(pair)), noise=None)
        one = replace(
            both, weights=both.weights.sum(keepdims=True), components=merged.take(np.array([index]))
        )
        odds = one.log_density(own.values) - both.log_density(own.values)
        rest = np.log(np.maximum(1 - shares, 1e-300))
        losses[pair] = -float(own.weights @ np.logaddexp(rest, np.log(shares) + odds))
    chosen: dict[tuple[int, int], float] = {}
    taken: set[int] = set()
    for pair in sorted(losses, key=losses.__getitem__):
        if len(chosen) < n and taken.isdisjoint(pair):
            chosen[pair] = losses[pair]
            taken.update(pair)
    return chosen
