"""A table's cells as a model's encoded row: the steps of model/steps.py in SQL."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlglot import exp

from daskcluster.model.base import Model
from daskcluster.model.levels import NULL_WORDS, Level, Levels
from daskcluster.model.schema import split_element
from daskcluster.model.spelling import DURATION, DURATION_PATTERN, NEGATIVE_PATTERN, SECONDS_IN, Spelling
from daskcluster.model.steps import Transform
from daskcluster.sql import terms
from daskcluster.sql.level_codes import GAP, UNSURE, level_code, trimmed
from daskcluster.sql.stages import NO_VALUE, Stages
from daskcluster.sql.terms import (
    Term,
    all_of,
    among,
    any_of,
    as_text,
    below,
    call,
    case,
    double,
    equals,
    is_null,
    negated,
    over,
    text,
    times,
    total,
    when,
)

#: The alias of the table.
SOURCE = "source"
# The square of a larger number could overflow.
_LARGEST = 1e100


@dataclass(frozen=True)
class Row:
    """The aliases of an encoded row's values, which are NULL in its gaps, and of what becomes of it."""

    numbers: list[str]
    codes: list[str]
    keeps_gaps: bool  #: whether a row with gaps can have a cluster
    dropped: str  #: whether its label is -1
    refused: str  #: whether `predict` would raise an error, or the query cannot read a cell as it would


def source_column(stages: Stages, name: str) -> Any:
    return exp.Column(
        this=stages.dialect.identifier(stages.dialect.renamed.get(name, name)),
        table=exp.to_identifier(SOURCE),
    )


def encode(stages: Stages, model: Model) -> Row:
    """Define the values of a row of the table."""
    return _Encoder(stages, model).row()


