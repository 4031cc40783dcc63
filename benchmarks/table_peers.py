"""What people run on a table when they have no K. Each peer labels every row.

All get the same matrix: standardised numbers with medians in the gaps, and an indicator for each level. Rows
that a peer calls noise get the cluster of the nearest row that has one. mclust needs Debian's r-cran-mclust.
"""

import subprocess
import tempfile

import numpy as np
import pandas as pd
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

# mclust's EVE and VVE can iterate for hours, so the loops are capped.
_SCRIPT = """suppressMessages(library(mclust)); rows <- read.csv(commandArgs(TRUE)[1]); set.seed(0)
some <- rows[sample(nrow(rows), min(nrow(rows), 1000)), ]
cat(predict(Mclust(some, verbose = FALSE, control = emControl(itmax = c(50, 10))), rows)$classification)"""


def matrix_of(frame):
    numbers = frame.select_dtypes("number").astype(float)
    parts = [scale(numbers.fillna(numbers.median()))] if numbers.size else []
    parts += [pd.get_dummies(frame[name]).to_numpy(float) for name in frame.columns.drop(numbers.columns)]
    return np.hstack(parts).astype(np.float32)


def evoc(rows):
    """It refuses rows of under four columns, which then count as one cluster."""
    from evoc import EVoC

    if rows.shape[1] < 4:
        return np.zeros(len(rows), int)
    return _without_noise(rows, EVoC(random_state=0).fit_predict(rows))


def umap_hdbscan(rows):
    from umap import UMAP

    places = UMAP(n_components=min(5, rows.shape[1]), min_dist=0, random_state=0).fit_transform(rows)
    size = max(5, len(rows) // 50)
    return _without_noise(places, HDBSCAN(size, min(size, 15), copy=True).fit_predict(places))


def mclust(rows):
    """It is fitted to 1,000 rows on 20 principal axes."""
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        pd.DataFrame(PCA(min(20, rows.shape[1]), random_state=0).fit_transform(rows)).to_csv(
            file.name, index=False
        )
        printed = subprocess.run(
            ["Rscript", "-e", _SCRIPT, file.name], capture_output=True, check=True
        ).stdout
    return np.array(printed.split(), int)


def kmeans(rows):
    """The K from 2 to 20 that has the best silhouette."""
    found = [KMeans(k, random_state=0).fit_predict(rows) for k in range(2, 21)]
    return max(found, key=lambda labels: silhouette_score(rows, labels, sample_size=2000, random_state=0))


def _without_noise(rows, labels):
    if (noise := labels < 0).any() and not noise.all():
        labels[noise] = KNeighborsClassifier(1).fit(rows[~noise], labels[~noise]).predict(rows[noise])
    return labels


PEERS = {"EVoC": evoc, "UMAP, HDBSCAN": umap_hdbscan, "mclust": mclust, "K-means": kmeans}
