"""Whole runs of EM on a few thousand complete rows, where Python would take longer than the arithmetic.

The steps are those of `GaussianFamily` and of `squarem`, against which they are tested.

A *state* is (K, d + 2, d). For each component, the first line starts with its count, the second is its mean,
and the others are its scatter. A *fit* is two states: a mixture, with weights and covariances in place of
counts and scatter, and the moments of its E-step.

A *rule* is (floor, coarse, diagonal, shared, least_rows): each column's least variance, 1 for each column in
which a narrow component is widened, the form of the covariances, and the rows that a component needs.
"""

import math
from typing import Any

import numpy as np
from numba import types

from daskcluster.kernels.compiling import DOUBLES, kernel, reads, routine, slicing, writes
from daskcluster.kernels.matrix_kernel import CONDITION, cholesky, diagonalise, extrapolated
from daskcluster.kernels.mixture_kernel import add_full, expect, load_rows, normalise, split_lines
from daskcluster.kernels.tiles import tile_rows

#: The lines of a component in a state.
COUNT, MEAN, SCATTER = 0, 1, 2
#: The states of a fit.
MIXTURE, MOMENTS = 0, 1
#: In coarse columns, a variance under this many times that of rounding is narrow.
NARROW = 5
#: Components of fewer rows than this may be outliers, if they are also a small share.
FEW_ROWS = 20
# The correlations that may be left where eigenvalues are sought, which then err by about their squares.
_NEGLIGIBLE = 1e-9
# Moments are as they were if the next step would gain about so many nats.
_STILL = 1e-9
# The fits that a cycle of SQUAREM works with, and the leader of a race.
_BEST, _FIRST, _SECOND, _THIRD, _LEAP, _LEADER, _N_FITS = range(7)
RULE = types.Tuple((reads(1), reads(1), types.boolean, types.boolean, types.float64))


@slicing
def buffers(k: int, d: int) -> Any:
    """Return an empty model in the form of `mixture_kernel`, and room for the algebra of one matrix."""
    width, matrices = d + -d % 4, np.zeros((4, d, d))
    model = np.zeros(k), np.zeros((k, width)), np.zeros((k, width, width)), np.zeros(0)
    return model, (matrices, matrices.reshape(4, d * d), np.zeros((2, d)))


@routine
def _copy(source: Any, target: Any) -> None:
    for at in range(source.size):
        target.flat[at] = source.flat[at]


@routine
def _is_wider(floor: Any, factor: float, algebra: Any) -> bool:
    """Return whether the first matrix exceeds a multiple of the variances `floor` in every direction."""
    matrices, stack, lines = algebra
    for j in range(len(floor)):
        lines[0, j] = max(factor * floor[j], CONDITION * matrices[0, j, j]) if factor else 0.0
    return cholesky(stack, 0, lines[0], matrices[1])


@routine
def _spectrum(floor: Any, chosen: Any, factor: float, algebra: Any) -> None:
    """Put the first matrix's eigenvalues, in multiples of `factor` floors, on the third one's diagonal.

    The fourth gets the axes, and the second line the scales. A column that is not `chosen` counts as wide.
    """
    matrices, _, lines = algebra
    frame, d = lines[1], len(floor)
    for j in range(d):
        frame[j] = math.sqrt(max(factor * floor[j], CONDITION * matrices[0, j, j]))
    for i in range(d):
        for j in range(d):
            inside = chosen[i] > 0 and chosen[j] > 0
            matrices[2, i, j] = matrices[0, i, j] / (frame[i] * frame[j]) if inside else 4.0 * (i == j)
    diagonalise(matrices[2], matrices[3], _NEGLIGIBLE)


@routine
def _lift(floor: Any, chosen: Any, factor: float, most: float, algebra: Any) -> None:
    """Widen the first matrix along each axis by its shortfall from `factor` floors, over that factor."""
    if _is_wider(floor, factor, algebra):
        return
    _spectrum(floor, chosen, factor, algebra)
    matrices, _, lines = algebra
    frame, axes, d = lines[1], matrices[3], len(floor)
    for axis in range(d):
        shortfall = min(1 - matrices[2, axis, axis], most) / factor
        for i in range(d if shortfall > 0 else 0):
            for j in range(d):
                matrices[0, i, j] += shortfall * (axes[axis, i] * frame[i]) * (axes[axis, j] * frame[j])


