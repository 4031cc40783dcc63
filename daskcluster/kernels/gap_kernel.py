"""The E-step of `mixture_kernel` on rows that may have gaps or categorical columns.

With precision P and missing columns m, the gaps' conditional covariance is C = (P_mm)⁻¹, and the density of
the observed values is that of the row completed by its conditional means, times √|2πC| (Ghahramani and
Jordan, 1994). So for each component the tile is completed and goes the way of complete rows.

The conditioning works on vectors of components: its arrays have a line of them for each entry, padded to
at least `line_length`. Rows of a tile that have the same gaps share one inversion, and nothing is kept from
tile to tile, so memory does not depend on the number of patterns.
"""

from typing import Any

import numpy as np
from numba import types

from daskcluster.kernels.compiling import inlined, kernel, reads, routine, writes
from daskcluster.kernels.mixture_kernel import (
    COUNT,
    DENSITY,
    MODEL,
    N_VALUES,
    SUMS,
    add_moments,
    expect,
    likeliest,
    load_rows,
    log_joint,
    normalise,
    split_lines,
)
from daskcluster.kernels.simd import (
    REGISTER_BYTES,
    WIDEST_REGISTER_BYTES,
    fill_register,
    load_panel,
    load_register,
    log,
    panel_lanes,
    store,
)
from daskcluster.kernels.tiles import tile_rows

LANES = REGISTER_BYTES // 8
_BUCKETS = 1024


def line_length(k: int) -> int:
    """Return the length of a scratch line for `k` components, in whole registers of this processor."""
    return k + -k % LANES


