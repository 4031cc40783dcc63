"""Properties of plain EM from a given start."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import daskcluster as dc
from tests.support.expectations import allow_warnings, expect_warnings
from tests.support.families import FAMILIES
from tests.support.mixtures import generate

seeds, widths, ks = st.integers(0, 999), st.integers(1, 5), st.integers(1, 5)


@pytest.mark.parametrize("family", FAMILIES)
@given(seed=seeds, d=widths, k=ks, decimals=st.sampled_from([0, 12]))
def test_the_likelihood_never_falls(family, seed, d, k, decimals):
    rows = generate(d, 3, seed).rows(200, seed).round(decimals)
    with allow_warnings("did not converge", "Degenerate"):
        model = dc.fit(rows, k, covariance_type=family, means_init=rows[:k], tol=0, max_iter=12)
    assert len(model.history_) == 13
    assert (np.diff(model.history_["log_likelihood"]) >= -1e-7).all()


@given(seeds, widths, st.integers(2, 4))
def test_whole_weights_are_copies(seed, d, k):
    truth = generate(d, k, seed)
    rows, copies = truth.rows(300, seed), np.random.default_rng(seed).integers(0, 4, 300)
    settings = {"k": k, "tol": 0, "max_iter": 5, "reg_covar": 1e-3, **truth.start()}
    with allow_warnings("did not converge", "Degenerate"):
        weighted, repeated = (
            dc.fit(rows, weights=copies, **settings),
            dc.fit(rows.repeat(copies, 0), **settings),
        )
    assert_allclose(weighted.covariances_, repeated.covariances_, atol=1e-10)
    assert_allclose(weighted.sweep_[["bic", "icl"]], repeated.sweep_[["bic", "icl"]], rtol=1e-12)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_component_that_starts_with_no_rows_leaves_a_finite_model(family):
    rows = generate(2, 2, seed=3).rows(200, seed=0)
    with expect_warnings("Degenerate", when=family != "tied"):
        model = dc.fit(rows, 2, covariance_type=family, means_init=[[0, 0], [1e6, 1e6]])
    assert model.score(rows) >= dc.fit(rows, 1, covariance_type=family).score(rows) - 1e-9
    assert np.isfinite(model.covariances_).all()
