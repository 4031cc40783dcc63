"""A part's usable rows, screened as they are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate

import numpy as np

from daskcluster.data.source import BATCH_BYTES, Batch, Part
from daskcluster.engine.screening import check_weights, complete_rows
from daskcluster.engine.survey import Survey
from daskcluster.numerics.column_kernel import column_moments


@dataclass(frozen=True)
class Chunk:
    """The usable rows of some consecutive input: complete, finite and of positive weight."""

    values: np.ndarray  #: (n, d); never empty in a pass
    weights: np.ndarray | None  #: (n,), or None when all are one
    start: int = 0  #: the input's row number at which the chunk begins
    skipped: np.ndarray | None = None  #: for each row left out, how many usable rows precede it

    def row_numbers(self, positions: np.ndarray) -> np.ndarray:
        """The input's row numbers, counting dropped rows too, of the rows at `positions`."""
        before = 0 if self.skipped is None else np.searchsorted(self.skipped, positions, side="right")
        return self.start + positions + before


@dataclass(frozen=True)
class Screened:
    """A chunk, numbered from its part's first row, and the survey of the input that it came from."""

    chunk: Chunk
    survey: Survey


def screen_part(
    part: Part, columns: Sequence[str], weights_column: str | None, missing: str
) -> Iterator[Screened]:
    """Read a part. Small batches are joined, as every chunk costs each pass a few calls."""
    pending: list[Screened] = []
    start = n_bytes = 0
    for batch in part.batches():
        check_weights(batch, weights_column, missing)
        if pending and n_bytes + batch.values.nbytes > BATCH_BYTES // 4:
            yield _join(pending)
            pending, n_bytes = [], 0
        pending.append(_screen(batch, start, columns, missing))
        start, n_bytes = start + len(batch.values), n_bytes + batch.values.nbytes
        if n_bytes > BATCH_BYTES // 4:
            yield _join(pending)
            pending, n_bytes = [], 0
    if pending:
        yield _join(pending)


def _screen(batch: Batch, start: int, columns: Sequence[str], missing: str) -> Screened:
    values, weights = batch.values, batch.weights
    moments = column_moments(values, weights)
    # Finite moments vouch for every value, which spares clean data a second scan.
    usable = complete = None if np.isfinite(moments.scatter).all() else complete_rows(batch, columns, missing)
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
        moments = column_moments(values, weights)
    weights = None if weights is None else np.ascontiguousarray(weights)
    n_dropped = 0 if complete is None else int((~complete).sum())
    return Screened(
        Chunk(values, weights, start, skipped),
        Survey(len(batch.values), len(values), n_dropped, gaps, moments),
    )


def _join(pieces: list[Screened]) -> Screened:
    if len(pieces) == 1:
        return pieces[0]
    chunks = [piece.chunk for piece in pieces]
    befores = accumulate((len(chunk.values) for chunk in chunks), initial=0)
    skipped = [
        chunk.skipped + n for chunk, n in zip(chunks, befores, strict=False) if chunk.skipped is not None
    ]
    weights = [chunk.weights for chunk in chunks if chunk.weights is not None]
    joined = Chunk(
        np.concatenate([chunk.values for chunk in chunks]),
        np.concatenate(weights) if weights else None,
        chunks[0].start,
        np.concatenate(skipped) if skipped else None,
    )
    return Screened(joined, reduce(Survey.merge, (piece.survey for piece in pieces)))
