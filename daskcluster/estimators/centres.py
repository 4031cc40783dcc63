"""What the two K-means estimators share: fitted centres, and what they say about rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from daskcluster.algorithms.kmeans.seeding import SEEDINGS
from daskcluster.algorithms.loop import Summarize
from daskcluster.algorithms.sweep import Candidate
from daskcluster.engine.mapping import RowFunction
from daskcluster.engine.rows import Rows
from daskcluster.errors import DaskclusterError
from daskcluster.estimators.base import Grid
from daskcluster.estimators.exporting import sklearn_kmeans
from daskcluster.estimators.parameters import ARRAY, AUTO, COUNT, Rule, one_of, shaped, whole
from daskcluster.estimators.partitioning import Partitioner
from daskcluster.numerics.centroids import Centroids
from daskcluster.numerics.distances import euclidean
from daskcluster.store.record import ModelRecord

_EUCLIDEAN = Rule(
    "'euclidean', because a mean minimises only squared Euclidean distance (method 'kmedoids' takes any)",
    one_of(["euclidean", "sqeuclidean", "l2"]).accepts,
)


class CentreEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Partitioner):
    """The model in each of its outcomes has `centroids`."""

    _rules: ClassVar[Mapping[str, Rule]] = {
        "n_clusters": COUNT,
        "init": one_of(SEEDINGS) | ARRAY,
        "n_init": whole(1) | AUTO,
        "max_iter": whole(1),
        "metric": _EUCLIDEAN,
    }

    init: Any
    n_init: int | str

    def transform(self, X: Any, **read_options: Any) -> Any:
        """Each row's (K,) distances to the centres; NaN for a row with a missing value."""
        centroids = self._centroids()
        distances = partial(euclidean(centroids.scale).pairwise, others=centroids.centres)
        function = RowFunction(distances, self.cluster_centers_.dtype.type, (len(centroids),))
        return self._map(X, function, read_options)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of the complete rows."""
        return -self._ask(X, sample_weight, Summarize(self._centroids())).inertia

    def to_sklearn(self) -> Any:
        """scikit-learn's `KMeans` with these centres, after a `StandardScaler` if the fit was standardised.

        Its labels are places in `cluster_ids_`.
        """
        return sklearn_kmeans(self, self._centroids())

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _start(self, rows: Rows, grid: Grid) -> str | np.ndarray:
        if isinstance(self.init, str):
            return self.init
        if len(grid.ks) > 1:
            raise DaskclusterError("A start of your own fits one K. Leave `init` out of a sweep.")
        return shaped("init", self.init, (grid.ks[0], len(rows.columns)))

    def _adopt(self, best: Candidate, rows: Rows) -> None:
        super()._adopt(best, rows)
        centroids = best.model.model.centroids
        self._dtype, self.cluster_centers_ = centroids.dtype, centroids.centres.astype(centroids.dtype)

    def _positions(self) -> Callable[[np.ndarray], np.ndarray]:
        return partial(_labels, self._centroids())

    def _score_rival(self, rival: Any, rows: Rows, best: Candidate) -> float:
        centres = self._carry_over(rival.cluster_centers_, rival, rows)
        return rows.ask([Summarize(self._centroids().at(centres))])[0].inertia

    def _previous_centres(self, rows: Rows, grid: Grid) -> np.ndarray | None:
        rival = self._rival(grid)
        return None if rival is None else self._carry_over(rival.cluster_centers_, rival, rows)

    def _centroids(self) -> Centroids:
        check_is_fitted(self)
        centres = np.asarray(self.cluster_centers_, np.float64)
        return Centroids(centres, self._scale(self.n_features_in_), self._dtype)

    @classmethod
    def _restore(cls, record: ModelRecord) -> Any:
        model = super()._restore(record)
        model.cluster_centers_ = model.cluster_centers_.astype(model._dtype)
        return model


def _labels(centroids: Centroids, block: np.ndarray) -> np.ndarray:
    return centroids.classify(block)[0]
