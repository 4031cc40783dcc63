"""Encoding a batch into a chunk of usable rows, and what the first pass learns about those."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.features.level_counts import distinct
from daskcluster.io.source import Batch
from daskcluster.kernels.column_statistics import column_moments, column_steps
from daskcluster.kernels.moments import Moments
from daskcluster.model.schema import Schema
from daskcluster.model.sparse import SparseRows, stacked
from daskcluster.model.steps import InputRows, widened

# A value is common if it fills this share of its column.
_COMMON = 0.02


@dataclass(frozen=True)
class Chunk:
    """The usable rows of some consecutive input: of positive weight, and complete unless gaps are kept."""

    values: Any  #: (n, d) an array or `SparseRows`; never empty in a pass
    weights: np.ndarray | None  #: (n,), or None when all are one
    start: int = 0  #: the input's row number at which the chunk begins
    skipped: np.ndarray | None = None  #: for each row left out, how many usable rows precede it
    #: The class of each of the input's rows, even those left out, if the input has a column of them.
    known: np.ndarray | None = None

    @staticmethod
    def join(chunks: Sequence["Chunk"]) -> "Chunk":
        """Return consecutive chunks as one."""
        if len(chunks) == 1:
            return chunks[0]
        befores = accumulate((len(chunk.values) for chunk in chunks), initial=0)
        skipped = [c.skipped + n for c, n in zip(chunks, befores, strict=False) if c.skipped is not None]
        weights = [chunk.weights for chunk in chunks if chunk.weights is not None]
        known = [chunk.known for chunk in chunks if chunk.known is not None]
        return Chunk(
            stacked([chunk.values for chunk in chunks]),
            np.concatenate(weights) if weights else None,
            chunks[0].start,
            np.concatenate(skipped) if skipped else None,
            np.concatenate(known) if known else None,
        )

    def between(self, start: int, stop: int) -> "Chunk":
        """Return the chunk's input rows from `start` to before `stop`, numbered from there."""
        skipped = np.empty(0, np.intp) if self.skipped is None else self.skipped
        low, high = np.searchsorted(skipped + np.arange(len(skipped)), [start, stop])
        known = None if self.known is None else self.known[start:stop]
        return Chunk(
            self.values[start - low : stop - high], None, 0, skipped[low:high] - (start - low), known
        )

    @property
    def classes(self) -> np.ndarray | None:
        """The (n,) class of each usable row, if the input has a column of them."""
        if self.known is None or self.skipped is None:
            return self.known
        return self.known[self.row_numbers(np.arange(len(self.values))) - self.start]

    def row_numbers(self, positions: np.ndarray) -> np.ndarray:
        """Return the input's row numbers, counting dropped rows too, of the rows at `positions`."""
        before = 0 if self.skipped is None else np.searchsorted(self.skipped, positions, side="right")
        return self.start + positions + before


@dataclass(frozen=True)
class ColumnStatistics:
    """Counts, and the encoded columns' weighted means and variances over the usable rows."""

    n_input: int
    n_rows: int  #: usable
    n_dropped: int  #: for missing values
    total_weight: float  #: the number of rows, counting each as often as its weight says
    log_jacobian: float  #: of the transforms, summed
    gaps: np.ndarray  #: (d,) missing values in each column of the input
    moments: Moments  #: one group, with a count for each column
    n_incomplete: int = 0  #: usable rows with a gap

    @staticmethod
    def empty(n_columns: int) -> "ColumnStatistics":
        """Return the statistics of no rows."""
        return ColumnStatistics(
            0, 0, 0, 0.0, 0.0, np.zeros(n_columns, np.int64), Moments(*np.zeros((3, 1, n_columns)))
        )

    def merge(self, other: "ColumnStatistics") -> "ColumnStatistics":
        """Return the statistics of both sets of rows."""
        sums = {name: value + getattr(other, name) for name, value in vars(self).items() if name != "moments"}
        # Squares that overflow are reported by column once the pass is over.
        with np.errstate(over="ignore", invalid="ignore"):
            return ColumnStatistics(**sums, moments=self.moments.merge(other.moments))

    @property
    def mean(self) -> np.ndarray:
        return self.moments.means[0]

    @property
    def deviation(self) -> np.ndarray:
        """The standard deviations, cut to 40 bits so that the order of summation does not show."""
        mantissa, exponent = np.frexp(np.sqrt(np.maximum(self.moments.covariances[0], 0)))
        return np.ldexp(np.round(mantissa * 2.0**40), exponent - 40)


