"""Clustering for data that outgrows memory, on Dask.

The names in `__all__`, those in `daskcluster.flows.__all__` and the command line are the public
surface. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from daskcluster._version import __version__
from daskcluster.errors import DaskclusterError, DaskclusterWarning

if TYPE_CHECKING:
    from daskcluster.estimators.auto import AutoMixture
    from daskcluster.estimators.gaussian import GaussianMixture
    from daskcluster.estimators.kmeans import KMeans
    from daskcluster.estimators.kmedoids import KMedoids
    from daskcluster.estimators.linkage import AgglomerativeClustering
    from daskcluster.estimators.methods import load
    from daskcluster.estimators.minibatch import MiniBatchKMeans
    from daskcluster.estimators.student import StudentMixture
    from daskcluster.io.array import read
    from daskcluster.jobs.one_call import fit

__all__ = [
    "AgglomerativeClustering",
    "AutoMixture",
    "DaskclusterError",
    "DaskclusterWarning",
    "GaussianMixture",
    "KMeans",
    "KMedoids",
    "MiniBatchKMeans",
    "StudentMixture",
    "__version__",
    "fit",
    "load",
    "read",
]

# Dask, numba and scikit-learn take seconds to import, so each name loads on first use.
_HOMES = {
    "AgglomerativeClustering": "estimators.linkage",
    "AutoMixture": "estimators.auto",
    "GaussianMixture": "estimators.gaussian",
    "KMeans": "estimators.kmeans",
    "KMedoids": "estimators.kmedoids",
    "MiniBatchKMeans": "estimators.minibatch",
    "StudentMixture": "estimators.student",
    "fit": "jobs.one_call",
    "load": "estimators.methods",
    "read": "io.array",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'daskcluster' has no attribute {name!r}")
    return getattr(import_module(f"daskcluster.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
