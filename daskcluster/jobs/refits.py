"""A job's dealings with the model before it: finding it, and deciding whether to succeed it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from daskcluster.estimators.methods import restore
from daskcluster.jobs import gate
from daskcluster.jobs.gate_config import GateOptions
from daskcluster.jobs.job import from_environment
from daskcluster.store.location import Location
from daskcluster.store.model_files import LATEST, RUNS, open_model

if TYPE_CHECKING:
    from daskcluster.estimators.base import Clusterer
    from daskcluster.jobs.config import JobConfig
    from daskcluster.store.ledger import Ledger
    from daskcluster.store.result import FitResult


def output_of(config: JobConfig) -> Location:
    return Location.of(config.output, from_environment(config.storage_options))


def previous_model(config: JobConfig, state: Ledger) -> Clusterer | None:
    """The model to refit from. On an output's first run, `latest` is none."""
    if config.previous not in (None, "latest"):
        place = Location.of(str(config.previous), from_environment(config.storage_options))
    # A gate has nothing to compare with unless there is a previous model.
    elif (config.previous or config.gate) and state.latest:
        run = output_of(config) / RUNS / state.latest
        # Where the run is gone, reading the pointer says so.
        place = run if run.exists() else output_of(config) / LATEST
    else:
        return None
    return restore(open_model(place)[0])


def follows(latest: Clusterer, config: JobConfig, state: Ledger) -> bool:
    """Whether the output's latest model has the ids of the previous one: it is that, or a refit of it."""
    previous = previous_model(config, state) if config.previous not in (None, "latest") else None
    if previous is None or previous._result.provenance == latest._result.provenance:
        return True
    refit = latest._result.provenance["refit"]
    return bool(refit) and refit["previous_created"] == previous._result.provenance["created"]


def judged(result: FitResult, config: JobConfig, state: Ledger) -> FitResult:
    """The result, with the reason why it must not become the latest, if it must not."""
    if result.provenance.get("held_back"):
        return result
    kept = "latest.json still names the previous run" if state.latest else "there is no latest.json yet"
    identity, note = result.provenance.get("identity"), None
    if twins := [run for run, digest in state.rejected.items() if identity and digest == identity]:
        note = (
            f"This model is held back, as the run {twins[-1]} had the same input and settings and was rolled "
            f"back: {kept}. Mend the input, or promote the run to accept it."
        )
    elif config.gate:
        previous = previous_model(config, state)
        figures = gate.measure(result, previous._record() if previous else None)
        options = config.gate if isinstance(config.gate, GateOptions) else GateOptions()
        result = result.amended(gate=figures)
        if reasons := ", and ".join(gate.objections(result, figures, options)):
            note = (
                f"The gate held this model back, as {reasons}: {kept}. To accept it, promote the run, or run "
                "without the gate."
            )
    return result.amended(note, held_back=note) if note else result
