"""The fused assignment and accumulation of K-means, a tile of rows at a time.

Centres are ranked by ‖c‖²/2 − x·c in the precision of the workspace, about an origin among the data. A row
whose two best centres are closer than that sum's rounding error is decided again from exact differences,
and all statistics are exact differences in float64.

Rows with gaps follow k-POD (Chi, Chi and Baraniuk, 2016), where a NaN adds nothing to any sum. A centre's
norm would depend on each row's gaps, so all their distances are exact differences in float64.

Centres come in fours, padded with infinite norms; the float64 arrays' columns come in fours too.
"""

from typing import Any

import numpy as np
from numba import types

from daskcluster.kernels.compiling import Kernel, inlined, kernel, reads, routine, writes
from daskcluster.kernels.simd import (
    fill_panel,
    if_less,
    lanes_above,
    load_panel,
    load_quad,
    panel_lanes,
    quad,
    store,
    total,
)
from daskcluster.kernels.tiles import load_tile

TILE_ROWS = 256
# The workspace's first lines, which the tile follows. A negative margin marks a doubtful label.
_LABEL, _MARGIN, N_ROW_LINES = 0, 1, 2
# With gaps, the two least distances follow the label. After the tile come as many lines of stretches.
_BEST, _SECOND, N_GAP_LINES = 1, 2, 3
# Below this, float32 products are subnormal, and their rounding error no longer shrinks with them.
_LEAST_NORM = float(np.finfo(np.float32).tiny)
_EXACT = types.UniTuple(reads(2), 2)


def padded(lines: np.ndarray) -> np.ndarray:
    """Return the lines in float64, with zeros up to a multiple of four columns."""
    n, d = lines.shape
    result = np.zeros((n, d + -d % 4))
    result[:, :d] = lines
    return result


@inlined
def challenge(leaders: Any, score: Any, index: Any) -> Any:
    """Update the least score, the second least and the index of the least. Ties go to the first."""
    best, second, label = leaders
    loser = if_less(best, score, score, best)
    return (
        if_less(score, best, score, best),
        if_less(loser, second, loser, second),
        if_less(score, best, index, label),
    )


@routine
def _rank(tile: Any, n_rows: int, ranking: Any, rows: Any) -> None:
    """Fill each row's best centre, and by how much the second best is farther in squared distance."""
    _, stretch, centres, half_norms, rounding = ranking
    for t in range(0, n_rows, panel_lanes(tile)):
        norm = fill_panel(tile, _LEAST_NORM)
        for j in range(len(tile)):
            x = load_panel(tile, j, t) * stretch[j]
            store(tile, j, t, x)
            norm += x * x
        leaders = (fill_panel(tile, np.inf), fill_panel(tile, np.inf), fill_panel(tile, 0.0))
        for four in range(len(centres)):
            s0, s1 = fill_panel(tile, half_norms[four, 0]), fill_panel(tile, half_norms[four, 1])
            s2, s3 = fill_panel(tile, half_norms[four, 2]), fill_panel(tile, half_norms[four, 3])
            for j in range(len(tile)):
                x = load_panel(tile, j, t)
                s0 -= x * centres[four, j, 0]
                s1 -= x * centres[four, j, 1]
                s2 -= x * centres[four, j, 2]
                s3 -= x * centres[four, j, 3]
            leaders = challenge(challenge(leaders, s0, 4 * four), s1, 4 * four + 1)
            leaders = challenge(challenge(leaders, s2, 4 * four + 2), s3, 4 * four + 3)
        best, second, label = leaders
        margin = 2.0 * (second - best)
        store(rows, _LABEL, t, label)
        store(rows, _MARGIN, t, if_less(rounding * (2.0 * norm + best), margin, margin, -1.0))


