"""The search of an update: components for new populations, and room for them where K is stated.

More rows always pay for more components, so BIC alone would let K creep. A component is added only for a
population that is new: one that a valley parts from all earlier ones, or one that takes a good part of the
batch and had hardly any of the rows before it. Tails, wild rows and a slow drift are neither.
"""

import contextlib
import math
from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.methods.mixture import moves, proposals
from daskcluster.methods.mixture.em import Estimate, Problem, expect
from daskcluster.methods.mixture.pool import Pool, masked
from daskcluster.methods.mixture.proposals import RACE_STEPS
from daskcluster.methods.mixture.search import Search
from daskcluster.methods.mixture.starts import whole
from daskcluster.methods.mixture.strays import LEAST_POPULATION, tight

# A sudden population has this share of the batch, which is so many times its share of any earlier rows.
SUDDEN_SHARE, _SUDDEN_RISE = 0.05, 3.0
# In the batch it also has this share of the weight that all earlier rows have in its place.
_SUDDEN_WEIGHT = 0.25
# Around another component, it must have this share of the batch, or else it may be that one's tails.
_BEYOND_TAILS = 0.25
# It is looked for beyond all but this share of a component's earlier rows.
_EDGE = 0.05
# A new population is cut where no valley runs only so often, and for a gain of so many nats a row.
_MOST_PIECES, _PIECE_GAIN = 4, 0.03
# The most splits of one search.
_MOST_SPLITS = 64
# Components are rearranged, at the cost of the labels of past rows, only for this many nats a row.
_WORTH_RELABELLING = 0.005
_N_STEPS, _N_NEIGHBOURS = 30, 4


