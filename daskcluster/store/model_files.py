"""One model in one folder: model.json, and a Parquet file per table.

Replacing model.json is the only step that changes which model a folder holds. The new tables are written
before it under names made from their digests, and take their plain names after it. A reader tries both names,
so a save that stops at any point leaves the old model or the new one, whole.
"""

from __future__ import annotations

import io
import json
import re
from contextlib import suppress
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from daskcluster.data.options import StorageOptions
from daskcluster.errors import DaskclusterError
from daskcluster.features.schema import Schema
from daskcluster.store import model_json
from daskcluster.store.location import Location, PathLike
from daskcluster.store.result import FitResult

if TYPE_CHECKING:
    import pandas as pd

MODEL = "model.json"
LATEST = "latest.json"
RUNS = "runs"
REPORT = "report.html"


def write_model(
    record: FitResult, folder: PathLike, storage_options: StorageOptions = None, report: bool = False
) -> Location:
    """Save `record` in `folder`, replacing any model that is there and removing that model's report.

    `report` says that the caller will add one.
    """
    location = Location.of(folder, storage_options)
    if (location / LATEST).is_file():
        raise DaskclusterError(
            f"{location} holds a job's runs, and a model saved there would hide them. Choose another folder."
        )
    names = [MODEL, *(f"{name}.parquet" for name in record.tables), *[REPORT] * report]
    taken = [name for name in names if (location / name).is_file()]
    # A damaged model is still known by its table.
    ours = MODEL in taken and (
        "components.parquet" in taken or b'"format_version"' in ((location / MODEL).read() or b"")
    )
    if taken and not ours:
        raise DaskclusterError(
            f"{location / taken[0]} is not part of a daskcluster model, and saving would replace it. "
            "Move it, or choose another folder."
        )
    write_folder(record, location)
    return location


def write_folder(record: FitResult, folder: Location) -> None:
    tables = {name: _to_parquet(table) for name, table in record.tables.items()}
    digests = {name: model_json.digest(content) for name, content in tables.items()}
    document = model_json.encode(record, digests)
    folder.make_folder()
    earlier = _listed_tables(folder)

    for name, content in tables.items():
        _staged(folder, name, digests[name]).write(content)
    if (folder / MODEL).is_file():
        (folder / REPORT).remove()
    (folder / MODEL).write(document)
    for name in tables:
        _staged(folder, name, digests[name]).move_to(folder / f"{name}.parquet")
    for name, digest in earlier.items():
        _staged(folder, name, digest).remove()
        if name not in tables:
            (folder / f"{name}.parquet").remove()


def read_model(path: PathLike, storage_options: StorageOptions = None) -> FitResult:
    """Read the model at a job's output folder, a run folder or a model.json."""
    return open_model(Location.of(path, storage_options))[0]


def open_model(location: Location) -> tuple[FitResult, dict[str, str]]:
    """The model, and what identifies it: the `path` and the `checksum` of its model.json."""
    file = _find_model(location)
    model_json.check_size(file.size(), str(file), f"Give a {MODEL} or its folder.")
    document = model_json.decode(file.read() or b"", str(file))
    tables = {name: _read_table(file.parent, name, digest) for name, digest in document["tables"].items()}
    record = FitResult(
        **{key: document[key] for key in model_json.RESULT_KEYS},
        schema=Schema.restore(document),
        tables={name: table for name, table in tables.items() if table is not None},
    )
    return record, {"path": str(file), "checksum": document["checksum"]}


def named_run(out: Location) -> str | None:
    """The id in an output's latest.json, if it has one that can be read."""
    try:
        run = json.loads((out / LATEST).read() or b"")["run"]
    except (KeyError, TypeError, ValueError):
        return None
    return run if isinstance(run, str) and re.fullmatch(r"\w[\w.-]*", run) else None


def latest_run(out: Location) -> str | None:
    """The id of the run that a job's output names, if it names one yet. A damaged pointer is an error."""
    return _follow(out / LATEST).parent.path.rpartition("/")[2] if (out / LATEST).is_file() else None


def _find_model(location: Location) -> Location:
    if location.is_file():
        return _follow(location) if location.path.rpartition("/")[2] == LATEST else location
    if (location / LATEST).is_file():
        return _follow(location / LATEST)
    if (location / MODEL).is_file():
        return location / MODEL
    cause = f"it holds neither {LATEST} nor {MODEL}" if location.exists() else "no such path"
    raise DaskclusterError(
        f"No model at {location}: {cause}. Give a job's output folder, a run folder or a {MODEL}."
    )


def _follow(latest: Location) -> Location:
    remedy = f"Give one of the folders in {latest.parent / RUNS} instead, or promote one."
    if (run := named_run(latest.parent)) is None:
        raise DaskclusterError(f"{latest} is damaged: it does not name a run. {remedy}")
    file = latest.parent / RUNS / run / MODEL
    if not file.is_file():
        raise DaskclusterError(f"{latest} names the run {run}, whose {MODEL} is missing. {remedy}")
    return file


def _staged(folder: Location, name: str, digest: str) -> Location:
    return folder / f".{name}.{digest[:16]}.staged"


def _listed_tables(folder: Location) -> dict[str, str]:
    """The tables of the model that is in `folder` now. Other files there are not ours to remove."""
    with suppress(DaskclusterError):
        listed = model_json.decode((folder / MODEL).read() or b"", MODEL)["tables"]
        return {name: digest for name, digest in listed.items() if name.isidentifier() and digest.isalnum()}
    return {}


def _to_parquet(table: pd.DataFrame) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pandas(table, preserve_index=False), buffer)
    return buffer.getvalue()


def _read_table(folder: Location, name: str, digest: str) -> pd.DataFrame | None:
    file = folder / f"{name}.parquet"
    content = _staged(folder, name, digest).read() or file.read()
    if content is None:
        return None
    if model_json.digest(content) != digest:
        raise DaskclusterError(
            f"{file} is damaged or belongs to another model: its checksum is not the one in {MODEL}. "
            "Restore it, or remove it to load the model without this table."
        )
    return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False).to_pandas()
