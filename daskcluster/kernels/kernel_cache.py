"""Machine code on disk. An entry that is stale, damaged or out of reach only costs a compilation.

numba's own cache notices changes to a kernel's file but not to the routines that it calls, trusts whatever
it reads, and writes an index before the data that it points to. Here an entry is one file with a checksum.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.serialize import dumps

_TOOLS = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(NullCache):
    """Takes the place of a dispatcher's cache, in the folder that numba would choose."""

    def __init__(self, function: Callable[..., Any], sources: str) -> None:
        """`sources` is a digest of all the code that the function may call."""
        self._codec = CompileResultCacheImpl(function)
        self._folder = Path(self._codec.locator.get_cache_path())
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._prefix = f"{self._name}-{sources[:16]}."

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        file = self._file(sig, target_context.codegen())
        with suppress(OSError):
            content = file.read_bytes()
            checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == _checksum(file, code):
                return self._codec.rebuild(target_context, pickle.loads(code))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not self._codec.check_cachable(cres):
            return
        file, code = self._file(sig, cres.codegen), dumps(self._codec.reduce(cres))
        with suppress(OSError):
            for other in self._folder.glob(f"{self._name}-*.nb[ic]*"):
                if other == file or not other.name.startswith(self._prefix):
                    with suppress(OSError):
                        other.unlink()
            with file.open("xb") as stream:
                stream.write(_checksum(file, code) + code)

    def _file(self, signature: Any, codegen: Any) -> Path:
        """Nodes that share a folder may have different processors."""
        variant = hashlib.sha256(repr((signature, codegen.magic_tuple())).encode()).hexdigest()
        return self._folder / f"{self._prefix}{sys.implementation.cache_tag}.{variant[:16]}.nbc"


def _checksum(file: Path, code: bytes) -> bytes:
    """It also fails for code under another entry's name, or from other tools, which is then replaced."""
    return hashlib.sha256(repr((file.name, _TOOLS)).encode() + code).digest()
