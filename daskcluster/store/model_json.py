"""The content of model.json: strict JSON with a format version and a checksum."""

from __future__ import annotations

import hashlib
import json
import math
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.memory.frames import as_record
from daskcluster.limits import MAX_MODEL_BYTES
from daskcluster.store.result import FitResult

#: The highest that this release reads. A model is written in the lowest format that can hold it.
FORMAT_VERSION = 2
#: The fields of a `FitResult` that are keys of the file as they are.
RESULT_KEYS = ("method", "parameters", "fitted", "scores", "provenance", "warnings")
_KEYS = (*RESULT_KEYS, "columns", "named", "scaling", "tables", "checksum")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def plain(value: Any) -> Any:
    """A parameter or a fitted value in JSON's types. A table keeps its names, as a dict of columns."""
    if isinstance(value, pd.DataFrame):
        square = value.index.dtype.kind != "i" and set(value.index) == set(value.columns)
        value = (value.loc[value.columns] if square else value).to_dict("list")
    elif hasattr(value, "__arrow_c_stream__") and np.ndim(value) != 1:
        value = pa.table(value).to_pydict()
    elif isinstance(value, np.ndarray) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    elif isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(as_record(item)) for item in value]
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


def json_safe(row: dict[str, Any]) -> dict[str, Any]:
    """Replace NaN and the infinities, which strict JSON lacks, with None."""
    return {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in row.items()
    }


def encode(record: FitResult, table_digests: dict[str, str]) -> bytes:
    """A score may be undefined and becomes null. Any other non-finite number is refused."""
    schema = record.schema.stored()
    document = {
        "format_version": 2 if "levels" in schema or _beyond_format_1(record) else 1,
        "method": record.method,
        **schema,
    }
    document |= {key: plain(getattr(record, key)) for key in RESULT_KEYS}
    document |= {"scores": json_safe(document["scores"]), "tables": table_digests}
    for key, value in document.items():
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise DaskclusterError(f"The model's {key!r} cannot be saved as JSON: {error}.") from error
    document["checksum"] = _checksum(document)
    content = (json.dumps(document, indent=2) + "\n").encode()
    check_size(len(content), "The model", "Fit fewer columns or clusters, or a smaller sample.")
    return content


def _beyond_format_1(record: FitResult) -> bool:
    family = record.scores.get("covariance_type", "full")
    new_family = family not in ("full", "tied", "diag", "spherical")
    return new_family or bool({"noise_weight", "degrees_of_freedom", "mixture"} & record.fitted.keys())


def check_size(n_bytes: int, what: str, remedy: str) -> None:
    if n_bytes > MAX_MODEL_BYTES:
        raise DaskclusterError(
            f"{what} takes {n_bytes / 1e9:,.1f} GB, and a model file may take {MAX_MODEL_BYTES / 1e9:g} GB. "
            + remedy
        )


def decode(content: bytes, origin: str) -> dict[str, Any]:
    """Return the checked document. `origin` names the file in messages."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DaskclusterError(
            f"{origin} is cut short or is not JSON ({error}). Restore it or fit again."
        ) from error
    version = document.get("format_version") if isinstance(document, dict) else None
    if not isinstance(version, int) or version < 1:
        raise DaskclusterError(f"{origin} is not a daskcluster model: it has no valid format_version.")
    if version > FORMAT_VERSION:
        raise DaskclusterError(
            f"{origin} has format_version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade daskcluster."
        )
    if absent := [key for key in _KEYS if key not in document]:
        raise DaskclusterError(f"{origin} lacks {', '.join(absent)}. Restore it or fit again.")
    if document["checksum"] != _checksum({key: document[key] for key in document.keys() - {"checksum"}}):
        raise DaskclusterError(
            f"{origin} was changed after it was saved: its checksum does not match. Restore it or fit again."
        )
    return document


def _checksum(document: dict[str, Any]) -> str:
    # Over the values, not the bytes, so that new indentation or line endings do no harm.
    return digest(json.dumps(document, sort_keys=True).encode())
