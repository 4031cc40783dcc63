"""Exact and mini-batch K-means as methods."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.schema_learner import Features
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.centroids import Centroids
from daskcluster.kernels.moments import share
from daskcluster.methods.arguments import shaped
from daskcluster.methods.context import FitContext, Grid
from daskcluster.methods.kmeans.centre_search import (
    KMeansSettings,
    centroids_of,
    fit_kmeans,
    grow_centres,
    score_clusterings,
    search,
)
from daskcluster.methods.kmeans.minibatch import Learner, Schedule, learn, score_learners
from daskcluster.methods.kmeans.sparse_methods import SPARSE_METHODS
from daskcluster.methods.lineage import Numbering
from daskcluster.methods.loop import Summarize
from daskcluster.methods.method import Predictor
from daskcluster.methods.parameters import CentreParameters, KMeansParameters, MiniBatchParameters
from daskcluster.methods.partitioning import PartitionMethod, previous_centres
from daskcluster.methods.partitions import AUDIT_ROWS
from daskcluster.methods.samples import draw_samples
from daskcluster.methods.sweep import Candidate
from daskcluster.model.base import Model
from daskcluster.model.partitions import CentreModel, FittedCentres, FittedMiniBatch
from daskcluster.model.schema import Schema

# Mini-batch K-means gives its search for many centres this share of the effort that exact K-means does.
_HASTE = 0.5


def compiled_centroids(model: CentreModel) -> Centroids:
    return Centroids(model.fitted.cluster_centers, model.schema.scale, model.fitted.dtype, model.schema.unit)


class CentreMethod(PartitionMethod):
    options: CentreParameters

    @property
    def takes_gaps(self) -> bool:
        return self.options.metric != "cosine"

    def check_options(self) -> None:
        super().check_options()
        options = self.options
        if options.categorical is not None and np.size(options.categorical):
            raise DaskclusterError(
                f'{self.title} cannot take `categorical`, because levels have no mean. Use method="gmm", or '
                'method="kmedoids" or "linkage" with metric="gower".'
            )
        others = {
            "standardize": options.standardize,
            "transforms": options.transforms,
            'missing="keep"': options.missing == "keep",
        }
        if options.metric == "cosine" and (given := [name for name, value in others.items() if value]):
            raise DaskclusterError(
                f'metric="cosine" compares whole rows as they are, so it takes no {given[0]}. '
                'Leave that out, or use metric="euclidean".'
            )

    def features(self, grid: Grid) -> Features:
        return replace(super().features(grid), unit=self.options.metric == "cosine", takes_sparse=True)

    def fit(self, rows: Rows, grid: Grid) -> Model:
        if rows.schema.sparse:
            return SPARSE_METHODS[self.name](self.options).fit(rows, grid).amended(counted_all=True)
        return super().fit(rows, grid)

    def predictor(self, model: CentreModel) -> Predictor:
        centroids = compiled_centroids(model)
        return Predictor.of(model, positions=centroids.labels, distances=centroids.distances)

    def row_distances(self, model: CentreModel, sample: Sample) -> Callable[[slice], np.ndarray]:
        return lambda some: compiled_centroids(model).pairwise(sample.values, sample.values[some])

    def previous_score(self, context: FitContext, best: Candidate) -> float:
        centroids = best.model.model.centroids.at(previous_centres(context))
        return context.rows.aggregate([Summarize(centroids)])[0].inertia

    def _settings(self, context: FitContext, tol: float | None, max_iter: int) -> KMeansSettings:
        options, schema, init = self.options, context.schema, self.options.init
        if not isinstance(init, str):
            if context.grid.is_sweep:
                raise DaskclusterError("A start of your own fits one K. Leave `init` out of a sweep.")
            init = _encoded_start(init, context.grid.ks[0], schema)
        frame = Centroids(np.empty((0, len(schema.columns))), schema.scale, spherical=schema.unit)
        n_init, previous = (
            None if isinstance(options.n_init, str) else options.n_init,
            previous_centres(context),
        )
        return KMeansSettings(
            frame, init, n_init, tol, max_iter, context.seed, previous, float(options.effort)
        )


def _encoded_start(init: Any, k: int, schema: Schema) -> np.ndarray:
    """Return a start that is given in the input's units, transformed as the rows are."""
    centres = shaped("init", init, (k, len(schema.columns)), schema)
    for place, transform in schema.transforms.items():
        if transform.cofactor is None and (least := centres[:, place].min()) <= 0:
            raise DaskclusterError(
                f"init holds {least:.10g} in column {schema.columns[place]!r}, which has no logarithm. Give "
                "the start in the input's units, before any transform."
            )
        centres[:, place] = transform.apply(centres[:, place])
    return centres


