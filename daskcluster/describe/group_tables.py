"""A grouped model's tables as frames: one row for each group, or for each cluster of each group."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from daskcluster.describe.subject import Subject
from daskcluster.describe.tables import summary_columns
from daskcluster.model.groups import GroupedModel, Key

# The order of the groups of a summary's columns.
_SUMMARY = ("name", "size", "weight", "rows", "set_apart_by", "terms", "centre", "spread", "shares")


def groups_frame(model: GroupedModel) -> pd.DataFrame:
    """Return the table of the groups, by their keys."""
    columns = {name: _column(cells) for name, cells in model.groups.items() if name != "key"}
    return pd.DataFrame(columns, _index(model.keys, model.by))


def _column(cells: list[Any]) -> Any:
    """Return a column that keeps its type beside the gaps of the groups without a model."""
    if any(isinstance(cell, float) for cell in cells):
        return np.array(cells, float)
    return pd.array(cells, "string" if all(cell is None for cell in cells) else None)


def _index(keys: Sequence[tuple[Any, ...]], names: Sequence[str]) -> pd.Index:
    if len(names) == 1:
        return pd.Index([key[0] for key in keys], name=names[0])
    return pd.MultiIndex.from_tuples(keys, names=names)


def grouped_summary(model: GroupedModel, keys: Iterable[Key]) -> pd.DataFrame:
    """Return the summaries of some members below each other. A column that a member lacks has gaps there."""
    labels: list[tuple[Any, ...]] = []
    pieces: dict[tuple[str, str], list[tuple[int, np.ndarray]]] = {}
    for key in keys:
        subject = Subject(model.members[key])
        for group, (names, values) in summary_columns(subject).items():
            for name, cells in zip(names, values.T if values.ndim == 2 else [values], strict=False):
                pieces.setdefault((group, name), []).append((len(labels), cells))
        labels += [(*key, cluster) for cluster in subject.clusters.ids.tolist()]
    ranks = {group: rank for rank, group in enumerate(_SUMMARY)}
    order = sorted(pieces, key=lambda column: ranks.get(column[0], len(ranks)))
    frame = pd.DataFrame({column: _filled(pieces[column], len(labels)) for column in order})
    return frame.set_axis(_index(labels, [*model.by, "cluster"]))


def _filled(pieces: list[tuple[int, np.ndarray]], length: int) -> np.ndarray:
    cells = np.concatenate([own for _, own in pieces])
    if len(cells) == length:
        return cells
    column = np.full(length, None if cells.dtype == object else np.nan)
    for start, own in pieces:
        column[start : start + len(own)] = own
    return column


def stacked_table(model: GroupedModel, name: str) -> pd.DataFrame:
    """Return one of the members' tables for all that have it, indexed by their keys."""
    tables = {key: member.tables[name] for key, member in model.members.items() if name in member.tables}
    if not tables:
        return pd.DataFrame()
    keys = [key for key, table in tables.items() for _ in range(len(table))]
    return pd.concat(tables.values()).set_axis(_index(keys, model.by))
