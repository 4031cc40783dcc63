"""Describing any columns of some data by a model's labels, in one pass."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd

from daskcluster.describe.tables import grouped, name_group
from daskcluster.engine.mapping import RowFunction, reduce_parts
from daskcluster.errors import DaskclusterError
from daskcluster.features.chunk import encode
from daskcluster.features.level_counts import LevelCounts, distinct
from daskcluster.io.joined_batches import naming_the_file
from daskcluster.io.source import Batch, Part
from daskcluster.kernels.moments import Moments
from daskcluster.methods.prediction import MatchedInput
from daskcluster.model.levels import Level, Levels
from daskcluster.model.schema import Schema
from daskcluster.model.steps import is_code


@dataclass(frozen=True)
class Crosstab:
    """The weight of a column's levels in each of K clusters."""

    counts: LevelCounts  #: of all clusters. It decides which levels are kept track of.
    table: np.ndarray  #: (m + 1, K) in the order of `counts.spellings`, and last all other levels

    @staticmethod
    def of(
        values: list[Level | None], places: np.ndarray, labels: np.ndarray, weights: np.ndarray, k: int
    ) -> "Crosstab":
        """Count the cells that `distinct` gave, by the rows' labels."""
        counts = LevelCounts().merge(LevelCounts.of(values, places, weights, None))
        levels = _tracked(counts)
        codes = np.array(list(map(levels.code, values)))[places]
        seen = ~np.isnan(codes)
        cells = codes[seen].astype(np.intp) * k + labels[seen]
        return Crosstab(counts, np.bincount(cells, weights[seen], len(levels) * k).reshape(-1, k))

    def merge(self, other: "Crosstab") -> "Crosstab":
        """Return the weights in both sets of rows."""
        counts = self.counts.merge(other.counts)
        return Crosstab(counts, self._by(_tracked(counts)) + other._by(_tracked(counts)))

    def shares(self) -> tuple[list[Level], np.ndarray]:
        """Return the levels, with rare ones pooled, and their (K, m) shares of the cells with a value."""
        levels = self.counts.levels()
        table = self._by(Levels(levels.values, pooled=True))
        with np.errstate(invalid="ignore"):
            return levels.labels, (table[: len(levels)] / table.sum(axis=0)).T

    def _by(self, levels: Levels) -> np.ndarray:
        table = np.zeros((len(levels), self.table.shape[1]))
        codes = [*map(levels.code, self.counts.spellings.values()), len(levels) - 1]
        np.add.at(table, np.array(codes, np.intp), self.table)
        return table


@dataclass(frozen=True)
class Profile:
    """What some columns hold in each of K clusters, as sums that merge and do not grow with the rows."""

    sizes: np.ndarray  #: (K,)
    moments: Moments  #: of each numeric column's values
    crosstabs: Mapping[str, Crosstab]

    def merge(self, other: "Profile") -> "Profile":
        """Return the profile of both sets of rows."""
        crosstabs = {name: item.merge(other.crosstabs[name]) for name, item in self.crosstabs.items()}
        return Profile(self.sizes + other.sizes, self.moments.merge(other.moments), crosstabs)


def _tracked(counts: LevelCounts) -> Levels:
    return Levels(tuple(counts.spellings.values()), pooled=True)


def profile(matched: MatchedInput, asked: bool) -> pd.DataFrame:
    """Describe the source's `described` columns, less ids and free text unless those were `asked` for."""
    source, schema, ids = matched.source, matched.schema, matched.model.cluster_ids
    numeric, categorical = source.described
    places = {name: place for place, name in enumerate(source.columns)}
    task = _Profiling(
        schema, matched.predictor().labeller(), ids, {name: places[name] for name in numeric}, categorical
    )
    found = reduce_parts(task.of_part, source, matched.scheduler, _merge)
    if found is None:
        raise DaskclusterError("No row of the input is in a cluster. Check any filters, weights and gaps.")
    names, shares = [], [np.empty((len(ids), 0))]
    for name, crosstab in found.crosstabs.items():
        if asked or name in schema.categorical or not crosstab.counts.unfit():
            labels, own = crosstab.shares()
            names += [f"{name}={label}" for label in labels]
            shares.append(own)
    seen = found.moments.counts > 0
    groups = {
        **name_group(matched.model),
        "rows": ([""], found.sizes.astype(np.int64) if (found.sizes % 1 == 0).all() else found.sizes),
        "centre": (list(numeric), np.where(seen, found.moments.means, np.nan)),
        "spread": (list(numeric), np.where(seen, np.sqrt(found.moments.covariances), np.nan)),
        "shares": (names, np.hstack(shares)),
    }
    return grouped(groups, ids)


@dataclass(frozen=True, repr=False)
class _Profiling:
    schema: Schema
    labeller: RowFunction
    ids: np.ndarray
    numeric: dict[str, int]  #: each one's place in a batch, where the model's columns come first
    categorical: tuple[str, ...]

    def of_part(self, part: Part) -> Profile | None:
        return reduce(_merge, (naming_the_file(self._of_batch, batch) for batch in part.batches()), None)

    def _of_batch(self, batch: Batch) -> Profile | None:
        chunk = encode(self.schema, replace(batch, values=batch.values[:, : len(self.schema.numeric)]))[0]
        ids, k = self.labeller.apply(chunk, len(batch.values)), len(self.ids)
        if not (used := ids >= 0).any():
            return None
        labels = np.searchsorted(self.ids, ids[used])
        weights = np.ones(len(labels)) if batch.weights is None else batch.weights[used]
        values = batch.values[np.ix_(used, np.array(list(self.numeric.values()), np.intp))].astype(np.float64)
        for column, place in zip(values.T, self.numeric.values(), strict=True):
            if place in self.schema.na_values:
                column[is_code(column, self.schema.na_values[place])] = np.nan
        if (infinite := np.isinf(values).any(axis=0)).any():
            raise DaskclusterError(
                f"Column {list(self.numeric)[infinite.argmax()]!r} of {batch.origin} holds an infinite "
                "value. Replace infinity with a null, or leave the column out."
            )
        crosstabs, fitted = {}, self.schema.categorical
        for name in self.categorical:
            levels, places = distinct(batch, name, fitted.get(name, Levels(())))
            crosstabs[name] = Crosstab.of(levels, places[used], labels, weights, k)
        return Profile(
            np.bincount(labels, weights, k), Moments.observed(values, weights, labels, k), crosstabs
        )


def _merge(*profiles: Profile | None) -> Profile | None:
    present = [item for item in profiles if item is not None]
    return reduce(Profile.merge, present) if present else None
