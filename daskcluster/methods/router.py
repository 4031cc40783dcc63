"""Giving each row of a part the results of its own group's model.

A part's rows are sorted by group, so that each model is called once for all of its rows there, and the
results then return to the input's order.
"""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import groupby, islice
from typing import Any

import numpy as np
import pyarrow as pa

from daskcluster.engine.mapping import RowFunction
from daskcluster.engine.threads import one_blas_thread
from daskcluster.features.chunk import encode
from daskcluster.features.survey import Encoder, Survey
from daskcluster.io.keys import key_codes
from daskcluster.io.options import NaValues
from daskcluster.io.source import PART_BYTES, Batch, Part
from daskcluster.methods.method import Predictor
from daskcluster.methods.prediction import predictor_for
from daskcluster.model.base import Model
from daskcluster.model.groups import Directory, Key, Unrouted
from daskcluster.model.schema import Schema
from daskcluster.model.sparse import SparseRows, stacked
from daskcluster.model.steps import widened

#: Given one group's predictor, it returns a function whose results have the same type and shape for all.
Chooser = Callable[[Predictor], RowFunction]

# A process keeps models open until they hold about so many bytes, and opens any others anew for each part.
_OPEN_BYTES = 2**27
# An open model takes about this much, and for each of its values the second number.
_MEMBER_BYTES, _VALUE_BYTES = 4096, 24
# The rows of at most so many groups are encoded together, which bounds the models that are open beyond those.
_ENCODED_TOGETHER = 256


@dataclass(frozen=True)
class _OpenMember:
    """What it takes to answer for one group's rows."""

    schema: Schema
    encoding: bytes  #: equal for the members that encode rows alike
    functions: tuple[RowFunction, ...]
    names: Mapping[int, str]


