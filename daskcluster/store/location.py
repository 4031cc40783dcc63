"""A path on any fsspec store, with writes that readers see whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskcluster.errors import DaskclusterError

PathLike = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None


@dataclass(frozen=True)
class Location:
    fs: fsspec.AbstractFileSystem
    path: str

    @classmethod
    def of(cls, url: PathLike, storage_options: StorageOptions = None) -> Location:
        try:
            fs, path = fsspec.url_to_fs(os.fspath(url), **(storage_options or {}))
        except (ImportError, ValueError) as error:
            raise DaskclusterError(f"Cannot open the model store: {error}") from error
        # fsspec shares instances within a process, and a cached listing would hide newer runs.
        fs.invalidate_cache()
        return cls(fs, path)

    def __str__(self) -> str:
        """The name for messages. fsspec has already moved a URL's credentials out of the path."""
        return self.path if isinstance(self.fs, LocalFileSystem) else self.fs.unstrip_protocol(self.path)

    def __truediv__(self, name: str) -> Location:
        return Location(self.fs, f"{self.path.rstrip('/')}/{name}")

    @property
    def parent(self) -> Location:
        return Location(self.fs, self.path.rpartition("/")[0])

    def is_file(self) -> bool:
        return bool(self.fs.isfile(self.path))

    def read(self) -> bytes | None:
        """Return the file's content, or None where there is no such file."""
        try:
            return self.fs.cat_file(self.path)
        except FileNotFoundError:
            return None

    def write(self, content: bytes) -> None:
        """Create or replace the file in one step: a rename on a disk, a whole object on an object store."""
        draft = self.parent / f".{secrets.token_hex(8)}.tmp"
        try:
            self.fs.pipe_file(draft.path, content)
            draft.move_to(self)
        except BaseException:
            with suppress(OSError):
                draft.remove()
            raise

    def move_to(self, target: Location) -> None:
        self.fs.mv(self.path, target.path)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm_file(self.path)

    def names(self) -> list[str]:
        """What the folder holds; nothing if there is no such folder."""
        try:
            return sorted(path.rstrip("/").rpartition("/")[2] for path in self.fs.ls(self.path, detail=False))
        except FileNotFoundError:
            return []

    def remove_folder(self) -> None:
        """Remove the folder with all that it holds. Its name is taken literally, never as a pattern."""
        for path in self.fs.find(self.path):
            Location(self.fs, path).remove()
        if isinstance(self.fs, LocalFileSystem):
            shutil.rmtree(self.path, ignore_errors=True)

    def remove_if_empty(self) -> None:
        """Only a disk has folders of its own."""
        if isinstance(self.fs, LocalFileSystem):
            with suppress(OSError):
                os.rmdir(self.path)

    def make_folder(self) -> None:
        try:
            self.fs.makedirs(self.path, exist_ok=True)
        except (FileExistsError, NotADirectoryError) as error:
            raise DaskclusterError(
                f"Cannot make the folder {self}: a file is in the way. Choose another path."
            ) from error
