"""What the configs of a fit and of a prediction share: kinds of values, files, flags and secrecy."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, ValidationError, model_validator

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.credentials import MASK, REFERENCE, mask, redact
from daskcluster.io.options import NAMES, ReadOptions
from daskcluster.jobs.cluster_config import ClusterConfig
from daskcluster.jobs.config_file import read_settings
from daskcluster.jobs.validation import Section, each_text, explain, variable

# A flag changes only the names that it gives in these.
_MERGED = ("parameters", "storage_options", "labels")
# What YAML leaves of these when their entries are commented out or deleted.
_EMPTIED = ("parameters", "storage_options", "cluster", "exclude", "keep")
_QUOTED = "'[^']*'|\"[^\"]*\""


def _path_text(given: Any) -> Any:
    return os.fspath(given) if isinstance(given, os.PathLike) else given


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str | os.PathLike) else given


def split_names(given: Any) -> Any:
    return [name.strip() for name in given.split(",")] if isinstance(given, str) else given


def _check_options(options: dict[str, Any]) -> dict[str, Any]:
    for name, value in options.items():
        # Without its space, `{secret:abc}` is a name, and names are shown.
        if not re.fullmatch(r"[\w.+-]+", str(name)):
            raise ValueError("an option's name is not a plain word; write `name: value`, with the space")
        if value == MASK:
            raise ValueError(f"{name} was masked when this config was stored; give it as ${{NAME}} instead")
        if isinstance(value, dict):
            _check_options(value)
    return options


# JSON is the form in which Prefect stores a flow's parameters, so it has no credentials.
Path = Annotated[
    str, Field(min_length=1), BeforeValidator(_path_text), PlainSerializer(redact, when_used="json")
]
_Options = Annotated[
    dict[str, Any],
    AfterValidator(_check_options),
    PlainSerializer(lambda options: mask(options), when_used="json"),
]
# A Prefect server checks parameters against the JSON schema, so the schema lists the short spellings too.
Paths = Annotated[
    list[Path],
    Field(
        min_length=1,
        description="Parquet, CSV, JSON Lines, .npy or Zarr: a file, folder, glob or URL, or a list. "
        "Or a Delta Lake or Iceberg table. "
        "{date} is the run's date, and {date-1} the day before.",
    ),
    BeforeValidator(_as_list, json_schema_input_type=str | list[str]),
]
Names = Annotated[
    list[str], Field(min_length=1), BeforeValidator(split_names, json_schema_input_type=str | list[str])
]


def _condition(given: Any) -> Any:
    """Read `year >= 2020` or `island in Dream,Biscoe`. The reader casts the value."""
    if not isinstance(given, str):
        return given
    parts = re.fullmatch(r"\s*(.+?)(?:\s*([<>!=]=|[<>=])\s*|\s+(not in|in)\s+)(.+?)\s*", given)
    if not parts:
        raise ValueError(f"{given!r} is not a condition such as `year >= 2020` or `island in Dream,Biscoe`")
    column, sign, word, value = parts.groups()
    if re.search(r"[<>=]|&&|\|\||\s(and|or)\s", re.sub(_QUOTED, "q", value), re.IGNORECASE):
        raise ValueError(
            f"{given!r} seems to hold several conditions; give each as a filter of its own, list "
            "alternatives as in `island in Dream,Biscoe`, or put the value in quotes"
        )
    if word:
        items = re.findall(rf"\s*({_QUOTED}|[^,]+)\s*(?:,|$)", value.strip("[]()"))
        return column, word, [item.strip().strip("'\"") for item in items]
    return column, "==" if sign == "=" else sign, value.strip("'\"")


_Condition = Annotated[
    tuple[str, str, Any], BeforeValidator(_condition, json_schema_input_type=str | list[Any])
]
_Filters = Annotated[
    list[_Condition] | None,
    BeforeValidator(_as_list, json_schema_input_type=str | list[str | list[Any]] | None),
]


class Job(Section):
    """How the input is read, and where the job runs. As a config's first base, its keys come last."""

    filters: _Filters = Field(
        default=None, description="Conditions that every row must meet, such as: year >= 2020"
    )
    table_version: int | None = Field(
        default=None,
        description="A Delta Lake table's version, or an Iceberg table's snapshot id. Default: the newest.",
    )
    encoding: str | None = Field(default=None, description="Text files: the encoding, if it is not UTF-8.")
    separator: str | None = Field(
        default=None, description="CSV: what separates cells. By default it is detected."
    )
    decimal: str | None = Field(default=None, description="Text files: the decimal mark, if not a point.")
    thousands: str | None = Field(default=None, description="Text files: the mark between thousands, if any.")
    header: bool | None = Field(
        default=None, description="CSV: whether the first row holds names. Default: detected."
    )
    skip_rows: int | None = Field(
        default=None, ge=0, description="Text files: the lines above the header or data."
    )
    comment: str | None = Field(default=None, description="Text files: what the lines to ignore start with.")
    storage_options: _Options = Field(
        default_factory=dict,
        description="Settings and credentials for fsspec. ${NAME} is taken from the environment.",
    )
    cluster: ClusterConfig = Field(default=ClusterConfig(), description="Where the job runs.")

    #: the keys that may be given among `parameters` instead
    _also_parameters: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _lift_parameters(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(given.get("parameters"), dict):
            return given
        rest = dict(given["parameters"])
        # Prefect's form sends every key, so one that has its default was not set.
        unset = [
            key for key in cls._also_parameters if given.get(key) in (None, cls.model_fields[key].default)
        ]
        return given | {key: rest.pop(key) for key in unset if key in rest} | {"parameters": rest}

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read a YAML file. Any fault is a `DaskclusterError` that names the key."""
        return cls._from_flags(os.fspath(path), {})

    @classmethod
    def _from_flags(cls, path: str | None, flags: dict[str, Any]) -> Self:
        """Lay the flags that were given over the file, if there is one."""
        settings = {} if path is None else read_settings(path)
        settings = {
            key: value for key, value in settings.items() if key not in _EMPTIED or value not in (None, [])
        }
        given = {key: value for key, value in flags.items() if value is not None}
        settings, given = map(cls._lift_parameters, (settings, given))  # type: ignore[call-overload]
        if given.get("gate") is True and isinstance(settings.get("gate"), dict):
            del given["gate"]
        for key in _MERGED:
            if isinstance(given.get(key), dict) and isinstance(settings.get(key), dict):
                given[key] = settings[key] | given[key]
        origin = "Bad arguments" if path is None else f"{path} with the flags" if given else path
        try:
            return cls.model_validate(settings | given)
        except ValidationError as error:
            raise DaskclusterError(f"{origin}: {explain(error)}.") from None

    def _read_options(self) -> ReadOptions:
        given = {name: getattr(self, name, None) for name in NAMES}
        return ReadOptions.of(given | {"storage_options": from_environment(given["storage_options"])})

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        yield from self.model_dump(mode="json", fallback=repr).items()


def from_environment(options: Any) -> Any:
    """Storage options with each ${NAME} replaced by that variable's present value."""
    return each_text(options, lambda text: REFERENCE.sub(partial(variable, "storage_options"), text))
