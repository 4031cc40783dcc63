"""The pictures that compare the groups of a grouped model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from daskcluster.describe.canvas import INK, LITERAL, MOST_NAMED, Picture, colours, new_axes, simplify_axes
from daskcluster.describe.group_likeness import Likeness
from daskcluster.model.groups import GroupedModel, Key
from daskcluster.model.keys import key_text
from daskcluster.wording import shorten, text_width

_FITTED, _SKIPPED, _UNUSUAL = "#1f77b4", "#aaaaaa", "#d62728"
_MOST_PANELS, _MOST_UNUSUAL_NAMED = 6, 10
_KEY_WIDTH = 24


def _caption(key: Key) -> str:
    return shorten(key_text(key, _KEY_WIDTH), _KEY_WIDTH)


def _name_rows(axes: Axes, keys: Sequence[Key]) -> None:
    axes.set_yticks(range(len(keys)), list(map(_caption, keys)), **LITERAL)
    axes.set_ylim(len(keys) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)


def sizes(model: GroupedModel) -> Figure:
    """Draw each group's rows and K, or for many groups how both are distributed."""
    rows, ks = np.array(model.groups["rows"]), np.array([k or 0 for k in model.groups["k"]])
    if len(rows) > MOST_NAMED:
        return _distributions(rows, ks)
    order = np.argsort(-rows, kind="stable")
    axes = new_axes("The rows of each group, and its number of clusters", 1.3 + 0.24 * len(rows))
    bars = axes.barh(range(len(rows)), rows[order], color=np.where(ks[order] > 0, _FITTED, _SKIPPED))
    notes = [f"{rows[j]:,} · " + (f"K = {ks[j]}" if ks[j] else "no model") for j in order]
    axes.bar_label(bars, notes, padding=4, size=8, color=INK)
    axes.set(xlim=(0, 1.25 * rows.max()), xlabel="rows")
    _name_rows(axes, [model.keys[j] for j in order])
    return axes.figure  # type: ignore[return-value]


def _distributions(rows: np.ndarray, ks: np.ndarray) -> Figure:
    figure = Picture((8, 3.4), layout="constrained")
    left, right = (simplify_axes(axes, 4) for axes in figure.subplots(1, 2))
    wide = rows.max() > 20 * rows.min()
    low, high = max(rows.min(), 1) - 0.5, rows.max() + 0.5
    bins = np.geomspace(low, high, 30) if wide else np.linspace(low, high, int(min(30, high - low + 1)))
    left.hist([rows[ks > 0], rows[ks == 0]], bins.tolist(), stacked=True, color=[_FITTED, _SKIPPED])
    if wide:
        left.set_xscale("log")
        left.xaxis.set_major_formatter("{x:,.0f}")
        left.xaxis.set_minor_locator(NullLocator())
    left.set(xlabel="rows" + " (grey groups have no model)" * (not ks.all()), ylabel="groups")
    values, counts = np.unique(ks[ks > 0], return_counts=True)
    right.bar(values, counts, color=_FITTED)
    right.set(xlabel="clusters", xlim=(values[0] - 1.5, values[-1] + 1.5))
    for axis in (left.yaxis, right.xaxis, right.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True))
    for axes, title in ((left, "The groups' sizes"), (right, "Their numbers of clusters")):
        axes.set_title(title, loc="left", fontsize=11)
    return figure


def likeness(compared: Likeness) -> Figure:
    """Draw the groups on the two axes along which they differ most."""
    points = (compared.points - compared.points.mean(axis=0)).astype(np.float64)
    points = points @ np.linalg.eigh(points.T @ points)[1][:, [-1, -2]]
    few, odd = len(points) <= MOST_NAMED, np.isin(np.arange(len(points)), compared.unusual)
    axes = new_axes("Like groups lie together" + ", and unusual ones are red" * bool(odd.any()), 4.8)
    areas = (12 + 160 * np.sqrt(compared.sizes / compared.sizes.max())) * max(
        0.08, min(1, 8 / len(odd) ** 0.5)
    )
    xs, ys = points.T
    axes.scatter(xs[~odd], ys[~odd], s=areas[~odd], c=_FITTED, alpha=0.7 if few else 0.4, linewidths=0)
    axes.scatter(xs[odd], ys[odd], s=np.maximum(areas[odd], 25), c=_UNUSUAL, alpha=0.8, linewidths=0)
    low, high = points.min(axis=0), points.max(axis=0)
    margin = 0.12 * (max(high - low) or 1)
    axes.set(xticks=[], yticks=[], xlabel="A larger dot has more rows. The axes have no units.")
    axes.set(xlim=(low[0] - margin, high[0] + margin), ylim=(low[1] - margin, high[1] + margin))
    named = np.argsort(-compared.sizes, kind="stable") if few else compared.unusual[:_MOST_UNUSUAL_NAMED]
    _name_dots(axes, points[named], [_caption(compared.keys[j]) for j in named])
    return axes.figure  # type: ignore[return-value]


