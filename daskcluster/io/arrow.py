"""Arrow tables: what their types mean, and how they become batches."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from daskcluster.io.blanks import is_blank
from daskcluster.io.columns import SPARK_VECTOR, Field, Kind, Selection
from daskcluster.io.source import Batch
from daskcluster.io.vectors import element_type, fill_vectors, is_spark_vector

#: What messages call an input that is not a file.
IN_MEMORY = "the input"


def kind_of(data_type: pa.DataType) -> Kind:
    """Classify an Arrow type. Dictionaries are categories, even when their values are numbers."""
    if (element := element_type(data_type)) is not None:
        return {Kind.FLOAT32: Kind.VECTOR32, Kind.NUMBER: Kind.VECTOR}.get(kind_of(element), Kind.OTHER)
    if pa.types.is_floating(data_type):
        return Kind.FLOAT32 if data_type.bit_width <= 32 else Kind.NUMBER
    if pa.types.is_integer(data_type) or pa.types.is_decimal(data_type):
        return Kind.NUMBER
    if pa.types.is_boolean(data_type):
        return Kind.BOOLEAN
    return Kind.EMPTY if pa.types.is_null(data_type) else Kind.OTHER


def field_of(name: str, data_type: pa.DataType, role: str | None = None) -> Field:
    """Describe a column of an Arrow type."""
    role = role or (SPARK_VECTOR if is_spark_vector(data_type) else None)
    return Field(name, kind_of(data_type), str(data_type), role, data_type)


def schema_fields(schema: pa.Schema) -> tuple[Field, ...]:
    """Describe a schema's columns, marking those where pandas or Dask stored an index."""
    # A range index is described by a dict and has no column.
    index = {
        name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)
    }
    return tuple(field_of(f.name, f.type, "stored index" if f.name in index else None) for f in schema)


def table_of(n_rows: int, columns: Mapping[str, Any]) -> pa.Table:
    """A table that has its row count even without columns, which partition keys need."""
    return pa.table([pa.nulls(n_rows), *columns.values()], names=["", *columns]).remove_column(0)


def to_batch(numbers: pa.Table, kept: pa.Table, selection: Selection, origin: str) -> Batch:
    """Convert tables that hold `selection.numeric` and `selection.keep` for the same rows."""
    # This memory order makes each column's or each vector's copy contiguous.
    order: Literal["C", "F"] = "C" if selection.vectors else "F"
    values = np.empty((numbers.num_rows, len(selection.columns)), selection.dtype, order)
    _fill_scalars(values, numbers, selection.scalars)
    for vector in selection.vectors:
        fill_vectors(values, vector, numbers[vector.name].chunks, origin)
    weights = None
    if selection.weights is not None:
        weights = np.empty(numbers.num_rows)
        _fill(weights, numbers[selection.weights])
    return Batch(values, weights, origin, kept.select(selection.keep) if selection.keep else None)


def _fill_scalars(values: np.ndarray, table: pa.Table, positions: dict[str, int]) -> None:
    if len(positions) > len(values) > 0:
        # Taking each column in turn is slow in a wide table. Arrow joins only integers and floats.
        with suppress(pa.ArrowTypeError, pa.ArrowNotImplementedError):
            [batch] = table.select(list(positions)).combine_chunks().to_batches()
            values[:, list(positions.values())] = batch.to_tensor(null_to_nan=True).to_numpy()
            return
    for name, position in positions.items():
        _fill(values[:, position], table[name])


def _fill(out: np.ndarray, column: pa.ChunkedArray) -> None:
    if is_blank(column):
        out[:] = np.nan
        return
    start = 0
    for chunk in column.chunks:
        # Arrow's safe cast refuses integers above 2**53, which are fine as measurements.
        floats = chunk.cast(pa.from_numpy_dtype(out.dtype), safe=False)
        out[start : start + len(chunk)] = floats.to_numpy(zero_copy_only=False)
        start += len(chunk)
