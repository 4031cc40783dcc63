"""The levels of a categorical column: counting them in bounded memory, and coding cells by them."""

import datetime
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from daskcluster.features.identifiers import PERSONAL, identifies_people
from daskcluster.io.columns import NO_VALUES, TIMES
from daskcluster.io.readers.numerals import are_measurements
from daskcluster.io.source import Batch

#: A column with more levels has its rare ones pooled into the last.
MAX_LEVELS = 1000
#: What the pooled level is called.
OTHER = "(other)"
#: Why a column whose levels hardly repeat is left out.
IDS = "ids or free text"
#: Why one of numbers with units, or with words among them, is.
MEASUREMENTS = "measurements written as text"
#: Counts are exact up to this many levels.
_CAPACITY = 20_000

#: So few levels are labels, whatever they look like.
_FEW = 20
#: Among more levels than this, two thirds that occur only once mark a column of ids.
_MANY = 100
_TRUTHS = {"true": True, "false": False}
_ANSWERS = _TRUTHS | {"yes": True, "no": False, "y": True, "n": False, "t": True, "f": False}
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,39})(\.0)?")
_NUMBER = re.compile(r"[-+]?[0-9]{1,40}(\.[0-9]*)?(e[-+][0-9]+)?")
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d|\d\d?[- ][A-Za-z]{3}[- ]\d{2,4})"
    r"([T ].*)?|\d\d?:\d\d:\d\d\S*"
)

Level = str | int | float | bool


def distinct(batch: Batch, name: str, known: Collection[Level] = ()) -> tuple[list[Level | None], np.ndarray]:
    """A column's values, None for a missing one, and each cell's place among them.

    A word by which the format spells a null is one, unless it is a `known` level.
    """
    assert batch.kept is not None
    nulls = {"", *(word for word in batch.null_words if word not in known)}
    values: list[Level | None] = [None]
    places = [np.zeros(0, np.int64)]
    column = batch.kept[name]
    # Dictionaries that hold a null cannot be joined.
    for cells in column.chunks if pa.types.is_dictionary(column.type) else [column.combine_chunks()]:
        cells = cells.storage if isinstance(cells, pa.ExtensionArray) else cells
        cells = cells.cast(pa.float32()) if pa.types.is_float16(cells.type) else cells
        if pa.types.is_nested(cells.type):
            cells = pa.array([cell if cell is None else str(cell) for cell in cells.to_pylist()], pa.string())
        coded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
        used, own = _used(coded)
        places.append(np.where(own < 0, 0, own + len(values)))
        values += [None if level in nulls else level for level in map(_level, used)]
    return values, np.concatenate(places)


def _used(coded: pa.DictionaryArray) -> tuple[list[Any], np.ndarray]:
    """The dictionary's values, and each cell's place among them or -1."""
    values, places = coded.dictionary, coded.indices.cast(pa.int64())
    if len(values) > len(places) and not pa.types.is_string_view(values.type):
        # A slice of a column carries the dictionary of the whole.
        narrow = places.dictionary_encode()
        values, places = values.take(narrow.dictionary), narrow.indices.cast(pa.int64())
    if pa.types.is_float32(values.type):
        # The code 0.1 must not become 0.10000000149.
        values = values.cast(pa.string()).cast(pa.float64())
    return values.to_pylist(), places.fill_null(-1).to_numpy()


def _level(value: Any) -> Level | None:
    """A value in JSON's types. A gap turns integer codes into floats, which must give the same levels."""
    match value:
        case str():
            return value.strip()
        case None | int():
            return value
        case float() | Decimal() if math.isfinite(value):
            return int(value) if value == int(value) else float(value)
        case float() if math.isnan(value):
            return None
        case bytes():
            return value.decode(errors="backslashreplace").strip()
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
        case {"left": left, "right": right}:
            return f"({left}, {right}]"
    return str(value)


def _key(level: Level) -> Level:
    """What a level is in every format. Text is a number or a boolean only as programs print one."""
    if not isinstance(level, str):
        return level
    if whole := _WHOLE.fullmatch(level):
        return int(whole[1])
    if _NUMBER.fullmatch(level) and repr(float(level)) == level:
        return float(level)
    return _TRUTHS.get(level.lower(), unicodedata.normalize("NFC", level))


