"""Exact and mini-batch K-means of sparse rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import diags_array
from scipy.special import xlogy

from daskcluster.engine.sampling import Sample
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.sparse_centroids import SparseCentroids, SparsePartition, as_rows
from daskcluster.io.sparse import as_scipy, from_scipy
from daskcluster.kernels.criteria import information_criteria, silhouettes
from daskcluster.kernels.moments import share
from daskcluster.methods.arguments import shaped
from daskcluster.methods.context import FitContext
from daskcluster.methods.kmeans.sparse_search import SparseSearch, distinct_rows
from daskcluster.methods.lineage import Numbering
from daskcluster.methods.loop import Fit, Summarize, run_together
from daskcluster.methods.method import Predictor
from daskcluster.methods.parameters import CentreParameters, KMeansParameters, MiniBatchParameters
from daskcluster.methods.partitioning import PartitionMethod
from daskcluster.methods.partitions import AUDIT_ROWS
from daskcluster.methods.sweep import Candidate
from daskcluster.methods.terms import in_columns_of, names_of
from daskcluster.model.sparse import SparseRows
from daskcluster.model.sparse_centres import FittedSparseCentres, SparseCentreModel

# The search's sample has this many rows for each centre, and at least the second number.
_ROWS_EACH, _LEAST_ROWS = 300, 20_000
# A pass is the last if the next would add less than this share to what the clusters explain.
_LEAST_GAIN = 1e-3
# scikit-learn's default, which serves an explicit start.
_PLAIN_TOL = 1e-4
# Mini-batch K-means learns from this many batches of the search's size.
_N_BATCHES = 8
# A single K's silhouette chooses nothing, so one row in this many gets a width.
_SILHOUETTE_STEP = 6


@dataclass(frozen=True)
class SparseClustering:
    """Centres, with the partition of all rows that they give."""

    centroids: SparseCentroids
    partition: SparsePartition
    inertias: list[float]
    converged: bool = True


def sparse_centroids(model: SparseCentreModel) -> SparseCentroids:
    return SparseCentroids(model.fitted.cluster_centers, model.schema.unit)


class SparseCentreMethod(PartitionMethod):
    """What both kinds of K-means do with sparse rows, whose encoded form has no dense columns."""

    options: CentreParameters

    def describe_clusters(self, best: Candidate) -> dict[str, Any]:
        none: list[list[float]] = [[] for _ in best.sizes]
        errors = share(best.model.partition.least_errors(best.model.centroids.spherical), best.sizes)
        return {"centre": none, "variance": none, "rows": best.sizes, "error": errors}

    def fitted(self, context: FitContext, best: Candidate, numbering: Numbering) -> FittedSparseCentres:
        found, order = best.model, numbering.order
        return FittedSparseCentres(
            **numbering.fields(),
            cluster_centers=from_scipy(as_scipy(found.centroids.centres[order])),
            inertia=best.scores["inertia"] / context.rows.weight_scale,
            dtype=context.rows.source.dtype.name,
            n_iter=max(1, len(best.history) - 1),
            n_steps=len(best.history),
            counts=found.partition.sizes[order] / context.rows.weight_scale,
        )

    def previous_score(self, context: FitContext, best: Candidate) -> float:
        previous = _previous_centroids(context)
        return context.rows.aggregate([Summarize(previous)])[0].inertia if previous else math.inf

    def starts_from(self, previous: Any) -> bool:
        return super().starts_from(previous) and isinstance(previous, SparseCentreModel)

    def predictor(self, model: SparseCentreModel) -> Predictor:
        centroids = sparse_centroids(model)
        return Predictor.of(model, positions=centroids.labels, distances=centroids.distances)

    def row_distances(self, model: SparseCentreModel, sample: Sample) -> Callable[[slice], np.ndarray]:
        return lambda some: SparseCentroids(sample.values[some], model.schema.unit).distances(sample.values)

    def starts(self, context: FitContext) -> list[SparseCentroids]:
        """Return the centres to start from, for each K."""
        options, ks, unit = self.options, context.grid.ks, context.schema.unit
        if not isinstance(options.init, str):
            return [self._given_start(context)]
        size, generator = self.n_start_rows(ks[-1]), np.random.default_rng(context.seed)
        sample, check = (distinct_rows(context.rows.sparse_sample(size, generator)) for _ in range(2))
        context.rows.report("searching a sample", 0, 1)
        search = SparseSearch(sample, check, unit, ks[-1], context.seed, options.effort, options.max_iter)
        n_init, previous = (
            1 if isinstance(options.n_init, str) else options.n_init,
            _previous_centroids(context),
        )
        return [search.centres(k, options.init, n_init, previous) for k in ks]

    def n_start_rows(self, k: int) -> int:
        return max(4 * k, math.ceil(self.options.effort * max(_LEAST_ROWS, _ROWS_EACH * k)))

    def scored(self, context: FitContext, clusterings: list[SparseClustering]) -> list[Candidate]:
        return score_sparse(clusterings, context.rows.sample(AUDIT_ROWS, np.random.default_rng(context.seed)))

    def _given_start(self, context: FitContext) -> SparseCentroids:
        if context.grid.is_sweep:
            raise DaskclusterError("A start of your own fits one K. Leave `init` out of a sweep.")
        assert context.schema.sparse is not None
        init = self.options.init
        centres = SparseRows.of_dense(shaped("init", init, (context.grid.ks[0], context.schema.sparse.width)))
        centres = centres.unit() if context.schema.unit else centres
        return SparseCentroids(centres.astype(context.rows.source.dtype), context.schema.unit)


class SparseKMeansMethod(SparseCentreMethod):
    name, title = "kmeans", "K-means"

    options: KMeansParameters

    def candidates(self, context: FitContext) -> list[Candidate]:
        fits = [self._lloyd(context, start) for start in self.starts(context)]
        return self.scored(context, run_together(context.rows, fits))

    def _lloyd(self, context: FitContext, centroids: SparseCentroids) -> Fit[SparseClustering]:
        options, rows, inertias, last = self.options, context.rows, [], False
        plain = not (isinstance(options.tol, str) and isinstance(options.init, str))
        tol = _PLAIN_TOL if isinstance(options.tol, str) else options.tol
        # Where a pass costs no more than a step of the search, it goes on until no row moves.
        least = _LEAST_GAIN / options.effort**2 * (rows.n_rows > self.n_start_rows(len(centroids)))
        while True:
            partition = yield centroids
            inertias.append(partition.inertia)
            whole, unit = partition.pooled(), centroids.spherical
            gain = partition.inertia - partition.least_inertia(unit)
            enough = least * (whole.least_inertia(unit) - partition.inertia) * (len(inertias) > 1)
            stalled = len(inertias) > 1 and inertias[-1] >= inertias[-2]
            done = last or stalled or (not plain and gain <= enough)
            if done or len(inertias) > options.max_iter:
                return SparseClustering(centroids, partition, inertias, done)
            before, centroids = centroids, centroids.at(partition, rows.source.dtype)
            if plain:
                moved = (as_scipy(centroids.centres) - as_scipy(before.centres)).power(2).sum()
                last = moved <= tol * whole.least_inertia(False) / rows.total_weight / before.centres.width


class SparseMiniBatchMethod(SparseCentreMethod):
    """A step rebuilds all centres, whatever the size of its batch, so batches are few and large."""

    name, title = "minibatch", "Mini-batch K-means"

    options: MiniBatchParameters

    def candidates(self, context: FitContext) -> list[Candidate]:
        rows, options, generator = context.rows, self.options, np.random.default_rng([context.seed, 1])
        centres, size = self.starts(context), max(options.batch_size, self.n_start_rows(context.grid.ks[-1]))
        counts = [np.zeros(len(item)) for item in centres]
        for step in range(min(_N_BATCHES, math.ceil(options.max_iter * rows.n_rows / size))):
            batch = rows.sparse_sample(size, generator)
            for index, item in enumerate(centres):
                # The first batches were assigned to rough centres, so they are partly forgotten.
                known = counts[index] * step / (step + 1) * (len(batch) < rows.n_rows)
                seen = _absorbed(item, known, item.summarize(batch.values, batch.weights))
                centres[index], counts[index] = item.at(seen, rows.source.dtype), seen.sizes
        partitions = rows.aggregate(list(map(Summarize, centres)))
        found = [SparseClustering(c, p, [p.inertia]) for c, p in zip(centres, partitions, strict=True)]
        return self.scored(context, found)

    def n_start_rows(self, k: int) -> int:
        return max(k, self.options.init_size or super().n_start_rows(k))


SPARSE_METHODS: dict[str, type[SparseCentreMethod]] = {
    method.name: method for method in (SparseKMeansMethod, SparseMiniBatchMethod)
}


def score_sparse(clusterings: list[SparseClustering], audit: Sample) -> list[Candidate]:
    """Return a candidate for each clustering, with the scores that dense rows would get."""
    labels = [item.centroids.labels(audit.values) for item in clusterings]
    step = _SILHOUETTE_STEP if len(labels) == 1 and len(audit) == AUDIT_ROWS else 1

    def pairwise(rows: Any, others: Any) -> np.ndarray:
        return SparseCentroids(others, clusterings[0].centroids.spherical).distances(rows)

    widths = silhouettes(audit.values, audit.weights, labels, pairwise, step)
    candidates = []
    for item, own, silhouette in zip(clusterings, labels, widths, strict=True):
        scores = {"k": len(item.centroids), "inertia": item.partition.inertia, "silhouette": silhouette}
        scores |= _criteria(item, audit, own) | {"converged": item.converged}
        history = [{"iteration": index, "inertia": value} for index, value in enumerate(item.inertias)]
        candidates.append(Candidate(item, scores, item.partition.sizes, history))
    return candidates


def _absorbed(centroids: SparseCentroids, counts: np.ndarray, batch: SparsePartition) -> SparsePartition:
    """Return a batch's sums together with those of earlier rows, `counts` of which lie at each centre."""
    lengths = np.ones(len(counts))
    if centroids.spherical:
        # A mean of directions is shorter than its centre, by as much as the batch's rows show.
        lengths *= share(batch.sums.multiply(as_scipy(centroids.centres)).sum(), batch.sizes.sum()) or 1.0
    sums = diags_array(counts * np.abs(lengths)) @ as_scipy(centroids.centres)
    return SparsePartition(counts, as_rows(sums), counts * centroids.squares, 0.0).merge(batch)


