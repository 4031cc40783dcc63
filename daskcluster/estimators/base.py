"""What all estimators share in fitting: from rows to candidates, and from the best to a `FitResult`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from daskcluster.describe.subject import sample_to_show
from daskcluster.engine.loading import Features, load
from daskcluster.engine.memory import SMALL_BYTES, USABLE_SHARE
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.threads import one_blas_thread
from daskcluster.errors import DaskclusterError, DaskclusterWarning, warn
from daskcluster.estimators import parameters, refits, trust
from daskcluster.estimators.components import components_table
from daskcluster.estimators.context import FitContext, Grid
from daskcluster.estimators.describing import DescribedRows, described
from daskcluster.estimators.fitted import Fitted
from daskcluster.estimators.notebook import notebook_progress
from daskcluster.estimators.provenance import constant_columns, provenance
from daskcluster.features.baseline import Baseline, Cells
from daskcluster.features.schema import Schema
from daskcluster.io.columns import abridge
from daskcluster.io.options import ReadOptions
from daskcluster.io.source import Source
from daskcluster.methods.sweep import Candidate, choose, sweep_note
from daskcluster.store.result import FitResult

# Parameters in three forms, a chunk's sums, the part's, and the inputs of a merge in the tree.
_STATISTICS_COPIES = 24
_UNCONVERGED = "The fit did not converge"


class UnconvergedWarning(DaskclusterWarning, ConvergenceWarning):
    """Filters for either this package's warnings or scikit-learn's catch it."""


class Clusterer(Fitted):
    """The base of every estimator. A single fit is a sweep with one candidate."""

    _method: ClassVar[str]
    _k_name: ClassVar[str]
    _variant: ClassVar[str | None] = None  #: the parameter, beside K, that a sweep may vary
    _all_variants: ClassVar[tuple[str, ...]] = ()  #: what its value "all" stands for
    _criteria: ClassVar[tuple[str, ...]]
    _knee_of: ClassVar[str]
    _rules: ClassVar[Mapping[str, parameters.Rule]]
    #: the score in which a refit is compared with the previous model, and whether higher is better
    _objective: ClassVar[tuple[str, bool]]
    #: whether `_positions` follows the order of the fitted arrays. A tree fixes an order of its own.
    _reorders_labels: ClassVar[bool] = True
    _n_refits: ClassVar[int] = 20  #: that measure stability
    _finds_k: ClassVar[bool] = False  #: whether it needs no K
    _needs_variances: ClassVar[bool] = False  #: whether the method divides by each column's spread
    _least_described: ClassVar[int] = 1  #: the fewest rows whose mean, median or share a model may store

    standardize: bool
    categorical: Any = None
    transforms: Any = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **read_options: Any) -> Self:
        """Fit to anything that `daskcluster.fit` takes.

        Args:
            X: The data.
            y: Ignored.
            sample_weight: An array, or a column's name.
            **read_options: Those of `daskcluster.read`, such as `filters`, `exclude` and `storage_options`.
                Every method that takes data has them.
        """
        self._check_parameters()
        self._check_grid(grid := self._grid())
        with (
            notebook_progress() as listener,
            self._load(X, sample_weight, read_options, grid, listener) as rows,
        ):
            return self._adopt(replace(self._fit(rows, grid), parameters=self.get_params()), rows)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **read_options: Any) -> Any:
        """Fit, then label the same rows."""
        return self.fit(X, sample_weight=sample_weight, **read_options).predict(X, **read_options)

    def stability(
        self, X: Any = None, *, n_refits: int | None = None, sample_weight: Any = None, **read_options: Any
    ) -> pd.DataFrame:
        """How far to trust each cluster, from bounded samples of the data that was fitted.

        Args:
            X: The data. Without it, the table of a fit that was given `stability=True`.
            n_refits: The number of resamples: by default 20, and 10 for the method "auto". Each is searched
                afresh, and they run in parallel.
            sample_weight: The weights of `X`.
            **read_options: How to read `X`.

        Returns:
            A row for each cluster, by id. `jaccard` is its mean best match among the clusters of the refits
            (Hennig, 2007): from 0.85 it is highly stable, and under 0.75 it should not be relied on.
            `silhouette` is its rows' mean silhouette width. Mixtures add `uncertain`, the share of its rows
            whose top probability is under 0.8.
        """
        parameters.check({"n_refits": n_refits}, {"n_refits": parameters.whole(1) | parameters.NONE})
        self._refuse_without_data(X, read_options | ({} if sample_weight is None else {"sample_weight": 1}))
        if X is not None:
            with self._rows(X, sample_weight, read_options) as rows:
                return trust.stability(self, rows, n_refits).set_index("cluster")
        if (table := self._record().tables.get("stability")) is None:
            raise DaskclusterError("The fit did not measure its stability. Give the data: stability(data).")
        return table.set_index("cluster")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "raise"
        return tags

    @abstractmethod
    def _candidates(self, context: FitContext) -> list[Candidate]:
        """Fit every candidate of the grid."""

    @abstractmethod
    def _describe_clusters(self, best: Candidate) -> dict[str, Any]:
        """The components table's encoded `centre` and `variance`, any `shares`, and the method's own."""

    @abstractmethod
    def _fitted(self, context: FitContext, best: Candidate, order: np.ndarray) -> dict[str, Any]:
        """The values of `_stored`, with the clusters in this order."""

    @abstractmethod
    def _previous_score(self, context: FitContext, best: Candidate) -> float:
        """The `_objective` of the context's previous model, on these rows and in this fit's units."""

    @abstractmethod
    def _remarks(self, context: FitContext, best: Candidate, ids: np.ndarray) -> list[str]:
        """What the user should know about the clusters, once they have their ids."""

    def _other_tables(self, others: list[Candidate]) -> dict[str, pd.DataFrame]:
        """What the method keeps of a sweep's other candidates."""
        return {}

    def _count_labels(self, sample: Sample) -> dict[str, np.ndarray]:
        """Columns for the components table, where a cluster's size is not the count of its label."""
        return {}

    @abstractmethod
    def _distances(self, sample: Sample) -> Callable[[slice], np.ndarray]:
        """The function that gives the (n, m) distances from all rows of the sample to some of them."""

    def _as_input(self, sample: Sample) -> tuple[np.ndarray, Schema]:
        """The encoded rows that a fit of the sample alone takes, and their schema."""
        return sample.values, replace(self._result.schema, scaling=None)

    def _grid(self) -> Grid:
        """The one candidate that the parameters describe."""
        k, variants = getattr(self, self._k_name), [getattr(self, self._variant)] if self._variant else []
        return Grid(() if k is None else (k,), self._variants(variants))

    def _check_parameters(self) -> None:
        parameters.check(self.get_params(), {**parameters.SHARED_RULES, **self._rules})

    @classmethod
    def _variants(cls, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(each for name in names for each in (cls._all_variants if name == "all" else [name]))
        )

    def _check_grid(self, grid: Grid) -> None:
        """Refuse parameters that do not go with the candidates."""

    def _winner(self, scores: dict[str, Any]) -> dict[str, Any]:
        """The parameters in which a sweep's best candidate differs from the estimator."""
        return {self._k_name: scores["k"]} | ({self._variant: scores[self._variant]} if self._variant else {})

    def _starts_from(self, previous: Any) -> bool:
        """Whether a fit can start from this model, if it has the same columns."""
        return isinstance(previous, type(self))

    def _n_statistics(self, grid: Grid, n_columns: int) -> int:
        """The numbers that one part yields in a pass, over all candidates."""
        return 2 * sum(grid.ks) * n_columns

    def _admit(self, grid: Grid, source: Source, scheduler: Scheduler) -> None:
        """Refuse a job that cannot fit in memory, before its rows are read."""
        size = 8 * self._n_statistics(grid, len(source.columns))
        needed = _STATISTICS_COPIES * size
        if needed > SMALL_BYTES and needed > (spare := USABLE_SHARE * scheduler.task_memory()):
            raise DaskclusterError(
                f"With {len(source.columns):,} columns and K={abridge(map(str, grid.ks))}, the statistics "
                f"take {size / 1e9:,.2f} GB, and a task needs {needed / 1e9:,.2f} GB of memory for its "
                f"copies of them; it has {spare / 1e9:,.2f} GB. Use fewer columns, fewer or smaller K"
                f"""{', covariance_type="diag"' if self._variant else ""}, or more memory for each thread."""
            )

    def _features(self, grid: Grid) -> Features:
        warm = getattr(self, "warm_start", False) and hasattr(self, "_result")
        earlier = self if warm else grid.previous
        features = Features(self._missing, self.categorical, self.transforms, not self._fixes_columns())
        if earlier is None:
            return features
        schema, left_out = earlier._result.schema, earlier._left_out()
        # Columns that an earlier model was given by name, or took unseen, have yet to be screened.
        return replace(
            features,
            previous=schema if earlier.transforms == "auto" else None,
            used=schema if left_out is not None else None,
            left_out=tuple((left_out or {}).items()),
        )

    def _left_out(self) -> dict[str, str] | None:
        """Return the reason for each column that the fit left out, or None if it did not screen them."""
        return self._result.provenance.get("left_out")

    def _fixes_columns(self) -> bool:
        """Return whether a parameter has a value for each column, so that none may be left out."""
        starts = (getattr(self, name, None) for name in ("init", "means_init", "precisions_init"))
        return any(map(parameters.ARRAY.accepts, starts))

    def _load(self, data: Any, weights: Any, options: dict[str, Any], grid: Grid, listener: Any) -> Rows:
        settings: dict[str, Any] = {"features": self._features(grid), "admit": partial(self._admit, grid)}
        return load(data, weights=weights, options=ReadOptions.of(options), listener=listener, **settings)

    def _fit(self, rows: Rows, grid: Grid) -> FitResult:
        """Fit every candidate, and return the best. The estimator itself does not change."""
        context = FitContext.of(self, rows, grid)
        with one_blas_thread():
            candidates = self._candidates(context)
        result = self._with_sample(self._result_of(context, candidates), rows)
        # Refits that measure stability are thrown away.
        if grid.original is None:
            with one_blas_thread():
                model = clone(self)._become(result)
                result = model._with_figures(DescribedRows.of(model, rows))
                # Distances are no columns to watch.
                if (subject := model._subject()).has_coordinates:
                    baseline = Baseline.of(Cells.of(result.schema, subject.values, subject.weights))
                    result = result.amended(baseline=baseline.stored())
        if rows.source.verify:
            rows.source.verify()
        return result

    def _with_figures(self, drawn: DescribedRows) -> FitResult:
        """Return the result with the figures of the rows that have each label."""
        places = [self._places(sample.values) for sample in drawn.samples]
        return described(self._result, drawn.describe(places, self.cluster_ids_))

    def _with_sample(self, result: FitResult, rows: Rows) -> FitResult:
        """With the rows that pictures show."""
        return replace(result, sample=sample_to_show(rows, result.provenance["seed"]))

    def _result_of(self, context: FitContext, candidates: list[Candidate]) -> FitResult:
        grid, notes, jacobian = context.grid, context.notes, context.rows.statistics.log_jacobian
        candidates = [item.with_jacobian(jacobian) for item in candidates]
        best = candidates[choose(candidates, grid.criterion, self._knee_of)]
        ids, order = np.arange(len(best.sizes)), np.arange(len(best.sizes))
        components = components_table(best.sizes, best.noise, self._describe_clusters(best), context.schema)
        drift, refit, lineage = pd.DataFrame(), None, {"next_id": len(ids)}
        if grid.previous is not None:
            ids, lineage, drift = refits.inherit_ids(
                grid.previous._record(),
                context.schema,
                constant_columns(context.rows),
                components,
                grid.least_id,
            )
            order = np.argsort(ids)
            components = components.assign(cluster=ids).take(order).reset_index(drop=True)
            theirs = None if context.previous is None else self._previous_score(context, best)
            refit = refits.compare(context, drift, self._objective, candidates, best, theirs)
        notes += self._remarks(context, best, ids)
        notes += filter(None, [sweep_note(candidates, best, grid.criterion)])
        late = sorted({item.scores["k"] for item in candidates if not item.scores["converged"]})
        if late and (max_iter := self.get_params().get("max_iter")):
            notes.append(
                f"{_UNCONVERGED} within max_iter={max_iter} for K={abridge(map(str, late))}. Raise max_iter."
            )
        made = {
            "components": components,
            "sweep": pd.DataFrame([item.scores | {"best": item is best} for item in candidates]),
            "history": pd.DataFrame(best.history),
            "drift": drift,
            **self._other_tables([item for item in candidates if item is not best]),
        }
        return FitResult(
            method=self._method,
            schema=context.schema,
            parameters=self.get_params()
            | {"missing": context.schema.missing}
            | (self._winner(best.scores) if grid.is_sweep else {}),
            fitted={"label_ids": ids[order] if self._reorders_labels else ids}
            | lineage
            | context.learnt
            | self._fitted(context, best, order),
            scores=best.scores | {"criterion": grid.criterion},
            provenance=provenance(context.rows, context.seed)
            | {"k": list(grid.ks), "refit": refit}
            | ({"left_out": dict(context.rows.source.left_out)} if context.rows.source.optional else {}),
            warnings=[*context.rows.source.notes, *notes],
            tables=made,
        )

    def _adopt(self, result: FitResult, rows: Rows) -> Self:
        """Become the result of a fit of `rows`, and give its warnings."""
        self.set_params(**result.parameters)._become(result)
        # The source gave its own when it was opened.
        for note in result.warnings[len(rows.source.notes) :]:
            warn(note, UnconvergedWarning if note.startswith(_UNCONVERGED) else DaskclusterWarning)
        return self
