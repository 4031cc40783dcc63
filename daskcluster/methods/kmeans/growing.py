"""The search for many centres or wide rows, whose steps cost far less than a comparison with all centres.

Centres grow from one by cuts (Linde, Buzo and Gray, 1980), on a share of the sample that grows with them. A
row only meets the centres near its own, and moves by Hartigan's rule, which in many columns leaves optima
that hold Lloyd's (Telgarsky and Vattani, 2010). Useless centres are traded for cuts, as in breathing. Where
a cluster borders on many others, rows meet more centres, and now and then all of them.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.kernels import neighbour_kernel as kernels
from daskcluster.kernels.moments import share

# The centres grow by this factor at a time, on this many rows for each.
_GROWTH, _GROWING_ROWS = 1.7, 32
# The share of a centre's utility that is lost with it, once its neighbours have closed in.
_LOST = 0.7
# A trade looks for this many rare groups, among this many rows that are farthest from their centres.
_FAR_GROUPS, _FAR_ROWS = 16, 512
# One row in this many shows what a comparison of all rows with all centres would gain.
_PROBED = 32
# The usual neighbours serve if nine rows in ten have their second nearest centre among this many.
_USUAL_RANK = 8
_MOMENTUM = 0.8
_N_TASKS = 8
_BLOCK = 2**20
#: `map`, or that of a pool of threads.
Mapper = Callable[..., Iterable[Any]]


class Grown(NamedTuple):
    """The centres that a search has grown, with their sizes and inertia on its sample."""

    centres: np.ndarray  #: (K, d) encoded
    counts: np.ndarray  #: (K,) the weight of each centre's rows in the sample
    inertia: float  #: the sample's inertia, in the units of `Points`


@dataclass(frozen=True)
class Points:
    """A sample about its origin and in units near one, where float32 is precise enough."""

    values: np.ndarray
    weights: np.ndarray  #: with a mean of one
    origin: np.ndarray
    unit: np.ndarray
    scatter: float  #: the inertia about one centre

    @staticmethod
    def of(sample: Sample, scale: np.ndarray, deviation: np.ndarray) -> "Points":
        """Standardise the sample. It may be large, so its values are overwritten."""
        origin = np.median(sample.values[:: 1 + len(sample) // 63], axis=0)
        unit = (scale * ((deviation / scale).max() or 1.0)).astype(origin.dtype)
        values = np.divide(np.subtract(sample.values, origin, out=sample.values), unit, out=sample.values)
        scatter = len(values) * float(((deviation / unit) ** 2).sum())
        return Points(
            np.ascontiguousarray(values, np.float32),
            sample.weights / sample.weights.mean(),
            origin,
            unit,
            scatter,
        )

    def search(
        self, k: int, start: np.ndarray | None, effort: float, max_iter: int, mapper: Mapper, seed: list[int]
    ) -> Grown:
        """Grow `k` centres, from the centres `start` if there are any, and let them settle."""
        growth = Growth(self.values, self.weights, effort, mapper, np.random.default_rng(seed))
        if start is not None:
            growth.centres = np.ascontiguousarray((start - self.origin) / self.unit, np.float32)
        growth.grow(k)
        growth.settle(max_iter, self.scatter)
        return Grown(
            growth.centres * self.unit.astype(np.float64) + self.origin, growth.sizes, growth.inertia
        )


class Growth:
    """One search of float32 `points` (n, d). Its result does not depend on the number of threads."""

    def __init__(
        self,
        points: np.ndarray,
        weights: np.ndarray,
        effort: float,
        mapper: Mapper,
        generator: np.random.Generator,
    ) -> None:
        self._rows, self._effort, self._mapper, self._generator = (points, weights), effort, mapper, generator
        self._shuffled, self._n = generator.permutation(len(points)), 0
        self._labels, self._distances = np.zeros(len(points), np.int64), np.zeros(len(points))
        self._n_neighbours = int(np.clip(16 * effort**0.5, 8, 64))
        self.centres = np.zeros((1, points.shape[1]), np.float32)
        self.sizes: np.ndarray = np.zeros(1)
        self._drift = np.zeros_like(self.centres)  # in the last step
        self.inertia = math.inf

    def grow(self, k: int) -> None:
        """Cut the clusters that gain most, level by level, until there are `k`."""
        while (have := len(self.centres)) < k:
            want = min(k, math.ceil(have * _GROWTH))
            self._admit(max(1024, _GROWING_ROWS * want))
            halves, gains = self._cuts()
            self._split(np.argsort(-gains, kind="stable")[: want - have], halves, np.arange(have, want))
            for _ in range(2 if self._effort > 0.2 else 1):
                self._step()

    def settle(self, max_iter: int, scatter: float) -> None:
        """Move and trade centres on more and more of the sample, until a step gains too little."""
        n, crowding = len(self._labels), self._crowding()
        self._n_neighbours = min(round(crowding * self._n_neighbours), 64)
        self._find_neighbours()
        # Small samples can afford smaller gains. Crowded centres gain little in a step, but for many steps.
        tolerance = 1.5e-3 * np.clip(self._rows[0].size / 3e7, 0.02, 1) / (self._effort * crowding) ** 2
        # Centres that still have far to go find the way as well on a share of the rows, at less cost.
        for halvings in range(int(math.log2(n / self._n) - 0.25) if self._n else 0, 0, -1):
            self._admit(n >> halvings)
            if self._trade(self._descend(tolerance / 2**halvings, scatter / 2**halvings)[0]):
                self._step()
        self._admit(n)
        best = math.inf, self.centres, self.sizes
        for _ in range(max_iter):
            least, settled = self._descend(tolerance, scatter)
            gain = best[0] - self.inertia
            best = (self.inertia, self.centres.copy(), self.sizes.copy()) if gain > 0 else best
            if gain <= 2 * least or (not self._trade(least) and settled):
                break
        self.inertia, self.centres, self.sizes = best

    def _crowding(self) -> float:
        """Return how many times the usual number of neighbours the rows need, as far as that is cheap.

        It is cheap in wide rows, where a step spends its time on fetching them.
        """
        points, centres = self._rows[0], self.centres
        if (most := min(3, (points.shape[1] / 32) ** 0.5, 6 * self._effort)) <= 1 or len(centres) < 2:
            return 1.0
        half_norms = (centres * centres).sum(axis=1) / 2
        first, second = np.argpartition(half_norms - points[self._shuffled[-1024:]] @ centres.T, 1).T[:2]
        costs = half_norms - centres[first] @ centres.T
        ranks = (costs < np.take_along_axis(costs, second[:, None], 1)).sum(axis=1)
        return float(np.clip(np.quantile(ranks, 0.9) / _USUAL_RANK, 1, most))

    def _descend(self, tolerance: float, scatter: float) -> tuple[float, bool]:
        """Take a few steps. Return the least gain that is worth a step, and whether the last gained less."""
        for step in range(3):
            gain = self._step()
            # In many columns most inertia stays whatever the centres do, and is no measure of a gain.
            least = tolerance * np.clip(scatter - self.inertia, 0.1 * self.inertia, self.inertia)
            if step == 0:
                gain += self._reach(least)
            if gain <= least:
                return least, True
        return least, False

    def _admit(self, n: int) -> None:
        """Let the first `n` of the shuffled rows take part, each from its nearest centre."""
        if len(new := np.sort(self._shuffled[self._n : n])):
            self._labels[new] = self._nearest(new)
            self._n += len(new)
            self._recentre()

    def _nearest(self, rows: np.ndarray) -> np.ndarray:
        """Return the nearest of all centres to each of these rows."""
        centres = self.centres
        half_norms = (centres * centres).sum(axis=1) / 2

        def label(places: np.ndarray) -> np.ndarray:
            scores = self._rows[0][places] @ centres.T
            return np.subtract(scores, half_norms, out=scores).argmax(axis=1)

        blocks = np.array_split(rows, math.ceil(len(rows) * max(centres.shape) / _BLOCK))
        return np.concatenate(self._map(label, blocks))

    def _reach(self, least: float) -> float:
        """Move rows to centres beyond their neighbours, and return the fall in inertia.

        That costs several steps, so a probe of some rows must first promise `least` for each.
        """
        (points, weights), probe = self._rows, np.sort(self._shuffled[: self._n : _PROBED])
        own, best = self._labels[probe], self._nearest(probe)
        lost = (self._neighbours[own] != best[:, None]).all(axis=1) & (own != best)
        strays = points[probe[lost]]
        before, after = (((strays - self.centres[to[lost]]) ** 2).sum(axis=1) for to in (own, best))
        n_steps = 1 + len(self.centres) / (4 * self._n_neighbours)
        if _PROBED * weights[probe[lost]] @ (before - after) <= n_steps * least:
            return 0.0
        labels, active = self._labels.copy(), np.sort(self._shuffled[: self._n])
        labels[active] = self._nearest(active)
        return self._transfer(labels)

    def _step(self) -> float:
        """Move rows to better neighbours, and return the fall in inertia.

        Rows meet the centres where their last drift would carry them, which halves the steps that a slow
        descent takes. That push is then taken out of the centres and of the inertia.
        """
        means, sizes, push = self.centres, self.sizes.copy(), _MOMENTUM * self._drift
        self.centres = means + push
        labels = self._proposals(sizes)
        squares = sizes * (push * push).sum(axis=1)
        inertia = self.inertia - squares.sum()
        gain, ratios = self._transfer(labels), share(sizes, self.sizes)
        self.centres -= (ratios[:, None] * push).astype(np.float32)
        self._drift = self.centres - means
        gain -= 2 * sizes @ (self._drift * push).sum(axis=1) + squares @ (ratios - 1)
        self.inertia = inertia - gain
        return gain

    def _proposals(self, sizes: np.ndarray) -> np.ndarray:
        """Return each row's best neighbour: by Hartigan's rule, or the nearest if the `sizes` are empty."""
        labels, self._sums = self._labels.copy(), np.zeros((2, len(self.centres)))
        self._run(
            kernels.propose, self._neighbours, self.centres, sizes, (labels, self._distances), self._sums
        )
        self.inertia = float(self._sums[0].sum())
        return labels

    def _transfer(self, labels: np.ndarray) -> float:
        """Give the rows those of the new `labels` that lower the inertia, and return by how much."""
        moved = np.flatnonzero(labels != self._labels)
        moves = np.column_stack([moved, labels[moved]])
        gain = kernels.transfer(moves, self._rows, self.centres, self.sizes, self._labels)
        self.inertia -= gain
        return gain

    def _trade(self, least: float) -> bool:
        """Move the least useful centres to the best cuts, if that promises to gain over `least`."""
        (halves, gains), utilities = self._cuts(), self._sums[1]
        self._offer_far_rows(halves, gains)
        taken, trades, losers = np.zeros(len(gains), bool), [], iter(np.argsort(utilities, kind="stable"))
        for winner in np.argsort(-gains, kind="stable"):
            if taken[winner]:
                continue
            loser = next((k for k in losers if not taken[k] and k != winner), None)
            if loser is None or gains[winner] <= utilities[loser] * _LOST:
                break
            trades.append((winner, loser))
            # Two close centres each look useless, but only one of them is.
            taken[[winner, loser, *self._neighbours[loser, :2]]] = True
        winners, freed = np.array(trades, np.intp).reshape(-1, 2).T
        if (gains[winners] - _LOST * utilities[freed]).sum() <= least:
            return False
        heirs = np.arange(len(gains))
        kept = ~np.isin(self._neighbours[freed], freed)
        heirs[freed] = self._neighbours[freed, kept.argmax(axis=1)]
        self._labels = heirs[self._labels]
        self._split(winners, halves, freed)
        return True

    def _cuts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (K, 2, d) halves of each cluster, and the inertia that each cut would save."""
        (k, d), chances = self.centres.shape, self._generator.standard_normal((1, 1021))
        halves, gains = np.empty((k, 2, d), np.float32), np.empty(k)
        self._run(kernels.cut, chances, self.centres, halves, gains)
        return halves, gains * self.sizes

    def _offer_far_rows(self, halves: np.ndarray, gains: np.ndarray) -> None:
        """Replace some cuts by groups of far rows, which a cut's few rows would miss."""
        far = np.argpartition(-self._distances, n := min(_FAR_ROWS, len(self._distances) - 1))[:n]
        points, distances = self._rows[0][far], self._distances[far]
        left = distances.copy()
        for _ in range(_FAR_GROUPS):
            to_seed = ((points - points[seed := left.argmax()]) ** 2).sum(axis=1)
            gain, k = self._rows[1][far] @ np.maximum(distances - to_seed, 0), self._labels[far[seed]]
            if gain > gains[k]:
                halves[k], gains[k] = (self.centres[k], points[seed]), gain
            left = np.minimum(left, to_seed)

    def _split(self, parents: np.ndarray, halves: np.ndarray, places: np.ndarray) -> None:
        """Each parent becomes its first half, and the centre at its place, old or new, the second."""
        self.centres = np.resize(self.centres, (max(len(self.centres), places.max() + 1), halves.shape[2]))
        self.centres[parents], self.centres[places] = halves[parents, 0], halves[parents, 1]
        self._find_neighbours()
        self._neighbours[parents, -1] = places
        self._labels = self._proposals(np.empty(0))
        self._recentre()
        self._drift = np.resize(self._drift, self.centres.shape)
        self._drift[parents] = self._drift[places] = 0

    def _recentre(self) -> None:
        active, origins = self._shuffled[: self._n], self.centres.copy()
        self._run(kernels.recentre, origins, self.centres)
        self.sizes = np.bincount(self._labels[active], self._rows[1][active], len(self.centres))
        self._find_neighbours()

    def _find_neighbours(self) -> None:
        """List the other centres that are nearest to each, the nearest first."""
        centres, m = self.centres, min(self._n_neighbours, len(self.centres) - 1)
        half_norms = (centres * centres).sum(axis=1) / 2

        def nearest(some: np.ndarray) -> np.ndarray:
            costs = half_norms - centres[some] @ centres.T
            costs[np.arange(len(some)), some] = np.inf
            found = np.argpartition(costs, m, axis=1)[:, :m]
            return np.take_along_axis(found, np.take_along_axis(costs, found, 1).argsort(axis=1), 1)

        blocks = np.array_split(np.arange(len(centres)), math.ceil(len(centres) ** 2 * 4 / _BLOCK))
        self._neighbours = np.concatenate(self._map(nearest, blocks))

    def _run(self, kernel: Callable[..., None], first: np.ndarray, *others: Any) -> None:
        """Run a kernel over all clusters, in tasks with about equal numbers of rows."""
        active, k = self._shuffled[: self._n], len(self.centres)
        labels = self._labels[active].astype(np.min_scalar_type(k))
        starts = np.r_[0, np.bincount(labels, minlength=k).cumsum()]
        groups = active[labels.argsort(kind="stable")], starts
        edges = np.unique(
            [0, *np.searchsorted(starts, np.linspace(0, self._n, _N_TASKS + 1)[1:-1]), k]
        ).tolist()
        self._map(
            lambda clusters: kernel(first, clusters, self._rows, groups, *others), list(pairwise(edges))
        )

    def _map(self, function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        return list(self._mapper(function, items))
