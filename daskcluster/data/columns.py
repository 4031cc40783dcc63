"""Choosing columns, the same way for every kind of input."""

from __future__ import annotations

import difflib
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pyarrow as pa

from daskcluster.errors import DaskclusterError

logger = logging.getLogger("daskcluster")

_NAMES_SHOWN = 20


class Kind(Enum):
    """What a column's type means for clustering."""

    FLOAT32 = auto()  #: float32 or a narrower float
    NUMBER = auto()
    BOOLEAN = auto()
    EMPTY = auto()  #: no value was seen, so the type is unknown
    OTHER = auto()


NUMERIC = (Kind.FLOAT32, Kind.NUMBER)


@dataclass(frozen=True)
class Field:
    """A column that an input offers."""

    name: str
    kind: Kind
    type_name: str  #: for messages
    role: str | None = None  #: why it is not a measurement whatever its type, such as "partition key"
    kept_type: pa.DataType | None = None  #: the type in which a file's reader hands it over to be kept


@dataclass(frozen=True)
class Request:
    """The columns that the caller asked for. Integers are positions in an input without names."""

    columns: tuple[str | int, ...] | None = None
    weights: str | None = None
    keep: tuple[str | int, ...] = ()
    if_named: bool = False  #: `columns` applies only to an input that has names


@dataclass(frozen=True)
class Selection:
    """A request resolved against an input."""

    columns: tuple[str, ...]
    weights: str | None
    keep: tuple[str, ...]
    dtype: np.dtype
    named: bool

    @property
    def numeric(self) -> tuple[str, ...]:
        """The columns to read as numbers: the chosen ones, then the weights."""
        return self.columns if self.weights is None else (*self.columns, self.weights)

    @property
    def row_bytes(self) -> int:
        """The size of one row of values."""
        return len(self.columns) * self.dtype.itemsize


def default_names(count: int) -> tuple[str, ...]:
    """Name the columns of an input that has no names."""
    return tuple(f"x{position}" for position in range(count))


def abridge(names: Iterable[str]) -> str:
    """Join names for a message, cutting a long list short."""
    names = list(names)
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")


def select(fields: Sequence[Field], request: Request, *, named: bool, origin: str) -> Selection:
    """Resolve `request` against the columns of `origin`, or say why that cannot be done."""
    by_name = {field.name: field for field in fields}

    def resolve(key: str | int) -> str:
        if not isinstance(key, str):
            return _name_at(key, fields, named, origin)
        if key not in by_name:
            raise DaskclusterError(_no_such_column(key, list(by_name), origin))
        return key

    weights = None if request.weights is None else resolve(request.weights)
    keep = tuple(dict.fromkeys(map(resolve, request.keep)))
    if request.columns is None or (request.if_named and not named):
        columns = _numeric_columns(fields, weights, named, origin)
    else:
        columns = tuple(map(resolve, request.columns))
    if not columns:
        raise DaskclusterError(
            "`columns` is empty. Name at least one, or leave it out to take all numeric ones."
        )

    narrow = all(by_name[name].kind is Kind.FLOAT32 for name in columns)
    selection = Selection(columns, weights, keep, np.dtype(np.float32 if narrow else np.float64), named)
    check_fields(fields, selection, origin)
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise DaskclusterError(f"`columns` names {repeated[0]!r} more than once. Name each column once.")
    return selection


def check_fields(fields: Sequence[Field], selection: Selection, origin: str) -> None:
    """Refuse an input, or one file of it, that cannot supply the selected columns."""
    counts = Counter(field.name for field in fields)
    for name in (*selection.numeric, *selection.keep):
        if not counts[name]:
            raise DaskclusterError(
                f"{origin} lacks the column {name!r}, which other files have. "
                "Leave out the file, or name shared columns in `columns`."
            )
        if counts[name] > 1:
            raise DaskclusterError(
                f"{origin} has {counts[name]} columns called {name!r}. Rename all but one."
            )
    numeric = set(selection.numeric)
    for field in fields:
        if field.kind is Kind.OTHER and field.name in numeric:
            raise DaskclusterError(
                f"Column {field.name!r} of {origin} holds {field.type_name}, not numbers. "
                "Convert it to numbers, or choose other columns."
            )


def _numeric_columns(
    fields: Sequence[Field], weights: str | None, named: bool, origin: str
) -> tuple[str, ...]:
    taken, left_out = [], []
    for field in fields:
        role = "weights" if field.name == weights else field.role
        if role is None and field.kind in NUMERIC:
            taken.append(field.name)
        else:
            left_out.append(f"{field.name} ({role or field.type_name})")
    if not taken:
        raise DaskclusterError(
            f"There is no numeric column in {origin}, which has {abridge(left_out) or 'no columns'}. "
            "Convert a column to numbers, or name booleans or partition keys in `columns`."
        )
    if named or left_out:
        rest = f" Left out: {abridge(left_out)}." if left_out else ""
        logger.info("Columns taken from %s: %s.%s", origin, abridge(taken), rest)
    return tuple(taken)


def _name_at(position: int, fields: Sequence[Field], named: bool, origin: str) -> str:
    if named:
        names = abridge(field.name for field in fields)
        raise DaskclusterError(
            f"Choose the columns of {origin} by name, not as {position!r}. It has {names}."
        )
    if not isinstance(position, int | np.integer) or isinstance(position, bool):
        raise DaskclusterError(f"A column is a name or a position, not {position!r}.")
    if not -len(fields) <= position < len(fields):
        raise DaskclusterError(
            f"There is no column {position} in {origin}. Positions run from 0 to {len(fields) - 1}."
        )
    return fields[position].name


def _no_such_column(name: str, names: list[str], origin: str) -> str:
    folded = {other.casefold(): other for other in names}
    near = [repr(folded[match]) for match in difflib.get_close_matches(name.casefold(), folded)]
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    return f"There is no column {name!r} in {origin}.{hint} Its columns are {abridge(names)}."
