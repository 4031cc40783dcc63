"""Agglomerative clustering as a method."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import DaskclusterError
from daskcluster.features.chunk import Recoding
from daskcluster.io.source import Source
from daskcluster.methods.context import FitContext, Grid
from daskcluster.methods.lineage import Numbering
from daskcluster.methods.linkage.cuts import (
    Assignment,
    LinkageSettings,
    MeasureCuts,
    fit_linkage,
    within_squares,
)
from daskcluster.methods.linkage.tree import check_sample_fits
from daskcluster.methods.method import Predictor
from daskcluster.methods.metrics import check_metric, compiled_metric
from daskcluster.methods.parameters import LinkageParameters
from daskcluster.methods.partitioning import MetricMethod, sparse_rows_note
from daskcluster.methods.sweep import Candidate
from daskcluster.model.partitions import FittedTree, TreeModel

_EUCLIDEAN = ({"name": "euclidean"}, {"name": "minkowski", "a": 2, "b": 2})


def _compiled_assignment(model: TreeModel) -> Assignment:
    fitted = model.fitted
    sample = Sample(fitted.sample_rows, fitted.sample_weights, fitted.sample_indices)
    return Assignment.of(
        sample, model.tree, [fitted.n_clusters], compiled_metric(fitted.metric), fitted.by_mean
    )


class LinkageMethod(MetricMethod):
    name, title = "linkage", "Hierarchical clustering"
    numeric_criteria = (*MetricMethod.numeric_criteria, "inertia", "knee")

    options: LinkageParameters

    def check_options(self) -> None:
        super().check_options()
        options = self.options
        if (options.n_clusters is None) == (options.distance_threshold is None):
            raise DaskclusterError(
                "The tree is cut at a number of clusters or at a height, so exactly one of n_clusters (k) "
                f"and distance_threshold must be None, not {options.n_clusters} and "
                f"{options.distance_threshold}."
            )
        if options.linkage == "ward" and not self._is_euclidean:
            raise DaskclusterError(
                f"Ward linkage cannot use metric={options.metric!r}: it minimises sums of squares about "
                'means, which are Euclidean. Leave the metric out, or use linkage="average", "complete" or '
                '"single".'
            )

    def admit(self, grid: Grid, source: Source, scheduler: Scheduler) -> None:
        super().admit(grid, source, scheduler)
        size = int(self.options.sample_size)
        # Where the rows are not yet counted, the default waits until they are.
        if source.length is not None:
            check_sample_fits(min(size, source.length), self.options.linkage)
        elif size > LinkageParameters.sample_size:
            check_sample_fits(size, self.options.linkage)

    def candidates(self, context: FitContext) -> list[Candidate]:
        assert context.distance is not None
        settings = LinkageSettings(
            linkage=self.options.linkage,
            metric=compiled_metric(context.distance),
            by_mean=self._by_mean,
            height=self.options.distance_threshold,
            sample_size=int(self.options.sample_size),
            seed=context.seed,
            all_leaves=self.options.missing == "keep",
        )
        return fit_linkage(context.rows, context.grid.ks, settings)

    def stored_parameters(self, context: FitContext) -> dict[str, Any]:
        # A stated missing="keep" gives another tree than the default does, so it is not filled in.
        return self.parameters if self.takes_gaps else super().stored_parameters(context)

    def fitted(self, context: FitContext, best: Candidate, numbering: Numbering) -> FittedTree:
        assert context.distance is not None
        sample = best.model.model.sample
        # The tree fixes the order of the positions, so the ids stay in that order.
        fields = self.partition_fields(context, best, numbering)
        fields["label_ids"] = numbering.ids
        return FittedTree(
            **fields,
            metric=context.distance,
            by_mean=self._by_mean,
            n_clusters=best.scores["k"],
            linkage_matrix=best.model.model.tree,
            sample_indices=sample.row_numbers,
            sample_rows=sample.values,
            sample_weights=sample.weights,
        )

    def remarks(self, context: FitContext, best: Candidate, ids: np.ndarray) -> list[str]:
        leaves, notes = best.model.model.sample.values, super().remarks(context, best, ids)
        return notes + (sparse_rows_note(leaves, "sampled rows") if len(leaves) < context.rows.n_rows else [])

    def previous_score(self, context: FitContext, best: Candidate) -> float:
        previous = context.previous
        assert isinstance(previous, TreeModel)
        assert context.distance is not None
        metric = compiled_metric(context.distance)
        fillers = None if previous.fitted.metric.name == "gower" else context.rows.statistics.mean
        recoding = Recoding.between(context.schema, previous.schema, fillers=fillers)
        assignment, ks = _compiled_assignment(previous), (previous.fitted.n_clusters,)
        [measured] = context.rows.aggregate([MeasureCuts(assignment, ks, metric.n_levels, recoding)])
        return within_squares(measured.cuts[0], metric.scale)

    def predictor(self, model: TreeModel) -> Predictor:
        return Predictor.of(model, positions=_compiled_assignment(model).label)

    @property
    def _is_euclidean(self) -> bool:
        return check_metric(self.options.metric, self.options.metric_params) in _EUCLIDEAN

    @property
    def _by_mean(self) -> bool:
        """Whether the clusters are so compact that a new row can join the nearest mean."""
        return self.options.linkage in ("ward", "complete") and self._is_euclidean
