"""A grouped model as HTML: a summary for notebooks, and the report that compares the groups."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from daskcluster.describe import page
from daskcluster.describe.clusters import highest
from daskcluster.describe.group_likeness import Likeness
from daskcluster.describe.pictures import image_of, logged
from daskcluster.describe.subject import Subject
from daskcluster.describe.tables import HtmlTable, cell_text, in_words
from daskcluster.errors import DaskclusterError
from daskcluster.methods.registry import METHODS
from daskcluster.model.groups import AnyModel, GroupedModel, Key
from daskcluster.model.keys import key_text
from daskcluster.store.location import Location
from daskcluster.wording import abridge, commonest, count, number, percent, shorten, with_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The most groups in a table of the report, and in a notebook's.
_MOST_LISTED, _MOST_IN_NOTEBOOK = 200, 20
# The clusters of so many groups are set side by side, of which at most the second number are unusual ones.
_MOST_COMPARED, _MOST_UNUSUAL = 24, 8
_MOST_CLUSTERS, _MOST_COLUMNS, _MOST_CATEGORIES = 20, 12, 4
_MOST_REMARKS, _MOST_TOLD = 50, 3
_KEY_WIDTH = 60
# A sum over a group's rows says little beside that of a larger group.
_SUMS = ("log_likelihood", "inertia", "bic")


def write_any_report(model: AnyModel, folder: Location) -> None:
    """Write the report of either kind of model into its folder."""
    if isinstance(model, GroupedModel):
        page.write_page(partial(report_html, model), folder)
    else:
        page.write_report(Subject(model), folder)


def summary_html(model: GroupedModel) -> str:
    """Return an HTML fragment with no pictures, for which no member is opened."""
    table = _groups_table(model, _MOST_IN_NOTEBOOK, None)
    return page.TEMPLATES.get_template("summary.html").render(_overview(model), clusters=table)


def report_html(model: GroupedModel) -> str:
    """Return the report as one page, whose size does not grow with the number of groups."""
    compared = Likeness(model)
    images = logged([image_of(kind, False, draw) for kind, draw in _pictures(model, compared).items()])
    return page.TEMPLATES.get_template("groups.html").render(
        _overview(model),
        findings=_findings(model, compared),
        pictures=[image for image in images if image.kind != "clusters"],
        wide_pictures=[image for image in images if image.kind == "clusters"],
        unusual=_unusual_table(compared),
        groups=_groups_table(model, _MOST_LISTED, compared),
        skipped=_skipped_table(model),
        clusters=_cluster_table(model, compared),
        warned=_warning_table(compared),
        **page.provenance_of(model),
    )


def plot(model: GroupedModel, kind: str) -> Figure:
    """Return one of the report's pictures."""
    if kind not in (pictures := _pictures(model, Likeness(model))):
        raise DaskclusterError(
            f"These groups have no {kind!r} plot. They have {', '.join(pictures)}, and models[key].plot "
            "draws one group's own."
        )
    return pictures[kind]()


def _pictures(model: GroupedModel, compared: Likeness) -> dict[str, Callable[[], Figure]]:
    # matplotlib is slow to import.
    from daskcluster.describe import group_plots

    pictures = {"groups": partial(group_plots.sizes, model)}
    if compared.is_comparable:
        pictures["likeness"] = partial(group_plots.likeness, compared)
    if _has_columns(model, compared):
        pictures["clusters"] = partial(group_plots.clusters, model, compared, _compared_keys(compared))
    return dict(pictures)


def _has_columns(model: GroupedModel, compared: Likeness) -> bool:
    """Return whether the groups have numeric columns that mean something one by one."""
    return bool(compared.columns) and not (model.schema.embedding or model.schema.sparse)


def _compared_keys(compared: Likeness) -> list[Key]:
    """Return the keys of the largest and the most unusual groups, from the largest."""
    by_size = np.argsort(-compared.sizes, kind="stable").tolist()
    chosen = set(
        islice(dict.fromkeys([*compared.unusual[:_MOST_UNUSUAL].tolist(), *by_size]), _MOST_COMPARED)
    )
    return [compared.keys[place] for place in by_size if place in chosen]


