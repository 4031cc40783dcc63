"""Mixture models, and their densities in plain NumPy."""

import math
from abc import abstractmethod
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskcluster.model.base import Fitted, Model
from daskcluster.model.records import Flags, Floats
from daskcluster.model.redundancy import Redundancy

#: A probability whose logarithm is this low counts as zero, which keeps slow subnormal numbers out of sums.
LOG_FLOOR = -460.0
_TINY = float(np.finfo(np.float64).tiny)
# Squared distances are cut off here, so that a row beyond all components still has a likeliest one.
_FARTHEST = 1e300


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedMixture(Fitted):
    weights: Floats  #: (K,) which sum to one with the noise's
    noise_weight: float | None = None
    noise_bounds: Floats | None = None  #: (2, d) the range over which noise is uniform
    redundancy: Redundancy | None = None
    degenerate: Flags  #: (K,) whether a component has collapsed
    converged: bool
    n_iter: int
    lower_bound: float | None = None  #: the mean log-likelihood of the fitted rows


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MixtureModel(Model):
    """A mixture of any components, and perhaps noise."""

    fitted: FittedMixture

    @abstractmethod
    def component_log_densities(self, rows: np.ndarray) -> np.ndarray:
        """Return the (n, K) log-densities of rows of the `free_places`, over the values that each has."""

    @property
    def family(self) -> str:
        """The name of the components' family, which for Gaussians is the covariance type."""
        return str(self.scores["covariance_type"])

    @property
    def noise_weight(self) -> float | None:
        return self.fitted.noise_weight

    @cached_property
    def free_places(self) -> np.ndarray:
        """The places of the encoded columns that have a density, because they follow from no others."""
        width, redundancy = len(self.schema.columns), self.fitted.redundancy
        return np.arange(width) if redundancy is None else redundancy.free(width)

    def positions(self, rows: np.ndarray) -> np.ndarray:
        likeliest = self.log_joint(rows).argmax(axis=1)
        return np.where(likeliest == len(self.fitted.weights), -1, likeliest)

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        joint = self.log_joint(rows)
        shares = np.exp(joint - joint.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        return np.where(shares < 2 * math.exp(LOG_FLOOR), 0.0, shares)

    def log_densities(self, rows: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self.log_joint(rows), axis=1)

    def log_joint(self, rows: np.ndarray) -> np.ndarray:
        """Return ln(weight × density) for each row and component, and for any noise in a last column."""
        fitted, rows = self.fitted, np.asarray(rows, np.float64)
        if fitted.redundancy is not None:
            rows = fitted.redundancy.narrow(rows)
        joint = np.log(np.maximum(fitted.weights, _TINY)) + self.component_log_densities(rows)
        if fitted.noise_bounds is None:
            return joint
        widths = np.r_[fitted.noise_bounds[1] - fitted.noise_bounds[0], self.schema.n_levels]
        noise = math.log(max(fitted.noise_weight or 0, _TINY)) - ~np.isnan(rows) @ np.log(
            widths[self.free_places]
        )
        return np.column_stack([joint, noise])


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedElliptical(FittedMixture):
    means: Floats  #: (K, d)
    covariances: Floats | None = None  #: in scikit-learn's shapes, and (K, d, d) under one of mclust's codes
    loadings: Floats | None = None  #: (K, d, rank) which a low-rank model has in place of covariances
    unique_variances: Floats | None = None  #: (K, d) likewise
    degrees_of_freedom: Floats | None = None  #: (K,) of Student-t components
    category_probabilities: Floats | None = None  #: (K, levels) of all categorical columns side by side


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EllipticalModel(MixtureModel):
    """Gaussian or Student-t components in the numeric columns, times latent classes in the others."""

    fitted_type = FittedElliptical

    fitted: FittedElliptical

    @property
    def size(self) -> int:
        loadings = self.fitted.loadings
        return (
            self.full_covariances.size + len(self.fitted.weights) + (0 if loadings is None else loadings.size)
        )

    def component_log_densities(self, rows: np.ndarray) -> np.ndarray:
        d = len(self._free_numeric)
        numbers, codes = rows[:, :d], rows[:, d:]
        seen, densities = ~np.isnan(numbers), np.empty((len(rows), len(self.fitted.weights)))
        by_pattern = defaultdict(list)
        for index, pattern in enumerate(seen):
            by_pattern[pattern.tobytes()].append(index)
        for alike in by_pattern.values():
            pattern = seen[alike[0]]
            marginal = self._complete if pattern.all() else self._marginal(self._free_numeric[pattern])
            densities[alike] = marginal.log_densities(numbers[alike][:, pattern])
        for column, table in zip(codes.T, self._level_tables, strict=True):
            densities += table[np.where(np.isnan(column), -1, column).astype(np.intp)]
        return densities

    @property
    def level_probabilities(self) -> list[np.ndarray]:
        """For each categorical column, the (K, levels) probabilities."""
        if (probabilities := self.fitted.category_probabilities) is None:
            return []
        return np.split(probabilities, np.cumsum(self.schema.n_levels)[:-1], axis=1)

    @cached_property
    def _level_tables(self) -> list[np.ndarray]:
        """For each categorical column, the (levels, K) log-probabilities, and then zeros for a gap."""
        return [np.pad(np.log(table).T, ((0, 1), (0, 0))) for table in self.level_probabilities]

    @cached_property
    def _free_numeric(self) -> np.ndarray:
        return self.free_places[self.free_places < len(self.schema.numeric)]

    @cached_property
    def full_covariances(self) -> np.ndarray:
        """The (K, d, d) matrices, or the (K, d) variances of a diagonal or low-rank family."""
        (k, d), values = self.fitted.means.shape, self.fitted.covariances
        if values is None:
            return np.asarray(self.fitted.unique_variances)
        match self.family:
            case "diag":
                return values
            case "spherical":
                return np.outer(values, self.schema.scale**2)
            case "tied":
                return np.broadcast_to(values.reshape(d, d), (k, d, d))
        return values.reshape(k, d, d)

    @cached_property
    def _complete(self) -> "_Ellipsoids":
        return self._marginal(self._free_numeric)

    def _marginal(self, columns: np.ndarray) -> "_Ellipsoids":
        """Return the components' distributions over some of the numeric columns."""
        fitted, covariances = self.fitted, self.full_covariances
        means, degrees = fitted.means[:, columns], fitted.degrees_of_freedom
        if covariances.ndim == 3 and len(columns):
            return _Ellipsoids.of_matrices(means, covariances[:, columns[:, None], columns], degrees)
        variances = covariances[:, columns] if len(columns) else np.empty(means.shape)
        loadings = fitted.loadings[:, columns] if fitted.loadings is not None and len(columns) else None
        return _Ellipsoids.of_factors(means, variances, loadings, degrees)


@dataclass(frozen=True)
class _Ellipsoids:
    """K elliptical distributions over complete rows. Each is factored in units of its own `deviations`."""

    means: np.ndarray  #: (K, d)
    deviations: np.ndarray  #: (K, d)
    degrees: np.ndarray | None  #: (K,) the degrees of freedom, or None for Gaussians
    log_root: np.ndarray | float = 0.0  #: (K,) half the log-determinant in those units
    whitening: np.ndarray | None = None  #: (K, d, d) of full matrices
    axes: np.ndarray | None = None  #: (K, d, rank) the orthonormal directions of the factors
    widths: np.ndarray | None = None  #: (K, rank) the variances along those

    @staticmethod
    def of_matrices(means: np.ndarray, matrices: np.ndarray, degrees: np.ndarray | None) -> "_Ellipsoids":
        deviations = np.sqrt(matrices.diagonal(axis1=1, axis2=2))
        factors = np.linalg.cholesky(matrices / deviations[:, :, None] / deviations[:, None, :])
        log_root = np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return _Ellipsoids(means, deviations, degrees, log_root, np.linalg.inv(factors).swapaxes(1, 2))

    @staticmethod
    def of_factors(
        means: np.ndarray, variances: np.ndarray, loadings: np.ndarray | None, degrees: np.ndarray | None
    ) -> "_Ellipsoids":
        """Return the distributions with Σ = W Wᵀ + Ψ, for the `loadings` W and the diagonal `variances` Ψ."""
        deviations = np.sqrt(variances)
        if loadings is None:
            return _Ellipsoids(means, deviations, degrees)
        axes, lengths, _ = np.linalg.svd(loadings / deviations[:, :, None], full_matrices=False)
        widths = 1 + lengths**2
        return _Ellipsoids(means, deviations, degrees, np.log(widths).sum(axis=1) / 2, None, axes, widths)

    def log_densities(self, rows: np.ndarray) -> np.ndarray:
        """Return the (n, K) log-densities of the rows."""
        with np.errstate(over="ignore", invalid="ignore"):
            squares = np.fmin(self._squared_distances(rows), _FARTHEST).T
        if self.degrees is None:
            return self._log_peaks - squares / 2
        return self._log_peaks - (self.degrees + rows.shape[1]) / 2 * np.log1p(squares / self.degrees)

    def _squared_distances(self, rows: np.ndarray) -> np.ndarray:
        """Return the (K, n) squares of the Mahalanobis distances."""
        offsets = (rows - self.means[:, None]) / self.deviations[:, None]
        if self.whitening is not None:
            offsets = offsets @ self.whitening
        if self.axes is None or self.widths is None:
            return (offsets**2).sum(axis=2)
        along = offsets @ self.axes
        across = offsets - along @ self.axes.swapaxes(1, 2)
        return (along**2 / self.widths[:, None]).sum(axis=2) + (across**2).sum(axis=2)

    @cached_property
    def _log_peaks(self) -> np.ndarray:
        """The (K,) log-densities at the means."""
        d, log_scales = self.means.shape[1], np.log(self.deviations).sum(axis=1) + self.log_root
        if self.degrees is None:
            return -d / 2 * math.log(2 * math.pi) - log_scales
        ratios = [math.lgamma((nu + d) / 2) - math.lgamma(nu / 2) for nu in self.degrees]
        return ratios - d / 2 * np.log(np.pi * self.degrees) - log_scales
