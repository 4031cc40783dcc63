"""Which groups are alike, and which are unusual.

A group is taken as the mixture of its clusters, each a Gaussian with the cluster's centre and variances. Two
groups are as far apart as the maximum mean discrepancy of their mixtures (Gretton and others, 2012), which
random Fourier features (Rahimi and Recht, 2007) make a Euclidean distance. It does not depend on K or on ids.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from daskcluster.model.groups import GroupedModel, Key
from daskcluster.wording import level_text, number, shorten, whole_percent

# So many numeric columns are compared, and as many levels: those that most groups have.
_MOST_FEATURES = 32
# The kernel mixes these bandwidths. Under a narrow one alone, all groups that are far off are equally far.
_BANDWIDTHS = np.geomspace(0.5, 8, 128)
# A group's neighbours are sought among this many others, for the second number of groups at a time.
_MOST_RIVALS, _BLOCK = 2000, 500
# A group is judged by a farther neighbour than its nearest, so that two odd ones do not hide each other.
_NEIGHBOUR = 3
# A group is unusual if that neighbour is this many times as far off as is typical.
_UNUSUAL = 2.0
# Sampling alone parts two groups by about √(1/n + 1/m), and this many times that is beyond chance.
_BEYOND_CHANCE = 3.0
# A mean is told if it is this many scales from the typical one, and a spread if its logarithm is.
_NOTABLE = 0.5
# The standard deviation of a level that half of the rows have.
_LEVEL_SCALE = 0.5


@dataclass(frozen=True)
class _Outline:
    """The features of one group's clusters. A feature is a numeric column's name, or a column and a level."""

    features: tuple[Any, ...]
    weights: np.ndarray  #: (K,)
    centres: np.ndarray  #: (K, features)
    variances: np.ndarray

    @staticmethod
    def of(outline: Mapping[str, Any], known: dict[Any, Any]) -> _Outline:
        """Read a stored outline. Groups with the same features share them, by way of `known`."""
        k, columns = len(outline["cluster"]), outline["columns"][:_MOST_FEATURES]
        sizes = np.array(outline["rows"] or [1] * k, float)
        centres, variances, shares = (
            np.nan_to_num(np.array(outline[name], float).reshape(k, -1))
            for name in ("centre", "variance", "shares")
        )
        levels = [(name, label) for name, labels in outline["levels"].items() for label in labels]
        common = np.sort(np.argsort(-(sizes @ shares), kind="stable")[:_MOST_FEATURES])
        features = (*columns, *(levels[j] for j in common))
        return _Outline(
            known.setdefault(features, features),
            sizes / (sizes.sum() or 1),
            np.hstack([centres[:, : len(columns)], shares[:, common]]),
            np.hstack([variances[:, : len(columns)], np.zeros((k, len(common)))]),
        )


class Likeness:
    """The comparison of the groups that have a model. Its arrays follow `keys`."""

    def __init__(self, model: GroupedModel) -> None:
        rows = dict(zip(model.keys, model.groups["rows"], strict=True))
        self.keys: list[Key] = list(model.members)
        self.sizes = np.array([rows[key] for key in self.keys], float)
        self.warned: dict[Key, str] = {}  #: the first warning of each group whose fit gave any
        outlines = list(self._outlines(model))
        counts = Counter(feature for outline in outlines for feature in outline.features)
        ranked = [feature for feature, _ in counts.most_common()]
        self.columns: list[str] = [name for name in ranked if isinstance(name, str)][:_MOST_FEATURES]
        self.levels = [level for level in ranked if not isinstance(level, str)][:_MOST_FEATURES]
        places = {feature: place for place, feature in enumerate([*self.columns, *self.levels])}
        # A level that a group lacks has none of its rows, and of a column that it lacks nothing is known.
        blank = np.r_[np.full(len(self.columns), np.nan), np.zeros(len(self.levels))]
        aligned = [_aligned(outline, places, blank) for outline in outlines]
        #: (G, features) of all of each group's rows, with NaN where the group lacks the column
        self.means = np.array([own.weights @ own.centres for own in aligned])
        squares = zip(aligned, self.means, strict=True)
        self.spreads = np.sqrt([own.weights @ (own.variances + (own.centres - m) ** 2) for own, m in squares])
        self.typical, self.typical_spread = np.nanmedian(self.means, 0), np.nanmedian(self.spreads, 0)
        scale = np.hypot(self.typical_spread, np.nanmedian(np.abs(self.means - self.typical), 0))
        self.scale = np.where(np.isnan(blank), np.where(scale > 0, scale, 1.0), _LEVEL_SCALE)
        frequencies = np.random.default_rng(0).normal(size=(len(blank), len(_BANDWIDTHS))) / _BANDWIDTHS
        frequencies /= np.sqrt(max(1, len(blank))) * self.scale[:, None]
        self.points = np.array([self._embedded(own, frequencies) for own in aligned], np.float32)

    def _outlines(self, model: GroupedModel) -> Iterable[_Outline]:
        known: dict[Any, Any] = {}
        for key in self.keys:
            if (outline := model.outline(key))["warnings"]:
                self.warned[key] = shorten(outline["warnings"][0], 400)
            yield _Outline.of(outline, known)

    def _embedded(self, own: _Outline, frequencies: np.ndarray) -> np.ndarray:
        """Return the characteristic function of a group's mixture at the frequencies."""
        lacking = np.isnan(own.centres)
        phases = np.where(lacking, 0, own.centres - self.typical) @ frequencies
        sizes = np.exp(-np.where(lacking, self.typical_spread**2, own.variances) @ frequencies**2 / 2)
        waves = np.hstack([sizes * np.cos(phases), sizes * np.sin(phases)])
        return own.weights @ waves / np.sqrt(len(_BANDWIDTHS))

    @property
    def is_comparable(self) -> bool:
        """Whether there are groups enough, and any column, to say which are alike."""
        return len(self.keys) > 2 and bool(self.columns or self.levels)

    @cached_property
    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions (G, m) of each group's nearest others, the nearest first, and their distances."""
        n_groups, points = len(self.keys), self.points - self.points.mean(axis=0)
        rivals = np.sort(np.random.default_rng(0).permutation(n_groups)[:_MOST_RIVALS])
        others, m = points[rivals], min(_NEIGHBOUR, (n_groups + 1) // 3)
        nearest = np.empty((n_groups, m), np.intp)
        for start in range(0, n_groups, _BLOCK):
            block = np.arange(start, min(start + _BLOCK, n_groups))
            gaps = (others**2).sum(axis=1) - 2 * points[block] @ others.T
            gaps[block[:, None] == rivals] = np.inf
            nearest[block] = rivals[np.argpartition(gaps, np.arange(m))[:, :m]]
        return nearest, np.column_stack([np.linalg.norm(points - points[own], axis=1) for own in nearest.T])

    @cached_property
    def unusual(self) -> np.ndarray:
        """The positions of the groups that lie far from the others, the farthest first."""
        if not self.is_comparable:
            return np.empty(0, np.intp)
        nearest, distances = (item[:, -1] for item in self.neighbours)
        chance = np.sqrt(1 / self.sizes + 1 / self.sizes[nearest])
        far = distances > np.maximum(_UNUSUAL * np.median(distances), _BEYOND_CHANCE * chance)
        return np.flatnonzero(far)[np.argsort(-distances[far], kind="stable")]

    def closest_pairs(self, most: int) -> list[tuple[int, int]]:
        """Return the positions of the pairs of groups that are most alike."""
        nearest, distances = (item[:, 0] for item in self.neighbours)
        order = np.argsort(distances, kind="stable")[: 2 * most].tolist()
        pairs = ((min(own, int(nearest[own])), max(own, int(nearest[own]))) for own in order)
        return list(dict.fromkeys(pairs))[:most]

    def varied_columns(self, most: int) -> list[str]:
        """Return the numeric columns in which the groups differ most, in their usual order."""
        differences = np.nanmean(np.abs(self.means - self.typical) / self.scale, axis=0)[: len(self.columns)]
        return [self.columns[j] for j in np.sort(np.argsort(-differences, kind="stable")[:most])]

    def traits(self, group: int, most: int = 3) -> list[str]:
        """Return what sets a group apart from the typical one, such as "mean fare 34 (typical: 13)"."""
        d, found = len(self.columns), []
        shifts = np.nan_to_num(np.abs(self.means[group] - self.typical) / self.scale)
        floor = self.scale / 10
        widths = np.nan_to_num(np.abs(np.log((self.spreads[group] + floor) / (self.typical_spread + floor))))
        for j, name in enumerate(self.columns):
            word, own, usual = "mean", self.means[group, j], self.typical[j]
            if shifts[j] < _NOTABLE:
                word, own, usual = "spread of", self.spreads[group, j], self.typical_spread[j]
            own, usual = number(own, self.scale[j]), number(usual, self.scale[j])
            found.append((max(shifts[j], widths[j]), f"{word} {shorten(name, 40)} {own} (typical: {usual})"))
        for j, (name, label) in enumerate(self.levels, d):
            own, usual = whole_percent(self.means[group, j]), whole_percent(self.typical[j])
            found.append((shifts[j], f"{shorten(name, 40)} = {level_text(label)} {own} (typical: {usual})"))
        found.sort(key=lambda item: -item[0])
        return [text for size, text in found[:most] if size >= _NOTABLE]


def _aligned(outline: _Outline, places: Mapping[Any, int], blank: np.ndarray) -> _Outline:
    """Return an outline in the features that are compared."""
    if outline.features == tuple(places):
        return outline
    own = [j for j, feature in enumerate(outline.features) if feature in places]
    centres, variances = np.tile(blank, (2, len(outline.weights), 1))
    targets = [places[outline.features[j]] for j in own]
    centres[:, targets], variances[:, targets] = outline.centres[:, own], outline.variances[:, own]
    return _Outline((), outline.weights, centres, variances)
