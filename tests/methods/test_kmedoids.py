import re
from itertools import combinations

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_score

import daskcluster as dc
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.medoids import Medoids, Swaps
from daskcluster.kernels import dissimilarity_kernel
from daskcluster.kernels.distances import euclidean
from daskcluster.kernels.shortlists import Shortlists
from daskcluster.methods.kmedoids.refinement import refine
from daskcluster.methods.loop import run_on

METRICS = ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "canberra", "cosine", "mahalanobis"]
seeds = st.integers(0, 10**6)


def blobs(n, seed=0):
    generator = np.random.default_rng(seed)
    return generator.normal(np.array([[9, 0, 0], [0, 9, 0], [0, 0, 9]])[generator.integers(0, 3, n)])


def cost(matrix, weights, medoids):
    return weights @ matrix[:, list(medoids)].min(axis=1)


@given(seeds, st.integers(1, 4), st.sampled_from(METRICS))
def test_small_data_reaches_the_brute_force_optimum(seed, k, metric):
    generator = np.random.default_rng(seed)
    rows, copies = generator.normal(size=(14, 3)), generator.integers(1, 4, 14)
    extra = {"VI": np.linalg.inv(np.cov(rows.T, fweights=copies))} if metric == "mahalanobis" else {}
    matrix = cdist(rows, rows, metric, **extra)
    model = dc.KMedoids(k, metric=metric, random_state=seed).fit(rows, sample_weight=copies)
    optimum = min(cost(matrix, copies, medoids) for medoids in combinations(range(14), k))
    assert_allclose([model.inertia_, cost(matrix, copies, model.medoid_indices_)], optimum, rtol=1e-10)


@given(seeds, st.integers(1, 6))
def test_a_descent_ends_where_no_swap_helps(seed, k):
    generator = np.random.default_rng(seed)
    matrix, weights = generator.integers(1, 20, (25, 25)) * (1 - np.eye(25)), generator.random(25)
    medoids = np.arange(k)
    scratch = np.empty((2, 25), np.int64), np.empty((2, 25)), np.empty((dissimilarity_kernel.N_LOSS_LINES, k))
    total = dissimilarity_kernel.descend(matrix.T, weights, medoids, *scratch)
    assert total == pytest.approx(cost(matrix, weights, medoids))
    for slot, row in np.ndindex(k, 25):
        assert cost(matrix, weights, [*np.delete(medoids, slot), row]) >= total - 1e-9


@given(seeds, st.integers(1, 8))
def test_no_round_of_refinement_raises_the_inertia(seed, k):
    generator = np.random.default_rng(seed)
    rows, weights = generator.standard_cauchy((300, 2)), generator.random(300)
    start = Swaps.none(Medoids(rows[:k], euclidean(np.ones(2))))
    end = run_on(Sample(rows, weights, np.arange(300)), refine(start, 100))
    distances = cdist(rows, end.proposal.medoids.centres)
    assert end.converged
    assert (np.diff([*end.inertias, weights @ distances.min(axis=1)]) <= 1e-9).all()
    assert not distances.min(axis=0).any()


@given(seeds, st.integers(0, 60))
def test_shortlists_merge_to_the_first_distinct_rows_by_key(seed, cut):
    rows = np.random.default_rng(seed).integers(0, 4, (60, 2)).astype(float)
    keys, groups = rows.sum(axis=1), np.zeros(60, np.int64)
    left, right = (Shortlists.of(rows[s], keys[s], groups[s], (1, 5)) for s in (np.s_[:cut], np.s_[cut:]))
    assert_array_equal(left.merge(right).rows[0], sorted(dict.fromkeys(map(tuple, rows)), key=sum)[:5])


@pytest.mark.parametrize("metric", METRICS)
def test_a_sampled_fit_is_exact_about_its_medoids(metric):
    rows = blobs(3000).astype(np.float32)
    model = dc.KMedoids(3, metric=metric, sample_size=200).fit(da.from_array(rows, (700, 3)))
    extra = {"VI": np.linalg.inv(np.cov(rows.T))} if metric == "mahalanobis" else {}
    distances = cdist(rows, rows[model.medoid_indices_], metric, **extra)
    assert_array_equal(model.cluster_centers_, rows[model.medoid_indices_])
    assert_allclose(model.transform(rows), distances, rtol=1e-9, atol=1e-12)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    inertias = [model.inertia_, -model.score(rows), model.history_["inertia"].iloc[-1]]
    assert_allclose(inertias, distances.min(axis=1).sum(), rtol=1e-9)


def test_refinement_recovers_what_a_tiny_sample_loses():
    rows = blobs(1500)
    assert dc.KMedoids(3, sample_size=20).fit(rows).inertia_ <= 1.001 * dc.KMedoids(3).fit(rows).inertia_


def test_a_few_remote_rows_that_samples_miss_get_a_medoid():
    rows = np.r_[blobs(400_000), [[1e7, 0, 0]]]
    model = dc.KMedoids(4, sample_size=100).fit(rows)
    assert 400_000 in model.medoid_indices_
    assert model.history_["inertia"].iloc[0] > 1e6 > model.inertia_


def test_a_row_that_fills_the_samples_leaves_no_cluster_empty():
    rows = np.r_[np.zeros((300_000, 1)), np.arange(1.0, 10)[:, None]]
    model = dc.KMedoids(10).fit(rows)
    assert model.inertia_ == 0
    assert sorted(model.medoid_indices_) == [0, *range(300_000, 300_009)]


