"""Applying a function to every row or part of an input, in the input's order."""

import math
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import DataNode

from daskcluster.engine.scheduling import Held, Scheduler
from daskcluster.engine.threads import one_blas_thread
from daskcluster.errors import warn
from daskcluster.features.baseline import LEAST_ROWS
from daskcluster.features.chunk import Chunk
from daskcluster.features.inspection import Inspector, in_words
from daskcluster.features.survey import Encoder, Survey, joined
from daskcluster.io.columns import SPARSE_FILL
from daskcluster.io.source import PART_BYTES, Part, Source
from daskcluster.io.wrapped_parts import as_delayed
from daskcluster.model.classes import ClassRule
from daskcluster.model.schema import Schema

if TYPE_CHECKING:
    import dask.array as da

# Where a part's length is unknown, a chunk of results may be this many times the size of the part.
_MAX_GROWTH = 2


@dataclass(frozen=True)
class RowFunction:
    """A picklable function of complete rows (n, d), whose result is (n, *shape)."""

    function: Callable[[np.ndarray], np.ndarray]
    dtype: type = np.float64
    shape: tuple[int, ...] = ()
    rule: ClassRule | None = None  #: which says whose class is known, where that changes a row's result
    #: The result of such rows from the rule, their values and their classes. A dropped row has only gaps.
    of_known: Callable[[ClassRule, np.ndarray, np.ndarray], np.ndarray] = ClassRule.labels

    def apply(self, chunk: Chunk, n_input: int) -> np.ndarray:
        """Apply it to a chunk. A row that the chunk left out gets -1 among labels and NaN among numbers."""
        with one_blas_thread():
            if len(chunk.values) == n_input:
                result: np.ndarray = self.function(chunk.values).astype(self.dtype, copy=False)
            else:
                result = self.blank(n_input)
                if len(chunk.values):
                    result[chunk.row_numbers(np.arange(len(chunk.values)))] = self.function(chunk.values)
            if self.rule and chunk.known is not None and (covered := self.rule.covers(chunk.known)).any():
                usable = chunk.row_numbers(np.arange(len(chunk.values)))
                rows = np.full((covered.sum(), chunk.values.shape[1]), np.nan)
                rows[covered.cumsum()[usable[covered[usable]]] - 1] = chunk.values[covered[usable]]
                result[covered] = self.of_known(self.rule, rows, chunk.known[covered])
        return result

    def blank(self, n_rows: int) -> np.ndarray:
        """Return the result of rows that have none."""
        filler = -1 if np.issubdtype(self.dtype, np.integer) else np.nan
        return np.full((n_rows, *self.shape), filler, self.dtype)


def map_rows(
    source: Source,
    scheduler: Scheduler,
    function: RowFunction,
    schema: Schema,
    inspector: Inspector | None = None,
) -> "np.ndarray | da.Array":
    """Apply `function` to every row, giving a Dask array for a lazy source and else a NumPy array.

    An `inspector` warns of broken columns: at once for rows in memory, and else as each part is computed.
    """
    places = inspector.places if inspector else None
    if not source.lazy:
        encoder = Encoder(schema, places, len(source.parts))
        calls = [(function, encoder, part) for part in source.parts]
        results, surveys = zip(*scheduler.map(_apply_to_part, calls), strict=True)
        warn_of_faults(inspector, surveys)
        return np.concatenate(results)
    # Dask's arrays are slow to import, and no job's stage needs them.
    import dask.array as da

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
            task = dask.delayed(partial(_apply_to_range, function, index, n_chunks), pure=False)(values)
            chunks.append((task, np.nan if length is None else len(_row_range(length, index, n_chunks))))
    return da.concatenate([da.from_delayed(task, (n, *function.shape), meta=meta) for task, n in chunks])


def compute_parts(
    function: Callable[[Part], Any], source: Source, scheduler: Scheduler, on_done: Callable[[int], None]
) -> list[Any]:
    """Return each part's small result, in order. `on_done` is told how many parts are finished."""
    with _holding(function, source, scheduler := scheduler.for_source(source), on_done) as held:
        return scheduler.map(_as_list, [held])[0]


def reduce_parts(
    function: Callable[[Part], Any],
    source: Source,
    scheduler: Scheduler,
    merge: Callable[..., Any],
    on_done: Callable[[int], None] | None = None,
) -> Any:
    """Combine the parts' results with `merge(*results)`, where they were computed."""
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
    """Return a task for each part. The function may be one that is `sent_once`."""
    return [dask.delayed(function, pure=False)(as_delayed(part)) for part in source.parts]


def sent_once(function: Callable[..., Any]) -> Delayed:
    """Return a large function as a node of the graph, which a worker gets once and not with each task."""
    key = f"shared-{uuid.uuid4().hex}"
    return Delayed(key, {key: DataNode(key, function)})


def _count_chunks(source: Source, function: RowFunction, length: int | None) -> int:
    """Return how many chunks a part's result needs, since it may have far more columns than the input."""
    result_bytes = math.prod(function.shape) * np.dtype(function.dtype).itemsize
    growth = result_bytes / (
        (2 * SPARSE_FILL if source.sparse else len(source.order)) * source.dtype.itemsize
    )
    if growth <= _MAX_GROWTH:
        return 1
    return max(1, math.ceil(growth / _MAX_GROWTH if length is None else length * result_bytes / PART_BYTES))


def _row_range(length: int, index: int, n_ranges: int) -> range:
    return range(length * index // n_ranges, length * (index + 1) // n_ranges)


def _as_list(*values: Any) -> list[Any]:
    return list(values)


def warn_of_faults(inspector: Inspector | None, surveys: Iterable[Survey | None]) -> None:
    """Warn if a batch is unlike the fitted rows. A few rows are not judged, as they may be odd on purpose."""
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
    warn_of_faults(inspector, [survey])
    return result


def _read_values(
    encoder: Encoder, inspector: Inspector | None, part: Part
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None, int]:
    """Decode a part into plain arrays, whose size Dask can measure."""
    encoding, none = encoder.of(part), Chunk(np.empty((0, len(encoder.schema.columns)), np.float32), None)
    chunks, lengths = zip((none, 0), *((chunk, len(batch.values)) for batch, chunk in encoding), strict=True)
    warn_of_faults(inspector, [encoding.survey])
    whole = Chunk.join(chunks)
    return whole.values, whole.skipped, whole.known, sum(lengths)


def _apply_to_range(function: RowFunction, index: int, n_ranges: int, read: tuple) -> np.ndarray:
    values, skipped, known, length = read
    rows = _row_range(length, index, n_ranges)
    return function.apply(Chunk(values, None, 0, skipped, known).between(rows.start, rows.stop), len(rows))
