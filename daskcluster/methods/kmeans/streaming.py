"""K-means on a stream, whose model describes its earlier rows and one more batch as one set."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.threads import one_blas_thread
from daskcluster.kernels.moments import Moments, share
from daskcluster.methods.context import FitContext, Grid
from daskcluster.methods.kmeans.cluster_sums import DenseSums, SparseSums, Sums
from daskcluster.methods.kmeans.kmeans_methods import CentreMethod, MiniBatchMethod, compiled_centroids
from daskcluster.methods.kmeans.minibatch import Learner, smoothed
from daskcluster.methods.kmeans.regrouping import Arrangement, Regrouping, Wings
from daskcluster.methods.kmeans.sparse_methods import SPARSE_METHODS, SparseMiniBatchMethod, sparse_centroids
from daskcluster.methods.loop import Summarize
from daskcluster.methods.method import Method, components_table
from daskcluster.methods.succession import Succession, stated_count
from daskcluster.model.base import Model

# A stream's batches are scored at every call, so on fewer rows than a whole fit.
_AUDIT_ROWS = 256
# New clusters are sought on this many rows of a batch, or on so many for each centre.
_SEARCHED_ROWS, _ROWS_EACH = 8192, 64
_MOST_HISTORY = 100
# Until each centre could have had so many rows, an idle one shows nothing.
_SEASONED = 10


class _OpeningMethod(MiniBatchMethod):
    """Mini-batch K-means that takes all of its rows as one batch."""

    def fit(self, rows: Rows, grid: Grid) -> Model:
        method = SparseMiniBatchMethod(self.options) if rows.schema.sparse else self
        with one_blas_thread():
            context = method.context(rows, grid)
            generator = np.random.default_rng(context.seed)
            if isinstance(method, SparseMiniBatchMethod):
                [start] = method.starts(context)
                past: Sums = SparseSums.of(
                    start, np.zeros(len(start)), np.zeros(len(start)), rows.source.dtype.name
                )
            else:
                past = DenseSums.empty(self.learners(context)[0].centroids)
            sums = past.plus(batch := rows.aggregate([Summarize(past.centroids)])[0])
            sums = _revived(
                self, sums, batch.sizes, rows.n_rows, _searched(rows, past, generator), generator
            )[0]
            candidate = sums.candidate(rows.sample(_AUDIT_ROWS, generator))
            history = [{"iteration": 1, "batch_inertia": batch.inertia / rows.total_weight}]
            inertia = rows.aggregate([Summarize(sums.centroids)])[0].inertia / rows.weight_scale
        return method.best_model(context, [replace(candidate, history=history)]).with_fitted(inertia=inertia)


def opening_method(method: Method) -> Method:
    """Return the method that fits a stream's first batch."""
    return _OpeningMethod(method.options) if isinstance(method, MiniBatchMethod) else method


