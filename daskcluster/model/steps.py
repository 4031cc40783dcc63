"""The steps that turn the input's cells into a model's encoded rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.model.levels import Level, Levels, is_yes
from daskcluster.model.sparse import SparseRows


@dataclass(frozen=True)
class Transform:
    """The logarithm, or asinh(x / cofactor), which is like it far from zero and takes any number."""

    cofactor: float | None  #: None for the logarithm

    @staticmethod
    def parse(given: Any) -> "Transform | None":
        """Return the transform that "log", "asinh" or ("asinh", cofactor) names, and otherwise None."""
        match given:
            case "log":
                return Transform(None)
            case "asinh":
                return Transform(1.0)
            case ["asinh", int() | float() | np.number() as cofactor] if 0 < float(cofactor) < np.inf:
                return Transform(float(cofactor))
        return None

    def stored(self) -> Any:
        """Return the form that `parse` reads."""
        return "log" if self.cofactor is None else ["asinh", self.cofactor]

    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.log(x) if self.cofactor is None else np.arcsinh(x / self.cofactor)

    def invert(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(y) if self.cofactor is None else self.cofactor * np.sinh(y)

    def log_derivative(self, y: np.ndarray) -> np.ndarray:
        """Return ln dy/dx at the transformed values `y`."""
        if self.cofactor is None:
            return -y
        return -np.log(self.cofactor / 2) - np.abs(y) - np.log1p(np.exp(-2 * np.abs(y)))


#: Rows of these types are read and kept as they are, and widened to float32 only to be worked on.
NARROW = (np.dtype(np.float16), np.dtype(np.int8), np.dtype(np.uint8))


def widened(numbers: np.ndarray) -> np.ndarray:
    """Return rows of a narrow type in float32, and any others as they are."""
    return numbers.astype(np.float32) if numbers.dtype in NARROW else numbers


#: Given a column's name, return its distinct values and each cell's place among them.
LevelReader = Callable[[str], tuple[list[Level | None], np.ndarray]]


@dataclass(frozen=True)
class InputRows:
    """Some rows as the input has them."""

    numbers: Any  #: (n, d) the numeric columns, with NaN in their gaps, as an array or `SparseRows`
    origin: str  #: what an error calls the input
    read_levels: LevelReader | None = None
    classes: np.ndarray | None = None  #: (n,) their codes, where a request has a model's column of classes


class Step(ABC):
    """One step of encoding."""

    @abstractmethod
    def apply(self, values: np.ndarray, rows: InputRows) -> np.ndarray:
        """Return the `values` that earlier steps made of `rows`, after this step. It may overwrite them."""


@dataclass(frozen=True)
class BlankMissingCodes(Step):
    place: int
    codes: tuple[Level, ...]

    def apply(self, values: np.ndarray, rows: InputRows) -> np.ndarray:
        values[is_code(values[:, self.place], self.codes), self.place] = np.nan
        return values


def is_code(cells: np.ndarray, codes: Sequence[Level]) -> np.ndarray:
    """Return which cells hold one of the numeric codes, also if they were stored in single precision."""
    numbers = np.array([code for code in codes if not isinstance(code, str)], np.float64)
    with np.errstate(over="ignore"):
        return np.isin(cells, np.r_[numbers, numbers.astype(np.float32)])


@dataclass(frozen=True)
class TransformColumn(Step):
    place: int
    name: str
    transform: Transform

    def apply(self, values: np.ndarray, rows: InputRows) -> np.ndarray:
        column = values[:, self.place]
        if self.transform.cofactor is None and (outside := column <= 0).any():
            raise DaskclusterError(
                f"Column {self.name!r} of {rows.origin} holds {column[outside.argmax()]:.10g}, which has no "
                'logarithm. Use the transform "asinh", which takes any number, or filter such rows out.'
            )
        values[:, self.place] = self.transform.apply(column)
        return values


@dataclass(frozen=True)
class CodeLevels(Step):
    place: int
    name: str
    levels: Levels

    def apply(self, values: np.ndarray, rows: InputRows) -> np.ndarray:
        assert rows.read_levels is not None
        cells, places = rows.read_levels(self.name)
        values[:, self.place] = np.array(list(map(self.levels.code, cells)), np.float64)[places]
        return values


@dataclass(frozen=True)
class FoldIndicators(Step):
    """Turns one-hot columns back into the code of their level. A row that sets several has a gap."""

    place: int
    levels: Levels

    def apply(self, values: np.ndarray, rows: InputRows) -> np.ndarray:
        assert rows.read_levels is not None
        columns = [rows.read_levels(name) for name in self.levels.indicators]
        flags = np.array([np.array(list(map(is_yes, cells)), bool)[places] for cells, places in columns])
        blank = np.all(
            [np.array([cell is None for cell in cells], bool)[places] for cells, places in columns], axis=0
        )
        values[:, self.place] = np.where(blank, np.nan, folded(flags, len(self.levels)))
        return values


def folded(flags: np.ndarray, n_levels: int) -> np.ndarray:
    """Return the code of each row from its (m, n) flags. With none set, it is m if there is such a level."""
    n_set, none = flags.sum(axis=0), len(flags) if n_levels > len(flags) else np.nan
    return np.select([n_set == 1, n_set == 0], [flags.argmax(axis=0), none], np.nan)


@dataclass(frozen=True)
class ScaleToUnitLength(Step):
    def apply(self, values: np.ndarray, rows: InputRows) -> np.ndarray:
        return values.unit() if isinstance(values, SparseRows) else unit_rows(values)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Divide each row by its length, in the same precision. A zero row becomes NaN, and infinities stay."""
    with np.errstate(all="ignore"):
        squares = np.einsum("ij,ij->i", rows, rows)
        units = rows / np.sqrt(squares)[:, None]
        # Where squares leave the range of floats, the largest value is divided out first.
        odd = rows[extreme := ~((squares > 1e-30) & (squares < np.inf))]
        scaled = odd / np.abs(odd).max(axis=1, keepdims=True, initial=0)
        units[extreme] = np.where(np.isinf(odd), odd, scaled / np.linalg.norm(scaled, axis=1, keepdims=True))
    return units