@inlined
def subtract(block: Any, row: Any, centres: Any, k: Any, j: int) -> Any:
    """Return columns j..j+3 of the row minus those of centre k. Padding repeats the last column."""
    if block.strides[1] == block.itemsize and j + 4 <= block.shape[1]:
        return load_quad(block, row, j) - load_quad(centres, k, j)
    last = np.uintp(block.shape[1] - 1)
    a, b, c, d = np.uintp(j), np.uintp(j + 1), np.uintp(j + 2), np.uintp(j + 3)
    values = quad(block[row, a], block[row, min(b, last)], block[row, min(c, last)], block[row, min(d, last)])
    return values - load_quad(centres, k, j)


@inlined
def _distance(block: Any, row: Any, exact: Any, k: Any) -> float:
    centres, stretch = exact
    distance = quad(0.0, 0.0, 0.0, 0.0)
    for j in range(0, centres.shape[1], 4):
        difference = subtract(block, row, centres, k, j) * load_quad(stretch, 0, j)
        distance += difference * difference
    return total(distance)


@routine
def _settle(block: Any, row: Any, exact: Any) -> tuple[Any, float]:
    """Return the row's nearest centre and its margin, from exact differences."""
    label, best, second = 0, np.inf, np.inf
    for k in range(len(exact[0])):
        distance = _distance(block, row, exact, k)
        if distance < best:
            label, best, second = k, distance, best
        elif distance < second:
            second = distance
    return np.uintp(label), second - best


@inlined
def _label(work: Any, t: int) -> Any:
    return np.uintp(np.int32(work[_LABEL, np.uintp(t)]))


@inlined
def _weight(weights: Any, row: int) -> float:
    return weights[np.uintp(row)] if len(weights) else 1.0


