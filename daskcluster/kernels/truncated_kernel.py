"""An E-step whose moments leave out the rows that a component hardly explains (Forster and Lücke, 2018).

Every density is worked out, as in `mixture_kernel`, in the precision of the workspace. But a row belongs to
few components, so each lists its own rows and adds only those. All sums are in float64, and whether a row is
listed does not depend on its neighbours, so that the result does not follow the cuts between chunks.
"""

from typing import Any

import numpy as np
from numba import types

from daskcluster.kernels.compiling import Kernel, inlined, reads, routine, writes
from daskcluster.kernels.mixture_kernel import (
    COUNT,
    DENSITY,
    LOGARITHM,
    N_ROW_LINES,
    N_VALUES,
    NORMALISER,
    SUMS,
    WEIGHT,
    WEIGHTED,
    log_joint,
    split_lines,
)
from daskcluster.kernels.simd import (
    REGISTER_BYTES,
    exp,
    fill_panel,
    fill_register,
    if_less,
    lanes_above,
    load_double,
    load_panel,
    load_quad,
    load_register,
    log,
    lowest_bit,
    panel_lanes,
    register_lanes,
    store,
    total,
)
from daskcluster.kernels.tiles import load_tile, tile_rows, workspace

#: A smaller responsibility adds nothing to the moments.
LEAST_RESPONSIBILITY = 2e-5
#: Lines of moments are a multiple of this long.
STRIDE = 2 * REGISTER_BYTES // 8
_TILE_ROWS = 256
#: Log-responsibilities stop here, well within the range of float32.
LOG_FLOOR = -60.0
# The first line of the workspace holds each row's entropy, as its weight is kept apart in float64.
_ENTROPY = WEIGHT


def density_scratch(model: tuple) -> np.ndarray:
    """Return a workspace like `mixture_kernel`'s, in the model's precision."""
    k, d = model[1].shape
    return workspace(N_ROW_LINES + k + d + 2 * len(model[3]), _TILE_ROWS, model[1].dtype)


def scratch(model: tuple, width: int) -> tuple[np.ndarray, ...]:
    """Return the densities' workspace, and room for a tile's rows, a component's, a list and weights."""
    rows, own = (workspace(_TILE_ROWS, width, np.float64) for _ in range(2))
    return density_scratch(model), rows, own, np.zeros(_TILE_ROWS, np.uint32), np.zeros((1, _TILE_ROWS))


