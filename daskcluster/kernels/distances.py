"""Every distance between rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from daskcluster.kernels import distance_kernel
from daskcluster.kernels.distance_kernel import ABSOLUTES, GOWER, LARGEST, NORM, POWERS, RATIOS, SQUARES
from daskcluster.kernels.tiles import workspace

# Rows are converted and embedded this many values at a time.
_SLICE_VALUES = 2**17
# Fewer rows than this fill too little of a tile.
_FEW = 64
_NO_LABELS = np.empty(0, np.int64)


@dataclass(frozen=True)
class Metric:
    """A distance between finite rows in the input's units: (Σ|x − y|^a)^(1/b) after `embed`.

    An infinite `a` is Chebyshev's distance, and None is Canberra's.
    """

    scale: np.ndarray  #: (d,) what each column is divided by
    a: float | None = 2.0
    b: float = 2.0
    offset: np.ndarray | None = None  #: (d,) what is first taken from each column
    whitening: np.ndarray | None = None  #: (d, r) what scaled rows are multiplied by
    angular: bool = False  #: whether rows are normalised, and the result halved to give the cosine distance
    n_levels: tuple[int, ...] = ()  #: of each column of codes after those d. Only `Gower` has any.

    @property
    def minkowski_power(self) -> float | None:
        """The p whose norm orders pairs of embedded rows as this distance does. It may be below 1."""
        return self.a

    def obeys_triangle(self, rows: np.ndarray) -> np.ndarray:
        """(n,) which rows are among those between which some power of this distance is a true metric."""
        return np.ones(len(rows), bool)

    def embed(self, rows: np.ndarray) -> np.ndarray:
        """The float64 rows after offset, scale, and whitening or normalising, which change their width."""
        points = np.asarray(rows, np.float64)
        points = (points if self.offset is None else points - self.offset) / self.scale
        if self.whitening is not None:
            whitened = np.zeros((len(points), self.whitening.shape[1]))
            distance_kernel.project(points, np.ascontiguousarray(self.whitening), whitened)
            return whitened
        return _directions(points) if self.angular else points

    def pairwise(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The (n, m) float64 distances."""
        distances = np.empty((len(rows), len(others)))
        flip = len(others) < min(_FEW, len(rows))
        block, references, target = (rows, others, distances.T) if flip else (others, rows, distances)
        references = np.ascontiguousarray(self._operand(references))
        for some in self._slices(block):
            self._measure(block[some], references, target[:, some], _NO_LABELS)
        return self._finish(distances)

    def nearest(self, rows: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest reference (n,) and its distance to it (n,). Ties go to the first."""
        indices, distances = np.empty(len(rows), np.int64), np.empty(len(rows))
        references = np.ascontiguousarray(self._operand(references))
        for some in self._slices(rows):
            self._measure(rows[some], references, distances[None, some], indices[some])
        return indices, self._finish(distances)

    @property
    def _subtracts_first(self) -> bool:
        """Whether differences can be taken in the input's units, where they are exact, and then scaled."""
        return self.a is not None and self.whitening is None and not self.angular

    @property
    def _formula(self) -> tuple[int, float]:
        """How the kernel combines differences, and the power of its result that is the distance."""
        if self.a is None:
            return RATIOS, 1.0
        if self.a == math.inf:
            return LARGEST, 1.0
        if self.a in (1, 2):
            return ABSOLUTES if self.a == 1 else SQUARES, 1 / self.b
        return (POWERS, 1 / self.b) if self.a < 1 else (NORM, self.a / self.b)

    @property
    def _n_columns(self) -> int:
        return len(self.scale) + len(self.n_levels)

    def _stretch(self, width: int) -> np.ndarray:
        """What the kernel multiplies each column's differences by."""
        return 1.0 / np.asarray(self.scale, np.float64) if self._subtracts_first else np.ones(width)

    def _operand(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(rows, np.float64) if self._subtracts_first else self.embed(rows)

    def _slices(self, rows: np.ndarray) -> Iterator[slice]:
        step = max(distance_kernel.TILE_ROWS, _SLICE_VALUES // self._n_columns)
        return (slice(start, start + step) for start in range(0, len(rows), step))

    def _measure(
        self, rows: np.ndarray, references: np.ndarray, distances: np.ndarray, labels: np.ndarray
    ) -> None:
        block, width = self._operand(rows), references.shape[1]
        if block.shape[1] != width or rows.shape[1] != self._n_columns:
            raise ValueError(f"Rows and references must both have {self._n_columns} columns.")
        work = workspace(distance_kernel.N_ROW_LINES + width, distance_kernel.TILE_ROWS, np.float64)
        formula = (self._formula[0], float(self.a or 0), self._stretch(width), len(self.scale))
        distance_kernel.measure(block, references, formula, work, distances, labels)

    def _finish(self, distances: np.ndarray) -> np.ndarray:
        if self.angular:
            distances *= 0.5
        elif (power := self._formula[1]) != 1:
            with np.errstate(over="ignore"):
                distances **= power
        return distances


@dataclass(frozen=True)
class Gower(Metric):
    """The mean of |x − y| / range and of the codes' mismatches, over the columns in which neither has NaN.

    As in R's `cluster::daisy`, a constant column counts with a difference of zero. Rows that have no column
    in common are at distance 1. See Gower (1971), Biometrics 27(4).
    """

    ranges: np.ndarray = field(kw_only=True)  #: (d,) of the numeric columns

    @staticmethod
    def of(ranges: np.ndarray, n_levels: tuple[int, ...]) -> "Gower":
        """Its `scale` is the ranges, or 1 for a constant column."""
        return Gower(np.where(ranges > 0, ranges, 1.0), 1.0, 1.0, n_levels=n_levels, ranges=ranges)

    @property
    def minkowski_power(self) -> None:
        """No norm orders rows with codes or gaps."""

    def obeys_triangle(self, rows: np.ndarray) -> np.ndarray:
        """A row with gaps can be close to two rows that are far apart."""
        return np.logical_not(np.isnan(rows).any(axis=1))

    @property
    def _formula(self) -> tuple[int, float]:
        return GOWER, 1.0

    def _stretch(self, width: int) -> np.ndarray:
        return np.r_[(self.ranges > 0) / self.scale, np.ones(len(self.n_levels))]


def same_rows(rows: np.ndarray, row: np.ndarray) -> np.ndarray:
    """(n,) whether each of `rows` has the values and the gaps of `row`."""
    return np.asarray(((rows == row) | (np.isnan(rows) & np.isnan(row))).all(axis=1))


def _directions(points: np.ndarray) -> np.ndarray:
    """Unit vectors (n, d + 1). The last axis is the zero row's, at a right angle to all other rows."""
    columns = np.array(points.T, order="C")
    largest = np.abs(columns).max(axis=0)
    # Dividing by the largest value first keeps the squares in range.
    columns = np.vstack([columns / np.where(largest > 0, largest, 1.0), largest == 0])
    return (columns / np.sqrt(sum(column * column for column in columns))).T


def euclidean(scale: np.ndarray) -> Metric:
    """The Euclidean distance after dividing each column by `scale`."""
    return Metric(scale)


def matrix_power_factor(matrix: np.ndarray, power: int) -> np.ndarray:
    """W (d, r) for which W Wᵀ is a positive semi-definite matrix (`power` 1) or its inverse (−1).

    Directions in which the matrix is zero to within rounding are left out. They are judged on a unit
    diagonal, so that the columns' units do not matter.

    Raises:
        numpy.linalg.LinAlgError: The matrix is not symmetric and positive semi-definite.
    """
    root = np.sqrt(np.abs(matrix.diagonal()))
    root[root == 0] = 1.0
    relative = matrix / root / root[:, None]
    values, vectors = np.linalg.eigh((relative + relative.T) / 2)
    # The margins leave room for a computed inverse's rounding.
    if values[0] < -1e-8 or np.abs(relative - relative.T).max() > 1e-5:
        raise np.linalg.LinAlgError("The matrix is not symmetric and positive semi-definite.")
    kept = values > 64 * np.finfo(np.float64).eps * values[-1]
    if not kept.any():
        return np.zeros((len(matrix), 1))
    return vectors[:, kept] * values[kept] ** (power / 2) * root[:, None] ** power


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Each row over its length, in the same precision. A zero row becomes NaN, and infinities stay."""
    with np.errstate(all="ignore"):
        squares = np.einsum("ij,ij->i", rows, rows)
        units = rows / np.sqrt(squares)[:, None]
        # Where squares leave the range of floats, the largest value is divided out first.
        odd = rows[extreme := ~((squares > 1e-30) & (squares < np.inf))]
        scaled = odd / np.abs(odd).max(axis=1, keepdims=True, initial=0)
        units[extreme] = np.where(np.isinf(odd), odd, scaled / np.linalg.norm(scaled, axis=1, keepdims=True))
    return units