@routine
def _add_rows(block: Any, weights: Any, start: int, n_rows: int, centres: Any, work: Any, sums: Any) -> None:
    """Add rows to their centres' sums. Labels are read two rows ahead, so that no row waits."""
    width, following, next_but_one = centres.shape[1], _label(work, 0), _label(work, 1)
    for t in range(n_rows):
        k, following, next_but_one = following, next_but_one, _label(work, t + 2)
        row, weight, margin = (
            np.uintp(start + t),
            _weight(weights, start + t),
            float(work[_MARGIN, np.uintp(t)]),
        )
        for four in range(width // 4):
            j = 4 * four
            difference = subtract(block, row, centres, k, j)
            store(sums, k, j, load_quad(sums, k, j) + weight * difference)
            store(sums, k, width + j, load_quad(sums, k, width + j) + weight * difference * difference)
        store(sums, k, 2 * width, load_quad(sums, k, 2 * width) + weight * quad(1.0, margin, 0.0, 0.0))


def _assign(block: Any, weights: Any, ranking: Any, exact: Any, work: Any, sums: Any, outputs: Any) -> bool:
    """Add each row to its nearest centre's line of `sums`, or give up and return False at a row with a gap.

    A line is the weighted differences from the centre, their squares, the weight and the weighted margin.
    `ranking` is (origin, stretch, centres in that frame, their half norms, relative rounding error);
    `exact` is (centres, stretch). Empty `weights` are all one; `outputs` = (labels, squared distances)
    are filled unless empty, and then in place of `sums`.
    """
    (labels, distances), tile, step = outputs, work[N_ROW_LINES:], panel_lanes(work)
    for start in range(0, len(block), TILE_ROWS):
        n_rows = min(TILE_ROWS, len(block) - start)
        load_tile(block, start, n_rows, tile, ranking[0])
        _rank(tile, n_rows, ranking, work)
        for first in range(0, n_rows, step):
            doubts = lanes_above(0.0 - load_panel(work, _MARGIN, first), 0.0)
            for t in range(first, min(first + step, n_rows) if doubts else 0):
                if work[_MARGIN, t] < 0:
                    work[_LABEL, t], margin = _settle(block, np.uintp(start + t), exact)
                    if margin != margin:
                        return False
                    # It may lie beyond the workspace's range.
                    sums[_label(work, t), 2 * exact[0].shape[1] + 1] += _weight(weights, start + t) * margin
                    work[_MARGIN, t] = 0.0
        if not len(labels):
            _add_rows(block, weights, start, n_rows, exact[0], work, sums)
        for t in range(n_rows if len(labels) else 0):
            labels[start + t] = k = _label(work, t)
            if len(distances):
                distances[start + t] = _distance(block, np.uintp(start + t), exact, k)
    return True


def _in_precision(real: types.Type) -> Kernel:
    ranking = types.Tuple((reads(1), reads(1, real), reads(3, real), reads(2, real), types.float64))
    outputs = types.Tuple((writes(1, types.int64), writes(1)))
    return Kernel(_assign, lambda _: (reads(1), ranking, _EXACT, writes(2, real), writes(2), outputs))


#: The kernel, by the type in which it ranks.
ASSIGN = {np.float32: _in_precision(types.float32), np.float64: _in_precision(types.float64)}


@inlined
def _if_observed(values: Any, then: Any) -> Any:
    """Return `then` in each lane, or zero where `values` is NaN."""
    return if_less(-1.0, values * values, then, 0.0)


@routine
def _rank_with_gaps(n_rows: int, exact: Any, work: Any) -> None:
    """Fill each row's nearest centre and its two least squared distances."""
    centres, stretch = exact
    d, last = (len(work) - N_GAP_LINES) // 2, len(centres) - 1
    for t in range(0, n_rows, panel_lanes(work)):
        for j in range(d):
            x = load_panel(work, N_GAP_LINES + j, t)
            store(work, N_GAP_LINES + j, t, _if_observed(x, x))
            store(work, N_GAP_LINES + d + j, t, _if_observed(x, stretch[0, j]))
        leaders = (fill_panel(work, np.inf), fill_panel(work, np.inf), fill_panel(work, 0.0))
        for k in range(0, len(centres), 2):
            s0, s1 = fill_panel(work, 0.0), fill_panel(work, 0.0 if k < last else np.inf)
            for j in range(d):
                x, factor = load_panel(work, N_GAP_LINES + j, t), load_panel(work, N_GAP_LINES + d + j, t)
                a, b = (x - centres[k, j]) * factor, (x - centres[min(k + 1, last), j]) * factor
                s0 += a * a
                s1 += b * b
            leaders = challenge(challenge(leaders, s0, k), s1, k + 1)
        store(work, _BEST, t, leaders[0])
        store(work, _SECOND, t, leaders[1])
        store(work, _LABEL, t, leaders[2])


@kernel(lambda _: (reads(1), _EXACT, writes(2), writes(2), types.Tuple((writes(1, types.int64), writes(1)))))
def assign_with_gaps(block: Any, weights: Any, exact: Any, work: Any, sums: Any, outputs: Any) -> None:
    """Add rows to `sums` as `ASSIGN` does, with observed weights after the squares."""
    centres, (labels, distances) = exact[0], outputs
    width = centres.shape[1]
    for start in range(0, len(block), TILE_ROWS):
        n_rows = min(TILE_ROWS, len(block) - start)
        load_tile(block, start, n_rows, work[N_GAP_LINES:])
        _rank_with_gaps(n_rows, exact, work)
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
    _measure_with_gaps(rows, (padded(others), padded(1 / scale[None])), squares)
    return squares


@kernel(lambda _: (_EXACT, writes(2)))
def _measure_with_gaps(block: Any, exact: Any, squares: Any) -> None:
    others, stretch = exact
    for row in range(len(block)):
        for k in range(len(others)):
            sums = quad(0.0, 0.0, 0.0, 0.0)
            for j in range(0, others.shape[1], 4):
                raw = subtract(block, np.uintp(row), others, k, j) * load_quad(stretch, 0, j)
                sums += _if_observed(raw, raw * raw)
            squares[row, k] = total(sums)
