"""Sparse rows: K-means beside scikit-learn's, and the automatic fit on TF-IDF.

`python -m benchmarks.sparse [SCALE]` runs only the K-means, on that share of the rows.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
import sklearn.cluster
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from benchmarks.harness import against, header, peak_megabytes, row, timed
from tests.support.documents import documents

NEEDS = "texts"
N_ROWS, WIDTH, K = 1_000_000, 100_000, 100
# With repeated words, a row has about 50 values.
LENGTH = 52
FITS = {
    "scikit-learn KMeans": lambda: sklearn.cluster.KMeans(K, random_state=0),
    "KMeans": lambda: dc.KMeans(K),
    "MiniBatchKMeans": lambda: dc.MiniBatchKMeans(K),
}


def fit_alone(name, path):
    """Fit in a fresh process. Return the seconds, the inertia, and the megabytes that the fit added."""
    rows = scipy.sparse.load_npz(path)
    FITS[name]().set_params(n_clusters=5).fit(rows[:2000])
    before = peak_megabytes()
    seconds, model = timed(FITS[name]().fit, rows)
    return seconds, model.inertia_, peak_megabytes() - before


def kmeans(scale=1.0):
    rows = TfidfTransformer().fit_transform(documents(int(N_ROWS * scale), WIDTH, K, LENGTH)[0]).astype(float)
    size = f"{rows.nnz / rows.shape[0]:.0f} values a row ({12 * rows.nnz // 10**6} MB)"
    title = f"K-means of {rows.shape[0]:,} × {WIDTH:,} with {size}, K={K}"
    header(title, "Fit", "Seconds", "Times faster", "Inertia ratio", "Added MB", "Target")
    with tempfile.TemporaryDirectory() as folder:
        scipy.sparse.save_npz(path := Path(folder, "rows.npz"), rows, compressed=False)
        results = []
        for name in FITS:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                results.append(process.submit(fit_alone, name, path).result())
            (seconds, inertia, megabytes), theirs = results[-1], results[0]
            speed, ratio = theirs[0] / seconds, inertia / theirs[1]
            target = against("3 times, no higher", speed >= 3 and ratio <= 1) if name == "KMeans" else ""
            row(name, seconds, speed, f"{ratio:.5f}", megabytes, target)


def topics(folder):
    columns = "Texts", "Rows", "Topics", "K found", "Seconds", "dc.fit", "scikit-learn, true K", "Target"
    header("Adjusted Rand index on sparse texts", *columns)
    for path in sorted(Path(folder).glob("*.parquet")):
        table = pd.read_parquet(path, columns=["text", "label"])
        counts, k = CountVectorizer().fit_transform(table["text"]), table["label"].nunique()
        tfidf = TfidfTransformer().fit_transform(counts)
        peers = (sklearn.cluster.KMeans(k, random_state=seed).fit_predict(tfidf) for seed in range(3))
        theirs = np.mean([adjusted_rand_score(table["label"], labels) for labels in peers])
        for name, rows in (("TF-IDF", tfidf), ("counts", counts)):
            seconds, model = timed(dc.fit, rows)
            ours = adjusted_rand_score(table["label"], model.predict(rows))
            row(
                path.stem,
                name,
                k,
                model.n_clusters_,
                seconds,
                ours,
                theirs,
                against("no lower", ours >= theirs),
            )


def run(folder):
    topics(folder)
    kmeans()


if __name__ == "__main__":
    kmeans(*map(float, sys.argv[1:]))
