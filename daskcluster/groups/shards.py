"""Rows that are sorted by group and kept on the disk of the process that read them.

Each batch becomes one run: an Arrow table in the order of its groups' numbers, which keeps the input's order
within a group. The groups of one task have consecutive numbers, so their rows are one slice of each run.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daskcluster.engine.memory import reserve
from daskcluster.engine.parts import CacheFile, Extent
from daskcluster.errors import DaskclusterError
from daskcluster.io.keys import key_codes
from daskcluster.io.options import NaValues
from daskcluster.io.source import Batch, Part
from daskcluster.io.sparse import ScipyRows
from daskcluster.model.keys import Key
from daskcluster.model.sparse import SparseRows

# A kept column's name gets this in front, so that it cannot be taken for one of the run's own.
_KEPT = "kept "
_ORIGIN = "the group"
CHANGED = (
    "The input changed during the fit: it gave other rows when it was read again. Write it to files that "
    "stay as they are, and fit those."
)


@dataclass(frozen=True)
class RowFormat:
    """How the batches of one input are written as Arrow tables, and read back."""

    dtype: np.dtype
    width: int  #: of the values, which may be sparse
    unused: frozenset[str]  #: the kept columns that no group's fit reads

    def table(self, batch: Batch, numbers: np.ndarray, rows: np.ndarray) -> pa.Table:
        """Return some rows of a batch, with the number of each one's group."""
        columns = {"group": pa.array(numbers[rows])}
        if isinstance(batch.values, SparseRows):
            taken = batch.values[rows]
            starts = pa.array(taken.indptr.astype(np.int64))
            columns["data"] = pa.LargeListArray.from_arrays(starts, taken.data.astype(self.dtype))
            columns["indices"] = pa.LargeListArray.from_arrays(starts, taken.indices.astype(np.int32))
        elif self.width:
            values = np.ascontiguousarray(batch.values, self.dtype).take(rows, axis=0)
            columns["values"] = pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), self.width)
        if batch.weights is not None:
            columns["weights"] = pa.array(batch.weights[rows])
        assert batch.kept is not None
        used = (name for name in batch.kept.column_names if name not in self.unused)
        return pa.table(columns | {_KEPT + name: _taken(batch.kept[name], rows) for name in used})

    def batch(self, table: pa.Table) -> Batch:
        """Return the batch of a table's rows."""
        names, values = table.column_names, np.empty((len(table), 0), self.dtype)
        if "data" in names:
            data, indices = (table[name].combine_chunks() for name in ("data", "indices"))
            starts = data.offsets.to_numpy()
            arrays = data.flatten().to_numpy(), indices.flatten().to_numpy(), starts - starts[0]
            values = ScipyRows(*arrays, self.width)  # type: ignore[assignment]
        elif self.width:
            values = np.concatenate([chunk.flatten() for chunk in table["values"].chunks])
            values = values.reshape(len(table), self.width)
        kept = {name.removeprefix(_KEPT): table[name] for name in names if name.startswith(_KEPT)}
        weights = table["weights"].to_numpy() if "weights" in names else None
        return Batch(values, weights, _ORIGIN, pa.table(kept) if kept else None)


