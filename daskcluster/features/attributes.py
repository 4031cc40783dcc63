"""Columns that state one attribute between them: one-hot columns, copies, sums and functions of another."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from daskcluster.kernels.column_statistics import column_steps
from daskcluster.wording import abridge

#: These start the reasons for leaving out a column that repeats others.
DUPLICATE, FOLLOWS = "a duplicate of", "follows from"
# Exact relations between several columns are looked for among this many at most.
_MOST_RELATED = 256
_FEW_VALUES = 64
# A relation counts only if so many rows would be expected to break it by chance.
_LEAST_EVIDENCE = 8


def one_hot_groups(flags: Mapping[str, np.ndarray]) -> list[tuple[str, list[str]]]:
    """Return the groups of boolean columns of which at most one is set in each row, each with its prefix.

    Columns whose names share no prefix are a group only if every row has exactly one of them.
    """
    by_prefix = defaultdict(list)
    for name in flags:
        for separator in re.finditer(r"[_=:. -]+(?=.)", name):
            by_prefix[name[: separator.end()]].append(name)
    groups, free = [], set(flags)
    for prefix in sorted(by_prefix, key=len):
        names = by_prefix[prefix]
        if len(names) > 1 and free.issuperset(names) and _exclude_each_other([flags[name] for name in names]):
            # The longest prefix that they share names the attribute.
            groups.append((max((key for key in by_prefix if by_prefix[key] == names), key=len), names))
            free.difference_update(names)
    rest = sorted(
        (name for name in flags if name in free and flags[name].any()), key=lambda n: -flags[n].sum()
    )
    while 2 < len(rest) <= _MOST_RELATED:
        names, covered = [rest[0]], flags[rest.pop(0)].copy()
        for name in rest:
            if not (covered & flags[name]).any():
                names.append(name)
                covered |= flags[name]
        if covered.all() and len(names) > 2 and _exclude_each_other([flags[name] for name in names]):
            groups.append(("", [name for name in flags if name in names]))
            rest = [name for name in rest if name not in names]
    return groups


def _exclude_each_other(flags: list[np.ndarray]) -> bool:
    counts = np.sum(flags, axis=1)
    chance_overlaps = (counts.sum() ** 2 - counts @ counts) / 2 / len(flags[0])
    return bool(np.sum(flags, axis=0).max() == 1 and chance_overlaps >= _LEAST_EVIDENCE)


def dependents(codes: Mapping[str, np.ndarray], others: Mapping[str, np.ndarray]) -> dict[str, str]:
    """Return the reason for each column that has one value for each level of a categorical column.

    `codes` are the categorical columns, with NaN for a gap or a pooled level. `others` are the numeric ones.
    A category with more levels goes first, so that a city stays and its country goes.
    """
    columns = {name: pd.factorize(cells)[0] for name, cells in {**codes, **others}.items()}
    few = {name: cells for name, cells in columns.items() if cells.max() < _FEW_VALUES}
    reasons: dict[str, str] = {}
    for source in sorted(
        few.keys() & codes.keys(), key=lambda name: (-few[name].max(), list(few).index(name))
    ):
        if source in reasons or len(few) > _MOST_RELATED:
            continue
        for name in few.keys() - reasons.keys() - {source}:
            if few[name].max() <= few[source].max() and _follows(few[name], few[source]):
                same = few[name].max() == few[source].max()
                reasons[name] = f"{DUPLICATE if same else FOLLOWS} {source}"
    return reasons


def _follows(cells: np.ndarray, source: np.ndarray) -> bool:
    """Return whether the source's level settles the cell, in most of the rows that have the cell."""
    both, width = (cells >= 0) & (source >= 0), cells.max() + 1
    if both.sum() < max(1, (cells >= 0).sum() / 2):
        return False
    table = np.bincount(source[both] * width + cells[both], minlength=(source.max() + 1) * width)
    table = table.reshape(-1, width)
    # The first row of each level cannot disagree with it.
    n_tested = both.sum() - table.any(axis=1).sum()
    by_chance = n_tested * (1 - table.sum(axis=0).max() / both.sum())
    return bool((table > 0).sum(axis=1).max() == 1 and by_chance >= _LEAST_EVIDENCE)


def redundant(values: np.ndarray, columns: Sequence[str], d: int, skipped: Collection[str]) -> dict[str, str]:
    """Return the reason for each column that is a copy or a sum of earlier ones that are not `skipped`."""
    originals: dict[bytes, str] = {}
    reasons = {}
    for j, name in enumerate(columns):
        if name not in skipped and (first := originals.setdefault(_pattern(values[:, j]), name)) != name:
            reasons[name] = f"{DUPLICATE} {first}"
    rest = [j for j in range(d) if columns[j] not in reasons and columns[j] not in skipped]
    return reasons | _derived(values[:, rest], [columns[j] for j in rest])


def _pattern(values: np.ndarray) -> bytes:
    """Return what a column shares with its copies in other units, or with recodings of few values."""
    codes, distinct = pd.factorize(values)
    if len(distinct) <= min(_FEW_VALUES, len(values) / 10):
        return codes.tobytes()
    offsets = values - distinct[0]
    # The median keeps an outlier from rounding the rest away.
    scaled = offsets / np.median(np.abs(distinct[1:] - distinct[0])) * np.sign(distinct[1] - distinct[0])
    return (np.nan_to_num(scaled, nan=np.inf).round(6) + 0.0).tobytes()


def _derived(values: np.ndarray, columns: list[str]) -> dict[str, str]:
    """Return the columns that are a weighted sum of earlier ones, to within their own rounding."""
    values = values[~np.isnan(values).any(axis=1)]
    if not 1 < len(columns) <= min(_MOST_RELATED, len(values) / 2 - 5):
        return {}
    offsets = values - values.mean(axis=0)
    deviation = offsets.std(axis=0)
    residuals = np.abs(np.diagonal(np.linalg.qr(offsets, "r"))) / len(values) ** 0.5
    limits = np.minimum(column_steps(values, np.ones(len(values)), deviation) / 2, deviation / 50)
    derived, reasons = residuals < limits, {}
    for j in np.flatnonzero(derived):
        earlier = np.flatnonzero(~derived[:j])
        terms = np.abs(np.linalg.lstsq(offsets[:, earlier], offsets[:, j])[0]) * deviation[earlier]
        sources = [columns[i] for i in earlier[terms > deviation[j] / 100]]
        reasons[columns[j]] = f"{FOLLOWS if sources[1:] else DUPLICATE} {abridge(sources)}"
    return reasons
