"""The covariance families: Σ_k = λ_k D_k A_k D_kᵀ, with the volume λ, the shape A and the orientation D.

In mclust's codes each of the three is Equal in all components, Variable, or the Identity. The M-steps are
those of Celeux and Govaert (1995), within a variance floor. Those that iterate only ever improve on the
covariances that they set out from, so EM stays monotone.
"""

import contextlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskcluster.estimation.covariances import Covariances, Dense, Diagonal
from daskcluster.kernels.matrix_kernel import rotate_pairs
from daskcluster.kernels.moments import diagonals, per_group

CODES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
_MOST_SWEEPS = 4
# Sweeps stop when one gains fewer nats a row than this.
_SETTLED = 1e-3
# An eigenvalue under this share of the largest is rounding noise.
_LEAST_EIGENVALUE = 1e-13
_MOST_ITERATIONS = 30
# Volumes have settled when none changes by more than this share.
_SETTLED_VOLUME = 1e-3
# The shortest axis of a shape, relative to its longest, that keeps it factorable.
_FLATTEST = 1e-12
_TINY = 1e-250


@dataclass(frozen=True)
class Constraint:
    """A covariance family, which says what K covariances have in common.

    `unit` (d,) is each column's variance unit. It matters only to constraints that compare columns.
    """

    name: str
    code: str

    @cached_property
    def form(self) -> type[Covariances]:
        return Diagonal if self.code[2] == "I" else Dense

    @cached_property
    def compares_columns(self) -> bool:
        """Return whether the model depends on the columns' units."""
        return self.code[1:] in ("II", "EV", "VE")

    def estimate(
        self,
        scatter: np.ndarray,
        counts: np.ndarray,
        least: np.ndarray,
        unit: np.ndarray,
        near: np.ndarray | None,
    ) -> np.ndarray:
        """Return the likeliest covariances whose variances are at least `least` (d,), which may be zeros.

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
        """Count the free parameters of `k` covariances in `d` columns."""
        sizes = (1, d - 1, d * (d - 1) // 2)
        return sum(
            size * {"I": 0, "E": 1, "V": k}[letter] for size, letter in zip(sizes, self.code, strict=True)
        )

    def min_rows(self, d: int) -> int:
        """Return the fewest rows from which a component's own covariance can be estimated."""
        return d + 2 if self.code[2] == "V" else 3 * ("V" in self.code)

    def floor(self, least: np.ndarray, unit: np.ndarray) -> np.ndarray:
        """Return the variance floor that meets the constraint, from each column's least variance."""
        return (least / unit).min() * unit if self.compares_columns else least

    def compact(self, values: np.ndarray, unit: np.ndarray) -> np.ndarray:
        """Reshape covariances for `covariances_`: as scikit-learn does, or as matrices under a code."""
        match self.name:
            case "tied":
                return values[0]
            case "spherical":
                return values[:, 0] / unit[0]
        return values if self.name == "diag" else Dense.convert(values)

    def expand(self, values: np.ndarray, k: int, unit: np.ndarray) -> np.ndarray:
        """Reshape `covariances_` to the shape in which `form` holds covariances."""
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
        """Estimate the volumes and shapes, for constraints with no separate step for the orientation."""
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
        """Estimate the (K, d) variances along axes on which the scatter is `widths`."""
        widths = np.maximum(widths, _LEAST_EIGENVALUE * (floor > 0) * widths.max(axis=1, keepdims=True))
        return self._scale(Diagonal, widths, counts, floor, near)

    def _own_axes(
        self, scatter: np.ndarray, counts: np.ndarray, floor: np.ndarray, near: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return variances along each scatter's eigenvectors, and those. Traces give the first volumes."""
        widths, axes = np.linalg.eigh(scatter)
        return self._spectra(
            widths, counts, floor, None if near is None else diagonals(near).sum(axis=1, keepdims=True)
        ), axes

    def _common_axes(
        self, scatter: np.ndarray, counts: np.ndarray, floor: np.ndarray, near: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return variances along shared axes, and those, by rotating the axes of a blend of the matrices."""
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


def proportional(
    form: type[Covariances],
    scatter: np.ndarray,
    counts: np.ndarray,
    floor: np.ndarray,
    near: np.ndarray | None,
) -> np.ndarray:
    """Estimate Σ_k = λ_k C, by alternating between the best C and the best λ.

    With the least λ at one, the floor is just a floor on C, and so no turn is stuck short of the optimum.
    """
    k, d = scatter.shape[:2]
    flat, sizes, total, floored = (
        scatter.reshape(k, -1),
        d * np.maximum(counts, _TINY),
        counts.sum(),
        floor[0] > 0,
    )
    volumes = diagonals(near)[:, 0] if near is not None and len(near) == k else np.ones(k)
    for _ in range(_MOST_ITERATIONS):
        before = volumes / volumes.min()
        pooled = (1 / (total * before) @ flat).reshape(1, *scatter.shape[1:])
        shape = form.of(form.clipped(pooled, floor) if floored else pooled)
        volumes = flat @ shape.precisions.ravel() / sizes
        if floored and volumes.min() < 1 and len(form.narrow(shape.values * volumes.min(), floor)):
            volumes = np.maximum(volumes, min(1.0, 1 / shape.widths(floor).min()))
        if not volumes.min() > _TINY:
            raise np.linalg.LinAlgError("a component has no volume")
        if np.abs(volumes / before - 1).max() < _SETTLED_VOLUME:
            break
    return per_group(volumes, scatter) * shape.values


def equal_volumes(
    form: type[Covariances], scatter: np.ndarray, counts: np.ndarray, floor: np.ndarray
) -> np.ndarray:
    """Estimate Σ_k = W_k / τ_k, where the τ equalise the determinants and sum to the number of rows."""
    d, total = scatter.shape[1], counts.sum()
    if not floor[0]:
        return _rescaled(form, scatter, total)
    with contextlib.suppress(np.linalg.LinAlgError):
        if not len(form.narrow(values := _rescaled(form, scatter, total), floor)):
            return values
    # Axes that would be under the floor rest on it, and leave the volume to the longest few.
    sizes = np.maximum(counts, _TINY)
    widths, axes = form.spectra(scatter / per_group(sizes, scatter), floor)
    widths = np.maximum(widths, _FLATTEST * np.maximum(widths.max(axis=1, keepdims=True), 1))
    sums, n_free = np.sort(np.log(widths))[:, ::-1].cumsum(axis=1), np.arange(1, d + 1)
    at_floor = np.log(diagonals(form.from_spectra(np.ones(widths.shape), axes))).sum(axis=1, keepdims=True)
    log_volume = at_floor.max()
    # ln Σ τ is convex and falls with the volume, so Newton's method never overshoots.
    for _ in range(_MOST_ITERATIONS):
        options = (sums - (log_volume - at_floor)) / n_free
        divisors = np.exp(options.max(axis=1))
        shares = divisors * sizes / total
        if shares.sum() < 1 + 1e-10:
            break
        log_volume += np.log(shares.sum()) * shares.sum() / (shares / n_free[options.argmax(axis=1)]).sum()
    return form.from_spectra(np.maximum(widths / divisors[:, None], 1), axes)


def _rescaled(form: type[Covariances], scatter: np.ndarray, total: float) -> np.ndarray:
    roots = np.exp(form.of(scatter).log_determinants / scatter.shape[1])
    return scatter / per_group(roots, scatter) * (roots.sum() / total)
