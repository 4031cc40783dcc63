"""Criteria for comparing clusterings: information criteria, and how well a partition separates its rows.

An index that needs two clusters is NaN with fewer. Moments may count each column's values, and rows may have
gaps. `sizes` (K,) is the weight of each cluster.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import xlogy

from daskcluster.kernels.centroid_kernel import partial_squares
from daskcluster.kernels.distances import euclidean
from daskcluster.kernels.moments import Moments, grouping, per_group, share

# The within-cluster scatter counts as at least this share of the total, so that exact fits score finitely.
_LEAST_WITHIN = 1e-24
_SLICE = 256


def information_criteria(
    log_likelihood: float, entropy: float, n_parameters: int, n: float
) -> dict[str, float]:
    """Return the log-likelihood, size, AIC, BIC and ICL of a model of `n` rows. Lower criteria are better."""
    bic = -2 * log_likelihood + n_parameters * math.log(n)
    return {
        "log_likelihood": log_likelihood,
        "n_parameters": n_parameters,
        "aic": -2 * log_likelihood + 2 * n_parameters,
        "bic": bic,
        "icl": bic + 2 * entropy,
    }


def knee(ks: np.ndarray, losses: np.ndarray) -> int:
    """Return the index at which a falling curve lies farthest below its chord, and never past its minimum."""
    chord = np.interp(ks, ks[[0, -1]], losses[[0, -1]])
    below = (chord - losses)[1:-1]
    lowest = int(losses.argmin())
    return min(1 + int(below.argmax()), lowest) if len(below) and below.max() > 0 else lowest


def nan_euclidean(scale: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return (n, m) distances over the columns that both rows have, scaled up to all, or else NaN.

    Columns beyond `scale` hold codes. Two that differ count as two typical standardised numbers do.
    """
    ours, theirs, d = ~np.isnan(rows), ~np.isnan(others), len(scale)
    if ours.all() and theirs.all() and rows.shape[1] == d:
        return euclidean(scale).pairwise(rows, others)
    squares = partial_squares(rows[:, :d], others[:, :d], scale) if d else np.zeros((len(rows), len(others)))
    for j in range(d, rows.shape[1]):
        squares += 2 * (np.abs(rows[:, [j]] - others[:, j]) > 0)
    with np.errstate(invalid="ignore"):
        return np.sqrt(squares * rows.shape[1] / (ours.astype(float) @ theirs.T))


def _observed(moments: Moments) -> np.ndarray:
    """Return the (K, d) weight of each cluster's values in each column."""
    return np.broadcast_to(per_group(moments.counts, moments.means), moments.means.shape)


def _within_and_total(moments: Moments) -> tuple[float, float]:
    counts, within = _observed(moments), float(moments.scatter.sum())
    # The heaviest cluster's mean is a real one, and equals the others' in a constant column.
    offsets = moments.means - np.take_along_axis(moments.means, counts.argmax(axis=0)[None], 0)
    offsets -= (share(counts, counts.sum(axis=0)) * offsets).sum(axis=0)
    total = within + float((counts * offsets * offsets).sum()) or 1.0
    return max(within, _LEAST_WITHIN * total), total


def gaussian_likelihood(sizes: np.ndarray, moments: Moments, scale: np.ndarray) -> float:
    """Return the log-likelihood of values and labels, for Gaussian clusters with one spherical variance.

    The moments are of columns that were divided by `scale`, and the likelihood is of the columns before that.
    """
    by_column = _observed(moments).sum(axis=0)
    if not (n_values := by_column.sum()):
        return math.nan
    variance = _within_and_total(moments)[0] / n_values
    of_values = -n_values / 2 * (math.log(2 * math.pi * variance) + 1) - by_column @ np.log(scale)
    return float(xlogy(sizes, sizes / sizes.sum()).sum() + of_values)


def calinski_harabasz(sizes: np.ndarray, moments: Moments) -> float:
    """Return the variance between clusters over that within them. Higher is better."""
    k, n = int((sizes > 0).sum()), float(_observed(moments).sum()) / max(1, moments.means.shape[1])
    within, total = _within_and_total(moments)
    return (total - within) * (n - k) / (within * (k - 1)) if 1 < k < n else math.nan


