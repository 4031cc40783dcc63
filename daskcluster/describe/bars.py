"""A bar for each cluster, divided by its rows' levels or by their certainty."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from daskcluster.describe.canvas import LITERAL, MOST_NAMED, Picture, add_legend
from daskcluster.describe.clusters import highest
from daskcluster.describe.subject import CERTAIN, Subject
from daskcluster.describe.wording import count, level_text, shorten
from daskcluster.errors import DaskclusterError

_MOST_COLUMNS, _MOST_LEVELS, _MOST_BARS = 4, 7, 60
_BANDS = (1, 0.95, CERTAIN, 0.5, 0)
# Other colours than the clusters'.
_BAND_COLOURS = ("#cfe3d4", "#eef0c2", "#f3ab6b", "#c4452f")
_LEVEL_COLOURS, _REST = colormaps["Set2"](np.arange(_MOST_LEVELS)).tolist(), "gainsboro"


def draw_categories(subject: Subject) -> Axes:
    """The categorical columns that differ most between clusters, each in the levels that do."""
    clusters, schema, d = subject.clusters, subject.schema, subject.clusters.n_numeric
    shown = clusters.largest(MOST_NAMED)
    most = int(np.clip(_MOST_BARS // (len(shown) + 1), 1, _MOST_COLUMNS))
    columns = (d + highest(clusters.associations[d:], most)).tolist()
    title = f"The {clusters.shares_title} in each cluster"
    if len(columns) < len(schema.levels):
        title += f"\nThe {len(columns)} of {len(schema.levels):,} categorical columns that differ most"
    height = max(0.22 * (len(shown) + 1), 0.2 * min(_MOST_LEVELS + 1, max(map(len, schema.levels))))
    for axes, column in zip(_panels(title, len(columns), height + 0.55), columns, strict=True):
        levels, shares = schema.levels[column - d], clusters.shares_in(column)[[*shown, -1]]
        codes = highest(shares.max(axis=0)[: len(levels.values)], _MOST_LEVELS)
        names, tints = (
            [shorten(level_text(levels.values[code]), 24) for code in codes],
            _LEVEL_COLOURS[: len(codes)],
        )
        shares = shares[:, codes]
        if len(codes) < len(levels):
            shares, names, tints = (
                np.c_[shares, 1 - shares.sum(axis=1)],
                [*names, "others"],
                [*tints, _REST],
            )
        _stack(axes, [*map(str, clusters.ids[shown]), "all"], shares, names, tints)
        axes.set_title(shorten(schema.columns[column], 60), loc="left", size=10, y=1.0, **LITERAL)
    return axes


def draw_uncertainty(subject: Subject) -> Axes:
    """Each cluster's rows, by the probability that they belong to it."""
    clusters, n = subject.clusters, len(subject.values)
    if not n:
        raise DaskclusterError('A loaded model keeps no rows. Give some: plot("uncertainty", data).')
    bands = np.digitize(subject.certainties, _BANDS[1:-1])
    sums = np.zeros((len(clusters) + 1, len(_BAND_COLOURS)))
    np.add.at(sums, (subject.places, bands), subject.weights)
    shown = clusters.largest(MOST_NAMED)
    sums = np.vstack([sums[shown], sums[:-1].sum(axis=0)])
    title = f"The probability that a row belongs to its cluster, for {count(n, 'row')}"
    [axes] = _panels(title, 1, 0.6 + 0.24 * max(5, len(sums)))
    names = [f"{low:.0%} to {high:.0%}" for high, low in pairwise(_BANDS)]
    shares = sums / np.maximum(sums.sum(axis=1, keepdims=True), 1e-300)
    _stack(axes, [*map(str, clusters.ids[shown]), "all"], shares, names, _BAND_COLOURS)
    axes.set_xlabel("share of the cluster's rows")
    return axes


def _panels(title: str, n: int, height: float) -> list[Axes]:
    figure = Picture((8.0, 0.5 + n * height), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", size=11)
    return list(figure.subplots(n, squeeze=False)[:, 0])


def _stack(axes: Axes, rows: list[str], shares: np.ndarray, names: list[str], tints: Sequence) -> None:
    starts = shares.cumsum(axis=1) - shares
    for j, tint in enumerate(tints):
        axes.barh(range(len(rows)), shares[:, j], left=starts[:, j], color=tint, ec="white", lw=0.5)
    for y, j in np.argwhere(shares >= 0.07):
        x = starts[y, j] + shares[y, j] / 2
        axes.text(x, y, f"{shares[y, j]:.0%}", ha="center", va="center", size=8, in_layout=False)
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5), ylabel="cluster", frame_on=False)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(labelsize=9, length=0)
    add_legend(axes, tints, names, loc="upper left", bbox_to_anchor=(1, 1))
