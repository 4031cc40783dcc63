"""The cost of importing the package, of a first fit that has to compile its kernels, and of a small fit."""

import os
import subprocess
import sys
import tempfile

import daskcluster as dc
from benchmarks.harness import against, fastest, header, row, timed
from tests.support.mixtures import SHAPES, generate

METHODS = ("gmm", "kmeans", "kmedoids", "linkage")
#: The arguments of each first fit. A large mixture compiles the kernels of truncated EM as well.
FITS = {method: f"np.random.rand(1000, 4), 3, method={method!r}" for method in METHODS} | {
    "large gmm": "np.random.randn(200_000, 16) + 9 * np.eye(16).repeat(12_500, axis=0), 16"
}


def run():
    header("Starting, in a new process", "what", "seconds", "target")
    seconds = fastest(5, _python, "import daskcluster")
    row("import daskcluster", seconds, against(0.3, seconds < 0.3))
    for name, arguments in FITS.items():
        code = f"import numpy as np, daskcluster as dc; dc.fit({arguments})"
        with tempfile.TemporaryDirectory() as empty:
            first, later = (timed(_python, code, NUMBA_CACHE_DIR=empty)[0] for _ in range(2))
        row(f"the first {name} fit (later ones: {later:.1f})", first, against(20, first <= 20))

    header("A default fit of 1,000 rows, once compiled", "columns, K", "seconds", "target")
    for d, k in SHAPES:
        seconds = fastest(3, dc.fit, generate(d, k, 2).rows(1000, 2), k)
        row(f"{d}, {k}", seconds, against(0.5, seconds < 0.5))


def _python(code, **variables):
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True, env=os.environ | variables)
