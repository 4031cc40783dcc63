"""Whole default fits of K-means and mini-batch K-means. Every inertia is recomputed from the centres."""

import dask.array as da
import numpy as np
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.metrics import pairwise_distances_argmin_min

import daskcluster as dc
from benchmarks.harness import against, header, peer, row, timed
from benchmarks.mixtures import blobs

N_ROWS, N_COLUMNS, K = 20_000_000, 16, 64


def run():
    rows, dask_ml = blobs(N_ROWS, N_COLUMNS, K), peer("dask_ml.cluster")
    timed(dc.KMeans(2).fit, rows[:100])
    columns = ("seconds", "inertia / ours", "target")
    header(f"A default fit of {N_ROWS:,} × {N_COLUMNS}, K={K}", "estimator", *columns)

    def measure(estimator, data=rows):
        seconds, model = timed(estimator.fit, data)
        nearest = (
            pairwise_distances_argmin_min(part, model.cluster_centers_)[1] for part in np.split(rows, 20)
        )
        return seconds, sum(distances @ distances for distances in nearest)

    def compare(name, figures, times):
        ratio = figures[0] / seconds
        verdict = against(
            f"{times}× at no higher inertia", ratio >= times and inertia <= figures[1] * (1 + 1e-9)
        )
        row(name, figures[0], f"{figures[1] / inertia:.4f}", f"{ratio:.1f}×, {verdict}")

    seconds, inertia = measure(dc.KMeans(K))
    row("our KMeans", seconds, "1", "")
    compare("scikit-learn KMeans", measure(KMeans(K, random_state=0)), 5)
    theirs, ours = (measure(kind(K, random_state=0)) for kind in (MiniBatchKMeans, dc.MiniBatchKMeans))
    row("scikit-learn MiniBatchKMeans", theirs[0], f"{theirs[1] / inertia:.4f}", "")
    verdict = against("within 1%, and sooner", ours[1] <= 1.01 * inertia and ours[0] < theirs[0])
    row("our MiniBatchKMeans", ours[0], f"{ours[1] / inertia:.4f}", verdict)
    if dask_ml:
        chunks = da.from_array(rows, (N_ROWS // 20, N_COLUMNS), name=False)
        compare("dask-ml KMeans", measure(dask_ml.KMeans(K, random_state=0), chunks), 10)