@routine
def _log_determinant(floor: Any, algebra: Any) -> float:
    """Return that of the first matrix, or infinity if it is singular. The second gets its Cholesky root."""
    if not _is_wider(floor, 0.0, algebra):
        return np.inf
    result = 0.0
    for j in range(len(floor)):
        result += 2 * math.log(algebra[0][1, j, j])
    return result


@routine
def _m_step(moments: Any, rule: Any, mixture: Any, algebra: Any) -> None:
    floor, coarse, diagonal, shared, _ = rule
    (k, _, d), matrix, n_rows, n_coarse = moments.shape, algebra[0][0], 0.0, 0.0
    for c in range(k):
        n_rows += moments[c, COUNT, 0]
    for j in range(d):
        n_coarse += coarse[j]
    for c in range(k):
        if c == 0 or not shared:
            for i in range(d):
                for j in range(d):
                    value = moments[c, SCATTER + i, j]
                    for other in range(1, k if shared else 0):
                        value += moments[other, SCATTER + i, j]
                    count = n_rows if shared else max(moments[c, COUNT, 0], 1e-300)
                    matrix[i, j] = 0.0 if diagonal and i != j else value / count
            if n_coarse:
                _lift(floor, coarse, float(NARROW), 1.0, algebra)
            _lift(floor, floor, 1.0, np.inf, algebra)
        mixture[c, COUNT, 0] = moments[c, COUNT, 0] / n_rows
        _copy(moments[c, MEAN], mixture[c, MEAN])
        _copy(matrix, mixture[c, SCATTER:])


@routine
def pack(mixture: Any, floor: Any, model: Any, algebra: Any) -> bool:
    """Fill the `model` of a mixture, and return whether none of its covariances is singular."""
    (log_scales, means, factors, _), root, d = model, algebra[0][1], len(floor)
    for c in range(len(mixture)):
        _copy(mixture[c, SCATTER:], algebra[0][0])
        volume = _log_determinant(floor, algebra)
        if volume == np.inf:
            return False
        log_scales[c] = math.log(max(mixture[c, COUNT, 0], 1e-300)) - (volume + d * math.log(2 * math.pi)) / 2
        for i in range(d):
            means[c, i] = mixture[c, MEAN, i]
            for j in range(i + 1):
                value = 1.0 * (i == j)
                for between in range(j, i):
                    value -= root[between, i] * factors[c, between, j]
                factors[c, i, j] = value / root[i, i]
    return True


@routine
def centred(sums: Any, line: int, count: float, component: Any) -> None:
    """Fill one component's moments from a line of `sums` = (centres, first, second), and clear that line."""
    centres, first, second = sums
    component[COUNT, 0] = count
    for i in range(component.shape[1]):
        shift = first[line, i] / max(count, 1e-300)
        component[MEAN, i] = centres[line, i] + shift
        for j in range(i + 1):
            product = second[line, i, j] - shift * first[line, j]
            component[SCATTER + i, j], component[SCATTER + j, i], second[line, i, j] = product, product, 0.0
    for i in range(component.shape[1]):
        first[line, i] = 0.0


@routine
def _step(moments: Any, target: int, run: Any) -> float:
    """Take an M-step from some moments and then an E-step, into one of the fits. Return its likelihood."""
    block, weights, rule, model, algebra, work, lines, sums, fits, scores = run
    (roots, tile, scaled), fit, length = lines, fits[target], tile_rows(work)
    _m_step(moments, rule, fit[MIXTURE], algebra)
    scores[target, 0] = -np.inf
    if not pack(fit[MIXTURE], rule[0], model, algebra):
        return -np.inf
    likelihood = entropy = 0.0
    for c in range(len(roots)):
        fit[MOMENTS, c, COUNT, 0] = 0.0
    for start in range(0, len(block), length):
        n_rows = min(length, len(block) - start)
        load_rows(block, weights, start, n_rows, tile, work)
        tile_likelihood, tile_entropy = expect(tile, n_rows, model, roots, work, np.bool_(False))
        likelihood, entropy = likelihood + tile_likelihood, entropy + tile_entropy
        for c in range(len(roots)):
            fit[MOMENTS, c, COUNT, 0] += normalise(roots, n_rows, c, work)
            add_full(tile, n_rows, roots, c, sums, scaled)
    for c in range(len(roots)):
        centred(sums, c, fit[MOMENTS, c, COUNT, 0], fit[MOMENTS, c])
    if likelihood > -np.inf:
        scores[target, 0], scores[target, 1] = likelihood, entropy
    return scores[target, 0]


