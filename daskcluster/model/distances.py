"""The distances that K-medoids and linkage store, written as their formulas."""

import math
from dataclasses import dataclass

import numpy as np

from daskcluster.model.records import Floats, Record


@dataclass(frozen=True, kw_only=True, eq=False)
class Distance(Record):
    """A distance between encoded rows, with what it has learnt from the fitted ones."""

    name: str
    a: float | None = None  #: with `b`, the exponents of Minkowski's (Σ|x − y|^a)^(1/b)
    b: float | None = None
    offset: Floats | None = None  #: (d,) what is first taken from each column
    scale: Floats | None = None  #: (d,) what each column is then divided by
    whitening: Floats | None = None  #: (d, r) by which Mahalanobis's distance becomes Euclidean
    ranges: Floats | None = None  #: (d,) of the numeric columns, for Gower's distance
    n_levels: list[int] | None = None  #: of each categorical column, for Gower's distance

    def pairwise(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return the (n, m) distances from each of `rows` to each of `others`."""
        x, y = np.asarray(rows, np.float64)[:, None], np.asarray(others, np.float64)[None]
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            match self.name:
                case "gower":
                    return self._gower(np.abs(x - y))
                case "cosine":
                    return ((_directions(self._scaled(x)) - _directions(self._scaled(y))) ** 2).sum(
                        axis=2
                    ) / 2
                case "canberra":
                    x, y = self._scaled(x), self._scaled(y)
                    return np.nansum(np.abs(x - y) / (np.abs(x) + np.abs(y)), axis=2)
            differences = (x - y) * (1 / np.asarray(self.scale))
            if self.whitening is not None:
                differences = differences @ self.whitening
            return _minkowski(np.abs(differences), *self.exponents)

    def paired(self, rows: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n,) distances of rows to their `others`, and the (n, d) terms whose sum gives each.

        A distance is that sum or a power of it. A column that either row lacks has the term zero.
        """
        x, y = np.asarray(rows, np.float64), np.asarray(others, np.float64)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            match self.name:
                case "gower":
                    terms = self._gower_terms(np.abs(x - y))
                    n_shared = (~np.isnan(terms)).sum(axis=1)
                    terms = np.nan_to_num(terms / n_shared[:, None])
                    return np.where(n_shared > 0, terms.sum(axis=1), 1.0), terms
                case "cosine":
                    terms = (_directions(self._scaled(x)) - _directions(self._scaled(y))) ** 2 / 2
                    return terms.sum(axis=1), terms[:, :-1]
                case "canberra":
                    x, y = self._scaled(x), self._scaled(y)
                    terms = np.nan_to_num(np.abs(x - y) / (np.abs(x) + np.abs(y)))
                    return terms.sum(axis=1), terms
            (a, b), differences = self.exponents, (x - y) * (1 / np.asarray(self.scale))
            if self.whitening is not None:
                whitened = differences @ self.whitening
                return _minkowski(np.abs(whitened)[:, None], a, b)[:, 0], differences * (
                    whitened @ self.whitening.T
                )
            distances = _minkowski((sizes := np.abs(differences))[:, None], a, b)[:, 0]
            if a < math.inf:
                return distances, sizes**a
            largest = sizes == distances[:, None]
            return distances, sizes * largest / largest.sum(axis=1, keepdims=True)

    @property
    def exponents(self) -> tuple[float, float]:
        """The `a` and `b` of a distance of Minkowski's form, which are 2 unless its name says otherwise."""
        named = {"manhattan": (1.0, 1.0), "sqeuclidean": (2.0, 1.0), "chebyshev": (math.inf, 2.0)}
        return named.get(self.name, (self.a or 2.0, self.b or 2.0))

    def _scaled(self, rows: np.ndarray) -> np.ndarray:
        return (rows if self.offset is None else rows - self.offset) / self.scale

    def _gower(self, differences: np.ndarray) -> np.ndarray:
        """Return the mean difference in the columns that both rows have, or 1 where they share none."""
        terms = self._gower_terms(differences)
        n_shared = (~np.isnan(terms)).sum(axis=2)
        return np.where(n_shared > 0, np.nansum(terms, axis=2) / n_shared, 1.0)

    def _gower_terms(self, differences: np.ndarray) -> np.ndarray:
        ranges = np.asarray(self.ranges)
        numbers = differences[..., : len(ranges)] * np.where(ranges > 0, 1 / ranges, 0.0)
        return np.concatenate([numbers, np.minimum(differences[..., len(ranges) :], 1)], axis=-1)


def _minkowski(differences: np.ndarray, a: float, b: float) -> np.ndarray:
    if a <= 2:
        return (differences**a).sum(axis=2) ** (1 / b)
    largest = differences.max(axis=2)
    if a == math.inf:
        return largest
    # Relative to the largest difference, no power can overflow.
    return (largest * np.nansum((differences / largest[..., None]) ** a, axis=2) ** (1 / a)) ** (a / b)


def _directions(points: np.ndarray) -> np.ndarray:
    """Return unit vectors with one more axis, on which a zero row lies at a right angle to all others."""
    largest = np.abs(points).max(axis=-1, keepdims=True)
    points = np.concatenate([points / np.where(largest > 0, largest, 1.0), largest == 0], axis=-1)
    return points / np.linalg.norm(points, axis=-1, keepdims=True)
