"""Applying conditions to files: to their folder names first, and then to their rows."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import NUMERIC, Field, Kind, abridge
from daskcluster.io.files.listing import File
from daskcluster.io.filters import Condition, filter_rows


@dataclass(frozen=True)
class RowFilter:
    """The conditions that only a file's rows can settle."""

    conditions: tuple[Condition, ...] = ()
    numeric: tuple[str, ...] = ()  #: the columns to read as numbers, since a text format must parse them
    keep: tuple[str, ...] = ()  #: the columns to read unchanged
    booleans: frozenset[str] = frozenset()

    def apply(self, numbers: pa.Table, kept: pa.Table, origin: str) -> tuple[pa.Table, pa.Table]:
        """The rows of both tables that meet every condition."""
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
    """The files whose folder names meet the conditions on partition keys."""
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
    """Keys such as `month=01` are kept as text, but a filter should find them as 1 too."""
    values = cells.drop_null().unique().tolist()
    return len(set(map(len, values))) == 1 and all(re.fullmatch("[0-9]{1,18}", value) for value in values)


def _type_as_read(field: Field) -> pa.DataType:
    if field.kind is Kind.BOOLEAN:
        return pa.bool_()
    if field.kind in NUMERIC:
        return pa.float64()
    return pa.null() if field.kind is Kind.EMPTY or field.kept_type is None else field.kept_type
