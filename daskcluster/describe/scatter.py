"""Scatter plots of the clusters: in the plane that best separates them, and in pairs of columns."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from daskcluster.describe.canvas import (
    LITERAL,
    MOST_NAMED,
    Picture,
    add_legend,
    axis_limits,
    colours,
    name_points,
    new_axes,
    scale_name,
    set_axis,
    simplify_axes,
)
from daskcluster.describe.histograms import draw_shares
from daskcluster.describe.maps import draw_map
from daskcluster.describe.projections import correspondence, discriminants, separating_columns
from daskcluster.describe.subject import Selected, Subject
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.components import Components
from daskcluster.model.schema import Schema
from daskcluster.wording import abridge, count, shorten

#: The share of a component that lies outside its ellipse.
_OUTSIDE = 0.1
_NOTE_WIDTH = 115
_USUAL_PAIRED, _MOST_PAIRED, _MOST_BINS = 4, 8, 40


@dataclass(frozen=True)
class Plane:
    """Rows and clusters in two coordinates."""

    title: str
    axes: Schema  #: its columns label the axes, and its transforms are undone for drawing
    points: np.ndarray  #: (n, 2)
    gaps: np.ndarray  #: (n,) whether a row lacks a value that its point depends on
    centres: np.ndarray  #: (K, 2)
    spreads: np.ndarray  #: (K, 2)
    outlines: np.ndarray | None = None  #: (components, m, 2) a mixture's ellipses
    notes: list[str] = field(default_factory=list)


def draw_clusters(subject: Subject) -> Axes:
    clusters = subject.clusters
    if subject.is_wide:
        return draw_map(subject)
    if clusters.n_numeric == 1:
        return draw_shares(subject)
    plane = _numeric_plane(subject) if clusters.n_numeric else _categorical_plane(subject)
    points, centres, decode = plane.points, plane.centres, plane.axes.decode
    axes, low, high = new_axes(plane.title, height=6.0), np.empty(2), np.empty(2)
    for j, name in enumerate("xy"):
        low[j], high[j] = axis_limits(
            points[:, j], subject.weights, centres[:, j], plane.spreads[:, j], clusters.weights
        )
        set_axis(axes, name, plane.axes.columns[j], (low[j], high[j]), plane.axes.transforms.get(j))
    notes = [_draw_rows(axes, subject, plane, int(((points < low) | (points > high)).any(axis=1).sum()))]
    named, visible = clusters.largest(MOST_NAMED), np.all((centres >= low) & (centres <= high), axis=1)
    if plane.outlines is not None:
        shown = np.isin(subject.owners, named)
        tints = colours(clusters.ids[subject.owners[shown]])
        axes.add_collection(LineCollection(list(decode(plane.outlines[shown])), colors=tints, lw=1.3), False)
        notes.append("An ellipse holds 90% of its component's density.")
    if len(named) < len(clusters):
        axes.scatter(decode(centres)[:, 0], decode(centres)[:, 1], c=colours(clusters.ids), marker="+")
        notes.append(f"The {len(named)} largest clusters are named.")
    named = named[visible[named]]
    name_points(axes, decode(centres[named]), clusters.ids[named], subject.captions(clusters.ids[named]))
    beyond = "" if visible.all() else f"\nCentres out of view: {abridge(map(str, clusters.ids[~visible]))}."
    text = textwrap.fill(" ".join(notes + plane.notes), _NOTE_WIDTH)
    axes.figure.supxlabel(text + beyond, size=9, color="dimgrey")
    return axes


def _numeric_plane(subject: Subject) -> Plane:
    clusters, schema, d = subject.clusters, subject.schema, subject.clusters.n_numeric
    if d == 2:
        columns, matrix, origin, title = np.arange(2), np.eye(2), np.zeros(2), "Clusters"
        axes = Schema(tuple(shorten(name, 60) for name in schema.numeric), True, transforms=schema.transforms)
    else:
        columns, directions = discriminants(subject)
        matrix, origin = directions / clusters.scale[columns, None], clusters.mean[columns]
        title = f"Clusters, in the projection of {d:,} standardised columns that best separates them"
        if len(clusters) == 1:
            title = f"One cluster, on the principal axes of {d:,} standardised columns"
        names = [shorten(schema.columns[j], 22) for j in columns]
        terms = [
            f"{scale_name(schema.transforms[j])}({name})" if j in schema.transforms else name
            for j, name in zip(columns.tolist(), names, strict=True)
        ]
        axes = Schema(tuple(_formula_label(direction, terms) for direction in directions.T), True)
    points, centres = ((rows[:, columns] - origin) @ matrix for rows in (subject.numbers, clusters.centres))
    outlines, spreads = None, np.sqrt(clusters.variances[:, columns] @ matrix**2)
    if subject.mixture is not None:
        components = subject.mixture.components
        shapes = matrix.T @ components.covariance_matrices(columns) @ matrix
        means = (components.means[:, columns] - origin) @ matrix
        outlines = _ellipses(means, shapes * _squared_radii(components)[:, None, None])
        if subject.groups is None:
            spreads = np.sqrt(np.maximum(shapes.diagonal(axis1=1, axis2=2), 0))
    notes = ['For the categorical columns, see "categories".'] if schema.levels else []
    gaps = np.isnan(subject.values[:, columns]).any(axis=1)
    return Plane(title, axes, points, gaps, centres, spreads, outlines, notes)


def _categorical_plane(subject: Subject) -> Plane:
    directions, points, centres = correspondence(subject)
    names = [shorten(name, 24) for name in subject.schema.level_names]
    axes = Schema(tuple(_pole_label(direction, names) for direction in directions.T), True)
    title = f"Clusters, by correspondence analysis of {len(subject.schema.levels):,} categorical columns"
    # Rows with the same levels would hide each other.
    reach = np.ptp(np.r_[points, centres], axis=0)
    points = points + reach / 100 * np.random.default_rng(0).normal(size=points.shape)
    notes = ["Rows are jittered."] if len(points) else []
    gaps = np.isnan(subject.values).any(axis=1)
    return Plane(title, axes, points, gaps, centres, np.full(centres.shape, reach.max() / 20), notes=notes)


def _draw_rows(axes: Axes, subject: Subject, plane: Plane, n_outside: int) -> str:
    """Draw the rows as points, and return a caption that counts them."""
    if not (n := len(plane.points)):
        return "The model alone, without rows."
    # Rows may be sorted by cluster, and the last would then cover the others.
    order = np.random.default_rng(0).permutation(n)
    areas = np.clip(subject.weights / subject.weights.mean(), 0.1, 10) * (16 if n < 1000 else 8)
    tints, hollow = colours(subject.ids[order]), plane.gaps[order]
    tints[:, 3] = 0.6
    x, y = plane.axes.decode(plane.points[order]).T
    axes.scatter(
        x,
        y,
        s=areas[order],
        facecolors=np.where(hollow[:, None], 0.0, tints),
        edgecolors=tints.tolist(),
        linewidths=0.7 * hollow,
    )
    note = count(n, "row") + (f", {n_outside:,} of them out of view." if n_outside else ".")
    if (subject.ids < 0).any():
        note += f" Grey: {(subject.ids < 0).sum():,} that are noise."
    if hollow.any():
        note += f" Hollow: {hollow.sum():,} with gaps, drawn where the model expects them."
    return note


def _squared_radii(components: Components) -> np.ndarray:
    """Return the squared Mahalanobis radius of each component's ellipse."""
    degrees = components.arrays().get("degrees_of_freedom", np.empty(0))
    if len(degrees):
        return degrees * (_OUTSIDE ** (-2 / degrees) - 1)
    return np.full(len(components.means), -2 * np.log(_OUTSIDE))


