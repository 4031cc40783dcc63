"""What the two K-means estimators share: fitted centres, and what they say about rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskcluster.engine.loading import Features
from daskcluster.engine.mapping import RowFunction
from daskcluster.engine.sampling import Sample
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.centroids import Centroids
from daskcluster.estimators.context import FitContext, Grid
from daskcluster.estimators.exporting import sklearn_kmeans
from daskcluster.estimators.parameters import AMOUNT, ARRAY, AUTO, COUNT, Rule, one_of, shaped, whole
from daskcluster.estimators.partitioning import DistanceTransformer
from daskcluster.features.schema import Schema
from daskcluster.methods.kmeans.centre_search import KMeansSettings
from daskcluster.methods.kmeans.seeding import SEEDINGS
from daskcluster.methods.loop import Summarize
from daskcluster.methods.sweep import Candidate
from daskcluster.store.result import FitResult

_METRIC = Rule(
    "'euclidean' or 'cosine', because a mean minimises no other distance (method 'kmedoids' takes any)",
    one_of(["euclidean", "sqeuclidean", "l2", "cosine"]).accepts,
)
_EFFORT = Rule("a number from 0.1 to 10", lambda value: AMOUNT.accepts(value) and 0.1 <= value <= 10)


class CentreEstimator(DistanceTransformer):
    """The model in each of its outcomes has `centroids`."""

    _rules: ClassVar[Mapping[str, Rule]] = {
        "n_clusters": COUNT,
        "init": one_of(SEEDINGS) | ARRAY,
        "n_init": whole(1) | AUTO,
        "max_iter": whole(1),
        "metric": _METRIC,
        "effort": _EFFORT,
    }

    _dtype: str
    init: Any
    n_init: int | str
    metric: str
    effort: float

    def transform(self, X: Any, **read_options: Any) -> Any:
        """Each row's (K,) distances to the centres, over the values that it has; NaN for a dropped row.

        Under the cosine they are 1 − cos.
        """
        centroids = self._centroids()
        function = RowFunction(centroids.distances, self.cluster_centers_.dtype.type, (len(centroids),))
        return self._map(X, function, read_options)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **read_options: Any) -> float:
        """Minus the inertia of the rows that are not dropped."""
        return -self._inertia(self._centroids(), X, sample_weight, read_options)

    def to_sklearn(self) -> Any:
        """scikit-learn's `KMeans` with these centres, after a `StandardScaler` or `Normalizer` if need be.

        Its labels are places in `cluster_ids_`. It takes only complete rows, and a model with transforms
        is refused.
        """
        return sklearn_kmeans(self, self._centroids())

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.categorical is not None and np.size(self.categorical):
            raise DaskclusterError(
                f'{self._title} cannot take `categorical`, because levels have no mean. Use method="gmm", or '
                'method="kmedoids" or "linkage" with metric="gower".'
            )
        others = {
            "standardize": self.standardize,
            "transforms": self.transforms,
            'missing="keep"': self.missing == "keep",
        }
        if self.metric == "cosine" and (given := [name for name, value in others.items() if value]):
            raise DaskclusterError(
                f'metric="cosine" compares whole rows as they are, so it takes no {given[0]}. '
                'Leave that out, or use metric="euclidean".'
            )

    def _takes_gaps(self) -> bool:
        return self.metric != "cosine"

    def _features(self, grid: Grid) -> Features:
        return replace(super()._features(grid), unit=self.metric == "cosine")

    def _distances(self, sample: Sample) -> Callable[[slice], np.ndarray]:
        return lambda some: self._centroids().pairwise(sample.values, sample.values[some])

    def _settings(self, context: FitContext, tol: float | None, max_iter: int) -> KMeansSettings:
        init, n_init = self.init, None if isinstance(self.n_init, str) else self.n_init
        if not isinstance(init, str):
            if context.grid.is_sweep:
                raise DaskclusterError("A start of your own fits one K. Leave `init` out of a sweep.")
            init = _encoded(init, context.grid.ks[0], context.schema)
        schema, previous = context.schema, context.previous_centres
        frame = Centroids(np.empty((0, len(schema.columns))), schema.scale, spherical=schema.unit)
        return KMeansSettings(frame, init, n_init, tol, max_iter, context.seed, previous, float(self.effort))

    def _fitted(self, context: FitContext, best: Candidate, order: np.ndarray) -> dict[str, Any]:
        return super()._fitted(context, best, order) | {"dtype": best.model.model.centroids.dtype}

    def _become(self, result: FitResult) -> Self:
        self.cluster_centers_ = super()._become(result).cluster_centers_.astype(self._dtype)
        return self

    def _positions(self) -> Callable[[np.ndarray], np.ndarray]:
        return self._centroids().labels

    def _previous_score(self, context: FitContext, best: Candidate) -> float:
        centroids = best.model.model.centroids.at(context.previous_centres)
        return context.rows.aggregate([Summarize(centroids)])[0].inertia

    def _centroids(self) -> Centroids:
        check_is_fitted(self)
        schema = self._result.schema
        return Centroids(
            np.asarray(self.cluster_centers_, np.float64), schema.scale, self._dtype, schema.unit
        )


def _encoded(init: Any, k: int, schema: Schema) -> np.ndarray:
    """A start in the input's units, transformed as the rows are."""
    centres = shaped("init", init, (k, len(schema.columns)), schema)
    for place, transform in schema.transforms.items():
        if transform.cofactor is None and (least := centres[:, place].min()) <= 0:
            raise DaskclusterError(
                f"init holds {least:.10g} in column {schema.columns[place]!r}, which has no logarithm. Give "
                "the start in the input's units, before any transform."
            )
        centres[:, place] = transform.apply(centres[:, place])
    return centres
