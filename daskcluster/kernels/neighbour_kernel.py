"""K-means steps that compare a row only with the centres near its own, in float32.

`rows` is (points, weights). `groups` is (order, starts): the rows of cluster k are
`order[starts[k] : starts[k + 1]]`. A kernel fills only what belongs to its `clusters`, so threads can share
the outputs.
"""

from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401 (numba multiplies with its BLAS, whose threads can be limited only once it is loaded)
from numba import types

from daskcluster.kernels.compiling import DOUBLES, kernel, reads, slicing, writes

_TILE_ROWS, _CUT_ROWS, _CUT_STEPS = 64, 192, 3
_ROWS = types.Tuple((reads(2, types.float32), reads(1)))
_GROUPS = types.UniTuple(reads(1, types.int64), 2)
_CLUSTERS = types.UniTuple(types.int64, 2)


@slicing
def _offsets(source: Any, places: Any, origin: Any, target: Any) -> Any:
    """Write the lines of `source` at `places`, less `origin`, to the top of `target`, and return that."""
    for t in range(len(places)):
        line, offset = source[places[t]], target[t]
        for j in range(len(origin)):
            offset[j] = line[j] - origin[j]
    return target[: len(places)]


@kernel(
    lambda _: (
        _CLUSTERS,
        _ROWS,
        _GROUPS,
        reads(2, types.float32),
        reads(1),
        types.Tuple((writes(1, types.int64), writes(1))),
        writes(2),
    ),
    [np.int64],
    allocates=True,
)
def propose(
    neighbours: Any, clusters: Any, rows: Any, groups: Any, centres: Any, sizes: Any, found: Any, sums: Any
) -> None:
    """Give each row its best label among its cluster and that one's `neighbours` (K, m).

    With `sizes` it is the best once the means have followed the row (Hartigan's rule), and if they are empty
    it is the nearest. `found` is the labels, and each row's squared distance from its present centre. `sums`
    (2, K) get each cluster's inertia, and the rise in it if the cluster were gone.
    """
    (points, weights), (order, starts), m = rows, groups, neighbours.shape[1]
    tile, near = (
        np.empty((_TILE_ROWS, points.shape[1]), np.float32),
        np.empty((m, points.shape[1]), np.float32),
    )
    lengths, (labels, distances) = np.empty(m, np.float32), found
    for k in range(clusters[0], clusters[1]):
        _offsets(centres, neighbours[k], centres[k], near)
        for j in range(m):
            lengths[j] = np.dot(near[j], near[j])
        error = utility = 0.0
        for start in range(starts[k], starts[k + 1], _TILE_ROWS):
            places = order[start : min(start + _TILE_ROWS, starts[k + 1])]
            offsets = _offsets(points, places, centres[k], tile)
            products = np.dot(offsets, near.T)
            for t in range(len(places)):
                own, weight = float(np.dot(offsets[t], offsets[t])), weights[places[t]]
                error += weight * own
                best, label, stay = np.inf, k, own
                for j in range(m):
                    cost, other = own + lengths[j] - 2 * products[t, j], neighbours[k, j]
                    if len(sizes):
                        cost *= sizes[other] / (sizes[other] + weight)
                    if cost < best:
                        best, label = cost, other
                if len(sizes):
                    stay = own * sizes[k] / (sizes[k] - weight) if sizes[k] > 1.001 * weight else 0.0
                utility += weight * max(best - own, 0.0)
                labels[places[t]], distances[places[t]] = label if best < stay else k, own
        sums[0, k], sums[1, k] = error, utility


