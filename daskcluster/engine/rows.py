"""All rows of an input, read once, and the passes over them."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import accumulate, chain
from typing import Any, NamedTuple, Protocol, Self

import dask
import numpy as np
from dask.utils import parse_bytes

from daskcluster.data.columns import abridge
from daskcluster.data.opening import Columns, open_source
from daskcluster.data.options import ReadOptions
from daskcluster.data.source import Source
from daskcluster.engine.blocks import Block, Reading
from daskcluster.engine.chunks import Chunk
from daskcluster.engine.mapping import on_parts
from daskcluster.engine.progress import Listener, Progress
from daskcluster.engine.sampling import Sample, draw_marks, gather
from daskcluster.engine.scheduling import Held, Scheduler
from daskcluster.engine.survey import Survey
from daskcluster.errors import DaskclusterError


class Mergeable(Protocol):
    """A summary of some rows, whose size does not grow with their number."""

    def merge(self, other: Any) -> Any:
        """The summary of both sets of rows; `other`'s come later in the input."""


#: What a pass asks of each chunk. It must be picklable.
Question = Callable[[Chunk], Mergeable]


class Journal(Protocol):
    """Keeps answers, so that a fit that is run again need not work them out again."""

    def digest(self, value: Any) -> str:
        """What stands for a large value in later questions."""

    def remember(self, question: Any, answer: Callable[[], Any]) -> Any:
        """The kept answer to `question`, or else that of `answer()`."""


