"""Whole default fits of K-means and mini-batch K-means. Every inertia is recomputed from the centres."""

import math
import signal

import dask.array as da
import numpy as np
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.metrics import pairwise_distances_argmin_min

import daskcluster as dc
from benchmarks.harness import against, header, peer, row, timed
from tests.support.mixtures import blobs

N_COLUMNS, K = 16, 64
#: Some peers take hours on the larger input, so the smaller one shows their inertia.
SIZES, LIMIT_SECONDS = (1_000_000, 20_000_000), 300


def run():
    for n_rows in SIZES:
        _compare(blobs(n_rows, N_COLUMNS, K), peer("dask_ml.cluster"))


def _compare(rows, dask_ml):
    timed(dc.KMeans(2).fit, rows[:100])
    columns = ("estimator", "seconds", "inertia / ours", "target")
    header(f"A default fit of {len(rows):,} × {N_COLUMNS}, K={K}", *columns)
    seconds, inertia = _measure(dc.KMeans(K), rows)

    def report(name, figures, verdict=""):
        stopped = math.isnan(figures[1])
        row(name, f"over {LIMIT_SECONDS}" if stopped else figures[0], f"{figures[1] / inertia:.4f}", verdict)

    def rival(name, figures, times):
        met = figures[0] >= times * seconds and not inertia > figures[1] * (1 + 1e-9)
        report(name, figures, against(f"{times}× at no higher inertia", met))

    report("our KMeans", (seconds, inertia))
    rival("scikit-learn KMeans", _measure(KMeans(K, random_state=0), rows), 5)
    theirs, ours = (_measure(kind(K, random_state=0), rows) for kind in (MiniBatchKMeans, dc.MiniBatchKMeans))
    report("scikit-learn MiniBatchKMeans", theirs)
    met = ours[1] <= 1.01 * inertia and ours[0] < theirs[0]
    report("our MiniBatchKMeans", ours, against("within 1%, and sooner", met))
    if dask_ml:
        chunks = da.from_array(rows, (min(len(rows) // 2, 1_000_000), N_COLUMNS), name=False)
        rival("dask-ml KMeans", _measure(dask_ml.KMeans(K, random_state=0), rows, chunks), 10)


def _measure(estimator, rows, chunks=None):
    """Seconds and inertia. A fit that is stopped at the limit has no inertia."""
    signal.signal(signal.SIGALRM, _stop)
    signal.alarm(LIMIT_SECONDS)
    try:
        seconds, model = timed(estimator.fit, rows if chunks is None else chunks)
    except TimeoutError:
        return LIMIT_SECONDS, math.nan
    finally:
        signal.alarm(0)
    nearest = (pairwise_distances_argmin_min(part, model.cluster_centers_)[1] for part in np.split(rows, 20))
    return seconds, sum(distances @ distances for distances in nearest)


def _stop(*_):
    raise TimeoutError
