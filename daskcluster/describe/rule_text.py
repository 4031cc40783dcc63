"""Writing a rule so that `DataFrame.query` finds the same rows in the user's own table."""

from __future__ import annotations

import keyword
import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskcluster.describe.conditions import Bound, Cells, Condition, Conjunction, Membership
from daskcluster.io.columns import TEXTS
from daskcluster.io.source import Batch, Source
from daskcluster.model.levels import Level, Levels, as_level, guessed_number, is_yes, level_key
from daskcluster.model.schema import Schema
from daskcluster.model.spelling import DURATION, Spelling

_PLAIN_NAME = re.compile(r"(?![iI]nf$)[A-Za-z][A-Za-z0-9_ ./()%-]*")
_AS_TEXT = ".astype('str')"


@dataclass(frozen=True)
class Written:
    """How a table writes the levels of one column. The model's own have been trimmed and converted."""

    codes: Mapping[Any, int] = field(default_factory=dict)  #: of each cell that was seen
    as_text: bool = False  #: whether the cells have no literal, as dates have none, and were made text

    def merge(self, other: Written) -> Written:
        return Written({**self.codes, **other.codes}, self.as_text or other.as_text)


def level_columns(schema: Schema) -> dict[str, Levels | None]:
    """Return the input's columns of levels, in the order of their cells. A one-hot column has no `Levels`."""
    return {
        name: None if levels.indicators else levels
        for title, levels in schema.categorical.items()
        for name in levels.indicators or [title]
    }


def code_of(cell: Level | None, levels: Levels | None) -> float:
    """Return a cell's code. That of a one-hot column is whether it is set."""
    if levels is None:
        return math.nan if cell is None else is_yes(cell)
    return levels.code(cell)


def written_levels(schema: Schema, batch: Batch) -> dict[str, Written]:
    """Return how a batch writes the levels of each column."""
    found = {}
    for name, levels in level_columns(schema).items():
        assert batch.kept is not None
        found[name] = Written()
        for chunk in batch.kept[name].chunks:
            found[name] = found[name].merge(_written(chunk, levels))
    return found


def _written(cells: pa.Array, levels: Levels | None) -> Written:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary
    kind, stored = cells.type, cells.storage if isinstance(cells, pa.ExtensionArray) else cells
    exact = kind in (*TEXTS, pa.bool_(), pa.float64(), pa.null()) or pa.types.is_integer(kind)
    if exact:
        values = literals = cells.unique().to_pylist()
    else:
        texts = pa.table({"cells": cells}).to_pandas()["cells"]
        if isinstance(kind, pa.ExtensionType) and hasattr(kind, "to_pandas_dtype"):
            texts = pd.Series(pa.chunked_array([cells]).to_pandas())
        texts = texts.dropna().astype(str).drop_duplicates()
        values, literals = stored.take(texts.index.to_numpy()).to_pylist(), texts.tolist()
        if pa.types.is_floating(kind):
            values, exact = list(map(float, literals)), all(value % 1 == 0 for value in values)
            literals = values if exact else literals
    most = len(levels.values) if levels else 2
    codes = (code_of(as_level(value), levels) for value in values)
    seen = {cell: int(code) for cell, code in zip(literals, codes, strict=True) if code < most}
    return Written(
        {cell: code for cell, code in seen.items() if cell is not None and cell == cell}, not exact
    )


@dataclass(frozen=True)
class _Column:
    expression: str  #: gives the column's numbers or levels in a query
    gap_codes: tuple[float, ...] = ()  #: the numbers that mean a missing value
    literals: Mapping[int, list[Any]] | None = None  #: the spellings of each level that can be named
    has_blanks: bool = False  #: whether its empty cells are a level


