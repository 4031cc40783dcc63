"""`daskcluster.fit` and `daskcluster.load`, which give a fitted estimator in one call."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal, cast, overload

from daskcluster.engine.loading import read
from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import DaskclusterError, DaskclusterWarning, warn
from daskcluster.estimators.estimator import Estimator, UnconvergedWarning
from daskcluster.estimators.grouped import GroupedModels
from daskcluster.estimators.mixtures import AutoMixture, GaussianMixture, StudentMixture
from daskcluster.estimators.notebook import notebook_progress
from daskcluster.estimators.partitioners import AgglomerativeClustering, KMeans, KMedoids, MiniBatchKMeans
from daskcluster.estimators.registry import AnyEstimator, estimator_of
from daskcluster.groups.plan import GroupedPlan
from daskcluster.io.opening import Columns
from daskcluster.io.options import NAMES, ReadOptions, StorageOptions
from daskcluster.methods.method import UNCONVERGED
from daskcluster.methods.names import named
from daskcluster.methods.parameters import ks_of_groups
from daskcluster.model.groups import GroupedModel
from daskcluster.plan import build
from daskcluster.store.model_files import read_model

_K = int | Iterable[int] | None


@overload
def fit(data: Any, k: _K = None, *, by: str | Sequence[str], **settings: Any) -> GroupedModels: ...
@overload
def fit(data: Any, k: None = None, *, method: Literal["auto"] = ..., **settings: Any) -> AutoMixture: ...
@overload
def fit(data: Any, k: _K, *, method: Literal["auto"], **settings: Any) -> AutoMixture: ...
@overload
def fit(
    data: Any, k: int | Iterable[int], *, method: Literal["gmm"] = "gmm", **settings: Any
) -> GaussianMixture: ...
@overload
def fit(data: Any, k: _K, *, method: Literal["student"], **settings: Any) -> StudentMixture: ...
@overload
def fit(data: Any, k: _K, *, method: Literal["kmeans"], **settings: Any) -> KMeans: ...
@overload
def fit(data: Any, k: _K, *, method: Literal["minibatch"], **settings: Any) -> MiniBatchKMeans: ...
@overload
def fit(data: Any, k: _K, *, method: Literal["kmedoids"], **settings: Any) -> KMedoids: ...
@overload
def fit(
    data: Any, k: _K = None, *, method: Literal["linkage"], **settings: Any
) -> AgglomerativeClustering: ...
@overload
def fit(data: Any, k: _K = None, *, method: str, **settings: Any) -> AnyEstimator: ...
def fit(
    data: Any,
    k: _K = None,
    *,
    method: str | None = None,
    columns: Columns | None = None,
    weights: Any = None,
    previous: Any = None,
    by: str | Sequence[str] | None = None,
    **settings: Any,
) -> AnyEstimator | GroupedModels:
    """Cluster `data` on the current Dask client, or else on Dask's threads, and return the best model.

    Args:
        data: A path, glob or URL, or a list of them; a Dask array or DataFrame; a NumPy array; a pandas
            DataFrame or Series; an Arrow table; a SciPy sparse matrix.
        k: The number of clusters, or several for a sweep. The model's `sweep_` has a row for each.
            Leave it out to have it found, or where linkage is cut at a `distance_threshold`.
        method: "auto", "gmm", "student", "kmeans", "minibatch", "kmedoids" or "linkage". The default is
            "gmm" with a `k`, and without one "auto", which takes categories too and chooses transforms.
        columns: The columns to cluster. By default, the numeric ones, less a table's ids, codes,
            constants, times and calendar columns.
        weights: A column's name or an array. Weight 3 means three copies of the row.
        previous: A fitted model or its path. The fit starts from it, keeps its cluster ids and their
            names, and fills `drift_`. If it was fitted to the same files with the same settings, it is
            returned as it is.
        by: A column, or a list of them, whose values divide the rows into groups. Each group gets a model
            of its own, with K found for it unless `k` is one number. These columns are never clustered.
        **settings: Any argument of the method's estimator, such as `standardize`, `missing` or `max_iter`.
            `covariance_type` may be a list, to sweep. `criterion`, `stability` and `names` are as in
            `JobConfig`, and the options of `daskcluster.read` go here too. No model holds the credentials
            among those. `feature_names` names the columns of an array or of sparse rows.

    Returns:
        The method's fitted estimator: an `AutoMixture`, `GaussianMixture`, `StudentMixture`, `KMeans`,
        `MiniBatchKMeans`, `KMedoids` or `AgglomerativeClustering`. With `by`, the `GroupedModels`.

    Raises:
        DaskclusterError: The settings or the data cannot be used.

    Examples:
        >>> import daskcluster as dc
        >>> dc.fit("examples/penguins.csv", exclude="species").n_clusters_
        3
        >>> model = dc.fit("examples/penguins", k=range(1, 5), columns=["bill_length_mm", "bill_depth_mm"])
        >>> model.n_components
        3
        >>> model.predict("examples/penguins").compute().shape
        (344,)
        >>> list(dc.fit("examples/penguins.csv", 2, by="species", columns=["bill_length_mm", "body_mass_g"]))
        ['Adelie', 'Chinstrap', 'Gentoo']
    """
    options = ReadOptions.of({name: settings.pop(name, None) for name in NAMES})
    if method is None:
        method = "auto" if k is None else "gmm"
    if by is not None and k is None:
        k = ks_of_groups(method, settings)
    plan = build(method, k, **settings)
    if isinstance(previous, str | os.PathLike):
        previous = load(previous, storage_options=options.storage_options)
    fitted = isinstance(previous, Estimator) and previous.__sklearn_is_fitted__()
    if not (previous is None or fitted or isinstance(previous, GroupedModels)):
        raise DaskclusterError(
            f"previous must be a fitted daskcluster model or its path, not {type(previous).__name__}."
        )
    if by is not None:
        return _fit_groups(
            GroupedPlan.of(plan, by), data, options, previous, columns=columns, weights=weights
        )
    if isinstance(previous, GroupedModels):
        raise DaskclusterError(
            "The previous model has a model for each group. Give the same `by`, or one group's model."
        )
    if previous is not None:
        plan = plan.after(previous.get_model())
    scheduler = Scheduler()
    source = plan.open(data, options, columns=columns, weights=weights, parallelism=scheduler.parallelism)
    if plan.grid.previous and plan.repeats(plan.grid.previous, source):
        model = named(plan.grid.previous, plan.names, vanished=True)
        return estimator_of(model) if plan.names else cast(AnyEstimator, previous)
    plan.admit(source, scheduler)
    with (
        notebook_progress() as listener,
        read(source, scheduler, plan.features, listener) as rows,
    ):
        return estimator_of(plan.fit(rows), rows)


def _fit_groups(
    plan: GroupedPlan, data: Any, options: ReadOptions, previous: Any, **choice: Any
) -> GroupedModels:
    plan, scheduler = plan if previous is None else plan.after(previous.get_model()), Scheduler()
    source = plan.open(data, options, parallelism=scheduler.parallelism, **choice)
    if plan.previous and plan.repeats(plan.previous, source):
        return previous
    with notebook_progress() as listener, plan.read(source, scheduler, listener) as rows:
        model = plan.fit(rows)
    for note in model.warnings[len(source.notes) :]:
        warn(note, UnconvergedWarning if note.startswith(UNCONVERGED) else DaskclusterWarning)
    return GroupedModels(model)


def load(
    path: str | os.PathLike[str], *, storage_options: StorageOptions = None
) -> AnyEstimator | GroupedModels:
    """Open a saved model.

    Args:
        path: A folder that `save` wrote, a job's output folder (its latest run), a run folder or a
            model.json. It may be a URL.
        storage_options: What fsspec needs to open the URL, such as credentials.

    Returns:
        The fitted estimator, of the class that was saved, or the `GroupedModels` of a fit with `by`.

    Raises:
        DaskclusterError: There is no model at `path`, or it is damaged or from a newer version.

    Examples:
        >>> import daskcluster as dc
        >>> dc.KMeans(2).fit([[0], [6], [100], [106]]).save("out/model", report=False)
        >>> dc.load("out/model")
        KMeans(n_clusters=2)
    """
    model = read_model(path, storage_options)
    return GroupedModels(model) if isinstance(model, GroupedModel) else estimator_of(model)
