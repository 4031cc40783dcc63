"""Reaching an fsspec store, and reporting its failures without its credentials."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.credentials import redact, scrub, secrets_of
from daskcluster.io.files.faults import builtin_equivalent, root_cause
from daskcluster.io.options import StorageOptions

_REMEDIES = {
    FileNotFoundError: "Check the path, and that its bucket exists.",
    PermissionError: "Check the credentials in storage_options or the environment, and what they allow.",
    OSError: "Check that the store is reachable, and its endpoint and credentials in storage_options.",
}
_OTHER_REMEDY = "Check the URL and storage_options."
_EXTRAS = {
    "s3": "s3",
    "s3a": "s3",
    "gs": "gcs",
    "gcs": "gcs",
    "abfs": "azure",
    "abfss": "azure",
    "az": "azure",
}


def open_store(url: str, storage_options: StorageOptions) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the file system of `url`, and its path there."""
    protocols = [link.partition("://")[0] for link in url.split("::")] if "://" in url else ["file"]
    options = _options_for(protocols, storage_options or {})
    try:
        with _reported(url, options):
            filesystem, path = fsspec.url_to_fs(url, **options)
    except DaskclusterError:
        raise
    except ImportError as error:
        extra = next((_EXTRAS[protocol] for protocol in protocols if protocol in _EXTRAS), None)
        remedy = f"pip install 'daskcluster[{extra}]'" if extra else str(error)
        raise DaskclusterError(f"Cannot open {redact(url)}, as its driver is missing: {remedy}") from None
    # fsspec shares instances within a process, and a cached listing would hide newer files.
    filesystem.invalidate_cache()
    return filesystem, path


@contextmanager
def store_errors(filesystem: fsspec.AbstractFileSystem, path: str) -> Iterator[None]:
    """Raise what a remote store raises as an OSError, or for bad options as a DaskclusterError."""
    if isinstance(filesystem, LocalFileSystem):
        try:
            yield
        except OSError as error:
            # A write to an open file, as on a full disk, fails without saying which.
            if error.errno and error.filename is None:
                error.filename = path
            raise
        return
    with _reported(filesystem.unstrip_protocol(path), filesystem.storage_options):
        yield


def _options_for(protocols: list[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options for these protocols. A disk takes none, nor does one take another's section."""
    if protocols in (["file"], ["local"]):
        return {}
    known = set(fsspec.available_protocols())
    return {
        # fsspec changes the sections that it is given.
        name: dict(value) if isinstance(value, Mapping) else value
        for name, value in options.items()
        if name in protocols or not (name in known and isinstance(value, Mapping))
    }


@contextmanager
def _reported(url: str, options: Mapping[str, Any]) -> Iterator[None]:
    """Translate a driver's errors without chaining them, since they quote URLs and keys."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise_unchained(_translate(root_cause(error), url, options))


def raise_unchained(error: Exception) -> NoReturn:
    """Raise an error with no context. Dask would pickle even a hidden one, with its secrets."""
    try:
        raise error from None
    finally:
        error.__context__ = None


def _translate(error: BaseException, url: str, options: Mapping[str, Any]) -> Exception:
    if isinstance(error, DaskclusterError):
        return DaskclusterError(scrub(str(error)))
    told = " ".join(scrub(str(error), secrets_of(url, options)).split()).rstrip(".")
    cause = f"Cannot use {redact(url)} ({type(error).__name__}: {told})."
    if isinstance(error, TypeError | ValueError) and not isinstance(error, OSError):
        return DaskclusterError(f"{cause} {_OTHER_REMEDY}")
    kind, code = builtin_equivalent(error)
    if code:
        # Only as an argument does the number come back from a worker.
        return kind(code, f"{cause} {_OTHER_REMEDY}")
    return kind(f"{cause} {_REMEDIES.get(kind, _OTHER_REMEDY)}")
