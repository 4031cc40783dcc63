"""The names that a caller gives to the columns of an input that has none."""

from __future__ import annotations

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.credentials import redact
from daskcluster.io.files.stores import open_store, store_errors
from daskcluster.io.options import ReadOptions
from daskcluster.io.source import Source


def given_names(options: ReadOptions) -> tuple[str, ...] | None:
    """Return the names in `feature_names`: a list, a dict from names to positions, or a file of lines."""
    if (given := options.feature_names) is None:
        return None
    if isinstance(given, str | os.PathLike):
        given = _lines(os.fspath(given), options)
    if isinstance(given, Mapping) and set(given.values()) == set(range(len(given))):
        given = sorted(given, key=given.__getitem__)
    if isinstance(given, Mapping | Set) or not isinstance(given, Iterable):
        raise DaskclusterError(
            "`feature_names` must be a list of names in the columns' order, a dict from each name to its "
            "position, or the path of a text file with a name on each line."
        )
    return tuple(map(str, given))


def _lines(location: str, options: ReadOptions) -> list[str]:
    filesystem, path = open_store(location, options.storage_options)
    try:
        with store_errors(filesystem, path):
            text = filesystem.cat_file(path).decode("utf-8-sig")
    except (OSError, UnicodeDecodeError, DaskclusterError) as error:
        raise DaskclusterError(
            f"`feature_names` cannot be read from {redact(location)!r} ({error}). Give a UTF-8 text file "
            "with a name on each line, or a list of the names."
        ) from error
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


def check_count(names: tuple[str, ...], width: int) -> None:
    if len(names) != width:
        raise DaskclusterError(
            f"`feature_names` has {len(names):,} names, and the input has {width:,} columns. Name each."
        )


def dense_names(names: tuple[str, ...], width: int) -> tuple[str, ...]:
    """Return the names for an array's columns, which are then found by them."""
    check_count(names, width)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DaskclusterError(f"`feature_names` has {repeated[0]!r} more than once. Name each column once.")
    return names


def with_names(source: Source, names: tuple[str, ...] | None) -> Source:
    """Return a sparse source with its names. Any other must have taken them as it was opened."""
    if names is None or (source.named and not source.sparse and set(source.order) <= set(names)):
        return source
    if not source.sparse:
        raise DaskclusterError(
            "`feature_names` names the columns of sparse rows, or of a NumPy or Dask array. Leave it out for "
            "this input."
        )
    check_count(names, source.sparse.width)
    identity = source.identity and hashlib.sha256(json.dumps([source.identity, names]).encode()).hexdigest()
    return replace(source, feature_names=names, identity=identity)
