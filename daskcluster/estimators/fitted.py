"""What every fitted estimator does: becoming a `FitResult`, predicting, describing and saving."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from daskcluster.describe import page, tables
from daskcluster.describe.subject import Subject, sample_to_show
from daskcluster.engine.mapping import RowFunction, map_rows
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.threads import one_blas_thread
from daskcluster.errors import DaskclusterError, warn
from daskcluster.estimators import parameters, profiling
from daskcluster.estimators.matching import open_matching
from daskcluster.estimators.pickles import first_release_result
from daskcluster.features.baseline import LEAST_ROWS
from daskcluster.features.inspection import Inspector
from daskcluster.features.schema import Schema
from daskcluster.io.columns import Described
from daskcluster.io.opening import Columns
from daskcluster.io.options import ReadOptions, StorageOptions
from daskcluster.io.source import Source
from daskcluster.store.model_files import write_model
from daskcluster.store.result import FitResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PUBLIC_TABLES = ("sweep", "history", "drift")


class Fitted(BaseEstimator, ABC):
    """An estimator, less its fitting."""

    _title: ClassVar[str]
    #: the method's attributes that come from `FitResult.fitted`, where they have no underscores around them.
    #: A fit need not give all of them.
    _stored: ClassVar[tuple[str, ...]]

    random_state: Any
    missing: str | None
    sweep_: pd.DataFrame
    history_: pd.DataFrame
    drift_: pd.DataFrame
    _result: FitResult
    _label_ids: np.ndarray  #: (K,) the id of each label that `_positions` gives

    def predict(self, X: Any, **read_options: Any) -> Any:
        """Each row's cluster, or -1 for noise and for a row that `missing` drops.

        In-memory input gives a NumPy array; a path or a Dask collection gives a lazy Dask array. A batch
        in which a column is mostly missing, or far from what the fit saw, gives a warning.
        """
        check_is_fitted(self)
        return self._map(X, self._labeller(), read_options)

    @property
    def cluster_ids_(self) -> np.ndarray:
        """Each cluster's label, in the order of the fitted arrays. Only a refit leaves gaps in 0..K−1."""
        return np.sort(self._label_ids)

    @property
    def transforms_(self) -> dict[str, Any]:
        """The transform of each column that has one, in the form of the `transforms` parameter."""
        return self._result.schema.named_transforms

    def save(
        self, path: str | os.PathLike[str], *, report: bool = True, storage_options: StorageOptions = None
    ) -> None:
        """Write the model to a folder that `daskcluster.load` opens, and by default its report.html."""
        folder = write_model(self._record(), path, storage_options, report)
        if report:
            page.write_report(self._subject(), folder)

    def summary(self) -> pd.DataFrame:
        """A row for each cluster, by id and in the input's units.

        `size` and `weight` are the fitted ones, and `rows` counts the cluster's label. The description
        `set_apart_by` and the group `shares`, whose columns are named `column=level`, are figures of the rows
        with that label. The groups `centre` and `spread` (standard deviations) are the model's parameters,
        transformed back where a column has a transform. K-medoids adds `medoid_index`.
        """
        return tables.summary(self._subject())

    def profile(
        self,
        X: Any,
        columns: Columns | None = None,
        *,
        categorical: Columns = (),
        sample_weight: Any = None,
        **read_options: Any,
    ) -> pd.DataFrame:
        """Describe any columns of `X`, fitted or not, by the rows' labels. It takes one pass.

        Args:
            X: Data with the model's columns.
            columns: Names and patterns. By default, all numbers and levels, less ids and free text.
            categorical: Further columns to take as levels, though they hold numbers or dates.
            sample_weight: An array, or a column's name. Weight 3 means three copies of the row.
            **read_options: How to read `X`.

        Returns:
            A row for each cluster, by id. `rows` counts its label. The groups `centre` and `spread` hold each
            number's mean and standard deviation, and `shares` each level's share, named `column=level`. A gap
            counts in none of its column's figures, and a row with the label -1 in none at all.
        """
        scheduler, options = Scheduler(), ReadOptions.of(read_options)
        source, schema = self._open(
            X, scheduler, described=Described(columns, categorical), weights=sample_weight, options=options
        )
        asked = columns is not None
        return profiling.profile(source, scheduler, schema, self._labeller(), self.cluster_ids_, asked)

    def plot(
        self,
        kind: str = "clusters",
        X: Any = None,
        *,
        columns: Columns | None = None,
        sample_weight: Any = None,
        **read_options: Any,
    ) -> Figure:
        """Draw the model. The figure is not pyplot's: show it as a cell's value, or call its `savefig`.

        A transformed column's axis is in the input's units. Rows with gaps are hollow, and lie where the
        model expects them. "profiles" shows the shares of levels.

        Args:
            kind: "clusters", "pairs", "profiles", "categories", "uncertainty" (a mixture), "density" (a
                mixture with one numeric column), "merges" (the method "auto"), "dendrogram" (linkage),
                "criterion" (a sweep) or "convergence".
            X: Data to sample the drawn rows from. By default, rows that the fit kept; a loaded model has
                none.
            columns: Show only these of the model's columns. Two become the axes of "clusters".
            sample_weight: The weights of `X`.
            **read_options: How to read `X`.
        """
        from daskcluster.describe import plots

        subject = self._subject()
        plots.check_kind(subject, kind, columns)
        self._refuse_without_data(X, read_options | ({} if sample_weight is None else {"sample_weight": 1}))
        if X is not None:
            with self._rows(X, sample_weight, read_options) as rows:
                subject = self._subject(sample_to_show(rows, 0))
        with one_blas_thread():
            return plots.plot(subject, kind, columns)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_result")

    def __getstate__(self) -> dict[str, Any]:
        """Like a model's files, a pickle does not pass on the rows that were kept for pictures."""
        state = dict(super().__getstate__())
        return state | ({"_result": replace(self._result, sample=None)} if "_result" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_provenance" in state:
            self._become(first_release_result(self))

    def _repr_html_inner(self) -> str:
        return page.summary_html(self._subject()) if hasattr(self, "_result") else super()._repr_html_inner()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_inner()} if get_config()["display"] == "diagram" else {}
        return {"text/plain": repr(self)} | html

    @property
    def _missing(self) -> str:
        """What a missing value does. Unless that is stated, its row is kept wherever the method can."""
        return self.missing or ("keep" if self._takes_gaps() else "drop")

    def _takes_gaps(self) -> bool:
        """Return whether the method can fit and label a row from some of its values."""
        return True

    @abstractmethod
    def _positions(self) -> Callable[[np.ndarray], np.ndarray]:
        """The picklable function that gives encoded rows their places in `_label_ids`."""

    def _become(self, result: FitResult) -> Self:
        """Set the fitted attributes, from a fit or from files."""
        columns, self._result = result.schema.input_columns, result
        self.n_features_in_, self.n_passes_ = len(columns), result.provenance["n_passes"]
        self.__dict__.pop("feature_names_in_", None)
        if result.schema.named:
            self.feature_names_in_ = np.array(columns, object)
        for name in _PUBLIC_TABLES:
            setattr(self, f"{name}_", result.tables.get(name, pd.DataFrame()))
        for name in (*self._stored, "_label_ids"):
            self.__dict__.pop(name, None)
            if name.strip("_") in result.fitted:
                value = result.fitted[name.strip("_")]
                setattr(self, name, np.array(value) if isinstance(value, list) else value)
        return self

    def _held(self) -> dict[str, Any]:
        """The attributes of `_stored` as they are now, by their names in `FitResult.fitted`."""
        return {name.strip("_"): vars(self)[name] for name in self._stored if name in vars(self)}

    def _record(self) -> FitResult:
        """The result, with whatever the user has changed on the estimator since."""
        check_is_fitted(self)
        result, settings = self._result, self.get_params()
        if parameters.GENERATOR.accepts(self.random_state):
            settings["random_state"] = result.provenance["seed"]
        made = result.tables | {name: getattr(self, f"{name}_") for name in _PUBLIC_TABLES}
        return replace(
            result,
            parameters=settings,
            fitted=result.fitted | self._held(),
            tables={name: table for name, table in made.items() if len(table.columns)},
        )

    def _subject(self, sample: Sample | None = None) -> Subject:
        return Subject(self._title, self._record(), sample or self._result.sample, self._labeller)

    def _labeller(self) -> RowFunction:
        return RowFunction(partial(_identified, self._positions(), self._label_ids), np.int64)

    def _places(self, values: np.ndarray) -> np.ndarray:
        """Each encoded row's place in `cluster_ids_`, or −1."""
        ids = self._labeller().function(values)
        return np.where(ids < 0, -1, np.searchsorted(self.cluster_ids_, ids))

    def _open(self, data: Any, scheduler: Scheduler, **arguments: Any) -> tuple[Source, Schema]:
        """Other data with the model's columns, and the schema that encodes it."""
        check_is_fitted(self)
        source = open_matching(
            self._result, type(self).__name__, data, parallelism=scheduler.parallelism, **arguments
        )
        return source, replace(self._result.schema, columns=source.encoded, missing=self._missing)

    def _map(self, data: Any, function: RowFunction, read_options: dict[str, Any]) -> Any:
        scheduler = Scheduler()
        source, schema = self._open(data, scheduler, options=ReadOptions.of(read_options))
        # Making an inspector would slow the answer to a single request, which it would not judge.
        few = source.length is not None and source.length < LEAST_ROWS
        return map_rows(source, scheduler, function, schema, None if few else self._inspector())

    def _inspector(self) -> Inspector:
        result = self._result
        distances = result.parameters.get("metric") == "precomputed"
        return Inspector.of(
            result.schema, result.provenance, None if distances else result.tables.get("components")
        )

    @contextmanager
    def _rows(
        self, data: Any, weights: Any, read_options: dict[str, Any], warns: bool = False
    ) -> Iterator[Rows]:
        scheduler = Scheduler()
        source, schema = self._open(data, scheduler, weights=weights, options=ReadOptions.of(read_options))
        with Rows(source, scheduler, schema, reused=False) as rows:
            if warns and rows.n_dropped:
                warn(rows.describe_dropped())
            yield rows

    @staticmethod
    def _refuse_without_data(data: Any, options: Mapping[str, Any]) -> None:
        ReadOptions.of({name: None for name in options if name != "sample_weight"})
        given = [name for name, value in options.items() if value is not None and name != "storage_options"]
        if data is None and given:
            raise DaskclusterError(f"{min(given)} applies to X, and there is none. Give X, or leave it out.")


def _identified(
    positions: Callable[[np.ndarray], np.ndarray], ids: np.ndarray, block: np.ndarray
) -> np.ndarray:
    """Noise, whose position is −1, keeps that."""
    return np.append(ids, -1)[positions(block)]
