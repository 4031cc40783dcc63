"""The table of methods."""

from daskcluster.methods.auto.auto_method import AutoMethod
from daskcluster.methods.kmeans.kmeans_methods import KMeansMethod, MiniBatchMethod
from daskcluster.methods.kmeans.sparse_methods import SPARSE_METHODS
from daskcluster.methods.kmedoids.kmedoids_method import MedoidsMethod
from daskcluster.methods.linkage.linkage_method import LinkageMethod
from daskcluster.methods.method import Method, Predictor
from daskcluster.methods.mixture.elliptical_methods import GaussianMethod, StudentMethod
from daskcluster.model.base import Model

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (
        AutoMethod,
        GaussianMethod,
        StudentMethod,
        KMeansMethod,
        MiniBatchMethod,
        MedoidsMethod,
        LinkageMethod,
    )
}


def method_of(model: Model) -> Method:
    """Return the method that fitted a model, with the model's options."""
    return (SPARSE_METHODS if model.schema.stays_sparse else METHODS)[model.method].of_model(model)


def compiled_predictor(model: Model) -> Predictor:
    return method_of(model).predictor(model)
