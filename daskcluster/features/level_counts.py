"""Reading the cells of a categorical column, and counting its levels in bounded memory."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from daskcluster.features.screening import PERSONAL, identifies_people
from daskcluster.io.columns import NO_VALUES, TIMES
from daskcluster.io.readers.numerals import are_measurements
from daskcluster.io.source import Batch
from daskcluster.model.levels import OTHER, Level, Levels, as_level, guessed_number, level_key

#: A column with more levels has its rare ones pooled into the last.
MAX_LEVELS = 1000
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
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d|\d\d?[- ][A-Za-z]{3}[- ]\d{2,4})"
    r"([T ].*)?|\d\d?:\d\d:\d\d\S*"
)


def distinct(batch: Batch, name: str, known: Collection[Level] = ()) -> tuple[list[Level | None], np.ndarray]:
    """Return a column's distinct values, with None for a missing one, and each cell's place among them.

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
        values += [None if level in nulls else level for level in map(as_level, used)]
    return values, np.concatenate(places)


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

    def mostly_single(self) -> bool:
        """Return whether most levels occur once, as ids do even where a few of them fill half of the rows."""
        singles = sum(weight <= 1.5 * self.total / self.n_cells for weight in self.weights.values())
        return len(self.weights) > _MANY and 3 * singles > 2 * len(self.weights)


def _natural(level: Level) -> tuple[bool, Level, str]:
    """Return a sort key that puts numbers first, in their order however they are spelt."""
    value = guessed_number(level) if isinstance(level, str) else level
    return isinstance(value, str), value, str(level)
