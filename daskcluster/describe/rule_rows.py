"""The rows from which rules are learnt and on which they are judged, with enough from every cluster."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from daskcluster.describe.conditions import Cells
from daskcluster.describe.rule_text import Written, code_of, level_columns, written_levels
from daskcluster.engine.mapping import RowFunction, reduce_parts
from daskcluster.engine.scheduling import Scheduler
from daskcluster.features.chunk import encode_for_fit
from daskcluster.features.level_counts import distinct
from daskcluster.io.joined_batches import naming_the_file
from daskcluster.io.source import Batch, Part, Source
from daskcluster.methods.mixture.cells import LEAST_ROWS
from daskcluster.model.schema import Schema
from daskcluster.model.steps import is_code

#: A cluster's figures never tell of a single row of it.
LEAST_JUDGED = 2
HELD_OUT_ONE_IN = 4
# However many clusters share a sample, each may have this many rows to learn from.
_LEAST_LEARNT = 24
# A pass keeps about so many rows and values, and at least so many rows of each cluster.
_KEPT_ROWS, _KEPT_VALUES, _LEAST_KEPT = 2**18, 2**22, 100
# No row counts for less than this share of the heaviest, so that products of weights stay above zero.
_LIGHTEST = 1e-50


@dataclass(frozen=True)
class Portion:
    """Some rows of a sample in random order, weighted in proportion to what they stand for."""

    rows: np.ndarray
    weights: np.ndarray


def split(groups: np.ndarray, weights: np.ndarray, n_learnt: int, n_judged: int) -> tuple[Portion, Portion]:
    """Draw rows to learn from and others to judge on, about so many of each.

    A quarter of each group is held out, or more of a large one. Half of the places go to the groups in equal
    parts, and half by their weights.
    """
    weights = np.maximum(weights / weights.max(), _LIGHTEST)
    generator, totals = np.random.default_rng(0), np.bincount(groups, weights)
    shares = (1 / np.count_nonzero(totals) + totals / totals.sum()) / 2
    quotas = np.maximum(n_learnt * shares, _LEAST_LEARNT)
    wanted = quotas * (1 + n_judged / n_learnt)
    rows, stand_for = np.arange(len(groups)), weights
    if len(groups) > n_learnt + n_judged:
        rates = np.where(
            np.bincount(groups) <= wanted, 1 / weights.min(), wanted / np.maximum(totals, 1e-300)
        )
        rows = (generator.random(len(groups)) < rates[groups] * weights).nonzero()[0]
        stand_for = np.maximum(weights[rows], 1 / rates[groups[rows]])
    order = generator.permutation(len(rows))
    rows, stand_for = rows[order], stand_for[order]
    own = groups[rows]
    ranks = _ranks(own)
    # The first rows are learnt from, and the next few are held out ahead of their turn.
    turns = (ranks % HELD_OUT_ONE_IN == HELD_OUT_ONE_IN - 1) & (ranks >= HELD_OUT_ONE_IN * LEAST_JUDGED)
    held = turns | ((ranks >= LEAST_ROWS) & (ranks < LEAST_ROWS + LEAST_JUDGED))
    # A group that is too small for a rule must still be on both sides, where other rules may select it.
    held = np.where(np.bincount(own)[own] < LEAST_ROWS + LEAST_JUDGED, ranks % 2 == 0, held)
    held |= ranks >= quotas[own] / (1 - 1 / HELD_OUT_ONE_IN)

    def portion(chosen: np.ndarray) -> Portion:
        sums = np.bincount(own[chosen], stand_for[chosen], len(totals))
        return Portion(rows[chosen], stand_for[chosen] * totals[own[chosen]] / sums[own[chosen]])

    # Ranks favour a large group's first rows, so the order is drawn again.
    return portion(generator.permutation((~held).nonzero()[0])), portion(held.nonzero()[0])


def _ranks(groups: np.ndarray) -> np.ndarray:
    """Return how many earlier rows are in each row's group."""
    sizes, ranks = np.bincount(groups), np.empty(len(groups), np.intp)
    order = np.argsort(groups.astype(np.min_scalar_type(len(sizes))), kind="stable")
    ranks[order] = np.arange(len(groups)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return ranks


def decoded_cells(schema: Schema, values: np.ndarray) -> Cells:
    """Return the input's cells of encoded rows."""
    columns, d = np.ascontiguousarray(values.T), len(schema.numeric)
    cells = [
        _restored(schema.transforms[j].invert(column)) if j in schema.transforms else _as_stored(column)
        for j, column in enumerate(columns[:d])
    ]
    for levels, codes in zip(schema.levels, columns[d:], strict=True):
        flags = [np.where(np.isnan(codes), np.nan, codes == code) for code in range(len(levels.indicators))]
        cells += flags or [codes]
    return cells


def _as_stored(values: np.ndarray, tolerance: float = 0.0) -> np.ndarray:
    """Return single precision where the values came in it, as a query then rounds its threshold alike."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    return values if (np.abs(single - values) > tolerance * np.abs(values)).any() else single


def _restored(values: np.ndarray) -> np.ndarray:
    """Remove the rounding errors of a transform and its inverse, which would move a value off a threshold."""
    if (stored := _as_stored(values, 1e-12)) is not values:
        return stored
    with np.errstate(all="ignore"):
        factors = 10.0 ** np.clip(11 - np.floor(np.log10(np.abs(values))), 0, 22)
    return np.where(np.abs(values) > 1e-11, (values * factors).round() / factors, values)


@dataclass(frozen=True)
class Reservoir:
    """The rows of highest priority in each group (Duffield, Lund and Thorup, 2007, Priority sampling)."""

    values: np.ndarray  #: (n, d) the input's cells
    groups: np.ndarray  #: (n,) zero for the rows in no cluster, and else one more than the cluster's place
    weights: np.ndarray
    priorities: np.ndarray
    floors: np.ndarray  #: (K + 1,) the highest priority that each group has let go
    written: Mapping[str, Written]

    @property
    def estimated_weights(self) -> np.ndarray:
        """The weight of the input that each row stands for."""
        return np.maximum(self.weights, self.floors[self.groups])

    def cells(self, rows: np.ndarray) -> Cells:
        return list(map(_as_stored, np.ascontiguousarray(self.values[rows].T)))

    def bounded(self, size: int) -> Reservoir:
        order = np.argsort(-self.priorities)
        ranks, floors = _ranks(self.groups[order]), self.floors.copy()
        np.maximum.at(floors, self.groups[order[ranks == size]], self.priorities[order[ranks == size]])
        kept = np.sort(order[ranks < size])
        arrays = (array[kept] for array in (self.values, self.groups, self.weights, self.priorities))
        return Reservoir(*arrays, floors, self.written)  # type: ignore[call-arg, arg-type]


def draw_reservoir(
    source: Source, scheduler: Scheduler, schema: Schema, labeller: RowFunction, ids: np.ndarray
) -> Reservoir | None:
    """Label all rows in one pass, and keep a bounded number from each cluster. None means no rows."""
    size = max(_LEAST_KEPT, min(_KEPT_ROWS, _KEPT_VALUES // len(schema.read_columns)) // (len(ids) + 1))
    task = _Drawing(schema, source.weights_column, labeller, ids, size)
    return reduce_parts(task.of_part, source, scheduler, task.merge)


@dataclass(frozen=True, repr=False)
class _Drawing:
    schema: Schema
    weights_column: str | None
    labeller: RowFunction
    ids: np.ndarray
    size: int

    def of_part(self, part: Part) -> Reservoir | None:
        drawn = (naming_the_file(self._of_batch, batch) for batch in part.batches())
        return reduce(self.merge, drawn, None)

    def _of_batch(self, batch: Batch) -> Reservoir | None:
        schema, n = self.schema, len(batch.values)
        weights = np.ones(n) if batch.weights is None else batch.weights
        chunk = encode_for_fit(schema, batch, self.weights_column)[0]
        if not len(rows := (weights > 0).nonzero()[0]):
            return None
        ids = self.labeller.apply(chunk, n)[rows]
        groups = np.where(ids < 0, 0, np.searchsorted(self.ids, ids) + 1)
        generator = np.random.default_rng([zlib.crc32(ids.tobytes()), n])
        priorities = weights[rows] / (1 - generator.random(len(rows)))
        floors, written = np.zeros(len(self.ids) + 1), written_levels(schema, batch)
        # Only the rows that are kept have their cells copied.
        kept = Reservoir(rows, groups, weights[rows], priorities, floors, written).bounded(self.size)
        numbers = batch.values[kept.values].astype(np.float64)
        for place, codes in schema.na_values.items():
            numbers[is_code(numbers[:, place], codes), place] = np.nan
        columns: list[Any] = [numbers]
        for name, levels in level_columns(schema).items():
            cells, places = distinct(batch, name)
            columns.append(np.array([code_of(cell, levels) for cell in cells], float)[places[kept.values]])
        return replace(kept, values=np.column_stack(columns))

    def merge(self, *reservoirs: Reservoir | None) -> Reservoir | None:
        if len(present := [item for item in reservoirs if item is not None]) < 2:
            return present[0] if present else None
        return Reservoir(
            np.concatenate([item.values for item in present]),
            np.concatenate([item.groups for item in present]),
            np.concatenate([item.weights for item in present]),
            np.concatenate([item.priorities for item in present]),
            np.max([item.floors for item in present], axis=0),
            {
                name: reduce(Written.merge, (item.written[name] for item in present))
                for name in present[0].written
            },
        ).bounded(self.size)
