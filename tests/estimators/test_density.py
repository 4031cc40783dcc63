"""A mixture as a stand-in for a distribution."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import chi2, multivariate_normal, norm

import daskcluster as dc
from tests.support.families import FAMILIES
from tests.support.references import matrices

GENERATOR = np.random.default_rng(0)
VALUES = np.r_[GENERATOR.normal(0, 1, 6000), GENERATOR.normal(9, 2, 2000)]
FRAME = pd.DataFrame({"a": VALUES, "b": GENERATOR.normal(VALUES / 2), "c": GENERATOR.normal(0, 30, 8000)})


@pytest.fixture(scope="module")
def model():
    return dc.fit(VALUES, 2)


def test_pdf_and_cdf_are_the_weighted_normal_ones(model):
    x, components = (
        np.linspace(-40, 60, 12).reshape(3, 4),
        norm(model.means_[:, 0], model.covariances_[:, 0, 0] ** 0.5),
    )
    assert_allclose(model.pdf(x), components.pdf(x[..., None]) @ model.weights_, rtol=1e-11)
    assert_allclose(model.cdf(x), components.cdf(x[..., None]) @ model.weights_, rtol=1e-11)
    assert isinstance(model.pdf(1), float)
    assert_allclose(model.quantile([0, 1, np.nan]), [-np.inf, np.inf, np.nan])


@given(st.floats(1e-200, 1 - 1e-12))
def test_quantile_inverts_cdf(model, q):
    assert model.cdf(model.quantile(q)) == pytest.approx(q, rel=1e-11, abs=0)


def test_a_histogram_gives_the_model_of_its_values(model):
    counts, edges = np.histogram(VALUES, 120)
    binned = dc.fit((edges[:-1] + edges[1:]) / 2, range(1, 6), weights=counts)
    assert binned.n_components == 2
    assert_allclose(binned.quantile([0.01, 0.5, 0.99]), model.quantile([0.01, 0.5, 0.99]), atol=0.02)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_marginal_is_the_mixture_of_the_sub_blocks(family, tmp_path):
    whole = dc.fit(FRAME, 2, covariance_type=family, standardize=True)
    whole.marginal(["c", 0]).save(tmp_path, report=False)
    blocks = zip(whole.weights_, whole.means_, matrices(whole, FRAME.std(ddof=0).to_numpy()), strict=True)
    rows = FRAME[["c", "a"]][:50]
    density = sum(
        w * multivariate_normal(mean[[2, 0]], cov[np.ix_([2, 0], [2, 0])]).pdf(rows)
        for w, mean, cov in blocks
    )
    assert_allclose(dc.load(tmp_path).score_samples(FRAME[:50]), np.log(density), rtol=1e-10)


def test_the_outlier_threshold_cuts_off_the_asked_share():
    single = dc.fit(FRAME, 1)
    peak = multivariate_normal(cov=FRAME.cov(ddof=0)).logpdf(np.zeros(3))
    assert single.outlier_threshold(0.05) == pytest.approx(peak - chi2(3).isf(0.05) / 2, abs=0.02)
    assert (single.score_samples(FRAME) < single.outlier_threshold(0.05, FRAME)).sum() == 400


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.cdf(0), r"one column.*marginal\('a'\)"),
        (lambda model: model.marginal("z"), "no column 'z'"),
        (lambda model: model.marginal([]), "at least one column"),
        (lambda model: model.marginal("a").quantile(95), "from 0 to 1"),
        (lambda model: model.outlier_threshold(5), "between 0 and 1"),
    ],
)
def test_a_misuse_is_explained(call, cause):
    with pytest.raises(dc.DaskclusterError, match=cause):
        call(dc.fit(FRAME, 1))
