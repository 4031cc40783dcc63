"""A refit's relation to the model before it: cluster ids, drift and scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskcluster.errors import DaskclusterError
from daskcluster.methods.context import FitContext
from daskcluster.methods.matching import Profiles, match, shifts
from daskcluster.methods.sweep import Candidate
from daskcluster.model.base import Model, Refit
from daskcluster.model.schema import Schema

# Fits of the same data differ by this much through their stopping rules and samples alone.
_SAME_LIKELIHOOD, _SAME_INERTIA = 1e-3, 1.01
# Without it, a level that a cluster never had would be an infinite shift.
_LEAST_LEVEL_VARIANCE = 0.05
# A model remembers this many vanished clusters, or fewer if their centres would take more values.
_MOST_RETIRED, _MOST_RETIRED_VALUES = 100, 200_000

#: Given each cluster's place among some earlier ids or −1, and those ids, return the places that are to hold.
Pin = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Numbering:
    """The ids of a fit's clusters, and what the next refit needs in order to go on."""

    ids: np.ndarray  #: (K,) in the order in which the fit found the clusters
    next_id: int
    retired: dict[str, Any] | None = None

    @staticmethod
    def fresh(k: int) -> "Numbering":
        return Numbering(np.arange(k), k)

    @property
    def order(self) -> np.ndarray:
        """The permutation that sorts the clusters by id."""
        return np.argsort(self.ids)

    def fields(self) -> dict[str, Any]:
        """Return the fields of `Fitted`, for a model whose arrays are in that order."""
        return {"label_ids": np.sort(self.ids), "next_id": self.next_id, "retired": self.retired}


def inherit_ids(
    previous: Model,
    schema: Schema,
    constants: Sequence[str],
    components: pd.DataFrame,
    least_id: int = 0,
    pin: Pin | None = None,
) -> tuple[Numbering, pd.DataFrame]:
    """Return the ids of the clusters in `components`, and the drift table. Only common columns count."""
    if previous.schema.sparse and schema.sparse:
        raise DaskclusterError(
            "The clusters of two sparse fits are matched by the rows that they share, which stored models "
            "lack. Refit with `previous`, and read the drift table."
        )
    earlier, schemas = previous.tables["components"], (previous.schema, schema)
    transforms = [schema.named_transforms for schema in schemas]
    alike = [name for name, transform in transforms[0].items() if transforms[1].get(name) == transform]
    sides = [
        _features(table, schema, alike) for table, schema in zip((earlier, components), schemas, strict=True)
    ]
    common = sides[1]["centre"].columns.intersection(sides[0]["centre"].columns, sort=False)
    constant = [*previous.provenance.constant_columns, *constants]
    telling = common if common.isin(constant).all() else common.difference(constant, sort=False)
    old_ids, units = earlier["cluster"].to_numpy(), {name: transforms[0][name] for name in alike}
    retired = _retired(previous, sides[0]["centre"].columns, units)
    gone = retired["centre"].index.to_numpy(np.int64)
    before, after, absent = (
        Profiles.of(sizes, side["centre"], side["variance"], telling)
        for sizes, side in zip(
            (earlier["size"].to_numpy(), components["size"].to_numpy(), np.zeros(len(gone))),
            (*sides, retired),
            strict=True,
        )
    )
    matched = match(before, after, absent)
    if pin:
        matched = pin(matched, np.r_[old_ids, gone])
    new, newcomers = np.flatnonzero((matched >= 0) & (matched < len(old_ids))), np.flatnonzero(matched < 0)
    old, ids = matched[new], np.r_[old_ids, gone][matched]
    next_id = max(previous.fitted.next_id, least_id)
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
    known = {name: pd.concat([retired[name], table.set_axis(old_ids)]) for name, table in sides[0].items()}
    numbering = Numbering(ids, next_id + len(newcomers), _retire(known, ids, units))
    return numbering, drift.rename_axis("cluster").reset_index()