@kernel(
    lambda _: (_ROWS, writes(2, types.float32), writes(1), writes(1, types.int64)), [np.int64], allocates=True
)
def transfer(moves: Any, rows: Any, centres: Any, sizes: Any, labels: Any) -> float:
    """Make those of the `moves` (row, new label) that still lower the inertia, and return by how much."""
    (points, weights), gain = rows, 0.0
    leaving, joining = np.empty(points.shape[1], np.float32), np.empty(points.shape[1], np.float32)
    for move in range(len(moves)):
        row, new = moves[move, 0], moves[move, 1]
        old, weight, point = labels[row], weights[row], points[row]
        if sizes[old] <= 1.001 * weight:
            continue
        source, target = centres[old], centres[new]
        for j in range(len(point)):
            leaving[j], joining[j] = point[j] - source[j], point[j] - target[j]
        away, towards = weight / (sizes[old] - weight), weight / (sizes[new] + weight)
        change = (
            np.dot(leaving, leaving) * sizes[old] * away - np.dot(joining, joining) * sizes[new] * towards
        )
        if change > 0:
            for j in range(len(point)):
                source[j] -= np.float32(away) * leaving[j]
            for j in range(len(point)):
                target[j] += np.float32(towards) * joining[j]
            sizes[old], sizes[new], labels[row] = sizes[old] - weight, sizes[new] + weight, new
            gain += change
    return gain


@kernel(lambda _: (_CLUSTERS, _ROWS, _GROUPS, writes(2, types.float32)), [np.float32], allocates=True)
def recentre(origins: Any, clusters: Any, rows: Any, groups: Any, centres: Any) -> None:
    """Fill `centres` with the clusters' means, summed about their `origins`. One with no rows keeps that."""
    (points, weights), (order, starts) = rows, groups
    total = np.empty(points.shape[1], np.float32)
    for k in range(clusters[0], clusters[1]):
        centre, size = centres[k], 0.0
        for j in range(len(total)):
            centre[j], total[j] = origins[k, j], 0
        for row in order[starts[k] : starts[k + 1]]:
            point, weight = points[row], np.float32(weights[row])
            size += weights[row]
            for j in range(len(total)):
                total[j] += weight * (point[j] - centre[j])
        for j in range(len(total) if size > 0 else 0):
            centre[j] += total[j] / size


@kernel(
    lambda _: (_CLUSTERS, _ROWS, _GROUPS, reads(2, types.float32), writes(3, types.float32), writes(1)),
    DOUBLES,
    allocates=True,
)
def cut(chances: Any, clusters: Any, rows: Any, groups: Any, centres: Any, halves: Any, gains: Any) -> None:
    """Cut each cluster across its longest axis, as some of its rows show it.

    `halves` (K, 2, d) get the two means, and `gains` the fall in inertia for each unit of weight. `chances`
    (1, any) are random numbers that start the power iteration.
    """
    (points, weights), (order, starts) = rows, groups
    tile = np.empty((_CUT_ROWS, points.shape[1]), np.float32)
    for k in range(clusters[0], clusters[1]):
        places = order[starts[k] : min(starts[k + 1], starts[k] + _CUT_ROWS)]
        n, gains[k] = len(places), 0.0
        along, sides, low, high = np.empty(n, np.float32), np.zeros((2, n), np.float32), 0.0, 0.0
        if n > 1:
            offsets = _offsets(points, places, centres[k], tile)
            for t in range(n):
                along[t] = chances[0, (k + t) % chances.shape[1]]
            for _ in range(_CUT_STEPS):
                largest = 1e-30
                for t in range(n):
                    largest = max(largest, abs(along[t]))
                for t in range(n):
                    along[t] *= weights[places[t]] / largest
                along = np.dot(offsets, np.dot(along, offsets))
            for t in range(n):
                sides[int(along[t] > 0), t] = weights[places[t]]
                low, high = low + sides[0, t], high + sides[1, t]
            np.dot(sides, offsets, halves[k])
        for j in range(points.shape[1]):
            first, second = (halves[k, 0, j] / low, halves[k, 1, j] / high) if low * high > 0 else (0.0, 0.0)
            halves[k, 0, j], halves[k, 1, j] = centres[k, j] + first, centres[k, j] + second
            gains[k] += (first - second) ** 2
        gains[k] *= low * high / (low + high + 1e-100) ** 2
