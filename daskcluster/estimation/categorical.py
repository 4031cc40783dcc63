"""Latent classes: within a component, each categorical column is a multinomial of its own."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import xlogy

from daskcluster.kernels import level_kernel
from daskcluster.kernels.gap_kernel import by_component, line_length
from daskcluster.kernels.moments import share

#: The rows that the Dirichlet prior adds to every level of every component, so that none is impossible.
PRIOR = 1e-4
# Starts and splits look at a column's commonest levels only, so that their cost does not grow with the rest.
_MOST_INDICATORS = 24


@dataclass(frozen=True)
class Categories:
    """K components' probabilities of all levels, column after column. Rows are codes, and NaN is a gap."""

    probabilities: np.ndarray  #: (K, sum(sizes))
    sizes: tuple[int, ...]  #: the number of levels of each column

    @staticmethod
    def estimate(counts: np.ndarray, sizes: tuple[int, ...]) -> "Categories":
        """The posterior mode, from (K, sum(sizes)) counts."""
        return Categories(normalised(np.maximum(counts, 0) + PRIOR, sizes), sizes)

    @cached_property
    def by_column(self) -> list[np.ndarray]:
        """(K, L) for each column."""
        return np.split(self.probabilities, np.cumsum(self.sizes)[:-1], axis=1)

    def log_densities(self, codes: np.ndarray) -> np.ndarray:
        """Return each row's log-density under each component, as (n, `line_length(K)`)."""
        sums = np.empty((len(codes), line_length(len(self.probabilities))))
        level_kernel.look_up(codes, _starts(self.sizes), self._table, sums)
        return sums

    def indicators(self, codes: np.ndarray, k: int) -> np.ndarray:
        """(n, m) whether each row has each common level, less component `k`'s probability of it.

        A column's indicators have a total variance of one, as a standardised number has. A gap gives zeros.
        """
        parts = []
        for cells, probabilities in zip(codes.T, self.by_column, strict=True):
            p = probabilities[k]
            common = np.argsort(-p.round(9), kind="stable")[:_MOST_INDICATORS]
            offsets = np.where(np.isnan(cells)[:, None], 0.0, (cells[:, None] == common) - p[common])
            # A column that barely varies would otherwise make outliers of the rows that differ.
            parts.append(offsets / np.sqrt(max(p[common] @ (1 - p[common]), 0.25)))
        return np.hstack(parts)

    def separations(self) -> np.ndarray:
        """(K, K) Hellinger's distances, which for close components are on the scale of Mahalanobis's."""
        roots = np.sqrt(self.probabilities)
        return 8 * (len(self.sizes) - roots @ roots.T)

    def draw(self, k: int, n: int, generator: np.random.Generator) -> np.ndarray:
        """`n` random rows of component `k`."""
        return np.column_stack([generator.choice(p.shape[1], n, p=p[k]) for p in self.by_column])

    @cached_property
    def _table(self) -> np.ndarray:
        return by_component(np.column_stack([np.log(self.probabilities), np.zeros(len(self.probabilities))]))


def count_levels(codes: np.ndarray, shares: np.ndarray, sizes: tuple[int, ...], k: int) -> np.ndarray:
    """(k, sum(sizes)) from the rows' weighted responsibilities (n, `line_length(k)`)."""
    table = np.zeros((sum(sizes) + 1, shares.shape[1]))
    level_kernel.add_up(codes, _starts(sizes), shares, table)
    return table[:-1, :k].T


def count_by_label(
    codes: np.ndarray, weights: np.ndarray, labels: np.ndarray, sizes: tuple[int, ...], k: int
) -> np.ndarray:
    """(k, sum(sizes)) from each row's label."""
    shares = np.zeros((len(codes), line_length(k)))
    shares[np.arange(len(codes)), labels] = weights
    return count_levels(codes, shares, sizes, k)


def normalised(counts: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """Each count's share of its column's total."""
    return share(counts, np.add.reduceat(counts, _starts(sizes), axis=1).repeat(sizes, axis=1))


def log_likelihoods(counts: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """(K,) of the counts under their own shares."""
    return xlogy(counts, normalised(counts, sizes)).sum(axis=1)


def _starts(sizes: tuple[int, ...]) -> np.ndarray:
    return np.cumsum((0, *sizes[:-1]))
