"""Names, numbers, levels and transforms in words, for messages, pages, pictures and the terminal alike."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

_MOST_LEVELS, _LEVEL_WIDTH, _NAMES_SHOWN = 3, 40, 20


def text_width(text: str) -> int:
    """Return the places that a text takes, of which an East Asian character takes two."""
    return len(text) + sum(unicodedata.east_asian_width(sign) in "WF" for sign in text)


def shorten(name: str, width: int = 28) -> str:
    """Shorten a name in its middle, as generated names often differ only in their last characters."""
    name = "".join(sign if sign.isprintable() else " " for sign in name.removesuffix("\u200e"))
    wide = text_width(name) - len(name)
    width = round(width / (1 + wide / max(1, len(name))))
    return name if len(name) <= width else f"{name[: width // 2]}…{name[1 - width // 2 :]}"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def number(value: float, resolution: float = 0.0) -> str:
    """Write four significant digits, or the decimals that give `resolution` two so that a column lines up."""
    if not math.isfinite(value):
        return "–"
    reference, digits = (resolution, 2) if resolution > 0 else (abs(value), 4)
    if reference == 0:
        return "0"
    if 1e-5 <= reference < 1e13:
        return f"{value:z,.{max(0, digits - 1 - math.floor(math.log10(reference)))}f}"
    return f"{value:.4g}"


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def whole_percent(share: float) -> str:
    """Write a share without decimals. A few rows are not rounded to none, nor nearly all to all."""
    return "<1%" if 5e-4 <= share <= 5e-3 else ">99%" if 5e-4 <= 1 - share <= 5e-3 else f"{share:.0%}"


def left_to_right(name: str) -> str:
    """Add a direction mark after a right-to-left name, so that the figure after it is not reversed."""
    return name + "\u200e" * any(unicodedata.bidirectional(sign) in ("R", "AL") for sign in name)


def level_text(label: Any) -> str:
    return left_to_right(shorten(str(label), _LEVEL_WIDTH)) if str(label).strip() else f'"{label}"'


def with_name(cluster: int, name: str | None, width: int = _LEVEL_WIDTH) -> str:
    """Write a cluster's id, and any name after it in a short and printable form, such as "3 families"."""
    return f"{cluster} {left_to_right(shorten(name, width))}" if name else str(cluster)


def commonest(labels: Sequence[Any], shares: Sequence[float] | np.ndarray) -> str:
    """Write a cluster's largest shares in one column, such as "EV 61%, MQ 20%, UA 8%"."""
    first, *rest = np.argsort(-np.asarray(shares), kind="stable")[:_MOST_LEVELS]
    shown = [first, *(code for code in rest if shares[code] > 5e-3)]
    return ", ".join(f"{level_text(labels[code])} {whole_percent(shares[code])}" for code in shown)


def transformed(name: str, transform: Any) -> str:
    """Write a column under its transform, if it has one, such as "log(mass)" or "asinh(delay / 5)"."""
    if transform is None:
        return name
    return f"log({name})" if transform == "log" else f"asinh({name} / {transform[1]:g})"


def row_counts(n_rows: int, n_incomplete: int | None, n_dropped: int) -> str:
    """Write how many rows were used and dropped. `n_incomplete` is None unless gaps were kept."""
    kept = f" ({n_incomplete:,} with gaps)" if n_incomplete else ""
    return f"{n_rows:,} used{kept}, {n_dropped:,} dropped for missing values"


def abridge(names: Iterable[str]) -> str:
    """Join names for a message, cutting a long list short."""
    names = list(names)
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")
