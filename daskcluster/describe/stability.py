"""How far to trust each cluster: by refits of resampled rows, silhouettes and probabilities."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from daskcluster.describe.census import label_columns, tally_labels
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.threads import one_blas_thread
from daskcluster.errors import DaskclusterError
from daskcluster.io.opening import open_source
from daskcluster.kernels.criteria import silhouette_widths
from daskcluster.kernels.moments import share
from daskcluster.methods.matching import best_jaccards
from daskcluster.methods.method import STARTS
from daskcluster.methods.mixture.mixture_methods import DensityMethod
from daskcluster.methods.options import ARRAY, defaults_of
from daskcluster.methods.registry import method_of
from daskcluster.methods.samples import most_rows, resample
from daskcluster.model.base import Model
from daskcluster.model.classes import KnownClasses
from daskcluster.model.levels import Levels
from daskcluster.model.schema import Schema
from daskcluster.model.steps import InputRows

# A refit has this many rows, or this many for each cluster if that is more. They come from a larger pool.
_ROWS, _ROWS_EACH, _POOL = 5000, 50, 8
# Rows of more columns than this are fewer in proportion, down to a least number. They keep so many values
# for each parameter of the model.
_NARROW, _LEAST_ROWS, _VALUES_EACH = 64, 1600, 8
# Refits of more columns than this are fewer in proportion too, down to a least number.
_WIDE, _LEAST_REFITS = 100, 6


@dataclass(frozen=True)
class _Encoded(Schema):
    """The schema of rows that have been encoded already."""

    def encode(self, rows: InputRows) -> np.ndarray:
        return rows.numbers


def stability(model: Model, rows: Rows, n_refits: int | None = None) -> pd.DataFrame:
    """Return a table with a row for each cluster, whose id is in the column `cluster`."""
    ids, seed, method = model.cluster_ids, model.provenance.seed, method_of(model)
    generator, (size, usual_refits) = np.random.default_rng(seed), _extent(model, method.n_refits)
    pool = rows.sample(min(_POOL * size, max(most_rows(rows), 4 * len(ids))), generator)
    rows.report("measuring stability", 0, 1)
    jaccards = _jaccards(model, pool, size, generator.integers(2**31, size=n_refits or usual_refits).tolist())
    with one_blas_thread():
        some, predictor = pool.thin(size, generator), method.predictor(model)
        some = some.take((labels := predictor.places(some.values)) >= 0)
        labels = labels[labels >= 0]
        [widths] = silhouette_widths(some.weights, [labels], method.row_distances(model, some))
        sizes = np.bincount(labels, some.weights, len(ids))
        means = share(np.bincount(labels, some.weights * widths, len(ids)), sizes)
        table = {"cluster": ids, "jaccard": jaccards, "silhouette": np.where(sizes > 0, means, np.nan)}
        if isinstance(method, DensityMethod):
            tally = tally_labels(predictor.probabilities, len(ids), pool)
            table["uncertain"] = label_columns(tally, pool.total_weight)["uncertain"]
    return pd.DataFrame(table)


def _extent(model: Model, n_refits: int) -> tuple[int, int]:
    """Return the most rows of a refit, and the number of refits. Wide rows get fewer of both."""
    width = 1 if model.is_precomputed or model.schema.stays_sparse else len(model.schema.columns)
    values = max(_ROWS * _NARROW, _VALUES_EACH * (model.scores.get("n_parameters") or 0))
    n_rows = int(np.clip(values / width, _LEAST_ROWS, _ROWS))
    affordable = max(round(n_refits * _WIDE / width), _LEAST_REFITS)
    return max(n_rows, _ROWS_EACH * len(model.cluster_ids)), min(n_refits, affordable)


def _jaccards(model: Model, pool: Sample, size: int, seeds: list[int]) -> np.ndarray:
    # Any refit would put all rows together again.
    if len(model.cluster_ids) == 1 and not model.parameters.get("noise"):
        return np.ones(1)
    scheduler = Scheduler()
    # The tables, and the rows that were kept for pictures, need not travel.
    shared = [scheduler.share(replace(model, tables={}, sample=None)), scheduler.share(pool)]
    try:
        results = scheduler.map(_refit, [(*shared, size, seed) for seed in seeds])
    finally:
        scheduler.release(shared)
    if not (found := [result for result in results if result is not None]):
        raise DaskclusterError(
            f"No resample of these {len(pool):,} rows could be fitted with {len(model.cluster_ids):,} "
            "clusters, as a resample holds under two thirds of them. Give more rows, or fit fewer clusters."
        )
    return pd.DataFrame(found).mean().to_numpy()


def _refit(model: Model, pool: Sample, size: int, seed: int) -> np.ndarray | None:
    """Return each cluster's best match in a fit of a resample, or None where its rows are too few.

    The fit keeps K, the levels and the transforms, and searches afresh.
    """
    sample, method = resample(pool, size, np.random.default_rng(seed)), method_of(model)
    values, schema = method.as_input(model, sample)
    defaults, k = defaults_of(type(method.options)), len(model.cluster_ids)
    changes = {name: defaults[name] for name in STARTS if ARRAY.accepts(method.parameters.get(name))}
    changes |= {method.k_name: k} if method.finds_k else {}
    fresh = type(method)(replace(method.options, random_state=seed, **changes))
    encoded = _Encoded(**{field.name: getattr(schema, field.name) for field in fields(schema)})
    table, column = values, None
    if schema.known and sample.classes is not None:
        # The classes' codes go in a last column, in which any other number is no class.
        table, column = np.c_[values, sample.classes], f"x{values.shape[1]}"
        encoded = replace(encoded, known=KnownClasses(column, Levels(tuple(range(len(schema.known.levels))))))
    with contextlib.suppress(DaskclusterError), one_blas_thread():
        with Rows(open_source(table, weights=sample.weights, known=column), Scheduler(), encoded) as rows:
            refitted = fresh.fit(rows, fresh.grid())
        ours, theirs = method.predictor(model).places(sample.values), fresh.predictor(refitted).places(values)
        return best_jaccards(ours, theirs, sample.weights, k)
    return None
