"""A fitted mixture as a smooth, compact stand-in for a distribution."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import dask.dataframe as dd
import numpy as np

from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import DaskclusterError
from daskcluster.estimation import univariate
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.redundancy import Extended
from daskcluster.estimators.components import in_input_units
from daskcluster.estimators.imputation import as_frame, impute
from daskcluster.estimators.mixture import MixtureEstimator, stored_noise
from daskcluster.estimators.parameters import Rule, check, seed_from, whole
from daskcluster.io.options import ReadOptions

_THRESHOLD_VALUES = 2**22
_FRACTION = Rule(
    "a number between 0 and 1", lambda value: isinstance(value, float | np.floating) and 0 < float(value) < 1
)


class Density(MixtureEstimator):
    """The methods of a mixture that need no labels."""

    def sample(self, n_samples: int = 1) -> tuple[Any, np.ndarray]:
        """Draw rows in the input's units, and return them with their components, in component order.

        Any noise comes last, with the label -1. The rows are an (n, d) array, or a frame if the model has
        categorical columns.
        """
        check({"n_samples": n_samples}, {"n_samples": whole(1)})
        (rows, places), schema = self._draw(n_samples), self._result.schema
        return as_frame(schema, rows) if schema.levels else schema.decode(rows), np.append(
            self.cluster_ids_, -1
        )[places]

    def impute(self, X: Any, **read_options: Any) -> Any:
        """Fill the gaps with the mixture's conditional means and most probable levels.

        A table comes back whole and of its own kind, and an array as an array, lazy if it was. A path gives
        a Dask DataFrame of the model's columns where they have names, and otherwise a Dask array.
        In a transformed column, the mean is taken before transforming back.
        """
        scheduler = Scheduler()
        source, schema = self._open(X, scheduler, options=ReadOptions.of(read_options))
        if isinstance(X, dd.DataFrame | dd.Series):
            meta = self.impute(dd.utils.make_meta(X))
            return X.map_partitions(partial(self.impute, **read_options), meta=meta, enforce_metadata=False)
        return impute(X, source, scheduler, schema, self._mixture())

    def pdf(self, x: Any) -> Any:
        """The density at a number, or at each of an array's. For a model of one column."""
        return self._of_one_column(univariate.pdf, x)

    def cdf(self, x: Any) -> Any:
        """The share of the distribution that lies below each `x`. For a model of one column."""
        return self._of_one_column(univariate.cdf, x)

    def quantile(self, q: Any) -> Any:
        """The value below which each share `q` lies. For a model of one column."""
        if (np.abs(np.asarray(q, np.float64) - 0.5) > 0.5).any():
            raise DaskclusterError("A quantile's q must be from 0 to 1. Divide a percentage by 100.")
        return self._of_one_column(univariate.quantile, q)

    def marginal(self, columns: str | int | Iterable[str | int]) -> Self:
        """The fitted mixture of some of the columns, by name or position. It has no scores of its own."""
        mixture, record = self._mixture(), self._record()
        places = record.schema.find(columns)
        schema, tables = record.schema.select(places), {}
        name, chosen, shape = self._own_family().name, record.schema.places_of(schema), {}
        if isinstance(mixture, Extended) and mixture.needs_matrices(chosen):
            name, shape = "full", {"covariance_type": "full", "rank": None}
            narrow = mixture.densely().marginal(chosen)
        else:
            narrow = mixture.marginal(chosen)
        free, redundancy = schema, {}
        if isinstance(narrow, Extended):
            free = schema.select(narrow.redundancy.free(len(chosen)).tolist())
            redundancy = {"redundancy": vars(narrow.redundancy)}
        if "components" in record.tables:
            tables["components"] = record.tables["components"][
                ["cluster", "weight", "size", "degenerate"]
            ].assign(**in_input_units(narrow.components.describe(), schema))
        narrowed = replace(
            record.amended(identity=None, refit=None),
            schema=schema,
            parameters=record.parameters
            | shape
            | {
                "means_init": None,
                "precisions_init": None,
                "categorical": list(schema.categorical) or None,
                "transforms": schema.named_transforms or None,
            },
            fitted={
                key: value
                for key, value in record.fitted.items()
                if key not in (*mixture.components.arrays(), "redundancy")
            }
            | self._attributes(self._family(name, free), narrow)
            | redundancy
            | stored_noise(narrow)
            | {"lower_bound": None},
            scores={key: record.scores[key] for key in ("k", "converged", "criterion")}
            | {"covariance_type": name},
            tables=tables,
            sample=None,
        )
        return type(self)(**narrowed.parameters)._become(narrowed)

    def outlier_threshold(self, fraction: float = 0.01, X: Any = None, **read_options: Any) -> float:
        """The log-density under which this share of the rows lie; compare `score_samples` with it.

        The rows are drawn from the mixture, or else from `X`: about four million values in either case.
        """
        check({"fraction": fraction}, {"fraction": _FRACTION})
        self._refuse_without_data(X, read_options)
        log_density = self._log_density().function
        n_rows = max(10_000, _THRESHOLD_VALUES // self.n_features_in_)
        if X is None:
            values = self._draw(n_rows)[0]
        else:
            with self._rows(X, None, read_options) as rows:
                values = rows.sample(n_rows, np.random.default_rng(seed_from(self.random_state))).values
        return float(np.quantile(log_density(values), fraction))

    def _draw(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        return self._mixture().draw(n, np.random.default_rng(seed_from(self.random_state)))

    def _of_one_column(self, function: Callable[[Mixture, np.ndarray], np.ndarray], values: Any) -> Any:
        mixture = self._mixture()
        if self.n_features_in_ > 1:
            raise DaskclusterError(
                f"{function.__name__} is for one column, and the model has {self.n_features_in_}. Choose one "
                f"first: model.marginal({self._result.schema.columns[0]!r}).{function.__name__}(...)."
            )
        if self._result.schema.levels:
            raise DaskclusterError(
                f"{function.__name__} is for a numeric column. See category_probabilities_."
            )
        transform, values = self._result.schema.transforms.get(0), np.asarray(values, np.float64)
        if transform is None:
            return function(mixture, values)[()]
        if function is univariate.quantile:
            return transform.invert(function(mixture, values))[()]
        # Outside its domain, a logarithm's column has no density and no mass below.
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            encoded = transform.apply(values)
            slope = np.exp(transform.log_derivative(encoded)) if function is univariate.pdf else 1.0
            return np.where(np.isnan(values) | (encoded > -np.inf), function(mixture, encoded) * slope, 0.0)[
                ()
            ]