def by_component(array: np.ndarray) -> np.ndarray:
    """Return (K, ...) as a line of components for each entry, padded with the first for any processor."""
    k = len(array)
    by_entry = array.reshape(k, array[0].size).T
    lines = np.empty((len(by_entry), k + -k % (WIDEST_REGISTER_BYTES // 8)))
    lines[:, :k], lines[:, k:] = by_entry, by_entry[:, :1]
    return lines


@routine
def _find_gaps(tile: Any, n_rows: int, d: int, gaps: Any) -> int:
    """List the missing cells row by row, chain the rows that share a pattern, and count the chains."""
    firsts, columns, rows, following, leaders, buckets = gaps
    for key in range(_BUCKETS):
        buckets[key] = -1
    n_cells = n_patterns = firsts[0] = 0
    for t in range(n_rows):
        for j in range(d):
            columns[n_cells], rows[n_cells] = j, t
            n_cells += tile[j, t] != tile[j, t]
        firsts[t + 1], first, key = n_cells, firsts[t], 0
        if n_cells == first:
            continue
        for cell in range(first, n_cells):
            key = (key * 37 + columns[cell] + 1) & (_BUCKETS - 1)
        leader = buckets[key]
        same = leader >= 0 and firsts[leader + 1] - firsts[leader] == n_cells - first
        for a in range(n_cells - first if same else 0):
            same &= columns[firsts[leader] + a] == columns[first + a]
        if same:
            following[t], following[leader] = following[leader], t
        else:
            buckets[key], following[t], leaders[n_patterns] = t, -1, t
            n_patterns += 1
    return n_patterns


@routine
def _invert(precisions: Any, d: int, columns: Any, first: int, m: int, k: int, inverse: Any) -> Any:
    """Sweep P_mm into the lower triangle of `inverse`, which becomes −C. Return ln |P_mm|."""
    for a in range(m):
        for b in range(a + 1):
            store(
                inverse,
                a * m + b,
                0,
                load_register(precisions, columns[first + a] * d + columns[first + b], k),
            )
    log_determinant = fill_register(inverse, 0.0)
    for p in range(m):
        pivot = load_register(inverse, p * m + p, 0)
        log_determinant += log(pivot)
        reciprocal = 1.0 / pivot
        for a in range(m):
            store(inverse, m * m + a, 0, load_register(inverse, max(a, p) * m + min(a, p), 0))
        for a in range(m):
            factor = load_register(inverse, m * m + a, 0) * reciprocal
            for b in range(a + 1):
                update = factor * load_register(inverse, m * m + b, 0)
                store(inverse, a * m + b, 0, load_register(inverse, a * m + b, 0) - update)
        for a in range(m):
            store(inverse, max(a, p) * m + min(a, p), 0, load_register(inverse, m * m + a, 0) * reciprocal)
        store(inverse, p * m + p, 0, 0.0 - reciprocal)
    return log_determinant


@routine
def _fill_row(tile: Any, t: int, gaps: Any, k: int, lines: Any, inverse: Any, small: Any, fills: Any) -> None:
    """Fill the conditional means of a row's gaps, μ_m − C (P δ)_m, where δ is zero in the gaps."""
    (means, precisions, _), firsts, columns = lines, gaps[0], gaps[1]
    d, first, m = len(means), firsts[t], firsts[t + 1] - firsts[t]
    for j in range(d):
        store(small, j, 0, tile[j, t] - load_register(means, j, k))
    for a in range(m):
        store(small, columns[first + a], 0, fill_register(small, 0.0))
    for a in range(m):
        pull, line = fill_register(small, 0.0), columns[first + a] * d
        for j in range(d):
            pull += load_register(precisions, line + j, k) * load_register(small, j, 0)
        store(small, d + a, 0, pull)
    for a in range(m):
        value = load_register(means, columns[first + a], k)
        for b in range(m):
            value += load_register(inverse, max(a, b) * m + min(a, b), 0) * load_register(small, d + b, 0)
        store(fills, first + a, k, value)


@routine
def _condition(tile: Any, n_patterns: int, gaps: Any, lines: Any, spare: Any, joint: Any) -> None:
    """Find the conditional means, and add ½ ln |C| and a normaliser to incomplete rows' lines of `joint`."""
    firsts, columns, _, following, leaders, _ = gaps
    (means, precisions, normalisers), (inverse, small, fills) = lines, spare
    for pattern in range(n_patterns):
        first = firsts[leaders[pattern]]
        m = firsts[leaders[pattern] + 1] - first
        for k in range(0, joint.shape[1], LANES):
            if len(fills):
                log_determinant = _invert(precisions, len(means), columns, first, m, k, inverse)
            else:
                log_determinant = fill_register(joint, 0.0)
                for a in range(m):
                    log_determinant += log(load_register(precisions, columns[first + a], k))
            t, offset = leaders[pattern], load_register(normalisers, m, k) - 0.5 * log_determinant
            while t >= 0:
                store(joint, t, k, load_register(joint, t, k) + offset)
                if len(fills):
                    _fill_row(tile, t, gaps, k, lines, inverse, small, fills)
                t = following[t]


@routine
def _add_covariances(n_patterns: int, gaps: Any, lines: Any, spare: Any, shares: Any, hidden: Any) -> None:
    """Add each row's C, and the row itself, to `hidden` by its weighted responsibilities."""
    firsts, columns, _, following, leaders, _ = gaps
    (means, precisions, _), (inverse, _, fills), (unseen, by_gaps) = lines, spare, hidden
    for pattern in range(n_patterns):
        first = firsts[leaders[pattern]]
        m, d = firsts[leaders[pattern] + 1] - first, len(means)
        for k in range(0, shares.shape[1], LANES):
            mass, t = fill_register(shares, 0.0), leaders[pattern]
            while t >= 0:
                mass, t = mass + load_register(shares, t, k), following[t]
            store(by_gaps, m, k, load_register(by_gaps, m, k) + mass)
            if not len(fills):
                for a in range(m):
                    j = columns[first + a]
                    store(unseen, j, k, load_register(unseen, j, k) + mass / load_register(precisions, j, k))
                continue
            _invert(precisions, d, columns, first, m, k, inverse)
            for a in range(m):
                for b in range(m):
                    line = columns[first + a] * d + columns[first + b]
                    term = mass * load_register(inverse, max(a, b) * m + min(a, b), 0)
                    store(unseen, line, k, load_register(unseen, line, k) - term)


@inlined
def _complete(tile: Any, n_cells: int, gaps: Any, means: Any, fills: Any, k: int) -> None:
    """Put component `k`'s conditional means in the gaps. Those of independent columns are its means."""
    columns, rows = gaps[1], gaps[2]
    for cell in range(n_cells):
        j = np.uintp(columns[cell])
        tile[j, np.uintp(rows[cell])] = fills[cell, k] if len(fills) else means[j, k]


def run(block: np.ndarray, weights: np.ndarray, model: tuple, work: np.ndarray, *others: Any) -> tuple:
    """Call `accumulate` with all its arguments but the scratch space, which is made here."""
    d, length, width = block.shape[1], work.shape[1], line_length(len(model[0]))
    n_filled = d if model[2].shape[1] > 1 else 0
    # Pages that no gap reaches are never touched.
    lists = np.empty((4, max(length + 1, _BUCKETS)), np.int64), np.empty((2, length * d + 1), np.int64)
    lines = np.empty((n_filled * (d + 3), LANES)), np.empty((length * (n_filled + 1), width))
    return accumulate(block, weights, model, work, *others, (*lists, *lines))


_OUTPUTS = types.Tuple((writes(1), writes(1, types.int64), writes(2), writes(2)))
_LINES, _HIDDEN = types.UniTuple(reads(2), 3), types.UniTuple(writes(2), 2)


_SCRATCH = types.Tuple((writes(2, types.int64), writes(2, types.int64), writes(2), writes(2)))


@kernel(
    lambda _: (reads(1), MODEL, writes(2), _LINES, reads(2), writes(2), SUMS, _HIDDEN, _OUTPUTS, _SCRATCH)
)
def accumulate(
    block: Any,
    weights: Any,
    model: Any,
    work: Any,
    by_entry: Any,
    offsets: Any,
    totals: Any,
    sums: Any,
    hidden: Any,
    outputs: Any,
    scratch: Any,
) -> tuple[float, float]:
    """Add to `totals` and `sums` as `mixture_kernel.accumulate` does, and return the same two scores.

    `by_entry` is the means, the precisions, and what 0 to d gaps add to the log of the density's constant,
    each `by_component`. `hidden` is laid out alike, and receives the gaps' share of the scatter and the
    rows with each number of gaps. `offsets` (n, K) are the other factors' log-densities. `outputs` are the
    rows' log-densities, labels, weighted responsibilities (n, K) and expected values (n, d). Any of these,
    `offsets` and `totals` may be empty, and is then left out.
    """
    densities, labels, shares, expected = outputs
    lines, length, means = split_lines(work, model), tile_rows(work), by_entry[0]
    (roots, tile, _), d, n_components = lines, len(means), len(model[0])
    by_row, cells, registers, wide = scratch
    gaps = (by_row[0], cells[0], cells[1], by_row[1], by_row[2], by_row[3])
    joint, fills, width = wide[: work.shape[1]], wide[work.shape[1] :], wide.shape[1]
    spare = (registers[2 * d :], registers[: 2 * d], fills)
    likelihood = entropy = 0.0
    for start in range(0, len(block), length):
        n_rows = min(length, len(block) - start)
        load_rows(block, weights, start, n_rows, tile, work)
        for t in range(n_rows + -n_rows % panel_lanes(tile)):
            for k in range(0, width, LANES):
                given = t < n_rows and len(offsets) > 0
                store(
                    joint, t, k, load_register(offsets, start + t, k) if given else fill_register(joint, 0.0)
                )
            for j in range(0 if t < n_rows else d):
                tile[j, t] = means[j, 0]
        n_patterns = _find_gaps(tile, n_rows, d, gaps)
        n_cells = gaps[0][n_rows]
        for t in range(n_rows):
            work[N_VALUES, t] -= gaps[0][t + 1] - gaps[0][t]
        _condition(tile, n_patterns, gaps, by_entry, spare, joint)
        for k in range(n_components):
            _complete(tile, n_cells, gaps, means, fills, k)
            for t in range(n_rows + -n_rows % panel_lanes(tile)):
                roots[k, t] = joint[t, k]
            for t in range(0, n_rows, panel_lanes(tile)):
                store(roots, k, t, load_panel(roots, k, t) + log_joint(tile, t, model, k, work))
        tile_likelihood, tile_entropy = expect(tile, n_rows, model, roots, work, np.bool_(True))
        likelihood += tile_likelihood
        entropy += tile_entropy
        for t in range(n_rows if len(densities) else 0):
            densities[start + t] = work[DENSITY, t]
        for t in range(n_rows if len(labels) else 0):
            labels[start + t] = likeliest(roots, t)
        for k in range(n_components):
            count = normalise(roots, n_rows, k, work)
            for t in range(n_rows):
                joint[t, k] = roots[k, t] * roots[k, t]
            _complete(tile, n_cells, gaps, means, fills, k)
            if len(totals):
                totals[COUNT, k] += count
                add_moments(lines, n_rows, k, work, totals, sums)
            for t in range(n_rows if len(expected) else 0):
                for j in range(d):
                    expected[start + t, j] += joint[t, k] * tile[j, t]
        for t in range(n_rows if len(shares) else 0):
            for k in range(0, width, LANES):
                store(shares, start + t, k, load_register(joint, t, k))
        if len(totals):
            _add_covariances(n_patterns, gaps, by_entry, spare, joint, hidden)
    return likelihood, entropy


@kernel(lambda _: (reads(1, types.int64), reads(2), writes(2)), allocates=True)
def look_up(codes: Any, starts: Any, table: Any, sums: Any) -> None:
    """Fill each row's line of `sums` with the sum of its levels' lines of `table`.

    `starts` gives each column's first line. The table ends with a line of zeros, which NaN codes take.
    """
    lines = np.empty(codes.shape[1], np.int64)
    for t in range(len(codes)):
        for j in range(codes.shape[1]):
            lines[j] = starts[j] + np.int64(codes[t, j]) if codes[t, j] >= 0 else len(table) - 1
        for k in range(0, sums.shape[1], LANES):
            total = fill_register(table, 0.0)
            for j in range(codes.shape[1]):
                total += load_register(table, lines[j], k)
            store(sums, t, k, total)


@kernel(lambda _: (reads(1, types.int64), reads(2), writes(2)))
def add_up(codes: Any, starts: Any, shares: Any, table: Any) -> None:
    """Add each row's line of `shares` to its levels' lines. The table ends with a line for the gaps."""
    for t in range(len(codes)):
        for j in range(codes.shape[1]):
            line = starts[j] + np.int64(codes[t, j]) if codes[t, j] >= 0 else len(table) - 1
            for k in range(0, table.shape[1], LANES):
                store(table, line, k, load_register(table, line, k) + load_register(shares, t, k))
