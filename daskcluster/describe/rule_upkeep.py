"""The clusters' rules after an update, which has judged each on the new rows and may have found better."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from daskcluster.describe.arrivals import Arrival
from daskcluster.describe.conditions import all_hold, restored_conditions
from daskcluster.describe.rule_rows import decoded_cells
from daskcluster.describe.rules import COLUMNS, CONDITIONS, DRAWN, LEAST_F1, Dropped, rule_makers
from daskcluster.engine.sampling import Sample

#: The further columns of the components table by which rules are carried forward.
CARRIED = (CONDITIONS, DRAWN)
# A new rule replaces one that still fits only if its F1 score is higher by this much.
_BETTER = 0.03
# The figures of a cluster whose rows have changed by this share rest on the stand-ins.
_MUCH_CHANGED = 0.05
_NONE: dict[str, Any] = dict.fromkeys((*COLUMNS, CONDITIONS)) | {DRAWN: False}


def updated_rules(arrival: Arrival, renews: bool) -> dict[str, list[Any]]:
    """Return the columns of the clusters' rules. New ones are sought if it `renews` them, or one fails."""
    model, before = arrival.model, arrival.earlier.tables.get("components", pd.DataFrame())
    if (makers := rule_makers(model, arrival.rows)) is None or arrival.stand_ins is None:
        return {}
    rules, failed = (
        _carried(arrival, before) if CONDITIONS in before else ([_NONE] * len(arrival.origins), True)
    )
    if renews or failed:
        (batch, places), keys = arrival.counted, range(len(rules))
        places = np.r_[arrival.relabelled[1], places]
        maker = makers(Sample.join([arrival.stand_ins, batch]), places + 1)
        found = maker.columns(places, keys) | {CONDITIONS: maker.conditions(keys)}
        for place in keys:
            fresh = {name: cells[place] for name, cells in found.items()}
            if fresh["rule"] and (not rules[place]["rule"] or _f1(fresh) > _f1(rules[place]) + _BETTER):
                rules[place] = fresh | {DRAWN: arrival.earlier.sample is None}
    return {name: [rule[name] for rule in rules] for name in _NONE}


def _carried(arrival: Arrival, before: pd.DataFrame) -> tuple[list[dict[str, Any]], bool]:
    """Return the earlier rules that still fit, with their figures on all rows, and whether any does not.

    The stored figures stand for the earlier rows, corrected by the stand-ins whose labels have changed.
    """
    assert arrival.stand_ins is not None
    (batch, places), (old, new), schema = arrival.counted, arrival.relabelled, arrival.model.schema
    kept = np.append(arrival.origins, -1)[new] == old
    movers, old, new = arrival.stand_ins.take(~kept), old[~kept], new[~kept]
    cells, mover_cells = decoded_cells(schema, batch.values), decoded_cells(schema, movers.values)
    stored, dropped = (
        {name: before[name].tolist() for name in _NONE if name in before},
        Dropped.of(arrival.rows),
    )
    rules, failed = [], False
    for place, origin in enumerate(arrival.origins.tolist()):
        if origin < 0 or not isinstance(stored["rule"][origin], str):
            rules.append(_NONE)
            continue
        rule = _NONE | {name: column[origin] for name, column in stored.items()}
        size = arrival.earlier_counts[origin]
        conditions, hits = restored_conditions(rule[CONDITIONS]), rule["recall"] * size
        chosen = batch.weights * all_hold(conditions, cells)
        taken = chosen.sum() + (
            dropped.meeting(conditions, chosen.sum(), batch.total_weight) if dropped else 0
        )
        taken += hits / rule["precision"]
        changes = movers.weights * (1.0 * (new == place) - (old == origin))
        hits += chosen @ (places == place) + changes @ all_hold(conditions, mover_cells)
        size += batch.weights @ (places == place) + changes.sum()
        hits = min(hits, taken, size)
        rule[DRAWN] |= arrival.earlier.sample is None and bool(np.abs(changes).sum() > _MUCH_CHANGED * size)
        fits = hits > 0 and 2 * hits / (taken + size) > LEAST_F1
        rules.append(rule | {"precision": hits / taken, "recall": hits / size} if fits else _NONE)
        failed |= not fits
    return rules, failed


def _f1(rule: dict[str, Any]) -> float:
    return 2 / (1 / rule["precision"] + 1 / rule["recall"])
