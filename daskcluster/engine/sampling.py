"""Bounded samples that depend on the rows' order and weights, and not on how the rows are chunked."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskcluster.features.chunk import Chunk
from daskcluster.model.sparse import SparseRows, stacked


@dataclass(frozen=True)
class Sample:
    """Distinct rows in memory, each standing for `weights` rows of the input, up to a common factor."""

    values: Any  #: (n, d) a float64 array, or `SparseRows`
    weights: np.ndarray  #: (n,)
    row_numbers: np.ndarray  #: (n,) in the input
    classes: np.ndarray | None = field(default=None, kw_only=True)  #: (n,) if the input has a column of them

    def __len__(self) -> int:
        return len(self.values)

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @staticmethod
    def of(
        chunk: Chunk,
        rows: np.ndarray | slice,
        weights: np.ndarray | None = None,
        dtype: type | None = np.float64,
    ) -> "Sample":
        """Take rows of a chunk, with their own weights unless others are given. A slice may be a view."""
        positions = np.arange(len(chunk.values))[rows] if isinstance(rows, slice) else rows
        if weights is None:
            weights = np.ones(len(positions)) if chunk.weights is None else chunk.weights[positions]
        numbers = chunk.row_numbers(positions)
        classes = None if chunk.known is None else chunk.known[numbers - chunk.start]
        return Sample(chunk.values[rows], weights.astype(np.float64), numbers, classes=classes).astype(dtype)

    def astype(self, dtype: type | None) -> "Sample":
        """Convert dense values to `dtype`, if there is one. Sparse ones keep their own."""
        if dtype is None or isinstance(self.values, SparseRows):
            return self
        return Sample(
            self.values.astype(dtype, copy=False), self.weights, self.row_numbers, classes=self.classes
        )

    @staticmethod
    def join(samples: "Iterable[Sample]") -> "Sample":
        """Copy the rows of all `samples`, in order, into one C-ordered sample."""
        fields = ((item.values, item.weights, item.row_numbers, item.classes) for item in samples)
        values, weights, row_numbers, known = zip(*fields, strict=True)
        classes = None if any(item is None for item in known) else np.concatenate(known)
        if isinstance(values[0], SparseRows):
            return Sample(
                stacked(values), np.concatenate(weights), np.concatenate(row_numbers), classes=classes
            )
        joined = np.empty(
            (sum(map(len, values)), values[0].shape[1]), np.result_type(*{item.dtype for item in values})
        )
        return Sample(
            np.concatenate(values, out=joined),
            np.concatenate(weights),
            np.concatenate(row_numbers),
            classes=classes,
        )

    def take(self, rows: np.ndarray | slice) -> "Sample":
        classes = None if self.classes is None else self.classes[rows]
        return Sample(self.values[rows], self.weights[rows], self.row_numbers[rows], classes=classes)

    def weighted(self, weights: np.ndarray) -> "Sample":
        """Return the same rows with other weights."""
        return Sample(self.values, weights, self.row_numbers, classes=self.classes)

    def by_slice(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return `function(rows, *arguments)` for each of the consecutive slices that make up this sample."""
        return [function(self, *arguments)]

    def prepared(self, prepare: Callable[..., Any], *arguments: Any) -> Callable[..., list[Any]]:
        """Keep `prepare(rows, *arguments)` of each slice, and return a `by_slice` over those results."""
        kept = prepare(self, *arguments)
        return lambda function, *others: [function(kept, *others)]

    def map(self, function: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> list[Any]:
        """Return `function(*call)` for each call, computed wherever this sample's work is done."""
        return [function(*call) for call in calls]

    def times(self, factor: float) -> "Sample":
        """Multiply every weight by `factor`."""
        return self.weighted(self.weights * factor)

    def row_weights(self, d: int) -> np.ndarray:
        """Return the weight that each row has as one row, for an effective size that guards its privacy.

        A row whose first `d` values all occur in other rows too, as in a frequency table, has no number of
        its own to give away. It counts as copies of the lightest row.
        """
        if (least := self.weights.min()) == self.weights.max():
            return self.weights
        own = np.zeros(len(self), bool)
        for column in self.values.T[:d]:
            places, counts = np.unique(column, return_inverse=True, return_counts=True)[1:]
            own |= (counts[places] == 1) & ~np.isnan(column)
        return np.where(own, self.weights, least)

    def thin(self, size: int, generator: np.random.Generator) -> "Sample":
        """Draw at most `size` of these rows."""
        return self if len(self) <= size else self._draw(size, generator)[0]

    def split(self, size: int, generator: np.random.Generator) -> tuple["Sample", "Sample"]:
        """Draw `size` copies of rows, where weight one is one copy, and return them and the rest."""
        drawn, rows = self._draw(size, generator)
        left = self.weights.copy()
        left[rows] -= drawn.weights
        return drawn, self.weighted(left).take(left > 0)

    def _draw(self, size: int, generator: np.random.Generator) -> tuple["Sample", np.ndarray]:
        rows, hits = locate(draw_marks(self.total_weight, size, generator), self.weights, len(self))
        return self.take(rows).weighted(hits.astype(np.float64)), rows

    def collapse(self) -> "Sample":
        """Sort the rows and merge equal ones, whatever their classes, so that order and repeats are lost."""
        order = np.argsort(self.values[:, 0], kind="stable")
        if not (np.diff(self.values[order, 0]) > 0).all():
            order = np.lexsort(self.values.T[::-1])
        values = self.values[order]
        same = (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
        firsts = np.flatnonzero(np.r_[True, ~same.all(axis=1)])
        weights = np.add.reduceat(self.weights[order], firsts)
        return Sample(values[firsts], weights, self.row_numbers[order[firsts]])


def draw_marks(total_weight: float, size: int, generator: np.random.Generator) -> np.ndarray:
    """Draw one random point in each of `size` equal stretches of the rows' cumulative weight.

    Stretches end on whole numbers where they can, so that unweighted rows are never drawn twice.
    """
    edges = np.linspace(0, total_weight, size + 1)
    if total_weight >= size:
        edges[:-1] = np.floor(edges[:-1])
    return edges[:-1] + generator.random(size) * np.diff(edges)


def locate(marks: np.ndarray, weights: np.ndarray | None, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows on which sorted `marks` fall, and how many fall on each."""
    rows = (
        marks.astype(np.int64) if weights is None else np.searchsorted(weights.cumsum(), marks, side="right")
    )
    return np.unique(np.minimum(rows, n_rows - 1), return_counts=True)


def gather(
    chunks: Iterable[Chunk], marks: np.ndarray | None, dtype: type | None = np.float64
) -> list[Sample]:
    """Return each chunk's rows under `marks`, which count from the first chunk, or every row if None."""
    samples, passed = [], 0.0
    for chunk in chunks:
        n_rows = len(chunk.values)
        if marks is None:
            samples.append(Sample.of(chunk, slice(None), dtype=dtype))
            continue
        weight = n_rows if chunk.weights is None else chunk.weights.sum()
        first, last = np.searchsorted(marks, [passed, passed + weight])
        samples.append(Sample.of(chunk, *locate(marks[first:last] - passed, chunk.weights, n_rows), dtype))
        passed += weight
    return samples
