"""The levels that later rows add to a model's schema."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from daskcluster.engine.mapping import reduce_parts
from daskcluster.engine.scheduling import Scheduler
from daskcluster.features.level_counts import (
    MAX_LEVELS,
    MOST_UNASKED_LEVELS,
    LevelCounts,
    distinct,
    identifies_people,
    valid_weights,
)
from daskcluster.io.source import Part, Source
from daskcluster.model.levels import OTHER, Levels, level_key
from daskcluster.model.schema import Schema
from daskcluster.wording import abridge


def with_new_levels(
    schema: Schema, source: Source, scheduler: Scheduler, named: Collection[str]
) -> tuple[Schema, list[str]]:
    """Return the schema with the source's new levels after its own, and notes for the user. It takes a pass.

    Earlier codes keep their meaning. So a column that already pools its rare levels gains none, and nor does
    a flag or a one-hot category. Columns that are not `named` have the limits of those nobody asks for.
    """
    open_ = {
        name: levels
        for name, levels in schema.categorical.items()
        if not (levels.pooled or levels.indicators or levels.blank is not None)
    }
    if not open_:
        return schema, []
    counts = reduce_parts(partial(_count_unknown, open_), source, scheduler, _merge)
    grown, refused = schema.categorical, []
    for name, unknown in counts.items():
        if not unknown.weights:
            continue
        asked = name in named or len(open_[name]) > MOST_UNASKED_LEVELS
        texts = [level for level in unknown.spellings.values() if isinstance(level, str)]
        if not asked and (identifies_people("", texts) or unknown.look_like_ids()):
            refused.append(name)
        else:
            grown[name] = _extended(open_[name], unknown, MAX_LEVELS if asked else MOST_UNASKED_LEVELS)
    notes = [
        f"The new levels of {abridge(refused)} look like ids, personal identifiers or free text, so they "
        "count as missing values. To keep them, name the column in `categorical`."
    ]
    return replace(schema, levels=tuple(grown.values())), notes if refused else []


def _extended(levels: Levels, unknown: LevelCounts, most: int) -> Levels:
    """Return the levels with the heaviest new ones. The last place is kept for the pool of all others."""
    values, room = list(levels.values), most - 1 - len(levels)
    ranked = sorted(unknown.levels().values, key=lambda level: -unknown.weights[level_key(level)])
    pooled = not unknown.exact
    for level in ranked:
        if len(values) - len(levels) >= room or level == OTHER:
            pooled = True
        else:
            values.append(level)
    return replace(levels, values=tuple(values), pooled=pooled)


def _count_unknown(columns: dict[str, Levels], part: Part) -> dict[str, LevelCounts]:
    counts = {name: LevelCounts() for name in columns}
    for batch in part.batches():
        weights = valid_weights(batch)
        for name, levels in columns.items():
            cells, places = distinct(batch, name, levels)
            unknown = [cell if np.isnan(levels.code(cell)) else None for cell in cells]
            counts[name] = counts[name].merge(LevelCounts.of(unknown, places, weights, None))
    return counts


def _merge(*parts: dict[str, LevelCounts]) -> dict[str, LevelCounts]:
    return {name: reduce(LevelCounts.merge, (part[name] for part in parts)) for name in parts[0]}
