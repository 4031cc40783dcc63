"""numba's options, in one place."""

import contextlib
import hashlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types

from daskcluster.kernels.kernel_cache import KernelCache

# Fast-math stays off: the kernels vectorise explicitly, and `exp` depends on the order of its sums.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def source_digest(folder: Path = Path(__file__).parents[1]) -> str:
    """A digest of the Python files in and under `folder`, by default the package's."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(folder.rglob("*.py"))))).hexdigest()


def _present_sources() -> str | None:
    """A digest of this folder as it is now. There is none inside an archive, or during an upgrade."""
    with contextlib.suppress(OSError):
        if Path(__file__).is_file():
            return source_digest.__wrapped__(Path(__file__).parent)
    return None


_IMPORTED_SOURCES = _present_sources()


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
            # A process that outlives an upgrade holds code that the files no longer describe.
            if _IMPORTED_SOURCES and _present_sources() == _IMPORTED_SOURCES:
                # With no writable folder at all, as in a locked-down container, each process compiles anew.
                with contextlib.suppress(RuntimeError, OSError):
                    compiled._cache = KernelCache(self._function, _IMPORTED_SOURCES)
            compiled.compile((types.Array(element, 2, "A", readonly=True), *self._signature(element)))
            compiled.disable_compile()
            self._compiled[dtype] = compiled


def kernel(signature: Callable[[types.Type], tuple]) -> Callable[[Callable[..., Any]], Kernel]:
    """Declare a `Kernel`."""
    return lambda function: Kernel(function, signature)
