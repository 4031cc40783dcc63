"""Finding the text columns that spell numbers, in a table of any format, and reading them as numbers."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import SAMPLED_ROWS, TEXTS, WRITTEN, Field, Kind, Request, Scan
from daskcluster.model.levels import NULL_WORDS
from daskcluster.model.spelling import (
    DURATION,
    DURATION_PATTERN,
    NEGATIVE_PATTERN,
    SECONDS_IN,
    UNITS,
    Spelling,
    around_number,
)

#: Amounts in these currencies are written with a decimal point wherever they are used.
_POINT_CURRENCIES = ("$", "US$", "£", "¥", "₹", "USD", "GBP")
_MOST_FAULTS_TOLD = 20
_STRAY_REMEDY = "Correct such a cell, or give it in `na_values` if it means a gap."


@dataclass(frozen=True)
class _Cells:
    """The distinct, trimmed texts at the start of a column, less those that mean a gap."""

    texts: list[str]

    @property
    def units(self) -> list[str]:
        if any("day" in text for text in self.texts) and all(
            re.match(DURATION_PATTERN, t) for t in self.texts
        ):
            return [DURATION]
        found = (re.search(around_number(f"(?:{UNITS})"), text) for text in self.texts)
        return list(dict.fromkeys(re.findall(UNITS, match[0])[0] for match in found if match))

    def stray(self, decimals: Iterable[str]) -> str | None:
        """Return a text that is no number in any of the column's units, under any of the decimal marks."""
        spellings = [Spelling(decimal, unit) for decimal in decimals for unit in self.units or [""]]
        return next((t for t in self.texts if all(item.parse(t) is None for item in spellings)), None)

    def possible_decimals(self) -> list[str]:
        return [decimal for decimal in ".," if self.stray(decimal) is None]


def find_spellings(
    fields: Sequence[Field], numbers_only: bool, request: Request, scan: Scan, origin: str
) -> dict[str, Spelling]:
    """Return the spelling of each of `fields` whose text is to be read as numbers.

    A column that its format types as text must be numbers throughout, and bare digits there are labels,
    unless the caller has named it and takes `numbers_only`. One error names every column at fault.
    """
    fields = [field for field in fields if _may_spell_numbers(field, request)]
    heads = _heads([field.name for field in fields], request, scan)
    columns = {}
    for field in fields:
        cells, numeric = heads[field.name], field.kind is Kind.NUMBER
        marked = numbers_only or field.name in request.spellings or not all(map(str.isdigit, cells.texts))
        # A text file's column of digits counts as text only because of the words that mean a gap.
        if numeric or (cells.texts and (marked or request.gap_words(field.name)) and not _has_words(cells)):
            columns[field.name] = cells
    shown = {tuple(cells.possible_decimals()) for cells in columns.values()} & {(".",), (",",)}
    elsewhere = shown.pop()[0] if len(shown) == 1 else None
    found = {name: _spelling(cells, name, request, elsewhere) for name, cells in columns.items()}
    if faults := [
        f"Column {name!r} of {origin} {item}" for name, item in found.items() if isinstance(item, str)
    ]:
        rest = len(faults) - _MOST_FAULTS_TOLD
        raise DaskclusterError(
            " ".join(faults[:_MOST_FAULTS_TOLD] + [f"{rest:,} more columns have such faults."] * (rest > 0))
            + " To go on without that, name the column in `categorical`, or `exclude` it."
        )
    return {name: item for name, item in found.items() if isinstance(item, Spelling)}


def as_numbers(field: Field) -> Field:
    return replace(field, kind=Kind.NUMBER, type_name=WRITTEN)


def _may_spell_numbers(field: Field, request: Request) -> bool:
    if field.role or field.kept_type not in TEXTS:
        return False
    if field.kind is Kind.NUMBER:
        # A text file's reader takes plain numbers itself, and far faster.
        return (
            field.type_name == WRITTEN
            or field.name in request.spellings
            or bool(request.gap_words(field.name))
        )
    return field.kind is Kind.OTHER


def _has_words(cells: _Cells) -> bool:
    """Return whether some text is no number. Most columns of words show that in their first cell."""
    return _Cells(cells.texts[:1]).stray(".,") is not None or cells.stray(".,") is not None


def _heads(names: list[str], request: Request, scan: Scan) -> dict[str, _Cells]:
    texts: dict[str, list[str]] = {name: [] for name in names}
    n_rows = 0
    for table in scan(names) if names else ():
        for name in names:
            if (cells := table[name][:SAMPLED_ROWS]).type in TEXTS:
                texts[name] += _without_gaps(cells, request.gap_words(name)).drop_null().unique().to_pylist()
        # Reading a part can be costly, and most columns of text show at once that they hold words.
        settled = all(_has_words(_Cells(found[:1])) for found in texts.values())
        if (n_rows := n_rows + len(table)) >= SAMPLED_ROWS or settled:
            break
    return {name: _Cells(list(dict.fromkeys(found))) for name, found in texts.items()}