def updated(method: Any, earlier: Any, rows: Rows, least_id: int) -> Model:
    """Return the model of the earlier rows and these, each in the cluster that it is given on arrival."""
    options, updates, by_steps = method.options, earlier.provenance.updates, method.name == "minibatch"
    step = 1 + (earlier.fitted.n_steps if by_steps else updates["count"] if updates else 0)
    generator = np.random.default_rng([earlier.provenance.seed, step])
    past, wings = _past(earlier, options.forget)
    sample, n_steps = _searched(rows, past, generator), 1 if by_steps else options.max_iter
    search = Regrouping(past, wings, sample, n_steps, generator)
    k = stated_count(options.n_clusters, earlier, "n_clusters")
    arranged = search.best(k or len(past.sizes), may_grow=k is None)
    _, sums, batch = arranged.settled(lambda centroids: rows.aggregate([Summarize(centroids)])[0], n_steps)
    groups = arranged.groups
    if by_steps:
        n_rows = earlier.provenance.n_rows + rows.n_rows
        sums, moves = _revived(method, sums, batch.sizes, n_rows, sample, generator)
        groups = moves[groups]
    # Programs written for scikit-learn's streams take a label for a place among the centres.
    succession = Succession.of(earlier, past.sizes, groups, sums.sizes, least_id, reuses_ids=by_steps)
    if wings is not None:
        if not np.array_equal(groups, np.arange(len(sums.sizes))):
            wings = Wings(np.zeros(len(sums.sizes)), sums.moments.means)
        wings = wings.after(sums, sample)
    model = _model(method, earlier, rows, sums, wings, succession, sample.thin(_AUDIT_ROWS, generator), step)
    before = batch if by_steps and arranged.past is past else rows.aggregate([Summarize(past.centroids)])[0]
    after = rows.aggregate([Summarize(sums.centroids)])[0].inertia
    scores = (inertia / rows.total_weight for inertia in (after, before.inertia))
    model = succession.applied(model, earlier, "inertia per row", *scores)
    model = _with_history(model, earlier, step, batch.inertia / rows.total_weight)
    if by_steps:
        model = model.with_fitted(inertia=after / rows.weight_scale)
    model = replace(model, parameters={**earlier.parameters, "n_clusters": k or len(sums.sizes)})
    return model.amended(*_note_on_joins(search, arranged, succession, len(sums.sizes)))


def _model(
    method: CentreMethod,
    earlier: Model,
    rows: Rows,
    sums: Sums,
    wings: Wings | None,
    succession: Succession,
    audit: Sample,
    step: int,
) -> Model:
    """Return the model of these sums, with the earlier model's provenance."""
    kind = SPARSE_METHODS[method.name](method.options) if rows.schema.sparse else method
    context = FitContext(rows, method.grid(), rows.schema, earlier.provenance.seed, [])
    best, numbering = replace(sums.candidate(audit), history=[{"iteration": step}]), succession.numbering
    described = kind.describe_clusters(best)
    if wings is not None:
        described |= {"wing_size": wings.sizes, "wing_centre": wings.means.tolist()}
    components = components_table(best.sizes, 0.0, described, rows.schema).assign(cluster=numbering.ids)
    # A silhouette needs rows from all of the stream, and the earlier ones are gone.
    scores = best.scores | {"silhouette": math.nan}
    fitted: Any = kind.fitted(context, best, numbering)
    counted = {"n_steps": step} if hasattr(fitted, "n_steps") else {}
    if isinstance(method, MiniBatchMethod):
        counted["n_iter"] = method.n_epochs(step, earlier.provenance.n_rows + rows.n_rows)
    return replace(
        earlier,
        schema=rows.schema,
        fitted=fitted.changed(**{"n_iter": earlier.fitted.n_iter, "dtype": earlier.fitted.dtype} | counted),  # type: ignore[attr-defined]
        scores=scores | {"criterion": earlier.scores["criterion"]},
        warnings=(),
        tables={
            "components": components.take(numbering.order).reset_index(drop=True),
            "sweep": pd.DataFrame([scores | {"best": True}]),
        },
    )


def _searched(rows: Rows, past: Sums, generator: np.random.Generator) -> Sample:
    """Return a sample that stands for the batch at its full weight."""
    size = max(_SEARCHED_ROWS, _ROWS_EACH * len(past.sizes))
    sample = rows.sparse_sample(size, generator) if rows.schema.sparse else rows.sample(size, generator)
    return sample.times(rows.total_weight / sample.total_weight)


