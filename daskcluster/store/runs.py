"""A job's output folder: a folder per run, and latest.json naming the published one."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.credentials import redact
from daskcluster.io.options import StorageOptions
from daskcluster.store import ledger
from daskcluster.store.ledger import Ledger
from daskcluster.store.location import Location, PathLike
from daskcluster.store.model_files import MODEL, RUNS, check_pointer, write_folder
from daskcluster.store.result import FitResult
from daskcluster.store.run_folders import COMPLETE, fresh_ids, new_id

logger = logging.getLogger("daskcluster")


@dataclass(frozen=True)
class Base:
    """An output as a fit found it, which shows whether another writer has come between."""

    out: str
    state: Ledger
    refits: bool = False  #: whether the fit follows the output's earlier models


def check_output(out: PathLike, storage_options: StorageOptions = None) -> None:
    """Fail now, rather than after a long fit, if `out` cannot take a run."""
    _open_output(out, storage_options).check_writable()


def publish(
    record: FitResult,
    out: PathLike,
    storage_options: StorageOptions = None,
    complete: Callable[[Location], None] | None = None,
    base: Base | None = None,
) -> str:
    """Write `record` as a new run of `out`, make it the latest, and return its folder without credentials.

    `complete` adds to the run's folder before anything names it. A record that is held back is written,
    and does not become the latest.
    """
    root, run = _open_output(out, storage_options), new_id()
    if base is None or base.out != str(root):
        base = Base(str(root), ledger.read(root))
    folder = root / RUNS / run
    try:
        write_folder(record.amended(in_ledger=True), folder)
        if complete:
            complete(folder)
        folder.sync()
        (folder / COMPLETE).write(b"", durable=True)
    except BaseException:
        with suppress(OSError):
            folder.remove_folder()
        raise
    if not record.provenance.get("held_back"):
        _make_latest(root, run, record, base)
    return run_folder(out, run)


def _make_latest(root: Location, run: str, record: FitResult, base: Base) -> None:
    refit, replaced = record.provenance.get("refit"), None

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
        return state.with_latest(run, {"fitted": record.fitted, "provenance": record.provenance})

    if (latest := ledger.change(root, f"publish {run}", decide).latest) != run:
        raise DaskclusterError(
            f"Another writer changed {root} during this fit, and its run {latest} stays the latest. This fit "
            f"is kept as the run {run}. Run the job again to start from the present model, or promote it."
        )
    if replaced:
        logger.warning("This run takes the place of %s, which was published while it was fitted.", replaced)


def run_folder(out: PathLike, run: str) -> str:
    """The name of a run's folder, without credentials."""
    return f"{redact(os.fspath(out)).rstrip('/')}/{RUNS}/{run}"


def _open_output(out: PathLike, storage_options: StorageOptions) -> Location:
    root = Location.of(out, storage_options)
    if (root / MODEL).is_file():
        raise DaskclusterError(f"{root} holds a saved model, which runs would hide. Choose another output.")
    check_pointer(root)
    root.make_folder()
    return root
