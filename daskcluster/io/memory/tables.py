"""Tables as sources. Every kind is scanned as Arrow, and only for the columns that are needed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from daskcluster.io.arrow import IN_MEMORY, schema_fields, to_batch
from daskcluster.io.column_selection import select
from daskcluster.io.columns import Request, Selection
from daskcluster.io.filters import row_mask, without_views
from daskcluster.io.planning import batch_rows, count_parts, even_bounds
from daskcluster.io.source import Batch, Source


@dataclass(frozen=True, eq=False)
class TablePart:
    """The rows of an Arrow table that meet the filters."""

    table: pa.Table
    selection: Selection
    in_memory = True

    def batches(self) -> Iterator[Batch]:
        step = batch_rows(self.selection.n_read)
        for start in range(0, self.table.num_rows, step):
            rows = self.table.slice(start, step)
            if self.selection.filters:
                rows = rows.filter(row_mask(rows, self.selection.filters, IN_MEMORY))
            if rows.num_rows:
                yield to_batch(rows, rows, self.selection, IN_MEMORY)

    def __reduce__(self) -> tuple[type[TablePart], tuple[pa.Table, Selection]]:
        # A pickled slice carries its parent's whole buffers, so copy out just these rows.
        return TablePart, (self.table.take(np.arange(self.table.num_rows)), self.selection)


def open_table(table: pa.Table, request: Request, parallelism: int) -> Source:
    """Plan the parts of an Arrow table."""
    position = {name: index for index, name in enumerate(table.column_names)}

    def scan(names: Sequence[str]) -> Iterator[pa.Table]:
        yield table.select([position[name] for name in names])

    selection = select(schema_fields(table.schema), request, scan, is_empty=lambda: not len(table))
    return cut_table(next(scan(selection.needed)), selection, parallelism)


def cut_table(table: pa.Table, selection: Selection, parallelism: int) -> Source:
    """Plan the parts of a table of the needed columns."""
    table = without_views(table)
    row_mask(table[:0], selection.filters, IN_MEMORY)
    bounds = even_bounds(table.num_rows, count_parts(table.num_rows, selection.row_bytes, parallelism))
    parts = tuple(TablePart(table[start:stop], selection) for start, stop in pairwise(bounds))
    return Source.of(
        selection, parts, None if selection.filters else [len(part.table) for part in parts], lazy=False
    )
