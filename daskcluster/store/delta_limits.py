"""What daskcluster can write to a Delta Lake table: its types, and the table features that it honours.

Labels are written as plain files and then committed, so no Delta library checks or lays out their rows. Both
lists here name what is known to be right, and anything else is refused.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import types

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
_PLAIN = {
    **{kind: kind for kind in (pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float64())},
    **dict.fromkeys((pa.uint8(), pa.uint16(), pa.uint32()), pa.int64()),
    pa.uint64(): pa.decimal128(20, 0),
    **dict.fromkeys((pa.float16(), pa.float32()), pa.float32()),
    **dict.fromkeys((pa.null(), pa.string(), pa.large_string(), pa.string_view()), pa.string()),
    **dict.fromkeys((pa.binary(), pa.large_binary(), pa.binary_view()), pa.binary()),
    **dict.fromkeys((pa.date32(), pa.date64()), pa.date32()),
}


def delta_type(kind: pa.DataType) -> pa.DataType:
    """Return the type in which a Delta table holds these values, or raise a TypeError if it has none."""
    if types.is_dictionary(kind):
        return delta_type(kind.value_type)
    if types.is_struct(kind):
        return pa.struct([(item.name, delta_type(item.type)) for item in kind])
    if types.is_map(kind):
        return pa.map_(delta_type(kind.key_type), delta_type(kind.item_type))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return pa.list_(delta_type(kind.value_type))
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= _MOST_DIGITS:
        return pa.decimal128(kind.precision, kind.scale)
    if types.is_fixed_size_binary(kind):
        return pa.binary()
    if isinstance(kind, pa.BaseExtensionType) or kind not in _PLAIN:
        raise TypeError(kind)
    return _PLAIN[kind]


def unhonoured(table: Any) -> Iterator[str]:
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