def _ellipses(centres: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 121)
    variances, directions = np.linalg.eigh(shapes)
    radii = directions * np.sqrt(np.maximum(variances, 0))[:, None]
    return centres[:, None] + np.c_[np.cos(angles), np.sin(angles)] @ radii.swapaxes(1, 2)


def _pole_label(direction: np.ndarray, names: list[str]) -> str:
    """Label an axis with the levels that pull hardest towards each of its ends."""
    if not direction.any():
        return "no further variation"
    ends = []
    for pull in (-direction, direction):
        levels = [names[j] for j in np.argsort(-pull, kind="stable")[:4] if pull[j] > pull.max() / 4]
        while len(", ".join(levels)) > 30:
            levels.pop()
        ends.append(", ".join(levels))
    return "← {}        {} →".format(*ends)


def _formula_label(direction: np.ndarray, names: list[str]) -> str:
    """Label an axis with the largest terms of its direction."""
    terms = [j for j in np.argsort(-np.abs(direction), kind="stable") if abs(direction[j]) >= 0.05]
    text = ""
    for j in terms:
        term = f" {'−' if direction[j] < 0 else '+'} {abs(direction[j]):.2f} {names[j]}"
        if len(text + term) > 58:
            text += " + …"
            break
        text += term
    return text.removeprefix(" + ")


