"""Seeding and Lloyd's iteration, on cases that can be solved by hand."""

import numpy as np
import pytest

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.centroids import Centroids
from daskcluster.methods.kmeans.lloyd import descend
from daskcluster.methods.kmeans.seeding import kmeans_plus_plus, random_rows
from daskcluster.methods.loop import run_on


def column(values):
    return Sample(np.array(values, float)[:, None], np.ones(len(values)), np.arange(len(values)))


def test_lloyd_reports_the_inertia_of_the_centres_that_it_returns():
    result = run_on(column([0, 6, 100, 106]), descend(Centroids(np.array([[0.0], [6]]), np.ones(1)), 0, 10))
    assert result.converged
    assert result.centroids.centres.ravel() == pytest.approx([3, 103])
    assert result.inertias[-1] == pytest.approx(36)


@pytest.mark.parametrize("seeding", [kmeans_plus_plus, random_rows])
@pytest.mark.parametrize("k", [3, 4])
def test_seeds_are_distinct_rows_while_there_are_enough(seeding, k):
    centroids = seeding(column([1e9, 1e9 + 1, 0]), k, np.ones(1), np.random.default_rng(0))
    assert len(centroids) == k
    assert set(centroids.centres.ravel()) == {0, 1e9, 1e9 + 1}
