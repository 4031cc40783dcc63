"""The K-means kernel against exact differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from daskcluster.estimation.centroids import Centroids
from daskcluster.kernels.centroid_kernel import TILE_ROWS
from tests.support.layouts import LAYOUTS

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def case(n, d, k, dtype=np.float64, seed=0, offset=0.0, unit=1.0):
    generator = np.random.default_rng(seed)
    centroids = Centroids(generator.normal(offset, unit, (k, d)), generator.uniform(0.5, 2, d))
    return centroids, generator.normal(offset, unit, (n, d)).astype(dtype), generator.uniform(0.1, 3, n)


def squared_distances(centroids, block):
    return np.nansum(((block[:, None] - centroids.centres) / centroids.scale) ** 2, axis=2)


def assert_follows_formula(centroids, block, weights):
    table = squared_distances(centroids, block)
    labels, nearest = table.argmin(axis=1), table.min(axis=1)
    found_labels, found_nearest = centroids.classify(block)
    assert_array_equal(found_labels, labels)
    assert_allclose(found_nearest, nearest, rtol=1e-13)

    partition = centroids.summarize(block, weights)
    copies = np.ones(len(block)) if weights is None else weights
    assert_allclose(partition.moments.counts, np.bincount(labels, copies, len(centroids)), rtol=1e-13)
    assert_allclose(partition.errors, np.bincount(labels, copies * nearest, len(centroids)), rtol=1e-12)
    for k in np.unique(labels):
        own, offsets = copies[labels == k], block[labels == k] - centroids.centres[k]
        shift, size = own @ offsets / own.sum(), np.abs(offsets).max()
        assert_allclose(partition.moments.means[k], centroids.centres[k] + shift, 1e-15, 1e-12 * size)
        # Squares are summed about the centre, so their rounding error is relative to that sum.
        error = np.abs(partition.moments.scatter[k] - own @ (offsets - shift) ** 2)
        assert (error <= 1e-13 * (own @ offsets**2)).all()


@both_dtypes
@pytest.mark.parametrize(("d", "k"), [(1, 1), (2, 3), (3, 4), (4, 5), (5, 8), (7, 9), (33, 17)])
def test_any_number_of_columns_and_centres(d, k, dtype):
    assert_follows_formula(*case(300, d, k, dtype))


@pytest.mark.parametrize("n", [1, 9, 33, TILE_ROWS - 1, TILE_ROWS, TILE_ROWS + 1, 2 * TILE_ROWS + 3])
def test_rows_around_the_edges_of_vectors_and_tiles(n):
    centroids, block, _ = case(n, 3, 5)
    assert_follows_formula(centroids, block, None)


@both_dtypes
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(layout, dtype):
    centroids, block, weights = case(300, 5, 6, dtype)
    assert_follows_formula(centroids, LAYOUTS[layout](block), LAYOUTS["read-only"](weights))


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e5), (np.float64, -1e12)])
def test_an_offset_costs_no_precision(dtype, offset):
    assert_follows_formula(*case(600, 3, 6, dtype, offset=offset))


@pytest.mark.parametrize("unit", [1e-30, 1e-22, 1e19, 1e30])
def test_float32_values_whose_squares_leave_its_range(unit):
    assert_follows_formula(*case(2000, 3, 6, np.float32, unit=unit))


@given(st.integers(1, 600), st.integers(1, 10), st.integers(1, 12), st.booleans(), st.integers(0, 99))
def test_any_shape(n, d, k, single, seed):
    assert_follows_formula(*case(n, d, k, np.float32 if single else np.float64, seed))


@pytest.mark.parametrize(("dtype", "distance"), [(np.float32, 1e3), (np.float64, 1e8)])
@pytest.mark.parametrize("d", [1, 3, 40])
def test_near_ties_far_from_the_other_centres(d, dtype, distance):
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(7, d))
    centres[:2] += distance
    block = generator.normal(centres[:2].mean(axis=0), 1e-3, (2000, d)).astype(dtype)
    centroids = Centroids(centres, np.ones(d))
    assert set(squared_distances(centroids, block).argmin(axis=1)) == {0, 1}
    assert_follows_formula(centroids, block, None)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-60), (0, 1e60)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_large_float64_block_with_ties_too_close_for_float32(layout, offset, unit):
    centroids, block, weights = case(8001, 21, 64, offset=offset, unit=unit)
    middles = (centroids.centres[:32] + centroids.centres[32:]) / 2
    block[:3200] = middles.repeat(100, axis=0) + (block[:3200] - offset) * 1e-6
    assert_follows_formula(centroids, LAYOUTS[layout](block), weights)


def test_float32_does_not_rank_close_centres_that_lie_far_from_the_others():
    centroids, block, weights = case(8000, 21, 64)
    centroids.centres[:20] += 1e4
    block[:3000] += 1e4
    table = np.sort(squared_distances(centroids, block), axis=1)
    # The sums of margins show the precision of the ranking.
    utility = centroids.summarize(block, weights).utilities.sum()
    assert utility == pytest.approx(weights @ (table[:, 1] - table[:, 0]), rel=1e-7)


@both_dtypes
def test_an_exact_tie_goes_to_the_first_centre(dtype):
    centroids = Centroids(np.array([[2.0], [0], [4], [9], [0], [2]]), np.ones(1))
    assert centroids.classify(np.array([[1], [3], [0], [2]], dtype))[0].tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("rate", [0, 0.3])
def test_utility_is_the_rise_in_inertia_without_the_centre(rate):
    centroids, block, weights = case(300, 3, 5)
    block[np.random.default_rng(1).random(block.shape) < rate] = np.nan
    table = squared_distances(centroids, block)
    rises = [weights @ (np.delete(table, k, axis=1).min(axis=1) - table.min(axis=1)) for k in range(5)]
    assert_allclose(centroids.summarize(block, weights).utilities, rises, rtol=1e-10)


@given(
    st.integers(2, 600),
    st.integers(1, 10),
    st.integers(1, 12),
    st.sampled_from([(np.float32, 0), (np.float32, 1e4), (np.float64, 0), (np.float64, 1e9)]),
    st.sampled_from(list(LAYOUTS)),
    st.integers(0, 99),
)
def test_gaps_add_nothing_and_complete_blocks_merge_with_incomplete_ones(n, d, k, kind, layout, seed):
    centroids, block, weights = case(n, d, k, kind[0], seed, offset=kind[1])
    block[n // 2 :][np.random.default_rng(seed).random((n - n // 2, d)) < 0.4] = np.nan
    block[-1, 0] = np.nan
    block, table = LAYOUTS[layout](block), squared_distances(centroids, block)
    labels, nearest = centroids.classify(block)
    assert_array_equal(labels, table.argmin(axis=1))
    assert_allclose(nearest, table.min(axis=1), rtol=1e-13)
    assert_allclose(centroids.distances(block) ** 2, table, rtol=1e-13)

    members, offsets = (labels == np.arange(k)[:, None]) * weights, block - centroids.centres[labels]
    counts = members @ ~np.isnan(block)
    shifts = members @ np.nan_to_num(offsets) / np.where(counts > 0, counts, 1)
    first, second = (centroids.summarize(block[s], weights[s]) for s in (slice(n // 2), slice(n // 2, n)))
    for found in (centroids.summarize(block, weights), first.merge(second), second.merge(first)):
        assert_allclose(found.sizes, members.sum(axis=1))
        assert_allclose(found.observed, counts)
        assert_allclose(found.errors, members @ nearest)
        assert_allclose(found.moments.means, centroids.centres + shifts, 1e-15, 1e-12)
        scatter = members @ np.nan_to_num(offsets - shifts[labels]) ** 2
        assert_allclose(found.moments.scatter, scatter, 1e-5, 1e-5)
