"""The ids and the names of the clusters that belong to classes."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from daskcluster.methods.names import MOST_CHARACTERS, with_names
from daskcluster.model.base import Model
from daskcluster.model.classes import UNKNOWN, KnownClasses
from daskcluster.model.schema import Schema

# The owner of an earlier cluster whose class no row has now.
_ABSENT = -2

_Model = TypeVar("_Model", bound=Model)


def pinned(
    previous: Model, schema: Schema, classes: np.ndarray | None, matched: np.ndarray, ids: np.ndarray
) -> np.ndarray:
    """Return each cluster's place among the earlier `ids`, or −1, such that every class keeps its own ids.

    `classes` (K,) are those of the clusters, and `matched` (K,) their places by likeness alone.
    """
    earlier, known = previous.schema.known, schema.known
    if classes is None or earlier is None or known is None:
        return matched
    now = np.nan_to_num(list(map(known.levels.code, earlier.levels.values)), nan=_ABSENT)
    now = np.where(np.isin(now, classes), now, _ABSENT)
    owners = np.append(np.append(now, UNKNOWN)[earlier.owners(ids)], UNKNOWN)
    theirs = owners[matched]
    allowed = (theirs == classes) | (theirs == UNKNOWN) | ((theirs == _ABSENT) & (classes == UNKNOWN))
    places = np.where(allowed, matched, -1)
    for code in np.unique(classes[classes != UNKNOWN]):
        spare = np.setdiff1d(np.flatnonzero(owners == code), places)
        lacking = np.flatnonzero((classes == code) & (theirs != code))
        places[lacking[: len(spare)]] = spare[: len(lacking)]
    return places


def with_classes(
    model: _Model, classes: np.ndarray | None, ids: np.ndarray, previous: Model | None
) -> _Model:
    """Return the model whose clusters with these `ids` (K,) have these `classes` (K,), and their names.

    A class of the `previous` model that no row has now keeps its ids. A cluster that stays with its class
    keeps any other name that the user has given it.
    """
    if (known := model.schema.known) is None:
        return model
    classes = np.full(len(ids), UNKNOWN) if classes is None else classes
    clusters = [tuple(np.sort(ids[classes == code]).tolist()) for code in range(len(known.levels))]
    values, stayed = list(known.levels.values), set[int]()
    earlier = previous and previous.method == model.method and previous.schema.known
    for value, own in zip(earlier.levels.values, earlier.clusters, strict=True) if earlier else ():
        if np.isnan(code := known.levels.code(value)):
            values.append(value)
            clusters.append(own)
        elif not clusters[int(code)]:
            clusters[int(code)] = own
        stayed.update(own)
    known = KnownClasses(known.column, replace(known.levels, values=tuple(values)), tuple(clusters))
    names = {
        cluster: name.replace("\0", "\\0")[:MOST_CHARACTERS]
        for name, own in zip(known.names, clusters, strict=True)
        for cluster in own
        if cluster not in stayed or cluster not in model.given_names
    }
    return with_names(replace(model, schema=replace(model.schema, known=known)), model.given_names | names)
