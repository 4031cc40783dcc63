"""Looking after an output's runs: listing, promoting, pinning and removing them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import abridge
from daskcluster.store import ledger
from daskcluster.store.labels import remove_labels
from daskcluster.store.ledger import Ledger
from daskcluster.store.location import Location
from daskcluster.store.model_files import RUNS, named_run, open_model, remove_model
from daskcluster.store.run_folders import COMPLETE, documents, fresh_ids

_OVERTAKEN = "Another writer changed the output while this run was fitted."


def list_runs(out: Location) -> list[dict[str, Any]]:
    """The complete runs, the oldest first."""
    _check_is_output(out)
    state, latest = ledger.read(out), named_run(out)
    return [
        {
            "run": run,
            "method": document["method"],
            "k": document["scores"].get("k"),
            "n_rows": document["provenance"]["n_rows"],
            "created": document["provenance"].get("created"),
            "latest": run == latest,
            "pinned": run in state.pinned,
            "held_back": document["provenance"].get("held_back")
            or (_OVERTAKEN if run in state.overtaken else None),
            "rolled_back": run in state.rejected,
        }
        for run, document in documents(out).items()
    ]


def promote(out: Location, given: str) -> str:
    """Make a run the latest, and return its id. The runs that were published after it are rejected."""
    run, document = _find(out, given)
    # A damaged run must not take a sound one's place.
    open_model(out / RUNS / run)
    (out / RUNS / run).sync()
    started = ledger.read(out)

    def decide(state: Ledger) -> Ledger:
        _check_remains(out, state, run)
        if state.latest not in (started.latest, run):
            raise DaskclusterError(
                f"The run {state.latest} was published to {out} meanwhile, so nothing was promoted. Look at "
                "it with `daskcluster runs`, and promote again."
            )
        taken = [str(one) for one in _new_ids(document) if one < state.next_id]
        if taken and not state.was_published(run, document):
            raise DaskclusterError(
                f"The run {run} was held back, and other clusters have been published under its new ids "
                f"({abridge(taken)}). Fit its data again with --no-gate, which gives them "
                " unused ones."
            )
        return state.promoted(out, run, document)

    ledger.change(out, f"promote {run}", decide)
    return run


def _new_ids(document: dict[str, Any]) -> list[int]:
    """Those of a run's clusters that it took from no earlier model."""
    refit = document["provenance"].get("refit")
    return fresh_ids(refit) if refit else list(document["fitted"].get("label_ids", ()))


def pin(out: Location, given: str, pinned: bool = True) -> str:
    """Keep a run from `prune`, or no longer, and return its id."""
    name = _name(given)
    run = name if not pinned and name in ledger.read(out).pinned else _find(out, given)[0]

    def decide(state: Ledger) -> Ledger:
        if pinned:
            _check_remains(out, state, run)
        return replace(state, pinned=sorted({*state.pinned, run} if pinned else set(state.pinned) - {run}))

    ledger.change(out, f"{'pin' if pinned else 'unpin'} {run}", decide)
    return run


def prune(out: Location, n_kept: int) -> None:
    """Remove all but the newest `n_kept` runs that stand, and as many of the others that came among them.

    Runs that were held or rolled back so never push out one to roll back to. The latest run, the pinned ones
    and other folders stay.
    """
    runs, present = documents(out), (out / RUNS).names()

    def decide(state: Ledger) -> Ledger:
        good = [run for run, document in runs.items() if state.stands(run, document)]
        oldest = good[-n_kept] if len(good) >= n_kept else ""
        others = sorted(run for run in runs.keys() - good if run > oldest)
        old = runs.keys() - {*good[-n_kept:], *others[-n_kept:]}
        doomed = {*old, *state.removing}.intersection(present) - {state.latest, named_run(out), *state.pinned}
        return replace(state, removing=sorted(doomed))

    # The entry comes first, so that a pin or a promotion either saves a run or is refused.
    if decide(ledger.read(out)).removing:
        for run in ledger.change(out, "remove old runs", decide).removing:
            (out / RUNS / run / COMPLETE).remove()
            remove_labels(out / RUNS / run / "labels")
            remove_model(out / RUNS / run)


def _check_is_output(out: Location) -> None:
    if not (out / RUNS).exists():
        cause = f"it has no folder {RUNS}/" if out.exists() else "no such path"
        raise DaskclusterError(f"No runs at {out}: {cause}. Give a job's output folder.")


def _name(given: str) -> str:
    return given.rstrip("/").rpartition("/")[2]


def _find(out: Location, given: str) -> tuple[str, dict[str, Any]]:
    """By its id, its folder, or a start of its id that no other run has."""
    _check_is_output(out)
    name = _name(given)
    found = {run: document for run, document in documents(out).items() if name and run.startswith(name)}
    if len(found) != 1:
        fault = f"{len(found)} runs whose ids start with" if found else "no complete run"
        raise DaskclusterError(
            f"{out} has {fault} {name!r}. Give one of the ids that `daskcluster runs` lists."
        )
    return found.popitem()


def _check_remains(out: Location, state: Ledger, run: str) -> None:
    if run in state.removing or not (out / RUNS / run / COMPLETE).is_file():
        raise DaskclusterError(f"The run {run} is being removed by keep_runs. Choose another.")