def _previous_centroids(context: FitContext) -> SparseCentroids | None:
    """Return the previous model's centres in this fit's columns, if it can start the fit."""
    if not isinstance(previous := context.previous, SparseCentreModel) or not context.schema.sparse:
        return None
    names, width = context.rows.source.feature_names, context.schema.sparse.width
    centres = in_columns_of(previous.fitted.cluster_centers, names_of(previous), names, width)
    return None if centres is None else SparseCentroids(centres, context.schema.unit)


def _criteria(clustering: SparseClustering, audit: Sample, labels: np.ndarray) -> dict[str, float]:
    """Return the Euclidean criteria of a partition, over the columns that some row uses."""
    partition, whole = clustering.partition, clustering.partition.pooled()
    sizes, n, d = partition.sizes, float(whole.sizes[0]), max(1, whole.sums.nnz)
    total, k = whole.least_inertia(False) or 1.0, np.count_nonzero(sizes)
    within = max(partition.least_inertia(False), 1e-24 * total)
    likelihood = xlogy(sizes, sizes / n).sum() - n * d / 2 * (math.log(2 * math.pi * within / (n * d)) + 1)
    criteria = information_criteria(float(likelihood), 0.0, len(sizes) * (d + 1), n)
    return {
        "calinski_harabasz": (total - within) * (n - k) / (within * (k - 1)) if 1 < k < n else math.nan,
        "davies_bouldin": _davies_bouldin(clustering, audit, labels) if k > 1 else math.nan,
        **{name: criteria[name] for name in ("log_likelihood", "n_parameters", "aic", "bic")},
    }


def _davies_bouldin(clustering: SparseClustering, audit: Sample, labels: np.ndarray) -> float:
    """A radius is the exact root mean square, times the audit's ratio of the mean distance to that."""
    partition, used = clustering.partition, clustering.partition.sizes > 0
    means = replace(clustering.centroids, spherical=False).at(partition, clustering.centroids.centres.dtype)
    distances = means.distances(audit.values)[np.arange(len(labels)), labels]
    count, first, second = (np.bincount(labels, audit.weights * distances**p, len(used)) for p in range(3))
    ratios = np.where(second > 0, share(first, np.sqrt(count * second)), 1.0)
    radii = (ratios * np.sqrt(np.maximum(share(partition.squares, partition.sizes) - means.squares, 0)))[used]
    apart = means.distances(means.centres)[np.ix_(used, used)]
    np.fill_diagonal(apart, 0)
    return float(((radii[:, None] + radii) / np.where(apart > 0, apart, np.inf)).max(axis=1).mean())
