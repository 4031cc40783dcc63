"""The rows on which an update judges its moves: a sample of the batch, and stand-ins for all earlier rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.mixed import Mixed
from daskcluster.estimation.mixture import Mixture
from daskcluster.kernels.moments import effective_size
from daskcluster.methods.mixture.cells import LEAST_ROWS
from daskcluster.methods.separation import lower_peaks

# A row is odd if a Gaussian component gives fewer than this share of its rows so far out.
_ODD = 1e-3
# Two components are parted if the density between them falls to this share of the lower peak, by so many
# standard errors, and if their centres are so many times their summed deviations apart.
_VALLEY, _SURE, _GAP = 0.6, 3.0, 1.5
# Levels part two components that are this far apart, as they are with no level in common in two columns.
_LEVEL_GAP = 15.0
# In more columns than this, the line between two components ignores their correlations.
_MOST_CORRELATED = 400
# A component's heir gets at least this share of the rows that the component itself would keep.
_INHERITED = 0.25
# A component with under this share of the rows may be a spare one.
_SPARE = 0.01


def remoteness(mixture: Mixture, values: np.ndarray, hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's likeliest component, and its squared distance from it, where over one is odd.

    Only the numeric columns count, and not those that are `hidden`.
    """
    values, d = masked(values, hidden), len(hidden)
    hosts, squares = replace(mixture, noise=None).classify(values)[0], np.zeros(len(values))
    if d:
        numbers = mixture.components.marginal(np.arange(d))
        with np.errstate(over="ignore"):
            for k in np.unique(hosts):
                squares[hosts == k] = (numbers.whiten(values[hosts == k, :d], k) ** 2).sum(axis=1)
    limits = chdtri(np.maximum(np.arange(d + 1), 1), _ODD)
    return hosts, np.fmin(squares, 1e300) / limits[d - np.isnan(values[:, :d]).sum(axis=1)]


