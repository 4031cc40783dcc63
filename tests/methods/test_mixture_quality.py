"""The default fit finds the best optimum, in any units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc
from tests.support.families import FAMILIES
from tests.support.mixtures import SHAPES, generate


@pytest.mark.parametrize(
    ("shape", "seed"), [*((SHAPES[s % 2], s) for s in range(5)), (SHAPES[2], 2)], ids=str
)
def test_the_default_fit_matches_em_from_the_truth(shape, seed):
    truth = generate(*shape, seed)
    rows = truth.rows(20_000, seed)
    oracle = dc.fit(rows, shape[1], tol=1e-6, **truth.start())
    assert dc.fit(rows, shape[1]).lower_bound_ > oracle.lower_bound_ - 0.003


def test_large_data_converges_on_all_rows_in_a_few_passes():
    truth = generate(2, 6, seed=2)
    rows = truth.rows(1_000_000, seed=2)
    model = dc.fit(rows, 6)
    assert model.converged_
    assert model.n_passes_ <= 5
    assert model.lower_bound_ == pytest.approx(model.score(rows), rel=1e-12)
    assert model.lower_bound_ > dc.fit(rows, 6, tol=1e-6, **truth.start()).lower_bound_ - 1e-4


@pytest.mark.parametrize("seed", range(2))
def test_a_far_cluster_of_200_rows_in_a_million_is_found(seed):
    rows = generate(4, 3, seed + 2).rows(1_000_000, seed)
    rare = slice(654_321, 654_521)
    rows[rare] = np.random.default_rng(seed).normal(40, 1, (200, 4))
    model = dc.fit(rows, 4, random_state=seed)
    labels = model.predict(rows)
    assert_array_equal(np.flatnonzero(labels == labels[rare.start]), np.r_[rare])
    assert_allclose(model.means_[labels[rare.start]], rows[rare].mean(axis=0), atol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("n", [2000, 50_000])
def test_units_and_offsets_do_not_matter(n, family):
    rows = generate(3, 4, seed=3).rows(n, seed=0)
    units, offsets = np.array([1e-6, 1, 1e5]), np.array([1e-2, -1e6, 0])
    settings = {"covariance_type": family, "standardize": family == "spherical"}
    plain, moved = dc.fit(rows, 4, **settings), dc.fit(rows * units + offsets, 4, **settings)
    assert moved.lower_bound_ + np.log(units).sum() == pytest.approx(plain.lower_bound_, abs=1e-7)
    assert_allclose((moved.means_ - offsets) / units, plain.means_, atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("n", [1000, 50_000])
def test_accelerated_steps_never_lower_the_likelihood(n, family):
    history = dc.fit(generate(2, 4, seed=0).rows(n, seed=0), 4, covariance_type=family).history_
    assert (np.diff(history["log_likelihood"]) >= -1e-9 * n).all()
    assert_allclose(history["q"], history["log_likelihood"] - history["entropy"])


@pytest.mark.parametrize("n", [1000, 50_000])
def test_a_fit_that_hits_max_iter_says_so(n):
    with pytest.warns(ConvergenceWarning, match="max_iter=1 for K=6"):
        model = dc.fit(generate(2, 6, seed=0).rows(n, seed=0), 6, max_iter=1)
    assert not model.converged_
    assert model.n_iter_ <= 1
