"""numba's options, in one place."""

import hashlib
import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.caching import NullCache

from daskcluster.kernels.kernel_cache import KernelCache

# Fast-math stays off: the kernels vectorise explicitly, and `exp` depends on the order of its sums.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_IMPORT = re.compile(rb"^ *(?:from \S+ )?import (?:\([^)]*\)|.*)", re.MULTILINE)


def _read_sources() -> dict[str, bytes]:
    """Return this folder's modules by name. There are none inside an archive, or during an upgrade."""
    try:
        return {file.stem: file.read_bytes() for file in Path(__file__).parent.glob("*.py")}
    except OSError:
        return {}


_IMPORTED_SOURCES = _read_sources()


def _digest(module: str, sources: dict[str, bytes]) -> str:
    """Return a digest of a module's source, and of those that it imports directly or through others."""
    needed = [module]
    for name in needed:
        words = re.findall(rb"\w+", b" ".join(_IMPORT.findall(sources.get(name, b""))))
        needed += sorted({word.decode() for word in words} & sources.keys() - set(needed))
    return hashlib.sha256(b"".join(sources.get(name, b"") for name in needed)).hexdigest()


def _cache_for(function: Callable[..., Any]) -> NullCache:
    package, _, module = function.__module__.rpartition(".")
    if package != __package__ or module not in _IMPORTED_SOURCES:
        return NullCache()
    digest = _digest(module, _IMPORTED_SOURCES)
    # A process that outlives an upgrade holds code that the files no longer describe.
    if digest != _digest(module, _read_sources()):
        return NullCache()
    try:
        return KernelCache(function, digest)
    except (RuntimeError, OSError):
        # With no writable folder at all, as in a locked-down container, each process compiles anew.
        return NullCache()


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It is cached as part of them.

    It borrows its arrays, as counting references to them costs a kernel up to a fifth of its time. So it can
    neither make an array nor return one.
    """
    return numba.njit(function, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a routine of an inner loop into its callers, so that its vectors stay in registers."""
    return numba.njit(function, no_cpython_wrapper=True, _nrt=False, forceinline=True, **_OPTIONS)


def slicing(function: Callable[..., Any]) -> Any:
    """Compile a function that returns views of its arrays into the kernels that call it."""
    return numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def reads(ndim: int, dtype: types.Type = types.float64) -> types.Array:
    """The type of a C-ordered argument that may be read-only, as arrays from another process are."""
    return types.Array(dtype, ndim, "C", readonly=True)


def writes(ndim: int, dtype: types.Type = types.float64) -> types.Array:
    """The type of a C-ordered argument that the kernel fills."""
    return types.Array(dtype, ndim, "C")


class Kernel:
    """A function of a block of rows, compiled on first use for each dtype and cached on disk.

    `signature` gives the types of the other arguments from the block's element type. The block itself
    may have any memory order and be read-only, so that neither costs another compilation.
    """

    def __init__(self, function: Callable[..., Any], signature: Callable[[types.Type], tuple]) -> None:
        self._function = function
        self._signature = signature
        self._compiled: dict[np.dtype, Any] = {}
        self._lock = threading.Lock()

    def __call__(self, block: np.ndarray, *arguments: Any) -> Any:
        if block.dtype not in self._compiled:
            # Signals are handled on the main thread, where a callback of LLVM would swallow what they raise.
            with ThreadPoolExecutor(1) as aside:
                aside.submit(self._compile, block.dtype).result()
        return self._compiled[block.dtype](block, *arguments)

    def _compile(self, dtype: np.dtype) -> None:
        with self._lock:
            if dtype in self._compiled:
                return
            element = numba.from_dtype(dtype)
            compiled = numba.njit(self._function, **_OPTIONS)
            compiled._cache = _cache_for(self._function)
            compiled.compile((types.Array(element, 2, "A", readonly=True), *self._signature(element)))
            compiled.disable_compile()
            self._compiled[dtype] = compiled


def kernel(signature: Callable[[types.Type], tuple]) -> Callable[[Callable[..., Any]], Kernel]:
    """Declare a `Kernel`."""
    return lambda function: Kernel(function, signature)