class RuleWriter:
    """Writes conditions on the cells of a schema in the terms of one input."""

    def __init__(self, schema: Schema, source: Source, written: Mapping[str, Written], cells: Cells) -> None:
        elements = {
            f"{vector.name}[{index}]": (vector.name, f".str.get({index})")
            for vector in source.vectors
            for index in vector.elements
        }
        levels = level_columns(schema)
        names = [*schema.numeric, *levels]
        # pandas makes the same variable of two quoted names that differ only in spaces and underscores.
        variables = Counter(name.replace(" ", "_") for name in names if not name.isidentifier())
        self._cells, self._columns = cells, {}
        for place, name in enumerate(names):
            column, element = elements.get(name, (name, ""))
            if (quoted := _quoted(column)) is None or (
                quoted != name and variables[name.replace(" ", "_")] > 1
            ):
                continue
            if name in levels:
                self._columns[place] = _of_levels(quoted, levels[name], written.get(name, Written()), source)
            else:
                codes, spelling = schema.na_values.get(place, ()), source.spellings.get(name)
                self._columns[place] = _of_numbers(quoted + element, codes, spelling, cells[place])

    @property
    def usable(self) -> dict[int, Any]:
        """The columns that a query can refer to, each with the codes that it can name if it has levels."""
        return {place: column.literals for place, column in self._columns.items()}

    def text(self, rule: Conjunction) -> str:
        """Return the query, in which the two bounds of a range are written as one."""
        by_column: dict[int, list[Condition]] = {}
        for condition in rule:
            by_column.setdefault(condition.column, []).append(condition)
        parts = []
        for conditions in by_column.values():
            bounds = [item for item in conditions if isinstance(item, Bound)]
            if len(bounds) == 2 and bounds[0].above != bounds[1].above and (both := self._range(*bounds)):
                parts.append(both)
            else:
                parts += [self._bound(c) if isinstance(c, Bound) else self._membership(c) for c in conditions]
        return " and ".join(parts)

    def _range(self, one: Bound, other: Bound) -> str | None:
        (low, high), column = (one, other) if one.above else (other, one), self._columns[one.column]
        if column.gap_codes and ((one.takes_gaps and other.takes_gaps) or self._codes_within(low, high)):
            return None
        text = f"{_literal(low.threshold)} {_sign(low).replace('>', '<')} {column.expression}"
        text += f" {_sign(high)} {_literal(high.threshold)}"
        if low.threshold == high.threshold:
            text = f"{column.expression} == {_literal(low.threshold)}"
        return f"({text} or {column.expression}.isna())" if one.takes_gaps and other.takes_gaps else text

    def _codes_within(self, *bounds: Bound) -> list[float]:
        """Return the missing-value codes that a query would take for numbers within these bounds."""
        codes = np.array(self._columns[bounds[0].column].gap_codes)
        return codes[np.all([bound._replace(column=0).holds([codes]) for bound in bounds], axis=0)].tolist()

    def _bound(self, bound: Bound) -> str:
        column, values = self._columns[bound.column], self._cells[bound.column]
        name, within = column.expression, self._codes_within(bound) if column.gap_codes else []
        text = f"{name} {_sign(bound)} {_literal(bound.threshold)}"
        if bound.takes_gaps:
            beyond = [code for code in column.gap_codes if code not in within]
            return f"({text} or {name}.isna(){f' or {_among(name, beyond)}' if beyond else ''})"
        if not within:
            is_zero = bound.threshold == 0 and not bound.strict and not bound.above and not (values < 0).any()
            return f"{name} == 0" if is_zero and 0 not in column.gap_codes else text
        nearest = min(within) if bound.above else max(within)
        if (values > nearest if bound.above else values < nearest).any():
            return f"{_literal(within[0] if len(within) == 1 else within)} != {text}"
        ends = bound, Bound(bound.column, nearest, not bound.above, True, False)
        return self._range(*ends) or text

    def _membership(self, condition: Membership) -> str:
        column = self._columns[condition.column]
        assert column.literals is not None
        literals = [literal for code in condition.codes for literal in column.literals[code]]
        complete = not (column.has_blanks or np.isnan(self._cells[condition.column]).any())
        return _among(column.expression, literals, condition.negated, complete)


def _sign(bound: Bound) -> str:
    return "<>"[bound.above] + "=" * (not bound.strict)


def _among(name: str, values: list[Any], negated: bool = False, complete: bool = False) -> str:
    # In a nullable column a gap differs from no number, but it is outside every list.
    if len(values) == 1 and (not negated or complete or isinstance(values[0], str)):
        return f"{name} {'!=' if negated else '=='} {_literal(values[0])}"
    return f"{name} {'not in' if negated else 'in'} {_literal(values)}"


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, str):
        # pandas looks for backticks before it parses, and misjudges a quote that follows a backslash.
        return repr(value).replace("\\\\", r"\x5c").replace("`", r"\x60")
    return repr(int(value) if isinstance(value, float) and value % 1 == 0 and abs(value) < 1e15 else value)


