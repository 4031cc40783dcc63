"""How far to trust each cluster."""

import json

import dask
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_samples
from sklearn.preprocessing import scale

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.methods.matching import best_jaccards
from daskcluster.methods.registry import METHODS
from tests.support.expectations import expect_warnings

GROUPS = np.arange(600) % 3
CLEAR = np.random.default_rng(0).normal(np.array([[0, 0], [9, 0], [0, 12]])[GROUPS])
CLOUD = np.random.default_rng(0).normal(size=(2000, 4))


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(-1, 4), st.integers(1, 3)), min_size=1))
def test_the_best_match_is_that_of_sets(rows):
    ours, theirs, weights = np.transpose(rows)
    sets = [[set(np.flatnonzero(side.repeat(weights) == j)) for j in range(5)] for side in (ours, theirs)]
    expected = [max(len(a & b) / len(a | b) for b in sets[1]) if a else np.nan for a in sets[0][:4]]
    assert_allclose(best_jaccards(ours, theirs, weights.astype(float), 4), expected)


@pytest.mark.parametrize("method", METHODS)
def test_clear_clusters_are_stable_and_have_scikit_learns_silhouettes(method):
    model = dc.fit(CLEAR, 3, method=method)
    table, labels, mixture = (
        model.stability(CLEAR, n_refits=4),
        model.predict(CLEAR),
        hasattr(model, "means_"),
    )
    assert list(table) == ["jaccard", "silhouette", "uncertain"][: 2 + mixture]
    assert table["jaccard"].min() > 0.9
    widths = pd.Series(silhouette_samples(scale(CLEAR) if mixture else CLEAR, labels))
    assert_allclose(table["silhouette"], widths.groupby(labels).mean())


@pytest.mark.parametrize("method", ["gmm", "kmeans", "linkage"])
def test_five_clusters_in_one_cloud_are_not(method):
    assert dc.fit(CLOUD, 5, method=method).stability(CLOUD, n_refits=6)["jaccard"].mean() < 0.75


def test_a_start_of_the_users_does_not_flatter_the_refits():
    start = dc.fit(CLOUD, 5, method="kmeans").cluster_centers_
    warm = dc.KMeans(5, init=start).fit(CLOUD).stability(CLOUD, n_refits=6)
    assert_allclose(warm, dc.fit(CLOUD, 5, method="kmeans").stability(CLOUD, n_refits=6), atol=0.01)


def test_uncertain_is_the_share_of_a_clusters_rows_with_a_low_top_probability():
    rows, weights = CLEAR / 4.5 + np.random.default_rng(1).normal(size=(600, 2)), 1 + np.arange(600) % 4
    with expect_warnings("Degenerate"):
        model = dc.fit(rows, 3, weights=weights)
    low = pd.Series(model.predict_proba(rows).max(axis=1) < 0.8).repeat(weights)
    expected = low.groupby(model.predict(rows).repeat(weights)).mean()
    assert expected.max() > 0.1
    assert_allclose(model.stability(rows, sample_weight=weights, n_refits=1)["uncertain"], expected)


@pytest.mark.parametrize("settings", [{}, {"method": "kmedoids", "metric": "gower"}])
def test_gaps_levels_and_transforms_are_refitted_as_they_were_fitted(settings):
    frame = pd.DataFrame({"a": np.exp(CLEAR[:, 0]), "b": CLEAR[:, 1], "kind": np.array(list("xyz"))[GROUPS]})
    frame.loc[::20, "b"] = np.nan
    model = dc.fit(frame, 3, missing="keep", categorical="kind", transforms={"a": "log"}, **settings)
    assert (model.stability(frame, n_refits=2)[["jaccard", "silhouette"]] > [0.95, 0.7]).all(axis=None)


def test_a_matrix_of_distances_gives_what_its_rows_do():
    matrix = cdist(CLEAR, CLEAR)
    table = dc.KMedoids(3, metric="precomputed").fit(matrix).stability(matrix, n_refits=2)
    expected = dc.KMedoids(3).fit(CLEAR).stability(CLEAR, n_refits=2)
    assert_allclose(table.sort_values("silhouette"), expected.sort_values("silhouette"))


def test_a_table_of_counts_is_resampled_by_its_copies():
    rows, counts = np.array([[0.0], [1], [50], [51], [99]]), [400, 500, 300, 200, 100]
    model = dc.fit(rows, 3, method="kmeans", weights=counts)
    assert list(model.stability(rows, sample_weight=counts, n_refits=5)["jaccard"]) == [1, 1, 1]


def test_too_few_rows_and_no_data_are_explained():
    model = dc.fit(CLEAR[:30], 30, method="kmeans")
    with pytest.raises(dc.DaskclusterError, match="Give more rows, or fit fewer clusters"):
        model.stability(CLEAR[:30], n_refits=2)
    with pytest.raises(dc.DaskclusterError, match=r"stability\(data\)"):
        model.stability()


@pytest.mark.system
def test_a_job_stores_it_and_its_report_says_that_the_clusters_are_unstable(tmp_path, capsys):
    pd.DataFrame(CLOUD).add_prefix("x").to_parquet(data := tmp_path / "rows.parquet")
    command = ["fit", str(data), "-k", "5", "--method", "kmeans", "-o", f"{tmp_path}/out", "--gate", "--json"]
    runs = []
    for flags in ([], ["--stability"], ["--stability"]):
        assert main(command + flags) == 0
        runs.append(json.loads(capsys.readouterr().out))
    assert (runs[0]["stability"], runs[1]["path"] == runs[2]["path"] != runs[0]["path"]) == ([], True)
    stored = dc.load(runs[1]["path"]).stability()
    assert list(stored["jaccard"]) == [row["jaccard"] for row in runs[1]["stability"]]
    pd.testing.assert_frame_equal(stored, dc.load(runs[1]["path"]).stability(data))
    page = (tmp_path / runs[1]["path"] / "report.html").read_text(encoding="utf-8")
    assert "are unstable" in page.partition("The clusters</h2>")[0]


@pytest.mark.system
def test_workers_give_the_same_table_from_a_bounded_sample(client):
    rows = np.random.default_rng(0).normal(np.resize(CLEAR, (90_000, 2)), 2)
    model = dc.fit(rows, 3, method="kmeans")
    table = model.stability(rows, n_refits=4)
    with dask.config.set(scheduler="threads"):
        pd.testing.assert_frame_equal(table, model.stability(rows, n_refits=4))
    assert table["jaccard"].min() > 0.95


@pytest.mark.system
def test_a_wide_table_with_gaps_and_unlike_units_has_stable_clusters():
    generator = np.random.default_rng(0)
    rows = generator.normal(generator.normal(0, 0.7, (3, 150))[GROUPS]) * 10 ** generator.uniform(-2, 3, 150)
    rows[generator.random(rows.shape) < 0.05] = np.nan
    model = dc.fit(rows)
    assert best_jaccards(GROUPS, model.predict(rows), np.ones(len(rows)), 3).min() > 0.99
    assert model.stability(rows, n_refits=2)["jaccard"].min() > 0.95
