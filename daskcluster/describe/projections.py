"""The columns and directions in which clusters are best seen."""

from __future__ import annotations

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.special import erf

from daskcluster.describe.clusters import Clusters, highest
from daskcluster.describe.subject import Subject

# The projection's cost grows with the cube of its columns, and the square of its clusters.
_MOST_COLUMNS, _MOST_CLUSTERS, _MOST_PAIRED = 128, 500, 100
_POWER_STEPS = 40


def discriminants(subject: Subject) -> tuple[np.ndarray, np.ndarray]:
    """Return m numeric columns, and two unit vectors (m, 2) over their standardised values.

    These are Fisher's directions, along which centres lie farthest apart for the spread within clusters.
    Pairs of clusters count less the farther apart they are (Loog, Duin and Haeb-Umbach, 2001), or a few
    remote ones would take both directions. Where the centres span fewer than two directions, those of
    greatest variance fill in.
    """
    clusters = subject.clusters
    columns = highest(clusters.explained[: clusters.n_numeric], _MOST_COLUMNS)
    scores, within = clusters.scores[:, columns], _within_covariance(subject, columns)
    # Without a ridge, the rounding in constant or collinear columns would pass for separation.
    within = within + 1e-3 * np.eye(len(columns))
    largest = clusters.largest(_MOST_CLUSTERS)
    between = _between_scatter(scores[largest], clusters.weights[largest], within)
    ratios, vectors = eigh(between, within)
    found = vectors[:, ratios > 1e-9][:, ::-1][:, :2]
    if found.shape[1] < 2:
        rest = np.eye(len(columns)) - found @ found.T @ within
        principal = np.linalg.eigh(rest.T @ (within + between) @ rest)[1][:, ::-1]
        found = np.c_[found, rest @ principal][:, :2]
    signs = np.sign(found[np.abs(found).argmax(axis=0), [0, 1]])
    return columns, found * signs / np.linalg.norm(found, axis=0)


def separating_columns(clusters: Clusters, most: int) -> list[int]:
    """Choose numeric columns greedily, each to separate the clusters that the earlier ones do not."""
    columns = highest(clusters.explained[: clusters.n_numeric], _MOST_COLUMNS)
    some = clusters.largest(_MOST_PAIRED)
    overlaps = np.exp(-(clusters.separations(some, some, columns) ** 2) / 8)
    pairs = np.outer(clusters.weights[some], clusters.weights[some]) ** 0.25
    left = np.ones((len(some), len(some), 1))
    # Once all pairs are parted, columns are ranked by their own merit.
    merits, chosen = 0.02 * np.tensordot(pairs, 1 - overlaps), []
    for _ in range(min(most, len(columns))):
        chosen.append(best := int((np.tensordot(pairs, np.maximum(left - overlaps, 0)) + merits).argmax()))
        left, merits[best] = np.minimum(left, overlaps[..., [best]]), -np.inf
    return columns[chosen].tolist()


def _between_scatter(centres: np.ndarray, shares: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Return the scatter of pairs of centres, each weighted by what separating it adds to accuracy."""
    whitened = centres @ np.linalg.cholesky(np.linalg.inv(within))
    gaps = np.maximum(cdist(whitened, whitened), 0.1)
    pairs = np.outer(shares, shares) * erf(gaps / 8**0.5) / gaps**2
    return centres.T @ (np.diag(pairs.sum(axis=1)) - pairs) @ centres


def _within_covariance(subject: Subject, columns: np.ndarray) -> np.ndarray:
    """Return the pooled covariance within the clusters, in standardised `columns`."""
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


def correspondence(subject: Subject) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Project categorical rows on a plane, by correspondence analysis of the clusters by the levels.

    It returns two unit directions over the levels (m, 2), and along them the rows (n, 2) and the centres (K,
    2). A row lies at the mean of its levels' coordinates, and a gap counts as its cluster's shares.
    """
    clusters, codes = subject.clusters, subject.values
    root, spans = np.sqrt(np.maximum(clusters.mean, 1e-12)), list(clusters.spans.values())
    profiles = np.sqrt(clusters.weights)[:, None] * (clusters.centres - clusters.mean) / root
    _, strengths, axes = np.linalg.svd(profiles, full_matrices=False)
    directions = axes[strengths > 1e-6][:2].T
    rows, columns = np.nonzero(~np.isnan(codes))
    levels = codes[rows, columns].astype(np.intp) + np.array([span.start for span in spans])[columns]
    indicators = csr_array((1 / root[levels], (rows, levels)), (len(codes), len(root)))
    while directions.shape[1] < 2:
        directions = np.c_[directions, _principal_direction(subject, indicators, root, directions)]
    directions = directions * np.sign(directions[np.abs(directions).argmax(axis=0), [0, 1]])
    points, centres = indicators @ directions, np.zeros((len(clusters), 2))
    for span, gaps in zip(spans, np.isnan(codes).T, strict=True):
        expected = clusters.centres[:, span] / root[span] @ directions[span]
        points[gaps] += expected[subject.places[gaps]] * (subject.ids[gaps, None] >= 0)
        centres += expected
    return directions, points / len(spans), centres / len(spans)


def _principal_direction(
    subject: Subject, indicators: csr_array, root: np.ndarray, taken: np.ndarray
) -> np.ndarray:
    """Find the direction of the rows' greatest variance orthogonal to `taken`, by power iteration."""
    vector = np.random.default_rng(len(taken.T)).normal(size=len(root))
    for _ in range(_POWER_STEPS):
        vector = vector + indicators.T @ (subject.weights * (indicators @ vector))
        # A column's indicators sum to one, which is no variation.
        for span in subject.clusters.spans.values():
            vector[span] -= root[span] * (root[span] @ vector[span])
        vector -= taken @ (taken.T @ vector)
        if (length := np.linalg.norm(vector)) < 1e-6:
            return np.zeros(len(root))
        vector /= length
    return vector
