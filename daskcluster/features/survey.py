"""Encoding the rows that are to be labelled, and keeping a bounded survey of them on the way."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from daskcluster.features.chunk import Chunk, encode
from daskcluster.io.joined_batches import naming_the_file
from daskcluster.io.source import Batch, Part
from daskcluster.model.schema import Schema

# An input is judged by about this many rows, to which each of its parts gives at least the second number.
_ROWS, _ROWS_EACH = 2000, 64


@dataclass(frozen=True)
class Survey:
    """Exact counts of some rows and their gaps, and a sample of some of their columns."""

    n_rows: int
    gaps: np.ndarray  #: (d,) counts, which include the levels that the model lacks
    values: np.ndarray  #: encoded rows, of those that get a label
    weights: np.ndarray  #: the number of rows that each stands for

    def merge(self, other: Survey, size: int) -> Survey:
        """Return the survey of both sets of rows, with at most twice `size` of them in its sample."""
        values, weights = np.vstack([self.values, other.values]), np.r_[self.weights, other.weights]
        if len(values) > 2 * size:
            rows = np.searchsorted(weights.cumsum()[:-1], _marks(weights.sum(), size))
            values, weights = values[rows], np.full(size, weights.sum() / size)
        return Survey(self.n_rows + other.n_rows, self.gaps + other.gaps, values, weights)


def joined(surveys: Iterable[Survey | None]) -> Survey | None:
    """Return the survey of all parts, if any of them has one."""
    found = list(filter(None, surveys))
    return reduce(partial(Survey.merge, size=_ROWS), found) if found else None


@dataclass(frozen=True)
class Encoder:
    """How the parts of one input are encoded and surveyed."""

    schema: Schema
    places: list[int] | None  #: of the columns to sample, or None for no survey
    n_parts: int = 1  #: that share one survey

    def of(self, part: Part) -> Encoding:
        """Begin to encode a part."""
        return Encoding(self, part)


@dataclass
class Encoding:
    """Iterating yields each batch of a part with its usable rows, whatever they weigh, and fills `survey`."""

    encoder: Encoder
    part: Part
    survey: Survey | None = None

    def __iter__(self) -> Iterator[tuple[Batch, Chunk]]:
        places, size = self.encoder.places, max(_ROWS_EACH, _ROWS // self.encoder.n_parts)
        for batch in self.part.batches():
            chunk, gaps = naming_the_file(partial(encode, self.encoder.schema), batch)
            if places:
                n = len(chunk.values)
                rows = _marks(n, size).astype(np.intp) if n > size else np.arange(n)
                values, weights = chunk.values[rows[:, None], places], np.full(len(rows), max(n / size, 1))
                survey = Survey(len(batch.values), gaps, values, weights)
                self.survey = self.survey.merge(survey, size) if self.survey else survey
            yield batch, chunk


def _marks(total: float, size: int) -> np.ndarray:
    """Return one point in each of `size` equal stretches of `total`, which no period in the rows can bias."""
    return (np.arange(size) + np.random.default_rng(int(total)).random(size)) * (total / size)
