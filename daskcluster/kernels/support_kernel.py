"""E-steps in which each Gaussian meets only its support: the rows that it partly explained a few steps ago.

This is truncated variational EM (Forster and Lücke, 2018), whose likelihood is a lower bound. It works in
float32, on a copy of each support's rows that is transposed, and whitened by its component.

Component k has the places from `starts[k]` to before `starts[k + 1]`, a multiple of `PLACES`, and its rows
take the first `sizes[k]` of them. `rows` gives each place's row, or for a spare place one past the last row.
"""

from typing import Any

import numpy as np
from numba import types

from daskcluster.kernels.compiling import inlined, kernel, reads, routine, writes
from daskcluster.kernels.mixture_kernel import (
    DENSITY,
    NORMALISER,
    TILE_ROWS,
    add_full,
    log_joint,
    split_lines,
)
from daskcluster.kernels.simd import (
    WIDEST_PANEL_BYTES,
    count_bits,
    exp,
    fill_panel,
    if_less,
    lanes_above,
    load_panel,
    log,
    lowest_bit,
    panel_lanes,
    sqrt,
    store,
    total,
)
from daskcluster.kernels.tiles import load_tile, tile_rows
from daskcluster.kernels.truncated_kernel import LOG_FLOOR, expect

#: Supports move between workers, so each has room for whole panels of any processor.
PLACES = WIDEST_PANEL_BYTES // 4
# A row whose log-density is this far below the highest peak would drown the other rows' scatter.
_LEAST_DENSITY = -1e4
#: The lines of the workspace for rows, and of that for places.
PEAK, MASS, N_ROW_LINES = 0, 1, 2
SHARE, BELOW, N_PLACE_LINES = 0, 1, 2
_SINGLE = types.float32
_MODEL = types.Tuple(tuple(reads(ndim, _SINGLE) for ndim in (1, 2, 3, 1)))
_STARTS, _LINES = reads(1, types.int64), writes(2, _SINGLE)


