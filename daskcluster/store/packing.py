"""The values that pass between a fit and its workers, as JSON and arrays. Nothing is pickled."""

from __future__ import annotations

import hashlib
import io
import json
import sys
from dataclasses import fields, is_dataclass
from types import FunctionType
from typing import Any

import numpy as np

_LAYERS = tuple(
    f"daskcluster.{name}." for name in ("model", "kernels", "features", "estimation", "engine", "methods")
)


def fingerprint(value: Any) -> str:
    """Return a digest that equal values share, in any process."""
    arrays: list[np.ndarray] = []
    digest = hashlib.sha256(json.dumps(_to_json(value, arrays)).encode())
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).ravel().data)
    return digest.hexdigest()[:32]


def pack(value: Any) -> bytes:
    """Return an .npz archive of the value's structure in JSON, and the arrays that it refers to by number."""
    arrays: list[np.ndarray] = []
    description = np.frombuffer(json.dumps(_to_json(value, arrays)).encode(), np.uint8)
    content = io.BytesIO()
    np.savez(content, *arrays, description=description)
    return content.getvalue()


def unpack(content: bytes) -> Any:
    """Restore a packed value that holds no functions. Only this package's own dataclasses are built."""
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return _from_json(json.loads(archive["description"].tobytes()), archive)


def _to_json(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return {"float": value.hex()}
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [_to_json(item, arrays) for item in value]}
    if isinstance(value, dict):
        return {"dict": _to_json(list(value.items()), arrays)}
    if isinstance(value, FunctionType):
        return {"function": f"{value.__module__}:{value.__qualname__}"}
    if is_dataclass(value):
        named = {field.name: _to_json(getattr(value, field.name), arrays) for field in fields(value)}
        return {"record": f"{type(value).__module__}:{type(value).__name__}", "fields": named}
    if hasattr(value, "func"):
        return {"partial": _to_json((value.func, value.args, value.keywords), arrays)}
    raise TypeError(f"a checkpoint cannot describe a {type(value).__name__}")


def _from_json(description: Any, archive: Any) -> Any:
    match description:
        case {"array": number}:
            return archive[f"arr_{number}"]
        case {"float": digits}:
            return float.fromhex(digits)
        case {"list": items}:
            return [_from_json(item, archive) for item in items]
        case {"tuple": items}:
            return tuple(_from_json(item, archive) for item in items)
        case {"dict": pairs}:
            return dict(_from_json(pairs, archive))
        case {"record": name, "fields": named}:
            return _record_class(name)(**{key: _from_json(item, archive) for key, item in named.items()})
        case dict():
            raise ValueError(f"{next(iter(description), 'nothing')} is not a stored value")
    return description


def _record_class(name: str) -> type:
    """Look up a dataclass among the modules already imported, so that a file can make no code run."""
    module, _, title = name.partition(":")
    kind = getattr(sys.modules.get(module), title, None)
    bases = (base.__module__ for base in getattr(kind, "__mro__", ()))
    if not (
        isinstance(kind, type) and is_dataclass(kind) and any(base.startswith(_LAYERS) for base in bases)
    ):
        raise ValueError(f"{name} is not one of this package's records")
    return kind
