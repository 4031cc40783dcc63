"""Mini-batch K-means on a stream of sparse rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskcluster.engine.rows import Rows, weight_scale
from daskcluster.methods.context import FitContext, seed_from
from daskcluster.methods.kmeans.sparse_methods import (
    SparseClustering,
    SparseMiniBatchMethod,
    absorbed,
    sparse_centroids,
)
from daskcluster.methods.loop import Summarize
from daskcluster.methods.names import with_names
from daskcluster.methods.terms import names_of
from daskcluster.model.base import Model
from daskcluster.model.sparse_centres import SparseCentreModel


def updated(method: SparseMiniBatchMethod, earlier: SparseCentreModel | None, rows: Rows) -> Model:
    """Return the model after one more batch. Its scores describe that batch, and all else every row."""
    if earlier is None:
        context = method.context(rows, method.grid())
        [centroids] = method.starts(context)
        counts = np.zeros(len(centroids))
    else:
        notes, seed = (
            [rows.describe_dropped()] if rows.n_dropped else [],
            seed_from(method.options.random_state),
        )
        rows.source = replace(rows.source, feature_names=rows.source.feature_names or names_of(earlier))
        context = FitContext(rows, method.grid(), earlier.schema, seed, notes)
        centroids, counts = sparse_centroids(earlier), earlier.fitted.counts
        n_rows, given = earlier.provenance.n_rows + rows.n_rows, rows.total_weight / rows.weight_scale
        rows.scale_weights(weight_scale(n_rows, counts.sum() + given))
    seen = absorbed(centroids, counts * rows.weight_scale, rows.aggregate([Summarize(centroids)])[0])
    centroids = centroids.at(seen, earlier.fitted.dtype if earlier else rows.source.dtype)
    [batch] = rows.aggregate([Summarize(centroids)])
    [candidate] = method.scored(context, [SparseClustering(centroids, batch, [batch.inertia])])
    model: Any = method.best_model(context, [replace(candidate, sizes=seen.sizes)])
    model = model.with_fitted(counts=seen.sizes / rows.weight_scale).amended(counted_all=False)
    return _continuing(earlier, model) if earlier else model


def _continuing(earlier: SparseCentreModel, model: SparseCentreModel) -> SparseCentreModel:
    """Give a batch's model the stream's ids and totals, and the terms that the batch is too small to show."""
    before, now, components = earlier.provenance, model.provenance, model.tables["components"]
    if "components" in earlier.tables:
        pairs = zip(components["terms"], earlier.tables["components"]["terms"], strict=True)
        components = components.assign(terms=[list(max(pair, key=len)) for pair in pairs])
    kept = {name: getattr(earlier.fitted, name) for name in ("label_ids", "next_id", "dtype")}
    model = replace(model, tables={**earlier.tables, **model.tables})
    model = model.amended(
        n_rows=before.n_rows + now.n_rows,
        n_dropped=before.n_dropped + now.n_dropped,
        total_weight=float(components["size"].sum()),
        files=before.files + now.files,
    )
    model = with_names(model.with_fitted(**kept, n_steps=earlier.fitted.n_steps + 1), earlier.given_names)
    return model.with_tables(components=components.assign(cluster=earlier.cluster_ids))
