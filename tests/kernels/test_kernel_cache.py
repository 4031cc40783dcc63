"""The cache never runs old code, and never fails a call."""

import errno
import importlib
import shutil
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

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
