"""Describing any columns of some data by a model's labels, in one pass."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd

from daskcluster.describe.tables import grouped
from daskcluster.engine.mapping import RowFunction, reduce_parts
from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import DaskclusterError
from daskcluster.features.levels import distinct
from daskcluster.features.profiles import Crosstab, Profile
from daskcluster.features.schema import Schema
from daskcluster.io.source import Batch, Part, Source
from daskcluster.kernels.moments import Moments


def profile(
    source: Source, scheduler: Scheduler, schema: Schema, labeller: RowFunction, ids: np.ndarray, asked: bool
) -> pd.DataFrame:
    """Of the source's `described` columns. Unless they were `asked` for, ids and free text are left out."""
    numeric, categorical = source.described
    places = {name: place for place, name in enumerate(source.columns)}
    task = _Profiling(schema, labeller, ids, {name: places[name] for name in numeric}, categorical)
    found = reduce_parts(task.of_part, source, scheduler, _merge)
    if found is None:
        raise DaskclusterError("No row of the input is in a cluster. Check any filters, weights and gaps.")
    names, shares = [], [np.empty((len(ids), 0))]
    for name, crosstab in found.crosstabs.items():
        if asked or name in schema.categorical or not crosstab.counts.unfit():
            labels, own = crosstab.shares()
            names += [f"{name}={label}" for label in labels]
            shares.append(own)
    seen = found.moments.counts > 0
    groups = {
        "rows": ([""], found.sizes.astype(np.int64) if (found.sizes % 1 == 0).all() else found.sizes),
        "centre": (list(numeric), np.where(seen, found.moments.means, np.nan)),
        "spread": (list(numeric), np.where(seen, np.sqrt(found.moments.covariances), np.nan)),
        "shares": (names, np.hstack(shares)),
    }
    return grouped(groups, ids)


@dataclass(frozen=True, repr=False)
class _Profiling:
    schema: Schema
    labeller: RowFunction
    ids: np.ndarray
    numeric: dict[str, int]  #: each one's place in a batch, where the model's columns come first
    categorical: tuple[str, ...]

    def of_part(self, part: Part) -> Profile | None:
        return reduce(_merge, map(self._of_batch, part.batches()), None)

    def _of_batch(self, batch: Batch) -> Profile | None:
        chunk = self.schema.encode(replace(batch, values=batch.values[:, : len(self.schema.numeric)]))[0]
        ids, k = self.labeller.apply(chunk, len(batch.values)), len(self.ids)
        if not (used := ids >= 0).any():
            return None
        labels = np.searchsorted(self.ids, ids[used])
        weights = np.ones(len(labels)) if batch.weights is None else batch.weights[used]
        values = batch.values[np.ix_(used, np.array(list(self.numeric.values()), np.intp))].astype(np.float64)
        if (infinite := np.isinf(values).any(axis=0)).any():
            raise DaskclusterError(
                f"Column {list(self.numeric)[infinite.argmax()]!r} of {batch.origin} holds an infinite "
                "value. Replace infinity with a null, or leave the column out."
            )
        crosstabs, fitted = {}, self.schema.categorical
        for name in self.categorical:
            levels, places = distinct(batch, name, fitted[name].values if name in fitted else ())
            crosstabs[name] = Crosstab.of(levels, places[used], labels, weights, k)
        return Profile(
            np.bincount(labels, weights, k), Moments.observed(values, weights, labels, k), crosstabs
        )


def _merge(*profiles: Profile | None) -> Profile | None:
    present = [item for item in profiles if item is not None]
    return reduce(Profile.merge, present) if present else None
