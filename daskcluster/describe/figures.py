"""The means, medians and shares of the rows that have each label, as a groupby would give them.

A fitted centre is none of these: a mixture counts rows in part, a medoid is one row, and transforms bend it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.kernels.column_statistics import column_moments
from daskcluster.kernels.moments import Moments, effective_size, share
from daskcluster.model.base import Model
from daskcluster.model.schema import Schema

MEAN, MEDIAN = "mean", "median"
#: The columns of components.parquet that hold a cluster's figures.
COLUMNS = ("row_average", "row_spread", "row_shares")
# A value is an outlier if it holds this share of its column's variance, and lies this many deviations out.
_DOMINANT, _FAR = 0.2, 5
# Values whose spread is below this share of their size differ by floating-point rounding alone.
_SAME = 1e-12


@dataclass(frozen=True)
class Figures:
    """The arrays have a row for each of K clusters, and a last one for all rows. NaN is not known."""

    statistics: list[str]  #: whether each numeric column has a mean or a median
    n_sampled: int | None  #: the rows that the figures come from, or None if that is all of them
    averages: np.ndarray  #: (K + 1, d) rounded to the second digit of their spreads
    spreads: np.ndarray  #: (K + 1, d) standard deviations of means, and interquartile ranges of medians
    shares: np.ndarray  #: (K + 1, m) of each level, among the rows that have a value in its column

    def stored(self) -> tuple[dict[str, list[Any]], dict[str, Any]]:
        """Return the columns for the components table and the provenance's `figures`, in JSON's types."""
        arrays = zip(COLUMNS, (self.averages, self.spreads, self.shares), strict=True)
        lists = {name: list(map(_listed, array)) for name, array in arrays if array.size}
        whole = {name: rows.pop() for name, rows in lists.items()}
        return lists, {"statistics": self.statistics, "n_sampled": self.n_sampled, **whole}

    @staticmethod
    def restore(model: Model) -> Figures:
        """Read a model's figures. All are NaN where it has none, as after `partial_fit`."""
        table, schema = model.tables["components"], model.schema
        whole = model.provenance.figures if table.columns.isin(COLUMNS).any() else {}
        widths = len(schema.numeric), len(schema.numeric), len(schema.level_names)
        arrays = [np.full((len(table) + 1, width), np.nan) for width in widths]
        for name, array in zip(COLUMNS, arrays, strict=True):
            for k, row in enumerate([*table[name], whole[name]] if name in whole else []):
                array[k] = np.array(row, float)
        return Figures(whole.get("statistics", [MEAN] * widths[0]), whole.get("n_sampled"), *arrays)

    def select(self, numeric: list[int], levels: np.ndarray) -> Figures:
        """Return the figures of some numeric columns and some levels."""
        statistics = [self.statistics[j] for j in numeric]
        arrays = self.averages[:, numeric], self.spreads[:, numeric], self.shares[:, levels]
        return Figures(statistics, self.n_sampled, *arrays)


