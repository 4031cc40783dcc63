"""The search's moves and the surrogate step, each from a mixture whose fault is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.mixture import GaussianMixture

from daskcluster.methods.mixture import moves
from daskcluster.methods.mixture.em import Estimate, surrogate_step
from tests.support.families import FAMILIES
from tests.support.mixture_problems import blobs, partitioned, problem_of
from tests.support.mixtures import generate

every_family = pytest.mark.parametrize("name", FAMILIES)


def places_of(statistics):
    return sorted(statistics.moments.means[:, :2].tolist(), key=lambda place: np.round(place, -1).tolist())


@every_family
def test_the_best_split_is_of_the_component_that_covers_two_clusters(name):
    rows, labels = blobs([[0, 0], [0, 10], [50, 0]], [300, 200, 400])
    problem = problem_of(rows, name)
    found = moves.splits(problem, partitioned(problem, labels // 2), np.random.default_rng(0))
    best = max(found, key=lambda move: move.gain)
    assert_allclose(places_of(best.statistics), [[0, 0], [0, 10], [50, 0]], atol=0.2)
    assert_allclose(sorted(best.statistics.counts), [200, 300, 400], atol=1)


def test_a_diagonal_split_of_wide_rows_finds_groups_that_differ_a_little_in_many_columns():
    labels = np.arange(120) % 3 == 0
    problem = problem_of(np.random.default_rng(0).normal(size=(120, 3000)) + 0.5 * labels[:, None], "diag")
    [move] = moves.splits(problem, partitioned(problem, np.zeros(120, int)), np.random.default_rng(0))
    assert_allclose(sorted(move.statistics.counts), [40, 80], atol=1e-6)


@every_family
def test_a_birth_takes_the_small_cluster_that_no_component_explains(name):
    rows, labels = blobs([[0, 0], [30, 0], [10, 20]], [900, 900, 12])
    problem = problem_of(rows, name)
    start = partitioned(problem_of(rows[:1800], name), labels[:1800]).mixture
    born = max(moves.births(problem, start, np.random.default_rng(0)), key=lambda move: move.gain).statistics
    assert_allclose(born.moments.means[-1], rows[1800:].mean(axis=0), atol=1e-6)
    assert born.counts[-1] == pytest.approx(12)


@every_family
def test_the_first_merge_joins_the_halves_of_one_cluster_exactly(name):
    rows, labels = blobs([[0, 0], [0, 20], [20, 0]], [600, 100, 300])
    problem = problem_of(rows, name)
    halved = partitioned(problem, np.where((labels == 0) & (rows[:, 2] > 0), 3, labels))
    removed, merged, *_ = moves.merges(problem.family, halved, 3)
    assert_allclose(merged.moments.means[-1], rows[:600].mean(axis=0), atol=1e-9)
    assert_allclose(merged.counts, [100, 300, 600])
    assert removed.counts.sum() == pytest.approx(900)


@pytest.fixture(scope="module")
def overlapping():
    """All rows, an estimate of them some way from the optimum, and scikit-learn's EM from there."""
    truth = generate(2, 3, seed=0)
    problem = problem_of(truth.rows(40_000, 0))
    anchor = problem.improve(problem_of(problem.sample.values[:600]).evaluate(truth.mixture()), 0)
    anchor = problem.evaluate(problem.family.m_step(anchor.statistics))
    mixture = anchor.mixture
    start = {"weights_init": mixture.weights, "means_init": mixture.components.means}
    peer = GaussianMixture(3, precisions_init=mixture.components.covariances.precisions, reg_covar=0, **start)
    return problem, Estimate.first(mixture, anchor.e_step), peer


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_fully_damped_surrogate_step_is_one_plain_em_step(overlapping):
    problem, anchor, peer = overlapping
    mixture, gain = surrogate_step(anchor, problem.sample, problem.family, 1.0, 1e-3, 100)
    assert_allclose(mixture.components.means, peer.set_params(max_iter=1).fit(problem.sample.values).means_)
    assert 0 < gain <= problem.expect(mixture).log_likelihood - anchor.log_likelihood


def test_a_surrogate_step_on_a_tenth_of_the_rows_nearly_reaches_the_optimum_and_predicts_its_gain(
    overlapping,
):
    problem, anchor, peer = overlapping
    rows, tenth = problem.sample.values, problem.sample.take(np.arange(0, 40_000, 10))
    optimum = (
        peer.set_params(max_iter=2000, tol=1e-8).fit(rows).score(rows) * len(rows) - anchor.log_likelihood
    )
    plain = problem.expect(problem.family.m_step(anchor.statistics)).log_likelihood - anchor.log_likelihood
    mixture, predicted = surrogate_step(anchor, tenth, problem.family, 0.02, 1e-3, 100)
    achieved = problem.expect(mixture).log_likelihood - anchor.log_likelihood
    assert optimum - achieved < (optimum - plain) / 10
    assert predicted == pytest.approx(achieved, rel=0.1)
