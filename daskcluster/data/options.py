"""How to read files. It imports no library, so a job's config can use it cheaply."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from daskcluster.errors import DaskclusterError

StorageOptions = Mapping[str, Any] | None
#: The options that users give, in Python, in a config and as flags.
NAMES = ("storage_options", "exclude", "filters", "encoding", "separator", "decimal", "thousands")


@dataclass(frozen=True)
class ReadOptions:
    """Settings that apply to every file of an input. Those in its repr are part of the input's identity."""

    #: Passed to fsspec. It may hold credentials, so it is never shown.
    storage_options: StorageOptions = field(default=None, repr=False, hash=False)
    #: The names of the only files to take, so that a second reading leaves out those added since the first.
    only: frozenset[str] | None = field(default=None, repr=False)
    #: Names or patterns of columns to leave out.
    exclude: tuple[str, ...] = ()
    #: Conditions (column, operator, value) that a row must all meet.
    filters: tuple[tuple[str, str, Any], ...] = ()
    #: Of text files. None lets the reader find the separator, and means UTF-8, "." and no thousands mark.
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None

    @staticmethod
    def of(given: Mapping[str, Any]) -> ReadOptions:
        """From a user's keyword arguments or a config's keys, in which None is the default."""
        if unknown := given.keys() - NAMES:
            raise DaskclusterError(
                f"There is no option {min(unknown)!r} for reading. There are {', '.join(NAMES)}."
            )
        options = {name: value for name, value in given.items() if value is not None}
        exclude, filters = options.get("exclude", ()), options.get("filters", ())
        options["exclude"] = (exclude,) if isinstance(exclude, str | int) else tuple(exclude)
        if not isinstance(filters, list | tuple) or not all(map(_is_condition, filters)):
            raise DaskclusterError(
                'filters must be a list of (column, operator, value), such as [("year", ">=", 2020)], '
                f"not {filters!r}."
            )
        options["filters"] = tuple(map(tuple, filters))
        return ReadOptions(**options)


def _is_condition(item: Any) -> bool:
    return (
        isinstance(item, list | tuple) and len(item) == 3 and all(isinstance(text, str) for text in item[:2])
    )
