"""Carrying cluster ids from one model of sparse rows to the next, by the rows that the clusters share.

Centres cannot be compared, since each fit has its own projection and perhaps its own vocabulary.
"""

import numpy as np
import pandas as pd

from daskcluster.engine.sampling import Sample
from daskcluster.methods.context import FitContext
from daskcluster.methods.lineage import Numbering, Pin
from daskcluster.methods.terms import in_columns_of, names_of
from daskcluster.model.base import Model
from daskcluster.model.steps import InputRows

# Two clusters are the same one from this Jaccard index, and it has not moved from the second.
_SAME, _KEPT = 0.2, 0.6


def inherit_by_overlap(
    context: FitContext,
    previous: Model,
    sample: Sample,
    places: np.ndarray,
    components: pd.DataFrame,
    pin: Pin,
) -> tuple[Numbering, pd.DataFrame]:
    """Return the ids of the `components`, and the drift table. `places` are the sample's clusters."""
    # SciPy's optimisers are slow to import, and only a refit needs one.
    from scipy.optimize import linear_sum_assignment

    old_ids, weights = previous.cluster_ids, components["weight"].to_numpy()
    shared = np.zeros((len(weights) + 1, len(old_ids) + 1))
    np.add.at(shared, (places, _previous_places(context, previous, sample)), sample.weights)
    unions = shared.sum(axis=1)[:, None] + shared.sum(axis=0) - shared
    overlaps = (shared / np.where(unions > 0, unions, 1))[:-1, :-1]
    new, old = linear_sum_assignment(overlaps * (overlaps >= _SAME), maximize=True)
    matched = np.full(len(weights), -1)
    matched[new] = np.where(overlaps[new, old] >= _SAME, old, -1)
    new = np.flatnonzero((matched := pin(matched, old_ids)) >= 0)
    old = matched[new]
    ids, next_id = np.full(len(weights), -1), max(previous.fitted.next_id, context.grid.least_id)
    ids[new] = old_ids[old]
    newcomers = np.flatnonzero(ids < 0)
    ids[newcomers[np.argsort(-weights[newcomers], kind="stable")]] = next_id + np.arange(len(newcomers))

    earlier = previous.tables["components"].set_index("cluster")["weight"]
    drift = (
        pd.DataFrame({"weight": pd.Series(weights, ids), "previous_weight": earlier}).sort_index().fillna(0.0)
    )
    drift["weight_change"] = drift["weight"] - drift["previous_weight"]
    drift["shift"] = pd.Series(1 - overlaps[new, old], ids[new])
    drift["centre_change"] = None
    drift.insert(0, "status", np.where(drift.index.isin(old_ids), "vanished", "new"))
    drift.loc[ids[new], "status"] = np.where(overlaps[new, old] < _KEPT, "moved", "kept")
    return Numbering(ids, next_id + len(newcomers)), drift.rename_axis("cluster").reset_index()


def _previous_places(context: FitContext, previous: Model, sample: Sample) -> np.ndarray:
    """Return the place of each row's cluster in the previous model, or −1."""
    schema, places = previous.schema, np.full(len(sample), -1)
    assert schema.sparse is not None
    names = context.rows.source.feature_names
    rows = in_columns_of(sample.values, names, names_of(previous), schema.sparse.width)
    if rows is None:
        context.notes.append(
            f"The previous model has {schema.sparse.width:,} columns, and these rows have others, so no "
            "cluster keeps its id. Give both fits `feature_names`, or keep one vocabulary."
        )
        return places
    filled = np.flatnonzero(rows.counts)
    values, step = schema.encode(InputRows(rows[filled], "the input")), max(1, 2**22 // previous.size)
    ranks = np.append(np.searchsorted(previous.cluster_ids, previous.fitted.label_ids), -1)
    for start in range(0, len(filled), step):
        places[filled[start : start + step]] = ranks[previous.positions(values[start : start + step])]
    return places
