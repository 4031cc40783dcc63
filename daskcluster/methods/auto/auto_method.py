"""The automatic fit as a method, and the cuts of its models."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.engine.schema_learner import Features
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.extended import extend_moments
from daskcluster.estimation.family import Family
from daskcluster.estimation.hierarchy import Clustered, Hierarchy
from daskcluster.estimation.mixed import normalised
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.io.columns import Everything
from daskcluster.kernels.criteria import nan_euclidean
from daskcluster.kernels.moments import diagonals
from daskcluster.methods.arguments import plain
from daskcluster.methods.auto.anonymity import anonymous
from daskcluster.methods.auto.carrier import Shape
from daskcluster.methods.auto.explanations import NO_CLUSTERS, SLICES, choices
from daskcluster.methods.auto.guided import with_known_classes
from daskcluster.methods.auto.pipeline import AutoClustering, AutoSettings, Previous, fit_clusters
from daskcluster.methods.auto.topic_pipeline import SPHERES, fit_topics
from daskcluster.methods.context import FitContext, Grid
from daskcluster.methods.lineage import Numbering
from daskcluster.methods.method import Predictor, components_table
from daskcluster.methods.mixture.cells import LEAST_ROWS
from daskcluster.methods.mixture.elliptical_methods import (
    LOW_RANK,
    GaussianMethod,
    StudentMethod,
    column_options,
    extended,
)
from daskcluster.methods.mixture.mixture_methods import DensityMethod
from daskcluster.methods.options import defaults_of
from daskcluster.methods.parameters import AutoParameters, GaussianParameters, StudentParameters
from daskcluster.methods.sweep import Candidate
from daskcluster.model.automatic import AutoModel, ComponentRows, FittedAuto, StoredMixture
from daskcluster.model.base import Model
from daskcluster.model.classes import ClassRule
from daskcluster.model.schema import Schema

#: A refit starts from a previous model only if these options are the same.
_SHAPE_OPTIONS = ("covariance_type", "rank", "prior", "degrees_of_freedom", "noise")
#: With any of these options, the columns are taken for a table's, and never for an embedding.
_TABLE_OPTIONS = (*_SHAPE_OPTIONS, "standardize", "categorical", "transforms")
#: The most clusters that can be asked for.
MOST_CLUSTERS = 1000


@dataclass(frozen=True)
class _Found:
    """The model of the automatic fit's only candidate."""

    clustering: AutoClustering
    parts: ComponentRows
    groups: np.ndarray  #: each component's cluster, numbered from the largest


