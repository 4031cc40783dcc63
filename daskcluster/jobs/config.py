"""The one description of a job. The YAML file, the command line and a flow's parameters all fill it."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from daskcluster.features.transforms import Transform
from daskcluster.jobs.gate_config import Gate
from daskcluster.jobs.job import Job, Names, Path, Paths, split_names
from daskcluster.jobs.predict_config import LabelOptions
from daskcluster.jobs.validation import Section
from daskcluster.limits import MAX_K, MAX_SWEEP

#: The keys that reach the estimator only if they are set, since most methods lack them.
MIXTURE_KEYS = ("rank", "noise", "prior", "degrees_of_freedom")


def parse_k(given: Any) -> int | list[int]:
    """Read 8, "2..12" (both ends included), "2,4,8", "2..4,8", or a list of these."""
    items = given if isinstance(given, list | tuple | range) else [given]
    text = ",".join(map(str, items[: MAX_SWEEP + 1]))
    counts: list[int] = []
    for term in text.split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:\.\.\s*(\d+)\s*)?", term)
        if not match:
            raise ValueError(f"{given!r} is not a count (8), a range (2..12) or a list (2,4,8)")
        low, high = int(match[1]), int(match[2] or match[1])
        if low < 1:
            raise ValueError(f"there must be at least 1 cluster, not {low}")
        if high < low:
            raise ValueError(f"the range {low}..{high} is empty; write {high}..{low}")
        if len(counts) + high - low >= MAX_SWEEP:
            raise ValueError(f"a sweep takes at most {MAX_SWEEP:,} counts; narrow the range")
        if high > MAX_K:
            raise ValueError(f"there can be at most {MAX_K:,} clusters, not {high:,}")
        counts.extend(range(low, high + 1))
    return counts[0] if items is not given and text.strip().isdigit() else sorted(set(counts))


def _switched(given: Any) -> Any:
    return {} if given is True else None if given is False else given


def _parse_categorical(given: Any) -> Any:
    return given if given == "auto" else split_names(given)


def _parse_transforms(given: Any) -> Any:
    """Read "auto", a mapping, or `amount=log,x*=asinh:5`."""
    if given == "auto":
        return given
    if isinstance(given, str):
        terms = [term.rpartition("=") for term in given.split(",")]
        if all(name.strip() for name, _, _ in terms):
            given = {name.strip(): value.strip() for name, _, value in terms}
    if not isinstance(given, dict):
        raise ValueError("write auto, or each column with its transform, as in amount=log,x*=asinh:5")
    return {str(name): _parse_transform(name, value) for name, value in given.items()}


def _parse_transform(name: Any, given: Any) -> Any:
    value = given
    if isinstance(given, str) and given.startswith("asinh:"):
        with suppress(ValueError):
            value = ["asinh", float(given.removeprefix("asinh:"))]
    if (transform := Transform.parse(value)) is None:
        raise ValueError(f"{name!r} takes log, asinh, or asinh:5 with any cofactor above 0, not {given!r}")
    return value if isinstance(value, str) else transform.stored()


_Categorical = Annotated[
    Literal["auto"] | list[str | int],
    BeforeValidator(_parse_categorical, json_schema_input_type=str | list[str | int]),
]
_Transforms = Annotated[
    Literal["auto"] | dict[str, Any],
    BeforeValidator(_parse_transforms, json_schema_input_type=str | dict[str, Any]),
]
_Labels = Annotated[
    LabelOptions | None, BeforeValidator(_switched, json_schema_input_type=bool | LabelOptions | None)
]
_Counts = Annotated[int | list[int], BeforeValidator(parse_k, json_schema_input_type=str | int | list[int])]


class _Fitting(Section):
    """A class of its own only so that these keys come first in Prefect's form."""

    data: Paths
    k: _Counts | None = Field(
        default=None,
        title="Clusters (k)",
        description="The number of clusters: 8, or 2..12 or 2,4,8 for a sweep. "
        "Leave it out to have it found by the method auto.",
    )
    output: Path = Field(description="The folder or URL that receives the runs and latest.json.")
    method: str = Field(
        default="gmm",
        description="auto, gmm (a Gaussian mixture), student, kmeans, minibatch, kmedoids or linkage. "
        "With no k, the default is auto.",
    )
    columns: Names | None = Field(
        default=None,
        description="The columns to cluster, by name or pattern. By default, the numeric ones, "
        "less ids, constants and timestamps.",
    )
    exclude: Names | None = Field(default=None, description="Columns to leave out, by name or pattern.")
    weights: str | None = Field(
        default=None, description="A column of row weights; 3 means three copies of the row."
    )
    criterion: str = Field(
        default="bic",
        description="What picks a sweep's best model: bic, aic or knee; icl for mixtures; silhouette, "
        "calinski_harabasz, davies_bouldin or inertia for the other methods.",
    )
    standardize: bool = Field(default=False, description="Scale each column to unit variance for the fit.")
    missing: Literal["drop", "raise", "keep"] | None = Field(
        default=None,
        description="Keep each row with the values that it has, drop and count the rows that have a missing "
        "value, or stop at the first. By default they are kept wherever the method can.",
    )
    categorical: _Categorical | None = Field(
        default=None,
        description="The columns that hold levels, by name or pattern, or auto for text and booleans.",
    )
    transforms: _Transforms | None = Field(
        default=None, description="For skewed columns: auto, or a list such as amount=log,x*=asinh:5."
    )
    random_state: int = Field(default=0, ge=0, description="The seed of samples and starts.")
    covariance_type: Names | None = Field(
        default=None,
        description="Mixtures: full (the default), tied, diag, spherical, lowrank, or one of mclust's codes "
        "such as VEV. Several make a sweep, and all is the 14 codes.",
    )
    rank: int | None = Field(default=None, ge=1, description="Mixtures: the number of factors under lowrank.")
    noise: bool | None = Field(
        default=None, description="Mixtures: add a uniform component, whose rows get the label -1."
    )
    prior: bool | None = Field(
        default=None, description="Mixtures: regularise the covariances, for few rows."
    )
    degrees_of_freedom: float | None = Field(
        default=None,
        gt=0,
        description="The student method: those of every component. By default they are learnt.",
    )
    parameters: dict[str, Any] = Field(
        default_factory=dict, description="Other arguments of the estimator, such as max_iter or tol."
    )
    checkpoint: bool | Path = Field(
        default=True,
        description="Where a killed job resumes from: true (the output), a folder or URL, or false.",
    )
    labels: _Labels = Field(
        default=None, description="Write each row's label into the run: true, or what to write beside it."
    )
    report: bool = Field(default=True, description="Write report.html, with pictures, into the run.")
    stability: bool = Field(
        default=False, description="Refit resampled rows, and store how stable each cluster is."
    )
    previous: Path | None = Field(
        default=None,
        description="Refit from this model and keep its cluster ids: latest, a folder, a URL or none. By "
        "default, the output's newest published run with the same method, k and choice of columns.",
    )
    gate: Gate = Field(
        default=None,
        description="Keep the latest model if the new one or its data is suspect: true, false, or "
        "thresholds. By default, every refit is gated.",
    )
    keep_runs: int | None = Field(
        default=None,
        ge=1,
        description="Keep only this many of the newest published runs, as many held-back ones among "
        "them, and the pinned ones.",
    )


class JobConfig(Job, _Fitting):
    """What to cluster, how, and where. Relative paths start at the working directory.

    A config cannot be changed, and refuses unknown keys. Each parameter is also an attribute.

    Examples:
        >>> from daskcluster.flows import JobConfig
        >>> config = JobConfig(data="examples/penguins", k="2..4", exclude="year", output="out/penguins")
        >>> config.k, config.exclude
        ([2, 3, 4], ['year'])
        >>> JobConfig.from_file("configs/kmeans.yaml").method
        'kmeans'
    """

    _also_parameters: ClassVar[tuple[str, ...]] = ("missing", "categorical", "transforms", *MIXTURE_KEYS)

    @model_validator(mode="before")
    @classmethod
    def _automatic_defaults(cls, given: Any) -> Any:
        """With no k and no method, the method is auto."""
        if not isinstance(given, dict):
            return given
        return {"method": "auto"} | given if given.get("k") is None else given

    @field_validator("parameters")
    @classmethod
    def _refuse_job_keys(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        if misplaced := [name for name in parameters if name in cls.model_fields]:
            raise ValueError(f"{misplaced[0]!r} is a setting of the job itself; give it at the top level")
        return parameters
