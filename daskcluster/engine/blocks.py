"""A part of the input, decoded and screened once, and kept where the tasks run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from daskcluster.data.source import Batch, Part
from daskcluster.engine.screening import check_weights, complete_rows
from daskcluster.engine.survey import Survey


@dataclass(frozen=True)
class Chunk:
    """The usable rows of a batch: complete, finite and of positive weight."""

    values: np.ndarray  #: (n, d), never empty
    weights: np.ndarray | None  #: (n,), or None when all are one
    start: int = 0  #: the input's row number at which the batch begins
    skipped: np.ndarray | None = None  #: for each row left out, how many usable rows precede it

    def row_numbers(self, positions: np.ndarray) -> np.ndarray:
        """The input's row numbers, counting dropped rows too, of the rows at `positions`."""
        before = 0 if self.skipped is None else np.searchsorted(self.skipped, positions, side="right")
        return self.start + positions + before


@dataclass(frozen=True)
class Block:
    """The chunks of one part, numbered from the part's first row."""

    _chunks: tuple[Chunk, ...]
    survey: Survey

    def chunks(self, start: int) -> Iterator[Chunk]:
        """Yield the chunks, numbered for a part that begins at the input's row `start`."""
        for chunk in self._chunks:
            yield Chunk(chunk.values, chunk.weights, start + chunk.start, chunk.skipped)

    def __sizeof__(self) -> int:
        """Dask schedules tasks beside their large inputs."""
        return sum(chunk.values.nbytes for chunk in self._chunks)


def load_block(columns: Sequence[str], weights_column: str | None, missing: str, part: Part) -> Block:
    """Read, screen and survey a part."""
    chunks, surveys, start = [], [Survey.empty(len(columns))], 0
    for batch in part.batches():
        check_weights(batch, weights_column, missing)
        chunk, survey = _screen(batch, start, columns, missing)
        if len(chunk.values):
            chunks.append(chunk)
        surveys.append(survey)
        start += len(batch.values)
    return Block(tuple(chunks), reduce(Survey.merge, surveys))


def _screen(batch: Batch, start: int, columns: Sequence[str], missing: str) -> tuple[Chunk, Survey]:
    values, weights = batch.values, batch.weights
    usable = complete = complete_rows(batch, columns, missing)
    gaps = np.zeros(len(columns), np.int64) if complete is None else np.isnan(values).sum(axis=0)
    if weights is not None and not (weights > 0).all():
        complete = ~np.isnan(weights) & (True if complete is None else complete)
        usable = complete & (weights > 0)
    skipped = None
    if usable is not None:
        left_out = np.flatnonzero(~usable)
        skipped = left_out - np.arange(len(left_out))
        values = np.compress(usable, values.T, axis=1).T if values.flags.f_contiguous else values[usable]
        weights = None if weights is None else weights[usable]
    weights = None if weights is None else np.ascontiguousarray(weights)
    n_dropped = 0 if complete is None else int((~complete).sum())
    return Chunk(values, weights, start, skipped), Survey.of(
        values, weights, len(batch.values), n_dropped, gaps
    )
