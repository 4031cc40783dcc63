"""Medoids, the cost of rows under them, and the cost of swapping them for other rows."""

from dataclasses import dataclass

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.estimation.statistics import level_tables
from daskcluster.kernels.distances import Metric
from daskcluster.kernels.shortlists import Shortlists
from daskcluster.model.partitions import check_dissimilarities

#: Candidates of each of two kinds for each cluster: the rows nearest to its medoid, and to its target.
N_NEAR = 12
#: The rows farthest from every medoid that may replace any of them.
N_REMOTE = 4
# The other medoids to which the rows of a removed one may go.
_N_NEIGHBOURS = 4
_SLICE_ROWS = 4096


@dataclass(frozen=True)
class Cost:
    """The weighted sum of some rows' distances to their nearest medoids."""

    inertia: float

    @staticmethod
    def of(distances: np.ndarray, weights: np.ndarray | None) -> "Cost":
        """Sum the rows' distances (n,) with their weights."""
        return Cost(float(distances.sum() if weights is None else weights @ distances))

    def merge(self, other: "Cost") -> "Cost":
        return Cost(self.inertia + other.inertia)


@dataclass(frozen=True)
class Medoids:
    """K rows of the input that serve as centres under a metric."""

    centres: np.ndarray  #: (K, d) float64, encoded
    metric: Metric

    def distances(self, block: np.ndarray) -> np.ndarray:
        """Return the (n, K) distances from the rows to the medoids."""
        return self.metric.pairwise(block, self.centres)

    def classify(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's nearest medoid (n,) and its distance to it (n,). Ties go to the first."""
        return self.metric.nearest(block, self.centres)

    def summarize(self, block: np.ndarray, weights: np.ndarray | None) -> Cost:
        return Cost.of(self.classify(block)[1], weights)


@dataclass(frozen=True)
class PrecomputedMedoids:
    """Medoids for rows that hold their dissimilarities to every training row."""

    indices: np.ndarray  #: (K,) the medoids' columns

    def distances(self, block: np.ndarray) -> np.ndarray:
        """Return the (n, K) dissimilarities from the rows to the medoids."""
        check_dissimilarities(block)
        return block[:, self.indices].astype(np.float64)

    def classify(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's nearest medoid (n,) and its dissimilarity (n,). Ties go to the first."""
        distances = self.distances(block)
        return distances.argmin(axis=1), distances.min(axis=1)

    def summarize(self, block: np.ndarray, weights: np.ndarray | None) -> Cost:
        return Cost.of(self.classify(block)[1], weights)


def check_finite(distances: np.ndarray | float) -> None:
    """Refuse distances that overflowed."""
    if not np.isfinite(np.max(distances)):
        raise DaskclusterError(
            "Distances overflow float64. Set standardize=True, or bring the exponents a and b closer."
        )


@dataclass(frozen=True)
class SwapCosts:
    """The cost of each proposed swap over some rows, and the candidates for the next swaps among them."""

    costs: np.ndarray  #: (K, 1 + C) each cluster's cost under its medoid, then under each local candidate
    swaps: np.ndarray  #: (R, K) at most the change in inertia if a remote row replaced a medoid
    counts: np.ndarray  #: (K,) summed weights
    shifts: np.ndarray  #: (K, d) weighted sums of the rows' numbers less `Swaps.origins`
    gaps: np.ndarray  #: (K, d) the weight of the rows that lack each number
    levels: tuple[np.ndarray, ...]  #: (K, L) the weight of each level, for each categorical column
    near: Shortlists  #: each cluster's rows that are nearest to its medoid
    central: Shortlists  #: each cluster's rows that are nearest to its target
    far: Shortlists  #: one list of the rows that are farthest from their medoids, by minus that distance

    def merge(self, other: "SwapCosts") -> "SwapCosts":
        return SwapCosts(
            self.costs + other.costs,
            self.swaps + other.swaps,
            self.counts + other.counts,
            self.shifts + other.shifts,
            self.gaps + other.gaps,
            tuple(map(np.add, self.levels, other.levels)),
            self.near.merge(other.near),
            self.central.merge(other.central),
            self.far.merge(other.far),
        )

    @property
    def inertia(self) -> float:
        """Return the weighted sum of distances to the nearest medoid."""
        return float(self.costs[:, 0].sum())


@dataclass(frozen=True)
class Swaps:
    """Medoids, and rows of the input that might do better."""

    medoids: Medoids
    local: np.ndarray  #: (K, C, d) each may replace its own cluster's medoid
    remote: np.ndarray  #: (R, d) each may replace any medoid
    targets: np.ndarray  #: (K, d) the clusters' means and modes, near which the next candidates are sought

    @staticmethod
    def none(medoids: Medoids) -> "Swaps":
        """Return the medoids with no candidates to replace them yet."""
        k, d = medoids.centres.shape
        return Swaps(medoids, np.empty((k, 0, d)), np.empty((0, d)), medoids.centres)

    @property
    def origins(self) -> np.ndarray:
        """Return the (K, d) points to sum about: the medoids' numbers, with the targets' in their gaps."""
        centres = self.medoids.centres
        filled = np.nan_to_num(np.where(np.isnan(centres), self.targets, centres))
        return filled[:, : len(self.medoids.metric.scale)]

    def summarize(self, block: np.ndarray, weights: np.ndarray | None) -> SwapCosts:
        """Price the swaps. A row meets only the medoids, the remote rows and its cluster's candidates."""
        centres, metric = self.medoids.centres, self.medoids.metric
        (k, n_local, _), n_remote, origins = self.local.shape, len(self.remote), self.origins
        labels, distances = self.medoids.classify(block)
        costs, swaps = np.zeros((k, 1 + n_local)), np.zeros((n_remote, k))
        counts, (shifts, gaps), to_target = np.zeros(k), np.zeros((2, *origins.shape)), np.empty(len(block))
        # NumPy sorts short integers by radix.
        order = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")
        clusters = np.split(order, np.bincount(labels, minlength=k).cumsum()[:-1])
        for label, members in enumerate(clusters):
            if not len(members):
                continue
            references = np.vstack(
                [self.targets[label], self.local[label], self.remote, self._neighbours(label)]
            )
            for start in range(0, len(members), _SLICE_ROWS):
                some = members[start : start + _SLICE_ROWS]
                values, own = block[some].astype(np.float64, copy=False), distances[some]
                mass = np.ones(len(some)) if weights is None else weights[some]
                target, local, remote, neighbours = np.split(
                    metric.pairwise(references, values), np.cumsum([1, n_local, n_remote])
                )
                to_target[some] = target[0]
                costs[label] += np.r_[own @ mass, local @ mass]
                kept = np.minimum(remote, own)
                swaps += ((kept - own) @ mass)[:, None]
                swaps[:, label] += (np.minimum(remote, neighbours.min(axis=0, initial=np.inf)) - kept) @ mass
                counts[label] += mass.sum()
                offsets = values[:, : origins.shape[1]] - origins[label]
                if (absent := np.isnan(offsets)).any():
                    offsets[absent] = 0
                    gaps[label] += mass @ absent
                shifts[label] += mass @ offsets
        # A medoid at distance zero from an earlier one may have no rows.
        n_empty = k - len(np.unique(self.medoids.classify(centres)[0]))
        # Gaps bring a row close to most others, so no candidate has more of them than its medoid.
        barred = np.zeros(len(block))
        if (absent := np.isnan(block)).any():
            barred[absent.sum(axis=1) > np.isnan(centres).sum(axis=1)[labels]] = np.inf
        # Any row is better than none for a cluster that is empty.
        remoteness = -distances if n_empty else barred - distances
        return SwapCosts(
            costs,
            swaps,
            counts,
            shifts,
            gaps,
            level_tables(block, weights, labels, k, metric.n_levels),
            Shortlists.of(block, distances + barred, labels, (k, N_NEAR)),
            Shortlists.of(block, to_target + barred, labels, (k, N_NEAR)),
            Shortlists.of(block, remoteness, np.zeros_like(labels), (1, max(N_REMOTE, n_empty))),
        )

    def _neighbours(self, label: int) -> np.ndarray:
        centres = self.medoids.centres
        ranked = np.argsort(self.medoids.distances(centres[label : label + 1])[0], kind="stable")
        return centres[ranked[ranked != label][:_N_NEIGHBOURS]]
