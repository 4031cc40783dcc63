"""K-medoids as a method."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.medoids import Medoids, PrecomputedMedoids
from daskcluster.features.chunk import Recoding
from daskcluster.io.columns import default_names
from daskcluster.methods.context import FitContext, Grid
from daskcluster.methods.kmedoids.clara import MedoidSettings, fit_kmedoids, plan_sample
from daskcluster.methods.kmedoids.precomputed import UNDEFINED, check_matrix, fit_precomputed
from daskcluster.methods.lineage import Numbering
from daskcluster.methods.loop import Summarize
from daskcluster.methods.method import Predictor
from daskcluster.methods.metrics import compiled_metric
from daskcluster.methods.parameters import MedoidsParameters
from daskcluster.methods.partitioning import MetricMethod, previous_centres, sparse_rows_note
from daskcluster.methods.sweep import Candidate
from daskcluster.model.base import Model
from daskcluster.model.partitions import FittedMedoids, MedoidModel
from daskcluster.model.schema import Schema


def compiled_medoids(model: MedoidModel) -> Medoids | PrecomputedMedoids:
    if model.fitted.metric is None:
        return PrecomputedMedoids(model.fitted.medoid_indices)
    return Medoids(model.medoids, compiled_metric(model.fitted.metric))


def _nearest(medoids: Medoids | PrecomputedMedoids, rows: np.ndarray) -> np.ndarray:
    return medoids.classify(rows)[0]


class MedoidsMethod(MetricMethod):
    name, title = "kmedoids", "K-medoids"

    options: MedoidsParameters

    def check_options(self) -> None:
        super().check_options()
        if self.options.metric != "precomputed":
            return
        if self.options.transforms:
            raise DaskclusterError(
                'metric="precomputed" has no columns for `transforms`. Apply them before making the matrix.'
            )
        if self.options.standardize:
            raise DaskclusterError(
                'metric="precomputed" has no columns to standardize. Do that before computing the matrix.'
            )
        if self.options.sample_size != "auto":
            raise DaskclusterError('metric="precomputed" searches the whole matrix. Leave sample_size out.')

    def context(self, rows: Rows, grid: Grid) -> FitContext:
        if self.options.metric == "precomputed":
            check_matrix(rows)
            if grid.is_sweep and grid.criterion in UNDEFINED:
                raise DaskclusterError(
                    f'criterion={grid.criterion!r} needs coordinates, which metric="precomputed" does not '
                    'give. Use criterion="silhouette" or "knee".'
                )
        return super().context(rows, grid)

    def candidates(self, context: FitContext) -> list[Candidate]:
        rows, ks, asked = context.rows, context.grid.ks, self.options.sample_size
        if context.distance is None:
            return fit_precomputed(rows, ks, context.seed)
        size = plan_sample(rows, ks, None if isinstance(asked, str) else int(asked))
        settings = MedoidSettings(
            compiled_metric(context.distance), size, self.options.max_iter, context.seed
        )
        return fit_kmedoids(rows, ks, settings)

    def fitted(self, context: FitContext, best: Candidate, numbering: Numbering) -> FittedMedoids:
        chosen, schema, order = best.model.model, context.schema, numbering.order
        return FittedMedoids(
            **self.partition_fields(context, best, numbering),
            medoid_indices=chosen.row_numbers[order],
            medoid_codes=chosen.rows[order, len(schema.numeric) :] if schema.levels else None,
            n_iter=max(1, len(best.history) - 1),
        ).changed(metric=context.distance)

    def describe_clusters(self, best: Candidate) -> dict[str, Any]:
        chosen = best.model.model
        described = super().describe_clusters(best) | {"medoid_index": chosen.row_numbers}
        if self.options.metric == "precomputed":
            return described | {"variance": np.full(best.model.centres.shape, np.nan).tolist()}
        # In many columns a cluster's medoid jumps far from one sample to the next, so refits match by this.
        return described | {"mean": chosen.tally.means.tolist()}

    def remarks(self, context: FitContext, best: Candidate, ids: np.ndarray) -> list[str]:
        return super().remarks(context, best, ids) + sparse_rows_note(best.model.model.rows, "medoids")

    def previous_score(self, context: FitContext, best: Candidate) -> float:
        previous, distance = context.previous, context.distance
        assert isinstance(previous, MedoidModel)
        assert distance is not None
        # A level that these rows lack differs from all of theirs, so it is no gap.
        rows = Recoding.between(previous.schema, context.schema, unknown=-1)(previous.medoids)
        rows[:, : len(context.schema.numeric)] = previous_centres(context)
        if distance.name != "gower":
            rows = np.where(np.isnan(rows), context.rows.statistics.mean, rows)
        return context.rows.aggregate([Summarize(Medoids(rows, compiled_metric(distance)))])[0].inertia

    def predictor(self, model: MedoidModel) -> Predictor:
        medoids = compiled_medoids(model)
        return Predictor.of(model, positions=partial(_nearest, medoids), distances=medoids.distances)

    def row_distances(self, model: MedoidModel, sample: Sample) -> Callable[[slice], np.ndarray]:
        if model.fitted.metric is None:
            return lambda some: sample.values[:, sample.row_numbers[some]]
        return super().row_distances(model, sample)

    def as_input(self, model: Model, sample: Sample) -> tuple[np.ndarray, Schema]:
        if model.is_precomputed:
            return sample.values[:, sample.row_numbers], Schema(default_names(len(sample)), named=False)
        return super().as_input(model, sample)
