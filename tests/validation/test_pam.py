"""Against the exact optima of iris, three of which R's PAM misses."""

import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform

import daskcluster as dc


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("k", [2, 3, 4, 5])
def test_every_seed_reaches_the_exact_optimum(data_folder, metric, k):
    table = pd.read_csv(data_folder / "classic/pam_reference.csv").set_index(["dataset", "metric", "k"])
    optimum = pytest.approx(table.loc[("iris", metric, k), "exact_optimum_sum"], abs=1e-9)
    rows = pd.read_csv(data_folder / "classic/iris.csv").select_dtypes("number").to_numpy()
    matrix = squareform(pdist(rows, "cityblock" if metric == "manhattan" else metric))
    for seed in range(5):
        assert dc.KMedoids(k, metric=metric, random_state=seed).fit(rows).inertia_ == optimum
        assert dc.KMedoids(k, metric="precomputed", random_state=seed).fit(matrix).inertia_ == optimum
