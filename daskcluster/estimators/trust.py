"""How far to trust each cluster: by refits of resampled rows, silhouettes and probabilities."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.threads import one_blas_thread
from daskcluster.errors import DaskclusterError
from daskcluster.features.schema import Schema
from daskcluster.io.opening import open_source
from daskcluster.io.source import Batch
from daskcluster.kernels.criteria import silhouette_widths
from daskcluster.kernels.moments import share
from daskcluster.methods.matching import best_jaccards
from daskcluster.methods.samples import most_rows, resample

# A refit has this many rows, or this many for each cluster if that is more. They come from a larger pool.
_ROWS, _ROWS_EACH, _POOL = 5000, 50, 8
_STARTS = ("init", "weights_init", "means_init", "precisions_init", "warm_start")


@dataclass(frozen=True)
class _Encoded(Schema):
    """For rows that a schema has encoded already."""

    def _numbers(self, batch: Batch) -> np.ndarray:
        return batch.values


def stability(model: Any, rows: Rows, n_refits: int | None = None) -> pd.DataFrame:
    """A row for each cluster, with its id in `cluster`."""
    ids, seed = model.cluster_ids_, model._result.provenance["seed"]
    generator, size = np.random.default_rng(seed), max(_ROWS, _ROWS_EACH * len(ids))
    pool = rows.sample(min(_POOL * size, max(most_rows(rows), 4 * len(ids))), generator)
    rows.report("measuring stability", 0, 1)
    jaccards = _jaccards(
        model, pool, size, generator.integers(2**31, size=n_refits or model._n_refits).tolist()
    )
    with one_blas_thread():
        some = pool.thin(size, generator)
        some = some.take((labels := model._places(some.values)) >= 0)
        labels = labels[labels >= 0]
        [widths] = silhouette_widths(some.weights, [labels], model._distances(some))
        sizes = np.bincount(labels, some.weights, len(ids))
        means = share(np.bincount(labels, some.weights * widths, len(ids)), sizes)
        counted = model._count_labels(pool)
    table = {"cluster": ids, "jaccard": jaccards, "silhouette": np.where(sizes > 0, means, np.nan)}
    return pd.DataFrame(table | {name: counted[name] for name in {"uncertain"} & counted.keys()})


def _jaccards(model: Any, pool: Sample, size: int, seeds: list[int]) -> np.ndarray:
    scheduler = Scheduler()
    # Labels, and the rows that were kept for pictures, need not travel.
    shared = [
        scheduler.share(clone(model)._become(replace(model._record(), sample=None))),
        scheduler.share(pool),
    ]
    try:
        results = scheduler.map(_refit, [(*shared, size, seed) for seed in seeds])
    finally:
        scheduler.release(shared)
    if not (found := [result for result in results if result is not None]):
        raise DaskclusterError(
            f"No resample of these {len(pool):,} rows could be fitted with {len(model.cluster_ids_):,} "
            "clusters, as a resample holds under two thirds of them. Give more rows, or fit fewer clusters."
        )
    return pd.DataFrame(found).mean().to_numpy()


def _refit(model: Any, pool: Sample, size: int, seed: int) -> np.ndarray | None:
    """None where the rows are too few. It keeps K, the levels and the transforms, and searches afresh."""
    sample = resample(pool, size, np.random.default_rng(seed))
    values, schema = model._as_input(sample)
    fresh, defaults = clone(model), type(model)().get_params()
    starts = {name: defaults[name] for name in _STARTS if not isinstance(getattr(model, name, ""), str)}
    count = {model._k_name: len(model.cluster_ids_)} if model._finds_k else {}
    fresh.set_params(random_state=seed, **starts | count)
    encoded = _Encoded(**{field.name: getattr(schema, field.name) for field in fields(schema)})
    with contextlib.suppress(DaskclusterError), one_blas_thread():
        with Rows(open_source(values, weights=sample.weights), Scheduler(), encoded) as rows:
            fresh._become(fresh._fit(rows, replace(fresh._grid(), original=model)))
        ours, theirs = model._places(sample.values), fresh._places(values)
        return best_jaccards(ours, theirs, sample.weights, len(model.cluster_ids_))
    return None
