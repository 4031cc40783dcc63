"""The M-step: from moments to the likeliest mixture that the family and the variance floor allow."""

from dataclasses import dataclass

import numpy as np

from daskcluster.numerics.families import Family
from daskcluster.numerics.mixture import Mixture
from daskcluster.numerics.moments import Moments, diagonals, outer
from daskcluster.numerics.resolution import grid_excess

# A covariance matrix stays this far from singular, relative to its own diagonal, to remain factorable.
_CONDITION = 1e-9


@dataclass(frozen=True)
class Maximizer:
    """Everything but the moments that the M-step depends on."""

    family: Family
    unit: np.ndarray  #: (d,) each column's variance when standardised, else ones
    steps: np.ndarray  #: (d,) each column's resolution
    ridge: float | None  #: added to the diagonal, in `unit`s; None to use the floor instead

    def __call__(self, moments: Moments) -> Mixture:
        """Raises LinAlgError if a ridge is too small to keep the covariances positive definite."""
        covariances = self.family.estimate(moments, self.unit)
        if self.ridge is None:
            covariances = self._raise_to_floor(covariances)
        else:
            ridge = self.ridge * self.unit
            covariances = covariances + (ridge if self.family.diagonal else np.diag(ridge))
        return Mixture.of(moments.counts / moments.counts.sum(), moments.means, covariances)

    def n_parameters(self, k: int) -> int:
        """Of a mixture of `k` components."""
        return self.family.n_parameters(k, len(self.unit))

    def widths(self, mixture: Mixture) -> np.ndarray:
        """(K, d) each component's variances along its axes, as multiples of the rounding error's."""
        floor = self._rounding(mixture.covariances)
        if self.family.diagonal:
            return mixture.covariances / floor
        # The narrow axes are the precision's large eigenvalues, which are the accurate ones.
        scaled = np.sqrt(floor)[:, :, None] * mixture.factors
        return 1 / np.maximum(np.linalg.eigvalsh(scaled @ scaled.swapaxes(1, 2)), 1e-100)

    def starved(self, counts: np.ndarray) -> np.ndarray:
        """(K,) whether a component has too few rows for a covariance of its own."""
        return counts < self.family.min_rows(len(self.unit)) - 0.5

    def artefact(self, mixture: Mixture, counts: np.ndarray, across_k: bool = False) -> float:
        """The log-likelihood that is owed to rounding or to too few rows, and not to the distribution.

        Axes narrower than half a step give back their grid excess. A starved component gets no credit
        for being narrower than the average fed one. If all are starved, their own average ranks fits of
        one K fairly but shrinks as K grows, so `across_k` the measure is the data as a whole.
        """
        widths = self.widths(mixture)
        per_row = np.where(widths < 3, grid_excess(widths / 12), 0.0).sum(axis=1)
        if (starved := self.starved(counts)).any():
            fed = counts if starved.all() else counts * ~starved
            pooled = np.average(mixture.covariances, axis=0, weights=fed, keepdims=True)
            if across_k and starved.all():
                pooled = mixture.moments().pooled().covariances
            usual = Mixture.of(np.ones(1), mixture.means[:1], self._raise_to_floor(pooled)).log_determinants
            per_row = np.maximum(per_row, starved * 0.5 * (usual - mixture.log_determinants))
        return float(counts @ per_row)

    def _rounding(self, covariances: np.ndarray) -> np.ndarray:
        """The variance of rounding to a step: that of a uniform distribution over it."""
        floor = self.steps**2 / 12
        return floor if self.family.diagonal else np.maximum(floor, _CONDITION * diagonals(covariances))

    def _raise_to_floor(self, covariances: np.ndarray) -> np.ndarray:
        """The constrained maximum, so EM stays monotone and wider components are left exactly alone."""
        floor = self.family.floor(self._rounding(covariances), self.unit)
        if self.family.diagonal:
            return np.maximum(covariances, floor)
        frame = outer(np.sqrt(floor), covariances)
        relative = covariances / frame
        try:
            np.linalg.cholesky(relative - np.eye(len(self.unit)))
        except np.linalg.LinAlgError:
            widths, axes = np.linalg.eigh(relative)
            lift = (axes * np.maximum(1 - widths, 0)[:, None, :]) @ axes.swapaxes(1, 2)
            return covariances + frame * (lift + lift.swapaxes(1, 2)) / 2
        return covariances
