"""Each pair of the numeric columns that separate the clusters most."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from daskcluster.describe import framing
from daskcluster.describe.canvas import LITERAL, MOST_NAMED, Picture, add_legend, colours, plain, set_axis
from daskcluster.describe.subject import Selected, Subject
from daskcluster.describe.wording import count, shorten
from daskcluster.errors import DaskclusterError

_USUAL, _MOST, _BINS = 4, 8, 40


def draw_pairs(subject: Subject) -> Axes:
    """Scatter plots under the diagonal, and on it each column's histogram by cluster."""
    clusters, d = subject.clusters, subject.clusters.n_numeric
    chosen = isinstance(subject, Selected)
    if chosen and d > _MOST:
        raise DaskclusterError(f'"pairs" has room for {_MOST} columns, not {d}. Choose fewer.')
    columns = list(range(d)) if chosen else framing.separating_columns(clusters, _USUAL)
    m = len(columns)
    figure = Picture((max(8.0, 1.5 * m), max(7.0, 1.4 * m)), layout="constrained")
    title = "Pairs of columns" if m == d else f"The {m} of {d:,} columns that separate the clusters most"
    figure.suptitle(title, x=0.01, ha="left", size=11)
    grid, order = figure.add_gridspec(m, m), np.random.default_rng(0).permutation(len(subject.values))
    points, tints, spreads = (
        subject.schema.decode(subject.values[order]),
        colours(subject.ids[order]),
        clusters.variances**0.5,
    )
    limits = [
        framing.limits(
            subject.numbers[:, j], subject.weights, clusters.centres[:, j], spreads[:, j], clusters.weights
        )
        for j in columns
    ]
    for row, place in np.argwhere(np.tri(m)).tolist():
        axes, x, y = plain(figure.add_subplot(grid[row, place]), 3), columns[place], columns[row]
        for name, j, ends, outer in (
            ("x", x, limits[place], row == m - 1),
            ("y", y, limits[row], place == 0),
        ):
            if name == "x" or row > place:
                label = shorten(subject.schema.columns[j], 20)
                set_axis(axes, name, label, ends, subject.schema.transforms.get(j), small=True)
                getattr(axes, f"{name}axis").label.set(visible=outer, size=9)
                getattr(axes, f"{name}axis").set_tick_params(labelsize=8, label1On=bool(outer))
        if row == place:
            axes.set_title(shorten(subject.schema.columns[x], 20), size=9, y=1.0, **LITERAL)
            _histogram(axes, subject, x, limits[place])
        elif len(order):
            axes.scatter(
                points[:, x], points[:, y], s=7 if len(order) < 1000 else 3, c=tints, alpha=0.6, lw=0
            )
        else:
            centres = clusters.input_centres
            axes.scatter(centres[:, x], centres[:, y], s=10 + 300 * clusters.weights, c=colours(clusters.ids))
    named = clusters.ids[clusters.largest(MOST_NAMED)]
    corner = figure.add_subplot(grid[0, -1], frame_on=False, xticks=[], yticks=[], in_layout=False)
    add_legend(
        corner,
        colours(named),
        list(map(str, named)),
        title="cluster",
        loc="upper right",
        ncols=-(-len(named) // 6),
    )
    note = f"{count(len(order), 'row')}. A panel leaves out those with a gap in its columns."
    note = note if np.isnan(points[:, columns]).any() else count(len(order), "row") + "."
    figure.supxlabel(note if len(order) else "The centres alone, without rows.", size=9, color="dimgrey")
    return axes


def _histogram(axes: Axes, subject: Subject, column: int, limits: tuple[float, float]) -> None:
    """Each cluster's has the same height, so that a small one shows."""
    clusters, edges = subject.clusters, np.linspace(*limits, min(_BINS, 10 + len(subject.values) // 40) + 1)
    transform = subject.schema.transforms.get(column)
    for cluster in clusters.ids[clusters.largest(MOST_NAMED)]:
        own = (subject.ids == cluster) & ~np.isnan(subject.values[:, column])
        heights = np.histogram(subject.values[own, column], edges, weights=subject.weights[own])[0]
        if heights.any():
            x = transform.invert(edges) if transform else edges
            axes.stairs(heights / heights.max(), x, fill=True, color=colours(cluster), alpha=0.45)
    axes.set(ylim=(0, 1.05), yticks=[])
    axes.spines["left"].set_visible(False)
