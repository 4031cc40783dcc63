"""The keys of a fit and of a prediction. The YAML file, the flags and Prefect's form all come from these."""

from __future__ import annotations

import datetime
import os
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self, TypeVar, Union

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    SkipValidation,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)

from daskcluster.errors import DaskclusterError
from daskcluster.io.options import NAMES, ReadOptions
from daskcluster.jobs.cluster_config import ClusterConfig
from daskcluster.jobs.config_file import Section, explain, read_settings
from daskcluster.jobs.config_values import (
    Categorical,
    Counts,
    Filters,
    Names,
    NamesById,
    NaValuesKey,
    Path,
    Paths,
    StoreSettings,
    Transforms,
    fill_date,
    from_environment,
    spell,
)
from daskcluster.methods.options import Option, check, options_of, rules_of
from daskcluster.methods.parameters import PARAMETERS, Parameters, ks_of_groups, options_by_method

#: The options of the methods that a config spells in ways of its own.
SPELT_OPTIONS = {
    "random_state": int,
    "categorical": Categorical,
    "transforms": Transforms,
    "covariance_type": Names,
}
_METHOD_OPTIONS = options_by_method()
_DATED_KEYS = ("data", "output", "model", "previous", "checkpoint", "filters", "feature_names")
# A flag changes only the names that it gives in these.
_MERGED_KEYS = ("parameters", "storage_options", "labels")


class LabelOptions(Section):
    """What is written beside each row's label."""

    keep: Names | None = Field(default=None, description="Columns of the input to copy, for joining.")
    probabilities: bool = Field(default=False, description="Mixtures: write each cluster's probability.")
    log_density: bool = Field(default=False, description="Mixtures: write each row's log-density.")
    outlier_score: bool = Field(
        default=False, description="Write the share of the fitted rows that are less odd than each row."
    )
    reason: bool = Field(
        default=False, description="Write the name of the column in which each row is oddest."
    )

    def stored(self) -> dict[str, Any]:
        """Return the options as runs and label folders record them, which is the newer ones only if set."""
        unset = {name for name in ("outlier_score", "reason") if not getattr(self, name)}
        return self.model_dump(mode="json", include=set(LabelOptions.model_fields) - unset)


class GateOptions(Section):
    """When a run is held back. A threshold of null is not checked."""

    min_rows: int | None = Field(default=None, ge=0, description="The least number of usable rows.")
    min_row_ratio: float | None = Field(
        default=0.1, ge=0, description="The least number of rows, as a share of the previous model's."
    )
    max_missing_rise: float | None = Field(
        default=0.25,
        ge=0,
        le=1,
        description="The most by which the share of missing values may rise, in rows or in any column.",
    )
    max_repeat_rise: float | None = Field(
        default=0.1,
        ge=0,
        le=1,
        description="The most by which the share of one repeated row, or one value of a column, may rise.",
    )
    max_vanished_weight: float | None = Field(
        default=0.75, ge=0, le=1, description="The most weight that the vanished clusters may have had."
    )
    max_lost_groups: float | None = Field(
        default=0.5,
        ge=0,
        le=1,
        description="With `by`: the largest share of the previous rows whose groups may lose their models.",
    )
    max_shift: float | None = Field(
        default=5, ge=0, description="The most by which the median cluster may move, in its deviations."
    )
    max_spread_ratio: float | None = Field(
        default=5, ge=1, description="The greatest factor by which a column may widen or narrow."
    )
    max_unit_ratio: float | None = Field(
        default=1.5,
        ge=1,
        description="The greatest factor by which all values of a column may be multiplied.",
    )
    mixed_up_columns: bool | None = Field(
        default=True, description="Whether to look for columns that were swapped, copied or misjoined."
    )
    max_score_drop: float | None = Field(
        default=None,
        ge=0,
        description="How much worse the previous model may score on the new data than on its own: in nats "
        "a row for a mixture, and otherwise as the logarithm of the ratio of inertias.",
    )


