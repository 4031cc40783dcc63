"""Labels as a Delta Lake table, which one commit changes from one run's rows to the next's.

Each commit names a manifest in `_daskcluster/`, like that of a folder of labels. Files that a commit has
dropped stay for readers of earlier versions, until the table is vacuumed.

Labels are written as plain files and then committed, so no Delta library checks or lays out their rows. The
types and table features listed here are those known to be right, and anything else is refused.
"""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from daskcluster.errors import DaskclusterError
from daskcluster.io.readers import delta
from daskcluster.store.labels import FORMAT_VERSION, Staging
from daskcluster.store.location import Location, is_draft
from daskcluster.wording import abridge

_MANIFESTS, _LOG, _RUN_PROPERTY = "_daskcluster", "_delta_log", "daskcluster.run"
# These ask nothing of a commit that only adds and removes whole files.
_HONOURED = {"changeDataFeed", "timestampNtz", "vacuumProtocolCheck"}
# These ask nothing until a property or a column uses them, and those are checked.
_DORMANT = {"appendOnly", "checkConstraints", "columnMapping", "generatedColumns", "identityColumns"}
_DORMANT |= {"invariants", "variantType"}
# The starts of the properties that only tune the log, statistics or maintenance, in lower case.
_TUNING = (
    "autooptimize.",
    "checkpoint.writestats",
    "checkpointinterval",
    "checkpointretention",
    "dataskipping",
    "deletedfileretention",
    "enablechangedatafeed",
    "enableexpiredlogcleanup",
    "isolationlevel",
    "logretention",
    "minreaderversion",
    "minwriterversion",
    "settransactionretention",
    "targetfilesize",
    "tunefilesizes",
)
_RULES = ("delta.", "CURRENT_DEFAULT", "EXISTS_DEFAULT", "__CHAR_VARCHAR")
_MOST_DIGITS = 38
# Other layouts of the same values become the one that Delta's readers expect.
_DELTA_TYPES = {
    **{kind: kind for kind in (pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float64())},
    **dict.fromkeys((pa.uint8(), pa.uint16(), pa.uint32()), pa.int64()),
    pa.uint64(): pa.decimal128(20, 0),
    **dict.fromkeys((pa.float16(), pa.float32()), pa.float32()),
    **dict.fromkeys((pa.null(), pa.string(), pa.large_string(), pa.string_view()), pa.string()),
    **dict.fromkeys((pa.binary(), pa.large_binary(), pa.binary_view()), pa.binary()),
    **dict.fromkeys((pa.date32(), pa.date64()), pa.date32()),
}


