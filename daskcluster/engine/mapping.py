"""A result for every input row, in input order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from daskcluster.data.source import Batch, Part, Source
from daskcluster.data.weights import as_delayed
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.screening import complete_rows
from daskcluster.engine.threads import one_blas_thread


@dataclass(frozen=True)
class RowFunction:
    """A picklable function of complete rows (n, d), whose result is (n, *shape)."""

    function: Callable[[np.ndarray], np.ndarray]
    dtype: type = np.float64
    shape: tuple[int, ...] = ()

    def apply(self, batch: Batch, columns: Sequence[str], missing: str) -> np.ndarray:
        """A row with a missing value keeps its place, as -1 among labels and NaN among numbers."""
        complete = complete_rows(batch, columns, missing)
        with one_blas_thread():
            if complete is None:
                return self.function(batch.values).astype(self.dtype, copy=False)
            blank = -1 if np.issubdtype(self.dtype, np.integer) else np.nan
            result: np.ndarray = np.full((len(complete), *self.shape), blank, self.dtype)
            if complete.any():
                result[complete] = self.function(batch.values[complete])
        return result


def map_rows(
    source: Source, scheduler: Scheduler, function: RowFunction, missing: str
) -> np.ndarray | da.Array:
    """A lazy Dask array for a lazy source, and a NumPy array for one in memory."""
    apply = partial(_apply_to_part, function, source.columns, missing)
    if not source.lazy:
        return np.concatenate(scheduler.map(_apply_to_part, [(*apply.args, part) for part in source.parts]))
    meta: np.ndarray = np.empty((0, *function.shape), function.dtype)
    pieces = [
        da.from_delayed(task, (np.nan if length is None else length, *function.shape), meta=meta)
        for task, length in zip(on_parts(apply, source), source.lengths, strict=True)
    ]
    return da.concatenate(pieces)


def on_parts(function: Callable[[Part], object], source: Source) -> list[Delayed]:
    """A task for each part."""
    return [dask.delayed(function, pure=False)(as_delayed(part)) for part in source.parts]


def _apply_to_part(function: RowFunction, columns: Sequence[str], missing: str, part: Part) -> np.ndarray:
    results = [function.apply(batch, columns, missing) for batch in part.batches() if len(batch.values)]
    return np.concatenate([np.empty((0, *function.shape), function.dtype), *results])
