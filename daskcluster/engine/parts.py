"""A part of the input, decoded once and kept where the tasks run: in memory, on disk, or as a recipe."""

import copy
import errno
import logging
import mmap
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from daskcluster.engine.memory import reserve
from daskcluster.engine.threads import current_worker
from daskcluster.features.chunk import Chunk, ColumnStatistics, encode_for_fit
from daskcluster.io.joined_batches import naming_the_file
from daskcluster.io.source import JOINED_BYTES, Part
from daskcluster.io.sparse import ScipyRows
from daskcluster.model.classes import UNKNOWN
from daskcluster.model.schema import Schema
from daskcluster.model.sparse import SparseRows
from daskcluster.model.steps import NARROW, InputRows

logger = logging.getLogger("daskcluster")

# Dask's own spilling and the job's output may need the same disk.
_SPARE_BYTES = 256 * 2**20
_LAZY: dict[str, Any] = {"access": mmap.ACCESS_READ}
# Linux can map all pages at once, which is several times faster than a fault for every few.
_MAPPING: dict[str, Any] = (
    {"flags": mmap.MAP_SHARED | mmap.MAP_POPULATE, "prot": mmap.PROT_READ}
    if hasattr(mmap, "MAP_POPULATE")
    else _LAZY
)

_files_lock = threading.Lock()
_files: weakref.WeakValueDictionary[str, "CacheFile"] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Extent:
    """Where an array lies in a cache file."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    order: Literal["C", "F"]


class CacheFile:
    """One fit's cache in this process.

    The file has no name, so the system frees it when its last block goes, and also after `kill -9`.
    """

    def __init__(self, folder: str) -> None:
        self._folder, self._lock, self._end, self._full = folder, threading.Lock(), 0, False
        self._file: Any = None

    @staticmethod
    def of(fit: str, folder: str | None) -> "CacheFile":
        """Return the file of the fit with this id, in `folder` or else in the process's scratch space."""
        with _files_lock:
            if (file := _files.get(fit)) is None:
                file = _files[fit] = CacheFile(folder or _scratch_folder())
            return file

    def write(self, array: np.ndarray) -> Extent | None:
        """Append an array that is not empty. Return its extent, or None once the disk is full or fails."""
        order: Literal["C", "F"] = "F" if array.flags.f_contiguous else "C"
        content = array.ravel(order).data
        with self._lock:
            if self._full:
                return None
            offset = self._end + -self._end % mmap.ALLOCATIONGRANULARITY
            try:
                self._append(offset, content.cast("B"))
            except OSError as error:
                self._full = True
                logger.warning(
                    "Cannot cache rows in %s (%s), so each pass reads the rest again. "
                    "Free some space, or set Dask's temporary-directory.",
                    self._folder,
                    error.strerror,
                )
                return None
            self._end = offset + array.nbytes
        return Extent(offset, array.shape, array.dtype, order)

    def read(self, extent: Extent, sparsely: bool = False, eagerly: bool = True) -> np.ndarray:
        """Map a read-only view, which is unmapped when dropped.

        `sparsely` reads only the pages that are touched, and else unless `eagerly` also those near them.
        """
        size = int(np.prod(extent.shape)) * extent.dtype.itemsize
        sparsely = sparsely and hasattr(mmap, "MADV_RANDOM")
        manner = _MAPPING if eagerly and not sparsely else _LAZY
        pages = mmap.mmap(self._file.fileno(), size, offset=extent.offset, **manner)
        if sparsely:
            pages.madvise(mmap.MADV_RANDOM)
        return np.frombuffer(pages, extent.dtype).reshape(extent.shape, order=extent.order)

    def _append(self, offset: int, content: memoryview) -> None:
        if shutil.disk_usage(self._folder).free < len(content) + _SPARE_BYTES:
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="daskcluster-", dir=self._folder, buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._file.seek(offset)
        while content:
            content = content[self._file.write(content) :]


def _scratch_folder() -> str:
    worker = current_worker()
    return worker.local_directory if worker else tempfile.gettempdir()


