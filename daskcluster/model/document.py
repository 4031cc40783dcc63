"""model.json: finding it, checking it, and turning it into a model and back."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, Protocol, Self, TypeVar

from daskcluster.errors import DaskclusterError
from daskcluster.limits import MAX_MODEL_BYTES
from daskcluster.migrations import upgraded
from daskcluster.model.automatic import AutoModel
from daskcluster.model.base import Model, Provenance
from daskcluster.model.mixtures import EllipticalModel
from daskcluster.model.partitions import CentreModel, MedoidModel, MiniBatchModel, TreeModel
from daskcluster.model.schema import Schema
from daskcluster.model.sparse_centres import SparseCentreModel

#: The highest format that this release reads.
FORMAT_VERSION = 5
MODEL, LATEST, RUNS = "model.json", "latest.json", "runs"
MODELS: dict[str, type[Model]] = {
    "auto": AutoModel,
    "gmm": EllipticalModel,
    "student": EllipticalModel,
    "kmeans": CentreModel,
    "minibatch": MiniBatchModel,
    "kmedoids": MedoidModel,
    "linkage": TreeModel,
}
_NEWER_OPTIONS = {"describe_by": None, "metric": "auto", "forget": 1, "known": None}
_KEYS = ("method", "columns", "named", "scaling", "parameters", "fitted", "scores", "provenance", "warnings")


def to_document(model: Model) -> dict[str, Any]:
    """Return the keys of model.json that hold the model itself. Their arrays are still NumPy's."""
    fitted = model.fitted.stored()
    if isinstance(model, AutoModel):
        fitted["mixture"]["parameters"] = _stored_parameters(model.fitted.mixture.parameters)
    return {
        "format_version": _least_format(model),
        "method": model.method,
        **model.schema.stored(),
        "parameters": _stored_parameters(model.parameters),
        "fitted": fitted,
        "scores": dict(model.scores),
        "provenance": model.provenance.stored(),
        "warnings": list(model.warnings),
    }


def _stored_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the newer options that have their defaults, as the readers of earlier formats refuse them."""
    unset = {name for name, default in _NEWER_OPTIONS.items() if parameters.get(name) == default}
    return {name: value for name, value in parameters.items() if name not in unset}


def _least_format(model: Model) -> int:
    """Return the lowest format whose readers understand the model."""
    schema, stated = model.schema, _stored_parameters(model.parameters)
    if "forget" in stated or "known" in stated or model.provenance.undescribed:
        return 5
    if schema.sparse or schema.embedding or "describe_by" in stated:
        return 4
    return 3 if schema.reinterprets_cells else 2


def from_document(document: Mapping[str, Any], tables: Mapping[str, Any]) -> Model:
    """Return the model of a document in any format that a release has written."""
    document = upgraded(document)
    if (kind := MODELS.get(document["method"])) is None:
        raise DaskclusterError(
            f"The model's method, {document['method']!r}, is unknown here. Upgrade daskcluster."
        )
    schema = Schema.restore(document)
    kind = SparseCentreModel if schema.stays_sparse else kind
    return kind(
        method=document["method"],
        schema=schema,
        parameters=document["parameters"],
        fitted=kind.fitted_type.restore(document["fitted"]),
        scores=document["scores"],
        provenance=Provenance.restore(document["provenance"]),
        warnings=tuple(document["warnings"]),
        tables=tables,
    )


def parse(content: bytes, origin: str) -> dict[str, Any]:
    """Return the document in a model.json, after checking its format and checksum. `origin` names it."""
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
    if absent := [key for key in (*_KEYS, "tables", "checksum") if key not in document]:
        raise DaskclusterError(f"{origin} lacks {', '.join(absent)}. Restore it or fit again.")
    if document["checksum"] != checksum({key: document[key] for key in document.keys() - {"checksum"}}):
        raise DaskclusterError(
            f"{origin} was changed after it was saved: its checksum does not match. Restore it or fit again."
        )
    return document


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def checksum(document: Mapping[str, Any]) -> str:
    """Return a digest of the values and not the bytes, so that new indentation or line endings do no harm."""
    return digest(json.dumps(document, sort_keys=True).encode())


def check_size(n_bytes: int, what: str, remedy: str = f"Give a {MODEL} or its folder.") -> None:
    if n_bytes > MAX_MODEL_BYTES:
        raise DaskclusterError(
            f"{what} takes {n_bytes / 1e9:,.1f} GB, and a model file may take {MAX_MODEL_BYTES / 1e9:g} GB. "
            + remedy
        )


class PathLike(Protocol):
    """The part of `pathlib.Path` that a location on a remote store has too."""

    @property
    def name(self) -> str: ...
    @property
    def parent(self) -> Self: ...
    def __truediv__(self, name: str, /) -> Self: ...
    def exists(self) -> bool: ...
    def is_file(self) -> bool: ...
    def read_bytes(self) -> bytes: ...


_Path = TypeVar("_Path", bound=PathLike)


def find_model(path: _Path) -> _Path:
    """Return the model.json that a job's output folder, a run folder, a latest.json or that file means."""
    if path.is_file():
        return _follow(path) if path.name == LATEST else path
    if (path / LATEST).is_file():
        return _follow(path / LATEST)
    if (path / MODEL).is_file():
        return path / MODEL
    cause = f"it holds neither {LATEST} nor {MODEL}" if path.exists() else "no such path"
    raise DaskclusterError(
        f"No model at {path}: {cause}. Give a job's output folder, a run folder or a {MODEL}."
    )


def named_run(output: PathLike) -> str | None:
    """Return the id in an output's latest.json, if it has one that can be read."""
    try:
        run = json.loads((output / LATEST).read_bytes())["run"]
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        return None
    return run if isinstance(run, str) and re.fullmatch(r"\w[\w.-]*", run) else None


def _follow(latest: _Path) -> _Path:
    remedy = f"Give one of the folders in {latest.parent / RUNS} instead, or promote one."
    if (run := named_run(latest.parent)) is None:
        raise DaskclusterError(f"{latest} is damaged: it does not name a run. {remedy}")
    file = latest.parent / RUNS / run / MODEL
    if not file.is_file():
        raise DaskclusterError(f"{latest} names the run {run}, whose {MODEL} is missing. {remedy}")
    return file
