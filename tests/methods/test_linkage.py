import re
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score

import daskcluster as dc
from daskcluster.jobs.config import JobConfig
from daskcluster.jobs.stages import run_job
from daskcluster.methods.linkage import cuts
from daskcluster.methods.linkage.tree import check_sample_fits

LINKAGES = ["single", "complete", "average", "ward"]
GROUPS = np.arange(1500) // 500
BLOBS = np.random.default_rng(0).normal(np.array([[0, 0], [14, 0], [0, 14]])[GROUPS])
CLOUD = np.random.default_rng(1).normal(size=(300, 3))


def fit(rows, k, **arguments):
    return dc.fit(rows, k, method="linkage", **arguments)


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_tied_heights_are_cut_at_exactly_k(linkage, k):
    labels = fit(np.arange(4.0), k, linkage=linkage).labels_
    assert set(labels) == set(range(k))
    assert (np.diff(labels) >= 0).all()


@pytest.mark.parametrize(("height", "k"), [(0, 4), (1, 4), (1.5, 3), (2, 3), (2.5, 2), (99, 1)])
def test_a_merge_at_the_threshold_is_not_made(height, k):
    model = fit(np.array([0.0, 1, 3, 7]), None, linkage="single", distance_threshold=height)
    assert model.n_clusters_ == len(set(model.labels_)) == k


@pytest.mark.parametrize("linkage", LINKAGES)
def test_three_distinct_rows_in_four_clusters(linkage):
    with pytest.warns(dc.DaskclusterWarning, match="Only 3 of 4 clusters"):
        model = fit(np.array([5.0, 0.0, -0.0, 1, 5, 1]), 4, linkage=linkage)
    assert_array_equal(model.labels_, [2, 0, 0, 1, 2, 1])
    assert model.inertia_ == 0


@pytest.mark.parametrize("linkage", LINKAGES)
def test_units_order_and_common_weights_change_no_label(linkage):
    labels = fit(CLOUD, 6, linkage=linkage).labels_
    assert_array_equal(fit(CLOUD * 1e-5, 6, linkage=linkage).labels_, labels)
    assert_array_equal(fit(CLOUD + 1e6, 6, linkage=linkage).labels_, labels)
    assert_array_equal(fit(CLOUD[::-1], 6, linkage=linkage).labels_[::-1], labels)
    for weight in (1e-6, 1e6):
        assert_array_equal(fit(CLOUD, 6, linkage=linkage, weights=np.full(300, weight)).labels_, labels)


def test_single_linkage_keeps_rings_apart():
    rows, rings = make_circles(20_000, noise=0.03, factor=0.4, random_state=0)
    assert adjusted_rand_score(fit(rows, 2, linkage="single", sample_size=800).labels_, rings) == 1


@pytest.mark.parametrize("linkage", LINKAGES)
def test_a_sample_of_sorted_partitions_agrees_with_the_full_tree(linkage):
    model = fit(da.from_array(BLOBS, (500, 2)), 3, linkage=linkage, sample_size=150)
    assert_array_equal(np.bincount(GROUPS[model.sample_indices_]), [50, 50, 50])
    full = hierarchy.fcluster(hierarchy.linkage(BLOBS, linkage), 3, "maxclust")
    assert adjusted_rand_score(model.labels_.compute(), full) == 1


@pytest.mark.parametrize("d", [3, 12])
@pytest.mark.parametrize(
    ("metric", "params"),
    [(name, {}) for name in ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "canberra")]
    + [("minkowski", {"p": 0.5}), ("minkowski", {"p": 3})],
)
def test_other_rows_follow_the_nearest_leaf(metric, params, d):
    rows = np.random.default_rng(2).uniform(1, 2, (1500, d))
    rows[::2, 0] += 20
    model = fit(rows, 4, linkage="average", metric=metric, metric_params=params, sample_size=600)
    nearest = cdist(rows, rows[model.sample_indices_], metric, **params).argmin(axis=1)
    assert_array_equal(model.labels_, model.labels_[model.sample_indices_[nearest]])


@pytest.mark.parametrize("linkage", ["ward", "complete"])
def test_other_rows_follow_the_nearest_mean_of_compact_clusters(linkage):
    model = fit(CLOUD, 5, linkage=linkage, sample_size=100)
    leaves, labels = CLOUD[model.sample_indices_], model.labels_[model.sample_indices_]
    expected = cdist(CLOUD, [leaves[labels == k].mean(axis=0) for k in range(5)]).argmin(axis=1)
    assert (expected[model.sample_indices_] != labels).any()
    expected[model.sample_indices_] = labels
    assert_array_equal(model.labels_, expected)


def test_centres_and_inertia_are_those_of_all_rows():
    rows, weights = CLOUD.astype(np.float32), np.random.default_rng(3).uniform(0.5, 4, 300)
    model = fit(rows, 4, sample_size=50, weights=weights)
    means = np.array([np.average(rows, 0, weights * (model.labels_ == k)) for k in range(4)])
    assert_allclose(model.cluster_centers_, means)
    assert_allclose(model.inertia_, weights @ ((rows - means[model.labels_]) ** 2).sum(axis=1))


def test_sample_indices_count_rows_that_were_left_out():
    with pytest.warns(dc.DaskclusterWarning, match="Dropped 1"):
        model = fit(np.array([np.nan, 0, 50, 1, 9]), 2, weights=np.array([1, 1, 0, 1, 1]))
    assert_array_equal(model.sample_indices_, [1, 3, 4])
    assert_array_equal(model.labels_, [-1, 0, 1, 0, 1])


