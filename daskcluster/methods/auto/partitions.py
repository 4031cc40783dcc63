"""Arithmetic on partitions, each of which is an array of labels that count from zero."""

import numpy as np
from scipy.spatial.distance import squareform
from scipy.special import entr

from daskcluster.kernels.moments import grouping
from daskcluster.kernels.partition_kernel import count_shared_pairs
from daskcluster.methods.linkage.tree import tree_of_distances


def renumbered(labels: np.ndarray) -> np.ndarray:
    """Return the same partition with no unused label."""
    return (np.bincount(labels) > 0).cumsum()[labels] - 1


def entropy(labels: np.ndarray) -> float:
    """Return the entropy of the clusters' shares, in nats."""
    return float(entr(np.bincount(labels) / len(labels)).sum())


def crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the contingency table of two partitions."""
    shape = int(first.max()) + 1, int(second.max()) + 1
    return np.bincount(first.astype(np.intp) * shape[1] + second, minlength=shape[0] * shape[1]).reshape(
        shape
    )


def rand_indices(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (p, q) adjusted Rand indices of the partitions in `first` (p, n) and `second` (q, n)."""
    first, second = (np.ascontiguousarray(side, np.int16) for side in (first, second))
    both, n = np.empty((len(first), len(second))), first.shape[1]
    count_shared_pairs(first, second, both)
    ours, theirs = (
        np.array([(sizes * (sizes - 1) / 2).sum() for sizes in map(np.bincount, side)])
        for side in (first, second)
    )
    expected = np.outer(ours, theirs) / max(n * (n - 1) / 2, 1)
    room = np.add.outer(ours, theirs) / 2 - expected
    return np.divide(both - expected, room, out=np.ones(both.shape), where=room > 0)


def means_by_label(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the (K, d) means of the rows of `values` (n, d) that have each label."""
    sizes = np.bincount(labels)
    return grouping(labels, 1 / sizes[labels], len(sizes)) @ values


def squared_distances(points: np.ndarray) -> np.ndarray:
    """Return the (n, n) squared Euclidean distances, in float32."""
    squares, distances = (points**2).sum(axis=1), points @ points.T
    distances *= -2
    distances += squares
    distances += squares[:, None]
    return np.maximum(distances, 0, out=distances).astype(np.float32)


def ward_tree(squares: np.ndarray) -> np.ndarray:
    """Return Ward's tree of the rows that have these (n, n) squared distances."""
    condensed = np.sqrt(squareform(squares, checks=False), dtype=np.float64)
    return tree_of_distances(condensed, np.ones(len(squares)), ward=True)
