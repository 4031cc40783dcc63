"""Decorators that compile functions with numba: on first use, or ahead of it in other processes."""

import atexit
import gc
import hashlib
import os
import re
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from daskcluster.errors import DaskclusterError
from daskcluster.kernels.kernel_cache import KernelCache

# Fast-math stays off: the kernels vectorise explicitly, and `exp` depends on the order of its sums.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_IMPORT = re.compile(rb"^ *(?:from \S+ )?import (?:\([^)]*\)|.*)", re.MULTILINE)
# Each process that compiles takes a few hundred megabytes.
_MOST_PROCESSES = 4
# A kernel that another process has not compiled by then is compiled in this one.
_PATIENCE_SECONDS = 120
#: The usual types of a kernel's first argument: rows in either precision, or float64 alone.
FLOATS, DOUBLES = (np.float32, np.float64), (np.float64,)
_KERNELS_BY_MODULE: dict[str, list["Kernel"]] = defaultdict(list)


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


class _LinkedLibrary(JITCodeLibrary):
    """A routine's code, which is optimised and turned into machine code only as part of a kernel.

    numba would also do both for the routine alone, and again for each routine above it.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """Return a stand-in, as numba would write to a variable in the machine code that was never made."""
        return SimpleNamespace(set_env=lambda name, environment: None)


class _RoutineCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _LinkedLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


_ROUTINE_OPTIONS = {"pipeline_class": _RoutineCompiler, "no_cpython_wrapper": True, **_OPTIONS}


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It is cached as part of them.

    It borrows its arrays, as counting references to them costs a kernel up to a fifth of its time. So it can
    neither make an array nor return one.
    """
    return numba.njit(function, _nrt=False, **_ROUTINE_OPTIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a routine of an inner loop into its callers, so that its vectors stay in registers."""
    return numba.njit(function, _nrt=False, forceinline=True, **_ROUTINE_OPTIONS)


def slicing(function: Callable[..., Any]) -> Any:
    """Compile a function that returns views of its arrays into the kernels that call it."""
    return numba.njit(function, forceinline=True, **_ROUTINE_OPTIONS)


def reads(ndim: int, dtype: types.Type = types.float64) -> types.Array:
    """Return the type of a C-ordered argument that may be read-only, as arrays from another process are."""
    return types.Array(dtype, ndim, "C", readonly=True)


def writes(ndim: int, dtype: types.Type = types.float64) -> types.Array:
    """Return the type of a C-ordered argument that the kernel fills."""
    return types.Array(dtype, ndim, "C")


class Kernel:
    """A function of a block of rows, compiled on first use for each dtype and cached on disk.

    `signature` gives the types of the other arguments from the block's element type. The block itself
    may have any memory order and be read-only, so that neither costs another compilation. `dtypes` are the
    blocks' types for which `compile_all` prepares it. Unless it `allocates`, it borrows its arrays as a
    `routine` does, which makes it quicker to compile and to call.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        signature: Callable[[types.Type], tuple],
        dtypes: Sequence[type] = FLOATS,
        allocates: bool = False,
    ) -> None:
        self.dtypes = [np.dtype(dtype) for dtype in dtypes]
        self._function, self._signature, self._allocates = function, signature, allocates
        self._compiled: dict[np.dtype, Any] = {}
        self._processes: dict[np.dtype, subprocess.Popen] = {}
        self._lock = threading.Lock()
        _KERNELS_BY_MODULE[function.__module__].append(self)

    def __call__(self, block: np.ndarray, *arguments: Any) -> Any:
        if block.dtype not in self._compiled:
            # Signals are handled on the main thread, where a callback of LLVM would swallow what they raise.
            with ThreadPoolExecutor(1) as aside:
                aside.submit(self.compile, block.dtype).result()
        return self._compiled[block.dtype](block, *arguments)

    def compile(self, dtype: np.dtype) -> None:
        """Load the code for blocks of `dtype` from the cache, or else compile and store it."""
        with self._lock:
            if dtype in self._compiled:
                return
            if process := self._processes.pop(dtype, None):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_PATIENCE_SECONDS)
            compiled = numba.njit(self._function, _nrt=self._allocates, **_OPTIONS)
            compiled._cache = self.cache(dtype) or compiled._cache
            compiled.compile(self._argument_types(dtype))
            compiled.disable_compile()
            self._compiled[dtype] = compiled

    def compile_in_background(self, dtype: np.dtype) -> None:
        """Start a process that fills the cache for a later call, if that can save time.

        numba compiles one function at a time in each process. If the other fails, the call compiles as usual.
        """
        # In an application that embeds Python, the executable is the application.
        if numba.config.NUMBA_DEFAULT_NUM_THREADS < 2 or not Path(sys.executable).name.startswith("python"):
            return
        with self._lock, suppress(OSError):
            if dtype in self._compiled or dtype in self._processes:
                return
            if (cache := self.cache(dtype)) and not cache.read() and cache.writable_folder():
                self._processes[dtype] = _start(self._function.__module__, [(self, dtype)], quiet=True)

    def cache(self, dtype: np.dtype) -> KernelCache | None:
        """Return the cache's entry, unless this folder's files do not describe the function."""
        package, _, module = self._function.__module__.rpartition(".")
        if package != __package__ or module not in _IMPORTED_SOURCES:
            return None
        digest = _digest(module, _IMPORTED_SOURCES)
        # A process that outlives an upgrade holds older code than the files.
        if digest != _digest(module, _read_sources()):
            return None
        return KernelCache(self._function, self._argument_types(dtype), digest)

    def _argument_types(self, dtype: np.dtype) -> tuple:
        element = numba.from_dtype(dtype)
        return types.Array(element, 2, "A", readonly=True), *self._signature(element)


