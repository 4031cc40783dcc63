"""All rows of an input, read once, and the passes over them."""

import copy
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate, chain
from typing import Any, NamedTuple, Protocol, Self

import dask
import numpy as np
from dask.delayed import Delayed
from dask.utils import parse_bytes

from daskcluster.engine.mapping import on_parts
from daskcluster.engine.memory import SMALL_BYTES
from daskcluster.engine.parts import KeptPart, Reading
from daskcluster.engine.progress import Listener, Progress
from daskcluster.engine.sampling import Sample, draw_marks, gather
from daskcluster.engine.scheduling import Held, Scheduler
from daskcluster.errors import DaskclusterError, NoRowsError
from daskcluster.features.chunk import Chunk, ColumnStatistics
from daskcluster.features.roles import Role
from daskcluster.io.columns import SPARSE_FILL
from daskcluster.io.planning import runs_to_join
from daskcluster.io.source import Source
from daskcluster.kernels.moments import Moments
from daskcluster.model.schema import Schema
from daskcluster.wording import abridge

# Parts are joined where that leaves this many times fewer.
_WORTH_JOINING = 8
# Where a sample takes less than one row in this many, seeking each on a disk beats reading all.
_SPARSE = 50_000
# A sample of sparse rows takes at most so much, as a few rows show, unless that leaves too few.
_SPARSE_SAMPLE_BYTES, _PROBED_ROWS, _LEAST_SPARSE_ROWS = 64 * 2**20, 256, 4096


class Mergeable(Protocol):
    """A summary of some rows, whose size does not grow with their number."""

    def merge(self, other: Any) -> Any:
        """Return the summary of both sets of rows, where `other`'s come later in the input."""


#: What a pass computes on each chunk. It must be picklable.
Aggregation = Callable[[Chunk], Mergeable]


class Memo(Protocol):
    """Keeps each step's result, so that a fit that is run again need not work them out again."""

    def digest(self, value: Any) -> str:
        """Return a short digest that stands for a large value in later steps."""

    def remember(self, step: Any, compute: Callable[[], Any]) -> Any:
        """Return the kept result of `step`, or else compute it and keep it."""


