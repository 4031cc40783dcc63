"""What a fit saw in its columns, as a few figures against which later data is checked.

Every figure is a share or a mean over several rows, so that none of them gives a row away.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import minimum_spanning_tree

from daskcluster.model.schema import Schema, split_element

#: The shares of a column's values that lie below each of its stored quantiles.
SHARES = np.r_[0.005, np.arange(1, 20) / 20, 0.995]
_EVEN_SHARES = (np.arange(200) + 0.5) / 200
#: Fewer values than this say too little about a column.
LEAST_ROWS = 20
# Columns whose factors are within this ratio of each other may have had the same conversion.
_SAME_FACTOR = 1.15
#: Two columns are linked only by values that have at least this share of the rows.
LINKED_SHARE = 0.05
# Comparing every pair of columns takes time with the square of their number.
_MOST_COLUMNS = 128
# A quantile is the mean of this many neighbouring values, and never includes the four most extreme.
_WINDOW, _EXTREME = 6, 4
_N_BINS = 4
# Merged quantiles are no more exact than those of so many rows.
_MOST_MERGED_ROWS = 4000


@dataclass(frozen=True)
class Cells:
    """Sampled rows by column, with numbers in the input's units, levels as codes, and NaN in the gaps."""

    schema: Schema
    table: dict[str, np.ndarray]
    weights: np.ndarray  #: (n,), with a sum of one
    _sorted: dict[str, Values] = field(default_factory=dict, init=False)

    @staticmethod
    def of(schema: Schema, values: np.ndarray, weights: np.ndarray) -> Cells:
        """Decode rows that `schema` has encoded."""
        columns = np.ascontiguousarray(schema.decode(values).T)
        return Cells(schema, dict(zip(schema.columns, columns, strict=True)), weights / weights.sum())

    @property
    def n_rows(self) -> float:
        """The number of equally weighted rows that would say as much as these."""
        return float(1 / (self.weights @ self.weights))

    def column(self, name: str) -> Values:
        """Return the values that a column has."""
        if name not in self._sorted:
            values = self.table[name]
            order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
            self._sorted[name] = Values(values[order], self.weights[order])
        return self._sorted[name]


