"""Pictures of how a fit reached its clusters: its scores, its convergence, and its trees."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.cluster.hierarchy import dendrogram

from daskcluster.describe.canvas import INK, LITERAL, MOST_NAMED, colours, name_points, new_axes
from daskcluster.describe.subject import Subject
from daskcluster.describe.tables import in_words
from daskcluster.estimation.hierarchy import Hierarchy
from daskcluster.methods.sweep import HIGHER_IS_BETTER
from daskcluster.model.automatic import AutoModel
from daskcluster.model.partitions import TreeModel
from daskcluster.wording import count, text_width, whole_percent

_OBJECTIVES = {
    "log_likelihood": "log-likelihood per row",
    "inertia": "inertia per row",
    "batch_inertia": "smoothed squared distance per row",
}
_LEAST_BRANCHES, _MOST_BRANCHES = 60, 400
_MOST_WRITTEN = 24
# A block with a smaller share of the rows has no room for a label of one digit.
_LEAST_NAMED = 0.025


def draw_criterion(subject: Subject) -> Axes:
    sweep, criterion = subject.table("sweep"), subject.model.scores["criterion"]
    by_family = "covariance_type" in sweep
    score = ("bic" if by_family else "inertia") if criterion == "knee" else criterion
    word = in_words(score)
    axes = new_axes(f"The choice of K, by {'the knee in ' if criterion == 'knee' else ''}{word}")
    families = sweep.sort_values("k", kind="stable").groupby(
        "covariance_type" if by_family else lambda _: word, sort=False
    )
    for (name, rows), colour in zip(families, colours(np.arange(len(families))), strict=True):
        axes.plot(rows["k"], rows[score], marker="o", ms=4, color=colour, label=name)
    doubts = {"not converged": (~sweep["converged"], "s"), "degenerate": (sweep.get("degenerate"), "x")}
    for doubt, (applies, marker) in doubts.items():
        if applies is not None and len(rows := sweep[applies.astype(bool)]):
            axes.plot(rows["k"], rows[score], marker, ms=8, mfc="none", color=INK, label=doubt)
    best = sweep[sweep["best"]].iloc[0]
    choice = f"chosen: K={best['k']}" + (f", {best['covariance_type']}" if by_family else "")
    axes.plot(best["k"], best[score], "o", ms=14, mfc="none", mew=2, color="black", label=choice)
    axes.xaxis.set_major_locator(MaxNLocator(15, integer=True, min_n_ticks=1))
    better = "higher" if score in HIGHER_IS_BETTER else "lower"
    axes.set(xlabel="clusters (K)", ylabel=f"{word} ({better} is better)")
    axes.grid(axis="y", alpha=0.3)
    axes.figure.legend(loc="outside right center", frameon=False, fontsize=9, labelspacing=0.9)
    return axes


def history_shows_change(subject: Subject) -> bool:
    """Return whether the fit stopped early, or its objective changed visibly over some iterations."""
    _, values, least_span = _objective(subject)
    return len(values) > 1 and (
        not subject.model.scores["converged"] or (len(values) > 3 and np.ptp(values) >= least_span)
    )


def _objective(subject: Subject) -> tuple[str, pd.Series, float]:
    """Return the objective's name, its history per row, and the least change in it that matters."""
    history = subject.table("history")
    name = next(name for name in _OBJECTIVES if name in history)
    values = history[name] / (1 if name == "batch_inertia" else subject.model.provenance.total_weight)
    return name, values, 0.02 if name == "log_likelihood" else 0.02 * abs(values.iloc[-1])


def draw_convergence(subject: Subject) -> Axes:
    history, model = subject.table("history"), subject.model
    name, values, least_span = _objective(subject)
    title = "Convergence" if model.scores["converged"] else "Stopped before convergence"
    axes = new_axes(title, height=3.2)
    axes.plot(history["iteration"], values, marker="o" if len(history) <= 60 else "", ms=4)
    # Scaled to fill the axes, a change in the last digits would look like a fit that is still climbing.
    if np.ptp(values) < least_span:
        middle = (values.min() + values.max()) / 2
        axes.set_ylim(middle - 0.55 * least_span, middle + 0.55 * least_span)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    steps = (
        "batch"
        if name == "batch_inertia"
        else "iteration on all rows (0 is the start, after any search on samples)"
    )
    axes.set(xlabel=steps, ylabel=_OBJECTIVES[name])
    axes.grid(axis="y", alpha=0.3)
    return axes


