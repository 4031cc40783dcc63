"""The log-densities of a mixture's components in the numeric columns that a row has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster.model.mixtures import EllipticalModel
from daskcluster.model.spheres import Spheres
from daskcluster.sql.stages import Stages, check_terms
from daskcluster.sql.terms import (
    Term,
    any_of,
    call,
    case,
    dot,
    double,
    is_null,
    minus,
    over,
    square,
    times,
    total,
    when,
)

# In units of the deviations, anything smaller is rounding, and its products could underflow.
_NEGLIGIBLE = 1e-20


@dataclass(frozen=True)
class Shapes:
    """K components in d columns. Each has `variances` and perhaps `loadings`, or else a whole matrix."""

    means: np.ndarray  #: (K, d)
    variances: np.ndarray  #: (K, d)
    correlations: np.ndarray | None  #: (K, d, d)
    loadings: np.ndarray | None  #: (K, d, rank) in units of the deviations
    degrees: np.ndarray | None  #: (K,) of Student's t

    @staticmethod
    def of(model: EllipticalModel, columns: np.ndarray) -> Shapes:
        fitted, covariances = model.fitted, model.full_covariances
        correlations = loadings = None
        if covariances.ndim == 2:
            variances = covariances[:, columns]
        else:
            variances = covariances[:, columns, columns]
            roots = np.sqrt(variances)
            correlations = covariances[:, columns[:, None], columns] / roots[:, :, None] / roots[:, None]
            if (np.abs(np.triu(correlations, 1)) < _NEGLIGIBLE).all():
                correlations = None
        if fitted.loadings is not None and fitted.loadings.size:
            loadings = _flushed(fitted.loadings[:, columns] / np.sqrt(variances)[:, :, None])
        means = np.where(
            np.abs(fitted.means[:, columns]) < _NEGLIGIBLE * np.sqrt(variances), 0, fitted.means[:, columns]
        )
        return Shapes(means, variances, correlations, loadings, fitted.degrees_of_freedom)

    def factored_terms(self, n_gaps: int) -> int:
        """Return the size of a query without whole matrices, in which so many columns may have gaps."""
        rank = 0 if self.loadings is None else self.loadings.shape[2]
        return self.means.size * (1 + rank) + len(self.means) * n_gaps * rank * (rank + 1) // 2

    @property
    def are_tied(self) -> bool:
        """Whether all components have one covariance."""
        arrays = (self.variances, self.correlations, self.loadings)
        return all((array == array[0]).all() for array in arrays if array is not None)


def sphere_odds(stages: Stages, spheres: Spheres, row: Sequence[str], gaps: bool) -> list[Any]:
    """Return each component's log-density, less a term that they share, which leaves it linear in the row."""
    centred = spheres.means - spheres.origin
    slopes, costs = centred / spheres.variance, -(centred**2) / (2 * spheres.variance)
    offsets = [stages.define(minus(x, centre), "z") for x, centre in zip(row, spheres.origin, strict=True)]
    if gaps:
        slopes = np.hstack([slopes, -costs])
        offsets += [stages.define(when(is_null(x), double(1)), "s") for x in row]
    return [total(pair) for pair in zip(stages.products(slopes, offsets), costs.sum(axis=1), strict=True)]


def log_densities(stages: Stages, shapes: Shapes, row: Sequence[str], gaps: Sequence[int]) -> list[Any]:
    """Return each component's log-density. It is NULL for a row with a gap outside the places `gaps`."""
    n_components, d = shapes.means.shape
    if not d:
        return [0.0] * n_components
    if shapes.correlations is not None:
        squares, log_sizes = _full(stages, shapes, row, gaps)
    else:
        squares, log_sizes = _factored(stages, shapes, row, gaps)
    n_seen = stages.define(total(when(is_null(x), 0, 1) for x in row)) if gaps else d
    densities = []
    for k, (distance, log_size) in enumerate(zip(squares, log_sizes, strict=True)):
        if shapes.degrees is None:
            twice = total([distance, log_size, times(math.log(2 * math.pi), n_seen)])
            densities.append(times(-0.5, twice))
            continue
        nu = float(shapes.degrees[k])
        peaks = {
            n: math.lgamma((nu + n) / 2) - math.lgamma(nu / 2) - n / 2 * math.log(math.pi * nu)
            for n in range(d - len(gaps), d + 1)
        }
        tail = times(total([nu, n_seen]), call("LN", total([1.0, over(distance, nu)])))
        peak = double(case(peaks.items(), of=n_seen)) if gaps else peaks[d]
        densities.append(minus(peak, times(0.5, total([tail, log_size]))))
    return densities


