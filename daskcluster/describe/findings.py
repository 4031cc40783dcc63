"""The top of the report, in plain words: what was found, and a card for each cluster."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskcluster.describe.clusters import PALETTE, Clusters
from daskcluster.describe.descriptions import listed, phrases
from daskcluster.describe.figures import COLUMNS
from daskcluster.describe.rules import DRAWN
from daskcluster.describe.subject import CERTAIN, Subject
from daskcluster.describe.words import LEAST_ROWS
from daskcluster.methods.separation import WEAK
from daskcluster.wording import abridge, count, percent, whole_percent

# Wide rows have fewer cards, as a list of all their clusters follows.
_MOST_CARDS, _MOST_WIDE_CARDS = 60, 24
_LEADING_TERMS = 3
# Hennig's (2007) bounds for a cluster that is stable, and for one that has dissolved.
_STABLE, _DISSOLVED = 0.75, 0.5
_HIGHLY_STABLE = 0.85
# From this share of uncertain rows, a border is blurred.
_BLURRED = 0.1
_LOW_WHEN_WIDE = ", but in so many columns even distinct clusters have a low one"


class CardRule(NamedTuple):
    """A cluster's rule and its figures in words. All are empty where no short rule fits."""

    text: str = ""
    precision: str = ""
    recall: str = ""


class Card(NamedTuple):
    cluster: int
    name: str | None
    colour: str
    size: str
    share: str
    terms: tuple[str, str]  #: the leading ones, and the others
    traits: list[str]
    rule: CardRule | None  #: None if the model has no rules to show
    verdict: str  #: on its stability, if that was measured
    doubtful: bool
    evidence: list[str]


def findings(subject: Subject) -> list[str]:
    """Return sentences on the clusters as a whole."""
    table, k, origin = _evidence_table(subject), len(subject.clusters), subject.model.provenance
    rows, noise = count(origin.n_rows, "row"), subject.model.noise_weight
    # In an early release's stream, the clusters hold more than the rows that the provenance counts.
    if not noise and not np.isclose(subject.clusters.sizes.sum(), origin.total_weight, rtol=1e-3):
        rows = "rows"
    if k == 1 and not noise:
        return [f"All {rows} are in one cluster."]
    shares, about = subject.clusters.row_weights, "" if subject.counted else "about "
    found = [f"The {rows} fall into {count(k, 'cluster')}."]
    by_weight = "" if origin.total_weight == origin.n_rows else ", by weight"
    if k > 1:
        whole = "their weight" if by_weight else "them"
        largest, smallest = percent(shares.max()), percent(shares.min())
        found.append(f"The largest holds {about}{largest} of {whole}, and the smallest {about}{smallest}.")
    if noise:
        rest = percent(max(0, round(1 - shares.sum(), 12)))
        found.append(f"Noise, which belongs to none, takes {about}{rest} of the rows{by_weight}.")
    if updates := origin.updates:
        found.append(
            f"The model has been updated {count(updates['count'], 'time')} since its fit, last with "
            f"{count(updates['last_rows'], 'row')}."
        )
        if origin.total_weight < 0.999 * updates["given_weight"] * origin.weight_scale:
            found.append("Earlier rows have been partly forgotten, so they weigh less than later ones.")
    found += _sentences_on_separation(subject, table)
    if "uncertain" in table and k > 1 and table["rows"].sum():
        share = (table["uncertain"] * table["rows"]).sum() / table["rows"].sum()
        # A model may be sure of every row and still have cut one cloud into slices.
        if share >= _BLURRED:
            doubtful = whole_percent(share)
            found.append(
                f"The borders are blurred: {doubtful} of the rows could well belong to another cluster."
            )
    if "jaccard" in table:
        found.append(_sentence_on_stability(table))
    elif k > 1:
        found.append("Whether the clusters come back in other samples of the rows was not measured.")
    return found


