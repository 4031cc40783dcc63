"""E-steps on each component's own rows, against the exact E-step."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.covariances import Dense, Diagonal
from daskcluster.estimation.gaussian import Gaussians
from daskcluster.estimation.truncated import Anchor, Supports
from daskcluster.methods.mixture.em import Problem
from tests.support.mixtures import generate


def case(n=3000, d=9, k=12, seed=3):
    truth = generate(d, k, seed)
    return truth, truth.rows(n, 0), np.random.default_rng(0).uniform(0.1, 3, n)


def moved(truth, shift=0.05, stretch=1.05):
    steps = np.random.default_rng(1).normal(0, shift, truth.means.shape)
    return replace(truth, means=truth.means + steps, covariances=truth.covariances * stretch)


def supports_of(truth, rows, weights, least=1e-6, row_bytes=np.inf):
    return Supports.of(Anchor.of(truth.mixture()), rows, weights, least, row_bytes)


def assert_nearly_exact(supports, truth, rows, weights):
    mixture = truth.mixture()
    assert supports.anchor.reaches(mixture)
    found, exact = supports.e_step(mixture), mixture.summarize(rows, weights)
    assert_allclose(found.log_likelihood, exact.log_likelihood, rtol=0, atol=2e-5 * weights.sum())
    assert_allclose(found.entropy, exact.entropy, rtol=0, atol=2e-4 * weights.sum())
    assert_allclose(found.statistics.counts, exact.statistics.counts, rtol=0, atol=2e-5 * weights.sum())
    assert found.statistics.total == pytest.approx(weights.sum(), rel=1e-7)
    # Errors count in each component's own widths.
    ours, theirs, factors = (
        found.statistics.moments,
        exact.statistics.moments,
        mixture.components.covariances.factors,
    )
    shares = (theirs.counts / weights.sum())[:, None, None]
    assert np.abs(shares * (ours.means - theirs.means)[:, None] @ factors).max() < 1e-4
    assert (
        np.abs(shares * factors.swapaxes(1, 2) @ (ours.covariances - theirs.covariances) @ factors).max()
        < 1e-3
    )


@settings(max_examples=25)
@given(st.integers(1, 700), st.integers(5, 21), st.integers(9, 20), st.sampled_from([3, 4, 9]))
def test_a_nearby_mixture_gets_nearly_its_exact_e_step(n, d, k, seed):
    truth, rows, weights = case(n, d, k, seed)
    assert_nearly_exact(supports_of(truth, rows, weights), moved(truth), rows, weights)


@pytest.mark.parametrize(("offset", "unit", "weight"), [(1e9, 1, 1), (0, 1e-15, 1e-50), (0, 1e15, 1e50)])
def test_offsets_and_units_cost_no_precision(offset, unit, weight):
    truth, rows, weights = case(20_000)
    truth, nearby = (
        replace(item, means=item.means * unit + offset, covariances=item.covariances * unit**2)
        for item in (truth, moved(truth))
    )
    rows, weights = rows * unit + offset, weights * weight
    supports = supports_of(truth, rows, weights)
    assert not supports.others
    assert_nearly_exact(supports, nearby, rows, weights)


def test_columns_that_nearly_repeat_keep_their_narrow_axis():
    truth, rows, weights = case()
    mixing = np.eye(9)
    mixing[1, :2] = 1, 1e-4
    truth = replace(truth, means=truth.means @ mixing.T, covariances=mixing @ truth.covariances @ mixing.T)
    supports = supports_of(truth, rows := rows @ mixing.T, weights)
    assert not supports.others
    assert_nearly_exact(supports, moved(truth, shift=0), rows, weights)


@pytest.mark.parametrize("fault", [np.nan, 1e6, 1e30])
def test_a_block_with_a_gap_or_a_far_row_meets_every_component(fault):
    truth, rows, weights = case(20_000)
    rows[10_001, 2] = fault
    supports = supports_of(truth, rows, weights)
    assert (len(supports.blocks), len(supports.others)) == (2, 1)
    exact = truth.mixture().summarize(rows, weights).log_likelihood
    assert supports.e_step(truth.mixture()).log_likelihood == pytest.approx(exact, rel=1e-6)


def test_supports_stay_within_their_memory():
    truth, rows, weights = case(40_000)
    needed = supports_of(truth, rows, weights).__sizeof__()
    supports = supports_of(truth, rows, weights, row_bytes=needed / 2 / len(rows))
    assert needed / 4 < supports.__sizeof__() <= needed / 2
    assert_nearly_exact(supports, moved(truth), rows, weights)


def test_small_supports_keep_the_anchors_likelihood():
    truth, rows, weights = case(k=60, seed=2)
    supports, mixture = supports_of(truth, rows, weights, least=1e-3), truth.mixture()
    error = supports.e_step(mixture).log_likelihood - mixture.summarize(rows, weights).log_likelihood
    assert abs(error) < supports.outside / 100


def test_a_component_without_rows_stays_as_it_is():
    truth, rows, weights = case()
    truth.means[0] += 200
    nearby = moved(truth)
    moments = supports_of(truth, rows, weights).e_step(nearby.mixture()).statistics.moments
    assert 0 < moments.counts[0] < 1e-10
    assert_allclose(moments.means[0], nearby.means[0], atol=1e-6)
    assert_allclose(moments.covariances[0], nearby.covariances[0], atol=1e-9)


@pytest.mark.parametrize("change", [{"shift": 40}, {"stretch": 1e4}, {"stretch": 1e-4}])
def test_a_run_takes_new_supports_for_a_mixture_that_has_gone_far(change):
    truth, rows, weights = case()
    step = Problem(Sample(rows, weights, np.arange(len(rows))), None, 100, large=True).stepper()
    step(moved(truth, **change).mixture())
    exact = truth.mixture().summarize(rows, weights).log_likelihood
    assert step(truth.mixture()).log_likelihood == pytest.approx(exact, rel=1e-6)


def test_diagonal_and_student_components_have_no_supports():
    truth = case(d=20)[0]
    diagonal = Gaussians(truth.means, Diagonal.of(np.ones(truth.means.shape)))
    student = Gaussians(truth.means, Dense.of(truth.covariances), np.full(12, 5.0))
    for components in (diagonal, student):
        assert Anchor.of(replace(truth.mixture(), components=components)) is None
