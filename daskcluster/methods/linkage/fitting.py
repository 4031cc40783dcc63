"""From all rows to scored cuts of one tree."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.statistics import Tally
from daskcluster.features.chunk import Chunk
from daskcluster.features.recoding import Recoding
from daskcluster.kernels.distances import Metric
from daskcluster.methods.kmedoids.eligibility import eligible
from daskcluster.methods.linkage.assignment import Assignment
from daskcluster.methods.linkage.memory import check_sample_fits
from daskcluster.methods.linkage.tree import build_tree, count_clusters
from daskcluster.methods.metric_scores import score_by_metric
from daskcluster.methods.partitions import AUDIT_ROWS, Outcome
from daskcluster.methods.sweep import Candidate

# One leaf with a gap can join two clusters, so a tree is choosier than K-medoids, which takes the best rows.
_FULLEST = 0.1


@dataclass(frozen=True)
class Settings:
    """What a fit needs, beside the rows and the values of K."""

    linkage: str
    metric: Metric
    by_mean: bool  #: whether other rows join the nearest mean, and not the nearest leaf
    height: float | None  #: where to cut when no K is given
    sample_size: int
    seed: int
    all_leaves: bool = False  #: whether a sample of all rows gives the tree even those with unusual gaps


@dataclass(frozen=True)
class Hierarchy:
    """A sample, its tree, and what all rows hold at one cut."""

    sample: Sample
    tree: np.ndarray
    tally: Tally


@dataclass(frozen=True)
class CutTallies:
    """The tally of the clusters at each cut."""

    cuts: tuple[Tally, ...]

    def merge(self, other: "CutTallies") -> "CutTallies":
        """The tallies of both sets of rows."""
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


def fit_linkage(rows: Rows, ks: Sequence[int], settings: Settings) -> list[Candidate]:
    """A candidate for each K, or one for the height. Their outcomes share one tree."""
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
        hierarchy, inertia = Hierarchy(sample, tree, tally), within_squares(tally, settings.metric.scale)
        # An empty cluster is shown at the first one.
        centres = np.where(tally.sizes[:, None] > 0, tally.means, tally.means[0])
        outcomes.append(Outcome(hierarchy, centres, tally.observed, inertia, labels, sizes=tally.sizes))
    return score_by_metric(outcomes, audit, settings.metric)


def within_squares(tally: Tally, scale: np.ndarray) -> float:
    """The summed squared distances from the rows' numbers to their clusters' means."""
    return float((np.maximum(tally.observed.scatter, 0) / scale**2).sum())