@dataclass(frozen=True)
class Reading:
    """How one fit reads and keeps its parts."""

    fit: str  #: unique to the fit
    schema: Schema
    weights_column: str | None
    lazy: bool  #: whether the input is a path or a Dask collection
    reused: bool  #: whether several passes will follow, so that a cache pays
    budget: int | None  #: the bytes of rows that a process may hold; None to follow its memory
    folder: str | None  #: for the cache; None for the worker's own

    def encode(self, part: Part) -> Iterator[tuple[Chunk, ColumnStatistics]]:
        """Read a part into the chunks to keep, of which narrow ones stay narrow. Small ones are joined."""
        pending: list[tuple[Chunk, ColumnStatistics]] = []
        start = n_bytes = 0
        for batch in part.batches():
            if pending and n_bytes + batch.values.nbytes > JOINED_BYTES:
                yield self._join(pending)
                pending, n_bytes = [], 0
            chunk, statistics = naming_the_file(
                lambda rows: encode_for_fit(self.schema, rows, self.weights_column), batch
            )
            if batch.values.dtype in NARROW and not (self.schema.changes_columns or self.schema.sparse):
                used = chunk.row_numbers(np.arange(len(chunk.values)))
                chunk = replace(chunk, values=batch.values if chunk.skipped is None else batch.values[used])
            pending.append((replace(chunk, start=start), statistics))
            start, n_bytes = start + statistics.n_input, n_bytes + batch.values.nbytes
            if n_bytes > JOINED_BYTES:
                yield self._join(pending)
                pending, n_bytes = [], 0
        if pending:
            yield self._join(pending)

    def encoded(self, kept: np.ndarray) -> np.ndarray:
        """Return the encoded rows that some kept ones stand for."""
        return self.schema.encode(InputRows(kept, "the input")) if kept.dtype in NARROW else kept

    def joined(self, chunks: Sequence[Chunk]) -> Chunk:
        """Return consecutive kept chunks as one, which is narrow only if all have the same narrow type."""
        if len({chunk.values.dtype for chunk in chunks}) > 1:
            chunks = [replace(chunk, values=self.encoded(chunk.values)) for chunk in chunks]
        return Chunk.join(chunks)

    def _join(self, pieces: list[tuple[Chunk, ColumnStatistics]]) -> tuple[Chunk, ColumnStatistics]:
        chunks, statistics = zip(*pieces, strict=True)
        return self.joined(chunks), reduce(ColumnStatistics.merge, statistics)


@dataclass(frozen=True)
class _Cached:
    file: CacheFile
    extents: tuple[Extent | None, ...]  #: of the chunk's `_arrays`
    start: int
    width: int

    def chunk(self, sparsely: bool) -> Chunk:
        arrays: list[Any] = [
            extent and self.file.read(extent, sparsely and extent is self.extents[0])
            for extent in self.extents
        ]
        values, weights, skipped, known, indices, indptr = arrays
        rows = values if indptr is None else ScipyRows(values, indices, indptr, self.width)
        return Chunk(rows, weights, self.start, skipped, known)


