"""Comparing many partitions of the same rows, and the inner loop of Louvain's method."""

import numpy as np
from numba import types

from daskcluster.kernels.compiling import DOUBLES, kernel, reads, writes

# Louvain's sweeps usually settle within ten.
_MOST_SWEEPS = 30


@kernel(lambda label: (reads(2, label), types.int64, writes(1, types.int32), writes(2)), [np.int16])
def count_shared_pairs(
    first: np.ndarray, second: np.ndarray, width: int, table: np.ndarray, counts: np.ndarray
) -> None:
    """Fill `counts` (p, q) with the pairs of rows that two partitions both keep together.

    `first` (p, n) and `second` (q, n) hold a partition in each line, as labels from zero. `table` is zeros
    for a contingency table, with `width` entries for each label of `first`.
    """
    for a in range(len(first)):
        for b in range(len(second)):
            total = 0
            for i in range(first.shape[1]):
                cell = first[a, i] * width + second[b, i]
                total += table[cell]
                table[cell] += 1
            for i in range(first.shape[1]):
                table[first[a, i] * width + second[b, i]] = 0
            counts[a, b] = total


@kernel(lambda label: (reads(1, label), writes(2, label), writes(2, types.float32)), [np.int16])
def sum_disagreements(labels: np.ndarray, votes: np.ndarray, lines: np.ndarray, sums: np.ndarray) -> None:
    """Fill `sums` (n, n) with the `votes` (p,) of the partitions in `labels` (p, n) that part two rows.

    `lines` (n, p) is scratch space.
    """
    for i in range(len(lines)):
        for p in range(len(votes)):
            lines[i, p] = labels[p, i]
        for j in range(i + 1):
            total, first, second = np.int32(0), lines[i], lines[j]
            for p in range(len(votes)):
                total = np.int32(total + votes[p] * (first[p] != second[p]))
            sums[i, j] = sums[j, i] = total


@kernel(
    lambda _: (reads(1, types.int64),) * 3 + (reads(1), types.float64, writes(1, types.int64)),
    DOUBLES,
    allocates=True,
)
def move_nodes(
    degrees: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    penalty: float,
    labels: np.ndarray,
) -> None:
    """Move each node, in `order`, to the neighbouring community that raises the modularity most.

    `degrees` is (n, 1), the graph is in compressed rows, and `penalty` is the resolution over its weight.
    """
    totals, links = np.zeros(len(labels)), np.zeros(len(labels))
    for node in range(len(labels)):
        totals[labels[node]] += degrees[node, 0]
    for _ in range(_MOST_SWEEPS):
        n_moved = 0
        for node in order:
            own, degree = labels[node], degrees[node, 0]
            for edge in range(starts[node], starts[node + 1]):
                if targets[edge] != node:
                    links[labels[targets[edge]]] += weights[edge]
            totals[own] -= degree
            best, gain = own, links[own] - penalty * degree * totals[own]
            for edge in range(starts[node], starts[node + 1]):
                other = labels[targets[edge]]
                offered = links[other] - penalty * degree * totals[other]
                if offered > gain + 1e-9:
                    best, gain = other, offered
            for edge in range(starts[node], starts[node + 1]):
                links[labels[targets[edge]]] = 0
            totals[best] += degree
            labels[node] = best
            n_moved += best != own
        if n_moved == 0:
            break