def _gate_section(given: Any) -> Any:
    """Name a fault in a threshold as that, and not as a failure to be true or false."""
    try:
        return GateOptions.model_validate(given) if isinstance(given, dict) else given
    except ValidationError as error:
        raise ValueError(explain(error)) from None


def _labels_section(given: Any) -> Any:
    if isinstance(given, bool):
        return {} if given else None
    return given


_Gate = Annotated[bool | GateOptions | None, BeforeValidator(_gate_section)]
_Labels = Annotated[
    LabelOptions | None, BeforeValidator(_labels_section, json_schema_input_type=bool | LabelOptions | None)
]


class Job(Section):
    """How the input is read, and where the job runs. As a config's first base, its keys come last."""

    filters: Filters = Field(
        default=None,
        description="Conditions that every row must meet, as `year >= 2020` or `island in Dream,Biscoe`.",
    )
    table_version: int | None = Field(
        default=None,
        description="A Delta Lake table's version, or an Iceberg table's snapshot id. Default: the newest.",
    )
    na_values: NaValuesKey = Field(
        default=None,
        description="Further words and numbers that mean a missing value, as -999,unknown, or by column as "
        "age=-1,region=NA. A column that is named has no others.",
    )
    encoding: str | None = Field(default=None, description="Text files: the encoding, if it is not UTF-8.")
    separator: str | None = Field(default=None, description="CSV: what separates cells. Default: detected.")
    decimal: str | None = Field(
        default=None, description="The decimal mark of numbers in text. Default: detected."
    )
    thousands: str | None = Field(default=None, description="The mark between thousands in such numbers.")
    header: bool | None = Field(
        default=None, description="CSV: whether the first row holds names. Default: detected."
    )
    skip_rows: int | None = Field(
        default=None, ge=0, description="Text files: the lines above the header or data."
    )
    comment: str | None = Field(default=None, description="Text files: what the lines to ignore start with.")
    storage_options: StoreSettings = Field(
        default_factory=dict,
        description="Settings and credentials for fsspec. ${NAME} is taken from the environment.",
    )
    cluster: ClusterConfig = Field(
        default_factory=ClusterConfig, description="Where the job runs. Default: threads in this process."
    )

    #: the keys that held a {date}, as they were before it was filled in
    _templates: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _drop_keys_not_given(cls, given: Any) -> Any:
        """None means that a key is not given. Prefect's form sends it, and so does a bare key in YAML."""
        if not isinstance(given, dict):
            return given
        return {
            key: value for key, value in given.items() if value is not None or key not in cls.model_fields
        }

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read a YAML file. Any fault is a `DaskclusterError` that names the key."""
        return read_config(cls, os.fspath(path), {})

    def with_date(self, day: datetime.date) -> Self:
        """Return the config with `day` filled into its paths and filters."""
        dated = self.model_copy(
            update={key: fill_date(value, day) for key, value in self if key in _DATED_KEYS}
        )
        changed = {key: value for key, value in self if key in _DATED_KEYS and value != getattr(dated, key)}
        dated._templates = self._templates | changed
        return dated

    def as_written(self, key: str) -> Any:
        """Return a key's value with any {date} that has since been filled in."""
        return self._templates.get(key, getattr(self, key))

    def read_options(self) -> ReadOptions:
        given = {name: getattr(self, name, None) for name in NAMES}
        return ReadOptions.of(given | {"storage_options": from_environment(self.storage_options)})

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        yield from self.model_dump(mode="json", exclude_defaults=True, fallback=repr).items()


