"""What the methods that put each row in exactly one cluster share: K-means, K-medoids and linkage."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.errors import DaskclusterError
from daskcluster.methods.context import FitContext, Grid
from daskcluster.methods.lineage import Numbering
from daskcluster.methods.method import Method
from daskcluster.methods.metrics import check_metric, compiled_metric, learn_distance
from daskcluster.methods.parameters import MetricParameters
from daskcluster.methods.sweep import Candidate

_UNIT_FREE_METRICS = ("mahalanobis", "canberra", "gower", "precomputed")


class PartitionMethod(Method):
    """A method whose candidates come from `score_partitions`."""

    criteria = ("bic", "aic", "silhouette", "calinski_harabasz", "davies_bouldin", "inertia", "knee")
    knee_of = objective = "inertia"

    def describe_clusters(self, best: Candidate) -> dict[str, Any]:
        variances = np.maximum(best.model.moments.covariances, 0)
        return {"centre": best.model.centres.tolist(), "variance": variances.tolist()}

    def partition_fields(self, context: FitContext, best: Candidate, numbering: Numbering) -> dict[str, Any]:
        """Return the fields of `FittedPartition`. As in scikit-learn, inertia uses the weights as given."""
        inertia = best.scores["inertia"] / context.rows.weight_scale
        return numbering.fields() | {
            "cluster_centers": best.model.centres[numbering.order],
            "inertia": inertia,
        }

    def remarks(self, context: FitContext, best: Candidate, ids: np.ndarray) -> list[str]:
        k, n_used, notes = len(ids), int((best.sizes > 0).sum()), []
        if n_used < k:
            notes.append(
                f"Only {n_used} of {k} clusters have rows. The data has too few distinct rows, or the fit "
                "stopped early. Lower K."
            )
        unit_free = self.options.standardize or self.parameters["metric"] in _UNIT_FREE_METRICS
        # With few more rows than clusters, the spreads differ that much by chance.
        if (
            unit_free
            or context.schema.unit
            or context.schema.sparse
            or k == 1
            or context.rows.n_rows < k + 10
        ):
            return notes
        # A column that is wide only because its clusters lie apart swamps nothing.
        within = np.average(np.maximum(best.model.moments.covariances, 0), 0, best.sizes)
        widest, others = within.argmax(), np.delete(within, within.argmax()).sum()
        if 0 < 100 * others < within[widest]:
            notes.append(
                f"The column {context.schema.columns[widest]!r} swamps the distances: within clusters it "
                f"spreads {np.sqrt(within[widest] / others):,.0f} times as far as all the others together. "
                "If its unit differs from theirs, set standardize=True."
            )
        return notes


def previous_centres(context: FitContext) -> np.ndarray | None:
    """Return the previous model's centres in this fit's columns, at the present value of constant ones."""
    previous: Any = context.previous
    if previous is None:
        return None
    places = previous.schema.places_of(context.schema)[: len(context.schema.numeric)]
    return np.where(
        np.isnan(context.constants), previous.fitted.cluster_centers[:, places], context.constants
    )


class MetricMethod(PartitionMethod):
    """A method that takes any distance, and with Gower's also levels and gaps."""

    #: the criteria that cannot judge a table without numeric columns
    numeric_criteria: ClassVar[tuple[str, ...]] = ("calinski_harabasz", "davies_bouldin")

    options: MetricParameters

    @property
    def takes_gaps(self) -> bool:
        return self.options.metric == "gower"

    @property
    def fixes_columns(self) -> bool:
        return self.options.metric == "precomputed" or "VI" in (self.options.metric_params or ())

    def check_options(self) -> None:
        super().check_options()
        metric, categorical = self.options.metric, self.options.categorical
        check_metric(metric, self.options.metric_params)
        if metric == "gower":
            return
        if categorical is not None and (np.ndim(categorical) == 0 or len(categorical)):
            raise DaskclusterError(
                f'metric={metric!r} cannot compare levels. Use metric="gower", or leave `categorical` out.'
            )
        if self.options.missing == "keep":
            raise DaskclusterError(
                f'metric={metric!r} cannot measure rows with gaps, as missing="keep" needs. Use '
                'metric="gower", or missing="drop".'
            )

    def context(self, rows: Rows, grid: Grid) -> FitContext:
        if grid.is_sweep and not rows.schema.numeric and grid.criterion in self.numeric_criteria:
            raise DaskclusterError(
                f"criterion={grid.criterion!r} needs numeric columns, and all of these are categorical. "
                'Use criterion="bic" or "silhouette".'
            )
        context, options = super().context(rows, grid), self.options
        if options.metric == "precomputed":
            return context
        distance = learn_distance(options.metric, options.metric_params, rows, context.schema.scaling)
        return replace(context, distance=distance)

    def describe_clusters(self, best: Candidate) -> dict[str, Any]:
        centres, tally, described = (
            best.model.centres,
            best.model.model.tally,
            super().describe_clusters(best),
        )
        if (gaps := np.isnan(centres)).any():
            described["centre"] = np.where(gaps, tally.means, centres).tolist()
        return described | ({"shares": tally.shares.tolist()} if tally.levels else {})

    def row_distances(self, model: Any, sample: Sample) -> Callable[[slice], np.ndarray]:
        metric = compiled_metric(model.fitted.metric)
        return lambda some: metric.pairwise(sample.values, sample.values[some])


def sparse_rows_note(rows: np.ndarray, kind: str) -> list[str]:
    """Return a warning if rows that others are assigned to have so few values that they are near most."""
    if not (n_sparse := int((2 * np.isnan(rows).sum(axis=1) > rows.shape[1]).sum())):
        return []
    return [
        f"Most columns are missing in {n_sparse:,} of the {len(rows):,} {kind}. Gower's distance compares "
        "only the columns that two rows share, so those draw in rows that are alike in nothing else. Leave "
        'out the emptiest rows or columns, or use method="gmm".'
    ]
