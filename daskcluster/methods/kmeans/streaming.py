"""Mini-batch K-means on a stream, whose model describes its earlier rows and one more batch as one set."""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np

from daskcluster.engine.loading import load
from daskcluster.engine.rows import Rows, snapped, weight_scale
from daskcluster.errors import DaskclusterError
from daskcluster.features.roles import CONSTANT
from daskcluster.io.columns import NO_VALUES
from daskcluster.io.options import ReadOptions
from daskcluster.methods.context import FitContext, seed_from
from daskcluster.methods.kmeans import sparse_streaming
from daskcluster.methods.kmeans.kmeans_methods import MiniBatchMethod, compiled_centroids
from daskcluster.methods.kmeans.minibatch import Learner, Stream
from daskcluster.methods.kmeans.sparse_methods import SparseMiniBatchMethod
from daskcluster.methods.loop import Summarize
from daskcluster.methods.names import with_names
from daskcluster.model.base import Model, Provenance
from daskcluster.model.partitions import MiniBatchModel
from daskcluster.wording import abridge

# A stream's batches are scored at every call, so on fewer rows than a whole fit.
_AUDIT_ROWS = 256
_MOST_HISTORY = 1000


def first_batch(method: MiniBatchMethod, data: Any, weights: Any, options: ReadOptions) -> Rows:
    """Read a stream's first batch. A column that is constant there may vary later, so it stays."""
    features = method.features(grid := method.grid())
    rows = load(
        data,
        weights=weights,
        options=options,
        features=features,
        admit=lambda *input: method.admit(grid, *input),
    )
    constant, empty = (
        [name for name, why in rows.source.left_out if why == cause] for cause in (CONSTANT, NO_VALUES)
    )
    if not (constant or empty):
        return rows
    rows.close()
    if empty:
        raise DaskclusterError(
            f"The first batch has no value at all in {abridge(empty)}. Begin with a batch that has some, "
            "or leave such columns out with `exclude`."
        )
    used = replace(rows.schema, columns=(*rows.columns, *constant))
    return load(data, weights=weights, options=options, features=replace(features, used=used))


def updated(method: MiniBatchMethod, earlier: MiniBatchModel | None, rows: Rows) -> Model:
    """Return the model after one more batch. Its inertia is that batch's, as in scikit-learn."""
    if rows.schema.sparse:
        return sparse_streaming.updated(SparseMiniBatchMethod(method.options), cast(Any, earlier), rows)
    options, n_steps = method.options, earlier.fitted.n_steps if earlier else 0
    context, stream = _resume(method, earlier, rows) if earlier else _begin(method, rows)
    generator = np.random.default_rng([context.seed, n_steps])
    sample = rows.sample(method.n_start_rows(options.n_clusters), generator).collapse()
    sample = sample.times(rows.total_weight / sample.total_weight)
    # Until each centre could have had ten rows, an idle one shows nothing.
    seasoned = (stream.sizes.sum() / rows.total_weight + 1) * rows.n_rows >= 10 * options.n_clusters
    stream = stream.after(rows, sample, options.reassignment_ratio if seasoned else None, generator)
    inertia = rows.aggregate([Summarize(stream.centroids)])[0].inertia / rows.weight_scale
    past = earlier.tables.get("history") if earlier else None
    history = [] if past is None else past.to_dict("records")[1 - _MOST_HISTORY :]
    history.append({"iteration": n_steps + 1, "batch_inertia": stream.error})
    candidate = replace(stream.candidate(rows.sample(_AUDIT_ROWS, generator)), history=history)
    if earlier:
        # A silhouette needs rows from all of the stream, and the earlier ones are gone.
        candidate = replace(candidate, scores=candidate.scores | {"silhouette": math.nan})
    model = cast(MiniBatchModel, method.best_model(context, [candidate])).with_fitted(inertia=inertia)
    if not earlier:
        return model
    provenance, before = _joint_provenance(earlier, model.provenance, stream), earlier.fitted
    fitted = replace(
        model.fitted,
        label_ids=before.label_ids,
        next_id=before.next_id,
        retired=before.retired,
        n_iter=method.n_epochs(model.fitted.n_steps, provenance.n_rows),
    )
    components = model.tables["components"].assign(cluster=earlier.cluster_ids)
    model = replace(model, fitted=fitted, provenance=provenance).with_tables(components=components)
    return _with_earlier_names(model, earlier, stream)