def _name_dots(axes: Axes, points: np.ndarray, captions: list[str]) -> None:
    """Write each caption at the first free place on a spiral around its dot, with a line if that is far."""
    low, high = np.array([axes.get_xlim(), axes.get_ylim()]).T
    size = 72 * 0.88 * axes.figure.get_size_inches()  # type: ignore[union-attr]
    turns, dots = np.arange(2, 120), (points - low) / (high - low) * size
    spiral = 9 * turns[:, None] ** 0.5 * np.c_[np.sin(2.4 * (turns - 2)), np.cos(2.4 * (turns - 2))]
    taken, reaches = dots, np.full(dots.shape, 4.0)
    for point, dot, caption in zip(points, dots, captions, strict=True):
        reach, spots = np.array([2 + 2.8 * text_width(caption), 6]), dot + spiral
        free = (np.abs(spots[:, None] - taken) > reach + reaches).any(axis=2).all(axis=1)
        choice = int((free & ((spots > reach) & (spots < size - reach)).all(axis=1)).argmax())
        taken, reaches = np.vstack([taken, spots[choice]]), np.vstack([reaches, reach])
        line = {"arrowstyle": "-", "lw": 0.5, "color": INK, "shrinkA": 0} if choice else None
        text = {"ha": "center", "va": "center", "size": 9, "in_layout": False, **LITERAL}
        axes.annotate(caption, point, spiral[choice], textcoords="offset points", arrowprops=line, **text)


def clusters(model: GroupedModel, compared: Likeness, keys: Sequence[Key]) -> Figure:
    """Draw the centres and spreads of some groups' clusters, with a panel for each column."""
    columns, outlines = compared.varied_columns(_MOST_PANELS), list(map(model.outline, keys))
    figure = Picture((min(12, 5 + 1.6 * len(columns)), 1.5 + 0.34 * len(keys)), layout="constrained")
    title = (
        "The clusters' centres ± one standard deviation. A dot's area is the cluster's share of its group."
    )
    figure.suptitle(title if len(columns) > 2 else title.replace(". ", ".\n"), x=0.01, ha="left", size=11)
    panels = figure.subplots(1, len(columns), squeeze=False)[0]
    for axes, name in zip(panels, columns, strict=True):
        marks = [_marks(own, name, row) for row, own in enumerate(outlines) if name in own["columns"]]
        heights, centres, spreads, shares, ids = np.hstack([np.empty((5, 0)), *marks])
        for row in range(0, len(keys), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f2f2f2", lw=0)
        tints = colours(ids.astype(int))
        axes.hlines(heights, centres - spreads, centres + spreads, tints, lw=0.8, alpha=0.6)
        axes.scatter(centres, heights, 5 + 110 * shares, tints, linewidths=0, zorder=3)
        simplify_axes(axes, 3).set_xlabel(shorten(name), **LITERAL)
        _name_rows(axes, keys)
        axes.tick_params(labelleft=axes is panels[0])
        if len(centres):
            # A small cluster's long whisker must not squeeze the centres together.
            low, high = np.quantile([centres - spreads, centres + spreads], [0.05, 0.95])
            low, high = min(low, centres.min()), max(high, centres.max())
            axes.set_xlim(low - (margin := (high - low) / 15 or abs(low) / 10 or 1), high + margin)
    return figure


def _marks(outline: dict, name: str, row: int) -> np.ndarray:
    """Return the height, centre, spread, share and id of each of a group's clusters in one column."""
    place, rows = outline["columns"].index(name), np.array(outline["rows"], float)
    centres, variances = (np.array(outline[part], float)[:, place] for part in ("centre", "variance"))
    heights = row + 0.7 * ((np.arange(len(rows)) + 0.5) / len(rows) - 0.5)
    marks = np.array(
        [heights, centres, np.sqrt(np.nan_to_num(variances)), rows / rows.sum(), outline["cluster"]]
    )
    return marks[:, np.isfinite(centres)]
