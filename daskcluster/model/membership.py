"""Why a row has its label: the cluster that came second, and each column's part in the lead over it."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from daskcluster.model.automatic import AutoModel
from daskcluster.model.base import Model
from daskcluster.model.mixtures import EllipticalModel
from daskcluster.model.partitions import CentreModel, MedoidModel, TreeModel

# Standardised offsets are cut off here, so that their squares can be summed.
_LARGEST = 1e140


@dataclass(frozen=True)
class Contest:
    """How some rows chose between their label and its closest rival."""

    runners_up: np.ndarray  #: (n,) positions in the model's `label_ids`, or −1 for noise or for none
    parts: np.ndarray  #: (n, d) of the encoded columns, which are NaN where there is no rival


def contest(model: Model, rows: np.ndarray, positions: np.ndarray) -> Contest:
    """Return the contest of encoded rows whose labels have these `positions`.

    For a mixture the parts add up to ln P(label) − ln P(runner-up). For other models they add up to the
    distance to the runner-up less that to the label, and for K-means those distances are squared.
    """
    rows = np.asarray(rows, np.float64)
    if len(model.cluster_ids) + (model.noise_weight is not None) > 1:
        match model:
            case AutoModel():
                return _by_odds(model.mixture, model.groups, rows, positions)
            case EllipticalModel():
                return _by_odds(model, np.arange(len(model.cluster_ids)), rows, positions)
            case CentreModel():
                return _by_centres(model, rows, positions)
            case MedoidModel():
                return _by_guides(model, (model.medoids, np.arange(len(model.medoids))), rows, positions)
            case TreeModel() if len(np.unique(model.guides[1])) > 1:
                return _by_guides(model, model.guides, rows, positions)
    return Contest(np.full(len(rows), -1), np.full(rows.shape, np.nan))


def component_parts(
    mixture: EllipticalModel, rows: np.ndarray, components: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return two (n, d) arrays: each column's part in a row's misfit to its component, and in its width.

    The first adds up to the squared Mahalanobis distance, of which a number has its Shapley value (Mayrhofer
    and Filzmoser, 2023), and a level has −2 ln of its probability. The second adds up to ln det 2πΣ. The
    component after the last is the noise. Gaps and the columns that follow from others have zeros.
    """
    fitted, d, free = mixture.fitted, len(mixture.schema.numeric), mixture.free_places
    values = np.full(rows.shape, np.nan)
    values[:, free] = rows if fitted.redundancy is None else fitted.redundancy.narrow(rows)
    seen, misfits, widths = ~np.isnan(values), np.zeros(rows.shape), np.zeros(rows.shape)
    noise, alike = components == len(fitted.weights), defaultdict(list)
    for index in np.flatnonzero(~noise):
        alike[components[index], seen[index, :d].tobytes()].append(index)
    for (k, _), some in alike.items():
        if len(columns := np.flatnonzero(seen[some[0], :d])):
            deviations, axes, variances = _shape(mixture, k, columns)
            cells = np.ix_(some, columns)
            with np.errstate(over="ignore"):
                offsets = np.clip(
                    (values[cells] - fitted.means[k, columns]) / deviations, -_LARGEST, _LARGEST
                )
            misfits[cells] = offsets * (offsets + (offsets @ axes * (1 / variances - 1)) @ axes.T)
            # The diagonal of a matrix's logarithm adds up to that of its determinant, in any order.
            widths[cells] = np.log(2 * math.pi * deviations**2) + axes**2 @ np.log(variances)
    for place, table in enumerate(mixture.level_probabilities, d):
        known = seen[:, place] & ~noise
        misfits[known, place] = -2 * np.log(table[components[known], values[known, place].astype(np.intp)])
    if fitted.noise_bounds is not None:
        ranges = np.r_[fitted.noise_bounds[1] - fitted.noise_bounds[0], mixture.schema.n_levels]
        widths[np.ix_(noise, free)] = 2 * np.log(ranges[free]) * seen[np.ix_(noise, free)]
    return misfits, widths


