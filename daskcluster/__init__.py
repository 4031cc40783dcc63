"""Clustering for data that outgrows memory, on Dask.

The names in `__all__` here, in `daskcluster.flows` and in `daskcluster.scoring`, and the command line, are
the public surface. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from daskcluster._version import __version__
from daskcluster.errors import DaskclusterError, DaskclusterWarning
from daskcluster.migrations import PickledModules

if TYPE_CHECKING:
    from daskcluster.estimators.api import fit, load
    from daskcluster.estimators.grouped import GroupedModels
    from daskcluster.estimators.mixtures import AutoMixture, GaussianMixture, StudentMixture
    from daskcluster.estimators.partitioners import AgglomerativeClustering, KMeans, KMedoids, MiniBatchKMeans
    from daskcluster.io.array import read

__all__ = [
    "AgglomerativeClustering",
    "AutoMixture",
    "DaskclusterError",
    "DaskclusterWarning",
    "GaussianMixture",
    "GroupedModels",
    "KMeans",
    "KMedoids",
    "MiniBatchKMeans",
    "StudentMixture",
    "__version__",
    "fit",
    "load",
    "read",
    "unpickle",
]

# Dask, numba and scikit-learn take seconds to import, so each name loads on first use.
_HOMES = {
    **dict.fromkeys(("fit", "load"), "estimators.api"),
    **dict.fromkeys(("AutoMixture", "GaussianMixture", "StudentMixture"), "estimators.mixtures"),
    **dict.fromkeys(
        ("AgglomerativeClustering", "KMeans", "KMedoids", "MiniBatchKMeans"), "estimators.partitioners"
    ),
    "GroupedModels": "estimators.grouped",
    "read": "io.array",
}

PickledModules.install()


def unpickle(kind: str | type, attributes: dict[str, Any], files: dict[str, bytes] | None) -> Any:
    """Rebuild a pickled estimator. `pickle.load` calls this, and it is the only name of ours in a pickle.

    Args:
        kind: The name of one of the estimators or of `GroupedModels`, or a subclass of your own.
        attributes: The estimator's parameters, and whatever else had been set on it.
        files: The content of each of the model's stored files, or None if it was not fitted.
    """
    from daskcluster.store.model_files import from_files

    estimator = object.__new__(__getattr__(kind) if isinstance(kind, str) else kind)
    vars(estimator).update(attributes)
    return estimator.set_model(from_files(files)) if files else estimator


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'daskcluster' has no attribute {name!r}")
    return getattr(import_module(f"daskcluster.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
