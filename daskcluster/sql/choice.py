"""What a method contributes to the query."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from daskcluster.sql.stages import Stages
from daskcluster.sql.terms import Term, case, extreme


@dataclass(frozen=True)
class Choice:
    """The label of a usable row, and where it is not the model's own."""

    label: Term
    unlabelled: str | None = None  #: the alias of whether the query cannot label the row
    caveat: str | None = None  #: what the user must be told
    scores: Sequence[str] = ()  #: of a mixture, the aliases of the clusters' odds in the order of their ids


def best_of(stages: Stages, function: str, scores: Sequence[str], labels: Sequence[int]) -> Any:
    """Return the label of the GREATEST or the LEAST score. The first of equal ones wins, as in NumPy."""
    return case(zip(scores, labels, strict=True), of=stages.define(extreme(function, scores)))
