"""K covariances, diagonal or dense, with their algebra. A diagonal one costs O(d) in every operation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from daskcluster.estimation.components import principal_scores
from daskcluster.kernels.matrix_kernel import CONDITION, factorise, find_narrow
from daskcluster.kernels.moments import diagonals, outer

# Under this multiple of the floor, an eigenvalue is rounding noise.
_LEAST_WIDTH = 1e-12


@dataclass(frozen=True)
class Covariances(ABC):
    """Positive definite covariances. The static methods take `values` that need not be so."""

    values: np.ndarray  #: K covariances, each with `n_axes` axes of length d
    factors: np.ndarray  #: in the same shape, upper-triangular U with U Uᵀ = Σ⁻¹
    n_axes: ClassVar[int]

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """Factorise the covariances, and raise LinAlgError unless all are positive definite."""
        return cls(values, cls._factor(values))

    @classmethod
    def select(cls, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the covariances of some of the columns."""
        return values[np.ix_(np.arange(len(values)), *[columns] * cls.n_axes)]

    @staticmethod
    def symmetric(values: np.ndarray) -> np.ndarray:
        """Remove the asymmetry that rounding leaves in an inverse. Any more raises LinAlgError."""
        mirrored = values.swapaxes(1, -1)
        if (np.abs(values - mirrored) > 1e-3 * outer(np.sqrt(np.abs(diagonals(values))), values)).any():
            raise np.linalg.LinAlgError("a matrix is not symmetric")
        return (values + mirrored) / 2

    @property
    def log_determinants(self) -> np.ndarray:
        return -2 * np.log(diagonals(self.factors)).sum(axis=1)

    def take(self, components: np.ndarray | slice) -> Self:
        return type(self)(self.values[components], self.factors[components])

    @staticmethod
    @abstractmethod
    def _factor(values: np.ndarray) -> np.ndarray: ...

    @staticmethod
    @abstractmethod
    def scatter(offsets: np.ndarray) -> np.ndarray:
        """Return the summed outer products of the rows (n, d), as one covariance of this form."""

    @staticmethod
    @abstractmethod
    def convert(values: np.ndarray) -> np.ndarray:
        """Convert K covariances of either form to this one."""

    @staticmethod
    @abstractmethod
    def spectra(values: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (K, d) eigenvalues in multiples of `floor`, and the axes scaled to that floor."""

    @staticmethod
    @abstractmethod
    def from_spectra(widths: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """Rebuild covariances from the results of `spectra`."""

    @staticmethod
    @abstractmethod
    def narrow(values: np.ndarray, floor: np.ndarray) -> np.ndarray:
        """Return the indices of the covariances that are somewhere narrower than `floor` (d,)."""

    @staticmethod
    @abstractmethod
    def clipped(values: np.ndarray, floor: np.ndarray) -> np.ndarray:
        """Return the likeliest covariances that are nowhere narrower than the variances `floor` (d,)."""

    @staticmethod
    @abstractmethod
    def widened(values: np.ndarray, most: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """Add the variances `most` (d,) where there is no spread, falling to nothing at `reach`."""

    @property
    @abstractmethod
    def precisions(self) -> np.ndarray:
        """Return the inverses of the covariances."""

    @abstractmethod
    def widths(self, floor: np.ndarray) -> np.ndarray:
        """Return each covariance's (K, d) eigenvalues, in multiples of `floor` (d,)."""

    @abstractmethod
    def matrices(self, columns: np.ndarray) -> np.ndarray:
        """Return the (K, m, m) covariances of a few columns."""

    @abstractmethod
    def whiten(self, offsets: np.ndarray, k: int | slice) -> np.ndarray:
        """Multiply `offsets` (..., d) by the factor of covariance `k`."""

    @abstractmethod
    def colour(self, white: np.ndarray, k: int) -> np.ndarray:
        """Turn whitened rows back into offsets under covariance `k`."""

    @abstractmethod
    def split_axes(self, white: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Project the first component's whitened rows on the axes to cut along, and on the longest."""


@dataclass(frozen=True)
class Diagonal(Covariances):
    """(K, d) variances of independent columns."""

    n_axes = 1

    @staticmethod
    def _factor(values: np.ndarray) -> np.ndarray:
        if not values.min(initial=1) > 0:
            raise np.linalg.LinAlgError("a variance is not positive")
        return 1 / np.sqrt(values)

    @staticmethod
    def scatter(offsets: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", offsets, offsets)

    @staticmethod
    def convert(values: np.ndarray) -> np.ndarray:
        return diagonals(values)

    @staticmethod
    def spectra(values: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values / floor, np.broadcast_to(np.sqrt(floor), values.shape)

    @staticmethod
    def from_spectra(widths: np.ndarray, axes: np.ndarray) -> np.ndarray:
        return widths * axes**2

    @staticmethod
    def narrow(values: np.ndarray, floor: np.ndarray) -> np.ndarray:
        return np.flatnonzero((values < floor).any(axis=1))

    @staticmethod
    def clipped(values: np.ndarray, floor: np.ndarray) -> np.ndarray:
        return np.maximum(values, floor)

    @staticmethod
    def widened(values: np.ndarray, most: np.ndarray, reach: np.ndarray) -> np.ndarray:
        return values + most * np.maximum(1 - values / reach, 0)

    @property
    def precisions(self) -> np.ndarray:
        return self.factors**2

    def widths(self, floor: np.ndarray) -> np.ndarray:
        return self.values / floor

    def matrices(self, columns: np.ndarray) -> np.ndarray:
        return self.values[:, columns, None] * np.eye(len(columns))

    def whiten(self, offsets: np.ndarray, k: int | slice) -> np.ndarray:
        return offsets * self.factors[k]

    def colour(self, white: np.ndarray, k: int) -> np.ndarray:
        return white / self.factors[k]

    def split_axes(self, white: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = principal_scores(white, weights)
        return scores, scores[:, -1]


@dataclass(frozen=True)
class Dense(Covariances):
    """(K, d, d) matrices."""

    n_axes = 2

    @staticmethod
    def _factor(values: np.ndarray) -> np.ndarray:
        factors = np.zeros(values.shape)
        if not factorise(values.reshape(len(values), -1), factors):
            raise np.linalg.LinAlgError("a covariance is not positive definite")
        return factors

    @staticmethod
    def scatter(offsets: np.ndarray) -> np.ndarray:
        return offsets.T @ offsets

    @staticmethod
    def convert(values: np.ndarray) -> np.ndarray:
        return values if values.ndim == 3 else values[:, :, None] * np.eye(values.shape[1])

    @staticmethod
    def spectra(values: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        frame = np.sqrt(np.maximum(floor, CONDITION * diagonals(values)))
        widths, axes = np.linalg.eigh(values / outer(frame, values))
        return widths, axes * frame[:, :, None]

    @staticmethod
    def from_spectra(widths: np.ndarray, axes: np.ndarray) -> np.ndarray:
        roots = axes * np.sqrt(widths)[:, None]
        return roots @ roots.swapaxes(1, 2)

    @staticmethod
    def narrow(values: np.ndarray, floor: np.ndarray) -> np.ndarray:
        found = np.empty(len(values), np.int64)
        return found[: find_narrow(values.reshape(len(values), -1), floor, found)]

    @staticmethod
    def clipped(values: np.ndarray, floor: np.ndarray) -> np.ndarray:
        if len(narrow := Dense.narrow(values, floor)):
            widths, axes = Dense.spectra(values[narrow], floor)
            values = values.copy()
            values[narrow] += Dense.from_spectra(np.maximum(1 - widths, 0), axes)
        return values

    @staticmethod
    def widened(values: np.ndarray, most: np.ndarray, reach: np.ndarray) -> np.ndarray:
        some, result = np.flatnonzero(most), values.copy()
        block = np.ix_(np.arange(len(values)), some, some)
        widths, axes = np.linalg.eigh(values[block] / np.sqrt(np.outer(reach[some], reach[some])))
        lift = axes * np.sqrt(np.clip(1 - widths, 0, 1))[:, None, :] * np.sqrt(most[some])[:, None]
        result[block] += lift @ lift.swapaxes(1, 2)
        return result

    @property
    def precisions(self) -> np.ndarray:
        return self.factors @ self.factors.swapaxes(1, 2)

    def widths(self, floor: np.ndarray) -> np.ndarray:
        return np.maximum(self.spectra(self.values, floor)[0], _LEAST_WIDTH)

    def matrices(self, columns: np.ndarray) -> np.ndarray:
        return self.select(self.values, columns)

    def whiten(self, offsets: np.ndarray, k: int | slice) -> np.ndarray:
        return offsets @ self.factors[k]

    def colour(self, white: np.ndarray, k: int) -> np.ndarray:
        return white @ np.linalg.inv(self.factors[k])

    def split_axes(self, white: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whitened rows have no longest axis, so this takes that of their correlations."""
        root = np.linalg.inv(self.factors[0]) / np.sqrt(self.values[0].diagonal())
        return white, white @ np.linalg.eigh(root @ root.T)[1][:, -1]