def _text(key: Key) -> str:
    return key_text(key, _KEY_WIDTH)


def _overview(model: GroupedModel) -> dict[str, Any]:
    title = f"{METHODS[model.method].title}, for {count(len(model.members), 'group')} by {abridge(model.by)}"
    facts = f"{count(model.provenance.n_rows, 'row')} in their fits"
    if skipped := len(model.keys) - len(model.members):
        facts += f". No model for {count(skipped, 'further group')}"
    return {"title": title, "facts": facts, "warnings": model.warnings}


def _findings(model: GroupedModel, compared: Likeness) -> list[str]:
    ks, sizes, keys = np.array([k for k in model.groups["k"] if k]), compared.sizes, compared.keys
    if len(keys) == 1:
        found = [
            f"One group has a model, with {count(int(sizes[0]), 'row')} in {count(int(ks[0]), 'cluster')}."
        ]
    else:
        rows = f"{sizes.min():,.0f}" + f" to {sizes.max():,.0f}" * bool(np.ptp(sizes))
        usual = f" to {ks.max()} clusters, most often {np.bincount(ks).argmax()}"
        clusters = f"{ks.min()}{usual}" if np.ptp(ks) else f"{count(int(ks[0]), 'cluster')} each"
        found = [f"{len(keys):,} groups have a model. They have {rows} rows, and {clusters}."]
    if skipped := len(model.keys) - len(keys):
        n_rows = int(sum(model.groups["rows"]) - sizes.sum())
        found.append(f"No model was fitted for {count(skipped, 'group')}, with {count(n_rows, 'row')}.")
    if not compared.is_comparable:
        return found
    pairs = (f"“{_text(keys[a])}” and “{_text(keys[b])}”" for a, b in compared.closest_pairs(_MOST_TOLD))
    if len(keys) <= _MOST_LISTED:
        found.append(f"Most alike are {'; '.join(pairs)}.")
    if not len(unusual := compared.unusual):
        return [*found, "No group stands far from the others."]
    named = ", ".join(f"“{_text(keys[place])}”" for place in unusual[:_MOST_TOLD])
    more = f" and {len(unusual) - _MOST_TOLD:,} more" if len(unusual) > _MOST_TOLD else ""
    return [*found, f"Unlike the others {'is' if len(unusual) == 1 else 'are'} {named}{more}."]


def _part_of(shown: int, total: int, which: str, where: str = "`groups_` and model.json have all.") -> str:
    return f"The {shown:,} {which} of {total:,} groups. {where} " if shown < total else ""


def _groups_table(model: GroupedModel, most: int, compared: Likeness | None) -> HtmlTable:
    """Return the table of the largest groups. Those without a model are in it unless there is a report."""
    groups = model.groups
    places = [j for j, k in enumerate(groups["k"]) if k or not compared]
    shown = sorted(places, key=lambda j: -groups["rows"][j])[:most]
    scores = [name for name in groups if name not in ("key", "rows", "k", "reason")]
    headings = [", ".join(model.by), "rows", "K"]
    sums = _SUMS if compared else ()
    headings += [in_words(name) + " a row" * (name in sums) for name in scores]

    def score(name: str, j: int) -> str:
        if (value := groups[name][j]) is None:
            return "–"
        return cell_text(value / model.outline(model.keys[j])["total_weight"] if name in sums else value)

    rows = [
        [_text(model.keys[j]), f"{groups['rows'][j]:,}", str(groups["k"][j] or "–")]
        + [score(name, j) for name in scores]
        for j in shown
    ]
    note = _part_of(len(shown), len(places), "largest")
    if compared and compared.is_comparable:
        nearest = dict(zip(compared.keys, compared.neighbours[0][:, 0].tolist(), strict=True))
        headings.append("most like")
        rows = [
            [*row, _text(compared.keys[nearest[model.keys[j]]])] for j, row in zip(shown, rows, strict=True)
        ]
    return HtmlTable("Groups", note, headings, rows, named=True)


