"""The arithmetic of partitions and graphs, against scikit-learn, SciPy and naive formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy.cluster.hierarchy import linkage
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from daskcluster.methods.auto.ensemble import Ensemble, rand_indices, squared_distances, ward_tree
from daskcluster.methods.auto.views import cut_ratio, leading_eigenvectors, louvain, neighbour_graph, spectral
from tests.support import clouds


@given(arrays(np.int16, st.tuples(st.integers(1, 4), st.integers(2, 30)), elements=st.integers(0, 5)))
def test_rand_indices_are_scikit_learns(labels):
    expected = [[adjusted_rand_score(first, second) for second in labels] for first in labels]
    assert_allclose(rand_indices(labels, labels), expected, atol=1e-12)


def test_wards_tree_is_scipys():
    points = np.random.default_rng(0).normal(size=(60, 3))
    found = ward_tree(squared_distances(points))
    assert_allclose(found, linkage(points, "ward"), rtol=1e-5)


def test_the_graph_weighs_neighbours_by_their_jaccard_index():
    points = np.random.default_rng(0).normal(size=(200, 8))
    near = list(map(set, NearestNeighbors(n_neighbors=16).fit(points).kneighbors(points)[1]))
    expected = [
        [(i != j and (j in a or i in b)) * len(a & b) / len(a | b) for j, b in enumerate(near)]
        for i, a in enumerate(near)
    ]
    assert_allclose(neighbour_graph(points, 15).toarray(), expected)


def test_the_eigenvectors_span_those_of_a_dense_solver():
    graph = neighbour_graph(clouds.round_clusters(400, 5, 6, 9, 0)[0], 15)
    dense = graph.toarray() + 0.02 * graph.sum() / 400**2
    exact = np.linalg.eigh(dense / np.sqrt(np.outer(dense.sum(axis=0), dense.sum(axis=0))))[1][:, -5:]
    assert np.linalg.svd(exact.T @ leading_eigenvectors(graph, 5))[1].min() > 0.999


def test_both_cuts_of_a_graph_find_separate_clusters():
    points, labels = clouds.round_clusters(600, 6, 8, 9, 0)
    graph = neighbour_graph(points, 15)
    assert adjusted_rand_score(labels, louvain(graph, 0.5)) == 1
    assert adjusted_rand_score(labels, spectral(graph, [6])[0]) == 1


@pytest.mark.parametrize("resolution", [0.5, 2, 6])
def test_no_single_move_raises_louvains_modularity(resolution):
    graph = neighbour_graph(np.random.default_rng(1).normal(size=(150, 6)), 10)
    labels, dense = louvain(graph, resolution), graph.toarray()
    surplus = dense - resolution * np.outer(dense.sum(axis=0), dense.sum(axis=0)) / dense.sum()
    np.fill_diagonal(surplus, 0)
    members = np.eye(labels.max() + 1)[labels]
    gains = surplus @ members
    assert (
        np.where(dense @ members > 0, gains, -np.inf).max(axis=1) <= gains[range(150), labels] + 1e-6
    ).all()


def test_the_cut_ratio_tells_one_cloud_from_clusters():
    cloud = np.random.default_rng(0).uniform(size=(800, 8))
    assert cut_ratio(cloud, 15) > 0.7
    assert cut_ratio(clouds.round_clusters(800, 3, 8, 6, 0)[0], 15) < 0.2


@pytest.fixture
def views():
    return list(np.random.default_rng(0).integers(3, size=(3, 2, 40), dtype=np.int16))


def test_agreement_is_the_mean_best_match_in_the_other_views(views):
    expected = [
        np.mean([max(adjusted_rand_score(own, p) for p in other) for other in views if other is not view])
        for view in views
        for own in view
    ]
    assert_allclose(Ensemble(views).agreements, expected)


def test_disagreement_is_the_share_of_partitions_that_part_two_rows():
    first, second = np.array([[0, 0, 1, 1, 2, 2], [0, 0, 0, 0, 1, 1]], np.int16)
    expected = ((first[:, None] != first) * 1.0 + (second[:, None] != second)) / 2
    assert_allclose(Ensemble([np.array([first, second])] * 2).disagreements, expected)


def test_the_vote_mends_a_row_that_only_one_view_misplaces():
    right = np.repeat(np.arange(3, dtype=np.int16), 10)
    wrong = np.r_[2, right[1:]].astype(np.int16)
    assert Ensemble([wrong[None], right[None], 2 - right[None]]).voted(wrong).tolist() == right.tolist()
