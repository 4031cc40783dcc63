"""How well a hard partition separates its rows. An index that needs two clusters is NaN with fewer."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import xlogy

from daskcluster.numerics.distances import euclidean
from daskcluster.numerics.moments import Moments, grouping, share

# The within-cluster scatter counts as at least this share of the total, so that exact fits score finitely.
_LEAST_WITHIN = 1e-24
_SLICE = 256


def _within_and_total(moments: Moments) -> tuple[float, float]:
    total = float(moments.pooled().scatter.sum()) or 1.0
    return max(float(moments.scatter.sum()), _LEAST_WITHIN * total), total


def gaussian_likelihood(moments: Moments) -> float:
    """The log-likelihood of rows and labels, if clusters are Gaussians that share one spherical variance."""
    counts, n = moments.counts, moments.counts.sum()
    n_values = n * moments.means.shape[1]
    variance = _within_and_total(moments)[0] / n_values
    return float(xlogy(counts, counts / n).sum() - n_values / 2 * (math.log(2 * math.pi * variance) + 1))


def calinski_harabasz(moments: Moments) -> float:
    """The variance between clusters over that within them. Higher is better."""
    k, n = int((moments.counts > 0).sum()), float(moments.counts.sum())
    within, total = _within_and_total(moments)
    return (total - within) * (n - k) / (within * (k - 1)) if 1 < k < n else math.nan


def davies_bouldin(moments: Moments, values: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> float:
    """The mean over clusters of the worst ratio of two radii to their distance. Lower is better.

    A radius is the mean distance to the cluster's mean: the exact root mean square, times the ratio of
    the two in the sample `values`.
    """
    distances = np.linalg.norm(values - moments.means[labels], axis=1)
    count, first, second = (
        np.bincount(labels, weights * distances**p, len(moments.counts)) for p in range(3)
    )
    ratios = np.where(second > 0, share(first, np.sqrt(count * second)), 1.0)
    used = moments.counts > 0
    if used.sum() < 2:
        return math.nan
    radii, means = (ratios * np.sqrt(moments.covariances.sum(axis=1)))[used], moments.means[used]
    worst = []
    for start in range(0, len(means), _SLICE):
        gaps = euclidean(np.ones(means.shape[1])).pairwise(means[start : start + _SLICE], means)
        worst.append(
            ((radii[start : start + _SLICE, None] + radii) / np.where(gaps > 0, gaps, np.inf)).max(axis=1)
        )
    return float(np.concatenate(worst).mean())


def silhouettes(
    values: np.ndarray,
    weights: np.ndarray,
    labellings: Sequence[np.ndarray],
    pairwise: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> list[float]:
    """The mean silhouette width of each labelling. Weights count copies, and higher is better."""
    n, groups = len(values), [np.unique(labels, return_inverse=True)[1] for labels in labellings]
    members = {
        index: grouping(group, weights, group.max() + 1) for index, group in enumerate(groups) if group.any()
    }
    sums = dict.fromkeys(members, 0.0)
    for start in range(0, n if members else 0, _SLICE):
        some = slice(start, start + _SLICE)
        distances = pairwise(values, values[some])
        for index, member in members.items():
            sums[index] += weights[some] @ _widths(
                member @ distances, member.sum(axis=1), groups[index][some]
            )
    return [float(sums.get(index, math.nan) / weights.sum()) for index in range(len(groups))]


def _widths(sums: np.ndarray, sizes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """From (K, m) summed distances to each cluster. A row that is alone in its cluster has width zero."""
    own, others = (labels, np.arange(len(labels))), sizes[labels] - 1
    inside = share(sums[own], others)
    means = sums / sizes[:, None]
    means[own] = np.inf
    outside = means.min(axis=0)
    return np.where(others > 0, share(outside - inside, np.maximum(inside, outside)), 0.0)
