"""How far a row lies from the middle of its own cluster, such that a gap never brings it nearer."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from daskcluster.methods.method import Predictor
from daskcluster.model.automatic import AutoModel
from daskcluster.model.distances import Distance
from daskcluster.model.membership import centre_terms, component_parts
from daskcluster.model.mixtures import EllipticalModel
from daskcluster.model.partitions import CentreModel, MedoidModel, TreeModel

#: Given encoded rows and the positions of their clusters, return what orders the rows of each cluster.
Remoteness = Callable[[Any, np.ndarray], np.ndarray]

# A gap counts as this many times the misfit of an average value, as far as two rows are from each other.
_GAP = 2.0
# In Gower's distance, a gap counts as half of its column's range.
_GOWER_GAP = 0.5
# A cluster's variance is at least this share of the largest that any cluster has in the column.
_LEAST_VARIANCE = 1e-6


def remoteness_of(predictor: Predictor) -> Remoteness:
    """Return the picklable measure for a model's rows."""
    match model := predictor.model:
        case AutoModel():
            return _of_clusters(model)
        case EllipticalModel():
            return partial(_from_components, model)
        case CentreModel():
            return partial(_from_centres, model, _variances(model) / model.schema.scale**2)
        case TreeModel():
            return partial(_from_points, model.fitted.metric, _middles(model))
        case MedoidModel() if model.fitted.metric is not None:
            return partial(_from_points, model.fitted.metric, model.medoids)
    return partial(_own_distances, predictor.distances)


def _own_distances(distances: Callable[[Any], np.ndarray], rows: Any, positions: np.ndarray) -> np.ndarray:
    return distances(rows)[np.arange(len(positions)), positions]


def _from_components(model: EllipticalModel, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the squared Mahalanobis distances, with −2 ln of the probability of each level."""
    d, free = len(model.schema.numeric), model.free_places
    misfits = component_parts(model, np.asarray(rows, np.float64), positions)[0].sum(axis=1)
    costs = np.hstack([np.ones((len(model.cluster_ids), d)), *map(_mean_misfit, model.level_probabilities)])
    return misfits + _GAP * (np.isnan(rows) * costs[positions])[:, free].sum(axis=1)


def _mean_misfit(shares: np.ndarray) -> np.ndarray:
    """Return the (K, 1) mean misfit of a categorical column's levels."""
    return (shares * _misfits(shares)).sum(axis=1, keepdims=True)


def _misfits(shares: np.ndarray) -> np.ndarray:
    return -2 * np.log(np.maximum(shares, 1e-12))


def _of_clusters(model: AutoModel) -> Remoteness:
    """Return the measure from each cluster's own mean, since its densest component may lie at its edge."""
    figures = {name: np.array(values) for name, values in model.fitted.parts.describe(model.groups).items()}
    variances = np.maximum(figures["variance"], _LEAST_VARIANCE * figures["variance"].max(axis=0))
    if model.schema.embedding:
        variances = np.broadcast_to(variances.mean(axis=1, keepdims=True), variances.shape)
    bounds = np.cumsum(model.schema.n_levels)[:-1]
    shares = np.split(figures["shares"], bounds, axis=1) if model.schema.levels else []
    tables = [np.hstack([_misfits(table), _GAP * _mean_misfit(table)]) for table in shares]
    return partial(_from_means, figures["centre"], np.sqrt(np.where(variances > 0, variances, 1)), tables)


def _from_means(
    means: np.ndarray,
    deviations: np.ndarray,
    tables: list[np.ndarray],
    rows: np.ndarray,
    positions: np.ndarray,
) -> np.ndarray:
    """Sum the squares of standardised offsets and the misfits of levels, whose `tables` end with a gap's."""
    d = means.shape[1]
    with np.errstate(over="ignore"):
        squares = ((rows[:, :d] - means[positions]) / deviations[positions]) ** 2
        sums = np.where(np.isnan(squares), _GAP, squares).sum(axis=1)
    for codes, table in zip(rows[:, d:].T, tables, strict=True):
        sums += table[positions, np.nan_to_num(codes, nan=-1).astype(np.intp)]
    return sums


def _variances(model: CentreModel) -> np.ndarray:
    """Return the clusters' (K, d) variances. A model.json alone has only their sum, which each then gets."""
    if (table := model.tables.get("components")) is not None:
        return np.nan_to_num(np.array(table.get("transformed_variance", table["variance"]).tolist(), float))
    each = model.scores["inertia"] / model.provenance.total_weight
    return np.broadcast_to(each * model.schema.scale**2, model.fitted.cluster_centers.shape)


def _from_centres(
    model: CentreModel, variances: np.ndarray, rows: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    return (centre_terms(model, rows, positions) + _GAP * np.isnan(rows) * variances[positions]).sum(axis=1)


def _middles(model: TreeModel) -> np.ndarray:
    """Return each cluster's mean numbers and commonest levels among the leaves."""
    rows, weights, d = model.fitted.sample_rows, model.fitted.sample_weights, len(model.schema.numeric)
    labels = model.leaf_positions
    middles = np.full((len(model.cluster_ids), rows.shape[1]), np.nan)
    for k in np.unique(labels):
        own, seen = rows[labels == k], ~np.isnan(rows[labels == k]) * weights[labels == k, None]
        with np.errstate(invalid="ignore"):
            middles[k] = (np.nan_to_num(own) * seen).sum(axis=0) / seen.sum(axis=0)
        for place in d + np.flatnonzero(seen[:, d:].any(axis=0)):
            middles[k, place] = np.bincount(
                np.nan_to_num(own[:, place]).astype(np.intp), seen[:, place]
            ).argmax()
    return middles


def _from_points(metric: Distance, points: np.ndarray, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the distances to the clusters' points. Of the metrics, only Gower's takes gaps."""
    distances = metric.paired(rows, own := points[positions])[0]
    n_shared, n_known = (~np.isnan(rows + own)).sum(axis=1), (~np.isnan(own)).sum(axis=1)
    return (distances * n_shared + _GOWER_GAP * (n_known - n_shared)) / np.maximum(n_known, 1)
