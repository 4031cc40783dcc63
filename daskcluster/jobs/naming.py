"""A job's `names`, which it adds to those that its model inherits."""

from __future__ import annotations

from typing import TYPE_CHECKING

from daskcluster.errors import DaskclusterError
from daskcluster.jobs import refits
from daskcluster.methods.lineage import inherit_ids
from daskcluster.model.document import RUNS
from daskcluster.store.ledger import document_of

if TYPE_CHECKING:
    from daskcluster.jobs.config import JobConfig
    from daskcluster.model.base import Model
    from daskcluster.store.ledger import Ledger


def wanted_names(latest: Model, config: JobConfig, state: Ledger) -> dict[int, str]:
    """Return the names that the job would give to a repeat of the output's latest fit."""
    previous = refits.previous_model(config, state) if config.previous not in (None, "latest") else None
    names = {**(refits.single(previous) or latest).given_names, **(config.names or {})}
    return {cluster: name for cluster, name in names.items() if name is not None}


def refuse_misplaced_names(model: Model, config: JobConfig, state: Ledger) -> None:
    """Refuse names that were written for the latest run, if the job's fit has other clusters at their ids.

    That happens when a job keeps its `names` and leaves that run's line, as with another k.
    """
    if not (config.names and state.latest):
        return
    if not document_of(folder := refits.output_of(config) / RUNS / state.latest):
        return
    if (latest := refits.single(refits.earlier_model(folder))) is None:
        return
    previous = refits.single(refits.previous_model(config, state))
    inherited, theirs = previous.given_names if previous else {}, latest.given_names
    borrowed = [
        cluster
        for cluster, name in config.names.items()
        if name and theirs.get(cluster) == name != inherited.get(cluster)
    ]
    if borrowed and (misplaced := set(borrowed) - _common_ids(latest, model)):
        cluster = min(misplaced)
        raise DaskclusterError(
            f"The name {theirs[cluster]!r} belongs to cluster {cluster} of the latest run, {state.latest}. "
            f"This fit does not follow that run, and its cluster {cluster} is not known to be the same one, "
            "so nothing was published. Set previous to latest to keep the ids and their names, or run "
            "without `names` and name the new clusters afterwards."
        )


def _common_ids(first: Model, second: Model) -> set[int]:
    """Return the ids that stand for the same cluster in two models, as far as the models show it."""
    fresh = not (first.provenance.refit or second.provenance.refit)
    if fresh and first.provenance.identity and first.provenance.identity == second.provenance.identity:
        return set(second.cluster_ids.tolist())
    if any(side.schema.sparse or side.is_precomputed for side in (first, second)):
        return set()
    if "components" not in first.tables:
        return set()
    components = second.tables["components"]
    ids = inherit_ids(first, second.schema, second.provenance.constant_columns, components)[0].ids
    return set(ids[(ids == components["cluster"].to_numpy()) & (ids < first.fitted.next_id)].tolist())
