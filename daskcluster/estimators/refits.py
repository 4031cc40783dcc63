"""A refit's relation to the model before it: cluster ids, drift and scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from daskcluster.algorithms.matching import Profiles, match, shifts
from daskcluster.algorithms.sweep import Candidate
from daskcluster.estimators.context import FitContext
from daskcluster.features.schema import Schema
from daskcluster.store.result import FitResult

# Fits of the same data differ by this much through their stopping rules and samples alone.
_SAME_LIKELIHOOD, _SAME_INERTIA = 1e-3, 1.01
# Without it, a level that a cluster never had would be an infinite shift.
_LEAST_LEVEL_VARIANCE = 0.05


def inherit_ids(
    previous: FitResult, schema: Schema, constants: Sequence[str], components: pd.DataFrame, least_id: int = 0
) -> tuple[np.ndarray, dict[str, Any], pd.DataFrame]:
    """An id for each new cluster, the first id never used, and the drift table. Only common columns count."""
    earlier, schemas = previous.tables["components"], (previous.schema, schema)
    transforms = [schema.named_transforms for schema in schemas]
    alike = [name for name, transform in transforms[0].items() if transforms[1].get(name) == transform]
    sides = [
        _features(table, schema, alike) for table, schema in zip((earlier, components), schemas, strict=True)
    ]
    common = sides[1]["centre"].columns.intersection(sides[0]["centre"].columns, sort=False)
    constant = [*previous.provenance.get("constant_columns", ()), *constants]
    telling = common if common.isin(constant).all() else common.difference(constant, sort=False)
    before, after = (
        Profiles(
            table["size"].to_numpy(), side["centre"][telling].to_numpy(), side["variance"][telling].to_numpy()
        )
        for table, side in zip((earlier, components), sides, strict=True)
    )
    matched = match(before, after)
    new, newcomers = np.flatnonzero(matched >= 0), np.flatnonzero(matched < 0)
    old, old_ids = matched[new], earlier["cluster"].to_numpy()
    next_id = max(previous.fitted["next_id"], least_id)
    ids = old_ids[matched]
    ids[newcomers[np.argsort(-after.sizes[newcomers], kind="stable")]] = next_id + np.arange(len(newcomers))

    lengths, moved = shifts(before, after, old, new)
    centres = [
        _by_column(table, "centre", schema.numeric)
        for table, schema in zip((earlier, components), schemas, strict=True)
    ]
    moves = centres[1].to_numpy()[new] - centres[0].reindex(columns=centres[1].columns).to_numpy()[old]
    weights = {
        "weight": pd.Series(components["weight"].to_numpy(), ids),
        "previous_weight": pd.Series(earlier["weight"].to_numpy(), old_ids),
    }
    drift = pd.DataFrame(weights).sort_index().fillna(0.0)
    drift["weight_change"] = drift["weight"] - drift["previous_weight"]
    drift["shift"] = pd.Series(lengths, ids[new])
    drift["centre_change"] = list(map(dict(zip(ids[new], moves.tolist(), strict=True)).get, drift.index))
    drift.insert(0, "status", np.where(drift.index.isin(old_ids), "vanished", "new"))
    drift.loc[ids[new], "status"] = np.where(moved, "moved", "kept")
    return ids, {"next_id": next_id + len(newcomers)}, drift.rename_axis("cluster").reset_index()


def changes(drift: pd.DataFrame) -> dict[str, list[int]]:
    """The clusters that are new, have vanished and have moved."""
    return {word: drift["cluster"][drift["status"] == word].tolist() for word in ("new", "vanished", "moved")}


def _features(components: pd.DataFrame, schema: Schema, transformed: list[str]) -> dict[str, pd.DataFrame]:
    """The clusters' `centre` and `variance` in each numeric column and level.

    The `transformed` columns are compared in those units, in which clusters are not skewed.
    """
    features = {name: _by_column(components, name, schema.numeric) for name in ("centre", "variance")}
    for name, table in features.items():
        if transformed:
            table[transformed] = _by_column(components, f"transformed_{name}", schema.numeric)[transformed]
        if schema.levels:
            shares = _by_column(components, "shares", schema.level_names)
            levels = shares if name == "centre" else np.maximum(shares * (1 - shares), _LEAST_LEVEL_VARIANCE)
            joined = pd.concat([table, levels], axis=1)
            features[name] = joined.loc[:, ~joined.columns.duplicated()]
    return features


def _by_column(components: pd.DataFrame, name: str, columns: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(np.array(components[name].tolist(), float), columns=pd.Index(columns, object))


def compare(
    context: FitContext,
    drift: pd.DataFrame,
    objective: tuple[str, bool],
    candidates: list[Candidate],
    best: Candidate,
    previous_score: float | None,
) -> dict[str, Any]:
    """The provenance's `refit`. If a sweep left the previous K, its own fit of that K is judged."""
    (name, higher), weight, previous = objective, context.rows.total_weight, context.grid.previous._result
    facts = {
        "previous_created": previous.provenance["created"],
        **changes(drift),
        "measure": f"{name.replace('_', '-')} per row",
        "score": best.scores[name] / weight,
    }
    if previous_score is None:
        context.notes.append(
            "The previous model has another method or other columns, so it gave only its ids."
        )
        return facts | {"previous_score": None, "worse": False}
    keys = ["k", *filter(None, [context.previous._variant])]
    peers = (item for item in candidates if all(item.scores[key] == previous.scores[key] for key in keys))
    ours, theirs = next(peers, best).scores[name] / weight, previous_score / weight
    worse = ours < theirs - _SAME_LIKELIHOOD if higher else ours > theirs * _SAME_INERTIA
    return facts | {"previous_score": theirs if np.isfinite(theirs) else None, "worse": bool(worse)}
