import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from daskcluster.kernels.column_statistics import column_moments


@given(
    st.integers(1, 700),
    st.integers(1, 9),
    st.sampled_from("CF"),
    st.sampled_from(["f4", "f8"]),
    st.booleans(),
)
def test_the_moments_are_numpys_at_a_large_offset(n, d, order, dtype, weighted):
    generator = np.random.default_rng([n, d])
    rows = np.array(generator.normal(1e5, 1, (n, d)), dtype, order=order)
    weights = generator.uniform(0.1, 5, n) if weighted else np.ones(n)
    found = column_moments(rows, weights if weighted else None)
    mean = np.average(rows.astype(float), 0, weights)
    assert_allclose(found.counts, [weights.sum()])
    assert_allclose(found.means[0], mean, rtol=1e-14)
    assert_allclose(found.scatter[0], weights @ (rows - mean) ** 2, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("position", [0, 255, 256, 300])
def test_a_value_that_is_not_finite_shows_even_at_no_weight(fault, position):
    rows, weights = np.ones((301, 2)), np.ones(301)
    rows[position, 1], weights[position] = fault, 0
    assert np.isfinite(column_moments(rows, weights).scatter).tolist() == [[True, False]]