def _retired(previous: Model, features: pd.Index, transforms: dict[str, Any]) -> dict[str, pd.DataFrame]:
    """Return the `centre` and `variance`, by id, of the clusters that vanished before the previous model.

    They cannot be recognised, and are forgotten, once a numeric column has come or changed its transform.
    """
    stored = previous.fitted.retired
    if (
        not stored
        or stored["transforms"] != transforms
        or set(previous.schema.numeric) - {*stored["features"]}
    ):
        stored = {"clusters": [], "features": [], "centre": [], "variance": []}
    return {
        name: pd.DataFrame(stored[name], stored["clusters"], stored["features"], float).reindex(
            columns=features, fill_value=of_an_absent_level
        )
        for name, of_an_absent_level in (("centre", 0.0), ("variance", _LEAST_LEVEL_VARIANCE))
    }


def _retire(
    known: dict[str, pd.DataFrame], ids: np.ndarray, transforms: dict[str, Any]
) -> dict[str, Any] | None:
    """Return the fitted value `retired`, with the latest `known` clusters that have none of the `ids`."""
    if not len(features := known["centre"].columns):
        return None
    gone = ~known["centre"].index.isin(ids) & np.isfinite(known["centre"] + known["variance"]).all(axis=1)
    tables = {
        name: table[gone].tail(min(_MOST_RETIRED, _MOST_RETIRED_VALUES // len(features)))
        for name, table in known.items()
    }
    if tables["centre"].empty:
        return None
    named = {
        "clusters": tables["centre"].index.tolist(),
        "features": features.tolist(),
        "transforms": transforms,
    }
    return named | {name: table.to_numpy().tolist() for name, table in tables.items()}


def changes(drift: pd.DataFrame) -> dict[str, list[int]]:
    """Return the clusters that are new, have vanished and have moved."""
    return {word: drift["cluster"][drift["status"] == word].tolist() for word in ("new", "vanished", "moved")}


def _features(components: pd.DataFrame, schema: Schema, transformed: list[str]) -> dict[str, pd.DataFrame]:
    """Return the clusters' `centre` and `variance` in each numeric column and level.

    The `transformed` columns are compared in those units, in which clusters are not skewed.
    """
    if "mean" in components:
        means = np.array(components["mean"].tolist(), float)
        components = components.assign(
            centre=schema.decode(means).tolist(), transformed_centre=means.tolist()
        )
    features = {name: _by_column(components, name, schema.numeric) for name in ("centre", "variance")}
    for name, table in features.items():
        if transformed:
            table[transformed] = _by_column(components, f"transformed_{name}", schema.numeric)[transformed]
        if schema.levels:
            shares = _by_column(components, "shares", _level_features(schema))
            levels = shares if name == "centre" else np.maximum(shares * (1 - shares), _LEAST_LEVEL_VARIANCE)
            joined = pd.concat([table, levels], axis=1)
            features[name] = joined.loc[:, ~joined.columns.duplicated()]
    return features


def _level_features(schema: Schema) -> list[str]:
    """Return `column=level` for every level, in a spelling that is the same in every model."""
    return [f"{name}={key}" for name, levels in schema.categorical.items() for key in levels.keys]


def _by_column(components: pd.DataFrame, name: str, columns: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(np.array(components[name].tolist(), float), columns=pd.Index(columns, object))


def compare(
    context: FitContext,
    drift: pd.DataFrame,
    objective: str,
    best: Candidate,
    peer: Candidate,
    theirs: float | None,
) -> Refit:
    """Return how a refit compares with the previous model, whose `objective` on the same rows is `theirs`.

    `peer` is the candidate that is judged, which has the previous K even where a sweep has left that.
    """
    previous, weight, changed = context.grid.previous, context.rows.total_weight, changes(drift)
    assert previous is not None
    worse = False
    # A projection is learnt anew by every fit, so that is nothing to remark on.
    if theirs is None and not (
        previous.schema.sparse and previous.method == "auto" and context.schema.embedding
    ):
        context.notes.append(
            "The previous model has another method or other columns, so it gave only its ids."
        )
    elif theirs is not None:
        ours, theirs = peer.scores[objective] / weight, theirs / weight
        worse = ours > theirs * _SAME_INERTIA if objective == "inertia" else ours < theirs - _SAME_LIKELIHOOD
    return Refit(
        previous_created=previous.provenance.created,
        new=changed["new"],
        vanished=changed["vanished"],
        moved=changed["moved"],
        returned=[one for one in changed["new"] if one < previous.fitted.next_id],
        measure=f"{objective.replace('_', '-')} per row",
        score=best.scores[objective] / weight,
        previous_score=theirs if theirs is not None and np.isfinite(theirs) else None,
        worse=bool(worse),
    )
