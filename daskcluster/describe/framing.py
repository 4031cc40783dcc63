"""Choosing what a picture shows: two axes out of many, and limits that ignore far tails."""

from __future__ import annotations

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist
from scipy.special import erf

from daskcluster.describe.clusters import Clusters, highest
from daskcluster.describe.subject import Subject

# The projection's cost grows with the cube of its columns, and the square of its clusters.
_MOST_COLUMNS, _MOST_CLUSTERS, _MOST_PAIRED = 128, 500, 100


def discriminants(subject: Subject) -> tuple[np.ndarray, np.ndarray]:
    """Some numeric columns (m,), and two unit vectors (m, 2) over their standardised values.

    These are Fisher's directions, along which centres lie farthest apart for the spread within clusters.
    Pairs of clusters count less the farther apart they are, or a few
    remote ones would take both directions. Where the centres span fewer than two directions, those of
    greatest variance fill in.
    """
    clusters = subject.clusters
    columns = highest(clusters.explained[: clusters.n_numeric], _MOST_COLUMNS)
    scores, within = clusters.scores[:, columns], _within(subject, columns)
    # Without a ridge, the rounding in constant or collinear columns would pass for separation.
    within = within + 1e-3 * np.eye(len(columns))
    largest = clusters.largest(_MOST_CLUSTERS)
    between = _between(scores[largest], clusters.weights[largest], within)
    ratios, vectors = eigh(between, within)
    found = vectors[:, ratios > 1e-9][:, ::-1][:, :2]
    if found.shape[1] < 2:
        rest = np.eye(len(columns)) - found @ found.T @ within
        principal = np.linalg.eigh(rest.T @ (within + between) @ rest)[1][:, ::-1]
        found = np.c_[found, rest @ principal][:, :2]
    signs = np.sign(found[np.abs(found).argmax(axis=0), [0, 1]])
    return columns, found * signs / np.linalg.norm(found, axis=0)


def separating_columns(clusters: Clusters, most: int) -> list[int]:
    """Numeric columns, each chosen to part the pairs of clusters that the earlier ones leave together."""
    columns, some = (
        highest(clusters.explained[: clusters.n_numeric], _MOST_COLUMNS),
        clusters.largest(_MOST_PAIRED),
    )
    overlaps = np.exp(-(clusters.separations(some, some, columns) ** 2) / 8)
    pairs, left = (
        np.outer(clusters.weights[some], clusters.weights[some]) ** 0.25,
        np.ones((len(some), len(some), 1)),
    )
    # Once all pairs are parted, columns are ranked by their own merit.
    merits, chosen = 0.02 * np.tensordot(pairs, 1 - overlaps), []
    for _ in range(min(most, len(columns))):
        chosen.append(best := int((np.tensordot(pairs, np.maximum(left - overlaps, 0)) + merits).argmax()))
        left, merits[best] = np.minimum(left, overlaps[..., [best]]), -np.inf
    return columns[chosen].tolist()


def _between(centres: np.ndarray, shares: np.ndarray, within: np.ndarray) -> np.ndarray:
    """The scatter of pairs of centres, each weighted by what separating it adds to the accuracy."""
    whitened = centres @ np.linalg.cholesky(np.linalg.inv(within))
    gaps = np.maximum(cdist(whitened, whitened), 0.1)
    pairs = np.outer(shares, shares) * erf(gaps / 8**0.5) / gaps**2
    return centres.T @ (np.diag(pairs.sum(axis=1)) - pairs) @ centres


def _within(subject: Subject, columns: np.ndarray) -> np.ndarray:
    clusters = subject.clusters
    scale = clusters.scale[columns]
    if subject.mixture is not None and subject.groups is None:
        return np.tensordot(
            clusters.weights, subject.mixture.components.covariance_matrices(columns), 1
        ) / np.outer(scale, scale)
    diagonal = np.diag(clusters.weights @ clusters.variances[:, columns] / scale**2)
    if not len(subject.values):
        return diagonal
    residuals = (subject.numbers[:, columns] - clusters.centres[:, columns][subject.places]) / scale
    scatter = residuals.T @ (residuals * subject.weights[:, None]) / subject.weights.sum()
    # Few rows in many columns would show a separation that is only the sample's.
    trust = len(residuals) / (len(residuals) + 2 * len(columns))
    return trust * scatter + (1 - trust) * diagonal


def limits(
    values: np.ndarray, weights: np.ndarray, centres: np.ndarray, spreads: np.ndarray, shares: np.ndarray
) -> tuple[float, float]:
    """Along one axis: the bulk of the rows, or else of the clusters, and the centres that lie near it."""
    if not len(values):
        values, weights = np.r_[centres - 3 * spreads, centres + 3 * spreads], np.r_[shares, shares]
    low, high = np.quantile(values, [0.02, 0.98], weights=weights, method="inverted_cdf")
    span = high - low or np.ptp(values) or max(1.0, abs(low) * 1e-6)
    near = centres[(centres > low - span) & (centres < high + span)]
    ends = np.r_[max(values.min(), low - span / 2), min(values.max(), high + span / 2), near]
    return float(ends.min() - span / 20), float(ends.max() + span / 20)
