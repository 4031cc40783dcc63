"""What all pictures share. Figures are made without pyplot, so they need no display and no closing."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter

from daskcluster.report.tables import number

#: Text properties for whatever holds a column's name.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
INK = "#333333"
#: The most clusters that a picture names one by one.
MOST_NAMED = 40

_DPI = 120
# Without the greys, which stand for all rows here.
_PALETTE = np.array(
    [colormaps["tab20"](i) for i in (0, 2, 4, 6, 8, 10, 12, 16, 18)]
    + [colormaps["tab20b"](i) for start in (0, 2, 3) for i in range(start, 20, 4)]
    + [colormaps["tab20"](i) for i in (1, 3, 5, 7, 13, 19)]
)


class Picture(Figure):
    """A notebook draws a plain Figure only after pyplot has been set up."""

    def _repr_png_(self) -> bytes:
        return png(self)


class _Plain(Formatter):
    """Whole values, since an offset in the axis's corner is easily missed."""

    step = 0.0

    def set_locs(self, locs: Any) -> None:
        self.step = abs(locs[1] - locs[0]) if len(locs) > 1 else 0.0

    def __call__(self, x: float, pos: int | None = None) -> str:
        text = number(x, self.step)
        return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def new_axes(title: str, height: float = 4.2, width: float = 8.0) -> Axes:
    axes = Picture((width, height), layout="constrained").add_subplot()
    # A given height spares a search of all artists for one.
    axes.set_title(title, loc="left", fontsize=11, y=1.0, **LITERAL)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_Plain())
    axes.locator_params(nbins=6)
    return axes


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_DPI, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def colours(ids: np.ndarray) -> np.ndarray:
    """By id, so that a cluster keeps its colour in every picture and through refits."""
    return _PALETTE[ids % len(_PALETTE)]


def shorten(name: str, width: int = 28) -> str:
    """Keep both ends, as generated names often differ only in their last characters."""
    name = "".join(sign if sign.isprintable() else " " for sign in name)
    return name if len(name) <= width else f"{name[: width // 2]}…{name[1 - width // 2 :]}"


def name_points(axes: Axes, points: np.ndarray, ids: np.ndarray) -> None:
    """Write each id at its point, or on a short line beside it where another is in the way."""
    low, high = np.array([axes.get_xlim(), axes.get_ylim()]).T
    size = 72 * 0.85 * np.array(axes.figure.bbox.size) / axes.figure.dpi
    turns = np.arange(60)
    spiral = 9 * turns[:, None] ** 0.5 * np.c_[np.sin(2.4 * turns), np.cos(2.4 * turns)]
    taken = np.empty((0, 2))
    for point, name, colour in zip(points, ids, colours(ids), strict=True):
        spots = (point - low) / (high - low) * size + spiral
        free = (np.abs(spots[:, None] - taken).max(axis=2) > 15).all(axis=1)
        choice = int((free & ((spots > 0) & (spots < size)).all(axis=1)).argmax())
        taken = np.vstack([taken, spots[choice]])
        x, y = low + spots[choice] / size * (high - low)
        if choice:
            axes.plot(
                [point[0], x], [point[1], y], color=INK, lw=0.6, marker=".", markevery=[0], in_layout=False
            )
        box = {"boxstyle": "round,pad=0.2", "fc": "white", "ec": colour, "lw": 1.3}
        axes.text(x, y, str(name), ha="center", va="center", size=8, bbox=box, zorder=5, in_layout=False)