def draw_dendrogram(subject: Subject) -> Axes:
    """Draw the top of a linkage tree, with its cut."""
    model = subject.model
    assert isinstance(model, TreeModel)
    fitted, settings = model.fitted, model.parameters
    tree, k = model.tree.copy(), fitted.n_clusters
    n, children, merges = len(tree) + 1, tree[:, :2].astype(np.intp), tree[:, 2]
    n_branches = min(n, max(_LEAST_BRANCHES, 3 * k), _MOST_BRANCHES)
    # Node n + i comes from merge i, so the nodes from these on are drawn, and are above the cut.
    first_drawn, first_cut = 2 * n - n_branches, 2 * n - k
    branches = dendrogram(tree, n_branches, "lastp", no_plot=True)["leaves"]
    leaves = [fitted.sample_rows[_some_leaf(children, node)] for node in branches]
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
    axes.axhline(level, color=INK, ls="--", lw=1, label=f"the cut into {count(k, 'cluster')}")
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
        named = np.array([ids[node] for node in roots])
        name_points(axes, spots, named, subject.captions(named))
    axes.figure.legend(loc="outside lower center", frameon=False, fontsize=9)
    return axes


def _some_leaf(children: np.ndarray, node: int) -> int:
    while node > len(children):
        node = children[node - len(children) - 1].min()
    return node


def draw_merges(subject: Subject) -> Axes:
    """Draw the tree that joins a mixture's components into clusters, with the order of joining as height."""
    assert subject.mixture is not None
    assert isinstance(subject.model, AutoModel)
    merges, ids = subject.model.merges, subject.clusters.ids[subject.owners]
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
    spots = np.array([(np.flatnonzero(ids[order] == i).mean(), 1.06 * n + 0.15) for i in named])
    name_points(axes, spots, named, subject.captions(named))
    axes.legend(loc="upper right", frameon=False, fontsize=9)
    return axes


def draw_resolutions(subject: Subject) -> Axes:
    """Draw a band for each resolution, in which each cluster lies under the one that holds it.

    A block has the label that `cut` gives it, and the colour of the model's own cluster if it lies within
    one.
    """
    assert isinstance(subject.model, AutoModel)
    model, k = subject.model, len(subject.clusters)
    agreements = dict(zip(*(model.resolutions[name] for name in ("k", "agreement")), strict=True))
    parts, hierarchy = model.fitted.parts, Hierarchy(model.merges, k)
    counts, own = sorted({*agreements, k}), subject.clusters.ids[subject.owners]
    levels = [own if n == k else parts.by_size(hierarchy.cut(n)) for n in counts]
    order, shares = np.lexsort(levels[::-1]), parts.sizes / parts.sizes.sum()
    edges = np.r_[0, shares[order].cumsum()]
    axes = new_axes("How coarser and finer clusterings nest", height=1.3 + 0.55 * len(counts))
    for line, (n, level) in enumerate(zip(counts, levels, strict=True)):
        starts = np.flatnonzero(np.diff(level[order], prepend=-1))
        lefts, widths = edges[starts], np.diff(edges[np.r_[starts, len(order)]])
        first, last = (bound.reduceat(own[order], starts) for bound in (np.minimum, np.maximum))
        tints = colours(np.where(first == last, first, -1))[:, :3]
        # White edges would wipe out hundreds of narrow blocks.
        edge = min(1, MOST_NAMED / n)
        axes.barh(line, widths, 0.8, lefts, color=tints, alpha=0.85 if n == k else 0.4, ec="white", lw=edge)
        for left, width, label in zip(lefts, widths, level[order[starts]], strict=True):
            offered = [*(subject.captions([label]) if n == k else ()), str(label)]
            if fitting := [text for text in offered if width >= _LEAST_NAMED * (1 + text_width(text)) / 2]:
                axes.text(left + width / 2, line, fitting[0], ha="center", va="center", size=9, **LITERAL)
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
