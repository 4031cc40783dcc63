"""Arrow tables: what their types mean, and how they become batches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from daskcluster.data.choice import select
from daskcluster.data.columns import Field, Kind, Request, Selection
from daskcluster.data.planning import batch_rows, count_parts, even_bounds
from daskcluster.data.source import Batch, Part, Source
from daskcluster.data.vectors import element_type, fill_vectors, first_width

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


def schema_fields(schema: pa.Schema) -> tuple[Field, ...]:
    """Describe a schema's columns, marking those where pandas or Dask stored an index."""
    # A range index is described by a dict and has no column.
    index = {
        name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)
    }
    return tuple(
        Field(
            field.name,
            kind_of(field.type),
            str(field.type),
            "stored index" if field.name in index else None,
            field.type,
        )
        for field in schema
    )


def to_batch(numbers: pa.Table, kept: pa.Table, selection: Selection, origin: str) -> Batch:
    """Convert tables that hold `selection.numeric` and `selection.keep` for the same rows."""
    values = empty_values(numbers.num_rows, selection)
    for name, position in selection.scalars.items():
        _fill(values[:, position], numbers[name])
    for vector in selection.vectors:
        fill_vectors(values, vector, numbers[vector.name].chunks, origin)
    weights = None
    if selection.weights is not None:
        weights = np.empty(numbers.num_rows)
        _fill(weights, numbers[selection.weights])
    return Batch(values, weights, origin, kept.select(selection.keep) if selection.keep else None)


def empty_values(n_rows: int, selection: Selection) -> np.ndarray:
    """Room for a batch, in the memory order that makes each column's or each vector's copy contiguous."""
    return np.empty((n_rows, len(selection.columns)), selection.dtype, "C" if selection.vectors else "F")


def _fill(out: np.ndarray, column: pa.ChunkedArray) -> None:
    start = 0
    for chunk in column.chunks:
        # Arrow's safe cast refuses integers above 2**53, which are fine as measurements.
        floats = chunk.cast(pa.from_numpy_dtype(out.dtype), safe=False)
        out[start : start + len(chunk)] = floats.to_numpy(zero_copy_only=False)
        start += len(chunk)


@dataclass(frozen=True, eq=False)
class TablePart:
    """Rows of an Arrow table."""

    table: pa.Table
    selection: Selection
    in_memory = True

    def batches(self) -> Iterator[Batch]:
        step = batch_rows(self.selection.n_read)
        for start in range(0, self.table.num_rows, step):
            rows = self.table.slice(start, step)
            yield to_batch(rows, rows, self.selection, IN_MEMORY)

    def __reduce__(self) -> tuple[type[TablePart], tuple[pa.Table, Selection]]:
        # A pickled slice carries its parent's whole buffers, so copy out just these rows.
        own_rows = self.table.take(np.arange(self.table.num_rows))
        return TablePart, (own_rows, self.selection)


def open_table(table: pa.Table, request: Request, parallelism: int) -> Source:
    """Plan the parts of an Arrow table."""
    selection = select(
        schema_fields(table.schema),
        request,
        named=True,
        origin=IN_MEMORY,
        measure=lambda name: first_width(table.column(table.column_names.index(name)).chunks),
    )
    table = table.select(list(dict.fromkeys((*selection.numeric, *selection.keep))))
    bounds = even_bounds(table.num_rows, count_parts(table.num_rows, selection.row_bytes, parallelism))
    parts: tuple[Part, ...] = tuple(
        TablePart(table[start:stop], selection) for start, stop in pairwise(bounds)
    )
    lengths = tuple(stop - start for start, stop in pairwise(bounds))
    return Source(parts, lengths, selection.columns, named=True, dtype=selection.dtype, lazy=False)
