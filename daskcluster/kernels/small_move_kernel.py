"""What a search on a few thousand complete rows sets out from: centres, and cuts.

States and fits are those of `small_mixture_kernel`.
"""

import math
from typing import Any

import numpy as np

from daskcluster.kernels.compiling import DOUBLES, inlined, kernel, reads, routine, writes
from daskcluster.kernels.matrix_kernel import diagonalise
from daskcluster.kernels.mixture_kernel import (
    DENSITY,
    NORMALISER,
    add_full,
    expect,
    load_rows,
    split_lines,
)
from daskcluster.kernels.simd import fill_panel, if_less, load_panel, panel_lanes, sqrt, store, total
from daskcluster.kernels.small_mixture_kernel import COUNT, MEAN, SCATTER, buffers, centred, pack
from daskcluster.kernels.tiles import tile_rows

#: A component's own rows are those for which it has more than this responsibility.
LEAST_SHARE = 0.01
#: A component is cut across its flattest axis, its skew, its longest axis, and between its core and its rim.
N_CUTS = 4
_FLATTEST, _SKEW, _LONGEST, _RADIUS = range(N_CUTS)
# These lines follow those of the cuts: the rows' weights, and the roots of other weights.
_WEIGHT, _ROOT = N_CUTS, N_CUTS + 1
_LLOYD_STEPS = 8
# The components of a start have this share of the rows' variance about their centres, to claim rows whole.
_SHARPNESS = 0.05
# An axis to cut across may be a few degrees off.
_ROUGH = 1e-2


@inlined
def _squares(tile: Any, t: int, centre: Any) -> Any:
    """Return a panel's squared distances from a centre."""
    squares = fill_panel(tile, 0.0)
    for j in range(len(centre)):
        offsets = load_panel(tile, j, t) - centre[j]
        squares += offsets * offsets
    return squares


@routine
def _closer(tile: Any, lines: Any, centre: Any, label: int, commits: bool) -> float:
    """Return the inertia with one more centre. If it `commits`, the lines of distances and labels follow."""
    inertia = fill_panel(tile, 0.0)
    for t in range(0, tile.shape[1], panel_lanes(tile)):
        squares, nearest = _squares(tile, t, centre), load_panel(lines, 1, t)
        least = if_less(squares, nearest, squares, nearest)
        inertia += least * load_panel(lines, 0, t)
        if commits:
            store(lines, 2, t, if_less(squares, nearest, fill_panel(tile, label), load_panel(lines, 2, t)))
            store(lines, 1, t, least)
    return total(inertia)


@routine
def _drawn_row(lines: Any, n_rows: int, mark: float, weighs_distances: bool) -> int:
    """Return the row on which a mark falls, along the summed weights or weighted squared distances."""
    for t in range(n_rows):
        mark -= lines[0, t] * (lines[1, t] if weighs_distances else 1.0)
        if mark < 0:
            return t
    return n_rows - 1


@routine
def _standardise(tile: Any, j: int, lines: Any, whole: float) -> tuple[float, float]:
    """Give a line of the tile a weighted mean of zero and a deviation of one. Return those that it had."""
    sums = squares = fill_panel(tile, 0.0)
    for t in range(0, tile.shape[1], panel_lanes(tile)):
        sums += load_panel(tile, j, t) * load_panel(lines, 0, t)
    mean = total(sums) / whole
    for t in range(0, tile.shape[1], panel_lanes(tile)):
        offsets = load_panel(tile, j, t) - mean
        squares += offsets * load_panel(lines, 0, t) * offsets
    deviation = math.sqrt(total(squares) / whole)
    for t in range(0, tile.shape[1], panel_lanes(tile)):
        store(tile, j, t, (load_panel(tile, j, t) - mean) * (1 / deviation if deviation else 0.0))
    return mean, deviation