class Census:
    """Rows that are ready to be described under any number of labellings."""

    def __init__(self, schema: Schema, sample: Sample, complete: bool) -> None:
        """`complete` says whether the sample holds every row of the fit."""
        d = len(schema.numeric)
        self.sample, self.complete, self.schema = sample, complete, schema
        self._numbers = schema.decode(sample.values[:, :d]) if schema.transforms else sample.values[:, :d]
        gaps = np.isnan(self._numbers)
        self._seen = ~gaps if gaps.any() else None
        everyone = np.zeros(len(sample), np.intp)
        self._whole = (
            self._moments(everyone, 1) if gaps.any() else column_moments(self._numbers, sample.weights)
        )
        n_values = len(sample) - gaps.sum(axis=0)
        mean, deviation = self._whole.means[0], np.sqrt(np.maximum(self._whole.covariances[0], 0))
        reach = np.fmax(np.fmax.reduce(self._numbers) - mean, mean - np.fmin.reduce(self._numbers))
        evenness = sample.weights.mean() / sample.weights.max()
        # An outlier would drag a mean far from the other rows, and could be worked out from it.
        dominated = reach > deviation * np.maximum(_FAR, np.sqrt(_DOMINANT * n_values * evenness))
        #: for each column that has medians, the rows that have a value, in ascending order of it
        self._orders: dict[int, np.ndarray] = {}
        for j in sorted({*np.flatnonzero(dominated).tolist(), *schema.transforms}):
            column = self._numbers[:, j]
            order = np.argsort(column)[: int(n_values[j])]
            # Where most rows share one value, such as zero, that would be nearly every cluster's median.
            if len(order) and (
                dominated[j] or 2 * (column == column[order[len(order) // 2]]).sum() < len(order)
            ):
                self._orders[j] = order

    def figures(self, places: np.ndarray, k: int, least: int, least_effective: int) -> Figures:
        """Describe `k` clusters, given each row's place among them or −1 for noise.

        A figure that would rest on fewer than `least` values is left out, and so is one whose effective size
        is under `least_effective`, since a row with half of the weight is the median of every column.
        """
        labels, weights = np.where(places < 0, k, places), self.sample.weights
        own = self._moments(labels, k + 1)
        averages = np.r_[own.means[:k], self._whole.means]
        spreads = np.sqrt(np.maximum(np.r_[own.covariances[:k], self._whole.covariances], 0))
        for j, order in self._orders.items():
            values, copies = self._numbers[order, j], weights[order]
            by_label = _quartiles(values, copies, labels[order], k + 1)[:, :k]
            low, averages[:, j], high = np.c_[by_label, _quartiles(values, copies, 0 * order, 1)]
            spreads[:, j] = high - low

        def scarce(seen: np.ndarray | None) -> np.ndarray:
            few = _with_total(_sums(labels, np.ones(len(labels)), seen, k + 1)) < least
            if least_effective <= 1 or weights.min() == weights.max():
                return few
            sums = (_with_total(_sums(labels, item, seen, k + 1)) for item in self._weights_and_squares)
            return few | (effective_size(*sums) < least_effective - 0.5)

        unknown = scarce(self._seen)
        averages, spreads = (np.where(unknown, np.nan, array) for array in _rounded(averages, spreads))
        d, shares = averages.shape[1], [np.empty((k + 1, 0))]
        for j, levels in enumerate(self.schema.levels, d):
            seen = ~np.isnan(codes := self.sample.values[:, j])
            cells = labels[seen] * len(levels) + codes[seen].astype(np.intp)
            sums = _with_total(np.bincount(cells, weights[seen], (k + 1) * len(levels)).reshape(k + 1, -1))
            shares.append(np.where(scarce(seen[:, None]), np.nan, share(sums, sums.sum(axis=1)[:, None])))
        statistics = [MEDIAN if j in self._orders else MEAN for j in range(d)]
        n_sampled = None if self.complete else len(self.sample)
        return Figures(statistics, n_sampled, averages, spreads, np.hstack(shares))

    @cached_property
    def _weights_and_squares(self) -> tuple[np.ndarray, np.ndarray]:
        sample = self.sample.times(1 / self.sample.weights.max())
        return sample.weights, sample.weights * sample.row_weights(len(self.schema.numeric))

    def _moments(self, labels: np.ndarray, k: int) -> Moments:
        by_label = Moments.by_label if self._seen is None else Moments.observed
        return by_label(self._numbers, self.sample.weights, labels, k)


def _sums(labels: np.ndarray, weights: np.ndarray, seen: np.ndarray | None, k: int) -> np.ndarray:
    """Return the (k, d) weight of each label's rows that have a value in each column, or (k, 1) of all."""
    if seen is None:
        return np.bincount(labels, weights, k)[:, None]
    return np.array([np.bincount(labels, weights * column, k) for column in seen.T]).T


def _listed(row: np.ndarray) -> list[float | None] | None:
    """Write None for a figure that is not known, and for a whole row of them."""
    unknown = np.isnan(row)
    return None if unknown.all() else np.where(unknown, np.array(None), row).tolist()


def _with_total(sums: np.ndarray) -> np.ndarray:
    """Replace the last row, which is the noise's, with the sum of all."""
    return np.r_[sums[:-1], sums.sum(axis=0, keepdims=True)]


def _quartiles(values: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Return the (3, k) quartiles of ascending values by label. Whole weights count as copies of a row."""
    order = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")
    # Other weights count as very many copies, which leaves nothing to interpolate.
    copies = weights if (weights == weights.round()).all() else (weights * (2**50 / weights.sum())).round()
    sizes, passed = np.bincount(labels, copies, k), copies[order].cumsum()
    ranks = sizes.cumsum() - sizes + np.outer([0.25, 0.5, 0.75], np.maximum(sizes - 1, 0))
    below, above = (
        values[order[np.minimum(np.searchsorted(passed, rank, side="right"), len(order) - 1)]]
        for rank in (np.floor(ranks), np.ceil(ranks))
    )
    return below + ranks % 1 * (above - below)


def _rounded(averages: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep only the digits that are shown, as an exact median is some row's value."""
    varies = spreads > np.maximum(_SAME * np.abs(averages), 1e-290)
    spreads = np.where(varies, spreads, 1.0)

    def to_second_digit(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        factor = 10.0 ** np.maximum(0, 1 - np.floor(np.log10(reference)))
        # Undoing a transform leaves a median such as 173.5 a hair to one side.
        return (values * factor).round(6).round() / factor

    spreads = to_second_digit(spreads, spreads)
    return np.where(varies, to_second_digit(averages, spreads), averages), spreads * varies