def draw_pairs(subject: Subject) -> Axes:
    """Draw a scatter plot for each pair of columns, and on the diagonal their histograms by cluster."""
    clusters, d = subject.clusters, subject.clusters.n_numeric
    chosen = isinstance(subject, Selected)
    if chosen and d > _MOST_PAIRED:
        raise DaskclusterError(f'"pairs" has room for {_MOST_PAIRED} columns, not {d}. Choose fewer.')
    columns = list(range(d)) if chosen else separating_columns(clusters, _USUAL_PAIRED)
    m = len(columns)
    figure = Picture((max(8.0, 1.5 * m), max(7.0, 1.4 * m)), layout="constrained")
    title = "Pairs of columns" if m == d else f"The {m} of {d:,} columns that separate the clusters most"
    figure.suptitle(title, x=0.01, ha="left", size=11)
    grid, order = figure.add_gridspec(m, m), np.random.default_rng(0).permutation(len(subject.values))
    points, tints = subject.schema.decode(subject.values[order]), colours(subject.ids[order])
    spreads = clusters.variances**0.5
    limits = [
        axis_limits(
            subject.numbers[:, j], subject.weights, clusters.centres[:, j], spreads[:, j], clusters.weights
        )
        for j in columns
    ]
    for row, place in np.argwhere(np.tri(m)).tolist():
        axes, x, y = simplify_axes(figure.add_subplot(grid[row, place]), 3), columns[place], columns[row]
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
            _draw_diagonal(axes, subject, x, limits[place])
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
        subject.captions(named, 32 if len(named) <= 12 else 10),
        title="cluster",
        loc="upper right",
        ncols=-(-len(named) // (14 if subject.names else 6)),
    )
    note = f"{count(len(order), 'row')}. A panel leaves out those with a gap in its columns."
    note = note if np.isnan(points[:, columns]).any() else count(len(order), "row") + "."
    figure.supxlabel(note if len(order) else "The centres alone, without rows.", size=9, color="dimgrey")
    return axes


def _draw_diagonal(axes: Axes, subject: Subject, column: int, limits: tuple[float, float]) -> None:
    """Draw each cluster's histogram of a column at the same height, so that a small cluster shows."""
    clusters, edges = (
        subject.clusters,
        np.linspace(*limits, min(_MOST_BINS, 10 + len(subject.values) // 40) + 1),
    )
    transform = subject.schema.transforms.get(column)
    for cluster in clusters.ids[clusters.largest(MOST_NAMED)]:
        own = (subject.ids == cluster) & ~np.isnan(subject.values[:, column])
        heights = np.histogram(subject.values[own, column], edges, weights=subject.weights[own])[0]
        if heights.any():
            x = transform.invert(edges) if transform else edges
            axes.stairs(heights / heights.max(), x, fill=True, color=colours(cluster), alpha=0.45)
    axes.set(ylim=(0, 1.05), yticks=[])
    axes.spines["left"].set_visible(False)