class KeptPart:
    """The chunks of one part. If it loses them by moving to another worker, it reads them again."""

    def __init__(self, reading: Reading, part: Part) -> None:
        self._reading, self._lock = reading, threading.Lock()
        # A Dask collection's part is its rows, which must not outlive this call. Dask keeps their recipe.
        self._part = None if reading.lazy and part.in_memory else part
        self._kept: list[Chunk | _Cached] | None = []
        self._moved = False
        self.statistics = self._fill(part)

    def chunks(self, start: int, sparsely: bool = False) -> Iterator[Chunk]:
        """Yield the chunks as they are kept, numbered for a part that begins at the input's row `start`.

        `sparsely` says that only a few of their values will be read.
        """
        self.settle()
        for chunk in self._all_chunks(sparsely):
            if len(chunk.values):
                yield replace(chunk, start=start + chunk.start)

    def encoded(self, kept: np.ndarray) -> np.ndarray:
        """Return the encoded rows that some values of the `chunks` stand for."""
        return self._reading.encoded(kept)

    def settle(self) -> None:
        """After a move, keep the rows as those of a part that was read here.

        Rows that came along, as from Dask's spilling, would otherwise fill the memory and be spilled again.
        """
        with self._lock:
            if self._moved and self._part is not None:
                self._fill(self._part)
            elif self._moved:
                self._kept = [self._keep(chunk, in_memory=True) or chunk for chunk in self._all_chunks()]
            self._moved = False

    @staticmethod
    def join(*parts: "KeptPart") -> "KeptPart":
        """Join consecutive parts of a Dask collection into one, which has one chunk."""
        if len(parts) == 1:
            return parts[0]
        joined = copy.copy(parts[0])
        starts = accumulate((part.statistics.n_input for part in parts), initial=0)
        chunks = [chunk for part, start in zip(parts, starts, strict=False) for chunk in part.chunks(start)]
        joined.statistics, joined._kept = reduce(ColumnStatistics.merge, (p.statistics for p in parts)), []
        if chunks:
            numbers = np.concatenate([chunk.row_numbers(np.arange(len(chunk.values))) for chunk in chunks])
            skipped = np.repeat(np.arange(len(numbers)), np.diff(numbers, prepend=-1) - 1)
            whole = replace(
                joined._reading.joined(chunks), start=0, skipped=skipped if len(skipped) else None
            )
            if whole.known is not None:
                known = np.full(numbers[-1] + 1, UNKNOWN, whole.known.dtype)
                known[numbers] = np.concatenate([chunk.classes for chunk in chunks])
                whole = replace(whole, known=known)
            joined._kept = [joined._keep(whole, in_memory=True) or whole]
        return joined

    def _all_chunks(self, sparsely: bool = False) -> Iterator[Chunk]:
        if self._kept is not None:
            return (item.chunk(sparsely) if isinstance(item, _Cached) else item for item in self._kept)
        assert self._part is not None
        return (chunk for chunk, _ in self._reading.encode(self._part))

    def _fill(self, part: Part) -> ColumnStatistics:
        statistics, self._kept = ColumnStatistics.empty(len(self._reading.schema.columns)), []
        for chunk, more in self._reading.encode(part):
            statistics = statistics.merge(more)
            if self._kept is not None and len(chunk.values):
                kept = self._keep(chunk, part.in_memory)
                self._kept = None if kept is None else [*self._kept, kept]
        return statistics

    def _keep(self, chunk: Chunk, in_memory: bool) -> Chunk | _Cached | None:
        reading, arrays = self._reading, _arrays(chunk)
        # A file cannot map the values of sparse rows that have none.
        if not arrays[0].size or reserve(chunk, _size(chunk), reading.budget, computed=self._part is None):
            return chunk
        if self._part is None or (reading.reused and not in_memory):
            file = CacheFile.of(reading.fit, reading.folder)
            extents = tuple(None if array is None else file.write(array) for array in arrays)
            if [extent is None for extent in extents] == [array is None for array in arrays]:
                return _Cached(file, extents, chunk.start, chunk.values.shape[1])
        return chunk if self._part is None else None

    def __getstate__(self) -> dict[str, Any]:
        """Leave the rows behind when the part moves, unless they cannot be read again."""
        rows = list(self._all_chunks()) if self._part is None else None
        return {"_reading": self._reading, "_part": self._part, "_kept": rows, "statistics": self.statistics}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.Lock(), _moved=True)

    def __sizeof__(self) -> int:
        """Report the bytes in memory, which Dask counts against the worker and avoids moving."""
        return sum(_size(item) for item in self._kept or () if isinstance(item, Chunk))


def _arrays(chunk: Chunk) -> tuple[Any, ...]:
    """Return the values, weights, skipped rows and classes, and the indices and starts of sparse rows."""
    if isinstance(rows := chunk.values, SparseRows):
        return rows.data, chunk.weights, chunk.skipped, chunk.known, rows.indices, rows.indptr
    return rows, chunk.weights, chunk.skipped, chunk.known, None, None


def _size(chunk: Chunk) -> int:
    return sum(array.nbytes for array in _arrays(chunk) if array is not None)
