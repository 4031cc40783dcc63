"""What an automatic fit chose, and why, in plain words."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from daskcluster.features.roles import CALENDAR, listed_roles
from daskcluster.features.transform_choice import resolve_transforms
from daskcluster.methods.auto.pipeline import WIDE, AutoClustering
from daskcluster.methods.context import FitContext
from daskcluster.methods.mixture.cells import LEAST_ROWS
from daskcluster.model.classes import UNKNOWN
from daskcluster.model.schema import split_element
from daskcluster.wording import abridge, count, transformed

STATED = "You stated it."
NO_CLUSTERS = "The rows form one cluster: no valley in their density parts one group of them from another."
SLICES = "The rows form one cloud, so these clusters are slices of it, with no gaps between them."
_FAMILIES = {
    "full": "Each component has its own spreads and correlations, which suits clusters of any shape.",
    "tied": "One matrix for all components scores better than one for each.",
    "diag": "Correlations within the components would not pay for their parameters.",
    "lowrank": f"With over {WIDE} numeric columns, each component's correlations come from a few factors.",
}
_Row = tuple[str, str, str]


def choices(context: FitContext, clustering: AutoClustering, parameters: Mapping[str, Any]) -> pd.DataFrame:
    """Return a table with a row for each choice, with its `value` and `reason`."""
    describe_model = _embedding if context.schema.embedding else _mixture
    rows = [
        _count(context, clustering),
        *_columns(context, parameters),
        *_classes(context, clustering),
        *_search(clustering),
        *describe_model(context, clustering, parameters),
    ]
    return pd.DataFrame(rows, columns=["choice", "value", "reason"])


def _count(context: FitContext, clustering: AutoClustering) -> _Row:
    k, evidence, ks = clustering.hierarchy.n_clusters, clustering.evidence, context.grid.ks
    if guidance := clustering.guidance:
        n_classes = int((guidance.classes != UNKNOWN).sum())
        reason = f"The known classes make {count(n_classes, 'cluster')}."
        reason += (
            f" The rows show {count(evidence.n_found - n_classes, 'further group')} that no class claims."
        )
    elif evidence.n_found == 1:
        reason = SLICES if k > 1 else NO_CLUSTERS
    elif k == evidence.n_found:
        agreement = clustering.nesting.agreements[clustering.nesting.chosen]
        sampled = count(evidence.n_sampled, "row")
        judges = (
            f"Halves of {sampled}" if context.schema.embedding else f"Several methods, each run on {sampled},"
        )
        reason = "This is the finest clustering that is well supported."
        reason += f" {judges} agree with it to {agreement:.2f}."
    else:
        reason = f"The rows themselves show {evidence.n_found} groups."
    if evidence.n_rare:
        reason += f" A larger sample showed {evidence.n_rare} of them, as rare groups that lie apart."
    if len(ks) == 1:
        reason = f"{STATED} {reason}"
    elif k != evidence.n_found:
        reason += " This is the nearest count that you allowed."
    return "clusters", str(k), reason


def _columns(context: FitContext, parameters: Mapping[str, Any]) -> list[_Row]:
    schema, source, statistics = context.schema, context.rows.source, context.rows.statistics
    taken = "They are all that can be clustered." if source.optional else "You stated them."
    rows = [("columns", abridge(schema.input_columns), taken)]
    if schema.sparse:
        reason = f"They are sparse, and are projected onto {len(schema.columns)} principal axes."
        rows = [("columns", f"{schema.sparse.width:,}", reason)]
    elif schema.embedding:
        names = dict.fromkeys((split_element(name) or [name])[0] for name in schema.columns)
        rows = [("columns", abridge(names), f"These {len(schema.columns):,} values are an embedding.")]
    roles, left_out = context.rows.roles, dict(source.left_out)
    for name, why in left_out.items():
        reason = f"{why[0].upper()}{why[1:]}."
        if name in roles and roles[name].kind == "code" and why == roles[name].left_out:
            reason = f"A code. {roles[name].reason}"
        elif why == CALENDAR:
            reason += f" {roles[name].reason}"
        rows.append(("left out", name, reason))
    for name, levels in schema.categorical.items():
        pooled = ", of which the last pools the rare ones" * levels.pooled
        reason = f"It holds {count(len(levels), 'level')}{pooled}."
        if levels.indicators:
            reason += f" They are the one-hot columns {abridge(levels.indicators)}."
        elif name in roles and roles[name].kind != "category":
            reason = f"A {roles[name].kind}. {roles[name].reason}"
        rows.append(("categorical", name, reason))
    numeric = {name: roles[name] for name in schema.numeric if name in roles}
    rows += [(role.kind, names, role.reason) for names, role in listed_roles(numeric)]
    for place, codes in schema.na_values.items():
        stated = set(codes) <= set(source.options.na_values.of(schema.columns[place]))
        reason = STATED if stated else "It repeats far from all other values. `na_values` can say otherwise."
        rows.append(("missing code", f"{schema.columns[place]}: {abridge(map(str, codes))}", reason))
    given = parameters["transforms"] if isinstance(parameters["transforms"], dict) else {}
    named = {schema.columns[j] for j in resolve_transforms(given, schema.numeric, schema.named)}
    skewed = "The column is skewed, and this fits it better."
    for name, transform in schema.named_transforms.items():
        rows.append(("transform", transformed(name, transform), STATED if name in named else skewed))
    if statistics.n_incomplete:
        rows.append(
            (
                "gaps",
                "kept",
                f"A row counts by the values that it has. {statistics.n_incomplete:,} lack some.",
            )
        )
    return rows


def _classes(context: FitContext, clustering: AutoClustering) -> list[_Row]:
    if not ((guidance := clustering.guidance) and context.schema.known):
        return []
    reason = f"It gives the class of {count(guidance.n_known, 'row')}, and is no feature."
    rows = [("known", context.schema.known.column, reason)]
    if guidance.accuracy is not None:
        ranked = sorted(guidance.blend.items(), key=lambda pair: -pair[1])
        blend = ", ".join(f"{name} ({weight:.0%})" for name, weight in ranked if weight >= 0.005)
        reason = f"This blend gave {guidance.accuracy:.1%} of the known rows their class without seeing it."
        rows.append(("learners", blend, reason))
    return rows


def _search(clustering: AutoClustering) -> list[_Row]:
    evidence = clustering.evidence
    rows = []
    for name, (value, share) in evidence.spikes.items():
        shown = "equal" if value is None else f"{value:z.6g}"
        reason = f"{share:.0%} of its values are {shown}. No component may narrow onto them."
        rows.append(("spike", name, reason))
    if len(counts := clustering.nesting.stored()["k"]) > 1:
        reason = "These clusterings nest, and the methods support them best. `cut` gives each."
        rows.insert(0, ("resolutions", ", ".join(map(str, counts)), reason))
    if evidence.ignored:
        reason = (
            "No other column is related to such a column, and it has no valley of its own. The search "
            "ignored it, and the model still describes it."
        )
        rows.append(("unrelated", abridge(evidence.ignored), reason))
    return rows


def _embedding(context: FitContext, clustering: AutoClustering, parameters: Mapping[str, Any]) -> list[_Row]:
    schema = context.schema
    reason = (
        "The rows are embeddings of unit length, so they are compared by direction."
        if schema.unit
        else f"The {len(schema.columns):,} columns share one scale, so they are compared as they are."
    )
    reason += " With standardize=True they would be a table's."
    if schema.sparse:
        reason = "Sparse rows are compared by direction, so that a row's length does not count."
    carried = "Each cluster has as many centres as it needs to keep its shape, and a row joins the nearest."
    return [
        (
            "metric",
            "cosine" if schema.unit else "euclidean",
            reason if parameters["metric"] == "auto" else STATED,
        ),
        ("components", str(len(clustering.statistics.counts)), carried),
    ]


def _mixture(context: FitContext, clustering: AutoClustering, parameters: Mapping[str, Any]) -> list[_Row]:
    shape, evidence, rows = clustering.shape, clustering.evidence, []
    if context.schema.numeric:
        family = _FAMILIES[shape.covariance_type] if context.grid.variants == ("auto",) else STATED
        prior = f"{'Some' if shape.prior else 'No'} cluster has too few rows for a covariance of its own."
        tails = "Heavy tails fit better than Gaussians." if shape.student else "Heavy tails were not needed."
        if clustering.guidance and not shape.prior:
            prior = "Each component's shape is drawn towards the average one instead."
        rows = [
            ("covariance", shape.covariance_type, family),
            ("prior", "yes" if shape.prior else "no", prior if parameters["prior"] == "auto" else STATED),
            (
                "tails",
                "Student-t" if shape.student else "Gaussian",
                STATED if parameters["degrees_of_freedom"] else tails,
            ),
        ]
    reason = "This number has the best BIC, of those that can carry every resolution."
    if clustering.guidance:
        reason = "More would not keep the clusters' borders better."
    if evidence.n_removed:
        reason += f" Outliers took {evidence.n_removed} more, which are left out so as to give no row away."
    if evidence.n_blurred:
        reason += (
            f" Under {LEAST_ROWS} rows, or one that outweighs the rest, lie behind {evidence.n_blurred} of "
            "them, whose centres are blurred."
        )
    return [*rows, ("components", str(len(clustering.statistics.counts)), reason)]
