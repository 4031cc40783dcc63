"""A folder of labels, and replacing one run's parts with another's.

No store can swap many files in one step. So every name carries its run, whose number is higher than any that
was in the folder when it began. A run's manifest, written once its parts are all in place, makes it complete,
and the highest complete run removes those below it. Readers such as pandas know nothing of manifests, so
while the folder shows anything but one whole run, it also holds a file that makes them fail.
"""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from daskcluster.errors import DaskclusterError
from daskcluster.io.source import BATCH_BYTES
from daskcluster.store.location import Location, is_draft
from daskcluster.wording import abridge

# A writer holds a description of each column of each row group until it closes, so files must end.
_GROUPS_PER_FILE = 16
_COLUMN_CHUNKS_PER_FILE = 16_384
FORMAT_VERSION = 1

_RUN = r"(\d{6,}-[0-9a-f]{8})"
_MANIFEST = re.compile(rf"_labels-{_RUN}\.json")
_GUARD = re.compile(rf"incomplete-{_RUN}\.parquet")
_RUN_FILES = (
    _MANIFEST,
    _GUARD,
    re.compile(rf"part-\d+-{_RUN}\.parquet"),
    re.compile(rf"\.part-[0-9a-f]{{16}}-{_RUN}\.staged"),
)
_GUARD_TEXT = b"daskcluster is replacing these labels, or was killed while it did. Predict again.\n"
# Moving a file mostly waits for the store.
_THREADS = 16