class LabelTable:
    """Stores `Labels` in one commit, which fails if the table has had another since it was opened."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self._url, self._options = delta.address(folder.fs, folder.path)
        names = [name for name in ([] if folder.is_file() else folder.names()) if not is_draft(name)]
        if folder.is_file() or (names and _MANIFESTS not in names):
            raise DaskclusterError(
                f"{folder} is not a Delta table of daskcluster's labels, and holds "
                f"{abridge(names) or 'a file'}. Choose a new or empty folder."
            )
        with self._library() as deltalake:
            logged = any(name.endswith(".json") for name in (folder / _LOG).names())
            self._table = deltalake.DeltaTable(self._url, storage_options=self._options) if logged else None
        self._run = self._table and self._run_of(self._table.version())
        if self._table and (faults := [*_unsupported_features(self._table), *self._foreign_columns()]):
            raise DaskclusterError(
                f"The Delta table {folder} has {faults[0]}, which daskcluster cannot honour when it replaces "
                "the labels. Nothing was written. Choose a new folder, and merge from there into this table."
            )
        folder.check_writable()

    def stored(self, schema: pa.Schema) -> pa.Schema:
        """Return the columns in the types that Delta Lake has, without the rules of the input's own."""
        if len({name.lower() for name in schema.names}) < len(schema):
            raise DaskclusterError(
                f"A Delta table ignores case, so it cannot tell some of {abridge(schema.names)} apart. Keep "
                "only one of each name, or write Parquet."
            )
        fields = []
        for item in schema:
            try:
                fields.append(pa.field(item.name, _delta_type(item.type)))
            except TypeError:
                raise DaskclusterError(
                    f"Column {item.name!r} cannot be kept in a Delta table, which has no type for "
                    f"{item.type}. Keep another key, or write Parquet."
                ) from None
        return pa.schema(fields, schema.metadata)

    def manifest(self) -> dict[str, Any] | None:
        """Return the manifest, or None if another program made the last commit and may have changed files."""
        content = self._run and self._manifest(self._run).read()
        return json.loads(content) if content else None

    def is_tidy(self) -> bool:
        return True

    @contextmanager
    def new_run(self) -> Iterator[Staging]:
        run = secrets.token_hex(8)
        (self.folder / _MANIFESTS).make_folder()
        # From now on the folder is known as ours, even if this run is killed.
        self._manifest(run).write(b"")
        self._committing = False
        try:
            yield Staging(self.folder, run, "part-{token}-{run}.parquet")
        except BaseException:
            # A commit that seemed to fail may have arrived.
            with suppress(OSError):
                for name in () if self._committing else self.folder.names():
                    if name.endswith(f"{run}.parquet"):
                        (self.folder / name).remove()
                if not self._committing and len((self.folder / _MANIFESTS).names()) > 1:
                    self._manifest(run).remove()
            raise

    def commit(
        self, staging: Staging, parts: Sequence[str], facts: dict[str, Any], schema: pa.Schema
    ) -> None:
        staging.check_arrived(parts)
        earlier = set((self.manifest() or {}).get("parts", ()))
        document = {"format_version": FORMAT_VERSION, **facts, "parts": list(parts)}
        self._manifest(staging.run).write(json.dumps(document, indent=2).encode() + b"\n")
        added = {name: self._bytes_and_rows(name) for name in parts if name not in earlier}
        self._committing = True
        with self._library() as deltalake:
            from deltalake import transaction

            now = int(1000 * time.time())
            # Readers that go by the time of a file then meet the rows in order.
            actions: list[Any] = [
                transaction.AddAction(name, size, {}, now + index, True, json.dumps({"numRecords": n_rows}))
                for index, (name, (size, n_rows)) in enumerate(added.items())
            ]
            kept = earlier.intersection(parts)
            if kept:
                # A change data feed reads the removed files, and needs their sizes.
                actions += [
                    transaction.RemoveAction(file["path"], True, now, file["size_bytes"], {})
                    for file in self._files()
                    if file["path"] not in kept
                ]
            properties = deltalake.CommitProperties({_RUN_PROPERTY: staging.run}, max_commit_retries=0)
            columns = deltalake.Schema.from_arrow(self._commented(schema))
            try:
                if self._table is None:
                    transaction.create_table_with_add_actions(
                        self._url,
                        columns,
                        actions,
                        storage_options=self._options,
                        commit_properties=properties,
                    )
                else:
                    self._allow_local_times(deltalake, columns)
                    mode = "append" if kept else "overwrite"
                    self._table.create_write_transaction(actions, mode, columns, commit_properties=properties)
            except deltalake.exceptions.CommitFailedError:
                raise DaskclusterError(
                    f"Another writer changed the table {self.folder} meanwhile, and its rows were kept. "
                    "Predict again."
                ) from None
        if self._run:
            self._manifest(self._run).remove()

    def _foreign_columns(self) -> list[str]:
        """Name the columns that no run has written, whose values a commit would drop."""
        assert self._table
        if self._run:
            return []
        written = set()
        for name in (self.folder / _MANIFESTS).names():
            with suppress(KeyError, TypeError, ValueError):
                written.update(json.loads((self.folder / _MANIFESTS / name).read() or b"")["columns"])
        names = (field.name for field in self._table.schema().fields)
        return [f"another program's column {name!r}" for name in names if name not in written]

    def _files(self) -> list[dict[str, Any]]:
        assert self._table
        return pa.table(self._table.get_add_actions()).select(["path", "size_bytes"]).to_pylist()

    def _commented(self, schema: pa.Schema) -> pa.Schema:
        """Return the columns with the comments that the table has on them."""
        present = pa.schema(self._table.schema().to_arrow()) if self._table else ()
        notes = {item.name: item.metadata or {} for item in present}
        return pa.schema([item.with_metadata(notes.get(item.name, {})) for item in schema])

    def _run_of(self, version: int) -> str | None:
        """Read a commit's run from the log, as `deltalake`'s history is empty where the path has # or ?."""
        actions = map(json.loads, ((self.folder / _LOG / f"{version:020d}.json").read() or b"").splitlines())
        return next(
            (action["commitInfo"].get(_RUN_PROPERTY) for action in actions if "commitInfo" in action), None
        )

    def _bytes_and_rows(self, part: str) -> tuple[int, int]:
        file = self.folder / part
        return file.size(), pq.read_metadata(file.path, filesystem=file.fs).num_rows

    def _allow_local_times(self, deltalake: Any, columns: Any) -> None:
        """Add the table feature that times without a zone need, since replacing the schema does not."""
        assert self._table
        if '"timestamp_ntz"' in columns.to_json() and "timestampNtz" not in (
            self._table.protocol().reader_features or ()
        ):
            # The rows stay those of the run before.
            same_run = deltalake.CommitProperties({_RUN_PROPERTY: self._run or ""}, max_commit_retries=0)
            feature = deltalake.TableFeatures.TimestampWithoutTimezone
            self._table.alter.add_feature(feature, True, commit_properties=same_run)

    def _manifest(self, run: str) -> Location:
        return self.folder / _MANIFESTS / f"labels-{run}.json"

    def _library(self) -> Any:
        return delta.library(self.folder.fs, self.folder.path)


