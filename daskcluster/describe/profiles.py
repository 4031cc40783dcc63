"""Pictures that compare the clusters: their centres, their shares of levels, and their certainty."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from daskcluster.describe.canvas import LITERAL, MOST_NAMED, Picture, add_legend, new_axes
from daskcluster.describe.clusters import Clusters, highest
from daskcluster.describe.subject import CERTAIN, Subject
from daskcluster.errors import DaskclusterError
from daskcluster.wording import count, level_text, number, percent, shorten, text_width, whole_percent

_MOST_FEATURES, _MOST_LEVELS = 30, 12
# Figures in more cells than these would be too small to read, and slow to draw.
_MOST_WRITTEN_COLUMNS, _MOST_WRITTEN_CELLS, _MOST_WRITTEN_CLUSTERS = 8, 72, 12
_MOST_PANELS, _MOST_BAR_LEVELS, _MOST_BARS = 4, 7, 60
# So many characters fit beneath the heat map, side by side.
_LINE_WIDTH = 64
_BANDS = (1, 0.95, CERTAIN, 0.5, 0)
# These differ from the clusters' colours, so that no band is taken for a cluster.
_BAND_COLOURS = ("#cfe3d4", "#eef0c2", "#f3ab6b", "#c4452f")
_LEVEL_COLOURS, _OTHERS_COLOUR = colormaps["Set2"](np.arange(_MOST_BAR_LEVELS)).tolist(), "gainsboro"


def draw_profiles(subject: Subject) -> Axes:
    """Draw a heat map with a row per cluster, or a column per cluster if long level names need room."""
    clusters, schema = subject.clusters, subject.schema
    rows, features, d = clusters.largest(MOST_NAMED), _features_to_show(clusters), clusters.n_numeric
    scores, transposed = clusters.scores[np.ix_(rows, features)], bool(schema.levels)
    names = [*map(shorten, schema.numeric)] + [
        f"{shorten(name, 22)}={shorten(level_text(label), 22)}"
        for name, levels in schema.categorical.items()
        for label in levels.labels
    ]
    labels, sizes = [names[j] for j in features], [percent(clusters.row_weights[k]) for k in rows]
    captions = subject.captions(clusters.ids[rows])
    if transposed:
        written = len(rows) <= _MOST_WRITTEN_CLUSTERS
        form = "{}\n({})" if len(rows) <= _MOST_WRITTEN_COLUMNS else "{} ({})" if len(rows) <= 20 else "{}"
        slanted = len(rows) > _MOST_WRITTEN_COLUMNS
        if not slanted:
            room = _LINE_WIDTH // len(rows)
            captions = [textwrap.fill(text, room * len(text) // text_width(text)) for text in captions]
        across, down = list(map(form.format, captions, sizes)), labels
    else:
        written = len(features) <= _MOST_WRITTEN_COLUMNS and scores.size <= _MOST_WRITTEN_CELLS
        across, down = labels, list(map("{} ({})".format, captions, sizes))
        slanted = max(map(len, labels)) * len(features) > 72
    height = max(3.0, 1.6 + 0.2 * len(down)) + 0.06 * max(map(len, across)) * slanted
    axes = new_axes(_profile_title(clusters, rows, features, written), height=height)
    # One far cluster would otherwise leave all others white.
    reach = float(np.clip(np.abs(scores).max(), 1, 3))
    cells = scores.T if transposed else scores
    image = axes.pcolormesh(cells, cmap="RdBu_r", vmin=-reach, vmax=reach, edgecolors="white", lw=0.5)
    clipped = "both" if np.abs(scores).max() > reach else "neither"
    bar = axes.figure.colorbar(image, extend=clipped, aspect=30, pad=0.02, ticks=range(-3, 4))
    suffix = ",\nafter transforms" if schema.transforms else ""
    bar.set_label(f"standard deviations from the mean{suffix}", size=9)
    slant: dict[str, Any] = {"rotation": 55, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    slant = {"rotation": 90, "size": 7} if transposed and len(rows) > 20 else slant
    axes.set_xticks(np.arange(len(across)) + 0.5, across, **LITERAL | slant)
    axes.set_yticks(np.arange(len(down)) + 0.5, down, **LITERAL)
    (axes.set_xlabel if transposed else axes.set_ylabel)("cluster (share of rows)")
    axes.set(ylim=(len(down), 0), frame_on=False)
    axes.tick_params(length=0)
    if transposed:
        axes.set_ylabel("column, or column=level" if d else "column=level")
        starts = np.searchsorted(features, [span.start for span in clusters.spans.values()])
        axes.hlines(starts, 0, len(across), color="white", lw=3)
    if written:
        steps = clusters.resolutions
        for (row, place), score in np.ndenumerate(scores):
            k, j, (x, y) = rows[row], features[place], (row, place) if transposed else (place, row)
            text = (
                number(clusters.input_centres[k, j], steps[j])
                if j < d
                else whole_percent(clusters.shares[k, j - d])
            )
            colour = "white" if abs(score) > 0.6 * reach else "black"
            axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", size=9, c=colour, in_layout=False)
    return axes


def _features_to_show(clusters: Clusters) -> np.ndarray:
    """Choose the features that differ most, with few levels of any one column, and one of a pair."""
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


def _profile_title(clusters: Clusters, rows: np.ndarray, features: np.ndarray, written: bool) -> str:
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


def draw_categories(subject: Subject) -> Axes:
    """Draw a stacked bar per cluster for the categorical columns that differ most between clusters."""
    clusters, schema, d = subject.clusters, subject.schema, subject.clusters.n_numeric
    shown = clusters.largest(MOST_NAMED)
    most = int(np.clip(_MOST_BARS // (len(shown) + 1), 1, _MOST_PANELS))
    columns = (d + highest(clusters.associations[d:], most)).tolist()
    title = f"The {clusters.shares_title} in each cluster"
    if len(columns) < len(schema.levels):
        title += f"\nThe {len(columns)} of {len(schema.levels):,} categorical columns that differ most"
    height = max(0.22 * (len(shown) + 1), 0.2 * min(_MOST_BAR_LEVELS + 1, max(map(len, schema.levels))))
    for axes, column in zip(_new_panels(title, len(columns), height + 0.55), columns, strict=True):
        levels, shares = schema.levels[column - d], clusters.shares_in(column)[[*shown, -1]]
        codes = highest(shares.max(axis=0)[: len(levels.values)], _MOST_BAR_LEVELS)
        names = [shorten(level_text(levels.values[code]), 24) for code in codes]
        shares, tints = shares[:, codes], _LEVEL_COLOURS[: len(codes)]
        if len(codes) < len(levels):
            shares = np.c_[shares, 1 - shares.sum(axis=1)]
            names.append("others")
            tints.append(_OTHERS_COLOUR)
        _draw_stacked_bars(axes, [*subject.captions(clusters.ids[shown]), "all"], shares, names, tints)
        axes.set_title(shorten(schema.columns[column], 60), loc="left", size=10, y=1.0, **LITERAL)
    return axes


def draw_uncertainty(subject: Subject) -> Axes:
    """Draw a bar per cluster, divided by the probability that its rows belong to it."""
    clusters, n = subject.clusters, len(subject.values)
    if not n:
        raise DaskclusterError('A loaded model keeps no rows. Give some: plot("uncertainty", data).')
    bands = np.digitize(subject.certainties, _BANDS[1:-1])
    sums = np.zeros((len(clusters) + 1, len(_BAND_COLOURS)))
    np.add.at(sums, (subject.places, bands), subject.weights)
    shown = clusters.largest(MOST_NAMED)
    sums = np.vstack([sums[shown], sums[:-1].sum(axis=0)])
    title = f"The probability that a row belongs to its cluster, for {count(n, 'row')}"
    [axes] = _new_panels(title, 1, 0.6 + 0.24 * max(5, len(sums)))
    names = [f"{low:.0%} to {high:.0%}" for high, low in pairwise(_BANDS)]
    shares = sums / np.maximum(sums.sum(axis=1, keepdims=True), 1e-300)
    _draw_stacked_bars(axes, [*subject.captions(clusters.ids[shown]), "all"], shares, names, _BAND_COLOURS)
    axes.set_xlabel("share of the cluster's rows")
    return axes


def _new_panels(title: str, n: int, height: float) -> list[Axes]:
    figure = Picture((8.0, 0.5 + n * height), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", size=11)
    return list(figure.subplots(n, squeeze=False)[:, 0])


def _draw_stacked_bars(
    axes: Axes, rows: list[str], shares: np.ndarray, names: list[str], tints: Sequence
) -> None:
    starts = shares.cumsum(axis=1) - shares
    for j, tint in enumerate(tints):
        axes.barh(range(len(rows)), shares[:, j], left=starts[:, j], color=tint, ec="white", lw=0.5)
    for y, j in np.argwhere(shares >= 0.07):
        x = starts[y, j] + shares[y, j] / 2
        axes.text(x, y, f"{shares[y, j]:.0%}", ha="center", va="center", size=8, in_layout=False)
    axes.set_yticks(range(len(rows)), rows, **LITERAL)
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5), ylabel="cluster", frame_on=False)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(labelsize=9, length=0)
    add_legend(axes, tints, names, loc="upper left", bbox_to_anchor=(1, 1))
