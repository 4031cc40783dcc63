"""Numbers that are written as text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import PADDED, QUANTITIES, WRITTEN, Field, Kind
from daskcluster.io.options import ReadOptions
from daskcluster.model.levels import NULL_WORDS
from daskcluster.model.spelling import SPACES

_THOUSANDS = (",", ".", "'", "’", "_", *SPACES)
_DIGITS = rf"(?:\d{{1,3}}(?:[,.'’{SPACES}]\d{{2,3}})*[,.'’{SPACES}]\d{{3}}(?:[.,]\d+)?|\d+[.,]?\d*|[.,]\d+)"
#: What a person would call a number, in any country's spelling, and also as an amount or a percentage.
_NUMERAL = (
    rf"^[('’]?[-+−]?[$€£¥]? ?[-+−]?(?:{_DIGITS}(?:[eE][-+]?\d+)?|(?i:inf|infinity))"
    rf"[{SPACES}]?[%$€£¥]?[-)']?$"
)
_QUANTITY = rf"^[-+−]?{_DIGITS}[{SPACES}]?[\pL°][\pL/²³]{{0,5}}$"
# A bare 12A is likelier a seat than a current.
_SPACED_QUANTITY = rf"^[-+−]?{_DIGITS}(?:[{SPACES}][\pL°]|[\p{{Ll}}°]|\pL\pL)[\pL/²³]{{0,5}}$"
_PADDED = r"^0\d+$"
_GROUPED = r"^[-+]?(\d{1,3}|[1-9]\d{0,2}\.\d{3})$"
_TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0", "t": "1", "f": "0"}


def trimmed(cells: pa.Array) -> pa.Array:
    """Strip the spaces round cells, and make those null that spell a missing value."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(NULL_WORDS)), None, cells)


def are_numerals(cells: pa.Array) -> pa.Array:
    """Mark the trimmed cells that look like numbers, whether or not the options let them be read."""
    return pc.match_substring_regex(cells, _NUMERAL)


def text_field(name: str, cells: pa.Array, n_numerals: int) -> Field:
    """Classify a column of text from a sample of its trimmed cells."""
    present = len(cells) - cells.null_count
    # A mostly numeric column counts as numeric, so that its stray words are reported and not overlooked.
    if not present:
        kind, type_name = Kind.EMPTY, "no values"
    elif 2 * n_numerals >= present:
        kind, type_name = Kind.NUMBER, PADDED if _are_padded(cells) else "double"
    elif set(pc.utf8_lower(cells).drop_null().unique().to_pylist()) <= _TRUTHS.keys():
        kind, type_name = Kind.BOOLEAN, "bool"
    elif pc.mean(pc.match_substring_regex(cells, _QUANTITY)).as_py() >= 0.5:
        kind, type_name = Kind.OTHER, QUANTITIES
    else:
        kind, type_name = Kind.OTHER, "text"
    return Field(name, kind, type_name, kept_type=pa.string())


def _are_padded(cells: pa.Array) -> bool:
    padded = pc.any(pc.match_substring_regex(cells, _PADDED)).as_py()
    return padded and pc.all(pc.utf8_is_alnum(cells)).as_py()


def are_measurements(cells: pa.Array) -> pa.Array:
    """Mark the cells that look like fractions, amounts or numbers with units, and not words or codes."""
    amounts = pc.and_not(are_numerals(cells), pc.utf8_is_digit(cells))
    return pc.or_(amounts, pc.match_substring_regex(cells, _SPACED_QUANTITY))


def truth_values(cells: pa.Array) -> pa.Array:
    """Spell true as 1 and false as 0, and leave other cells as they are."""
    found = pc.index_in(pc.utf8_lower(trimmed(cells)), pa.array(list(_TRUTHS)))
    return pc.coalesce(pa.array(list(_TRUTHS.values())).take(found), cells)