def _skipped_table(model: GroupedModel) -> HtmlTable:
    groups = model.groups
    places = sorted((j for j, k in enumerate(groups["k"]) if not k), key=lambda j: -groups["rows"][j])
    rows = [
        [_text(model.keys[j]), f"{groups['rows'][j]:,}", shorten(groups["reason"][j] or "", 400)]
        for j in places[:_MOST_REMARKS]
    ]
    note = _part_of(len(rows), len(places), "largest") + "Their rows get the label -1."
    return HtmlTable(
        "Groups without a model", note, [", ".join(model.by), "rows", "reason"], rows, None, [2], True
    )


def _unusual_table(compared: Likeness) -> HtmlTable:
    rows = [
        [
            _text(compared.keys[place]),
            f"{compared.sizes[place]:,.0f}",
            "; ".join(compared.traits(place)) or "how its clusters lie, more than any one column",
        ]
        for place in compared.unusual[:_MOST_REMARKS]
    ]
    note = _part_of(len(rows), len(compared.unusual), "most unusual", "") + (
        "A group is unusual if its nearest groups are twice as far from it as is typical. A typical figure "
        "is the median over the groups."
    )
    return HtmlTable("Unusual groups", note, ["group", "rows", "set apart by"], rows, None, [2], True)


def _warning_table(compared: Likeness) -> HtmlTable:
    rows = [[_text(key), warning] for key, warning in islice(compared.warned.items(), _MOST_REMARKS)]
    note = _part_of(len(rows), len(compared.warned), "first", "") + "Each group's first warning is shown."
    title = f"Warnings of {count(len(compared.warned), 'group')}"
    return HtmlTable(title, note, ["group", "warning"], rows, None, [1], True)


def _cluster_table(model: GroupedModel, compared: Likeness) -> HtmlTable:
    keys = _compared_keys(compared)
    columns = compared.varied_columns(_MOST_COLUMNS) if _has_columns(model, compared) else []
    categories = list(dict.fromkeys(name for name, _ in compared.levels))[:_MOST_CATEGORIES]
    steps = dict(zip(compared.columns, compared.typical_spread / 4, strict=False))
    rows, cut = [], False
    for key in keys:
        outline = model.outline(key)
        sizes = np.array(outline["rows"], float)
        cut |= len(sizes) > _MOST_CLUSTERS
        for order, k in enumerate(highest(sizes, _MOST_CLUSTERS)):
            cluster = with_name(outline["cluster"][k], outline["name"][k])
            row: list[Any] = ["" if order else _text(key), cluster, f"{sizes[k]:,.0f}"]
            row += [percent(sizes[k] / sizes.sum()), *(_centre(outline, k, n, steps[n]) for n in columns)]
            rows.append([*row, *(_shares(outline, k, name) for name in categories)])
    notes = [
        _part_of(len(keys), len(compared.keys), "largest or most unusual", "`summary()` has all."),
        "Ids are each group's own, so equal ids in two groups are unrelated.",
        "A numeric column shows the centre ± the standard deviation, in the input's units." * bool(columns),
        f"The {len(columns)} columns that differ most between groups." * (len(columns) == _MOST_COLUMNS),
        f"A group's {_MOST_CLUSTERS} largest clusters are shown." * cut,
    ]
    headings = [", ".join(model.by), "cluster", "rows", "share", *columns, *categories]
    return HtmlTable("The clusters side by side", " ".join(filter(None, notes)), headings, rows, named=True)


def _centre(outline: dict[str, Any], k: int, name: str, step: float) -> str | tuple[str, str]:
    if name not in outline["columns"]:
        return "–"
    place = outline["columns"].index(name)
    centre, variance = np.array([outline["centre"][k][place], outline["variance"][k][place]], float)
    return number(centre, step), f"± {number(np.sqrt(variance), step)}"


def _shares(outline: dict[str, Any], k: int, name: str) -> str:
    levels: dict[str, Sequence[str]] = outline["levels"]
    if name not in levels or not outline["shares"]:
        return "–"
    start = sum(map(len, islice(levels.values(), list(levels).index(name))))
    return commonest(levels[name], np.array(outline["shares"][k][start : start + len(levels[name])], float))
