"""Delta Lake's log, read by `deltalake`, whose own drivers are led to the store that fsspec reaches."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import fsspec
import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.credentials import scrub, secrets_of
from daskcluster.io.files.listing import shown_name
from daskcluster.io.files.stores import raise_unchained
from daskcluster.io.readers.snapshot import Entry, Snapshot, TableReader, missing_library_error

NAME = "Delta Lake"
# The reader features that change nothing in how a file is read, or that `snapshot` looks into.
_HARMLESS = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
_HARMLESS |= {"typeWidening", "typeWidening-preview", "variantType", "variantType-preview"}
# These words are all that tells refused credentials from a busy store.
_REFUSED = "The operation lacked"
# Reading a commit mostly waits for the store.
_THREADS = 16
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_MISREAD = re.compile(r"%[0-9A-Fa-f]{2}|[][|\\]")
#: `deltalake`'s name for each of s3fs's options.
_S3_NAMES = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "anon": "aws_skip_signature",
}
_AZURE_NAMES = ("account_key", "sas_token", "tenant_id", "client_id", "client_secret")
# With these, gcsfs looks for credentials where `deltalake` does too.
_FOUND_TOKENS = (None, "google_default", "cloud")
# `deltalake` writes with a token even when told not to sign. This key keeps it from looking for one.
_NOBODY = {"disable_oauth": True, "client_email": "", "private_key": "", "private_key_id": ""}


@contextmanager
def library(filesystem: fsspec.AbstractFileSystem, root: str) -> Iterator[Any]:
    """Yield the `deltalake` module, and report its errors as ours, without credentials."""
    name = shown_name(filesystem, root)
    try:
        import deltalake
    except ImportError:
        raise missing_library_error(name, NAME, "delta") from None
    try:
        yield deltalake
    except (OSError, deltalake.exceptions.DeltaError) as error:
        told = scrub(_COLOURS.sub("", str(error)), secrets_of(name, filesystem.storage_options))
        told = " ".join(told.split()).rstrip(".")
        if isinstance(error, OSError):
            kind = PermissionError if _REFUSED in told else type(error)
            raise_unchained(kind(f"Cannot use the {NAME} table {name} ({told}). Check storage_options."))
        fault = f"{name} is a table in the {NAME} format, but cannot be used ({told})."
        raise_unchained(DaskclusterError(f"{fault} Check its log, and any table_version."))


def snapshot(
    filesystem: fsspec.AbstractFileSystem, root: str, version: int | None, filtered: Sequence[str]
) -> Snapshot:
    """Read one version's list of files, with the bounds of the `filtered` columns."""
    url, options = address(filesystem, root)
    if version is not None and not 0 <= version < 2**63:
        raise DaskclusterError(f"table_version is {version}, which no {NAME} table has. They count from 0.")
    with library(filesystem, root) as deltalake:
        table = deltalake.DeltaTable(url, version, storage_options=options)
        _refuse_unreadable(table, shown_name(filesystem, root))
        schema, partitions = pa.schema(table.schema().to_arrow()), table.metadata().partition_columns
        actions = pa.table(table.get_add_actions(flatten=True))
    wanted = [f"partition.{name}" for name in partitions]
    wanted += [f"{end}.{name}" for name in set(filtered) for end in ("min", "max")]
    columns = ["path", "size_bytes", "modification_time", *set(wanted).intersection(actions.column_names)]
    entries = []
    rows = pa.table({name: _plain(actions[name]) for name in columns}).to_pylist()
    for row in sorted(rows, key=lambda row: (row["modification_time"], row["path"])):
        path, constants = unquote(row["path"]), {name: row[f"partition.{name}"] for name in partitions}
        bounds = {item.name: _bounds(row, item) for item in schema if item.name in filtered} | {
            name: (value, value) for name, value in constants.items()
        }
        place = filesystem._strip_protocol(path) if ":/" in path else f"{root}/{path}"
        entries.append(Entry(place, row["size_bytes"], constants, bounds))
    return Snapshot(NAME, table.version(), TableReader(schema, frozenset(partitions)), entries)


def compactions(
    filesystem: fsspec.AbstractFileSystem, root: str, since: int, until: int
) -> list[tuple[int, int]]:
    """Return the versions around each commit that removed files, and marks all its files as no change."""

    def compacts(version: int) -> bool:
        try:
            lines = filesystem.cat_file(f"{root}/_delta_log/{version:020d}.json").splitlines()
        except FileNotFoundError:
            return False
        actions = [item for line in lines if line.strip() for item in json.loads(line).items()]
        changes = [action.get("dataChange", True) for kind, action in actions if kind in ("add", "remove")]
        return any(kind == "remove" for kind, _ in actions) and not any(changes)

    versions = range(since + 1, until + 1)
    with ThreadPoolExecutor(_THREADS) as pool:
        return [(version - 1, version) for version in compress(versions, pool.map(compacts, versions))]


