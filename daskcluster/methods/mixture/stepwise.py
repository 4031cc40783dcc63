"""The update of a Gaussian or Student-t mixture, from a model and a batch to the model of all their rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from daskcluster.engine.rows import Rows
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.mixture import Noise
from daskcluster.methods import lineage
from daskcluster.methods.context import FitContext, Grid
from daskcluster.methods.known.identities import with_classes
from daskcluster.methods.known.succession import Holdings
from daskcluster.methods.lineage import Numbering
from daskcluster.methods.method import UNCONVERGED, components_table
from daskcluster.methods.mixture import recall
from daskcluster.methods.mixture.absorption import Absorbed, Absorption, Rules
from daskcluster.methods.mixture.candidates import score_family
from daskcluster.methods.mixture.elliptical_methods import GaussianMethod, extended
from daskcluster.methods.mixture.memory import MEMORY
from daskcluster.methods.names import with_names
from daskcluster.methods.succession import stated_count
from daskcluster.methods.sweep import Candidate
from daskcluster.model.base import Model, Refit
from daskcluster.model.mixtures import EllipticalModel
from daskcluster.model.redundancy import Redundancy
from daskcluster.wording import abridge

_CROWDED = "Distinct populations share"
#: Warnings that begin like these are about a state that an update changes.
_OF_THE_FIT = ("Degenerate components", "There are no more rows", UNCONVERGED)
_HELD_ASIDE = (
    "Some rows lie so far from all components that they would wreck one, so they are held aside until enough "
    'of them make a population. To model such rows, fit with noise=True or method="student".'
)
_OF_REDUNDANCY = ("A constant column", "The columns")


def updated(method: GaussianMethod, earlier: EllipticalModel, rows: Rows, least_id: int) -> Model:
    """Return the model of the earlier model's rows and these. Only K and `forget` may be new options."""
    own, k = (
        type(method).of_model(earlier),
        stated_count(method.options.n_components, earlier, "n_components"),
    )
    # Classes are never joined to make room, so with any of them a stated K may grow.
    holdings = Holdings.of(earlier, rows)
    k = None if holdings else k
    raised = k is not None and k > earlier.parameters["n_components"]
    step = Step.of(
        own, earlier, earlier.tables, rows, Rules(method.options.forget, k, raised, holdings=holdings)
    )
    best, schema = step.candidate, rows.schema
    if "components" not in earlier.tables:
        mixture = own.mixture(earlier)
        sizes, total = mixture.weights * earlier.provenance.total_weight, earlier.provenance.total_weight
        table = components_table(sizes, total - sizes.sum(), mixture.components.describe(), earlier.schema)
        earlier = earlier.with_tables(components=table.assign(cluster=earlier.cluster_ids))
    components = components_table(best.sizes, best.noise, own.describe_clusters(best), schema)
    numbering, tables, refit = step.succession(earlier, components, step.absorbed.heirs, least_id)
    memory = step.absorbed.memory
    memory = replace(
        memory,
        statistics=memory.statistics.take(numbering.order, noise=True),
        support=memory.support[numbering.order],
    )
    tables |= {MEMORY: memory.stored(), "sweep": pd.DataFrame([best.scores | {"best": True}])}
    notes = step.lasting_notes(
        earlier, raised, crowding_notes(numbering.ids[step.absorbed.crowded], k, "n_components")
    )
    notes += own.remarks(step.context, best, numbering.ids)
    if step.absorbed.held_aside and _HELD_ASIDE not in notes:
        notes.append(_HELD_ASIDE)
    model = replace(
        earlier.amended(refit=refit, identity=None),
        schema=schema,
        parameters={**earlier.parameters, "n_components": k or len(best.sizes)},
        fitted=step.fitted(numbering),
        scores=best.scores | {"criterion": earlier.scores["criterion"]},
        warnings=tuple(notes),
        tables=tables,
        sample=None,
    )
    holdings = step.absorbed.holdings
    return with_classes(
        with_names(model, earlier.given_names), holdings.owners if holdings else None, numbering.ids, earlier
    )


def crowding_notes(ids: np.ndarray, k: int | None, name: str) -> list[str]:
    """Return the warning that the clusters with these ids each hold several populations, if any does."""
    if not len(ids):
        return []
    return [
        f"{_CROWDED} cluster {abridge(map(str, np.sort(ids)))}, as {name}={k} leaves no room for more. "
        f"To part them, raise it with set_params({name}=...), or raise k in a job, before the next update."
    ]


