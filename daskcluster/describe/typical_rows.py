"""The most central rows of each cluster, found in one pass and handed back with all their columns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from daskcluster.describe.centrality import Remoteness, remoteness_of
from daskcluster.engine.mapping import reduce_parts
from daskcluster.engine.threads import one_blas_thread
from daskcluster.features.survey import Encoder
from daskcluster.io.memory.frames import filtered_positions
from daskcluster.io.options import ReadOptions
from daskcluster.io.source import Batch, Part, is_instance
from daskcluster.methods.prediction import MatchedInput
from daskcluster.model.base import Model
from daskcluster.model.classes import ClassRule
from daskcluster.model.levels import level_key

# Rows are measured in slices of about this many values, since a batch may be a view of a whole array.
_SLICE_VALUES = 2**20


def typical_rows(model: Model, data: Any, n: int, options: ReadOptions) -> pd.DataFrame:
    """Return the `n` most central rows of each cluster."""
    if is_instance(data, "dask.dataframe", "DataFrame") and data.index.name not in (None, *data.columns):
        # A named index is most often the rows' id.
        data = data.reset_index()
    in_pandas = isinstance(data, pd.DataFrame | pd.Series)
    matched = MatchedInput.open(model, data, options=options, keep_all=not in_pandas)
    predictor, source = matched.predictor(), matched.source
    as_text = source.columns if source.style is not None else ()
    search = _Search(
        Encoder(matched.schema, None),
        predictor.positions,
        remoteness_of(predictor),
        n,
        as_text,
        ClassRule.of(model),
    )
    found: _Leaders = reduce_parts(search.in_part, source, matched.scheduler, search.merged)
    labels = matched.model.fitted.label_ids[found.positions]
    order = np.argsort(labels, kind="stable")
    if in_pandas:
        frame = pd.DataFrame(data)
        rows = frame.iloc[filtered_positions(frame, source)[found.row_numbers[order]]]
    else:
        rows = found.cells.iloc[order].set_axis(found.row_numbers[order])
        rows = rows if source.style is None else _with_numbers(rows, as_text)
    rows = rows.rename(columns={"label": _free_name("input_label", rows.columns)})
    return pd.concat([rows, pd.Series(labels[order], rows.index, name="label")], axis=1)


@dataclass(frozen=True)
class _Leaders:
    """The most central rows of each cluster among some consecutive rows of the input."""

    n_input: int
    positions: np.ndarray  #: of their clusters
    distances: np.ndarray
    row_numbers: np.ndarray  #: from the first of those rows
    cells: pd.DataFrame  #: what the input carried of them


@dataclass(frozen=True)
class _Search:
    encoder: Encoder
    positions: Callable[[Any], np.ndarray]
    remoteness: Remoteness
    n: int
    as_text: tuple[str, ...]  #: the model's numeric columns, if the input carries them as text
    rule: ClassRule | None

    def in_part(self, part: Part) -> _Leaders:
        leaders = _Leaders(0, np.empty(0, np.intp), np.empty(0), np.empty(0, np.intp), pd.DataFrame())
        for batch, chunk in self.encoder.of(part):
            positions, distances = self._measured(chunk.values)
            if self.rule and (classes := chunk.classes) is not None:
                # A known row that lies in another class's cluster is typical of neither.
                positions[self.rule.covers(classes) & (self.rule.owners[positions] != classes)] = -1
            best = _best(positions, distances, self.n)
            rows = chunk.row_numbers(best)
            own = _Leaders(
                len(batch.values), positions[best], distances[best], rows, self._cells(batch, rows)
            )
            leaders = self.merged(leaders, own)
        return leaders

    def merged(self, *all_leaders: _Leaders) -> _Leaders:
        """Return the leaders of consecutive stretches of the input together."""
        starts = np.cumsum([0, *(item.n_input for item in all_leaders)])
        if not (filled := [item.cells for item in all_leaders if len(item.cells)]):
            return replace(all_leaders[0], n_input=int(starts[-1]))
        positions = np.concatenate([item.positions for item in all_leaders])
        distances = np.concatenate([item.distances for item in all_leaders])
        rows = np.concatenate([item.row_numbers + at for item, at in zip(all_leaders, starts, strict=False)])
        best, cells = _best(positions, distances, self.n), pd.concat(filled, ignore_index=True)
        return _Leaders(int(starts[-1]), positions[best], distances[best], rows[best], cells.iloc[best])

    def _measured(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        positions, distances = np.empty(len(rows), np.intp), np.empty(len(rows))
        step = max(1024, _SLICE_VALUES // rows.shape[1])
        with one_blas_thread():
            for start in range(0, len(rows), step):
                some = slice(start, start + step)
                positions[some] = self.positions(rows[some])
                distances[some] = self.remoteness(rows[some], np.maximum(positions[some], 0))
        return positions, distances

    def _cells(self, batch: Batch, rows: np.ndarray) -> pd.DataFrame:
        if batch.kept is None or not len(rows):
            return pd.DataFrame(index=range(len(rows)))
        cells = batch.kept.take(rows).to_pandas(integer_object_nulls=True, ignore_metadata=True)
        # The reader knows the file's decimal mark and its words for a gap.
        read = {name: batch.values[rows, j] for j, name in enumerate(self.as_text) if name in cells}
        return cells.assign(**read)


def _best(positions: np.ndarray, distances: np.ndarray, n: int) -> np.ndarray:
    """Return the `n` nearest rows of each cluster, in order. Of equal rows the earlier wins."""
    order = np.lexsort((distances, positions))
    ordered = positions[order]
    return order[(np.arange(len(order)) - np.searchsorted(ordered, ordered) < n) & (ordered >= 0)]


def _with_numbers(rows: pd.DataFrame, read: tuple[str, ...]) -> pd.DataFrame:
    """Return the cells of a text file, with numbers in the further columns that hold nothing else."""
    numbers = {}
    for name in rows.columns.difference(read):
        cells = [level_key(cell) if isinstance(cell, str) else None for cell in rows[name].dropna()]
        if cells and all(isinstance(cell, int | float) for cell in cells):
            keys = rows[name].astype(object).map(level_key, na_action="ignore")
            numbers[name] = keys.infer_objects()
    return rows.assign(**numbers)


def _free_name(name: str, taken: pd.Index) -> str:
    return _free_name(f"{name}_", taken) if name in taken else name
