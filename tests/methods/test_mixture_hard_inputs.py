"""Small inputs on which mixture fitting commonly goes wrong."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from tests.support.expectations import allow_warnings, expect_warnings
from tests.support.families import FAMILIES

every_family = pytest.mark.parametrize("family", FAMILIES)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def pair(distance, n=200, d=1):
    return noise(2 * n, d) + np.repeat([0, distance], n)[:, None]


def test_distant_float32_points_have_exactly_the_added_variance():
    with expect_warnings("Degenerate"):
        model = dc.fit(np.array([[9999], [0]], np.float32), 2, covariance_type="spherical", reg_covar=0.1)
    assert_allclose(model.covariances_, [0.1, 0.1], rtol=1e-12)


@every_family
def test_two_distant_pairs_of_rows_are_told_apart(family):
    with expect_warnings("Degenerate", when=family != "tied"):
        model = dc.fit(np.array([0.0, 1, 9998, 9999]), 2, covariance_type=family)
    assert_allclose(np.sort(model.means_.ravel()), [0.5, 9998.5])


@every_family
def test_a_large_offset_leaves_the_variance(family):
    model = dc.fit(noise(200) + 1e9, 1, covariance_type=family)
    assert model.covariances_.item() == pytest.approx(noise(200).var(), rel=1e-6)


@every_family
def test_clusters_a_million_deviations_apart_keep_their_variances(family):
    assert_allclose(dc.fit(pair(1e6), 2, covariance_type=family).covariances_, 1, atol=0.15)


def test_tiny_units_give_the_same_k_and_labels():
    rows = pair(10)
    tiny, plain = dc.fit(rows * 1e-5, range(1, 5)), dc.fit(rows, range(1, 5))
    assert tiny.n_components == 2
    assert (tiny.predict(rows * 1e-5) == plain.predict(rows)).all()


def test_parallel_strips_are_found():
    strips = np.repeat([0, 1], 200)
    rows = noise(400, 2) * [20, 0.3] + np.outer(strips, [0, 3])
    model = dc.fit(rows, range(1, 6))
    assert model.n_components == 2
    assert adjusted_rand_score(strips, model.predict(rows)) == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("step", [1, 0.1])
def test_rounding_does_not_create_clusters(step, seed):
    rows = np.random.default_rng(seed).normal(size=500).round() * step
    assert dc.fit(rows, range(1, 9)).n_components == 1


def test_a_real_point_mass_is_reported_and_does_not_push_k_down():
    rows = np.r_[pair(30, 800, 3) * 4 + 60, np.zeros((400, 3))].round()
    with pytest.warns(dc.DaskclusterWarning, match=r"Degenerate components: \d \(20.0% of rows\)"):
        model = dc.fit(rows, range(1, 6))
    assert model.n_components == 3
    assert_allclose(model.means_[model.degenerate_], [[0, 0, 0]], atol=1e-9)
    assert model.sweep_.set_index("k")["degenerate"][3]
    assert np.isfinite(model.sweep_[["log_likelihood", "aic", "bic", "icl"]]).all(axis=None)


def test_slow_progress_is_not_taken_for_convergence():
    rows = noise(2000) + np.repeat([0, 2], [1500, 500])
    truth = {"weights_init": [0.75, 0.25], "means_init": [[0], [2]], "precisions_init": [[[1]], [[1]]]}
    patient = dc.fit(rows, 2, tol=1e-7, max_iter=10_000, **truth)
    assert dc.fit(rows, 2).score(rows) >= patient.score(rows) - 1e-7


@every_family
@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (pd.DataFrame({"a": pair(10)[:, 0], "flat": 0.1}), "constant column.*flat"),
        (pd.DataFrame({"a": pair(10)[:, 0], "copy": pair(10)[:, 0]}), "a, copy are collinear"),
        (pd.DataFrame(noise(10, 30)), r"rows \(10\) than columns \(30\)"),
    ],
    ids=["constant", "duplicated", "wide"],
)
def test_singular_data_gives_a_finite_model_and_names_the_cause(frame, cause, family):
    with allow_warnings("Degenerate"), expect_warnings(cause):
        model = dc.fit(frame, 2, columns=list(frame), covariance_type=family)
    for values in (model.means_, model.covariances_, model.precisions_, model.score_samples(frame)):
        assert np.isfinite(values).all()


@every_family
def test_distant_clusters_in_100_columns_have_certain_posteriors(family):
    rows = pair(20, 300, 100)
    posteriors = dc.fit(rows, 2, covariance_type=family).predict_proba(rows)
    first = posteriors[0].argmax()
    assert_allclose(posteriors, np.eye(2)[np.repeat([first, 1 - first], 300)], atol=1e-12)


def test_all_families_agree_on_one_gaussian_in_one_column():
    rows = noise(200)
    bic = 200 * (np.log(2 * np.pi * rows.var()) + 1) + 2 * np.log(200)
    sweep = dc.fit(rows, 1, covariance_type=list(FAMILIES)).sweep_
    assert_allclose(sweep["bic"], [bic] * len(FAMILIES), rtol=1e-12)


@pytest.mark.parametrize("init_params", ["auto", "kmeans", "k-means++", "random", "random_from_data"])
def test_after_several_starts_the_score_is_the_returned_models(init_params):
    rows = pair(3, d=2)
    model = dc.fit(rows, 2, n_init=5, init_params=init_params)
    assert model.lower_bound_ == pytest.approx(model.score(rows), rel=1e-12)
    assert model.sweep_["bic"].item() == pytest.approx(model.bic(rows), rel=1e-12)


@pytest.mark.parametrize("family", ["diag", "spherical"])
@pytest.mark.system
def test_a_diagonal_model_of_wide_rows_never_holds_a_square_matrix(family, tmp_path):
    rows, groups = pair(1, 20, 20_000), np.repeat([0, 1], 20)
    tracemalloc.start()
    try:
        with expect_warnings("no more rows"):
            dc.fit(rows, 2, covariance_type=family).save(tmp_path, report=False)
            model = dc.fit(rows, 2, covariance_type=family, previous=dc.load(tmp_path))
        assert adjusted_rand_score(groups, model.predict(rows)) == 1
        assert tracemalloc.get_traced_memory()[1] < 20_000**2
    finally:
        tracemalloc.stop()


def test_a_duplicate_among_many_columns_of_a_diagonal_model_is_named():
    rows = pair(3, 300, 200)
    rows[:, 150] = 7 - 2 * rows[:, 20]
    with pytest.warns(dc.DaskclusterWarning, match="columns x20, x150 are collinear"):
        dc.fit(rows, 2, covariance_type="diag")
