"""Applying a grouped model to other data, which is opened once with the columns of all groups' models."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from daskcluster.engine.mapping import RowFunction, sent_once, warn_of_faults
from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import warn
from daskcluster.features.baseline import Baseline, watched
from daskcluster.features.chunk import Chunk
from daskcluster.features.inspection import Inspector
from daskcluster.features.survey import Encoder, Survey
from daskcluster.io.keys import with_exact_keys
from daskcluster.io.source import Part, Source
from daskcluster.io.wrapped_parts import as_delayed
from daskcluster.methods.method import Predictor
from daskcluster.methods.prediction import MatchedInput
from daskcluster.methods.router import Chooser, Router
from daskcluster.model.base import Model
from daskcluster.model.groups import AnyModel, GroupedModel, Unrouted
from daskcluster.model.members import MEMBERS, Members, widened_probabilities
from daskcluster.model.schema import Schema


def open_matched(model: AnyModel, data: Any, **arguments: Any) -> AnyInput:
    """Open `data` for either kind of model, with these `arguments` of `open_source`."""
    if isinstance(model, GroupedModel):
        return RoutedInput.open(model, data, **arguments)
    return MatchedInput.open(model, data, **arguments)


def probability_chooser(model: GroupedModel) -> Chooser:
    """Return the chooser of probabilities, with a column for each id that any group has."""
    return partial(_probability_function, model.cluster_ids, model.common.noise)


def _probability_function(ids: np.ndarray, noise: bool, predictor: Predictor) -> RowFunction:
    widen = partial(widened_probabilities, predictor.model.cluster_ids, ids, noise)
    return Converted(widen, shape=(len(ids) + noise,), inner=predictor.probability_function())


@dataclass(frozen=True, kw_only=True)
class Converted(RowFunction):
    """Its function turns the results of one group's `inner` function into the form that all groups share."""

    inner: RowFunction

    def apply(self, chunk: Chunk, n_input: int) -> np.ndarray:
        return self.function(self.inner.apply(chunk, n_input))


@dataclass(frozen=True)
class RoutedInput:
    """Data that has a grouped model's keys and columns."""

    model: GroupedModel
    source: Source
    schema: Schema  #: of the columns that are read, by their names in the input
    scheduler: Scheduler

    @staticmethod
    def open(model: GroupedModel, data: Any, keep: Iterable[str] = (), **arguments: Any) -> RoutedInput:
        """Open `data` with these `arguments` of `open_source`. The key columns are always kept."""
        data, keep = with_exact_keys(data, model.by), (*model.by, *keep)
        matched = MatchedInput.open(cast(Model, model), data, keep=keep, **arguments)
        return RoutedInput(model, matched.source, matched.schema, matched.scheduler)

    def inspector(self) -> Inspector | None:
        """Return what expects of each numeric column that it lies where any of the groups had it."""
        common, schema = self.model.common, self.schema
        if schema.sparse or schema.embedding or not common.ranges:
            return None
        names = dict(zip(self.model.schema.numeric, schema.numeric, strict=True))
        numbers = replace(schema.select(list(range(len(names)))), missing="keep")
        # A column that some group does without may be empty.
        missing = np.array(
            [common.missing.get(name, 0.0) if name in common.ranges else 1.0 for name in names]
        )
        ranges = {names[name]: (a - (b - a) / 4, b + (b - a) / 4) for name, (a, b) in common.ranges.items()}
        places = sorted(numbers.columns.index(name) for name in watched(numbers) if name in ranges)
        return Inspector(numbers, places, missing, Baseline(), ranges, {})

    def router(self, choosers: Sequence[Chooser], whole: bool, inspector: Inspector | None) -> Router:
        """Return what gives the chosen results. Unless `whole`, it has just what the models label by."""
        model, source, members = self.model, self.source, self.model.members
        if isinstance(members, Members) and not whole:
            members = members.only(MEMBERS)
        first = Predictor.of(next(iter(members.values())))
        return Router(
            members,
            model.directory,
            model.by,
            dict(zip(model.schema.columns, self.schema.columns, strict=True)),
            source.columns,
            source.options.na_values,
            None if source.lazy else source.length,
            tuple(choosers),
            tuple(choose(first) for choose in choosers),
            Encoder(inspector.schema, inspector.places, len(source.parts)) if inspector else None,
        )

    def map(self, choose: Chooser, whole: bool = False) -> Any:
        """Return the chosen function's result for each row, as a Dask array if the source is lazy.

        One warning counts the rows that had no model: at once for rows in memory, and else once all parts
        have been computed. On a cluster each part warns of its own, in its worker's log.
        """
        source, inspector = self.source, self.inspector()
        router = self.router([choose], whole, inspector)
        if source.lazy:
            return _lazy_results(_PartMapper(router, inspector, len(source.parts)), source)
        shared = self.scheduler.share(router)
        try:
            answers = self.scheduler.map(_answer_part, [(shared, part) for part in source.parts])
        finally:
            self.scheduler.release([shared])
        results, counts, surveys = zip(*answers, strict=True)
        _warn(inspector, counts, surveys)
        return np.concatenate(results)


AnyInput = MatchedInput | RoutedInput


def _answer_part(router: Router, part: Part) -> tuple[np.ndarray, Unrouted, Survey | None]:
    routing = router.of(part)
    results = np.concatenate([router.patterns[0].blank(0), *(results[0] for _, _, results in routing)])
    return results, routing.unrouted, routing.survey


def _warn(inspector: Inspector | None, counts: Iterable[Unrouted], surveys: Iterable[Survey | None]) -> None:
    if warning := reduce(Unrouted.merge, counts).in_words():
        warn(warning)
    warn_of_faults(inspector, surveys)


@dataclass(eq=False, repr=False)
class _PartMapper:
    """The task of each part of a lazy result. Where the parts share this object, they share one warning."""

    router: Router
    inspector: Inspector | None
    n_parts: int  #: that must be done before the warning is given
    done: dict[int, tuple[Unrouted, Survey | None]] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __call__(self, part: Part, index: int) -> np.ndarray:
        results, unrouted, survey = _answer_part(self.router, part)
        with self.lock:
            self.done[index] = unrouted, survey
            if len(self.done) < self.n_parts:
                return results
            done, self.done = self.done, {}
        _warn(self.inspector, *zip(*(done[index] for index in sorted(done)), strict=True))
        return results

    def __reduce__(self) -> tuple[Any, ...]:
        """Let a copy warn after each part, as another process may get only some of them."""
        return _PartMapper, (self.router, self.inspector, 1)


def _lazy_results(mapper: _PartMapper, source: Source) -> Any:
    # Dask's arrays are slow to import, and no job's stage needs them.
    import dask.array as da

    shared, meta = sent_once(mapper), mapper.router.patterns[0].blank(0)
    chunks = [
        da.from_delayed(
            shared(as_delayed(part), index), (np.nan if n is None else n, *meta.shape[1:]), meta=meta
        )
        for index, (part, n) in enumerate(zip(source.parts, source.lengths, strict=True))
    ]
    return da.concatenate(chunks)
