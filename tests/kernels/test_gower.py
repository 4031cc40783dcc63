import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import squareform

from daskcluster.engine.loading import load
from daskcluster.engine.schema_learner import Features
from daskcluster.kernels.distances import Gower
from daskcluster.kernels.shortlists import Shortlists
from daskcluster.methods.metrics import compiled_metric, learn_distance
from tests.support.references import naive_gower
from tests.support.tables import ANIMALS

#: `daisy(x, metric="gower")` of R's cluster 2.1.4, with colour and tame as factors
DAISY = [
    *(0.578125, 0.125, 0.916666666667, 0.2625, 1, 0.6625),
    *(0.5, 0.34375, 0.5625, 0, 0.09375),
    *(0.375, 0.541666666667, 1, 0.416666666667),
    *(0.979166666667, np.nan, 0.145833333333),
    *(1, 0.7),
    0,
]


def test_distances_are_daisys_and_one_where_it_has_none():
    with load(ANIMALS, features=Features("keep", ["colour", "tame"])) as rows:
        metric = compiled_metric(learn_distance("gower", None, rows, None))
        values = rows.sample(7, np.random.default_rng(0)).values
    assert_allclose(squareform(metric.pairwise(values, values)), np.nan_to_num(DAISY, nan=1), atol=1e-11)


@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from([(0, 3), (4, 0), (1, 1), (5, 4)]),
    st.sampled_from([0, 0.1, 0.7]),
    st.sampled_from([np.float32, np.float64]),
)
def test_distances_follow_the_formula_wherever_a_row_falls(seed, widths, gap_share, dtype):
    generator, (d, c) = np.random.default_rng(seed), widths
    rows = np.hstack([generator.normal(1e3, 5, (300, d)), generator.integers(0, 5, (300, c))]).astype(dtype)
    rows[generator.random(rows.shape) < gap_share] = np.nan
    ranges = generator.choice([0, 2.5, 30], d)
    metric = Gower.of(ranges, (5,) * c)
    whole = metric.pairwise(rows, rows)
    assert_allclose(whole, naive_gower(rows, rows, ranges), rtol=1e-13)
    assert_array_equal(whole, whole.T)
    assert_array_equal(metric.pairwise(rows[7:], rows[:9]), whole[7:, :9])
    nearest = metric.nearest(rows, rows[:9])
    assert_array_equal(nearest, (whole[:, :9].argmin(axis=1), whole[:, :9].min(axis=1)))


@pytest.mark.parametrize("chunk", [1, 2, 6])
def test_ranges_cover_every_fitted_row_and_no_other(chunk):
    data = np.array([[1, np.nan], [np.nan, 7], [-2, np.nan], [99, 99], [0, 7], [3.5, np.nan]])
    weights = np.array([1, 1, 1e-9, 0, 1, 1])
    with load(da.from_array(data, (chunk, 2)), weights=weights, features=Features("keep")) as rows:
        assert learn_distance("gower", None, rows, None).ranges.tolist() == [5.5, 0]


def test_a_shortlist_holds_a_row_with_gaps_once():
    rows = np.array([[1, np.nan], [1, -np.nan], [np.nan, 1]])
    lists = Shortlists.of(rows, np.zeros(3), np.zeros(3, np.int64), (1, 3))
    assert_array_equal(lists.rows[np.isfinite(lists.keys)], rows[[0, 2]])
