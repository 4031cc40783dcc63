"""A sample whose work is shared between all threads or workers, for steps too long for one of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Held

_MOST_SLICES = 64


@dataclass(frozen=True)
class Spread(Sample):
    """A sample on the client whose slices run side by side. They do not depend on the number of workers."""

    rows: Rows
    held: Held
    slices: tuple[slice, ...]
    n_tasks: int

    @staticmethod
    def over(rows: Rows, sample: Sample, n_slices: float) -> "Spread":
        """Share a sample, in a power of two of slices that is at most `n_slices`."""
        n = min(2 ** int(np.log2(n_slices)), _MOST_SLICES)
        slices = tuple(slice(*ends) for ends in pairwise(len(sample) * index // n for index in range(n + 1)))
        fields = sample.values, sample.weights, sample.row_numbers
        return Spread(*fields, rows, rows.share(sample), slices, min(n, rows.parallelism))

    def by_slice(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return list(chain.from_iterable(self.map(_on_slices, self._calls(function, arguments))))

    def prepared(self, prepare: Callable[..., Any], *arguments: Any) -> Callable[..., list[Any]]:
        kept = self.rows.derive(_on_slices, self._calls(prepare, arguments))
        return lambda function, *others: list(
            chain.from_iterable(self.map(_on_each, [(group, function, others) for group in kept]))
        )

    def _calls(self, function: Callable[..., Any], arguments: tuple) -> list[tuple]:
        n = len(self.slices)
        groups = pairwise(n * index // self.n_tasks for index in range(self.n_tasks + 1))
        return [(self.held, self.slices[first:last], function, arguments) for first, last in groups]

    def map(self, function: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> list[Any]:
        return self.rows.map(function, calls, remember=False)


def _on_slices(
    sample: Sample, slices: Sequence[slice], function: Callable[..., Any], arguments: tuple
) -> list:
    return [function(sample.take(rows), *arguments) for rows in slices]


def _on_each(items: list, function: Callable[..., Any], arguments: tuple) -> list:
    return [function(item, *arguments) for item in items]
