"""Conditions on rows: what they mean for each type, and which files and ranges of values they rule out."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import table_of
from daskcluster.io.columns import NUMERIC, Field, Kind, no_such_column
from daskcluster.io.files.listing import File
from daskcluster.wording import abridge

_ORDERINGS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
OPERATORS = ("==", "!=", *_ORDERINGS, "in", "not in")
# Holds every integer and the usual decimals, so that they compare exactly with a fraction.
_EXACT = pa.decimal256(76, 30)
_CAST_ERRORS = (ValueError, TypeError, ArithmeticError, pa.ArrowNotImplementedError)


@dataclass(frozen=True)
class Condition:
    """A test of one column. A missing value, null or NaN, meets no condition."""

    column: str
    operator: str
    values: tuple[Any, ...]

    def __str__(self) -> str:
        shown = list(self.values) if self.operator.endswith("in") else self.values[0]
        return f"{self.column} {self.operator} {shown!r}"

    def check_column(self, names: Sequence[str], origin: str) -> None:
        """Raise an error unless exactly one of `names` is the column to test."""
        if self.column not in names:
            raise DaskclusterError(f"In `filters`: {no_such_column(self.column, names, origin)}")
        if (count := names.count(self.column)) > 1:
            raise DaskclusterError(
                f"{origin} has {count} columns called {self.column!r}, and the filter {self} needs one. "
                "Rename all but one."
            )

    def holds(self, cells: pa.Array | pa.ChunkedArray, origin: str) -> np.ndarray:
        """Return whether each cell meets the condition."""
        if pa.types.is_null(cells.type):
            return np.zeros(len(cells), bool)
        cells, values = self._align(cells, origin)
        if self.operator in _ORDERINGS:
            met = pc.call_function(_ORDERINGS[self.operator], [cells, values[0]])
        else:
            if pa.types.is_floating(cells.type):
                # Sets compare bits, and adding zero turns -0.0 into 0.0.
                cells, values = (pc.add(side, pa.scalar(0, side.type)) for side in (cells, values))
            met = pc.is_in(cells, values)
            met = met if self.operator in ("==", "in") else pc.invert(met)
        present = pc.invert(pc.is_null(cells, nan_is_null=True))
        return np.asarray(pc.and_kleene(met, present), bool)

    def may_hold(self, bounds: pa.Array, origin: str) -> bool:
        """Return whether any cell from `bounds[0]` to `bounds[1]` can meet the condition."""
        aligned, values = self._align(bounds, origin)
        # Bounds in the order of text say nothing about the numbers or times that it spells.
        if _is_text(bounds.type) != _is_text(aligned.type) or any(aligned.is_null(nan_is_null=True).tolist()):
            return True
        low, high = aligned
        if self.operator in ("==", "in"):
            return any(pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high)).tolist())
        if self.operator not in _ORDERINGS and not pc.equal(low, high).as_py():
            return True
        return bool(self.holds(bounds, origin).any())

    def _align(self, cells: Any, origin: str) -> tuple[Any, pa.Array]:
        """Return the cells and the values in one type that changes neither."""
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        reason = "filters take numbers, text, booleans, dates and times"
        for common in self._common_types(cells.type):
            try:
                values = _cast(self.values, common)
                return cells.cast(common, safe=not pa.types.is_floating(common)), values
            except _CAST_ERRORS as error:
                reason = str(error)
        raise DaskclusterError(
            f"The filter {self} does not fit column {self.column!r} of {origin}, which holds {cells.type} "
            f"({reason}). Give a value of the column's type: text in quotes, and times as 2024-01-31T12:00."
        )

    def _common_types(self, own: pa.DataType) -> Iterator[pa.DataType]:
        if pa.types.is_integer(own):
            yield from (own, _EXACT, pa.float64())
        elif pa.types.is_decimal(own):
            # Arrow cannot search the narrowest decimals.
            yield from (pa.decimal256(76, own.scale), _EXACT, pa.float64())
        elif pa.types.is_floating(own):
            yield pa.float32() if own.bit_width == 16 else own
        elif pa.types.is_timestamp(own):
            yield from (own, pa.timestamp("us", own.tz), pa.timestamp("ns", own.tz))
        elif pa.types.is_date(own):
            yield pa.timestamp("us")
        elif pa.types.is_time(own):
            yield pa.time64("ns")
        elif pa.types.is_boolean(own):
            yield own
        elif _is_text(own):
            yield from self._types_for_text()

    def _types_for_text(self) -> Iterator[pa.DataType]:
        """Yield the types in which to compare text, which may spell numbers, times or booleans."""
        if self.operator in _ORDERINGS or not any(isinstance(value, str) for value in self.values):
            # Microseconds reach 9999-12-31, and nanoseconds are for the cells that have more digits.
            times = ([pa.timestamp(unit, zone) for unit in ("us", "ns")] for zone in (None, "UTC"))
            for family in ([_EXACT], *times, [pa.bool_()]):
                if fitting := list(filter(self._fits, family)):
                    yield from fitting
                    return
        yield pa.large_string()

    def _fits(self, meant: pa.DataType) -> bool:
        with suppress(*_CAST_ERRORS):
            return len(_cast(self.values, meant)) > 0
        return False


def row_mask(table: pa.Table, filters: Any, origin: str) -> np.ndarray:
    """Return whether each row meets all `filters`. A table without rows checks them against its schema."""
    mask = np.ones(table.num_rows, bool)
    for condition in parse_filters(filters):
        condition.check_column(table.column_names, origin)
        mask &= condition.holds(table[condition.column], origin)
    return mask


def filter_rows(table: pa.Table, mask: np.ndarray) -> pa.Table:
    """Return the rows that `mask` marks, in the table's own types."""
    if not table.num_columns:
        return table_of(int(mask.sum()), {})
    plain = without_views(table)
    return table.filter(mask) if plain is table else plain.filter(mask).cast(table.schema)


