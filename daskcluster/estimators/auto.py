"""The estimator that chooses everything."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from daskcluster.describe.subject import Subject
from daskcluster.engine.loading import Features
from daskcluster.engine.mapping import RowFunction
from daskcluster.engine.sampling import Sample
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.family import Family
from daskcluster.estimation.hierarchy import Clustered, Hierarchy, Parts
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimators.choices import NO_CLUSTERS, SLICES, choices
from daskcluster.estimators.components import components_table
from daskcluster.estimators.context import FitContext, Grid
from daskcluster.estimators.density import Density
from daskcluster.estimators.describing import DescribedRows, described
from daskcluster.estimators.elliptical import LOW_RANK, EllipticalMixture, extended
from daskcluster.estimators.gaussian import GaussianMixture
from daskcluster.estimators.parameters import AUTO, COUNT, FLAG, NONE, Rule, check
from daskcluster.estimators.student import StudentMixture
from daskcluster.features.schema import Schema
from daskcluster.io.columns import Everything
from daskcluster.methods.auto.anonymity import LEAST_ROWS, anonymous
from daskcluster.methods.auto.carrier import Shape
from daskcluster.methods.auto.pipeline import AutoClustering, AutoSettings, Previous, fit_clusters
from daskcluster.methods.sweep import Candidate
from daskcluster.store.result import FitResult

_MIXTURES: dict[str, type[EllipticalMixture]] = {"gmm": GaussianMixture, "student": StudentMixture}
# All cuts together are described in at most this many figures, from this many of the rows' values.
_MOST_CUT_FIGURES, _MOST_CUT_VALUES = 2**14, 2**25


@dataclass(eq=False, repr=False)
class AutoMixture(Density):
    """The clusters of a table, with nothing to choose.

    Several methods cluster a sample of the rows, and the finest partition that they agree on wins. A mixture
    then carries it to all rows, with as many components for a cluster as its shape needs. The number of
    clusters does not grow with the rows. Whatever you state wins over the fit's own choice. Labels,
    probabilities and summaries are by cluster, the largest first.

    Args:
        n_clusters: The number of clusters. By default it is found, and may be one.
        covariance_type: The family of the components, as in `GaussianMixture`.
        rank: The number of factors, where `covariance_type` is "lowrank".
        prior: Whether the covariances have a prior. "auto" gives them one where a cluster's rows are few.
        degrees_of_freedom: A number makes the components Student-t. By default the tails are chosen.
        noise: Add a uniform component, whose rows get the label -1.
        random_state: The seed of `sample` and of the rows in pictures. The clusters do not depend on it.
        standardize: Measure each column in its standard deviations, in the few families where units matter.
        missing: "keep", "drop" or "raise".
        categorical: Further columns that hold levels, beside text, booleans and flags of 0 and 1.
        transforms: A dict gives those of some columns, and the others' are still chosen. `{}` and None
            mean no transforms.

    Attributes:
        n_clusters_: The number of clusters.
        resolutions_: Up to five nested clusterings, with their `k`, their `agreement` and which is `chosen`.
        choices_: A table of each `choice`, its `value` and its `reason`.
        mixture_: The density, as a `GaussianMixture` or `StudentMixture` of all components.
        component_clusters_: The id of each component's cluster.
        weights_: The clusters' shares of the rows. They sum to one with `noise_weight_`.
        noise_weight_: The share of the rows that is noise.
        means_: The clusters' centres in the numeric columns, transformed.
        converged_: Whether the fit on all rows was completed.
        n_iter_: The number of its steps of EM.
        history_: The log-likelihood, entropy and Q on all rows, at the start and after each iteration.
        cluster_ids_: Each cluster's label, in the order of the fitted arrays.
        transforms_: The transform of each column that has one.
        sweep_: A table with one row, of the model's scores.
        drift_: A table of how each cluster has changed since the previous model. Only a refit fills it.
        n_passes_: The passes over all rows, reading included.
        n_features_in_: The number of columns that are used.
        feature_names_in_: Their names, if the input had any.

    References:
        - Strehl and Ghosh (2002). Cluster ensembles: a knowledge reuse framework for combining multiple
          partitions. Journal of Machine Learning Research 3.
        - Fred and Jain (2005). Combining multiple clusterings using evidence accumulation. IEEE Transactions
          on Pattern Analysis and Machine Intelligence 27(6).
        - Hastie and Tibshirani (1996). Discriminant analysis by Gaussian mixtures. Journal of the Royal
          Statistical Society B 58(1).

    Examples:
        >>> import daskcluster as dc
        >>> model = dc.fit("examples/penguins", exclude="species")
        >>> model.n_clusters_, model.cut(2).n_clusters_
        (3, 2)
    """

    _method, _title, _k_name = "auto", "Automatic mixture", "n_clusters"
    _variant, _all_variants, _criteria = "covariance_type", EllipticalMixture._all_variants, ("bic",)
    _finds_k, _n_refits, _least_described = True, 10, LEAST_ROWS
    _stored = ("weights_", "means_", "component_clusters_", "converged_", "n_iter_")
    _rules: ClassVar[Mapping[str, Rule]] = {
        **StudentMixture._rules,
        "n_clusters": COUNT | NONE,
        "covariance_type": StudentMixture._rules["covariance_type"] | AUTO,
        "prior": FLAG | AUTO,
    }

    n_clusters: int | None = None
    _: KW_ONLY
    covariance_type: str = "auto"
    rank: int | None = None
    prior: bool | str = "auto"
    degrees_of_freedom: float | None = None
    noise: bool = False
    random_state: Any = 0
    standardize: bool = False
    missing: str = "keep"
    categorical: Any = "auto"
    transforms: Any = "auto"

    @property
    def n_clusters_(self) -> int:
        """The number of clusters."""
        return len(self.cluster_ids_)

    @property
    def choices_(self) -> pd.DataFrame:
        """Each choice, its value and its reason."""
        return pd.DataFrame(self._result.fitted["choices"])

    @property
    def resolutions_(self) -> pd.DataFrame:
        """The nested clusterings that the views support best, the coarsest first. `cut` gives each."""
        check_is_fitted(self)
        # A model that was stored before version 0.3 has only its own count.
        table = pd.DataFrame(
            self._result.fitted.get("resolutions", {"k": [self.n_clusters_], "agreement": [np.nan]})
        )
        return table.assign(chosen=table["k"] == self.n_clusters_)

    @property
    def mixture_(self) -> EllipticalMixture:
        """The density, whose labels are the components."""
        check_is_fitted(self)
        result, stored = self._result, self._result.fitted["mixture"]
        tables = {"components": result.tables.get("mixture"), "history": result.tables.get("history")}
        own = replace(
            result.amended(refit=None),
            **stored,
            warnings=[],
            tables={n: t for n, t in tables.items() if t is not None},
        )
        return _MIXTURES[own.method](**own.parameters)._become(own)

    def cut(self, k: int) -> Self:
        """The model with `k` clusters, from one to the number of components. It needs no data.

        The clusters of one cut are unions of those of any larger one.
        """
        check_is_fitted(self)
        check({"k": k}, {"k": COUNT})
        record = self._record()
        if k > (most := len(record.fitted["component_clusters"])):
            raise DaskclusterError(
                f"The model has {most} components, so it cannot be cut into {k} clusters. Fit it again with "
                f'k={k} and method="auto".'
            )
        if k != self.n_clusters_:
            parts, hierarchy = (
                Parts.restore(record.fitted["parts"]),
                Hierarchy(np.reshape(record.fitted["merges"], (-1, 3)), k),
            )
            groups = parts.by_size(hierarchy.cut(k))
            sizes, noise = (
                np.bincount(groups, parts.sizes),
                self.noise_weight_ * record.provenance["total_weight"],
            )
            components = components_table(sizes, noise, parts.describe(groups), record.schema)
            chosen = self.choices_
            chosen.loc[0, ["value", "reason"]] = str(k), "The hierarchy was cut here."
            made = {
                name: table for name, table in record.tables.items() if name not in ("drift", "stability")
            }
            record = replace(
                record.amended(identity=None, refit=None, figures={}, separation=None, counted_all=False),
                parameters=record.parameters | {"n_clusters": k},
                fitted=record.fitted
                | _by_cluster(parts, groups, np.arange(k), record.fitted["mixture"])
                | {"label_ids": np.arange(k), "next_id": k, "retired": [], "choices": chosen.to_dict("list")},
                scores=record.scores | {"k": k},
                warnings=[note for note in record.warnings if note not in (NO_CLUSTERS, SLICES)],
                tables=made
                | {"components": components}
                | {n: made[n].assign(k=k) for n in {"sweep"} & made.keys()},
            )
            if description := record.fitted.get("cuts", {}).get(str(k)):
                record = described(record, description)
        return type(self)(**record.parameters)._become(record)

    def marginal(self, columns: str | int | Iterable[str | int]) -> Any:
        """The mixture of some of the columns, as `mixture_.marginal` gives it."""
        return self.mixture_.marginal(columns)

    def _check_grid(self, grid: Grid) -> None:
        GaussianMixture(rank=self.rank)._check_grid(grid)

    def _features(self, grid: Grid) -> Features:
        stated = (
            None if isinstance(self.categorical, str) and self.categorical == "auto" else self.categorical
        )
        earlier = grid.previous if isinstance(grid.previous, AutoMixture) else None
        features = super()._features(replace(grid, previous=earlier))
        return replace(features, categorical=Everything(stated), previous=features.used)

    def _left_out(self) -> dict[str, str]:
        return self._result.fitted["left_out"]

    def _n_statistics(self, grid: Grid, n_columns: int) -> int:
        return max(grid.ks, default=1) * n_columns * min(n_columns, 100)

    def _starts_from(self, previous: Any) -> bool:
        names = ("covariance_type", "rank", "prior", "degrees_of_freedom", "noise")
        return super()._starts_from(previous) and all(getattr(self, n) == getattr(previous, n) for n in names)

    def _unfitted(self, shape: Shape, schema: Schema) -> EllipticalMixture:
        settings = {name: getattr(self, name) for name in ("noise", "random_state", "standardize", "missing")}
        settings |= {"covariance_type": shape.covariance_type, "prior": shape.prior}
        settings |= {"rank": self.rank if shape.covariance_type == LOW_RANK else None}
        settings |= {
            "categorical": list(schema.categorical) or None,
            "transforms": schema.named_transforms or None,
        }
        if shape.student:
            return StudentMixture(degrees_of_freedom=self.degrees_of_freedom, **settings)
        return GaussianMixture(**settings)

    def _family(self, name: str, schema: Schema) -> Family:
        return self.mixture_._family(name, schema)

    def _candidates(self, context: FitContext) -> list[Candidate]:
        names = tuple(name for name in context.grid.variants if name != "auto")
        shape = Shape(names[0] if names else "full", False, self.degrees_of_freedom is not None)
        with self._unfitted(shape, context.schema)._in_free_columns(context, False) as (narrow, redundancy):
            clustering = self._clustering(narrow, names)
        found, k = extended(clustering.candidate, redundancy), clustering.hierarchy.n_clusters
        statistics = clustering.statistics
        if redundancy is not None:
            statistics = replace(statistics, moments=redundancy.extend_moments(statistics.moments))
        clustering = replace(clustering, candidate=found, statistics=statistics)
        parts = _parts(clustering, context.schema)
        scores = found.scores | {"k": k, "n_components": found.scores["k"]}
        del scores["degenerate"]
        groups = parts.by_size(clustering.hierarchy.cut(k))
        return [
            replace(
                found,
                model=(clustering, parts, groups),
                scores=scores,
                sizes=np.bincount(groups, parts.sizes),
            )
        ]

    def _clustering(self, context: FitContext, names: tuple[str, ...]) -> AutoClustering:
        schema, previous = context.schema, None
        if context.previous is not None:
            earlier = context.previous.mixture_
            statistics = next(iter(earlier._inherited(context).values()))
            shape = Shape(earlier.covariance_type_, earlier.prior, isinstance(earlier, StudentMixture))
            previous = Previous(shape, statistics, context.previous._clustered().groups)
        settings = AutoSettings(
            family=lambda shape: self._unfitted(shape, schema)._family(shape.covariance_type, schema),
            covariance_types=names,
            prior=None if isinstance(self.prior, str) else bool(self.prior),
            student=self.degrees_of_freedom is not None,
            noise=bool(self.noise),
            ks=context.grid.ks,
        )
        return anonymous(fit_clusters(context.rows, settings, previous), context.rows)

    def _describe_clusters(self, best: Candidate) -> dict[str, Any]:
        return best.model[1].describe(best.model[2])

    def _fitted(self, context: FitContext, best: Candidate, order: np.ndarray) -> dict[str, Any]:
        clustering, parts, groups = best.model
        return {
            "groups": np.argsort(order)[groups],
            "merges": clustering.hierarchy.merges,
            "parts": vars(parts),
            "choices": choices(context, clustering, self.get_params()).to_dict("list"),
            "left_out": dict(context.rows.source.left_out),
            "resolutions": clustering.nesting.stored(),
            "converged": best.scores["converged"],
            "n_iter": best.scores["n_iter"],
        }

    def _result_of(self, context: FitContext, candidates: list[Candidate]) -> FitResult:
        result = super()._result_of(context, candidates)
        (clustering, parts, _), groups = candidates[0].model, result.fitted.pop("groups")
        mixture = self._unfitted(clustering.shape, context.schema)
        mixture.set_params(n_components=len(groups), random_state=context.seed)
        own = mixture._result_of(replace(context, grid=Grid(()), notes=[]), [clustering.candidate])
        stored = {name: getattr(own, name) for name in ("method", "parameters", "fitted", "scores")}
        ids = result.fitted["label_ids"]
        noise = {name: value for name, value in own.fitted.items() if name.startswith("noise")}
        return replace(
            result,
            fitted=result.fitted | {"mixture": stored} | noise | _by_cluster(parts, groups, ids, stored),
            tables=result.tables | {"mixture": own.tables["components"]},
        )

    def _with_figures(self, drawn: DescribedRows) -> FitResult:
        """Describe the resolutions and the nearest other cuts too, since `cut` has no rows."""
        result, mixture = super()._with_figures(drawn), self._mixture()
        parts, hierarchy = Parts.restore(result.fitted["parts"]), Hierarchy(result.fitted["merges"], 1)
        offered = set(self.resolutions_["k"])
        ks = np.array(
            sorted(range(1, len(mixture) + 1), key=lambda k: (k not in offered, abs(k - self.n_clusters_)))
        )
        width = 2 * len(result.schema.numeric) + len(result.schema.level_names) + 2
        ks = ks[(ks + 1).cumsum() * width <= _MOST_CUT_FIGURES]
        drawn = drawn.thinned(_MOST_CUT_VALUES // (max(1, len(ks)) * (width + len(mixture))))
        posteriors, cuts = [mixture.posteriors(sample.values) for sample in drawn.samples], {}
        for k in sorted(ks.tolist()):
            clustered = Clustered(mixture, parts.by_size(hierarchy.cut(k)))
            cuts[str(k)] = drawn.describe(list(map(clustered.likeliest, posteriors)), np.arange(k))
        return replace(result, fitted=result.fitted | {"cuts": cuts})

    def _winner(self, scores: dict[str, Any]) -> dict[str, Any]:
        return {"n_clusters": scores["k"]} if self.covariance_type == "auto" else super()._winner(scores)

    def _other_tables(self, others: list[Candidate]) -> dict[str, pd.DataFrame]:
        return {}

    def _remarks(self, context: FitContext, best: Candidate, ids: np.ndarray) -> list[str]:
        if best.model[0].evidence.n_found > 1:
            return []
        if len(ids) > 1:
            return [SLICES]
        return [] if context.grid.ks else [NO_CLUSTERS]

    def _subject(self, sample: Sample | None = None) -> Subject:
        return replace(super()._subject(sample), groups=self._clustered().groups)

    def _clustered(self) -> Clustered:
        return Clustered(
            self._mixture(), np.searchsorted(self.cluster_ids_, self._held()["component_clusters"])
        )

    def _positions(self) -> Callable[[np.ndarray], np.ndarray]:
        return self._clustered().labels

    def _probabilities(self) -> RowFunction:
        clustered = self._clustered()
        return RowFunction(clustered.posteriors, shape=(self.n_clusters_ + bool(clustered.mixture.noise),))

    def _draw(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        rows, components = super()._draw(n)
        places = np.append(self._clustered().groups, -1)[components]
        order = np.lexsort((places, places < 0))
        return rows[order], places[order]

    def _own_family(self) -> Any:
        return self.mixture_._own_family()

    def _mixture(self) -> Mixture:
        return self.mixture_._mixture()


def _parts(clustering: AutoClustering, schema: Schema) -> Parts:
    return Parts.of(clustering.statistics, tuple(map(len, schema.levels)))


def _by_cluster(parts: Parts, groups: np.ndarray, ids: np.ndarray, mixture: dict[str, Any]) -> dict[str, Any]:
    """The fitted arrays, from each component's place among the `ids`."""
    weights, means = np.bincount(groups, mixture["fitted"]["weights"]), parts.describe(groups)["centre"]
    return {"weights": weights, "means": np.array(means), "component_clusters": ids[groups]}
