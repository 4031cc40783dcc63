"""Removing a job's old runs."""

from __future__ import annotations

import re

from daskcluster.errors import DaskclusterError
from daskcluster.store import model_json
from daskcluster.store.location import Location
from daskcluster.store.model_files import MODEL, RUNS, latest_run

#: The last file of a run. Without it, a folder may belong to a job that is still writing.
COMPLETE = "_SUCCESS"
_RUN_ID = re.compile(r"\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{8}")


def prune(out: Location, n_kept: int) -> None:
    """Remove all but the newest `n_kept` complete runs. The latest, and whatever is not a run, stay."""
    folders = {name: out / RUNS / name for name in (out / RUNS).names() if _RUN_ID.fullmatch(name)}
    complete = [name for name, folder in folders.items() if _is_complete(folder)]
    for name in complete[:-n_kept]:
        # Another job may publish meanwhile, so the latest is looked up each time.
        if name != latest_run(out):
            folders[name].remove_folder()


def _is_complete(folder: Location) -> bool:
    if folder.is_link() or not (folder / COMPLETE).is_file():
        return False
    try:
        model_json.decode((folder / MODEL).read() or b"", MODEL)
    except DaskclusterError:
        return False
    return True
