"""Fitted scikit-learn estimators that predict as ours do, for serving without Dask."""

from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.estimation.centroids import Centroids
from daskcluster.estimation.constraints import Constraint
from daskcluster.io.columns import abridge


def sklearn_mixture(model: Any, mixture: Any, form: Any, constraint: Constraint) -> Any:
    """The mixture under one of scikit-learn's constraints. `form` stands in for its own covariances."""
    from sklearn.mixture import GaussianMixture

    exported, form = (
        GaussianMixture(len(mixture), covariance_type=constraint.name),
        form or mixture.components.covariances,
    )
    exported.weights_, exported.means_ = mixture.weights.copy(), mixture.components.means.copy()
    exported.covariances_, exported.precisions_, exported.precisions_cholesky_ = (
        constraint.compact(array, np.ones(model.n_features_in_)).copy()
        for array in (form.values, form.precisions, form.factors)
    )
    return _with_attributes(exported, model, "converged_", "n_iter_", "lower_bound_", *_COLUMNS)


def sklearn_kmeans(model: Any, centroids: Centroids) -> Any:
    """A standardised or spherical model becomes a pipeline of a scaler and K-means."""
    from sklearn.cluster import KMeans
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer, StandardScaler

    if model.transforms_:
        raise DaskclusterError(
            f"scikit-learn's KMeans cannot apply the `transforms` of {abridge(model.transforms_)}. "
            "Predict with this model, or transform those columns yourself and fit without `transforms`."
        )
    scaling = model._result.schema.scaling
    offset = np.array(scaling["offset"]) if scaling else 0.0
    centres = ((centroids.centres - offset) / (centroids.scale if scaling else 1)).astype(centroids.dtype)
    # Only a fit sets up the private state that scikit-learn's predict needs.
    stand_ins = np.arange(len(centres), dtype=centres.dtype)[:, None] * np.ones(centres.shape, centres.dtype)
    exported = KMeans(len(centres), init=stand_ins, n_init=1).fit(stand_ins).set_params(init=centres.copy())
    exported.cluster_centers_ = centres
    del exported.labels_
    _with_attributes(exported, model, "inertia_", "n_iter_")
    if centroids.spherical:
        return make_pipeline(_with_attributes(Normalizer(), model, *_COLUMNS), exported)
    if not scaling:
        return _with_attributes(exported, model, *_COLUMNS)
    scaler = _with_attributes(StandardScaler(), model, *_COLUMNS)
    scaler.mean_, scaler.scale_, scaler.var_ = offset, centroids.scale, centroids.scale**2
    return make_pipeline(scaler, exported)


_COLUMNS = ("n_features_in_", "feature_names_in_")


def _with_attributes(exported: Any, model: Any, *names: str) -> Any:
    vars(exported).update({name: getattr(model, name) for name in names if hasattr(model, name)})
    return exported
