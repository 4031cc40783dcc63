"""The clusters as arrays, and the traits by which each differs from the others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskcluster.describe.figures import MEDIAN, Figures
from daskcluster.model.base import Model
from daskcluster.model.schema import Schema
from daskcluster.wording import left_to_right, level_text, number, whole_percent

# Spreads that differ by this ratio part two clusters as much as centres that differ by one deviation.
_WIDER = 2.5
# Without it, a level that one cluster has to itself would outrank any number.
_LEAST_LEVEL_VARIANCE = 0.01
_MOST_TRAITS = 3
# A cluster is compared with this many of the largest, in the features where it stands out most.
_MOST_RIVALS, _MOST_FEATURES = 100, 64
# A trait after the first must part the cluster from some other by this many standard deviations.
_NOTABLE = 0.5
# The spread is told too where it differs from that of all rows, and the centre is within this many of theirs.
_CENTRAL = 0.25
#: The clusters' colours by id: matplotlib's tab20 and tab20b without the greys, which stand for all rows.
PALETTE = (
    "#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#bcbd22", "#17becf",
    "#393b79", "#637939", "#8c6d31", "#843c39", "#7b4173", "#6b6ecf", "#b5cf6b", "#e7ba52", "#d6616b",
    "#ce6dbd", "#9c9ede", "#cedb9c", "#e7cb94", "#e7969c", "#de9ed6", "#aec7e8", "#ffbb78", "#98df8a",
    "#ff9896", "#f7b6d2", "#9edae5",
)  # fmt: skip


@dataclass(frozen=True)
class Clusters:
    """The clusters' centres and spreads, by ascending id.

    The m features are the d numeric columns, transformed, and then each level's indicator.
    """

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
    def of(model: Model) -> Clusters:
        components, schema, origin = model.tables["components"], model.schema, model.provenance
        constant = set(origin.constant_columns)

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
            figures=Figures.restore(model),
            counts=(counts := components.get("rows", components["size"]).to_numpy()),
            row_weights=counts / origin.total_weight if "rows" in components else weights,
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def n_numeric(self) -> int:
        return self.input_centres.shape[1]

    @cached_property
    def shares(self) -> np.ndarray:
        """Each level's share (K + 1, m - d) of each cluster's rows and of all, or else its fitted share."""
        fitted = np.vstack([self.centres, self.mean])[:, self.n_numeric :]
        return np.where(np.isnan(self.figures.shares), fitted, self.figures.shares)

    def shares_in(self, column: int) -> np.ndarray:
        """Return the `shares` of one categorical column's levels."""
        span = self.spans[column]
        return self.shares[:, span.start - self.n_numeric : span.stop - self.n_numeric]

    @property
    def shares_title(self) -> str:
        """A phrase that says where the `shares` come from."""
        if np.isnan(self.figures.shares).all():
            return "fitted shares of levels"
        return "shares of levels" if self.figures.n_sampled is None else "sampled shares of levels"

    @cached_property
    def spans(self) -> dict[int, slice]:
        """The slice of features that belongs to each categorical column, by the column's position."""
        ends = np.cumsum([self.n_numeric, *map(len, self.schema.levels)]).tolist()
        return {self.n_numeric + j: slice(*ends[j : j + 2]) for j in range(len(ends) - 1)}

    @cached_property
    def mean(self) -> np.ndarray:
        """The weighted mean (m,) of the centres, which is exact where they all agree."""
        return self.centres[0] + self._relative_weights @ (self.centres - self.centres[0])

    @cached_property
    def scale(self) -> np.ndarray:
        """The standard deviation (m,) of all rows, or one for a constant feature."""
        deviation = np.sqrt(self._relative_weights @ (self.variances + (self.centres - self.mean) ** 2))
        return np.where(deviation > 0, deviation, 1.0)

    @cached_property
    def scores(self) -> np.ndarray:
        """The standardised centres (K, m)."""
        return (self.centres - self.mean) / self.scale

    @cached_property
    def explained(self) -> np.ndarray:
        """The share (m,) of each feature's variance that lies between the clusters."""
        return self._relative_weights @ self.scores**2

    def largest(self, limit: int) -> np.ndarray:
        """Return the ascending positions of at most `limit` of the heaviest clusters."""
        return highest(self.weights, limit)

    @cached_property
    def owners(self) -> np.ndarray:
        """The column (m,) that each feature belongs to."""
        counts = [1] * self.n_numeric + list(map(len, self.schema.levels))
        return np.repeat(np.arange(len(counts)), counts)

    @cached_property
    def associations(self) -> np.ndarray:
        """How strongly each column depends on the cluster: `explained`, or Cramér's V squared for levels."""
        of_levels = [
            self.explained[span] @ (1 - self.mean[span]) / max(1, min(len(self), span.stop - span.start) - 1)
            for span in self.spans.values()
        ]
        return np.r_[self.explained[: self.n_numeric], of_levels]

    @cached_property
    def input_overall(self) -> np.ndarray:
        """The centre and the spread (2, d) of all rows, in the input's units."""
        mean, scale = self.mean[: self.n_numeric], self.scale[: self.n_numeric]
        low, centre, high = self.schema.decode(np.array([mean - scale, mean, mean + scale]))
        return np.array([centre, (high - low) / 2])

    @cached_property
    def resolutions(self) -> np.ndarray:
        """The typical spread (d,) within a cluster, which says how many digits of a centre matter."""
        spreads, centres = self.input_spreads, self.input_centres
        overall = np.sqrt(self.weights @ (spreads**2 + (centres - np.average(centres, 0, self.weights)) ** 2))
        typical = np.maximum(np.median(spreads, axis=0), overall / 100)
        # Under a transform, clusters differ by orders of magnitude, and the smallest needs its digits too.
        for j in self.schema.transforms:
            typical[j] = np.maximum(spreads[:, j], np.abs(centres[:, j]) / 100).min()
        return np.where(spreads.any(axis=0), typical, 0.0)

    def separations(self, some: np.ndarray, others: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return how far each feature separates two clusters (some, others, features), in deviations."""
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
        """Return the clusters in some of the columns, as `Schema.select` orders them."""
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
    def _relative_weights(self) -> np.ndarray:
        """The clusters' shares (K,) of the rows that are not noise."""
        return self.weights / self.weights.sum()


def highest(values: np.ndarray, limit: int) -> np.ndarray:
    """Return the ascending positions of at most `limit` of the highest values."""
    return np.sort(np.argsort(-values, kind="stable")[:limit])


def traits(clusters: Clusters) -> list[list[str]]:
    """Return a few phrases that set each cluster apart, such as "mean dep_delay 34 (all: 13)".

    The most telling comes first, and no two clusters have the same phrases.
    """
    if len(clusters) == 1:
        return [["all rows"]]
    rivals = clusters.largest(_MOST_RIVALS)
    features = [list(_telling_features(clusters, k, rivals[rivals != k])) for k in range(len(clusters))]

    found, twins = [], dict[tuple[str, ...], int]()
    for k, chosen in enumerate(features):
        own = tuple(
            _numeric_trait(clusters, k, j) if j < clusters.n_numeric else _level_trait(clusters, k, j)
            for j in chosen
        )
        found.append([*own, *([f"much like cluster {twins[own]}"] if own in twins else [])])
        twins[own] = clusters.ids[k]
    return found


def _telling_features(clusters: Clusters, k: int, rivals: np.ndarray) -> Iterator[int]:
    """Yield features greedily, each to separate cluster `k` from the rivals that it still resembles."""
    features, d = highest(np.abs(clusters.scores[k]), _MOST_FEATURES), clusters.n_numeric
    gaps, scores = clusters.separations(np.array([k]), rivals, features)[0], clusters.scores[k, features]
    weights = (clusters.weights[rivals] + 1e-12) / (clusters.weights[rivals].max() + 1e-12)
    # A reader learns less from a figure that is also that of all rows, or from a level that is lacking.
    appeal = np.clip(2 * np.abs(scores) / (np.abs(scores).max() + 1e-12), 0.1, 1)
    appeal[(features >= d) & (scores < 0)] /= 2
    # Medians may agree where centres differ, as in a column that is mostly zero.
    numeric, averages = features < d, clusters.figures.averages
    appeal[numeric] /= np.where(averages[k, features[numeric]] == averages[-1, features[numeric]], 2, 1)
    overlaps, left = np.exp(-(gaps**2) / 8), np.ones((len(rivals), 1))
    # Once the cluster is told from all others, further traits are ranked by their own strength.
    strengths = 0.05 * np.average(gaps / (gaps + 4), 0, weights)
    levels = (features >= d) & (np.abs(scores) >= _CENTRAL)
    for place in range(1, _MOST_TRAITS + 1):
        if place == _MOST_TRAITS and (weights * left[:, 0]).max() < 0.5 and (appeal * levels).any():
            # Correlated numbers would otherwise take every place.
            appeal *= levels
        best = int((appeal * (weights @ np.maximum(left - overlaps, 0) + strengths + 1e-12)).argmax())
        yield int(features[best])
        left = np.minimum(left, overlaps[:, [best]])
        appeal *= (clusters.owners[features] != clusters.owners[features[best]]) & (
            gaps.max(axis=0) >= _NOTABLE
        )
        levels &= features[best] < d
        if not appeal.any():
            return


def _level_trait(clusters: Clusters, k: int, j: int) -> str:
    schema, column, d = clusters.schema, clusters.owners[j], clusters.n_numeric
    label = schema.levels[column - d].labels[j - clusters.spans[column].start]
    own, overall = map(whole_percent, clusters.shares[[k, -1], j - d])
    source = "" if clusters.figures.n_sampled is None else "in a sample, "
    if np.isnan(clusters.figures.shares[k, j - d]):
        source = "fitted share of "
    # Two numbers side by side, as in "plan 1 22%", would be hard to read.
    level = f"= {label} in" if str(label).isdigit() else level_text(label)
    return f"{source}{left_to_right(schema.columns[column])} {level} {own} (all: {overall})"


def _numeric_trait(clusters: Clusters, k: int, j: int) -> str:
    """Word a column's mean or median, or its fitted centre where the model has no figure of the rows."""
    figures, sign = clusters.figures, " ± "
    if np.isnan(figures.averages[[k, -1], j]).any():
        statistic, step = "fitted centre of", clusters.resolutions[j]
        pairs = (clusters.input_centres[k, j], clusters.input_spreads[k, j]), clusters.input_overall[:, j]
        texts = [(number(centre, step), number(spread, step)) for centre, spread in pairs]
    else:
        statistic = figures.statistics[j]
        sign = ", IQR " if statistic == MEDIAN else sign
        statistic = f"normalised {statistic}" if clusters.schema.unit else statistic
        statistic = statistic if figures.n_sampled is None else f"sample {statistic}"
        texts = [
            (number(average, spread), number(spread, spread)) if spread else (f"{average:z,.10g}", "0")
            for average, spread in zip(figures.averages[[k, -1], j], figures.spreads[[k, -1], j], strict=True)
        ]
    ratio = clusters.variances[k, j] / clusters.scale[j] ** 2
    wide = ratio > 2 or (abs(clusters.scores[k, j]) < _CENTRAL and ratio < 0.5)
    own, overall = (sign.join(text) if wide else text[0] for text in texts)
    return f"{statistic} {left_to_right(clusters.schema.columns[j])} {own} (all: {overall})"
