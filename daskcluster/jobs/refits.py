"""How a model relates to an earlier one: finding that one, comparing the two, and holding a run back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from daskcluster.errors import DaskclusterError
from daskcluster.jobs import gate
from daskcluster.jobs.config import GateOptions
from daskcluster.jobs.config_values import from_environment
from daskcluster.jobs.summary import drift_rows, summarize
from daskcluster.methods.lineage import changes, inherit_ids
from daskcluster.model.document import LATEST, RUNS
from daskcluster.store.ledger import document_of, documents
from daskcluster.store.location import Location
from daskcluster.store.model_files import open_model

if TYPE_CHECKING:
    from daskcluster.jobs.config import JobConfig
    from daskcluster.model.base import Model
    from daskcluster.store.ledger import Ledger

_CHOICE = {"columns", "exclude", "categorical", "weights"}
_COMPARED_FACTS = ("method", "k", "columns", "n_rows", "n_dropped", "scores", "held_back")
# The stages share only their config, since a user's flow may call each as a task of its own.
_OPENED: ContextVar[dict[str, Model]] = ContextVar("opened")


@contextmanager
def opening_models_once() -> Iterator[None]:
    """Let the stages of one job share the earlier models that any of them opens."""
    token = _OPENED.set({})
    try:
        yield
    finally:
        _OPENED.reset(token)


def earlier_model(place: Location) -> Model:
    opened = _OPENED.get({})
    if str(place) not in opened:
        opened[str(place)] = open_model(place)[0]
    return opened[str(place)]


def output_of(config: JobConfig) -> Location:
    return Location.of(config.output, from_environment(config.storage_options))


def column_choice(config: JobConfig) -> dict[str, Any]:
    """Return the keys that choose the job's columns, as far as they are given."""
    return config.model_dump(mode="json", include=_CHOICE, exclude_defaults=True)


def names_previous(config: JobConfig) -> bool:
    """Return whether the job asks for a previous model, whatever that model's settings were."""
    # A gate has nothing to compare with unless there is a previous model.
    return config.previous != "none" and bool(config.previous or config.gate)


def previous_model(config: JobConfig, state: Ledger) -> Model | None:
    """Return the model to refit from: the one that the job names, or else the newest of its own line."""
    out = output_of(config)
    if config.previous not in (None, "latest", "none"):
        place = Location.of(str(config.previous), from_environment(config.storage_options))
    elif not (state.latest and _may_follow(config)):
        return None
    elif names_previous(config):
        # Where the run is gone, reading the pointer says so.
        place = run if (run := out / RUNS / state.latest).exists() else out / LATEST
    elif found := next((run for run, item in _published(out, state) if not differences(config, item)), None):
        place = out / RUNS / found
    else:
        return None
    return earlier_model(place)


def _may_follow(config: JobConfig) -> bool:
    """Return whether the job would follow a run of its output. Distances alone cannot be matched."""
    matchable = names_previous(config) or config.metric != "precomputed"
    return config.previous != "none" and matchable


def _published(out: Location, state: Ledger) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the latest run, and then the other published ones that were not rolled back, newest first."""
    if state.latest and (latest := document_of(out / RUNS / state.latest)):
        yield state.latest, latest
    yield from reversed([item for item in documents(out).items() if state.stands(*item)])


def differences(config: JobConfig, document: dict[str, Any]) -> list[str]:
    """Return the settings that keep a job out of the line of the run that has this model.json."""
    provenance, choice = document["provenance"], column_choice(config)
    ks = [config.k] if isinstance(config.k, int) else config.k or []
    reading, same_k = provenance.get("reading", {}), provenance.get("k") == ks
    same_columns = gate.chose_alike(choice, provenance.get("column_choice"))
    if "k" not in provenance:
        # Runs before release 0.2 have only the K that won, and the first only whether columns were chosen.
        same_k = not ks or document["scores"]["k"] in ks
        same_columns |= "column_choice" not in provenance and reading.get("picked", False)
    # Whether a text file has a header decides what its columns are called.
    same_columns &= config.header in (None, reading.get("header", config.header))
    same = {
        "method": document["method"] == config.method,
        "k": same_k,
        "choice of columns": same_columns,
    }
    return [name for name, alike in same.items() if not alike]


def new_line_note(config: JobConfig, state: Ledger) -> str | None:
    """Say why a job that has no previous model does not follow its output's latest run, if there is one."""
    if not (state.latest and _may_follow(config)):
        return None
    latest = document_of(output_of(config) / RUNS / state.latest)
    cause = f"has another {' and '.join(differences(config, latest))} than" if latest else "cannot read"
    return (
        f"This job {cause} the latest run, {state.latest}, so it starts a new line of models, whose clusters "
        "are numbered from 0. To keep that run's ids, set previous to latest."
    )


