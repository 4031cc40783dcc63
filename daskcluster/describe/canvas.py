"""The axes, colours and labels that all pictures share. Without pyplot, they need no display."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import Formatter, MaxNLocator

from daskcluster.describe.clusters import PALETTE
from daskcluster.model.steps import Transform
from daskcluster.wording import number, text_width

# These fonts have the scripts that matplotlib's own font lacks.
_FALLBACKS = {
    "Noto Sans CJK JP",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Nirmala UI",
}
_FONTS = ["sans-serif", *sorted(_FALLBACKS.intersection(font_manager.get_font_names()))]
#: Text properties for whatever holds a column's name.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False, "fontfamily": _FONTS}
INK = "#333333"
NOISE = (0.55, 0.55, 0.55, 1.0)
#: The most clusters that a picture names one by one.
MOST_NAMED = 40

_DPI = 120
_PALETTE = to_rgba_array(PALETTE)


class Picture(Figure):
    """A figure that a notebook can show even though pyplot was never set up."""

    def _repr_png_(self) -> bytes:
        return png(self)


class _FullValueFormatter(Formatter):
    """Writes each tick's whole value, since an offset in the axis's corner is easily missed."""

    step = 0.0

    def set_locs(self, locs: Any) -> None:
        self.step = abs(locs[1] - locs[0]) if len(locs) > 1 else 0.0

    def __call__(self, x: float, pos: int | None = None) -> str:
        text = number(x, self.step)
        return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def new_axes(title: str, height: float = 4.2, width: float = 8.0) -> Axes:
    axes = Picture((width, height), layout="constrained").add_subplot()
    # A given height spares a search of all artists for one.
    axes.set_title(title, loc="left", fontsize=11, y=1.0, wrap=True, **LITERAL)
    return simplify_axes(axes, 6)


def simplify_axes(axes: Axes, n_ticks: int) -> Axes:
    """Hide the top and right spines, and label about `n_ticks` ticks with their whole values."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_FullValueFormatter())
    axes.locator_params(nbins=n_ticks)
    return axes


def add_legend(axes: Axes, tints: Iterable[Any], names: list[str], **placing: Any) -> None:
    """Add a legend of patches. Names are set afterwards, or matplotlib would drop any that starts with _."""
    handles = [Patch(color=tint) for tint in tints]
    legend = axes.legend(
        handles,
        ["?"] * len(names),
        frameon=False,
        fontsize=9,
        handlelength=1,
        columnspacing=1,
        labelspacing=0.3,
        **placing,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **LITERAL)


def png(figure: Figure) -> bytes:
    """Render a figure in one drawing, where `savefig` would draw it once more to lay it out."""
    buffer, dpi = io.BytesIO(), figure.dpi
    figure.set_dpi(_DPI)
    try:
        FigureCanvasAgg(figure).print_png(buffer, pil_kwargs={"compress_level": 3})
    finally:
        figure.set_dpi(dpi)
    return buffer.getvalue()


def colours(ids: np.ndarray) -> np.ndarray:
    """Return RGBA colours by cluster id, so that they hold across pictures and refits. Noise is grey."""
    return np.where(np.asarray(ids)[..., None] < 0, NOISE, _PALETTE[ids % len(_PALETTE)])


def scale_name(transform: Transform) -> str:
    return "log" if transform.cofactor is None else "asinh"


def set_axis(
    axes: Axes,
    name: str,
    label: str,
    limits: tuple[float, float],
    transform: Transform | None,
    small: bool = False,
) -> None:
    """Make axis "x" or "y" linear in transformed values. `limits` are transformed, and data is not."""
    axis = getattr(axes, f"{name}axis")
    parts = [label, *([f"({scale_name(transform)} scale)"] if transform else [])]
    axis.set_label_text(("\n" if small else " ").join(parts), **LITERAL)
    axes.set(**{f"{name}lim": transform.invert(np.array(limits)) if transform else limits})
    if transform:
        width = {} if transform.cofactor is None else {"linear_width": transform.cofactor}
        getattr(axes, f"set_{name}scale")(scale_name(transform), **width)
        ticks = _round_ticks(transform, *limits, *((2, 4.5) if small else (4, 14)))
        axis.set_ticks(ticks, [f"{tick:z,.12g}" for tick in ticks])
        axis.set_ticks([], minor=True)


