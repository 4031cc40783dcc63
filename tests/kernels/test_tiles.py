"""Transposing rows into a tile."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from daskcluster.kernels.compiling import kernel, reads, writes
from daskcluster.kernels.tiles import load_tile
from tests.support.layouts import LAYOUTS


@kernel(lambda _: (reads(1), writes(2)))
def load_all_but_the_first(block, origin, tile):
    load_tile(block, 1, len(block) - 1, tile, origin)


@given(st.integers(1, 80), st.integers(1, 13), st.sampled_from(list(LAYOUTS)), st.sampled_from(["f4", "f8"]))
def test_a_tile_holds_the_transposed_rows_and_nothing_else_changes(n, d, layout, dtype):
    generator = np.random.default_rng([n, d])
    block, origin = generator.normal(size=(n + 1, d)).astype(dtype), generator.normal(size=d)
    tile, expected = np.full((2, d + 4, n + 4), 7.0)
    load_all_but_the_first(LAYOUTS[layout](block), origin, tile)
    expected[:d, :n] = (block[1:] - origin).T
    assert_array_equal(tile, expected)
