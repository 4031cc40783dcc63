import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn import metrics
from sklearn.cluster import KMeans

import daskcluster as dc
from tests.support.expectations import expect_warnings

ROWS = np.random.default_rng(0).normal(size=(2000, 5)) * [1, 2, 3, 1, 1]


@pytest.mark.parametrize(
    "weights", [None, np.random.default_rng(1).uniform(0.1, 3, 2000)], ids=["plain", "weighted"]
)
@pytest.mark.parametrize(
    "limits", [{"max_iter": 1}, {"max_iter": 7, "tol": 0}, {"tol": 1e-4}, {"tol": 1e-2}], ids=str
)
@pytest.mark.parametrize("start", [ROWS[:7], np.r_[ROWS[:6], [[99] * 5]]], ids=["rows", "one empty"])
def test_lloyd_matches_from_the_same_start(start, limits, weights):
    with expect_warnings("did not converge", when="max_iter" in limits):
        ours = dc.KMeans(7, init=start, n_init=1, **limits).fit(ROWS, sample_weight=weights)
    theirs = KMeans(7, init=start, n_init=1, **limits).fit(ROWS, sample_weight=weights)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-12)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("method", ["kmeans", "minibatch", "kmedoids", "linkage"])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_partitions_scores_match_their_definitions(method, standardize):
    rows = ROWS[:400]
    model = dc.fit(rows, 4, method=method, standardize=standardize)
    scale = rows.std(axis=0) if standardize else np.ones(5)
    scores, labels = model.sweep_.iloc[0], model.labels_
    for name in ("silhouette", "calinski_harabasz", "davies_bouldin"):
        assert scores[name] == pytest.approx(
            getattr(metrics, f"{name}_score")(rows / scale, labels), rel=1e-7
        )
    residuals = rows - np.array([rows[labels == k].mean(axis=0) for k in range(4)])[labels]
    deviation = scale * np.sqrt(((residuals / scale) ** 2).mean())
    likelihood = (
        norm.logpdf(residuals, scale=deviation).sum() + np.log(np.bincount(labels)[labels] / 400).sum()
    )
    assert scores["bic"] == pytest.approx(-2 * likelihood + (3 + 4 * 5 + 1) * np.log(400), rel=1e-10)


@pytest.mark.system
@pytest.mark.parametrize("method", ["kmeans", "minibatch", "kmedoids", "linkage"])
@pytest.mark.parametrize("criterion", ["bic", "silhouette", "calinski_harabasz", "davies_bouldin", "knee"])
def test_any_score_can_choose_k(method, criterion):
    rows = np.random.default_rng(0).normal(12 * np.eye(4).repeat(60, axis=0))
    model = dc.fit(rows, range(1, 8), method=method, criterion=criterion)
    assert model.n_clusters == 4
    assert model.sweep_["inertia"].is_monotonic_decreasing
