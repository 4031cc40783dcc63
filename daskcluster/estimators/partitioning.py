"""What the estimators that put each row in exactly one cluster share."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin

from daskcluster.algorithms.sweep import Candidate
from daskcluster.engine.mapping import map_rows
from daskcluster.engine.rows import Rows
from daskcluster.engine.scheduling import Scheduler
from daskcluster.estimators.base import Clusterer, Grid


class Partitioner(ClusterMixin, Clusterer):
    """Its candidates come from `score_partitions`."""

    _k_name = "n_clusters"
    _criteria = ("bic", "aic", "silhouette", "calinski_harabasz", "davies_bouldin", "inertia", "knee")
    _knee_of = "inertia"
    _objective = ("inertia", False)
    #: the fitted arrays that have an entry for each cluster
    _per_cluster: ClassVar[tuple[str, ...]] = ("cluster_centers_",)

    labels_: Any

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_`."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def __getstate__(self) -> dict[str, Any]:
        """Lazy labels stay behind, as their recipe holds the input or its credentials."""
        state = dict(super().__getstate__())
        if not isinstance(state.get("labels_"), np.ndarray):
            state.pop("labels_", None)
        return state

    def _conclude(self, rows: Rows, grid: Grid, candidates: list[Candidate], seed: int) -> Self:
        super()._conclude(rows, grid, candidates, seed)
        self.__dict__.pop("labels_", None)
        if getattr(self, "compute_labels", True):
            self.labels_ = self._label_input(rows)
            self.n_passes_ = self._provenance["n_passes"] = rows.n_passes + (not rows.source.lazy)
        return self

    def _label_input(self, rows: Rows) -> Any:
        """`labels_`: an array for input in memory, and a lazy one otherwise."""
        return map_rows(rows.source, Scheduler(), self._labeller(), self.missing)

    def _adopt(self, best: Candidate, rows: Rows) -> None:
        self.inertia_ = best.scores["inertia"]
        if n_empty := int((best.sizes == 0).sum()):
            self._notes.append(
                f"Only {len(best.sizes) - n_empty} of {len(best.sizes)} clusters have rows. The data has "
                "too few distinct rows, or the fit stopped early. Lower K."
            )

    def _remarks(self, rows: Rows) -> list[str]:
        """A column that is wide only because its clusters lie apart swamps nothing."""
        unit_free = getattr(self, "metric", None) in ("mahalanobis", "canberra", "precomputed")
        if self.standardize or unit_free or len(self._components) == 1:
            return []
        # With few more rows than clusters, the spreads differ that much by chance.
        if rows.n_rows < len(self._components) + 10:
            return []
        within = np.average(self._components["variance"].tolist(), 0, self._components["weight"])
        widest, others = within.argmax(), np.delete(within, within.argmax()).sum()
        if not 0 < 100 * others < within[widest]:
            return []
        return [
            f"The column {self._columns[widest]!r} swamps the distances: within clusters it spreads "
            f"{np.sqrt(within[widest] / others):,.0f} times as far as all the others together. If its unit "
            "differs from theirs, set standardize=True."
        ]

    def _reorder(self, order: np.ndarray) -> None:
        for name in (*self._per_cluster, "_label_ids"):
            setattr(self, name, getattr(self, name)[order])

    def _describe_clusters(self, best: Candidate) -> dict[str, Any]:
        moments = best.model.moments
        centres = getattr(self, "cluster_centers_", moments.means)
        return {"centre": centres.tolist(), "variance": np.maximum(moments.covariances, 0).tolist()}