@routine
def _load(block: Any, weights: Any, start: int, n_rows: int, origin: Any, tile: Any, room: Any) -> None:
    """Fill the tile, the rows and their weights. Lanes past the last row weigh nothing."""
    work, rows, _, _, copies = room
    load_tile(block, start, n_rows, tile, origin)
    n_adjacent = block.shape[1] & -4 if block.strides[1] == block.itemsize else 0
    for t in range(n_rows):
        for four in range(n_adjacent // 4):
            store(rows, t, 4 * four, load_quad(block, start + t, 4 * four))
        for j in range(n_adjacent, block.shape[1]):
            rows[t, np.uintp(j)] = block[np.uintp(start + t), np.uintp(j)]
        copies[0, t] = weights[np.uintp(start + t)] if len(weights) else 1.0
    copies[0, n_rows:] = 0.0
    work[N_VALUES] = block.shape[1]


@routine
def expect(tile: Any, n_rows: int, model: Any, shares: Any, work: Any) -> None:
    """Fill the log-densities and entropies, and `shares` so that share × normaliser = responsibility."""
    work[DENSITY] = -np.inf
    for k in range(len(shares)):
        for t in range(0, n_rows, panel_lanes(tile)):
            joint, peak = log_joint(tile, t, model, k, work), load_panel(work, DENSITY, t)
            store(shares, k, t, joint)
            store(work, DENSITY, t, if_less(peak, joint, joint, peak))
    for t in range(0, n_rows, panel_lanes(tile)):
        peak = load_panel(work, DENSITY, t)
        mass = surprise = fill_panel(tile, 0.0)
        for k in range(len(shares)):
            below = load_panel(shares, k, t) - peak
            below = if_less(LOG_FLOOR, below, below, LOG_FLOOR)
            share = exp(below)
            store(shares, k, t, share)
            mass += share
            surprise -= share * below
        log_mass = log(mass)
        store(work, DENSITY, t, peak + log_mass)
        store(work, NORMALISER, t, 1.0 / mass)
        store(work, _ENTROPY, t, log_mass + surprise / mass)


@routine
def _add_totals(shares: Any, n_rows: int, k: int, work: Any, copies: Any, totals: Any) -> None:
    """Make component `k`'s line its responsibilities, and add those of all rows."""
    for t in range(0, n_rows, panel_lanes(shares)):
        store(shares, k, t, load_panel(shares, k, t) * load_panel(work, NORMALISER, t))
    count = weighted = logarithms = fill_register(copies, 0.0)
    for t in range(0, n_rows, register_lanes(copies)):
        share = load_double(shares, k, t) * load_register(copies, 0, t)
        count += share
        if len(totals) > WEIGHTED:
            root = load_double(work, len(work) - 2 * k - 2, t)
            weighted += share * root * root
            logarithms += share * load_double(work, len(work) - 2 * k - 1, t)
    totals[COUNT, k] += total(count)
    if len(totals) > WEIGHTED:
        totals[WEIGHTED, k] += total(weighted)
        totals[LOGARITHM, k] += total(logarithms)


@routine
def _centre_own(shares: Any, n_rows: int, k: int, student: bool, room: Any, sums: Any, kept: Any) -> Any:
    """List component `k`'s rows, centred and scaled by the roots of their weights, and return how many."""
    (work, rows, own, places, copies), (centres, first, _) = room, sums
    n_own = np.uintp(0)
    for base in range(0, n_rows, 64):
        listed = np.uint64(0)
        for panel in range(64 // panel_lanes(shares)):
            t = panel * panel_lanes(shares)
            listed |= lanes_above(load_panel(shares, k, base + t), LEAST_RESPONSIBILITY) << np.uint64(t)
        listed &= ~np.uint64(0) >> np.uint64(max(0, base + 64 - n_rows))
        while listed:
            places[n_own] = np.uint64(base) + lowest_bit(listed)
            listed, n_own = listed & (listed - np.uint64(1)), n_own + np.uintp(1)
    for i in range(n_own):
        t = places[i]
        share = shares[k, t] * copies[0, t]
        kept[k] += share
        root = np.sqrt(share) * (work[len(work) - 2 * k - 2, t] if student else 1.0)
        for j in range(0, centres.shape[1], register_lanes(rows)):
            scaled = (load_register(rows, t, j) - load_register(centres, k, j)) * root
            store(own, i, j, scaled)
            store(first, k, j, load_register(first, k, j) + scaled * root)
    return np.intp(n_own)


@inlined
def _add_to(second: Any, i: int, j: int, left: Any, right: Any) -> None:
    store(second, i, j, load_register(second, i, j) + left)
    j += register_lanes(second)
    store(second, i, j, load_register(second, i, j) + right)


@routine
def _add_products(own: Any, n_own: int, second: Any) -> None:
    """Add the lower triangle, or the single line of a diagonal, four lines by two registers at a time."""
    lanes = register_lanes(own)
    if len(second) == 1:
        for j in range(0, second.shape[1], STRIDE):
            left = right = fill_register(own, 0.0)
            for t in range(n_own):
                u, v = load_register(own, t, j), load_register(own, t, j + lanes)
                left, right = left + u * u, right + v * v
            _add_to(second, 0, j, left, right)
    for four in range(len(second) // 4):
        i = 4 * four
        for j in range(0, i + 4, STRIDE):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = fill_register(own, 0.0)
            for t in range(n_own):
                u, v = load_register(own, t, j), load_register(own, t, j + lanes)
                x0, x1, x2, x3 = own[t, i], own[t, i + 1], own[t, i + 2], own[t, i + 3]
                a0, a1, a2, a3 = a0 + u * x0, a1 + u * x1, a2 + u * x2, a3 + u * x3
                b0, b1, b2, b3 = b0 + v * x0, b1 + v * x1, b2 + v * x2, b3 + v * x3
            _add_to(second, i, j, a0, b0)
            _add_to(second, i + 1, j, a1, b1)
            _add_to(second, i + 2, j, a2, b2)
            _add_to(second, i + 3, j, a3, b3)


def _accumulate(
    block: Any, weights: Any, origin: Any, model: Any, room: Any, totals: Any, sums: Any, outputs: Any
) -> tuple[float, float]:
    """Do what `mixture_kernel.accumulate` does, for a model whose means count from `origin`.

    `outputs` are each component's summed responsibilities of the rows in its moments, and the densities.
    """
    work, _, own, _, copies = room
    (shares, tile, _), length, (kept, densities) = split_lines(work, model), tile_rows(work), outputs
    likelihood = entropy = 0.0
    for start in range(0, len(block), length):
        n_rows = min(length, len(block) - start)
        _load(block, weights, start, n_rows, origin, tile, room)
        expect(tile, n_rows, model, shares, work)
        heights = entropies = fill_register(copies, 0.0)
        for t in range(0, n_rows, register_lanes(copies)):
            heights += load_register(copies, 0, t) * load_double(work, DENSITY, t)
            entropies += load_register(copies, 0, t) * load_double(work, _ENTROPY, t)
        likelihood += total(heights)
        entropy += total(entropies)
        if not likelihood > -np.inf:
            break
        for t in range(n_rows if len(densities) else 0):
            densities[np.uintp(start + t)] = work[DENSITY, t]
        for k in range(len(shares)):
            _add_totals(shares, n_rows, k, work, copies, totals)
            n_own = _centre_own(shares, n_rows, k, len(totals) > WEIGHTED, room, sums, kept)
            if n_own:
                _add_products(own, n_own, sums[2][k])
    return likelihood, entropy


def _in_precision(real: types.Type) -> Kernel:
    model = types.Tuple(tuple(reads(ndim, real) for ndim in (1, 2, 3, 1)))
    room = types.Tuple((writes(2, real), writes(2), writes(2), writes(1, types.uint32), writes(2)))
    outputs = types.UniTuple(writes(1), 2)
    return Kernel(_accumulate, lambda _: (reads(1), reads(1), model, room, writes(2), SUMS, outputs))


#: The kernel, by the type in which it works out densities.
ACCUMULATE = {np.float32: _in_precision(types.float32), np.float64: _in_precision(types.float64)}
