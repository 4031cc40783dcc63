"""Spherical K-means."""

import json

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.preprocessing import normalize

import daskcluster as dc
from tests.support.expectations import expect_warnings

GROUPS = np.arange(900) % 3
RANDOM = np.random.default_rng(0)
DIRECTIONS = RANDOM.normal(np.eye(3, 6)[GROUPS], 0.12)
ROWS = DIRECTIONS * RANDOM.lognormal(0, 3, (900, 1))
both = pytest.mark.parametrize("method", ["kmeans", "minibatch"])


@both
def test_rows_count_by_direction_and_every_figure_is_in_cosines(method):
    model = dc.fit(ROWS, 3, method=method, metric="cosine")
    distances = cdist(ROWS, model.cluster_centers_, "cosine")
    assert adjusted_rand_score(GROUPS, model.labels_) == 1
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    assert_allclose(model.transform(ROWS), distances, atol=1e-12)
    assert_allclose([model.inertia_, -model.score(ROWS)], distances.min(axis=1).sum())
    assert_allclose(model.sweep_["silhouette"], silhouette_score(ROWS, model.labels_, metric="cosine"))
    assert_array_equal(model.to_sklearn().predict(ROWS), model.labels_)


def test_a_start_gives_the_textbook_iterations():
    centres, weights = ROWS[[0, 3, 6]], RANDOM.uniform(0.5, 2, 900)
    with expect_warnings("did not converge"):
        model = dc.KMeans(3, init=centres, metric="cosine", tol=0, max_iter=3).fit(
            ROWS, sample_weight=weights
        )
    for _ in range(3):
        members = np.eye(3)[cdist(ROWS, centres, "cosine").argmin(axis=1)].T * weights
        centres = normalize(members @ normalize(ROWS))
    assert_allclose(model.cluster_centers_, centres)


@pytest.mark.parametrize("length", [1e-30, 1e30])
def test_lengths_whose_squares_leave_float32_do_not_matter(length):
    rows = DIRECTIONS.astype(np.float32)
    model = dc.fit(rows * np.float32(length), 3, method="kmeans", metric="cosine")
    assert_allclose(model.inertia_, dc.fit(rows, 3, method="kmeans", metric="cosine").inertia_, rtol=1e-5)


@both
def test_a_zero_vector_is_a_missing_row_out_of_core_and_after_saving(method, tmp_path):
    rows = ROWS * (np.arange(900) % 100 > 0)[:, None]
    with pytest.warns(dc.DaskclusterWarning, match="Dropped 9 of 900 rows that are all zeros"):
        model = dc.fit(da.from_array(rows, (250, 6)), 3, method=method, metric="cosine")
    model.save(tmp_path, report=False)
    assert json.loads((tmp_path / "model.json").read_text())["format_version"] == 2
    expected = np.where(rows.any(axis=1), cdist(ROWS, model.cluster_centers_, "cosine").argmin(axis=1), -1)
    assert_array_equal(dc.load(tmp_path).predict(da.from_array(rows, (100, 6))), expected)
    with pytest.raises(dc.DaskclusterError, match="all zeros"):
        dc.fit(rows, 3, method=method, metric="cosine", missing="raise")


@pytest.mark.parametrize("setting", [{"standardize": True}, {"missing": "keep"}, {"transforms": "auto"}])
def test_what_would_turn_the_rows_is_refused(setting):
    with pytest.raises(dc.DaskclusterError, match=f"takes no {next(iter(setting))}"):
        dc.fit(ROWS, 3, method="kmeans", metric="cosine", **setting)


def test_a_stream_keeps_unit_centres():
    model = dc.MiniBatchKMeans(3, metric="cosine")
    for batch in np.split(ROWS, 3):
        model.partial_fit(batch)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    assert adjusted_rand_score(GROUPS, model.predict(ROWS)) == 1
