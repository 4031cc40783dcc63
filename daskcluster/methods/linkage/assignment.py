"""Extending cuts of a sample's tree to any rows.

A row that equals a leaf is in that leaf's cluster. Any other joins the nearest leaf's cluster, or, where the
linkage makes compact clusters, the one whose leaves have the nearest mean.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from daskcluster.engine.sampling import Sample
from daskcluster.kernels.distances import Metric
from daskcluster.kernels.moments import Moments
from daskcluster.methods.linkage.tree import cut

#: With more columns a k-d tree visits most leaves, and measuring them all is faster.
_MOST_KD_COLUMNS = 8
_PIVOTS = 256


@dataclass(frozen=True)
class Assignment:
    """The rule that labels rows, for one or more cuts."""

    metric: Metric
    leaves: np.ndarray  #: (m, d) distinct, in the order of their keys
    cuts: tuple[np.ndarray, ...]  #: (m,) the leaves' labels at each cut, from the fewest clusters to the most
    #: (clusters that have a leaf, d) at each cut; empty where rows follow the nearest leaf
    means: tuple[np.ndarray, ...]

    @staticmethod
    def of(
        sample: Sample, tree: np.ndarray, ks: Sequence[int], metric: Metric, by_mean: bool
    ) -> "Assignment":
        """Equal rows follow the first of them, so a cut between them leaves the last clusters empty."""
        _, firsts, copies = np.unique(_keys(sample.values), return_index=True, return_inverse=True)
        leaves, weights = sample.values[firsts], np.bincount(copies, sample.weights)
        order = np.lexsort(leaves.T[::-1])
        cuts = tuple(_number_clusters(cut(tree, k)[firsts], order) for k in ks)
        means = (Moments.by_label(leaves, weights, labels, labels.max() + 1).means for labels in cuts)
        return Assignment(metric, leaves, cuts, tuple(means) if by_mean else ())

    def labellings(self, block: np.ndarray) -> Iterator[np.ndarray]:
        """The (n,) labels of `block` at each cut. The search among the leaves is made once."""
        known, keys = _keys(self.leaves), _keys(block)
        leaf = np.minimum(np.searchsorted(known, keys), len(known) - 1)
        strangers = known[leaf] != keys
        others = block if strangers.all() else block[strangers]
        if len(others) and not self.means:
            leaf[strangers] = self._guide_leaf(others)
        for index, labels in enumerate(self.cuts):
            result = labels[leaf]
            if len(others) and self.means:
                result[strangers] = self.metric.nearest(others, self.means[index])[0]
            yield result

    def label(self, block: np.ndarray) -> np.ndarray:
        """The labels at the first cut."""
        return next(self.labellings(block))

    def _guide_leaf(self, block: np.ndarray) -> np.ndarray:
        """For each row, a leaf that is in the nearest leaf's cluster at every cut.

        A few leaves are tried first. By the triangle inequality, one will do if the row is less than
        halfway from it to any leaf of another cluster.
        """
        metric = self.metric
        if not metric.obeys_triangle(self.leaves).all():
            return self._nearest_leaf(block)
        # The distance is this power of one that obeys the inequality.
        power = 1.0 if metric.a is None or metric.a == np.inf else max(metric.a, 1.0) / metric.b
        pivots, labels = np.arange(0, len(self.leaves), -(-len(self.leaves) // _PIVOTS)), self.cuts[-1]
        gaps = metric.pairwise(self.leaves[pivots], self.leaves)
        margins = gaps.min(axis=1, where=labels[pivots, None] != labels, initial=np.inf)
        nearest, distances = metric.nearest(block, self.leaves[pivots])
        leaf, unsure = pivots[nearest], distances >= 0.499**power * margins[nearest]
        unsure |= ~metric.obeys_triangle(block)
        if unsure.any():
            leaf[unsure] = self._nearest_leaf(block[unsure])
        return leaf

    def _nearest_leaf(self, block: np.ndarray) -> np.ndarray:
        power = self.metric.minkowski_power
        if power is None or power < 1 or block.shape[1] > _MOST_KD_COLUMNS:
            return self.metric.nearest(block, self.leaves)[0]
        tree = KDTree(self.metric.embed(self.leaves), leafsize=32, balanced_tree=False)
        return tree.query(self.metric.embed(block), p=power)[1]


def _keys(rows: np.ndarray) -> np.ndarray:
    """Each row as one byte string. Adding zero gives −0 the bytes of 0, and all gaps get one NaN's."""
    values = np.add(rows, 0.0, dtype=np.float64, order="C")
    values[np.isnan(values)] = np.nan
    return values.view(f"S{8 * rows.shape[1]}").ravel()


def _number_clusters(nodes: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Number clusters by their first leaf in `order`, so that the order of the input renames none."""
    distinct, firsts = np.unique(nodes[order], return_index=True)
    return firsts.argsort().argsort()[np.searchsorted(distinct, nodes)]
