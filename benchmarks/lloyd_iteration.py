"""Seconds per Lloyd iteration on all cores, from the same explicit start."""

import math
from functools import partial

import numpy as np
from sklearn.cluster import KMeans

import daskcluster as dc
from benchmarks.harness import against, header, peer, per_iteration, row

CASES = ((4_000_000, 4, 8, 1.5), (2_000_000, 16, 64, 1.5), (250_000, 128, 256, 1))


def run():
    faiss = peer("faiss")
    columns = ("scikit-learn, s", "ours, s", "times faster", "faiss float32, s", "ours, s", "times faster")
    header("One Lloyd iteration", "rows × columns, K", *columns)
    for n, d, k, target in CASES:
        # A single cloud, on which no library converges and stops early.
        rows = np.random.default_rng(0).standard_normal((n, d))
        single = rows.astype(np.float32)
        theirs = per_iteration(partial(_fit, KMeans, rows, k), 2, 12)
        ours, ours_single = (
            per_iteration(partial(_fit, dc.KMeans, data, k), 2, 12) for data in (rows, single)
        )
        rival = per_iteration(partial(_faiss, faiss, single, k), 2, 8, repeats=2) if faiss else math.nan
        cells = [
            (slow, fast, f"{slow / fast:.2g}, {against(bar, slow / fast >= bar)}")
            for slow, fast, bar in ((theirs, ours, target), (rival, ours_single, 1))
        ]
        row(f"{n:,} × {d}, {k}", *cells[0], *cells[1])


def _fit(estimator, rows, k, max_iter):
    estimator(k, init=rows[:k], n_init=1, tol=0, max_iter=max_iter).fit(rows)


def _faiss(faiss, rows, k, max_iter):
    model = faiss.Kmeans(rows.shape[1], k, niter=max_iter, max_points_per_centroid=len(rows))
    model.train(rows, init_centroids=rows[:k])