def _delta_type(kind: pa.DataType) -> pa.DataType:
    """Return the type in which a Delta table holds these values, or raise a TypeError if it has none."""
    if types.is_dictionary(kind):
        return _delta_type(kind.value_type)
    if types.is_struct(kind):
        return pa.struct([(item.name, _delta_type(item.type)) for item in kind])
    if types.is_map(kind):
        return pa.map_(_delta_type(kind.key_type), _delta_type(kind.item_type))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return pa.list_(_delta_type(kind.value_type))
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= _MOST_DIGITS:
        return pa.decimal128(kind.precision, kind.scale)
    if types.is_fixed_size_binary(kind):
        return pa.binary()
    if isinstance(kind, pa.BaseExtensionType) or kind not in _DELTA_TYPES:
        raise TypeError(kind)
    return _DELTA_TYPES[kind]


def _unsupported_features(table: Any) -> Iterator[str]:
    """Name each thing about a `deltalake.DeltaTable` that a commit of plain files would break or bypass."""
    metadata, protocol = table.metadata(), table.protocol()
    for name in metadata.partition_columns:
        yield f"the partition column {name!r}"
    for key, value in sorted(metadata.configuration.items()):
        owner, _, name = key.lower().partition(".")
        off = value.lower() in ("false", "none") and not name.startswith("constraints.")
        if owner == "delta" and not (off or name.startswith(_TUNING)):
            yield f"the property {key}"
    for field in json.loads(table.schema().to_json())["fields"]:
        for rule in _rules(field):
            yield f"the rule {rule} on the column {field['name']!r}"
    features = {*(protocol.reader_features or ()), *(protocol.writer_features or ())}
    for feature in sorted(features - _HONOURED - _DORMANT):
        yield f"the feature {feature}"


def _rules(node: Any) -> Iterator[str]:
    """Name the rules on a field or a type of Delta's schema, and on all that it contains."""
    if not isinstance(node, dict):
        return
    if not all(node.get(key, True) for key in ("nullable", "containsNull", "valueContainsNull")):
        yield "NOT NULL"
    yield from (key for key in node.get("metadata", ()) if key.startswith(_RULES))
    for inner in (*node.get("fields", ()), *map(node.get, ("type", "elementType", "keyType", "valueType"))):
        yield from _rules(inner)
