"""One model in one folder: model.json, and a Parquet file per table or the files of its groups.

Replacing model.json is the only step that changes which model a folder holds. The new tables are written
before it under names made from their digests, and take their plain names after it. A reader tries both names,
so a save that stops at any point leaves the old model or the new one, whole.

A file is replaced or removed only if its content shows that daskcluster wrote it. A name shows nothing.
"""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskcluster.errors import DaskclusterError
from daskcluster.io.options import StorageOptions
from daskcluster.methods.arguments import plain
from daskcluster.model import document
from daskcluster.model.base import Model
from daskcluster.model.document import LATEST, MODEL, RUNS, named_run
from daskcluster.model.groups import AnyModel, GroupedModel, is_grouped, section_digests, staged_name
from daskcluster.model.members import digest_of
from daskcluster.store.location import Location, PathLike
from daskcluster.store.member_files import finite_or_none, grouped_files, read_grouped

if TYPE_CHECKING:
    import pandas as pd

REPORT = "report.html"
RUN_ID = re.compile(r"\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{8}")

_SEAL = b"<!-- Written by daskcluster. SHA-256 of the above: "
# The reports of release 0.1.0 have no checksum, and all begin like this.
_UNSEALED_HEAD = b"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-"""


def write_model(
    model: AnyModel, folder: PathLike, storage_options: StorageOptions = None, report: bool = False
) -> Location:
    """Save `model` in `folder`, replacing any model that is there and removing that model's report.

    `report` says that the caller will add one.
    """
    location = Location.of(folder, storage_options)
    if (location / LATEST).is_file():
        raise DaskclusterError(
            f"{location} holds a job's runs or another {LATEST}, which would be loaded in place of a model "
            "saved there. Choose another folder."
        )
    write_folder(model, location, report)
    return location


def write_folder(model: AnyModel, folder: Location, report: bool = False) -> None:
    """Write the model's files, or refuse before any change if another's file has one of their names."""
    files, digests, content = _serialized(model)
    folder.make_folder()
    earlier = _own_files(folder)
    for name in (MODEL, *files, *[REPORT] * report):
        # A folder is never replaced, and in the report's place it costs only the report.
        taken = (folder / name).is_file() if name == REPORT else (folder / name).exists()
        if name not in earlier and (taken or (folder / name).is_link()):
            raise DaskclusterError(
                f"{folder / name} is not part of a daskcluster model, or was changed after it was saved, "
                "and saving would replace it. Move it, or choose another folder."
            )

    # A power cut must not take the earlier model along with the new one.
    durable = bool(earlier)
    for name, file in files.items():
        (folder / staged_name(name, digests[name])).write(file, durable)
    if REPORT in earlier:
        (folder / REPORT).remove()
    (folder / MODEL).write(content, durable)
    for name in files:
        (folder / staged_name(name, digests[name])).move_to(folder / name)
    for name in earlier - {MODEL, REPORT, *files}:
        (folder / name).remove()


def store_report(folder: Location, html: str) -> None:
    """Write report.html with a checksum, by which a later save knows that nobody has changed it."""
    content = html.encode(errors="replace")
    (folder / REPORT).write(content + _seal(content))


def remove_model(folder: Location) -> None:
    """Remove the files of the model in `folder`, and the folder too unless it holds others."""
    # model.json goes last, as it tells which files are the model's.
    for name in sorted(_own_files(folder), key=MODEL.__eq__):
        (folder / name).remove()
    folder.remove_if_empty()


def check_pointer(out: Location) -> None:
    """Refuse an output whose latest.json is another program's. One that is only cut short is ours."""
    if not (out / LATEST).is_file() or RUN_ID.fullmatch(named_run(out) or ""):
        return
    content = ((out / LATEST).read() or b"").rstrip(b"\0")
    try:
        ours = set(json.loads(content)) <= {"run", "path"}
    except (TypeError, ValueError):
        ours = b'{"run"'.startswith(b"".join(content.split())[:6])
    if not (ours and any(map(RUN_ID.fullmatch, (out / RUNS).names()))):
        raise DaskclusterError(
            f"{out / LATEST} was not written by daskcluster, and publishing a run would replace it. "
            "Move it, or choose another output."
        )


def read_model(path: PathLike, storage_options: StorageOptions = None) -> Any:
    """Read the `Model` or `GroupedModel` at a job's output folder, a run folder or a model.json."""
    return open_model(Location.of(path, storage_options))[0]


def open_model(location: Location) -> tuple[Any, dict[str, str]]:
    """Return the model, and what identifies it: the `path` and the `checksum` of its model.json."""
    file = document.find_model(location)
    document.check_size(file.size(), str(file))
    stored = document.parse(file.read() or b"", str(file))
    origin = {"path": str(file), "checksum": stored["checksum"]}
    if is_grouped(stored):
        return read_grouped(stored, partial(_pieces, file.parent)), origin
    tables = {name: _table_content(file.parent, name, digest) for name, digest in stored["tables"].items()}
    return _deserialized(stored, tables), origin


