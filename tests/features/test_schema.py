"""Encoding, against a row-by-row reference."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from daskcluster.features.chunk import encode_for_fit
from daskcluster.io.source import Batch
from daskcluster.model.schema import Schema


@given(st.lists(st.booleans(), min_size=1, max_size=30), st.data())
def test_any_run_of_input_rows_is_found_again_among_the_usable_ones(gaps, data):
    values = np.where(gaps, np.nan, np.arange(len(gaps)))[:, None]
    start = data.draw(st.integers(0, len(gaps)))
    stop = data.draw(st.integers(start, len(gaps)))
    chunk, statistics = encode_for_fit(Schema(("a",), named=True), Batch(values, None, "the input"), None)
    some, kept = chunk.between(start, stop), [row for row in range(start, stop) if not gaps[row]]
    assert statistics.n_dropped == sum(gaps)
    assert_array_equal(some.values.ravel(), kept)
    assert_array_equal(start + some.row_numbers(np.arange(len(kept))), kept)
