"""The ids, names and drift of hard clusters after a batch, which follow from where earlier rows went."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskcluster.io.sparse import as_scipy
from daskcluster.kernels.moments import share
from daskcluster.methods.lineage import Numbering
from daskcluster.methods.matching import Profiles, shifts
from daskcluster.methods.names import with_names
from daskcluster.model.automatic import AutoModel
from daskcluster.model.base import Model, Refit
from daskcluster.wording import abridge

# A sparse centre has moved if it went this share of the distance from it to its rows.
_LEAST_SPARSE_MOVE = 0.2


def stated_count(k: int | None, earlier: Model, name: str) -> int | None:
    """Return the number of clusters that the option `name` states, or None if it is a sweep's finding."""
    swept = earlier.provenance.k or []
    # A job's method has the least K of its sweep.
    return None if len(swept) > 1 and k in (earlier.parameters[name], swept[0]) else k


@dataclass(frozen=True)
class Succession:
    """Which earlier cluster each cluster continues."""

    earlier_ids: np.ndarray
    earlier_sizes: np.ndarray
    origins: np.ndarray  #: (K,) the place of the largest earlier cluster in each, or −1 for a new one
    absorbed: dict[int, int]  #: by the place of each earlier cluster that is gone, that of its heir
    numbering: Numbering

    @staticmethod
    def of(
        earlier: Model,
        before: np.ndarray,
        groups: np.ndarray,
        sizes: np.ndarray,
        least_id: int,
        reuses_ids: bool,
    ) -> Succession:
        """Follow the earlier clusters, of the sizes `before`, to their `groups` among clusters of `sizes`.

        If it `reuses_ids`, a new cluster takes an id that this batch has freed, from `least_id` upwards.
        """
        old, origins = earlier.cluster_ids, np.full(len(sizes), -1)
        for place in np.argsort(-before, kind="stable")[::-1]:
            origins[groups[place]] = place
        absorbed = {
            place: int(origins[group]) for place, group in enumerate(groups) if origins[group] != place
        }
        freed = [old[place] for place in absorbed if reuses_ids and old[place] >= least_id]
        new, next_id = np.flatnonzero(origins < 0), max(earlier.fitted.next_id, least_id)
        unused = next_id + np.arange(max(0, len(new) - len(freed)))
        ids = old[origins]
        ids[new[np.argsort(-sizes[new], kind="stable")]] = [*freed, *unused][: len(new)]
        numbering = Numbering(ids, next_id + len(unused), earlier.fitted.retired)
        return Succession(old, before, origins, absorbed, numbering)

    def applied(
        self, model: Model, earlier: Model, measure: str, score: float, previous_score: float
    ) -> Model:
        """Return the model with its names, its drift, and both models' scores on the batch."""
        drift, names = self._drift(model, earlier), earlier.given_names
        ids, status = drift["cluster"].to_numpy(), drift["status"].to_numpy()
        changed = {word: ids[status == word].tolist() for word in ("new", "vanished", "moved")}
        refit = Refit(
            previous_created=earlier.provenance.created,
            new=changed["new"],
            vanished=changed["vanished"],
            moved=changed["moved"],
            measure=measure,
            score=score,
            previous_score=previous_score,
            worse=False,
        )
        model = with_names(model, {**names, **dict.fromkeys(changed["new"])})
        model = model.with_tables(drift=drift).amended(refit=refit)
        if not (lost := [repr(names[one]) for one in self.earlier_ids[list(self.absorbed)] if one in names]):
            return model
        return model.amended(
            f"This batch has regrouped the clusters, so the rows of {abridge(lost)} have joined a larger "
            "cluster, and have its id and name. Look at cluster_names_."
        )

    def _drift(self, model: Model, earlier: Model) -> pd.DataFrame:
        ids, origins = model.cluster_ids, self.origins[self.numbering.order]
        new = np.flatnonzero(origins >= 0)
        lengths, moved, moves = _movements(earlier, model, origins[new], new)
        every = np.union1d(ids, self.earlier_ids)
        now, kept = np.searchsorted(every, ids), np.searchsorted(every, ids[new])
        status, shift = np.full(len(every), "vanished", object), np.full(len(every), np.nan)
        status[now] = "new"
        status[kept], shift[kept] = np.where(moved, "moved", "kept"), lengths
        weight, previous = np.zeros((2, len(every)))
        weight[now] = model.tables["components"]["weight"]
        previous[np.searchsorted(every, self.earlier_ids)] = share(
            self.earlier_sizes, self.earlier_sizes.sum()
        )
        previous[status == "new"] = 0.0
        by_place = dict(zip(kept.tolist(), moves, strict=True))
        columns = {"cluster": every, "status": status.tolist(), "weight": weight, "previous_weight": previous}
        columns |= {"weight_change": weight - previous, "shift": shift}
        return pd.DataFrame(columns | {"centre_change": list(map(by_place.get, range(len(every))))})


def _movements(earlier: Any, model: Any, old: np.ndarray, new: np.ndarray) -> tuple[Any, Any, list[Any]]:
    """Return how far each pair's centre went in its own deviations, whether that is a move, and by column."""
    table = model.tables["components"]
    if model.schema.stays_sparse:
        steps = as_scipy(model.fitted.cluster_centers[new]) - as_scipy(earlier.fitted.cluster_centers[old])
        errors = table["error"].to_numpy()[new] * (1 + model.schema.unit)
        lengths = np.sqrt(share(steps.power(2).sum(axis=1), errors))
        return lengths, lengths > _LEAST_SPARSE_MOVE, [None] * len(new)
    # A model.json without its tables has no spreads, so the present ones serve.
    tables = earlier.tables.get("components", table.take(np.resize(new, len(earlier.cluster_ids)))), table
    before, after = (
        Profiles(
            own["size"].to_numpy() + 1e-300,
            side.fitted.means if isinstance(side, AutoModel) else side.fitted.cluster_centers,
            np.array(own.get("transformed_variance", own["variance"]).tolist()),
        )
        for own, side in zip(tables, (earlier, model), strict=True)
    )
    moves = model.schema.decode(after.centres[new]) - model.schema.decode(before.centres[old])
    return *shifts(before, after, old, new), moves.tolist()
