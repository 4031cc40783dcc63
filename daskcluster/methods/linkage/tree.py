"""Building the tree of a sample, and cutting it. A tree is SciPy's linkage matrix."""

import math

import numpy as np

from daskcluster.engine.memory import USABLE_SHARE, process_limit
from daskcluster.engine.sampling import Sample
from daskcluster.errors import DaskclusterError
from daskcluster.kernels.dissimilarity_kernel import merge_all
from daskcluster.kernels.distances import Metric

LINKAGES = ("single", "complete", "average", "ward")

_SLICE = 128
# Relative to the heaviest leaf. Products of such weights and squared distances stay in range.
_LEAST_WEIGHT = 1e-100
#: For each pair of rows: a distance, and the copy of it or the finiteness flag that SciPy makes.
_PAIR_BYTES = {"single": 9, "complete": 16, "average": 8, "ward": 8}


def build_tree(sample: Sample, linkage: str, metric: Metric) -> np.ndarray:
    """Return the (n − 1, 4) merges of the sample's rows, in which weight 3 acts as three copies."""
    if len(sample) == 1:
        return np.empty((0, 4))
    distances = _condensed(sample.values, metric)
    if linkage in ("single", "complete"):
        # Copies of a row change no least or greatest distance.
        # SciPy's clustering is slow to import, and the automatic fit uses only the kernel.
        from scipy.cluster import hierarchy

        return hierarchy.linkage(distances, linkage)
    return tree_of_distances(distances, sample.weights, linkage == "ward")


def tree_of_distances(distances: np.ndarray, weights: np.ndarray, ward: bool) -> np.ndarray:
    """Return Ward's or the average linkage of weighted leaves. It overwrites the condensed `distances`."""
    unit = weights.max()
    pairs, heights = np.empty((len(weights) - 1, 2), np.int64), np.empty(len(weights) - 1)
    merge_all(np.maximum(weights / unit, _LEAST_WEIGHT)[:, None], distances, ward, pairs, heights)
    return _number_merges(pairs, heights * np.sqrt(unit) if ward else heights)


def count_clusters(tree: np.ndarray, height: float) -> int:
    """Count the clusters that remain after the merges that are strictly below `height`."""
    return 1 + int((tree[:, 2] >= height).sum())


def _condensed(values: np.ndarray, metric: Metric) -> np.ndarray:
    n = len(values)
    distances, filled = np.empty(n * (n - 1) // 2), 0
    for start in range(0, n - 1, _SLICE):
        band = metric.pairwise(values[start : start + _SLICE], values[start:])
        if not np.isfinite(band).all():
            raise DaskclusterError(
                "The distance between some rows overflows. Rescale the columns, or set standardize=True."
            )
        for offset, line in enumerate(band):
            later = line[offset + 1 :]
            distances[filled : filled + len(later)] = later
            filled += len(later)
    return distances


def _number_merges(pairs: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Sort merges that name leaves by height, and make them name nodes."""
    n = len(pairs) + 1
    order = np.argsort(heights, kind="stable")
    parents, counts = list(range(2 * n - 1)), [1] * n

    def top(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    tree = np.empty((n - 1, 4))
    for step, (pair, height) in enumerate(zip(pairs[order].tolist(), heights[order], strict=True)):
        left, right = sorted(map(top, pair))
        parents[left] = parents[right] = n + step
        counts.append(counts[left] + counts[right])
        tree[step] = left, right, height, counts[-1]
    return tree


def check_sample_fits(n_rows: int, linkage: str) -> None:
    """Refuse a sample whose distances would not fit in memory, and name the largest that would."""
    limit = process_limit()
    usable = int(USABLE_SHARE * limit)
    most = (1 + math.isqrt(1 + 8 * (usable // _PAIR_BYTES[linkage]))) // 2
    if n_rows > most:
        needed = _PAIR_BYTES[linkage] * math.comb(n_rows, 2)
        raise DaskclusterError(
            f"A sample of {n_rows:,} rows needs {needed / 1e9:,.2f} GB of memory for {linkage} linkage, and "
            f"{usable / 1e9:,.2f} GB of this process's {limit / 1e9:,.2f} GB is usable. "
            f"Set sample_size={most} or less; all other rows still get labels."
        )
