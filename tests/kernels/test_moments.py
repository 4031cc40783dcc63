from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from daskcluster.kernels.moments import Moments

ROWS = np.random.default_rng(0).normal(size=(60, 3))
WEIGHTS = np.random.default_rng(1).uniform(0.1, 5, 60)


def moments_of(rows, weights, diagonal=False):
    mean = np.average(rows, axis=0, weights=weights) if len(rows) else np.zeros(rows.shape[1])
    scatter = (weights * (rows - mean).T) @ (rows - mean)
    return Moments(
        weights.sum(keepdims=True), mean[None], (scatter.diagonal() if diagonal else scatter)[None]
    )


def assert_same(found, expected, tolerance=1e-11):
    for field in ("counts", "means", "scatter"):
        assert_allclose(getattr(found, field), getattr(expected, field), rtol=tolerance, atol=tolerance)


@given(st.lists(st.integers(0, 60), max_size=8).map(sorted), st.booleans())
def test_pieces_merge_into_the_whole_in_any_order(cuts, diagonal):
    pieces = [moments_of(ROWS[rows], WEIGHTS[rows], diagonal) for rows in np.split(np.arange(60), cuts)]
    whole = moments_of(ROWS, WEIGHTS, diagonal)
    assert_same(reduce(Moments.merge, pieces), whole)
    assert_same(reduce(Moments.merge, pieces[::-1]), whole)
    assert_same(Moments.join(pieces).pooled(), whole)


def test_merging_keeps_the_variance_at_a_large_offset():
    pieces = [moments_of(ROWS[start::6] + 1e9, WEIGHTS[start::6]) for start in range(6)]
    assert_allclose(
        reduce(Moments.merge, pieces).covariances, moments_of(ROWS, WEIGHTS).covariances, atol=1e-6
    )


@pytest.mark.parametrize("step", [1, -1])
def test_an_empty_group_changes_nothing_wherever_its_mean_lies(step):
    whole, empty = moments_of(ROWS, WEIGHTS), Moments(np.zeros(1), np.full((1, 3), 1e18), np.zeros((1, 3, 3)))
    merged = reduce(Moments.merge, [whole, empty][::step])
    assert_array_equal(merged.means, whole.means)
    assert_array_equal(merged.scatter, whole.scatter)


def test_negative_counts_take_rows_away():
    rest = moments_of(ROWS, WEIGHTS).merge(moments_of(ROWS[:20], WEIGHTS[:20]).times(-1))
    assert_same(rest, moments_of(ROWS[20:], WEIGHTS[20:]))
