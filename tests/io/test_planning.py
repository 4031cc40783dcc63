from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskcluster.io.planning import count_parts, plan_bounds
from daskcluster.io.source import MIN_PART_ROWS, PART_BYTES


@pytest.mark.parametrize(
    ("rows", "parallelism", "expected"),
    [(0, 4, 1), (100, 4, 1), (3 * MIN_PART_ROWS, 4, 3), (10**6, 4, 4), (5 * PART_BYTES // 8, 4, 8)],
)
def test_part_count(rows, parallelism, expected):
    assert count_parts(rows, 8, parallelism) == expected


def test_cuts_prefer_the_edges_of_groups():
    assert plan_bounds([48, 52], 2, 2) == [0, 48, 100]
    assert plan_bounds([1] * 100, 2, 2) == [0, 50, 100]
    assert plan_bounds([100], 10, 2) == [0, 50, 100]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 1000), max_size=20), st.integers(1, 30), st.integers(1, 5))
def test_parts_cover_the_rows_and_cut_no_group_too_often(groups, n_parts, max_slices):
    bounds = plan_bounds(groups, n_parts, max_slices)
    assert (bounds[0], bounds[-1]) == (0, sum(groups))
    assert 2 <= len(bounds) <= n_parts + 1
    assert bounds == [0, 0] or all(start < stop for start, stop in pairwise(bounds))
    for start, stop in pairwise([0, *accumulate(groups)]):
        assert sum(start < bound < stop for bound in bounds) < max_slices