@dataclass(frozen=True)
class Step:
    """A mixture that has taken in a batch, in the forms from which a model is made."""

    method: GaussianMethod
    context: FitContext
    absorbed: Absorbed
    redundancy: Redundancy | None  #: the relations between columns that still hold
    freed: bool  #: whether some have ceased to
    candidate: Candidate  #: of all columns, with its scores in the input's units
    previous_score: float

    @staticmethod
    def of(
        method: GaussianMethod, earlier: EllipticalModel, tables: Mapping[str, Any], rows: Rows, rules: Rules
    ) -> "Step":
        """Take the rows into a mixture, whose memory is among the `tables` if it has one."""
        context = FitContext(rows, Grid(()), rows.schema, earlier.provenance.seed, [])
        memory, mixture, implied = recall.memory_of(method, earlier, tables)
        memory, before = (
            memory.with_levels(earlier.schema.n_levels, rows.schema.n_levels),
            earlier.fitted.redundancy,
        )
        redundancy, noise = recall.lasting(before, rows), method.mixture(earlier).noise
        if freed := before is not None and redundancy is not before:
            memory = memory.freed(before, redundancy)
        if noise is not None:
            noise = Noise(noise.weight, noise.bounds, rows.schema.n_levels)
            noise = noise.marginal(redundancy.free(len(rows.columns))) if redundancy else noise
        likelihood, bic, icl = (earlier.scores[name] for name in ("log_likelihood", "bic", "icl"))
        scores = rules.forget * np.array([earlier.provenance.total_weight, likelihood, (icl - bic) / 2])
        with context.without(redundancy) as narrow:
            try:
                absorption = Absorption(method, earlier.family, narrow.rows, memory, rules, noise)
                absorbed = absorption.run(None if freed else mixture, implied, scores)
            except np.linalg.LinAlgError as error:
                raise DaskclusterError(
                    "With the new rows, a covariance cannot be factored. If reg_covar is a number, raise it "
                    'or leave it at "auto", and fit all rows again.'
                ) from error
        if absorbed.family.name != earlier.family:
            method = type(method)(replace(method.options, covariance_type=absorbed.family.name))
        [candidate] = score_family([absorbed.estimate], absorbed.family)
        candidate = replace(extended(candidate, redundancy), previous_score=absorbed.previous_score)
        candidate = candidate.with_jacobian(rows.statistics.log_jacobian)
        candidate = replace(candidate, scores=candidate.scores | {"n_iter": 1})
        return Step(
            method, context, absorbed, redundancy, freed, candidate, float(candidate.previous_score or 0)
        )

    @property
    def total_weight(self) -> float:
        return self.absorbed.estimate.statistics.total

    def fitted(self, numbering: Numbering) -> Any:
        """Return the learnt values of the mixture, with its components in the order of their ids."""
        fitted = self.method.fitted(self.context, self.candidate, numbering)
        return replace(fitted, lower_bound=self.candidate.scores["log_likelihood"] / self.total_weight)

    def succession(
        self, earlier: Model, components: pd.DataFrame, heirs: np.ndarray, least_id: int
    ) -> tuple[Numbering, dict[str, pd.DataFrame], Refit]:
        """Return the ids of the clusters, their tables and the record of the change.

        Each of the `heirs` is the place of the earlier cluster that one continues, or −1.
        """
        numbering, drift = lineage.inherit_ids(
            earlier, self.context.schema, (), components, least_id, heirs=heirs
        )
        components = components.assign(cluster=numbering.ids).take(numbering.order).reset_index(drop=True)
        changed = lineage.changes(drift)
        refit = Refit(
            previous_created=earlier.provenance.created,
            new=changed["new"],
            vanished=changed["vanished"],
            moved=changed["moved"],
            returned=[],
            measure="log-likelihood per row",
            score=self.candidate.scores["log_likelihood"] / self.total_weight,
            previous_score=self.previous_score / self.total_weight
            if np.isfinite(self.previous_score)
            else None,
            worse=False,
        )
        history = pd.DataFrame(self.candidate.history)
        return numbering, {"components": components, "drift": drift, "history": history}, refit

    def lasting_notes(self, earlier: Model, raised: bool, crowding: list[str]) -> list[str]:
        """Return the warnings that are still true, given whether K was `raised`, and any `crowding`."""
        outdated = _OF_THE_FIT + _OF_REDUNDANCY * self.freed + (_CROWDED,) * (raised or bool(crowding))
        return [*(note for note in earlier.warnings if not note.startswith(outdated)), *crowding]
