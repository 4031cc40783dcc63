"""Topics in embeddings with no K, beside EVoC, UMAP with HDBSCAN, and scikit-learn's K-means.

A peer's noise rows get the cluster of their nearest labelled row. Times are for the fit and all rows' labels,
once everything has been compiled.
"""

import warnings

import numpy as np
import pandas as pd
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin, silhouette_score

import daskcluster as dc
from benchmarks import embedding_data
from benchmarks.harness import against, header, peer, row, timed

NEEDS = "texts"
# The counts among which K-means chooses by silhouette, on this many rows.
_COUNTS, _CHOOSING_ROWS = (4, 8, 16, 32, 64, 128), 6000
# UMAP with HDBSCAN takes over five minutes for all of Fashion-MNIST, so it sees only so many rows.
_UMAP_ROWS = 15_000


def ours(rows):
    return dc.fit(rows).predict(rows)


def evoc_labels(module, rows):
    return module.EVoC(random_state=0).fit_predict(rows)


def _umap_labels(module, rows):
    """The rows beyond those that UMAP sees count as noise."""
    some, labels = rows[:_UMAP_ROWS], np.full(len(rows), -1)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        points = module.UMAP(n_components=5, min_dist=0, metric="cosine").fit_transform(some)
    labels[: len(some)] = HDBSCAN(max(15, len(some) // 400), min_samples=15, copy=True).fit_predict(points)
    return labels


def _kmeans_labels(rows):
    some = rows[:: -(-len(rows) // _CHOOSING_ROWS)]
    k = max(_COUNTS, key=lambda k: silhouette_score(some, KMeans(k, random_state=0).fit_predict(some)))
    return KMeans(k, random_state=0).fit_predict(rows)


def without_noise(rows, labels):
    noise, labels = labels < 0, labels.copy()
    if noise.any() and not noise.all():
        labels[noise] = labels[~noise][pairwise_distances_argmin(rows[noise], rows[~noise])]
    return labels


def _fits():
    fits = {"daskcluster": ours}
    if evoc := peer("evoc"):
        fits["EVoC"] = lambda rows: evoc_labels(evoc, rows)
    if umap := peer("umap"):
        fits["UMAP, HDBSCAN"] = lambda rows: _umap_labels(umap, rows)
    return fits | {"K-means by silhouette": _kmeans_labels}


def run(folder):
    frames = {path.stem: pd.read_parquet(path) for path in sorted(folder.glob("*.parquet"))}
    cases = {name: (np.stack(frame["embedding"]), frame["label"]) for name, frame in frames.items()}
    cases["Fashion-MNIST"] = embedding_data.fashion()
    fits, scores = _fits(), {}
    for fit in fits.values():
        timed(fit, next(iter(cases.values()))[0][:4200])
    header("Topics with no K", "data", "fit", "clusters", "adjusted Rand index", "seconds", "target")
    for title, (rows, truth) in cases.items():
        found = {name: timed(fit, rows) for name, fit in fits.items()}
        ratio = found["daskcluster"][0] / found.get("EVoC", [np.nan])[0]
        most = 1 if title == "Fashion-MNIST" else 10
        for name, (seconds, labels) in found.items():
            scores.setdefault(name, []).append(adjusted_rand_score(truth, without_noise(rows, labels)))
            verdict = f"{ratio:.2f} of EVoC's time, {against(most, ratio <= most)}" * (name == "daskcluster")
            row(title, name, labels.max() + 1, scores[name][-1], seconds, verdict)
    means = {name: float(np.mean(values)) for name, values in scores.items()}
    for name, mean in means.items():
        verdict = against("0.47, and the best", mean >= max(0.47, *means.values()))
        row("mean", name, "", mean, "", verdict * (name == "daskcluster"))
