"""From the same explicit start, a fit is scikit-learn's, iteration for iteration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.mixture import GaussianMixture

import daskcluster as dc
from tests.support.expectations import expect_warnings
from tests.support.mixtures import generate

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.parametrize("family", ["full", "tied", "diag", "spherical"]),
]


def fit_both(family, d, **settings):
    rows = generate(d, 3, seed=1).rows(1500, seed=0)
    precisions = {
        "full": np.array([np.eye(d) + 0.1] * 3),
        "tied": np.eye(d) + 0.1,
        "diag": np.linspace(0.5, 2, 3 * d).reshape(3, d),
        "spherical": np.array([0.5, 1, 2]),
    }
    settings |= {
        "weights_init": [0.2, 0.3, 0.5],
        "means_init": rows[:3],
        "precisions_init": precisions[family],
    }
    kinds = (dc.GaussianMixture, GaussianMixture)
    return rows, *(kind(3, covariance_type=family, **settings).fit(rows) for kind in kinds)


@pytest.mark.parametrize(("d", "reg_covar"), [(1, 0), (2, 1e-6), (5, 0.1)])
def test_twenty_iterations(family, d, reg_covar):
    with expect_warnings("did not converge"):
        rows, ours, theirs = fit_both(family, d, tol=0, max_iter=20, reg_covar=reg_covar)
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_", "n_iter_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), 0, 1e-8, err_msg=name, strict=True)
    for name in ("predict_proba", "score_samples", "score", "aic", "bic"):
        assert_allclose(getattr(ours, name)(rows), getattr(theirs, name)(rows), 0, 1e-8, err_msg=name)
    assert_array_equal(ours.predict(rows), theirs.predict(rows))


@pytest.mark.parametrize("tol", [1e-2, 1e-4])
def test_a_tolerance_stops_at_the_same_iteration(family, tol):
    _, ours, theirs = fit_both(family, 3, tol=tol, max_iter=500, reg_covar=1e-6)
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, theirs.converged_)
    assert_allclose(ours.means_, theirs.means_, atol=1e-8)
