"""What all estimators share: reading, sweeping, recording and predicting."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from daskcluster.algorithms.sweep import Candidate, choose, edge_note
from daskcluster.data.columns import abridge, default_names
from daskcluster.data.opening import open_source
from daskcluster.data.options import ReadOptions, StorageOptions
from daskcluster.data.source import Source
from daskcluster.engine.mapping import RowFunction, map_rows
from daskcluster.engine.memory import SMALL_BYTES, USABLE_SHARE
from daskcluster.engine.rows import Rows, load
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.threads import one_blas_thread
from daskcluster.errors import DaskclusterError, DaskclusterWarning, warn
from daskcluster.estimators import parameters, presentation, recording
from daskcluster.estimators.notebook import notebook_progress
from daskcluster.estimators.provenance import notes_on, provenance
from daskcluster.estimators.succession import compare, succeed
from daskcluster.store.model_files import write_model
from daskcluster.store.record import ModelRecord

# Parameters in three forms, a chunk's sums, the block's, and the inputs of a merge in the tree.
_STATISTICS_COPIES = 24


class UnconvergedWarning(DaskclusterWarning, ConvergenceWarning):
    """Filters for either this package's warnings or scikit-learn's catch it."""


@dataclass(frozen=True)
class Grid:
    """The candidates of a fit, and how to choose between them."""

    ks: tuple[int, ...]  #: ascending; empty where the method finds K itself
    variants: tuple[str, ...] = ()  #: values of the estimator's `_variant` parameter
    criterion: str = "bic"
    previous: Clusterer | None = None  #: the model that a refit succeeds


class Clusterer(presentation.Presentable, ABC):
    """A single fit is a sweep with one candidate."""

    _method: ClassVar[str]
    _k_name: ClassVar[str]
    _variant: ClassVar[str | None] = None  #: the parameter, beside K, that a sweep may vary
    _criteria: ClassVar[tuple[str, ...]]
    _knee_of: ClassVar[str]
    _rules: ClassVar[Mapping[str, parameters.Rule]]
    #: the fitted attributes that a model file keeps, beside those that all estimators have
    _stored: ClassVar[tuple[str, ...]]
    #: the score in which a refit is compared with the previous model, and whether higher is better
    _objective: ClassVar[tuple[str, bool]]

    random_state: Any
    standardize: bool
    missing: str
    _provenance: dict[str, Any]
    _label_ids: Any  #: (K,) the id of each label that `_positions` gives

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to anything that `daskcluster.fit` takes. `sample_weight` is an array or a column's name."""
        self._check_parameters()
        k, variants = getattr(self, self._k_name), (getattr(self, self._variant),) if self._variant else ()
        grid = Grid(() if k is None else (k,), variants)
        read = partial(load, X, weights=sample_weight, missing=self.missing, admit=partial(self._admit, grid))
        with notebook_progress() as listener, read(listener=listener) as rows:
            return self._fit_rows(rows, grid)

    def predict(self, X: Any, **read_options: Any) -> Any:
        """Each row's cluster, or -1 for a row with a missing value.

        In-memory input gives a NumPy array; a path or a Dask collection gives a lazy Dask array.
        `read_options` are those of `daskcluster.read`, such as `storage_options` and `decimal`.
        """
        check_is_fitted(self)
        return self._map(X, self._labeller(), read_options)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, then label the same rows."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    @property
    def cluster_ids_(self) -> np.ndarray:
        """Each cluster's label, in the order of the fitted arrays. Only a refit leaves gaps in 0..K−1."""
        return np.sort(self._label_ids)

    def save(
        self, path: str | os.PathLike[str], *, report: bool = True, storage_options: StorageOptions = None
    ) -> None:
        """Write the model to a folder that `daskcluster.load` opens, and by default its report.html."""
        folder = write_model(self._record(), path, storage_options, report)
        if report:
            presentation.write_report(self, folder)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    @abstractmethod
    def _candidates(self, rows: Rows, grid: Grid, seed: int) -> list[Candidate]:
        """Fit every candidate of the grid. Remarks for the user go to `_notes`."""

    @abstractmethod
    def _adopt(self, best: Candidate, rows: Rows) -> None:
        """Set the method's fitted attributes."""

    @abstractmethod
    def _positions(self) -> Callable[[np.ndarray], np.ndarray]:
        """The picklable function that gives complete rows their places in `_label_ids`."""

    @abstractmethod
    def _reorder(self, order: np.ndarray) -> None:
        """Put the clusters of the fitted arrays in this order."""

    @abstractmethod
    def _score_rival(self, rival: Any, rows: Rows, best: Candidate) -> float:
        """The `_objective` of an earlier model of this class, on these rows and in this fit's units."""

    @abstractmethod
    def _describe_clusters(self, best: Candidate) -> dict[str, Any]:
        """The components table's `centre`, each column's `variance`, and any columns of the method's own."""

    def _labeller(self) -> RowFunction:
        return RowFunction(partial(_identified, self._positions(), self._label_ids), np.int64)

    def _remarks(self, rows: Rows) -> list[str]:
        """What the user should know about the clusters, once they have their ids."""
        return []

    def _rival(self, grid: Grid) -> Any:
        """The previous model, if it can start this fit and be scored on its rows."""
        previous = grid.previous
        alike = isinstance(previous, type(self)) and set(previous._columns) == set(self._columns)
        return previous if alike else None

    def _places_in(self, other: Clusterer) -> np.ndarray:
        """Where each of this model's columns stands among the other's."""
        return pd.Index(other._columns).get_indexer(list(self._columns))

    def _carry_over(self, centres: np.ndarray, rival: Clusterer, rows: Rows) -> np.ndarray:
        """The rival's (K, d) centres in this fit's order, at the present value of each constant column."""
        return np.where(rows.survey.deviation == 0, rows.survey.mean, centres[:, self._places_in(rival)])

    def _check_parameters(self) -> None:
        parameters.check(self.get_params(), {**parameters.SHARED_RULES, **self._rules})

    def _n_statistics(self, grid: Grid, n_columns: int) -> int:
        """The numbers that one block yields in a pass, over all candidates."""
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

    def _fit_rows(self, rows: Rows, grid: Grid) -> Self:
        self._meet(rows, grid)
        seed = parameters.seed_from(self.random_state)
        with one_blas_thread():
            candidates = self._candidates(rows, grid, seed)
        self._shown = presentation.sample_to_show(rows, seed)
        if rows.source.verify:
            rows.source.verify()
        return self._conclude(rows, grid, candidates, seed)

    def _meet(self, rows: Rows, grid: Grid) -> None:
        """Learn the data's columns and scales."""
        if grid.ks and rows.n_rows < grid.ks[-1]:
            dropped = f" {rows.describe_dropped()}" if rows.n_dropped else ""
            raise DaskclusterError(
                f"There are fewer rows than clusters: n_samples={rows.n_rows}, and K={grid.ks[-1]}. "
                f"Lower K or give more rows.{dropped}"
            )
        self._notes, self._label_ids = notes_on(rows), None
        deviation = rows.survey.deviation
        scaling = {
            "offset": rows.survey.mean.tolist(),
            "scale": np.where(deviation > 0, deviation, 1.0).tolist(),
        }
        self._scaling = scaling if self.standardize else None
        self._set_columns(rows.columns, rows.source.named)

    def _conclude(self, rows: Rows, grid: Grid, candidates: list[Candidate], seed: int) -> Self:
        """Become the best candidate."""
        chosen = choose(candidates, grid.criterion, self._knee_of)
        best = candidates[chosen]
        if len(candidates) > 1:
            setattr(self, self._k_name, best.scores["k"])
            if self._variant:
                setattr(self, self._variant, best.scores[self._variant])
        self._adopt(best, rows)
        if self._label_ids is None:
            self._label_ids, self._next_id = np.arange(len(best.sizes)), len(best.sizes)
        self.sweep_ = pd.DataFrame([item.scores | {"best": item is best} for item in candidates])
        self.history_, self.drift_, self._others = pd.DataFrame(best.history), pd.DataFrame(), pd.DataFrame()
        sizes = {"cluster": self.cluster_ids_, "weight": best.sizes / best.sizes.sum(), "size": best.sizes}
        self._components = pd.DataFrame(sizes | self._describe_clusters(best))
        self._scores = best.scores | {"criterion": grid.criterion}
        self._provenance = provenance(rows, seed) | {"refit": None}
        if grid.previous is not None:
            refit = succeed(self, grid.previous) | compare(self, self._rival(grid), rows, candidates, best)
            self._provenance["refit"] = refit
        self.n_passes_ = self._provenance["n_passes"] = rows.n_passes
        self._notes += self._remarks(rows)
        if note := edge_note(grid.ks, best.scores["k"], grid.criterion):
            self._notes.append(note)
        self._warn(candidates)
        return self

    def _warn(self, candidates: Sequence[Candidate]) -> None:
        for note in self._notes:
            warn(note)
        late = sorted({item.scores["k"] for item in candidates if not item.scores["converged"]})
        if late and (max_iter := self.get_params().get("max_iter")):
            self._notes.append(
                f"The fit did not converge within max_iter={max_iter} for K={abridge(map(str, late))}. "
                "Raise max_iter."
            )
            warn(self._notes[-1], UnconvergedWarning)

    def _set_columns(self, columns: Sequence[str], named: bool) -> None:
        self._columns, self.n_features_in_ = tuple(columns), len(columns)
        self.__dict__.pop("feature_names_in_", None)
        if named:
            self.feature_names_in_ = np.array(columns, object)

    def _scale(self, n_columns: int) -> np.ndarray:
        """What each column is divided by before distances or spherical variances compare them."""
        return np.ones(n_columns) if self._scaling is None else np.array(self._scaling["scale"])

    def _open(self, data: Any, scheduler: Scheduler, **arguments: Any) -> Source:
        """Match the columns by name where both sides have names, and otherwise by position."""
        check_is_fitted(self)
        named, arguments = (
            hasattr(self, "feature_names_in_"),
            arguments | {"parallelism": scheduler.parallelism},
        )
        source = open_source(data, columns=self._columns if named else None, if_named=True, **arguments)
        reading = self._provenance.get("reading", {})
        marks = source.options.decimal or source.options.thousands
        if reading.get("thousands") == "." and source.text and not marks:
            warn(
                'The model was fitted with thousands=".", but here 1.234 is read as a number near one. '
                'Give thousands="." again, or decimal="." if that is right.'
            )
        picked = reading.get("picked") or self._columns != default_names(self.n_features_in_)
        if picked and not named and not source.named and set(self._columns) <= set(source.columns):
            return open_source(data, columns=self._columns, **arguments)
        if len(source.columns) != self.n_features_in_:
            raise DaskclusterError(
                f"X has {len(source.columns)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input: {abridge(self._columns)}. "
                "Reshape your data to (rows, columns) with those columns."
            )
        return source

    def _map(self, data: Any, function: RowFunction, read_options: dict[str, Any]) -> Any:
        scheduler = Scheduler()
        source = self._open(data, scheduler, options=ReadOptions.of(read_options))
        return map_rows(source, scheduler, function, self.missing)

    def _ask(self, data: Any, weights: Any, question: Any) -> Any:
        """One answer over the usable rows of other data."""
        scheduler = Scheduler()
        with Rows(
            self._open(data, scheduler, weights=weights), scheduler, self.missing, reused=False
        ) as rows:
            if rows.n_dropped:
                warn(rows.describe_dropped())
            return rows.ask([question])[0]

    def _record(self) -> ModelRecord:
        check_is_fitted(self)
        return recording.record_of(self)

    @classmethod
    def _restore(cls, record: ModelRecord) -> Self:
        model = cls(**record.parameters)
        recording.fill(model, record)
        return model


def _identified(
    positions: Callable[[np.ndarray], np.ndarray], ids: np.ndarray, block: np.ndarray
) -> np.ndarray:
    return ids[positions(block)]
