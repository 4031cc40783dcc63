"""An Arrow dataset of files, whose fragments are read in the tasks."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import IN_MEMORY, schema_fields
from daskcluster.io.choice import SAMPLED_ROWS, select
from daskcluster.io.columns import Request, Selection
from daskcluster.io.files.credentials import redact
from daskcluster.io.filters import row_mask, without_views
from daskcluster.io.memory.tables import TablePart
from daskcluster.io.planning import batch_rows, count_parts, plan_bounds
from daskcluster.io.source import Batch, Source


@dataclass(frozen=True, eq=False)
class DatasetPart:
    """A recipe for reading consecutive fragments."""

    fragments: list[ds.Fragment]
    schema: pa.Schema
    selection: Selection
    in_memory = False

    def batches(self) -> Iterator[Batch]:
        for table in _scan(
            self.fragments, self.schema, batch_rows(self.selection.n_read), self.selection.needed
        ):
            yield from TablePart(without_views(table), self.selection).batches()


def is_divisible(data: Any) -> bool:
    """Whether `data` is a dataset of files. Arrow withholds the fragments of one that it has filtered."""
    with suppress(ValueError):
        return isinstance(data, ds.FileSystemDataset) and any(data.get_fragments())
    return False


def open_dataset(dataset: ds.FileSystemDataset, request: Request, parallelism: int) -> Source:
    """Plan parts of whole row groups, or of whole files in a format that has none."""
    fragments = list(dataset.get_fragments())
    schema, counted = dataset.schema, isinstance(dataset.format, ds.ParquetFileFormat)
    if counted and request.filters:
        fragments, schema = _with_wide_int96(fragments, schema)
    scan = partial(_scan, fragments, schema, SAMPLED_ROWS)
    selection = select(
        schema_fields(schema), request, scan, is_empty=lambda: not any(map(len, scan(schema.names[:1])))
    )
    row_mask(pa.Table.from_batches([], schema), request.filters, IN_MEMORY)

    def measure(fragment: ds.FileFragment) -> list[int]:
        if counted:
            return [group.num_rows for group in fragment.row_groups]
        with fragment.open() as file:
            return [1 + file.size() // (8 * len(schema))]

    with ThreadPoolExecutor() as pool:
        sizes = list(pool.map(measure, fragments))
    groups = [(file, group, n) for file, own in enumerate(sizes) for group, n in enumerate(own) if n]
    rows = [n for _, _, n in groups]
    edges = [0, *accumulate(rows)]
    bounds = plan_bounds(rows, count_parts(edges[-1], selection.row_bytes, parallelism), max_slices=1)
    parts = []
    for start, stop in pairwise(bisect_left(edges, bound) for bound in bounds):
        pieces = [
            fragments[file].subset(row_group_ids=[group[1] for group in own]) if counted else fragments[file]
            for file, own in groupby(groups[start:stop], lambda group: group[0])
        ]
        parts.append(DatasetPart(pieces, schema, selection))
    lengths = [stop - start for start, stop in pairwise(bounds)] if counted and not request.filters else None
    return Source.of(selection, parts, lengths, lazy=True)


def _with_wide_int96(fragments: list[ds.Fragment], schema: pa.Schema) -> tuple[list[ds.Fragment], pa.Schema]:
    """Read INT96 timestamps in microseconds, as nanoseconds would wrap 9999-12-31 round into the past."""
    names = {leaf.path for leaf in fragments[0].metadata.schema if leaf.physical_type == "INT96"}
    fields = [
        f.with_type(pa.timestamp("us", f.type.tz)) if f.name in names and pa.types.is_timestamp(f.type) else f
        for f in schema
    ]
    if fields == list(schema) or not fragments[0].filesystem:
        return fragments, schema
    scanning = fragments[0].format.default_fragment_scan_options
    wide = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us", default_fragment_scan_options=scanning)
    reopened = [wide.make_fragment(own.path, own.filesystem, own.partition_expression) for own in fragments]
    return reopened, pa.schema(fields, schema.metadata)


def _scan(
    fragments: Sequence[ds.Fragment], schema: pa.Schema, max_rows: int, names: Sequence[str]
) -> Iterator[pa.Table]:
    for fragment in fragments:
        try:
            batches = fragment.to_batches(schema, list(names), batch_size=max_rows, batch_readahead=1)
            yield from map(pa.table, batches)
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
            raise DaskclusterError(
                f"{redact(fragment.path)} is not readable with its dataset's schema ({error}). "
                "Write it again, or leave it out."
            ) from error