@pytest.mark.parametrize("copies", [4, 30_000])
def test_three_distinct_rows_and_four_clusters(copies):
    with pytest.warns(dc.DaskclusterWarning, match="Only 3 of 4 clusters"):
        model = dc.KMedoids(4).fit(np.tile([[0.0], [1], [5]], (copies, 1)))
    assert model.inertia_ == 0
    assert set(model.medoid_indices_) == {0, 1, 2}


@pytest.mark.parametrize("sample_size", [100, 1000])
def test_units_and_offsets_do_not_change_the_labels(sample_size):
    rows, model = blobs(600), dc.KMedoids(5, sample_size=sample_size)
    labels = model.fit_predict(rows)
    assert_array_equal(model.fit_predict(rows * 1e-5), labels)
    assert_array_equal(model.fit_predict(rows + 1e7), labels)


def test_clusters_far_apart_keep_their_exact_medoids():
    rows = np.add.outer([0, 1e15], [0, 1, 3, 4, 9]).reshape(-1, 1)
    assert_array_equal(dc.KMedoids(2).fit(rows).medoid_indices_, [2, 7])


def test_indices_count_dropped_rows_and_rows_of_weight_zero():
    rows = np.array([np.nan, 1, 0, 1, 2, np.nan, 10, 11, 12])[:, None]
    with pytest.warns(dc.DaskclusterWarning, match="Dropped 2"):
        model = dc.fit(da.from_array(rows, 4), 2, method="kmedoids", weights=np.arange(9) != 1)
    assert_array_equal(model.medoid_indices_, [3, 7])


def test_weights_are_copies_beyond_the_pool_and_on_a_grid():
    rows, copies = np.round(blobs(70_000) * 8), np.arange(70_000) % 3 + 1
    model = dc.KMedoids(4, metric="manhattan", sample_size=200)
    centres, inertia = model.fit(rows, sample_weight=copies).cluster_centers_, model.inertia_
    assert_array_equal(model.fit(da.from_array(rows.repeat(copies, 0), 9001)).cluster_centers_, centres)
    assert model.inertia_ == inertia


def test_a_sweep_shares_its_passes_and_measures_silhouettes_with_the_metric():
    rows, settings = blobs(900), {"method": "kmedoids", "metric": "chebyshev", "sample_size": 200}
    model = dc.fit(rows, range(2, 6), criterion="silhouette", **settings)
    singles = [dc.fit(rows, k, **settings) for k in range(2, 6)]
    assert model.n_clusters == 3
    assert_allclose(model.sweep_["inertia"], [single.inertia_ for single in singles])
    assert model.n_passes_ == max(single.n_passes_ for single in singles)
    assert_allclose(model.sweep_["silhouette"][1], silhouette_score(rows, model.labels_, metric="chebyshev"))


def test_running_out_of_rounds_is_reported():
    with pytest.warns(dc.DaskclusterWarning, match="max_iter=1"):
        assert dc.KMedoids(3, sample_size=50, max_iter=1).fit(blobs(500)).n_iter_ == 1


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("chebyshev", None),
        ("cosine", {}),
        ("minkowski", {"a": np.int64(3), "b": np.float32(1.5)}),
        ("mahalanobis", None),
        ("mahalanobis", {"VI": np.diag([1.0, 2, 0])}),
    ],
)
def test_a_saved_model_keeps_its_distance(metric, params, tmp_path):
    rows = blobs(100)
    model = dc.KMedoids(3, metric=metric, metric_params=params, standardize=True).fit(rows)
    model.save(tmp_path / "model", report=False)
    copy = dc.load(tmp_path / "model")
    assert_array_equal(copy.transform(rows), model.transform(rows))
    assert_array_equal(copy.fit(rows).medoid_indices_, model.medoid_indices_)


def test_a_sample_too_large_for_memory_is_refused_with_a_size_that_fits(monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 2**24)
    rows = blobs(5000)
    with pytest.raises(dc.DaskclusterError, match=r"5,000 rows needs 0.20 GB") as refusal:
        dc.KMedoids(3, sample_size=10**9).fit(rows)
    size = int(re.search(r"sample_size=(\d+)", str(refusal.value))[1])
    assert 2**24 / 8 < 8 * size**2 < 2**24
    assert (
        cdist(9 * np.eye(3), dc.KMedoids(3, sample_size=size).fit(rows).cluster_centers_).min(1).max() < 0.5
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_size": 2}, "cannot hold K=3"),
        ({"metric": "hamming"}, "'canberra'.*'precomputed'"),
        ({"metric": "minkowski", "metric_params": {"a": 900, "b": 1}}, "overflow"),
    ],
)
def test_bad_settings_are_explained(arguments, message):
    with pytest.raises(dc.DaskclusterError, match=message):
        dc.KMedoids(3, **arguments).fit(blobs(50))


@pytest.mark.system
def test_workers_give_the_threads_model_and_their_own_memory_limit(request):
    rows, model = blobs(80_000), dc.KMedoids(3, metric="mahalanobis", sample_size=200)
    indices = model.fit(rows).medoid_indices_
    request.getfixturevalue("client")
    assert_array_equal(model.fit(da.from_array(rows, (9000, 3))).medoid_indices_, indices)
    with pytest.raises(dc.DaskclusterError, match="Set sample_size="):
        dc.KMedoids(3, sample_size=10**6).fit(np.arange(1e6))