@kernel(lambda _: (reads(1), reads(1), reads(3), writes(3)), DOUBLES, allocates=True)
def place_centres(block: Any, weights: Any, marks: Any, draws: Any, state: Any) -> None:
    """Fill a `state` of zeros with narrow components at the centres of K-means on some standardised rows.

    It takes the best of several runs from greedy K-means++ (Arthur and Vassilvitskii, 2007). The uniform
    `marks` each pick a row from a stretch of the block, and `draws` are by run, centre and trial.
    """
    n_rows, d, (n_runs, k, n_trials) = min(len(block), len(marks)), block.shape[1], draws.shape
    length = n_rows + -n_rows % panel_lanes(state)
    tile, lines, units = np.zeros((d, length)), np.zeros((3, length)), np.zeros((2, d))
    centres, sums, whole, least = np.zeros((k, d)), np.zeros((k, d + 1)), 0.0, np.inf
    for t in range(n_rows):
        row = min(int((t + marks[t]) * (len(block) / n_rows)), len(block) - 1)
        lines[0, t] = weights[row] if len(weights) else 1.0
        whole += lines[0, t]
        for j in range(d):
            tile[j, t] = block[row, j]
    for j in range(d):
        units[0, j], units[1, j] = _standardise(tile, j, lines, whole)
    for run in range(n_runs):
        inertia = earlier = np.inf
        for step in range(_LLOYD_STEPS + 1):
            for t in range(length):
                lines[1, t] = 1e300
            for c in range(k):
                chosen, lowest = 0, np.inf
                for trial in range((step == 0) * (1 + (c > 0) * (n_trials - 1))):
                    mark = draws[run, c, trial] * (inertia if c else whole)
                    row = _drawn_row(lines, n_rows, mark, c > 0)
                    for j in range(d):
                        centres[c, j] = tile[j, row]
                    after = _closer(tile, lines, centres[c], c, np.bool_(False))
                    if after < lowest:
                        chosen, lowest = row, after
                for j in range(d):
                    if not step:
                        centres[c, j] = tile[j, chosen]
                    elif sums[c, d]:
                        centres[c, j] = sums[c, j] / sums[c, d]
                inertia = _closer(tile, lines, centres[c], c, np.bool_(True))
            if inertia > 0.995 * earlier:
                break
            earlier = inertia
            for at in range(sums.size):
                sums.flat[at] = 0.0
            for t in range(n_rows):
                label = np.uintp(lines[2, t])
                sums[label, d] += lines[0, t]
                for j in range(d):
                    sums[label, j] += lines[0, t] * tile[j, t]
        if inertia < least:
            least = inertia
            for c in range(k):
                state[c, COUNT, 0] = 1.0
                for j in range(d):
                    state[c, MEAN, j] = units[0, j] + centres[c, j] * units[1, j]
                    state[c, SCATTER + j, j] = _SHARPNESS * inertia / (whole * d) * units[1, j] * units[1, j]


@routine
def _project(white: Any, length: int, axis: Any, lines: Any, line: int) -> float:
    """Fill a line with the rows' places on an axis, and return their misfit for each row."""
    m0 = m1 = m2 = m3 = m4 = fill_panel(white, 0.0)
    for t in range(0, length, panel_lanes(white)):
        x = fill_panel(white, 0.0)
        for j in range(len(axis)):
            x += load_panel(white, j, t) * axis[j]
        store(lines, line, t, x)
        weight = load_panel(lines, _WEIGHT, t)
        squares = weight * x * x
        m0, m1, m2, m3, m4 = (
            m0 + weight,
            m1 + weight * x,
            m2 + squares,
            m3 + squares * x,
            m4 + squares * x * x,
        )
    count = total(m0)
    mean, second, third, fourth = total(m1) / count, total(m2) / count, total(m3) / count, total(m4) / count
    variance = second - mean * mean
    if not variance > 0:
        return 0.0
    skew = third - 3 * mean * second + 2 * mean * mean * mean
    peak = (fourth - 4 * mean * third + mean * mean * (6 * second - 3 * mean * mean)) / (variance * variance)
    # One far row can raise the kurtosis a lot by chance, and its reciprocal hardly.
    return skew * skew / (4 * variance * variance * variance * max(peak, 3.0)) + (3 - 9 / peak) ** 2 / 48


@routine
def _whiten(own: Any, length: int, d: int, model: Any, c: int, white: Any, lines: Any) -> tuple[float, ...]:
    """Fill the whitened rows, their squared radii, and the roots of those times their weights.

    Returns the sums of the weights, of their squares, and of the weighted radii's second and fourth powers.
    """
    means, factors = model[1], model[2]
    m0 = squared = m2 = m4 = fill_panel(own, 0.0)
    for t in range(0, length, panel_lanes(own)):
        radii = fill_panel(own, 0.0)
        for i in range(len(white)):
            z = fill_panel(own, 0.0)
            for j in range(i + 1 if i < d else 0):
                z += (load_panel(own, j, t) - means[c, j]) * factors[c, i, j]
            store(white, i, t, z)
            radii += z * z
        weight = load_panel(lines, _WEIGHT, t)
        store(lines, _RADIUS, t, radii)
        store(lines, _ROOT, t, sqrt(weight * radii))
        m0, squared, m2, m4 = (
            m0 + weight,
            squared + weight * weight,
            m2 + weight * radii,
            m4 + weight * radii * radii,
        )
    return total(m0), total(squared), total(m2), total(m4)


@routine
def _extreme_axis(matrix: Any, axes: Any, sign: float) -> int:
    """Diagonalise a matrix, and return the axis of its largest eigenvalue times `sign`."""
    diagonalise(matrix, axes, _ROUGH)
    found = 0
    for j in range(len(matrix)):
        if sign * matrix[j, j] > sign * matrix[found, found]:
            found = j
    return found


@routine
def _clear(sums: Any) -> None:
    for at in range(sums[1].size):
        sums[1].flat[at] = 0.0
    for at in range(sums[2].size):
        sums[2].flat[at] = 0.0


