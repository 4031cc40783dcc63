"""Fitted scikit-learn estimators that predict as ours do, for serving without Dask."""

from typing import Any

import numpy as np

from daskcluster.numerics.centroids import Centroids
from daskcluster.numerics.families import FAMILIES
from daskcluster.numerics.mixture import Mixture


def sklearn_mixture(model: Any, mixture: Mixture) -> Any:
    """A spherical mixture of standardised columns is a diagonal one in the input's units."""
    from sklearn.mixture import GaussianMixture

    name = "diag" if model.covariance_type == "spherical" and model._scaling else model.covariance_type
    family, unit, factors = FAMILIES[name], np.ones(model.n_features_in_), mixture.factors
    exported = GaussianMixture(len(mixture), covariance_type=name)
    exported.weights_, exported.means_ = mixture.weights.copy(), mixture.means.copy()
    precisions = factors**2 if family.diagonal else factors @ factors.swapaxes(1, 2)
    exported.covariances_, exported.precisions_, exported.precisions_cholesky_ = (
        family.compact(array, unit).copy() for array in (mixture.covariances, precisions, factors)
    )
    return _with_attributes(exported, model, "converged_", "n_iter_", "lower_bound_", *_COLUMNS)


def sklearn_kmeans(model: Any, centroids: Centroids) -> Any:
    """A standardised model becomes a pipeline of a scaler and K-means."""
    from sklearn.cluster import KMeans
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    offset = np.array(model._scaling["offset"]) if model._scaling else 0.0
    centres = ((centroids.centres - offset) / centroids.scale).astype(centroids.dtype)
    # Only a fit sets up the private state that scikit-learn's predict needs.
    stand_ins = np.arange(len(centres), dtype=centres.dtype)[:, None] * np.ones(centres.shape, centres.dtype)
    exported = KMeans(len(centres), init=stand_ins, n_init=1).fit(stand_ins).set_params(init=centres.copy())
    exported.cluster_centers_ = centres
    del exported.labels_
    _with_attributes(exported, model, "inertia_", "n_iter_")
    if not model._scaling:
        return _with_attributes(exported, model, *_COLUMNS)
    scaler = _with_attributes(StandardScaler(), model, *_COLUMNS)
    scaler.mean_, scaler.scale_, scaler.var_ = offset, centroids.scale, centroids.scale**2
    return make_pipeline(scaler, exported)


_COLUMNS = ("n_features_in_", "feature_names_in_")


def _with_attributes(exported: Any, model: Any, *names: str) -> Any:
    vars(exported).update({name: getattr(model, name) for name in names if hasattr(model, name)})
    return exported
