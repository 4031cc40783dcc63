"""Deciding which values of a column are known classes."""

from dataclasses import replace

from daskcluster.errors import DaskclusterError
from daskcluster.features.level_counts import DOUBTFUL_WORDS, LevelCounts
from daskcluster.model.classes import MOST_CLASSES, KnownClasses
from daskcluster.model.levels import Level, level_key

# The values by which other programs mark a row without a class, in lower case.
_PLACEHOLDERS = ("-1", "?", "-", "unknown", "unlabeled", "unlabelled", "unassigned")


def classes_of(
    column: str, counts: LevelCounts, gaps: tuple[Level, ...], words: tuple[Level, ...], n_others: int = 0
) -> KnownClasses:
    """Return the classes among a column's counted values. `words` for a null are known to be classes.

    In a column that has no other gaps, the words NA and None are its gaps, whatever the classes look like.
    A model's `n_others` count towards the limit.
    """
    if not counts.exact or len(counts.weights) + n_others > MOST_CLASSES:
        raise DaskclusterError(
            f"known={column!r} has more than {MOST_CLASSES:,} classes, which is the limit. Check that it is "
            "the right column, or join its rare classes or make them gaps."
        )
    levels = counts.without_null_words(words).levels(MOST_CLASSES)
    values = (
        value for value in levels.values if counts.n_gaps or value in words or value not in DOUBTFUL_WORDS
    )
    return KnownClasses(column, replace(levels, values=tuple(values), gaps=gaps))


def notes_on_classes(known: KnownClasses) -> list[str]:
    """Return a warning if no row has a class, or if a class looks like a mark for rows without one."""
    if not known.levels.values:
        return [f"No row has a class in {known.column!r}, so the fit is that without `known`."]
    return [
        f"{name} counts as a class of {known.column!r}. If it marks the rows without one, give "
        f"na_values={{{known.column!r}: {level_key(value)!r}}}."
        for name, value in zip(known.names, known.levels.values, strict=True)
        if name.lower() in _PLACEHOLDERS
    ]
