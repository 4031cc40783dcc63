"""What an output remembers beyond latest.json, and the one way in which either changes.

Each change is a numbered entry that holds the whole state, and only one writer can create a number. So a
writer that has missed a change finds its number taken, and decides again. latest.json follows the entry, and
a mark follows that. An entry without the mark counts, and latest.json catches up with the next one. If
latest.json differs from a marked entry, a person or an earlier release has changed it, and that stands.
"""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from itertools import dropwhile
from typing import Any

from daskcluster.errors import DaskclusterError
from daskcluster.model.document import LATEST, MODEL, RUNS, named_run, parse
from daskcluster.model.groups import AnyModel, GroupedModel, is_grouped, member_keys
from daskcluster.store.location import Location
from daskcluster.store.model_files import RUN_ID, check_pointer

FORMAT_VERSION = 1
LEDGER = "ledger"
_STATE, _APPLIED = "state.json", "applied"
#: The last file of a run. Without it, a folder may belong to a job that is still writing.
COMPLETE = "_SUCCESS"
# Reading a small file mostly waits for the store.
_THREADS = 16


@dataclass(frozen=True)
class Ledger:
    """An output's state after entry `number`."""

    number: int = 0
    latest: str | None = None
    identity: str | None = None  #: the digest of its input and settings, which outlasts the run
    next_id: int = 0  #: the first cluster id that no published run has used
    counted: str = ""  #: the newest run that `next_id` is known to cover
    last_promotion: int = 0  #: the number of that entry
    pinned: list[str] = field(default_factory=list)
    #: the runs that were rolled back, each with the digest of its input and settings
    rejected: dict[str, str | None] = field(default_factory=dict)
    overtaken: list[str] = field(default_factory=list)  #: the runs that another writer kept from publishing
    accepted: list[str] = field(default_factory=list)  #: those and the gate's, once promoted
    removing: list[str] = field(default_factory=list)

    def was_published(self, run: str, document: dict[str, Any]) -> bool:
        """Return whether the run with this model.json has ever been the latest."""
        return run in self.accepted or not (document["provenance"].get("held_back") or run in self.overtaken)

    def stands(self, run: str, document: dict[str, Any]) -> bool:
        """Return whether the run was published and has not been rolled back."""
        return self.was_published(run, document) and run not in self.rejected

    def with_latest(self, run: str, document: dict[str, Any]) -> Ledger:
        """Return the state in which this run is the latest, and its cluster ids count as used."""
        next_id = max(self.next_id, document["fitted"].get("next_id", 0))
        return replace(self, latest=run, identity=document["provenance"].get("identity"), next_id=next_id)

    def promoted(self, out: Location, run: str, document: dict[str, Any]) -> Ledger:
        """Return the state in which this run is the latest, and those published after it are rejected."""
        entered = _publications(out, self.number)
        unentered = {
            name: other["provenance"].get("identity")
            for name, other in documents(out, after=run).items()
            if not other["provenance"].get("in_ledger") and self.was_published(name, other)
        }
        # Runs are published in the order of their ids, but for those that were accepted later.
        late = set(dropwhile(run.__ne__, entered)).intersection(self.accepted)
        later = {name: digest for name, digest in (entered | unentered).items() if name > run or name in late}
        chosen = self.with_latest(run, document)
        rejected = {
            name: digest if digest != chosen.identity else None
            for name, digest in (self.rejected | later).items()
            if name != run
        }
        accepted = self.accepted if self.was_published(run, document) else [*self.accepted, run]
        return replace(chosen, rejected=rejected, accepted=accepted, last_promotion=self.number + 1)


def read(out: Location) -> Ledger:
    """Return the output's present state."""
    ledger = _last_state(out)
    if not ledger.number or (_entry_folder(out, ledger.number) / _APPLIED).is_file():
        ledger = _following_pointer(out, ledger)
    # An earlier release's runs made no entries.
    newer = documents(out, after=ledger.counted)
    used = [
        document["fitted"].get("next_id", 0)
        for run, document in newer.items()
        if not document["provenance"].get("in_ledger") and ledger.was_published(run, document)
    ]
    return replace(ledger, next_id=max([ledger.next_id, *used]), counted=max([ledger.counted, *newer]))


def _following_pointer(out: Location, ledger: Ledger) -> Ledger:
    """Account for outside changes to latest.json. If the file is lost, its run stays the latest."""
    if (named := named_run(out)) is None:
        remains = ledger.latest and (out / RUNS / ledger.latest).exists()
        return ledger if remains else replace(ledger, latest=None, identity=None)
    if named == ledger.latest:
        return ledger
    if (document := document_of(out / RUNS / named)) is None:
        return replace(ledger, latest=named, identity=None)
    if not ledger.latest or (named > ledger.latest and not document["provenance"].get("in_ledger")):
        return ledger.with_latest(named, document)
    return ledger.promoted(out, named, document)


