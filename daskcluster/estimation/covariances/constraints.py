"""The covariance families: Σ_k = λ_k D_k A_k D_kᵀ, with the volume λ, the shape A and the orientation D.

In mclust's codes each of the three is Equal in all components, Variable, or the Identity. The M-steps are
those of Celeux and Govaert (1995), within a variance floor. Those that iterate only ever improve on the
covariances that they set out from, so EM stays monotone.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskcluster.estimation.covariances.forms import Covariances, Dense, Diagonal
from daskcluster.estimation.covariances.volumes import equal_volumes, proportional
from daskcluster.kernels.matrix_kernel import rotate_pairs
from daskcluster.kernels.moments import diagonals, per_group

CODES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
_MOST_SWEEPS = 4
# Sweeps stop when one gains fewer nats a row than this.
_SETTLED = 1e-3
# An eigenvalue under this share of the largest is rounding noise.
_LEAST_EIGENVALUE = 1e-13


@dataclass(frozen=True)
class Constraint:
    """What K covariances have in common.

    `unit` (d,) is each column's variance unit. It matters only to constraints that compare columns.
    """

    name: str
    code: str

    @cached_property
    def form(self) -> type[Covariances]:
        """How the covariances are held."""
        return Diagonal if self.code[2] == "I" else Dense

    @cached_property
    def compares_columns(self) -> bool:
        """Whether the model depends on the columns' units."""
        return self.code[1:] in ("II", "EV", "VE")

    def estimate(
        self,
        scatter: np.ndarray,
        counts: np.ndarray,
        least: np.ndarray,
        unit: np.ndarray,
        near: np.ndarray | None,
    ) -> np.ndarray:
        """The likeliest covariances with the `least` (d,) variances, which may be zeros.

        `near` are covariances to set out from, if there are any.
        """
        if not self.compares_columns:
            return self._scale(self.form, scatter, counts, least, near)
        floor = (least / unit).min(keepdims=True)
        if self.form is Diagonal:
            return (
                self._scale(Diagonal, (scatter / unit).mean(axis=1, keepdims=True), counts, floor, None)
                * unit
            )
        frame = np.sqrt(np.outer(unit, unit))
        orient = self._own_axes if self.code[2] == "V" else self._common_axes
        return frame * Dense.from_spectra(
            *orient(scatter / frame, counts, floor, None if near is None else near / frame)
        )

    def n_parameters(self, k: int, d: int) -> int:
        """Of the covariances."""
        sizes = (1, d - 1, d * (d - 1) // 2)
        return sum(
            size * {"I": 0, "E": 1, "V": k}[letter] for size, letter in zip(sizes, self.code, strict=True)
        )

    def min_rows(self, d: int) -> int:
        """The fewest rows from which a component's own covariance means anything."""
        return d + 2 if self.code[2] == "V" else 3 * ("V" in self.code)

    def floor(self, least: np.ndarray, unit: np.ndarray) -> np.ndarray:
        """From each column's least variance, the floor on which the constraint lets a covariance rest."""
        return (least / unit).min() * unit if self.compares_columns else least

    def compact(self, values: np.ndarray, unit: np.ndarray) -> np.ndarray:
        """From the shape of `form` to that of `covariances_`: scikit-learn's, or matrices under a code."""
        match self.name:
            case "tied":
                return values[0]
            case "spherical":
                return values[:, 0] / unit[0]
        return values if self.name == "diag" else Dense.convert(values)

    def expand(self, values: np.ndarray, k: int, unit: np.ndarray) -> np.ndarray:
        """The inverse of `compact`."""
        match self.name:
            case "tied":
                return np.repeat(values[None], k, axis=0)
            case "spherical":
                return np.outer(values, unit)
        return self.form.convert(values)

    def _scale(
        self,
        form: type[Covariances],
        scatter: np.ndarray,
        counts: np.ndarray,
        floor: np.ndarray,
        near: np.ndarray | None,
    ) -> np.ndarray:
        """The volumes and shapes, where the orientation needs no thought of its own."""
        match self.code[:2]:
            case "EE" | "EI":
                return _clipped(form, scatter.sum(axis=0, keepdims=True) / counts.sum(), floor).repeat(
                    len(counts), axis=0
                )
            case "VE":
                return proportional(form, scatter, counts, floor, near)
            case "EV":
                return equal_volumes(form, scatter, counts, floor)
        return _clipped(form, scatter / per_group(counts + (counts == 0), scatter), floor)

    def _spectra(
        self, widths: np.ndarray, counts: np.ndarray, floor: np.ndarray, near: np.ndarray | None
    ) -> np.ndarray:
        """(K, d) the variances along axes on which the scatter is `widths`."""
        widths = np.maximum(widths, _LEAST_EIGENVALUE * (floor > 0) * widths.max(axis=1, keepdims=True))
        return self._scale(Diagonal, widths, counts, floor, near)

    def _own_axes(
        self, scatter: np.ndarray, counts: np.ndarray, floor: np.ndarray, near: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Covariances of one shape have traces in proportion to their volumes."""
        widths, axes = np.linalg.eigh(scatter)
        return self._spectra(
            widths, counts, floor, None if near is None else diagonals(near).sum(axis=1, keepdims=True)
        ), axes

    def _common_axes(
        self, scatter: np.ndarray, counts: np.ndarray, floor: np.ndarray, near: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Matrices that share their axes also share them with any blend of themselves."""
        (k, d, _), guides = scatter.shape, scatter
        if near is not None:
            guides = near * (np.sqrt(2 + np.arange(len(near))) / diagonals(near).sum(axis=1))[:, None, None]
        axes = np.linalg.eigh(guides.sum(axis=0))[1].T.copy()
        turned = (axes @ scatter @ axes.T).transpose(1, 2, 0).copy()
        widths = turned.diagonal()
        variances = self._spectra(widths, counts, floor, None)
        for _ in range(_MOST_SWEEPS):
            precisions = Diagonal.of(variances).precisions
            before = np.vdot(widths, precisions)
            rotate_pairs(precisions.T, turned.reshape(d, d * k), axes)
            variances = self._spectra(widths, counts, floor, None)
            if before - np.vdot(widths, precisions) < 2 * _SETTLED * counts.sum():
                break
        return variances, axes.T[None]


def _clipped(form: type[Covariances], values: np.ndarray, floor: np.ndarray) -> np.ndarray:
    return form.clipped(values, floor) if len(floor) and floor[0] else values


#: By the values of `covariance_type`.
CONSTRAINTS = {
    name: Constraint(name, code)
    for name, code in (
        {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"} | {c: c for c in CODES}
    ).items()
}