@pytest.mark.parametrize("linkage", ["average", "ward"])
def test_a_sweep_builds_one_tree_and_scores_it_in_one_pass(linkage, monkeypatch):
    builds, build = [], cuts.build_tree
    monkeypatch.setattr(cuts, "build_tree", lambda *given: builds.append(given) or build(*given))
    model = fit(BLOBS, range(2, 7), linkage=linkage, sample_size=200, criterion="silhouette")
    assert len(builds) == 1
    assert model.n_clusters == model.n_clusters_ == 3
    single = fit(BLOBS, 5, linkage=linkage, sample_size=200)
    assert model.n_passes_ == single.n_passes_ == 3
    scores = ["inertia", "silhouette", "calinski_harabasz", "davies_bouldin", "bic"]
    assert_allclose(model.sweep_.query("k == 5")[scores], single.sweep_[scores])
    assert_allclose(model.sweep_.query("best")["calinski_harabasz"], calinski_harabasz_score(BLOBS, GROUPS))


@pytest.mark.parametrize(
    ("rows", "k", "arguments"),
    [
        (CLOUD, 4, {"sample_size": 80, "weights": np.arange(1, 301)}),
        (CLOUD, 4, {"linkage": "complete", "metric": "mahalanobis", "standardize": True}),
        (CLOUD, None, {"linkage": "average", "metric": "chebyshev", "distance_threshold": 2}),
        (CLOUD[:1], 1, {}),
    ],
)
def test_a_loaded_model_has_the_fitted_attributes(rows, k, arguments, tmp_path):
    model = fit(rows, k, **arguments)
    model.save(tmp_path / "model", report=False)
    loaded = dc.load(tmp_path / "model")
    for name in [name for name in dir(model) if re.fullmatch(r"[a-z]\w*_", name) and name != "labels_"]:
        found, expected = getattr(loaded, name), getattr(model, name)
        if isinstance(expected, pd.DataFrame):
            assert found.equals(expected), name
        else:
            assert_array_equal(found, expected, name, strict=True)
    assert_array_equal(loaded.predict(rows), model.labels_)
    assert_array_equal(loaded.predict(CLOUD + 0.3), model.predict(CLOUD + 0.3))


def test_a_job_without_k_cuts_at_a_height(tmp_path):
    np.savetxt(tmp_path / "rows.csv", BLOBS, delimiter=",", header="a,b", comments="")
    parameters = {"linkage": "single", "distance_threshold": 4}
    places = {"data": tmp_path / "rows.csv", "output": tmp_path / "out"}
    run_job(JobConfig(**places, method="linkage", parameters=parameters, report=False))
    assert dc.load(tmp_path / "out").n_clusters_ == 3


@pytest.mark.parametrize(
    ("k", "arguments", "cause"),
    [
        (2, {"metric": "manhattan"}, "Ward.*sums of squares.*Euclidean"),
        (2, {"metric": "minkowski", "metric_params": {"p": 3}}, "Ward.*Euclidean"),
        (2, {"linkage": "median"}, "linkage must be one of"),
        (2, {"distance_threshold": 1}, "exactly one of n_clusters"),
        (None, {}, "k is required.*distance_threshold"),
        (None, {"distance_threshold": -1}, "distance_threshold must be"),
    ],
)
def test_bad_settings_are_refused_before_the_data_is_opened(k, arguments, cause):
    with pytest.raises(dc.DaskclusterError, match=cause):
        fit("absent.parquet", k, **arguments)


def test_a_sample_smaller_than_k_is_refused():
    with pytest.raises(dc.DaskclusterError, match=r"3 rows, fewer than K=5.*Raise sample_size"):
        fit(CLOUD, 5, sample_size=3)


def test_distances_that_overflow_are_refused():
    with pytest.raises(dc.DaskclusterError, match="overflows"):
        fit(CLOUD * 1e100, 2, linkage="single", metric="minkowski", metric_params={"a": 2, "b": 0.25})


@pytest.mark.parametrize("linkage", LINKAGES)
def test_the_size_that_is_offered_is_the_largest_and_stays_in_the_limit(linkage, monkeypatch):
    limit, rows = 60_000_000, np.random.default_rng(4).normal(size=(5000, 2))
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", limit)
    fit(CLOUD, 2, linkage=linkage)
    with pytest.raises(dc.DaskclusterError, match="5,000 rows needs") as refusal:
        fit(rows, 2, linkage=linkage)
    size = int(re.search(r"sample_size=(\d+)", str(refusal.value))[1])
    with pytest.raises(dc.DaskclusterError):
        check_sample_fits(size + 1, linkage)
    tracemalloc.start()
    try:
        fit(rows, 2, linkage=linkage, sample_size=size)
        # SciPy's complete linkage copies the distances with malloc, which tracemalloc does not see.
        untraced = 4 * size * (size - 1) if linkage == "complete" else 0
        assert limit / 2 < tracemalloc.get_traced_memory()[1] + untraced < limit
    finally:
        tracemalloc.stop()


def test_a_sample_too_large_for_memory_is_refused_before_a_row_is_read():
    unreadable = da.zeros((10**9, 2)).map_blocks(lambda block: 1 / 0, dtype=float)
    with pytest.raises(dc.DaskclusterError, match=r"100,000,000 rows needs .* GB.*sample_size=\d+ or less"):
        dc.fit(unreadable, 2, method="linkage", sample_size=10**8)
    assert dc.fit(np.arange(9.0), 2, method="linkage", sample_size=10**8).n_clusters_ == 2