@kernel(
    lambda _: (reads(1), reads(3), reads(1), writes(2), writes(2), writes(1), writes(1), writes(5)),
    DOUBLES,
    allocates=True,
)
def inspect(
    block: Any,
    weights: Any,
    mixture: Any,
    floor: Any,
    work: Any,
    shares: Any,
    densities: Any,
    misfits: Any,
    halves: Any,
) -> None:
    """Fill the (K, n) responsibilities, the log-densities, and how far each component is from a Gaussian.

    A misfit is about half the statistic of Jarque and Bera (1980) on the worst of three axes, or half that
    of Mardia's (1970) kurtosis. Unless it is empty, `halves` (K, `N_CUTS`, 2, d + 2, d) gets the states of
    the cuts that `bisections` makes.
    """
    (n, d), k = block.shape, len(mixture)
    model, algebra = buffers(k, d)
    pack(mixture, floor, model, algebra)
    (roots, tile, _), width, matrices, axis = (
        split_lines(work, model),
        model[1].shape[1],
        algebra[0],
        algebra[2][1],
    )
    for start in range(0, n, tile_rows(work)):
        n_rows = min(tile_rows(work), n - start)
        load_rows(block, floor[:0], start, n_rows, tile, work)
        expect(tile, n_rows, model, roots, work, np.bool_(False))
        for t in range(n_rows):
            densities[np.uintp(start + t)] = work[DENSITY, t]
        for c in range(k):
            for t in range(n_rows):
                root = roots[c, t] * work[NORMALISER, t]
                shares[c, np.uintp(start + t)] = root * root
    room = np.empty((3 * width + _ROOT + 1, n + -n % panel_lanes(work) + 8))
    own, white, scaled, lines = room[:width], room[width : 2 * width], room[2 * width :], room[3 * width :]
    sums = np.zeros((1, width)), np.zeros((1, width)), np.zeros((1, width, width))
    rows, thresholds = np.empty(n + 1, np.uintp), np.zeros(N_CUTS)
    for c in range(k):
        m = 0
        for t in range(n):
            rows[m] = t
            m += shares[c, t] > LEAST_SHARE
        length, misfits[c] = m + -m % panel_lanes(work), 0.0
        if m < 2:
            continue
        for t in range(length):
            row = rows[min(t, m - 1)]
            lines[_WEIGHT, t] = shares[c, row] * (weights[row] if len(weights) else 1.0) * (t < m)
            for j in range(d):
                own[j, t] = block[row, j]
            for j in range(d, width):
                own[j, t] = 0.0
        count, squared, second, fourth = _whiten(own, length, d, model, c, white, lines)
        for j in range(width):
            sums[0][0, j] = 0.0
        _clear(sums)
        add_full(white, length, lines[_ROOT:], np.intp(0), sums, scaled)
        # Two even lumps lower the kurtosis along their axis, and a small distant one raises it and skews.
        size = 0.0
        for i in range(d):
            axis[i] = sums[1][0, i]
            size += axis[i] * axis[i]
            for j in range(d):
                matrices[2, i, j] = sums[2][0, max(i, j), min(i, j)]
        misfit = _project(white, length, axis, lines, np.intp(_SKEW))
        thresholds[_SKEW], thresholds[_RADIUS] = 0.8 * math.sqrt(size), second / count
        found = _extreme_axis(matrices[2], matrices[3], -1.0)
        misfit = max(misfit, _project(white, length, matrices[3, found], lines, np.intp(_FLATTEST)))
        # Whitened rows have no longest axis, so this takes that of their correlations.
        covariance = mixture[c, SCATTER:]
        for i in range(d):
            for j in range(d):
                matrices[2, i, j] = (
                    covariance[i, j] / math.sqrt(covariance[i, i]) / math.sqrt(covariance[j, j])
                )
        found = _extreme_axis(matrices[2], matrices[3], 1.0)
        for i in range(d):
            axis[i] = 0.0
            for j in range(i + 1):
                axis[i] += model[2][c, i, j] * math.sqrt(covariance[j, j]) * matrices[3, found, j]
        misfit = max(misfit, _project(white, length, axis, lines, np.intp(_LONGEST)))
        excess = fourth * count / max(second * second, 1e-300) * d / (d + 2) - 1
        misfits[c] = min(count, count * count / squared) * max(misfit, excess * excess * d * (d + 2) / 16)
        for j in range(width):
            sums[0][0, j] = model[1][c, j]
        for half in range(2 * N_CUTS if len(halves) else 0):
            cut, side, count = half // 2, half % 2, 0.0
            for t in range(length):
                weight = lines[_WEIGHT, t] * ((lines[cut, t] > thresholds[cut]) == side)
                lines[_ROOT, t], count = math.sqrt(weight), count + weight
            _clear(sums)
            add_full(own, length, lines[_ROOT:], np.intp(0), sums, scaled)
            centred(sums, np.intp(0), count, halves[c, cut, side])
