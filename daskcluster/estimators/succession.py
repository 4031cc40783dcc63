"""A refit's relation to the model before it: cluster ids, drift and scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from daskcluster.algorithms.matching import Profiles, match, shifts
from daskcluster.algorithms.sweep import Candidate
from daskcluster.engine.rows import Rows

if TYPE_CHECKING:
    from daskcluster.estimators.base import Clusterer

# Fits of the same data differ by this much through their stopping rules and samples alone.
_SAME_LIKELIHOOD, _SAME_INERTIA = 1e-3, 1.01


@dataclass(frozen=True)
class _Lineage:
    """What a model hands on."""

    components: pd.DataFrame
    columns: Sequence[str]
    next_id: int  #: the lowest id that no cluster of this model or of its ancestors has had
    constant: Sequence[str]  #: columns that tell no clusters apart

    @staticmethod
    def of(model: Clusterer) -> _Lineage:
        constant = model._provenance.get("constant_columns", ())
        return _Lineage(model._components, model._columns, model._next_id, constant)

    def profiles(self, columns: Sequence[str]) -> Profiles:
        """Of the clusters, in some of the columns."""
        places = [self.columns.index(name) for name in columns]
        centres, variances = (
            np.array(self.components[name].tolist())[:, places] for name in ("centre", "variance")
        )
        return Profiles(self.components["size"].to_numpy(), centres, variances)


def succeed(model: Clusterer, previous: Clusterer) -> dict[str, Any]:
    """Take over the previous model's ids, and put the clusters in their order."""
    model._label_ids, model.drift_ = _inherit(_Lineage.of(previous), _Lineage.of(model))
    model._next_id = max(previous._next_id, int(model._label_ids.max()) + 1)
    order = np.argsort(model._label_ids)
    model._components = model._components.assign(cluster=model._label_ids).take(order).reset_index(drop=True)
    model._reorder(order)
    return {"previous_created": previous._provenance["created"], **_drift_facts(model.drift_)}


def compare(
    model: Clusterer, rival: Any, rows: Rows, candidates: list[Candidate], best: Candidate
) -> dict[str, Any]:
    """Both models' scores per row. If a sweep left the previous K, its own fit of that K is judged."""
    name, higher = model._objective
    score = best.scores[name] / rows.total_weight
    facts = {"measure": f"{name.replace('_', '-')} per row", "score": score}
    if rival is None:
        model._notes.append(
            "The previous model has another method or other columns, so it gave only its ids."
        )
        return facts | {"previous_score": None, "worse": False}
    keys = ["k", *filter(None, [model._variant])]
    peer = next(
        (item for item in candidates if all(item.scores[key] == rival._scores[key] for key in keys)), best
    )
    ours, theirs = (
        peer.scores[name] / rows.total_weight,
        model._score_rival(rival, rows, best) / rows.total_weight,
    )
    worse = ours < theirs - _SAME_LIKELIHOOD if higher else ours > theirs * _SAME_INERTIA
    return facts | {"previous_score": theirs if np.isfinite(theirs) else None, "worse": bool(worse)}


def _inherit(earlier: _Lineage, later: _Lineage) -> tuple[np.ndarray, pd.DataFrame]:
    """An id for each of the later clusters, and the drift table. Only common columns count."""
    common = [name for name in later.columns if name in earlier.columns]
    telling = [name for name in common if name not in (*earlier.constant, *later.constant)] or common
    before, after = earlier.profiles(telling), later.profiles(telling)
    matched = match(before, after)
    new = np.flatnonzero(matched >= 0)
    old, old_ids = matched[new], earlier.components["cluster"].to_numpy()
    ids = old_ids[matched]
    newcomers = np.flatnonzero(matched < 0)
    ids[newcomers[np.argsort(-after.sizes[newcomers], kind="stable")]] = earlier.next_id + np.arange(
        len(newcomers)
    )

    lengths, moved = shifts(before, after, old, new)
    changes = np.full((len(new), len(later.columns)), np.nan)
    changes[:, [later.columns.index(name) for name in common]] = (
        later.profiles(common).centres[new] - earlier.profiles(common).centres[old]
    )
    weights = {
        "weight": pd.Series(later.components["weight"].to_numpy(), ids),
        "previous_weight": pd.Series(earlier.components["weight"].to_numpy(), old_ids),
    }
    drift = pd.DataFrame(weights).sort_index().fillna(0.0)
    drift["weight_change"] = drift["weight"] - drift["previous_weight"]
    drift["shift"] = pd.Series(lengths, ids[new])
    drift["centre_change"] = list(map(dict(zip(ids[new], changes.tolist(), strict=True)).get, drift.index))
    drift.insert(0, "status", np.where(drift.index.isin(old_ids), "vanished", "new"))
    drift.loc[ids[new], "status"] = np.where(moved, "moved", "kept")
    return ids, drift.rename_axis("cluster").reset_index()


def _drift_facts(drift: pd.DataFrame) -> dict[str, Any]:
    """The ids of the clusters that are new, have vanished or have moved."""
    return {word: drift["cluster"][drift["status"] == word].tolist() for word in ("new", "vanished", "moved")}