def _shape(mixture: EllipticalModel, k: int, columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return a component's deviations, and in their units the axes and variances that differ from one."""
    own, loadings = mixture.full_covariances[k], mixture.fitted.loadings
    if own.ndim == 2:
        deviations = np.sqrt(own.diagonal()[columns])
        variances, axes = np.linalg.eigh(own[np.ix_(columns, columns)] / deviations / deviations[:, None])
        return deviations, axes, np.maximum(variances, np.finfo(float).eps)
    deviations = np.sqrt(own[columns])
    if loadings is None:
        return deviations, np.empty((len(columns), 0)), np.empty(0)
    axes, lengths, _ = np.linalg.svd(loadings[k, columns] / deviations[:, None], full_matrices=False)
    return deviations, axes, 1 + lengths**2


def _by_odds(
    mixture: EllipticalModel, groups: np.ndarray, rows: np.ndarray, positions: np.ndarray
) -> Contest:
    """Compare the likeliest components of both clusters, where `groups` gives each component's cluster."""
    joint, k, each = mixture.log_joint(rows), groups.max() + 1, np.arange(len(rows))
    groups, labels = np.append(groups, k)[: joint.shape[1]], np.where(positions < 0, k, positions)
    odds = np.column_stack([np.logaddexp.reduce(joint[:, groups == g], axis=1) for g in np.unique(groups)])
    rivals = np.where(np.arange(odds.shape[1]) == labels[:, None], -np.inf, odds).argmax(axis=1)
    ours, theirs = (
        _log_density_parts(mixture, rows, np.where(groups == side[:, None], joint, -np.inf).argmax(axis=1))
        for side in (labels, rivals)
    )
    # What no column accounts for, such as the clusters' sizes, is shared in proportion to the parts.
    parts = ours - theirs
    sizes = np.abs(parts) + 1e-300 * ~np.isnan(rows)
    rest = odds[each, labels] - odds[each, rivals] - parts.sum(axis=1)
    parts += rest[:, None] * (sizes / sizes.sum(axis=1, keepdims=True))
    return Contest(np.where(rivals == k, -1, rivals), parts)


def _log_density_parts(mixture: EllipticalModel, rows: np.ndarray, components: np.ndarray) -> np.ndarray:
    """Return each column's part in the log-density of each row under its component."""
    (misfits, widths), d = component_parts(mixture, rows, components), len(mixture.schema.numeric)
    if (degrees := mixture.fitted.degrees_of_freedom) is not None:
        nu, n_seen = np.append(degrees, 1)[components], (~np.isnan(rows[:, :d])).sum(axis=1)
        squares = np.maximum(misfits[:, :d].sum(axis=1), 1e-300)
        misfits[:, :d] *= ((nu + n_seen) * np.log1p(squares / nu) / squares)[:, None]
    return -(misfits + widths) / 2


def centre_terms(model: CentreModel, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return each column's (n, d) part in the squared distance of each row to a centre of K-means."""
    with np.errstate(over="ignore"):
        offsets = (rows - model.fitted.cluster_centers[positions]) / model.schema.scale
    return np.nan_to_num(np.clip(offsets, -_LARGEST, _LARGEST)) ** 2


def _by_centres(model: CentreModel, rows: np.ndarray, positions: np.ndarray) -> Contest:
    rivals = _nearest(model.distances(rows), np.arange(len(model.cluster_ids)) != positions[:, None])
    return Contest(rivals, centre_terms(model, rows, rivals) - centre_terms(model, rows, positions))


def _by_guides(
    model: MedoidModel | TreeModel,
    guides: tuple[np.ndarray, np.ndarray],
    rows: np.ndarray,
    positions: np.ndarray,
) -> Contest:
    """Compare the nearest of the points that stand for a row's cluster with the nearest of the others."""
    (points, labels), metric = guides, model.fitted.metric
    assert metric is not None
    distances, own = metric.pairwise(rows, points), labels == positions[:, None]
    rivals = _nearest(distances, ~own)
    (near, ours), (far, theirs) = (
        metric.paired(rows, points[side]) for side in (_nearest(distances, own), rivals)
    )
    # A distance is a power of the sum of its terms, so one positive factor turns their lead into its lead.
    lead, total = (theirs - ours).sum(axis=1), (theirs + ours).sum(axis=1)
    level = np.abs(lead) <= 1e-9 * total
    factors = np.where(level, far + near, far - near) / np.where(level, np.maximum(total, 1e-300), lead)
    return Contest(labels[rivals], (theirs - ours) * factors[:, None])


def _nearest(distances: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    return np.where(allowed, np.minimum(distances, np.finfo(float).max), np.inf).argmin(axis=1)