def without_views(table: pa.Table) -> pa.Table:
    """Replace string and binary views, which Polars writes and Arrow cannot filter, by large types."""
    if all(_selectable(data_type) == data_type for data_type in table.schema.types):
        return table
    return table.cast(pa.schema(field.with_type(_selectable(field.type)) for field in table.schema))


def _selectable(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(data_type.index_type, _selectable(data_type.value_type), data_type.ordered)
    if pa.types.is_string_view(data_type):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(data_type) else data_type


def parse_filters(filters: Any) -> tuple[Condition, ...]:
    """Check the form of `filters`, which needs no data."""
    if not isinstance(filters, list | tuple):
        raise DaskclusterError(f"`filters` must be a list of (column, operator, value), not {filters!r}.")
    return tuple(map(_parse, filters))


def plain_filters(filters: Any) -> list[Any]:
    """Return `filters` as JSON values for a digest, in which NumPy's scalars equal Python's."""
    return [
        [each.column, each.operator, [(isinstance(value, str), str(value)) for value in each.values]]
        for each in parse_filters(filters)
    ]


def _parse(item: Any) -> Condition:
    if not isinstance(item, list | tuple) or len(item) != 3 or not isinstance(item[0], str):
        raise DaskclusterError(
            f"A filter is (column, operator, value), not {item!r}. Give a list such as [('month', '>=', 6)]."
        )
    column, operator, value = item
    if operator not in OPERATORS:
        raise DaskclusterError(
            f"The filter on {column!r} has the operator {operator!r}. Use one of {', '.join(OPERATORS)}."
        )
    several = pd.api.types.is_list_like(value)
    if several != operator.endswith("in"):
        wanted = "one value" if several else "a list of values"
        raise DaskclusterError(f"The filter `{column} {operator}` needs {wanted}, not {value!r}.")
    values: Sequence[Any] = list(value) if several else [value]
    if any(not pd.api.types.is_scalar(each) or pd.isna(each) for each in values):
        raise DaskclusterError(
            f"The filter `{column} {operator}` cannot compare with {value!r}. Give numbers, text, booleans "
            "or times; a row whose value is missing meets no filter."
        )
    return Condition(column, operator, tuple(values))


def _is_text(data_type: pa.DataType) -> bool:
    # Some writers do not mark their text as UTF-8.
    return data_type in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


def _cast(values: Sequence[Any], target: pa.DataType) -> pa.Array:
    """Parse the values' text as `target`, and raise one of `_CAST_ERRORS` if a value would change."""
    if _is_text(target):
        return pa.array(map(str, values), target)
    if pa.types.is_timestamp(target):
        return pa.array([_timestamp(value, target) for value in values], target)
    texts = [str(value).strip() for value in values]
    if pa.types.is_time(target):
        return pa.array(map(dt.time.fromisoformat, texts), target)
    cast = pa.array(texts, pa.string()).cast(target)
    if any(cast.is_null(nan_is_null=True).tolist()):
        raise ValueError("NaN equals nothing")
    return cast


def _timestamp(value: Any, target: pa.TimestampType) -> pd.Timestamp:
    if not isinstance(value, dt.date | np.datetime64):
        value = str(value).strip()
        # pandas alone would guess at 01/02/2024.
        dt.datetime.fromisoformat(value)
    moment = pd.Timestamp(value)
    if moment.tz is None:
        moment = moment.tz_localize(target.tz)
    elif target.tz is None:
        raise ValueError("the value has a time zone, and the column has none")
    return moment.as_unit(target.unit, round_ok=False)


@dataclass(frozen=True)
class RowFilter:
    """The conditions that only a file's rows can settle."""

    conditions: tuple[Condition, ...] = ()
    numeric: tuple[str, ...] = ()  #: the columns to read as numbers, since a text format must parse them
    keep: tuple[str, ...] = ()  #: the columns to read unchanged
    booleans: frozenset[str] = frozenset()

    def apply(self, numbers: pa.Table, kept: pa.Table, origin: str) -> tuple[pa.Table, pa.Table]:
        """Return the rows of both tables that meet every condition."""
        if not self.conditions:
            return numbers, kept
        met = []
        for condition in self.conditions:
            cells = (numbers if condition.column in self.numeric else kept)[condition.column]
            cells = cells.cast(pa.bool_()) if condition.column in self.booleans else cells
            met.append(condition.holds(cells, origin))
        mask = np.logical_and.reduce(met)
        left = filter_rows(numbers, mask)
        return left, left if kept is numbers else filter_rows(kept, mask)


def prune_partitions(
    files: Sequence[File], conditions: Sequence[Condition], key_types: Mapping[str, pa.DataType], origin: str
) -> list[File]:
    """Return the files whose folder names meet the conditions on partition keys."""
    for condition in conditions:
        if (name := condition.column) not in key_types:
            continue
        keys = [file.partition_keys for file in files]
        cells = pa.array([own.get(name) for own in keys], pa.string())
        met = condition.holds(cells.cast(pa.int64() if _is_padded(cells) else key_types[name]), origin)
        files = [file for file, own, meets in zip(files, keys, met, strict=True) if meets or name not in own]
        if not files:
            raise DaskclusterError(
                f"No file of {origin} is left by the filter {condition}. Widen the filters; before this one, "
                f"{name} has the values {abridge(map(str, cells.unique().tolist()))}."
            )
    return list(files)


def plan_row_filter(
    conditions: Sequence[Condition],
    merged: Sequence[Field],
    offered: Mapping[str, Sequence[Field]],
    key_types: Mapping[str, pa.DataType],
) -> RowFilter:
    """Check the conditions against every file, before a row is read. `offered` is by file."""
    kinds = {field.name: field.kind for field in merged}
    for condition in conditions:
        name = condition.column
        types: dict[pa.DataType, str] = {}
        for file, fields in offered.items():
            if len(found := [field for field in fields if field.name == name]) != 1:
                raise DaskclusterError(
                    f"{file} has {len(found)} columns called {name!r}, and the filter {condition} needs one. "
                    "Leave out the file, or filter on a column that all files share."
                )
            types.setdefault(_type_as_read(found[0]), file)
        for data_type, file in types.items():
            condition.holds(pa.nulls(0, data_type), file)
    left = tuple(condition for condition in conditions if condition.column not in key_types)
    names = dict.fromkeys(condition.column for condition in left)
    booleans = frozenset(name for name in names if kinds[name] is Kind.BOOLEAN)
    # A text format parses numbers as float64, in which long ids would equal their neighbours.
    exact = {condition.column for condition in left if any(map(_is_long, condition.values))}
    numeric = tuple(
        name for name in names if (kinds[name] in NUMERIC and name not in exact) or name in booleans
    )
    return RowFilter(left, numeric, tuple(name for name in names if name not in numeric), booleans)


def _is_long(value: object) -> bool:
    return bool(re.fullmatch(r"-?[0-9]{16,38}", str(value))) and abs(int(str(value))) >= 2**53


def _is_padded(cells: pa.Array) -> bool:
    """Return whether keys are digits of one length, such as `month=01`, to be compared as numbers."""
    values = cells.drop_null().unique().tolist()
    return len(set(map(len, values))) == 1 and all(re.fullmatch("[0-9]{1,18}", value) for value in values)


def _type_as_read(field: Field) -> pa.DataType:
    if field.kind is Kind.BOOLEAN:
        return pa.bool_()
    if field.kind in NUMERIC:
        return pa.float64()
    return pa.null() if field.kind is Kind.EMPTY or field.kept_type is None else field.kept_type
