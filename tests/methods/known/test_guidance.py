"""The guided E-step, and the samples of known rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from daskcluster.engine.loading import read
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.estimation.covariances import Dense
from daskcluster.estimation.gaussian import Gaussians
from daskcluster.estimation.hierarchy import Hierarchy
from daskcluster.estimation.mixture import Mixture
from daskcluster.io.options import ReadOptions
from daskcluster.methods.known.guidance import Guided
from daskcluster.methods.known.samples import KnownRows
from daskcluster.methods.known.succession import Holdings
from daskcluster.plan import build


@settings(max_examples=15)
@given(st.integers(0, 2**31), st.lists(st.integers(-1, 2), min_size=1, max_size=5))
def test_the_e_step_is_that_of_the_formula(seed, owners):
    generator, owners, k = np.random.default_rng(seed), np.array(owners), len(owners)
    means, shares = generator.normal(size=(k, 2)), generator.dirichlet(np.ones(k))
    values, weights = generator.normal(size=(30, 2)), generator.uniform(0.5, 2, 30)
    classes = generator.integers(-1, 3, 30)
    mixture = Mixture(shares, Gaussians(means, Dense.of(np.array([np.eye(2)] * k))))
    step = Guided(mixture, owners)(Sample(values, weights, np.arange(30), classes=classes))

    joint = np.log(shares) + np.column_stack([multivariate_normal(mean).logpdf(values) for mean in means])
    bound = (classes >= 0) & np.isin(classes, owners)
    joint[bound[:, None] & (owners != classes[:, None])] = -np.inf
    own = np.exp(joint - logsumexp(joint, axis=1, keepdims=True)) * weights[:, None]
    assert step.log_likelihood == pytest.approx(weights @ logsumexp(joint, axis=1))
    np.testing.assert_allclose(step.statistics.counts, own.sum(axis=0), atol=1e-9)
    sums = step.statistics.moments.means * step.statistics.counts[:, None]
    np.testing.assert_allclose(sums, own.T @ values, atol=1e-9)


def test_a_remote_row_counts_for_its_class_only_if_that_is_not_doubted():
    mixture = Mixture(np.full(2, 0.5), Gaussians(np.array([[0.0], [20]]), Dense.of(np.ones((2, 1, 1)))))
    rows = Sample(np.array([[0.0], [20]]), np.ones(2), np.arange(2), classes=np.array([0, 0]))
    guided = Guided(mixture, np.array([0, 1]))
    np.testing.assert_allclose(guided(rows).statistics.counts, [2, 0], atol=1e-9)
    np.testing.assert_allclose(replace(guided, doubted=np.array([0]))(rows).statistics.counts, [1, 1])


@pytest.mark.system
def test_a_rare_class_is_sampled_whole_and_the_weights_add_up_in_any_partitions():
    import dask.dataframe as dd

    generator, n = np.random.default_rng(0), 24_000
    frame = pd.DataFrame({"a": generator.random(n), "type": np.where(np.arange(n) % 2, 1.0, np.nan)})
    frame.loc[[10, 5000, 23_000], "type"], frame.loc[[11, 12], "a"] = 2, np.nan
    plan, found = build("gmm", 2, known="type"), []
    for data in (frame, dd.from_pandas(frame, 24)):
        with read(plan.open(data, ReadOptions()), Scheduler(), plan.features, None) as rows:
            found.append(KnownRows.of(rows))
    known = found[0].known
    assert len(known) < 5000
    assert sorted(known.row_numbers[known.classes == 1]) == [10, 5000, 23_000]
    np.testing.assert_allclose(np.bincount(known.classes, known.weights), [11_999, 3])
    assert found[0].unknown.total_weight == pytest.approx(11_996)
    np.testing.assert_array_equal(found[1].known.row_numbers, known.row_numbers)


def test_an_update_makes_each_class_one_cut_of_the_hierarchy():
    # The new components are of the first class, of a third, and of none but beside the second.
    holdings = Holdings(np.array([0, 1, -1]), np.arange(3), 3).extended(np.array([0, 2, -1]))
    merges = np.array([[1, 3, 1], [1, 5, 1], [2, 4, 1], [0, 1, 0], [0, 2, 0.0]])
    groups, merges, classes = holdings.regrouped(np.array([0, 1, 2, 1, 2, 1]), merges)
    assert classes[groups].tolist() == [0, 1, -1, 0, 2, 1]
    assert Hierarchy(merges, 4).cut(4).tolist() == [0, 1, 2, 0, 3, 1]
