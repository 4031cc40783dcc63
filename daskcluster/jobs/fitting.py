"""The one-call fit."""

from collections.abc import Iterable
from typing import Any

from daskcluster.data.opening import Columns
from daskcluster.data.options import ReadOptions, StorageOptions
from daskcluster.engine.rows import load
from daskcluster.estimators.methods import build


def fit(
    data: Any,
    k: int | Iterable[int] | None,
    *,
    method: str = "gmm",
    columns: Columns | None = None,
    weights: Any = None,
    criterion: str = "bic",
    standardize: bool = False,
    missing: str = "drop",
    random_state: Any = 0,
    storage_options: StorageOptions = None,
    **estimator_parameters: Any,
) -> Any:
    """Cluster `data` on the current Dask client, or else on Dask's threads, and return the best model.

    Args:
        data: A path, glob or URL, or a list of them; a Dask array or DataFrame; a NumPy array; a pandas
            DataFrame or Series; an Arrow table.
        k: The number of clusters, or several for a sweep. The model's `sweep_` has a row for each.
            None where linkage is cut at a `distance_threshold`.
        method: "gmm", "kmeans", "minibatch", "kmedoids" or "linkage".
        columns: The columns to cluster. By default, the numeric ones.
        weights: A column's name or an array. Weight 3 means three copies of the row.
        criterion: What picks a sweep's best model: "bic", "aic" or "knee"; for mixtures also "icl"; for
            the other methods also "silhouette", "calinski_harabasz", "davies_bouldin" or "inertia".
        standardize: Give every column unit variance. Centres are still reported in the input's units.
        missing: "drop" counts and leaves out rows with a missing value; "raise" stops at the first.
        random_state: The seed of samples and starts.
        storage_options: Settings and credentials for fsspec. No saved or pickled model holds them.
        **estimator_parameters: For the method's estimator. `covariance_type` may be a list to sweep.
    """
    settings = {"standardize": standardize, "missing": missing, "random_state": random_state}
    plan = build(method, k, criterion=criterion, **settings, **estimator_parameters)
    options = ReadOptions(storage_options)
    with load(
        data, columns=columns, weights=weights, missing=missing, options=options, admit=plan.admit
    ) as rows:
        return plan.fit(rows)
