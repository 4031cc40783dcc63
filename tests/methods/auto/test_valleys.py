"""Valleys between groups of rows, and joining the groups that have none."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from daskcluster.methods.auto.ensemble import squared_distances
from daskcluster.methods.auto.valleys import Borders, discriminant, valley_between
from tests.support import clouds


def borders(points, labels):
    return Borders.of(points, squared_distances(points), labels)


def test_the_valley_of_two_gaussians_has_the_place_and_depth_of_the_formula():
    generator = np.random.default_rng(0)
    valley = valley_between(generator.normal(size=200_000) + 4 * generator.integers(2, size=200_000), 0, 4)
    # The middle kernel, of an eighth of the distance, adds 0.25 to the variance.
    assert valley.place == 2
    assert valley.level == pytest.approx(2 * np.exp(-2 / 1.25) / (1 + np.exp(-8 / 1.25)), abs=0.02)


def test_a_flat_density_seldom_shows_a_sure_valley():
    generator = np.random.default_rng(0)
    found = [valley_between(generator.uniform(-1, 2, 900), 0, 1).significance for _ in range(300)]
    assert np.mean(np.greater(found, 3)) < 0.03


def test_each_row_is_left_out_of_its_own_discriminant():
    points, first = np.random.default_rng(0).normal(size=(60, 20)), np.arange(60) < 25

    def means_and_scatter(rows, own):
        means = np.array([rows[~own].mean(axis=0), rows[own].mean(axis=0)])
        return means, (rows - means[own * 1]).T @ (rows - means[own * 1])

    means, whole = means_and_scatter(points, first)
    expected = []
    for i, row in enumerate(points - means.mean(axis=0)):
        (theirs, ours), scatter = means_and_scatter(np.delete(points, i, 0), np.delete(first, i))
        expected.append(row @ np.linalg.solve(scatter + np.diag(whole.diagonal()) / 3, ours - theirs))
    assert_allclose(discriminant(points, first), expected, rtol=1e-4)


def test_the_discriminant_is_fishers_where_rows_are_plenty():
    points, labels = clouds.round_clusters(3000, 2, 3, 4, 0)
    points = points @ np.random.default_rng(0).normal(size=(3, 3))
    exact = points @ np.linalg.lstsq(np.c_[points, np.ones(3000)], labels == 0)[0][:3]
    assert_allclose(np.corrcoef(discriminant(points, labels == 0), exact)[0, 1], 1, atol=0.01)


def test_slices_are_joined_and_clusters_are_not():
    points, labels = clouds.round_clusters(2000, 3, 2, 9, 0)
    sliced = 2 * labels + (points[:, 0] > np.array([points[labels == k, 0].mean() for k in range(3)])[labels])
    found = borders(points, sliced)
    assert adjusted_rand_score(labels, found.joined(found.unsure(3))) == 1


def test_the_pieces_of_curved_clusters_are_joined_along_the_curve():
    points, labels = clouds.winding(2000, 0)
    pieces = labels * 4
    for k in range(2):
        pieces[labels == k] += KMeans(4, random_state=0).fit_predict(points[labels == k])
    found = borders(points, pieces)
    assert adjusted_rand_score(labels, found.joined(found.unsure(3))) == 1


def test_no_slice_of_a_cloud_in_many_columns_is_an_island():
    points = np.random.default_rng(0).normal(size=(2000, 50))
    found = borders(points, KMeans(45, n_init=1, random_state=0).fit_predict(points))
    assert not found.joined(found.unsure(3)).any()
