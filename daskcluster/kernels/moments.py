"""Weighted means and centred scatter of groups of rows, which merge without loss of precision."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array


def outer(shifts: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Return the outer product of each row of `shifts` (K, d), or its diagonal unless `like` is 3-D."""
    return shifts[:, :, None] * shifts[:, None, :] if like.ndim == 3 else shifts * shifts


def per_group(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Shape `values` (K,) or (K, d) to broadcast against `like` (K, ...)."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def diagonals(matrices: np.ndarray) -> np.ndarray:
    """Return the (K, d) diagonals of (K, d, d) matrices; (K, d) input is already that."""
    return matrices.diagonal(axis1=1, axis2=2) if matrices.ndim == 3 else matrices


def as_lines(matrices: np.ndarray) -> np.ndarray:
    """Return matrices in the kernels' layout, which is (K, d, d), or (K, 1, d) for diagonals."""
    return np.ascontiguousarray(matrices if matrices.ndim == 3 else matrices[:, None])


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Return `part / whole`, and 0 where the whole is empty."""
    return part / (whole + (whole == 0))


def effective_size(weights: np.ndarray, squared_weights: np.ndarray) -> np.ndarray:
    """Return how many equal rows are worth those with these sums of weights and of squares (Kish, 1965)."""
    return share(weights**2, squared_weights)


def grouping(labels: np.ndarray, weights: np.ndarray, k: int) -> csc_array:
    """Return the sparse (k, n) matrix whose product with n rows is their weighted sums by label."""
    return csc_array((weights, labels, np.arange(len(labels) + 1)), shape=(k, len(labels)))


@dataclass(frozen=True)
class Moments:
    """The weights, means and scatter of K groups of rows in d columns, in float64."""

    counts: np.ndarray  #: (K,) summed weights; or (K, d), each column's own, where rows have gaps
    means: np.ndarray  #: (K, d)
    scatter: np.ndarray  #: (K, d, d) summed outer products about the means, or (K, d) their diagonals

    @staticmethod
    def about(centres: np.ndarray, counts: np.ndarray, first: np.ndarray, second: np.ndarray) -> "Moments":
        """Return the moments from weighted sums of `x - centre` (K, d) and of its squares or products."""
        shifts = share(first, per_group(counts, first))
        return Moments(counts, centres + shifts, second - per_group(counts, second) * outer(shifts, second))

    @staticmethod
    def by_label(values: np.ndarray, weights: np.ndarray | None, labels: np.ndarray, k: int) -> "Moments":
        """Return each column's moments for each of `k` labels. Rows are squared about one of their group."""
        members = np.zeros(k, np.intp)
        members[labels] = np.arange(len(labels))
        centres = values[members].astype(np.float64)
        offsets = values - centres[labels]
        weights = np.ones(len(labels)) if weights is None else weights
        groups = grouping(labels, weights, k)
        return Moments.about(centres, groups.sum(axis=1), groups @ offsets, groups @ (offsets * offsets))

    @staticmethod
    def observed(values: np.ndarray, weights: np.ndarray | None, labels: np.ndarray, k: int) -> "Moments":
        """Return the moments of the values that are not NaN, by label and column, with counts (K, d)."""
        seen, groups = (
            ~np.isnan(values),
            grouping(labels, np.ones(len(labels)) if weights is None else weights, k),
        )
        # Squaring about a value of the column itself leaves a constant with no spread at all.
        centre = np.nan_to_num(values[seen.argmax(axis=0), np.arange(values.shape[1])]).astype(np.float64)
        offsets = np.where(seen, values - centre, 0.0)
        counts = groups @ seen.astype(np.float64)
        means = share(groups @ offsets, counts)
        offsets = np.where(seen, offsets - means[labels], 0.0)
        return Moments(counts, centre + means, groups @ (offsets * offsets))

    def merge(self, other: "Moments") -> "Moments":
        """Return the moments of both sets of rows, by Chan's update. Negative counts take rows away."""
        counts = self.counts + other.counts
        theirs = share(other.counts, counts)
        # Stepping from the heavier side keeps an empty group's arbitrary mean out of the result.
        gaps = other.means - self.means
        ours, step = per_group(share(self.counts, counts), gaps), per_group(theirs, gaps)
        means = np.where(step > 0.5, other.means - gaps * ours, self.means + gaps * step)
        between = per_group(self.counts * theirs, self.scatter) * outer(gaps, self.scatter)
        return Moments(counts, means, self.scatter + other.scatter + between)

    def times(self, factors: float | np.ndarray) -> "Moments":
        """Return the moments with every weight multiplied by a factor, or by each group's own."""
        return Moments(self.counts * factors, self.means, (self.scatter.T * factors).T)

    def take(self, groups: np.ndarray | list[int]) -> "Moments":
        """Return the moments of some of the groups."""
        return Moments(self.counts[groups], self.means[groups], self.scatter[groups])

    def pooled(self) -> "Moments":
        """Return the moments of all groups as one."""
        count = self.counts.sum(keepdims=True)
        mean = self.means[:1] + share(self.counts, count) @ (self.means - self.means[:1])
        between = per_group(self.counts, self.scatter) * outer(self.means - mean, self.scatter)
        return Moments(count, mean, (self.scatter + between).sum(axis=0, keepdims=True))

    @property
    def covariances(self) -> np.ndarray:
        """The scatter per unit of weight."""
        return share(self.scatter, per_group(self.counts, self.scatter))

    @staticmethod
    def join(parts: "list[Moments]") -> "Moments":
        """Return the groups of all `parts`, side by side."""
        fields = zip(*((part.counts, part.means, part.scatter) for part in parts), strict=True)
        return Moments(*map(np.concatenate, fields))
