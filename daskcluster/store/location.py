"""A path on any fsspec store, with writes that readers see whole or not at all."""

from __future__ import annotations

import errno
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import IO

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.credentials import redact
from daskcluster.io.files.stores import open_store, store_errors
from daskcluster.io.options import StorageOptions

PathLike = str | os.PathLike[str]

# They have no folders, and their drivers answer a request for one by creating a mistyped bucket.
_OBJECT_STORES = {"s3", "gs", "gcs", "abfs", "az", "oss"}
_WINDOWS = os.name == "nt"
# The seconds between tries to replace a file that a reader or a virus scanner holds open on Windows.
_PAUSES = (0.01, 0.05, 0.2, 1.0, 3.0)
_PIECE_BYTES = 2**22


def _draft_name() -> str:
    return f".{secrets.token_hex(8)}.tmp"


def is_draft(name: str) -> bool:
    """Return whether the name is one that `Location.write` leaves if it is killed."""
    return bool(re.fullmatch(r"\.[0-9a-f]{16}\.tmp", name))


@dataclass(frozen=True, repr=False)
class Location:
    fs: fsspec.AbstractFileSystem
    path: str

    @classmethod
    def of(cls, url: PathLike, storage_options: StorageOptions = None) -> Location:
        return cls(*open_store(os.fspath(url), storage_options))

    def __repr__(self) -> str:
        """Return the name for messages, without credentials."""
        return self.path if self.is_local else redact(self.fs.unstrip_protocol(self.path))

    def __truediv__(self, name: str) -> Location:
        return Location(self.fs, f"{self.path.rstrip('/')}/{name}")

    @property
    def parent(self) -> Location:
        return Location(self.fs, self.path.rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_link(self) -> bool:
        return self.is_local and os.path.islink(self.path)

    def exists(self) -> bool:
        return self._kind() is not None

    def size(self) -> int:
        with self._errors():
            return self.fs.size(self.path) or 0

    def read(self) -> bytes | None:
        """Return the file's content, or None where there is no such file."""
        with suppress(FileNotFoundError):
            return self.read_bytes()
        return None

    def read_bytes(self) -> bytes:
        with self._errors():
            return self.fs.cat_file(self.path)

    def pieces(self) -> Iterator[bytes]:
        """Yield the content of a file that may be too large to hold."""
        self.fs.invalidate_cache()
        with self._errors(), self.fs.open(self.path, "rb") as stream:
            yield from iter(partial(stream.read, _PIECE_BYTES), b"")

    def write(self, content: bytes | Iterable[bytes], durable: bool = False) -> None:
        """Create or replace the file in one step: a rename on a disk, a whole object on an object store.

        If `durable`, a power cut too leaves the old content or the new.
        """
        if self._is_object_store() and isinstance(content, bytes):
            with self._errors():
                self.fs.pipe_file(self.path, content)
            return
        draft = self.parent / _draft_name()
        try:
            if isinstance(content, bytes):
                with self._errors():
                    self.fs.pipe_file(draft.path, content)
            else:
                with draft.stream() as stream:
                    for piece in content:
                        stream.write(piece)
            if durable:
                draft.sync_alone()
            draft.move_to(self)
        except BaseException:
            with suppress(OSError):
                draft.remove()
            raise
        if durable:
            self.parent.sync_alone()

    def claim(self, name: str, content: bytes) -> bool:
        """Create this folder with one whole file in it. Of several writers that try, only one gets True."""
        draft = self.parent / _draft_name() if self.is_local else self
        draft.make_folder()
        try:
            with self._errors():
                self.fs.pipe_file((draft / name).path, content, mode="create")
                if self.is_local:
                    draft.sync()
                    # Unlike a file, a folder with content is never replaced by a rename.
                    os.rename(draft.path, self.path)
                    self.parent.sync_alone()
        except OSError:
            if self.is_local:
                shutil.rmtree(draft.path, ignore_errors=True)
            # Stores report a lost race in many ways, and a request that was repeated may lose to itself.
            if (found := (self / name).read()) is None:
                raise
            return found == content
        return True

    def sync(self) -> None:
        """On a disk, make a folder, all that it holds and its own name outlast a power cut."""
        for folder, _, names in os.walk(self.path, topdown=False) if self.is_local else ():
            for path in (*(f"{folder}/{name}" for name in names), folder):
                Location(self.fs, path).sync_alone()
        self.parent.sync_alone()
        self.parent.parent.sync_alone()

    def sync_alone(self) -> None:
        """On a disk, make a file's content or a folder's list of names outlast a power cut."""
        if not self.is_local:
            return
        path = self.path or "/"
        with self._errors():
            try:
                # Windows syncs only a file that is open for writing.
                descriptor = os.open(path, os.O_RDONLY if os.path.isdir(path) else os.O_RDWR)
            except PermissionError:
                # Windows opens no folder. Elsewhere this is a parent or a file that we did not just write.
                return
            try:
                os.fsync(descriptor)
            except OSError as error:
                # Some network disks cannot sync a folder.
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                    raise
            finally:
                os.close(descriptor)

    def copy_to(self, target: Location) -> None:
        """Copy the file within its store. A disk makes a hard link instead, if it can."""
        if self.is_local:
            with suppress(OSError):
                return os.link(self.path, target.path)
        with self._errors():
            return self.fs.cp_file(self.path, target.path)

    @contextmanager
    def stream(self) -> Iterator[IO[bytes]]:
        """Write the file bit by bit. A reader may see part of it, so give it a name that none looks for."""
        with self._errors(), self.fs.open(self.path, "wb") as stream:
            yield stream

    def move_to(self, target: Location) -> None:
        with self._errors():
            if self._is_object_store():
                # fsspec's move would take both names as patterns.
                self.fs.cp_file(self.path, target.path)
                self.fs.rm_file(self.path)
            elif target._kind() == "directory":
                # fsspec would move the file into it, and report no error.
                raise IsADirectoryError(errno.EISDIR, "A folder is in the way; move it", target.path)
            elif _WINDOWS and self.is_local:
                _replace_on_windows(self.path, target.path)
            else:
                self.fs.mv(self.path, target.path)

    def remove(self) -> None:
        with suppress(FileNotFoundError), self._errors():
            self.fs.rm_file(self.path)

    def names(self) -> list[str]:
        """List the names in the folder, or none if there is no such folder."""
        self.fs.invalidate_cache()
        with suppress(FileNotFoundError), self._errors():
            paths = [path.rstrip("/") for path in self.fs.ls(self.path, detail=False)]
            # An object store may list a marker for the folder itself.
            return sorted(path.rpartition("/")[2] for path in paths if path != self.path.rstrip("/"))
        return []

    def remove_folder(self) -> None:
        """Remove the folder with all that it holds. Its name is taken literally, never as a pattern."""
        with self._errors():
            paths = self.fs.find(self.path)
        for path in paths:
            Location(self.fs, path).remove()
        if self.is_local:
            shutil.rmtree(self.path, ignore_errors=True)

    def remove_if_empty(self) -> None:
        """Remove an empty folder from a disk. Other stores have no folders of their own."""
        if self.is_local:
            with suppress(OSError):
                os.rmdir(self.path)

    def make_folder(self) -> None:
        if self._is_object_store():
            return
        with self._errors():
            try:
                self.fs.makedirs(self.path, exist_ok=True)
            except (FileExistsError, NotADirectoryError) as error:
                raise DaskclusterError(
                    f"Cannot make the folder {self}: a file is in the way. Choose another path."
                ) from error

    def check_writable(self) -> None:
        """Make the folder, and fail now if it takes no files."""
        self.make_folder()
        probe = self / _draft_name()
        probe.write(b"")
        probe.remove()

    def _kind(self) -> str | None:
        """Return "file", "directory" or None. fsspec's `exists` would take a refused key for no file."""
        self.fs.invalidate_cache()
        with suppress(FileNotFoundError, NotADirectoryError), self._errors():
            return self.fs.info(self.path)["type"]
        return None

    def _is_object_store(self) -> bool:
        protocols = self.fs.protocol
        return not _OBJECT_STORES.isdisjoint([protocols] if isinstance(protocols, str) else protocols)

    def _errors(self) -> AbstractContextManager[None]:
        return store_errors(self.fs, self.path)


def _replace_on_windows(source: str, target: str) -> None:
    """Replace a file in one step. fsspec's move would copy over it there, and readers could see half."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    return os.replace(source, target)
