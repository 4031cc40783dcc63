"""Tables that may outgrow memory: Polars frames, DuckDB relations, Arrow datasets and batch readers."""

from __future__ import annotations

import mmap
import sys
import tempfile
import weakref
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, groupby, pairwise
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import IN_MEMORY, schema_fields
from daskcluster.io.column_selection import select
from daskcluster.io.columns import SAMPLED_ROWS, Request, Scan, Selection
from daskcluster.io.files.credentials import redact
from daskcluster.io.filters import row_mask, without_views
from daskcluster.io.memory.tables import TablePart, cut_table, open_table
from daskcluster.io.planning import batch_rows, count_parts, plan_bounds
from daskcluster.io.source import Batch, Source, is_instance

if TYPE_CHECKING:
    import pyarrow.dataset as ds

# The rows of each one-shot reader, for as long as the caller holds it, since a fit and its labels read twice.
_CACHED: dict[int, pa.Table] = {}
# The readers that take no weak reference, such as arro3's. Each stays until nobody else is seen to hold it.
_WITHOUT_WEAKREF: dict[int, Any] = {}
_WIDE_INTEGERS = ("Int128", "UInt128")


def open_stream(data: Any, request: Request, parallelism: int) -> Source:
    """Plan the parts of a Polars frame, a DuckDB relation, a dataset, a scanner or any Arrow stream."""
    if _is_polars_frame(data):
        return _open_polars(data, request, parallelism)
    if is_instance(data, "pyarrow.dataset", "Dataset"):
        schema, project = data.schema, lambda names: data.scanner(columns=names).to_reader()
    elif hasattr(type(data), "sql_query"):
        if "ARROW_SCAN" in data.explain():
            # It may rest on a one-shot reader, from which a look at its first rows would take them away.
            return open_table(_read_once(data), request, parallelism)
        schema, project = pa.table(data.limit(0)).schema, lambda names: _project_relation(data, names)
    elif hasattr(data, "__len__"):
        return open_table(pa.table(data), request, parallelism)
    else:
        return open_table(_cached_rows(data), request, parallelism)

    def scan(names: Sequence[str]) -> Iterator[pa.Table]:
        yield from (pa.table(batch) for batch in project(list(names)))
        # A query without rows may give no batch.
        yield schema.empty_table().select(names)

    selection = _select(schema, request, scan)
    return cut_table(_spool(scan(selection.needed)), selection, parallelism)


def _open_polars(frame: Any, request: Request, parallelism: int) -> Source:
    selection = _select(_polars_schema(frame), request, partial(_scan_polars, frame))
    exact = {*selection.keep, *(column for column, _, _ in selection.filters)}
    run = partial(_run_polars, frame, selection.needed, exact)
    if not _is_eager(frame):
        return cut_table(_spool_from(run), selection, parallelism)
    pieces: list[pa.Table] = []
    run(pieces.append)
    return cut_table(pieces[0], selection, parallelism)


def _select(schema: pa.Schema, request: Request, scan: Scan) -> Selection:
    def is_empty() -> bool:
        return not schema or not any(map(len, scan(schema.names[:1])))

    return select(schema_fields(schema), request, scan, is_empty=is_empty)


def _cached_rows(reader: Any) -> pa.Table:
    """Return the rows of a one-shot reader, which the first call reads."""
    # Two references are the dict's own and the argument of getrefcount.
    for key in [key for key in list(_WITHOUT_WEAKREF) if sys.getrefcount(_WITHOUT_WEAKREF.get(key)) <= 2]:
        _CACHED.pop(key, None)
        _WITHOUT_WEAKREF.pop(key, None)
    if (key := id(reader)) not in _CACHED:
        _CACHED[key] = _read_once(reader)
        try:
            weakref.finalize(reader, _CACHED.pop, key, None)
        except TypeError:
            _WITHOUT_WEAKREF[key] = reader
    return _CACHED[key]


def _project_relation(relation: Any, names: list[str]) -> pa.RecordBatchReader:
    quoted = ('"' + name.replace('"', '""') + '"' for name in names)
    return pa.RecordBatchReader.from_stream(relation.project(", ".join(quoted)))


def _read_once(data: Any) -> pa.Table:
    remedy = "A stream can be read only once, so if it or its source has been read before, make a new one."
    try:
        reader = (
            data.to_reader()
            if is_instance(data, "pyarrow.dataset", "Scanner")
            else pa.RecordBatchReader.from_stream(data)
        )
        table = _spool(chain([reader.schema.empty_table()], reader))
    except Exception as error:
        if not is_instance(error, "duckdb", "InvalidInputException"):
            raise
        raise DaskclusterError(f"The query failed ({error}). {remedy}") from error
    if not table.num_rows:
        raise DaskclusterError(f"The {type(data).__name__} gave no rows. {remedy}")
    return table


def _spool(pieces: Iterable[Any]) -> pa.Table:
    def run(take: Callable[[Any], None]) -> None:
        for piece in pieces:
            take(piece)

    return _spool_from(run)


def _spool_from(run: Callable[[Callable[[Any], None]], None]) -> pa.Table:
    """Return the pieces that `run` hands over, mapped from a nameless file that goes when the table does."""
    with tempfile.TemporaryFile(dir=dask.config.get("temporary-directory", None)) as file:
        writer = None

        def take(piece: Any) -> None:
            nonlocal writer
            writer = writer or stack.enter_context(pa.ipc.new_stream(file, piece.schema))
            if len(piece):
                writer.write(piece)

        with ExitStack() as stack:
            run(take)
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return pa.ipc.open_stream(pa.py_buffer(mapped)).read_all()


def _is_polars_frame(data: Any) -> bool:
    """Return whether `data` is a Polars DataFrame or LazyFrame."""
    return hasattr(type(data), "collect_schema") and hasattr(type(data), "sql")


