"""A few extreme rows, and coarse scales, do not cost real clusters."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from tests.support.expectations import allow_warnings, expect_warnings
from tests.support.mixtures import with_outliers


def four_clusters(n, seed):
    labels = np.arange(n) % 4
    return np.random.default_rng(seed).normal(9 * np.eye(4)[labels]), labels


@pytest.mark.system
@pytest.mark.parametrize("family", ["full", "diag"])
@pytest.mark.parametrize(
    ("n", "seed"), [(400, 0), (400, 1), (20_000, 2), (20_000, 3), (150_000, 5), (150_000, 7)]
)
def test_one_spare_component_takes_all_the_outliers(n, seed, family):
    body, labels = four_clusters(n, seed)
    rows, n_outliers = with_outliers(body, seed)
    with allow_warnings("Degenerate"):
        found = dc.fit(rows, 5, covariance_type=family).predict(rows)
    assert adjusted_rand_score(np.r_[labels, [4] * n_outliers], found) == 1


def test_a_sweep_keeps_the_clusters_beside_scattered_outliers():
    body, labels = four_clusters(3000, 0)
    rows = np.r_[body, np.diag([1e3, -1e5, 1e7, 1e9])]
    with expect_warnings("Degenerate"):
        model = dc.fit(rows, range(1, 9))
    assert model.n_components == 5
    assert adjusted_rand_score(labels, model.predict(body)) == 1


@pytest.mark.parametrize("seed", [0, 5, 8, 9])
def test_groups_of_answers_from_1_to_5_are_found_about_as_well_as_by_k_means(seed):
    generator = np.random.default_rng(seed)
    centres = generator.uniform(1, 5, (4, 4)) if seed % 2 else generator.integers(1, 6, (4, 4))
    labels = generator.integers(4, size=20_000)
    rows = generator.normal(centres[labels], 0.5 + 0.1 * (seed % 2)).round().clip(1, 5)
    peer = adjusted_rand_score(labels, KMeans(4, n_init=3, random_state=0).fit_predict(rows))
    assert adjusted_rand_score(labels, dc.fit(rows, 4).predict(rows)) > peer - 0.03
