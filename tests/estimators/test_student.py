"""Student-t components, and noise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import daskcluster as dc
from tests.support.mixtures import generate, student_rows, with_background, with_gaps


def test_one_column_is_scipys_maximum_likelihood_fit():
    rows = 3 + 2 * np.random.default_rng(0).standard_t(4, 3000)
    model = dc.StudentMixture().fit(rows[:, None])
    found = model.degrees_of_freedom_[0], model.means_.item(), np.sqrt(model.covariances_.item())
    assert_allclose(found, stats.t.fit(rows), rtol=2e-3)
    assert model.sweep_["n_parameters"].item() == 3
    points, shares = np.array([-40.0, 0, 3, 9]), np.array([0, 1e-6, 0.3, 0.999, 1])
    assert_allclose(model.pdf(points), stats.t(*found).pdf(points))
    assert_allclose(model.cdf(points), stats.t(*found).cdf(points))
    assert_allclose(model.quantile(shares), stats.t(*found).ppf(shares))
    assert stats.kstest(model.sample(5000)[0].ravel(), stats.t(*found).cdf).pvalue > 0.01


def test_with_gaps_no_other_degrees_of_freedom_are_likelier():
    rows = with_gaps(student_rows(generate(4, 2, 4), np.array([3.0, 3.0]), 2000, 0), 0.3, 0)
    rows = rows[~np.isnan(rows).all(axis=1)]
    model = dc.StudentMixture(2, missing="keep").fit(rows)
    fitted = model.degrees_of_freedom_

    def loss(logarithms):
        model.degrees_of_freedom_ = np.exp(logarithms)
        return -model.score_samples(rows).sum()

    assert_allclose(np.exp(optimize.minimize(loss, np.log([8.0, 8.0])).x), fitted, rtol=0.01)


def test_a_sweep_of_many_rows_finds_k_and_the_tails_in_few_passes():
    truth, degrees = generate(3, 3, 4), np.array([2.5, 5, 9])
    model = dc.fit(student_rows(truth, degrees, 150_000, 0), range(2, 6), method="student")
    nearest = np.linalg.norm(truth.means[:, None] - model.means_, axis=2).argmin(axis=1)
    assert (model.n_components, model.n_passes_ <= 6) == (3, True)
    assert_allclose(model.degrees_of_freedom_[nearest], degrees, rtol=0.15)


def test_gaussian_rows_lose_nothing():
    rows = generate(4, 5, 3).rows(20_000, 0)
    assert dc.StudentMixture(5).fit(rows).lower_bound_ > dc.GaussianMixture(5).fit(rows).lower_bound_ - 1e-5


def test_given_degrees_of_freedom_stay_and_are_no_parameters():
    rows = generate(2, 2, 4).rows(500, 0)
    model = dc.fit(rows, 2, method="student", degrees_of_freedom=4)
    assert_array_equal(model.degrees_of_freedom_, [4, 4])
    assert model.sweep_["n_parameters"].item() == 11
    assert_array_equal(model.marginal(1).degrees_of_freedom_, [4, 4])


@pytest.mark.parametrize("method", ["gmm", "student"])
@pytest.mark.parametrize("n", [1800, 90_000])
@pytest.mark.system
def test_noise_takes_a_uniform_background(method, n):
    rows = with_background(generate(3, 3, 4).rows(n, 0), 0.1, 0)
    model = dc.fit(rows, range(2, 6), method=method, noise=True)
    assert model.n_components == 3
    assert model.noise_weight_ == pytest.approx(0.1, abs=0.02)
    labels = model.predict(rows)
    assert (labels[n:] == -1).mean() > 0.8 > 0.02 > (labels[:n] == -1).mean()
    assert model.summary()["weight"].sum() == pytest.approx(1 - model.noise_weight_, abs=1e-4)
    assert model.predict([[1e6, 0, 0]]).item() == -1


def test_extreme_rows_are_noise_and_do_not_thin_it_out():
    rows = with_background(generate(2, 3, 4).rows(1800, 0), 0.1, 0)
    model = dc.fit(np.r_[rows, [[1e9, 0], [0, -1e7]]], 3, noise=True)
    assert model.noise_weight_ == pytest.approx(0.1, abs=0.02)


def test_noise_is_part_of_the_distribution():
    rows = with_background(np.random.default_rng(0).normal(size=(2000, 2)), 0.3, 0)
    model = dc.GaussianMixture(noise=True).fit(rows)
    drawn, labels = model.sample(20_000)
    assert (labels == -1).mean() == pytest.approx(model.noise_weight_, abs=0.01)
    first, shares = model.marginal(0), np.array([0.01, 0.5, 0.99])
    assert stats.kstest(drawn[:, 0], first.cdf).pvalue > 0.01
    assert_allclose(first.cdf(first.quantile(shares)), shares)
    assert_allclose(np.log(first.pdf(rows[:9, 0])), first.score_samples(rows[:9, :1]))
    with pytest.raises(dc.DaskclusterError, match="no noise"):
        model.to_sklearn()


def test_a_warm_start_goes_on_from_the_noise_and_the_tails():
    rows = with_background(student_rows(generate(2, 2, 4), np.array([8.0, 8.0]), 1000, 0), 0.3, 0)
    model = dc.StudentMixture(2, noise=True, warm_start=True).fit(rows)
    before = model.lower_bound_
    assert model.set_params(max_iter=0).fit(rows).lower_bound_ == pytest.approx(before)