def encode(schema: Schema, batch: Batch) -> tuple[Chunk, np.ndarray]:
    """Return the batch's usable rows, whatever they weigh, and the number of gaps in each column."""
    rows = _input_rows(batch)
    values = schema.encode(rows)
    gaps = None if not schema.sparse and np.isfinite(values).all() else schema.gaps(values, rows)
    chunk = _usable(values, None, None if gaps is None else schema.keeps(gaps))
    return _with_classes(chunk, schema, batch), _gap_counts(schema, gaps)


def encode_for_fit(
    schema: Schema, batch: Batch, weights_column: str | None
) -> tuple[Chunk, ColumnStatistics]:
    """Return the batch's usable rows with their weights, and their statistics."""
    rows, weights = _input_rows(batch), batch.weights
    if weights is not None:
        _check_weights(schema, weights, batch.origin, weights_column)
    values = _encode_weighted(schema, rows, weights)
    moments = _moments(values, weights)
    # Finite moments vouch for every value, which spares clean data a second scan.
    gaps = None if not schema.sparse and np.isfinite(moments.scatter).all() else schema.gaps(values, rows)
    usable = kept = None if gaps is None else schema.keeps(gaps)
    if weights is not None and not (weights > 0).all():
        kept = ~np.isnan(weights) & (True if kept is None else kept)
        usable = kept & (weights > 0)
    chunk = _usable(values, weights, usable)
    values, weights = chunk.values, chunk.weights
    if chunk.skipped is not None:
        moments = _moments(values, weights)
    total = float(moments.counts[0])
    if gaps is not None and schema.missing == "keep" and len(values) and not schema.sparse:
        with np.errstate(over="ignore", invalid="ignore"):
            moments = Moments.observed(values, weights, np.zeros(len(values), np.intp), 1)
    log_jacobian = 0.0
    if schema.transforms:
        terms = schema.log_jacobian(values)
        log_jacobian = float(terms.sum() if weights is None else terms @ weights)
    return _with_classes(chunk, schema, batch), ColumnStatistics(
        n_input=len(batch.values),
        n_rows=len(values),
        n_dropped=0 if kept is None else int((~kept).sum()),
        total_weight=total,
        log_jacobian=log_jacobian,
        gaps=_gap_counts(schema, gaps),
        n_incomplete=0 if gaps is None else int(gaps[usable].any(axis=1).sum()),
        moments=replace(moments, counts=moments.counts * np.ones(moments.means.shape)),
    )


def _with_classes(chunk: Chunk, schema: Schema, batch: Batch) -> Chunk:
    if schema.known is None or batch.kept is None or schema.known.column not in batch.kept.column_names:
        return chunk
    return replace(chunk, known=schema.known.codes(*distinct(batch, schema.known.column)))


def _moments(values: Any, weights: np.ndarray | None) -> Moments:
    """Return the columns' moments. Sparse rows are only weighed, as their columns may be a million."""
    if isinstance(values, SparseRows):
        return Moments(
            np.array([len(values) if weights is None else weights.sum()], float), *np.zeros((2, 1, 0))
        )
    return column_moments(values, weights)


def _gap_counts(schema: Schema, gaps: np.ndarray | None) -> np.ndarray:
    return np.zeros(len(schema.columns), np.int64) if gaps is None or schema.sparse else gaps.sum(axis=0)


def _input_rows(batch: Batch) -> InputRows:
    return InputRows(batch.values, batch.origin, partial(distinct, batch))


