"""The summary table, and every table as text for HTML."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from daskcluster.describe.clusters import highest
from daskcluster.describe.descriptions import descriptions
from daskcluster.describe.subject import Subject
from daskcluster.features.roles import Role, listed_roles
from daskcluster.model.base import Model
from daskcluster.model.schema import Schema, split_element
from daskcluster.wording import commonest, number, percent, with_name

_MOST_ROWS, _COLUMNS_IN_VIEW = 100, 5
# The row of a wide cluster is one short line.
_MOST_WIDE_ROWS = 1000
# A longer vector's elements are not named one by one.
_MOST_ELEMENTS = 8
_NAME_WIDTH = 60
_SCORE_WORDS = {
    "aic": "AIC",
    "bic": "BIC",
    "icl": "ICL",
    "calinski_harabasz": "Calinski–Harabasz",
    "davies_bouldin": "Davies–Bouldin",
    "k": "K",
    "log_likelihood": "log-likelihood",
    "n_iter": "iterations",
    "n_parameters": "parameters",
}


@dataclass(frozen=True)
class HtmlTable:
    """A table for an HTML page. A cell is plain text, or a pair of a value and a quieter remark."""

    title: str
    note: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str | tuple[str, str]]]
    marked: int | None = None  #: the row to stress
    prose: Sequence[int] = ()  #: the columns that hold words
    named: bool = False  #: whether the first column has names beside the clusters' ids


def summary(subject: Subject) -> pd.DataFrame:
    """Return a frame with a row for each cluster."""
    return grouped(summary_columns(subject), subject.clusters.ids)


def summary_columns(subject: Subject) -> dict[str, tuple[list[str], np.ndarray]]:
    """Return the names and the values of each group of the summary's columns."""
    clusters, schema = subject.clusters, subject.schema
    groups = {
        **name_group(subject.model),
        "size": ([""], clusters.sizes),
        "weight": ([""], clusters.weights),
        "rows": ([""], clusters.counts),
    }
    if _is_described(subject):
        groups["set_apart_by"] = [""], np.array(descriptions(subject), object)
    if "terms" in subject.table("components"):
        groups["terms"] = [""], np.fromiter(subject.terms, object)
    if subject.has_coordinates:
        groups |= {
            "centre": (list(schema.numeric), clusters.input_centres),
            "spread": (list(schema.numeric), clusters.input_spreads),
            "shares": (schema.level_names, clusters.shares[:-1]),
        }
    if "medoid_index" in (components := subject.table("components")):
        groups["medoid_index"] = [""], components["medoid_index"].to_numpy()
    return groups


def name_group(model: Model) -> dict[str, tuple[list[str], np.ndarray]]:
    """Return the column `name` for `grouped`, or nothing if no cluster has a name."""
    names = model.cluster_names
    return {"name": ([""], np.array(list(map(names.get, model.cluster_ids)), object))} if names else {}


def _is_described(subject: Subject) -> bool:
    return subject.has_coordinates or subject.is_wide or any(subject.terms)


def grouped(groups: Mapping[str, tuple[list[str], np.ndarray]], ids: np.ndarray) -> pd.DataFrame:
    """Return a frame with two levels of columns, so that no input column's name can clash."""
    index = pd.Index(ids, name="cluster")
    frames = {group: pd.DataFrame(values, index, names) for group, (names, values) in groups.items() if names}
    return pd.concat(frames, axis=1)


def column_names(schema: Schema) -> list[str]:
    """Return the columns' names, with one such as "embedding (384 values)" for the elements of a vector."""
    if sparse := schema.sparse:
        return [f"{sparse.vector or 'sparse rows'} ({sparse.width:,} values)"]
    vectors = [element and element[0] for element in map(split_element, schema.columns)]
    sizes = Counter(filter(None, vectors))
    whole = {name: f"{name} ({size:,} values)" for name, size in sizes.items() if size > _MOST_ELEMENTS}
    names = (whole.get(vector or "", name) for vector, name in zip(vectors, schema.columns, strict=True))
    return list(dict.fromkeys(names))


def in_words(name: str) -> str:
    """Return the readable name of a score, or of a column in one of the model's tables."""
    return _SCORE_WORDS.get(name, name.replace("_", " "))


