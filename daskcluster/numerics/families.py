"""The covariance families. Adding one takes its functions and an entry in `FAMILIES`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daskcluster.numerics.moments import Moments


@dataclass(frozen=True)
class Family:
    """A constraint on K covariances, which `Mixture` holds as (K, d, d), or as (K, d) if `diagonal`.

    `unit` (d,) is each column's variance unit. It matters only to families that compare columns.
    """

    name: str
    diagonal: bool
    #: (moments, unit) → the likeliest covariances
    estimate: Callable[[Moments, np.ndarray], np.ndarray]
    #: (K, d) → the number of free parameters in the covariances
    count: Callable[[int, int], int]
    #: d → the fewest rows from which a component's own covariance means anything
    min_rows: Callable[[int], int]
    #: (covariances, unit) → scikit-learn's shape
    compact: Callable[[np.ndarray, np.ndarray], np.ndarray]
    #: (scikit-learn's shape, K, unit) → `Mixture`'s shape
    expand: Callable[[np.ndarray, int, np.ndarray], np.ndarray]
    #: (each column's least variance, unit) → the floor that keeps a covariance in the family
    floor: Callable[[np.ndarray, np.ndarray], np.ndarray] = lambda least, unit: least

    def n_parameters(self, k: int, d: int) -> int:
        """Of the whole mixture: weights, means and covariances."""
        return k - 1 + k * d + self.count(k, d)

    def __reduce__(self) -> tuple:
        return family_named, (self.name,)


def _pooled(moments: Moments, unit: np.ndarray) -> np.ndarray:
    pooled = moments.scatter.sum(axis=0, keepdims=True) / moments.counts.sum()
    return np.repeat(pooled, len(moments.counts), axis=0)


FAMILIES = {
    family.name: family
    for family in (
        Family(
            "full",
            diagonal=False,
            estimate=lambda moments, unit: moments.covariances,
            count=lambda k, d: k * d * (d + 1) // 2,
            min_rows=lambda d: d + 2,
            compact=lambda covariances, unit: covariances,
            expand=lambda covariances, k, unit: covariances,
        ),
        Family(
            "tied",
            diagonal=False,
            estimate=_pooled,
            count=lambda k, d: d * (d + 1) // 2,
            min_rows=lambda d: 0,
            compact=lambda covariances, unit: covariances[0],
            expand=lambda covariance, k, unit: np.repeat(covariance[None], k, axis=0),
        ),
        Family(
            "diag",
            diagonal=True,
            estimate=lambda moments, unit: moments.covariances,
            count=lambda k, d: k * d,
            min_rows=lambda d: 3,
            compact=lambda variances, unit: variances,
            expand=lambda variances, k, unit: variances,
        ),
        Family(
            "spherical",
            diagonal=True,
            estimate=lambda moments, unit: np.outer((moments.covariances / unit).mean(axis=1), unit),
            count=lambda k, d: k,
            min_rows=lambda d: 3,
            compact=lambda variances, unit: variances[:, 0] / unit[0],
            expand=lambda variances, k, unit: np.outer(variances, unit),
            floor=lambda least, unit: (least / unit).min() * unit,
        ),
    )
}


def family_named(name: str) -> Family:
    """Look a family up. Families travel between processes by name."""
    return FAMILIES[name]
