"""Weighted FasterPAM (Schubert and Rousseeuw, 2021) on a matrix of dissimilarities.

Knowing each row's two nearest medoids, one scan prices a candidate against all K medoids at once, and the
first swap that helps is made. `matrix[c, o]` is what row o pays if row c is its medoid.
"""

from typing import Any

import numpy as np
from numba import types

from daskcluster.kernels.compiling import kernel, reads, routine, writes

#: Costs closer than this share count as equal, so that the order of summation decides nothing.
TIE = 1e-11
#: Neighbouring rows add to different lines of losses, so that no addition waits for the one before.
N_LOSS_LINES = 4


@routine
def _rank(matrix: Any, medoids: Any, row: int, slots: Any, costs: Any) -> None:
    """Find the row's nearest and second nearest medoid afresh."""
    costs[0, row], costs[1, row], slots[0, row], slots[1, row] = np.inf, np.inf, 0, 0
    for slot in range(len(medoids)):
        _offer(matrix[medoids[slot], row], slot, row, slots, costs)


@routine
def _offer(cost: float, slot: int, row: int, slots: Any, costs: Any) -> None:
    if cost < costs[0, row]:
        costs[1, row], slots[1, row] = costs[0, row], slots[0, row]
        costs[0, row], slots[0, row] = cost, slot
    elif cost < costs[1, row]:
        costs[1, row], slots[1, row] = cost, slot


@routine
def _best_swap(line: Any, weights: Any, slots: Any, costs: Any, losses: Any, tie: float) -> tuple[int, float]:
    """Return the medoid that a candidate with dissimilarities `line` best replaces, and the cost's change.

    The paper corrects a stored loss for removing each medoid. Between distant clusters that cancels
    huge terms, so here each loss is summed directly.
    """
    for part in range(N_LOSS_LINES):
        for slot in range(losses.shape[1]):
            losses[part, slot] = 0.0
    gain = 0.0
    for row in range(len(line)):
        cost, first = line[row], costs[0, row]
        kept = min(cost, first)
        gain += weights[row] * (first - kept)
        loss = weights[row] * (min(cost, costs[1, row]) - kept)
        losses[row % N_LOSS_LINES, np.uintp(slots[0, row])] += loss
    best, least = 0, np.inf
    for slot in range(losses.shape[1]):
        loss = 0.0
        for part in range(N_LOSS_LINES):
            loss += losses[part, slot]
        if loss < least - tie:
            best, least = slot, loss
    return best, least - gain


@routine
def _total(weights: Any, costs: Any) -> float:
    total = 0.0
    for row in range(len(weights)):
        total += weights[row] * costs[0, row]
    return total


@kernel(lambda _: (reads(1), writes(1, types.int64), writes(2, types.int64), writes(2), writes(2)))
def descend(matrix: Any, weights: Any, medoids: Any, slots: Any, costs: Any, losses: Any) -> float:
    """Swap `medoids` until no single swap helps, and return their cost.

    `slots` and `costs` (2, n) and `losses` (N_LOSS_LINES, K) are scratch space.
    """
    n, n_candidates = len(weights), len(matrix)
    for row in range(n):
        _rank(matrix, medoids, row, slots, costs)
    total, candidate, n_idle = _total(weights, costs), 0, 0
    while n_idle < n_candidates:
        slot, change = _best_swap(matrix[candidate], weights, slots, costs, losses, TIE * total)
        n_idle += 1
        if change < -TIE * total:
            medoids[slot] = candidate
            for row in range(n):
                if slots[0, row] == slot or slots[1, row] == slot:
                    _rank(matrix, medoids, row, slots, costs)
                else:
                    _offer(matrix[candidate, row], slot, row, slots, costs)
            total, n_idle = _total(weights, costs), 1
        candidate = (candidate + 1) % n_candidates
    return total