def _plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return times as counts, since Python has no year 10000, in which 9999-12-31 ends west of UTC."""
    if pa.types.is_timestamp(cells.type):
        return cells.cast(pa.timestamp("us", cells.type.tz)).cast(pa.int64())
    return cells.cast(pa.int32()) if pa.types.is_date32(cells.type) else cells


def _bounds(row: dict[str, Any], column: pa.Field) -> tuple[Any, Any]:
    """Return a file's least and greatest number or time, widened because the log rounds them."""
    low, high = row.get(f"min.{column.name}"), row.get(f"max.{column.name}")
    if not (isinstance(low, int | float) and isinstance(high, int | float)):
        return None, None
    if pa.types.is_timestamp(column.type):
        return low - 1000, high + 1000
    if pa.types.is_float64(column.type):
        # A column that was widened has its old files' bounds in the few digits of a float32.
        return low - abs(low) * 2.0**-23, high + abs(high) * 2.0**-23
    return low, high


def _refuse_unreadable(table: Any, name: str) -> None:
    features = set(table.protocol().reader_features or ())
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        fault, remedy = "column mapping", "Copy it to a table without that"
    elif unknown := features - _HARMLESS:
        fault, remedy = f"the feature {min(unknown)}", "Copy it to a table without that"
    elif "deletionVectors" in features and any(batch.num_rows for batch in table.deletion_vectors()):
        fault, remedy = "deletion vectors", "Apply them with REORG TABLE ... APPLY (PURGE)"
    else:
        return
    raise DaskclusterError(
        f"The {NAME} table {name} has {fault}, which daskcluster does not read. {remedy}, or pass the Arrow "
        f"stream of a {NAME} library."
    )


def address(filesystem: fsspec.AbstractFileSystem, root: str) -> tuple[str, dict[str, str]]:
    """Return a table's URL and storage options in the form that `deltalake` takes."""
    protocols = filesystem.protocol if isinstance(filesystem.protocol, tuple) else (filesystem.protocol,)
    refusal = f"{shown_name(filesystem, root)} cannot be used as a Delta Lake table, as `deltalake`"
    if misread := _MISREAD.search(root):
        raise DaskclusterError(f"{refusal} misreads the {misread[0]!r} in its path. Rename the folder.")
    if "file" in protocols:
        return Path(root).as_uri(), {}
    if "s3" in protocols:
        protocol, given = "s3", _s3(filesystem)
    elif "gs" in protocols:
        protocol, given = "gs", _google(filesystem, refusal)
    elif "abfs" in protocols:
        protocol, given = "abfs", _azure(filesystem)
    else:
        raise DaskclusterError(
            f"{refusal} reaches only disks, S3, Google Cloud Storage and Azure. Move it to one of those."
        )
    given["allow_http"] = any(str(value).startswith("http://") for value in given.values())
    options = {name: "true" if value is True else str(value) for name, value in given.items() if value}
    return f"{protocol}://{quote(root, safe='/@=')}", options


def _s3(filesystem: Any) -> dict[str, Any]:
    given = {**filesystem.storage_options, **(filesystem.storage_options.get("client_kwargs") or {})}
    return {theirs: given.get(ours) for ours, theirs in _S3_NAMES.items()}


def _google(filesystem: Any, refusal: str) -> dict[str, Any]:
    token = filesystem.storage_options.get("token")
    options: dict[str, Any] = {"google_base_url": filesystem.base.removesuffix("/storage/v1/")}
    if filesystem.credentials.credentials is None:
        options |= {"google_skip_signature": True, "google_service_account_key": json.dumps(_NOBODY)}
    elif isinstance(token, dict):
        options["google_service_account_key"] = json.dumps(token)
    elif isinstance(token, str) and os.path.isfile(token):
        options["google_application_credentials"] = token
    elif token not in _FOUND_TOKENS:
        raise DaskclusterError(f"{refusal} cannot use this kind of token. Give a service account's file.")
    return options


def _azure(filesystem: Any) -> dict[str, Any]:
    from azure.core.utils import parse_connection_string

    client, options = filesystem.service_client, {name: getattr(filesystem, name) for name in _AZURE_NAMES}
    if filesystem.connection_string:
        login = parse_connection_string(filesystem.connection_string)
        options = {"account_key": login.get("accountkey"), "sas_token": login.get("sharedaccesssignature")}
    return options | {
        "account_name": client.account_name or filesystem.account_name,
        "azure_storage_endpoint": f"{client.scheme}://{client.primary_hostname}",
        "azure_skip_signature": filesystem.storage_options.get("anon"),
    }
