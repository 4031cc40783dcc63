"""K-means and its mini-batch form, on inputs that commonly go wrong."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import daskcluster as dc

both = pytest.mark.parametrize("method", ["kmeans", "minibatch"])


def column(*values):
    return np.array(values, float)[:, None]


def grid_of_blobs(side, n, seed=0):
    centres = 10.0 * np.indices((side, side)).reshape(2, -1).T
    return centres, np.random.default_rng(seed).normal(centres.repeat(n, axis=0))


def test_the_inertia_is_that_of_the_returned_centres():
    assert dc.fit(column(0, 6, 100, 106), 2, method="kmeans", init=column(3.001, 103)).inertia_ == 36


def test_a_centre_without_rows_is_reseeded_from_the_data():
    model = dc.fit(column(1000, 1006, 1100, 1106), 3, method="kmeans", init=column(1003, 1103, 5000))
    assert ((model.cluster_centers_ >= 1000) & (model.cluster_centers_ <= 1106)).all()
    assert model.inertia_ == 18


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize(("factor", "offset"), [(1e-5, 0), (1e5, 0), (1, 1e8)])
def test_units_and_offsets_do_not_change_the_labels(explicit, factor, offset):
    rows = np.random.default_rng(0).normal(size=(500, 3))
    plain, moved = (
        dc.KMeans(5, init=data[:5] if explicit else "k-means++").fit(data)
        for data in (rows, rows * factor + offset)
    )
    assert_array_equal(moved.labels_, plain.labels_)


@both
def test_fewer_distinct_rows_than_clusters_ends_with_a_warning(method):
    with pytest.warns(dc.DaskclusterWarning, match="Only 3 of 4 clusters"):
        assert dc.fit(column(0.1, 0.7, 5).repeat(20, axis=0), 4, method=method).inertia_ == 0


@both
def test_repeated_rows_leave_no_cluster_unused(method):
    rows = np.tile(np.random.default_rng(0).normal(size=(16, 2)), (300, 1))
    assert len(set(dc.fit(rows, 11, method=method).labels_)) == 11


@both
@pytest.mark.parametrize("n", [500, 100_000])
def test_a_cluster_in_each_partition_is_found(method, n):
    rows = np.random.default_rng(0).normal(column(0, 100, 200).repeat(n, axis=0))
    model = dc.fit(da.from_array(rows, (n, 1)), 3, method=method)
    assert_allclose(np.sort(model.cluster_centers_.ravel()), [0, 100, 200], atol=0.2)


@both
@pytest.mark.parametrize("seed", range(3))
def test_every_one_of_many_clusters_gets_a_centre(method, seed):
    centres, rows = grid_of_blobs(7, 100, seed)
    model = dc.fit(rows, 49, method=method, random_state=seed)
    assert cdist(centres, model.cluster_centers_).min(axis=1).max() < 0.5


@both
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_are_exact_on_all_rows_in_the_datas_precision(method, dtype, tmp_path):
    rows = np.random.default_rng(0).normal(size=(150_000, 3)).astype(dtype)
    model = dc.fit(rows, 6, method=method)
    distances = cdist(rows, model.cluster_centers_)
    assert model.inertia_ == pytest.approx((distances.min(axis=1) ** 2).sum(), rel=1e-11)
    assert model.score(rows) == pytest.approx(-model.inertia_, rel=1e-12)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert_allclose(model.transform(rows), distances, rtol=1e-6)
    model.save(tmp_path, report=False)
    assert model.cluster_centers_.dtype == dc.load(tmp_path).cluster_centers_.dtype == dtype


@given(st.integers(0, 1000), st.integers(1, 9), st.integers(1, 4))
def test_the_inertia_never_rises_and_centres_end_as_means(seed, k, d):
    rows = np.random.default_rng(seed).normal(size=(60, d))
    model = dc.KMeans(k, random_state=seed).fit(rows)
    assert model.history_["inertia"].is_monotonic_decreasing
    assert_allclose(
        model.cluster_centers_, [rows[model.labels_ == j].mean(axis=0) for j in range(k)], atol=1e-12
    )


def test_a_tolerance_of_zero_runs_every_iteration():
    model = dc.KMeans(2, init=column(0, 6), tol=0, max_iter=9).fit(column(0, 6, 100, 106))
    assert (model.n_iter_, model.inertia_) == (9, 36)


@both
def test_another_distance_is_refused_with_the_reason(method):
    with pytest.raises(dc.DaskclusterError, match=r"mean minimises.*kmedoids"):
        dc.fit(column(0, 1, 2), 2, method=method, metric="manhattan")


def test_mini_batches_from_a_poor_start_come_near_lloyd():
    rows = np.random.default_rng(0).normal(size=(100_000, 4))
    start = np.r_[rows[:7], np.full((1, 4), 1e3)]
    model = dc.MiniBatchKMeans(8, init=start).fit(rows)
    assert model.inertia_ < 1.03 * dc.KMeans(8).fit(rows).inertia_
    assert model.n_steps_ * model.batch_size < len(rows)


def test_partial_fit_gives_each_centre_the_running_mean_of_its_rows():
    centres, rows = grid_of_blobs(2, 300)
    model = dc.MiniBatchKMeans(4, init=centres + 0.5)
    for batch in np.split(np.random.default_rng(0).permutation(rows), 6):
        model.partial_fit(batch)
    assert_allclose(model.cluster_centers_, rows.reshape(4, 300, 2).mean(axis=1), atol=1e-12)
    assert model.n_steps_ == 6


def test_partial_fit_follows_a_sorted_stream_across_a_save(tmp_path):
    batches = np.split(np.random.default_rng(0).normal(column(0, 100, 200).repeat(600, axis=0)), 9)
    dc.MiniBatchKMeans(3).partial_fit(batches[0]).save(tmp_path, report=False)
    model = dc.load(tmp_path)
    for batch in batches[1:]:
        model.partial_fit(batch)
    assert_allclose(np.sort(model.cluster_centers_.ravel()), [0, 100, 200], atol=0.2)
