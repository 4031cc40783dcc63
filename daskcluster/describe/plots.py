"""The table of pictures. Importing it imports matplotlib."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from daskcluster.describe.diagnostics import (
    draw_convergence,
    draw_criterion,
    draw_dendrogram,
    draw_merges,
    draw_resolutions,
    history_shows_change,
)
from daskcluster.describe.histograms import draw_density
from daskcluster.describe.profiles import draw_categories, draw_profiles, draw_uncertainty
from daskcluster.describe.scatter import draw_clusters, draw_pairs
from daskcluster.describe.subject import CERTAIN, Subject
from daskcluster.errors import DaskclusterError
from daskcluster.model.automatic import AutoModel
from daskcluster.model.partitions import TreeModel

# A tree of more components is a solid block.
_MOST_JOINED = 100


class PlotKind(NamedTuple):
    draw: Callable[[Subject], Axes]
    needs: str
    applies: Callable[[Subject], bool]
    informative: Callable[[Subject], bool] = lambda subject: (
        True
    )  #: whether it is worth a place in the report
    technical: bool = False  #: whether the report shows it among the diagnostics of the fit


KINDS = {
    "density": PlotKind(
        draw_density,
        "a mixture with one column of numbers",
        lambda subject: subject.mixture is not None and len(subject.schema.numeric) == 1,
    ),
    "clusters": PlotKind(
        draw_clusters,
        "clusters with coordinates, in a numeric column or in several categorical ones",
        lambda subject: (
            subject.is_wide
            or (subject.has_coordinates and bool(subject.schema.numeric or subject.schema.levels[1:]))
        ),
    ),
    "profiles": PlotKind(
        draw_profiles,
        "clusters with coordinates, in several columns or in a categorical one",
        lambda subject: subject.has_coordinates and bool(subject.schema.numeric[1:] or subject.schema.levels),
        lambda subject: len(subject.clusters) > 1 and not subject.is_wide,
    ),
    "pairs": PlotKind(
        draw_pairs,
        "clusters with coordinates, in two numeric columns or more",
        lambda subject: subject.has_coordinates and len(subject.schema.numeric) > 1,
        lambda subject: len(subject.schema.numeric) > 2 and len(subject.clusters) > 1 and not subject.is_wide,
    ),
    "categories": PlotKind(
        draw_categories,
        "a categorical column",
        lambda subject: subject.has_coordinates and bool(subject.schema.levels),
    ),
    "uncertainty": PlotKind(
        draw_uncertainty,
        "a mixture",
        lambda subject: subject.has_coordinates and subject.mixture is not None,
        lambda subject: subject.weights @ (subject.certainties < CERTAIN) > 0.01 * subject.weights.sum(),
    ),
    "resolutions": PlotKind(
        draw_resolutions,
        'method="auto" and two resolutions or more',
        lambda subject: (
            subject.has_coordinates
            and isinstance(subject.model, AutoModel)
            and len(subject.model.resolutions["k"]) > 1
        ),
    ),
    "merges": PlotKind(
        draw_merges,
        'method="auto" and two components or more',
        lambda subject: (
            subject.has_coordinates and isinstance(subject.model, AutoModel) and len(subject.model.merges) > 0
        ),
        lambda subject: len(subject.clusters) < len(subject.owners) <= _MOST_JOINED,
        technical=True,
    ),
    "dendrogram": PlotKind(
        draw_dendrogram,
        'method="linkage" and two rows or more',
        lambda subject: isinstance(subject.model, TreeModel) and len(subject.model.tree) > 0,
        technical=True,
    ),
    "criterion": PlotKind(
        draw_criterion,
        "a sweep, such as k=range(1, 9)",
        lambda subject: len(subject.table("sweep")) > 1,
        technical=True,
    ),
    "convergence": PlotKind(
        draw_convergence,
        "a history of iterations",
        lambda subject: len(subject.table("history")) > 0,
        history_shows_change,
        technical=True,
    ),
}


def kinds_of(subject: Subject) -> list[str]:
    return [name for name, kind in KINDS.items() if kind.applies(subject)]


def check_kind(subject: Subject, kind: str, columns: Any) -> None:
    without_columns = ["uncertainty", "resolutions", *(name for name in KINDS if KINDS[name].technical)]
    if columns is not None and kind in without_columns:
        raise DaskclusterError(f"The plot {kind!r} shows no columns. Leave `columns` out.")
    subject = _in_columns(subject, columns)
    offered = kinds_of(subject)
    if isinstance(kind, str) and kind in offered:
        return
    if not isinstance(kind, str):
        cause = f"The first argument is the kind of plot, not a {type(kind).__name__}"
    elif kind in KINDS:
        cause = f"The plot {kind!r} needs {KINDS[kind].needs}"
    else:
        cause = f"There is no plot {kind!r}"
    remedy = "This model has" if columns is None else "In these columns, the model has"
    remedy += f" {', '.join(map(repr, offered)) or 'no plots'}."
    if "components" not in subject.model.tables:
        remedy += " It was loaded without its tables; load its whole folder."
    raise DaskclusterError(f"{cause}. {remedy}")


def plot(subject: Subject, kind: str, columns: Any = None) -> Figure:
    """Draw what `check_kind` accepts."""
    return cast(Figure, KINDS[kind].draw(_in_columns(subject, columns)).figure)


def _in_columns(subject: Subject, columns: Any) -> Subject:
    return subject if columns is None else subject.select(subject.schema.find(columns))
