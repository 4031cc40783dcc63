"""Reading the cells of a categorical column, and counting its levels in bounded memory."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from daskcluster.io.columns import NO_VALUES, TIMES
from daskcluster.io.readers.numerals import are_measurements
from daskcluster.io.source import Batch
from daskcluster.model.levels import OTHER, Level, Levels, as_level, guessed_number, is_yes, level_key

#: A column with more levels has its rare ones pooled into the last.
MAX_LEVELS = 1000
#: Each level costs every component a parameter, so a column that nobody asked for keeps only so many.
MOST_UNASKED_LEVELS = 32
#: Why a column whose levels hardly repeat is left out.
IDS = "ids or free text"
#: Why one is of which most rows would be pooled.
TOO_MANY = "too many levels"
#: Why one of numbers with units, or with words among them, is.
MEASUREMENTS = "measurements written as text"
#: Why a column of text that identifies people is left out, since a model would store its levels.
PERSONAL = "personal identifiers"

_IDENTIFIER = re.compile(
    r"""
    [^\s@]+@[^\s@]+\.[a-z]{2,}                                 # an e-mail address
    | (\d{1,3}\.){3}\d{1,3} | ([0-9a-f]{0,4}:){3,7}[0-9a-f]{1,4}  # the address of a device
    | [0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12} | [0-9a-f]{24,}   # a UUID or a digest
    | \b[a-z]{2}\d\d(\ ?[a-z0-9]{4}){3,7}(?<=\d)                  # a bank account
    # A telephone, card or insurance number has nine digits or more. A band such as 10000-19999 is none.
    | ^\+?(\(?\d\)?[ ./-]?){9,19}(?<!000)(?<!999)$
    """,
    re.IGNORECASE | re.VERBOSE,
)
_PERSON = r"(customer|client|user|member|patient|employee|person|student|passenger|driver|account|contact)"
_PERSONAL_NAME = re.compile(
    rf"(.*{_PERSON}|first|last|full|given|family|sur|)name|.*{_PERSON}(id|no|number)|(home|street)?address"
)
# Longer text is searched only this far, which bounds the time that the patterns take.
_LONGEST = 100
#: Counts are exact up to this many levels.
_CAPACITY = 20_000

#: These are levels where most others match the pattern, as NA does beside EU and None beside Basic.
DOUBTFUL_WORDS = {"NA": re.compile("[A-Z]{2,6}"), "None": re.compile("(?!(True|False)$)[A-Z].*")}
#: Beside the spellings of yes, the texts by which a form marks a row.
_MARKS = ("x", "✓", "✔", "on", "checked", "selected")

#: So few levels are labels, whatever they look like.
_FEW = 20
#: Among more levels than this, two thirds that occur only once mark a column of ids.
_MANY = 100
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d|\d\d?[- ][A-Za-z]{3}[- ]\d{2,4})"
    r"([T ].*)?|\d\d?:\d\d:\d\d\S*"
    # Periods, such as 2026-01, 2026Q1, 2026-W05, Q1 2026, FY2026 and Jan 2026.
    r"|(19|20)\d\d([-/](0[1-9]|1[0-2])|[- ]?(Q[1-4]|W\d\d))"
    r"|(Q[1-4]|FY|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*[- ]?(19|20)\d\d"
)


def valid_weights(batch: Batch) -> np.ndarray:
    """Return what each row counts for. A weight that is not valid gives zero, and encoding refuses it."""
    weights = np.ones(len(batch.values)) if batch.weights is None else batch.weights
    return np.where((weights > 0) & np.isfinite(weights), weights, 0)


def distinct(batch: Batch, name: str, levels: Levels | None = None) -> tuple[list[Level | None], np.ndarray]:
    """Return a column's distinct values, with None for a null, and each cell's place among them.

    If its `levels` are given, they also say which other values are missing ones.
    """
    assert batch.kept is not None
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
        values += map(as_level, used)
    return values if levels is None else list(map(levels.cleaned, values)), np.concatenate(places)


def _used(coded: pa.DictionaryArray) -> tuple[list[Any], np.ndarray]:
    """Return the dictionary's values, and each cell's place among them or -1."""
    values, places = coded.dictionary, coded.indices.cast(pa.int64())
    if len(values) > len(places) and not pa.types.is_string_view(values.type):
        # A slice of a column carries the dictionary of the whole.
        narrow = places.dictionary_encode()
        values, places = values.take(narrow.dictionary), narrow.indices.cast(pa.int64())
    if pa.types.is_float32(values.type):
        # The code 0.1 must not become 0.10000000149.
        values = values.cast(pa.string()).cast(pa.float64())
    return values.to_pylist(), places.fill_null(-1).to_numpy()


@dataclass(frozen=True)
class LevelCounts:
    """The weight of each level in some rows, as Misra and Gries (1982) bound it when there are too many."""

    weights: dict[Level, float] = field(default_factory=dict)  #: by `level_key`
    spellings: dict[Level, Level] = field(default_factory=dict)  #: how the input has each of those
    total: float = 0.0  #: of the cells that are not missing
    n_cells: int = 0
    n_gaps: int = 0
    exact: bool = True

    @staticmethod
    def of(
        values: list[Level | None], places: np.ndarray, weights: np.ndarray, only: Collection[Level] | None
    ) -> "LevelCounts":
        """Count the cells that `distinct` gave. If `only` is given, it holds the keys to count."""
        sums = np.bincount(places, weights, len(values))
        present = np.array([value is not None for value in values])
        n_cells = int(np.count_nonzero(present[places] & (weights > 0)))
        n_gaps = int(np.count_nonzero(weights)) - n_cells
        counts = LevelCounts({}, {}, float(sums[present].sum()), n_cells, n_gaps)
        for value, weight in zip(values, sums.tolist(), strict=True):
            if (
                value is not None
                and weight > 0
                and ((key := level_key(value)) in (only or ()) or only is None)
            ):
                counts._add(key, value, weight)
        return counts

    def merge(self, other: "LevelCounts") -> "LevelCounts":
        """Return the counts of both sets of rows."""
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
        """Return the heaviest levels, sorted. The weights must be exact, though rare levels may be lacking.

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
        """Return the share of the cells whose levels are not pooled."""
        return sum(self.weights[level_key(level)] for level in levels.values) / self.total

    def without_null_words(self, known: Collection[Level]) -> "LevelCounts":
        """Return the counts in which `DOUBTFUL_WORDS` are gaps, unless they are `known` or like others."""
        others = [level for level in self.spellings.values() if level not in DOUBTFUL_WORDS]
        gaps = {
            word: self.weights[word]
            for word, like in DOUBTFUL_WORDS.items()
            if word in self.weights
            and word not in known
            and 2 * sum(bool(like.fullmatch(str(level))) for level in others) <= len(others)
        }
        if not gaps:
            return self
        n_gaps = round(self.n_cells * sum(gaps.values()) / self.total)
        kept = {key: weight for key, weight in self.weights.items() if key not in gaps}
        spellings, total = {key: self.spellings[key] for key in kept}, self.total - sum(gaps.values())
        return LevelCounts(kept, spellings, total, self.n_cells - n_gaps, self.n_gaps + n_gaps, self.exact)

    def as_flag(self, name: str) -> Levels | None:
        """Return the levels of a column that marks some rows, with yes or its own name, and is else blank."""
        if len(self.spellings) != 1 or not self.n_gaps:
            return None
        [mark] = self.spellings.values()
        if not (is_yes(mark) or str(mark).casefold() in (*_MARKS, name.casefold())):
            return None
        blank = "No" if isinstance(mark, str) else type(mark)(0)
        return Levels((blank, mark), blank=blank)

    def surely_scattered(self) -> bool:
        """Return whether even a bounded count shows that the heaviest levels hold under half of the cells."""
        heaviest = sum(sorted(self.weights.values())[-MAX_LEVELS:])
        return not self.exact and heaviest + MAX_LEVELS * self.total / _CAPACITY < self.total / 2

    def unfit(self, name: str = "") -> str | None:
        """Return the reason, if any, why the column of this name should not count as categories unasked."""
        if not self.n_cells:
            return NO_VALUES
        levels = self.levels()
        texts = [level for level in levels.values if isinstance(level, str)]
        weights = np.array([self.weights[level_key(text)] for text in texts])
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

    def unusable(self, name: str, levels: Levels) -> str | None:
        """Return the reason, if any, why a fit of all columns should not take this one with these levels."""
        scattered = TOO_MANY if self.n_cells and self.share(levels) < 0.5 else None
        return self.unfit(name) or (IDS if self.look_like_ids() else scattered)

    def look_like_ids(self) -> bool:
        """Return whether most levels occur once, as ids do even where a few of them fill half of the rows."""
        singles = sum(weight <= 1.5 * self.total / self.n_cells for weight in self.weights.values())
        return len(self.weights) > _MANY and 3 * singles > 2 * len(self.weights)


def _natural(level: Level) -> tuple[bool, Level, str]:
    """Return a sort key that puts numbers first, in their order however they are spelt."""
    value = guessed_number(level) if isinstance(level, str) else level
    return isinstance(value, str), value, str(level)


def identifies_people(name: str, levels: Sequence[str]) -> bool:
    """Return whether a column's levels are written as identifiers are, or its name says that they are.

    A quarter of the levels is enough, however rare their rows: a model would store each of them.
    """
    if len(levels) > 2 and _PERSONAL_NAME.fullmatch(re.sub(r"[\W_]", "", name).lower()):
        return True
    return 4 * sum(bool(_IDENTIFIER.search(level[:_LONGEST])) for level in levels) > len(levels)
