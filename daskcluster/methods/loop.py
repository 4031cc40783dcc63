"""The loop that runs any number of iterative fits, sharing each pass over the rows between them.

A fit is a generator. It yields frozen parameters, and is sent their statistics over all rows; or it yields
`Work`, and is sent its result. What it returns is the fit's result.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from daskcluster.engine.rows import Mergeable, Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Held
from daskcluster.features.chunk import Chunk


class Summarizer(Protocol):
    """The frozen parameters of an iterative algorithm, which can compute their statistics on any rows."""

    def summarize(self, block: np.ndarray, weights: np.ndarray | None) -> Mergeable:
        """Return the statistics of some rows, from which the next parameters follow."""


@dataclass(frozen=True)
class Summarize:
    """The aggregation that gives the statistics of some parameters."""

    parameters: Summarizer

    def __call__(self, chunk: Chunk) -> Mergeable:
        return self.parameters.summarize(chunk.values, chunk.weights)


@dataclass(frozen=True)
class Work:
    """A call that needs no pass. If it reads shared values, it may run beside other fits' calls."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


Result = TypeVar("Result")
Fit = Generator[Summarizer | Work, Any, Result]


def run_together(rows: Rows, fits: Sequence[Fit[Result]], stage: str = "fitting all rows") -> list[Result]:
    """Run `fits` to their ends. A pass waits until every live fit is ready for it."""
    results: dict[int, Result] = {}
    requests: dict[int, Any] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(fits)))
    while True:
        for index, answer in answers.items():
            try:
                requests[index] = fits[index].send(answer)
            except StopIteration as end:
                results[index] = end.value
                requests.pop(index, None)
        rows.report(stage, len(results), len(fits))
        if not requests:
            return [results[index] for index in range(len(fits))]
        if work := {index: request for index, request in requests.items() if isinstance(request, Work)}:
            calls = [(item.function, *item.arguments) for item in work.values()]
            shared = any(isinstance(argument, Held) for call in calls for argument in call)
            replies = rows.map(perform, calls) if shared else [perform(*call) for call in calls]
        else:
            replies = rows.aggregate([Summarize(request) for request in requests.values()])
        answers = dict(zip(work or requests, replies, strict=True))


def run_on(sample: Sample, fit: Fit[Result], summarize: Callable[[Any], Any] | None = None) -> Result:
    """Run one fit to its end, here, with a sample in place of all rows. `summarize` replaces a pass."""
    answer: Any = None
    while True:
        try:
            request = fit.send(answer)
        except StopIteration as end:
            return end.value
        if isinstance(request, Work):
            answer = request.function(*request.arguments)
        else:
            answer = summarize(request) if summarize else request.summarize(sample.values, sample.weights)


def perform(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function`, so that one `Rows.map` can run different functions side by side."""
    return function(*arguments)
