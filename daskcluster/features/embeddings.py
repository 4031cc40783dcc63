"""Telling embeddings, whose columns are the coordinates of one space, from a table of measurements."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from daskcluster.features.roles import CONSTANT, NumericColumn, missing_codes, role_of
from daskcluster.io.columns import LEAST_WIDTH
from daskcluster.io.source import Source

#: Plain columns on one scale are taken for an embedding if there are more than this many.
MANY_COLUMNS = 100
#: The reason for leaving out the columns that stand beside an embedding.
BESIDE = "beside an embedding"
# Half precision rounds a length of one by less than this.
_UNIT_TOLERANCE = 0.01
# Columns are on one scale if nine in ten spread at most so many times as far as the median one, and if none
# holds more than this share of their variance. A vector's values may differ by the second ratio.
_SPREAD_RATIO, _LOOSE_RATIO, _LARGEST_SHARE = 2.5, 5, 0.25


@dataclass(frozen=True)
class EmbeddingColumns:
    """The columns that make up an embedding."""

    names: tuple[str, ...]
    unit: bool  #: whether rows are compared by direction


def find_embedding(source: Source, values: np.ndarray, metric: str) -> EmbeddingColumns | None:
    """Return the embedding among a source's columns, given some of its rows, or None if it has none.

    A `metric` other than "auto" states that there is one, which leaves only its columns to find.
    """
    places = _candidates(source, values)
    names, block = tuple(source.columns[j] for j in places), values[:, places]
    block = block[~np.isnan(block).all(axis=1)]
    if metric != "auto":
        return EmbeddingColumns(names, metric == "cosine")
    optional = {*source.optional, *names}
    if len(names) < LEAST_WIDTH or not len(block) or not optional.issuperset(source.order):
        return None
    if _have_unit_length(block):
        return EmbeddingColumns(names, True)
    wide = source.vectors or (len(names) > MANY_COLUMNS and not _has_missing_codes(block))
    ratio = _LOOSE_RATIO if source.vectors else _SPREAD_RATIO
    return EmbeddingColumns(names, False) if wide and _share_a_scale(block, ratio) else None


def _candidates(source: Source, values: np.ndarray) -> list[int]:
    """Return the places of the long vectors, or of columns such as e0, e1, ..., or else of all numbers.

    The columns that the caller named are all kept, and ids and times that nobody named are not.
    """
    optional = set(source.optional)
    named = [j for j, name in enumerate(source.columns) if name not in optional]
    vectors = [vector for vector in source.vectors if len(vector.positions) >= LEAST_WIDTH]
    if in_vectors := [j for vector in vectors for j in vector.positions]:
        return sorted({*named, *in_vectors})
    families = defaultdict(list)
    for j, name in enumerate(source.columns):
        families[re.sub(r"\d+", "", name)].append(j)
    largest = max(families.values(), key=len, default=[])
    is_most = len(largest) >= max(LEAST_WIDTH, 0.9 * len(source.columns))
    places = largest if is_most else list(range(len(source.columns)))
    # Many a pixel looks like a flag or a code, so only the columns that stand out are asked for their role.
    spreads = _deviations(values[:, places])
    limit = _LOOSE_RATIO * np.median(spreads) if len(places) >= LEAST_WIDTH else -1
    odd = (j for j, spread in zip(places, spreads, strict=True) if spread > limit)
    roles = {
        j: role_of(NumericColumn(source.columns[j], values[:, j], len(values), source.named)) for j in odd
    }
    unwanted = {j for j, role in roles.items() if role.left_out not in (None, CONSTANT)}
    return sorted({*named, *places} - unwanted.difference(named))


def _have_unit_length(block: np.ndarray) -> bool:
    """Return whether every row has length one, but for a few that are all zeros."""
    lengths = np.linalg.norm(block, axis=1)
    unit = np.abs(lengths - 1) < _UNIT_TOLERANCE
    # One-hot rows have unit length too.
    dense = (np.count_nonzero(block, axis=1) > 1).any()
    return bool(dense and unit.mean() > 0.5 and (unit | (lengths == 0)).all())


def _share_a_scale(block: np.ndarray, ratio: float) -> bool:
    """Pixels differ in their deviations and share a range, so either measure of spread will do."""
    deviations = _deviations(block)
    if (varies := deviations > 0).sum() < LEAST_WIDTH:
        return False
    ranges = np.fmax.reduce(block) - np.fmin.reduce(block)
    middle, high = np.quantile([deviations[varies], ranges[varies]], [0.5, 0.9], axis=1, method="lower")
    return bool(
        (high <= ratio * middle).any() and deviations.max() ** 2 <= _LARGEST_SHARE * (deviations**2).sum()
    )


def _has_missing_codes(block: np.ndarray) -> bool:
    """Return whether the columns are answers with a code such as 99, which only a table's reading finds."""
    return sum(bool(missing_codes(cells, set())) for cells in block.T[:MANY_COLUMNS]) > MANY_COLUMNS // 10


def _deviations(block: np.ndarray) -> np.ndarray:
    """Return the columns' standard deviations, without one value in a hundred at each end."""
    ordered = np.sort(np.where(np.isfinite(block), block, np.nan), axis=0)
    ranks, counts = np.arange(len(block))[:, None], (~np.isnan(ordered)).sum(axis=0)
    central = (counts // 100 <= ranks) & (ranks < counts - counts // 100)
    n_central = np.maximum(central.sum(axis=0), 1)
    with np.errstate(all="ignore"):
        offsets = np.where(central, ordered - ordered.sum(axis=0, where=central) / n_central, 0)
        return np.sqrt((offsets**2).sum(axis=0) / n_central)
