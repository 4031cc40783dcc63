"""A refit's relation to the model before it: cluster ids, drift and scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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
    heirs: np.ndarray | None = None,
) -> tuple[Numbering, pd.DataFrame]:
    """Return the ids of the clusters in `components`, and the drift table. Only common columns count.

    Any `heirs` are each cluster's place among the previous model's, or −1, in place of a match.
    """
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
    names, constant = set(sides[0].names), {*previous.provenance.constant_columns, *constants}
    common = [name for name in sides[1].names if name in names]
    telling = [name for name in common if name not in constant] or common
    old_ids, units = earlier["cluster"].to_numpy(), {name: transforms[0][name] for name in alike}
    gone, retired = _retired(previous, sides[0].names, units)
    before, after, absent = (
        Profiles(sizes, *side.of(telling)[1:])
        for sizes, side in zip(
            (earlier["size"].to_numpy(), components["size"].to_numpy(), np.zeros(len(gone))),
            (*sides, retired),
            strict=True,
        )
    )
    matched = match(before, after, absent) if heirs is None else heirs
    if pin:
        matched = pin(matched, np.r_[old_ids, gone])
    new, newcomers = np.flatnonzero((matched >= 0) & (matched < len(old_ids))), np.flatnonzero(matched < 0)
    old, ids = matched[new], np.r_[old_ids, gone][matched]
    next_id = max(previous.fitted.next_id, least_id)
    ids[newcomers[np.argsort(-after.sizes[newcomers], kind="stable")]] = next_id + np.arange(len(newcomers))

    lengths, moved = shifts(before, after, old, new)
    centres = _columns(_array(earlier, "centre"), previous.schema.numeric, schema.numeric, np.nan)
    moves = dict(zip(ids[new], (_array(components, "centre")[new] - centres[old]).tolist(), strict=True))
    clusters = np.union1d(old_ids, ids)

    def by_cluster(some: np.ndarray, values: Any, others: Any) -> np.ndarray:
        column = np.full(len(clusters), others)
        column[np.searchsorted(clusters, some)] = values
        return column

    weights = by_cluster(ids, components["weight"], 0.0), by_cluster(old_ids, earlier["weight"], 0.0)
    others = np.where(np.isin(clusters, old_ids), "vanished", "new")
    drift = {
        "cluster": clusters,
        "status": by_cluster(ids[new], np.where(moved, "moved", "kept"), others),
        "weight": weights[0],
        "previous_weight": weights[1],
        "weight_change": weights[0] - weights[1],
        "shift": by_cluster(ids[new], lengths, np.nan),
        "centre_change": list(map(moves.get, clusters)),
    }
    known = _Features(retired.names, *map(np.vstack, zip(retired[1:], sides[0][1:], strict=True)))
    numbering = Numbering(ids, next_id + len(newcomers), _retire(np.r_[gone, old_ids], known, ids, units))
    return numbering, pd.DataFrame(drift)


class _Features(NamedTuple):
    """The centres and variances of some clusters, in named numeric columns and levels."""

    names: list[str]
    centre: np.ndarray
    variance: np.ndarray

    def of(self, names: list[str]) -> "_Features":
        """Return those of other features. Any that these lack is a level that no cluster has."""
        centre = _columns(self.centre, self.names, names, 0.0)
        return _Features(names, centre, _columns(self.variance, self.names, names, _LEAST_LEVEL_VARIANCE))


def _columns(values: np.ndarray, names: Sequence[str], wanted: Sequence[str], absent: float) -> np.ndarray:
    places = {name: place for place, name in reversed(list(enumerate(names)))}
    return np.c_[values, np.full(len(values), absent)][:, [places.get(name, -1) for name in wanted]]


def _array(components: pd.DataFrame, name: str) -> np.ndarray:
    return np.array(components[name].tolist(), float)


def _retired(
    previous: Model, features: list[str], transforms: dict[str, Any]
) -> tuple[np.ndarray, _Features]:
    """Return the ids and the features of the clusters that vanished before the previous model.

    They cannot be recognised, and are forgotten, once a numeric column has come or changed its transform.
    """
    stored = previous.fitted.retired
    if (
        not stored
        or stored["transforms"] != transforms
        or set(previous.schema.numeric) - {*stored["features"]}
    ):
        return np.empty(0, np.int64), _Features(features, *np.empty((2, 0, len(features))))
    found = _Features(stored["features"], *(np.array(stored[name], float) for name in ("centre", "variance")))
    return np.array(stored["clusters"], np.int64), found.of(features)


def _retire(
    known_ids: np.ndarray, known: _Features, ids: np.ndarray, transforms: dict[str, Any]
) -> dict[str, Any] | None:
    """Return the fitted value `retired`, with the latest `known` clusters that have none of the `ids`."""
    if not known.names:
        return None
    gone = np.flatnonzero(~np.isin(known_ids, ids) & np.isfinite(known.centre + known.variance).all(axis=1))
    gone = gone[max(0, len(gone) - min(_MOST_RETIRED, _MOST_RETIRED_VALUES // len(known.names))) :]
    if not len(gone):
        return None
    named = {"clusters": known_ids[gone].tolist(), "features": known.names, "transforms": transforms}
    return named | {"centre": known.centre[gone].tolist(), "variance": known.variance[gone].tolist()}


def changes(drift: pd.DataFrame) -> dict[str, list[int]]:
    """Return the clusters that are new, have vanished and have moved."""
    clusters, statuses = drift["cluster"].to_numpy(), drift["status"].to_numpy()
    return {word: clusters[statuses == word].tolist() for word in ("new", "vanished", "moved")}


def _features(components: pd.DataFrame, schema: Schema, transformed: list[str]) -> _Features:
    """Return the clusters' `centre` and `variance` in each numeric column and level.

    The `transformed` columns are compared in those units, in which clusters are not skewed.
    """
    if "mean" in components:
        means = np.array(components["mean"].tolist(), float)
        components = components.assign(
            centre=schema.decode(means).tolist(), transformed_centre=means.tolist()
        )
    names, places = list(schema.numeric), [schema.numeric.index(name) for name in transformed]
    centre, variance = _array(components, "centre"), _array(components, "variance")
    if places:
        centre[:, places] = _array(components, "transformed_centre")[:, places]
        variance[:, places] = _array(components, "transformed_variance")[:, places]
    if not schema.levels:
        return _Features(names, centre, variance)
    shares, names = _array(components, "shares"), names + _level_features(schema)
    levels = np.maximum(shares * (1 - shares), _LEAST_LEVEL_VARIANCE)
    return _Features(names, np.c_[centre, shares], np.c_[variance, levels]).of(list(dict.fromkeys(names)))


def _level_features(schema: Schema) -> list[str]:
    """Return `column=level` for every level, in a spelling that is the same in every model."""
    return [f"{name}={key}" for name, levels in schema.categorical.items() for key in levels.keys]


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