def _taken(cells: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    """Return some cells as plain values, since each run would otherwise carry a whole dictionary."""
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if kind in (pa.string(), pa.string_view()):
        kind = pa.large_string()
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(pa.dictionary(cells.type.index_type, kind))
    return cells.cast(kind).take(rows)


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """Join slices of runs. A kept column whose types do not go together becomes text."""
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        columns = {name: [table[name] for table in tables] for name in tables[0].column_names}
    for name, pieces in columns.items():
        if len({piece.type for piece in pieces}) > 1:
            columns[name] = [piece.cast(pa.large_string()) for piece in pieces]
    return pa.table(
        {name: pa.chunked_array([c for p in pieces for c in p.chunks]) for name, pieces in columns.items()}
    )


@dataclass(frozen=True)
class Sorting:
    """How one fit sorts its rows, and where it keeps them."""

    fit: str  #: unique to the fit
    by: tuple[str, ...]
    na_values: NaValues
    numbers: Mapping[Key, int]  #: of the groups to fit
    edges: np.ndarray  #: the first number in each bin of groups, and then the end of the last
    sampled: np.ndarray  #: the ascending numbers of the input's rows on which the columns are judged
    format: RowFormat
    budget: int  #: the bytes of rows that a process may hold in memory
    folder: str | None  #: for the rest; None for the worker's own


@dataclass(frozen=True)
class _Run:
    """One batch's rows in the order of their groups."""

    content: pa.Table | tuple[CacheFile, Extent]
    starts: np.ndarray  #: the first row of each bin, and then the end of the last

    def rows_of(self, place: int, copied: bool = False) -> pa.Table:
        """Return the rows of the bin at this place. Unless `copied`, they may share a whole run's buffers."""
        table = self.content
        if isinstance(table, tuple):
            # The system maps more pages than are touched, so no mapping outlasts this call.
            (file, extent), copied = table, True
            table = pa.ipc.open_stream(pa.py_buffer(file.read(extent, eagerly=False))).read_all()
        table = table[self.starts[place] : self.starts[place + 1]]
        if not copied:
            return table
        return pa.table([pa.concat_arrays(column.chunks) for column in table.columns], schema=table.schema)


class Shard:
    """The sorted rows of some consecutive parts. If it moves to another worker, it reads them again."""

    def __init__(self, sorting: Sorting, start: int, parts: Sequence[Part], rereads: bool) -> None:
        """`start` is the number of its first row. Unless it `rereads`, its rows move with it."""
        self._sorting, self._start, self._lock = sorting, start, threading.Lock()
        self._parts = parts if rereads else None
        self._runs: list[_Run] | None = None
        self.sizes = np.zeros(len(sorting.edges) - 1, np.int64)  #: the rows in each bin
        self.sample: list[pa.Table] = []
        self._fill(parts)

    def piece(self, place: int, index: int = 0, n_pieces: int = 1) -> Piece:
        """Return the rows of the bin at this place, or one of several consecutive pieces of them."""
        with self._lock:
            if self._runs is None and self._parts is not None:
                self._fill(self._parts)
        runs = [run for run in self._runs or () if run.starts[place] < run.starts[place + 1]]
        own = runs[len(runs) * index // n_pieces : len(runs) * (index + 1) // n_pieces]
        return Piece(self._sorting.format, own, place)

    def _fill(self, parts: Sequence[Part]) -> None:
        sorting, start, runs, self.sample = self._sorting, self._start, [], []
        for batch in (batch for part in parts for batch in part.batches()):
            keys, codes = key_codes(batch, sorting.by, sorting.na_values)
            numbers = np.array([*(sorting.numbers.get(key, -1) for key in keys), -1], np.int32)[codes]
            first, last = np.searchsorted(sorting.sampled, [start, start + len(codes)])
            self.sample.append(sorting.format.table(batch, numbers, sorting.sampled[first:last] - start))
            start += len(codes)
            if len(rows := sorted_rows(numbers)[np.count_nonzero(numbers < 0) :]):
                table = sorting.format.table(batch, numbers, rows)
                runs.append(self._kept(table, np.searchsorted(numbers[rows], sorting.edges)))
        self.sizes, self._runs = sum((np.diff(run.starts) for run in runs), 0 * self.sizes), runs

    def _kept(self, table: pa.Table, starts: np.ndarray) -> _Run:
        run = _Run(table, starts)
        if reserve(run, table.nbytes, self._sorting.budget):
            return run
        content = pa.BufferOutputStream()
        with pa.ipc.new_stream(content, table.schema) as writer:
            writer.write_table(table)
        file = CacheFile.of(self._sorting.fit, self._sorting.folder)
        if extent := file.write(np.frombuffer(content.getvalue(), np.uint8)):
            return _Run((file, extent), starts)
        if reserve(run, table.nbytes, None):
            return run
        raise DaskclusterError(
            "A grouped fit sorts its rows on the disk, and they fit neither there nor in memory. Free some "
            "space, or set Dask's temporary-directory."
        )

    def __getstate__(self) -> dict[str, Any]:
        runs = None
        if self._parts is None:
            runs = [_Run(_whole(run), run.starts) for run in self._runs or ()]
        return {name: value for name, value in vars(self).items() if name != "_lock"} | {"_runs": runs}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.Lock())
        if self._runs is not None:
            self._runs = [self._kept(_whole(run), run.starts) for run in self._runs]


def _whole(run: _Run) -> pa.Table:
    return _Run(run.content, run.starts[[0, -1]]).rows_of(0)


def sorted_rows(numbers: np.ndarray) -> np.ndarray:
    """Return the stable order of groups' numbers. NumPy sorts 16 bits by radix, several times faster."""
    if len(numbers) and np.ptp(numbers) < 2**16:
        numbers = (numbers - numbers.min()).astype(np.uint16)
    return np.argsort(numbers, kind="stable")


@dataclass(frozen=True, eq=False)
class Piece:
    """Some rows of one bin of groups, as a part. They are read from their shard when used or sent away."""

    format: RowFormat
    runs: Sequence[_Run]
    place: int
    in_memory: bool = False

    def tables(self) -> Iterator[pa.Table]:
        return (run.rows_of(self.place) for run in self.runs)

    def batches(self) -> Iterator[Batch]:
        return map(self.format.batch, self.tables())

    def __reduce__(self) -> tuple[Any, ...]:
        tables = (run.rows_of(self.place, copied=True) for run in self.runs)
        runs = [_Run(table, np.array([0, len(table)])) for table in tables]
        return Piece, (self.format, runs, 0, True)

    def __sizeof__(self) -> int:
        """Report the bytes in memory, which Dask counts against the worker."""
        return sum(table.nbytes for table in self.tables()) if self.in_memory else 0
