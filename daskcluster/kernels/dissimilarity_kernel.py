"""Clustering weighted rows from a matrix of their dissimilarities, by medoids or by linkage.

Medoids come from FasterPAM (Schubert and Rousseeuw, 2021). Knowing each row's two nearest medoids, one scan
compares a candidate with all K medoids at once, and the first swap that helps is made. `matrix[c, o]` is the
cost of row o if row c is its medoid.

Average and Ward linkage, which SciPy cannot weight, follow the nearest-neighbour chain. Ties are broken, and
distances rounded, as in SciPy, so that equal weights give its tree on tied data too.
"""

from typing import Any

import numpy as np
from numba import types

from daskcluster.kernels.compiling import DOUBLES, inlined, kernel, reads, routine, writes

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


@inlined
def _pair(starts: Any, i: int, j: int) -> int:
    return starts[min(i, j)] + max(i, j)


@routine
def _nearest(distances: Any, starts: Any, live: Any, tip: int, before: int) -> int:
    """Return the cluster nearest to `tip`. A tie goes to the one `before` it, so the chain cannot cycle."""
    nearest, least = before, np.inf if before < 0 else distances[_pair(starts, tip, before)]
    for other in live:
        if other != tip and (distances[_pair(starts, tip, other)] < least or nearest < 0):
            nearest, least = other, distances[_pair(starts, tip, other)]
    return nearest


@routine
def _absorb(distances: Any, starts: Any, live: Any, sizes: Any, a: int, b: int, ward: bool) -> None:
    """Make `b` the union of `a` and `b`, by the Lance–Williams update. `a` is no longer in `live`."""
    gap, size_a, size_b = distances[_pair(starts, a, b)], sizes[a], sizes[b]
    for other in live:
        if other == b:
            continue
        slot, size = _pair(starts, b, other), sizes[other]
        to_a, to_b = distances[_pair(starts, a, other)], distances[slot]
        if ward:
            t = 1.0 / (size_a + size_b + size)
            square = (size + size_a) * t * to_a * to_a + (size + size_b) * t * to_b * to_b
            distances[slot] = np.sqrt(max(square - size * t * gap * gap, 0.0))
        else:
            distances[slot] = (size_a * to_a + size_b * to_b) / (size_a + size_b)
    sizes[b] += size_a


@routine
def _position(clusters: Any, cluster: int) -> int:
    for position in range(len(clusters)):
        if clusters[position] == cluster:
            return position
    return len(clusters)


@kernel(lambda _: (writes(1), types.boolean, writes(2, types.int64), writes(1)), DOUBLES, allocates=True)
def merge_all(weights: Any, distances: Any, ward: bool, pairs: Any, heights: Any) -> None:
    """Fill `pairs` (n − 1, 2) with a leaf of each side of every merge, and `heights`, in no useful order.

    `weights` is (n, 1). `distances` is SciPy's condensed matrix, and is overwritten.
    """
    n = len(weights)
    sizes, starts = np.empty(n), np.empty(n, np.int64)
    live, chain = np.empty(n, np.int64), np.empty(n, np.int64)
    for i in range(n):
        sizes[i], starts[i], live[i] = weights[i, 0], n * i - i * (i + 1) // 2 - i - 1, i
    for i in range(n if ward else 0):
        for j in range(i + 1, n):
            distances[starts[i] + j] *= np.sqrt(2 * sizes[i] * (sizes[j] / (sizes[i] + sizes[j])))
    length = 0
    for step in range(n - 1):
        if length == 0:
            chain[0], length = live[0], 1
        while True:
            tip, before = chain[length - 1], chain[length - 2] if length > 1 else -1
            nearest = _nearest(distances, starts, live[: n - step], tip, before)
            if nearest == before:
                break
            # Only rounding can lead back into the chain, which must not hold a cluster twice.
            if _position(chain[:length], nearest) < length:
                chain[0], length = tip, 1
            chain[length] = nearest
            length += 1
        length -= 2
        a, b = min(tip, before), max(tip, before)
        pairs[step, 0], pairs[step, 1], heights[step] = a, b, distances[_pair(starts, a, b)]
        for position in range(_position(live, a), n - step - 1):
            live[position] = live[position + 1]
        _absorb(distances, starts, live[: n - step - 1], sizes, a, b, ward)