@dataclass(frozen=True)
class Values:
    """One column's sampled values in ascending order, with their weights."""

    values: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    def share(self, chosen: np.ndarray) -> float:
        """Return the weighted share of the values for which `chosen` is true."""
        return float(self.weights @ chosen / self.weights.sum()) if len(self) else 0.0

    def bounded_weights(self) -> np.ndarray:
        """Return the weights under the highest cap that leaves no row more than a twentieth of their sum.

        A heavier row would fill several quantiles of every column, and could be read from them.
        """
        if len(self) < LEAST_ROWS or self.weights.max() * LEAST_ROWS <= self.weights.sum():
            return self.weights
        lighter = np.sort(self.weights).cumsum()[-LEAST_ROWS:]
        return np.minimum(self.weights, (lighter / np.arange(1, LEAST_ROWS + 1)).min())

    def passed(self) -> np.ndarray:
        """Return the share of the bounded weights that comes before each value, and then one."""
        weights = self.bounded_weights()
        return np.r_[0, weights.cumsum()] / weights.sum()

    def windows(self, shares: np.ndarray = SHARES) -> np.ndarray:
        """Return the places of the values whose mean is each quantile."""
        weights = self.bounded_weights()
        middles = np.searchsorted(weights.cumsum(), shares * weights.sum())
        starts = np.clip(middles - _WINDOW // 2, _EXTREME, len(self) - _EXTREME - _WINDOW)
        return starts[:, None] + np.arange(_WINDOW)

    def quantiles(self, shares: np.ndarray = SHARES) -> np.ndarray:
        """Return smoothed quantiles. There must be at least `LEAST_ROWS` values."""
        windows = self.values[self.windows(shares)]
        # Adding offsets keeps a value that fills its window exactly as it is.
        return windows[:, 0] + (windows - windows[:, :1]).mean(axis=1)

    def magnitudes(self) -> Values:
        """Return the absolute values, without the zeros."""
        order = np.argsort(np.abs(self.values))[np.count_nonzero(self.values == 0) :]
        return Values(np.abs(self.values[order]), self.weights[order])

    def tally(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the distinct values, with the weighted share and the number of the rows that have each."""
        starts = np.flatnonzero(np.r_[True, self.values[1:] != self.values[:-1]])
        shares = np.add.reduceat(self.weights, starts) / self.weights.sum()
        return self.values[starts], shares, np.diff(starts, append=len(self))

    def commonest(self) -> float:
        """Return the share of the most frequent value. One row is no repetition, however much it weighs."""
        _, shares, counts = self.tally()
        return float(shares[counts > 1].max(initial=0))

    def distance(self, quantiles: np.ndarray) -> float:
        """Return the Kolmogorov–Smirnov distance to the distribution that has these quantiles."""
        # Without this slack, rounding would move a repeated value to the other side of its own quantile.
        slack = (quantiles[-2] - quantiles[1]) / 200 + 1e-9 * np.abs(quantiles)
        passed = self.passed()
        below = passed[np.searchsorted(self.values, quantiles - slack, side="left")]
        up_to = passed[np.searchsorted(self.values, quantiles + slack, side="right")]
        return float(np.maximum(below - SHARES, SHARES - up_to).max(initial=0))


@dataclass(frozen=True)
class Marginal:
    """The distribution of one numeric column."""

    quantiles: list[float]  #: at `SHARES`
    magnitudes: list[float]  #: those that 5% and 95% of the values other than zero are below, or none
    commonest: float  #: the share of the most frequent value

    @staticmethod
    def of(column: Values) -> Marginal:
        """Summarise at least `LEAST_ROWS` values."""
        sizes = column.magnitudes()
        usual = sizes.quantiles(np.array([0.05, 0.95])).tolist() if len(sizes) >= LEAST_ROWS else []
        return Marginal(column.quantiles().tolist(), usual, round(column.commonest(), 4))

    def merged(self, column: Values, share: float) -> Marginal:
        """Return the distribution with later values, which have this `share` of the weight."""
        knots, enough = np.array(self.quantiles), len(column) >= LEAST_ROWS
        # The earlier values beyond the outermost quantiles are taken to reach half a step further.
        knots = np.r_[1.5 * knots[0] - 0.5 * knots[1], knots, 1.5 * knots[-1] - 0.5 * knots[-2]]
        grid, levels = np.union1d(knots, column.quantiles() if enough else knots), np.r_[0, SHARES, 1]
        passed = column.passed()
        # The shares below each point and up to it differ at a repeated value.
        below = -np.interp(-grid, -knots[::-1], -levels[::-1]), passed[np.searchsorted(column.values, grid)]
        up_to = np.interp(grid, knots, levels), passed[np.searchsorted(column.values, grid, side="right")]
        shares = np.column_stack([(1 - share) * old + share * new for old, new in (below, up_to)]).ravel()
        quantiles = np.interp(SHARES, np.maximum.accumulate(shares), grid.repeat(2))
        sizes = np.abs(np.interp(_EVEN_SHARES, SHARES, quantiles))
        sizes, usual = np.sort(sizes[sizes > 0]), self.magnitudes
        if 4 * len(sizes) >= len(_EVEN_SHARES):
            usual = sizes[[len(sizes) // 20, -1 - len(sizes) // 20]].tolist()
        commonest = (1 - share) * self.commonest + share * column.commonest() if enough else self.commonest
        return Marginal(quantiles.tolist(), usual, commonest)


@dataclass(frozen=True)
class Link:
    """How two columns go together."""

    columns: list[str]
    dependence: float  #: Pearson's φ between their quartiles or commonest levels, less what chance gives
    equal: float  #: the share of rows in which they are equal, of those in which either is unusual


@dataclass(frozen=True)
class Baseline:
    """The `baseline` of a model's provenance. It is empty for a model that has none."""

    n_rows: float = 0
    columns: tuple[str, ...] = ()  #: those that it covers
    marginals: dict[str, Marginal] = field(default_factory=dict)
    #: the strongest pairs that connect all columns (Chow and Liu, 1968), so a bad join breaks one of them
    links: tuple[Link, ...] = ()
    commonest_row: float = 0.0  #: the share of the most frequent row

    @staticmethod
    def of(cells: Cells) -> Baseline:
        """Summarise a fit's sample."""
        if cells.schema.sparse or cells.schema.embedding:
            return Baseline()
        names = watched(cells.schema)
        columns = {name: cells.column(name) for name in names if name not in cells.schema.categorical}
        marginals = {name: Marginal.of(item) for name, item in columns.items() if len(item) >= LEAST_ROWS}
        strengths = dependences(cells, names)
        tree = minimum_spanning_tree(np.triu(-strengths, 1))
        links = [
            Link([names[i], names[j]], float(strengths[i, j]), _equal_share(cells, names[i], names[j]))
            for i, j in zip(*tree.nonzero(), strict=True)
        ]
        hashes = pd.util.hash_pandas_object(
            pd.DataFrame({name: cells.table[name] for name in names}), index=False
        )
        order = np.argsort(hashes := hashes.to_numpy())
        commonest = Values(hashes[order], cells.weights[order]).commonest()
        return Baseline(round(cells.n_rows), tuple(names), marginals, tuple(links), round(commonest, 4))

    def merged(self, cells: Cells, share: float) -> Baseline:
        """Return the baseline with later rows, which have this `share` of the weight.

        The same pairs of columns stay linked, unless the later rows outweigh all others.
        """
        marginals = dict(self.marginals)
        for name in self.columns:
            if name not in cells.schema.categorical and len(column := cells.column(name)):
                if name in marginals:
                    marginals[name] = marginals[name].merged(column, share * column.weights.sum())
                elif len(column) >= LEAST_ROWS:
                    marginals[name] = Marginal.of(column)
        n_rows = 1 / ((1 - share) ** 2 / max(self.n_rows, 1) + share**2 / cells.n_rows)
        whole = Baseline.of(cells) if share > 0.5 and cells.n_rows >= self.n_rows / 2 else self
        return replace(whole, n_rows=min(n_rows, max(self.n_rows, _MOST_MERGED_ROWS)), marginals=marginals)

    def stored(self) -> dict[str, Any]:
        """Return the baseline in JSON's types."""
        marginals = {name: vars(item) for name, item in self.marginals.items()}
        return vars(self) | {
            "columns": list(self.columns),
            "marginals": marginals,
            "links": list(map(vars, self.links)),
        }

    @staticmethod
    def restore(stored: dict[str, Any]) -> Baseline:
        """Return the baseline that `stored` gave."""
        marginals = {name: Marginal(**item) for name, item in stored.get("marginals", {}).items()}
        links = tuple(Link(**item) for item in stored.get("links", ()))
        n_rows, columns = stored.get("n_rows", 0), tuple(stored.get("columns", ()))
        return Baseline(n_rows, columns, marginals, links, stored.get("commonest_row", 0.0))


def watched(schema: Schema) -> list[str]:
    """Return the columns that are compared. Those of a very wide table are its first, with vectors last."""
    return sorted(schema.columns, key=lambda name: bool(split_element(name)))[:_MOST_COLUMNS]


def level_shares(schema: Schema, components: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the shares of each categorical column's levels in all of a model's clusters together."""
    if not schema.levels:
        return {}
    shares = np.average(np.array(components["shares"].tolist(), float), 0, components["weight"])
    return dict(
        zip(schema.categorical, np.split(shares, np.cumsum(list(map(len, schema.levels)))), strict=False)
    )


def chance(n_rows: float, other_rows: float) -> float:
    """Return the Kolmogorov–Smirnov distance that two samples of one distribution exceed once in 1,000."""
    return float(2 * np.sqrt(1 / max(n_rows, 1) + 1 / max(other_rows, 1)))


def dependences(cells: Cells, names: list[str], least_share: float = LINKED_SHARE) -> np.ndarray:
    """Return the (d, d) `Link.dependence` of these columns, which is zero for independent ones.

    A bin with less than `least_share` of the rows does not count, or one coincidence would be a dependence.
    """
    generator, d = np.random.default_rng(0), len(names)
    bins = np.column_stack([_bins(cells, name, generator) for name in names])
    members = (bins[:, :, None] == np.arange(_N_BINS)).reshape(len(bins), -1).astype(np.float32)
    joint = (members.T * cells.weights.astype(np.float32)) @ members
    shares = np.diagonal(joint).astype(np.float64)
    inverse = np.divide(1, shares, out=np.zeros_like(shares), where=shares >= least_share)
    terms = (joint - np.outer(shares, shares)) ** 2 * np.outer(inverse, inverse)
    squares = terms.reshape(d, _N_BINS, d, _N_BINS).sum(axis=(1, 3))
    freedom = ((1 - shares) * (inverse > 0)).reshape(d, _N_BINS).sum(axis=1)
    return np.sqrt(np.maximum(squares - np.outer(freedom, freedom) / cells.n_rows, 0)).round(4)


def _bins(cells: Cells, name: str, generator: np.random.Generator) -> np.ndarray:
    """Return each row's quartile, or its level's rank by frequency. A gap takes another row's at random."""
    values, seen = cells.table[name], cells.column(name)
    if not len(seen):
        return np.zeros(len(values), np.intp)
    if len(seen) < len(values):
        values = np.where(np.isnan(values), generator.choice(seen.values, len(values)), values)
    distinct, shares, _ = seen.tally()
    if name in cells.schema.categorical:
        ranks = np.argsort(np.argsort(-shares, kind="stable"))
        return np.minimum(ranks[np.searchsorted(distinct, values)], _N_BINS - 1)
    # By its middle rank, a value that fills most of the column still gets a bin of its own.
    firsts = np.searchsorted(shares.cumsum() - shares / 2, np.arange(1, _N_BINS) / _N_BINS)
    return sum((values >= edge for edge in np.r_[distinct, np.inf][firsts]), np.zeros(len(values), np.intp))


def _equal_share(cells: Cells, first: str, second: str) -> float:
    """Rows in which both hold the commonest value do not count, or any two sparse columns would be equal."""
    one, other = cells.table[first], cells.table[second]
    levels = cells.schema.categorical
    if (first in levels) != (second in levels):
        return 0.0
    if first in levels:
        codes = np.array([*map(levels[first].code, levels[second].labels), np.nan])
        seen = ~np.isnan(other)
        other = np.where(
            seen, np.nan_to_num(codes[np.where(seen, other, -1).astype(np.intp)], nan=-1), np.nan
        )
    both = ~np.isnan(one + other)
    # Decoding a transform rounds.
    if not (equal := np.abs(one - other) <= 1e-12 * np.abs(one)).any():
        return 0.0
    distinct, shares, _ = cells.column(first).tally()
    telling = both & ~(equal & (one == distinct[shares.argmax()]))
    return round(float(equal[telling].mean()), 4) if telling.sum() >= LEAST_ROWS else 0.0


def unit_changes(
    columns: Mapping[str, Values], marginals: Mapping[str, Marginal], chance: float
) -> dict[str, float]:
    """Return the factor of each column whose values look like the earlier ones, all multiplied by it.

    A cluster that comes or goes can have that look too, but it changes the other columns as well. So the
    factor must explain more of a column's change than any column without it has changed, and than `chance`.
    """
    earlier = {name: np.array(marginals[name].quantiles) for name in columns}
    changes = {name: column.distance(earlier[name]) for name, column in columns.items()}
    factors = {name: _factor(columns[name], earlier[name]) for name in columns if changes[name] > chance}
    found = {}
    for name, factor in factors.items():
        left = columns[name].distance(factor * earlier[name])
        others = [
            changes[other] for other in factors if abs(np.log(factors[other] / factor)) > np.log(_SAME_FACTOR)
        ]
        if changes[name] - left > max([left, chance, *others]) and _is_even(
            columns[name], earlier[name], factor
        ):
            found[name] = factor
    return found


def _factor(column: Values, earlier: np.ndarray) -> float:
    """Return the median ratio of the quantiles, in which those near zero count least."""
    before, now = earlier[1:-1], column.quantiles()[1:-1]
    if not (usable := np.sign(before) * np.sign(now) > 0).any():
        return 1.0
    weights = np.abs(before[usable])
    return float(np.quantile(now[usable] / before[usable], 0.5, weights=weights, method="inverted_cdf"))


def _is_even(column: Values, earlier: np.ndarray, factor: float) -> bool:
    """Return whether the quantiles' spacing has changed by the factor too, unlike when a cluster moves."""
    before, now = np.diff(earlier), np.diff(column.quantiles())
    if not (apart := (before > 0) & (now > 0)).any():
        return False
    return bool(abs(np.log(np.median(now[apart] / before[apart]) / factor)) < abs(np.log(factor)) / 2)
