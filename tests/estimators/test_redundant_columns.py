"""A mixture is fitted without the columns that are constant, or follow from others."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn.mixture import GaussianMixture

import daskcluster as dc
from tests.support.expectations import expect_warnings

GENERATOR = np.random.default_rng(0)
ROWS = 7 * np.eye(3).repeat(150, axis=0) + GENERATOR.standard_t(6, (450, 3))
ROWS[::30] = GENERATOR.uniform(-15, 20, (15, 3))
#: Which columns of `wide` are the rows' own.
FREE = [1, 2, 4]
CONSTANT, COLLINEAR = "A constant column", "The columns .* are collinear"
SETTINGS = {
    "student": {"method": "student"},
    "noise": {"noise": True},
    "diag": {"method": "student", "noise": True, "covariance_type": "diag"},
    "spherical": {"covariance_type": "spherical", "standardize": True},
    "volume": {"covariance_type": "EVV", "prior": True},
    "lowrank": {"covariance_type": "lowrank", "tol": 1e-3},
}


def wide(rows):
    a, b, c = rows.T
    return np.column_stack([np.full(len(a), 2026.0), a, b, 3 - 2 * a, c, a + b + c, np.zeros(len(a))])


@pytest.fixture(scope="module", params=SETTINGS.values(), ids=SETTINGS)
def fits(request):
    with expect_warnings(CONSTANT, r"the fit is that without x3, x5\."):
        model = dc.fit(wide(ROWS), 3, **request.param)
    return model, dc.fit(ROWS, 3, **request.param)


def test_the_fit_is_that_without_them(fits, tmp_path):
    model, plain = fits
    model.save(tmp_path, report=False)
    for each in (model, dc.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert_array_equal(each.predict(wide(ROWS)), plain.predict(ROWS))
        assert_allclose(each.predict_proba(wide(ROWS)), plain.predict_proba(ROWS), atol=1e-6)
        assert_allclose(each.weights_, plain.weights_, rtol=1e-6)
        assert_allclose(each.means_, wide(plain.means_), atol=1e-6)
        assert each.noise_weight_ == pytest.approx(plain.noise_weight_)
        assert_allclose(*(getattr(item, "degrees_of_freedom_", 0) for item in (each, plain)), rtol=1e-5)
        assert each.bic(wide(ROWS)) == pytest.approx(plain.bic(ROWS))
        assert np.isfinite(each.precisions_).all()


def test_drawn_and_filled_rows_keep_the_relations(fits):
    model, plain = fits
    assert_allclose(model.sample(20)[0], wide(plain.sample(20)[0]), atol=1e-5)
    rows = wide(ROWS[:3])
    rows[0, [0, 1, 5]] = rows[1, [2, 3]] = rows[2, [2, 4, 5]] = np.nan
    expected = np.r_[ROWS[:2], plain.impute(rows[2:, FREE])]
    assert_allclose(model.impute(rows), wide(expected), atol=1e-5)


def test_a_marginal_ignores_a_derived_column_only_beside_its_sources(fits):
    model, plain = fits
    assert_allclose(
        model.marginal([3, 0, 2, 1]).score_samples(wide(ROWS)),
        plain.marginal([1, 0]).score_samples(ROWS),
        rtol=1e-6,
    )
    assert_allclose(
        model.marginal(3).cdf(3 - 2 * ROWS[:, 0]), 1 - plain.marginal(0).cdf(ROWS[:, 0]), atol=1e-4
    )
    assert model.marginal(0).quantile(0.5) == pytest.approx(2026)


def test_a_sum_has_the_variance_of_its_terms():
    with expect_warnings(CONSTANT, COLLINEAR):
        model, plain = dc.fit(wide(ROWS), 3), dc.fit(ROWS, 3)
    assert_allclose(model.covariances_[:, 5, 5], plain.covariances_.sum(axis=(1, 2)), rtol=1e-5)
    spreads = np.sqrt(plain.covariances_.sum(axis=(1, 2)))
    expected = stats.norm.pdf(7, plain.means_.sum(axis=1), spreads) @ plain.weights_
    assert model.marginal(5).pdf(7) == pytest.approx(expected, rel=1e-5)


def test_a_gaussian_sweep_counts_no_parameters_for_them():
    rows = GENERATOR.normal(2.8 * np.eye(3).repeat(60, axis=0))
    settings = {"k": range(1, 5), "covariance_type": ["full", "diag", "spherical"]}
    with expect_warnings(CONSTANT, COLLINEAR):
        assert_frame_equal(dc.fit(wide(rows), **settings).sweep_, dc.fit(rows, **settings).sweep_, rtol=1e-5)


@pytest.mark.parametrize("method", ["kmeans", "minibatch", "kmedoids", "linkage"])
def test_constant_columns_change_no_criterion_of_a_partition(method):
    rows = GENERATOR.normal(7 * np.eye(3).repeat(60, axis=0))
    padded = np.column_stack([rows, np.full((180, 3), [0, 0.1, 1.7e9])])
    with expect_warnings(CONSTANT):
        model, plain = (dc.fit(data, range(1, 6), method=method) for data in (padded, rows))
    assert model.n_clusters == 3
    assert_allclose(model.sweep_["bic"][:3], plain.sweep_["bic"][:3], rtol=1e-4)


@pytest.mark.parametrize("family", ["full", "tied", "diag", "spherical", "VEI", "lowrank"])
@pytest.mark.parametrize("columns", [[0, *FREE], list(range(7))], ids=["constant", "collinear"])
def test_an_export_gives_the_same_probabilities(family, columns):
    rows = wide(ROWS)[:, columns]
    with expect_warnings(CONSTANT), expect_warnings(COLLINEAR, when=len(columns) == 7):
        model = dc.fit(rows, 3, covariance_type=family, tol=1e-3)
    assert_allclose(model.to_sklearn().predict_proba(rows), model.predict_proba(rows), atol=1e-4)


def test_the_automatic_fit_ignores_them_though_they_are_named(tmp_path):
    table = pd.DataFrame(wide(ROWS), columns=list("kabtcsz"))
    settings = {"method": "auto", "noise": True, "transforms": {}}
    with expect_warnings(CONSTANT, COLLINEAR):
        model, plain = (dc.fit(table, columns=list(names), **settings) for names in (table, "abc"))
    model.save(tmp_path, report=False)
    assert_array_equal(dc.load(tmp_path).predict(table), plain.predict(table))
    assert model.noise_weight_ == pytest.approx(plain.noise_weight_)
    assert_allclose(model.means_, wide(plain.means_), atol=1e-6)
    assert_allclose(model.summary()["spread"]["t"], 2 * plain.summary()["spread"]["a"])


def test_named_columns_beside_levels_and_gaps():
    table = pd.DataFrame(ROWS, columns=list("abc")).mask(GENERATOR.random(ROWS.shape) < 0.1)
    table["kind"] = np.repeat(list("pqr"), 150)
    more = table.assign(year=2026, total=table["a"] + table["b"])
    settings = {"method": "student", "noise": True, "categorical": "kind"}
    with expect_warnings(CONSTANT, COLLINEAR):
        model, plain = dc.fit(more, 3, columns=list(more), **settings), dc.fit(table, 3, **settings)
    assert_array_equal(model.predict(more), plain.predict(table))
    assert_allclose(model.degrees_of_freedom_, plain.degrees_of_freedom_, rtol=1e-5)
    assert_allclose(model.summary()["centre"]["total"], plain.means_[:, :2].sum(axis=1), atol=1e-6)
    assert list(model.sample(3)[0]) == list(model.feature_names_in_)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sum_that_was_rounded_still_follows_from_its_terms(dtype):
    rows = np.column_stack([ROWS, ROWS.sum(axis=1)])
    rows = rows.round(2) if dtype == "float64" else rows.astype(dtype)
    with expect_warnings(COLLINEAR):
        model, plain = (dc.fit(data, 3, method="student") for data in (rows, rows[:, :3]))
    assert_allclose(model.degrees_of_freedom_, plain.degrees_of_freedom_, rtol=1e-5)


def test_a_copy_that_a_few_rows_depart_from_is_fitted():
    rows = GENERATOR.normal(size=(40_000, 1)).repeat(2, axis=1)
    rows[[5, 7, 9], 1] += 3
    assert dc.fit(rows, 1).sweep_["n_parameters"].item() == 5


@pytest.mark.parametrize("family", ["full", "diag", "lowrank"])
def test_starts_and_refits_have_all_columns(family):
    settings = {"covariance_type": family, "degrees_of_freedom": 5, "tol": 1e-3}
    model = dc.StudentMixture(3, means_init=wide(7 * np.eye(3)), warm_start=True, **settings)
    plain = dc.StudentMixture(3, means_init=7 * np.eye(3), warm_start=True, **settings)
    for rows in (ROWS, ROWS[::2]):
        with expect_warnings(CONSTANT, COLLINEAR):
            assert_allclose(model.fit(wide(rows)).means_, wide(plain.fit(rows).means_), atol=1e-6)
    with expect_warnings(CONSTANT, COLLINEAR):
        again = dc.fit(wide(ROWS), 3, method="student", previous=model, **settings)
    assert_allclose(again.means_, model.means_, atol=0.5)


def test_a_refit_follows_columns_that_begin_or_cease_to_vary():
    rows = np.column_stack([ROWS, GENERATOR.normal(size=(450, 5))])
    stuck, model = rows * (np.arange(8) < 6), None
    for data, rank in [(stuck, 1), (rows, 2), (stuck, 1)]:
        with expect_warnings(CONSTANT, when=data is stuck):
            model = dc.fit(data, 3, covariance_type="lowrank", tol=1e-3, previous=model)
        assert model.loadings_.shape == (3, 8, rank)


def test_a_number_for_reg_covar_gives_scikit_learns_model():
    rows = wide(ROWS)
    settings = {"covariance_type": "spherical", "reg_covar": 1e-3, "tol": 1e-3, "weights_init": [1 / 3] * 3}
    settings |= {"means_init": wide(7 * np.eye(3)), "precisions_init": np.ones(3)}
    with expect_warnings(CONSTANT):
        ours, theirs = (kind(3, **settings).fit(rows) for kind in (dc.GaussianMixture, GaussianMixture))
    assert_allclose(ours.covariances_, theirs.covariances_)