class _FitKeys(Section):
    """The keys of a fit that come first in Prefect's form, above the options of the methods."""

    data: Paths
    k: Counts | None = Field(
        default=None,
        title="Clusters (k)",
        description="The number of clusters: 8, or 2..12 or 2,4,8 for a sweep. "
        "Leave it out to have it found by the method auto.",
    )
    output: Path = Field(description="The folder or URL that receives the runs and latest.json.")
    method: str | None = Field(
        default=None, description=f"One of {', '.join(PARAMETERS)}. Default: gmm with a k, and auto without."
    )
    columns: Names | None = Field(
        default=None,
        description="The columns to cluster, by name or pattern. By default, the numeric ones, "
        "less ids, codes, constants, times and calendar columns.",
    )
    exclude: Names | None = Field(default=None, description="Columns to leave out, by name or pattern.")
    by: Names | None = Field(
        default=None,
        description="Fit a model for each group of rows that share their values in these columns.",
    )
    weights: str | None = Field(
        default=None, description="A column of row weights; 3 means three copies of the row."
    )
    feature_names: Path | list[str] | None = Field(
        default=None,
        description="The names of sparse columns: a text file with one on each line, or in a config a list.",
    )
    criterion: str = Field(
        default="bic",
        description="What picks a sweep's best model: bic, aic or knee; icl for mixtures; silhouette, "
        "calinski_harabasz, davies_bouldin or inertia for the other methods.",
    )
    checkpoint: bool | Path = Field(
        default=True,
        description="Where a killed job resumes from: true (the output), a folder or URL, or false.",
    )
    labels: _Labels = Field(
        default=None,
        description="Write each row's label into the run: true, or a section with keep, probabilities, "
        "log_density, outlier_score and reason. Default: false.",
    )
    names: NamesById | None = Field(
        default=None,
        description="Names for cluster ids, as 0=families,1=students. A refit keeps its earlier names "
        "beside these, and an id with no name (0= or null) loses its own.",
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
    update: bool = Field(
        default=False,
        description="Read only the files or table data that the latest model has not seen, and add their "
        "rows to it. A changed or removed file, or other settings, mean a full refit.",
    )
    gate: _Gate = Field(
        default=None,
        description="Keep the latest model if the new one or its data is suspect: true, false, or "
        "thresholds. By default, every refit is gated.",
    )
    keep_runs: int | None = Field(
        default=None,
        ge=1,
        description="Keep only this many of the newest published runs, as many held-back ones among "
        "them, and the pinned ones. Default: all.",
    )
    parameters: dict[str, Any] = Field(
        default_factory=dict, description="Another place for the options of the method, such as max_iter."
    )


def _method_key(name: str, declared: dict[str, Option]) -> tuple[Any, Any]:
    """Return the type and the field of the key for an option, given its declaration in each method."""
    kinds: Any = tuple(
        Literal[item.rule.words] if item.rule.words else item.type for item in declared.values()
    )
    # The method's rule checks the value, so its type only shapes the form and the flag.
    kind: Any = SPELT_OPTIONS.get(name) or SkipValidation[Union[kinds]]  # type: ignore[misc]  # noqa: UP007
    return kind | None, Field(default=None, description=_describe_option(name, declared))


def _describe_option(name: str, declared: dict[str, Option]) -> str:
    """Join the help and the default of every method that has the option."""
    if shared := options_of(Parameters).get(name):
        sentences = [shared.help]
    else:
        helps = _group_methods({method: item.help for method, item in declared.items()})
        sentences = [f"For {methods}: {text}" for text, methods in helps.items()]
    # Where the default is None, the help says what that means.
    stated = {method: spell(item.default) for method, item in declared.items() if item.default is not None}
    defaults = _group_methods(stated)
    if len(defaults) == 1 and len(stated) == len(declared):
        sentences.append(f"Default: {min(defaults)}.")
    elif defaults:
        sentences.append(
            f"Default: {'; '.join(f'{text} for {methods}' for text, methods in defaults.items())}."
        )
    return " ".join(sentences)


def _group_methods(texts: dict[str, str]) -> dict[str, str]:
    """Return each distinct text with the list of the methods that have it."""
    named = {"the automatic fit" if method == "auto" else method: text for method, text in texts.items()}
    return {text: ", ".join(method for method in named if named[method] == text) for text in named.values()}


_METHOD_FIELDS: Any = {name: _method_key(name, declared) for name, declared in _METHOD_OPTIONS.items()}
_MethodKeys: Any = create_model("_MethodKeys", __base__=Section, **_METHOD_FIELDS)


class JobConfig(Job, _MethodKeys, _FitKeys):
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

    @model_validator(mode="before")
    @classmethod
    def _choose_method_and_k(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if given.get("method") is None:
            return given | {"method": "auto" if given.get("k") is None else "gmm"}
        if given.get("by") and given.get("k") is None:
            return given | {"k": ks_of_groups(given["method"], _lift_parameters(given))}
        return given

    @model_validator(mode="before")
    @classmethod
    def _gather_options(cls, given: Any) -> Any:
        return _lift_parameters(given) if isinstance(given, dict) else given

    @field_validator("parameters")
    @classmethod
    def _refuse_job_keys(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        nulls = {name for name in _METHOD_OPTIONS if parameters.get(name) is None}
        if misplaced := [name for name in parameters if name in cls.model_fields and name not in nulls]:
            raise ValueError(f"{misplaced[0]!r} is a key of the job; give it only at the top level")
        return parameters

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        """Apply the method's rules. An unknown method, or an option that it lacks, is left to the plan."""
        rules = rules_of(PARAMETERS[self.method]) if self.method in PARAMETERS else {}
        for name, value in self.method_options().items():
            if name in rules and value is not None:
                for candidate in value if name == "covariance_type" else [value]:
                    check({name: candidate}, rules)
        return self

    def method_options(self) -> dict[str, Any]:
        given = {name: value for name, value in self if name in _METHOD_OPTIONS and value is not None}
        return self.parameters | given


class _PredictKeys(Section):
    """The keys of a prediction that come first in Prefect's form."""

    model: Path = Field(description="A job's output folder (its latest run), a run folder or a model.json.")
    data: Paths
    output: Path = Field(description="The folder or URL that receives the labels, in place of earlier ones.")
    incremental: bool = Field(
        default=False,
        description="Label only the files that are new or changed since the output was written.",
    )
    format: Literal["parquet", "delta"] = Field(
        default="parquet",
        description="What to write: parquet for a folder of files, or delta for a Delta Lake table.",
    )
    gate: bool = Field(
        default=True, description="Refuse input that is empty, or has a column unlike what the fit saw."
    )


class PredictConfig(Job, LabelOptions, _PredictKeys):
    """Which rows to label, with which model, and where. Relative paths start at the working directory.

    A config cannot be changed, and refuses unknown keys. Each parameter is also an attribute.

    Examples:
        >>> from daskcluster.flows import PredictConfig
        >>> config = PredictConfig(model="out/model", data="events/", output="out/labels", keep="id,day")
        >>> config.keep
        ['id', 'day']
    """


JobT = TypeVar("JobT", bound=Job)


def read_config(kind: type[JobT], path: str | None, flags: dict[str, Any]) -> JobT:
    """Return the config in the file, if there is one, with the flags that were given laid over it."""
    settings = _lift_parameters({} if path is None else read_settings(path))
    settings = {
        key: value for key, value in settings.items() if key not in ("exclude", "keep") or value != []
    }
    given = _lift_parameters({key: value for key, value in flags.items() if value is not None})
    if isinstance(given.get("parameters"), dict):
        settings = {key: value for key, value in settings.items() if key not in given["parameters"]}
    if given.get("gate") is True and isinstance(settings.get("gate"), dict):
        del given["gate"]
    for key in _MERGED_KEYS:
        if isinstance(given.get(key), dict) and isinstance(settings.get(key), dict):
            given[key] = settings[key] | given[key]
    origin = "Bad arguments" if path is None else f"{path} with the flags" if given else path
    try:
        return kind.model_validate(settings | given)
    except ValidationError as error:
        raise DaskclusterError(f"{origin}: {explain(error)}.") from None


def _lift_parameters(settings: dict[str, Any]) -> dict[str, Any]:
    """Move the methods' options from `parameters` to the top level, unless they are given there too.

    None stays where it is, since at the top level it would mean "not given" and it may turn an option off.
    """
    if not isinstance(parameters := settings.get("parameters"), dict):
        return settings
    lifted = {
        name: value
        for name, value in parameters.items()
        if name in _METHOD_OPTIONS and value is not None and settings.get(name) is None
    }
    rest = {name: value for name, value in parameters.items() if name not in lifted}
    return settings | lifted | {"parameters": rest}
