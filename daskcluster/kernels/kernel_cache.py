"""Machine code on disk. An entry that is stale, damaged or out of reach only costs a compilation.

numba's own cache notices changes to a kernel's file but not to the routines that it calls, trusts whatever
it reads, and ignores a folder that it cannot write. Here an entry is one file with a checksum.
"""

import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

_TOOLS = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(NullCache):
    """The entry of one function and signature, in place of a numba dispatcher's cache."""

    def __init__(self, function: Callable[..., Any], signature: tuple, sources: str) -> None:
        """`sources` is a digest of all the code that the function may call."""
        file = Path(inspect.getfile(function))
        # Nodes that share a folder may have different processors.
        processor = cpu_target.target_context.codegen().magic_tuple()
        self._folders = _folders(file.parent)
        self._kernel = f"{file.stem}.{function.__name__}-"
        self._version = f"{self._kernel}{sources[:16]}."
        self._name = f"{self._version}{sys.implementation.cache_tag}.{_short((signature, processor))}.nbc"

    def read(self) -> bytes | None:
        """Return the pickled code from the first folder that has it intact."""
        for folder in self._folders:
            with suppress(OSError):
                content = (folder / self._name).read_bytes()
                if content[:_CHECKSUM_BYTES] == self._checksum(code := content[_CHECKSUM_BYTES:]):
                    return code
        return None

    def writable_folder(self) -> Path | None:
        """Return the first folder that can be written. A locked-down container may have none."""
        for folder in self._folders:
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                if os.access(folder, os.W_OK):
                    return folder
        return None

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (code := self.read()) is None:
            return None
        # Machine code needs only numba's runtime. Its registries of functions take half a second to import.
        rtsys.initialize(target_context)
        return CompileResult._rebuild(target_context, *pickle.loads(code))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals or (folder := self.writable_folder()) is None:
            return
        code = dumps(cres._reduce())
        with suppress(OSError):
            for other in folder.glob(f"{self._kernel}*.nb[ic]*"):
                if other.name == self._name or not other.name.startswith(self._version):
                    with suppress(OSError):
                        other.unlink()
            with (folder / self._name).open("xb") as stream:
                stream.write(self._checksum(code) + code)

    def _checksum(self, code: bytes) -> bytes:
        """Return a digest that also covers the entry's name and the versions of the tools."""
        return hashlib.sha256(repr((self._name, _TOOLS)).encode() + code).digest()


def _folders(package: Path) -> list[Path]:
    """Return the folders that may hold a package's entries, in order of preference."""
    own = f"daskcluster-{_short(str(package.resolve()))}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, own)]
    return [package / "__pycache__", Path(user_cache_dir("numba", appauthor=False), own)]


def _short(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