def _is_eager(frame: Any) -> bool:
    """Return whether a Polars frame holds its rows, as opposed to a query for them."""
    return hasattr(frame, "__len__")


def _polars_schema(frame: Any) -> pa.Schema:
    """Return the Arrow types of a frame's columns, without running its query."""
    import polars as pl

    types = {name: _arrow_compatible(kind, pl.Float64) for name, kind in frame.collect_schema().items()}
    return pa.table(pl.DataFrame(schema=types)).schema


def _scan_polars(frame: Any, names: Sequence[str]) -> Iterator[pa.Table]:
    """Yield some columns in pieces, for a look at their first values."""
    chosen = _polars_columns(frame, names, ())
    yield from map(pa.table, [chosen] if _is_eager(frame) else chosen.collect_batches())


def _run_polars(
    frame: Any, names: Sequence[str], exact: Collection[str], take: Callable[[pa.Table], None]
) -> None:
    """Give `take` some columns in at least one piece. Wide integers are floats, or decimals if `exact`."""
    import polars as pl

    try:
        chosen = _polars_columns(frame, names, exact)
        take(pa.table(chosen if _is_eager(frame) else pl.DataFrame(schema=chosen.collect_schema())))
        if not _is_eager(frame):
            # In some releases, collect_batches ends without an error where the query fails.
            chosen.sink_batches(lambda batch: take(pa.table(batch)))
    except pl.exceptions.InvalidOperationError as error:
        raise DaskclusterError(
            f"Polars cannot compute {IN_MEMORY} ({error}). Correct the query. A level or a filter's column "
            "may have integers of up to 38 digits, so cast longer ones to text."
        ) from error


def _polars_columns(frame: Any, names: Sequence[str], exact: Collection[str]) -> Any:
    import polars as pl

    schema = frame.collect_schema()
    places = {name: place for place, name in enumerate(schema)}

    def converted(name: str) -> Any:
        # Polars would take a name such as * or ^a.*$ for a pattern.
        column = pl.nth(places[name])
        if schema[name] == pl.Object:
            return column.map_batches(_objects_as_text, pl.String)
        kind = _arrow_compatible(schema[name], pl.Decimal(38, 0) if name in exact else pl.Float64)
        return column if kind == schema[name] else column.cast(kind)

    return frame.select(map(converted, names))


def _objects_as_text(objects: Any) -> Any:
    """Return Python objects as text. Arrow would be given only their addresses."""
    import polars as pl

    return pl.Series(objects.name, [None if cell is None else str(cell) for cell in objects], pl.String)


def polars_to_numpy(data: Any) -> np.ndarray:
    """Return a DataFrame or a Series as a NumPy array, with wide integers as floats."""
    import polars as pl

    def floats(cells: Any) -> Any:
        return cells.cast(pl.Float64) if str(cells.dtype) in _WIDE_INTEGERS else cells

    if isinstance(data, pl.Series):
        return floats(data).to_numpy()
    return pl.DataFrame(list(map(floats, data))).to_numpy()


def _arrow_compatible(kind: Any, wide: Any) -> Any:
    """Return a type with `wide` in place of 128-bit integers and text in place of objects, at any depth."""
    import polars as pl

    if isinstance(kind, pl.Struct):
        return pl.Struct({member.name: _arrow_compatible(member.dtype, wide) for member in kind.fields})
    if isinstance(kind, pl.Array):
        return pl.Array(_arrow_compatible(kind.inner, wide), kind.size)
    if isinstance(kind, pl.List):
        return pl.List(_arrow_compatible(kind.inner, wide))
    if kind == pl.Object:
        return pl.String
    return wide if str(kind) in _WIDE_INTEGERS else kind


@dataclass(frozen=True, eq=False)
class DatasetPart:
    """A recipe for reading consecutive fragments."""

    fragments: list[ds.Fragment]
    schema: pa.Schema
    selection: Selection
    in_memory = False

    def batches(self) -> Iterator[Batch]:
        for table in _scan_fragments(
            self.fragments, self.schema, batch_rows(self.selection.n_read), self.selection.needed
        ):
            yield from TablePart(without_views(table), self.selection).batches()


def is_file_dataset(data: Any) -> bool:
    """Return whether `data` is a dataset of files that shows its fragments, as a filtered one does not."""
    with suppress(ValueError):
        return is_instance(data, "pyarrow.dataset", "FileSystemDataset") and any(data.get_fragments())
    return False


def open_dataset(dataset: ds.FileSystemDataset, request: Request, parallelism: int) -> Source:
    """Plan parts of whole row groups, or of whole files in a format that has none."""
    fragments = list(dataset.get_fragments())
    schema, counted = dataset.schema, dataset.format.default_extname == "parquet"
    if counted and request.filters:
        fragments, schema = _with_wide_int96(fragments, schema)
    scan = partial(_scan_fragments, fragments, schema, SAMPLED_ROWS)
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
    from pyarrow.dataset import ParquetFileFormat

    names = {leaf.path for leaf in fragments[0].metadata.schema if leaf.physical_type == "INT96"}
    fields = [
        f.with_type(pa.timestamp("us", f.type.tz)) if f.name in names and pa.types.is_timestamp(f.type) else f
        for f in schema
    ]
    if fields == list(schema) or not fragments[0].filesystem:
        return fragments, schema
    scanning = fragments[0].format.default_fragment_scan_options
    wide = ParquetFileFormat(coerce_int96_timestamp_unit="us", default_fragment_scan_options=scanning)
    reopened = [wide.make_fragment(own.path, own.filesystem, own.partition_expression) for own in fragments]
    return reopened, pa.schema(fields, schema.metadata)


def _scan_fragments(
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
