"""The clusters as arrays, and how each differs from the others."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskcluster.describe.figures import Figures
from daskcluster.features.schema import Schema
from daskcluster.store.result import FitResult

# Spreads that differ by this ratio part two clusters as much as centres that differ by one deviation.
_WIDER = 2.5
# Without it, a level that one cluster has to itself would outrank any number.
_LEAST_LEVEL_VARIANCE = 0.01


@dataclass(frozen=True)
class Clusters:
    """By ascending id. The m features are the d numeric columns, transformed, then each level's indicator."""

    schema: Schema
    ids: np.ndarray  #: (K,)
    weights: np.ndarray  #: (K,) summing to one, less any noise
    sizes: np.ndarray  #: (K,)
    centres: np.ndarray  #: (K, m); a level's is its share
    variances: np.ndarray  #: (K, m)
    input_centres: np.ndarray  #: (K, d) in the input's units
    input_spreads: np.ndarray  #: (K, d)
    figures: Figures  #: of the rows that have each label
    counts: np.ndarray  #: (K,) the weight of those rows, or else the sizes
    row_weights: np.ndarray  #: (K,) their share of all rows, or else the weights

    @staticmethod
    def of(record: FitResult) -> Clusters:
        components, schema, origin = record.tables["components"], record.schema, record.provenance
        constant = set(origin.get("constant_columns", ()))

        def matrix(name: str) -> np.ndarray:
            return np.array(components[name].tolist(), float)

        prefix = "transformed_" if schema.transforms else ""
        shares = matrix("shares") if schema.levels else np.empty((len(components), 0))
        # A mixture gives a constant column a nominal variance, which is no spread of the rows.
        flat = np.array([name in constant for name in schema.numeric], bool)
        ids, weights, sizes = (components[name].to_numpy() for name in ("cluster", "weight", "size"))
        return Clusters(
            schema,
            ids,
            weights,
            sizes,
            centres=np.hstack([matrix(f"{prefix}centre"), shares]),
            variances=np.hstack([np.where(flat, 0.0, matrix(f"{prefix}variance")), shares * (1 - shares)]),
            input_centres=matrix("centre"),
            input_spreads=np.sqrt(np.where(flat, 0.0, matrix("variance"))),
            figures=Figures.restore(record),
            counts=(counts := components.get("rows", components["size"]).to_numpy()),
            row_weights=counts / origin["total_weight"] if "rows" in components else weights,
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def n_numeric(self) -> int:
        return self.input_centres.shape[1]

    @cached_property
    def shares(self) -> np.ndarray:
        """(K + 1, m - d) each level's share of each cluster's rows and of all, or else the fitted one."""
        fitted = np.vstack([self.centres, self.mean])[:, self.n_numeric :]
        return np.where(np.isnan(self.figures.shares), fitted, self.figures.shares)

    def shares_in(self, column: int) -> np.ndarray:
        """Return the `shares` of one categorical column's levels."""
        span = self.spans[column]
        return self.shares[:, span.start - self.n_numeric : span.stop - self.n_numeric]

    @property
    def shares_title(self) -> str:
        """What the `shares` are, in words."""
        if np.isnan(self.figures.shares).all():
            return "fitted shares of levels"
        return "shares of levels" if self.figures.n_sampled is None else "sampled shares of levels"

    @cached_property
    def spans(self) -> dict[int, slice]:
        """The features of each categorical column, by its place among the columns."""
        ends = np.cumsum([self.n_numeric, *map(len, self.schema.levels)]).tolist()
        return {self.n_numeric + j: slice(*ends[j : j + 2]) for j in range(len(ends) - 1)}

    @cached_property
    def mean(self) -> np.ndarray:
        """(m,) the weighted mean of the centres, exact where they all agree."""
        return self.centres[0] + self._parts @ (self.centres - self.centres[0])

    @cached_property
    def scale(self) -> np.ndarray:
        """(m,) the standard deviation of all rows; one for a constant feature."""
        deviation = np.sqrt(self._parts @ (self.variances + (self.centres - self.mean) ** 2))
        return np.where(deviation > 0, deviation, 1.0)

    @cached_property
    def scores(self) -> np.ndarray:
        """(K, m) the centres, standardised."""
        return (self.centres - self.mean) / self.scale

    @cached_property
    def explained(self) -> np.ndarray:
        """(m,) the share of each feature's variance that lies between the clusters."""
        return self._parts @ self.scores**2

    def largest(self, limit: int) -> np.ndarray:
        """The positions of at most `limit` of the heaviest clusters, ascending."""
        return highest(self.weights, limit)

    @cached_property
    def owners(self) -> np.ndarray:
        """(m,) each feature's column."""
        counts = [1] * self.n_numeric + list(map(len, self.schema.levels))
        return np.repeat(np.arange(len(counts)), counts)

    @cached_property
    def associations(self) -> np.ndarray:
        """For each column, `explained`, or for levels Cramér's V squared."""
        of_levels = [
            self.explained[span] @ (1 - self.mean[span]) / max(1, min(len(self), span.stop - span.start) - 1)
            for span in self.spans.values()
        ]
        return np.r_[self.explained[: self.n_numeric], of_levels]

    @cached_property
    def input_overall(self) -> np.ndarray:
        """(2, d) the centre and the spread of all rows, as `input_centres` and `input_spreads` have them."""
        mean, scale = self.mean[: self.n_numeric], self.scale[: self.n_numeric]
        low, centre, high = self.schema.decode(np.array([mean - scale, mean, mean + scale]))
        return np.array([centre, (high - low) / 2])

    @cached_property
    def resolutions(self) -> np.ndarray:
        """(d,) the typical spread within a cluster, which says how many digits of a centre matter."""
        spreads, centres = self.input_spreads, self.input_centres
        overall = np.sqrt(self.weights @ (spreads**2 + (centres - np.average(centres, 0, self.weights)) ** 2))
        typical = np.maximum(np.median(spreads, axis=0), overall / 100)
        # Under a transform, clusters differ by orders of magnitude, and the smallest needs its digits too.
        for j in self.schema.transforms:
            typical[j] = np.maximum(spreads[:, j], np.abs(centres[:, j]) / 100).min()
        return np.where(spreads.any(axis=0), typical, 0.0)

    def separations(self, some: np.ndarray, others: np.ndarray, features: np.ndarray) -> np.ndarray:
        """(some, others, features) how far one feature parts two clusters, in their standard deviations."""
        scale, numeric = self.scale[features], features < self.n_numeric
        floor = np.where(numeric, 1e-12, _LEAST_LEVEL_VARIANCE / scale**2)
        ours, theirs = np.ix_(some, features), np.ix_(others, features)
        own, their = (np.maximum(self.variances[cells] / scale**2, floor) for cells in (ours, theirs))
        shifts = np.abs(self.scores[ours][:, None] - self.scores[theirs]) / np.sqrt(
            (own[:, None] + their) / 2
        )
        widths = np.abs(np.log(own[:, None] / their)) / 2 / np.log(_WIDER)
        # Spreads that differ by less than half are seldom what makes two clusters.
        return np.maximum(shifts, np.minimum(widths, 2) * (numeric & (widths > 0.5)))

    def select(self, places: list[int]) -> Clusters:
        """In some of the columns, as `Schema.select` orders them."""
        numeric = [j for j in places if j < self.n_numeric]
        levels = [np.flatnonzero(self.owners == j) for j in places if j >= self.n_numeric]
        features = np.concatenate([np.array(numeric, np.intp), *levels])
        return replace(
            self,
            schema=self.schema.select(places),
            centres=self.centres[:, features],
            variances=self.variances[:, features],
            input_centres=self.input_centres[:, numeric],
            input_spreads=self.input_spreads[:, numeric],
            figures=self.figures.select(numeric, features[len(numeric) :] - self.n_numeric),
        )

    @cached_property
    def _parts(self) -> np.ndarray:
        """(K,) shares of the rows that are not noise."""
        return self.weights / self.weights.sum()


def highest(values: np.ndarray, limit: int) -> np.ndarray:
    """The positions of at most `limit` of the highest values, ascending."""
    return np.sort(np.argsort(-values, kind="stable")[:limit])
