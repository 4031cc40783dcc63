"""How to read files. Imports only the standard library, so a job's config can use it cheaply."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

StorageOptions = Mapping[str, Any] | None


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
