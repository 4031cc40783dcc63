"""K-means on rows with gaps (k-POD; Chi, Chi and Baraniuk 2016), where a NaN adds nothing to any sum.

A centre's norm would depend on each row's gaps, so all distances are exact differences in float64.
"""

from typing import Any

import numpy as np
from numba import types

from daskcluster.kernels.centroid_kernel import TILE_ROWS, challenge, padded, subtract
from daskcluster.kernels.compiling import inlined, kernel, reads, routine, writes
from daskcluster.kernels.simd import (
    fill_panel,
    if_less,
    load_panel,
    load_quad,
    panel_lanes,
    quad,
    store,
    total,
)
from daskcluster.kernels.tiles import load_tile

# The workspace's first lines. The tile follows, and then as many lines of each value's stretch.
_LABEL, _BEST, _SECOND, N_ROW_LINES = 0, 1, 2, 3


@inlined
def _if_observed(values: Any, then: Any) -> Any:
    """Return `then` in each lane, or zero where `values` is NaN."""
    return if_less(-1.0, values * values, then, 0.0)


@routine
def _rank(n_rows: int, exact: Any, work: Any) -> None:
    """Fill each row's nearest centre and its two least squared distances."""
    centres, stretch = exact
    d, last = (len(work) - N_ROW_LINES) // 2, len(centres) - 1
    for t in range(0, n_rows, panel_lanes(work)):
        for j in range(d):
            x = load_panel(work, N_ROW_LINES + j, t)
            store(work, N_ROW_LINES + j, t, _if_observed(x, x))
            store(work, N_ROW_LINES + d + j, t, _if_observed(x, stretch[0, j]))
        leaders = (fill_panel(work, np.inf), fill_panel(work, np.inf), fill_panel(work, 0.0))
        for k in range(0, len(centres), 2):
            s0, s1 = fill_panel(work, 0.0), fill_panel(work, 0.0 if k < last else np.inf)
            for j in range(d):
                x, factor = load_panel(work, N_ROW_LINES + j, t), load_panel(work, N_ROW_LINES + d + j, t)
                a, b = (x - centres[k, j]) * factor, (x - centres[min(k + 1, last), j]) * factor
                s0 += a * a
                s1 += b * b
            leaders = challenge(challenge(leaders, s0, k), s1, k + 1)
        store(work, _BEST, t, leaders[0])
        store(work, _SECOND, t, leaders[1])
        store(work, _LABEL, t, leaders[2])


_EXACT = types.UniTuple(reads(2), 2)


@kernel(lambda _: (reads(1), _EXACT, writes(2), writes(2), types.Tuple((writes(1, types.int64), writes(1)))))
def assign(block: Any, weights: Any, exact: Any, work: Any, sums: Any, outputs: Any) -> None:
    """Add rows to `sums` as `centroid_kernel.ASSIGN` does, with observed weights after the squares."""
    centres, (labels, distances) = exact[0], outputs
    width = centres.shape[1]
    for start in range(0, len(block), TILE_ROWS):
        n_rows = min(TILE_ROWS, len(block) - start)
        load_tile(block, start, n_rows, work[N_ROW_LINES:])
        _rank(n_rows, exact, work)
        for t in range(n_rows):
            row, k = np.uintp(start + t), np.uintp(np.int32(work[_LABEL, t]))
            weight = weights[row] if len(weights) else 1.0
            for four in range(width // 4):
                j = 4 * four
                raw = subtract(block, row, centres, k, j)
                difference = _if_observed(raw, raw)
                store(sums, k, j, load_quad(sums, k, j) + weight * difference)
                store(sums, k, width + j, load_quad(sums, k, width + j) + weight * difference * difference)
                store(sums, k, 2 * width + j, load_quad(sums, k, 2 * width + j) + _if_observed(raw, weight))
            sums[k, np.uintp(3 * width)] += weight
            sums[k, np.uintp(3 * width + 1)] += weight * (work[_SECOND, t] - work[_BEST, t])
            if len(labels):
                labels[row], distances[row] = k, work[_BEST, t]


def partial_squares(rows: np.ndarray, others: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return (n, m) squared distances over the columns that both rows have, each divided by its scale."""
    squares = np.empty((len(rows), len(others)))
    _measure(rows, (padded(others), padded(1 / scale[None])), squares)
    return squares


@kernel(lambda _: (_EXACT, writes(2)))
def _measure(block: Any, exact: Any, squares: Any) -> None:
    others, stretch = exact
    for row in range(len(block)):
        for k in range(len(others)):
            sums = quad(0.0, 0.0, 0.0, 0.0)
            for j in range(0, others.shape[1], 4):
                raw = subtract(block, np.uintp(row), others, k, j) * load_quad(stretch, 0, j)
                sums += _if_observed(raw, raw * raw)
            squares[row, k] = total(sums)
