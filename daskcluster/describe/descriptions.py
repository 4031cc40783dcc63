"""Each cluster in a few phrases: its terms, and its traits or its place among the other clusters."""

from __future__ import annotations

import numpy as np

from daskcluster.describe.clusters import traits
from daskcluster.describe.subject import Subject
from daskcluster.wording import left_to_right, percent, shorten

_TERMS_IN_A_LINE = 6
# A cluster's nearest are sought among this many of the largest, for this many clusters at a time.
_MOST_RIVALS, _BLOCK = 2000, 1000
_N_NEAREST = 2
# A cluster is called tight or loose where its spread differs from the median by this share.
_NOTABLE = 0.1


def descriptions(subject: Subject) -> list[str]:
    """Return a line for each cluster, which begins with its terms if it has any."""
    lines = []
    for terms, share, own in zip(subject.terms, subject.clusters.row_weights, phrases(subject), strict=True):
        if terms:
            # A line has room for a wide cluster's terms, which say more than its place.
            own = [listed(terms, _TERMS_IN_A_LINE), *([] if subject.is_wide else own)]
        elif subject.is_wide and len(subject.clusters) > 1:
            own = [f"{percent(share)} of the rows", *own]
        lines.append("; ".join(own))
    return lines


def phrases(subject: Subject) -> list[list[str]]:
    """Return what the model's columns show of each cluster."""
    if not subject.has_coordinates:
        return [[] for _ in subject.clusters.ids]
    if not subject.is_wide:
        return traits(subject.clusters)
    if len(subject.clusters) == 1:
        return [["all rows"]]
    typical = float(np.median(subject.radii))
    return [
        [*([_tightness(radius / typical)] if typical > 0 else []), f"nearest to {_clusters(nearest)}"]
        for radius, nearest in zip(subject.radii, nearest_clusters(subject), strict=True)
    ]


def nearest_clusters(subject: Subject) -> np.ndarray:
    """Return, for each of several clusters, the ids of those whose centres are nearest to its own."""
    centres, rivals, found = subject.centres, subject.clusters.largest(_MOST_RIVALS), []
    centres = centres - centres.mean(axis=0)
    others = centres[rivals]
    for start in range(0, len(centres), _BLOCK):
        gaps = np.einsum("ij,ij->i", others, others) - 2 * centres[start : start + _BLOCK] @ others.T
        gaps[np.arange(start, start + len(gaps))[:, None] == rivals] = np.inf
        found.append(np.argsort(gaps, kind="stable")[:, : min(_N_NEAREST, len(rivals) - 1)].copy())
    return subject.clusters.ids[rivals[np.concatenate(found)]]


def listed(terms: list[str], most: int | None = None) -> str:
    """Join a cluster's best terms. A column's name may be any text, so each is made short and printable."""
    return ", ".join(left_to_right(shorten(term, 40)) for term in terms[:most])


def _tightness(ratio: float) -> str:
    word = "tight: " if ratio < 1 - _NOTABLE else "loose: " if ratio > 1 + _NOTABLE else ""
    return f"{word}spread {ratio:.2f} × the median"


def _clusters(ids: np.ndarray) -> str:
    return f"cluster{'s' * (len(ids) > 1)} {' and '.join(map(str, ids))}"
