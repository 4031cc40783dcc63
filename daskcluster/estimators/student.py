"""The Student-t mixture estimator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from daskcluster.errors import DaskclusterError
from daskcluster.estimators.context import FitContext
from daskcluster.estimators.elliptical import EllipticalMixture
from daskcluster.estimators.parameters import AMOUNT, NONE, Rule


@dataclass(eq=False, repr=False)
class StudentMixture(EllipticalMixture):
    """A mixture of Student-t components, for clusters with heavy tails.

    One component covers a cluster and its outskirts, on which a Gaussian mixture would spend several. A
    cluster with light tails gets so many degrees of freedom that it is a Gaussian.

    Args:
        n_components: K.
        covariance_type: The family of the scale matrices. This and the following are as in `GaussianMixture`.
        tol: A number gives plain EM with scikit-learn's stopping rule.
        reg_covar: A number is added to the diagonals of the scale matrices.
        max_iter: The most iterations of any one run of EM.
        n_init: The number of starts.
        init_params: How starts are made.
        weights_init: (K,) weights to start from.
        means_init: (K, d) centres to start from.
        precisions_init: Inverse scale matrices to start from.
        random_state: The seed of samples and starts.
        warm_start: Start each later `fit` from the fitted parameters.
        standardize: Measure each column in its standard deviations, where units matter.
        missing: "keep" (the default), "drop" or "raise".
        categorical: The columns that hold levels, or "auto".
        transforms: Those of skewed columns, or "auto".
        rank: The number of factors under "lowrank".
        noise: Add a uniform component, whose rows get the label -1.
        prior: Give the centres and scale matrices a conjugate prior.
        degrees_of_freedom: ν for all components. By default each learns its own, from 1 to 10,000.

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
        category_probabilities_: For each categorical column, a frame of components by levels.
        transforms_: The transform of each column that has one.
        sweep_: A table with a row of scores for each candidate.
        drift_: A table of how each cluster has changed since the previous model. Only a refit fills it.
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

    _method, _title = "student", "Student-t mixture"
    _stored = (*EllipticalMixture._stored, "degrees_of_freedom_")
    _rules: ClassVar[Mapping[str, Rule]] = {
        **EllipticalMixture._rules,
        # Outside this range, densities lose their digits and random rows overflow.
        "degrees_of_freedom": Rule(
            "a number from 0.1 to 1e9", lambda value: AMOUNT.accepts(value) and 0.1 <= value <= 1e9
        )
        | NONE,
    }

    degrees_of_freedom: float | None = field(default=None, kw_only=True)

    @property
    def _degrees(self) -> float | None:
        return self.degrees_of_freedom

    def _explaining(self, context: FitContext) -> Any:
        if not context.schema.numeric:
            raise DaskclusterError(
                'Student-t components need a numeric column, as levels have no tails. Use method="gmm".'
            )
        return super()._explaining(context)