class Rows:
    """Reading is the first pass. `close`, or leaving a `with`, frees the rows."""

    def __init__(
        self,
        source: Source,
        scheduler: Scheduler,
        missing: str = "drop",
        listener: Listener | None = None,
        reused: bool = True,
    ) -> None:
        """`reused` says whether several passes will follow, so that a cache on disk pays."""
        self.source, self.columns = source, source.columns
        self.listener = listener
        self.n_passes = 0
        self._scheduler = scheduler
        self.journal: Journal | None = None
        #: each shared value, and what stands for it in the journal
        self._shared: dict[Held, str | None] = {}
        self._blocks = self._read(source, missing, reused)
        self.n_passes = 1
        try:
            surveys = scheduler.map(_survey_of, [(block,) for block in self._blocks])
            self.survey = reduce(Survey.merge, surveys)
            self._check()
        except BaseException:
            self.close()
            raise
        starts = accumulate((survey.n_input for survey in surveys), initial=0)
        self._places = [
            _Place(start, survey.n_rows, survey.mean[0], survey.deviation[0])
            for start, survey in zip(starts, surveys, strict=False)
        ]
        self._weight_edges = np.cumsum([0, *(survey.total_weight for survey in surveys)])
        self._occupied = [index for index, survey in enumerate(surveys) if survey.n_rows]

    @property
    def n_rows(self) -> int:
        """The rows in use: complete and of positive weight."""
        return self.survey.n_rows

    @property
    def n_dropped(self) -> int:
        """The rows left out for missing values."""
        return self.survey.n_dropped

    @property
    def total_weight(self) -> float:
        """The number of rows, counting each as often as its weight says."""
        return self.survey.total_weight

    def ask(self, questions: Sequence[Question]) -> list[Any]:
        """Make one pass, shared by all `questions`, and return the merged answer to each."""
        calls = [(self._blocks[index], self._places[index], questions) for index in self._occupied]
        answers = self._remember(questions, partial(self._scheduler.map_reduce, _answer, calls, _merge))
        self.n_passes += 1
        return answers

    def sample(self, size: int, generator: np.random.Generator) -> Sample:
        """At most `size` rows from all over the input, in its order; every row if there are no more."""
        shares: Sequence[np.ndarray | None] = [None] * len(self._blocks)
        if self.n_rows > size:
            marks = draw_marks(self.total_weight, size, generator)
            pieces = np.split(marks, np.searchsorted(marks, self._weight_edges[1:-1]))
            shares = [piece - edge for piece, edge in zip(pieces, self._weight_edges, strict=False)]
        calls = [(self._blocks[index], self._places[index], shares[index]) for index in self._occupied]
        return Sample.join(chain.from_iterable(self._scheduler.map(_gather, calls)))

    def share(self, value: Any) -> Held:
        """Send a value once, to be an argument of many `map` calls."""
        held = self._scheduler.share(value)
        self._shared[held] = self.journal.digest(value) if self.journal else None
        return held

    def unshare(self, held: Held) -> None:
        """Free a shared value before the rows are closed."""
        del self._shared[held]
        self._scheduler.release([held])

    def map(self, function: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> list[Any]:
        """Spread work on samples over the threads or workers: `function(*call)` for each call."""
        if not calls:
            return []
        question = [
            [self._shared[item] if isinstance(item, Held) else item for item in call] for call in calls
        ]
        return self._remember((function, question), partial(self._scheduler.map, function, calls))

    def _remember(self, question: Any, answer: Callable[[], Any]) -> Any:
        return self.journal.remember(question, answer) if self.journal else answer()

    def report(self, stage: str, done: int, total: int) -> None:
        """Tell the listener, if there is one."""
        if self.listener:
            self.listener(Progress(stage, done, total, self.n_passes))

    def close(self) -> None:
        """Free the rows."""
        self._scheduler.release([*self._blocks, *self._shared])
        self._blocks, self._shared = [], {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, source: Source, missing: str, reused: bool) -> list[Held]:
        budget = dask.config.get("daskcluster.memory", None)
        reading = Reading(
            fit=uuid.uuid4().hex,
            columns=source.columns,
            weights_column=source.weights_column,
            missing=missing,
            lazy=source.lazy,
            reused=reused,
            budget=None if budget is None else parse_bytes(budget),
            folder=None if self._scheduler.client else dask.config.get("temporary-directory", None),
        )
        recipes = on_parts(partial(Block, reading), source)
        self.report("reading", 0, len(recipes))
        return self._scheduler.hold(recipes, lambda done: self.report("reading", done, len(recipes)))

    def _check(self) -> None:
        survey = self.survey
        if survey.n_input == 0:
            raise DaskclusterError("The input has no rows (0 samples). Check the path and any filters.")
        if survey.n_dropped == survey.n_input:
            raise DaskclusterError(
                f"No rows are left: all {survey.n_input:,} have a missing value{self._gaps()}. "
                "Leave out or fill those columns."
            )
        if survey.n_rows == 0:
            raise DaskclusterError("No rows are left: all weights are zero. Give some row a positive weight.")
        if not (finite := np.isfinite(survey.moments.scatter[0])).all():
            raise DaskclusterError(
                f"Column {self.columns[finite.argmin()]!r} has values too large to square (about 1e150 or "
                "more). Rescale it, or replace placeholder values with nulls."
            )

    def describe_dropped(self) -> str:
        """Say how many rows were dropped, and which columns caused most of it."""
        n_input, gaps = self.survey.n_input, self.survey.gaps
        text = f"Dropped {self.n_dropped:,} of {n_input:,} rows with missing values{self._gaps()}."
        if 2 * self.n_dropped <= n_input or not gaps.any():
            return text
        culprits = abridge(self.columns[j] for j in np.flatnonzero(gaps >= gaps.max() / 2))
        return f"{text} That is most of the data. To keep more, fill or `exclude` {culprits}."

    def _gaps(self) -> str:
        gaps = self.survey.gaps
        worst = [f"{self.columns[j]}: {gaps[j]:,}" for j in np.argsort(-gaps, kind="stable")[:5] if gaps[j]]
        return f" ({', '.join(worst) or 'in the weights'})"


def load(
    data: Any,
    *,
    columns: Columns | None = None,
    weights: Any = None,
    missing: str = "drop",
    options: ReadOptions | None = None,
    listener: Listener | None = None,
    admit: Callable[[Source, Scheduler], None] | None = None,
) -> Rows:
    """Read `data` once, onto the current Dask client or else for Dask's threads.

    `admit` may refuse the job once the columns are known, before any row is read.
    """
    scheduler = Scheduler()
    source = open_source(
        data,
        columns=columns,
        weights=weights,
        options=options or ReadOptions(),
        parallelism=scheduler.parallelism,
    )
    if admit:
        admit(source, scheduler)
    return Rows(source, scheduler, missing, listener)


def _survey_of(block: Block) -> Survey:
    return block.survey


class _Place(NamedTuple):
    """Where a block lies in the input, and what it held when it was first read."""

    start: int
    n_rows: int
    mean: float
    deviation: float

    def chunks(self, block: Block) -> Iterator[Chunk]:
        """Dask computes a lost block again, and a collection may then give other rows."""
        survey, margin = block.survey, 1e-9 * (self.deviation + abs(self.mean))
        if survey.n_rows != self.n_rows or abs(survey.mean[0] - self.mean) > margin:
            raise DaskclusterError(
                "The input changed during the fit: part of it had to be computed again, and gave other "
                "rows. Write it to files that stay as they are, and fit those."
            )
        return block.chunks(self.start)


def _answer(block: Block, place: _Place, questions: Sequence[Question]) -> list[Any]:
    return reduce(_merge, ([question(chunk) for question in questions] for chunk in place.chunks(block)))


def _merge(*answers: list[Any]) -> list[Any]:
    return [reduce(lambda left, right: left.merge(right), same) for same in zip(*answers, strict=True)]


def _gather(block: Block, place: _Place, marks: np.ndarray | None) -> list[Sample]:
    return gather(place.chunks(block), marks)
