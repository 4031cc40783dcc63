"""The clusters as arrays, and how each differs from the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

# A centre stands out from this many standard deviations, and a spread from this ratio.
_NOTABLE_SHIFT, _NOTABLE_RATIO = 0.5, 2.5
_MOST_TRAITS = 3


@dataclass(frozen=True)
class Clusters:
    """In the input's units, by ascending id."""

    ids: np.ndarray  #: (K,)
    weights: np.ndarray  #: (K,) summing to one
    sizes: np.ndarray  #: (K,)
    centres: np.ndarray  #: (K, d)
    variances: np.ndarray  #: (K, d)

    @staticmethod
    def of(components: pd.DataFrame) -> Clusters:
        ids, weights, sizes = (components[name].to_numpy() for name in ("cluster", "weight", "size"))
        centres, variances = (np.array(components[name].tolist(), float) for name in ("centre", "variance"))
        return Clusters(ids, weights, sizes, centres, variances)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def mean(self) -> np.ndarray:
        """(d,) the weighted mean of the centres, exact where they all agree."""
        return self.centres[0] + self.weights @ (self.centres - self.centres[0])

    @cached_property
    def scale(self) -> np.ndarray:
        """(d,) the standard deviation of all rows; one for a constant column."""
        deviation = np.sqrt(self.weights @ (self.variances + (self.centres - self.mean) ** 2))
        return np.where(deviation > 0, deviation, 1.0)

    @cached_property
    def scores(self) -> np.ndarray:
        """(K, d) the centres, standardised."""
        return (self.centres - self.mean) / self.scale

    def largest(self, limit: int) -> np.ndarray:
        """The positions of at most `limit` of the heaviest clusters, ascending."""
        return np.sort(np.argsort(-self.weights, kind="stable")[:limit])

    def telling_columns(self, limit: int) -> np.ndarray:
        """At most `limit` columns, in their order: those whose variance lies most between the clusters."""
        return np.sort(np.argsort(-(self.weights @ self.scores**2), kind="stable")[:limit])

    def traits(self, columns: Sequence[str]) -> list[str]:
        """For each cluster, where it differs most from all other rows: "high mass, wide speed"."""
        share = self.weights[:, None]

        def of_others(values: np.ndarray) -> np.ndarray:
            return (self.weights @ values - share * values) / np.maximum(1 - share, 1e-12)

        # The floor keeps a column that is constant within clusters from dividing by zero.
        own = np.maximum(self.variances / self.scale**2, 1e-12)
        centre = of_others(self.scores)
        variance = np.maximum(of_others(own + self.scores**2) - centre**2, 1e-12)
        shifts = (self.scores - centre) / np.sqrt((own + variance) / 2)
        # Spreads are compared by their logarithms, or one wide cluster would make all others narrow.
        ratios = (np.log(own) - of_others(np.log(own))) / 2
        by_shift, by_ratio = np.abs(shifts) / _NOTABLE_SHIFT, np.abs(ratios) / np.log(_NOTABLE_RATIO)
        shifted = by_shift >= np.minimum(by_ratio, 2)
        strengths = np.where(shifted, by_shift, np.minimum(by_ratio, 2)) * ((share > 0) & (share < 1))
        words = np.where(shifted, np.where(shifts > 0, "high", "low"), np.where(ratios > 0, "wide", "narrow"))
        strongest = np.argsort(-strengths, axis=1, kind="stable")[:, :_MOST_TRAITS]
        return [
            ", ".join(f"{words[k, j]} {columns[j]}" for j in best if strengths[k, j] >= 1)
            for k, best in enumerate(strongest)
        ]
