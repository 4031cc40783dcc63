"""The cost of starting: the import, first fits that compile their kernels, and the README's command.

`python -m benchmarks.startup TREE` only compares that command with an earlier commit's, whose files are in
the folder TREE. `git worktree add TREE COMMIT` makes such a folder.
"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import daskcluster as dc
from benchmarks.harness import against, fastest, header, row, timed
from tests.support.mixtures import SHAPES, generate

ROOT = Path(__file__).parents[1]
METHODS = ("gmm", "kmeans", "kmedoids", "linkage")
#: The arguments of each first fit. A large mixture compiles further kernels.
FITS = {method: f"np.random.rand(1000, 4), 3, method={method!r}" for method in METHODS} | {
    "large gmm": "np.random.randn(200_000, 16) + 9 * np.eye(16).repeat(12_500, axis=0), 16"
}
COMMAND = ["-m", "daskcluster", "fit", str(ROOT / "examples/penguins"), "--exclude", "species"]
N_FIRST_RUNS, N_LATER_RUNS = 3, 7


def run():
    header("Starting, in a new process", "what", "seconds", "target")
    seconds = fastest(5, _python, ["-c", "import daskcluster"])
    row("import daskcluster", seconds, against(0.3, seconds < 0.3))
    for name, arguments in FITS.items():
        program = ["-c", f"import numpy as np, daskcluster as dc; dc.fit({arguments})"]
        with tempfile.TemporaryDirectory() as empty:
            first, later = (timed(_python, program, NUMBA_CACHE_DIR=empty)[0] for _ in range(2))
        row(f"the first {name} fit (later ones: {later:.1f})", first, against(20, first <= 20))

    header("A default fit of 1,000 rows, once compiled", "columns, K", "seconds", "target")
    for d, k in SHAPES:
        seconds = fastest(3, dc.fit, generate(d, k, 2).rows(1000, 2), k)
        row(f"{d}, {k}", seconds, against(0.5, seconds < 0.5))


def compare(earlier):
    """Time the README's command in both trees by turns, so that other work disturbs them alike."""
    header("The README's command, medians", "run", "earlier, s", "now, s", "ratio", "target", "ratio of CPU")
    with tempfile.TemporaryDirectory() as scratch:
        trees = [_install(earlier, Path(scratch, "earlier")), _install(ROOT, Path(scratch, "now"))]
        for name, n_runs, cached in ("first", N_FIRST_RUNS, False), ("later", N_LATER_RUNS, True):
            times = [[_time_command(tree, cached) for tree in trees] for _ in range(n_runs)]
            before, now = np.median(times, axis=0)
            wall, processor = now / before
            row(name, before[0], now[0], wall, against(0.5, wall <= 0.5), processor)


def _install(tree, folder):
    """Copy a tree's package with its bytecode and without compiled kernels, as pip would leave it."""
    shutil.copytree(
        tree / "daskcluster", folder / "daskcluster", ignore=shutil.ignore_patterns("__pycache__")
    )
    compileall.compile_dir(folder, quiet=1)
    return folder


def _time_command(tree, cached):
    """Return the seconds on the clock and on the processors. Each run has an output of its own."""
    if not cached:
        shutil.rmtree(tree / "kernels", ignore_errors=True)
    with tempfile.TemporaryDirectory() as output:
        start, variables = os.times(), {"PYTHONPATH": str(tree), "NUMBA_CACHE_DIR": str(tree / "kernels")}
        seconds = timed(_python, ["-P", *COMMAND, "-o", output], **variables)[0]
        spent = np.subtract(os.times(), start)
    return seconds, spent[2] + spent[3]


def _python(arguments, **variables):
    command = [sys.executable, "-W", "ignore", *arguments]
    subprocess.run(command, check=True, env=os.environ | variables, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("tree", type=Path, help="a checkout of the earlier commit")
    if not ((tree := parser.parse_args().tree) / "daskcluster").is_dir():
        parser.error(f"{tree} has no folder daskcluster; name a checkout of this project")
    compare(tree)
