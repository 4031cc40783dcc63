"""Every distance between rows, and the kernel that measures them by exact differences in float64.

A pair's distance is the same sequence of operations wherever the pair falls in a block, so it does not
depend on chunking, is symmetric, and is exactly zero between equal rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba import types

from daskcluster.kernels.compiling import DOUBLES, inlined, kernel, reads, routine, writes
from daskcluster.kernels.simd import exp, fill_panel, if_less, load_panel, log, panel_lanes, store
from daskcluster.kernels.tiles import load_tile, workspace

TILE_ROWS = 256
# The workspace's first lines, which the tile follows.
_CURRENT, _BEST, _LABEL, N_ROW_LINES = 0, 1, 2, 3
#: How differences combine: Σ|δ|, Σδ², max|δ|, Σ|δ|/(|x|+|y|), Σ|δ|^a, (Σ|δ|^a)^(1/a), Gower's mean.
ABSOLUTES, SQUARES, LARGEST, RATIOS, POWERS, NORM, GOWER = range(7)
_TINY = float(np.finfo(np.float64).tiny)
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
        """Return a mask (n,) of the rows among which some power of this distance is a true metric."""
        return np.ones(len(rows), bool)

    def embed(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows in float64, offset, scaled, and whitened or normalised. The width may change."""
        points = np.asarray(rows, np.float64)
        points = (points if self.offset is None else points - self.offset) / self.scale
        if self.whitening is not None:
            whitened = np.zeros((len(points), self.whitening.shape[1]))
            _multiply(points, np.ascontiguousarray(self.whitening), whitened)
            return whitened
        return _directions(points) if self.angular else points

    def pairwise(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return the (n, m) float64 distances."""
        distances = np.empty((len(rows), len(others)))
        flip = len(others) < min(_FEW, len(rows))
        block, references, target = (rows, others, distances.T) if flip else (others, rows, distances)
        references = np.ascontiguousarray(self._operand(references))
        for some in self._slices(block):
            self._measure(block[some], references, target[:, some], _NO_LABELS)
        return self._finish(distances)

    def nearest(self, rows: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's nearest reference (n,) and its distance to it (n,). Ties go to the first."""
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
        """Return the factor by which the kernel multiplies each column's differences."""
        return 1.0 / np.asarray(self.scale, np.float64) if self._subtracts_first else np.ones(width)

    def _operand(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(rows, np.float64) if self._subtracts_first else self.embed(rows)

    def _slices(self, rows: np.ndarray) -> Iterator[slice]:
        step = max(TILE_ROWS, _SLICE_VALUES // self._n_columns)
        return (slice(start, start + step) for start in range(0, len(rows), step))

    def _measure(
        self, rows: np.ndarray, references: np.ndarray, distances: np.ndarray, labels: np.ndarray
    ) -> None:
        block, width = self._operand(rows), references.shape[1]
        if block.shape[1] != width or rows.shape[1] != self._n_columns:
            raise ValueError(f"Rows and references must both have {self._n_columns} columns.")
        work = workspace(N_ROW_LINES + width, TILE_ROWS, np.float64)
        formula = (self._formula[0], float(self.a or 0), self._stretch(width), len(self.scale))
        _measure_block(block, references, formula, work, distances, labels)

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
        """Return the metric whose `scale` is the ranges, or 1 for a constant column."""
        return Gower(np.where(ranges > 0, ranges, 1.0), 1.0, 1.0, n_levels=n_levels, ranges=ranges)

    @property
    def minkowski_power(self) -> None:
        """No norm orders rows with codes or gaps."""

    def obeys_triangle(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the complete rows. One with gaps can be close to two that are far apart."""
        return np.logical_not(np.isnan(rows).any(axis=1))

    @property
    def _formula(self) -> tuple[int, float]:
        return GOWER, 1.0

    def _stretch(self, width: int) -> np.ndarray:
        return np.r_[(self.ranges > 0) / self.scale, np.ones(len(self.n_levels))]


def same_rows(rows: np.ndarray, row: np.ndarray) -> np.ndarray:
    """Return whether each of `rows` has the values and the gaps of `row`."""
    return np.asarray(((rows == row) | (np.isnan(rows) & np.isnan(row))).all(axis=1))


def _directions(points: np.ndarray) -> np.ndarray:
    """Return unit vectors (n, d + 1). The last axis is the zero row's, at a right angle to all others."""
    columns = np.array(points.T, order="C")
    largest = np.abs(columns).max(axis=0)
    # Dividing by the largest value first keeps the squares in range.
    columns = np.vstack([columns / np.where(largest > 0, largest, 1.0), largest == 0])
    return (columns / np.sqrt(sum(column * column for column in columns))).T


def euclidean(scale: np.ndarray) -> Metric:
    """Return the Euclidean metric after dividing each column by `scale`."""
    return Metric(scale)


def matrix_power_factor(matrix: np.ndarray, power: int) -> np.ndarray:
    """Return W (d, r) for which W Wᵀ is a positive semi-definite matrix (`power` 1) or its inverse (−1).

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


@inlined
def _magnitude(x: Any) -> Any:
    negated = 0.0 - x
    return if_less(x, negated, negated, x)


@inlined
def _gap(tile: Any, t: int, reference: Any, stretch: Any, j: int) -> Any:
    return _magnitude((load_panel(tile, j, t) - reference[j]) * stretch[j])


@routine
def _power(x: Any, exponent: float) -> Any:
    """Return x^exponent for x of zero or more, and zero where it would underflow."""
    logarithm = log(x) * exponent
    return if_less(x, _TINY, 0.0, if_less(logarithm, -700.0, 0.0, exp(logarithm)))


@inlined
def _gower(tile: Any, t: int, reference: Any, stretch: Any, n_numeric: int) -> Any:
    """Return the mean difference in the columns that both rows have, or 1 if they have none."""
    total, n_common = fill_panel(tile, 0.0), fill_panel(tile, 0.0)
    for j in range(len(tile)):
        gap = _gap(tile, t, reference, stretch, j)
        if j >= n_numeric:
            gap = if_less(1.0, gap, 1.0, gap)
        total += if_less(-1.0, gap, gap, 0.0)
        n_common += if_less(-1.0, gap, 1.0, 0.0)
    return if_less(0.0, n_common, total / n_common, 1.0)


@routine
def _measure_tile(tile: Any, n_rows: int, reference: Any, formula: Any, work: Any) -> None:
    """Fill the current line with each row's distance to one reference."""
    kind, a, stretch, n_numeric = formula
    for t in range(0, n_rows, panel_lanes(tile)):
        result = fill_panel(tile, 0.0)
        if kind == SQUARES:
            for j in range(len(tile)):
                gap = (load_panel(tile, j, t) - reference[j]) * stretch[j]
                result += gap * gap
        elif kind == ABSOLUTES:
            for j in range(len(tile)):
                result += _gap(tile, t, reference, stretch, j)
        elif kind == RATIOS:
            for j in range(len(tile)):
                size = _magnitude(load_panel(tile, j, t)) + abs(reference[j])
                result += if_less(0.0, size, _gap(tile, t, reference, stretch, j) / size, 0.0)
        elif kind == GOWER:
            result = _gower(tile, t, reference, stretch, n_numeric)
        elif kind == POWERS:
            for j in range(len(tile)):
                result += _power(_gap(tile, t, reference, stretch, j), a)
        else:
            for j in range(len(tile)):
                gap = _gap(tile, t, reference, stretch, j)
                result = if_less(result, gap, gap, result)
            if kind == NORM:
                # Relative to the largest difference, no exponent can overflow.
                shrink, powers = 1.0 / if_less(result, _TINY, _TINY, result), fill_panel(tile, 0.0)
                for j in range(len(tile)):
                    powers += _power(_gap(tile, t, reference, stretch, j) * shrink, a)
                result *= _power(powers, 1.0 / a)
        store(work, _CURRENT, t, result)


def _signature(_: types.Type) -> tuple:
    formula = types.Tuple((types.int64, types.float64, reads(1), types.int64))
    return reads(2), formula, writes(2), types.Array(types.float64, 2, "A"), writes(1, types.int64)


@kernel(_signature, DOUBLES)
def _measure_block(block: Any, references: Any, formula: Any, work: Any, distances: Any, labels: Any) -> None:
    """Fill `distances` (m, n); or, unless `labels` is empty, those and (1, n) for each row's nearest.

    `formula` is (how differences combine, the exponent a, each column's factor, how many are not codes).
    """
    tile = work[N_ROW_LINES:]
    for start in range(0, len(block), TILE_ROWS):
        n_rows = min(TILE_ROWS, len(block) - start)
        load_tile(block, start, n_rows, tile)
        for t in range(n_rows):
            work[_BEST, t], work[_LABEL, t] = np.inf, 0.0
        for k in range(len(references)):
            _measure_tile(tile, n_rows, references[k], formula, work)
            if len(labels):
                for t in range(0, n_rows, panel_lanes(tile)):
                    current, best = load_panel(work, _CURRENT, t), load_panel(work, _BEST, t)
                    store(work, _LABEL, t, if_less(current, best, k, load_panel(work, _LABEL, t)))
                    store(work, _BEST, t, if_less(current, best, current, best))
            else:
                for t in range(n_rows):
                    distances[k, np.uintp(start + t)] = work[_CURRENT, np.uintp(t)]
        for t in range(n_rows if len(labels) else 0):
            distances[0, start + t], labels[start + t] = work[_BEST, t], np.int64(work[_LABEL, t])


@kernel(lambda _: (reads(2), writes(2)), DOUBLES)
def _multiply(block: Any, matrix: Any, product: Any) -> None:
    """Add `block @ matrix` to `product`. BLAS would round a row differently in blocks of other shapes."""
    for i in range(len(block)):
        for j in range(len(matrix)):
            value = block[i, j]
            for column in range(matrix.shape[1]):
                product[i, column] += value * matrix[j, column]