def to_files(model: AnyModel) -> dict[str, bytes]:
    """Return the content of each of a model's files, by name."""
    files, _, content = _serialized(model)
    return {MODEL: content} | {name: f if isinstance(f, bytes) else b"".join(f) for name, f in files.items()}


def from_files(files: Mapping[str, bytes]) -> Any:
    """Return the model whose files `to_files` gave."""
    stored = document.parse(files[MODEL], f"The pickle's {MODEL}")
    if is_grouped(stored):
        return read_grouped(stored, lambda name, _: (f"The pickle's {name}", [files[name]]))
    return _deserialized(stored, {name: files[f"{name}.parquet"] for name in stored["tables"]})


def json_safe(row: dict[str, Any]) -> dict[str, Any]:
    """Replace NaN and the infinities, which strict JSON lacks, with None."""
    return {key: finite_or_none(value) for key, value in row.items()}


def _serialized(model: AnyModel) -> tuple[Mapping[str, bytes | Iterable[bytes]], dict[str, str], bytes]:
    """Return the content and the digest of each of a model's other files by name, and its model.json.

    A score may be undefined and becomes null. Any other number that is not finite is refused.
    """
    files: Mapping[str, bytes | Iterable[bytes]]
    if isinstance(model, GroupedModel):
        stored, files = grouped_files(model)
    else:
        tables = {name: _to_parquet(table) for name, table in model.tables.items()}
        files = {f"{name}.parquet": content for name, content in tables.items()}
        stored = plain(document.to_document(model))
        stored["scores"] = json_safe(stored["scores"])
        stored["tables"] = {name: document.digest(content) for name, content in tables.items()}
    for key, value in stored.items():
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise DaskclusterError(f"The model's {key!r} cannot be saved as JSON: {error}.") from error
    content = (json.dumps(stored | {"checksum": document.checksum(stored)}, indent=2) + "\n").encode()
    document.check_size(len(content), "The model", "Fit fewer columns or clusters, or a smaller sample.")
    return files, _listed_files(stored), content


def _listed_files(stored: Mapping[str, Any]) -> dict[str, str]:
    """Return the digest of each file that a model.json lists, by the file's name."""
    tables = {f"{name}.parquet": digest for name, digest in stored["tables"].items() if name.isidentifier()}
    return tables | (section_digests(stored) if is_grouped(stored) else {})


def _deserialized(stored: dict[str, Any], tables: Mapping[str, bytes | None]) -> Model:
    frames = {
        name: pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False).to_pandas()
        for name, content in tables.items()
        if content is not None
    }
    return document.from_document(stored, frames)


def _own_files(folder: Location) -> set[str]:
    """Return the names of the files that the folder's model.json vouches for, if daskcluster wrote that."""
    try:
        listed = _listed_files(document.parse(_content(folder / MODEL), MODEL))
    except DaskclusterError:
        return set()
    names = {MODEL, REPORT} if _is_our_report(_content(folder / REPORT)) else {MODEL}
    for name, digest in listed.items():
        if not digest.isalnum():
            continue
        # A save that stopped before it moved a table has left the earlier model's under the plain name.
        if (folder / staged_name(name, digest)).is_file():
            names |= {staged_name(name, digest), name}
        elif (folder / name).is_file() and digest_of((folder / name).pieces()) == digest:
            names.add(name)
    return names


def _pieces(folder: Location, name: str, digest: str) -> tuple[str, Iterable[bytes]]:
    """Return what to call one of a grouped model's files, and its content, of which a lost one has none."""
    for file in (folder / staged_name(name, digest), folder / name):
        with suppress(FileNotFoundError):
            pieces = file.pieces()
            return str(folder / name), chain([next(pieces, b"")], pieces)
    return str(folder / name), []


def _content(file: Location) -> bytes:
    return (file.read() or b"") if file.is_file() else b""


def _seal(content: bytes) -> bytes:
    return _SEAL + f"{document.digest(content)} -->\n".encode()


def _is_our_report(content: bytes) -> bool:
    page, sealed, rest = content.rpartition(_SEAL)
    if sealed:
        return sealed + rest == _seal(page)
    return content.startswith(_UNSEALED_HEAD) and content.rstrip().endswith(b"</html>")


def _to_parquet(table: pd.DataFrame) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pandas(table, preserve_index=False), buffer)
    return buffer.getvalue()


def _table_content(folder: Location, name: str, digest: str) -> bytes | None:
    file = folder / f"{name}.parquet"
    content = (folder / staged_name(name, digest)).read() or file.read()
    if content is None:
        return None
    if document.digest(content) != digest:
        raise DaskclusterError(
            f"{file} is damaged or belongs to another model: its checksum is not the one in {MODEL}. "
            "Restore it, or remove it to load the model without this table."
        )
    return content
