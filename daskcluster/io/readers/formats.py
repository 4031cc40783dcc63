"""The table of file formats, and the choice of one for an input."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import filterfalse
from pathlib import PurePosixPath

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import abridge, logger
from daskcluster.io.files.listing import File, is_visible
from daskcluster.io.files.stores import store_errors
from daskcluster.io.readers.csv import CsvReader
from daskcluster.io.readers.jsonl import JsonLinesReader
from daskcluster.io.readers.npy import NpyReader
from daskcluster.io.readers.parquet import ParquetReader
from daskcluster.io.readers.reader import Reader
from daskcluster.io.readers.text import endings
from daskcluster.io.readers.zarr import ZarrReader

_PARQUET = ParquetReader()
_UNFINISHED = re.compile(r"\.(te?mp|part(ial)?|inprogress|pending|crdownload|_copying_|bak)$", re.IGNORECASE)

#: Each reader, and the lower-case endings of its files' names.
READERS: dict[Reader, tuple[str, ...]] = {
    _PARQUET: (".parquet", ".parq", ".pq"),
    NpyReader(): (".npy",),
    ZarrReader(): (".zarr",),
    CsvReader(): endings(".csv", ".tsv"),
    JsonLinesReader(): endings(".jsonl", ".ndjson"),
}


def _typed_name(file: File) -> str:
    """The only folders that are listed as files are Zarr's, whatever they are called."""
    return ".zarr" if file.is_folder else file.name.lower()


def choose_reader(files: Sequence[File], origin: str, named: Collection[str]) -> tuple[Reader, list[File]]:
    """The reader for `files`, and those of them that it reads. The `named` ones were given one by one."""
    matches = {
        reader: matching
        for reader, names in READERS.items()
        if (matching := [file for file in files if _typed_name(file).endswith(names)])
    }
    if len(matches) > 1:
        examples = " and ".join(f"{reader.name} ({found[0].name})" for reader, found in matches.items())
        raise DaskclusterError(
            f"{origin} mixes {examples}. Choose one format with a glob, such as *.parquet."
        )
    # Hive and Athena give their Parquet files no extension.
    bare = [file for file in files if not PurePosixPath(file.name).suffix]
    reader, taken = matches.popitem() if matches else (_PARQUET, bare)
    if not taken:
        known = ", ".join(ending for names in READERS.values() for ending in names if ending.count(".") == 1)
        raise DaskclusterError(
            f"The format of {files[0].name} is unknown. File names must end in one of {known}."
        )
    names = {file.name for file in taken}
    if reader is _PARQUET:
        names.update(file.name for file in bare if file.name not in names and _starts_as_parquet(file))
    if left_out := [file.name for file in files if file.name not in names]:
        _refuse_lost_parts(left_out, names, named, reader)
        logger.warning("Left out files that are not named as %s: %s", reader.name, abridge(left_out))
    return reader, [file for file in files if file.name in names]


def _starts_as_parquet(file: File) -> bool:
    with store_errors(file.filesystem, file.path):
        return file.stamp.size > 4 and file.filesystem.cat_file(file.path, start=0, end=4) == b"PAR1"


def _refuse_lost_parts(
    left_out: Sequence[str], taken: Collection[str], named: Collection[str], reader: Reader
) -> None:
    """Refuse to leave out a file that was asked for, or that is numbered like those which are read.

    An unfinished file is no part of the data, nor is one that shares another's name, as a checksum does.
    """
    stems = set(map(_stem, taken))
    shapes = {_shape(stem) for stem in stems if _shape(stem) != PurePosixPath(stem).name}
    for name in filterfalse(_UNFINISHED.search, left_out):
        asked = name in named and is_visible([PurePosixPath(name).name])
        if _stem(name) not in stems and (asked or _shape(_stem(name)) in shapes):
            raise DaskclusterError(
                f"{name} seems to be a part of the data, but is not named as {reader.name}, like the others. "
                f"End its name in {READERS[reader][0]} if it is one, or choose the others with a glob."
            )


def _stem(name: str) -> str:
    """Return a path without its endings. A number after a point, as in part.2, is no ending."""
    return re.sub(r"(\.[A-Za-z_][^./]*)+$", "", name)


def _shape(stem: str) -> str:
    return re.sub(r"\d+", "#", PurePosixPath(stem).name)