def _encode_weighted(schema: Schema, rows: InputRows, weights: np.ndarray | None) -> np.ndarray:
    """A row of weight 0 is absent, so it has no unknown level and no value outside a transform's domain."""
    if weights is None or not (schema.transforms or schema.levels) or not (absent := weights == 0).any():
        return schema.encode(rows)
    numbers = widened(rows.numbers).copy()
    numbers[np.ix_(absent, np.array(list(schema.transforms), np.intp))] = 1
    values = schema.encode(replace(rows, numbers=numbers))
    values[absent, len(schema.numeric) :] = 0
    return values


def _usable(values: Any, weights: np.ndarray | None, usable: np.ndarray | None) -> Chunk:
    if usable is None or usable.all():
        return Chunk(values, None if weights is None else np.ascontiguousarray(weights))
    left_out = np.flatnonzero(~usable)
    by_column = isinstance(values, np.ndarray) and values.flags.f_contiguous
    values = np.compress(usable, values.T, axis=1).T if by_column else values[usable]
    return Chunk(values, None if weights is None else weights[usable], 0, left_out - np.arange(len(left_out)))


def _check_weights(schema: Schema, weights: np.ndarray, origin: str, column: str | None) -> None:
    origin = origin if column is None else f"column {column!r} of {origin}"
    if (wrong := (weights < 0) | np.isinf(weights)).any():
        kind = "A negative" if weights[wrong][0] < 0 else "An infinite"
        raise DaskclusterError(
            f"{kind} weight, {weights[wrong][0]:g}, is among the weights of {origin}. "
            "A weight counts copies of its row: make each finite, and zero or more."
        )
    if schema.missing == "raise" and np.isnan(weights).any():
        raise DaskclusterError(
            f'A weight of {origin} is missing. Fill it, or drop its row with missing="drop".'
        )


def column_resolutions(
    schema: Schema, values: np.ndarray, weights: np.ndarray, statistics: ColumnStatistics
) -> np.ndarray:
    """Return the resolution of each numeric column, from a sample of encoded rows.

    A transform stretches the input's steps unevenly. That of a typical row is taken, or the wider one
    of a value so common that a component could collapse onto it, as small counts are.
    """
    d = len(schema.numeric)
    steps = column_steps(schema.decode(values[:, :d]), weights, statistics.deviation[:d])
    for place, transform in schema.transforms.items():
        if (seen := ~np.isnan(values[:, place])).any() and statistics.deviation[place] > 0:
            points, places = np.unique(values[seen, place], return_inverse=True)
            slopes, counts = transform.log_derivative(points), np.bincount(places, weights[seen])
            typical = np.quantile(slopes, 0.5, weights=counts, method="inverted_cdf")
            common = counts > max(_COMMON * counts.sum(), 2 * weights[seen].min())
            steps[place] *= np.exp(slopes[common].max(initial=typical))
    return steps


@dataclass(frozen=True)
class Recoding:
    """Carries encoded rows to a schema that has the same columns, in any order and with any levels."""

    places: np.ndarray  #: (d,) where each column stands among the target's
    codes: tuple[np.ndarray, ...]  #: for each categorical column, the target's code of each level
    fillers: np.ndarray | None = None  #: (d,) what takes the place of a gap, for a target that has none

    @staticmethod
    def between(
        source: Schema, target: Schema, unknown: float = np.nan, fillers: np.ndarray | None = None
    ) -> "Recoding":
        """Return the recoding in which a level that the target lacks gets the code `unknown`."""
        codes = tuple(np.where(np.isnan(item), unknown, item) for item in target.codes_of(source))
        return Recoding(target.places_of(source), codes, fillers)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        values = np.array(rows, np.float64)
        for column, codes in enumerate(self.codes, values.shape[1] - len(self.codes)):
            seen = ~np.isnan(values[:, column])
            values[seen, column] = codes[values[seen, column].astype(np.intp)]
        if self.fillers is not None:
            values = np.where(np.isnan(values), self.fillers, values)
        return values[:, np.argsort(self.places)]
