"""The picture of how an automatic model's resolutions nest."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from daskcluster.describe.canvas import NOISE, colours, new_axes
from daskcluster.describe.subject import Subject
from daskcluster.describe.wording import count
from daskcluster.estimation.hierarchy import Hierarchy, Parts

# A block with a smaller share of the rows has no room for its label.
_LEAST_NAMED = 0.025


def draw_resolutions(subject: Subject) -> Axes:
    """Draw a band for each resolution, in which each cluster lies under the one that holds it.

    A block has the label that `cut` gives it, and the colour of the model's own cluster if it lies within
    one.
    """
    fitted, k = subject.record.fitted, len(subject.clusters)
    agreements = dict(zip(*(fitted["resolutions"][name] for name in ("k", "agreement")), strict=True))
    parts, hierarchy = Parts.restore(fitted["parts"]), Hierarchy(np.reshape(fitted["merges"], (-1, 3)), k)
    counts, own = sorted({*agreements, k}), subject.clusters.ids[subject.owners]
    levels = [own if n == k else parts.by_size(hierarchy.cut(n)) for n in counts]
    order, shares = np.lexsort(levels[::-1]), parts.sizes / parts.sizes.sum()
    edges = np.r_[0, shares[order].cumsum()]
    axes = new_axes("How coarser and finer clusterings nest", height=1.3 + 0.55 * len(counts))
    for line, (n, level) in enumerate(zip(counts, levels, strict=True)):
        starts = np.flatnonzero(np.diff(level[order], prepend=-1))
        for start, end in zip(starts, [*starts[1:], len(order)], strict=True):
            ids, width = np.unique(own[order[start:end]]), edges[end] - edges[start]
            tint = colours(ids[0]) if len(ids) == 1 else NOISE
            axes.barh(
                line, width, 0.8, edges[start], color=tint[:3], alpha=0.85 if n == k else 0.4, ec="white"
            )
            if width >= _LEAST_NAMED:
                axes.text(
                    edges[start] + width / 2, line, level[order[start]], ha="center", va="center", size=9
                )
    names = [
        count(n, "cluster")
        + " (this model)" * (n == k)
        + (f"\nagreement {agreements[n]:.2f}" if n in agreements else "")
        for n in counts
    ]
    axes.set_yticks(range(len(counts)), names, size=9)
    axes.set(xlim=(0, 1), ylim=(len(counts) - 0.5, -0.5), xlabel="share of the rows", ylabel="resolution")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return axes
