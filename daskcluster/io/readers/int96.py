"""Parquet's INT96 timestamps, which Spark, Hive and Impala write.

They have nanoseconds and any year, and no Arrow type has both. In nanoseconds, Arrow wraps a date outside
1677 to 2262 round into another date, and in microseconds it drops the last three digits. So they are read in
microseconds, unless that would change a value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskcluster.errors import DaskclusterError

#: Opens the same file again, with its INT96 values in the given unit.
InUnit = Callable[[str], pq.ParquetFile]

_SAMPLED_ROWS, _CHECKED_ROWS = 1024, 2**16


def arrow_schema(parquet: pq.ParquetFile, in_unit: InUnit) -> pa.Schema:
    """Return the file's schema, with nanoseconds in each INT96 column whose first rows need them."""
    schema = parquet.schema_arrow
    for name in _suspects(parquet, in_unit):
        sample = islice(_readings(in_unit, name, None, _SAMPLED_ROWS), 1)
        if any(_has_nanoseconds(*pair) for pairs in sample for pair in pairs):
            schema = schema.set(schema.get_field_index(name), in_unit("ns").schema_arrow.field(name))
    return schema


def exact_unit(
    parquet: pq.ParquetFile, in_unit: InUnit, names: Sequence[str], groups: Sequence[int], origin: str
) -> str:
    """Return the unit in which no INT96 value of these columns and row groups changes."""
    precise = distant = None
    for name in set(names).intersection(_suspects(parquet, in_unit)):
        for pairs in _readings(in_unit, name, groups, _CHECKED_ROWS):
            for micros, nanos in pairs:
                precise = name if _has_nanoseconds(micros, nanos) else precise
                distant = name if (nanos // 1000 != micros).any() else distant
    if precise and distant:
        raise DaskclusterError(
            f"{origin} has times with nanoseconds in {precise!r}, and times outside the years 1677 to 2262 "
            f"in {distant!r}, which cannot be read together. Write them in microseconds, or leave one out."
        )
    return "ns" if precise else "us"


def _suspects(parquet: pq.ParquetFile, in_unit: InUnit) -> list[str]:
    """Return the columns that hold INT96 values at any depth. Spark's never have nanoseconds."""
    if b"org.apache.spark.version" in (parquet.metadata.metadata or {}):
        return []
    if all(leaf.physical_type != "INT96" for leaf in parquet.schema):
        return []
    coarse, fine = parquet.schema_arrow, in_unit("ns").schema_arrow
    return [
        field.name
        for place, field in enumerate(coarse)
        if field.type != fine.field(place).type and coarse.get_field_index(field.name) == place
    ]


def _readings(
    in_unit: InUnit, name: str, groups: Sequence[int] | None, size: int
) -> Iterator[list[tuple[np.ndarray, np.ndarray]]]:
    """Yield, for each batch of a column, its INT96 values as counts of microseconds and of nanoseconds."""
    batches = (in_unit(unit).iter_batches(size, groups, [name], use_threads=False) for unit in ("us", "ns"))
    for coarse, fine in zip(*batches, strict=True):
        yield [
            (micros.drop_null().cast(pa.int64()).to_numpy(), nanos.drop_null().cast(pa.int64()).to_numpy())
            for micros, nanos in zip(_leaves(coarse[name]), _leaves(fine[name]), strict=True)
            if micros.type != nanos.type
        ]


def _has_nanoseconds(micros: np.ndarray, nanos: np.ndarray) -> bool:
    # The product wraps round just as Arrow's reading did, so only the last three digits can differ.
    return bool((micros * 1000 != nanos).any())


def _leaves(cells: pa.Array) -> Iterator[pa.Array]:
    if not cells.type.num_fields:
        yield cells
        return
    for child in cells.flatten() if pa.types.is_struct(cells.type) else [cells.values]:
        yield from _leaves(child)
