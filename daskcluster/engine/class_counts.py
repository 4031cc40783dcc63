"""The pass that finds the classes in an input's column of them."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from daskcluster.engine.mapping import reduce_parts
from daskcluster.engine.scheduling import Scheduler
from daskcluster.features.classes import classes_of, notes_on_classes, notes_on_gaps, notes_on_spellings
from daskcluster.features.level_counts import DOUBTFUL_WORDS, LevelCounts, distinct, valid_weights
from daskcluster.io.source import Batch, Part, Source
from daskcluster.model.classes import MOST_CLASSES, KnownClasses
from daskcluster.model.levels import NULL_WORDS, Level, Levels
from daskcluster.model.schema import Schema

_WORDS = tuple(word for word in NULL_WORDS if word)
# So many of a column's texts are compared for spellings of one class.
_MOST_TEXTS = 10 * MOST_CLASSES

#: The counts of a column's values, and its texts as they are written.
_Cells = tuple[LevelCounts, set[str]]


def read_classes(
    source: Source, scheduler: Scheduler, earlier: KnownClasses | None, on_done: Callable[[int], None]
) -> tuple[KnownClasses, list[str]]:
    """Return the source's classes, and notes for the user. A word that was an `earlier` class is one."""
    assert source.known is not None
    known = KnownClasses(source.known, Levels((), gaps=source.options.na_values.of(source.known)))
    cells = reduce_parts(partial(_count_part, known), source, scheduler, _merge, on_done)
    before = earlier.levels.values if earlier else ()
    found, notes = _decided(known, cells, source, [word for word in _WORDS if word in before], DOUBTFUL_WORDS)
    return found, notes + notes_on_classes(found)


def with_new_classes(schema: Schema, source: Source, scheduler: Scheduler) -> tuple[Schema, list[str]]:
    """Return the schema with the source's new known classes after its own, and notes."""
    if (known := schema.known) is None or source.known is None:
        return schema, []
    cells = reduce_parts(partial(_count_part, known), source, scheduler, _merge)
    new, notes = _decided(known, cells, source, (), ())
    levels = replace(known.levels, values=known.levels.values + new.levels.values)
    notes += notes_on_classes(new) if new.levels.values else []
    return replace(schema, known=replace(known, levels=levels)), notes


def _decided(
    known: KnownClasses, cells: _Cells, source: Source, sure: Collection[Level], doubtful: Collection[Level]
) -> tuple[KnownClasses, list[str]]:
    """Return the classes beyond the `known` ones, and notes on the cells that were not taken as written.

    Of the words for a null, the `sure` ones are classes, and the `doubtful` ones may be. A column that
    `na_values` names has no gaps but those.
    """
    counts, texts = cells
    words = _WORDS if known.column in source.options.na_values.by_column else tuple(sure)
    nulls = [word for word in _WORDS if word in counts.weights and word not in (*words, *doubtful)]
    weights = {key: weight for key, weight in counts.weights.items() if key not in nulls}
    spellings = {key: counts.spellings[key] for key in weights}
    others = replace(counts, weights=weights, spellings=spellings, n_gaps=counts.n_gaps + len(nulls))
    new = classes_of(known.column, others, known.levels.gaps, words, len(known.levels))
    gaps = [word for word in _WORDS if word in counts.weights and word not in new.levels.values]
    return new, notes_on_gaps(new, gaps) + notes_on_spellings(new, texts)


def _count_part(known: KnownClasses, part: Part) -> _Cells:
    """Count the values that are neither `known` classes nor stated gaps, with the words for a null."""
    cells: _Cells = LevelCounts(), set()
    with_words = replace(known.levels, values=(*known.levels.values, *_WORDS))
    for batch in part.batches():
        weights = valid_weights(batch)
        values, places = distinct(batch, known.column, with_words)
        new = [value if np.isnan(known.levels.code(value)) else None for value in values]
        cells = _merge(cells, (LevelCounts.of(new, places, weights, None), _texts(batch, known.column)))
    return cells


def _texts(batch: Batch, name: str) -> set[str]:
    assert batch.kept is not None
    texts: set[str] = set()
    for cells in batch.kept[name].chunks:
        if "string" in str(getattr(cells.type, "value_type", cells.type)) and not cells.type.num_fields:
            texts.update(cells.unique().drop_null()[:_MOST_TEXTS].to_pylist())
    return texts - {None}


def _merge(*parts: _Cells) -> _Cells:
    counts, texts = zip(*parts, strict=True)
    return reduce(LevelCounts.merge, counts), set(sorted(set().union(*texts))[:_MOST_TEXTS])
