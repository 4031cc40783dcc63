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
from typing import Any, Protocol

import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import abridge
from daskcluster.store.label_parts import Staging
from daskcluster.store.location import Location, is_draft

FORMAT_VERSION = 1

_RUN = r"(\d{6,}-[0-9a-f]{8})"
_MANIFEST = re.compile(rf"_labels-{_RUN}\.json")
_GUARD = re.compile(rf"incomplete-{_RUN}\.parquet")
_OF_A_RUN = (
    _MANIFEST,
    _GUARD,
    re.compile(rf"part-\d+-{_RUN}\.parquet"),
    re.compile(rf"\.part-[0-9a-f]{{16}}-{_RUN}\.staged"),
)
_GUARD_TEXT = b"daskcluster is replacing these labels, or was killed while it did. Predict again.\n"
# Moving a file mostly waits for the store.
_THREADS = 16


class Labels(Protocol):
    """A place for labels. Making one refuses a place that holds anything else."""

    folder: Location

    def stored(self, schema: pa.Schema) -> pa.Schema:
        """The types in which it holds these columns."""

    def manifest(self) -> dict[str, Any] | None:
        """That of its present labels."""

    def is_tidy(self) -> bool:
        """Whether readers see just those labels."""

    def new_run(self) -> AbstractContextManager[Staging]:
        """Begin a run, for `commit` to end. If the block fails first, the run's files are removed."""

    def commit(
        self, staging: Staging, parts: Sequence[str], facts: dict[str, Any], schema: pa.Schema
    ) -> None:
        """Make the `parts`, which are staged or among the present ones, the labels."""


class LabelFolder:
    """`Labels` as plain Parquet files."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        check_folder(folder)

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

    def new_run(self) -> AbstractContextManager[Staging]:
        return new_run(self.folder)

    def commit(
        self, staging: Staging, parts: Sequence[str], facts: dict[str, Any], schema: pa.Schema
    ) -> None:
        commit(staging, parts, facts)


def check_folder(folder: Location) -> None:
    """Refuse a folder that holds anything but labels, or that cannot be written."""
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


@contextmanager
def new_run(folder: Location) -> Iterator[Staging]:
    """Begin a run, for `commit` to end. If the block fails first, the run's files are removed."""
    check_folder(folder)
    number = 1 + max((_rank(run)[0] for run in map(_run_of, folder.names()) if run), default=0)
    run = f"{number:06d}-{secrets.token_hex(4)}"
    try:
        yield Staging(folder, run)
    except BaseException as error:
        winner = None
        with suppress(OSError):
            winner = _newest_complete(folder)
            if winner != run:
                _remove(folder, lambda other: other == run)
        if isinstance(error, FileNotFoundError) and winner and _rank(winner) > _rank(run):
            raise _overtaken(folder) from None
        raise


def commit(staging: Staging, staged: Sequence[str], facts: dict[str, Any]) -> None:
    """Make the `staged` files, in their order, the folder's labels. `facts` go into the manifest.

    An earlier run's parts may be among them. Those are copied, so that run stays whole until this one is.
    """
    folder, run = staging.folder, staging.run
    staging.check_arrived(staged)
    width = max(5, len(str(len(staged))))
    parts = [f"part-{index:0{width}d}-{run}.parquet" for index in range(len(staged))]
    manifest = {"format_version": FORMAT_VERSION, **facts, "parts": parts}
    guard = folder / f"incomplete-{run}.parquet"

    def place(names: tuple[str, str]) -> None:
        (Location.move_to if _run_of(names[0]) == run else Location.copy_to)(
            *(folder / name for name in names)
        )

    guard.write(_GUARD_TEXT)
    _each(place, zip(staged, parts, strict=True))
    (folder / f"_labels-{run}.json").write(json.dumps(manifest, indent=2).encode() + b"\n", durable=True)
    winner = _newest_complete(folder) or run
    _remove(folder, lambda other: _rank(other) < _rank(winner))
    if winner != run:
        raise _overtaken(folder)
    guard.remove()
    # What is still staged comes from attempts that were lost or repeated.
    _each(Location.remove, [folder / name for name in folder.names() if name.endswith(f"{run}.staged")])


def remove_labels(folder: Location) -> None:
    """Remove every run's labels, and the folder too unless it holds other files."""
    _remove(folder, lambda _: True)
    folder.remove_if_empty()


def _overtaken(folder: Location) -> DaskclusterError:
    return DaskclusterError(
        f"A run that began later has written its labels to {folder}, and they were kept. "
        "Give simultaneous runs different outputs."
    )


def _run_of(name: str) -> str | None:
    return next((match[1] for pattern in _OF_A_RUN if (match := pattern.fullmatch(name))), None)


def _rank(run: str) -> tuple[int, str]:
    number, _, suffix = run.partition("-")
    return int(number), suffix


def _newest_complete(folder: Location) -> str | None:
    runs = [match[1] for match in map(_MANIFEST.fullmatch, folder.names()) if match]
    return max(runs, key=_rank, default=None)


def _remove(folder: Location, doomed: Callable[[str], bool]) -> None:
    """Manifests go first and guards last, so that a run never looks complete when it is not."""
    names = [name for name in folder.names() if (run := _run_of(name)) and doomed(run)]
    first, last = set(filter(_MANIFEST.fullmatch, names)), set(filter(_GUARD.fullmatch, names))
    for group in (first, set(names) - first - last, last):
        _each(Location.remove, [folder / name for name in group])


def _each(action: Callable[[Any], None], items: Iterable[Any]) -> None:
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(action, items))
