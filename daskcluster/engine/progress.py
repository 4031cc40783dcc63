"""Progress, as events handed to a callback."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`done` of `total` units of a stage are finished. Stages follow each other and may recur."""

    stage: str  #: for people: "reading", "searching a sample", "fitting all rows"
    done: int
    total: int
    n_passes: int  #: passes over all rows so far


Listener = Callable[[Progress], None]