@routine
def _move(source: int, target: int, run: Any) -> None:
    fits, scores = run[-2], run[-1]
    _copy(fits[source], fits[target])
    _copy(scores[source], scores[target])


@slicing
def _parts(state: Any) -> Any:
    return state[:, COUNT, 0], state[:, MEAN], state[:, SCATTER:]


@routine
def _is_still(before: Any, after: Any) -> bool:
    """Return whether a step has left the moments as they were, so that the next could only confirm it."""
    change = 0.0
    for c in range(len(after)):
        count = after[c, COUNT, 0]
        change += (count - before[c, COUNT, 0]) ** 2 / count
        for i in range(after.shape[2]):
            variance = after[c, SCATTER + i, i] / count
            change += count * (after[c, MEAN, i] - before[c, MEAN, i]) ** 2 / variance
            change += ((after[c, SCATTER + i, i] - before[c, SCATTER + i, i]) / variance) ** 2 / count
    return change < _STILL


@routine
def _squarem(run: Any, variances: Any, tolerance: float, budget: int, to_beat: float) -> tuple[int, bool]:
    """Improve the best fit. Return the steps taken, and whether a cycle gained under `tolerance`."""
    fits, scores = run[-2], run[-1]
    n_steps, reach, last_gain = 0, 4.0, np.inf
    while n_steps < budget:
        origin, best = scores[np.intp(_BEST), 0], np.intp(_BEST)
        for target in range(_FIRST, _THIRD + 1):
            source, stride = np.intp(target - 1), 1.0
            if target == _THIRD:
                for c in range(len(variances)):
                    for j in range(variances.shape[1]):
                        variances[c, j] = fits[_SECOND, MIXTURE, c, SCATTER + j, j]
                path = _parts(fits[0, MOMENTS]), _parts(fits[1, MOMENTS]), _parts(fits[2, MOMENTS])
                counts, means, scatter = _parts(fits[_LEAP, MOMENTS])
                stride = extrapolated(variances, path, 0.0, 0.0, reach, counts, means, scatter)
                source = np.intp(_LEAP)
            if n_steps == budget or (target == _THIRD and stride <= 1):
                break
            height = _step(fits[source, MOMENTS], target, run)
            n_steps += 1
            if target == _THIRD:
                reach = max(reach, 4 * stride) if height >= scores[best, 0] else max(2.0, stride / 2)
            if height >= scores[best, 0]:
                best = np.intp(target)
            if target != _THIRD and (
                not height - scores[source, 0] > 1e-3 * tolerance
                or _is_still(fits[source, MOMENTS], fits[target, MOMENTS])
            ):
                _move(best, np.intp(_BEST), run)
                return n_steps, height > -np.inf
            if height == -np.inf:
                break
        _move(best, np.intp(_BEST), run)
        gain = scores[_BEST, 0] - origin
        if gain < tolerance:
            return n_steps, True
        if scores[_BEST, 0] + 10 * (gain + last_gain) < to_beat:
            break
        last_gain = gain
    return n_steps, False


@routine
def _pooled_volume(mixture: Any, shares: Any, between: bool, floor: Any, algebra: Any) -> float:
    """Return the log-determinant of the components' mean covariance, or with `between` of their union's."""
    (k, _, d), matrix, mean, whole = mixture.shape, algebra[0][0], algebra[2][1], 0.0
    for c in range(k):
        whole += shares[c]
    for i in range(d):
        mean[i] = 0.0
        for c in range(k):
            mean[i] += shares[c] / whole * mixture[c, MEAN, i]
        for j in range(i + 1):
            value = 0.0
            for c in range(k):
                apart = (mixture[c, MEAN, i] - mean[i]) * (mixture[c, MEAN, j] - mean[j])
                value += shares[c] / whole * (mixture[c, SCATTER + i, j] + between * apart)
            matrix[i, j] = matrix[j, i] = value
    return _log_determinant(floor, algebra)


