"""What the columns that the default choice leaves out seem to hold, so that the user can be told."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import pyarrow as pa

from daskcluster.io.arrow import is_spark_vector, kind_of
from daskcluster.io.columns import (
    NESTED,
    NO_VALUES,
    NUMERIC,
    PADDED,
    PARTITION_KEY,
    QUANTITIES,
    SAMPLED_ROWS,
    TEXTS,
    TIMES,
    VECTORS,
    Field,
    Kind,
    Scan,
)
from daskcluster.wording import abridge

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_WORD = re.compile(r"[^\s,;()\[\]{}]+")


def unused_feature_warnings(
    unused: Sequence[Field], readable: Collection[str], taken: Sequence[str], scan: Scan, origin: str
) -> list[str]:
    """Return a warning for each kind of unused column that looks like a feature.

    The first cells of the `readable` ones, whose names are unique, are searched for numbers.
    """
    suspects = [field.name for field in unused if field.name in readable and _may_hide_numbers(field)]
    head = next(filter(len, scan(suspects)), None) if suspects else None
    name_them = "name them in `columns`"
    groups = {
        ("that hold booleans", f"{name_them}, or as levels in `categorical`"): [
            f.name for f in unused if f.kind is Kind.BOOLEAN
        ],
        ("that hold vectors", name_them): [f.name for f in unused if f.kind in VECTORS],
        ("whose numbers carry units", "remove the units, or name labels in `categorical`"): [
            f.name for f in unused if f.type_name == QUANTITIES
        ],
        (
            "that hold numbers, but as or among text or objects",
            "convert them to numbers or lists, or name codes in `categorical`",
        ): [name for name in suspects if head is not None and _mostly_numbers(head[name][:SAMPLED_ROWS])],
    }
    return [
        f"Left out columns of {origin} {what}: {abridge(names)}. The columns used are "
        f"{abridge(taken)}. To cluster on the others, {remedy}; otherwise `exclude` them."
        for (what, remedy), names in groups.items()
        if names
    ]


def holds_levels(field: Field) -> bool:
    kind = field.kept_type
    if field.role not in (None, PARTITION_KEY) or field.type_name == NESTED:
        return False
    if field.kind not in (Kind.BOOLEAN, Kind.OTHER):
        return field.type_name == PADDED
    return field.kind is Kind.BOOLEAN or kind is None or kind in TEXTS or pa.types.is_dictionary(kind)


def reason_left_out(field: Field) -> str:
    if field.kind is Kind.EMPTY:
        return NO_VALUES
    temporal = field.kept_type is not None and pa.types.is_temporal(field.kept_type)
    return f"a {field.role}" if field.role else TIMES if temporal else f"its type, {field.type_name}"


def _may_hide_numbers(field: Field) -> bool:
    if field.kind not in (Kind.OTHER, Kind.EMPTY) or field.type_name == QUANTITIES or field.kept_type is None:
        return False
    # Categories are labels, even when they are numbers.
    return not pa.types.is_temporal(field.kept_type) and not pa.types.is_dictionary(field.kept_type)


def _mostly_numbers(cells: pa.ChunkedArray) -> bool:
    # The objects in a Dask DataFrame show their type only once they are read.
    if is_spark_vector(cells.type) or pa.types.is_boolean(cells.type):
        return True
    if pa.types.is_struct(cells.type):
        return any(kind_of(field.type) in (*NUMERIC, *VECTORS) for field in cells.type)
    # A long text is judged by its start.
    texts = [str(cell) for cell in cells.to_pylist() if cell is not None]
    found = [words for text in texts if (words := _WORD.findall(text[:200])[:4])]
    return 2 * sum(all(map(_NUMBER.fullmatch, words)) for words in found) > len(found)
