"""The flags that several commands share, or that are a config's keys as they stand."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

Json = Annotated[bool, Parameter(name="--json", help="Print the result as JSON, and nothing else.")]
Date = Annotated[str | None, Parameter(help="Fills {date} in paths, as 2026-01-31. Default: today in UTC.")]
StorageOptions = Annotated[
    list[str] | None,
    Parameter(json_list=False, help="For fsspec, as anon=true or 'secret=${VARIABLE}'. May be repeated."),
]


@Parameter(name="*")
@dataclass
class Fitting:
    """The flags that are a fit's config keys as they stand.

    Parameters
    ----------
    k
        The number of clusters: 8, or 2..12 or 2,4,8 for a sweep. Leave it out to have it found.
    method
        auto (the default with no k), gmm (the default with one), student, kmeans, minibatch, kmedoids or
        linkage.
    columns
        The columns to cluster, as a,b,c or 'sensor_*'. Default: the numeric ones, less ids, constants and
        timestamps.
    exclude
        Columns to leave out, as id,'raw_*'.
    weights
        A column of row weights.
    criterion
        What picks a sweep's best model: bic (default), aic or knee; icl for mixtures; silhouette,
        calinski_harabasz, davies_bouldin or inertia for the other methods.
    covariance_type
        full (default), tied, diag, spherical, lowrank, or one of mclust's codes such as VEV. Several, as
        full,diag, make a sweep, and all is the 14 codes.
    rank
        The number of factors under lowrank.
    noise
        Add a uniform component to a mixture. Its rows get the label -1.
    prior
        Regularise a mixture's covariances, for few rows.
    degrees_of_freedom
        Of every student component. Default: learnt.
    standardize
        Scale each column to unit variance for the fit.
    missing
        What a row with a missing value does: keep the values that it has, drop, or raise. Default: keep,
        wherever the method can.
    categorical
        The columns that hold levels, as a,b or 'q_*', or auto for text and booleans.
    transforms
        For skewed columns: auto, or a list such as 'amount=log,x*=asinh:5', where 5 is the cofactor.
    random_state
        The seed. Default: 0.
    stability
        Refit resampled rows, and store how stable each cluster is.
    previous
        Refit from this model, keeping its cluster ids: latest (in the output), a folder, a URL or none.
        Default: the output's newest published run with the same method, k and choice of columns.
    gate
        Leave latest.json alone if the model is worse than the previous one, or its data is suspect.
        Default: on for every refit.
    keep_runs
        Keep only this many of the newest published runs, as many held-back ones among them, and the pinned.
    """

    k: Annotated[str | None, Parameter(name=["-k", "--k"])] = None
    method: str | None = None
    columns: str | None = None
    exclude: str | None = None
    weights: str | None = None
    criterion: str | None = None
    covariance_type: str | None = None
    rank: int | None = None
    noise: Annotated[bool | None, Parameter(negative="--no-noise")] = None
    prior: Annotated[bool | None, Parameter(negative="--no-prior")] = None
    degrees_of_freedom: float | None = None
    standardize: Annotated[bool | None, Parameter(negative="--no-standardize")] = None
    missing: str | None = None
    categorical: str | None = None
    transforms: str | None = None
    random_state: int | None = None
    stability: Annotated[bool | None, Parameter(negative="--no-stability")] = None
    previous: str | None = None
    gate: Annotated[bool | None, Parameter(negative="--no-gate")] = None
    keep_runs: int | None = None


@Parameter(name="*")
@dataclass
class Shared:
    """The flags that a fit and a prediction share.

    Parameters
    ----------
    filters
        Keep only such rows, as 'year >= 2020'. May be repeated.
    table_version
        A Delta Lake table's version, or an Iceberg table's snapshot id. Default: the newest.
    encoding
        Of text files. Default: UTF-8.
    separator
        Between a CSV file's cells. Default: detected.
    decimal
        A text file's decimal mark. Default: a point.
    thousands
        A text file's thousands mark. Default: none.
    header
        Whether CSV starts with names. Default: detected.
    skip_rows
        The lines above a text file's header or data.
    comment
        Ignore a text file's lines that start with this.
    workers
        Run on this many local worker processes. Default: threads in this process.
    scheduler
        Run on the Dask scheduler at this address.
    """

    date: Date = None
    filters: Annotated[list[str] | None, Parameter(name="--filter", json_list=False)] = None
    table_version: int | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: Annotated[bool | None, Parameter(negative="--no-header")] = None
    skip_rows: int | None = None
    comment: str | None = None
    storage_option: StorageOptions = None
    workers: int | None = None
    scheduler: str | None = None
