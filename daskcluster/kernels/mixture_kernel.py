"""The fused E-step and statistics of a Gaussian or Student-t mixture, a tile of rows at a time.

A tile is transposed, so that a vector holds one column of many rows. Every product is taken about the
component's own centre, so no precision is lost to offsets or to distant clusters. The tile keeps the
*square roots* of the weighted responsibilities: scaling the centred rows by them makes the scatter a
product of one array with itself.

Columns come in fours, padded with zeros. `factors[k]` is the lower-triangular inverse of the covariance's
Cholesky factor. A diagonal one is a single line of inverse standard deviations, and its columns come in twos.

A model is (log_scales, means, factors, degrees), and Gaussians have no `degrees` of freedom. In Student's t,
a row at the squared distance δ weighs u = (ν + d) / (ν + δ) in the mean and the scatter.
"""

import math
from typing import Any

import numpy as np
from numba import types

from daskcluster.kernels.compiling import DOUBLES, inlined, kernel, reads, routine, slicing, writes
from daskcluster.kernels.simd import (
    exp,
    fill_panel,
    fill_register,
    if_less,
    load_panel,
    load_register,
    log,
    panel_lanes,
    register_lanes,
    sqrt,
    store,
    total,
)
from daskcluster.kernels.tiles import load_tile, tile_rows, workspace

TILE_ROWS = 512
#: Log-responsibilities stop here, above the range where their products would be slow subnormals.
LOG_FLOOR = -460.0
# The workspace's first lines. A line per component, the tile and its scaled copy follow. For Student's t, it
# ends with √u and ln(1 + δ/ν) for each component.
WEIGHT, DENSITY, NORMALISER, N_VALUES, N_ROW_LINES = 0, 1, 2, 3, 4
#: The lines of `totals`: each component's summed responsibilities r, then for Student's t r u and r ln(1 +
#: δ/ν).
COUNT, WEIGHTED, LOGARITHM = 0, 1, 2
# The tiles of wide rows are shorter, to stay in the cache. Every length is a whole number of panels.
_TILE_VALUES, _LEAST_TILE_ROWS = 2**16, 64
# Scatter about a centre that lies this many variances from the rows' mean has lost six digits.
_FAR = 1e6


