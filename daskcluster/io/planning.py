"""Deciding where to cut an input into parts, by arithmetic on row counts alone."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise

from daskcluster.io.source import BATCH_BYTES, JOINED_BYTES, MIN_PART_ROWS, PART_BYTES

# A cut may move by this share of a part to reach a group's edge, which saves decoding the group twice.
_SLACK = 1 / 8


def batch_rows(n_columns: int) -> int:
    """Return the most rows to decode at once, allowing 8 bytes for each stored value."""
    return max(1, BATCH_BYTES // (8 * n_columns))


def count_parts(rows: int, row_bytes: int, parallelism: int) -> int:
    """Return a number of parts that bounds their size and, if they stay large, divides among the threads."""
    for_size = max(1, -(-rows * row_bytes // PART_BYTES))
    balanced = -(-for_size // parallelism) * parallelism
    return max(for_size, min(balanced, rows // MIN_PART_ROWS))


def runs_to_join(lengths: Sequence[int], row_bytes: int, parallelism: int) -> list[slice]:
    """Group consecutive parts into runs of at most `JOINED_BYTES`, leaving work for every thread."""
    most = min(JOINED_BYTES // row_bytes, max(MIN_PART_ROWS, sum(lengths) // parallelism))
    starts, n_rows = [0], 0
    for index, length in enumerate(lengths):
        if n_rows and n_rows + length > most:
            starts.append(index)
            n_rows = 0
        n_rows += length
    return [slice(*ends) for ends in pairwise([*starts, len(lengths)])]


def even_bounds(rows: int, n_parts: int) -> list[int]:
    """Return the n_parts + 1 offsets that cut `rows` into equal parts."""
    return [rows * index // n_parts for index in range(n_parts + 1)]


def plan_bounds(groups: Sequence[int], n_parts: int, max_slices: int) -> list[int]:
    """Return offsets, from 0 to the total, that cut consecutive groups into about `n_parts` parts.

    A group (a row group, a Dask chunk) can only be decoded from its start, so cuts prefer the edges of
    groups, and no group is cut into more than `max_slices`.
    """
    edges = [0, *accumulate(groups)]
    total = edges[-1]
    if total == 0:
        return [0, 0]
    cuts = set()
    inside = defaultdict(list)
    for cut in even_bounds(total, n_parts)[1:-1]:
        group = bisect_right(edges, cut) - 1
        edge = _nearest(edges[group : group + 2], cut)
        if abs(edge - cut) <= _SLACK * total / n_parts:
            cuts.add(edge)
        else:
            inside[group].append(cut)
    for group, wanted in inside.items():
        allowed = wanted
        if len(wanted) >= max_slices:
            allowed = [edges[group] + offset for offset in even_bounds(groups[group], max_slices)]
        cuts.update(_nearest(allowed, cut) for cut in wanted)
    return sorted({0, total} | cuts)


def _nearest(candidates: Sequence[int], target: int) -> int:
    return min(candidates, key=lambda candidate: abs(candidate - target))
