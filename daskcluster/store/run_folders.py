"""The folders in an output's runs/: their ids, and which of them are complete."""

from __future__ import annotations

import secrets
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

from daskcluster.errors import DaskclusterError
from daskcluster.store import model_json
from daskcluster.store.location import Location
from daskcluster.store.model_files import MODEL, RUN_ID, RUNS

#: The last file of a run. Without it, a folder may belong to a job that is still writing.
COMPLETE = "_SUCCESS"
# Reading a small file mostly waits for the store.
THREADS = 16


def new_id() -> str:
    """The time makes ids sort, and the random part keeps simultaneous runs apart."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{secrets.token_hex(4)}"


def fresh_ids(refit: dict[str, Any]) -> list[int]:
    """Return the ids that a refit gave out for the first time, from the `refit` of its provenance."""
    return [one for one in refit["new"] if one not in refit.get("returned", ())]


def documents(out: Location, after: str = "") -> dict[str, dict[str, Any]]:
    """The model.json of each complete run that is newer than the id `after`, the oldest first."""
    runs = [name for name in (out / RUNS).names() if RUN_ID.fullmatch(name) and name > after]
    with ThreadPoolExecutor(THREADS) as pool:
        found = pool.map(lambda run: document_of(out / RUNS / run), runs)
    return {run: document for run, document in zip(runs, found, strict=True) if document}


def document_of(folder: Location) -> dict[str, Any] | None:
    """The model.json of a complete run, less its bulk, as there may be thousands."""
    if folder.is_link() or not (folder / COMPLETE).is_file():
        return None
    try:
        document = model_json.decode((folder / MODEL).read() or b"", MODEL)
    except DaskclusterError:
        return None
    document["provenance"].pop("files", None)
    ids = {name: value for name, value in document["fitted"].items() if name in ("next_id", "label_ids")}
    return {name: document[name] for name in ("method", "scores", "provenance")} | {"fitted": ids}
