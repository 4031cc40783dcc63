"""Passes over all rows of a default fit and of a sweep, with reading counted as one."""

import numpy as np

import daskcluster as dc
from benchmarks.harness import against, header, row, timed
from tests.support.mixtures import SHAPES, generate, sweep_around

N_ROWS, N_SEEDS = 5_000_000, 5


def run():
    columns = ("columns, K", "passes, one K", "median s", "passes, sweep of nine", "median s")
    header(f"Passes over {N_ROWS:,} rows, from overlapping to separate", *columns)
    passes = []
    for d, k in SHAPES:
        trials = np.array([_trial(d, k, seed) for seed in range(N_SEEDS)])
        passes.append(trials[:, :, 0])
        cells = (
            (" ".join(f"{n:.0f}" for n in kind[:, 0]), np.median(kind[:, 1]))
            for kind in trials.swapaxes(0, 1)
        )
        row(f"{d}, {k}", *(cell for pair in cells for cell in pair))
    single, sweep = (f"{n:g}, {against(5, n <= 5)}" for n in np.median(np.concatenate(passes), axis=0))
    row("median", single, "", sweep, "")


def _trial(d, k, seed):
    rows = generate(d, k, seed).rows(N_ROWS, seed)
    fits = (timed(dc.fit, rows, ks) for ks in (k, sweep_around(k)))
    return [(model.n_passes_, seconds) for seconds, model in fits]
