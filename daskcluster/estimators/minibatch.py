"""The mini-batch K-means estimator."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from daskcluster.engine.loading import load
from daskcluster.engine.rows import Rows
from daskcluster.errors import DaskclusterError
from daskcluster.estimators import streams
from daskcluster.estimators.centres import CentreEstimator
from daskcluster.estimators.context import FitContext, Grid
from daskcluster.estimators.parameters import AMOUNT, FLAG, NONE, Rule, seed_from, whole
from daskcluster.features.screening import CONSTANT
from daskcluster.io.columns import NO_VALUES, abridge
from daskcluster.io.options import ReadOptions
from daskcluster.kernels.moments import share
from daskcluster.methods.kmeans.centre_search import centroids_of, grow_centres, search
from daskcluster.methods.kmeans.minibatch import Learner, Schedule, Stream, learn, score_learners
from daskcluster.methods.loop import Summarize
from daskcluster.methods.partitions import AUDIT_ROWS
from daskcluster.methods.samples import draw_samples
from daskcluster.methods.sweep import Candidate
from daskcluster.store.result import FitResult

# A stream's batches are scored at every call, so on fewer rows than a whole fit.
_STREAM_AUDIT_ROWS = 256
# The share of the effort that its search for many centres takes, beside that of KMeans.
_HASTE = 0.5


@dataclass(eq=False, repr=False)
class MiniBatchKMeans(CentreEstimator):
    """K-means from small batches. Parameters and fitted attributes follow scikit-learn's.

    Batches are drawn across all partitions, so the order of the rows does no harm. One pass over all rows
    then gives the exact `inertia_`.

    Args:
        n_clusters: K.
        init: "k-means++" or "random" seeds a search on `init_size` rows. Or (K, d) centres in the
            input's units.
        n_init: The number of independent searches.
        max_iter: The most rows to draw, in multiples of the input's.
        batch_size: The rows in a batch.
        compute_labels: Whether to set `labels_`.
        tol: Stop when a batch moves the centres, squared and summed, by less than this share of the
            columns' mean variance. Zero turns that off.
        max_no_improvement: Stop after this many batches without a new low in the smoothed inertia, once
            50,000 rows, and 1,000 for each centre, have been drawn. None turns that off.
        init_size: The rows that the start is searched on. By default 64 for each centre and 8,192 or more,
            or 256 for each where the centres are many or wide.
        reassignment_ratio: Move centres that have absorbed no more than this share of the busiest one's
            rows. The default moves only unused ones, since a small cluster may be real.
        metric: "euclidean", or "cosine" for spherical K-means: rows count by direction, centres have unit
            length, `inertia_` sums 1 − cos, and a zero row is missing. K-medoids takes the others.
        effort: From 0.1 to 10. Less is sooner, and more gives a lower inertia.
        random_state: The seed of samples and batches.
        standardize: Measure distances, and so `inertia_`, in each column's standard deviations.
        missing: What a row with a missing value does: "keep" uses the values that it has, "drop" leaves it
            out, and "raise" stops. The default is "keep", but "drop" under the cosine.
        categorical: Refused, as levels have no mean. Mixtures, K-medoids and linkage take them.
        transforms: {column or pattern: "log", "asinh" or ("asinh", cofactor)}, or "auto". Fitted arrays are
            in the transformed units, and `summary` in the input's.

    Attributes:
        cluster_centers_: (K, d) the centres, in the input's units unless a column has a transform.
        labels_: Each row's cluster: an array for input in memory, and a lazy Dask array for a path or a Dask
            collection. A loaded model has none.
        inertia_: The weighted sum of all rows' squared distances to their centres.
        n_steps_: The number of batches.
        n_iter_: The rows that were drawn, in multiples of the input's, rounded up.
        history_: The smoothed squared distance per row after each batch.
        cluster_ids_: (K,) each cluster's label, in the order of the fitted arrays. Only a refit leaves gaps.
        transforms_: The transform of each column that has one.
        sweep_: A table with a row of scores for each candidate.
        drift_: A table of how each cluster has changed since the previous model. Only a refit fills it.
        n_passes_: The passes over all rows, reading included.
        n_features_in_: d, the number of columns.
        feature_names_in_: (d,) the columns' names, if the input had any.

    References:
        - Sculley (2010). Web-scale k-means clustering. WWW.
        - Arthur and Vassilvitskii (2007). k-means++: the advantages of careful seeding. SODA.
        - Chi, Chi and Baraniuk (2016). k-POD: a method for k-means clustering of missing data. The American
          Statistician 70(1).
        - Dhillon and Modha (2001). Concept decompositions for large sparse text data using clustering.
          Machine Learning 42(1).
        - Telgarsky and Vattani (2010). Hartigan's method: k-means clustering without Voronoi. AISTATS.
        - Fritzke (2020). Breathing K-Means. arXiv:2006.15666.

    Examples:
        On a stream, each centre is the running mean of its rows.

        >>> import daskcluster as dc
        >>> model = dc.MiniBatchKMeans(2, init=[[0], [100]])
        >>> for batch in ([[0], [4], [100], [104]], [[2], [6], [102], [106]]):
        ...     model = model.partial_fit(batch)
        >>> model.cluster_centers_.ravel()
        array([  3., 103.])
    """

    _method, _title = "minibatch", "Mini-batch K-means"
    _stored = ("cluster_centers_", "inertia_", "n_iter_", "n_steps_", "_dtype", "_counts", "_error")
    _rules: ClassVar[Mapping[str, Rule]] = {
        **CentreEstimator._rules,
        "batch_size": whole(1),
        "compute_labels": FLAG,
        "tol": AMOUNT,
        "max_no_improvement": whole(1) | NONE,
        "init_size": whole(1) | NONE,
        "reassignment_ratio": Rule(
            "a number from 0 to below 1", lambda value: AMOUNT.accepts(value) and value < 1
        ),
    }

    n_steps_: int = field(init=False)
    _counts: np.ndarray = field(init=False)
    _error: float = field(init=False)

    n_clusters: int = 8
    _: KW_ONLY
    init: Any = "k-means++"
    n_init: int | str = "auto"
    max_iter: int = 100
    batch_size: int = 1024
    compute_labels: bool = True
    tol: float = 0.0
    max_no_improvement: int | None = 10
    init_size: int | None = None
    reassignment_ratio: float = 0.0
    metric: str = "euclidean"
    effort: float = 1.0
    random_state: Any = 0
    standardize: bool = False
    missing: str | None = None
    categorical: Any = None
    transforms: Any = None

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, **read_options: Any) -> Self:
        """Update the centres with `X` as one batch.

        As in scikit-learn, `labels_` and `inertia_` then describe that batch. Everything else describes all
        rows so far, those of an earlier `fit` included, each in the cluster that it was given on arrival.
        A batch from a new region, as in a sorted stream, wins centres from the old ones. Standardising
        keeps the first batch's scales.
        """
        self._check_parameters()
        grid = Grid((self.n_clusters,))
        if hasattr(self, "_result"):
            earlier = self._record()
            with self._rows(X, sample_weight, read_options) as rows:
                notes = [rows.describe_dropped()] if rows.n_dropped else []
                context = FitContext(rows, grid, earlier.schema, seed_from(self.random_state), notes)
                return self._step(context, streams.resume(earlier, self._centroids(), rows), earlier)
        with self._first_batch(X, sample_weight, read_options, grid) as rows:
            context = FitContext.of(self, rows, grid)
            start = self._learners(context)[0].centroids
            stream = Stream.of(Learner(start, np.zeros(len(start))), np.zeros(start.centres.shape))
            return self._step(context, stream, None)

    def _first_batch(self, data: Any, weights: Any, options: dict[str, Any], grid: Grid) -> Rows:
        """Read a stream's first batch. A column that is constant there may vary later, so it stays."""
        rows = self._load(data, weights, options, grid, None)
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
        features = replace(self._features(grid), used=used)
        return load(data, weights=weights, options=ReadOptions.of(options), features=features)

    def _step(self, context: FitContext, stream: Stream, earlier: FitResult | None) -> Self:
        rows, n_steps = context.rows, 0 if earlier is None else self.n_steps_
        generator = np.random.default_rng([context.seed, n_steps])
        sample = rows.sample(self._init_rows(context.grid), generator).collapse()
        sample = sample.times(rows.total_weight / sample.total_weight)
        # Until each centre could have had ten rows, an idle one shows nothing.
        seasoned = (stream.sizes.sum() / rows.total_weight + 1) * rows.n_rows >= 10 * self.n_clusters
        stream = stream.after(rows, sample, self.reassignment_ratio if seasoned else None, generator)
        inertia = rows.aggregate([Summarize(stream.centroids)])[0].inertia / rows.weight_scale
        history = self.history_.to_dict("records")[-999:] if n_steps else []
        history.append({"iteration": n_steps + 1, "batch_inertia": stream.error})
        candidate = replace(stream.candidate(rows.sample(_STREAM_AUDIT_ROWS, generator)), history=history)
        if earlier is None:
            result = self._result_of(context, [candidate])
        else:
            result = self._continued(earlier, context, candidate, stream)
        return self._adopt(replace(result, fitted=result.fitted | {"inertia": inertia}), rows)

    def _continued(
        self, earlier: FitResult, context: FitContext, best: Candidate, stream: Stream
    ) -> FitResult:
        """Return the result of a later batch, with the ids and the count of rows of the whole stream."""
        # A silhouette needs rows from all of the stream, and the earlier ones are gone.
        best = replace(best, scores=best.scores | {"silhouette": math.nan})
        result = self._result_of(context, [best])
        provenance = streams.joint_provenance(earlier, result.provenance, stream)
        own = self._fitted(context, best, np.arange(len(best.sizes)))
        own["n_iter"] = self._n_iter(own["n_steps"], provenance["n_rows"])
        components = result.tables["components"].assign(cluster=self.cluster_ids_)
        return replace(
            result,
            fitted={name: value for name, value in earlier.fitted.items() if name != "coverage"} | own,
            provenance=provenance,
            tables=result.tables | {"components": components},
        )

    def _init_rows(self, grid: Grid) -> int:
        return max(grid.ks[-1], self.init_size or max(8192, 64 * grid.ks[-1]))

    def _learners(self, context: FitContext) -> list[Learner]:
        """The start for each K. One that was searched for has already learnt from its sample."""
        rows, ks, settings = context.rows, context.grid.ks, self._settings(context, None, 100)
        if not isinstance(init := settings.init, str):
            return [Learner(centroids_of(rows, init, settings), np.zeros(len(init)))]
        learners = {
            k: Learner(centroids_of(rows, item.centres, settings), item.counts, grown=True)
            for k, item in grow_centres(rows, ks, settings, self.init_size, _HASTE).items()
        }
        if few := [k for k in ks if k not in learners]:
            sizes = (self._init_rows(Grid(tuple(few))),) * 3
            samples = draw_samples(rows, sizes, np.random.default_rng(context.seed), least=4 * few[-1])
            per_weight = len(samples.large) / samples.large.total_weight
            for k, found in zip(few, search(rows, samples, few, settings), strict=True):
                learners[k] = Learner(
                    centroids_of(rows, found.centroids.centres, settings),
                    found.partition.sizes * per_weight,
                    coverage=share(found.partition.observed, found.partition.sizes[:, None]),
                )
        return [learners[k] for k in ks]

    def _candidates(self, context: FitContext) -> list[Candidate]:
        rows, generator = context.rows, np.random.default_rng([context.seed, 1])
        schedule = Schedule(
            self.batch_size,
            self.max_iter,
            self.tol,
            self.max_no_improvement,
            self.reassignment_ratio,
            float(self.effort),
        )
        learnt = learn(rows, self._learners(context), schedule, generator)
        return score_learners(rows, learnt, rows.sample(AUDIT_ROWS, generator), schedule.effort)

    def _fitted(self, context: FitContext, best: Candidate, order: np.ndarray) -> dict[str, Any]:
        learner, n_steps = best.model.model, int(best.history[-1]["iteration"])
        own = {
            "n_iter": self._n_iter(n_steps, context.rows.n_rows),
            "n_steps": n_steps,
            "counts": learner.counts[order],
            "error": learner.error,
            "weight_scale": context.rows.weight_scale,
        }
        if (learner.coverage[learner.counts > 0] < 1 - 1e-12).any():
            own["coverage"] = learner.coverage[order]
        return super()._fitted(context, best, order) | own

    def _n_iter(self, n_steps: int, n_rows: int) -> int:
        return min(self.max_iter, math.ceil(n_steps * self.batch_size / n_rows))
