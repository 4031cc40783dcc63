"""The estimators whose models are densities: the automatic one, and Gaussian and Student-t mixtures."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin

from daskcluster.errors import DaskclusterError
from daskcluster.estimation import univariate
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimators.estimator import fitted_value, refuse_without_data
from daskcluster.estimators.exporting import sklearn_mixture
from daskcluster.estimators.streams import StreamEstimator
from daskcluster.methods.auto.auto_method import cut
from daskcluster.methods.context import seed_from
from daskcluster.methods.method import Predictor
from daskcluster.methods.options import COUNT, Rule, check, whole
from daskcluster.methods.parameters import AutoParameters, GaussianParameters, StudentParameters
from daskcluster.methods.registry import compiled_predictor, method_of

_THRESHOLD_VALUES = 2**22
_FRACTION = Rule(
    "a number between 0 and 1", lambda value: isinstance(value, float | np.floating) and 0 < float(value) < 1
)


class DensityEstimator(DensityMixin, StreamEstimator):
    """An estimator of a mixture, which is also a smooth, compact stand-in for the data's distribution."""

    weights_: np.ndarray = fitted_value("weights")
    means_: np.ndarray = fitted_value("means")
    converged_: bool = fitted_value("converged")
    n_iter_: int = fitted_value("n_iter")

    @property
    def noise_weight_(self) -> float:
        """The share of the rows that is noise."""
        return self._fitted_model().noise_weight or 0.0

    def predict_proba(self, X: Any, **read_options: Any) -> Any:
        """Return each row's (K,) probabilities, and then the noise's; NaN for a row that `missing` drops."""
        return self._map(X, Predictor.probability_function, read_options)

    def score_samples(self, X: Any, **read_options: Any) -> Any:
        """Return each row's log-density, or NaN for a row that `missing` drops."""
        return self._map(X, Predictor.density_function, read_options)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **read_options: Any) -> float:
        """Return the mean log-density of the rows that are not dropped."""
        return self._criteria_on(X, sample_weight, read_options)["score"]

    def aic(self, X: Any, sample_weight: Any = None, **read_options: Any) -> float:
        """Return −2 log L + 2p on `X`. Lower is better."""
        return self._criteria_on(X, sample_weight, read_options)["aic"]

    def bic(self, X: Any, sample_weight: Any = None, **read_options: Any) -> float:
        """Return −2 log L + p ln N on `X`. Lower is better."""
        return self._criteria_on(X, sample_weight, read_options)["bic"]

    def icl(self, X: Any, sample_weight: Any = None, **read_options: Any) -> float:
        """Return BIC plus twice the entropy of the probabilities on `X`, which favours separate clusters."""
        return self._criteria_on(X, sample_weight, read_options)["icl"]

    def sample(self, n_samples: int = 1) -> tuple[Any, np.ndarray]:
        """Draw rows in the input's units, and return them with their components, in component order.

        Any noise comes last, with the label -1. The rows are an (n, d) array, or a frame if the model has
        categorical columns.
        """
        from daskcluster.estimators.imputation import as_frame

        check({"n_samples": n_samples}, {"n_samples": whole(1)})
        (rows, places), schema = self._draw(n_samples), self._model.schema
        labels = np.append(self.cluster_ids_, -1)[places]
        return as_frame(schema, rows) if schema.levels else schema.decode(rows), labels

    def impute(self, X: Any, **read_options: Any) -> Any:
        """Fill the gaps with the mixture's conditional means and most probable levels.

        A table comes back whole and of its own kind, and an array as an array, lazy if it was. A path gives
        a Dask DataFrame of the model's columns where they have names, and otherwise a Dask array.
        In a transformed column, the mean is taken before transforming back.
        """
        import dask.dataframe as dd

        from daskcluster.estimators.imputation import impute

        matched = self._open(X, read_options)
        if isinstance(X, dd.DataFrame | dd.Series):
            meta = self.impute(dd.utils.make_meta(X))
            return X.map_partitions(partial(self.impute, **read_options), meta=meta, enforce_metadata=False)
        return impute(X, matched.source, matched.scheduler, matched.schema, self._mixture())

    def pdf(self, x: Any) -> Any:
        """Return the density at a number, or at each of an array's. The model must have one column."""
        return self._of_one_column(univariate.pdf, x)

    def cdf(self, x: Any) -> Any:
        """Return the share of the distribution that lies below each `x`, for a model of one column."""
        return self._of_one_column(univariate.cdf, x)

    def quantile(self, q: Any) -> Any:
        """Return the value below which each share `q` lies, for a model of one column."""
        if (np.abs(np.asarray(q, np.float64) - 0.5) > 0.5).any():
            raise DaskclusterError("A quantile's q must be from 0 to 1. Divide a percentage by 100.")
        return self._of_one_column(univariate.quantile, q)

    def outlier_threshold(self, fraction: float = 0.01, X: Any = None, **read_options: Any) -> float:
        """Return the log-density under which this share of the rows lie, to compare `score_samples` with.

        The rows are drawn from the mixture, or else from `X`: about four million values in either case.

        A density alone misses errors that have won a component of their own, so to screen rows, flag those
        with a high `outlier_score` too.

        Examples:
            >>> import numpy as np
            >>> import daskcluster as dc
            >>> rows = np.r_[np.random.default_rng(0).normal(50, 5, 2000), [666, 667, 668]]
            >>> model = dc.GaussianMixture(2).fit(rows)
            >>> thin = model.score_samples(rows) < model.outlier_threshold(0.01)
            >>> unusual = thin | (model.outlier_score(rows) > 0.99)
            >>> unusual[-3:]
            array([ True,  True,  True])
        """
        check({"fraction": fraction}, {"fraction": _FRACTION})
        refuse_without_data(X, read_options)
        n_rows = max(10_000, _THRESHOLD_VALUES // self.n_features_in_)
        if X is None:
            values = self._draw(n_rows)[0]
        else:
            with self._rows(X, None, read_options) as rows:
                values = rows.sample(n_rows, np.random.default_rng(seed_from(self.random_state))).values
        log_densities = compiled_predictor(self._model).density_function().function(values)
        return float(np.quantile(log_densities, fraction))

    def _fitted_method(self) -> Any:
        """Return the method with the options of the fit, whatever parameters have been set since."""
        return method_of(self._fitted_model())

    def _mixture(self) -> Mixture:
        return self._fitted_method().mixture(self._model)

    def _draw(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        return self._fitted_method().draw(self._model, n, np.random.default_rng(seed_from(self.random_state)))

    def _criteria_on(self, data: Any, weights: Any, read_options: dict[str, Any]) -> dict[str, float]:
        with self._rows(data, weights, read_options, warns=True) as rows:
            return self._fitted_method().criteria_on(self._model, rows)

    def _of_one_column(self, function: Callable[[Mixture, np.ndarray], np.ndarray], values: Any) -> Any:
        mixture, schema = self._mixture(), self._model.schema
        if self.n_features_in_ > 1:
            raise DaskclusterError(
                f"{function.__name__} is for one column, and the model has {self.n_features_in_}. Choose one "
                f"first: model.marginal({schema.columns[0]!r}).{function.__name__}(...)."
            )
        if schema.levels:
            raise DaskclusterError(
                f"{function.__name__} is for a numeric column. See category_probabilities_."
            )
        transform, values = schema.transforms.get(0), np.asarray(values, np.float64)
        if transform is None:
            return function(mixture, values)[()]
        if function is univariate.quantile:
            return transform.invert(function(mixture, values))[()]
        # Outside its domain, a logarithm's column has no density and no mass below.
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            encoded = transform.apply(values)
            slope = np.exp(transform.log_derivative(encoded)) if function is univariate.pdf else 1.0
            results = np.where(
                np.isnan(values) | (encoded > -np.inf), function(mixture, encoded) * slope, 0.0
            )
        return results[()]


class EllipticalEstimator(DensityEstimator):
    """An estimator of a mixture whose components each have a mean and a matrix."""

    loadings_: np.ndarray = fitted_value("loadings", optional=True)
    unique_variances_: np.ndarray = fitted_value("unique_variances", optional=True)
    degenerate_: np.ndarray = fitted_value("degenerate")
    lower_bound_: float = fitted_value("lower_bound")

    @property
    def covariances_(self) -> np.ndarray:
        """The covariances, which a low-rank model makes only when they are asked for."""
        return self._fitted_method().covariances(self._model)

    @covariances_.setter
    def covariances_(self, values: np.ndarray) -> None:
        self._model = self._fitted_model().with_fitted(covariances=values)

    @property
    def covariance_type_(self) -> str:
        """The family that was fitted."""
        return self._fitted_model().family

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        """Upper-triangular U with U Uᵀ = Σ⁻¹, in the shape of `covariances_`."""
        return self._fitted_method().inverses(self._model, "factors")

    @property
    def precisions_(self) -> np.ndarray:
        """The inverse covariances."""
        return self._fitted_method().inverses(self._model, "precisions")

    @property
    def category_probabilities_(self) -> dict[str, pd.DataFrame]:
        """For each categorical column, a frame of components by levels."""
        model, index = self._fitted_model(), pd.Index(self.cluster_ids_, name="cluster")
        return {
            name: pd.DataFrame(table, index, pd.Index(levels.labels, name=name), copy=True)
            for (name, levels), table in zip(
                model.schema.categorical.items(), model.level_probabilities, strict=True
            )
        }

    def marginal(self, columns: str | int | Iterable[str | int]) -> Self:
        """Return the mixture of some of the columns, by name or position. It has no scores of its own."""
        model = self._fitted_method().marginal(self.get_model(), columns)
        return type(self)(**model.parameters).set_model(model)


class GaussianMixture(GaussianParameters, EllipticalEstimator):
    """A Gaussian mixture, fitted out of core. Parameters and fitted attributes follow scikit-learn's.

    By default the fit searches a sample for the best optimum, and converges on all rows in a few passes.

    Attributes:
        weights_: (K,) the components' shares of the rows. They sum to one with `noise_weight_`.
        noise_weight_: The share of the rows that is noise.
        means_: (K, d) the means of the numeric columns, in the input's units unless they are transformed.
        covariances_: (d, d) if "tied", (K, d) if "diag", (K,) if "spherical", and otherwise (K, d, d).
        covariance_type_: The family that was fitted, which tells what "all" chose.
        loadings_: (K, d, rank) the W of W Wᵀ + Ψ. Only "lowrank" has it, and makes `covariances_` on demand.
        unique_variances_: (K, d) the diagonal Ψ, likewise.
        precisions_: Their inverses, in the same shape.
        precisions_cholesky_: Upper-triangular U with U Uᵀ = Σ⁻¹, in the same shape.
        degenerate_: (K,) whether each component has collapsed onto a point, a plane or too few rows.
        converged_: Whether the fit met its stopping rule within `max_iter`.
        n_iter_: The number of iterations.
        lower_bound_: The mean log-likelihood of all rows under the fitted parameters.
        history_: The log-likelihood, entropy and Q on all rows, at the start and after each iteration.
        cluster_ids_: (K,) each cluster's label, in the order of the fitted arrays. There may be gaps.
        cluster_names_: The name of each cluster that `named` has given one, by id.
        category_probabilities_: For each categorical column, a frame of components by levels.
        transforms_: The transform of each column that has one.
        sweep_: A table with a row of scores for each candidate.
        drift_: A table of how each cluster has changed in a refit, or in the last `partial_fit`.
        n_passes_: The passes over all rows, reading included.
        n_features_in_: d, the number of columns.
        feature_names_in_: (d,) the columns' names, if the input had any.

    References:
        - Dempster, Laird and Rubin (1977). Maximum likelihood from incomplete data via the EM algorithm.
          Journal of the Royal Statistical Society B 39(1).
        - Varadhan and Roland (2008). Simple and globally convergent methods for accelerating the
          convergence of any EM algorithm. Scandinavian Journal of Statistics 35(2).
        - Biernacki, Celeux and Govaert (2000). Assessing a mixture model for clustering with the integrated
          completed likelihood. IEEE Transactions on Pattern Analysis and Machine Intelligence 22(7).
        - Ghahramani and Jordan (1994). Supervised learning from incomplete data via an EM approach. Advances
          in Neural Information Processing Systems 6.
        - Celeux and Govaert (1995). Gaussian parsimonious clustering models. Pattern Recognition 28(5).
        - Fraley and Raftery (2007). Bayesian regularization for normal mixture estimation and model-based
          clustering. Journal of Classification 24(2).
        - Ghahramani and Hinton (1996). The EM algorithm for mixtures of factor analyzers. Technical report
          CRG-TR-96-1, University of Toronto.

    Examples:
        >>> import numpy as np
        >>> import daskcluster as dc
        >>> centres = np.repeat([[1, 2], [10, 20]], [3000, 1000], axis=0)
        >>> model = dc.GaussianMixture(2).fit(np.random.default_rng(0).normal(centres))
        >>> order = model.means_[:, 0].argsort()
        >>> model.weights_[order].round(2)
        array([0.75, 0.25])
        >>> model.means_[order].round()
        array([[ 1.,  2.],
               [10., 20.]])
    """

    _method_name = "gmm"

    def to_sklearn(self) -> Any:
        """Return scikit-learn's `GaussianMixture` with these parameters.

        Its labels are places in `cluster_ids_`. A family that scikit-learn lacks becomes "full", with the
        same densities.
        """
        return sklearn_mixture(self._fitted_model())


class StudentMixture(StudentParameters, EllipticalEstimator):
    """A mixture of Student-t components, for clusters with heavy tails.

    One component covers a cluster and its outskirts, on which a Gaussian mixture would spend several. A
    cluster with light tails gets so many degrees of freedom that it is a Gaussian.

    Attributes:
        weights_: (K,) the components' shares of the rows. They sum to one with `noise_weight_`.
        noise_weight_: The share of the rows that is noise.
        means_: (K, d) the centres of the numeric columns.
        covariances_: The scale matrices, in the shapes of `GaussianMixture`. Where ν > 2, the covariance is
            ν / (ν − 2) times that.
        degrees_of_freedom_: (K,) each component's ν.
        covariance_type_: The family that was fitted.
        loadings_: (K, d, rank) under "lowrank".
        unique_variances_: (K, d) under "lowrank".
        precisions_: The inverses of the scale matrices.
        precisions_cholesky_: Upper-triangular U with U Uᵀ = Σ⁻¹.
        degenerate_: (K,) whether each component has collapsed onto a point, a plane or too few rows.
        converged_: Whether the fit met its stopping rule within `max_iter`.
        n_iter_: The number of iterations.
        lower_bound_: The mean log-likelihood of all rows under the fitted parameters.
        history_: The log-likelihood, entropy and Q on all rows, at the start and after each iteration.
        cluster_ids_: (K,) each cluster's label, in the order of the fitted arrays.
        cluster_names_: The name of each cluster that `named` has given one, by id.
        category_probabilities_: For each categorical column, a frame of components by levels.
        transforms_: The transform of each column that has one.
        sweep_: A table with a row of scores for each candidate.
        drift_: A table of how each cluster has changed in a refit, or in the last `partial_fit`.
        n_passes_: The passes over all rows, reading included.
        n_features_in_: d, the number of columns.
        feature_names_in_: (d,) the columns' names, if the input had any.

    References:
        - Peel and McLachlan (2000). Robust mixture modelling using the t distribution. Statistics and
          Computing 10(4).
        - Lange, Little and Taylor (1989). Robust statistical modeling using the t distribution. Journal of
          the American Statistical Association 84(408).

    Examples:
        >>> import numpy as np
        >>> import daskcluster as dc
        >>> centres = np.repeat([[0], [12]], 10_000, axis=0)
        >>> rows = centres + np.random.default_rng(0).standard_t(3, centres.shape)
        >>> model = dc.fit(rows, range(1, 5), method="student")
        >>> model.n_components, model.degrees_of_freedom_.round()
        (2, array([3., 3.]))
    """

    _method_name = "student"

    degrees_of_freedom_: np.ndarray = fitted_value("degrees_of_freedom")


class AutoMixture(AutoParameters, DensityEstimator):
    """The clusters of a table, with nothing to choose.

    Several methods cluster a sample of the rows, and the finest partition that they agree on wins. A mixture
    then carries it to all rows, with as many components for a cluster as its shape needs. The number of
    clusters does not grow with the rows. Whatever you state wins over the fit's own choice. Labels,
    probabilities and summaries are by cluster, the largest first.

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
        cluster_names_: The name of each cluster that `named` has given one, by id.
        transforms_: The transform of each column that has one.
        sweep_: A table with one row, of the model's scores.
        drift_: A table of how each cluster has changed in a refit, or in the last `partial_fit`.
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
        >>> model = dc.fit("examples/penguins.csv", exclude="species")
        >>> model.n_clusters_, model.cut(2).n_clusters_
        (3, 2)
    """

    _method_name = "auto"

    component_clusters_: np.ndarray = fitted_value("component_clusters")

    @property
    def n_clusters_(self) -> int:
        """The number of clusters."""
        return len(self.cluster_ids_)

    @property
    def choices_(self) -> pd.DataFrame:
        """Each choice, its value and its reason."""
        return pd.DataFrame(self._fitted_model().fitted.choices)

    @property
    def resolutions_(self) -> pd.DataFrame:
        """The nested clusterings that the views support best, the coarsest first. `cut` gives each."""
        table = pd.DataFrame(self._fitted_model().resolutions)
        return table.assign(chosen=table["k"] == self.n_clusters_)

    @property
    def mixture_(self) -> GaussianMixture | StudentMixture:
        """The density, whose labels are the components."""
        model = self._fitted_model().mixture
        kind = StudentMixture if model.method == "student" else GaussianMixture
        return kind(**model.parameters).set_model(model)

    def cut(self, k: int) -> Self:
        """Return the model with `k` clusters, from one to the number of components. It needs no data.

        The clusters of one cut are unions of those of any larger one.
        """
        whole = self.get_model()
        check({"k": k}, {"k": COUNT})
        model = cut(whole, k)
        return type(self)(**model.parameters).set_model(model)

    def marginal(self, columns: str | int | Iterable[str | int]) -> Any:
        """Return the mixture of some of the columns, as `mixture_.marginal` gives it."""
        return self.mixture_.marginal(columns)