class Rows:
    """The encoded rows of an input. Constructing it is the first pass, and closing it frees the rows.

    Every pass, sample and statistic has the input's weights times `weight_scale`, so their mean is at least
    one.
    """

    def __init__(
        self,
        source: Source,
        scheduler: Scheduler,
        schema: Schema,
        listener: Listener | None = None,
        reused: bool = True,
        n_passes: int = 0,
    ) -> None:
        """`reused` says whether several passes will follow, so that a cache on disk pays.

        `n_passes` is the number that learning the schema took.
        """
        self.source, self.schema, self.columns = source, schema, schema.columns
        self.listener = listener
        self.n_passes = n_passes
        self.notes: list[str] = []  #: for the user, on how the schema was learnt
        self.roles: dict[str, Role] = {}  #: of the columns, where they were judged
        self.unprojected: Sample | None = (
            None  #: the sparse rows that the schema's projection was learnt from
        )
        self._scheduler = scheduler = scheduler.for_source(source)
        self.checkpoint: Memo | None = None
        #: each shared value, and what stands for it in the checkpoint
        self._shared: dict[Held, str | None] = {}
        self._parts = self._read(reused)
        self.n_passes += 1
        try:
            by_part = scheduler.map(_statistics_of, [(part,) for part in self._parts])
            self.statistics = reduce(ColumnStatistics.merge, by_part)
            self._check()
            #: the number of input rows in each of the source's parts
            self.part_lengths = [statistics.n_input for statistics in by_part]
            if reused and all(isinstance(part, Delayed) for part in source.parts):
                by_part = self._join_small(by_part)
        except BaseException:
            self.close()
            raise
        starts = accumulate((statistics.n_input for statistics in by_part), initial=0)
        self._places = [
            _PartView(start, statistics.n_rows, statistics.mean[:1].sum(), statistics.deviation[:1].sum())
            for start, statistics in zip(starts, by_part, strict=False)
        ]
        self._weight_edges = np.cumsum([0, *(statistics.total_weight for statistics in by_part)])
        self._occupied = [index for index, statistics in enumerate(by_part) if statistics.n_rows]
        self.weight_scale = 1.0
        self.scale_weights(weight_scale(self.n_rows, self.total_weight))

    @property
    def n_rows(self) -> int:
        """The rows in use: with enough values, and of positive weight."""
        return self.statistics.n_rows

    @property
    def n_dropped(self) -> int:
        """The rows left out for missing values."""
        return self.statistics.n_dropped

    @property
    def total_weight(self) -> float:
        """The number of rows, counting each as often as its weight says."""
        return self.statistics.total_weight

    def scale_weights(self, scale: float) -> None:
        """Count each row as `scale` times its weight in the input from now on."""
        if (factor := scale / self.weight_scale) == 1:
            return
        statistics, self.weight_scale = self.statistics, scale
        self.statistics = replace(
            statistics,
            total_weight=snapped(statistics.total_weight * factor, self.n_rows),
            log_jacobian=statistics.log_jacobian * factor,
            moments=statistics.moments.times(factor),
        )
        self._weight_edges = self._weight_edges * factor
        self._places = [place._replace(weight_scale=scale) for place in self._places]

    @contextmanager
    def narrowed(self, schema: Schema, narrow: Callable[[np.ndarray], np.ndarray]) -> Iterator[Self]:
        """Yield the same rows in only the columns of `schema`, which `narrow` takes from any block."""
        view, places, statistics = copy.copy(self), self.schema.places_of(schema), self.statistics
        moments = Moments(*(array[:, places] for array in vars(statistics.moments).values()))
        view.schema, view.columns = schema, schema.columns
        view.statistics = replace(statistics, gaps=statistics.gaps[places], moments=moments)
        view._places = [place._replace(narrow=narrow) for place in self._places]
        yield view
        self.n_passes = view.n_passes

    def aggregate(self, aggregations: Sequence[Aggregation]) -> list[Any]:
        """Make one pass, shared by all `aggregations`, and return the merged result of each."""
        calls = [(self._parts[index], self._places[index], aggregations) for index in self._occupied]
        results = self.remember(aggregations, partial(self._scheduler.map_reduce, _aggregate, calls, _merge))
        self.n_passes += 1
        return results

    def sample(self, size: int, generator: np.random.Generator, dtype: type | None = np.float64) -> Sample:
        """Draw at most `size` rows from all over the input, in its order, or every row if there are no more.

        With no `dtype`, the values keep their own.
        """
        return Sample.join(self.on_sample(size, generator, None, dtype))

    def sparse_sample(self, size: int, generator: np.random.Generator) -> Sample:
        """Draw at most `size` sparse rows from before any projection, and fewer where they are long."""
        if self.unprojected is not None:
            return self.unprojected.thin(size, generator)
        probe = self.sample(_PROBED_ROWS, np.random.default_rng(0))
        most = _SPARSE_SAMPLE_BYTES * len(probe) // probe.values.nbytes
        return self.sample(min(size, max(most, _LEAST_SPARSE_ROWS)), generator)

    def on_sample(
        self,
        size: int,
        generator: np.random.Generator,
        function: Callable[[Sample], Any] | None,
        dtype: type | None = np.float64,
    ) -> list[Any]:
        """Apply `function` to each piece of a sample where the piece lies. With None, return the pieces."""
        calls = [(*call, dtype, function) for call in self._sampled_parts(size, generator)]
        return list(chain.from_iterable(self._scheduler.map(_gather, calls)))

    def aggregate_sample(
        self, size: int, generator: np.random.Generator, function: Callable[[Sample], Mergeable]
    ) -> Any:
        """Return the merged results of `function` on the pieces of a sample, in the rows' own precision."""
        calls = [(*call, function) for call in self._sampled_parts(size, generator)]
        return self._scheduler.map_reduce(_aggregate_sample, calls, _merge)[0]

    def _sampled_parts(self, size: int, generator: np.random.Generator) -> list[tuple[Any, ...]]:
        """Return each part that has rows, with its place and the marks of the sample that fall on it."""
        shares: Sequence[np.ndarray | None] = [None] * len(self._parts)
        if self.n_rows > size:
            marks = draw_marks(self.total_weight, size, generator)
            pieces = np.split(marks, np.searchsorted(marks, self._weight_edges[1:-1]))
            shares = [piece - edge for piece, edge in zip(pieces, self._weight_edges, strict=False)]
        return [(self._parts[i], self._places[i], shares[i]) for i in self._occupied]

    def share(self, value: Any) -> Held:
        """Send a value once, to be an argument of many `map` calls."""
        held = self._scheduler.share(value)
        self._shared[held] = self.checkpoint.digest(value) if self.checkpoint else None
        return held

    def unshare(self, held: Held) -> None:
        """Free a shared value before the rows are closed."""
        del self._shared[held]
        self._scheduler.release([held])

    @property
    def parallelism(self) -> int:
        """How many calls `map` can run at once."""
        return self._scheduler.parallelism

    def map(
        self, function: Callable[..., Any], calls: Sequence[Sequence[Any]], remember: bool = True
    ) -> list[Any]:
        """Spread work on samples over the threads or workers: `function(*call)` for each call.

        Unless told to `remember`, the checkpoint does not keep the results.
        """
        compute = partial(self._scheduler.map, function, calls, apart=True) if calls else list
        return self.remember((function, *calls), compute) if calls and remember else compute()

    def derive(self, function: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> list[Held]:
        """Work as `map` does, but keep the results where they are made while anything refers to them."""
        return self._scheduler.derive(function, calls, apart=True)

    def remember(self, step: Sequence[Any], compute: Callable[[], Any]) -> Any:
        """Return the checkpoint's result for `step`, which may name shared values, or else compute it."""
        return self.checkpoint.remember(self._with_digests(step), compute) if self.checkpoint else compute()

    def _with_digests(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._with_digests(item) for item in value]
        return self._shared[value] if isinstance(value, Held) else value

    def report(self, stage: str, done: int, total: int) -> None:
        """Report progress to the listener, if there is one."""
        if self.listener:
            self.listener(Progress(stage, done, total, self.n_passes))

    def close(self) -> None:
        """Free the rows."""
        self._scheduler.release([*self._parts, *self._shared])
        self._parts, self._shared = [], {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, reused: bool) -> list[Held]:
        reading = Reading(
            fit=uuid.uuid4().hex,
            schema=self.schema,
            weights_column=self.source.weights_column,
            lazy=self.source.lazy,
            reused=reused,
            budget=self._budget(),
            folder=None if self._scheduler.client else dask.config.get("temporary-directory", None),
        )
        recipes = on_parts(partial(KeptPart, reading), self.source)
        self.report("reading", 0, len(recipes))
        return self._scheduler.hold(recipes, lambda done: self.report("reading", done, len(recipes)))

    def _budget(self) -> int | None:
        """Return the bytes of rows that a process may hold, or None if that follows its memory.

        Of files that exceed all memory, too little could be held to speed a pass, so none is.
        """
        if (stated := dask.config.get("daskcluster.memory", None)) is not None:
            return parse_bytes(stated)
        source, scheduler = self.source, self._scheduler
        if scheduler.row_budget is not None:
            return scheduler.row_budget
        n_bytes = (source.length or 0) * len(source.columns) * source.dtype.itemsize if source.files else 0
        return (
            0 if n_bytes > SMALL_BYTES and n_bytes > scheduler.task_memory() * scheduler.parallelism else None
        )

    def _join_small(self, by_part: list[ColumnStatistics]) -> list[ColumnStatistics]:
        """Join small Dask partitions, whose sizes only reading shows. Each would cost every pass a task."""
        lengths = [statistics.n_input for statistics in by_part]
        runs = runs_to_join(lengths, 8 * (len(self.columns) or 2 * SPARSE_FILL), self._scheduler.parallelism)
        if len(by_part) < _WORTH_JOINING * len(runs):
            return by_part
        small = self._parts
        self._parts = self._scheduler.derive(KeptPart.join, [small[run] for run in runs])
        self._scheduler.release(small)
        return [reduce(ColumnStatistics.merge, by_part[run]) for run in runs]

    def _check(self) -> None:
        statistics = self.statistics
        if statistics.n_input == 0:
            raise NoRowsError("The input has no rows (0 samples). Check the path and any filters.")
        if statistics.n_dropped == statistics.n_input and self.schema.unit:
            raise NoRowsError(f"No rows are left. {self.describe_dropped()} Give rows with a direction.")
        if statistics.n_dropped == statistics.n_input and self.schema.sparse:
            raise NoRowsError(f"No rows are left. {self.describe_dropped()} Replace NaN with zero.")
        if statistics.n_dropped == statistics.n_input:
            raise NoRowsError(
                f"No rows are left: all {statistics.n_input:,} have a missing value{self._worst_gaps()}. "
                'Leave out or fill those columns, or use what each row has with missing="keep".'
            )
        if statistics.n_rows == 0:
            raise NoRowsError("No rows are left: all weights are zero. Give some row a positive weight.")
        if not (finite := np.isfinite(statistics.moments.scatter[0])).all():
            raise DaskclusterError(
                f"Column {self.columns[finite.argmin()]!r} has values too large to square (about 1e150 or "
                "more). Rescale it, or replace placeholder values with nulls."
            )

    def describe_dropped(self) -> str:
        """Say how many rows were dropped, and which columns caused most of it."""
        n_input, gaps = self.statistics.n_input, self.statistics.gaps
        dropped = f"Dropped {self.n_dropped:,} of {n_input:,} rows"
        if self.schema.unit:
            return f"{dropped} that are all zeros or have missing values."
        if self.schema.sparse:
            return f"{dropped} with missing values, which sparse rows cannot keep."
        if self.schema.missing == "keep":
            return f"{dropped} with no value or no weight."
        text = f"{dropped} with missing values{self._worst_gaps()}."
        if 2 * self.n_dropped <= n_input or not gaps.any():
            return text
        culprits = abridge(self.columns[j] for j in np.flatnonzero(gaps >= gaps.max() / 2))
        remedy = f'set missing="keep", or fill or `exclude` {culprits}'
        return f"{text} That is most of the data. To keep more, {remedy}."

    def _worst_gaps(self) -> str:
        gaps = self.statistics.gaps
        worst = [f"{self.columns[j]}: {gaps[j]:,}" for j in np.argsort(-gaps, kind="stable")[:5] if gaps[j]]
        return f" ({', '.join(worst) or 'in the weights'})"


def weight_scale(n_rows: int, total_weight: float) -> float:
    """Return the factor that makes weights count rows.

    Weights count copies of rows. Those that sum to less than the number of rows cannot, so they are taken as
    relative, and are brought to a mean of one.
    """
    # Twelve digits keep the order of summation, and so the chunks, out of the result.
    scale = max(1.0, float(f"{n_rows / total_weight:.12g}"))
    if math.isinf(scale):
        raise DaskclusterError(
            f"The weights sum to only {total_weight:.3g}, which is too small to divide by. Rescale them."
        )
    return scale


def snapped(total_weight: float, n_rows: int) -> float:
    """Return the total weight, or exactly the number of rows where only rounding sets the two apart."""
    return float(n_rows) if math.isclose(total_weight, n_rows, rel_tol=1e-10) else total_weight


def _statistics_of(part: KeptPart) -> ColumnStatistics:
    part.settle()
    return part.statistics


class _PartView(NamedTuple):
    """Where a part lies in the input, what it held when it was first read, and how a pass sees it."""

    start: int
    n_rows: int
    mean: float
    deviation: float
    weight_scale: float = 1.0
    narrow: Callable[[np.ndarray], np.ndarray] | None = None

    def chunks(self, part: KeptPart, sparsely: bool = False) -> Iterator[Chunk]:
        """Yield the kept chunks, unless Dask has computed a lost part again and it gave other rows."""
        statistics, margin = part.statistics, 1e-9 * (self.deviation + abs(self.mean))
        if statistics.n_rows != self.n_rows or abs(statistics.mean[:1].sum() - self.mean) > margin:
            raise DaskclusterError(
                "The input changed during the fit: part of it had to be computed again, and gave other "
                "rows. Write it to files that stay as they are, and fit those."
            )
        return map(self._weighted, part.chunks(self.start, sparsely))

    def seen(self, part: KeptPart, kept: np.ndarray) -> np.ndarray:
        """Return some kept values as a pass sees them."""
        return self.narrow(part.encoded(kept)) if self.narrow else part.encoded(kept)

    def _weighted(self, chunk: Chunk) -> Chunk:
        if self.weight_scale == 1:
            return chunk
        weights = np.ones(len(chunk.values)) if chunk.weights is None else chunk.weights
        return replace(chunk, weights=weights * self.weight_scale)


def _aggregate(part: KeptPart, place: _PartView, aggregations: Sequence[Aggregation]) -> list[Any]:
    chunks = (replace(chunk, values=place.seen(part, chunk.values)) for chunk in place.chunks(part))
    return reduce(_merge, ([each(chunk) for each in aggregations] for chunk in chunks))


def _merge(*results: list[Any]) -> list[Any]:
    return [reduce(lambda left, right: left.merge(right), same) for same in zip(*results, strict=True)]


def _aggregate_sample(
    part: KeptPart, place: _PartView, marks: np.ndarray | None, function: Callable[[Sample], Mergeable]
) -> list[Any]:
    return reduce(_merge, ([function(piece)] for piece in _gather(part, place, marks, None, None)))


def _gather(
    part: KeptPart,
    place: _PartView,
    marks: np.ndarray | None,
    dtype: type | None,
    function: Callable[[Sample], Any] | None,
) -> list[Any]:
    sparsely = marks is not None and len(marks) * _SPARSE < place.n_rows
    results = []
    for piece in gather(place.chunks(part, sparsely), marks, None):
        piece = replace(piece, values=place.seen(part, piece.values)).astype(dtype)
        results.append(function(piece) if function else piece)
    return results
