"""How to read files. It imports no library, so a job's config can use it cheaply."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from daskcluster.errors import DaskclusterError, warn
from daskcluster.model.levels import Level, guessed_number
from daskcluster.model.spelling import Spelling

StorageOptions = Mapping[str, Any] | None
TEXT_OPTIONS = ("encoding", "separator", "decimal", "thousands", "header", "skip_rows", "comment")
#: The options that users give, in Python, in a config and as flags.
NAMES = (
    "storage_options",
    "exclude",
    "filters",
    "table_version",
    "na_values",
    "feature_names",
    *TEXT_OPTIONS,
)
#: These also apply to numbers that any other input holds as text.
MARKS = ("decimal", "thousands")
#: Ignoring one of these would leave in rows that the user meant to leave out.
LINE_OPTIONS = TEXT_OPTIONS[4:]
#: What a model records of its text files. Beside the options, these are the `separators` that were found, the
#: `foreign_columns` whose numbers had the opposite marks, and whether `skip_rows` left out rows of values.
STYLE = (*TEXT_OPTIONS, "separators", "foreign_columns", "skips_rows")


@dataclass(frozen=True)
class NaValues:
    """Further words and numbers that mean a missing value: in all columns, or in those that are named."""

    everywhere: tuple[Level, ...] = ()
    by_column: Mapping[str, tuple[Level, ...]] = field(default_factory=dict)

    @staticmethod
    def parse(given: Any) -> NaValues:
        """Read a value, a list of values, or a dict from columns to either. Digits count as numbers."""
        if isinstance(given, Mapping):
            return NaValues((), {str(name): _na_values(values) for name, values in given.items()})
        return given if isinstance(given, NaValues) else NaValues(_na_values(given))

    def of(self, name: str) -> tuple[Level, ...]:
        return self.everywhere + self.by_column.get(name, ())

    def __bool__(self) -> bool:
        return bool(self.everywhere or self.by_column)


def _na_values(given: Any) -> tuple[Level, ...]:
    listed = isinstance(given, Iterable) and not isinstance(given, str)
    values = sorted(given, key=str) if isinstance(given, Set) else list(given) if listed else [given]
    if wrong := [value for value in values if not isinstance(value, str | Real)]:
        raise DaskclusterError(
            f"`na_values` holds {wrong[0]!r}. Give words and numbers, as a list or as a dict by column."
        )
    levels = (guessed_number(value.strip()) if isinstance(value, str) else float(value) for value in values)
    # NaN is missing anyway, and an infinite value is always refused.
    finite = (level for level in levels if isinstance(level, str) or math.isfinite(level))
    return tuple(int(level) if not isinstance(level, str) and level % 1 == 0 else level for level in finite)


@dataclass(frozen=True)
class Precedent:
    """How a model's own data was read, so that other data can be read alike."""

    numeric: frozenset[str]
    categorical: frozenset[str]
    vector_lengths: Mapping[str, int]
    style: Mapping[str, Any]  #: its keys are among `STYLE`
    schema_id: int | None  #: of an Iceberg table, in place of the snapshot's own
    spellings: Mapping[str, Spelling] = field(default_factory=dict)
    na_values: Mapping[str, tuple[Level, ...]] = field(default_factory=dict)  #: of the numeric columns
    sparse_width: int = 0  #: the number of its columns, if they are sparse


@dataclass(frozen=True)
class ReadOptions:
    """Settings that apply to every file of an input."""

    #: Passed to fsspec. It may hold credentials, so it is never shown.
    storage_options: StorageOptions = field(default=None, repr=False, hash=False)
    #: The names of the only files to take, so that a second reading leaves out those added since the first.
    only: frozenset[str] | None = field(default=None, repr=False)
    #: Given the stamps of all files, it returns those to read, each into parts of its own.
    choose: Callable[[tuple[Any, ...]], Collection[Any]] | None = field(default=None, repr=False)
    #: A Delta Lake table's version, or an Iceberg table's snapshot id. None is the newest.
    table_version: int | None = None
    #: Names or patterns of columns to leave out.
    exclude: tuple[str, ...] = ()
    #: Conditions (column, operator, value) that a row must all meet.
    filters: tuple[tuple[str, str, Any], ...] = ()
    na_values: NaValues = field(default_factory=NaValues, hash=False)
    #: For an input without names: a list, a dict from names to positions, or a text file's path.
    feature_names: Any = field(default=None, repr=False, hash=False, compare=False)
    #: Of text files. None lets the reader find the separator, and means UTF-8, "." and no thousands mark.
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    #: Whether a CSV file's first row holds names, and the lines above that row. None detects them.
    header: bool | None = None
    skip_rows: int | None = None
    #: What the lines to ignore start with.
    comment: str | None = None
    #: That of the model for which the data is read, if any.
    precedent: Precedent | None = field(default=None, repr=False, hash=False)

    def __post_init__(self) -> None:
        skip, comment = self.skip_rows, self.comment
        if not isinstance(self.header, bool | None):
            raise DaskclusterError(
                f"`header` is {self.header!r}. It must be true or false; `skip_rows` counts lines above."
            )
        if skip is not None and (isinstance(skip, bool) or not isinstance(skip, Integral) or skip < 0):
            raise DaskclusterError(f"`skip_rows` is {skip!r}. It must be a number of lines, 0 or more.")
        if isinstance(self.table_version, bool) or not isinstance(self.table_version, Integral | None):
            raise DaskclusterError(f"`table_version` is {self.table_version!r}. It must be a whole number.")
        if comment is not None and not (isinstance(comment, str) and re.fullmatch(r'[^\s"].*', comment)):
            raise DaskclusterError(f"`comment` is {comment!r}. It must be the start of a line, such as '#'.")
        if isinstance(self.filters, list | tuple):
            object.__setattr__(self, "filters", tuple(map(_with_listed_values, self.filters)))

    def check_unused(self, used: Collection[str], kind: str) -> None:
        """Refuse or warn of options that were given for a `kind` of input which takes only `used`."""
        if self.table_version is not None and "table_version" not in used:
            raise DaskclusterError(
                f"`table_version` applies to a Delta Lake or Iceberg table, not to {kind}. Leave it out."
            )
        for name in TEXT_OPTIONS:
            if name not in used and getattr(self, name) is not None:
                message = f"`{name}` does not apply to {kind}. Leave it out."
                if name in LINE_OPTIONS:
                    raise DaskclusterError(message)
                if name not in MARKS:
                    warn(message)

    @staticmethod
    def of(given: Mapping[str, Any]) -> ReadOptions:
        """Build the options from keyword arguments or a config's keys, in which None is the default."""
        if unknown := given.keys() - NAMES:
            raise DaskclusterError(
                f"There is no option {min(unknown)!r} for reading. There are {', '.join(NAMES)}."
            )
        options = {name: value for name, value in given.items() if value is not None}
        exclude = options.get("exclude", ())
        options["exclude"] = (exclude,) if isinstance(exclude, str | int) else tuple(exclude)
        options["na_values"] = NaValues.parse(options.get("na_values", ()))
        return ReadOptions(**options)


def _with_listed_values(item: Any) -> Any:
    """Copy a filter's values to a list, since a generator is read once and a set has no order."""
    if not isinstance(item, list | tuple) or len(item) != 3:
        return item
    column, operator, value = item
    iterable = isinstance(value, Iterable) and getattr(value, "ndim", 1) != 0
    if iterable and not isinstance(value, str | bytes | list | tuple):
        value = sorted(value, key=str) if isinstance(value, Set) else list(value)
    return column, operator, value
