"""A fitted mixture as a smooth, compact stand-in for a distribution."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from daskcluster.data.columns import abridge
from daskcluster.engine.rows import Rows
from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import DaskclusterError
from daskcluster.estimators.base import Clusterer
from daskcluster.estimators.parameters import Rule, check, seed_from, whole
from daskcluster.numerics import univariate
from daskcluster.numerics.families import FAMILIES
from daskcluster.numerics.mixture import Mixture
from daskcluster.numerics.moments import diagonals

_THRESHOLD_VALUES = 2**22
_FRACTION = Rule(
    "a number between 0 and 1", lambda value: isinstance(value, float | np.floating) and 0 < float(value) < 1
)


class Density(Clusterer):
    """The methods of `GaussianMixture` that need no labels."""

    covariance_type: str

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows (n, d) from the mixture, and return them with their components, in component order."""
        mixture = self._mixture()
        check({"n_samples": n_samples}, {"n_samples": whole(1)})
        generator = np.random.default_rng(seed_from(self.random_state))
        counts = generator.multinomial(n_samples, mixture.weights / mixture.weights.sum())
        noises = (generator.standard_normal((count, self.n_features_in_)) for count in counts)
        rows = np.concatenate([mixture.colour(noise, k) for k, noise in enumerate(noises)])
        return rows, np.repeat(self.cluster_ids_, counts)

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
        places = [
            self._place(key)
            for key in ([columns] if isinstance(columns, str | int | np.integer) else columns)
        ]
        if len(set(places)) != max(1, len(places)):
            raise DaskclusterError("A marginal needs at least one column, and each only once.")
        covariances = mixture.covariances[..., places]
        covariances = covariances if covariances.ndim == 2 else covariances[:, places]
        means, unit = mixture.means[:, places], self._scale(self.n_features_in_)[places] ** 2
        compact = FAMILIES[self.covariance_type].compact(covariances, unit)
        narrowed = replace(
            record,
            columns=[record.columns[j] for j in places],
            scaling=record.scaling
            and {name: [values[j] for j in places] for name, values in record.scaling.items()},
            parameters=record.parameters | {"means_init": None, "precisions_init": None},
            fitted=record.fitted
            | {"means": means.tolist(), "covariances": compact.tolist(), "lower_bound": None},
            scores={name: record.scores[name] for name in ("k", "covariance_type", "converged", "criterion")},
            provenance=record.provenance | {"identity": None, "refit": None},
            tables={},
        )
        model = self._restore(narrowed)
        if not self._components.empty:
            model._components = self._components.assign(**describe(model._mixture()))
        return model

    def outlier_threshold(self, fraction: float = 0.01, X: Any = None) -> float:
        """The log-density under which this share of the rows lie; compare `score_samples` with it.

        The rows are drawn from the mixture, or else from `X`: about four million values in either case.
        """
        check({"fraction": fraction}, {"fraction": _FRACTION})
        mixture = self._mixture()
        n_rows = max(10_000, _THRESHOLD_VALUES // self.n_features_in_)
        if X is None:
            values = self.sample(n_rows)[0]
        else:
            scheduler = Scheduler()
            with Rows(self._open(X, scheduler), scheduler, self.missing, reused=False) as rows:
                values = rows.sample(n_rows, np.random.default_rng(seed_from(self.random_state))).values
        return float(np.quantile(mixture.classify(values)[1], fraction))

    @abstractmethod
    def _mixture(self) -> Mixture:
        """The fitted parameters. It refuses an unfitted model."""

    def _place(self, key: str | int) -> int:
        if key in self._columns:
            return self._columns.index(str(key))
        if isinstance(key, int | np.integer) and 0 <= key < len(self._columns):
            return int(key)
        raise DaskclusterError(f"The model has no column {key!r}. Its columns are {abridge(self._columns)}.")

    def _of_one_column(self, function: Callable[[Mixture, np.ndarray], np.ndarray], values: Any) -> Any:
        mixture = self._mixture()
        if self.n_features_in_ > 1:
            raise DaskclusterError(
                f"{function.__name__} is for one column, and the model has {self.n_features_in_}. "
                f"Choose one first: model.marginal({self._columns[0]!r}).{function.__name__}(...)."
            )
        return function(mixture, np.asarray(values, np.float64))[()]


def describe(mixture: Mixture) -> dict[str, list[Any]]:
    """The mixture's columns of the components table."""
    covariances = mixture.covariances
    matrices = covariances if covariances.ndim == 3 else map(np.diag, covariances)
    return {
        "centre": mixture.means.tolist(),
        "variance": diagonals(covariances).tolist(),
        "covariance": [matrix.tolist() for matrix in matrices],
    }