def cards(subject: Subject) -> list[Card]:
    """Return a card for each of the largest clusters."""
    table, shown, made = _evidence_table(subject), subject.clusters.largest(_most_cards(subject)), []
    ruled = _shows_rules(subject)
    for k, described in zip(shown, phrases(subject, shown), strict=True):
        row, evidence = table.iloc[k].dropna(), []
        if "jaccard" in row:
            evidence.append(f"match {row['jaccard']:.2f}")
        if "uncertain" in row and len(table) > 1:
            evidence.append(f"{whole_percent(row['uncertain'])} uncertain")
        if "silhouette" in row:
            evidence.append(f"silhouette {row['silhouette']:z.2f}")
        made.append(
            Card(
                cluster=(cluster := subject.clusters.ids[k]),
                name=subject.names.get(cluster),
                colour=PALETTE[cluster % len(PALETTE)],
                size=("" if subject.counted else "about ") + count(round(row["rows"]), "row"),
                share=percent(subject.clusters.row_weights[k]),
                terms=(listed(subject.terms[k], _LEADING_TERMS), listed(subject.terms[k][_LEADING_TERMS:])),
                traits=described,
                rule=_card_rule(subject.table("components").iloc[k]) if ruled else None,
                verdict=_stability_verdict(row["jaccard"]) if "jaccard" in row else "",
                doubtful=row.get("jaccard", 1) < _STABLE,
                evidence=evidence,
            )
        )
    return made


def card_legend(subject: Subject) -> str:
    """Return a paragraph on how to read the cards."""
    table, notes = _evidence_table(subject), []
    if len(table) > _most_cards(subject):
        notes.append(f"These are the {_most_cards(subject)} largest of {len(table):,} clusters.")
    if any(subject.terms):
        notes.append(_note_on_terms(subject))
        if subject.model.provenance.updates:
            notes.append("They are those of the fit, or of the last batch that doubled the cluster.")
    if subject.is_wide and len(table) > 1:
        if subject.radii.any():
            notes.append("A spread is the typical distance from a cluster's rows to their mean.")
        notes.append("The nearest clusters are those with the nearest centres.")
    elif subject.has_coordinates and len(table) > 1:
        notes += _notes_on_figures(subject.clusters)
    if _shows_rules(subject):
        notes.append(
            "Of the rows that meet a rule, its precision is the share that is in the cluster. Its recall is "
            "the share of the cluster's rows that meet it."
        )
        if (drawn := subject.table("components").get(DRAWN)) is not None and drawn.any():
            notes.append("Some rules' figures on the rows before an update are estimated from the model.")
    if subject.model.provenance.total_weight != subject.model.provenance.n_rows:
        notes.append("A row counts as often as its weight says.")
    if "uncertain" in table:
        notes.append(
            f"A row is uncertain if it belongs to its cluster with a probability under {CERTAIN:.0%}."
        )
    if "jaccard" in table:
        notes.append(
            "The match is the Jaccard index with the clusters of refits to other samples, and is stable from "
            f"{_STABLE}."
        )
    elif len(table) > 1:
        notes.append("To measure stability, fit with the setting stability: true.")
    if "silhouette" in table:
        notes.append("A silhouette, from a sample, is near 1 far from other clusters and near 0 among them.")
    return " ".join(notes)


def _shows_rules(subject: Subject) -> bool:
    """Return whether the cards have rules. One cluster needs none, and nobody expects any of wide rows."""
    table = subject.table("components")
    return "rule" in table and len(table) > 1 and (not subject.is_wide or table["rule"].notna().any())


def _card_rule(row: pd.Series) -> CardRule:
    if pd.isna(row["rule"]):
        return CardRule()
    shares = ("–" if pd.isna(share) else whole_percent(share) for share in row[["precision", "recall"]])
    return CardRule(row["rule"], *shares)


def _note_on_terms(subject: Subject) -> str:
    """Return a sentence on where the clusters' terms come from."""
    if not (column := subject.model.parameters.get("describe_by")):
        return "A cluster's terms are the columns that mark it most, the strongest first."
    return (
        f"A cluster's terms are the words of the column {column} that are far commoner in its rows than in "
        f"the others, the most telling first. At least {LEAST_ROWS} of its rows have each."
    )


def _most_cards(subject: Subject) -> int:
    return _MOST_WIDE_CARDS if subject.is_wide else _MOST_CARDS


