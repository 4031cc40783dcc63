"""Each cluster in a few phrases: its terms, and its traits or its place among the other clusters."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.sparse import issparse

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
    clusters, lines = subject.clusters, [listed(terms, _TERMS_IN_A_LINE) for terms in subject.terms]
    # A wide cluster's terms say more than its place among the others, so they have the line to themselves.
    some = np.flatnonzero([not (line and subject.is_wide) for line in lines])
    for k, own in zip(some, phrases(subject, some), strict=True):
        size = f"{percent(clusters.row_weights[k])} of the rows" if subject.is_wide and len(lines) > 1 else ""
        lines[k] = "; ".join(filter(None, [lines[k], size, *own]))
    return lines


def phrases(subject: Subject, some: np.ndarray) -> list[list[str]]:
    """Return what the model's columns show of the clusters at some positions."""
    if not subject.is_wide:
        found = traits(subject.clusters) if subject.has_coordinates else [[]] * len(subject.clusters)
        return [found[k] for k in some]
    if len(subject.clusters) == 1:
        return [["all rows"] for _ in some]
    typical = float(np.median(subject.radii))
    return [
        [*([_tightness(radius / typical)] if typical > 0 else []), f"nearest to {_clusters(nearest)}"]
        for radius, nearest in zip(subject.radii[some], _nearest_clusters(subject, some), strict=True)
    ]


def _nearest_clusters(subject: Subject, some: np.ndarray) -> Iterator[np.ndarray]:
    """Yield, for each of some clusters, the ids of those whose centres are nearest to its own."""
    centres, rivals = subject.centres, subject.clusters.largest(_MOST_RIVALS)
    centres = centres if issparse(centres) else centres - centres.mean(axis=0)
    for start in range(0, len(some), _BLOCK):
        block, others = some[start : start + _BLOCK], centres[rivals]
        products = centres[block] @ others.T
        gaps = (others * others).sum(axis=1) - 2 * (products.toarray() if issparse(products) else products)
        gaps[block[:, None] == rivals] = np.inf
        nearest = np.argsort(gaps, kind="stable")[:, : min(_N_NEAREST, len(rivals) - 1)]
        yield from subject.clusters.ids[rivals[nearest]]


def listed(terms: list[str], most: int | None = None) -> str:
    """Join a cluster's best terms. A column's name may be any text, so each is made short and printable."""
    return ", ".join(left_to_right(shorten(term, 40)) for term in terms[:most])


def _tightness(ratio: float) -> str:
    word = "tight: " if ratio < 1 - _NOTABLE else "loose: " if ratio > 1 + _NOTABLE else ""
    return f"{word}spread {ratio:.2f} × the median"


def _clusters(ids: np.ndarray) -> str:
    return f"cluster{'s' * (len(ids) > 1)} {' and '.join(map(str, ids))}"
