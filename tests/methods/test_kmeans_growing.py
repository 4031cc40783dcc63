"""K-means with many centres or wide rows."""

from functools import cache

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

import daskcluster as dc
from daskcluster.kernels import neighbour_kernel
from daskcluster.methods.kmeans.growing import Growth
from tests.support.expectations import expect_warnings


@cache
def separate(k=300, d=24, n=15_000):
    """Rows of clusters whose sizes differ, and the inertia of the true partition."""
    generator = np.random.default_rng(k)
    shares = generator.uniform(1, 5, k)
    groups = generator.choice(k, n, p=shares / shares.sum())
    rows = generator.normal(generator.normal(0, 4, (k, d))[groups])
    return rows, sum(((own := rows[groups == j]) - own.mean(axis=0)).var() * own.size for j in set(groups))


@cache
def cloud():
    return (np.random.default_rng(0).normal(size=(9000, 200)) / np.arange(1, 201) ** 0.5).astype(np.float32)


def test_transfers_leave_the_means_of_the_new_labels_and_gain_what_they_say():
    generator = np.random.default_rng(0)
    points, weights = generator.normal(size=(200, 5)).astype(np.float32), generator.uniform(0.5, 3, 200)
    labels = generator.integers(4, size=200)

    def state():
        means = np.array([np.average(points[labels == j], 0, weights[labels == j]) for j in range(4)])
        return means, weights @ ((points - means[labels]) ** 2).sum(axis=1)

    (centres, before), sizes = state(), np.bincount(labels, weights)
    moves, centres = np.c_[np.arange(200), (labels + 1) % 4], centres.astype(np.float32)
    gain = neighbour_kernel.transfer(moves, (points, weights), centres, sizes, labels)
    assert_allclose(centres, state()[0], atol=1e-5)
    assert gain == pytest.approx(before - state()[1], rel=1e-4)
    assert gain > 0.05 * before


@pytest.mark.parametrize("method", ["kmeans", "minibatch"])
def test_every_one_of_many_clusters_is_found_and_the_figures_are_exact(method):
    rows, optimum = separate()
    model = dc.fit(rows, 300, method=method)
    squares = cdist(rows, model.cluster_centers_, "sqeuclidean")
    assert_array_equal(model.labels_, squares.argmin(axis=1))
    assert_allclose(model.inertia_, squares.min(axis=1).sum())
    assert model.inertia_ < 1.003 * optimum


def test_offsets_units_and_far_rows_do_no_harm():
    rows, optimum = separate()
    moved = np.r_[rows, np.full((1, 24), 1e4)] * 1e-25 + 1e-16
    assert dc.fit(moved, 301, method="kmeans").inertia_ < 1.003 * optimum * 1e-50


def test_more_effort_gives_less_inertia_and_the_default_beats_scikit_learn():
    inertias = [dc.KMeans(200, effort=effort).fit(cloud()).inertia_ for effort in (0.1, 1)]
    assert inertias[1] < min(inertias[0], KMeans(200, n_init=1, random_state=0).fit(cloud()).inertia_)
    with pytest.raises(dc.DaskclusterError, match=r"effort.*0\.1 to 10"):
        dc.KMeans(2, effort=0).fit(cloud())


def test_steps_with_momentum_keep_the_means_and_the_inertia_exact():
    points, weights = cloud()[:3000], np.random.default_rng(0).uniform(0.5, 1.5, 3000)
    growth = Growth(points, weights, 1.0, map, np.random.default_rng(0))
    growth.grow(12)
    growth.settle(100, float(weights @ (points**2).sum(axis=1)))
    assert growth.sizes.sum() == pytest.approx(weights.sum())
    assert_allclose(growth.sizes @ growth.centres, weights @ points, atol=0.01)
    explained = growth.sizes @ (growth.centres.astype(float) ** 2).sum(axis=1)
    assert growth.inertia == pytest.approx(weights @ (points**2).sum(axis=1) - explained, rel=1e-5)


@pytest.mark.system
def test_mini_batches_beat_lloyd_on_heavy_tailed_topics():
    generator, odds = np.random.default_rng(0), np.arange(1, 201) ** -0.8
    topics = generator.normal(size=(200, 256))[generator.choice(200, 30_000, p=odds / odds.sum())]
    rows = normalize(generator.normal(topics, 1.2) * np.arange(1, 257) ** -0.7).astype(np.float32)
    peer = KMeans(200, init="random", n_init=1, max_iter=25, random_state=0).fit(rows)
    assert dc.MiniBatchKMeans(200).fit(rows).inertia_ < peer.inertia_


def test_threads_and_chunks_do_not_change_the_model():
    models = []
    for n_threads, chunk in ((1, 9000), (3, 2500)):
        with dask.config.set(num_workers=n_threads):
            models.append(dc.fit(da.from_array(cloud(), (chunk, 200)), 200, method="kmeans", metric="cosine"))
    assert_allclose(*(model.cluster_centers_ for model in models), atol=1e-6)


def test_weights_count_as_copies():
    weights = np.where(cloud()[:, 0] > 1, 30, 1)
    model = dc.fit(cloud(), 200, method="kmeans", weights=weights)
    peer = KMeans(200, n_init=1, random_state=0).fit(cloud(), sample_weight=weights)
    assert model.inertia_ < peer.inertia_


def test_a_refit_keeps_its_clusters_and_a_sweep_spans_both_searches():
    rows = separate()[0]
    with expect_warnings("The best K"):
        sweep = dc.fit(rows, [2, 300], method="kmeans")
    assert set(dc.fit(rows + 0.05, 300, method="kmeans", previous=sweep).drift_["status"]) == {"kept"}


def test_fewer_distinct_rows_than_centres_are_each_a_cluster():
    with pytest.warns(dc.DaskclusterWarning, match="Only 50 of 200 clusters"):
        assert dc.KMeans(200).fit(np.resize(cloud()[:50], (9000, 200))).inertia_ == 0


def test_a_handful_of_far_rows_among_many_get_a_centre():
    generator = np.random.default_rng(0)
    centres = generator.normal(0, 5, (110, 16))
    rows = generator.normal(centres[generator.integers(110, size=200_000)])
    rows[:4] += 60
    rows[1:4] = generator.normal(rows[0], size=(3, 16))
    labels = dc.KMeans(111).fit(rows).labels_
    assert list(np.flatnonzero(labels == labels[0])) == [0, 1, 2, 3]


@pytest.mark.system
def test_the_searches_of_a_sweep_give_the_same_centres_on_workers(client):
    rows = np.random.default_rng(0).normal(size=(20_000, 48)).astype(np.float32)
    fits = []
    for scheduler in (client, "threads"):
        # With one thread here, the two workers take the searches.
        with (
            dask.config.set(scheduler=scheduler, num_workers=1),
            pytest.warns(dc.DaskclusterWarning, match="edge"),
        ):
            fits.append(dc.fit(rows, [200, 210], method="minibatch", criterion="inertia", effort=0.3))
    np.testing.assert_allclose(fits[0].cluster_centers_, fits[1].cluster_centers_, atol=1e-5)
