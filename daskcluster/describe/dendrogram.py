"""The top of a linkage tree, with its cut."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from scipy.cluster.hierarchy import dendrogram

from daskcluster.describe.canvas import INK, MOST_NAMED, colours, name_points, new_axes
from daskcluster.describe.subject import Subject

_LEAST_BRANCHES, _MOST_BRANCHES = 60, 400


def draw_dendrogram(subject: Subject) -> Axes:
    fitted, settings = subject.record.fitted, subject.record.parameters
    tree, k = np.array(fitted["linkage_matrix"]), fitted["n_clusters"]
    n, children, merges = len(tree) + 1, tree[:, :2].astype(np.intp), tree[:, 2]
    n_branches = min(n, max(_LEAST_BRANCHES, 3 * k), _MOST_BRANCHES)
    # Node n + i comes from merge i, so the nodes from these on are drawn, and are above the cut.
    first_drawn, first_cut = 2 * n - n_branches, 2 * n - k
    branches = dendrogram(tree, n_branches, "lastp", no_plot=True)["leaves"]
    leaves = [fitted["sample_rows"][_some_leaf(children, node)] for node in branches]
    ids = dict(zip(branches, subject.label(np.array(leaves, float)), strict=True))
    tops = {node: (float(x), 0.0) for x, node in enumerate(branches)}
    links, tints = [], []
    for node in range(first_drawn, 2 * n - 1):
        (left, right), height = children[node - n], merges[node - n]
        links.append([tops[left], (tops[left][0], height), (tops[right][0], height), tops[right]])
        tops[node], ids[node] = ((tops[left][0] + tops[right][0]) / 2, height), ids[left]
        tints.append(to_rgba("grey") if node >= first_cut else tuple(colours(ids[node])))

    axes = new_axes(f"The tree of {n:,} rows, by {settings['linkage']} linkage", height=4.6)
    axes.add_collection(LineCollection(links, colors=tints, lw=1.3))
    level = settings["distance_threshold"]
    if level is None:
        level = np.r_[0, merges, 1.1 * merges[-1]][n - k : n - k + 2].mean()
    axes.axhline(level, color=INK, ls="--", lw=1, label=f"the cut into {k:,} cluster{'s' * (k > 1)}")
    ceiling = 1.08 * max(merges[-1], level) or 1.0
    axes.set(xlim=(-1, n_branches), ylim=(-0.12 * ceiling, ceiling), xticks=[])
    axes.set_yticks([tick for tick in axes.get_yticks() if 0 <= tick <= ceiling])
    axes.set_xlabel("rows" if n_branches == n else f"the top {n_branches} branches, each of one row or more")
    axes.set_ylabel(f"merge height ({settings['metric']}{', standardised' * settings['standardize']})")
    axes.spines["bottom"].set_visible(False)
    if k <= MOST_NAMED:
        ends = [2 * n - 2, *children[n - k :].ravel()]
        roots = sorted((node for node in ends if node < first_cut), key=tops.__getitem__)
        spots = np.array([(tops[node][0], -0.04 * ceiling) for node in roots])
        name_points(axes, spots, np.array([ids[node] for node in roots]))
    axes.figure.legend(loc="outside lower center", frameon=False, fontsize=9)
    return axes


def _some_leaf(children: np.ndarray, node: int) -> int:
    while node > len(children):
        node = children[node - len(children) - 1].min()
    return node