@dataclass(frozen=True)
class Marks:
    """The decimal and thousands marks of a file."""

    decimal: str = "."
    thousands: str | None = None

    @classmethod
    def of(cls, options: ReadOptions) -> Marks:
        if options.decimal not in (None, ".", ","):
            raise DaskclusterError(f"`decimal` is {options.decimal!r}. It must be '.' or ','.")
        if options.thousands not in (None, *_THOUSANDS):
            raise DaskclusterError(
                f"`thousands` is {options.thousands!r}. It must be a comma, a point, an apostrophe, "
                "an underscore or a space."
            )
        decimal = options.decimal or ("," if options.thousands == "." else ".")
        if decimal == options.thousands:
            raise DaskclusterError(f"`decimal` and `thousands` are both {decimal!r}. Change one of them.")
        return cls(decimal, options.thousands)

    @property
    def pattern(self) -> str:
        """The regular expression of a number under these marks, with an ASCII sign."""
        whole, point, mark = r"\d+", re.escape(self.decimal), self._grouping
        if self.thousands:
            # Groups are checked, so that 1.5 is never read as 15. Indian numbers have groups of two.
            whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{mark}\d{{2,3}})*{mark}\d{{3}})"
        return rf"^[-+]?(?:(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity|nan))$"

    @property
    def _grouping(self) -> str:
        return f"[{SPACES if self.thousands in SPACES else self.thousands}]" if self.thousands else ""

    def reads(self, cells: pa.Array) -> bool:
        """Return whether every cell is a number or missing under these marks."""
        try:
            self.to_numbers(cells, "", "")
        except DaskclusterError:
            return False
        return True

    def to_numbers(self, cells: pa.Array, column: str, origin: str) -> pa.Array:
        """Convert text to float64, or name the first cell that is no number under these marks."""
        cells = trimmed(cells)
        text = pc.replace_substring(cells, "−", "-")
        strays = cells.filter(pc.invert(pc.match_substring_regex(text, self.pattern)))
        if len(strays):
            raise self._refusal(strays[0].as_py(), column, origin)
        if self.thousands:
            text = pc.replace_substring_regex(text, self._grouping, "")
        return pc.replace_substring(text, self.decimal, ".").cast(pa.float64())

    def _refusal(self, value: str, column: str, origin: str) -> DaskclusterError:
        remedy = (
            "Correct the cell, give it in `na_values`, name the column in `categorical`, or `exclude` it."
        )
        if re.fullmatch(rf"[-+−]?{_DIGITS}([eE][-+]?\d+)?", value, re.ASCII):
            remedy = (
                f"Set `decimal` (now {self.decimal!r}) and `thousands` (now {self.thousands!r}) to the "
                "file's marks: 1.234,5 needs decimal=',' and thousands='.', and 1,234.5 needs thousands=','."
            )
        return DaskclusterError(f"Column {column!r} of {origin} holds {value[:80]!r}, not a number. {remedy}")


def with_written_numbers(
    fields: Iterable[Field], columns: Mapping[str, pa.Array], marks: Marks
) -> tuple[Field, ...]:
    """Mark the numeric fields of which some cell in `columns` is no plain number under the marks."""
    if not columns or marks.reads(pa.chunked_array(list(columns.values()), pa.string())):
        return tuple(fields)
    written = {name for name, cells in columns.items() if not marks.reads(cells)}
    return tuple(
        replace(field, type_name=WRITTEN) if field.name in written and field.kind is Kind.NUMBER else field
        for field in fields
    )


def refuse_doubts(doubts: Mapping[str, str], columns: Iterable[str], origin: str) -> None:
    """Raise an error if one of the columns is among those whose point may mark thousands."""
    for name in columns:
        if name in doubts:
            raise DaskclusterError(
                f"Column {name!r} of {origin} holds {doubts[name]!r}, and other values suggest that its "
                "point marks thousands. Set thousands='.' if so, or else decimal='.'."
            )


