"""A plane for categorical columns alone: correspondence analysis of the clusters by the levels."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array

from daskcluster.describe.subject import Subject

_POWER_STEPS = 40


def correspondence(subject: Subject) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two unit directions over the levels (m, 2), and along them the rows (n, 2) and the centres (K, 2).

    A row lies at the mean of its levels' coordinates, and a gap counts as its cluster's shares.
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
        directions = np.c_[directions, _principal(subject, indicators, root, directions)]
    directions = directions * np.sign(directions[np.abs(directions).argmax(axis=0), [0, 1]])
    points, centres = indicators @ directions, np.zeros((len(clusters), 2))
    for span, gaps in zip(spans, np.isnan(codes).T, strict=True):
        expected = clusters.centres[:, span] / root[span] @ directions[span]
        points[gaps] += expected[subject.places[gaps]] * (subject.ids[gaps, None] >= 0)
        centres += expected
    return directions, points / len(spans), centres / len(spans)


def _principal(subject: Subject, indicators: csr_array, root: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Where the centres give no further direction: that of the rows' greatest variance, beside `taken`."""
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
