"""The K-means estimator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from daskcluster.estimators.centres import CentreEstimator
from daskcluster.estimators.context import FitContext
from daskcluster.estimators.parameters import AMOUNT, AUTO, Rule, one_of
from daskcluster.methods.kmeans.centre_search import fit_kmeans, score_clusterings
from daskcluster.methods.partitions import AUDIT_ROWS
from daskcluster.methods.sweep import Candidate


@dataclass(eq=False, repr=False)
class KMeans(CentreEstimator):
    """Exact K-means, fitted out of core. Parameters and fitted attributes follow scikit-learn's.

    By default the fit searches a sample for the best optimum, and converges on all rows.

    Args:
        n_clusters: K.
        init: "k-means++" or "random" seeds the search. With (K, d) centres in the input's units there is
            no search, and the fit is plain Lloyd.
        n_init: The number of independent searches.
        max_iter: The most iterations of any one run.
        tol: A number gives plain Lloyd on all rows, which stops when the centres' squared moves sum to
            less than that share of the columns' mean variance. "auto" stops when a step would gain too
            little for its cost, and means 1e-4 with a start of your own.
        algorithm: "lloyd".
        metric: "euclidean", or "cosine" for spherical K-means: rows count by direction, centres have unit
            length, `inertia_` sums 1 − cos, and a zero row is missing. K-medoids takes the others.
        effort: From 0.1 to 10. Less is sooner, and more gives a lower inertia.
        random_state: The seed of samples and starts.
        standardize: Measure distances, and so `inertia_`, in each column's standard deviations.
        missing: What a row with a missing value does: "keep" uses the values that it has, "drop" leaves it
            out, and "raise" stops. The default is "keep", but "drop" under the cosine.
        categorical: Refused, as levels have no mean. Mixtures, K-medoids and linkage take them.
        transforms: {column or pattern: "log", "asinh" or ("asinh", cofactor)}, or "auto". Fitted arrays are
            in the transformed units, and `summary` in the input's.

    Attributes:
        cluster_centers_: (K, d) the centres, in the input's units unless a column has a transform.
        labels_: Each row's cluster: an array for input in memory, and a lazy Dask array for a path or a Dask
            collection. A loaded model has none.
        inertia_: The weighted sum of all rows' squared distances to their centres.
        n_iter_: The number of iterations on all rows.
        history_: The inertia of all rows, at the start and after each iteration.
        cluster_ids_: (K,) each cluster's label, in the order of the fitted arrays. Only a refit leaves gaps.
        transforms_: The transform of each column that has one.
        sweep_: A table with a row of scores for each candidate.
        drift_: A table of how each cluster has changed since the previous model. Only a refit fills it.
        n_passes_: The passes over all rows, reading included.
        n_features_in_: d, the number of columns.
        feature_names_in_: (d,) the columns' names, if the input had any.

    References:
        - Lloyd (1982). Least squares quantization in PCM. IEEE Transactions on Information Theory 28(2).
        - Arthur and Vassilvitskii (2007). k-means++: the advantages of careful seeding. SODA.
        - Chi, Chi and Baraniuk (2016). k-POD: a method for k-means clustering of missing data. The American
          Statistician 70(1).
        - Dhillon and Modha (2001). Concept decompositions for large sparse text data using clustering.
          Machine Learning 42(1).
        - Telgarsky and Vattani (2010). Hartigan's method: k-means clustering without Voronoi. AISTATS.
        - Fritzke (2020). Breathing K-Means. arXiv:2006.15666.

    Examples:
        >>> import daskcluster as dc
        >>> model = dc.KMeans(2).fit([[0], [6], [100], [106]])
        >>> model.cluster_centers_[model.labels_].ravel()
        array([  3.,   3., 103., 103.])
        >>> float(model.inertia_)
        36.0
    """

    _method, _title = "kmeans", "K-means"
    _stored = ("cluster_centers_", "inertia_", "n_iter_", "_dtype")
    _rules: ClassVar[Mapping[str, Rule]] = {
        **CentreEstimator._rules,
        "tol": AMOUNT | AUTO,
        "algorithm": one_of(["lloyd"]),
    }

    n_clusters: int = 8
    _: KW_ONLY
    init: Any = "k-means++"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float | str = "auto"
    algorithm: str = "lloyd"
    metric: str = "euclidean"
    effort: float = 1.0
    random_state: Any = 0
    standardize: bool = False
    missing: str | None = None
    categorical: Any = None
    transforms: Any = None

    def _candidates(self, context: FitContext) -> list[Candidate]:
        settings = self._settings(
            context, None if isinstance(self.tol, str) else float(self.tol), self.max_iter
        )
        clusterings = fit_kmeans(context.rows, context.grid.ks, settings)
        histories: list[list[dict[str, float]]] = [
            [{"iteration": index, "inertia": inertia} for index, inertia in enumerate(item.inertias)]
            for item in clusterings
        ]
        audit = context.rows.sample(AUDIT_ROWS, np.random.default_rng(context.seed))
        return score_clusterings(clusterings, histories, audit)

    def _fitted(self, context: FitContext, best: Candidate, order: np.ndarray) -> dict[str, Any]:
        return super()._fitted(context, best, order) | {"n_iter": len(best.history) - 1}
