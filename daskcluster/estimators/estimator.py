"""The base of the scikit-learn estimators, each of which wraps a method's options and one model."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

import daskcluster
from daskcluster.describe import page, tables
from daskcluster.describe.crosstabs import profile
from daskcluster.describe.outliers import outlier_function
from daskcluster.describe.reasons import explain
from daskcluster.describe.rules import rules_table
from daskcluster.describe.stability import stability
from daskcluster.describe.subject import Subject, sample_to_show
from daskcluster.describe.typical_rows import typical_rows
from daskcluster.engine.mapping import RowFunction
from daskcluster.engine.rows import Rows
from daskcluster.engine.threads import one_blas_thread
from daskcluster.errors import DaskclusterError, DaskclusterWarning, warn
from daskcluster.estimators.notebook import notebook_progress
from daskcluster.io.columns import Described
from daskcluster.io.opening import Columns
from daskcluster.io.options import ReadOptions, StorageOptions
from daskcluster.methods.kmeans.sparse_methods import SPARSE_METHODS
from daskcluster.methods.method import UNCONVERGED, Method, Predictor
from daskcluster.methods.names import ClusterNames, checked_names, named
from daskcluster.methods.options import GENERATOR, NONE, check, documented_arguments, options_of, whole
from daskcluster.methods.parameters import PARAMETERS, Parameters
from daskcluster.methods.prediction import MatchedInput
from daskcluster.methods.registry import METHODS
from daskcluster.methods.terms import names_of
from daskcluster.migrations import from_old_pickle
from daskcluster.model.base import Model
from daskcluster.model.document import from_document
from daskcluster.plan import Plan, fit_model, new_warnings
from daskcluster.sql.query import to_sql
from daskcluster.store.model_files import to_files, write_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class UnconvergedWarning(DaskclusterWarning, ConvergenceWarning):
    """Filters for either this package's warnings or scikit-learn's catch it."""


class Estimator(Parameters, BaseEstimator):
    """A subclass also inherits from its method's parameters, which give it its constructor."""

    _method_name: ClassVar[str]
    _model: Any  #: as it was fitted, whatever parameters have been set since

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Complete an estimator's docstring with the arguments that its parameters declare."""
        super().__init_subclass__(**keywords)
        if "_method_name" in vars(cls) and cls.__doc__:
            opening, heading, rest = inspect.cleandoc(cls.__doc__).partition("Attributes:")
            cls.__doc__ = f"{opening}{documented_arguments(cls)}\n\n{heading}{rest}"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **read_options: Any) -> Self:
        """Fit to anything that `daskcluster.fit` takes.

        Args:
            X: The data.
            y: Ignored, as in scikit-learn's clusterers. To guide a mixture by the classes of some rows, put
                them in a column of `X` and name it in the parameter `known`.
            sample_weight: An array, or a column's name.
            **read_options: Those of `daskcluster.read`, such as `filters`, `exclude` and `storage_options`.
                Every method that takes data has them. `feature_names` names the columns of an array or of
                sparse rows.
        """
        method = self._method()
        method.check_options()
        warm = getattr(self, "warm_start", False) and self.__sklearn_is_fitted__()
        method.check_grid(grid := replace(method.grid(), warm=self._model if warm else None))
        plan, options = Plan(method, grid), ReadOptions.of(read_options)
        with notebook_progress() as listener, plan.load(X, options, listener, weights=sample_weight) as rows:
            return self.set_model(replace(fit_model(method, rows, grid), parameters=method.parameters), rows)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **read_options: Any) -> Any:
        """Fit, then label the same rows."""
        return self.fit(X, sample_weight=sample_weight, **read_options).predict(X, **read_options)

    def predict(self, X: Any, **read_options: Any) -> Any:
        """Return each row's cluster, or -1 for noise and for a row that `missing` drops.

        In-memory input gives a NumPy array; a path or a Dask collection gives a lazy Dask array. A batch
        in which a column is mostly missing, or far from what the fit saw, gives a warning.
        """
        return self._map(X, Predictor.labeller, read_options)

    def save(
        self, path: str | os.PathLike[str], *, report: bool = True, storage_options: StorageOptions = None
    ) -> None:
        """Write the model to a folder that `daskcluster.load` opens, and by default its report.html."""
        model = self.get_model()
        folder = write_model(model, path, storage_options, report)
        if report:
            page.write_report(Subject(model), folder)

    def named(self, names: ClusterNames) -> Self:
        """Return a copy of the model with names for its clusters, which `cluster_names_` then holds.

        Summaries, pictures, the report, SQL and label folders show the names. They are saved with the model,
        and a refit with `previous` carries them with the ids. `fit` and `cut` number the clusters anew, so
        their results have none. `predict` still gives ids.

        Args:
            names: Any text for some of the ids in `cluster_ids_`. The other clusters keep the names that they
                have, and None takes a name away.

        Raises:
            DaskclusterError: An id is not one of the model's, or a name is blank or is not text.

        Examples:
            >>> import daskcluster as dc
            >>> model = dc.KMeans(2, init=[[20], [50]]).fit({"age": [19, 21, 48, 52]})
            >>> model.named({0: "students", 1: "families"}).cluster_names_
            {0: 'students', 1: 'families'}
        """
        model = named(self._fitted_model(), checked_names(names))
        # `copy.copy` would pickle the model, and so lose the rows that its pictures show.
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin.set_model(model)

    def summary(self) -> pd.DataFrame:
        """Return a table with a row for each cluster, by id and in the input's units.

        `size` and `weight` are the fitted ones, and `rows` counts the cluster's label. The description
        `set_apart_by` and the group `shares`, whose columns are named `column=level`, are figures of the rows
        with that label. The groups `centre` and `spread` (standard deviations) are the model's parameters,
        transformed back where a column has a transform. K-medoids adds `medoid_index`. `terms` lists each
        cluster's words under `describe_by`, or its leading columns if the rows were sparse. A model
        with names begins with the column `name`.
        """
        return tables.summary(Subject(self._fitted_model()))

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
        matched = self._open(
            X, read_options, described=Described(columns, categorical), weights=sample_weight
        )
        return profile(matched, asked=columns is not None)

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
        model expects them. "profiles" shows the shares of levels. For embeddings and sparse rows, "clusters"
        is a map on which neighbours stay together.

        Args:
            kind: "clusters", "pairs", "profiles", "categories", "uncertainty" (a mixture), "density" (a
                mixture with one numeric column), "resolutions" and "merges" (the method "auto"),
                "dendrogram" (linkage), "criterion" (a sweep) or "convergence".
            X: Data to sample the drawn rows from. By default, rows that the fit kept; a loaded model has
                none.
            columns: Show only these of the model's columns. Two become the axes of "clusters".
            sample_weight: The weights of `X`.
            **read_options: How to read `X`.
        """
        from daskcluster.describe import plots

        model = self._fitted_model()
        plots.check_kind(Subject(model), kind, columns)
        refuse_without_data(X, read_options, sample_weight)
        if X is not None:
            with self._rows(X, sample_weight, read_options) as rows:
                model = replace(model, sample=sample_to_show(rows, 0))
        with one_blas_thread():
            return plots.plot(Subject(model), kind, columns)

    def stability(
        self, X: Any = None, *, n_refits: int | None = None, sample_weight: Any = None, **read_options: Any
    ) -> pd.DataFrame:
        """Measure how far to trust each cluster, from bounded samples of the data that was fitted.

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
        check({"n_refits": n_refits}, {"n_refits": whole(1) | NONE})
        refuse_without_data(X, read_options, sample_weight)
        if X is not None:
            with self._rows(X, sample_weight, read_options) as rows:
                return stability(self.get_model(), rows, n_refits).set_index("cluster")
        if (table := self._fitted_model().tables.get("stability")) is None:
            raise DaskclusterError("The fit did not measure its stability. Give the data: stability(data).")
        return table.set_index("cluster")

    def rules(self, X: Any = None, *, sample_weight: Any = None, **read_options: Any) -> pd.DataFrame:
        """State each cluster as at most four conditions, on round thresholds in the input's units and levels.

        Args:
            X: Data to learn and judge the rules on, in one pass. Without it, those that the fit stored.
            sample_weight: The weights of `X`.
            **read_options: How to read `X`.

        Returns:
            A row for each cluster, by id. `rule` is a condition that `DataFrame.query` takes, or None where
            no short one fits. `precision` is the share of the rows that it selects which are in the cluster,
            and `recall` the share of the cluster that it selects, both on rows that it was not learnt from.
            `name` and `note` are there if any cluster has one. A note says why there is no rule.

        Examples:
            >>> import daskcluster as dc
            >>> import pandas as pd
            >>> people = pd.DataFrame({"age": [*range(18, 43), *range(58, 83)]})
            >>> sorted(dc.KMeans(2, random_state=0).fit(people).rules()["rule"])
            ['age < 50', 'age >= 50']
        """
        refuse_without_data(X, read_options, sample_weight)
        matched = None if X is None else self._open(X, read_options, weights=sample_weight)
        return rules_table(self._fitted_model(), matched)

    def typical_rows(self, X: Any, n: int = 5, **read_options: Any) -> pd.DataFrame:
        """Return the most central rows of each cluster, with all their columns. It takes one pass.

        Args:
            X: Data with the model's columns, and any others.
            n: The most rows to give for a cluster.
            **read_options: How to read `X`. `exclude` leaves columns out of the result.

        Returns:
            The rows by `label`, the most central first. A pandas frame keeps its index, and otherwise the
            index holds the rows' numbers in `X`. A gap never makes a row more central.

        Examples:
            >>> import daskcluster as dc
            >>> table = {"name": list("abcdef"), "income": [10, 12, 17, 90, 96, 99]}
            >>> dc.KMeans(2, init=[[0], [90]]).fit({"income": table["income"]}).typical_rows(table, 1)
              name  income  label
            1    b      12      0
            4    e      96      1
        """
        check({"n": n}, {"n": whole(1)})
        return typical_rows(self.get_model(), X, n, ReadOptions.of(read_options))

    def outlier_score(self, X: Any, **read_options: Any) -> Any:
        """Return the share of the fitted rows that are less odd than each row, from 0 to 1.

        It means the same for every method. An error scores high even if the fit gave it a cluster, and a gap
        makes a row neither more nor less odd. A row that `missing` drops gets NaN. A path or a Dask
        collection gives a lazy Dask array.

        Examples:
            >>> import numpy as np
            >>> import daskcluster as dc
            >>> ages = np.r_[np.random.default_rng(0).normal(40, 10, 1000), [400, 410]]
            >>> dc.KMeans(2).fit(ages).outlier_score([[40], [400]]).round(1)
            array([0., 1.])
        """
        return self._map(X, outlier_function, read_options)

    def explain(self, X: Any, **read_options: Any) -> Any:
        """Return each column's part in each row's label and outlier score.

        Args:
            X: Data with the model's columns.
            **read_options: How to read `X`.

        Returns:
            A row for each row of `X`, with its `label` and `runner_up`. The group `membership` adds up to
            the label's lead over the runner-up: the log-odds for a mixture, and otherwise the difference of
            the distances, which K-means squares. The group `oddness` adds up to the quantity that
            `outlier_score` ranks. A frame keeps its index, and a path or a Dask collection gives a lazy Dask
            DataFrame.

        Examples:
            >>> import daskcluster as dc
            >>> columns = ["age", "income", "orders", "basket"]
            >>> model = dc.fit("examples/customers.csv", 1, columns=columns)
            >>> why = model.explain([{"age": 41, "income": 5_800_000, "orders": 30, "basket": 85}])
            >>> why["oddness"].idxmax(axis=1).item()
            'income'
        """
        return explain(self._open(X, read_options))

    def to_sql(
        self,
        table: str | list[str],
        dialect: str = "duckdb",
        keep: Columns = (),
        *,
        approximate: bool = False,
    ) -> str:
        """Return one SQL `SELECT` that gives each row of a table the label that `predict` would.

        Its columns are those of `keep`, then `label`, and then `name` if any cluster has one. The label is
        NULL for a row that `predict` would refuse, or that the query cannot label as the model would.

        Args:
            table: The name of a table or a view, such as "shop.customers", or a list of its parts. It must
                have the model's columns. All names are quoted, so their case counts.
            dialect: "duckdb", "postgres", "bigquery", "snowflake" or "spark".
            keep: The columns to give beside the label, such as a key.
            approximate: Whether to allow an approximation where exact SQL would be too large. A warning then
                states it, with its measured agreement.

        Raises:
            DaskclusterError: Exact SQL would be too large, or the model is of sparse rows or of precomputed
                distances. The message gives the remedy.

        Examples:
            >>> import duckdb
            >>> import daskcluster as dc
            >>> model = dc.KMeans(2, init=[[0], [90]]).fit({"income": [0, 6, 100, 106]})
            >>> database = duckdb.connect().execute("CREATE TABLE people AS SELECT 7 AS id, 97 AS income")
            >>> database.execute(model.to_sql("people", keep=["id"])).fetchall()
            [(7, 1)]
        """
        return to_sql(self.get_model(), table, dialect, keep, approximate)

    def get_model(self) -> Any:
        """Return the fit as immutable data, which only another estimator's `set_model` should rely on."""
        return self._with_parameters(self.get_params())

    def set_model(self, model: Model, rows: Rows | None = None) -> Self:
        """Take on a model. If the `rows` of its fit are given, its warnings are given too."""
        self._model = model
        for note in new_warnings(model, rows) if rows else ():
            warn(note, UnconvergedWarning if note.startswith(UNCONVERGED) else DaskclusterWarning)
        return self

    @property
    def cluster_ids_(self) -> np.ndarray:
        """Each cluster's label, in the order of the fitted arrays. Only a refit leaves gaps in 0..K−1."""
        return self._fitted_model().cluster_ids

    @property
    def cluster_names_(self) -> dict[int, str]:
        """The name of each cluster that `named` has given one, by id."""
        return self._fitted_model().cluster_names

    @property
    def transforms_(self) -> dict[str, Any]:
        """The transform of each column that has one, in the form of the `transforms` parameter."""
        return self._fitted_model().schema.named_transforms

    @property
    def n_features_in_(self) -> int:
        return self._fitted_model().schema.n_read

    @property
    def feature_names_in_(self) -> np.ndarray:
        if names := names_of(self._fitted_model()):
            return np.array(names, object)
        if not (schema := self._model.schema).named:
            raise AttributeError("The model has no feature_names_in_, since its input had no names.")
        return np.array(schema.read_columns, object)

    @property
    def n_passes_(self) -> int:
        return self._fitted_model().provenance.n_passes

    @property
    def sweep_(self) -> pd.DataFrame:
        return self._table("sweep")

    @property
    def history_(self) -> pd.DataFrame:
        return self._table("history")

    @property
    def drift_(self) -> pd.DataFrame:
        return self._table("drift")

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "raise"
        tags.input_tags.sparse = self._method_name in ("auto", *SPARSE_METHODS)
        return tags

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the model as its files. Lazy labels stay behind, as they hold the input or its secrets."""
        state = {name: value for name, value in vars(self).items() if name != "_model"}
        if not isinstance(state.get("labels_"), np.ndarray):
            state.pop("labels_", None)
        files = (
            to_files(self._with_parameters(self._model.parameters)) if self.__sklearn_is_fitted__() else None
        )
        # Only a user's own subclass is pickled by the name of its module.
        kind, name = type(self), type(self).__name__
        return daskcluster.unpickle, (
            name if getattr(daskcluster, name, None) is kind else kind,
            state,
            files,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open the pickle of a release before 0.3."""
        fit = from_old_pickle(self._method_name, state)
        self.__dict__.update(state)
        if fit:
            self.set_model(from_document(*fit))

    def _repr_html_inner(self) -> str:
        return (
            page.summary_html(Subject(self._model))
            if self.__sklearn_is_fitted__()
            else super()._repr_html_inner()
        )

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_inner()} if get_config()["display"] == "diagram" else {}
        return {"text/plain": repr(self)} | html

    def _method(self) -> Method:
        """Return the method with the parameters as they are set now."""
        kind = PARAMETERS[self._method_name]
        return METHODS[self._method_name](kind(**{name: getattr(self, name) for name in options_of(kind)}))

    def _fitted_model(self) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._model

    def _with_parameters(self, parameters: Mapping[str, Any]) -> Model:
        """Return the model with these parameters, and with the fit's seed in place of a generator."""
        model = self._fitted_model()
        own = {name: parameters[name] for name in self._method().parameters if name in parameters}
        seed = {"random_state": model.provenance.seed} if GENERATOR.accepts(own["random_state"]) else {}
        return replace(model, parameters=own | seed)

    def _table(self, name: str) -> pd.DataFrame:
        tables = self._fitted_model().tables
        return tables[name] if name in tables else pd.DataFrame()

    def _open(self, data: Any, read_options: dict[str, Any], **arguments: Any) -> MatchedInput:
        model, missing, options = self._fitted_model(), self._method().missing, ReadOptions.of(read_options)
        return MatchedInput.open(model, data, missing, type(self).__name__, options=options, **arguments)

    def _map(
        self, data: Any, choose: Callable[[Predictor], RowFunction], read_options: dict[str, Any]
    ) -> Any:
        return self._open(data, read_options).map(choose)

    @contextmanager
    def _rows(
        self, data: Any, weights: Any, read_options: dict[str, Any], warns: bool = False
    ) -> Iterator[Rows]:
        with self._open(data, read_options, weights=weights).rows() as rows:
            if warns and rows.n_dropped:
                warn(rows.describe_dropped())
            yield rows


def fitted_value(name: str, optional: bool = False) -> Any:
    """Return an estimator's attribute for a fitted value. Assigning to it gives the estimator a new model."""

    def read(self: Estimator) -> Any:
        if (value := getattr(self._fitted_model().fitted, name)) is None and optional:
            raise AttributeError(f"This {type(self).__name__} has no {name}_.")
        return value

    def assign(self: Estimator, value: Any) -> None:
        if self.__sklearn_is_fitted__():
            self._model = self._model.with_fitted(**{name: value})

    return property(read, assign)


def refuse_without_data(data: Any, read_options: Mapping[str, Any], weights: Any = None) -> None:
    """Refuse options that say how to read data where there is none."""
    ReadOptions.of(dict.fromkeys(read_options))
    options = {**read_options, "sample_weight": weights, "storage_options": None}
    given = [name for name, value in options.items() if value is not None]
    if data is None and given:
        raise DaskclusterError(f"{min(given)} applies to X, and there is none. Give X, or leave it out.")
