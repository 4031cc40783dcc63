"""A column of text that a source carries beside the columns that are clustered."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import dask
import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import SAMPLED_ROWS, TEXTS, Selection, is_blank
from daskcluster.io.file_source import FilePart
from daskcluster.io.source import Part, Source
from daskcluster.io.wrapped_parts import NarrowedPart, WeightedPart


def text_batches(part: Part, name: str) -> Iterator[pa.ChunkedArray]:
    """Yield a kept column's cells in the rows that meet the filters. Of a file, nothing else is decoded."""
    while isinstance(part, WeightedPart | NarrowedPart):
        part = part.part
    if isinstance(part, FilePart):
        whole = part.selection
        part = replace(part, selection=Selection((), None, (name,), whole.dtype, True, filters=whole.filters))
        part = replace(part, kept=pa.schema([part.kept.field(name)]))
    for batch in part.batches():
        assert batch.kept is not None
        yield batch.kept[name]


def check_text(source: Source, name: str) -> None:
    """Refuse a kept column whose first rows show that it holds something other than text."""
    [part] = dask.compute(source.parts[0], traverse=False)
    cells = next(text_batches(part, name), pa.chunked_array([], pa.string()))[:SAMPLED_ROWS]
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    found = None if kind in (*TEXTS, pa.null()) else str(kind)
    if not (found or is_blank(cells)):
        # A text file gives even its numbers as text.
        with suppress(ValueError):
            [float(cell) for cell in cells.to_pylist() if cell and cell.strip()]
            found = "numbers"
    if found:
        raise DaskclusterError(
            f"describe_by={name!r} names a column that holds {found}, not text. Name a column of text."
        )
