"""Each cluster's centre in each numeric column, and its share of each level."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from daskcluster.describe.canvas import LITERAL, MOST_NAMED, new_axes
from daskcluster.describe.clusters import Clusters, highest
from daskcluster.describe.subject import Subject
from daskcluster.describe.wording import level_text, number, percent, shorten, whole_percent

_MOST_FEATURES, _MOST_LEVELS = 30, 12
# Figures in more cells than these would be too small to read, and slow to draw.
_MOST_WRITTEN_COLUMNS, _MOST_WRITTEN_CELLS, _MOST_WRITTEN_CLUSTERS = 8, 72, 12


def draw_profiles(subject: Subject) -> Axes:
    """A row for each cluster. Levels are many and have long names, so with them it is a column for each."""
    clusters, schema = subject.clusters, subject.schema
    rows, features, d = clusters.largest(MOST_NAMED), _features(clusters), clusters.n_numeric
    scores, turned = clusters.scores[np.ix_(rows, features)], bool(schema.levels)
    names = [*map(shorten, schema.numeric)] + [
        f"{shorten(name, 22)}={shorten(level_text(label), 22)}"
        for name, levels in schema.categorical.items()
        for label in levels.labels
    ]
    labels, sizes = [names[j] for j in features], [percent(clusters.row_weights[k]) for k in rows]
    if turned:
        written = len(rows) <= _MOST_WRITTEN_CLUSTERS
        form = "{}\n({})" if len(rows) <= _MOST_WRITTEN_COLUMNS else "{} ({})" if len(rows) <= 20 else "{}"
        across, down = list(map(form.format, clusters.ids[rows], sizes)), labels
        slanted = len(rows) > _MOST_WRITTEN_COLUMNS
    else:
        written = len(features) <= _MOST_WRITTEN_COLUMNS and scores.size <= _MOST_WRITTEN_CELLS
        across, down = labels, list(map("{} ({})".format, clusters.ids[rows], sizes))
        slanted = max(map(len, labels)) * len(features) > 72
    height = max(3.0, 1.6 + 0.2 * len(down)) + 0.06 * max(map(len, across)) * slanted
    axes = new_axes(_title(clusters, rows, features, written), height=height)
    # One far cluster would otherwise leave all others white.
    reach = float(np.clip(np.abs(scores).max(), 1, 3))
    cells = scores.T if turned else scores
    image = axes.pcolormesh(cells, cmap="RdBu_r", vmin=-reach, vmax=reach, edgecolors="white", lw=0.5)
    clipped = "both" if np.abs(scores).max() > reach else "neither"
    bar = axes.figure.colorbar(image, extend=clipped, aspect=30, pad=0.02, ticks=range(-3, 4))
    bar.set_label(
        "standard deviations from the mean" + ", after transforms" * bool(schema.transforms), size=9
    )
    slant: dict[str, Any] = {"rotation": 55, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    slant = {"rotation": 90, "size": 7} if turned and len(rows) > 20 else slant
    axes.set_xticks(np.arange(len(across)) + 0.5, across, **LITERAL | slant)
    axes.set_yticks(np.arange(len(down)) + 0.5, down, **LITERAL)
    (axes.set_xlabel if turned else axes.set_ylabel)("cluster (share of rows)")
    axes.set(ylim=(len(down), 0), frame_on=False)
    axes.tick_params(length=0)
    if turned:
        axes.set_ylabel("column, or column=level" if d else "column=level")
        starts = np.searchsorted(features, [span.start for span in clusters.spans.values()])
        axes.hlines(starts, 0, len(across), color="white", lw=3)
    if written:
        steps = clusters.resolutions
        for (row, place), score in np.ndenumerate(scores):
            k, j, (x, y) = rows[row], features[place], (row, place) if turned else (place, row)
            text = (
                number(clusters.input_centres[k, j], steps[j])
                if j < d
                else whole_percent(clusters.shares[k, j - d])
            )
            colour = "white" if abs(score) > 0.6 * reach else "black"
            axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", size=9, c=colour, in_layout=False)
    return axes


def _features(clusters: Clusters) -> np.ndarray:
    """All, if there is room. Else no column may crowd out the others, and one of two levels tells both."""
    if len(clusters.explained) <= _MOST_FEATURES:
        return np.arange(len(clusters.explained))
    # Where nothing differs, as with one cluster, common levels say most.
    merit = (
        clusters.explained + 1e-9 * np.r_[np.ones(clusters.n_numeric), clusters.mean[clusters.n_numeric :]]
    )
    offered = [np.arange(clusters.n_numeric)]
    for span in clusters.spans.values():
        pair = span.stop - span.start == 2
        offered.append(span.start + (np.array([1]) if pair else highest(merit[span], _MOST_LEVELS)))
    features = np.concatenate(offered)
    return features[highest(merit[features], _MOST_FEATURES)]


def _title(clusters: Clusters, rows: np.ndarray, features: np.ndarray, written: bool) -> str:
    kinds = {
        "columns": ("fitted centres", clusters.n_numeric),
        "levels": (clusters.shares_title, clusters.shares.size),
    }
    present = {kind: content for kind, (content, n) in kinds.items() if n}
    title = "Cluster profiles" + (f": {', and '.join(present.values())}" if written else "")
    if written and any(j in clusters.schema.transforms for j in features.tolist()):
        title += "\nA transformed column's centre is neither its mean nor its median"
    if len(features) < (m := len(clusters.explained)):
        title += f"\nThe {len(features)} of {m:,} {' and '.join(present)} that differ most between clusters"
    if len(rows) < len(clusters):
        title += f"\nThe {len(rows)} largest of {len(clusters):,} clusters"
    return title