def kernel(
    signature: Callable[[types.Type], tuple], dtypes: Sequence[type] = FLOATS, allocates: bool = False
) -> Callable[[Callable[..., Any]], Kernel]:
    """Declare a `Kernel`."""
    return lambda function: Kernel(function, signature, dtypes, allocates)


def compile_all() -> tuple[int, int]:
    """Fill the cache for this processor. Return how many entries were compiled, and how many there are."""
    modules = [import_module(f"{__package__}.{name}").__name__ for name in sorted(_IMPORTED_SOURCES)]
    lacking, n_entries = defaultdict(list), 0
    for module in modules:
        for item in _KERNELS_BY_MODULE[module]:
            for dtype in item.dtypes:
                n_entries += 1
                if not _is_cached(item, dtype):
                    lacking[module].append((item, dtype))
    with ThreadPoolExecutor(min(numba.config.NUMBA_DEFAULT_NUM_THREADS, _MOST_PROCESSES)) as pool:
        list(pool.map(lambda module: _start(module, lacking[module], quiet=False).wait(), lacking))
    if failed := [name for name, wanted in lacking.items() if not all(_is_cached(*pair) for pair in wanted)]:
        raise DaskclusterError(
            f"The kernels of {', '.join(failed)} were not stored. Check that the disk has room, or set "
            "NUMBA_CACHE_DIR to another folder."
        )
    return sum(map(len, lacking.values())), n_entries


def _is_cached(item: Kernel, dtype: np.dtype) -> bool:
    """Return whether a kernel's entry exists, and raise an error if it neither does nor can."""
    cache = item.cache(dtype)
    if cache and cache.read():
        return True
    if not (cache and cache.writable_folder()):
        raise DaskclusterError(
            "The kernels' cache cannot be written. Set NUMBA_CACHE_DIR to a writable folder."
        )
    return False


def _start(module: str, wanted: Iterable[tuple[Kernel, np.dtype]], quiet: bool) -> subprocess.Popen:
    """Start a process that compiles some of a module's kernels into the cache, and ends with this one."""
    entries = [(_KERNELS_BY_MODULE[module].index(item), dtype.name) for item, dtype in wanted]
    program = f"import {__name__} as compiling; compiling.compile_entries({module!r}, {entries})"
    variables = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "NUMBA_CACHE_DIR": numba.config.CACHE_DIR}
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", program],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL if quiet else None,
    )
    # The last function that is registered runs first.
    atexit.register(process.wait)
    atexit.register(process.kill)
    return process


def compile_entries(module: str, entries: list[tuple[int, str]]) -> None:
    """Compile a module's kernels by position and dtype, as the whole work of a process."""
    # The compiler makes millions of objects, and collecting them takes a tenth of its time.
    gc.disable()
    import_module(module)
    for position, dtype in entries:
        _KERNELS_BY_MODULE[module][position].compile(np.dtype(dtype))
    os._exit(0)
