import numpy as np
import pytest
from numpy.testing import assert_allclose

import daskcluster as dc
from tests.support.expectations import expect_warnings
from tests.support.families import FAMILIES
from tests.support.mixtures import generate

CORNERS = np.repeat([[0, 0], [30, 0], [0, 30]], 400, axis=0)
BLOBS = CORNERS + np.random.default_rng(0).normal(size=CORNERS.shape)


@pytest.mark.parametrize(("d", "k", "seed"), [(2, 6, 2), (2, 6, 4), (4, 8, 3)])
def test_bic_finds_the_generating_k(d, k, seed):
    assert dc.fit(generate(d, k, seed).rows(10_000, seed), range(k - 2, k + 3)).n_components == k


@pytest.mark.parametrize("n", [300, 40_000])
def test_the_likelihood_does_not_fall_as_k_grows(n):
    model = dc.fit(generate(2, 2, seed=3).rows(n, seed=0), range(1, 6), covariance_type=list(FAMILIES))
    table = model.sweep_.pivot(index="k", columns="covariance_type", values="log_likelihood")
    assert table.shape == (5, len(FAMILIES))
    assert (np.diff(table, axis=0) >= 0).all()


@pytest.mark.parametrize("criterion", ["aic", "bic", "icl"])
def test_the_returned_model_is_the_best_row_with_its_exact_scores(criterion):
    rows = generate(2, 3, seed=1).rows(40_000, seed=0)
    model = dc.fit(rows, [4, 1, 2, 3], criterion=criterion, covariance_type=["diag", "full"])
    (best,) = model.sweep_[model.sweep_["best"]].itertuples()
    assert best.Index == model.sweep_[criterion].idxmin()
    assert (best.k, best.covariance_type) == (model.n_components, model.covariance_type)
    assert_allclose(
        [best.aic, best.bic, best.icl], [model.aic(rows), model.bic(rows), model.icl(rows)], 1e-12
    )


def test_icl_merges_overlapping_components_that_bic_keeps_apart():
    rows = np.random.default_rng(0).normal(np.repeat([0, 2.5, 30], 2000))
    assert dc.fit(rows, range(1, 5)).n_components == 3
    assert dc.fit(rows, range(1, 5), criterion="icl").n_components == 2


def test_the_knee_stops_where_bic_keeps_falling():
    rows = CORNERS + np.random.default_rng(0).exponential(size=CORNERS.shape)
    with pytest.warns(dc.DaskclusterWarning, match="7, is the largest.*knee"):
        dc.fit(rows, range(1, 8))
    assert dc.fit(rows, range(1, 8), criterion="knee").n_components == 3


@pytest.mark.parametrize(("ks", "best", "words"), [([1, 2], 2, "largest"), ([3, 4], 3, "lower edge")])
def test_a_best_k_at_the_edge_is_reported(ks, best, words):
    with pytest.warns(dc.DaskclusterWarning, match=words):
        assert dc.fit(BLOBS, ks).n_components == best


def test_candidates_share_their_passes():
    settings = {"tol": 0, "max_iter": 4}
    with expect_warnings("did not converge"):
        assert dc.fit(BLOBS, range(1, 6), **settings).n_passes_ == dc.fit(BLOBS, 3, **settings).n_passes_ == 6
