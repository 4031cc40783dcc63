"""The table of estimators."""

from typing import cast

from daskcluster.engine.rows import Rows
from daskcluster.estimators.estimator import Estimator
from daskcluster.estimators.mixtures import AutoMixture, GaussianMixture, StudentMixture
from daskcluster.estimators.partitioners import AgglomerativeClustering, KMeans, KMedoids, MiniBatchKMeans
from daskcluster.model.base import Model

ESTIMATORS: dict[str, type[Estimator]] = {
    "auto": AutoMixture,
    "gmm": GaussianMixture,
    "student": StudentMixture,
    "kmeans": KMeans,
    "minibatch": MiniBatchKMeans,
    "kmedoids": KMedoids,
    "linkage": AgglomerativeClustering,
}
AnyEstimator = (
    AutoMixture
    | GaussianMixture
    | StudentMixture
    | KMeans
    | MiniBatchKMeans
    | KMedoids
    | AgglomerativeClustering
)


def estimator_of(model: Model, rows: Rows | None = None) -> AnyEstimator:
    """Return the estimator that wraps a model. `rows` are those of its fit, if that has just ended."""
    return cast(AnyEstimator, ESTIMATORS[model.method](**model.parameters).set_model(model, rows))