def cluster_table(subject: Subject, most_rows: int | None = None, most_columns: int = 100) -> HtmlTable:
    clusters, schema, names = subject.clusters, subject.schema, subject.schema.columns
    shown = clusters.largest(most_rows or (_MOST_WIDE_ROWS if subject.is_wide else _MOST_ROWS))
    headings = ["cluster", "rows", "share"]
    rows: list[list[Any]] = [
        [caption, f"{clusters.counts[k]:,.0f}", percent(clusters.row_weights[k])]
        for k, caption in zip(shown, subject.captions(clusters.ids[shown], _NAME_WIDTH), strict=True)
    ]
    notes = [f"The {len(shown)} largest of {len(clusters):,} clusters."] if len(shown) < len(clusters) else []
    if not subject.counted:
        notes.append("Rows and shares are estimates.")
    named = bool(subject.names)
    if not _is_described(subject):
        return HtmlTable("Clusters", " ".join(notes), headings, rows, named=named)
    headings, described = [*headings, "set apart by"], descriptions(subject)
    rows = [[*row, described[k]] for k, row in zip(shown, rows, strict=True)]
    if subject.is_wide or not subject.has_coordinates:
        return HtmlTable("Clusters", " ".join(notes), headings, rows, prose=[3], named=named)
    columns, steps = highest(clusters.associations, most_columns), clusters.resolutions

    def cell(k: int, j: int) -> str | tuple[str, str]:
        if j in clusters.spans:
            return commonest(schema.levels[j - len(steps)].labels, clusters.shares_in(j)[k])
        centre, spread = clusters.input_centres[k, j], clusters.input_spreads[k, j]
        return number(centre, steps[j]), f"± {number(spread, steps[j])}"

    for k, row in zip(shown, rows, strict=True):
        row += [cell(k, j) for j in columns]
    if schema.numeric:
        centre = "medoid" if "medoid_index" in subject.table("components") else "fitted centre"
        notes.append(
            f"A numeric column shows the {centre} ± the fitted standard deviation, in the input's units. "
            "These are the model's parameters, and may differ from the figures of the cluster's rows."
        )
    if schema.transforms:
        notes.append("Those of a transformed column are transformed back.")
    if schema.levels:
        notes.append(f"A categorical column shows the largest {clusters.shares_title}.")
    if len(columns) < len(names):
        notes.append(f"The {len(columns)} of {len(names):,} columns that differ most between clusters.")
    if len(columns) > _COLUMNS_IN_VIEW:
        notes.append(f"Scroll sideways for all {len(columns)}.")
    headings += [names[j] for j in columns]
    return HtmlTable("Clusters", " ".join(notes), headings, rows, prose=[3], named=named)


def sweep_table(subject: Subject) -> HtmlTable:
    sweep = subject.table("sweep")
    chosen = int(sweep["best"].to_numpy().argmax())
    first = max(0, min(chosen - _MOST_ROWS // 2, len(sweep) - _MOST_ROWS))
    shown = sweep.iloc[first : first + _MOST_ROWS].drop(columns="best")
    criterion = in_words(subject.model.scores["criterion"])
    note = f"The marked one was chosen by {criterion}." if len(sweep) > 1 else ""
    if len(shown) < len(sweep):
        note += f" The {len(shown)} around it are shown, of {len(sweep):,} in sweep.parquet."
    return _plain_table("Candidates" if len(sweep) > 1 else "Scores", note, shown, chosen - first)


def drift_table(subject: Subject) -> HtmlTable:
    drift = subject.table("drift").drop(columns="centre_change")
    shown = drift.iloc[np.sort(np.argsort(drift["status"].to_numpy() == "kept", kind="stable")[:_MOST_ROWS])]
    shares = {name: shown[name].map(percent) for name in ("weight", "previous_weight")}
    shares["weight_change"] = shown["weight_change"].map("{:+z.1%}".format)
    note = "A shift is in the cluster's previous standard deviations."
    if len(shown) < len(drift):
        note += f" {len(shown)} of the {len(drift):,} clusters in drift.parquet, changed ones first."
    names = subject.model.given_names
    captions = [with_name(cluster, names.get(cluster), _NAME_WIDTH) for cluster in shown["cluster"]]
    table = _plain_table("Drift since the previous model", note, shown.assign(cluster=captions, **shares))
    return replace(table, named=bool(names))


def _plain_table(title: str, note: str, frame: pd.DataFrame, marked: int | None = None) -> HtmlTable:
    rows = [list(map(cell_text, row.values())) for row in frame.to_dict("records")]
    return HtmlTable(title, note, list(map(in_words, frame.columns)), rows, marked)


def cell_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return number(value) if isinstance(value, float) else str(value)


def stored_roles(model: Model) -> dict[str, Role]:
    """Return the role of each column of a model's input. Models before version 0.3 stored none."""
    left_out = model.left_out or {}
    roles = model.provenance.roles.items()
    return {name: Role(item["role"], item["reason"], left_out.get(name)) for name, item in roles}


def role_rows(roles: Mapping[str, Role]) -> list[dict[str, str]]:
    """Return the rows of the table that gives each column's role and its reason."""
    return [
        {"column": names, "role": role.kind, "used": "no" if role.left_out else "yes", "reason": role.reason}
        for names, role in listed_roles(roles)
    ]