@lru_cache(maxsize=4096)
def _quoted(name: str) -> str | None:
    """Return what a query calls a column, or None if pandas has no way to."""
    bare = name.isidentifier() and not keyword.iskeyword(name)
    quoted = name if bare else "`" + name.replace("`", "``") + "`"
    if _PLAIN_NAME.fullmatch(name):
        return quoted
    try:
        found = pd.DataFrame({name: [0, 1]}).query(f"{quoted} == 1")
    except Exception:  # The tokenizer, the parser and the resolver each have errors of their own.
        return None
    return quoted if len(found) == 1 and name.isprintable() else None


def _of_levels(name: str, levels: Levels | None, written: Written, source: Source) -> _Column:
    codes = dict(written.codes)
    if levels and not written.as_text:
        # A level that was not seen is taken to be written as the model has it.
        seen, is_text = set(codes.values()), any(isinstance(cell, str) for cell in codes)
        unseen = ((value, code) for code, value in enumerate(levels.values) if code not in seen)
        codes |= {str(value) if is_text else value: code for value, code in unseen}
    if levels and levels.blank is not None:
        codes = {cell: code for cell, code in codes.items() if levels.values[code] != levels.blank}
    texts = [cell for cell in codes if isinstance(cell, str)]
    typed = {cell: level_key(guessed_number(cell.strip())) for cell in texts}
    n_typed = sum(not isinstance(value, str) for value in typed.values())
    if source.style is not None and n_typed == len(texts):
        # pandas reads such a column of a text file as numbers or booleans.
        codes = {typed.get(cell, cell): code for cell, code in codes.items()}
    else:
        # A column of Python objects may hold numbers among its words, which were all read as text.
        name += _AS_TEXT * (written.as_text or (not source.files and 0 < n_typed < len(texts)))
        if any(text != text.strip() for text in texts):
            name, codes = f"{name}.str.strip()", {str(cell).strip(): code for cell, code in codes.items()}
    literals: dict[int, list[Any]] = {}
    for cell in sorted(codes, key=str):
        literals.setdefault(codes[cell], []).append(cell)
    return _Column(name, literals=literals, has_blanks=levels is not None and levels.blank is not None)


def _of_numbers(name: str, gaps: tuple[Level, ...], spelling: Spelling | None, values: np.ndarray) -> _Column:
    parsed = (
        (spelling or Spelling()).parse(code) if isinstance(code, str) else code for code in gaps if code != ""
    )
    codes = tuple(dict.fromkeys(float(code) for code in parsed if code is not None and math.isfinite(code)))
    if spelling is None:
        return _Column(name, codes)
    if spelling.unit == DURATION:
        words = [word for word in gaps if isinstance(word, str)]
        name += f".mask({name}.isin({_literal(words)}))" if words else ""
        return _Column(f"{name}.astype('timedelta64[ns]').dt.total_seconds()", codes)
    return _Column(name + _parsing(spelling, values), codes)


def _parsing(spelling: Spelling, values: np.ndarray) -> str:
    """Return the calls that turn a column's text into numbers, less those that its values have no need of."""
    marks = {".": ",", ",": ".", None: ""}[spelling.decimal]
    clutter = f"[{spelling.unit}{marks}+)'’ \u00a0\u202f\u2009]"
    # The user's reader may have made numbers of a column without a unit, and they print with a point.
    calls = _AS_TEXT if spelling.decimal == "." and not spelling.unit else ""
    calls += f".str.replace({_literal(clutter)}, '', regex=True)"
    if spelling.decimal == ",":
        calls += ".str.replace(',', '.')"
    if spelling.unit and (values == 0).any():
        calls += ".replace('-', '0')"
    if (values < 0).any():
        calls += r".str.replace('^[(−](.+)|(.+)-$', '-\x5c1\x5c2', regex=True)"
    return calls + ".str.extract('^(-?[.]?[0-9][-0-9.eE]*)$', expand=False).astype('float')"
