"""The runs in a job's output folder: publishing, listing, promoting, pinning and removing them."""

from __future__ import annotations

import logging
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.credentials import redact
from daskcluster.io.options import StorageOptions
from daskcluster.model.document import MODEL, RUNS, named_run
from daskcluster.model.groups import AnyModel
from daskcluster.store import ledger
from daskcluster.store.labels import remove_labels
from daskcluster.store.ledger import COMPLETE, Ledger, documents, fresh_ids
from daskcluster.store.location import Location, PathLike
from daskcluster.store.model_files import check_pointer, open_model, remove_model, write_folder
from daskcluster.wording import abridge

logger = logging.getLogger("daskcluster")
_OVERTAKEN = "Another writer changed the output while this run was fitted."


@dataclass(frozen=True)
class Base:
    """The state of an output when a fit began, which shows whether another writer has come between."""

    out: str
    state: Ledger
    refits: bool = False  #: whether the fit follows the output's earlier models


def check_output(out: PathLike, storage_options: StorageOptions = None) -> None:
    """Fail now, rather than after a long fit, if `out` cannot take a run."""
    _open_output(out, storage_options).check_writable()


def publish(
    model: AnyModel,
    out: PathLike,
    storage_options: StorageOptions = None,
    complete: Callable[[Location], None] | None = None,
    base: Base | None = None,
) -> str:
    """Write `model` as a new run of `out`, make it the latest, and return its folder without credentials.

    `complete` adds to the run's folder before anything names it. A model that is held back is written,
    and does not become the latest.
    """
    root, run = _open_output(out, storage_options), _new_run_id()
    if base is None or base.out != str(root):
        base = Base(str(root), ledger.read(root))
    folder = root / RUNS / run
    try:
        write_folder(model.amended(in_ledger=True), folder)
        if complete:
            complete(folder)
        folder.sync()
        (folder / COMPLETE).write(b"", durable=True)
    except BaseException:
        with suppress(OSError):
            folder.remove_folder()
        raise
    if not model.provenance.held_back:
        _make_latest(root, run, model, base)
    return run_folder(out, run)


def _make_latest(root: Location, run: str, model: AnyModel, base: Base) -> None:
    refit, replaced = model.provenance.refit, None

    def decide(state: Ledger) -> Ledger:
        nonlocal replaced
        replaced = state.latest if state.latest != base.state.latest else None
        # A refit's ids follow from the output as it found it. A fresh fit only yields to a promotion.
        reused = (
            refit
            and state.number > base.state.number
            and any(one < state.next_id for one in fresh_ids(refit))
        )
        if reused or (replaced and (base.refits or state.last_promotion > base.state.number)):
            return replace(state, overtaken=[*state.overtaken, run])
        return state.with_latest(run, ledger.entry_of(model))

    if (latest := ledger.change(root, f"publish {run}", decide).latest) != run:
        raise DaskclusterError(
            f"Another writer changed {root} during this fit, and its run {latest} stays the latest. This fit "
            f"is kept as the run {run}. Run the job again to start from the present model, or promote it."
        )
    if replaced:
        logger.warning("This run takes the place of %s, which was published while it was fitted.", replaced)


def run_folder(out: PathLike, run: str) -> str:
    """Return the name of a run's folder, without credentials."""
    return f"{redact(os.fspath(out)).rstrip('/')}/{RUNS}/{run}"


def _open_output(out: PathLike, storage_options: StorageOptions) -> Location:
    root = Location.of(out, storage_options)
    if (root / MODEL).is_file():
        raise DaskclusterError(f"{root} holds a saved model, which runs would hide. Choose another output.")
    check_pointer(root)
    root.make_folder()
    return root


def _new_run_id() -> str:
    """Return an id that sorts by time, with a random part that keeps simultaneous runs apart."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{secrets.token_hex(4)}"


def list_runs(out: Location) -> list[dict[str, Any]]:
    """Describe the complete runs, the oldest first."""
    _check_is_output(out)
    state, latest = ledger.read(out), named_run(out)
    return [
        {
            "run": run,
            "method": document["method"],
            "k": document["scores"].get("k"),
            **({"n_groups": document["n_groups"]} if "n_groups" in document else {}),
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
    run, document = _find_run(out, given)
    # A damaged run must not take a sound one's place.
    open_model(out / RUNS / run)
    (out / RUNS / run).sync()
    started = ledger.read(out)

    def decide(state: Ledger) -> Ledger:
        _check_not_removed(out, state, run)
        if state.latest not in (started.latest, run):
            raise DaskclusterError(
                f"The run {state.latest} was published to {out} meanwhile, so nothing was promoted. Look at "
                "it with `daskcluster runs`, and promote again."
            )
        taken = [str(one) for one in _new_ids(document) if one < state.next_id]
        if taken and not state.was_published(run, document):
            raise DaskclusterError(
                f"The run {run} was held back, and other clusters have been published under its new ids "
                f"({abridge(taken)}). Fit its data again with --no-gate, which gives them unused ones."
            )
        return state.promoted(out, run, document)

    ledger.change(out, f"promote {run}", decide)
    return run


def _new_ids(document: dict[str, Any]) -> list[int]:
    """Return the ids of the clusters that a run took from no earlier model."""
    refit = document["provenance"].get("refit")
    return fresh_ids(refit) if refit else list(document["fitted"].get("label_ids", ()))


def pin(out: Location, given: str, pinned: bool = True) -> str:
    """Protect a run from `prune`, or stop protecting it, and return its id."""
    name = _run_name(given)
    run = name if not pinned and name in ledger.read(out).pinned else _find_run(out, given)[0]

    def decide(state: Ledger) -> Ledger:
        if pinned:
            _check_not_removed(out, state, run)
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


def _run_name(given: str) -> str:
    return given.rstrip("/").rpartition("/")[2]


def _find_run(out: Location, given: str) -> tuple[str, dict[str, Any]]:
    """Return the id and document of the run given by its id, its folder, or a unique start of its id."""
    _check_is_output(out)
    name = _run_name(given)
    found = {run: document for run, document in documents(out).items() if name and run.startswith(name)}
    if len(found) != 1:
        fault = f"{len(found)} runs whose ids start with" if found else "no complete run"
        raise DaskclusterError(
            f"{out} has {fault} {name!r}. Give one of the ids that `daskcluster runs` lists."
        )
    return found.popitem()


def _check_not_removed(out: Location, state: Ledger, run: str) -> None:
    if run in state.removing or not (out / RUNS / run / COMPLETE).is_file():
        raise DaskclusterError(f"The run {run} is being removed by keep_runs. Choose another.")
