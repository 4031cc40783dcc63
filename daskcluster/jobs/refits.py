"""How a model relates to an earlier one: finding that one, comparing the two, and holding a run back."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from daskcluster.errors import DaskclusterError
from daskcluster.jobs import gate, seen_files
from daskcluster.jobs.config import GateOptions
from daskcluster.jobs.config_values import from_environment
from daskcluster.jobs.summary import drift_rows, summarize
from daskcluster.methods.lineage import changes, inherit_ids
from daskcluster.model.document import LATEST, RUNS
from daskcluster.model.groups import AnyModel, GroupedModel
from daskcluster.store.ledger import COMPLETE, document_of, documents
from daskcluster.store.location import Location
from daskcluster.store.model_files import RUN_ID, open_model

if TYPE_CHECKING:
    from daskcluster.jobs.config import JobConfig
    from daskcluster.model.base import Model
    from daskcluster.store.ledger import Ledger

_CHOICE = {"columns", "exclude", "categorical", "weights", "by"}
_COMPARED_FACTS = ("method", "k", "columns", "n_rows", "n_dropped", "scores", "held_back")
# The stages share only their config, since a user's flow may call each as a task of its own.
_OPENED: ContextVar[dict[Hashable, Any]] = ContextVar("opened")
T = TypeVar("T")


@contextmanager
def opening_models_once() -> Iterator[None]:
    """Let the stages of one job share the earlier models and the listing that any of them makes."""
    token = _OPENED.set({})
    try:
        yield
    finally:
        _OPENED.reset(token)


def once(key: Hashable, make: Callable[[], T]) -> T:
    """Return what an earlier stage of this job made under `key`, or else make it."""
    opened = _OPENED.get({})
    if key not in opened:
        opened[key] = make()
    return opened[key]


def earlier_model(place: Location) -> AnyModel:
    return once(str(place), lambda: open_model(place)[0])


def accepted(model: Model) -> Model:
    """Return a run's model without the gate's verdict. It is followed only if somebody has accepted it."""
    if not (verdict := model.provenance.held_back):
        return model
    others = tuple(note for note in model.warnings if note != verdict)
    return replace(model.amended(held_back=None), warnings=others)


def output_of(config: JobConfig) -> Location:
    return Location.of(config.output, from_environment(config.storage_options))


def column_choice(config: JobConfig) -> dict[str, Any]:
    """Return the keys that choose the job's columns, as far as they are given."""
    return config.model_dump(mode="json", include=_CHOICE, exclude_defaults=True)


def names_previous(config: JobConfig) -> bool:
    """Return whether the job asks for a previous model, whatever that model's settings were."""
    # A gate has nothing to compare with unless there is a previous model.
    return config.previous != "none" and bool(config.previous or config.gate)


def previous_model(config: JobConfig, state: Ledger) -> AnyModel | None:
    """Return the model to refit from: the one that the job names, or else the newest of its own line."""
    out = output_of(config)
    if (named := _named_place(config)) is not None:
        place = named
        # The updates of another model go on from one another.
        latest = document_of(out / RUNS / state.latest) if config.update and state.latest else None
        if latest and (latest["provenance"].get("intake") or {}).get("origin") == origin_of_line(config):
            place = out / RUNS / str(state.latest)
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


def _named_place(config: JobConfig) -> Location | None:
    if config.previous in (None, "latest", "none"):
        return None
    return Location.of(str(config.previous), from_environment(config.storage_options))


def origin_of_line(config: JobConfig) -> str | None:
    """Return what identifies the model that `previous` names by its path, if it does."""
    if (place := _named_place(config)) is None:
        return None
    origin = earlier_model(place).provenance
    return f"{origin.created} {origin.n_rows} {origin.identity}"


def updated_model(config: JobConfig, state: Ledger) -> Model | None:
    """Return the model whose seen files an update goes by. Unless one is named, it is the latest."""
    if _named_place(config) is not None:
        return single(previous_model(config, state))
    if config.previous == "none" or not state.latest:
        return None
    return single(earlier_model(output_of(config) / RUNS / state.latest))


def single(model: AnyModel | None) -> Model | None:
    """Return the model, unless it is one of groups."""
    return None if isinstance(model, GroupedModel) else model


