"""A Gaussian mixture's parameters, and what it says about a block of rows."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskcluster.numerics import mixture_kernel
from daskcluster.numerics.moments import Moments, diagonals, outer, per_group
from daskcluster.numerics.tiles import workspace

_NONE = np.empty(0)
# Scatter about a centre that lies this many variances from the rows' mean has lost six digits.
_FAR = 1e6


@dataclass(frozen=True)
class Statistics:
    """What the M-step needs from some rows."""

    moments: Moments
    log_likelihood: float
    entropy: float

    def merge(self, other: "Statistics") -> "Statistics":
        """The statistics of both sets of rows."""
        return Statistics(
            self.moments.merge(other.moments),
            self.log_likelihood + other.log_likelihood,
            self.entropy + other.entropy,
        )


def precision_factors(covariances: np.ndarray) -> np.ndarray:
    """Upper-triangular U with U Uᵀ = Σ⁻¹ for (K, d, d), or 1/σ for (K, d).

    Raises LinAlgError unless every covariance is positive definite.
    """
    if not (diagonals(covariances) > 0).all():
        raise np.linalg.LinAlgError("a variance is not positive")
    if covariances.ndim == 2:
        return 1 / np.sqrt(covariances)
    # Inverting the upper triangle never pivots, so it is plain back substitution at any column scale.
    return np.linalg.inv(np.linalg.cholesky(covariances).swapaxes(1, 2))


@dataclass(frozen=True)
class Mixture:
    """K Gaussians in d columns. Tied and spherical covariances are stored repeated."""

    weights: np.ndarray  #: (K,)
    means: np.ndarray  #: (K, d)
    covariances: np.ndarray  #: (K, d, d), or (K, d) when diagonal
    factors: np.ndarray  #: `precision_factors(covariances)`

    @staticmethod
    def of(weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> "Mixture":
        """Raises LinAlgError unless every covariance is positive definite."""
        return Mixture(weights, means, covariances, precision_factors(covariances))

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, components: np.ndarray | slice) -> "Mixture":
        """Some of the components, with their weights as they are."""
        fields = (self.weights, self.means, self.covariances, self.factors)
        return Mixture(*(field[components] for field in fields))

    def moments(self, count: float = 1.0) -> Moments:
        """The moments of `count` rows that follow the components exactly."""
        counts = self.weights * count
        return Moments(counts, self.means, (self.covariances.T * counts).T)

    @property
    def log_determinants(self) -> np.ndarray:
        """(K,) ln |Σ|."""
        return -2 * np.log(diagonals(self.factors)).sum(axis=1)

    def whiten(self, block: np.ndarray, k: int) -> np.ndarray:
        """Rows (n, d) in the coordinates in which component `k` is a standard normal."""
        offsets = block - self.means[k]
        return offsets * self.factors[k] if self.factors.ndim == 2 else offsets @ self.factors[k]

    def colour(self, white: np.ndarray, k: int) -> np.ndarray:
        """The inverse of `whiten`."""
        factor = self.factors[k]
        return self.means[k] + (white / factor if factor.ndim == 1 else white @ np.linalg.inv(factor))

    def expectation(self, moments: Moments) -> float:
        """EM's Q: the expected complete log-likelihood of rows whose responsibilities gave `moments`."""
        offsets = moments.means - self.means
        scatter = moments.scatter + per_group(moments.counts, moments.scatter) * outer(
            offsets, moments.scatter
        )
        stretched = scatter * self.factors if self.factors.ndim == 2 else scatter @ self.factors
        return float(moments.counts @ self._packed[0] - 0.5 * np.vdot(stretched, self.factors))

    def summarize(
        self, block: np.ndarray, weights: np.ndarray | None, densities: np.ndarray = _NONE
    ) -> Statistics:
        """The E-step on `block` (n, d). `densities` (n,), if given, receives the rows' log-densities."""
        statistics = self._summarize_about(self.means, block, weights, densities)
        moments = statistics.moments
        shifts = (moments.means - self.means) ** 2
        blurred = shifts * moments.counts[:, None] > _FAR * diagonals(moments.scatter)
        if blurred.any():
            blurred &= shifts * _FAR > diagonals(self.covariances)
            if blurred[moments.counts * _FAR**2 > moments.counts.sum()].any():
                return self._summarize_about(moments.means, block, weights, _NONE)
        return statistics

    def classify(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's likeliest component (n,) and log-density (n,)."""
        return self._evaluate(block, np.empty((len(block), 0)))

    def posteriors(self, block: np.ndarray) -> np.ndarray:
        """The (n, K) responsibilities."""
        posteriors = np.empty((len(block), len(self)))
        self._evaluate(block, posteriors)
        posteriors[posteriors < 2 * math.exp(mixture_kernel.LOG_FLOOR)] = 0.0
        return posteriors

    def _evaluate(self, block: np.ndarray, posteriors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels, densities = np.empty(len(block), np.int64), np.empty(len(block))
        mixture_kernel.evaluate(block, self._packed, self._workspace(), densities, labels, posteriors)
        return labels, densities

    def _summarize_about(
        self, centres: np.ndarray, block: np.ndarray, weights: np.ndarray | None, densities: np.ndarray
    ) -> Statistics:
        _, padded_means, factors = self._packed
        d = centres.shape[1]
        counts, first, second = np.zeros(len(self)), np.zeros(padded_means.shape), np.zeros(factors.shape)
        padded = np.zeros(padded_means.shape)
        padded[:, :d] = centres
        likelihood, entropy = mixture_kernel.accumulate(
            block,
            _NONE if weights is None else weights,
            self._packed,
            self._workspace(),
            counts,
            (padded, first, second),
            densities,
        )
        if factors.shape[1] == 1:
            second = second.reshape(self.covariances.shape)
        else:
            second = second[:, :d, :d]
            second = np.where(np.tri(d, dtype=bool), second, second.swapaxes(1, 2))
        return Statistics(Moments.about(centres, counts, first[:, :d], second), likelihood, entropy)

    def _workspace(self) -> np.ndarray:
        n_lines = mixture_kernel.N_ROW_LINES + 2 * self._packed[1].shape[1] + len(self)
        return workspace(n_lines, mixture_kernel.TILE_ROWS, np.float64)

    @cached_property
    def _packed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The parameters in the kernel's layout."""
        k, d = self.means.shape
        weights = np.maximum(self.weights, np.finfo(float).tiny)
        log_scales = np.log(weights) - 0.5 * (self.log_determinants + d * math.log(2 * math.pi))
        if self.factors.ndim == 2 or d == 1:
            factors = np.ascontiguousarray(self.factors).reshape(k, 1, d)
            return log_scales, np.ascontiguousarray(self.means), factors
        width = d + -d % 4
        means, factors = np.zeros((k, width)), np.zeros((k, width, width))
        means[:, :d] = self.means
        factors[:, :d, :d] = self.factors.swapaxes(1, 2)
        return log_scales, means, factors
