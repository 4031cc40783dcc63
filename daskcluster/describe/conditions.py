"""The conditions of which rules are made, and the columns that they are tested on."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

#: An array for each column of the input. It holds numbers in the input's units or codes of levels, and NaN.
Cells = Sequence[np.ndarray]


class Bound(NamedTuple):
    """A number lies on one side of a threshold."""

    column: int
    threshold: float
    above: bool
    strict: bool
    takes_gaps: bool

    def holds(self, cells: Cells) -> np.ndarray:
        values, threshold = cells[self.column], self.threshold
        if self.above:
            holds = values > threshold if self.strict else values >= threshold
        else:
            holds = values < threshold if self.strict else values <= threshold
        return holds | np.isnan(values) if self.takes_gaps else holds


class Membership(NamedTuple):
    """A level is one of some, or is none of them. A gap is none of them."""

    column: int
    codes: tuple[int, ...]
    negated: bool

    @property
    def takes_gaps(self) -> bool:
        return self.negated

    def holds(self, cells: Cells) -> np.ndarray:
        among = np.logical_or.reduce([cells[self.column] == code for code in self.codes])
        return ~among if self.negated else among


Condition = Bound | Membership
#: A row meets a rule if it meets all of its conditions.
Conjunction = tuple[Condition, ...]


def stored_conditions(rule: Conjunction) -> str:
    """Return a rule as JSON, in which each condition is the list of its fields."""
    return json.dumps(rule, default=lambda number: number.item())


def restored_conditions(stored: str) -> Conjunction:
    return tuple(
        Membership(fields[0], tuple(fields[1]), fields[2]) if isinstance(fields[1], list) else Bound(*fields)
        for fields in json.loads(stored)
    )


def all_hold(conditions: Iterable[Condition], cells: Cells) -> np.ndarray:
    """Return which rows meet all the conditions."""
    chosen = np.ones(len(cells[0]), bool)
    for condition in conditions:
        chosen &= condition.holds(cells)
    return chosen
