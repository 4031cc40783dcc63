"""How a grouped refit compares with the model before it, as a whole and never by one group alone."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from daskcluster.features.baseline import Baseline, Cells
from daskcluster.jobs import gate
from daskcluster.model.base import Refit
from daskcluster.model.schema import Schema

if TYPE_CHECKING:
    from daskcluster.groups.plan import GroupedPlan
    from daskcluster.groups.shuffle import GroupedRows
    from daskcluster.model.groups import GroupedModel, Key

# The fits are judged by the groups of so many rows, taken evenly from the previous input. It is odd, so that
# there is a majority.
_PANEL = 15
#: The figures of one group's refit of which the panel's median counts.
_MEDIANS = ("vanished_weight", "shift", "spread_ratio", "score_drop")
_FAILURES = ("lost_columns", "stuck_columns")


def measured(model: GroupedModel, plan: GroupedPlan, rows: GroupedRows) -> GroupedModel:
    """Return a job's fit with the baseline of its whole input, and for a refit, with the gate's figures."""
    cells = _whole_input(model, rows)
    now = Baseline.of(cells) if cells else Baseline()
    model = model.amended(baseline=now.stored())
    if (previous := plan.previous) is None:
        return model.amended(gate={"rows": model.provenance.n_rows})
    figures = gate.row_figures(model.provenance, previous.provenance)
    if cells:
        figures |= gate.column_faults(None, Baseline.restore(previous.provenance.baseline), cells, now)
    pairs = _successors(model, previous)
    sizes = dict(zip(previous.keys, previous.groups["rows"], strict=True))
    kept_rows = sum(map(sizes.__getitem__, pairs))
    figures["lost_groups"] = 1 - kept_rows / sum(map(sizes.__getitem__, previous.members))
    figures |= _panel_figures(model, previous, pairs, sizes) if pairs else {}
    ids = (
        [side.outline(key)["cluster"] for side, key in zip((previous, model), pair, strict=True)]
        for pair in pairs.items()
    )
    figures["groups"] = {
        "new": len(model.members) - len(set(pairs.values())),
        "lost": len(previous.members) - len(pairs),
        "changed": sum(before != after for before, after in ids),
    }
    return model.amended(gate=figures, refit=_refit(model, previous, plan))


def _whole_input(model: GroupedModel, rows: GroupedRows) -> Cells | None:
    """Return a sample of all groups' rows in the numeric columns, if those mean anything one by one."""
    used = set(model.schema.numeric)
    places = {name: place for place, name in enumerate(rows.source.columns) if name in used}
    if model.schema.sparse or model.schema.embedding or not places:
        return None
    values = rows.drawn.values[:, list(places.values())]
    return Cells.of(Schema(tuple(places), model.schema.named), values, np.ones(len(values)))


def _successors(model: GroupedModel, previous: GroupedModel) -> dict[Key, Key]:
    """Return the present key of each previous member that still has a model."""
    order, directory = [previous.by.index(name) for name in model.by], model.directory
    places = {key: directory.index.place(tuple(key[j] for j in order)) for key in previous.members}
    return {key: model.keys[place] for key, place in places.items() if place >= 0 and directory.fitted[place]}


def _panel_figures(
    model: GroupedModel, previous: GroupedModel, pairs: dict[Key, Key], sizes: dict[Key, int]
) -> dict[str, Any]:
    """Return the figures of the median row's group, and the columns that have failed for most rows."""
    keys, edges = list(pairs), np.cumsum([sizes[key] for key in pairs])
    seats = np.searchsorted(edges, (np.arange(_PANEL) + 0.5) / _PANEL * edges[-1]).tolist()
    own = {
        seat: gate.measure(model.members[pairs[keys[seat]]], previous.members[keys[seat]])
        for seat in {*seats}
    }
    panel = [own[seat] for seat in seats]
    figures: dict[str, Any] = {}
    for name in _MEDIANS:
        ranked = sorted((item for item in panel if name in item), key=lambda item: -item[name])
        if len(ranked) > _PANEL // 2:
            shown = (name, "spread_column") if name == "spread_ratio" else (name,)
            figures |= {key: ranked[_PANEL // 2][key] for key in shown}
    for name in _FAILURES:
        votes = Counter(column for item in panel for column in item.get(name, ()))
        if failed := [column for column, n in votes.items() if n > _PANEL // 2]:
            figures[name] = failed
    return figures


def _refit(model: GroupedModel, previous: GroupedModel, plan: GroupedPlan) -> Refit:
    """Return the lineage of all groups together. Its `new` are the ids that the output has not used yet."""
    objective, unused = plan.method.objective, max(plan.least_id, previous.cluster_ids[-1] + 1)
    return Refit(
        previous_created=previous.provenance.created,
        new=[one for one in model.cluster_ids.tolist() if one >= unused],
        vanished=[],
        moved=[],
        measure=f"{objective.replace('_', '-')} per row",
        score=sum(filter(None, model.groups.get(objective, ()))) / model.provenance.total_weight,
        previous_score=None,
        worse=False,
    )