def _loose_key(level: Level, answers: bool) -> Level:
    """Return a level without its case and spacing. In a column of `answers`, yes and no are booleans."""
    if not isinstance(key := _key(level), str):
        return int(key) if isinstance(key, bool) else key
    text = " ".join(unicodedata.normalize("NFKC", key).casefold().split())
    return int(_ANSWERS[text]) if answers and text in _ANSWERS else text


def _number(text: str) -> Level:
    """What a reader that guesses types makes of text, such as 7 of 007."""
    return text if not _NUMBER.fullmatch(text) else int(text) if text.isdigit() else float(text)


@dataclass(frozen=True)
class Levels:
    """A cell's code is the place of its value."""

    values: tuple[Level, ...]
    pooled: bool = False  #: whether one more level, after these, takes every other value

    def __len__(self) -> int:
        return len(self.values) + self.pooled

    @property
    def labels(self) -> list[Level]:
        """Of each code."""
        return [*self.values, *[OTHER] * self.pooled]

    def codes(self, batch: Batch, name: str) -> np.ndarray:
        """NaN for a missing cell, and for an unknown level unless rare ones are pooled."""
        values, places = distinct(batch, name, self._codes)
        return np.array(list(map(self.code, values)), np.float64)[places]

    def code(self, value: Level | None) -> float:
        """Return the code of the level that a value is, or else of the only one that it may be a spelling of.

        So LOW matches Low, and yes matches True. Where only one side has text, 007 also matches 7, as the
        other's reader may have made it so.
        """
        if value is None:
            return math.nan
        if (code := self._codes.get(_key(value))) is None:
            code = self._typed.get(_number(value)) if isinstance(value, str) else self._spelt.get(value)
        if code is None:
            code = self._loose.get(_loose_key(value, self._are_answers))
        return code if code is not None else len(self.values) if self.pooled else math.nan

    @cached_property
    def _codes(self) -> dict[Level, int]:
        return {_key(value): code for code, value in enumerate(self.values)}

    @property
    def keys(self) -> list[Level]:
        """Return each code's label in a form that its other spellings share."""
        loose = {code: key for key, code in self._loose.items()}
        return [loose.get(code, label) for code, label in enumerate(self.labels)]

    @cached_property
    def _are_answers(self) -> bool:
        return all(_loose_key(value, answers=True) in (0, 1) for value in self.values)

    @cached_property
    def _loose(self) -> dict[Level, int]:
        return _unambiguous([_loose_key(value, self._are_answers) for value in self.values])

    @cached_property
    def _typed(self) -> dict[Level, int]:
        return {value: code for code, value in enumerate(self.values) if not isinstance(value, str)}

    @cached_property
    def _spelt(self) -> dict[Level, int]:
        """The code of the text that spells each number, where only one does."""
        return _unambiguous([_number(value) if isinstance(value, str) else value for value in self.values])


def _unambiguous(keys: list[Level]) -> dict[Level, int]:
    """Return the place of each key that occurs once."""
    counts = Counter(keys)
    return {key: code for code, key in enumerate(keys) if counts[key] == 1}


