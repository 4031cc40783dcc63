"""The first rows of a CSV file, and which of them holds the names."""

from __future__ import annotations

import csv
import re
from itertools import accumulate, chain
from statistics import mode

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskcluster.io.readers.numerals import are_numerals, trimmed
from daskcluster.io.readers.text import MAX_ROW_BYTES

SAMPLE_ROWS = 50
# Fewer rows than this cannot show that the first is unlike the rest.
_TELLING_ROWS = 10
_TELLING_COLUMNS = 32


class Sample:
    """The first rows that are not blank, as a grid of trimmed cells."""

    def __init__(self, lines: list[str], separator: str, escape: str | None) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
        parser = csv.reader(lines, delimiter=separator, escapechar=escape, skipinitialspace=separator != " ")
        offsets = [0, *accumulate(len(line.encode()) for line in lines)]
        parsed = [(row, offsets[parser.line_num]) for row in parser if "".join(row).strip()]
        self.separator, self.escape = separator, escape
        self.rows = [row for row, _ in parsed]
        self.ends = [end for _, end in parsed]
        self._lengths = np.array([len(row) for row in self.rows], np.int64)
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._cells = trimmed(pa.array(list(chain.from_iterable(self.rows)), pa.string()))
        self._numerals = are_numerals(self._cells).fill_null(False).to_numpy(zero_copy_only=False)
        self._words = self._cells.is_valid().to_numpy(zero_copy_only=False) & ~self._numerals

    @property
    def plausibility(self) -> tuple[bool, int]:
        """Whether there are numbers and the first row spans them, then the characters in those numbers."""
        length = pc.sum(pc.utf8_length(self._cells.filter(self._numerals))).as_py()
        if not length:
            return False, 0
        usual = mode(map(reach, self.rows))
        return len(self.rows[self.find_header()[0]]) >= usual, length

    def column(self, position: int, first_row: int) -> tuple[pa.Array, int]:
        """A column's cells from a row on, and the count of numbers among them."""
        places = self._places(position, first_row)
        return self._cells.take(places), int(self._numerals[places].sum())

    def _places(self, position: int, first_row: int) -> np.ndarray:
        return self._starts[first_row:][self._lengths[first_row:] > position] + position

    def find_header(self, header: bool | None = None, titled: bool = True) -> tuple[int, bool]:
        """The table's first row, and whether it holds names.

        Rows above it are a title only if they start with a word, stop short of the last column, and are
        followed by names alone. So a row of values is never skipped.
        """
        reaches = [reach(row) for row in self.rows[:SAMPLE_ROWS]]
        full = reaches.index(max(reaches))
        titled = titled and header is not False and not self._numerals[self._starts[:full]].any()
        if titled and full and (self.names_columns(full) or self.names_an_axis(full)):
            return full, True
        if header is not None:
            return 0, header
        words, numbers = self._above_numbers(0)
        named = words or (not numbers and (self._words[: self._lengths[0]].all() or len(self.rows) == 1))
        return 0, bool(named or self._has_numbered_columns() or self.names_an_axis(0))

    def names_columns(self, row: int) -> bool:
        """Whether a row has words above numeric columns, and no numbers."""
        words, numbers = self._above_numbers(row)
        return bool(words) and not numbers

    def names_an_axis(self, row: int) -> bool | None:
        """Whether a row's numbers are names, such as wavelengths or doses, or None if they may be.

        They must rise or fall throughout. The signs are a label beside them, even steps, whole numbers above
        fractions, and a place far outside the values below.
        """
        own = slice(self._starts[row], self._starts[row] + self._lengths[row])
        positions = np.flatnonzero(self._numerals[own])[:_TELLING_COLUMNS]
        rows = [cells for cells in self.rows[row : row + 200] if len(cells) == self._lengths[row]]
        if len(positions) < 2 or len(rows) < 2:
            return False
        texts = [cells[position].strip().replace(",", ".") for cells in rows for position in positions]
        values = pd.to_numeric(np.array(texts, object), errors="coerce").reshape(len(rows), -1).astype(float)
        values[np.isinf(values)] = np.nan
        first, below, steps = values[0], values[1:], np.diff(values[0])
        if not ((steps > 0).all() or (steps < 0).all()):
            return False
        many, labelled = len(below) >= _TELLING_ROWS, self._words[own].any()
        plain = np.array(["." not in text and text != "" for text in texts]).reshape(values.shape)
        whole = plain[0].all() and plain[1:].mean() <= 0.1
        low, high = np.fmin.reduce(below), np.fmax.reduce(below)
        outside = many and ((first < 2 * low - high) | (first > 2 * high - low)).all()
        even = len(steps) > 1 and np.allclose(steps, steps[0], atol=0)
        signs = sum(map(bool, (labelled, even, whole, outside)))
        if many and signs >= 3:
            return True
        return None if (whole or outside) and signs >= (2 if many else 3) else False

    def _above_numbers(self, row: int) -> tuple[int, int]:
        """A row's words that stand above numeric columns, and its numbers."""
        words = numbers = 0
        for position in range(self._lengths[row]):
            below, place = self._places(position, row + 1), self._starts[row] + position
            numbers += self._numerals[place]
            if self._words[place]:
                words += self._numerals[below].sum() >= max(1, self._words[below].sum())
        return int(words), int(numbers)

    def _has_numbered_columns(self) -> bool:
        """Names such as pandas' 0, 1, 2, or years: a run of whole numbers above rows that are unlike it."""
        first = [cell.strip() for cell in self.rows[0]]
        places = [position for position in range(len(first)) if self._numerals[position]]
        if not places or not all(re.fullmatch(r"[0-9]{1,4}", first[position]) for position in places):
            return False
        run = [int(first[position]) for position in places]
        if run != list(range(run[0], run[0] + len(run))) or (len(run) == 1 and run[0]):
            return False
        if not first[0] and not run[0]:
            return True
        below = self._cells.take(np.concatenate([self._places(position, 1) for position in places]))
        if len(run) > 1 and run[0] >= 1800:
            return not pc.any(pc.match_substring_regex(below, r"^(18|19|20)\d\d$")).as_py()
        return not run[0] and pc.any(pc.match_substring_regex(below, r"^[-+]?\d+$")).as_py() is False


def reach(row: list[str]) -> int:
    """The cells up to the last that is filled."""
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell.strip()), 0)
