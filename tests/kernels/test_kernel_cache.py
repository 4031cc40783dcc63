"""The cache never runs old code, and never fails a call."""

import errno
import importlib
import shutil
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from daskcluster.errors import DaskclusterError
from daskcluster.kernels import compiling

KERNEL = """
from scratch_numerics.compiling import kernel
from scratch_numerics.routines import scaled

@kernel(lambda element: ())
def first(block):
    return scaled(block[0, 0])
"""
ROUTINES = """
from scratch_numerics.compiling import routine

@routine
def scaled(value):
    return {} * value
"""


class Package:
    """A kernel that calls a routine from another file, beside a copy of the real `compiling`."""

    def __init__(self, root):
        self.folder, self.cache = root / "scratch_numerics", root / "cache"
        self.folder.mkdir()
        shutil.copy(compiling.__file__, self.folder)
        (self.folder / "kernels.py").write_text(KERNEL)
        self.install(2)

    def install(self, factor):
        (self.folder / "routines.py").write_text(ROUTINES.format(factor))

    def forget(self):
        for name in [name for name in sys.modules if name.startswith("scratch_numerics")]:
            del sys.modules[name]

    def start(self):
        """The kernel as a new process has it."""
        self.forget()
        return importlib.import_module("scratch_numerics.kernels").first

    def run(self, dtype="f8"):
        """The routine's factor, and whether the code came from the cache."""
        kernel = self.start()
        return kernel(np.ones((1, 1), dtype)), bool(kernel._compiled[np.dtype(dtype)].stats.cache_hits)

    def entries(self):
        return sorted(path for path in self.cache.rglob("*") if path.is_file())


@pytest.fixture
def package(tmp_path, monkeypatch):
    package = Package(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    # numba reads its settings again whenever its variables have changed.
    with monkeypatch.context() as patch:
        patch.setenv("NUMBA_CACHE_DIR", str(package.cache))
        numba.config.reload_config()
        package.patch = patch
        yield package
    numba.config.reload_config()
    package.forget()


def test_a_change_to_another_file_is_compiled_and_replaces_the_old_entries(package):
    assert [package.run(), package.run("f4"), package.run()] == [(2, False), (2, False), (2, True)]
    package.entries()[0].with_name("kernels.first-5.py311.nbi").touch()
    package.install(3)
    assert [package.run(), package.run()] == [(3, False), (3, True)]
    assert len(package.entries()) == 1


def test_a_change_to_a_file_imported_through_another_is_compiled(package):
    (package.folder / "kernels.py").write_text(KERNEL.replace(".routines", ".between"))
    (package.folder / "between.py").write_text(
        "from scratch_numerics import (\n    routines,\n)\nscaled = routines.scaled\n"
    )
    assert package.run() == (2, False)
    package.install(3)
    assert package.run() == (3, False)


def test_a_change_to_another_kernel_leaves_the_entry(package):
    package.run()
    (package.folder / "others.py").write_text(KERNEL)
    package.forget()
    importlib.import_module("scratch_numerics.others").first(np.ones((1, 1)))
    assert package.run() == (2, True)
    assert len(package.entries()) == 2


def test_a_process_that_outlives_an_upgrade_leaves_no_old_code(package):
    old = package.start()
    package.install(3)
    assert old(np.ones((1, 1))) == 2
    assert package.run() == (3, False)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content, other: b"",
        lambda content, other: content[: len(content) // 2],
        lambda content, other: content[:900] + bytes([content[900] ^ 1]) + content[901:],
        lambda content, other: other,
    ],
    ids=["empty", "half-written", "one bit", "another entry"],
)
def test_a_damaged_entry_is_compiled_again_and_mended(package, damage):
    package.run()
    (entry,) = package.entries()
    package.run("f4")
    (other,) = set(package.entries()) - {entry}
    entry.write_bytes(damage(entry.read_bytes(), other.read_bytes()))
    assert [package.run(), package.run()] == [(2, False), (2, True)]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES], ids=errno.errorcode.get)
def test_an_upgrade_where_nothing_can_be_written_runs_the_new_code(package, code, monkeypatch):
    def refuse(*_, **__):
        raise OSError(code, "refused")

    package.run()
    package.install(3)
    with monkeypatch.context() as patch:
        opened = Path.open
        patch.setattr(Path, "unlink", refuse)
        patch.setattr(
            Path, "open", lambda path, mode="r", **_: (opened if "r" in mode else refuse)(path, mode)
        )
        assert [package.run(), package.run()] == [(3, False), (3, False)]
    assert [package.run(), package.run()] == [(3, False), (3, True)]


def test_a_kernel_that_another_process_compiles_is_loaded_from_the_cache(package, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_DEFAULT_NUM_THREADS", 2)
    kernel = package.start()
    kernel.compile_in_background(np.dtype("f8"))
    assert kernel(np.ones((1, 1))) == 2
    assert kernel._compiled[np.dtype("f8")].stats.cache_hits

    cached = package.start()
    cached.compile_in_background(np.dtype("f8"))
    assert not cached._processes


def test_a_kernel_is_compiled_on_first_use_if_the_other_process_cannot_start(package, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_DEFAULT_NUM_THREADS", 2)
    monkeypatch.setattr(sys, "executable", str(package.folder / "python"))
    kernel = package.start()
    kernel.compile_in_background(np.dtype("f8"))
    assert kernel(np.ones((1, 1))) == 2


def test_kernels_compiled_ahead_are_used_from_a_folder_that_cannot_be_written(package, monkeypatch):
    package.patch.delenv("NUMBA_CACHE_DIR")
    numba.config.reload_config()
    compile_all = importlib.import_module("scratch_numerics.compiling").compile_all
    assert [compile_all(), compile_all()] == [(2, 2), (0, 2)]
    monkeypatch.setattr(Path, "mkdir", refuse_to_write)
    assert [package.run(), package.run("f4")] == [(2, True), (2, True)]


def test_compiling_ahead_says_what_to_do_if_nothing_can_be_written(package, monkeypatch):
    monkeypatch.setattr(Path, "mkdir", refuse_to_write)
    with pytest.raises(DaskclusterError, match="Set NUMBA_CACHE_DIR"):
        importlib.import_module("scratch_numerics.compiling").compile_all()


def refuse_to_write(*_, **__):
    raise OSError(errno.EROFS, "refused")