@kernel(
    lambda _: (
        reads(1),
        types.Tuple((reads(1), _MODEL)),
        types.float64,
        _LINES,
        writes(2, types.uint64),
        writes(1, types.int64),
    )
)
def mark(block: Any, weights: Any, centred: Any, least: float, work: Any, marks: Any, sizes: Any) -> float:
    """Set a bit of `marks` (K, words) for each responsibility over `least`, and count them in `sizes`.

    `centred` is `truncated_kernel`'s origin and model. It returns the weighted sum of the other
    responsibilities, or NaN at a gap or a far outlier.
    """
    (origin, model), length, step, outside = centred, tile_rows(work), panel_lanes(work), 0.0
    shares, tile, _ = split_lines(work, model)
    for start in range(0, len(block), length):
        n_rows = min(length, len(block) - start)
        load_tile(block, start, n_rows, tile, origin)
        expect(tile, n_rows, model, shares, work)
        for t in range(0, n_rows, step):
            present = ~np.uint64(0) >> np.uint64(64 - min(step, n_rows - t))
            if present & ~lanes_above(load_panel(work, DENSITY, t), _LEAST_DENSITY):
                return np.nan
            rest = fill_panel(work, 0.0)
            for k in range(len(shares)):
                share = load_panel(shares, k, t) * load_panel(work, NORMALISER, t)
                bits = lanes_above(share, least) & present
                marks[k, (start + t) // 64] |= bits << np.uint64(t % 64)
                sizes[k] += count_bits(bits)
                rest += if_less(least, share, 0.0, share)
            store(work, DENSITY, t, rest)
        for t in range(n_rows):
            outside += weights[np.uintp(start + t)] * work[DENSITY, t]
    return outside


@routine
def _whiten(tile: Any, factors: Any, offsets: Any, first: int) -> None:
    """Write a float32 panel of the tile's rows, whitened in float64, to the places from `first` on."""
    for t in range(0, panel_lanes(offsets), panel_lanes(tile)):
        for four in range(len(factors) // 4):
            i = 4 * four
            z0 = z1 = z2 = z3 = fill_panel(tile, 0.0)
            for j in range(i + 4):
                x = load_panel(tile, j, t)
                z0, z1 = z0 + x * factors[i, j], z1 + x * factors[i + 1, j]
                z2, z3 = z2 + x * factors[i + 2, j], z3 + x * factors[i + 3, j]
            store(offsets, i, first + t, z0)
            store(offsets, i + 1, first + t, z1)
            store(offsets, i + 2, first + t, z2)
            store(offsets, i + 3, first + t, z3)


@kernel(
    lambda _: (
        reads(2, types.uint64),
        types.Tuple((reads(2), reads(3))),
        _STARTS,
        writes(2),
        writes(1, types.uint32),
        _LINES,
    )
)
def gather(block: Any, marks: Any, whitening: Any, starts: Any, tile: Any, rows: Any, offsets: Any) -> None:
    """Fill the places of the marked rows. `whitening` is `mixture_kernel`'s means and factors."""
    (means, factors), step = whitening, panel_lanes(offsets)
    for k in range(len(marks)):
        stop, own = starts[k], factors[k]
        for word in range(marks.shape[1]):
            bits = marks[k, word]
            while bits:
                rows[stop] = np.uint64(64 * word) + lowest_bit(bits)
                bits, stop = bits & (bits - np.uint64(1)), stop + 1
        for first in range(starts[k], starts[k + 1], step):
            for t in range(step):
                # Spare places repeat the last row.
                row = rows[np.uintp(min(first + t, stop - 1))]
                for j in range(block.shape[1]):
                    tile[j, t] = block[row, j] - means[k, j]
            _whiten(tile, own, offsets, first)


@inlined
def _span(supports: Any, k: int, step: int) -> tuple[int, int]:
    """Return the ends of the panels of `step` places that hold component `k`'s rows."""
    starts, sizes, _ = supports
    return starts[k], starts[k] + sizes[k] + -sizes[k] % step


@routine
def _share(offsets: Any, supports: Any, model: Any, by_row: Any, by_place: Any) -> None:
    """Fill each row's greatest log joint density and summed shares, and each place's share and log-share."""
    (_, sizes, rows), step = supports, panel_lanes(offsets)
    for k in range(len(sizes)):
        first, last = _span(supports, k, step)
        for t in range(first, last, step):
            store(by_place, BELOW, t, log_joint(offsets, t, model, k, by_place))
        for place in range(np.uintp(first), np.uintp(last)):
            by_row[PEAK, rows[place]] = max(by_row[PEAK, rows[place]], by_place[BELOW, place])
    for k in range(len(sizes)):
        first, last = _span(supports, k, step)
        for place in range(np.uintp(first), np.uintp(last)):
            by_place[BELOW, place] -= by_row[PEAK, rows[place]]
        for t in range(first, last, step):
            below = load_panel(by_place, BELOW, t)
            below = if_less(LOG_FLOOR, below, below, LOG_FLOOR)
            store(by_place, BELOW, t, below)
            store(by_place, SHARE, t, exp(below))
        for place in range(np.uintp(first), np.uintp(last)):
            by_row[MASS, rows[place]] += by_place[SHARE, place]


def _signature(_: types.Type) -> tuple:
    lines, sums = types.UniTuple(_LINES, 3), types.Tuple((writes(2), writes(3)))
    supports = types.Tuple((_STARTS, _STARTS, reads(1, types.uint32)))
    return reads(2, _SINGLE), supports, _MODEL, lines, writes(1), sums


@kernel(_signature)
def accumulate(
    weights: Any, offsets: Any, supports: Any, model: Any, lines: Any, counts: Any, sums: Any
) -> tuple[float, float]:
    """Add to `counts`, and to `sums` = (first, second) about the means. Return likelihood and entropy.

    `weights` is (n, 1), and `supports` is (starts, sizes, rows). The model is in the whitened units, and
    `lines` are the workspaces for rows, for places, and for `TILE_ROWS` scaled offsets.
    """
    (by_row, by_place, scaled), step, n = lines, panel_lanes(offsets), len(weights)
    by_row[PEAK], by_row[MASS] = -np.inf, 0.0
    _share(offsets, supports, model, by_row, by_place)
    likelihood = entropy = 0.0
    for row in range(n):
        likelihood += weights[row, 0] * by_row[PEAK, row]
        by_row[PEAK, row] = weights[row, 0] / by_row[MASS, row]
    for t in range(0, n, step):
        store(by_row, MASS, t, log(load_panel(by_row, MASS, t)))
    for row in range(n):
        entropy += weights[row, 0] * by_row[MASS, row]
    likelihood += entropy
    by_row[PEAK, n] = 0.0
    for k in range(len(counts)):
        first, last = _span(supports, k, step)
        for place in range(np.uintp(first), np.uintp(last)):
            by_place[SHARE, place] *= by_row[PEAK, supports[2][place]]
        own = model[1][k : k + 1], sums[0][k : k + 1], sums[1][k : k + 1]
        for start in range(first, last, TILE_ROWS):
            stop = min(start + TILE_ROWS, last)
            count = surprise = fill_panel(offsets, 0.0)
            for t in range(start, stop, step):
                share = load_panel(by_place, SHARE, t)
                count, surprise = count + share, surprise - share * load_panel(by_place, BELOW, t)
                store(by_place, SHARE, t, sqrt(share))
            counts[k] += total(count)
            entropy += total(surprise)
            add_full(offsets[:, start:], stop - start, by_place[:, start:], SHARE, own, scaled)
    return likelihood, entropy
