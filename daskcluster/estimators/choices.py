"""What an automatic fit chose, and why, in plain words."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from daskcluster.algorithms.auto.anonymity import LEAST_ROWS
from daskcluster.algorithms.auto.choosing import most_components
from daskcluster.algorithms.auto.contacts import FEW_ROWS, WIDE
from daskcluster.algorithms.auto.fitting import Clustering, smoothing
from daskcluster.data.columns import abridge
from daskcluster.estimators.context import FitContext
from daskcluster.features.transforms import resolve
from daskcluster.report.wording import count, transformed

STATED, _KEPT = "You stated it.", "The previous model had it, and it still suits the rows."
NO_CLUSTERS = "The rows form one cluster: no valley in their density parts one group of them from another."
_FAMILIES = {
    "full": "Each component has its own spreads and correlations, which suits clusters of any shape.",
    "tied": "One matrix for all components fits clearly better than one for each.",
    "diag": "The rows are too few for correlations between so many columns.",
    "lowrank": f"With over {WIDE} numeric columns, each component's correlations come from a few factors.",
}
_Row = tuple[str, str, str]


def choices(context: FitContext, clustering: Clustering, parameters: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each choice, with its `value` and `reason`."""
    rows = [
        _count(context, clustering),
        *_columns(context, parameters),
        *_mixture(context, clustering, parameters),
    ]
    return pd.DataFrame(rows, columns=["choice", "value", "reason"])


def _count(context: FitContext, clustering: Clustering) -> _Row:
    k, found, ks = clustering.hierarchy.n_clusters, clustering.evidence.n_found, context.grid.ks
    reason = f"Valleys in the density part the rows into {found} groups." if found > 1 else NO_CLUSTERS
    if len(ks) == 1:
        reason = f"{STATED} {reason}"
    elif k != found:
        reason += (
            " This is the nearest count that you allowed." if ks else " The previous count fits as well."
        )
    return "clusters", str(k), reason


def _columns(context: FitContext, parameters: Mapping[str, Any]) -> list[_Row]:
    schema, source, statistics = context.schema, context.rows.source, context.rows.statistics
    taken = "They are all that can be clustered." if source.optional else "You stated them."
    rows = [("columns", abridge(schema.input_columns), taken)]
    rows += [("left out", name, f"{why[0].upper()}{why[1:]}.") for name, why in source.left_out]
    for name, levels in schema.categorical.items():
        pooled = ", of which the last pools the rare ones" * levels.pooled
        rows.append(("categorical", name, f"It holds {count(len(levels), 'level')}{pooled}."))
    given = parameters["transforms"] if isinstance(parameters["transforms"], dict) else {}
    stated = {schema.columns[j] for j in resolve(given, schema.numeric, schema.named)}
    skewed = "The column is skewed, and this fits it better."
    for name, transform in schema.named_transforms.items():
        rows.append(("transform", transformed(name, transform), STATED if name in stated else skewed))
    if statistics.n_incomplete:
        rows.append(
            (
                "gaps",
                "kept",
                f"A row counts by the values that it has. {statistics.n_incomplete:,} lack some.",
            )
        )
    return rows


def _mixture(context: FitContext, clustering: Clustering, parameters: Mapping[str, Any]) -> list[_Row]:
    shape, evidence, k = clustering.shape, clustering.evidence, len(clustering.strays)

    def why(stated: bool, reason: str) -> str:
        return STATED if stated else _KEPT if evidence.kept else reason

    rows = [
        ("spike", name, f"{share:.0%} of its values are {value:z.6g}. No component may narrow onto them.")
        for name, (value, share) in evidence.spikes.items()
    ]
    if evidence.smoothed:
        reason = (
            "Two samples gave different clusters, as the table has very fine detail. So components are kept "
            "this wide, and groups that touch are joined."
        )
        rows.append(
            ("smoothing", f"{smoothing(len(context.schema.numeric))} standard deviations", why(False, reason))
        )
    if context.schema.numeric:
        tails = "Heavy tails were not needed."
        if evidence.n_gaussians:
            tails = f"One for each cluster fits better than {evidence.n_gaussians} Gaussians."
        enough = f"There are {'fewer than' if shape.prior else 'at least'} {FEW_ROWS} rows for each column."
        stated = context.grid.variants != ("auto",)
        rows += [
            ("covariance", shape.covariance_type, why(stated, _FAMILIES.get(shape.covariance_type, ""))),
            ("prior", "yes" if shape.prior else "no", why(parameters["prior"] != "auto", enough)),
            (
                "tails",
                "Student-t" if shape.student else "Gaussian",
                why(bool(parameters["degrees_of_freedom"]), tails),
            ),
        ]
    least = f", among those with room for {context.grid.ks[0]} clusters" if context.grid.ks else ""
    reason = why(False, f"This number scores best on {count(evidence.n_sampled, 'row')}{least}.")
    if n_strays := int(clustering.strays.sum()):
        reason += f" Outliers take {n_strays} of them, and join the nearest cluster."
    if evidence.n_removed:
        reason += f" Outliers took {evidence.n_removed} more, which are left out so as to give no row away."
    if evidence.n_blurred:
        reason += (
            f" Under {LEAST_ROWS} rows lie behind {evidence.n_blurred} of them, whose centres are blurred."
        )
    if (
        k + evidence.n_removed >= (most := most_components(clustering.candidate.model.family))
        and not context.grid.ks
    ):
        reason += f" The search stops at {most}, so give k if you expect more clusters."
    return [*rows, ("components", str(k), reason)]
