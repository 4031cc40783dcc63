"""The map of wide rows beside scikit-learn's t-SNE and PCA, and what a report and its words cost."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE, trustworthiness

import daskcluster as dc
from benchmarks.embedding_data import FASHION, fashion
from benchmarks.harness import against, fastest, header, row, timed
from daskcluster.describe.neighbour_map import neighbour_map

NEEDS = "texts"


def run(folder, n=3000):
    files = sorted(folder.glob("*.parquet"))
    sets = {file.stem: np.stack(pq.read_table(file)["embedding"].to_numpy())[:n] for file in files}
    sets |= {"Fashion-MNIST": fashion()[0][:n]} if FASHION.exists() else {}
    header(
        f"Trustworthiness at 10 neighbours, of {n:,} rows", "data", "map", "s", "t-SNE", "s", "PCA", "target"
    )
    for name, rows in sets.items():
        makers = neighbour_map, TSNE(random_state=0).fit_transform, PCA(2).fit_transform
        seconds, maps = zip(*(timed(make, rows) for make in makers), strict=True)
        ours, theirs, linear = (trustworthiness(rows, places, n_neighbors=10) for places in maps)
        target = against("within 0.01 of t-SNE", ours > theirs - 0.01)
        row(name, ours, seconds[0], theirs, seconds[1], linear, target)
    header(
        "K-means with K=100", "data", "fit, s", "with describe_by, s", "saving the report, s", "report, kB"
    )
    for file in files:
        settings = {"method": "kmeans", "metric": "cosine", "columns": "embedding"}
        plain = fastest(2, dc.fit, file, 100, **settings)
        seconds, model = timed(dc.fit, file, 100, describe_by="text", **settings)
        with tempfile.TemporaryDirectory() as out:
            saving = fastest(1, model.save, out)
            row(file.stem, plain, seconds, saving, (Path(out) / "report.html").stat().st_size // 1000)
