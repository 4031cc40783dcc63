"""The rows of all groups: read twice, sorted once, and handed to the fits a bin of groups at a time."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Self

import dask
import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from dask.utils import parse_bytes

from daskcluster.engine.mapping import reduce_parts
from daskcluster.engine.memory import SMALL_BYTES
from daskcluster.engine.progress import Listener, Progress
from daskcluster.engine.rows import Memo
from daskcluster.engine.sampling import draw_marks
from daskcluster.engine.scheduling import Held, Scheduler
from daskcluster.errors import DaskclusterError
from daskcluster.groups.shards import CHANGED, Piece, RowFormat, Shard, Sorting, joined, sorted_rows
from daskcluster.groups.tally import GroupTally, Tallying, check_tally
from daskcluster.io.planning import even_bounds
from daskcluster.io.source import BATCH_BYTES, PART_BYTES, Batch, Part, Source
from daskcluster.io.wrapped_parts import as_delayed
from daskcluster.model.keys import Key, key_order

# The rows on which the columns of the whole input are judged, or fewer if they would take more bytes.
_SAMPLE_ROWS, _SAMPLE_BYTES = 2000, 4 * 2**20
# A task holds a few copies of its groups' rows, which take at most so much. A larger group has no task, and
# is fitted by all workers together.
_BIN_BYTES = BATCH_BYTES
# Each thread gets about so many tasks, so that they end together.
_TASKS_A_THREAD = 8


@dataclass(frozen=True, eq=False)
class BatchPart:
    """One batch in memory, as a part."""

    batch: Batch
    in_memory = True

    def batches(self) -> Iterator[Batch]:
        yield self.batch


@dataclass(frozen=True)
class Bin:
    """Groups that are consecutive among those to fit, and whose rows travel together."""

    place: int
    keys: Sequence[Key]
    sizes: Sequence[int]
    large: bool  #: whether it is one group that no task could hold


class GroupedRows:
    """An input's rows by group. Constructing it takes two passes, and closing it frees the rows."""

    def __init__(
        self,
        source: Source,
        scheduler: Scheduler,
        tallying: Tallying,
        least_rows: int,
        bin_groups: int,
        unused: frozenset[str],
        listener: Listener | None = None,
    ) -> None:
        """A group of under `least_rows` is only counted, and a bin has at most `bin_groups` of the others.

        No group's fit needs the kept columns `unused`.
        """
        self.source, self.listener, self.n_passes = source, listener, 0
        self.scheduler = scheduler = scheduler.for_source(source)
        self.checkpoint: Memo | None = None
        counted = partial(self.report, "counting the groups", total=len(source.parts))
        self.tally: GroupTally = reduce_parts(tallying, source, scheduler, tallying.merge, counted)
        self.n_passes += 1
        check_tally(self.tally, source, tallying.by)
        self.keys = sorted(self.tally.sizes, key=key_order)
        self._row_bytes = max(1, self.tally.n_bytes // self.n_rows)
        self.bins = self._plan_bins([k for k in self.keys if self.tally.sizes[k] >= least_rows], bin_groups)
        width = source.sparse.width if source.sparse else len(source.columns)
        self._format = RowFormat(source.dtype, width, unused)
        self._shards: list[Held] = []
        if self.bins:
            try:
                self._sort(tallying)
            except BaseException:
                self.close()
                raise

    @property
    def n_rows(self) -> int:
        """The number of the input's rows, in a group or not."""
        return self.tally.n_rows

    @property
    def budget(self) -> int:
        """The bytes of rows that a process keeps in memory. Each is read only once, so more gains little."""
        stated = dask.config.get("daskcluster.memory", None)
        return SMALL_BYTES if stated is None else parse_bytes(stated)

    def map_bins(self, function: Callable[..., Any], calls: Sequence[tuple[Bin, *tuple[Any, ...]]]) -> list:
        """Return `function(batches, *others)` for each call (bin, *others), with a batch for each group."""
        cuts = [
            [(self._shards[index], call[0].place) for index in np.flatnonzero(self._sizes[:, call[0].place])]
            for call in calls
        ]
        return self.scheduler.exchange(Shard.piece, cuts, _on_groups, [(function, *call) for call in calls])

    @contextmanager
    def parts_of(self, large: Bin) -> Iterator[list[Part | Delayed]]:
        """Yield the parts of a large group, which lie where its rows were sorted."""
        counts = -(-self._sizes[:, large.place] * self._row_bytes // PART_BYTES)
        calls = [
            (shard, large.place, index, n)
            for shard, n in zip(self._shards, counts.tolist(), strict=True)
            for index in range(n)
        ]
        pieces = self.scheduler.derive_in_place(Shard.piece, calls)
        try:
            yield list(map(self.scheduler.as_argument, pieces))
        finally:
            self.scheduler.release(pieces)

    def sample(self, size: int, generator: np.random.Generator) -> list[Any]:
        """Return some rows as plain values, from which a checkpoint derives its keys."""
        if not self.bins:
            return []
        some = _rows_of(self.drawn, generator.permutation(len(self.drawn.values))[:size])
        return [some.values, str(some.kept and some.kept.to_pydict())]

    def report(self, stage: str, done: int, total: int) -> None:
        """Report progress to the listener, if there is one."""
        if self.listener:
            self.listener(Progress(stage, done, total, self.n_passes))

    def close(self) -> None:
        """Free the rows."""
        self.scheduler.release(self._shards)
        self._shards = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _plan_bins(self, keys: list[Key], most: int) -> list[Bin]:
        sizes, most_rows = [self.tally.sizes[key] for key in keys], _BIN_BYTES // self._row_bytes
        most = min(most, -(-len(keys) // (_TASKS_A_THREAD * self.scheduler.parallelism)))
        edges, n_rows = [0], 0
        for number, size in enumerate(sizes):
            if n_rows and (n_rows + size > most_rows or number - edges[-1] == most):
                edges.append(number)
                n_rows = 0
            n_rows += size
        return [
            Bin(place, keys[first:last], sizes[first:last], sizes[first] > most_rows)
            for place, (first, last) in enumerate(pairwise([*edges, len(keys)] if keys else []))
        ]

    def _sort(self, tallying: Tallying) -> None:
        """Make the second pass, which also draws the `drawn` rows."""
        source, scheduler, n_rows = self.source, self.scheduler, self.n_rows
        n_sampled = min(n_rows, _SAMPLE_ROWS, max(1, _SAMPLE_BYTES // self._row_bytes))
        sorting = Sorting(
            fit=uuid.uuid4().hex,
            by=tallying.by,
            na_values=tallying.na_values,
            numbers={key: n for n, key in enumerate(key for each in self.bins for key in each.keys)},
            edges=np.cumsum([0, *(len(each.keys) for each in self.bins)]),
            sampled=draw_marks(n_rows, n_sampled, np.random.default_rng(0)).astype(np.int64),
            format=self._format,
            budget=self.budget,
            folder=None if scheduler.client else dask.config.get("temporary-directory", None),
        )
        # Each shard gives a piece to each bin, so they must be few. But a task that took many partitions of a
        # Dask collection would have them all in memory at once.
        computed = any(isinstance(part, Delayed) for part in source.parts)
        n_shards = len(source.parts) if computed else min(len(source.parts), 2 * scheduler.parallelism)
        starts, how = list(accumulate(self.tally.lengths, initial=0)), as_delayed(sorting)  # type: ignore[arg-type]
        recipes = [
            dask.delayed(_shard, pure=False)(
                how, starts[first], not computed, *map(as_delayed, source.parts[first:last])
            )
            for first, last in pairwise(even_bounds(len(source.parts), n_shards))
        ]
        self._shards = scheduler.hold(recipes, partial(self.report, "sorting the rows", total=n_shards))
        self.n_passes += 1
        held = scheduler.derive_in_place(_contents, [(shard,) for shard in self._shards])
        sizes, samples = zip(*scheduler.collect(held), strict=True)
        self._sizes = np.array(sizes)
        if self._sizes.sum(axis=0).tolist() != [sum(each.sizes) for each in self.bins]:
            raise DaskclusterError(CHANGED)
        #: some rows from all over the input, in its order
        self.drawn = self._format.batch(joined([table for tables in samples for table in tables]))


def _shard(sorting: Sorting, start: int, rereads: bool, *parts: Part) -> Shard:
    return Shard(sorting, start, parts, rereads)


def _contents(shard: Shard) -> tuple[np.ndarray, list[pa.Table]]:
    return shard.sizes, shard.sample


def _on_groups(pieces: Sequence[Piece], function: Callable[..., Any], own: Bin, *arguments: Any) -> Any:
    table = joined([table for piece in pieces for table in piece.tables()])
    numbers = table["group"].to_numpy()
    if np.bincount(numbers - numbers.min()).tolist() != list(own.sizes):
        raise DaskclusterError(CHANGED)
    whole, order = pieces[0].format.batch(table), sorted_rows(numbers)
    del table, numbers
    spans = pairwise(accumulate(own.sizes, initial=0))
    return function((_rows_of(whole, order[start:stop]) for start, stop in spans), *arguments)


def _rows_of(batch: Batch, rows: np.ndarray) -> Batch:
    dense = isinstance(batch.values, np.ndarray)
    return replace(
        batch,
        values=batch.values.take(rows, axis=0) if dense else batch.values[rows],
        weights=None if batch.weights is None else batch.weights[rows],
        kept=None if batch.kept is None else batch.kept.take(rows),
    )
