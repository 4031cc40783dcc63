"""Pictures of one numeric column. They are worked out on encoded values, and drawn in the input's units."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from daskcluster.describe.canvas import INK, MOST_NAMED, axis_limits, colours, name_points, new_axes, set_axis
from daskcluster.describe.clusters import highest
from daskcluster.describe.subject import Subject
from daskcluster.wording import count, shorten


def draw_density(subject: Subject) -> Axes:
    """Draw a mixture's density and its components over the histogram."""
    axes, (low, high) = _new_histogram_axes(subject, "The fitted density and its components")
    clusters, schema = subject.clusters, subject.schema
    assert subject.mixture is not None
    mixture = subject.mixture.marginal(np.array([0]))
    components = mixture.components
    means, deviations = components.means[:, 0], np.sqrt(components.variances[:, 0])
    # A narrow component could fall between the points of an even grid.
    close = (means[:, None] + deviations[:, None] * np.linspace(-4, 4, 33))[
        highest(mixture.weights, 200)
    ].ravel()
    grid = np.unique(np.r_[np.linspace(low, high, 400), close.clip(low, high)])[:, None]
    curves = mixture.weights * np.exp(components.log_densities(grid) + schema.log_jacobian(grid)).T
    curves = curves if subject.groups is None else curves @ np.eye(len(clusters))[subject.groups]
    total = np.exp(mixture.log_density(grid) + schema.log_jacobian(grid))
    spikes = np.asarray(subject.table("components").get("degenerate", np.zeros(len(clusters), bool)))
    # A collapsed component's height says nothing, and would flatten everything else.
    top = curves[:, ~spikes].sum(axis=1).max()
    if n_seen := int(_observed(subject).sum()):
        edges = _decoded(subject, _bin_edges(subject, low, high))
        heights = _bin_shares(subject, _bin_edges(subject, low, high), True) / np.diff(edges)
        axes.stairs(heights, edges, fill=True, color="gainsboro", label=count(n_seen, "row"))
        top = max(min(top, 3 * heights.max()), heights.max())
    top = top or total.max() or 1.0
    named, x = clusters.largest(MOST_NAMED), _decoded(subject, grid[:, 0])
    axes.plot(x, total, color=INK, lw=2, label="mixture")
    for k, colour in zip(named, colours(clusters.ids[named]), strict=True):
        axes.plot(x, curves[:, k], color=colour, lw=1.2)
    peaks = curves[np.abs(grid - clusters.centres[:, 0]).argmin(axis=0), np.arange(len(clusters))]
    if schema.transforms:
        # For each of the input's units, a component of large values is lower by orders of magnitude.
        bottom = min(peaks[peaks > 0].min(initial=top), top) / 300
        axes.set(ylim=(bottom, 2 * top), ylabel="density in the input's units (log scale)")
        axes.set_yscale("log")
        _name_clusters(axes, subject, np.clip(peaks, 2 * bottom, 1.3 * top))
    else:
        axes.set_ylim(0, 1.12 * top)
        _name_clusters(axes, subject, np.clip(peaks, 0.04 * top, 1.05 * top))
    axes.figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return axes


def draw_shares(subject: Subject) -> Axes:
    """Draw the histogram stacked by cluster, or a bar for each cluster if there are no rows."""
    clusters = subject.clusters
    if not (n_seen := int(_observed(subject).sum())):
        axes, _ = _new_histogram_axes(subject, "Clusters: fitted centre ± standard deviation")
        x, reach = clusters.centres[:, 0], np.sqrt(clusters.variances[:, 0])
        ends = _decoded(subject, x - reach), _decoded(subject, x + reach)
        axes.hlines(clusters.weights, *ends, colours(clusters.ids).tolist(), lw=3)
        axes.set(ylabel="fitted weight", ylim=(0, 1.15 * clusters.weights.max()))
        _name_clusters(axes, subject, clusters.weights)
        return axes
    axes, (low, high) = _new_histogram_axes(subject, f"Clusters, on {count(n_seen, 'row')}")
    edges = _bin_edges(subject, low, high)
    floor, x = np.zeros(len(edges) - 1), _decoded(subject, edges)
    for cluster in np.unique(subject.ids):
        ceiling = floor + _bin_shares(subject, edges, subject.ids == cluster) / np.diff(edges)
        axes.stairs(ceiling, x, baseline=floor, fill=True, color=colours(cluster), alpha=0.8)
        floor = ceiling
    axes.set_ylim(0, 1.1 * floor.max())
    if subject.schema.transforms:
        axes.set_ylabel("density of the transformed values")
    _name_clusters(axes, subject, np.full(len(clusters), 0.05 * floor.max()))
    return axes


