"""Lloyd's algorithm: plain, and with momentum."""

from dataclasses import dataclass

import numpy as np

from daskcluster.estimation.centroids import Centroids, Partition
from daskcluster.methods.loop import Fit


@dataclass(frozen=True)
class Clustering:
    """Centres with their own exact partition."""

    centroids: Centroids
    partition: Partition
    converged: bool
    inertias: tuple[float, ...]  #: the inertia at the start and after each iteration

    @property
    def inertia(self) -> float:
        return self.partition.inertia


def plain_lloyd(start: Centroids, least_shift: float, max_iter: int) -> Fit[Clustering]:
    """Iterate until the centres' summed squared moves are within `least_shift`. At zero, run `max_iter`."""
    centroids, shift = start, np.inf
    partition: Partition = yield centroids
    inertias = [partition.inertia]
    while len(inertias) <= max_iter and not (least_shift and shift <= least_shift):
        moved = yield from _recentre(centroids, partition)
        shift = squared_moves(centroids, moved).sum()
        if shift or not least_shift:
            centroids, partition = moved, (yield moved)
        inertias.append(partition.inertia)
    return Clustering(centroids, partition, bool(shift <= least_shift), tuple(inertias))


def descend(start: Centroids, min_gain: float, max_iter: int) -> Fit[Clustering]:
    """Iterate, at least once, until a step would lower the inertia by at most the share `min_gain`.

    Where clusters touch, their borders creep for hundreds of plain steps, so steps gather Nesterov's
    momentum. One that does not lower the inertia is discarded, and the momentum with it.
    """
    centroids, earlier, streak = start, start, 0
    partition: Partition = yield centroids
    inertias = [partition.inertia]
    while True:
        moved = yield from _recentre(centroids, partition)
        shifts = squared_moves(centroids, moved)
        reseeded = shifts[partition.sizes == 0].any()
        gain = np.inf if reseeded else centroids.gain(partition)
        settled = gain <= min_gain * partition.inertia
        if (settled and len(inertias) > 1) or len(inertias) > max_iter:
            return Clustering(centroids, partition, bool(settled), tuple(inertias))
        streak = 0 if reseeded else streak
        trial = moved.at(moved.centres + streak / (streak + 3) * (moved.centres - earlier.centres))
        result: Partition = (yield trial) if shifts.any() else partition
        improved = result.inertia < partition.inertia
        on_course = not reseeded and result.inertia <= partition.inertia - gain
        if improved:
            centroids, partition = trial, result
        inertias.append(partition.inertia)
        if not improved and streak == 0:
            return Clustering(centroids, partition, True, tuple(inertias))
        earlier, streak = moved, streak + 1 if improved and on_course else 0


def squared_moves(before: Centroids, after: Centroids) -> np.ndarray:
    """Return the (K, d) squared, scaled distance that each centre has moved in each column."""
    return ((after.centres - before.centres) / before.scale) ** 2


def _recentre(centroids: Centroids, partition: Partition) -> Fit[Centroids]:
    """Move each centre to its rows' mean. Those without rows take the farthest rows, which costs a pass."""
    centres = np.where(partition.observed > 0, partition.moments.means, centroids.centres)
    empty = np.flatnonzero(partition.sizes == 0)
    if len(empty) and partition.inertia > 0:
        far: FarRows = yield Farthest(centroids, len(empty))
        counts = partition.observed * np.ones(centres.shape)
        for k, row, weight, donor in zip(empty, far.values, far.weights, far.labels, strict=False):
            centres[k] = np.where(np.isnan(row), centres[donor], row)
            left = ~np.isnan(row) & (counts[donor] > weight * (1 + 1e-9))
            counts[donor, left] -= weight
            centres[donor, left] += (centres[donor] - row)[left] * weight / counts[donor, left]
    return centroids.at(centres)


@dataclass(frozen=True)
class FarRows:
    """At most `n` rows that lie off their centres, the farthest first."""

    n: int
    values: np.ndarray
    weights: np.ndarray
    labels: np.ndarray
    distances: np.ndarray

    def merge(self, other: "FarRows") -> "FarRows":
        fields = zip(
            *((item.values, item.weights, item.labels, item.distances) for item in (self, other)), strict=True
        )
        return FarRows.among(self.n, *map(np.concatenate, fields))

    @staticmethod
    def among(
        n: int, values: np.ndarray, weights: np.ndarray, labels: np.ndarray, distances: np.ndarray
    ) -> "FarRows":
        """Keep the `n` farthest of these rows. Ties go to the earlier row."""
        cutoff = np.partition(distances, -n)[-n] if len(distances) > n else 0.0
        rows = np.flatnonzero((distances >= cutoff) & (distances > 0))
        rows = rows[np.argsort(-distances[rows], kind="stable")[:n]]
        return FarRows(n, values[rows].astype(np.float64), weights[rows], labels[rows], distances[rows])


@dataclass(frozen=True)
class Farthest:
    """The request for the `n` rows that are farthest from their centres."""

    centroids: Centroids
    n: int

    def summarize(self, block: np.ndarray, weights: np.ndarray | None) -> FarRows:
        weights = np.ones(len(block)) if weights is None else weights
        return FarRows.among(self.n, block, weights, *self.centroids.classify(block))