def _evidence_table(subject: Subject) -> pd.DataFrame:
    """Return each cluster's `rows`, and whatever is known of `uncertain`, `jaccard` and `silhouette`."""
    components = subject.table("components").set_index("cluster")
    table = components.filter(["uncertain"]).assign(rows=subject.clusters.counts)
    # One cluster always comes back.
    if len(stability := subject.table("stability")) > 1:
        table = table.combine_first(stability.set_index("cluster"))
    if "silhouette" not in table and (separation := _separation(subject)):
        table["silhouette"] = np.array(separation["silhouettes"], float)
    return table


def _separation(subject: Subject) -> dict[str, Any]:
    """Return what the fit measured. A model that was made from another one has only that one's."""
    surveyed = subject.table("components").columns.isin(COLUMNS).any() or not subject.has_coordinates
    return (subject.model.provenance.separation if surveyed else None) or {}


def _notes_on_figures(clusters: Clusters) -> list[str]:
    figures, notes = clusters.figures, []
    unknown = np.isnan(np.c_[figures.averages, figures.shares][clusters.largest(_MOST_CARDS)])
    if not unknown.all():
        source = "" if figures.n_sampled is None else f", in a sample of {figures.n_sampled:,}"
        notes.append(
            f"A card gives the mean, median or share of the rows that have its label{source}, where they "
            "differ most from all rows. Gaps do not count. A standard deviation follows ±, and IQR is the "
            "interquartile range."
        )
        if clusters.schema.unit:
            notes.append("The figures are those of the rows scaled to length one.")
    if unknown.any():
        notes.append(
            "A fitted centre, spread or share is a parameter of the model, and not a figure of the rows. "
            "model.profile(data) gives those."
        )
    return notes


def _sentences_on_separation(subject: Subject, table: pd.DataFrame) -> list[str]:
    """Say whether the clusters lie apart, in words that agree with the cards' silhouettes."""
    if len(table) == 1:
        return []
    if "silhouette" not in table:
        return ["Whether gaps part the clusters was not measured."]
    measured, found = table.dropna(subset="silhouette"), _separation(subject)
    mean = np.average(measured["silhouette"], weights=measured["rows"] + 1e-300)
    evidence, clouds = f"mean silhouette is {mean:z.2f}", found.get("clouds", [])
    if found.get("apart"):
        shapes = ", which is low only because of their shapes, outliers or the number of columns"
        which = "clusters" if found["n_judged"] == len(table) else "larger clusters"
        return [f"Gaps part the {which}, and the {evidence}{shapes if mean < WEAK else ''}."]
    if found.get("apart") is None:
        low = _LOW_WHEN_WIDE if subject.is_wide else ", so they may well be slices of one cloud"
        return [f"The clusters' {evidence}{low if mean < WEAK else ''}."]
    if len(clouds) == 1 and len(clouds[0]) == found["n_judged"]:
        return [f"The clusters are slices of one cloud: no gap parts them, and their {evidence}."]
    if subject.is_wide:
        return [f"Some clusters touch. The {evidence}{_LOW_WHEN_WIDE if mean < WEAK else ''}."]
    if not clouds:
        return [f"Some clusters touch, and the {evidence}."]
    first, *others = (abridge(map(str, cloud)) for cloud in clouds)
    more = "".join(f", as are {names}" for names in others)
    return [f"Clusters {first} are slices of one cloud{more}: no gap parts them. The {evidence}."]


def _stability_verdict(jaccard: float) -> str:
    words = ("Very unstable", "Unstable", "Stable", "Highly stable")
    return words[np.digitize(jaccard, (_DISSOLVED, _STABLE, _HIGHLY_STABLE))]


def _sentence_on_stability(table: pd.DataFrame) -> str:
    doubted = table.index[table["jaccard"] < _STABLE]
    if not len(doubted):
        which = "All clusters that the sample held" if table["jaccard"].isna().any() else "All clusters"
        return f"{which} are stable: they come back when the fit is repeated on other samples of the rows."
    cause = "other samples of the rows are divided differently"
    if len(doubted) == 1:
        return f"Cluster {doubted[0]} is unstable: {cause}, so do not rely on it."
    which = "The clusters" if len(doubted) == len(table) else f"Clusters {abridge(map(str, doubted))}"
    return f"{which} are unstable: {cause}, so do not rely on them."
