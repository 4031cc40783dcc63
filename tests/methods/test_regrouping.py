"""The sums from which K-means regroups its earlier rows."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.cluster.hierarchy import cut_tree, ward
from sklearn.metrics import adjusted_rand_score

from daskcluster.estimation.centroids import Centroids
from daskcluster.methods.kmeans.cluster_sums import DenseSums
from daskcluster.methods.kmeans.regrouping import Wings, ward_joins


def sums_of(rows, centres):
    centroids = Centroids(centres, np.ones(rows.shape[1]))
    return DenseSums.empty(centroids).plus(centroids.summarize(rows, None))


@settings(max_examples=20)
@given(st.integers(0, 1000), st.integers(1, 12))
def test_joins_are_those_of_scipys_ward_tree(seed, k):
    rows = np.random.default_rng(seed).normal(size=(14, 3))
    *_, groups = ward_joins(sums_of(rows, rows), k)
    assert adjusted_rand_score(groups, cut_tree(ward(rows), k).ravel()) == 1


def test_a_wing_splits_off_with_the_inertia_of_its_rows():
    rows = np.random.default_rng(0).normal(np.repeat([[0, 0], [6, 2]], [70, 30], axis=0))
    whole, wing = sums_of(rows, rows[:1]), Wings(np.array([30.0]), rows[70:].mean(axis=0)[None])
    parts = wing.split(whole)
    assert_allclose(parts.centroids.centres, [rows[:70].mean(axis=0), rows[70:].mean(axis=0)])
    assert_allclose(parts.errors.sum(), 70 * rows[:70].var(axis=0).sum() + 30 * rows[70:].var(axis=0).sum())
    assert_allclose(wing.gains(whole), whole.errors - parts.errors.sum())
    assert_allclose(parts.regrouped(np.zeros(2, int), whole.centroids).errors, whole.errors)
