"""A bounded summary of past rows that is finer than their mixture, and from which stand-ins are drawn.

A cell has the statistics of one component with a covariance of its own. Cells are added for new rows, and
the cheapest pairs are merged again by Runnalls' bound (2007), so their number never passes a limit.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import gammaincinv, xlogy

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.centroids import Centroids
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.kernels.moments import grouping, share
from daskcluster.methods.kmeans.seeding import kmeans_plus_plus

#: No centre or figure of an automatic model rests on fewer rows than this. A cell takes in rows as they are
#: only if it then rests on so many.
LEAST_ROWS = 5
#: A mean whose effective size is under this is nearly one row, which has about 70% of the weight or more.
#: A higher limit would blur more centres, and each blur moves a border.
LEAST_EFFECTIVE_SIZE = 2
# A smaller group of odd rows is blurred. So is one with fewer than four rows for each column.
_LEAST_EXACT = 20
# Two strays are one group if merging them loses fewer nats than this, beyond the cost of telling them apart.
_SAME_GROUP = 2.0
# Among more cells than this, only each one's nearest few are tried as partners.
_ALL_PAIRS, _N_PARTNERS = 16, 5
# A nat that a merge loses about the components of the cells' rows counts as so many.
_MINGLING = 10.0
# The steps of EM for new cells, and those for the cells' shares of a batch.
_EM_STEPS, _SHARE_STEPS = 3, 8


@dataclass(frozen=True)
class Cells:
    """The statistics of M groups of rows."""

    statistics: Statistics
    rows: np.ndarray  #: (M,) the rows behind each, whatever they weigh
    marks: np.ndarray  #: (M,) any amount that adds up when cells merge

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, cells: np.ndarray) -> "Cells":
        return Cells(self.statistics.take(cells, noise=True), self.rows[cells], self.marks[cells])

    def joined(self, other: "Cells") -> "Cells":
        statistics = Statistics.join([self.statistics, other.statistics])
        return Cells(statistics, np.r_[self.rows, other.rows], np.r_[self.marks, other.marks])

    def mixture(self, family: Family) -> Mixture:
        """Return the cells as a mixture without noise."""
        counts = self.statistics.counts
        return Mixture(counts / counts.sum(), family.estimate(self.statistics))

    def reduced(self, family: Family, most: int, guide: Mixture | None = None) -> "Cells":
        """Merge the cheapest pairs until at most `most` cells are left.

        Cells of one component of the `guide` go first. Without a guide, cells that are pieces of one group
        are merged however few they are.
        """
        cells, regroup, owners = self, guide is None, np.zeros((len(self), 1))
        if guide is not None and len(self) > most:
            drawn, places = self.draw(family, 0, 0)
            owners = grouping(places, drawn.weights, len(self)) @ guide.posteriors(drawn.values)
        while len(cells) > (1 if regroup else most):
            statistics, mixture = cells.statistics, cells.mixture(family)
            pairs = _near_pairs(mixture)
            losses = family.merge_losses(mixture, replace(statistics, noise=0.0), pairs)
            if regroup:
                counts = statistics.counts[pairs].T
                losses = (losses - _information(counts)) / counts.sum(axis=1) * cells.rows[pairs].sum(axis=0)
            else:
                mingling = _information(owners[pairs].sum(axis=0)) - _information(owners)[pairs].sum(axis=0)
                losses = losses + _MINGLING * mingling
            # Only a third go in one round, as a merged cell may be a better partner than any that is left.
            n_owed, chosen, taken = min(len(cells) - most, len(cells) // 3 + 1), list[int](), set[int]()
            for place in np.argsort(losses, kind="stable"):
                wanted = len(chosen) < n_owed or (regroup and losses[place] < _SAME_GROUP)
                if not wanted:
                    break
                if taken.isdisjoint(pairs[:, place]):
                    chosen.append(place)
                    taken.update(pairs[:, place])
            if not chosen:
                break
            pairs = pairs[:, chosen]
            merged = Cells(
                family.merged(statistics, pairs),
                cells.rows[pairs].sum(axis=0),
                cells.marks[pairs].sum(axis=0),
            )
            others = np.setdiff1d(np.arange(len(cells)), pairs)
            cells, owners = (
                cells.take(others).joined(merged),
                np.r_[owners[others], owners[pairs].sum(axis=0)],
            )
        return cells

    def draw(self, family: Family, size: int, seed: int) -> tuple[Sample, np.ndarray]:
        """Return about `size` rows that have the cells' weights and moments, and each row's cell."""
        mixture, generator = self.mixture(family), BalancedGenerator(np.random.PCG64(seed))
        d = mixture.components.means.shape[1]
        # Half of the rows are shared out evenly, as a small cell's shape matters as much as a large one's.
        shares = (mixture.weights + 1 / len(self)) / 2
        lengths = 2 * np.maximum(np.ceil(shares * size / 2), min(d, 256) + 4).astype(np.intp)
        values = np.concatenate([mixture.components.draw(k, n, generator) for k, n in enumerate(lengths)])
        cells = np.repeat(np.arange(len(self)), lengths)
        return Sample(values, (self.statistics.counts / lengths)[cells], np.full(len(cells), -1)), cells

    def after(
        self, family: Family, sample: Sample, labels: np.ndarray | None
    ) -> tuple["Cells", np.ndarray] | None:
        """Return the cells with the sample's rows, and the weight that each got. The marks are as before.

        Any `labels` give groups of the rows a cell to start from, beside the present ones. The result is None
        if no cell would have enough rows.
        """
        cells, known = self, np.ones(len(self), bool)
        if labels is not None:
            kept, places = np.unique(labels, return_inverse=True)
            fresh = family.group(sample.values, sample.weights, places, len(kept))
            cells = self.joined(Cells(fresh, *np.zeros((2, len(kept)))))
            known = np.arange(len(cells)) < len(self)
        past, mixture = cells.statistics.times(known.astype(float)), cells.mixture(family)
        least = np.where(known, LEAST_ROWS, least_exact(mixture))
        open_, odds = np.ones(len(cells), bool), mixture.posteriors(sample.values)
        # A batch may come from a few of the cells, whatever their shares of the earlier rows.
        factors = np.ones(len(cells))
        for _ in range(_SHARE_STEPS):
            wanted = factors * (sample.weights / (odds @ factors) @ odds) / sample.total_weight
            factors = (wanted + 1e-3 * mixture.weights) / mixture.weights
        mixture = replace(mixture, weights=mixture.weights * factors)
        for step in range(1 if labels is None else _EM_STEPS):
            while True:
                if not len(places := np.flatnonzero(open_)):
                    return None
                got = mixture.take(places).posteriors(sample.values).sum(axis=0)
                short = cells.rows[places] + got < least[places] - 0.5
                if not short.any():
                    break
                open_[places[short]] = False
            added = mixture.take(places).summarize(sample.values, sample.weights).statistics
            spread = np.maximum(open_.cumsum() - 1, 0)
            added = added.take(spread).times(open_.astype(float))
            statistics = past.merge(added)
            if labels is not None and step < _EM_STEPS - 1:
                # A closed cell that is new has no rows, and keeps its start so that it can be estimated.
                filled = statistics.merge(cells.statistics.times((~open_ & ~known).astype(float)))
                weights = added.counts + 1e-300
                mixture = Mixture(weights / weights.sum(), family.estimate(filled))
        grown = Cells(statistics, cells.rows + got[spread] * open_, cells.marks)
        return grown.take(kept := np.flatnonzero(known | open_)), added.counts[kept]


class BalancedGenerator(np.random.Generator):
    """Draws whose moments and shares are those of their distribution, so that few rows stand for many."""

    def standard_normal(self, size: Any = None, *_: Any) -> Any:  # type: ignore[override]
        n, d = size
        half = super().standard_normal((n // 2, d))
        half = np.linalg.qr(half)[0] if len(half) >= d else half / np.linalg.norm(half, axis=0)
        return np.concatenate([half, -half]) * len(half) ** 0.5

    def chisquare(self, df: Any, size: Any = None) -> Any:
        return np.tile(2 * gammaincinv(df / 2, self._quantiles(size[0] // 2)), 2)[:, None]

    def choice(self, a: Any, size: Any = None, p: Any = None) -> Any:  # type: ignore[override]
        places = (self.permutation(size) + self.random()) / size
        return np.minimum(np.searchsorted(p.cumsum(), places, side="right"), a - 1)

    def _quantiles(self, n: int) -> np.ndarray:
        return (self.permutation(n) + 0.5) / n


def partition(points: np.ndarray, scale: np.ndarray, k: int) -> np.ndarray:
    """Return the labels of up to `k` compact groups of complete rows, in which a remote row is alone."""
    if len(points) <= 1 or not points.size:
        return np.zeros(len(points), np.intp)
    # Squares of squares must stay finite.
    points = np.clip((points - np.median(points, axis=0)) / scale, -1e50, 1e50)
    sample, ones = Sample(points, np.ones(len(points)), np.arange(len(points))), np.ones(points.shape[1])
    seeds: Centroids = kmeans_plus_plus(sample, min(k, len(points)), ones, np.random.default_rng(0))
    return np.unique(seeds.labels(points), return_inverse=True)[1]


def _information(counts: np.ndarray) -> np.ndarray:
    """Return the nats that it takes to tell the column of every row that a line of `counts` has."""
    return -xlogy(counts, share(counts, counts.sum(axis=1, keepdims=True))).sum(axis=1)


def least_exact(mixture: Mixture) -> int:
    """Return the fewest rows that make a new cell as they are."""
    return max(_LEAST_EXACT, 4 * min(mixture.components.means.shape[1], 50))


def _near_pairs(mixture: Mixture) -> np.ndarray:
    """Return the (2, m) pairs of components that are worth trying to merge."""
    close = np.ones((len(mixture),) * 2, bool)
    if len(mixture) > _ALL_PAIRS:
        distances = mixture.components.separations()
        distances = distances + distances.T + np.diag(np.full(len(mixture), np.inf))
        close[:] = False
        np.put_along_axis(close, np.argsort(distances, axis=1, kind="stable")[:, :_N_PARTNERS], True, axis=1)
    return np.array(np.nonzero(np.triu(close | close.T, 1)))
