"""Parts that wrap another, to add an array of weights or to narrow its columns."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise
from typing import Any

import dask
import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from daskcluster.errors import DaskclusterError
from daskcluster.io.memory.matrices import as_numbers
from daskcluster.io.source import Batch, Part, Source, is_instance
from daskcluster.model.steps import widened


@dataclass(frozen=True, eq=False)
class WeightedPart:
    """A part and a weight for each of its rows."""

    part: Part
    weights: np.ndarray

    @property
    def in_memory(self) -> bool:
        return self.part.in_memory

    def batches(self) -> Iterator[Batch]:
        start = 0
        for batch in self.part.batches():
            stop = start + len(batch.values)
            yield replace(batch, weights=self.weights[start:stop].astype(np.float64, copy=False))
            start = stop


def as_delayed(part: Part | Delayed) -> Delayed:
    """Put a part in a graph as one opaque value, which Dask neither hashes nor takes apart."""
    return part if isinstance(part, Delayed) else dask.delayed(part, traverse=False, pure=False)


def attach_weights(source: Source, weights: Any) -> Source:
    """Give each part its share of `weights`. Parts of unknown length are read once to count them."""
    weights = _as_vector(weights)
    if dask.is_dask_collection(weights) and not source.lazy:
        weights = weights.compute()
    lengths = _count_rows(source)
    if len(weights) != sum(lengths):
        raise DaskclusterError(
            f"There are {len(weights):,} weights for {sum(lengths):,} rows. "
            "Give one weight per input row, including rows with missing values."
        )
    shares = (weights[start:stop] for start, stop in pairwise([0, *accumulate(lengths)]))
    parts = tuple(_weigh(part, share) for part, share in zip(source.parts, shares, strict=True))
    return replace(source, parts=parts, lengths=lengths, identity=None)


def _weigh(part: Part | Delayed, share: Any) -> Part | Delayed:
    if isinstance(part, Delayed) or dask.is_dask_collection(share):
        return dask.delayed(WeightedPart)(as_delayed(part), share)
    return WeightedPart(part, share)


def _as_vector(weights: Any) -> Any:
    """Return the weights as a 1-D NumPy or Dask array of known length."""
    if is_instance(weights, "dask.dataframe", "Series", "DataFrame"):
        # Optimising may fuse partitions, so do it before their lengths are counted.
        weights = weights.astype(np.float64).optimize().to_dask_array()
    if not is_instance(weights, "dask.array", "Array"):
        weights = as_numbers(weights, "the weights")
    if weights.ndim != 1:
        raise DaskclusterError(
            f"The weights have shape {weights.shape}. Give a column name, or a 1-D array of one per row."
        )
    if dask.is_dask_collection(weights) and math.isnan(weights.shape[0]):
        # compute_chunk_sizes changes the array that it is called on.
        return weights.copy().compute_chunk_sizes()
    return weights


def _count_rows(source: Source) -> tuple[int, ...]:
    counts = [
        dask.delayed(_length)(as_delayed(part)) if length is None else length
        for part, length in zip(source.parts, source.lengths, strict=True)
    ]
    return tuple(dask.compute(*counts))


def _length(part: Part) -> int:
    return sum(len(batch.values) for batch in part.batches())


@dataclass(frozen=True, eq=False)
class NarrowedPart:
    """Some of a part's numeric columns, and others of them as levels."""

    part: Part
    numbers: list[int]
    codes: dict[str, int]

    @property
    def in_memory(self) -> bool:
        return self.part.in_memory

    def batches(self) -> Iterator[Batch]:
        for batch in self.part.batches():
            cells = {} if batch.kept is None else dict(zip(batch.kept.column_names, batch.kept, strict=True))
            cells |= {name: pa.array(widened(batch.values[:, place])) for name, place in self.codes.items()}
            yield replace(
                batch, values=batch.values[:, self.numbers], kept=pa.table(cells) if cells else None
            )


@dataclass(frozen=True, eq=False)
class FirstBatch:
    """The start of a part."""

    part: Part

    @property
    def in_memory(self) -> bool:
        return self.part.in_memory

    def batches(self) -> Iterator[Batch]:
        return islice(self.part.batches(), 1)


def start_of(source: Source, most: int = 4) -> Source:
    """Return the source of the first rows of at `most` so many parts, which are spread over the input."""
    parts = [part for part, n in zip(source.parts, source.lengths, strict=True) if n != 0] or [
        source.parts[0]
    ]
    chosen = parts[:: -(-len(parts) // most)]
    starts = tuple(dask.delayed(FirstBatch)(p) if isinstance(p, Delayed) else FirstBatch(p) for p in chosen)
    return replace(source, parts=starts, lengths=(None,) * len(starts))


def narrowed(source: Source, left_out: Mapping[str, str], coded: Collection[str] = ()) -> Source:
    """Return a source without the columns that are `left_out`, and with the `coded` numbers as levels."""
    codes = {name: place for place, name in enumerate(source.columns) if name in coded}
    numbers = [j for j, name in enumerate(source.columns) if name not in left_out and name not in codes]
    if len(numbers) < len(source.columns):
        wrappers = (
            dask.delayed(NarrowedPart) if isinstance(p, Delayed) else NarrowedPart for p in source.parts
        )
        parts = (wrap(part, numbers, codes) for wrap, part in zip(wrappers, source.parts, strict=True))
        source = replace(source, parts=tuple(parts), picked=True)
    order, levels = (
        tuple(name for name in source.order if name not in left_out),
        {*source.categorical, *codes},
    )
    return replace(
        source,
        columns=tuple(source.columns[j] for j in numbers),
        categorical=tuple(name for name in order if name in levels),
        order=order,
        left_out=(*source.left_out, *left_out.items()),
    )
