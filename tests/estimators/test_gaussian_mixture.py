import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy

import daskcluster as dc
from tests.support.expectations import expect_warnings
from tests.support.families import FAMILIES
from tests.support.mixtures import generate
from tests.support.references import joint_densities, matrices

ROWS = generate(3, 2, seed=2).rows(500, seed=0)
every_family = pytest.mark.parametrize("family", FAMILIES)


@every_family
@pytest.mark.parametrize("standardize", [False, True])
def test_a_loaded_model_scores_identically(family, standardize, tmp_path):
    model = dc.fit(ROWS, 2, covariance_type=family, standardize=standardize)
    assert model.score(ROWS) == pytest.approx(model.lower_bound_, rel=1e-12)
    model.save(tmp_path / "model", report=False)
    loaded = dc.load(tmp_path / "model")
    for name in ("predict_proba", "score_samples", "icl"):
        assert_array_equal(getattr(loaded, name)(ROWS), getattr(model, name)(ROWS))
    assert loaded.sweep_.equals(model.sweep_)
    assert loaded.history_.equals(model.history_)


@every_family
def test_drawn_rows_follow_the_components(family):
    model = dc.fit(ROWS, 2, covariance_type=family)
    rows, labels = model.sample(100_000)
    assert_allclose(np.bincount(labels) / len(rows), model.weights_, atol=0.01)
    for k, covariance in enumerate(matrices(model)):
        white = np.linalg.solve(np.linalg.cholesky(covariance), (rows[labels == k] - model.means_[k]).T)
        assert_allclose(white @ white.T / white.shape[1], np.eye(3), atol=0.06)


def test_a_dropped_row_has_no_scores():
    model, rows = dc.fit(ROWS, 2, missing="drop"), np.r_[[[0, np.nan, 0]], ROWS]
    assert_array_equal(model.score_samples(rows), np.r_[np.nan, model.score_samples(ROWS)])
    assert_array_equal(model.predict_proba(rows), np.r_[[[np.nan] * 2], model.predict_proba(ROWS)])
    with pytest.warns(dc.DaskclusterWarning, match="Dropped 1 of 501"):
        assert model.bic(rows) == pytest.approx(model.bic(ROWS))


@pytest.mark.parametrize(("family", "p"), [("full", 19), ("tied", 13), ("diag", 13), ("spherical", 9)])
def test_the_criteria_of_weighted_rows_are_those_of_their_copies_by_definition(family, p):
    # The groups overlap, so that the entropy counts.
    rows = np.random.default_rng(0).normal(np.repeat([[0, 0, 0], [2, 2, 1]], 150, axis=0))
    copies = np.arange(300) % 3 + 1
    model = dc.fit(rows, 2, covariance_type=family, weights=copies)
    joint = joint_densities(model, rows.repeat(copies, axis=0))
    deviance, overlap = -2 * np.log(joint.sum(axis=1)).sum(), entropy(joint, axis=1).sum()
    assert overlap > 10
    bic = deviance + p * np.log(600)
    for name, expected in {"aic": deviance + 2 * p, "bic": bic, "icl": bic + 2 * overlap}.items():
        assert getattr(model, name)(rows, sample_weight=copies) == pytest.approx(expected, rel=1e-10)
        assert model.sweep_[name].item() == pytest.approx(expected, rel=1e-10)


def test_warm_starts_continue_the_iteration():
    settings = {"means_init": ROWS[:2], "tol": 0}
    with expect_warnings("did not converge"):
        resumed = dc.GaussianMixture(2, max_iter=3, warm_start=True, **settings).fit(ROWS).fit(ROWS)
        assert_allclose(resumed.means_, dc.fit(ROWS, 2, max_iter=6, **settings).means_, rtol=1e-10)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"k": 0}, "k must be a whole number of at least 1 and at most 100,000, not 0"),
        ({"k": 2.5}, "not 2.5"),
        ({"k": []}, "k is empty"),
        ({"method": "dbscan"}, "method must be.*'gmm'"),
        ({"covariance_type": ["full", "round"]}, "covariance_type must be.*not 'round'"),
        ({"covariance": "full"}, "Did you mean 'covariance_type'"),
        ({"criterion": "knee"}, "at least 3 values"),
        ({"tol": -1}, "tol must be"),
        ({"reg_covar": float("nan")}, "reg_covar must be"),
        ({"missing": "fill"}, "missing must be"),
        ({"means_init": np.zeros((2, 2))}, r"means_init must have shape \(2, 3\)"),
        ({"weights_init": [0.5, 0.6]}, "sum to 1"),
        ({"precisions_init": [-np.eye(3)] * 2}, "positive definite"),
        ({"precisions_init": [np.eye(3) + np.eye(3, k=1) / 2] * 2}, "symmetric"),
        ({"k": [2, 3], "means_init": ROWS[:2]}, "Leave it out of a sweep"),
    ],
)
def test_a_bad_setting_is_named(arguments, words):
    with pytest.raises(dc.DaskclusterError, match=words):
        dc.fit(ROWS, **{"k": 2} | arguments)


def test_a_singular_covariance_without_regularisation_names_the_remedy():
    with pytest.raises(dc.DaskclusterError, match="Raise reg_covar"):
        dc.fit(ROWS * [1, 1, 0], 2, reg_covar=0)
