"""Truncated E-steps, trades and spread samples, which only large fits use."""

from dataclasses import replace
from functools import reduce

import dask
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import daskcluster as dc
from daskcluster.estimation.covariances import Dense, Diagonal
from daskcluster.estimation.gaussian import Gaussians
from daskcluster.estimation.statistics import EStep
from daskcluster.estimation.truncated import Truncated, truncated
from daskcluster.methods.mixture.moves import trades
from tests.support.expectations import expect_warnings
from tests.support.mixture_problems import blobs, partitioned, problem_of
from tests.support.mixtures import generate, with_outliers


def quick(mixture, rough):
    own = mixture.components
    return replace(mixture, components=Truncated(own.means, own.covariances, own.degrees, rough))


@pytest.mark.parametrize("rough", [False, True])
@pytest.mark.parametrize(
    ("d", "kind"), [(1, "full"), (5, "full"), (19, "full"), (19, "diag"), (6, "student")]
)
def test_a_truncated_e_step_is_nearly_the_exact_one_however_the_rows_are_cut(d, kind, rough):
    truth = generate(d, 7, seed=1)
    rows, weights = truth.rows(1500, 0) + 1e6, np.random.default_rng(0).uniform(0, 3, 1500)
    form = (
        Diagonal.of(truth.covariances.diagonal(0, 1, 2).copy())
        if kind == "diag"
        else Dense.of(truth.covariances)
    )
    components = Gaussians(truth.means + 1e6, form, np.full(7 * (kind == "student"), 6.0))
    mixture, densities = replace(truth.mixture(), components=components), np.empty((2, 1500))
    exact, found = (
        m.summarize(rows, weights, out)
        for m, out in zip((mixture, quick(mixture, rough)), densities, strict=True)
    )
    precision = 1e-5 if rough else 1e-11
    assert found.rough == rough
    # A single row's density is promised to four decimals.
    assert_allclose(densities[1], densities[0], rtol=precision, atol=1e-4 * rough)
    assert_allclose(
        [found.log_likelihood, found.entropy], [exact.log_likelihood, exact.entropy], rtol=precision
    )
    assert_allclose(found.statistics.counts, exact.statistics.counts, rtol=precision)
    assert_allclose(found.statistics.moments.means, exact.statistics.moments.means, rtol=0, atol=1e-3)
    assert_allclose(found.statistics.moments.covariances, exact.statistics.moments.covariances, atol=5e-3)
    cuts = (slice(0, 3), slice(3, 700), slice(700, None))
    pieces = reduce(EStep.merge, (quick(mixture, rough).summarize(rows[cut], weights[cut]) for cut in cuts))
    assert pieces.log_likelihood == pytest.approx(found.log_likelihood, rel=1e-13)
    assert_allclose(pieces.statistics.moments.covariances, found.statistics.moments.covariances, atol=1e-8)


@pytest.mark.parametrize("fault", ["gap", "huge value", "distant centre"])
def test_float32_is_not_used_where_it_would_fail(fault):
    truth = generate(8, 7, seed=2)
    rows, mixture = truth.rows(300, 0), truth.mixture()
    if fault == "distant centre":
        mixture.components.means[0] += 1e7
    else:
        rows[5, 2] = np.nan if fault == "gap" else 1e30
    found = truncated(mixture, rough=True).summarize(rows, None)
    assert not found.rough
    assert found.log_likelihood == pytest.approx(mixture.summarize(rows, None).log_likelihood, rel=1e-12)


@pytest.mark.parametrize("name", ["full", "diag", "tied"])
def test_trades_mend_several_misplaced_components(name):
    places = [[30 * (index % 4), 30 * (index // 4)] for index in range(12)]
    rows, labels = blobs(places, [200] * 12)
    wrong = labels.copy()
    for joined, halved in ((1, 6), (3, 8), (5, 10)):
        wrong[labels == joined] = joined - 1
        wrong[(labels == halved) & (rows[:, 2] > 0)] = joined
    problem = problem_of(rows, name)
    [traded] = trades(problem, partitioned(problem, wrong), np.random.default_rng(0))
    mended = problem.improve(problem.evaluate(problem.family.m_step(traded)), 6)
    assert mended.log_likelihood == pytest.approx(partitioned(problem, labels).log_likelihood, abs=0.1)


@pytest.fixture(scope="module")
def many():
    truth = generate(8, 40, seed=4)
    return truth, truth.rows(150_000, 0)


@pytest.mark.system
def test_many_components_reach_the_optimum_with_an_exact_likelihood_on_any_workers(many, client):
    truth, rows = many
    on_workers = dc.fit(rows, 40)
    with dask.config.set(scheduler="threads", num_workers=3):
        on_threads = dc.fit(rows, 40)
    assert_allclose(on_workers.means_, on_threads.means_, atol=1e-7)
    parts = zip(on_workers.weights_, on_workers.means_, on_workers.covariances_, strict=True)
    joint = [
        np.log(weight) + multivariate_normal(mean, spread).logpdf(rows) for weight, mean, spread in parts
    ]
    assert on_workers.lower_bound_ == pytest.approx(logsumexp(joint, axis=0).mean(), rel=1e-12)
    assert on_workers.lower_bound_ > dc.GaussianMixture(40, **truth.start()).fit(rows).lower_bound_ - 0.003


@pytest.mark.system
def test_a_winner_that_bic_did_not_foresee_has_an_exact_likelihood():
    rows = generate(16, 7, seed=4).rows(250_000, 0)
    model = dc.fit(rows, [6, 7, 8], criterion="knee")
    with expect_warnings("lower edge"):
        other = dc.fit(rows, [7, 8], criterion="aic")
    for fitted in (model, other):
        assert fitted.lower_bound_ == pytest.approx(fitted.score(rows), rel=1e-12)


def test_an_outlier_among_many_components_gets_one_of_its_own(many):
    truth, rows = many
    model = dc.fit(with_outliers(rows, 0)[0], 41)
    assert model.score(rows) > truth.mixture().log_density(rows).mean()