@dataclass(eq=False, repr=False)
class Router:
    """Gives each row the results of its group's model. It keeps the models that it opens, up to a bound."""

    members: Mapping[Key, Model]
    directory: Directory
    by: tuple[str, ...]
    renames: Mapping[str, str]  #: the input's name for each column of the models
    numeric: tuple[str, ...]  #: the columns of a batch's values
    na_values: NaValues
    n_rows: int | None  #: of an input in memory
    choosers: tuple[Chooser, ...]
    patterns: tuple[RowFunction, ...]  #: which have the type and the shape of each result
    surveyor: Encoder | None

    def __post_init__(self) -> None:
        self._open: dict[int, _OpenMember] = {}
        self._schemas: dict[bytes, Schema] = {}
        self._open_bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Router, tuple(getattr(self, item.name) for item in fields(self))

    def of(self, part: Part) -> Routing:
        """Begin to route a part."""
        return Routing(self, part)

    def names(self, places: np.ndarray, labels: np.ndarray) -> pa.Array:
        """Return the name of each row's cluster, given its group's place and its label."""
        width = int(labels.max(initial=0)) + 1
        pairs, own = np.unique(np.where(labels < 0, -1, places * width + labels), return_inverse=True)
        names = [None if p < 0 else self._member(p // width).names.get(p % width) for p in pairs.tolist()]
        return pa.array(names, pa.string()).take(own)

    def answer(self, batches: Sequence[Batch], places: np.ndarray) -> list[np.ndarray]:
        """Return each result for the rows of consecutive batches, whose groups have these places."""
        results = [pattern.blank(len(places)) for pattern in self.patterns]
        # NumPy sorts small integers in linear time.
        ranks = np.maximum(places + 1, 0).astype(np.min_scalar_type(len(self.directory.fitted)))
        order, edges = np.argsort(ranks, kind="stable"), np.bincount(ranks).cumsum()
        block, present = _Block(batches, self.numeric), np.flatnonzero(np.diff(edges)).tolist()
        spans = ((self._member(place), int(edges[place]), int(edges[place + 1])) for place in present)
        with one_blas_thread():
            for _, alike in groupby(spans, lambda span: span[0].encoding):
                while run := list(islice(alike, _ENCODED_TOGETHER)):
                    (first, offset, _), rows = run[0], order[run[0][1] : run[-1][2]]
                    chunk, _ = encode(first.schema, block.narrowed(rows, first.schema))
                    for member, start, stop in run:
                        own = chunk.between(start - offset, stop - offset)
                        for result, function in zip(results, member.functions, strict=True):
                            result[order[start:stop]] = function.apply(own, stop - start)
        return results

    def _member(self, place: int) -> _OpenMember:
        if member := self._open.get(place):
            return member
        model = self.members[self.directory.index.keys[place]]
        # Encoding does not standardise, so the models of most methods all do it alike.
        schema = replace(model.prediction_schema, scaling=None)
        encoding = hashlib.sha256(pickled := pickle.dumps(schema)).digest()
        if is_new := encoding not in self._schemas:
            schema = self._matched(schema)
        predictor = predictor_for(model, self.n_rows)
        functions = tuple(choose(predictor) for choose in self.choosers)
        member = _OpenMember(self._schemas.get(encoding, schema), encoding, functions, model.given_names)
        if self._open_bytes < _OPEN_BYTES:
            self._open[place], self._schemas[encoding] = member, member.schema
            self._open_bytes += _MEMBER_BYTES + _VALUE_BYTES * model.size + is_new * 4 * len(pickled)
        return member

    def _matched(self, schema: Schema) -> Schema:
        """Return a member's schema with the input's names and missing values."""
        if schema.sparse:
            return schema
        names = [self.renames[name] for name in schema.expanded(schema.columns)]
        return schema.with_na_values(self.na_values.of).renamed(names)


@dataclass
class Routing:
    """Iterating yields each batch of a part with its groups' places and its results, and fills the rest."""

    router: Router
    part: Part
    unrouted: Unrouted = field(default_factory=Unrouted)
    survey: Survey | None = None

    def __iter__(self) -> Iterator[tuple[Batch, np.ndarray, list[np.ndarray]]]:
        result_bytes = sum(pattern.blank(1).nbytes for pattern in self.router.patterns)
        pending: list[Batch] = []
        n_bytes = 0
        for batch in self._batches():
            # The files may hold a column of levels in different types.
            if pending and (n_bytes >= PART_BYTES or _kept(batch).schema != _kept(pending[0]).schema):
                yield from self._answered(pending)
                pending, n_bytes = [], 0
            pending.append(batch)
            n_bytes += batch.values.nbytes + _kept(batch).nbytes // 2 + result_bytes * len(batch.values)
        if pending:
            yield from self._answered(pending)

    def _batches(self) -> Iterator[Batch]:
        if self.router.surveyor is None:
            yield from self.part.batches()
            return
        encoding = self.router.surveyor.of(self.part)
        yield from (batch for batch, _ in encoding)
        self.survey = encoding.survey

    def _answered(self, batches: list[Batch]) -> Iterator[tuple[Batch, np.ndarray, list[np.ndarray]]]:
        router = self.router
        joined = replace(batches[0], kept=pa.concat_tables(map(_kept, batches)))
        places, unrouted = router.directory.route(*key_codes(joined, router.by, router.na_values))
        self.unrouted, results, start = self.unrouted.merge(unrouted), router.answer(batches, places), 0
        for batch in batches:
            rows = slice(start, start := start + len(batch.values))
            yield batch, places[rows], [result[rows] for result in results]


def _kept(batch: Batch) -> pa.Table:
    assert batch.kept is not None
    return batch.kept


class _Block:
    """Consecutive batches, from which any rows are quickly taken."""

    def __init__(self, batches: Sequence[Batch], numeric: Sequence[str]) -> None:
        self._places = {name: place for place, name in enumerate(numeric)}
        self._kept = pa.concat_tables(map(_kept, batches))
        self._levels: dict[str, pa.Array] = {}
        first, last = batches[0].origin, batches[-1].origin
        self._origin = first if first == last else f"one of the files from {first} to {last}"
        blocks = [batch.values for batch in batches]
        if isinstance(blocks[0], SparseRows):
            self._values = stacked(blocks)
        else:
            # Taking a row is quicker where its values lie together.
            shape, dtype = (len(self._kept), len(numeric)), np.result_type(*(b.dtype for b in blocks))
            self._values = np.concatenate(blocks, out=np.empty(shape, dtype))

    def narrowed(self, rows: np.ndarray, schema: Schema) -> Batch:
        """Return some of the rows, in the columns and the kinds that one schema has."""
        values = self._values[rows] if schema.sparse else self._values.take(rows, axis=0)
        known = (
            [schema.known.column] if schema.known and schema.known.column in self._kept.schema.names else []
        )
        cells = {
            name: pa.array(widened(values[:, self._places[name]]))
            if name in self._places
            else self._column(name).take(rows)
            for name in (() if schema.sparse else schema.expanded(schema.categorical))
        }
        cells |= {name: self._column(name).take(rows) for name in known}
        if not schema.sparse and schema.numeric != tuple(self._places):
            values = values[:, [self._places[name] for name in schema.numeric]]
        return Batch(values, None, self._origin, pa.table(cells) if cells else None)

    def _column(self, name: str) -> pa.Array:
        if name not in self._levels:
            column = self._kept[name]
            try:
                self._levels[name] = column.combine_chunks()
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                # Dictionaries that hold a null cannot be joined.
                self._levels[name] = column.cast(column.type.value_type).combine_chunks()
        return self._levels[name]