def _spelling(cells: _Cells, name: str, request: Request, elsewhere: str | None) -> Spelling | str:
    """Return a column's spelling, or else its fault and the remedy, as the rest of a sentence."""
    units, fitted = cells.units, request.spellings.get(name)
    if len(units) > 1:
        return f"mixes the units {' and '.join(units)}. Convert it to one of them."
    unit = units[0] if units else ""
    if unit and fitted and fitted.unit not in ("", unit):
        return f"is in {unit}, and the model was fitted to {fitted.unit}. Convert it."
    if (stray := cells.stray(request.decimal or ".,")) is not None:
        remedy = "Set `decimal` to its mark." if cells.stray(".,") is None else _STRAY_REMEDY
        return f"holds {stray[:80]!r}, not a number. {remedy}"
    bare = [text for text in cells.texts if unit == "%" and unit not in text and text.strip("0.,")]
    if bare:
        return f"has percentages beside {bare[0]!r}, which may be a share. Write all of them in one way."
    if not (decimals := [request.decimal] if request.decimal else cells.possible_decimals()):
        return (
            f"has both {cells.stray(',')!r} and {cells.stray('.')!r}, so no decimal mark suits all its "
            "values. Write all of them in one way."
        )
    if len(decimals) == 1:
        return Spelling(decimals[0], unit)
    if fitted and fitted.unit == unit and fitted.decimal:
        return fitted
    return _by_custom(cells, unit, elsewhere)


def _by_custom(cells: _Cells, unit: str, elsewhere: str | None) -> Spelling | str:
    """Decide the decimal mark of a column in which any mark comes once, and before three digits."""
    if elsewhere or unit in (DURATION, *_POINT_CURRENCIES):
        return Spelling("." if unit in _POINT_CURRENCIES else elsewhere or ".", unit)
    marked, money = [text for text in cells.texts if re.search("[.,]", text)], unit not in ("", "%")
    if not marked:
        return Spelling(None if money else ".", unit)
    # Whoever writes three decimals writes them throughout, so 950 beside 1,200 shows a thousands mark.
    has_hundreds = any(re.fullmatch(r"[^0-9.,]*[0-9]{3}[^0-9.,]*", text) for text in cells.texts)
    if has_hundreds if "," in marked[0] else not (money or has_hundreds):
        return Spelling(".", unit)
    return (
        f"holds {marked[0]!r}, whose mark may stand for thousands or for decimals. Set `decimal`, or "
        "`thousands`, to say which."
    )


def _without_gaps(cells: pa.ChunkedArray, words: Collection[str]) -> pa.ChunkedArray:
    cells = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
    return pc.if_else(pc.is_in(cells, pa.array([*NULL_WORDS, *words], pa.large_string())), None, cells)


def parse_column(
    cells: pa.ChunkedArray, spelling: Spelling, words: Collection[str], name: str, origin: str
) -> np.ndarray:
    """Return what `Spelling.parse` makes of each cell, with NaN for a gap. `words` also mean a gap."""
    text = cells = _without_gaps(cells, words)
    if spelling.unit:
        text = pc.replace_substring_regex(text, spelling.zero_pattern, "0")
        text = pc.replace_substring_regex(text, spelling.unit_pattern, r"\1\2")
    timed = spelling.unit == DURATION and pc.any(pc.match_substring_regex(cells, "day|:")).as_py()
    valid = pc.match_substring_regex(text, DURATION_PATTERN if timed else spelling.number_pattern)
    if len(strays := cells.filter(pc.invert(valid))):
        style = f"in {spelling.unit}" if spelling.unit else "without a unit"
        raise DaskclusterError(
            f"Column {name!r} of {origin} holds {strays[0].as_py()[:80]!r}, not a number as its first rows "
            f"write them: {style}, and with decimal={spelling.decimal!r}. {_STRAY_REMEDY} Set `decimal` if "
            "that mark is wrong."
        )
    if timed:
        return _seconds(pc.extract_regex(cells, DURATION_PATTERN))
    sizes = pc.replace_substring(pc.replace_substring_regex(text, spelling.clutter_pattern, ""), ",", ".")
    negative = np.asarray(pc.match_substring_regex(text, NEGATIVE_PATTERN).fill_null(False))
    return np.where(negative, -1, 1) * np.asarray(sizes.cast(pa.float64()), np.float64)


def _seconds(parts: pa.ChunkedArray) -> np.ndarray:
    total = np.zeros(len(parts))
    for part, seconds in SECONDS_IN.items():
        text = pc.struct_field(parts, part)
        total += seconds * np.asarray(
            pc.if_else(pc.equal(text, ""), "0", text).cast(pa.float64()), np.float64
        )
    return total
