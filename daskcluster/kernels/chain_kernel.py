"""Average and Ward linkage of weighted leaves, which SciPy cannot do, by the nearest-neighbour chain.

Ties are broken, and distances rounded, as in SciPy, so that equal weights give its tree on tied data too.
"""

import numpy as np
from numba import types

from daskcluster.kernels.compiling import DOUBLES, inlined, kernel, routine, writes


@inlined
def _pair(starts: np.ndarray, i: int, j: int) -> int:
    return starts[min(i, j)] + max(i, j)


@routine
def _nearest(distances: np.ndarray, starts: np.ndarray, live: np.ndarray, tip: int, before: int) -> int:
    """Return the cluster nearest to `tip`. A tie goes to the one `before` it, so the chain cannot cycle."""
    nearest, least = before, np.inf if before < 0 else distances[_pair(starts, tip, before)]
    for other in live:
        if other != tip and (distances[_pair(starts, tip, other)] < least or nearest < 0):
            nearest, least = other, distances[_pair(starts, tip, other)]
    return nearest


@routine
def _absorb(
    distances: np.ndarray, starts: np.ndarray, live: np.ndarray, sizes: np.ndarray, a: int, b: int, ward: bool
) -> None:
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
def _position(clusters: np.ndarray, cluster: int) -> int:
    for position in range(len(clusters)):
        if clusters[position] == cluster:
            return position
    return len(clusters)


@kernel(lambda _: (writes(1), types.boolean, writes(2, types.int64), writes(1)), DOUBLES, allocates=True)
def merge_all(
    weights: np.ndarray, distances: np.ndarray, ward: bool, pairs: np.ndarray, heights: np.ndarray
) -> None:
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
