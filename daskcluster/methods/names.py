"""The names that a user gives to clusters. They are kept by id, which a line of refits never uses twice."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.model.base import Model
from daskcluster.wording import abridge, shorten

#: A name for each of some cluster ids. None takes a cluster's name away.
ClusterNames = Mapping[int, str | None]
#: A label folder repeats a name in every row, so names must stay short.
MOST_CHARACTERS = 1000

_Model = TypeVar("_Model", bound=Model)


def checked_names(given: Any) -> dict[int, str | None]:
    """Return the names by integer id. An id may be given as its digits, as the keys of JSON are."""
    if not hasattr(given, "items"):
        raise DaskclusterError(
            f'Give each name with its cluster id, as in {{0: "families"}}, not a {type(given).__name__}.'
        )
    names: dict[int, str | None] = {}
    for key, name in given.items():
        if (cluster := _checked_id(key)) in names:
            raise DaskclusterError(f"Cluster {cluster} is named twice. Give it one name.")
        names[cluster] = None if name is None else _checked_name(cluster, name)
    return names


def named(model: _Model, names: ClusterNames, vanished: bool = False) -> _Model:
    """Return the model with these names in addition to its others.

    With `vanished`, any id that the model's line has used may be named, though the model lacks it now.
    """
    known = {*model.cluster_ids.tolist(), *model.given_names}
    for cluster in names:
        if cluster not in known and not (vanished and cluster < model.fitted.next_id):
            raise DaskclusterError(
                f"There is no cluster {cluster} to name. The model's ids are "
                f"{abridge(map(str, model.cluster_ids))}."
            )
    return with_names(model, {**model.given_names, **names})


def with_names(model: _Model, names: ClusterNames) -> _Model:
    """Return the model with these names and no others."""
    stored = {str(cluster): name for cluster, name in sorted(names.items()) if name is not None}
    return replace(model, fitted=replace(model.fitted, names=stored or None))


def _checked_id(key: Any) -> int:
    digits = isinstance(key, str) and re.fullmatch(r"-?\d{1,18}", key)
    if isinstance(key, bool) or not (digits or isinstance(key, int | np.integer)):
        raise DaskclusterError(
            f"{shorten(repr(key))} is not a cluster id, which is a whole number. Give the id and then its "
            'name, as in {0: "families"}.'
        )
    if int(key) < 0:
        raise DaskclusterError(
            f"There is no cluster {key} to name. Ids start at 0, and rows with the label -1 are in none."
        )
    return int(key)


def _checked_name(cluster: int, name: Any) -> str:
    subject = f"The name of cluster {cluster}"
    if not isinstance(name, str):
        raise DaskclusterError(f"{subject} must be text, not {shorten(repr(name))}. Put it in quotes.")
    if not name.strip():
        raise DaskclusterError(f"{subject} is blank. Give some text, or None (null) to take the name away.")
    if len(name) > MOST_CHARACTERS:
        raise DaskclusterError(
            f"{subject} has {len(name):,} characters, and may have {MOST_CHARACTERS:,}. Shorten it."
        )
    if found := re.search("[\0\ud800-\udfff]", name):
        raise DaskclusterError(f"{subject} holds {found[0]!r}, which a table cannot store. Take it out.")
    return str(name)