def _factored(
    stages: Stages, shapes: Shapes, row: Sequence[str], gaps: Sequence[int]
) -> tuple[list[Any], list[Any]]:
    """Return the squared distances and log-determinants under Ψ + W Wᵀ, by Woodbury's identity."""
    check_terms(shapes.factored_terms(len(gaps)))
    gaps, sure = list(gaps), np.setdiff1d(np.arange(len(row)), gaps)
    open_places, low_rank = set(gaps), shapes.loadings is not None
    seen = [stages.define(double(when(is_null(row[j]), 0, 1)), "s") for j in gaps] if low_rank else []
    centre, scales = shapes.means.mean(axis=0)[sure], shapes.variances**-0.5

    def offset(k: int, j: int) -> Any:
        difference = minus(row[j], shapes.means[k, j])
        return call("COALESCE", difference, 0) if j in open_places else difference

    if shapes.loadings is not None:
        axes = shapes.loadings.swapaxes(1, 2) * scales[:, None]
        shifts = np.einsum("kaj,kj->ka", axes[:, :, sure], centre - shapes.means[:, sure])
        centred = [stages.define(minus(row[j], c), "z") for j, c in zip(sure, centre, strict=True)]
        products = iter(stages.products(np.vstack(list(axes[:, :, sure])), centred) if centred else ())
    squares: list[Term] = []
    log_sizes: list[Term] = []
    for k, logs in enumerate(np.log(shapes.variances)):
        distance = total(square(times(offset(k, j), scale)) for j, scale in enumerate(scales[k]))
        log_size = logs[sure].sum()
        if gaps and k and shapes.are_tied and not low_rank:
            log_size = log_sizes[0]
        elif gaps:
            log_size = stages.define(
                total([log_size, *(when(is_null(row[j]), 0, double(logs[j])) for j in gaps)])
            )
        if shapes.loadings is not None:
            fixed, rest = shapes.loadings[k, sure], shapes.loadings[k, gaps]
            known = np.eye(rest.shape[1]) + fixed.T @ fixed
            along = [
                stages.define(
                    total([next(products, 0.0), dot(axis[gaps], (offset(k, j) for j in gaps), shift)])
                )
                for axis, shift in zip(axes[k], shifts[k], strict=True)
            ]
            if gaps:
                inner = [
                    [
                        stages.define(double(dot(rest[:, a] * rest[:, b], seen, known[a, b])))
                        for b in range(a + 1)
                    ]
                    for a in range(len(known))
                ]
                explained, log_inner = _eliminate(stages, inner, along)
            else:
                whitening = _flushed(np.tril(np.linalg.inv(np.linalg.cholesky(known))))
                explained = total(square(dot(line, along)) for line in whitening)
                log_inner = np.linalg.slogdet(known)[1]
            distance, log_size = minus(distance, explained), total([log_size, log_inner])
        squares.append(distance)
        log_sizes.append(log_size)
    return squares, log_sizes


