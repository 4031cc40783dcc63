"""Mixtures of factor analysers: optima, growth with the columns, and Debian's dataset-fashion-mnist."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from sklearn.metrics import normalized_mutual_info_score

import daskcluster as dc
from benchmarks.embedding_data import FASHION, fashion
from benchmarks.harness import against, header, peak_megabytes, per_iteration, row, timed
from tests.support.mixtures import factor_rows
from tests.support.references import from_truth


def trial(seed):
    """The seconds of a default fit, and its shortfall a row."""
    k, rank, n = (3, 4, 6, 8)[seed % 4], (2, 4, 8)[seed % 3], (4000, 8000)[seed // 4 % 2]
    rows, _, truth = factor_rows(n, 256, k, rank, seed, strength=(0.25, 1.0)[seed // 2 % 2])
    seconds, model = timed(dc.fit, rows, k, covariance_type="lowrank", rank=rank)
    return seconds, from_truth(rows, truth, 10) - model.lower_bound_


def _fashion():
    rows, labels = fashion()
    seconds, model = timed(dc.fit, rows, 32, covariance_type="lowrank", rank=8)
    return (
        seconds,
        model.n_passes_,
        normalized_mutual_info_score(labels, model.predict(rows)),
        peak_megabytes(),
    )


def run(n_seeds=24):
    seconds, shortfalls = np.array([trial(seed) for seed in range(n_seeds)]).T
    header("Low rank, 256 columns", "Reached EM from the truth", "Median fit, s", "Target")
    row(
        f"{(shortfalls < 1e-3).sum()} of {n_seeds}",
        float(np.median(seconds)),
        against("90%", (shortfalls < 1e-3).mean() >= 0.9),
    )
    header("A low-rank iteration: 20,000 rows, K=8, rank 8", "Columns", "ms")
    for d in (256, 2560):
        rows, _, truth = factor_rows(20_000, d, 8, 8, 0, apart=1.0)
        options = {"covariance_type": "lowrank", "rank": 8, "tol": 0, "means_init": truth[1]}
        row(f"{d:,}", 1000 * per_iteration(lambda steps: dc.fit(rows, 8, max_iter=steps, **options), 2, 12))  # noqa: B023
    if FASHION.exists():
        header(
            "Fashion-MNIST, K=32, rank 8", "Seconds", "Passes", "NMI with the classes", "Peak MB", "Target"
        )
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            figures = pool.submit(_fashion).result()
        row(*figures, against("2 GB", figures[-1] < 2000))
