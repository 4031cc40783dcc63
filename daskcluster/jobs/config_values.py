"""The kinds of values in a config, with their short spellings, and what fills ${NAME} and {date} in them."""

from __future__ import annotations

import datetime
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.credentials import MASK, REFERENCE, mask, redact
from daskcluster.jobs.config_file import parse_yaml
from daskcluster.limits import MAX_K, MAX_SWEEP
from daskcluster.methods.names import checked_names
from daskcluster.model.steps import Transform

_QUOTED = "'[^']*'|\"[^\"]*\""
# Not str.format, for which a path's other braces would be fields too.
_PLACEHOLDER = re.compile(r"\{date(?P<days>[+-]\d+)?(?::(?P<format>[^{}]*%[^{}]*))?\}")


def _path_text(given: Any) -> Any:
    return os.fspath(given) if isinstance(given, os.PathLike) else given


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str | os.PathLike) else given


def _split_names(given: Any) -> Any:
    return [name.strip() for name in given.split(",")] if isinstance(given, str) else given


def _check_store_settings(options: dict[str, Any]) -> dict[str, Any]:
    for name, value in options.items():
        # Without its space, `{secret:abc}` is a name, and names are shown.
        if not re.fullmatch(r"[\w.+-]+", str(name)):
            raise ValueError("an option's name is not a plain word; write `name: value`, with the space")
        if value == MASK:
            raise ValueError(f"{name} was masked when this config was stored; give it as ${{NAME}} instead")
        if isinstance(value, dict):
            _check_store_settings(value)
    return options


# JSON is the form in which Prefect stores a flow's parameters, so it has no credentials.
Path = Annotated[
    str, Field(min_length=1), BeforeValidator(_path_text), PlainSerializer(redact, when_used="json")
]
StoreSettings = Annotated[
    dict[str, Any],
    AfterValidator(_check_store_settings),
    PlainSerializer(lambda options: mask(options), when_used="json"),
]
# A Prefect server checks parameters against the JSON schema, so the schema lists the short spellings too.
Paths = Annotated[
    list[Path],
    Field(
        min_length=1,
        description="Parquet, CSV, JSON Lines, .npy, .npz or Zarr: a file, folder, glob or URL, or a list. "
        "Or a Delta Lake or Iceberg table. "
        "{date} is the run's date, and {date-1} the day before.",
    ),
    BeforeValidator(_as_list, json_schema_input_type=str | list[str]),
]
Names = Annotated[
    list[str], Field(min_length=1), BeforeValidator(_split_names, json_schema_input_type=str | list[str])
]


def _parse_na_values(given: Any) -> Any:
    """Read `-999,unknown`, or by column `age=-1,region=NA`. A column without a value has no codes."""
    if not isinstance(given, str):
        return [given] if isinstance(given, int | float) else given
    terms = _split_names(given)
    if not all("=" in term for term in terms):
        return terms
    pairs = [term.rpartition("=") for term in terms]
    return {name: [value for other, _, value in pairs if other == name and value] for name, _, _ in pairs}


_Value = str | int | float
_Values = list[_Value] | dict[str, _Value | list[_Value]]
NaValuesKey = Annotated[
    _Values | None, BeforeValidator(_parse_na_values, json_schema_input_type=_Value | _Values | None)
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
Filters = Annotated[
    list[_Condition] | None,
    BeforeValidator(_as_list, json_schema_input_type=str | list[str | list[Any]] | None),
]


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


def _parse_categorical(given: Any) -> Any:
    return given if given == "auto" else _split_names(given)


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


def _parse_cluster_names(given: Any) -> Any:
    """Read a mapping, or `0=families,1=young, single`. An id without a name loses the one that it has."""
    if isinstance(given, str) and given.lstrip().startswith("{"):
        given = parse_yaml(given, "The mapping")
    elif isinstance(given, str):
        terms = [term.partition("=") for term in re.split(r",(?=\s*-?\d+\s*=)", given)]
        if not all(sign for _, sign, _ in terms):
            raise ValueError("write each cluster's id with its name, as in 0=families,1=students")
        if len(given := {key.strip(): name.strip() or None for key, _, name in terms}) < len(terms):
            raise ValueError("a cluster is named twice; give each one name")
    return checked_names(given)


NamesById = Annotated[
    dict[int, str | None],
    BeforeValidator(_parse_cluster_names, json_schema_input_type=str | dict[str, str | None]),
]
Categorical = Annotated[
    Literal["auto"] | list[str | int],
    BeforeValidator(_parse_categorical, json_schema_input_type=str | list[str | int]),
]
Transforms = Annotated[
    Literal["auto"] | dict[str, Any],
    BeforeValidator(_parse_transforms, json_schema_input_type=str | dict[str, Any]),
]
Counts = Annotated[int | list[int], BeforeValidator(parse_k, json_schema_input_type=str | int | list[int])]


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """Return nested settings with `change` applied to every text among their values."""
    if isinstance(value, Mapping):
        return {name: each_text(item, change) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(each_text(item, change) for item in value)
    return change(value) if isinstance(value, str) else value


def variable(key: str, reference: re.Match[str]) -> str:
    """Return the present value of a ${NAME} that was found under `key`."""
    if reference[1] not in os.environ:
        raise DaskclusterError(
            f"{key} refers to {reference[0]}, which is not set. Export it where the job runs."
        )
    return os.environ[reference[1]]


def from_environment(options: Any) -> Any:
    """Return storage options with each ${NAME} replaced by that variable's present value."""
    return each_text(options, lambda text: REFERENCE.sub(partial(variable, "storage_options"), text))


def fill_date(value: Any, day: datetime.date) -> Any:
    """Return the value with `day` in place of {date}, {date-1} or {date:%Y/%m/%d} in its texts."""
    return each_text(value, partial(_PLACEHOLDER.sub, partial(_spell_date, day)))


def _spell_date(day: datetime.date, placeholder: re.Match[str]) -> str:
    try:
        day += datetime.timedelta(days=int(placeholder["days"] or 0))
    except OverflowError:
        raise DaskclusterError(
            f"{placeholder[0]} is outside the calendar. The offset counts days: yesterday is {{date-1}}."
        ) from None
    return day.strftime(placeholder["format"]) if placeholder["format"] else day.isoformat()


def spell(value: Any) -> str:
    """Return a default as it is written in YAML."""
    return str(value).lower() if isinstance(value, bool) else str(value)
