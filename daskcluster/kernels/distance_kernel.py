"""Distances from a tile of float64 rows to some references, by exact differences.

A pair's distance is the same sequence of operations wherever the pair falls in a block, so it does not
depend on chunking, is symmetric, and is exactly zero between equal rows.
"""

from typing import Any

import numpy as np
from numba import types

from daskcluster.kernels.compiling import inlined, kernel, reads, routine, writes
from daskcluster.kernels.elementary import exp, log
from daskcluster.kernels.simd import fill_panel, if_less, load_panel, panel_lanes, store
from daskcluster.kernels.tiles import load_tile

TILE_ROWS = 256
# The workspace's first lines, which the tile follows.
_CURRENT, _BEST, _LABEL, N_ROW_LINES = 0, 1, 2, 3
#: How differences combine: Σ|δ|, Σδ², max|δ|, Σ|δ|/(|x|+|y|), Σ|δ|^a, (Σ|δ|^a)^(1/a), Gower's mean.
ABSOLUTES, SQUARES, LARGEST, RATIOS, POWERS, NORM, GOWER = range(7)
_TINY = float(np.finfo(np.float64).tiny)


@inlined
def _magnitude(x: Any) -> Any:
    negated = 0.0 - x
    return if_less(x, negated, negated, x)


@inlined
def _gap(tile: Any, t: int, reference: Any, stretch: Any, j: int) -> Any:
    return _magnitude((load_panel(tile, j, t) - reference[j]) * stretch[j])


@routine
def _power(x: Any, exponent: float) -> Any:
    """x^exponent for x of zero or more, and zero where it would underflow."""
    logarithm = log(x) * exponent
    return if_less(x, _TINY, 0.0, if_less(logarithm, -700.0, 0.0, exp(logarithm)))


@inlined
def _gower(tile: Any, t: int, reference: Any, stretch: Any, n_numeric: int) -> Any:
    """The mean difference in the columns that both rows have, or 1. No comparison with NaN holds."""
    total, n_common = fill_panel(tile, 0.0), fill_panel(tile, 0.0)
    for j in range(len(tile)):
        gap = _gap(tile, t, reference, stretch, j)
        if j >= n_numeric:
            gap = if_less(1.0, gap, 1.0, gap)
        total += if_less(-1.0, gap, gap, 0.0)
        n_common += if_less(-1.0, gap, 1.0, 0.0)
    return if_less(0.0, n_common, total / n_common, 1.0)


@routine
def _measure(tile: Any, n_rows: int, reference: Any, formula: Any, work: Any) -> None:
    """Fill the current line with each row's distance to one reference."""
    kind, a, stretch, n_numeric = formula
    for t in range(0, n_rows, panel_lanes(tile)):
        result = fill_panel(tile, 0.0)
        if kind == SQUARES:
            for j in range(len(tile)):
                gap = (load_panel(tile, j, t) - reference[j]) * stretch[j]
                result += gap * gap
        elif kind == ABSOLUTES:
            for j in range(len(tile)):
                result += _gap(tile, t, reference, stretch, j)
        elif kind == RATIOS:
            for j in range(len(tile)):
                size = _magnitude(load_panel(tile, j, t)) + abs(reference[j])
                result += if_less(0.0, size, _gap(tile, t, reference, stretch, j) / size, 0.0)
        elif kind == GOWER:
            result = _gower(tile, t, reference, stretch, n_numeric)
        elif kind == POWERS:
            for j in range(len(tile)):
                result += _power(_gap(tile, t, reference, stretch, j), a)
        else:
            for j in range(len(tile)):
                gap = _gap(tile, t, reference, stretch, j)
                result = if_less(result, gap, gap, result)
            if kind == NORM:
                # Relative to the largest difference, no exponent can overflow.
                shrink, powers = 1.0 / if_less(result, _TINY, _TINY, result), fill_panel(tile, 0.0)
                for j in range(len(tile)):
                    powers += _power(_gap(tile, t, reference, stretch, j) * shrink, a)
                result *= _power(powers, 1.0 / a)
        store(work, _CURRENT, t, result)


def _signature(_: types.Type) -> tuple:
    formula = types.Tuple((types.int64, types.float64, reads(1), types.int64))
    return reads(2), formula, writes(2), types.Array(types.float64, 2, "A"), writes(1, types.int64)


@kernel(_signature)
def measure(block: Any, references: Any, formula: Any, work: Any, distances: Any, labels: Any) -> None:
    """Fill `distances` (m, n); or, unless `labels` is empty, those and (1, n) for each row's nearest.

    `formula` is (how differences combine, the exponent a, each column's factor, how many are not codes).
    """
    tile = work[N_ROW_LINES:]
    for start in range(0, len(block), TILE_ROWS):
        n_rows = min(TILE_ROWS, len(block) - start)
        load_tile(block, start, n_rows, tile)
        for t in range(n_rows):
            work[_BEST, t], work[_LABEL, t] = np.inf, 0.0
        for k in range(len(references)):
            _measure(tile, n_rows, references[k], formula, work)
            if len(labels):
                for t in range(0, n_rows, panel_lanes(tile)):
                    current, best = load_panel(work, _CURRENT, t), load_panel(work, _BEST, t)
                    store(work, _LABEL, t, if_less(current, best, k, load_panel(work, _LABEL, t)))
                    store(work, _BEST, t, if_less(current, best, current, best))
            else:
                for t in range(n_rows):
                    distances[k, np.uintp(start + t)] = work[_CURRENT, np.uintp(t)]
        for t in range(n_rows if len(labels) else 0):
            distances[0, start + t], labels[start + t] = work[_BEST, t], np.int64(work[_LABEL, t])


@kernel(lambda _: (reads(2), writes(2)))
def project(block: Any, matrix: Any, product: Any) -> None:
    """Add `block @ matrix` to `product`. BLAS would round a row differently in blocks of other shapes."""
    for i in range(len(block)):
        for j in range(len(matrix)):
            value = block[i, j]
            for column in range(matrix.shape[1]):
                product[i, column] += value * matrix[j, column]
