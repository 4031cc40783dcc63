"""Finding good centres in a sample of sparse rows.

Two sparse rows share hardly any column, so a row makes a poor seed, and its own part in its cluster's mean
holds it there under Lloyd's rule. The search therefore clusters the rows in their leading singular directions
(Drineas et al., 2004, Clustering large graphs via the singular value decomposition, Machine Learning 56), and
goes on by Hartigan's rule (Telgarsky and Vattani, 2010), which leaves that part out.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import diags_array

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.estimation.centroids import Centroids
from daskcluster.estimation.directions import balanced, leading_directions
from daskcluster.estimation.sparse_centroids import SparseCentroids, SparsePartition
from daskcluster.io.opening import open_source
from daskcluster.io.sparse import as_scipy
from daskcluster.kernels.moments import share
from daskcluster.methods.kmeans.centre_search import KMeansSettings, fit_kmeans
from daskcluster.model.schema import Schema
from daskcluster.model.steps import unit_rows

# The directions are found in at most so many columns, and there are at most so many of them.
_MOST_COLUMNS, _MOST_DIRECTIONS = 2**16, 256
_POWER_STEPS = 3
# The clustering in those directions is only a start.
_START_EFFORT = 0.3
# A round of moves is the last if it adds less than this share to what the clusters explain.
_LEAST_GAIN = 2e-4
# Starts are compared after so many rounds.
_TRIAL_ROUNDS = 2


def distinct_rows(sample: Sample) -> Sample:
    """Merge equal rows, and sort all by a random projection, so that their order does not matter."""
    rows = sample.values
    keys = as_scipy(rows) @ np.random.default_rng(0).random(rows.width)
    _, firsts, copies = np.unique(keys, return_index=True, return_inverse=True)
    return replace(sample.take(firsts), weights=np.bincount(copies, sample.weights))


@dataclass(frozen=True)
class SparseSearch:
    """The search of one sample, whose directions all values of K share."""

    sample: Sample
    #: another draw, on which starts are compared, since each fits the noise of the first in its own way
    check: Sample
    spherical: bool
    most_k: int
    seed: int
    effort: float
    max_iter: int

    def centres(self, k: int, seeding: str, n_init: int, previous: SparseCentroids | None) -> SparseCentroids:
        """Return the best centres that any start leads to. `previous` ones are a further start."""
        starts = [] if previous is None or len(previous) != k else [previous.labels(self.sample.values)]
        for attempt in range(n_init):
            starts += [self._start(points, k, seeding, attempt) for points in self._views(k)]
        tried = (self._improved(labels, k, min(_TRIAL_ROUNDS, self.max_iter)) for labels in starts)
        labels, _ = min(tried, key=lambda found: self._checked_inertia(found[1]))
        return self._centroids(self._improved(labels, k, self.max_iter)[1])

    def _views(self, k: int) -> list[np.ndarray | None]:
        """Return the rows' coordinates in which to look for K clusters, or None if there is no choice."""
        if k == 1 or k >= len(self.sample):
            return [None]
        plain, even = (np.ascontiguousarray(points[:, : _n_directions(k)]) for points in self._points)
        return [np.nan_to_num(unit_rows(plain)) if self.spherical else plain, np.nan_to_num(unit_rows(even))]

    def _start(self, points: np.ndarray | None, k: int, seeding: str, attempt: int) -> np.ndarray:
        if points is None:
            return np.arange(len(self.sample)) % k
        source, d = open_source(points, weights=self.sample.weights), points.shape[1]
        frame, effort = Centroids(np.empty((0, d)), np.ones(d)), _START_EFFORT * self.effort
        settings = KMeansSettings(frame, seeding, 1, None, self.max_iter, self.seed + attempt, None, effort)
        with Rows(source, Scheduler(), Schema(source.columns, named=False)) as rows:
            return fit_kmeans(rows, [k], settings)[0].centroids.labels(points)

    @cached_property
    def _points(self) -> list[np.ndarray]:
        """The rows along their leading directions, as they are and with balanced columns.

        The first serve the inertia best, unless the noise of a few common columns hides the clusters.
        """
        rows, weights = self.sample.values, self.sample.weights / self.sample.weights.max()
        rows = replace(rows, data=rows.data / np.abs(rows.data).max()).astype(np.float32)
        energies = weights @ as_scipy(rows).power(2)
        strongest = np.argsort(-energies, kind="stable")[:_MOST_COLUMNS]
        matrix = as_scipy(rows)[:, np.sort(strongest[energies[strongest] > 0])]
        roots, rank = diags_array(np.sqrt(weights).astype(np.float32)), _n_directions(self.most_k)
        generator = np.random.default_rng(self.seed)
        views = matrix, balanced(matrix, weights, np.mean)[0]
        return [view @ leading_directions(roots @ view, rank, _POWER_STEPS, generator)[0] for view in views]

    def _improved(self, labels: np.ndarray, k: int, n_rounds: int) -> tuple[np.ndarray, SparsePartition]:
        """Move all rows that would gain alone. Where together they lose, move a random half, and so on."""
        partition, generator = self._partition(labels, k), np.random.default_rng(self.seed)
        total = self._inertia(partition.pooled())
        for _ in range(n_rounds):
            targets, gains = self._best_moves(labels, partition)
            movers, before = generator.permutation(np.flatnonzero(gains > 0)), self._inertia(partition)
            while len(movers):
                moved = labels.copy()
                moved[movers] = targets[movers]
                if self._inertia(after := self._partition(moved, k)) < before:
                    labels, partition = moved, after
                    break
                movers = movers[: len(movers) // 2]
            gain = before - self._inertia(partition)
            small = gain <= _LEAST_GAIN / self.effort**2 * (total - before)
            if not gain or (small and partition.sizes.all()):
                break
        return labels, partition

    def _best_moves(self, labels: np.ndarray, partition: SparsePartition) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's best other cluster, and the fall in inertia if it alone went there."""
        rows, sizes, centroids = self.sample.values, partition.sizes, self._centroids(partition)
        targets, gains, lengths = np.empty(len(rows), np.intp), np.empty(len(rows)), rows.squares()
        norms = np.sqrt(partition.sum_squares)
        for some, products in centroids.products(rows):
            weights, own = self.sample.weights[some, None], (np.arange(len(products)), labels[some])
            # A row's cost in a cluster is what it adds by joining it, or in its own, saves by leaving.
            signed = np.broadcast_to(weights, products.shape).copy()
            signed[own] *= -1
            if self.spherical:
                after = np.sqrt(np.maximum(norms**2 + signed * (2 * norms * products + signed), 0))
                costs = weights * (1 - (2 * norms * products + signed) / np.maximum(after + norms, 1e-300))
            else:
                squares = lengths[some, None] - 2 * products + centroids.squares
                costs = weights * squares * share(sizes, sizes + signed)
            saved = np.where(sizes[own[1]] > weights[:, 0] * (1 + 1e-9), costs[own], 0)
            costs[own], costs[:, sizes == 0] = np.inf, np.inf
            targets[some], gains[some] = costs.argmin(axis=1), saved
            if sizes.all():
                gains[some] -= costs.min(axis=1)
        if len(empty := np.flatnonzero(sizes == 0)):
            # Empty clusters come first, and get the rows that cost the most where they are.
            worst = np.argsort(-gains, kind="stable")[: len(empty)]
            targets[worst], gains = empty[: len(worst)], gains * np.isin(np.arange(len(rows)), worst)
        return targets, gains

    def _partition(self, labels: np.ndarray, k: int) -> SparsePartition:
        return SparsePartition.of(self.sample.values, self.sample.weights, labels, k)

    def _inertia(self, partition: SparsePartition) -> float:
        return partition.least_inertia(self.spherical)

    def _checked_inertia(self, partition: SparsePartition) -> float:
        return self._centroids(partition).summarize(self.check.values, self.check.weights).inertia

    def _centroids(self, partition: SparsePartition) -> SparseCentroids:
        rows = self.sample.values
        stand_ins = rows[np.arange(len(partition.sizes)) % len(rows)]
        return SparseCentroids(stand_ins, self.spherical).at(partition, rows.dtype)


def _n_directions(k: int) -> int:
    """K directions span the centres, and a few more make up for those that single rows take."""
    return min(k + 2 + k // 8, _MOST_DIRECTIONS)
