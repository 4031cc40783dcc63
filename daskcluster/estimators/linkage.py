"""The agglomerative clustering estimator."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import DaskclusterError
from daskcluster.estimators import metrics
from daskcluster.estimators.by_metric import MetricPartitioner, sparse_rows_note
from daskcluster.estimators.context import FitContext, Grid
from daskcluster.estimators.parameters import AMOUNT, COUNT, NONE, Rule, one_of, whole
from daskcluster.features.recoding import Recoding
from daskcluster.io.source import Source
from daskcluster.methods.linkage.cuts import (
    Assignment,
    LinkageSettings,
    MeasureCuts,
    fit_linkage,
    within_squares,
)
from daskcluster.methods.linkage.tree import LINKAGES, check_sample_fits
from daskcluster.methods.sweep import Candidate
from daskcluster.store.result import FitResult

_SAMPLE_SIZE = 10_000
_EUCLIDEAN = ({"name": "euclidean"}, {"name": "minkowski", "a": 2, "b": 2})


@dataclass(eq=False, repr=False)
class AgglomerativeClustering(MetricPartitioner):
    """Hierarchical clustering of a sample, extended to all rows. It is exact when the data fits the sample.

    A row of the sample is in the cluster that the tree gives it. With Ward, and with complete linkage of
    Euclidean distances, any other row joins the cluster whose sampled rows have the nearest mean.
    Otherwise it joins that of the nearest sampled row.

    Args:
        n_clusters: K, or None with `distance_threshold`.
        linkage: "ward", "single", "complete" or "average".
        metric: "euclidean", which Ward needs, "sqeuclidean", "manhattan", "chebyshev", "minkowski",
            "canberra", "cosine", "mahalanobis", or "gower", which takes levels and gaps too.
        metric_params: Minkowski's exponents `a` and `b`, or `p` for both; Mahalanobis's inverse
            covariance `VI`, by default that of all rows.
        distance_threshold: Cut the tree here: clusters this far apart, or farther, stay separate.
        sample_size: The most leaves of the tree. Its time and memory grow with the square.
        random_state: The seed of the sample.
        standardize: Measure distances between standardised rows. Gower's distance is the same either way.
        missing: What a row with a missing value does: "keep" uses the values that it has, "drop" leaves it
            out, and "raise" stops. Only metric="gower" can keep it, and by default does. Rows with unusual
            gaps then join the tree's clusters afterwards, unless "keep" is stated and the sample is all rows.
        categorical: The columns that hold levels, by name or pattern, or "auto". They need metric="gower".
        transforms: {column or pattern: "log", "asinh" or ("asinh", cofactor)}, or "auto". Fitted arrays are
            in the transformed units, and `summary` in the input's.

    Attributes:
        n_clusters_: The number of clusters at the cut.
        sample_indices_: (n,) the input's row number of each leaf, ascending.
        linkage_matrix_: (n − 1, 4) the sample's tree, in SciPy's form.
        children_: (n − 1, 2) the nodes of each merge. Merge i makes node n + i.
        distances_: (n − 1,) the height of each merge.
        cluster_centers_: (K, d) the means of all rows in each cluster, in the numeric columns.
        labels_: Each row's cluster: an array for input in memory, and a lazy Dask array for a path or a Dask
            collection. A loaded model has none.
        inertia_: The weighted sum of squared Euclidean distances to those means. With Gower's distance,
            each column is first divided by its range.
        history_: An empty table, as the fit does not iterate.
        cluster_ids_: (K,) each cluster's label, in the order of the fitted arrays. Only a refit leaves gaps.
        transforms_: The transform of each column that has one.
        sweep_: A table with a row of scores for each candidate.
        drift_: A table of how each cluster has changed since the previous model. Only a refit fills it.
        n_passes_: The passes over all rows, reading included.
        n_features_in_: d, the number of columns.
        feature_names_in_: (d,) the columns' names, if the input had any.

    References:
        - Ward (1963). Hierarchical grouping to optimize an objective function. Journal of the American
          Statistical Association 58(301).
        - Müllner (2011). Modern hierarchical, agglomerative clustering algorithms. arXiv:1109.2378.

    Examples:
        >>> import daskcluster as dc
        >>> model = dc.AgglomerativeClustering(2, linkage="single").fit([[0], [1], [3], [7]])
        >>> model.labels_
        array([0, 0, 0, 1])
        >>> model.distances_
        array([1., 2., 4.])
    """

    _method, _title = "linkage", "Hierarchical clustering"
    _reorders_labels = False
    _stored = ("n_clusters_", "cluster_centers_", "inertia_", "sample_indices_", "linkage_matrix_")
    _rows_kept = ("sample_rows",)
    _numeric_criteria = (*MetricPartitioner._numeric_criteria, "inertia", "knee")
    _rules: ClassVar[Mapping[str, Rule]] = {
        "n_clusters": COUNT | NONE,
        "linkage": one_of(LINKAGES),
        **metrics.RULES,
        "distance_threshold": AMOUNT | NONE,
        "sample_size": whole(1),
    }

    n_clusters_: int = field(init=False)
    sample_indices_: np.ndarray = field(init=False)
    linkage_matrix_: np.ndarray = field(init=False)

    n_clusters: int | None = 2
    _: KW_ONLY
    linkage: str = "ward"
    metric: str = "euclidean"
    metric_params: dict[str, Any] | None = None
    distance_threshold: float | None = None
    sample_size: int = _SAMPLE_SIZE
    random_state: Any = 0
    standardize: bool = False
    missing: str | None = None
    categorical: Any = None
    transforms: Any = None

    @property
    def children_(self) -> np.ndarray:
        """The two nodes of each merge. With n leaves, merge i makes node n + i."""
        return self.linkage_matrix_[:, :2].astype(np.intp)

    @property
    def distances_(self) -> np.ndarray:
        """The height of each merge."""
        return self.linkage_matrix_[:, 2]

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise DaskclusterError(
                "The tree is cut at a number of clusters or at a height, so exactly one of n_clusters (k) "
                f"and distance_threshold must be None, not {self.n_clusters} and {self.distance_threshold}."
            )
        distance = metrics.check_metric(self.metric, self.metric_params)
        if self.linkage == "ward" and distance not in _EUCLIDEAN:
            raise DaskclusterError(
                f"Ward linkage cannot use metric={self.metric!r}: it minimises sums of squares about means, "
                'which are Euclidean. Leave the metric out, or use linkage="average", "complete" or "single".'
            )

    def _admit(self, grid: Grid, source: Source, scheduler: Scheduler) -> None:
        super()._admit(grid, source, scheduler)
        # Where the rows are not yet counted, the default waits until they are.
        if source.length is not None:
            check_sample_fits(min(int(self.sample_size), source.length), self.linkage)
        elif self.sample_size > _SAMPLE_SIZE:
            check_sample_fits(int(self.sample_size), self.linkage)

    def _candidates(self, context: FitContext) -> list[Candidate]:
        metric = metrics.learn_metric(self.metric, self.metric_params, context.rows, context.schema.scaling)
        compact = self.linkage in ("ward", "complete")
        by_mean = compact and metrics.check_metric(self.metric, self.metric_params) in _EUCLIDEAN
        context.learnt.update(metric=metric, by_mean=by_mean)
        settings = LinkageSettings(
            linkage=self.linkage,
            metric=metrics.restore_metric(metric),
            by_mean=by_mean,
            height=self.distance_threshold,
            sample_size=int(self.sample_size),
            seed=context.seed,
            all_leaves=self.missing == "keep",
        )
        return fit_linkage(context.rows, context.grid.ks, settings)

    def _result_of(self, context: FitContext, candidates: list[Candidate]) -> FitResult:
        """A stated missing="keep" gives another tree than the default does, so it is not filled in."""
        result = super()._result_of(context, candidates)
        unstated = self.missing is None and self._takes_gaps()
        return replace(result, parameters=result.parameters | {"missing": None}) if unstated else result

    def _fitted(self, context: FitContext, best: Candidate, order: np.ndarray) -> dict[str, Any]:
        sample = best.model.model.sample
        return super()._fitted(context, best, order) | {
            "n_clusters": best.scores["k"],
            "linkage_matrix": best.model.model.tree,
            "sample_indices": sample.row_numbers,
            "sample_rows": sample.values,
            "sample_weights": sample.weights,
        }

    def _become(self, result: FitResult) -> Self:
        # JSON forgets the width of a tree with no merges.
        self.linkage_matrix_ = super()._become(result).linkage_matrix_.reshape(-1, 4)
        return self

    def _assignment(self) -> Assignment:
        fitted = self._result.fitted
        sample = Sample(
            np.asarray(fitted["sample_rows"]), np.asarray(fitted["sample_weights"]), self.sample_indices_
        )
        metric = metrics.restore_metric(fitted["metric"])
        return Assignment.of(sample, self.linkage_matrix_, [self.n_clusters_], metric, fitted["by_mean"])

    def _positions(self) -> Callable[[np.ndarray], np.ndarray]:
        return self._assignment().label

    def _previous_score(self, context: FitContext, best: Candidate) -> float:
        previous, metric = context.previous, metrics.restore_metric(context.learnt["metric"])
        takes_gaps = previous._result.fitted["metric"]["name"] == "gower"
        fillers = None if takes_gaps else context.rows.statistics.mean
        recoding = Recoding.between(context.schema, previous._result.schema, fillers=fillers)
        measure = MeasureCuts(previous._assignment(), (previous.n_clusters_,), metric.n_levels, recoding)
        return within_squares(context.rows.aggregate([measure])[0].cuts[0], metric.scale)

    def _remarks(self, context: FitContext, best: Candidate, ids: np.ndarray) -> list[str]:
        leaves, notes = best.model.model.sample.values, super()._remarks(context, best, ids)
        return notes + (sparse_rows_note(leaves, "sampled rows") if len(leaves) < context.rows.n_rows else [])