def _full(
    stages: Stages, shapes: Shapes, row: Sequence[str], gaps: Sequence[int]
) -> tuple[list[Any], list[Any]]:
    """Return the squared distances and log-determinants under whole matrices.

    The columns that may have gaps come last, so that the others' part of the Cholesky factor is constant.
    Only a row with gaps takes the detour in which the rest of that factor is worked out.
    """
    assert shapes.correlations is not None
    (n_components, d), tied, n = shapes.means.shape, shapes.are_tied, len(row) - len(gaps)
    check_terms((1 if tied else n_components) * (d * (d + 1) // 2 + len(gaps) * d) + n_components * d)
    order = np.r_[np.setdiff1d(np.arange(d), gaps), gaps].astype(np.intp)
    # About a common centre and in common units, a large offset costs no digits.
    centre, unit = shapes.means.mean(axis=0)[order], np.sqrt(shapes.variances.mean(axis=0))[order]
    z = [stages.define(over(minus(row[j], c), u), "z") for j, c, u in zip(order, centre, unit, strict=True)]
    means = _flushed((shapes.means[:, order] - centre) / unit)
    roots = np.sqrt(shapes.variances[:, order])[:, :, None] / unit[:, None]
    factors = roots * np.linalg.cholesky(shapes.correlations[:, order[:, None], order])
    whitening = _flushed(np.tril(np.linalg.inv(factors)))
    shifts = _flushed(np.einsum("kij,kj->ki", whitening, means))
    logs = 2 * np.log(factors.diagonal(axis1=1, axis2=2) * unit)
    shared = [stages.define(dot(axis, z), "w") for axis in whitening[0]] if tied else []

    def distance(k: int, axes: range) -> Any:
        if tied:
            return total(square(minus(shared[a], shifts[k, a])) for a in axes)
        return total(square(dot(whitening[k, a], z, -shifts[k, a])) for a in axes)

    if not gaps:
        return [distance(k, range(d)) for k in range(n_components)], list(logs.sum(axis=1))
    detour = stages.detour(z, any_of(map(is_null, z[n:])), n_components)
    # These are the distributions of the last columns, given the first ones.
    slopes = _flushed(factors[:, n:, :n] @ whitening[:, :n, :n])
    intercepts = _flushed(means[:, n:] - np.einsum("kij,kj->ki", slopes, means[:, :n]))
    matrices = factors[:, n:, n:] @ factors[:, n:, n:].swapaxes(1, 2)
    # An entry of zero would take on ever smaller products, until one underflowed.
    matrices[np.abs(matrices) < _NEGLIGIBLE] = _NEGLIGIBLE
    offsets = []
    for a, value in enumerate(detour.values[n:]):
        expected = [dot(slope, detour.values[:n]) for slope in slopes[: 1 if tied else None, a]]
        fit = case(enumerate(expected[1:] if n else [], 1), expected[0], of=detour.component)
        offsets.append(
            detour.stages.define(minus(minus(value, detour.constant(list(intercepts[:, a]))), fit))
        )
    matrix = [[detour.constant(list(matrices[:, a, b])) for b in range(a + 1)] for a in range(d - n)]
    rest, log_rest = _eliminate(detour.stages, matrix, offsets)
    units = (when(is_null(x), 0, double(2 * np.log(u))) for x, u in zip(offsets, unit[n:], strict=True))
    rests = stages.from_detour(rest)
    log_rests = stages.from_detour(detour.stages.define(total([log_rest, *units])))
    return (
        [
            total([distance(k, range(n)), call("COALESCE", rests[k], distance(k, range(n, d)))])
            for k in range(n_components)
        ],
        [
            total([logs[k, :n].sum(), call("COALESCE", log_rests[k], logs[k, n:].sum())])
            for k in range(n_components)
        ],
    )


def _eliminate(stages: Stages, matrix: list[list[Term]], vector: Sequence[Term]) -> tuple[str, str]:
    """Return vᵀ M⁻¹ v and ln det M, over the places at which v is not NULL. M is given by its lower triangle.

    It is Gaussian elimination that passes over those places, so one formula of d³/6 products serves all 2ᵈ
    patterns of gaps.
    """
    define, given = stages.define, vector

    def weight(place: int, pivot: Term) -> str:
        return define(when(is_null(given[place]), 0, over(1.0, pivot)), "w")

    distance: Term = 0.0
    log_size: Term = 0.0
    w, vector = weight(0, matrix[0][0]), [define(call("COALESCE", entry, 0)) for entry in given]
    for place in range(len(given)):
        (pivot,), head, column = matrix[0], vector[0], [line[0] for line in matrix[1:]]
        distance = define(total([distance, times(w, head, head)]))
        log_size = define(total([log_size, when(is_null(given[place]), 0, call("LN", pivot))]))
        vector = [
            define(minus(entry, times(w, a, head))) for entry, a in zip(vector[1:], column, strict=True)
        ]
        rest = [
            [minus(entry, times(w, a, b)) for entry, b in zip(line[1:], column, strict=False)]
            for line, a in zip(matrix[1:], column, strict=True)
        ]
        if rest:
            # With the next weight beside its pivot, a column takes one SELECT. Spark can analyse about 100.
            w = weight(place + 1, rest[0][0].copy())
        matrix = [list(map(define, line)) for line in rest]
    return distance, log_size


def _flushed(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) < _NEGLIGIBLE, 0.0, values)
