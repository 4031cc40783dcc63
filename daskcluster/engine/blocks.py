"""A part of the input, decoded once and kept where the tasks run: in memory, on disk, or as a recipe."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskcluster.data.source import Part
from daskcluster.engine.cache import CacheFile, Extent
from daskcluster.engine.chunks import Chunk, Screened, screen_part
from daskcluster.engine.memory import reserve
from daskcluster.engine.survey import Survey


@dataclass(frozen=True)
class Reading:
    """How one fit reads and keeps its parts."""

    fit: str  #: unique to the fit
    columns: tuple[str, ...]
    weights_column: str | None
    missing: str
    lazy: bool  #: whether the input is a path or a Dask collection
    reused: bool  #: whether several passes will follow, so that a cache pays
    budget: int | None  #: the bytes of rows that a process may hold; None to follow its memory
    folder: str | None  #: for the cache; None for the worker's own

    def screen(self, part: Part) -> Iterator[Screened]:
        """Read a part."""
        return screen_part(part, self.columns, self.weights_column, self.missing)


@dataclass(frozen=True)
class _Cached:
    file: CacheFile
    extents: tuple[Extent | None, ...]  #: of the values, the weights and the skipped rows
    start: int

    def chunk(self) -> Chunk:
        arrays: list[Any] = [extent and self.file.read(extent) for extent in self.extents]
        return Chunk(arrays[0], arrays[1], self.start, arrays[2])


class Block:
    """The chunks of one part. A block that loses them, by moving to another worker, reads them again."""

    def __init__(self, reading: Reading, part: Part) -> None:
        """Read, screen and survey a part."""
        self._reading, self._lock = reading, threading.Lock()
        # A Dask collection's part is its rows, which must not outlive this call. Dask keeps their recipe.
        self._part = None if reading.lazy and part.in_memory else part
        self._kept: list[Chunk | _Cached] | None = []
        self._moved = False
        self.survey = self._fill(part)

    def chunks(self, start: int) -> Iterator[Chunk]:
        """Yield the chunks, numbered for a part that begins at the input's row `start`."""
        with self._lock:
            if self._moved and self._part is not None:
                self._fill(self._part)
                self._moved = False
        for chunk in self._all_chunks():
            if len(chunk.values):
                yield replace(chunk, start=start + chunk.start)

    def _all_chunks(self) -> Iterator[Chunk]:
        if self._kept is not None:
            return (item.chunk() if isinstance(item, _Cached) else item for item in self._kept)
        assert self._part is not None
        return (piece.chunk for piece in self._reading.screen(self._part))

    def _fill(self, part: Part) -> Survey:
        survey, self._kept = Survey.empty(len(self._reading.columns)), []
        for piece in self._reading.screen(part):
            chunk = piece.chunk
            survey = survey.merge(piece.survey)
            if self._kept is not None and len(chunk.values):
                kept = self._keep(chunk, part)
                self._kept = None if kept is None else [*self._kept, kept]
        return survey

    def _keep(self, chunk: Chunk, part: Part) -> Chunk | _Cached | None:
        reading, arrays = self._reading, (chunk.values, chunk.weights, chunk.skipped)
        if reserve(chunk, _size(chunk), reading.budget):
            return chunk
        if self._part is None or (reading.reused and not part.in_memory):
            file = CacheFile.of(reading.fit, reading.folder)
            extents = tuple(None if array is None else file.write(array) for array in arrays)
            if [extent is None for extent in extents] == [array is None for array in arrays]:
                return _Cached(file, extents, chunk.start)
        return chunk if self._part is None else None

    def __getstate__(self) -> dict[str, Any]:
        """Only a block without a recipe takes its rows along."""
        rows = list(self._all_chunks()) if self._part is None else None
        return {"_reading": self._reading, "_part": self._part, "_kept": rows, "survey": self.survey}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.Lock(), _moved=True)

    def __sizeof__(self) -> int:
        """Dask counts this as the worker's memory, and avoids moving large results."""
        return sum(_size(item) for item in self._kept or () if isinstance(item, Chunk))


def _size(chunk: Chunk) -> int:
    arrays: tuple[np.ndarray | None, ...] = (chunk.values, chunk.weights, chunk.skipped)
    return sum(array.nbytes for array in arrays if array is not None)