def _with_earlier_names(model: Model, earlier: Model, stream: Stream) -> Model:
    """Keep each name with its rows, also where a batch has won their centre for another region."""
    names, ids = earlier.given_names, earlier.cluster_ids.tolist()
    if not names or stream.origins is None:
        return with_names(model, names)
    now = {one: names.get(ids[at]) if at >= 0 else None for one, at in zip(ids, stream.origins, strict=True)}
    model = with_names(model, {**names, **now})
    if not (left := [repr(names[one]) for one in ids if one in names and now[one] != names[one]]):
        return model
    return model.amended(
        f"This batch has regrouped the clusters, so the rows of {abridge(left)} now have another id. A name "
        "stays with its rows, unless they joined a larger cluster. Look at cluster_names_."
    )


def _begin(method: MiniBatchMethod, rows: Rows) -> tuple[FitContext, Stream]:
    context = method.context(rows, method.grid())
    start = method.learners(context)[0].centroids
    return context, Stream.of(Learner(start, np.zeros(len(start))), np.zeros(start.centres.shape))


def _resume(method: MiniBatchMethod, earlier: MiniBatchModel, rows: Rows) -> tuple[FitContext, Stream]:
    """Return the stream of the rows that a model has seen, and give the next `rows` the same unit of weight.

    Whether weights are relative is judged on the whole stream, so that batches keep their proportions.
    """
    notes = [rows.describe_dropped()] if rows.n_dropped else []
    context = FitContext(rows, method.grid(), earlier.schema, seed_from(method.options.random_state), notes)
    fitted, table, centroids = earlier.fitted, earlier.tables.get("components"), compiled_centroids(earlier)
    sizes = _sizes(earlier) / (fitted.weight_scale or 1.0)
    if table is not None:
        variances = np.array(table.get("transformed_variance", table["variance"]).tolist(), float)
    else:
        # A model.json without its tables has only the inertia, which is then shared out evenly.
        each = earlier.scores["inertia"] / earlier.provenance.total_weight / len(centroids.scale)
        variances = np.broadcast_to(each * centroids.scale**2, centroids.centres.shape)
    n_rows, given = _n_rows(earlier) + rows.n_rows, sizes.sum() + rows.total_weight / rows.weight_scale
    rows.scale_weights(weight_scale(n_rows, given))
    coverage = np.ones((1, 1)) if fitted.coverage is None else fitted.coverage
    return context, Stream.of(
        Learner(centroids, sizes * rows.weight_scale, fitted.error, coverage), variances
    )


def _joint_provenance(earlier: MiniBatchModel, batch: Provenance, stream: Stream) -> Provenance:
    """Return the provenance of all rows of a stream, from that of its last batch."""
    before, columns = replace(earlier.provenance, n_rows=_n_rows(earlier)), earlier.schema.columns
    n_rows, n_dropped = before.n_rows + batch.n_rows, before.n_dropped + batch.n_dropped
    incomplete = [side.n_incomplete for side in (before, batch) if side.n_incomplete is not None]
    gaps = {
        name: sum(
            side.missing_shares.get(name, 0) * (side.n_rows + side.n_dropped) for side in (before, batch)
        )
        for name in columns
    }
    alike = np.ptp(stream.centroids.centres[stream.sizes > 0], axis=0) == 0
    flat = alike & ~(stream.moments.scatter > 0).any(axis=0)
    return replace(
        batch,
        n_rows=n_rows,
        n_dropped=n_dropped,
        n_incomplete=sum(incomplete) if incomplete else None,
        missing_shares={name: n / (n_rows + n_dropped) for name, n in gaps.items() if n},
        total_weight=snapped(float(stream.sizes.sum()), n_rows),
        files=before.files + batch.files,
        reading=before.reading | batch.reading,
        # These describe the first fit's columns, which a stream keeps.
        baseline=before.baseline,
        left_out=before.left_out,
        roles=before.roles,
        column_choice=before.column_choice,
    ).changed(constant_columns=[columns[j] for j in np.flatnonzero(flat)])


def _sizes(model: MiniBatchModel) -> np.ndarray:
    """Return the clusters' weights. The `counts` that early releases stored are only their batches'."""
    if "components" in model.tables:
        return model.tables["components"]["size"].to_numpy(float)
    return model.fitted.counts * max(1.0, model.provenance.total_weight / model.fitted.counts.sum())


def _n_rows(model: MiniBatchModel) -> int:
    """Count the rows so far. Early releases counted the last batch, whose mean weight stands for all."""
    return round(model.provenance.n_rows * _sizes(model).sum() / model.provenance.total_weight)
