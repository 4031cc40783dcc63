"""A result for every input row, in input order."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from daskcluster.engine.scheduling import Held, Scheduler
from daskcluster.engine.threads import one_blas_thread
from daskcluster.errors import warn
from daskcluster.features.baseline import LEAST_ROWS
from daskcluster.features.chunk import Chunk
from daskcluster.features.inspection import Inspector, in_words
from daskcluster.features.schema import Schema
from daskcluster.features.survey import Encoder, Survey, joined
from daskcluster.io.source import PART_BYTES, Part, Source
from daskcluster.io.wrapped_parts import as_delayed

# Where a part's length is unknown, a chunk of results may be this many times the size of the part.
_MAX_GROWTH = 2


@dataclass(frozen=True)
class RowFunction:
    """A picklable function of complete rows (n, d), whose result is (n, *shape)."""

    function: Callable[[np.ndarray], np.ndarray]
    dtype: type = np.float64
    shape: tuple[int, ...] = ()

    def apply(self, chunk: Chunk, n_input: int) -> np.ndarray:
        """A row that the chunk left out keeps its place, as -1 among labels and NaN among numbers."""
        with one_blas_thread():
            if len(chunk.values) == n_input:
                return self.function(chunk.values).astype(self.dtype, copy=False)
            blank = -1 if np.issubdtype(self.dtype, np.integer) else np.nan
            result: np.ndarray = np.full((n_input, *self.shape), blank, self.dtype)
            if len(chunk.values):
                result[chunk.row_numbers(np.arange(len(chunk.values)))] = self.function(chunk.values)
        return result


def map_rows(
    source: Source,
    scheduler: Scheduler,
    function: RowFunction,
    schema: Schema,
    inspector: Inspector | None = None,
) -> np.ndarray | da.Array:
    """A lazy Dask array for a lazy source, and a NumPy array for one in memory.

    An `inspector` warns of broken columns: at once for rows in memory, and else as each part is computed.
    """
    places = inspector.places if inspector else None
    if not source.lazy:
        encoder = Encoder(schema, places, len(source.parts))
        calls = [(function, encoder, part) for part in source.parts]
        results, surveys = zip(*scheduler.map(_apply_to_part, calls), strict=True)
        _warn_of_faults(inspector, surveys)
        return np.concatenate(results)
    encoder = Encoder(schema, places)
    apply = partial(_apply_and_warn, function, encoder, inspector)
    meta: np.ndarray = np.empty((0, *function.shape), function.dtype)
    chunks: list[tuple[Delayed, float]] = []
    for part, length in zip(map(as_delayed, source.parts), source.lengths, strict=True):
        n_chunks = _count_chunks(source, function, length)
        if n_chunks == 1:
            chunks.append((dask.delayed(apply, pure=False)(part), np.nan if length is None else length))
            continue
        # The part is decoded once, since neither a row group nor a CSV file can be entered midway.
        values = dask.delayed(partial(_read_values, encoder, inspector), pure=False)(part)
        for index in range(n_chunks):
            task = dask.delayed(partial(_apply_to_share, function, index, n_chunks), pure=False)(values)
            chunks.append((task, np.nan if length is None else len(_share(length, index, n_chunks))))
    return da.concatenate([da.from_delayed(task, (n, *function.shape), meta=meta) for task, n in chunks])


def compute_parts(
    function: Callable[[Part], Any], source: Source, scheduler: Scheduler, on_done: Callable[[int], None]
) -> list[Any]:
    """Each part's small result, in order. `on_done` hears how many parts are finished."""
    with _holding(function, source, scheduler := scheduler.for_source(source), on_done) as held:
        return scheduler.map(_as_list, [held])[0]


def reduce_parts(
    function: Callable[[Part], Any],
    source: Source,
    scheduler: Scheduler,
    merge: Callable[..., Any],
    on_done: Callable[[int], None] | None = None,
) -> Any:
    """The parts' results, combined by `merge(*results)` where they lie."""
    with _holding(function, source, scheduler := scheduler.for_source(source), on_done) as held:
        return scheduler.map_reduce(merge, [(item,) for item in held], merge)


@contextmanager
def _holding(
    function: Callable[[Part], Any],
    source: Source,
    scheduler: Scheduler,
    on_done: Callable[[int], None] | None,
) -> Iterator[list[Held]]:
    held = scheduler.hold(on_parts(function, source), on_done)
    try:
        yield held
    finally:
        scheduler.release(held)


def on_parts(function: Callable[[Part], object], source: Source) -> list[Delayed]:
    """A task for each part."""
    return [dask.delayed(function, pure=False)(as_delayed(part)) for part in source.parts]


def _count_chunks(source: Source, function: RowFunction, length: int | None) -> int:
    """Parts are sized for the input's columns, and a result may have far more."""
    result_bytes = math.prod(function.shape) * np.dtype(function.dtype).itemsize
    growth = result_bytes / (len(source.order) * source.dtype.itemsize)
    if growth <= _MAX_GROWTH:
        return 1
    return max(1, math.ceil(growth / _MAX_GROWTH if length is None else length * result_bytes / PART_BYTES))


def _share(length: int, index: int, n_shares: int) -> range:
    return range(length * index // n_shares, length * (index + 1) // n_shares)


def _as_list(*values: Any) -> list[Any]:
    return list(values)


def _warn_of_faults(inspector: Inspector | None, surveys: Iterable[Survey | None]) -> None:
    """A caller may well mean to score a few odd rows, so only a batch is judged."""
    survey = joined(surveys)
    if inspector and survey and survey.n_rows >= LEAST_ROWS and (faults := inspector.faults(survey)):
        warn(
            "These rows are unlike those that the model was fitted to, so its answers may mean little: "
            f"{in_words(faults)}. Check the units and the source of the data."
        )


def _apply_to_part(function: RowFunction, encoder: Encoder, part: Part) -> tuple[np.ndarray, Survey | None]:
    encoding = encoder.of(part)
    results = [function.apply(chunk, len(batch.values)) for batch, chunk in encoding]
    return np.concatenate([np.empty((0, *function.shape), function.dtype), *results]), encoding.survey


def _apply_and_warn(
    function: RowFunction, encoder: Encoder, inspector: Inspector | None, part: Part
) -> np.ndarray:
    result, survey = _apply_to_part(function, encoder, part)
    _warn_of_faults(inspector, [survey])
    return result


def _read_values(
    encoder: Encoder, inspector: Inspector | None, part: Part
) -> tuple[np.ndarray, np.ndarray | None, int]:
    """Plain arrays, whose size Dask can measure."""
    encoding, none = encoder.of(part), Chunk(np.empty((0, len(encoder.schema.columns)), np.float32), None)
    chunks, lengths = zip((none, 0), *((chunk, len(batch.values)) for batch, chunk in encoding), strict=True)
    _warn_of_faults(inspector, [encoding.survey])
    whole = Chunk.join(chunks)
    return whole.values, whole.skipped, sum(lengths)


def _apply_to_share(function: RowFunction, index: int, n_shares: int, read: tuple) -> np.ndarray:
    values, skipped, length = read
    rows = _share(length, index, n_shares)
    return function.apply(Chunk(values, None, 0, skipped).between(rows.start, rows.stop), len(rows))