def newest_model(config: JobConfig) -> Model | None:
    """Return the model of the output's newest run that can be read, whether or not it was published."""
    folder = output_of(config) / RUNS
    for run in filter(RUN_ID.fullmatch, reversed(folder.names())):
        with suppress(DaskclusterError):
            if (folder / run / COMPLETE).is_file():
                return single(earlier_model(folder / run))
    return None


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
    # Ids pass only between models of the same groups.
    by = (latest["provenance"].get("column_choice") or {}).get("by") if latest else None
    remedy = (
        " To keep that run's ids, set previous to latest." if {*(by or ())} == {*(config.by or ())} else ""
    )
    return (
        f"This job {cause} the latest run, {state.latest}, so it starts a new line of models, whose clusters "
        f"are numbered from 0.{remedy}"
    )


def follows(latest: AnyModel, config: JobConfig, state: Ledger) -> bool:
    """Return whether the output's latest model is the job's previous one, or a refit of that."""
    previous = previous_model(config, state) if config.previous not in (None, "latest") else None
    if previous is None or previous.provenance.stored() == latest.provenance.stored():
        return True
    refit = latest.provenance.refit
    return refit is not None and refit["previous_created"] == previous.provenance.created


def apply_gate(result: AnyModel, config: JobConfig, state: Ledger) -> AnyModel:
    """Return the model with the gate's figures, and any reason why it must not become the latest."""
    if result.provenance.held_back:
        return result
    kept = "latest.json still names the previous run" if state.latest else "there is no latest.json yet"
    identity, update = result.provenance.identity, result.provenance.intake or {}
    if twins := [run for run, digest in state.rejected.items() if identity and digest == identity]:
        note = (
            f"This model is held back, as the run {twins[-1]} had the same input and settings and was rolled "
            f"back: {kept}. Mend the input, or promote the run to accept it."
        )
        return result.amended(note, held_back=note)
    if not (config.gate or (config.gate is None and (result.provenance.refit or update.get("lost")))):
        return result
    options = config.gate if isinstance(config.gate, GateOptions) else GateOptions()
    # Groups and updates were measured while their rows were at hand.
    figures, later = result.provenance.gate or {}, ""
    if isinstance(result, GroupedModel):
        faults = list(gate.objections(figures, options))
    elif update.get("n_updates"):
        faults = list(gate.objections(figures, options))
        # Too few rows wait for more. Suspect ones would pass once enough good ones had joined them.
        if any(gate.objections(figures, options.model_copy(update={"min_rows": None}))):
            withheld = [*seen_files.withheld_by(result), seen_files.read_by(result)]
            result = seen_files.with_files(result, None, withheld)
            later = " Later updates leave its new files out until one of them is mended or removed."
    else:
        previous = single(previous_model(config, state))
        result = result.amended(gate=(figures := gate.measure(result, previous)))
        faults = [*_faults_of_fit(result, previous, bool(config.gate)), *gate.objections(figures, options)]
        faults += [update["lost"]] if update.get("lost") else []
    if not faults:
        return result
    note = (
        f"The gate held this model back, as {', and '.join(faults)}: {kept}.{later} To accept it, promote "
        "the run, or run with --no-gate."
    )
    return result.amended(note, held_back=note)


def _faults_of_fit(result: Model, previous: Model | None, stated: bool) -> Iterator[str]:
    """Yield what is wrong with the fit itself. A gate that is `stated` is stricter."""
    if not result.scores["converged"] and (stated or (previous and previous.scores["converged"])):
        yield "it did not converge"
    # A worse score often follows from a user's choice, or from a method that does not minimise it.
    elif stated and (refit := result.provenance.refit) and refit["worse"]:
        yield (
            f"its {refit['measure']}, {refit['score']:.6g}, is worse than the previous model's on the "
            f"same data, {refit['previous_score']:.6g}"
        )


def compare(first: Location, second: Location) -> dict[str, Any]:
    """Match the second model's clusters to the first's as a refit would, and return how they differ."""
    (before, origin), (after, other) = open_model(first), open_model(second)
    for model, place in ((before, first), (after, second)):
        if isinstance(model, GroupedModel):
            raise DaskclusterError(
                f"{place} has a model for each group, and only single models can be compared. Read a refit's "
                "`drift_`, which covers all groups, or save one group's model from each and compare those."
            )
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