class AutoMethod(DensityMethod):
    name, title = "auto", "Automatic mixture"
    variant, all_variants = "covariance_type", GaussianMethod.all_variants
    criteria: ClassVar[tuple[str, ...]] = ("bic",)
    finds_k, n_refits, least_described = True, 10, LEAST_ROWS

    options: AutoParameters

    def check_grid(self, grid: Grid) -> None:
        GaussianMethod(GaussianParameters(rank=self.options.rank)).check_grid(grid)
        if max(grid.ks, default=1) > MOST_CLUSTERS:
            raise DaskclusterError(
                f"The automatic fit takes up to {MOST_CLUSTERS:,} clusters, and k={max(grid.ks):,}. "
                'For more, use method="kmeans".'
            )
        if self.options.metric != "auto" and (stated := self._stated_table_options()):
            raise DaskclusterError(
                f"metric={self.options.metric!r} compares whole rows as they are, so it takes no "
                f"{stated[0]}. Leave one of the two out."
            )

    def n_statistics(self, grid: Grid, n_columns: int) -> int:
        return max(grid.ks, default=1) * n_columns * min(n_columns, 100)

    def features(self, grid: Grid) -> Features:
        given = self.options.categorical
        stated = None if isinstance(given, str) and given == "auto" else given
        earlier = grid.previous if isinstance(grid.previous, AutoModel) else None
        features = super().features(replace(grid, previous=earlier))
        return replace(
            features,
            categorical=Everything(stated),
            previous=earlier.schema if earlier else None,
            embedding_metric=None if self._stated_table_options() else self.options.metric,
        )

    def _stated_table_options(self) -> list[str]:
        """Return the options that are given though only the fit of a table has a use for them."""
        defaults, given = defaults_of(AutoParameters), self.parameters
        return [name for name in _TABLE_OPTIONS if plain(given[name]) not in (defaults[name], None, {}, [])]

    def starts_from(self, previous: Model) -> bool:
        alike = (self.parameters[name] == previous.parameters[name] for name in _SHAPE_OPTIONS)
        return super().starts_from(previous) and all(alike)

    def winner(self, scores: dict[str, Any]) -> dict[str, Any]:
        return (
            {"n_clusters": scores["k"]} if self.options.covariance_type == "auto" else super().winner(scores)
        )

    def candidates(self, context: FitContext) -> list[Candidate]:
        names = tuple(name for name in context.grid.variants if name != "auto")
        shape = Shape(names[0] if names else "full", False, self.options.degrees_of_freedom is not None)
        if context.schema.embedding:
            clustering, redundancy = self._topics(context), None
        else:
            with self._carrier(shape, context.schema).in_free_columns(context, False) as (narrow, redundancy):
                clustering = self._clustering(narrow, names)
        mixture, statistics = extended(clustering.candidate, redundancy), clustering.statistics
        if redundancy is not None:
            statistics = replace(statistics, moments=extend_moments(redundancy, statistics.moments))
        jacobian = context.rows.statistics.log_jacobian
        clustering = replace(clustering, candidate=mixture.with_jacobian(jacobian), statistics=statistics)
        parts, k = component_rows(statistics, context.schema), clustering.hierarchy.n_clusters
        scores = mixture.scores | {"k": k, "n_components": mixture.scores["k"]}
        del scores["degenerate"]
        # Known classes come first, in their own order.
        groups = (
            clustering.nesting.levels[0]
            if clustering.guidance
            else parts.by_size(clustering.hierarchy.cut(k))
        )
        mixture = replace(mixture, classes=clustering.guidance.classes if clustering.guidance else None)
        found = _Found(clustering, parts, groups)
        return [replace(mixture, model=found, scores=scores, sizes=np.bincount(groups, parts.sizes))]

    def describe_clusters(self, best: Candidate) -> dict[str, Any]:
        return best.model.parts.describe(best.model.groups)

    def fitted(self, context: FitContext, best: Candidate, numbering: Numbering) -> FittedAuto:
        found: _Found = best.model
        clustering, n_components = found.clustering, len(found.groups)
        carrier, candidate = self._carrier(clustering.shape, context.schema), clustering.candidate
        mixture = StoredMixture(
            method=carrier.name,
            parameters=carrier.stored_parameters(context)
            | {"n_components": n_components, "random_state": context.seed},
            fitted=carrier.fitted(context, candidate, Numbering.fresh(n_components)),
            scores=candidate.scores | {"criterion": "bic"},
        )
        groups = np.argsort(numbering.order)[found.groups]
        return FittedAuto(
            **numbering.fields(),
            **by_cluster(found.parts, groups, np.sort(numbering.ids), mixture),
            noise_weight=mixture.fitted.noise_weight,
            mixture=mixture,
            merges=clustering.hierarchy.merges,
            parts=found.parts,
            resolutions=clustering.nesting.stored(),
            choices=choices(context, clustering, self.parameters).to_dict("list"),
            left_out=dict(context.rows.source.left_out),
            converged=best.scores["converged"],
            n_iter=best.scores["n_iter"],
        )

    def other_tables(self, context: FitContext, best: Candidate, others: list[Candidate]) -> dict[str, Any]:
        clustering = best.model.clustering
        mixture = clustering.candidate
        described = self._carrier(clustering.shape, context.schema).describe_clusters(mixture)
        return {"mixture": components_table(mixture.sizes, mixture.noise, described, context.schema)}

    def remarks(self, context: FitContext, best: Candidate, ids: np.ndarray) -> list[str]:
        if best.model.clustering.evidence.n_found > 1 or best.classes is not None:
            return []
        if len(ids) > 1:
            return [SLICES]
        return [] if context.grid.ks else [NO_CLUSTERS]

    def mixture(self, model: AutoModel) -> Mixture:
        return carrier_of(model).mixture(model.mixture)

    def fitted_family(self, model: AutoModel) -> Family:
        return carrier_of(model).fitted_family(model.mixture)

    def predictor(self, model: AutoModel) -> Predictor:
        if spheres := model.spheres:
            return Predictor.of(
                model,
                positions=spheres.positions,
                probabilities=spheres.probabilities,
                log_densities=spheres.log_densities,
            )
        clustered = Clustered(self.mixture(model), model.groups)
        return Predictor.of(
            model,
            positions=clustered.labels,
            probabilities=clustered.posteriors,
            log_densities=clustered.mixture.log_density,
        )

    def row_distances(self, model: Model, sample: Sample) -> Callable[[slice], np.ndarray]:
        if not model.schema.embedding:
            return super().row_distances(model, sample)
        return lambda some: nan_euclidean(model.schema.scale, sample.values, sample.values[some])

    def draw(self, model: AutoModel, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        rows, components = super().draw(model, n, generator)
        places = np.append(model.groups, -1)[components]
        order = np.lexsort((places, places < 0))
        return rows[order], places[order]

    def _carrier(self, shape: Shape, schema: Schema) -> GaussianMethod:
        """Return the method of the mixture that carries the clusters to all rows."""
        settings = {
            name: self.parameters[name] for name in ("noise", "random_state", "standardize", "missing")
        }
        settings |= {"covariance_type": shape.covariance_type, "prior": shape.prior, **column_options(schema)}
        settings["rank"] = self.options.rank if shape.covariance_type == LOW_RANK else None
        if shape.student:
            return StudentMethod(
                StudentParameters(degrees_of_freedom=self.options.degrees_of_freedom, **settings)
            )
        return GaussianMethod(GaussianParameters(**settings))

    def _topics(self, context: FitContext) -> AutoClustering:
        schema, previous = context.schema, None
        if isinstance(earlier := context.previous, AutoModel) and earlier.spheres:
            previous = replace(
                earlier.spheres, means=earlier.spheres.means[:, earlier.schema.places_of(schema)]
            )
        family = self._carrier(SPHERES, schema).family(SPHERES.covariance_type, schema)
        fit = partial(fit_topics, context.rows, family, previous=previous)
        return with_known_classes(context.rows, self._settings(context, ()), fit)

    def _clustering(self, context: FitContext, names: tuple[str, ...]) -> AutoClustering:
        rows, settings, previous = context.rows, self._settings(context, names), None
        if isinstance(earlier := context.previous, AutoModel):
            mixture = earlier.mixture
            statistics = next(iter(carrier_of(earlier).inherited(mixture, context).values()))
            shape = Shape(mixture.family, mixture.parameters["prior"], mixture.method == StudentMethod.name)
            previous = Previous(shape, statistics, earlier.groups)
        return with_known_classes(
            rows, settings, lambda ks: anonymous(fit_clusters(rows, replace(settings, ks=ks), previous), rows)
        )

    def _settings(self, context: FitContext, names: tuple[str, ...]) -> AutoSettings:
        schema, options = context.schema, self.options
        return AutoSettings(
            family=lambda shape: self._carrier(shape, schema).family(shape.covariance_type, schema),
            covariance_types=names,
            prior=None if isinstance(options.prior, str) else bool(options.prior),
            student=options.degrees_of_freedom is not None,
            noise=bool(options.noise),
            ks=context.grid.ks,
        )


def groups_at(model: AutoModel, k: int) -> np.ndarray:
    """Return each component's cluster when the hierarchy is cut into `k`, numbered from the largest."""
    return model.fitted.parts.by_size(Hierarchy(model.merges, k).cut(k))


def cut(model: AutoModel, k: int) -> AutoModel:
    """Return the model whose hierarchy is cut into `k` clusters, which are numbered anew and unnamed."""
    fitted = model.fitted
    if ClassRule.of(model) and k != len(model.cluster_ids):
        raise DaskclusterError(
            "The model's clusters are known classes, so it cannot be cut. Fit it again with "
            f'k={k} and method="auto", or with classes that are joined or divided.'
        )
    if k > (most := len(fitted.component_clusters)):
        raise DaskclusterError(
            f"The model has {most} components, so it cannot be cut into {k} clusters. Fit it again with "
            f'k={k} and method="auto".'
        )
    if k == len(model.cluster_ids):
        return model
    groups, noise = groups_at(model, k), (model.noise_weight or 0.0) * model.provenance.total_weight
    sizes = np.bincount(groups, fitted.parts.sizes)
    tables = {name: table for name, table in model.tables.items() if name not in ("drift", "stability")}
    tables["components"] = components_table(sizes, noise, fitted.parts.describe(groups), model.schema)
    if "sweep" in tables:
        tables["sweep"] = tables["sweep"].assign(k=k)
    first_choice = {"value": str(k), "reason": "The hierarchy was cut here."}
    chosen = fitted.choices | {name: [cell, *fitted.choices[name][1:]] for name, cell in first_choice.items()}
    clusters = by_cluster(fitted.parts, groups, np.arange(k), fitted.mixture)
    model = replace(
        model.amended(identity=None, refit=None, figures={}, separation=None, counted_all=False),
        parameters={**model.parameters, "n_clusters": k},
        fitted=replace(fitted, **Numbering.fresh(k).fields(), **clusters, choices=chosen, names=None),
        scores={**model.scores, "k": k},
        warnings=tuple(note for note in model.warnings if note not in (NO_CLUSTERS, SLICES)),
        tables=tables,
    )
    return model.with_description(description) if (description := fitted.cuts.get(str(k))) else model


def carrier_of(model: AutoModel) -> GaussianMethod:
    """Return the method of the mixture that carries a model's clusters."""
    kind = StudentMethod if model.mixture.method == StudentMethod.name else GaussianMethod
    return kind.of_model(model.mixture)


def component_rows(statistics: Statistics, schema: Schema) -> ComponentRows:
    """Return the moments of each component's rows, in the form that a model stores."""
    moments, sums = statistics.moments, statistics.sums
    return ComponentRows(
        sizes=statistics.counts,
        means=moments.means,
        variances=np.maximum(diagonals(moments.covariances), 0),
        shares=normalised(sums, schema.n_levels) if schema.levels else sums,
    )


def by_cluster(
    parts: ComponentRows, groups: np.ndarray, ids: np.ndarray, mixture: StoredMixture
) -> dict[str, Any]:
    """Return the fitted arrays that follow from each component's place among the clusters' `ids`."""
    weights, means = np.bincount(groups, mixture.fitted.weights), parts.describe(groups)["centre"]
    return {"weights": weights, "means": np.array(means), "component_clusters": ids[groups]}
