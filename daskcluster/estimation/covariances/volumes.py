"""The M-steps in which K covariances share their shape but not their volume, or the reverse.

Both take the scatter in either form. A `floor` of zeros is none, and a singular result then raises
LinAlgError.
"""

import contextlib

import numpy as np

from daskcluster.estimation.covariances.forms import Covariances
from daskcluster.kernels.moments import diagonals, per_group

_MOST_ITERATIONS = 30
# Volumes have settled when none changes by more than this share.
_SETTLED = 1e-3
# The shortest axis of a shape, relative to its longest, that keeps it factorable.
_FLATTEST = 1e-12
_TINY = 1e-250


def proportional(
    form: type[Covariances],
    scatter: np.ndarray,
    counts: np.ndarray,
    floor: np.ndarray,
    near: np.ndarray | None,
) -> np.ndarray:
    """Σ_k = λ_k C, by turns the best C and the best λ.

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
        if np.abs(volumes / before - 1).max() < _SETTLED:
            break
    return per_group(volumes, scatter) * shape.values


def equal_volumes(
    form: type[Covariances], scatter: np.ndarray, counts: np.ndarray, floor: np.ndarray
) -> np.ndarray:
    """Σ_k = W_k / τ_k, where the τ give all the same determinant and sum to the number of rows."""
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
