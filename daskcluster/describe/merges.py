"""How a mixture's components are joined into clusters."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba

from daskcluster.describe.canvas import INK, MOST_NAMED, colours, name_points, new_axes
from daskcluster.describe.subject import Subject
from daskcluster.describe.wording import count, whole_percent

_MOST_WRITTEN = 24


def draw_merges(subject: Subject) -> Axes:
    """The tree's height is the order of joining."""
    assert subject.mixture is not None
    merges, ids = np.reshape(subject.record.fitted["merges"], (-1, 3)), subject.clusters.ids[subject.owners]
    n, k = len(ids), len(subject.clusters)
    members, pairs = {j: [j] for j in range(n)}, []
    for first, second in merges[:, :2].astype(int):
        pairs.append((members[first][0], members[second][0]))
        members |= dict.fromkeys(joined := members[first] + members[second], joined)
    order = members[0]
    tops = {j: (float(x), float(n)) for x, j in enumerate(order)}
    axes, links = new_axes(f"How {n} components are joined into {count(k, 'cluster')}", height=4.6), []
    for left, (first, second), closeness in zip(range(n - 1, 0, -1), pairs, merges[:, 2], strict=True):
        links.append([tops[first], (tops[first][0], left), (tops[second][0], left), tops[second]])
        tops[first] = (tops[first][0] + tops[second][0]) / 2, left
        if n <= _MOST_WRITTEN:
            axes.annotate(
                f"{closeness:.2f}", tops[first], (3, 2), textcoords="offset points", size=8, color="dimgrey"
            )
    tints = [tuple(colours(ids[j])) if step < n - k else to_rgba("grey") for step, (j, _) in enumerate(pairs)]
    axes.add_collection(LineCollection(links, colors=tints, lw=1.5))
    axes.scatter(range(n), [n] * n, c=colours(ids[order]), s=14, zorder=3)
    axes.axhline(k - 0.5, color=INK, ls="--", lw=1, label="the cut")
    axes.set(xlim=(-0.7, n - 0.3), ylim=(1.12 * n + 0.3, 0.2), ylabel="clusters left")
    axes.set_yticks(np.unique(np.linspace(1, n, 8).round()))
    written = order if n <= _MOST_WRITTEN else []
    axes.set_xticks(range(len(written)), [whole_percent(subject.mixture.weights[j]) for j in written], size=8)
    axes.set_xlabel(
        "components, with their shares of the rows; at each join, how closely they belong together"
        if written
        else "components"
    )
    named = subject.clusters.ids[subject.clusters.largest(MOST_NAMED)]
    name_points(
        axes, np.array([(np.flatnonzero(ids[order] == i).mean(), 1.06 * n + 0.15) for i in named]), named
    )
    axes.legend(loc="upper right", frameon=False, fontsize=9)
    return axes
