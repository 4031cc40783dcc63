"""The picture of wide rows: a map on which neighbours stay together, with the clusters named on it."""

from __future__ import annotations

import textwrap

import numpy as np
from matplotlib.axes import Axes
from scipy.spatial.distance import cdist

from daskcluster.describe.canvas import INK, LITERAL, colours, new_axes
from daskcluster.describe.descriptions import listed
from daskcluster.describe.neighbour_map import neighbour_map
from daskcluster.describe.subject import Subject
from daskcluster.wording import count, shorten, text_width

_WIDTH, _HEIGHT = 9.0, 7.6
_MOST_CENTRES, _MOST_NAMED = 2000, 60
# With more clusters than this, a label has room for only one term, in smaller type.
_FEW = 16
# Moving a label six points from its cluster is as bad as hiding this share of a cluster's rows.
_STEP_ASIDE = 0.06
_JITTER = 0.003
_NOTE_WIDTH = 130


def draw_map(subject: Subject) -> Axes:
    """Draw the sampled rows by their cluster, or the clusters' centres if there are no rows."""
    clusters, n = subject.clusters, len(subject.weights)
    what = count(n, "row") if n else "the clusters' centres"
    axes = new_axes(f"A map of {what}, on which neighbours stay together", _HEIGHT, _WIDTH)
    if n:
        points, places = neighbour_map(subject.points), subject.places
        # Rows that are much alike would hide each other.
        points += np.random.default_rng(1).normal(0, _JITTER * np.ptp(points, axis=0).max(), points.shape)
        areas = np.clip(subject.weights / subject.weights.mean(), 0.3, 6) * (24 if n < 1000 else 11)
    else:
        places = clusters.largest(_MOST_CENTRES)
        points, areas = neighbour_map(subject.centres[places]), 20 + 3000 * clusters.weights[places]
    # Rows may be sorted by cluster, and the last would then cover the others.
    order = np.random.default_rng(0).permutation(len(points))
    tints = colours(np.append(clusters.ids, -1)[places[order]])
    axes.scatter(points[order, 0], points[order, 1], s=areas[order], c=tints, alpha=0.75, lw=0)
    low, high = points.min(axis=0), points.max(axis=0)
    margin = 0.02 * (high - low) + 0.02 * ((high - low).max() or 1.0)
    axes.set(xlim=(low[0] - margin[0], high[0] + margin[0]), ylim=(low[1] - margin[1], high[1] + margin[1]))
    axes.set(xticks=[], yticks=[], frame_on=False)
    n_named = _name_clusters(axes, subject, points, places)
    notes = ["The axes have no units, and the distances between far groups mean little."]
    if n_named < len(clusters):
        notes.append(f"Of {len(clusters):,} clusters, {n_named} of the largest are named.")
    if (places < 0).any():
        notes.append(f"Grey: {count(int((places < 0).sum()), 'row')} of noise.")
    if not n:
        notes.append("The model alone, without rows.")
    axes.figure.supxlabel(textwrap.fill(" ".join(notes), _NOTE_WIDTH), size=9, color="dimgrey")
    return axes


def _name_clusters(axes: Axes, subject: Subject, points: np.ndarray, places: np.ndarray) -> int:
    """Label the largest clusters beside their densest spots, as far as there is room. Return their number."""
    clusters, few = subject.clusters, len(subject.clusters) <= _FEW
    low, high = np.array([axes.get_xlim(), axes.get_ylim()]).T
    # Places are reckoned in the points of type, on axes that fill most of the figure.
    size, font = 72 * np.array([0.97 * _WIDTH, 0.88 * _HEIGHT]), 14 if few else 9
    spots, turns = (points - low) / (high - low) * size, np.arange(150 if few else 60)
    spiral = 6 * turns[:, None] ** 0.5 * np.c_[np.sin(2.4 * turns), np.cos(2.4 * turns)]
    taken, reaches, shares = np.empty((0, 2)), np.empty((0, 2)), 1 / np.bincount(places + 1)[places + 1]
    for k in np.argsort(-clusters.weights, kind="stable")[: 2 * _MOST_NAMED]:
        if not len(own := spots[places == k][:500]):
            continue
        anchor = own[np.exp(-cdist(own, own, "sqeuclidean") / 25**2).sum(axis=1).argmax()]
        terms = [shorten(term, 18) for term in subject.terms[k]]
        [text] = subject.captions([clusters.ids[k]], 30 if few else 18)
        if clusters.ids[k] not in subject.names:
            text = f"{text} {listed(terms, 2 if few else 1)}".strip()
        width = text_width(text)
        reach, offered = font * np.array([0.3 * width + 0.4, 0.85]), anchor + spiral
        free = (np.abs(offered[:, None] - taken) > reach + reaches).any(axis=2).all(axis=1)
        free &= ((offered > reach) & (offered < size - reach)).all(axis=1)
        if not free.any():
            continue
        # A label would rather stand aside than hide a small cluster, be it its own or another.
        hidden = (np.abs(offered[:, None] - spots) < reach + 2).all(axis=2) @ shares
        choice = int(np.where(free, hidden + _STEP_ASIDE * turns**0.5, np.inf).argmin())
        taken, reaches = np.vstack([taken, offered[choice]]), np.vstack([reaches, reach])
        ends = low + np.array([anchor, taken[-1]]) / size * (high - low)
        axes.plot(*ends.T, color=INK, lw=0.6, in_layout=False)
        box = {"boxstyle": "round,pad=0.2", "fc": "white", "ec": colours(clusters.ids[k]), "lw": 1.2}
        x, y = ends[1]
        axes.text(x, y, text, ha="center", va="center", size=font, bbox=box, in_layout=False, **LITERAL)
        if len(taken) == _MOST_NAMED:
            break
    return len(taken)