def _round_ticks(transform: Transform, low: float, high: float, least: int, most: float) -> list[float]:
    """Choose `least` or more round ticks: powers of ten, their doubles and halves, or else even steps."""
    ends = transform.invert(np.array([low, high]))
    powers = np.outer(10.0 ** (np.floor(np.log10(np.abs(ends).max())) - np.arange(40)), [1, -1]).ravel()
    even = np.asarray(MaxNLocator(6).tick_values(*ends))
    ticks: list[float] = []
    for offered in (np.r_[0, powers], np.r_[0, powers, 5 * powers, 2 * powers], even):
        ticks = []
        for tick in offered[(offered >= ends[0]) & (offered <= ends[1])]:
            if (np.abs(transform.apply(np.array(ticks)) - transform.apply(tick)) > (high - low) / most).all():
                ticks.append(float(tick))
        if len(ticks) >= least:
            break
    return sorted(ticks)


def name_points(axes: Axes, points: np.ndarray, ids: np.ndarray, captions: list[str]) -> None:
    """Write each cluster's caption at its point, or on a short line beside it where another is in the way."""
    low, high = axes.transScale.transform(np.array([axes.get_xlim(), axes.get_ylim()]).T)
    size = 72 * 0.85 * np.array(axes.figure.bbox.size) / axes.figure.dpi
    turns = np.arange(60)
    spiral = 9 * turns[:, None] ** 0.5 * np.c_[np.sin(2.4 * turns), np.cos(2.4 * turns)]
    taken, reaches = np.empty((0, 2)), np.empty((0, 2))
    for point, name, colour in zip(points, captions, colours(ids), strict=True):
        overhang = np.array([max(0, 2.4 * text_width(name) - 7.5), 0])
        spots = (axes.transScale.transform(point) - low) / (high - low) * size + spiral
        free = (np.abs(spots[:, None] - taken) > 15 + overhang + reaches).any(axis=2).all(axis=1)
        choice = int((free & ((spots > overhang) & (spots < size - overhang)).all(axis=1)).argmax())
        taken, reaches = np.vstack([taken, spots[choice]]), np.vstack([reaches, overhang])
        x, y = axes.transScale.inverted().transform(low + spots[choice] / size * (high - low))
        if choice:
            axes.plot(
                [point[0], x], [point[1], y], color=INK, lw=0.6, marker=".", markevery=[0], in_layout=False
            )
        box = {"boxstyle": "round,pad=0.2", "fc": "white", "ec": colour, "lw": 1.3}
        axes.text(
            x, y, name, ha="center", va="center", size=8, bbox=box, zorder=5, in_layout=False, **LITERAL
        )


def axis_limits(
    values: np.ndarray, weights: np.ndarray, centres: np.ndarray, spreads: np.ndarray, shares: np.ndarray
) -> tuple[float, float]:
    """Return limits that hold the bulk of the rows, or else of the clusters, and the centres near it."""
    if not len(values):
        values, weights = np.r_[centres - 3 * spreads, centres + 3 * spreads], np.r_[shares, shares]
    low, high = np.quantile(values, [0.02, 0.98], weights=weights, method="inverted_cdf")
    span = high - low or np.ptp(values) or max(1.0, abs(low) * 1e-6)
    near = centres[(centres > low - span) & (centres < high + span)]
    ends = np.r_[max(values.min(), low - span / 2), min(values.max(), high + span / 2), near]
    return float(ends.min() - span / 20), float(ends.max() + span / 20)
