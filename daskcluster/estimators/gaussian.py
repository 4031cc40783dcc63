"""The Gaussian mixture estimator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from daskcluster.errors import DaskclusterError
from daskcluster.estimation.constraints import CODES, CONSTRAINTS
from daskcluster.estimation.covariances import Dense
from daskcluster.estimation.redundancy import Extended
from daskcluster.estimators.elliptical import EllipticalMixture
from daskcluster.estimators.exporting import sklearn_mixture


@dataclass(eq=False, repr=False)
class GaussianMixture(EllipticalMixture):
    """A Gaussian mixture, fitted out of core. Parameters and fitted attributes follow scikit-learn's.

    By default the fit searches a sample for the best optimum, and converges on all rows in a few passes.

    Args:
        n_components: K.
        covariance_type: "full", "tied", "diag" or "spherical"; one of mclust's 14 codes, from "EII" to "VVV";
            "all" for the best of those 14 by BIC; or "lowrank" for factor analysers.
        tol: A number gives plain EM on all rows, which stops when an iteration changes the mean
            log-likelihood by less. "auto" stops by the gain that is still to come.
        reg_covar: A number is added to the variances. "auto" adds nothing, and keeps them above the
            rounding error of each column's own resolution.
        max_iter: The most iterations of any one run of EM.
        n_init: The number of starts from which the search sets out. "auto" is two.
        init_params: How starts are made: "kmeans", "k-means++", "random" or "random_from_data".
            "auto" takes in turn K-means on standardised rows, K-means on whitened rows, and K-means++.
        weights_init: (K,) weights to start from. With any of the three parts of a start of your own there
            is no search, and the fit is plain EM.
        means_init: (K, d) means to start from, in the input's units.
        precisions_init: Inverse covariances to start from, in the shape of `covariances_`.
        random_state: The seed of samples and starts.
        warm_start: Start each later `fit` from the fitted parameters.
        standardize: Measure `reg_covar`, and the families that compare columns, in each column's standard
            deviations. Those are "spherical", EII, VII, EVE, VVE, EEV and VEV. No other result depends on
            units.
        missing: What a row with a missing value does: "keep" (the default) uses the values that it has,
            "drop" leaves it out, and "raise" stops.
        categorical: The columns that hold levels, by name or pattern, or "auto" for all text, boolean and
            dictionary columns. Within a component they are independent (latent classes).
        transforms: {column or pattern: "log", "asinh" or ("asinh", cofactor)}, or "auto". Fitted arrays are
            in the transformed units, and `summary` in the input's.
        rank: The number of factors under "lowrank". By default a quarter of the columns, and 8 at most.
        noise: Add a uniform component, whose rows get the label -1.
        prior: Give the means and covariances mclust's conjugate prior, so that few rows give usable ones.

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
        cluster_ids_: (K,) each cluster's label, in the order of the fitted arrays. Only a refit leaves gaps.
        category_probabilities_: For each categorical column, a frame of components by levels.
        transforms_: The transform of each column that has one.
        sweep_: A table with a row of scores for each candidate.
        drift_: A table of how each cluster has changed since the previous model. Only a refit fills it.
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

    _method, _title = "gmm", "Gaussian mixture"

    def to_sklearn(self) -> Any:
        """scikit-learn's `GaussianMixture` with these parameters. Its labels are places in `cluster_ids_`.

        A family that scikit-learn lacks becomes "full", with the same densities.
        """
        mixture, schema, name = self._mixture(), self._result.schema, self.covariance_type_
        if schema.levels or schema.transforms:
            raise DaskclusterError(
                "scikit-learn's mixture has no categorical columns or transforms. Serve this model itself, "
                "or export a `marginal` of its other columns."
            )
        if mixture.noise:
            raise DaskclusterError(
                "scikit-learn's mixture has no noise. Serve this model itself, or fit without it."
            )
        if isinstance(mixture, Extended) and name not in ("full", "tied"):
            if mixture.redundancy.slopes.any() or name not in ("diag", "spherical"):
                return sklearn_mixture(self, mixture.densely(), None, CONSTRAINTS["full"])
            # Only if a constant's variance is the same in all components does it change no label.
            mixture, name = Extended.of(mixture.core, mixture.redundancy), "diag"
        if name in CODES or name not in CONSTRAINTS:
            return sklearn_mixture(self, mixture, Dense.of(self.covariances_), CONSTRAINTS["full"])
        # A spherical mixture of standardised columns is a diagonal one in the input's units.
        scaled = CONSTRAINTS[name].compares_columns and schema.scaling
        return sklearn_mixture(self, mixture, None, CONSTRAINTS["diag" if scaled else name])
