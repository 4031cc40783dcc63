"""Tables that may outgrow memory: queries, datasets and batch readers. Each is run once, onto disk."""

from __future__ import annotations

import mmap
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

import dask
import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import schema_fields
from daskcluster.io.blanks import Scan
from daskcluster.io.choice import select
from daskcluster.io.columns import Request, Selection
from daskcluster.io.memory import polars_frames
from daskcluster.io.memory.tables import cut_table, open_table
from daskcluster.io.source import Source

# The rows of each one-shot reader, for as long as the caller holds it, since a fit and its labels read twice.
_CACHED: dict[int, pa.Table] = {}
# The readers that take no weak reference, such as arro3's. Each stays until nobody else is seen to hold it.
_HELD: dict[int, Any] = {}


def open_stream(data: Any, request: Request, parallelism: int) -> Source:
    """Plan the parts of a Polars frame, a DuckDB relation, a dataset, a scanner or any Arrow stream."""
    if polars_frames.is_polars_frame(data):
        return _open_polars(data, request, parallelism)
    if isinstance(data, ds.Dataset):
        schema, project = data.schema, lambda names: data.scanner(columns=names).to_reader()
    elif hasattr(type(data), "sql_query"):
        if "ARROW_SCAN" in data.explain():
            # It may rest on a one-shot reader, from which a look at its first rows would take them away.
            return open_table(_read_once(data), request, parallelism)
        schema, project = pa.table(data.limit(0)).schema, lambda names: _query(data, names)
    elif hasattr(data, "__len__"):
        return open_table(pa.table(data), request, parallelism)
    else:
        return open_table(_cached(data), request, parallelism)

    def scan(names: Sequence[str]) -> Iterator[pa.Table]:
        yield from (pa.table(batch) for batch in project(list(names)))
        # A query without rows may give no batch.
        yield schema.empty_table().select(names)

    selection = _select(schema, request, scan)
    return cut_table(_spool(scan(selection.needed)), selection, parallelism)


def _open_polars(frame: Any, request: Request, parallelism: int) -> Source:
    selection = _select(polars_frames.arrow_schema(frame), request, partial(polars_frames.scan, frame))
    exact = {*selection.keep, *(column for column, _, _ in selection.filters)}
    run = partial(polars_frames.run, frame, selection.needed, exact)
    if not polars_frames.is_eager(frame):
        return cut_table(_spool_from(run), selection, parallelism)
    pieces: list[pa.Table] = []
    run(pieces.append)
    return cut_table(pieces[0], selection, parallelism)


def _select(schema: pa.Schema, request: Request, scan: Scan) -> Selection:
    def is_empty() -> bool:
        return not schema or not any(map(len, scan(schema.names[:1])))

    return select(schema_fields(schema), request, scan, is_empty=is_empty)


def _cached(reader: Any) -> pa.Table:
    """Return the rows of a one-shot reader, which the first call reads."""
    # Two references are the dict's own and the argument of getrefcount.
    for key in [key for key in list(_HELD) if sys.getrefcount(_HELD.get(key)) <= 2]:
        _CACHED.pop(key, None)
        _HELD.pop(key, None)
    if (key := id(reader)) not in _CACHED:
        _CACHED[key] = _read_once(reader)
        try:
            weakref.finalize(reader, _CACHED.pop, key, None)
        except TypeError:
            _HELD[key] = reader
    return _CACHED[key]


def _query(relation: Any, names: list[str]) -> pa.RecordBatchReader:
    quoted = ('"' + name.replace('"', '""') + '"' for name in names)
    return pa.RecordBatchReader.from_stream(relation.project(", ".join(quoted)))


def _read_once(data: Any) -> pa.Table:
    remedy = "A stream can be read only once, so if it or its source has been read before, make a new one."
    try:
        reader = data.to_reader() if isinstance(data, ds.Scanner) else pa.RecordBatchReader.from_stream(data)
        table = _spool(chain([reader.schema.empty_table()], reader))
    except duckdb.InvalidInputException as error:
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
