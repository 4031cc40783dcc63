"""Medoids, and what they say about a block of rows."""

from dataclasses import dataclass

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.kernels.distances import Metric


@dataclass(frozen=True)
class Cost:
    """The weighted sum of some rows' distances to their nearest medoids."""

    inertia: float

    @staticmethod
    def of(distances: np.ndarray, weights: np.ndarray | None) -> "Cost":
        """From each row's distance (n,)."""
        return Cost(float(distances.sum() if weights is None else weights @ distances))

    def merge(self, other: "Cost") -> "Cost":
        """The cost of both sets of rows."""
        return Cost(self.inertia + other.inertia)


@dataclass(frozen=True)
class Medoids:
    """K rows, and the distance to them."""

    centres: np.ndarray  #: (K, d) float64, encoded
    metric: Metric

    def distances(self, block: np.ndarray) -> np.ndarray:
        """(n, K)"""
        return self.metric.pairwise(block, self.centres)

    def classify(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest medoid (n,) and its distance to it (n,). Ties go to the first."""
        return self.metric.nearest(block, self.centres)

    def summarize(self, block: np.ndarray, weights: np.ndarray | None) -> Cost:
        """The cost of the rows (n, d)."""
        return Cost.of(self.classify(block)[1], weights)


@dataclass(frozen=True)
class PrecomputedMedoids:
    """The same for rows that hold their dissimilarities to every training row."""

    indices: np.ndarray  #: (K,) the medoids' columns

    def distances(self, block: np.ndarray) -> np.ndarray:
        """(n, K)"""
        check_dissimilarities(block)
        return block[:, self.indices].astype(np.float64)

    def classify(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest medoid (n,) and its dissimilarity to it (n,). Ties go to the first."""
        distances = self.distances(block)
        return distances.argmin(axis=1), distances.min(axis=1)

    def summarize(self, block: np.ndarray, weights: np.ndarray | None) -> Cost:
        """The cost of the rows (n, n_train)."""
        return Cost.of(self.classify(block)[1], weights)


def check_dissimilarities(block: np.ndarray) -> None:
    """Refuse negative entries."""
    if (least := block.min()) < 0:
        raise DaskclusterError(
            f'Negative values in data, down to {least:g}: metric="precomputed" takes dissimilarities of zero '
            "or more. Clip rounding errors at zero, and turn similarities into dissimilarities."
        )


def check_finite(distances: np.ndarray | float) -> None:
    """Refuse distances that overflowed."""
    if not np.isfinite(np.max(distances)):
        raise DaskclusterError(
            "Distances overflow float64. Set standardize=True, or bring the exponents a and b closer."
        )
