"""Cutting a sample's tree, extending the cuts to all rows, and scoring them.

A row that equals a leaf is in that leaf's cluster. Any other joins the nearest leaf's cluster, or, where the
linkage makes compact clusters, the one whose leaves have the nearest mean.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.statistics import Tally
from daskcluster.features.chunk import Chunk, Recoding
from daskcluster.kernels.distances import Metric
from daskcluster.kernels.moments import Moments
from daskcluster.methods.kmedoids.pam import eligible
from daskcluster.methods.linkage.tree import build_tree, check_sample_fits, count_clusters
from daskcluster.methods.partitions import AUDIT_ROWS, Outcome, score_by_metric
from daskcluster.methods.sweep import Candidate
from daskcluster.model.partitions import Leaves

#: With more columns a k-d tree visits most leaves, and measuring them all is faster.
_MOST_KD_COLUMNS = 8
_PIVOTS = 256
# One leaf with a gap can join two clusters, so a tree is choosier than K-medoids, which takes the best rows.
_FULLEST = 0.1


@dataclass(frozen=True)
class Assignment:
    """The rule that labels rows, for one or more cuts."""

    metric: Metric
    leaves: Leaves
    cuts: tuple[np.ndarray, ...]  #: (m,) the leaves' labels at each cut, from the fewest clusters to the most
    #: (clusters that have a leaf, d) at each cut; empty where rows follow the nearest leaf
    means: tuple[np.ndarray, ...]

    @staticmethod
    def of(
        sample: Sample, tree: np.ndarray, ks: Sequence[int], metric: Metric, by_mean: bool
    ) -> "Assignment":
        """Cut the tree at each K. Equal rows stay together, so a cut between them leaves clusters empty."""
        leaves = Leaves.of(sample.values, sample.weights)
        cuts = tuple(leaves.labels(tree, k) for k in ks)
        means = (Moments.by_label(leaves.rows, leaves.weights, cut, cut.max() + 1).means for cut in cuts)
        return Assignment(metric, leaves, cuts, tuple(means) if by_mean else ())

    def labellings(self, block: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the (n,) labels of `block` at each cut. The search among the leaves is made once."""
        leaf = self.leaves.find(block)
        strangers = leaf < 0
        others = block if strangers.all() else block[strangers]
        if len(others) and not self.means:
            leaf[strangers] = self._leaf_of_nearest_cluster(others)
        for index, labels in enumerate(self.cuts):
            result = labels[leaf]
            if len(others) and self.means:
                result[strangers] = self.metric.nearest(others, self.means[index])[0]
            yield result

    def label(self, block: np.ndarray) -> np.ndarray:
        """Return the labels at the first cut."""
        return next(self.labellings(block))

    def _leaf_of_nearest_cluster(self, block: np.ndarray) -> np.ndarray:
        """Return, for each row, a leaf that is in the nearest leaf's cluster at every cut.

        A few leaves are tried first. By the triangle inequality, one will do if the row is less than
        halfway from it to any leaf of another cluster.
        """
        metric = self.metric
        if not metric.obeys_triangle(self.leaves.rows).all():
            return self._nearest_leaf(block)
        # The distance is this power of one that obeys the inequality.
        power = 1.0 if metric.a is None or metric.a == np.inf else max(metric.a, 1.0) / metric.b
        pivots, labels = (
            np.arange(0, len(self.leaves.rows), -(-len(self.leaves.rows) // _PIVOTS)),
            self.cuts[-1],
        )
        gaps = metric.pairwise(self.leaves.rows[pivots], self.leaves.rows)
        margins = gaps.min(axis=1, where=labels[pivots, None] != labels, initial=np.inf)
        nearest, distances = metric.nearest(block, self.leaves.rows[pivots])
        leaf, unsure = pivots[nearest], distances >= 0.499**power * margins[nearest]
        unsure |= ~metric.obeys_triangle(block)
        if unsure.any():
            leaf[unsure] = self._nearest_leaf(block[unsure])
        return leaf

    def _nearest_leaf(self, block: np.ndarray) -> np.ndarray:
        power = self.metric.minkowski_power
        if power is None or power < 1 or block.shape[1] > _MOST_KD_COLUMNS:
            return self.metric.nearest(block, self.leaves.rows)[0]
        # This is slow to import, and every job imports every method.
        from scipy.spatial import KDTree

        tree = KDTree(self.metric.embed(self.leaves.rows), leafsize=32, balanced_tree=False)
        return tree.query(self.metric.embed(block), p=power)[1]


@dataclass(frozen=True)
class LinkageSettings:
    """The settings of a hierarchical fit, beside the values of K."""

    linkage: str
    metric: Metric
    by_mean: bool  #: whether other rows join the nearest mean, and not the nearest leaf
    height: float | None  #: where to cut when no K is given
    sample_size: int
    seed: int
    all_leaves: bool = False  #: whether a sample of all rows gives the tree even those with unusual gaps


@dataclass(frozen=True)
class TreeCut:
    """A sample, its tree, and what all rows hold at one cut."""

    sample: Sample
    tree: np.ndarray
    tally: Tally


@dataclass(frozen=True)
class CutTallies:
    """The tally of the clusters at each cut."""

    cuts: tuple[Tally, ...]

    def merge(self, other: "CutTallies") -> "CutTallies":
        return CutTallies(tuple(map(Tally.merge, self.cuts, other.cuts)))


@dataclass(frozen=True)
class MeasureCuts:
    """The aggregation that scores every K in one pass."""

    assignment: Assignment
    ks: tuple[int, ...]
    n_levels: tuple[int, ...]  #: of the rows' categorical columns
    recoding: Recoding | None = None  #: to the assignment's schema, if that is another fit's

    def __call__(self, chunk: Chunk) -> CutTallies:
        block = self.recoding(chunk.values) if self.recoding else chunk.values
        cuts = zip(self.assignment.labellings(block), self.ks, strict=True)
        return CutTallies(tuple(Tally.of(chunk.values, chunk.weights, *item, self.n_levels) for item in cuts))


def fit_linkage(rows: Rows, ks: Sequence[int], settings: LinkageSettings) -> list[Candidate]:
    """Return a candidate for each K, or one for the height. Their outcomes share one tree."""
    check_sample_fits(min(rows.n_rows, settings.sample_size), settings.linkage)
    generator = np.random.default_rng(settings.seed)
    sample = rows.sample(settings.sample_size, generator)
    if ks and len(sample) < max(ks):
        raise DaskclusterError(
            f"The sample has {len(sample):,} rows, fewer than K={max(ks)}, with "
            f"sample_size={settings.sample_size}. Heavy rows are drawn repeatedly, but count once here. "
            "Raise sample_size or lower K."
        )
    rows.report("building the tree", 0, 1)
    if rows.statistics.n_incomplete and not (settings.all_leaves and len(sample) == rows.n_rows):
        sample = sample.take(eligible(sample, settings.metric, max(ks, default=1), _FULLEST))
    tree = build_tree(sample, settings.linkage, settings.metric)
    if settings.height is not None:
        ks = [count_clusters(tree, settings.height)]
    assignment = Assignment.of(sample, tree, ks, settings.metric, settings.by_mean)
    rows.report("assigning all rows", 0, 1)
    [measured] = rows.aggregate([MeasureCuts(assignment, tuple(ks), settings.metric.n_levels)])
    rows.report("assigning all rows", 1, 1)
    audit, outcomes = rows.sample(AUDIT_ROWS, generator), []
    for tally, labels in zip(measured.cuts, assignment.labellings(audit.values), strict=True):
        model, inertia = TreeCut(sample, tree, tally), within_squares(tally, settings.metric.scale)
        # An empty cluster is shown at the first one.
        centres = np.where(tally.sizes[:, None] > 0, tally.means, tally.means[0])
        outcomes.append(Outcome(model, centres, tally.observed, inertia, labels, sizes=tally.sizes))
    return score_by_metric(outcomes, audit, settings.metric)


def within_squares(tally: Tally, scale: np.ndarray) -> float:
    """Sum the squared distances from the rows' scaled numbers to their clusters' means."""
    return float((np.maximum(tally.observed.scatter, 0) / scale**2).sum())