def _observed(subject: Subject) -> np.ndarray:
    return ~np.isnan(subject.values[:, 0])


def _decoded(subject: Subject, values: np.ndarray) -> np.ndarray:
    return subject.schema.decode(values[:, None])[:, 0]


def _new_histogram_axes(subject: Subject, title: str) -> tuple[Axes, tuple[float, float]]:
    clusters, seen = subject.clusters, _observed(subject)
    values, weights, spreads = subject.values[seen, 0], subject.weights[seen], clusters.variances[:, 0] ** 0.5
    low, high = axis_limits(values, weights, clusters.centres[:, 0], spreads, clusters.weights)
    outside = int(((values < low) | (values > high)).sum())
    notes = [] if seen.all() else [f"Left out: {count(int((~seen).sum()), 'row')} with a gap here."]
    if subject.schema.levels:
        notes.append('For the categorical columns, see "categories".')
    title += f" ({outside:,} rows are out of view)" if outside else ""
    axes = new_axes(title + ("\n" + " ".join(notes) if notes else ""))
    set_axis(axes, "x", shorten(subject.schema.columns[0], 60), (low, high), subject.schema.transforms.get(0))
    axes.set_ylabel("density")
    return axes, (low, high)


def _bin_edges(subject: Subject, low: float, high: float) -> np.ndarray:
    """Return the bins' edges. Rounded values get whole steps, as other bins would show a false comb."""
    seen = _observed(subject)
    distinct = np.unique(_decoded(subject, subject.values[seen, 0]))
    n_bins = np.clip(1.5 * np.sqrt(subject.weights[seen].sum()), 10, 80)
    if (transform := subject.schema.transforms.get(0)) is not None:
        even = np.linspace(low, high, int(n_bins) + 1)
        if len(distinct) == 1:
            return even
        step, places = np.diff(distinct).min(), transform.invert(even) - distinct[0]
        steps = np.r_[np.ceil(places[0] / step) - 1, np.floor(places[1:] / step)] + 0.5
        # Half a step below the least value may be outside the logarithm's domain.
        least = transform.invert(np.array(low - 1.0))
        return np.unique(transform.apply(np.maximum(distinct[0] + step * steps, least)))
    width = (high - low) / n_bins
    step = np.median(np.diff(distinct)) if len(distinct) > 1 else width
    step = max(step, width / 1000)
    width = step * max(1, round(width / step))
    start = distinct[0] - step / 2
    return start + width * np.arange(np.floor((low - start) / width), np.ceil((high - start) / width) + 1)


def _bin_shares(subject: Subject, edges: np.ndarray, rows: np.ndarray | bool) -> np.ndarray:
    """Return each bin's share of all rows, in view or not, so that the bars are on the density's scale."""
    seen = _observed(subject)
    counts = np.histogram(subject.values[seen & rows, 0], edges, weights=subject.weights[seen & rows])[0]
    return counts / subject.weights[seen].sum()


def _name_clusters(axes: Axes, subject: Subject, heights: np.ndarray) -> None:
    clusters, (low, high) = subject.clusters, axes.get_xlim()
    x = clusters.input_centres[:, 0]
    named = [k for k in clusters.largest(MOST_NAMED) if low <= x[k] <= high]
    name_points(
        axes, np.c_[x[named], heights[named]], clusters.ids[named], subject.captions(clusters.ids[named])
    )