def change(out: Location, action: str, decide: Callable[[Ledger], Ledger]) -> Ledger:
    """Enter what `decide` makes of the present state. It is asked again if another writer comes first."""
    check_pointer(out)
    while True:
        before = read(out)
        after = replace(decide(before), number=before.number + 1)
        # The token tells this entry from an equal one of another writer.
        facts = {"action": action, "time": datetime.now(UTC).isoformat(), "token": secrets.token_hex(4)}
        content = json.dumps({"format_version": FORMAT_VERSION, **facts, "state": asdict(after)}, indent=2)
        if _entry_folder(out, after.number).claim(_STATE, content.encode() + b"\n"):
            _update_pointer(out, after)
            return after


def _update_pointer(out: Location, ledger: Ledger) -> None:
    """Write latest.json until it matches the last entry, since a slow writer may write an outdated run."""
    while True:
        if ledger.latest and ledger.latest != named_run(out):
            pointer = {"run": ledger.latest, "path": f"{RUNS}/{ledger.latest}"}
            (out / LATEST).write(json.dumps(pointer, indent=2).encode() + b"\n", durable=True)
        if (last := _last_state(out)).number == ledger.number:
            with (_entry_folder(out, ledger.number) / _APPLIED).stream():
                return
        ledger = last


def _entry_folder(out: Location, number: int) -> Location:
    return out / LEDGER / f"{number:06d}"


def _entry_numbers(out: Location) -> list[int]:
    return sorted(int(name) for name in (out / LEDGER).names() if name.isdecimal())


def _last_state(out: Location) -> Ledger:
    return _read_state(out, numbers[-1]) if (numbers := _entry_numbers(out)) else Ledger()


def _publications(out: Location, last: int) -> dict[str, str | None]:
    """Return each run that was the latest up to entry `last`, with its identity, in order of publication."""
    with ThreadPoolExecutor(_THREADS) as pool:
        states = pool.map(
            partial(_read_state, out), [number for number in _entry_numbers(out) if number <= last]
        )
        return {state.latest: state.identity for state in states if state.latest}


def _read_state(out: Location, number: int) -> Ledger:
    file = _entry_folder(out, number) / _STATE
    try:
        document = json.loads(file.read() or b"")
        if document["format_version"] <= FORMAT_VERSION:
            return Ledger(**document["state"])
    except (KeyError, TypeError, ValueError):
        raise DaskclusterError(
            f"{file} is damaged. Restore it, or remove its folder to forget that change."
        ) from None
    raise DaskclusterError(f"{file} was written by a newer daskcluster. Upgrade it.")


def fresh_ids(refit: Mapping[str, Any]) -> list[int]:
    """Return the ids that a refit gave out for the first time, from the `refit` of its provenance."""
    return [one for one in refit["new"] if one not in refit.get("returned", ())]


def documents(out: Location, after: str = "") -> dict[str, dict[str, Any]]:
    """Return the model.json of each complete run that is newer than the id `after`, the oldest first."""
    runs = [name for name in (out / RUNS).names() if RUN_ID.fullmatch(name) and name > after]
    with ThreadPoolExecutor(_THREADS) as pool:
        found = pool.map(lambda run: document_of(out / RUNS / run), runs)
    return {run: document for run, document in zip(runs, found, strict=True) if document}


def document_of(folder: Location) -> dict[str, Any] | None:
    """Return the small parts of a run's model.json, or None if the run is incomplete or damaged."""
    if folder.is_link() or not (folder / COMPLETE).is_file():
        return None
    try:
        document = parse((folder / MODEL).read() or b"", MODEL)
    except DaskclusterError:
        return None
    document["provenance"].pop("files", None)
    small = {name: document[name] for name in ("method", "scores", "provenance")}
    if is_grouped(document):
        ids = _ids_of_groups(document["fitted"]["cluster_ids"])
        return small | {"fitted": ids, "n_groups": len(member_keys(document))}
    ids = {name: value for name, value in document["fitted"].items() if name in ("next_id", "label_ids")}
    return small | {"fitted": ids}


def entry_of(model: AnyModel) -> dict[str, Any]:
    """Return the parts of a model's model.json that `Ledger.with_latest` reads."""
    if isinstance(model, GroupedModel):
        ids = _ids_of_groups(model.cluster_ids.tolist())
    else:
        ids = {"next_id": int(model.fitted.next_id)}
    return {"fitted": ids, "provenance": {"identity": model.provenance.identity}}


def _ids_of_groups(ids: list[int]) -> dict[str, Any]:
    """Count an id as used once any group has had it, so that no group reuses one after a rollback."""
    return {"label_ids": ids, "next_id": max(ids) + 1}
