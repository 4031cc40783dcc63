"""Seconds per EM iteration in float64, on all cores, from the same explicit start."""

from functools import partial

import numpy as np
from sklearn.mixture import GaussianMixture

import daskcluster as dc
from benchmarks.harness import against, fastest, header, per_iteration, row
from tests.support.mixtures import generate

CASES = (
    (2_000_000, 4, 8, "full", 30),
    (500_000, 16, 16, "full", 20),
    (100_000, 64, 16, "full", 8),
    (250_000, 32, 64, "diag", 10),
)


def run():
    square = np.random.default_rng(0).standard_normal((3000, 3000))
    peak = 2 * len(square) ** 3 / fastest(4, np.matmul, square, square)
    columns = ("rows × columns, K, family", "scikit-learn, s", "ours, s", "times faster", "target", "of peak")
    header(f"One EM iteration (matrix products peak at {peak / 1e9:.0f} GFLOP/s)", *columns)
    for n, d, k, family, target in CASES:
        truth = generate(d, k, seed=1)
        rows, start = truth.rows(n, seed=1), truth.start()
        if family == "diag":
            start["precisions_init"] = 1 / truth.covariances.diagonal(axis1=1, axis2=2)
        # scikit-learn runs its own start before it reads the given one, so it gets the cheapest.
        settings = start | {
            "covariance_type": family,
            "tol": 0,
            "reg_covar": 1e-6,
            "init_params": "random_from_data",
        }
        theirs = per_iteration(partial(_fit, GaussianMixture, rows, k, settings), 1, 4, repeats=2)
        ours = per_iteration(partial(_fit, dc.GaussianMixture, rows, k, settings), 1, 21)
        # The least arithmetic of the two steps: a multiply and an add for each linear and quadratic term.
        flops = 4 * n * k * (d + (d if family == "diag" else d * (d + 1) / 2))
        verdict = against(target, theirs / ours >= target)
        row(f"{n:,} × {d}, {k}, {family}", theirs, ours, theirs / ours, verdict, f"{flops / ours / peak:.0%}")


def _fit(estimator, rows, k, settings, max_iter):
    estimator(k, max_iter=max_iter, **settings).fit(rows)
