"""Deciding which values of a column are known classes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from daskcluster.errors import DaskclusterError
from daskcluster.features.level_counts import DOUBTFUL_WORDS, LevelCounts
from daskcluster.model.classes import MOST_CLASSES, KnownClasses
from daskcluster.model.levels import Level, level_key
from daskcluster.wording import abridge, shorten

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


def notes_on_gaps(known: KnownClasses, words: Sequence[Level]) -> list[str]:
    """Return a warning if any `words` in the column were taken for gaps without being stated as such."""
    column, stated = known.column, list(known.levels.gaps)
    note = (
        f"Rows with {abridge(map(repr, words))} in {column!r} count as having no class. To keep such a word "
        f"as a class, list only the real gaps, as in na_values={ {column: stated} }. If all are gaps, "
        f"na_values={ {column: [*stated, *words]} } says so."
    )
    return [note] if words else []


def notes_on_spellings(known: KnownClasses, texts: Iterable[str]) -> list[str]:
    """Return a warning if some `texts` are one class, though they differ in spaces or in Unicode's form."""
    spellings: dict[Level, list[str]] = {}
    for text in sorted(texts):
        if isinstance(key := level_key(text.strip()), str) and key in known.levels.known:
            spellings.setdefault(key, []).append(text)
    joined = [" and ".join(shorten(ascii(text)) for text in own) for own in spellings.values() if own[1:]]
    note = (
        f"Some spellings in {known.column!r} count as one class: {abridge(joined)}. If they are different "
        "classes, give them names that differ in more than the spaces around them or their Unicode form."
    )
    return [note] if joined else []


def note_on_lost_classes(known: KnownClasses | None) -> str | None:
    """Return a warning if a fit has made no cluster for some class."""
    pairs = zip(known.names, known.clusters, strict=True) if known else ()
    if not (lost := [repr(name) for name, own in pairs if not own]):
        return None
    return (
        f"Every row of these classes was dropped, so they have no cluster: {abridge(lost)}. Fill the gaps in "
        'their other columns, or give missing="keep" if those rows have some values.'
    )