@dataclass(frozen=True)
class Newcomers:
    """The moves on one pool, of a mixture that set out from the `earlier` one."""

    pool: Pool
    family: Family
    earlier: Mixture

    def surges(self, mixture: Mixture, loose: Family, usual: np.ndarray) -> list[Statistics]:
        """Return groups of the batch's `usual` rows that lie where their component had few rows before.

        Each component's rows of the batch get a `loose` fit of their own, and the group is where that gains.
        """
        pool, found, size = self.pool, [], loose.n_parameters(1)
        if usual.sum() < 2 * LEAST_POPULATION:
            return []
        batch, past = pool.batch.take(usual), pool.past
        own = mixture.summarize(batch.values, batch.weights).statistics
        n_rows = own.counts * (len(batch) / batch.total_weight)
        hopeful = (n_rows >= 2 * LEAST_POPULATION) & ~loose.starved(n_rows / 1.5)
        hopeful &= own.counts > _SUDDEN_WEIGHT * _EDGE * mixture.weights * past.total_weight
        if not hopeful.any():
            return []
        fits, values = loose.estimate(own), [masked(side.values, pool.hidden) for side in (past, batch)]
        shares = [mixture.posteriors(side) for side in values]
        for k in np.flatnonzero(hopeful):
            inside, one = [side[:, k] > 0.01 for side in shares], np.array([k])
            if not (inside[0].any() and inside[1].any()):
                continue
            before, now = (
                fits.take(one).log_densities(side[rows])[0]
                - mixture.components.take(one).log_densities(side[rows])[0]
                for side, rows in zip(values, inside, strict=True)
            )
            edge = max(
                np.quantile(
                    before,
                    1 - _EDGE,
                    weights=(weights * shares[0][:, k])[inside[0]] + 1e-300,
                    method="inverted_cdf",
                )
                for weights in (past.weights, pool.recent)
            )
            rows = batch.take(inside[1])
            rows = replace(rows, weights=rows.weights * shares[1][inside[1], k])
            beyond = rows.take(now > edge)
            excess = beyond.total_weight - _EDGE * rows.total_weight
            least = max(1.5 * _EDGE * rows.total_weight, SUDDEN_SHARE / 2 * pool.batch.total_weight)
            # A fit of its own gains half a nat for each parameter by chance.
            if excess > least and np.average(now, weights=rows.weights) * n_rows[k] > size + 10:
                found.append(whole(beyond, loose))
        return found

    def grown(self, mixture: Mixture, seeds: Statistics) -> Mixture:
        """Return the mixture with a component for each new population, or itself if there is none.

        The `seeds` are groups of rows, which may be populations, pieces of one, or nothing of the kind.
        """
        with contextlib.suppress(np.linalg.LinAlgError):
            if (start := self._seeded(mixture, seeds)) is not mixture:
                problem = self._without_outliers(start)
                return self._split(problem, problem.improve(problem.evaluate(start), _N_STEPS), len(mixture))
        return mixture

    def resized(self, mixture: Mixture, k: int, sample: Sample, rival: Mixture | None) -> Mixture:
        """Return the mixture with `k` components, by the best splits or the cheapest merges.

        Any `rival` is returned instead, unless that fits the `sample` worse after some EM.
        """
        problem, generator = Problem(sample, self.family, _N_STEPS), np.random.default_rng(0)
        estimate = problem.evaluate(mixture)
        while len(estimate.mixture) != k:
            move = proposals.grow if len(estimate.mixture) < k else proposals.shrink
            if not (trials := [problem.improve(item, 3) for item in move(problem, generator, estimate)]):
                raise np.linalg.LinAlgError("every move has a singular covariance")
            estimate = problem.best(trials, problem.objective)
        estimate = problem.improve(estimate, 2 * RACE_STEPS)
        if rival is None:
            return estimate.mixture
        other = problem.improve(problem.evaluate(rival), 2 * RACE_STEPS)
        price = (
            self._penalty(np.ones(len(self.pool.sample))) if k > len(rival) else self.family.n_parameters(1)
        )
        return estimate.mixture if problem.objective(estimate) - problem.objective(other) > price else rival

    def rearranged(self, mixture: Mixture, sample: Sample, rows: Rows) -> Mixture:
        """Return a clearly better fit of the same K, by EM or split-and-merge moves, or else itself."""
        if len(mixture) == 1:
            return mixture
        key = self.family.name, len(mixture)
        search = Search(rows, (sample, sample), {key[0]: self.family}, [key], _N_STEPS, 0)
        search.adopt({key: mixture})
        if (before := search.best.get(key)) is None:
            return mixture
        # Spare components gain by chance wherever they go, and a sample's noise counts once for each copy.
        copies = sample.weights @ sample.weights / sample.total_weight
        chance = moves.LUCK * self.family.n_parameters(len(mixture)) * copies
        least = max(
            _WORTH_RELABELLING * sample.total_weight,
            chance + self._penalty(np.ones(len(self.pool.sample))) / 2,
        )
        if before.estimate.log_likelihood - expect(sample, mixture).log_likelihood > least:
            mixture = before.estimate.mixture
        search.trade([key])
        search.explore([key])
        if (found := search.best[key]).objective - before.objective < least:
            return mixture
        other = found.estimate.mixture
        was, now = (
            np.array(list(map(self._populous, self.pool.posteriors(side).T))) for side in (mixture, other)
        )
        sound = now.sum() >= was.sum() and now[self.pool.heirs(mixture, other) < 0].all()
        return other if sound else mixture

    def joined(self, apart: Mixture, together: Mixture) -> list[int]:
        """Return the components of `together` that hold several which are distinct in `apart`."""
        posteriors, weights = self.pool.posteriors(apart), self.pool.sample.weights
        hosts = ((posteriors.T * weights) @ self.pool.posteriors(together)).argmax(axis=1)
        pairs = np.argwhere(np.triu(hosts[:, None] == hosts, 1))
        return sorted({int(hosts[i]) for i, j in pairs if self.pool.parted(apart, posteriors, i, j)})

    def _without_outliers(self, mixture: Mixture) -> Problem:
        """Leave out the rows that would stretch a component, unless there is noise to take them."""
        if mixture.noise:
            return Problem(self.pool.sample, self.family, _N_STEPS)
        distances, limit = self.pool.usual(mixture)
        return Problem(self.pool.sample.take(distances <= limit), self.family, _N_STEPS)

    def _penalty(self, shares: np.ndarray) -> float:
        """Return the price of one more component for these shares of the rows."""
        return (self.family.n_parameters(2) - self.family.n_parameters(1)) * self.pool.price(shares)

    def _seeded(self, mixture: Mixture, seeds: Statistics) -> Mixture:
        """Return the mixture with the seeds that are new populations, once their pieces are joined."""
        k, total = len(mixture), self.pool.sample.total_weight
        while len(seeds.counts):
            # EM must not begin with the old components stretched over the seeds' rows.
            old = mixture.implied(max(total - seeds.counts.sum(), self.pool.past.total_weight / 2))
            start = self.family.m_step(Statistics.join([old, seeds]))
            problem = self._without_outliers(start)
            estimate = self._united(problem, problem.improve(problem.evaluate(start), 2 * RACE_STEPS), k)
            found, posteriors = estimate.mixture, self.pool.posteriors(estimate.mixture)
            olds = np.arange(len(found)) < k
            born = [
                j
                for j in range(k, len(found))
                if self._is_new(found, posteriors, j, olds)
                and self._loss(problem, estimate, estimate.statistics.without(j))[0]
                > self._penalty(posteriors[:, j])
            ]
            if k + len(born) == len(found):
                return found
            seeds = estimate.statistics.take(np.array(born, np.intp))
        return mixture

    def _united(self, problem: Problem, estimate: Estimate, k: int) -> Estimate:
        """Merge the components after the first `k` with each other, while that loses too little to matter."""
        while (n := len(estimate.mixture) - k) > 1:
            statistics, pairs = estimate.statistics, k + np.array(np.triu_indices(n, 1))
            losses = self.family.merge_losses(estimate.mixture, statistics, pairs)
            posteriors = self.pool.posteriors(estimate.mixture)
            for place in np.argsort(losses / statistics.counts[pairs].sum(axis=0), kind="stable")[:3]:
                pair = pairs[:, [place]]
                merged = Statistics.join(
                    [statistics.without(*pair[:, 0]), self.family.merged(statistics, pair)]
                )
                loss, fewer = self._loss(problem, estimate, merged)
                if not self._worth_two(estimate.mixture, posteriors, int(pair[0, 0]), int(pair[1, 0]), loss):
                    estimate = fewer
                    break
            else:
                break
        return estimate

    def _loss(self, problem: Problem, estimate: Estimate, fewer: Statistics) -> tuple[float, Estimate]:
        other = problem.improve(problem.evaluate(self.family.m_step(fewer)), 3)
        return problem.objective(estimate) - problem.objective(other), other

    def _worth_two(self, mixture: Mixture, posteriors: np.ndarray, i: int, j: int, gain: float) -> bool:
        """Return whether two new components, which `gain` so much over one, are both worth keeping."""
        shares = posteriors[:, i] + posteriors[:, j]
        if gain < max(self._penalty(posteriors[:, i]), self._penalty(posteriors[:, j])):
            return False
        if not (self._populous(posteriors[:, i]) and self._populous(posteriors[:, j])):
            return False
        if self.pool.parted(mixture, posteriors, i, j):
            return True
        concentric = _encloses(mixture, i, j) or _encloses(mixture, j, i)
        return not concentric and gain > _PIECE_GAIN * (self.pool.sample.weights @ shares)

    def _split(self, problem: Problem, estimate: Estimate, k: int) -> Mixture:
        """Split the components after the first `k`, while the halves are worth keeping."""
        generator, n_pieces = np.random.default_rng(0), 0
        for _ in range(_MOST_SPLITS):
            owners = moves.members(problem.sample, estimate.mixture)
            owners[:k] = [moves.Members(np.empty(0, np.int32), np.empty(0))] * k
            for split in moves.find_splits(problem, estimate, owners, generator)[:3]:
                if split.gain < self.family.n_parameters(1):
                    return estimate.mixture
                statistics = Statistics.join([estimate.statistics.without(split.component), split.pair])
                trial = problem.improve(problem.evaluate(self.family.m_step(statistics)), RACE_STEPS)
                mixture, gain = trial.mixture, problem.objective(trial) - problem.objective(estimate)
                posteriors, pair = self.pool.posteriors(mixture), (len(mixture) - 2, len(mixture) - 1)
                if self._worth_two(mixture, posteriors, *pair, gain):
                    n_pieces += not self.pool.parted(mixture, posteriors, *pair)
                    if n_pieces <= _MOST_PIECES:
                        break
            else:
                break
            estimate = trial
        return estimate.mixture

    def _populous(self, shares: np.ndarray) -> bool:
        """Return whether so many rows give a component a shape that later rows will fit."""
        # A few heavy stand-ins are no more than a few rows.
        n_rows = self.pool.n_effective(shares)
        return n_rows >= LEAST_POPULATION - 0.5 and not self.family.starved(np.array(n_rows / 1.5))

    def _is_new(self, mixture: Mixture, posteriors: np.ndarray, j: int, olds: np.ndarray) -> bool:
        pool, shares = self.pool, posteriors[:, j]
        if not self._populous(shares):
            return False
        near = neighbours(mixture, j, olds)
        past, batch = np.split(shares, [len(pool.past)])
        before = max(np.average(past, weights=pool.past.weights), past @ pool.recent)
        now = np.average(batch, weights=pool.batch.weights)
        sudden = now > max(SUDDEN_SHARE, _SUDDEN_RISE * before) and batch.sum() >= 2 * LEAST_POPULATION
        sudden &= batch @ pool.batch.weights > _SUDDEN_WEIGHT * (past @ pool.past.weights)
        if sudden and (now > _BEYOND_TAILS or not any(_encloses(mixture, j, k) for k in near)):
            return True
        if not tight(mixture.take(np.array([j])), self.earlier)[0]:
            return False
        return all(pool.parted(mixture, posteriors, j, k) for k in near)


def neighbours(mixture: Mixture, j: int, among: np.ndarray) -> np.ndarray:
    """Return the few components that are nearest to component `j`, of those that `among` (K,) flags."""
    distances = mixture.components.separations()
    order = np.argsort(np.minimum(distances[j], distances[:, j]), kind="stable")
    return order[among[order] & (order != j)][:_N_NEIGHBOURS]


def _encloses(mixture: Mixture, outer: int, inner: int) -> bool:
    """Return whether a component is wider than another and covers its centre, as that of its tails would."""
    pair = replace(mixture, noise=None).take(np.array([outer, inner])).components
    if not pair.means.size:
        return False
    return bool(
        np.log(pair.variances[0] / pair.variances[1]).mean() > math.log(1.5) and pair.separations()[0, 1] < 4
    )