class _Encoder:
    def __init__(self, stages: Stages, model: Model) -> None:
        self.stages, self.dialect, self.schema = stages, stages.dialect, model.prediction_schema
        self.vectors: dict[str, int] = model.provenance.reading.get("vector_lengths", {})
        self.faults: list[Term] = []

    def row(self) -> Row:
        schema, define = self.schema, self.stages.define
        numbers = [self._number(place) for place in range(len(schema.numeric))]
        for name in sorted(self.vectors.keys() & {(split_element(n) or [""])[0] for n in schema.numeric}):
            length = self.dialect.fill(self.dialect.length, source_column(self.stages, name))
            self.faults.append(define(negated(equals(length, self.vectors[name]))))
        # Gathering the faults at once frees the columns of the cells as they were read.
        faults = [define(any_of(self.faults))] if self.faults else []
        self.faults = []
        codes = [self._code(name, levels) for name, levels in schema.categorical.items()]
        if schema.unit:
            length = define(call("NULLIF", call("SQRT", total(times(x, x) for x in numbers)), 0))
            numbers = [define(over(x, length), "x") for x in numbers]
        keeps = schema.missing == "keep"
        dropped = define((all_of if keeps else any_of)(map(is_null, numbers + codes)), "dropped")
        faults += [*self.faults, dropped] if schema.missing == "raise" else self.faults
        refused = define(any_of(faults), "refused")
        return Row(numbers, codes, keeps and not schema.unit, dropped, refused)

    def _number(self, place: int) -> str:
        codes, transform = self.schema.na_values.get(place, ()), self.schema.transforms.get(place)
        raw = self.stages.define(self._read(place, codes), "r")
        is_log = transform is not None and transform.cofactor is None
        huge = [
            negated(below(call("ABS", raw), _LARGEST)),
            negated(self.dialect.fill(self.dialect.is_nan, raw)),
        ]
        fault, gaps = all_of(huge), []
        if is_log:
            fault = any_of([fault, terms.binary(exp.LTE, raw, 0)])
        if numbers := [float(code) for code in codes if not isinstance(code, str)]:
            with np.errstate(over="ignore"):
                both = np.r_[numbers, np.array(numbers, np.float32)]
            gaps = [(among(raw, np.unique(both[np.isfinite(both)])), None)]
            fault = all_of([fault, negated(gaps[0][0].copy())])
        self.faults.append(fault)
        least = (terms.binary(exp.LTE, raw, 0), None) if is_log else (below(call("ABS", raw), terms.TINY), 0)
        usual = below(call("ABS", raw), _LARGEST), _transformed(raw, transform)
        return self.stages.define(case([*gaps, least, usual]), "x")

    def _read(self, place: int, codes: tuple[Level, ...]) -> Any:
        """Return the number in a cell, NULL or NaN for a gap, and NO_VALUE for anything else."""
        name, dialect = self.schema.columns[place], self.dialect
        if (element := split_element(name)) and element[0] in self.vectors:
            template = dialect.element.format(element[1] + dialect.first_element)
            return double(dialect.fill(template, source_column(self.stages, element[0])))
        cell = source_column(self.stages, name)
        blanks = [*NULL_WORDS, *(code for code in codes if isinstance(code, str))]
        if spelling := self.schema.spellings.get(place):
            return self._written(cell, spelling, blanks)
        word = call("TRIM", as_text(cell.copy()))
        others: list[tuple[Term, Term]] = [
            (equals(word.copy(), text(truth)), value) for value, truth in enumerate(["false", "true"])
        ]
        others.append((negated(among(word, map(text, blanks))), NO_VALUE))
        return call("COALESCE", dialect.fill(dialect.number, cell), case(others))

    def _written(self, cell: Any, spelling: Spelling, blanks: list[str]) -> Any:
        """Read a column that the fit had as text or as durations. The table may have it as numbers."""
        dialect, define = self.dialect, self.stages.define
        word = bare = define(trimmed(cell), "t")
        typed = when(dialect.fill(dialect.is_text, cell), None, dialect.fill(dialect.number, cell))
        branches: list[tuple[Term, Term]] = [(any_of([is_null(word), among(word, map(text, blanks))]), None)]
        if spelling.unit == DURATION:
            typed = call("COALESCE", dialect.fill(dialect.seconds, cell), typed)
            branches.append((dialect.has(word, DURATION_PATTERN), self._seconds(word)))
        elif spelling.unit:
            zero, unit = (item.replace("(?:", "(") for item in (spelling.zero_pattern, spelling.unit_pattern))
            # The unit's own two groups now count, so the signs are in the first and the fourth.
            bare = define(dialect.replaced(dialect.replaced(word, zero, "0"), unit, r"\1\4"), "t")
        size = call("REPLACE", dialect.replaced(bare, spelling.clutter_pattern), text(","), text("."))
        sign = when(dialect.has(bare, NEGATIVE_PATTERN), -1, 1)
        branches.append((dialect.has(bare, spelling.number_pattern), times(sign, double(size))))
        return call("COALESCE", define(typed), case(branches, NO_VALUE))

    def _seconds(self, word: str) -> Any:
        without = self.dialect.replaced
        clock = self.stages.define(without(word, "^.*days?,? ?"), "t")
        parts = {
            "days": when(self.dialect.has(word, "day"), without(word, " day.*$")),
            "hours": without(clock, ":.*$"),
            "minutes": without(without(clock, ":[^:]*$"), "^.*:"),
            "seconds": without(clock, "^.*:"),
        }
        return total(
            times(float(SECONDS_IN[name]), call("COALESCE", double(call("NULLIF", part, text(""))), 0))
            for name, part in parts.items()
        )

    def _code(self, name: str, levels: Levels) -> str:
        if levels.indicators:
            return self._folded(levels)
        code = level_code(self.stages, source_column(self.stages, name), levels)
        self.faults.append(equals(code, UNSURE))
        return self.stages.define(when(below(GAP, code), code), "l")

    def _folded(self, levels: Levels) -> str:
        """Turn one-hot columns into the code of their level, as `FoldIndicators` does."""
        flags = []
        for cell in (source_column(self.stages, name) for name in levels.indicators):
            word = self.stages.define(call("LOWER", trimmed(cell)), "t")
            is_text = self.stages.define(self.dialect.fill(self.dialect.is_text, cell))
            is_nan = all_of([equals(word, text("nan")), negated(is_text)])
            is_one = all_of([self.dialect.has(word, "^1[.]0+$"), negated(is_text)])
            is_yes = any_of([among(word, map(text, ("1", "1.0", "true", "yes", "y", "t"))), is_one])
            flags.append(self.stages.define(case([(any_of([is_null(word), is_nan]), None), (is_yes, 1)], 0)))
        n_set = self.stages.define(total(call("COALESCE", flag, 0) for flag in flags))
        branches = [
            (any_of([all_of(map(is_null, flags)), below(1, n_set)]), None),
            *((equals(flag, 1), code) for code, flag in enumerate(flags)),
        ]
        return self.stages.define(case(branches, len(flags) if len(levels) > len(flags) else None), "l")


def _transformed(raw: str, transform: Transform | None) -> Term:
    if transform is None:
        return raw
    if transform.cofactor is None:
        return call("LN", raw)
    # Spark's ASINH loses its digits below zero.
    return times(call("SIGN", raw), call("ASINH", over(call("ABS", raw), transform.cofactor)))
