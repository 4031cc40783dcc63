"""What the estimators that put each row in exactly one cluster share."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from daskcluster.engine.mapping import map_rows
from daskcluster.engine.rows import Rows
from daskcluster.engine.scheduling import Scheduler
from daskcluster.estimators.base import Clusterer
from daskcluster.estimators.context import FitContext
from daskcluster.methods.loop import Summarize, Summarizer
from daskcluster.methods.sweep import Candidate
from daskcluster.store.result import FitResult


class Partitioner(ClusterMixin, Clusterer):
    """Its candidates come from `score_partitions`."""

    _k_name = "n_clusters"
    _criteria = ("bic", "aic", "silhouette", "calinski_harabasz", "davies_bouldin", "inertia", "knee")
    _knee_of = "inertia"
    _objective = ("inertia", False)

    labels_: Any
    cluster_centers_: np.ndarray
    inertia_: float

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **read_options: Any) -> Any:
        """Fit, and return `labels_`."""
        self.fit(X, sample_weight=sample_weight, **read_options)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X, **read_options)

    def __getstate__(self) -> dict[str, Any]:
        """Lazy labels stay behind, as their recipe holds the input or its credentials."""
        state = super().__getstate__()
        if not isinstance(state.get("labels_"), np.ndarray):
            state.pop("labels_", None)
        return state

    def _adopt(self, result: FitResult, rows: Rows) -> Self:
        self.__dict__.pop("labels_", None)
        if getattr(self, "compute_labels", True):
            result = result.amended(n_passes=rows.n_passes + (not rows.source.lazy))
            self.labels_ = map_rows(rows.source, Scheduler(), self._become(result)._labeller(), rows.schema)
        return super()._adopt(result, rows)

    def _remarks(self, context: FitContext, best: Candidate, ids: np.ndarray) -> list[str]:
        k, n_used, notes = len(ids), int((best.sizes > 0).sum()), []
        if n_used < k:
            notes.append(
                f"Only {n_used} of {k} clusters have rows. The data has too few distinct rows, or the fit "
                "stopped early. Lower K."
            )
        unit_free = getattr(self, "metric", None) in ("mahalanobis", "canberra", "gower", "precomputed")
        # With few more rows than clusters, the spreads differ that much by chance.
        if self.standardize or unit_free or context.schema.unit or k == 1 or context.rows.n_rows < k + 10:
            return notes
        # A column that is wide only because its clusters lie apart swamps nothing.
        within = np.average(np.maximum(best.model.moments.covariances, 0), 0, best.sizes)
        widest, others = within.argmax(), np.delete(within, within.argmax()).sum()
        if 0 < 100 * others < within[widest]:
            notes.append(
                f"The column {context.schema.columns[widest]!r} swamps the distances: within clusters it "
                f"spreads {np.sqrt(within[widest] / others):,.0f} times as far as all the others together. "
                "If its unit differs from theirs, set standardize=True."
            )
        return notes

    def _describe_clusters(self, best: Candidate) -> dict[str, Any]:
        variances = np.maximum(best.model.moments.covariances, 0)
        return {"centre": best.model.centres.tolist(), "variance": variances.tolist()}

    def _fitted(self, context: FitContext, best: Candidate, order: np.ndarray) -> dict[str, Any]:
        # As in scikit-learn, `inertia_` and `score` sum over the weights as they were given.
        inertia = best.scores["inertia"] / context.rows.weight_scale
        return {"cluster_centers": best.model.centres[order], "inertia": inertia}


class DistanceTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Partitioner):
    """A partitioner whose `transform` gives the distances to its centres."""

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A name for each distance. `input_features` may include columns that the fit left out."""
        if input_features is not None and set(getattr(self, "feature_names_in_", [None])) < set(
            input_features
        ):
            input_features = None
        return super().get_feature_names_out(input_features)

    def _inertia(self, centres: Summarizer, data: Any, weights: Any, read_options: dict[str, Any]) -> float:
        """Return the inertia of other data's usable rows, with their weights as they were given."""
        with self._rows(data, weights, read_options, warns=True) as rows:
            return rows.aggregate([Summarize(centres)])[0].inertia / rows.weight_scale

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit, then transform the same rows. `fit_params` are `sample_weight` and the read options."""
        read_options = {name: value for name, value in fit_params.items() if name != "sample_weight"}
        return self.fit(X, **fit_params).transform(X, **read_options)


def labels_of(centres: Any, block: np.ndarray) -> np.ndarray:
    """The position of each row's nearest centroid or medoid."""
    return centres.classify(block)[0]