@dataclass(frozen=True)
class Staging:
    """The folder and the names under which the tasks of one run write parts that no reader sees yet."""

    folder: Location
    run: str
    pattern: str = ".part-{token}-{run}.staged"

    def check_arrived(self, names: Iterable[str]) -> None:
        """Raise an error unless the folder has these files."""
        if not set(names) <= set(self.folder.names()):
            raise FileNotFoundError(
                f"Parts that the workers wrote are not in {self.folder}. Choose an output that the workers "
                "and this process share, such as a network disk or an object store."
            )

    def read(self, names: Sequence[str], rows: range) -> Iterator[pa.Table]:
        """Yield some rows of the present parts with these names, which are taken end to end."""
        start = 0
        for part in (self.folder / name for name in names):
            try:
                file = pq.ParquetFile(pa.BufferReader(part.read_bytes()), page_checksum_verification=True)
                for index in range(file.num_row_groups):
                    stop = start + file.metadata.row_group(index).num_rows
                    if start < rows.stop and stop > rows.start:
                        yield file.read_row_group(index)[max(rows.start - start, 0) : rows.stop - start]
                    start = stop
            except pa.ArrowInvalid:
                break
            if start >= rows.stop:
                return
        raise DaskclusterError(
            f"The earlier labels in {self.folder} are damaged. Predict once without --incremental."
        )

    def write(self, tables: Iterable[pa.Table], schema: pa.Schema) -> list[str]:
        """Write the rows, and return the files' names in order.

        Every attempt has names of its own, so a task that runs twice cannot disturb itself.
        """
        names = []
        per_file = max(1, min(_GROUPS_PER_FILE, _COLUMN_CHUNKS_PER_FILE // len(schema)))
        # Floats rarely repeat, and a dictionary for each of K columns would outweigh the rows.
        repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
        groups = _row_groups(tables, schema)
        for first in groups:
            names.append(self.pattern.format(token=secrets.token_hex(8), run=self.run))
            with (
                (self.folder / names[-1]).stream() as stream,
                pq.ParquetWriter(stream, schema, use_dictionary=repeating, write_page_checksum=True) as file,
            ):
                for group in chain([first], islice(groups, per_file - 1)):
                    file.write_table(group)
            # The earlier labels will be removed, so these must outlast a power cut by then.
            (self.folder / names[-1]).sync_alone()
        return names


def _row_groups(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    """Join small tables, as tiny input files give. No rows still make one group, to carry the schema."""
    pending, size, any_yielded = [], 0, False
    for table in tables:
        pending.append(table)
        size += table.nbytes
        if 2 * size >= BATCH_BYTES:
            yield pa.concat_tables(pending)
            pending, size, any_yielded = [], 0, True
    if pending or not any_yielded:
        yield pa.concat_tables(pending) if pending else schema.empty_table()


class Labels(Protocol):
    """A destination for labels. Its constructor refuses a place that holds anything else."""

    folder: Location

    def stored(self, schema: pa.Schema) -> pa.Schema:
        """Return the schema with the types in which these columns are stored."""

    def manifest(self) -> dict[str, Any] | None:
        """Return the manifest of the present labels, or None if there are none."""

    def is_tidy(self) -> bool:
        """Return whether readers see the present labels and nothing else."""

    def new_run(self) -> AbstractContextManager[Staging]:
        """Begin a run, for `commit` to end. If the block fails first, the run's files are removed."""

    def commit(
        self, staging: Staging, parts: Sequence[str], facts: dict[str, Any], schema: pa.Schema
    ) -> None:
        """Make the `parts`, which are staged or among the present ones, the labels."""


class LabelFolder:
    """Stores `Labels` as plain Parquet files."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self._check_folder()

    def stored(self, schema: pa.Schema) -> pa.Schema:
        return schema

    def manifest(self) -> dict[str, Any] | None:
        run = _newest_complete(self.folder)
        with suppress(ValueError):
            return json.loads((self.folder / f"_labels-{run}.json").read() or b"") if run else None
        return None

    def is_tidy(self) -> bool:
        names = self.folder.names()
        others = set(map(_run_of, names)) - {None, _newest_complete(self.folder)}
        return not others and not any(map(_GUARD.fullmatch, names))

    @contextmanager
    def new_run(self) -> Iterator[Staging]:
        self._check_folder()
        folder = self.folder
        number = 1 + max((_run_order(run)[0] for run in map(_run_of, folder.names()) if run), default=0)
        run = f"{number:06d}-{secrets.token_hex(4)}"
        try:
            yield Staging(folder, run)
        except BaseException as error:
            winner = None
            with suppress(OSError):
                winner = _newest_complete(folder)
                if winner != run:
                    _remove_runs(folder, lambda other: other == run)
            if isinstance(error, FileNotFoundError) and winner and _run_order(winner) > _run_order(run):
                raise _overtaken_error(folder) from None
            raise

    def commit(
        self, staging: Staging, parts: Sequence[str], facts: dict[str, Any], schema: pa.Schema
    ) -> None:
        """Make the `parts`, in their order, the folder's labels. `facts` go into the manifest.

        An earlier run's parts may be among them. They are copied, so that it stays whole meanwhile.
        """
        folder, run = staging.folder, staging.run
        staging.check_arrived(parts)
        width = max(5, len(str(len(parts))))
        final = [f"part-{index:0{width}d}-{run}.parquet" for index in range(len(parts))]
        manifest = {"format_version": FORMAT_VERSION, **facts, "parts": final}
        guard = folder / f"incomplete-{run}.parquet"

        def place(names: tuple[str, str]) -> None:
            transfer = Location.move_to if _run_of(names[0]) == run else Location.copy_to
            transfer(folder / names[0], folder / names[1])

        guard.write(_GUARD_TEXT)
        _in_parallel(place, zip(parts, final, strict=True))
        (folder / f"_labels-{run}.json").write(json.dumps(manifest, indent=2).encode() + b"\n", durable=True)
        winner = _newest_complete(folder) or run
        _remove_runs(folder, lambda other: _run_order(other) < _run_order(winner))
        if winner != run:
            raise _overtaken_error(folder)
        guard.remove()
        # What is still staged comes from attempts that were lost or repeated.
        _in_parallel(
            Location.remove, [folder / name for name in folder.names() if name.endswith(f"{run}.staged")]
        )

    def _check_folder(self) -> None:
        """Refuse a folder that holds anything but labels, or that cannot be written."""
        folder = self.folder
        if folder.is_file():
            raise DaskclusterError(
                f"{folder} is a file, and labels are a folder of parts. Choose another output."
            )
        if foreign := [name for name in folder.names() if not (_run_of(name) or is_draft(name))]:
            raise DaskclusterError(
                f"{folder} holds files that are not daskcluster's labels: {abridge(foreign)}. "
                "Choose a new or empty folder."
            )
        folder.check_writable()


def remove_labels(folder: Location) -> None:
    """Remove every run's labels, and the folder too unless it holds other files."""
    _remove_runs(folder, lambda _: True)
    folder.remove_if_empty()


def _overtaken_error(folder: Location) -> DaskclusterError:
    return DaskclusterError(
        f"A run that began later has written its labels to {folder}, and they were kept. "
        "Give simultaneous runs different outputs."
    )


def _run_of(name: str) -> str | None:
    return next((match[1] for pattern in _RUN_FILES if (match := pattern.fullmatch(name))), None)


def _run_order(run: str) -> tuple[int, str]:
    number, _, suffix = run.partition("-")
    return int(number), suffix


def _newest_complete(folder: Location) -> str | None:
    runs = [match[1] for match in map(_MANIFEST.fullmatch, folder.names()) if match]
    return max(runs, key=_run_order, default=None)


def _remove_runs(folder: Location, doomed: Callable[[str], bool]) -> None:
    """Remove the doomed runs' files, manifests first and guards last, so that none looks complete."""
    names = [name for name in folder.names() if (run := _run_of(name)) and doomed(run)]
    first, last = set(filter(_MANIFEST.fullmatch, names)), set(filter(_GUARD.fullmatch, names))
    for group in (first, set(names) - first - last, last):
        _in_parallel(Location.remove, [folder / name for name in group])


def _in_parallel(action: Callable[[Any], None], items: Iterable[Any]) -> None:
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(action, items))