@routine
def _spurious(fit: Any, rule: Any, algebra: Any, shares: Any) -> tuple[float, bool]:
    """Return the likelihood that is owed to rounding or too few rows, and whether any component has any."""
    floor, _, diagonal, _, least_rows = rule
    mixture, counts, k = fit[MIXTURE], fit[MOMENTS, :, COUNT, 0], fit.shape[1]
    n_rows, n_starved, n_few = 0.0, 0, 0
    for c in range(k):
        n_rows += counts[c]
        n_starved += counts[c] < least_rows - 0.5
    few_rows = max(least_rows - 0.5, min(FEW_ROWS, n_rows / 50))
    for c in range(k):
        shares[0, c] = counts[c] * (n_starved == k or counts[c] >= least_rows - 0.5)
        shares[1, c] = max(mixture[c, COUNT, 0], 1e-300) * (counts[c] < few_rows)
        n_few += counts[c] < few_rows
    fed = together = -np.inf
    if n_starved:
        fed = _pooled_volume(mixture, shares[0], np.bool_(False), floor, algebra)
    if 1 < n_few < k:
        together = _pooled_volume(mixture, shares[1], not diagonal, floor, algebra) - math.log(max(n_rows, 1))
    spurious, doubtful = 0.0, n_starved > 0
    for c in range(k):
        _copy(mixture[c, SCATTER:], algebra[0][0])
        volume, excess = _log_determinant(floor, algebra), 0.0
        if not _is_wider(floor, 3.0, algebra):
            doubtful = True
            _spectrum(floor, floor, 1.0, algebra)
            for j in range(len(floor)):
                variance = max(algebra[0][2, j, j], 1e-12) / 12
                wide = 1 + 2 * math.exp(-2 * np.pi**2 * variance) + 2 * math.exp(-8 * np.pi**2 * variance)
                excess += math.log(max(wide, 1 / math.sqrt(2 * np.pi * variance))) * (variance < 3 / 12)
        if counts[c] < least_rows - 0.5:
            excess = max(excess, (fed - volume) / 2)
        if counts[c] < few_rows:
            excess = max(excess, (together - volume) / 2)
        spurious += counts[c] * excess
    return spurious, doubtful


_NUMBER, _STEPS = types.float64, types.int64


@kernel(
    lambda _: (reads(1), reads(4), RULE, _NUMBER, _STEPS, _STEPS, _NUMBER, writes(2), writes(4)),
    DOUBLES,
    allocates=True,
)
def race(
    block: Any,
    weights: Any,
    starts: Any,
    rule: Any,
    tolerance: float,
    race_steps: int,
    last_steps: int,
    to_beat: float,
    work: Any,
    result: Any,
) -> tuple[float, float, float, int, bool, bool]:
    """Give each state of `starts` a few steps of EM and the best one more, and fill `result` with that fit.

    Returns its log-likelihood, which is −∞ if every start was singular, its entropy, its spurious likelihood,
    its steps, whether it converged, and whether a component is near the floor or has too few rows. It gives
    up on a fit that cannot reach the log-likelihood `to_beat`.
    """
    n_starts, k, _, d = starts.shape
    (model, algebra), fits, scores = (
        buffers(k, d),
        np.zeros((_N_FITS, 2, k, d + 2, d)),
        np.zeros((_N_FITS, 2)),
    )
    sums = model[1], np.zeros(model[1].shape), np.zeros(model[2].shape)
    run = block, weights, rule, model, algebra, work, split_lines(work, model), sums, fits, scores
    variances, shares = np.zeros((k, d)), np.zeros((2, k))
    lead, lead_steps, lead_converged = -np.inf, 0, False
    spurious, doubtful, best, leader = 0.0, False, np.intp(_BEST), np.intp(_LEADER)
    # The last turn is the leader's.
    for turn in range(n_starts + 1):
        if turn < n_starts:
            _copy(starts[turn], fits[_LEAP, MOMENTS])
            if _step(fits[_LEAP, MOMENTS], best, run) == -np.inf:
                continue
            budget = race_steps * (n_starts > 1)
        elif lead == -np.inf:
            return -np.inf, 0.0, 0.0, 0, False, False
        else:
            _move(leader, best, run)
            budget = last_steps * (not lead_converged)
        n_steps, converged = _squarem(run, variances, tolerance, budget, to_beat)
        spurious, doubtful = _spurious(fits[best], rule, algebra, shares)
        if turn == n_starts:
            lead_steps, lead_converged = lead_steps + n_steps, lead_converged or converged
        elif scores[best, 0] - spurious > lead + 1e-4 * tolerance:
            lead, lead_steps, lead_converged = scores[best, 0] - spurious, n_steps + 1, converged
            _move(best, leader, run)
    _copy(fits[best], result)
    return scores[best, 0], scores[best, 1], spurious, lead_steps, lead_converged, doubtful
