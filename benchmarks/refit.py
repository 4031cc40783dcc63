"""A warm refit beside a cold fit, after each centre has drifted by a tenth of a standard deviation."""

from dataclasses import replace

import numpy as np

import daskcluster as dc
from benchmarks.harness import against, fastest, header, row, timed
from tests.support.mixtures import generate, sweep_around

N_ROWS, N_SEEDS = 1_000_000, 5
CASES = (
    ("gmm", 4, 8, False),
    ("gmm", 8, 12, False),
    ("gmm", 16, 16, False),
    ("gmm", 8, 12, True),
    ("kmeans", 16, 16, False),
)


def run():
    title = f"Refits of {N_ROWS:,} rows, summed over {N_SEEDS} mixtures"
    header(title, "method, columns, K", "cold, s", "warm, s", "warm / cold")
    for method, d, k, sweep in CASES:
        cold, warm = np.sum([_trial(method, d, k, sweep, seed) for seed in range(N_SEEDS)], axis=0)
        verdict = f"{warm / cold:.2f}, {against(0.5, warm <= cold / 2)}"
        row(f"{method}, {d}, {'sweep of nine around ' * sweep}{k}", cold, warm, verdict)


def _trial(method, d, k, sweep, seed):
    truth, ks = generate(d, k, seed), sweep_around(k) if sweep else k
    previous = timed(dc.fit, truth.rows(N_ROWS, seed), ks, method=method)[1]
    drift = np.random.default_rng(seed).normal(0, 0.1 / d**0.5, (k, d))
    rows = replace(truth, means=truth.means + drift).rows(N_ROWS, seed + 100)
    return [fastest(1, dc.fit, rows, ks, method=method, previous=start) for start in (None, previous)]
