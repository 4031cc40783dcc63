"""A large default mixture and its sweep, beside the first release. It needs a git checkout."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import against, header, row

ROOT, RELEASE, SEEDS = Path(__file__).parents[1], "833a90e", {"16": range(5), "range(12, 21)": range(1, 4)}
# The generator is the same in both checkouts.
_FIT = """
import time, warnings
import daskcluster as dc
from tests.support.mixtures import generate
warnings.simplefilter("ignore")
dc.fit(generate(16, 16, 4).rows(500_000, 0), 16)
for seed in {seeds}:
    rows = generate(16, 16, seed).rows(5_000_000, seed)
    start = time.perf_counter()
    model = dc.fit(rows, {k})
    print(time.perf_counter() - start, model.lower_bound_)
"""


def run():
    header("5M × 16, medians", "K", f"{RELEASE}, s", "now, s", "times faster", "worst loss, nats a row")
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for k, seeds in SEEDS.items():
            before, now = (_fits(checkout, k, seeds) for checkout in (folder, ROOT))
            slow, fast = np.median(before[:, 0]), np.median(now[:, 0])
            verdict = f"{slow / fast:.2f}, {against(3, slow >= 3 * fast)}"
            row(k, slow, fast, verdict, (before[:, 1] - now[:, 1]).max())


def _fits(checkout, k, seeds):
    """Each fit's seconds and log-likelihood per row."""
    script = _FIT.format(k=k, seeds=seeds)
    return np.loadtxt(subprocess.check_output([sys.executable, "-c", script], cwd=checkout).splitlines())
