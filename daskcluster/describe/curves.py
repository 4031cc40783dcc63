"""Scores against K, and against iterations."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from daskcluster.describe.canvas import INK, colours, new_axes
from daskcluster.describe.subject import Subject
from daskcluster.describe.tables import in_words
from daskcluster.methods.sweep import HIGHER_IS_BETTER

_OBJECTIVES = {
    "log_likelihood": "log-likelihood per row",
    "inertia": "inertia per row",
    "batch_inertia": "smoothed squared distance per row",
}


def draw_criterion(subject: Subject) -> Axes:
    sweep, criterion = subject.table("sweep"), subject.record.scores["criterion"]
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


def climbs(subject: Subject) -> bool:
    """Whether the history shows anything: a fit that stopped early, or a curve of some length and height."""
    _, values, least_span = _objective(subject)
    return len(values) > 1 and (
        not subject.record.scores["converged"] or (len(values) > 3 and np.ptp(values) >= least_span)
    )


def _objective(subject: Subject) -> tuple[str, pd.Series, float]:
    """Its name, its values for each row, and the least change in them that matters."""
    history = subject.table("history")
    name = next(name for name in _OBJECTIVES if name in history)
    values = history[name] / (1 if name == "batch_inertia" else subject.record.provenance["total_weight"])
    return name, values, 0.02 if name == "log_likelihood" else 0.02 * abs(values.iloc[-1])


def draw_convergence(subject: Subject) -> Axes:
    history, record = subject.table("history"), subject.record
    name, values, least_span = _objective(subject)
    title = "Convergence" if record.scores["converged"] else "Stopped before convergence"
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