@dataclass(frozen=True)
class LevelCounts:
    """The weight of each level in some rows, as Misra and Gries (1982) bound it when there are too many."""

    weights: dict[Level, float] = field(default_factory=dict)  #: by `_key`
    spellings: dict[Level, Level] = field(default_factory=dict)  #: how the input has each of those
    total: float = 0.0  #: of the cells that are not missing
    n_cells: int = 0
    n_gaps: int = 0
    exact: bool = True

    @staticmethod
    def of(
        values: list[Level | None], places: np.ndarray, weights: np.ndarray, only: Collection[Level] | None
    ) -> "LevelCounts":
        """From what `distinct` gives. `only`, if given, holds the keys of `weights` to count."""
        sums = np.bincount(places, weights, len(values))
        present = np.array([value is not None for value in values])
        n_cells = int(np.count_nonzero(present[places] & (weights > 0)))
        n_gaps = int(np.count_nonzero(weights)) - n_cells
        counts = LevelCounts({}, {}, float(sums[present].sum()), n_cells, n_gaps)
        for value, weight in zip(values, sums.tolist(), strict=True):
            if value is not None and weight > 0 and ((key := _key(value)) in (only or ()) or only is None):
                counts._add(key, value, weight)
        return counts

    def merge(self, other: "LevelCounts") -> "LevelCounts":
        """The counts of both sets of rows."""
        both = LevelCounts(dict(self.weights), dict(self.spellings))
        for key, weight in other.weights.items():
            both._add(key, other.spellings[key], weight)
        cutoff = sorted(both.weights.values())[-_CAPACITY - 1] if len(both.weights) > _CAPACITY else 0.0
        weights = {key: weight - cutoff for key, weight in both.weights.items() if weight > cutoff}
        return LevelCounts(
            weights,
            {key: both.spellings[key] for key in weights},
            self.total + other.total,
            self.n_cells + other.n_cells,
            self.n_gaps + other.n_gaps,
            self.exact and other.exact and not cutoff,
        )

    def _add(self, key: Level, spelling: Level, weight: float) -> None:
        self.weights[key] = self.weights.get(key, 0.0) + weight
        if (known := self.spellings.setdefault(key, spelling)) is not spelling:
            self.spellings[key] = min(known, spelling, key=lambda level: (isinstance(level, str), str(level)))

    def levels(self, most: int = MAX_LEVELS) -> Levels:
        """The heaviest levels, sorted. The weights must be exact, though rare levels may be lacking.

        Which rare levels a bounded count retains depends on the parts, so then only those are kept that every
        such count retains.
        """
        least = 0.0 if self.exact else self.total / _CAPACITY
        keys = sorted((key for key, weight in self.weights.items() if weight > least), key=_natural)
        if pooled := not self.exact or len(keys) > most:
            # Rounding keeps the order of the sums from breaking ties.
            ranked = sorted(keys, key=lambda key: -float(f"{self.weights[key]:.9e}"))
            keys = sorted([key for key in ranked if key != OTHER][: most - 1], key=_natural)
        return Levels(tuple(self.spellings[key] for key in keys), pooled)

    def share(self, levels: Levels) -> float:
        """Of the cells, in the levels that are not pooled."""
        return sum(self.weights[_key(level)] for level in levels.values) / self.total

    def surely_scattered(self) -> bool:
        """Whether even a bounded count shows that the heaviest levels hold under half of the cells."""
        heaviest = sum(sorted(self.weights.values())[-MAX_LEVELS:])
        return not self.exact and heaviest + MAX_LEVELS * self.total / _CAPACITY < self.total / 2

    def unfit(self, name: str = "") -> str | None:
        """Why the column of this name should not be taken for categories unasked, if it should not."""
        if not self.n_cells:
            return NO_VALUES
        levels = self.levels()
        texts = [level for level in levels.values if isinstance(level, str)]
        weights = np.array([self.weights[_key(text)] for text in texts])
        half = self.share(levels) * self.total / 2
        if weights @ [bool(_DATE.fullmatch(text)) for text in texts] > half:
            return TIMES
        measured = are_measurements(pa.array(texts, pa.string())).to_pylist()
        if len(levels) > _FEW and weights @ measured > half:
            return MEASUREMENTS
        most = max(self.n_cells / 2, min(_FEW, self.n_cells - 1), 1)
        if (self.exact and len(self.weights) > most) or self.share(levels) < 0.5:
            return IDS
        return PERSONAL if identifies_people(name, texts) else None

    def mostly_single(self) -> bool:
        """Return whether most levels occur once, as ids do even where a few of them fill half of the rows."""
        singles = sum(weight <= 1.5 * self.total / self.n_cells for weight in self.weights.values())
        return len(self.weights) > _MANY and 3 * singles > 2 * len(self.weights)


def _natural(level: Level) -> tuple[bool, Level, str]:
    """Numbers first, in their order however they are spelt."""
    value = _number(level) if isinstance(level, str) else level
    return isinstance(value, str), value, str(level)
