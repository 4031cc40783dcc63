"""Where the data fits in the sample, the tree is SciPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc

LINKAGES = ["single", "complete", "average", "ward"]
ROWS = np.random.default_rng(0).normal(1, [1, 2, 3], (150, 3))
ROWS[100:120] = ROWS[:20]
DISTANCES = [
    ("euclidean", None, pdist),
    ("sqeuclidean", None, lambda rows: pdist(rows, "sqeuclidean")),
    ("manhattan", None, lambda rows: pdist(rows, "cityblock")),
    ("chebyshev", None, lambda rows: pdist(rows, "chebyshev")),
    ("minkowski", {"p": 3}, lambda rows: pdist(rows, "minkowski", p=3)),
    ("minkowski", {"a": 0.5, "b": 2}, lambda rows: pdist(rows, "minkowski", p=0.5) ** 0.25),
    ("canberra", None, lambda rows: pdist(rows, "canberra")),
    ("cosine", None, lambda rows: pdist(rows, "cosine").clip(0)),
    ("mahalanobis", None, lambda rows: pdist(rows, "mahalanobis")),
]
SEEDS = st.integers(0, 2**32 - 1)


def fit(rows, k, **arguments):
    return dc.fit(rows, k, method="linkage", **arguments)


@pytest.mark.parametrize(
    ("linkage", "metric", "params", "reference"),
    [(linkage, *distance) for linkage in LINKAGES[:3] for distance in DISTANCES] + [("ward", *DISTANCES[0])],
)
def test_heights_and_cuts(linkage, metric, params, reference):
    model = fit(ROWS, 5, linkage=linkage, metric=metric, metric_params=params)
    expected = hierarchy.linkage(reference(ROWS), linkage)
    assert hierarchy.is_valid_linkage(model.linkage_matrix_)
    assert_array_equal(model.sample_indices_, np.arange(len(ROWS)))
    assert_allclose(model.distances_, expected[:, 2], rtol=1e-9, atol=1e-14)
    assert adjusted_rand_score(model.labels_, hierarchy.fcluster(expected, 5, "maxclust")) == 1
    assert_array_equal(model.predict(ROWS), model.labels_)


@pytest.mark.parametrize("linkage", LINKAGES)
@given(SEEDS, st.integers(2, 80), st.integers(1, 3))
def test_ties_are_broken_alike(linkage, seed, n, d):
    rows = np.r_[np.eye(1, d) - 9, np.random.default_rng(seed).integers(0, 5, (n - 1, d))]
    assert_allclose(fit(rows, 1, linkage=linkage).linkage_matrix_, hierarchy.linkage(rows, linkage), 1e-12)


@pytest.mark.parametrize("linkage", LINKAGES)
@given(SEEDS, st.integers(3, 40))
def test_weights_are_copies(linkage, seed, n):
    generator = np.random.default_rng(seed)
    rows, copies = generator.normal(size=(n, 2)), generator.integers(1, 6, n)
    model = fit(rows, 3, linkage=linkage, weights=copies)
    expected = hierarchy.linkage(rows.repeat(copies, axis=0), linkage)
    assert_allclose(model.distances_, expected[1 - n :, 2], rtol=1e-9)
    assert adjusted_rand_score(model.labels_.repeat(copies), hierarchy.fcluster(expected, 3, "maxclust")) == 1


@pytest.mark.parametrize("linkage", LINKAGES)
def test_a_sampled_tree_is_that_of_the_sampled_rows(linkage):
    model = fit(ROWS, 4, linkage=linkage, sample_size=60, standardize=True)
    expected = hierarchy.linkage((ROWS / ROWS.std(axis=0))[model.sample_indices_], linkage)
    assert_allclose(model.linkage_matrix_, expected, rtol=1e-9)
    labels = model.labels_[model.sample_indices_]
    assert adjusted_rand_score(labels, hierarchy.fcluster(expected, 4, "maxclust")) == 1


@pytest.mark.parametrize("linkage", LINKAGES)
def test_a_threshold_cuts_as_in_scikit_learn(linkage):
    arguments = {"n_clusters": None, "linkage": linkage, "distance_threshold": 1.5}
    model = dc.AgglomerativeClustering(**arguments).fit(ROWS[:100])
    expected = cluster.AgglomerativeClustering(**arguments).fit(ROWS[:100])
    assert model.n_clusters is None
    assert model.n_clusters_ == expected.n_clusters_ > 2
    assert adjusted_rand_score(model.labels_, expected.labels_) == 1
    assert_array_equal(model.children_, np.sort(expected.children_, axis=1))
    assert_allclose(model.distances_, expected.distances_)
