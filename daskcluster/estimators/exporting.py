"""Fitted scikit-learn estimators that predict as our models do, for tools that take only those."""

from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.estimation.constraints import CODES, CONSTRAINTS
from daskcluster.estimation.covariances import Dense
from daskcluster.estimation.extended import Extended
from daskcluster.methods.mixture.elliptical_methods import GaussianMethod
from daskcluster.model.base import Model
from daskcluster.model.mixtures import EllipticalModel
from daskcluster.model.partitions import CentreModel
from daskcluster.wording import abridge


def sklearn_mixture(model: EllipticalModel) -> Any:
    """Return a Gaussian mixture under the one of scikit-learn's four families that can hold it."""
    from sklearn.mixture import GaussianMixture

    method, schema, name = GaussianMethod.of_model(model), model.schema, model.family
    if schema.levels or schema.transforms:
        raise DaskclusterError(
            "scikit-learn's mixture has no categorical columns or transforms. Serve this model itself, "
            "or export a `marginal` of its other columns."
        )
    if model.noise_weight is not None:
        raise DaskclusterError(
            "scikit-learn's mixture has no noise. Serve this model itself, or fit without it."
        )
    mixture: Any = method.mixture(model)
    form = None
    if isinstance(mixture, Extended) and name not in ("full", "tied"):
        if mixture.redundancy.slopes.any() or name not in ("diag", "spherical"):
            mixture, name = mixture.densely(), "full"
        else:
            # Only if a constant's variance is the same in all components does it change no label.
            mixture, name = Extended.of(mixture.core, mixture.redundancy), "diag"
    elif name in CODES or name not in CONSTRAINTS:
        form, name = Dense.of(method.covariances(model)), "full"
    elif name == "spherical" and schema.scaling:
        # A spherical mixture of standardised columns is a diagonal one in the input's units.
        name = "diag"
    exported, form = (
        GaussianMixture(len(mixture), covariance_type=name),
        form or mixture.components.covariances,
    )
    exported.weights_, exported.means_ = mixture.weights.copy(), mixture.components.means.copy()
    exported.covariances_, exported.precisions_, exported.precisions_cholesky_ = (
        CONSTRAINTS[name].compact(array, np.ones(len(schema.columns))).copy()
        for array in (form.values, form.precisions, form.factors)
    )
    exported.converged_, exported.n_iter_ = model.fitted.converged, model.fitted.n_iter
    exported.lower_bound_ = model.fitted.lower_bound
    return _with_columns(exported, model)


def sklearn_kmeans(model: CentreModel) -> Any:
    """Return K-means, which for a standardised or spherical model is the last step of a pipeline."""
    from sklearn.cluster import KMeans
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer, StandardScaler

    schema, fitted = model.schema, model.fitted
    if schema.transforms:
        raise DaskclusterError(
            f"scikit-learn's KMeans cannot apply the `transforms` of {abridge(schema.named_transforms)}. "
            "Predict with this model, or transform those columns yourself and fit without `transforms`."
        )
    offset, scale = (np.array(schema.scaling["offset"]), schema.scale) if schema.scaling else (0.0, 1.0)
    centres: Any = fitted.cluster_centers
    centres = centres.toarray() if schema.sparse else centres
    centres = ((centres - offset) / scale).astype(fitted.dtype)
    # Only a fit sets up the private state that scikit-learn's predict needs.
    stand_ins = np.arange(len(centres), dtype=centres.dtype)[:, None] * np.ones(centres.shape, centres.dtype)
    exported = KMeans(len(centres), init=stand_ins, n_init=1).fit(stand_ins).set_params(init=centres.copy())
    exported.cluster_centers_ = centres
    del exported.labels_
    exported.inertia_, exported.n_iter_ = fitted.inertia, fitted.n_iter
    if schema.unit:
        return make_pipeline(_with_columns(Normalizer(), model), exported)
    if not schema.scaling:
        return _with_columns(exported, model)
    scaler = _with_columns(StandardScaler(), model)
    scaler.mean_, scaler.scale_, scaler.var_ = offset, scale, scale**2
    return make_pipeline(scaler, exported)


def _with_columns(exported: Any, model: Model) -> Any:
    exported.n_features_in_ = model.schema.sparse.width if model.schema.sparse else len(model.schema.columns)
    if model.schema.named:
        exported.feature_names_in_ = np.array(model.schema.input_columns, object)
    return exported