def _past(earlier: Any, forget: float) -> tuple[Sums, Wings | None]:
    """Return the sums of a model's rows, and for dense rows the clusters' wings."""
    fitted, table, origin = (
        earlier.fitted,
        earlier.tables.get("components", pd.DataFrame()),
        earlier.provenance,
    )
    if "size" in table:
        sizes = table["size"].to_numpy(float)
    else:
        # A model.json without its tables may have only totals, which are then shared out evenly.
        counts = getattr(fitted, "counts", np.ones(len(earlier.cluster_ids)))
        sizes = counts * (origin.total_weight / counts.sum())
    usual, sizes = earlier.scores["inertia"] / origin.total_weight, sizes * forget
    if earlier.schema.sparse:
        errors = sizes * np.asarray(table.get("error", usual))
        return SparseSums.of(sparse_centroids(earlier), sizes, errors, fitted.dtype), None
    centroids = compiled_centroids(earlier)
    means, variances = centroids.centres, usual / len(centroids.scale) * centroids.scale**2
    if "variance" in table:
        variances = np.array(table.get("transformed_variance", table["variance"]).tolist(), float)
    if centroids.spherical:
        # The mean of directions falls short of unit length by their variance.
        means = means * np.sqrt(np.maximum(1 - np.sum(variances, axis=-1, keepdims=True), 0))
    seen = [
        1 - origin.missing_shares.get(name, 0.0) * bool(origin.n_incomplete)
        for name in earlier.schema.columns
    ]
    counts = sizes[:, None] * (np.array(seen) if fitted.coverage is None else fitted.coverage)
    wings = Wings(np.zeros(len(sizes)), means)
    if "wing_size" in table:
        wings = Wings(table["wing_size"].to_numpy() * forget, np.array(table["wing_centre"].tolist()))
    return DenseSums(centroids, sizes, Moments(counts, means, counts * variances)), wings


def _revived(
    method: MiniBatchMethod,
    sums: Sums,
    gains: np.ndarray,
    n_rows: int,
    batch: Sample,
    generator: np.random.Generator,
) -> tuple[Sums, np.ndarray]:
    """Move idle centres to far rows. Return the sums, and the place to which each cluster's rows have gone.

    A centre is idle if it has a tiny share both of all rows and of the batch's, which are its `gains`.
    """
    places, ratio = np.arange(len(sums.sizes)), method.options.reassignment_ratio
    if not isinstance(sums, DenseSums) or n_rows < _SEASONED * len(places):
        return sums, places
    counts = np.maximum(share(sums.sizes, sums.sizes.max()), share(gains, gains.max()))
    moved = Learner(sums.centroids, counts).revive(batch, ratio, generator)
    staying, leaving = np.flatnonzero(moved.counts > 0), np.flatnonzero(moved.counts == 0)
    if not len(leaving):
        return sums, places
    had_rows = leaving[sums.sizes[leaving] > 0]
    places[had_rows] = staying[sums.centres_at(staying).labels(sums.centroids.centres[had_rows])]
    return sums.regrouped(places, moved.centroids), places


def _with_history(model: Any, earlier: Model, step: int, error: float) -> Model:
    """Add the smoothed squared distance per row to the record of the latest batches."""
    history = earlier.tables.get("history", pd.DataFrame())
    past = history.tail(_MOST_HISTORY - 1) if "batch_inertia" in history else pd.DataFrame()
    steps, errors = (list(past.get(name, ())) for name in ("iteration", "batch_inertia"))
    error = smoothed(errors[-1] if errors else math.inf, error)
    return model.with_tables(
        history=pd.DataFrame({"iteration": [*steps, step], "batch_inertia": [*errors, error]})
    )


def _note_on_joins(search: Regrouping, arranged: Arrangement, succession: Succession, k: int) -> list[str]:
    """Return a warning if distinct clusters had to be joined to keep K."""
    ids, past = succession.earlier_ids, search.past
    pairs = [
        f"{ids[place]} and {ids[heir]}"
        for place, heir in succession.absorbed.items()
        if arranged.groups[place] == arranged.groups[heir]
        and past.sizes[place] >= _SEASONED
        and search.are_distinct(past, place, heir)
    ]
    if not pairs or k < len(ids):
        return []
    return [
        f"To make room for new rows, the distinct clusters {pairs[0]} were joined. To keep such clusters "
        f"apart, raise K before the batch: set_params(n_clusters={k + len(pairs)})."
    ]
