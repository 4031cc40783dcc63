"""The columns of a grouped fit: what the whole input shows about them, and which of them a group lacks."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from dask.delayed import Delayed

from daskcluster.engine.loading import read
from daskcluster.engine.mapping import reduce_parts
from daskcluster.engine.rows import Rows
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.schema_learner import Features
from daskcluster.errors import DaskclusterError
from daskcluster.features.interpretation import ONE_HOT
from daskcluster.features.level_counts import PERSONAL, distinct
from daskcluster.features.roles import CALENDAR, CODE, ID, NumericColumn, Role, is_row_id, role_of
from daskcluster.groups.shuffle import BatchPart, GroupedRows
from daskcluster.io.columns import NO_VALUES, TIMES
from daskcluster.io.options import NaValues
from daskcluster.io.source import Part, Source
from daskcluster.io.wrapped_parts import narrowed
from daskcluster.model.levels import Levels
from daskcluster.model.steps import is_code

# These reasons for leaving a column out hold in every group, though a small one may not show them.
_SHARED_REASONS = (ID, TIMES, CALENDAR, CODE, ONE_HOT, PERSONAL)


@dataclass(frozen=True)
class GroupColumns:
    """What all groups share in reading their rows."""

    source: Source  #: of the input, without its parts, its files and its credentials
    left_out: Mapping[str, str] = field(default_factory=dict)  #: the reason for each that no group takes
    roles: Mapping[str, Role] = field(default_factory=dict)  #: of those

    @staticmethod
    def of(rows: GroupedRows, features: Features, used: Collection[str]) -> tuple[GroupColumns, Rows | None]:
        """Find the ids, times, codes and codes for a missing value, in a sample of the whole input.

        The columns that earlier models have `used` stay. The closed rows of that sample come along, if it
        could be read.
        """
        options = replace(rows.source.options, storage_options=None, only=None, choose=None)
        bare = replace(rows.source, parts=(), lengths=(), lazy=False, options=options, notes=())
        columns = GroupColumns(replace(bare, files=(), table=None, identity=None, verify=None, kept=None))
        if bare.sparse:
            return columns, None
        sample = columns.source_of([BatchPart(rows.drawn)], [len(rows.drawn.values)])
        try:
            with read(sample, Scheduler(inline=True), features, None) as judged:
                roles, schema = dict(judged.roles), judged.schema
        except DaskclusterError:
            # A sample may lack what the groups have, and a real fault shows in each of them.
            return columns, None
        for name, cells in zip(bare.columns, rows.drawn.values.T, strict=True):
            # Only the number of all rows shows that a sample's values count them.
            column = NumericColumn(name, cells.astype(np.float64), rows.n_rows, bare.named)
            if name in roles and name in bare.optional and len(schema.columns) > 1 and is_row_id(column):
                roles[name] = role_of(column)
        roles = {
            name: role
            for name, role in roles.items()
            if role.left_out in _SHARED_REASONS and name in bare.order and name not in used
        }
        stated = options.na_values
        found = {
            schema.columns[place]: tuple(code for code in codes if code not in stated.everywhere)
            for place, codes in schema.na_values.items()
        }
        by_column = {**stated.by_column, **{name: codes for name, codes in found.items() if codes}}
        options = replace(options, na_values=replace(stated, by_column=by_column))
        reasons = {name: str(role.left_out) for name, role in roles.items()}
        return GroupColumns(replace(columns.source, options=options), reasons, roles), judged

    def source_of(self, parts: Sequence[Part | Delayed], lengths: Sequence[int | None]) -> Source:
        """Return the source of one group's rows."""
        lazy = len(parts) > 1 or isinstance(parts[0], Delayed) or not parts[0].in_memory
        source = replace(self.source, parts=tuple(parts), lengths=tuple(lengths), lazy=lazy)
        return narrowed(source, self.left_out) if self.left_out else source


def without_empty_columns(source: Source, scheduler: Scheduler) -> tuple[Source, list[str]]:
    """Return the source of a group without the columns in which it has no value, and their names."""
    look = partial(_columns_with_values, source.columns, source.categorical, source.options.na_values)
    filled = reduce_parts(look, source, scheduler, _union) if source.lazy else look(source.parts[0])
    empty = [name for name in source.order if name not in filled and not source.sparse]
    if empty and len(empty) == len(source.order):
        raise DaskclusterError("It has no row with a value and a weight above zero.")
    return narrowed(source, dict.fromkeys(empty, NO_VALUES)) if empty else source, empty


def _columns_with_values(
    numeric: Sequence[str], categorical: Sequence[str], na_values: NaValues, part: Part
) -> set[str]:
    filled: set[str] = set()
    for batch in part.batches():
        counted = slice(None) if batch.weights is None else batch.weights > 0
        for place, name in enumerate(numeric):
            if name not in filled:
                cells = batch.values[counted, place]
                if not (np.isnan(cells) | is_code(cells, na_values.of(name))).all():
                    filled.add(name)
        for name in set(categorical) - filled:
            values, places = distinct(batch, name, Levels((), gaps=na_values.of(name)))
            if any(values[place] is not None for place in np.unique(places[counted])):
                filled.add(name)
        if len(filled) == len(numeric) + len(categorical):
            break
    return filled


def _union(*sets: set[str]) -> set[str]:
    return set().union(*sets)