def follows(latest: Model, config: JobConfig, state: Ledger) -> bool:
    """Return whether the output's latest model is the job's previous one, or a refit of that."""
    previous = previous_model(config, state) if config.previous not in (None, "latest") else None
    if previous is None or previous.provenance.stored() == latest.provenance.stored():
        return True
    refit = latest.provenance.refit
    return refit is not None and refit["previous_created"] == previous.provenance.created


def apply_gate(result: Model, config: JobConfig, state: Ledger) -> Model:
    """Return the model with the gate's figures, and any reason why it must not become the latest."""
    if result.provenance.held_back:
        return result
    kept = "latest.json still names the previous run" if state.latest else "there is no latest.json yet"
    identity, note = result.provenance.identity, None
    if twins := [run for run, digest in state.rejected.items() if identity and digest == identity]:
        note = (
            f"This model is held back, as the run {twins[-1]} had the same input and settings and was rolled "
            f"back: {kept}. Mend the input, or promote the run to accept it."
        )
    elif config.gate or (config.gate is None and result.provenance.refit):
        previous = previous_model(config, state)
        figures = gate.measure(result, previous)
        options = config.gate if isinstance(config.gate, GateOptions) else GateOptions()
        result = result.amended(gate=figures)
        faults = []
        if not result.scores["converged"] and (config.gate or (previous and previous.scores["converged"])):
            faults.append("it did not converge")
        # A worse score often follows from a user's choice, or from a method that does not minimise it.
        elif config.gate and (refit := result.provenance.refit) and refit["worse"]:
            faults.append(
                f"its {refit['measure']}, {refit['score']:.6g}, is worse than the previous model's on the "
                f"same data, {refit['previous_score']:.6g}"
            )
        faults += gate.objections(figures, options)
        if faults:
            note = (
                f"The gate held this model back, as {', and '.join(faults)}: {kept}. To accept it, promote "
                "the run, or run with --no-gate."
            )
    return result.amended(note, held_back=note) if note else result


def compare(first: Location, second: Location) -> dict[str, Any]:
    """Match the second model's clusters to the first's as a refit would, and return how they differ."""
    (before, origin), (after, other) = open_model(first), open_model(second)
    for model, place in ((before, first), (after, second)):
        if "components" not in model.tables:
            raise DaskclusterError(
                f"{place} lacks the components.parquet to match by. Give its whole folder."
            )
    components, constant = after.tables["components"], after.provenance.constant_columns
    # A cluster that the first model lacks is new here, even if one of its ancestors had it.
    alone = before.with_fitted(retired=None)
    numbering, drift = inherit_ids(alone, after.schema, constant, components)
    own = dict(zip(numbering.ids.tolist(), components["cluster"].tolist(), strict=True))
    rows = [
        row
        | {
            "cluster": own.get(row["cluster"]),
            "previous_cluster": None if row["status"] == "new" else row["cluster"],
        }
        for row in drift_rows(drift, {})
    ]
    names: list[dict[Any, str]] = [after.cluster_names, before.cluster_names]
    if any(names):
        for row in rows:
            row["name"], row["previous_name"] = (
                names[0].get(row["cluster"]),
                names[1].get(row["previous_cluster"]),
            )
    found = changes(drift)
    sides = [
        {"path": source["path"]} | {name: summary[name] for name in _COMPARED_FACTS}
        for source, summary in ((origin, summarize(before)), (other, summarize(after)))
    ]
    renamed = {word: [own[one] for one in found[word]] for word in ("new", "moved")}
    return {"first": sides[0], "second": sides[1], **found, **renamed, "drift": rows}