def masked(values: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """Return the rows with gaps in the `hidden` columns."""
    if hidden.any():
        values = values.copy()
        values[:, np.flatnonzero(hidden)] = np.nan
    return values


@dataclass(frozen=True)
class Pool:
    """Two samples, each with the whole weight of the rows that it stands for."""

    past: Sample
    batch: Sample
    past_rows: np.ndarray  #: the rows behind each stand-in, whatever they weigh
    recent: np.ndarray  #: each stand-in's share of the latest rows before the batch
    steps: np.ndarray  #: (d,) the resolution of each numeric column
    #: (d,) whether the past or the batch has one value in a column, as it has a date, which is no population
    hidden: np.ndarray
    anonymous: bool  #: whether no stored figure may rest on very few rows, whatever those weigh

    @cached_property
    def sample(self) -> Sample:
        return Sample.join([self.past, self.batch])

    @cached_property
    def rows(self) -> np.ndarray:
        """The least number of rows behind each one of the `sample`."""
        return np.r_[self.past_rows, np.ones(len(self.batch))]

    def posteriors(self, mixture: Mixture) -> np.ndarray:
        """Return the (n, K) responsibilities, by the columns that are not hidden."""
        return mixture.posteriors(masked(self.sample.values, self.hidden))[:, : len(mixture)]

    def usual(self, mixture: Mixture) -> tuple[np.ndarray, float]:
        """Return each row's `remoteness`, and the limit beyond which it is an outlier.

        The limit is as many times that of the farthest hundredth of the rows as that is of their median.
        """
        distances = remoteness(mixture, self.sample.values, self.hidden)[1]
        weights = self.batch.weights
        if self.anonymous:
            # A few heavy outliers must not set the limit that would keep them out.
            usual = self.past.total_weight / self.past_rows.sum()
            weights = np.minimum(weights, max([usual, *np.sort(weights)[:-LEAST_ROWS][-1:]]))
        weights = np.r_[self.past.weights, weights]
        middle, far = np.quantile(distances, [0.5, 0.99], weights=weights, method="inverted_cdf")
        limit = max(2.0, min(float(far), 1e100) ** 2 / max(float(middle), 0.1))
        return distances, limit

    def within(self, mixture: Mixture, limit: float) -> Sample:
        """Return the rows whose `remoteness` is at most the `limit`."""
        if limit == np.inf:
            return self.sample
        return self.sample.take(remoteness(mixture, self.sample.values, self.hidden)[1] <= limit)

    def price(self, shares: np.ndarray) -> float:
        """Return BIC's price of a parameter for these shares of the rows, or more if chance gains more."""
        weights = self.sample.weights
        copies = shares @ weights**2 / max(shares @ weights, 1e-300)
        return max(math.log(max(self.sample.total_weight, 8)) / 2, 2 * copies)

    def heirs(self, before: Mixture, after: Mixture) -> np.ndarray:
        """Return for each component of `after` the one of `before` whose past rows it has, or −1."""
        values, weights = self.past.values, self.past.weights
        # A faded component's rows go to whichever is nearest, though that may lie far away.
        near = remoteness(after, values, self.hidden)[1] <= 2 + remoteness(before, values, self.hidden)[1]
        old, new = (self.posteriors(side)[: len(values)] for side in (before, after))
        shared, kept = (old.T * (weights * near)) @ new, weights @ old**2
        shared *= shared > _INHERITED * kept[:, None]
        # SciPy's optimisers are slow to import, and most updates need none.
        from scipy.optimize import linear_sum_assignment

        # A root keeps the faintest overlap from being lost beside the others.
        olds, news = linear_sum_assignment(shared**0.25, maximize=True)
        heirs = np.full(len(after), -1)
        heirs[news] = np.where(shared[olds, news] > 0, olds, -1)
        # Where K is more than the rows need, a few rows hold each spare component, and it wanders.
        spare = [np.flatnonzero(side.weights < _SPARE) for side in (before, after)]
        gone, come = np.setdiff1d(spare[0], heirs), spare[1][heirs[spare[1]] < 0]
        if len(gone) and len(come):
            counts = (self.posteriors(after).T * self.sample.weights)[come]
            come = come[counts[:, : len(values)].sum(axis=1) > counts.sum(axis=1) / 4][: len(gone)]
            heirs[come] = gone[: len(come)]
        return heirs

    def parted(self, mixture: Mixture, posteriors: np.ndarray, first: int, second: int) -> bool:
        """Return whether their levels, or a valley in their numbers, set two components' rows apart."""
        components, pair = mixture.components, np.array([first, second])
        if isinstance(components, Mixed) and components.categories.separations()[first, second] > _LEVEL_GAP:
            return True
        if not len(columns := np.flatnonzero(~self.hidden)):
            return False
        both = components.take(pair).marginal(columns)
        gap = both.means[1] - both.means[0]
        if len(columns) > _MOST_CORRELATED:
            line = gap / both.variances.sum(axis=0)
            spreads = np.sqrt(both.variances @ line**2)
        else:
            matrices = both.covariance_matrices(np.arange(len(columns)))
            line = np.linalg.solve(matrices.sum(axis=0), gap)
            spreads = np.sqrt(matrices @ line @ line)
        if not (length := line @ gap) > _GAP * spreads.sum():
            return False
        own = np.flatnonzero((shares := posteriors[:, pair].sum(axis=1)) > 0.01)
        points = Mixture(mixture.weights[pair], both).complete(self.sample.values[np.ix_(own, columns)])
        # Rounding would cut a valley between any two values.
        points = points + self.steps[columns] * np.random.default_rng(0).uniform(-0.5, 0.5, points.shape)
        places, weights = (points - both.means[0]) @ line / length, self.sample.weights[own] * shares[own]
        width = max(0.4 * spreads.min() / length, 1 / 14)
        offsets = np.clip((places - np.linspace(0, 1, 17)[:, None]) / width, -30, 30)
        density = np.exp(-0.5 * offsets**2) @ weights + 1e-300
        level = float((density / lower_peaks(density)).min())
        # About half of the smaller side's rows make its peak, and the root of a count has an error of 0.6.
        n_rows = min(self.n_effective(posteriors[:, k]) for k in pair)
        return level < _VALLEY and math.sqrt(n_rows / 2) * (1 - math.sqrt(level)) / 0.6 > _SURE

    def n_effective(self, shares: np.ndarray) -> float:
        """Return the number of equal rows that would say as much as these shares of the pool's."""
        weights = self.sample.weights
        return float(min(effective_size(shares @ weights, shares @ weights**2), shares @ self.rows))
