"""Grouped models that are put together from ordinary fits, as a reference for storing and routing."""

import numpy as np
import pandas as pd

import daskcluster as dc
from daskcluster.model.groups import GroupedModel
from daskcluster.model.keys import key_order


def stores(keys, n_rows=60, seed=0):
    """Return shuffled rows, in which each store has two clusters of its own."""
    generator = np.random.default_rng(seed)
    sides = generator.integers(2, size=(len(keys), n_rows, 1))
    values = generator.normal(20 + 3 * np.arange(len(keys))[:, None, None] + sides * [9, -9]).reshape(-1, 2)
    rows = pd.DataFrame(
        {"store": np.repeat(np.array(keys, object), n_rows), "x": values[:, 0], "y": values[:, 1]}
    )
    return rows.sample(frac=1, random_state=seed).reset_index(drop=True)


def joined(estimators, by=("store",), skipped=()):
    """Return the grouped model of some fitted estimators by key, beside groups that were too small."""
    members = {key if isinstance(key, tuple) else (key,): own.get_model() for key, own in estimators.items()}
    keys, first = (
        sorted([*members, *((key,) for key in skipped)], key=key_order),
        next(iter(members.values())),
    )
    groups = {
        "key": list(map(list, keys)),
        "rows": [members[key].provenance.n_rows if key in members else 3 for key in keys],
        "k": [len(members[key].cluster_ids) if key in members else None for key in keys],
        "inertia": [members[key].scores.get("inertia") if key in members else None for key in keys],
        "reason": [None if key in members else "It has too few rows." for key in keys],
    }
    model = GroupedModel(
        method=first.method,
        by=by,
        parameters=first.parameters,
        members={key: members[key] for key in keys if key in members},
        groups=groups,
        provenance=first.provenance,
    )
    return dc.GroupedModels(model)