def davies_bouldin(moments: Moments, values: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean over clusters of the worst ratio of two radii to their distance. Lower is better.

    A radius is the mean distance to the cluster's mean: the exact root mean square, times the ratio of
    the two in the sample `values`.
    """
    known, d = _observed(moments) > 0, values.shape[1]
    used = known.any(axis=1)
    if used.sum() < 2:
        return math.nan
    squares, n_seen = (values - moments.means[labels]) ** 2, (~np.isnan(values)).sum(axis=1)
    distances, weights = (
        np.sqrt(np.nansum(squares, axis=1) * d / np.maximum(n_seen, 1)),
        weights * (n_seen > 0),
    )
    count, first, second = (
        np.bincount(labels, weights * distances**p, len(moments.counts)) for p in range(3)
    )
    ratios = np.where(second > 0, share(first, np.sqrt(count * second)), 1.0)
    radii = ratios[used] * np.sqrt(moments.covariances[used].sum(axis=1) * (d / known[used].sum(axis=1)))
    means, worst = np.where(known, moments.means, np.nan)[used], []
    for start in range(0, len(means), _SLICE):
        apart = nan_euclidean(np.ones(d), means[start : start + _SLICE], means)
        worst.append(
            ((radii[start : start + _SLICE, None] + radii) / np.where(apart > 0, apart, np.inf)).max(axis=1)
        )
    return float(np.concatenate(worst).mean())


def silhouettes(
    values: np.ndarray,
    weights: np.ndarray,
    labellings: Sequence[np.ndarray],
    pairwise: Callable[[np.ndarray, np.ndarray], np.ndarray],
    step: int = 1,
) -> list[float]:
    """Return the mean silhouette width of each labelling, over every `step`-th row. Weights count copies."""
    widths = silhouette_widths(weights, labellings, lambda some: pairwise(values, values[some]), step)
    return np.average(widths[:, ::step], 1, weights[::step]).tolist()


def silhouette_widths(
    weights: np.ndarray,
    labellings: Sequence[np.ndarray],
    distances_to: Callable[[slice], np.ndarray],
    step: int = 1,
) -> np.ndarray:
    """Return the (labellings, n) silhouette widths (Rousseeuw, 1987), from distances to slices of rows.

    Only every `step`-th row gets one. A pair whose distance is NaN is left out of the mean distances.
    """
    n, groups = len(weights), [np.unique(labels, return_inverse=True)[1] for labels in labellings]
    members = {
        index: grouping(group, weights, group.max() + 1) for index, group in enumerate(groups) if group.any()
    }
    widths = np.full((len(groups), n), np.nan)
    for start in range(0, n if members else 0, _SLICE * step):
        distances = distances_to(some := slice(start, start + _SLICE * step, step))
        unknown = np.isnan(distances)
        known = None
        if unknown.any():
            # A row is at no distance from itself, even if it has no value to compare.
            np.fill_diagonal(unknown[some], False)
            distances, known = np.nan_to_num(distances), 1.0 - unknown
        for index, member in members.items():
            sizes = member.sum(axis=1)[:, None] if known is None else member @ known
            widths[index, some] = _widths(member @ distances, sizes, groups[index][some])
    return widths


def _widths(sums: np.ndarray, sizes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return m rows' widths, from their (K, m) summed distances to each cluster and the weights summed.

    A row that has no other to compare with, in its own cluster or outside it, has width zero.
    """
    own, sizes = (labels, np.arange(len(labels))), np.broadcast_to(sizes, sums.shape)
    others = sizes[own] - 1
    inside = share(sums[own], others)
    means = np.where(sizes > 0, share(sums, sizes), np.inf)
    means[own] = np.inf
    outside = means.min(axis=0)
    outside = np.where(np.isinf(outside), inside, outside)
    return np.where(others > 0, share(outside - inside, np.maximum(inside, outside)), 0.0)