def scratch(model: tuple, n_rows: int) -> np.ndarray:
    """Return the kernels' workspace for a block of `n_rows`."""
    k, height, width = model[2].shape
    length = min(TILE_ROWS, n_rows, TILE_ROWS if height > 1 else _TILE_VALUES // max(width, 1))
    length = max(_LEAST_TILE_ROWS, length + -length % _LEAST_TILE_ROWS)
    return workspace(N_ROW_LINES + k + width * min(height, 2) + 2 * len(model[3]), length, np.float64)


@slicing
def split_lines(work: Any, model: Any) -> Any:
    """Return views of the workspace's responsibilities, tile and scaled tile."""
    k, width = model[1].shape
    return work[N_ROW_LINES:][:k], work[N_ROW_LINES + k :][:width], work[N_ROW_LINES + k + width :]


@inlined
def _full_distance(tile: Any, t: int, means: Any, factors: Any, k: int) -> Any:
    distance = fill_panel(tile, 0.0)
    for four in range(means.shape[1] // 4):
        i = 4 * four
        z0 = z1 = z2 = z3 = fill_panel(tile, 0.0)
        for j in range(i + 1):
            x = load_panel(tile, j, t) - means[k, j]
            z0 += x * factors[k, i, j]
            z1 += x * factors[k, i + 1, j]
            z2 += x * factors[k, i + 2, j]
            z3 += x * factors[k, i + 3, j]
        x = load_panel(tile, i + 1, t) - means[k, i + 1]
        z1 += x * factors[k, i + 1, i + 1]
        z2 += x * factors[k, i + 2, i + 1]
        z3 += x * factors[k, i + 3, i + 1]
        x = load_panel(tile, i + 2, t) - means[k, i + 2]
        z2 += x * factors[k, i + 2, i + 2]
        z3 += x * factors[k, i + 3, i + 2]
        z3 += (load_panel(tile, i + 3, t) - means[k, i + 3]) * factors[k, i + 3, i + 3]
        distance = distance + z0 * z0 + z1 * z1 + z2 * z2 + z3 * z3
    return distance


@inlined
def _diagonal_distance(tile: Any, t: int, means: Any, factors: Any, k: int) -> Any:
    """Return a panel's squared distances. Columns go in twos, so that no sum waits for another."""
    even = odd = fill_panel(tile, 0.0)
    for pair in range(means.shape[1] // 2):
        j = 2 * pair
        y = (load_panel(tile, j, t) - means[k, j]) * factors[k, 0, j]
        z = (load_panel(tile, j + 1, t) - means[k, j + 1]) * factors[k, 0, j + 1]
        even, odd = even + y * y, odd + z * z
    return even + odd


@inlined
def log_joint(tile: Any, t: int, model: Any, k: int, work: Any) -> Any:
    """Return the log joint density of a panel of complete rows and component `k`."""
    log_scales, means, factors, degrees = model
    if factors.shape[1] == 1:
        distance = _diagonal_distance(tile, t, means, factors, k)
    else:
        distance = _full_distance(tile, t, means, factors, k)
    if len(degrees):
        power, stretch = degrees[k] + load_panel(work, N_VALUES, t), degrees[k] + distance
        logarithm = log(1.0 + distance * (1 / degrees[k]))
        store(work, len(work) - 2 * k - 2, t, sqrt(power / stretch))
        store(work, len(work) - 2 * k - 1, t, logarithm)
        distance = power * logarithm
    return log_scales[k] - 0.5 * distance


@routine
def expect(tile: Any, n_rows: int, model: Any, roots: Any, rows: Any, given: bool) -> tuple[float, float]:
    """Fill the rows' log-densities, and `roots` so that root × normaliser = √(weight × responsibility).

    If `given`, `roots` holds the log joint densities already. Returns the tile's weighted log-likelihood and
    entropy. A NaN in a row makes its log-density −∞.
    """
    log_scales = model[0]
    likelihood = entropy = fill_panel(tile, 0.0)
    for t in range(0, n_rows, panel_lanes(tile)):
        peak = fill_panel(tile, -np.inf)
        for k in range(len(log_scales)):
            joint = load_panel(roots, k, t) if given else log_joint(tile, t, model, k, rows)
            store(roots, k, t, joint)
            peak = if_less(peak, joint, joint, peak)
        mass = surprise = fill_panel(tile, 0.0)
        for k in range(len(log_scales)):
            below = load_panel(roots, k, t) - peak
            below = if_less(LOG_FLOOR, below, below, LOG_FLOOR)
            root = exp(0.5 * below)
            store(roots, k, t, root)
            mass += root * root
            surprise -= root * root * below
        weight, log_mass = load_panel(rows, WEIGHT, t), log(mass)
        store(rows, DENSITY, t, peak + log_mass)
        store(rows, NORMALISER, t, sqrt(weight / mass))
        likelihood += weight * (peak + log_mass)
        entropy += weight * log_mass + weight / mass * surprise
    return total(likelihood), total(entropy)


@routine
def _add_diagonal(tile: Any, n_rows: int, roots: Any, k: int, sums: Any) -> None:
    centres, first, second = sums
    for t in range(0, n_rows, panel_lanes(tile)):
        store(roots, k, t, load_panel(roots, k, t) * load_panel(roots, k, t))
    for pair in range(centres.shape[1] // 2):
        i, j = 2 * pair, 2 * pair + 1
        centre_i, centre_j = centres[k, i], centres[k, j]
        linear_i = square_i = linear_j = square_j = fill_panel(tile, 0.0)
        for t in range(0, n_rows, panel_lanes(tile)):
            u, v = load_panel(tile, i, t) - centre_i, load_panel(tile, j, t) - centre_j
            weighted_u, weighted_v = u * load_panel(roots, k, t), v * load_panel(roots, k, t)
            linear_i, square_i = linear_i + weighted_u, square_i + weighted_u * u
            linear_j, square_j = linear_j + weighted_v, square_j + weighted_v * v
        first[k, i] += total(linear_i)
        first[k, j] += total(linear_j)
        second[k, 0, i] += total(square_i)
        second[k, 0, j] += total(square_j)


@inlined
def _add_triangle(scaled: Any, n_rows: int, i: int, second: Any, k: int) -> None:
    """Add the products of columns i..i+3 among themselves."""
    s00 = s10 = s11 = s20 = s21 = s22 = s30 = s31 = s32 = s33 = fill_register(scaled, 0.0)
    for t in range(0, n_rows, register_lanes(scaled)):
        u0, u1 = load_register(scaled, i, t), load_register(scaled, i + 1, t)
        u2, u3 = load_register(scaled, i + 2, t), load_register(scaled, i + 3, t)
        s00, s10, s20, s30 = s00 + u0 * u0, s10 + u1 * u0, s20 + u2 * u0, s30 + u3 * u0
        s11, s21, s31 = s11 + u1 * u1, s21 + u2 * u1, s31 + u3 * u1
        s22, s32, s33 = s22 + u2 * u2, s32 + u3 * u2, s33 + u3 * u3
    sums, at = (s00, s10, s11, s20, s21, s22, s30, s31, s32, s33), 0
    for a in range(4):
        for b in range(a + 1):
            second[k, i + a, i + b] += total(sums[at])
            at += 1


@inlined
def _add_rectangle(scaled: Any, n_rows: int, i: int, j: int, second: Any, k: int) -> None:
    """Add the products of columns i..i+3 with columns j and j+1."""
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = fill_register(scaled, 0.0)
    for t in range(0, n_rows, register_lanes(scaled)):
        u0, u1 = load_register(scaled, i, t), load_register(scaled, i + 1, t)
        u2, u3 = load_register(scaled, i + 2, t), load_register(scaled, i + 3, t)
        a, b = load_register(scaled, j, t), load_register(scaled, j + 1, t)
        a0, a1, a2, a3 = a0 + u0 * a, a1 + u1 * a, a2 + u2 * a, a3 + u3 * a
        b0, b1, b2, b3 = b0 + u0 * b, b1 + u1 * b, b2 + u2 * b, b3 + u3 * b
    sums = (a0, a1, a2, a3, b0, b1, b2, b3)
    for at in range(8):
        second[k, i + at % 4, j + at // 4] += total(sums[at])


@routine
def add_full(tile: Any, n_rows: int, roots: Any, k: int, sums: Any, scaled: Any) -> None:
    """Add to line `k` of `sums` = (centres, first, second), from that line of the weights' `roots`."""
    centres, first, second = sums
    for four in range(centres.shape[1] // 4):
        i = 4 * four
        for j in range(i, i + 4):
            linear, centre = fill_panel(tile, 0.0), centres[k, j]
            for t in range(0, n_rows, panel_lanes(tile)):
                root = load_panel(roots, k, t)
                u = (load_panel(tile, j, t) - centre) * root
                store(scaled, j, t, u)
                linear += u * root
            first[k, j] += total(linear)
        _add_triangle(scaled, n_rows, i, second, k)
        for pair in range(2 * four):
            _add_rectangle(scaled, n_rows, i, 2 * pair, second, k)


@routine
def load_rows(block: Any, weights: Any, start: int, n_rows: int, tile: Any, work: Any) -> None:
    """Fill the tile and its weights. Empty `weights` are all one."""
    load_tile(block, start, n_rows, tile)
    for t in range(n_rows):
        work[WEIGHT, t] = weights[np.uintp(start + t)] if len(weights) else 1.0
    for t in range(0, n_rows, panel_lanes(tile)):
        store(work, N_VALUES, t, fill_panel(tile, block.shape[1]))
    # The lanes past the last row repeat the first, and weigh nothing.
    for t in range(n_rows, n_rows + -n_rows % panel_lanes(tile)):
        work[WEIGHT, t] = 0.0
        for j in range(len(tile)):
            tile[j, t] = tile[j, 0]


@inlined
def normalise(roots: Any, n_rows: int, k: int, work: Any) -> float:
    """Make component `k`'s line the roots of its weighted responsibilities, and return their sum."""
    count = fill_panel(roots, 0.0)
    for t in range(0, n_rows, panel_lanes(roots)):
        root = load_panel(roots, k, t) * load_panel(work, NORMALISER, t)
        store(roots, k, t, root)
        count += root * root
    return total(count)


@inlined
def add_moments(lines: Any, n_rows: int, k: int, work: Any, totals: Any, sums: Any) -> None:
    """Add the tile's rows to component `k`'s sums. Its line of roots is overwritten."""
    roots, tile, scaled = lines
    if len(totals) > WEIGHTED:
        weighted = logarithms = fill_panel(roots, 0.0)
        for t in range(0, n_rows, panel_lanes(roots)):
            root = load_panel(roots, k, t)
            logarithms += root * root * load_panel(work, len(work) - 2 * k - 1, t)
            root *= load_panel(work, len(work) - 2 * k - 2, t)
            weighted += root * root
            store(roots, k, t, root)
        totals[WEIGHTED, k] += total(weighted)
        totals[LOGARITHM, k] += total(logarithms)
    if sums[2].shape[1] == 1:
        _add_diagonal(tile, n_rows, roots, k, sums)
    else:
        add_full(tile, n_rows, roots, k, sums, scaled)


@inlined
def likeliest(roots: Any, t: int) -> int:
    """Return the component with the largest responsibility for row `t`."""
    label, largest = 0, 0.0
    for k in range(len(roots)):
        if roots[k, t] > largest:
            label, largest = k, roots[k, t]
    return label


MODEL = types.Tuple((reads(1), reads(2), reads(3), reads(1)))
SUMS = types.Tuple((reads(2), writes(2), writes(3)))


@kernel(lambda _: (reads(1), MODEL, writes(2), writes(2), SUMS, writes(1)))
def accumulate(
    block: Any, weights: Any, model: Any, work: Any, totals: Any, sums: Any, densities: Any
) -> tuple[float, float]:
    """Add to `totals` and to `sums` = (centres, first, second), and return log-likelihood and entropy.

    Only the lower triangles of `second` are filled. Empty `weights` are all one; `densities`, unless empty,
    receives each row's log-density. At the first gap it gives up, with a log-likelihood that is not finite.
    """
    lines, length = split_lines(work, model), tile_rows(work)
    roots, tile, _ = lines
    likelihood = entropy = 0.0
    for start in range(0, len(block), length):
        n_rows = min(length, len(block) - start)
        load_rows(block, weights, start, n_rows, tile, work)
        tile_likelihood, tile_entropy = expect(tile, n_rows, model, roots, work, np.bool_(False))
        likelihood += tile_likelihood
        entropy += tile_entropy
        if not likelihood > -np.inf:
            break
        for t in range(n_rows if len(densities) else 0):
            densities[np.uintp(start + t)] = work[DENSITY, t]
        for k in range(len(roots)):
            totals[COUNT, k] += normalise(roots, n_rows, k, work)
            add_moments(lines, n_rows, k, work, totals, sums)
    return likelihood, entropy


@kernel(lambda _: (reads(1), MODEL, writes(2), writes(1), writes(1, types.int64), writes(2)))
def evaluate(
    block: Any, ones: Any, model: Any, work: Any, densities: Any, labels: Any, posteriors: Any
) -> bool:
    """Fill each row's log-density, likeliest component and, unless they are empty, `posteriors`.

    `ones` is empty. At the first gap it gives up, and returns False.
    """
    (roots, tile, _), length = split_lines(work, model), tile_rows(work)
    for start in range(0, len(block), length):
        n_rows = min(length, len(block) - start)
        load_rows(block, ones, start, n_rows, tile, work)
        if not expect(tile, n_rows, model, roots, work, np.bool_(False))[0] > -np.inf:
            return False
        for t in range(n_rows):
            densities[start + t], labels[start + t] = work[DENSITY, t], likeliest(roots, t)
            for k in range(posteriors.shape[1]):
                root = roots[k, t] * work[NORMALISER, t]
                posteriors[start + t, k] = root * root
    return True


@kernel(lambda _: (reads(3), writes(1), writes(2), writes(3)), DOUBLES)
def pack(means: Any, factors: Any, log_roots: Any, padded: Any, transposed: Any) -> None:
    """Fill three arrays of zeros with −½ ln |Σ|, the padded means, and the transposed `factors`.

    On a small table, this and `centre` would take longer in NumPy than the E-step itself.
    """
    dense = factors.shape[1] > 1
    for k in range(len(means)):
        for i in range(means.shape[1]):
            padded[k, i] = means[k, i]
            log_roots[k] += math.log(factors[k, i * dense, i])
            if dense:
                for j in range(i + 1):
                    transposed[k, i, j] = factors[k, j, i]
            else:
                transposed[k, 0, i] = factors[k, 0, i]


@kernel(lambda _: (reads(1), reads(2), reads(3), reads(3), writes(2), writes(3)), DOUBLES)
def centre(
    centres: Any, counts: Any, first: Any, second: Any, spreads: Any, means: Any, scatter: Any
) -> bool:
    """Fill the means, and add the scatter about them, from the sums about `centres`.

    It returns False if the centres were too far from the rows, for components with the covariances `spreads`.
    """
    dense, total, sharp = scatter.shape[1] > 1, 0.0, True
    for k in range(len(counts)):
        total += counts[k]
    for k in range(len(counts)):
        count = counts[k] if counts[k] else 1.0
        for i in range(means.shape[1]):
            shift, line = first[k, i] / count, np.intp(i * dense)
            means[k, i] = centres[k, i] + shift
            scatter[k, line, i] += second[k, line, i] - shift * first[k, i]
            for j in range(line):
                product = second[k, i, j] - shift * first[k, j]
                scatter[k, i, j] += product
                scatter[k, j, i] += product
            blurred = shift * first[k, i] > _FAR * scatter[k, line, i]
            if blurred and shift * shift * _FAR > spreads[k, line, i] and counts[k] * _FAR * _FAR > total:
                sharp = False
    return sharp
