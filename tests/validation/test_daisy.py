"""Gower's distance, medoids and trees against R's cluster package, run on the same tables."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import squareform

import daskcluster as dc

pytestmark = pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R and its cluster package")

SCRIPT = """
d <- cluster::daisy(read.csv("table.csv", stringsAsFactors=TRUE, na.strings=""), metric="gower")
writeBin(c(d), "distances")
writeBin(sapply(2:5, function(k) cluster::pam(d, k)$objective[2]), "objectives")
writeBin(hclust(d, "single")$height, "heights")
"""


def naive_pam(matrix, k):
    """The cost after BUILD and SWAP, with a line of `matrix` for each candidate."""

    def best_with(kept):
        costs = np.minimum(matrix, matrix[kept].min(axis=0, initial=np.inf)).sum(axis=1)
        return costs.min(), [*kept, costs.argmin()]

    medoids = []
    for _ in range(k):
        cost, medoids = best_with(medoids)
    while (swap := min(best_with(medoids[:i] + medoids[i + 1 :]) for i in range(k)))[0] < cost - 1e-12:
        cost, medoids = swap
    return cost


@pytest.mark.parametrize("gap_share", [0, 0.05])
@pytest.mark.parametrize("name", ["penguins", "heart"])
def test_fits_agree_with_r(data_folder, tmp_path, name, gap_share):
    table = pd.read_parquet(data_folder / f"labelled/{name}.parquet")
    # The first column stays whole, as R refuses rows with no column in common.
    gaps = (np.random.default_rng(0).random(table.shape) < gap_share) & (np.arange(table.shape[1]) > 0)
    table = table.mask(gaps)
    texts = list(table.select_dtypes(exclude="number"))
    table.assign(**{text: "is " + table[text] for text in texts}).to_csv(tmp_path / "table.csv", index=False)
    subprocess.run(["Rscript", "-e", SCRIPT.strip().replace("\n", "; ")], cwd=tmp_path, check=True)
    matrix, options = squareform(np.fromfile(tmp_path / "distances")), {"metric": "gower", "missing": "keep"}
    for k, objective in enumerate(np.fromfile(tmp_path / "objectives"), 2):
        model = dc.KMedoids(k, categorical=texts, **options).fit(table)
        assert_allclose(model.transform(table), matrix[:, model.medoid_indices_], atol=1e-14)
        # R's medoids may be any rows, as ours may be only for a matrix or for a table without gaps.
        complete = table.notna().all(axis=1).to_numpy()
        assert model.inertia_ <= naive_pam(matrix[complete], k) + 1e-9
        assert naive_pam(matrix, k) == pytest.approx(objective * len(table))
        unrestricted = model if complete.all() else dc.KMedoids(k, metric="precomputed").fit(matrix)
        assert unrestricted.inertia_ <= objective * len(table) + 1e-9
    tree = dc.AgglomerativeClustering(linkage="single", categorical=texts, **options).fit(table)
    assert_allclose(tree.distances_, np.fromfile(tmp_path / "heights"), atol=1e-14)
