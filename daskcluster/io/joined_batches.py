"""A batch of the rows of several small files, and tracing a fault in it to the file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from daskcluster.errors import DaskclusterError
from daskcluster.io.source import Batch

Result = TypeVar("Result")


@dataclass(frozen=True)
class JoinedBatch(Batch):
    """The rows of consecutive files. Its `origin` names only the first and the last."""

    files: tuple[tuple[str, int], ...] = ()  #: each file's name, and how many of the rows it gave


def rows_by_file(batch: Batch) -> tuple[tuple[str, int], ...]:
    """Return the origins of a batch's rows in order, each with its number of rows."""
    return batch.files if isinstance(batch, JoinedBatch) else ((batch.origin, len(batch.values)),)


def by_file(batch: Batch) -> Iterator[Batch]:
    """Yield a batch for each file that gave rows to this one."""
    if not isinstance(batch, JoinedBatch):
        yield batch
        return
    start = 0
    for origin, length in batch.files:
        if length:
            rows = slice(start, start + length)
            weights, kept = (None if item is None else item[rows] for item in (batch.weights, batch.kept))
            yield Batch(batch.values[rows], weights, origin, kept)
        start += length


def naming_the_file(function: Callable[[Batch], Result], batch: Batch) -> Result:
    """Return `function(batch)`. If it refuses a joined batch, raise its error for the first file at fault."""
    try:
        return function(batch)
    except DaskclusterError as error:
        if not isinstance(batch, JoinedBatch):
            raise
        refusal = error
    for own in by_file(batch):
        function(own)
    raise refusal
