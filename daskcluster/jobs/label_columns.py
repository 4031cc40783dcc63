"""The columns that are written for each row, under one model or under the model of the row's group."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa

from daskcluster.describe.outliers import outlier_function, reason_function, reason_names
from daskcluster.engine.mapping import RowFunction
from daskcluster.features.chunk import Chunk
from daskcluster.features.inspection import Inspector
from daskcluster.features.survey import Encoder, Survey
from daskcluster.io.source import Batch, Part
from daskcluster.jobs.config import LabelOptions
from daskcluster.methods.method import Predictor
from daskcluster.methods.router import Chooser, Router
from daskcluster.methods.routing import AnyInput, Converted, RoutedInput, probability_chooser
from daskcluster.model.groups import Unrouted

#: Given a range of a batch's rows, it returns their columns, of which the first holds the labels.
Columns = Callable[[int, int], list[pa.Array]]


@dataclass
class PartLabels:
    """What is learnt of a part while it is labelled."""

    survey: Survey | None = None
    unrouted: Unrouted = field(default_factory=Unrouted)


class Labeller(Protocol):
    """Makes the columns for the rows of any part."""

    @property
    def text_width(self) -> int:
        """The most characters that a row's text columns have together."""

    def batches(self, part: Part, learnt: PartLabels) -> Iterator[tuple[Batch, Columns]]:
        """Yield the part's batches in order, and then fill `learnt`."""


def labeller_of(matched: AnyInput, options: LabelOptions, gate: bool) -> tuple[Labeller, Inspector | None]:
    """Return the labeller of an input and, with `gate`, what judges the rows that it surveys."""
    if isinstance(matched, RoutedInput):
        inspector = matched.inspector() if gate else None
        return _GroupLabeller.of(matched, options, inspector), inspector
    inspector = Inspector.of(matched.model) if gate else None
    encoder = Encoder(matched.schema, inspector.places if inspector else None, len(matched.source.parts))
    return _ModelLabeller(label_results(options, matched.predictor()), encoder), inspector


@dataclass(frozen=True, repr=False)
class _Result:
    """A function of the rows, which gives columns of numbers or of the text that its numbers stand for."""

    function: RowFunction
    texts: Mapping[int, str] | None = None  #: any other number is written as null
    keeps_numbers: bool = True

    def columns(self, values: np.ndarray) -> list[pa.Array]:
        columns = list(map(pa.array, np.atleast_2d(values.T))) if self.keeps_numbers else []
        if self.texts is None:
            return columns
        numbers, places = np.unique(values, return_inverse=True)
        return [*columns, pa.array(map(self.texts.get, numbers.tolist()), pa.string()).take(places)]


def label_results(options: LabelOptions, predictor: Predictor) -> tuple[_Result, ...]:
    """Return what makes the columns, in the order in which they are written."""
    results = [_Result(predictor.labeller(), predictor.model.given_names or None)]
    if options.probabilities:
        results.append(_Result(predictor.probability_function()))
    if options.log_density:
        results.append(_Result(predictor.density_function()))
    if options.outlier_score:
        results.append(_Result(outlier_function(predictor)))
    if options.reason:
        reasons = dict(enumerate(reason_names(predictor.model)))
        results.append(_Result(reason_function(predictor), reasons, keeps_numbers=False))
    return tuple(results)


@dataclass(frozen=True, repr=False)
class _ModelLabeller:
    results: tuple[_Result, ...]  #: the labeller first
    encoder: Encoder

    @property
    def text_width(self) -> int:
        return sum(max(map(len, item.texts.values())) for item in self.results if item.texts)

    def batches(self, part: Part, learnt: PartLabels) -> Iterator[tuple[Batch, Columns]]:
        encoding = self.encoder.of(part)
        yield from ((batch, partial(self._columns, chunk)) for batch, chunk in encoding)
        learnt.survey = encoding.survey

    def _columns(self, chunk: Chunk, start: int, stop: int) -> list[pa.Array]:
        some, n_rows = chunk.between(start, stop), stop - start
        return [column for item in self.results for column in item.columns(item.function.apply(some, n_rows))]


@dataclass(frozen=True, repr=False)
class _GroupLabeller:
    router: Router  #: whose first result is the label
    longest_name: int
    reasons: tuple[str, ...] | None  #: the texts that the numbers of the last result stand for, if any

    @staticmethod
    def of(matched: RoutedInput, options: LabelOptions, inspector: Inspector | None) -> _GroupLabeller:
        common = matched.model.common
        wanted: list[tuple[bool, Chooser]] = [
            (True, Predictor.labeller),
            (options.probabilities, probability_chooser(matched.model)),
            (options.log_density, Predictor.density_function),
            (options.outlier_score, outlier_function),
            (options.reason, partial(_shared_reasons, common.encoded)),
        ]
        choosers, whole = (
            [choose for chosen, choose in wanted if chosen],
            options.outlier_score or options.reason,
        )
        router = matched.router(choosers, whole, inspector)
        return _GroupLabeller(router, common.longest_name, common.encoded if options.reason else None)

    @property
    def text_width(self) -> int:
        return self.longest_name + max(map(len, self.reasons or ()), default=0)

    def batches(self, part: Part, learnt: PartLabels) -> Iterator[tuple[Batch, Columns]]:
        routing = self.router.of(part)
        yield from ((batch, partial(self._columns, places, results)) for batch, places, results in routing)
        learnt.survey, learnt.unrouted = routing.survey, routing.unrouted

    def _columns(
        self, places: np.ndarray, results: list[np.ndarray], start: int, stop: int
    ) -> list[pa.Array]:
        own = [result[start:stop] for result in results]
        columns = [pa.array(cells) for result in own for cells in np.atleast_2d(result.T)]
        if self.reasons is not None:
            columns[-1] = pa.array([*self.reasons, None], pa.string()).take(own[-1] % (len(self.reasons) + 1))
        if self.longest_name:
            columns.insert(1, self.router.names(places[start:stop], own[0]))
        return columns


def _shared_reasons(columns: tuple[str, ...], predictor: Predictor) -> RowFunction:
    """Return the function that gives a row's reason by its place among the `columns` of all groups."""
    places = {name: place for place, name in enumerate(columns)}
    own = np.array([*map(places.__getitem__, reason_names(predictor.model)), -1], np.int64)
    return Converted(own.take, np.int64, inner=reason_function(predictor))
