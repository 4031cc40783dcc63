"""Decoded rows on a worker's own disk, mapped into memory only while a task reads them."""

import errno
import logging
import mmap
import shutil
import tempfile
import threading
import weakref
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from daskcluster.engine.nesting import current_worker

logger = logging.getLogger("daskcluster")

# Dask's own spilling and the job's output may need the same disk.
_SPARE_BYTES = 256 * 2**20
_LAZY: dict[str, Any] = {"access": mmap.ACCESS_READ}
# Linux can map all pages at once, which is several times faster than a fault for every few.
_MAPPING: dict[str, Any] = (
    {"flags": mmap.MAP_SHARED | mmap.MAP_POPULATE, "prot": mmap.PROT_READ}
    if hasattr(mmap, "MAP_POPULATE")
    else _LAZY
)

_lock = threading.Lock()
_files: weakref.WeakValueDictionary[str, "CacheFile"] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Extent:
    """Where an array lies in a cache file."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    order: Literal["C", "F"]


class CacheFile:
    """One fit's cache in this process.

    The file has no name, so the system frees it when its last block goes, and also after `kill -9`.
    """

    def __init__(self, folder: str) -> None:
        self._folder, self._lock, self._end, self._full = folder, threading.Lock(), 0, False
        self._file: Any = None

    @staticmethod
    def of(fit: str, folder: str | None) -> "CacheFile":
        """The file of the fit with this id, in `folder` or else in the process's scratch space."""
        with _lock:
            if (file := _files.get(fit)) is None:
                file = _files[fit] = CacheFile(folder or _scratch_folder())
            return file

    def write(self, array: np.ndarray) -> Extent | None:
        """Append an array that is not empty. Once the disk is full or fails, the answer is None."""
        order: Literal["C", "F"] = "F" if array.flags.f_contiguous else "C"
        content = array.ravel(order).data
        with self._lock:
            if self._full:
                return None
            offset = self._end + -self._end % mmap.ALLOCATIONGRANULARITY
            try:
                self._append(offset, content.cast("B"))
            except OSError as error:
                self._full = True
                logger.warning(
                    "Cannot cache rows in %s (%s), so each pass reads the rest again. "
                    "Free some space, or set Dask's temporary-directory.",
                    self._folder,
                    error.strerror,
                )
                return None
            self._end = offset + array.nbytes
        return Extent(offset, array.shape, array.dtype, order)

    def read(self, extent: Extent, sparsely: bool = False) -> np.ndarray:
        """A read-only view, which is unmapped when it is dropped. `sparsely` reads only the pages touched."""
        size = int(np.prod(extent.shape)) * extent.dtype.itemsize
        sparsely = sparsely and hasattr(mmap, "MADV_RANDOM")
        pages = mmap.mmap(self._file.fileno(), size, offset=extent.offset, **_LAZY if sparsely else _MAPPING)
        if sparsely:
            pages.madvise(mmap.MADV_RANDOM)
        return np.frombuffer(pages, extent.dtype).reshape(extent.shape, order=extent.order)

    def _append(self, offset: int, content: memoryview) -> None:
        if shutil.disk_usage(self._folder).free < len(content) + _SPARE_BYTES:
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="daskcluster-", dir=self._folder, buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._file.seek(offset)
        while content:
            content = content[self._file.write(content) :]


def _scratch_folder() -> str:
    worker = current_worker()
    return worker.local_directory if worker else tempfile.gettempdir()
