"""Neighbours and communities, against scikit-learn and the formula of modularity."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from daskcluster.methods.auto.communities import community_path, cut_shares, graph_among, nearest_neighbours
from tests.support.topics import topic_rows


def in_turn(function, calls):
    return [function(*call) for call in calls]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(2, 3000), st.integers(1, 20), st.integers(1, 30))
def test_neighbours_are_the_nearest(n, d, k):
    points, k = np.random.default_rng(n).standard_normal((n, d), np.float32), min(k, n - 1)
    places = nearest_neighbours(points, k, in_turn)
    expected = NearestNeighbors(n_neighbors=k).fit(points).kneighbors()[0]
    assert (places != np.arange(n)[:, None]).all()
    assert_allclose(((points[places] - points[:, None]) ** 2).sum(axis=2), expected**2, atol=1e-4)


def test_a_path_runs_from_slices_of_topics_to_the_topics():
    rows, topics = topic_rows(500, 5)
    graph = graph_among(nearest_neighbours(rows, 10, in_turn), 10)
    path = community_path(graph, [16, 4, 1])
    assert path[0].max() > 20
    assert adjusted_rand_score(topics, path[-1]) == 1
    dense = graph.toarray()
    assert_allclose(cut_shares(graph, path), [dense[p[:, None] != p].sum() / dense.sum() for p in path])