def doubtful_points(columns: Mapping[str, pa.Array], options: ReadOptions) -> dict[str, str]:
    """Return the numeric columns whose point may mark thousands, each with a value that shows it.

    All of such a column's points are followed by three digits, and either the file has a decimal comma, or
    one of these columns mixes values like 987 and 1.250, as a program that writes decimals would not.
    """

    def having(cells: pa.Array, pattern: str) -> pa.Array:
        return cells.filter(pc.match_substring_regex(cells, pattern))

    if options.decimal or options.thousands:
        return {}
    doubts, mixed = {}, False
    for name, cells in columns.items():
        present = cells.drop_null()
        if not len(present) or not re.match(_GROUPED, present[0].as_py()):
            continue
        if len(having(present, _GROUPED)) == len(present) and len(pointed := having(present, r"\.")):
            doubts[name] = pointed[0].as_py()
            # Beside a needless last zero any whole number is a sign, and otherwise one in the hundreds.
            whole = r"^[-+]?[1-9]\d*$" if len(having(pointed, "0$")) else r"^[-+]?[1-9]\d\d$"
            mixed = mixed or len(having(present, whole)) > 0
    foreign = r"^[-+]?([\d.]+,(\d\d?|\d{4,})|\d+\.\d{3}(,\d+|(\.\d{3})+))$"
    return doubts if doubts and (mixed or any(len(having(c, foreign)) for c in columns.values())) else {}


def column_signs(
    cells: pa.Array, lengths: Sequence[int], marks: Marks, marked: bool, numbered: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return all that decides the fields of many small tables at once, and which have doubtful marks.

    Tables with equal signs get equal fields from `text_field` and `with_written_numbers`. One that is not
    doubtful has no `doubtful_points`, and its numbers say nothing against the marks.

    Args:
        cells: The tables' trimmed cells, row after row.
        lengths: The number of rows of each table.
        marks: Those under which the tables are read.
        marked: Whether the caller or a model states marks.
        numbered: (columns,) whether a column's name is a number, so that whole values make it look like one.
    """
    starts, width = np.cumsum([0, *lengths[:-1]]), len(numbered)

    def count(flags: pa.Array) -> np.ndarray:
        return np.add.reduceat(np.asarray(flags.fill_null(False)).reshape(-1, width), starts, dtype=np.intp)

    def matching(pattern: str) -> np.ndarray:
        return count(pc.match_substring_regex(cells, pattern))

    present, digits = count(cells.is_valid()), count(pc.utf8_is_digit(cells))
    numeric = (present > 0) & (2 * count(are_numerals(cells)) >= present)
    words = (present > 0) & ~numeric
    written = numeric & (
        count(pc.match_substring_regex(pc.replace_substring(cells, "−", "-"), marks.pattern)) < present
    )
    signs = [numeric, words, written, numbered & (digits > 0)]
    signs.append(numeric & (matching(_PADDED) > 0) & (count(pc.utf8_is_alnum(cells)) == present))
    if words.any():
        signs.append(words & (count(pc.is_in(pc.utf8_lower(cells), pa.array(list(_TRUTHS)))) == present))
        signs.append(words & (2 * matching(_QUANTITY) >= present))
    # Only a mark before three digits can mean two things.
    twofold = numeric & (matching(r"^[-+−]?[1-9]\d{0,2}[.,]\d{3}$") > 0)
    if marked:
        doubtful = (twofold | written).any(axis=1)
    elif (doubtful := twofold.any(axis=1)).any():
        grouped = twofold & (matching(_GROUPED) == present)
        mixed = grouped & (matching(r"^[-+]?[1-9]\d*$") > 0)
        doubtful = mixed.any(axis=1) | (grouped.any(axis=1) & written.any(axis=1))
    # A lone column of words may be undivided rows.
    return np.hstack(signs), doubtful | (words[:, 0] & (width == 1))