def _coverage(best: Candidate, numbering: Numbering) -> np.ndarray | None:
    """Return the (K, d) share of each cluster's rows that have each column, or None without gaps."""
    if (counts := best.model.moments.counts).ndim == 1:
        return None
    coverage = share(counts, best.sizes[:, None])
    return coverage[numbering.order] if (coverage[best.sizes > 0] < 1 - 1e-12).any() else None


class KMeansMethod(CentreMethod):
    name, title = "kmeans", "K-means"

    options: KMeansParameters

    def candidates(self, context: FitContext) -> list[Candidate]:
        tol = None if isinstance(self.options.tol, str) else float(self.options.tol)
        settings = self._settings(context, tol, self.options.max_iter)
        clusterings = fit_kmeans(context.rows, context.grid.ks, settings)
        histories: list[list[dict[str, float]]] = [
            [{"iteration": index, "inertia": inertia} for index, inertia in enumerate(item.inertias)]
            for item in clusterings
        ]
        audit = context.rows.sample(AUDIT_ROWS, np.random.default_rng(context.seed))
        return score_clusterings(clusterings, histories, audit)

    def fitted(self, context: FitContext, best: Candidate, numbering: Numbering) -> FittedCentres:
        return FittedCentres(
            **self.partition_fields(context, best, numbering),
            dtype=best.model.model.centroids.dtype,
            n_iter=len(best.history) - 1,
            coverage=_coverage(best, numbering),
        )


class MiniBatchMethod(CentreMethod):
    name, title = "minibatch", "Mini-batch K-means"

    options: MiniBatchParameters

    def candidates(self, context: FitContext) -> list[Candidate]:
        rows, options, generator = context.rows, self.options, np.random.default_rng([context.seed, 1])
        schedule = Schedule(
            options.batch_size,
            options.max_iter,
            options.tol,
            options.max_no_improvement,
            options.reassignment_ratio,
            float(options.effort),
        )
        learnt = learn(rows, self.learners(context), schedule, generator)
        return score_learners(rows, learnt, rows.sample(AUDIT_ROWS, generator), schedule.effort)

    def learners(self, context: FitContext) -> list[Learner]:
        """Return the start for each K. One that was searched for has already learnt from its sample."""
        rows, ks, settings = context.rows, context.grid.ks, self._settings(context, None, 100)
        if not isinstance(init := settings.init, str):
            return [Learner(centroids_of(rows, init, settings), np.zeros(len(init)))]
        learners = {
            k: Learner(centroids_of(rows, item.centres, settings), item.counts, grown=True)
            for k, item in grow_centres(rows, ks, settings, self.options.init_size, _HASTE).items()
        }
        if few := [k for k in ks if k not in learners]:
            sizes = (self.n_start_rows(few[-1]),) * 3
            samples = draw_samples(rows, sizes, np.random.default_rng(context.seed), least=4 * few[-1])
            per_weight = len(samples.large) / samples.large.total_weight
            for k, found in zip(few, search(rows, samples, few, settings), strict=True):
                learners[k] = Learner(
                    centroids_of(rows, found.centroids.centres, settings),
                    found.partition.sizes * per_weight,
                    coverage=share(found.partition.observed, found.partition.sizes[:, None]),
                )
        return [learners[k] for k in ks]

    def fitted(self, context: FitContext, best: Candidate, numbering: Numbering) -> FittedMiniBatch:
        learner, n_steps = best.model.model, int(best.history[-1]["iteration"])
        return FittedMiniBatch(
            **self.partition_fields(context, best, numbering),
            dtype=learner.centroids.dtype,
            n_iter=self.n_epochs(n_steps, context.rows.n_rows),
            n_steps=n_steps,
            counts=learner.counts[numbering.order],
            error=learner.error,
            weight_scale=context.rows.weight_scale,
            coverage=_coverage(best, numbering),
        )

    def n_start_rows(self, k: int) -> int:
        return max(k, self.options.init_size or max(8192, 64 * k))

    def n_epochs(self, n_steps: int, n_rows: int) -> int:
        return min(self.options.max_iter, math.ceil(n_steps * self.options.batch_size / n_rows))
