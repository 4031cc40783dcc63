import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE, trustworthiness

from daskcluster.describe.neighbour_map import neighbour_map

DIGITS = load_digits().data[:400]


@pytest.mark.system
def test_it_keeps_neighbours_as_well_as_t_sne_and_better_than_principal_axes():
    ours, theirs, linear = (
        trustworthiness(DIGITS, places, n_neighbors=10)
        for places in (
            neighbour_map(DIGITS),
            TSNE(random_state=0, max_iter=400).fit_transform(DIGITS),
            PCA(2).fit_transform(DIGITS),
        )
    )
    assert ours > theirs - 0.01
    assert ours > linear + 0.1


def test_the_same_rows_give_the_same_map():
    assert_array_equal(neighbour_map(DIGITS[:100]), neighbour_map(DIGITS[:100].copy()))


@pytest.mark.parametrize("change", [lambda rows: 1e30 * rows, lambda rows: rows + 1e9, sparse.csr_array])
def test_units_offsets_and_sparse_storage_do_not_matter(change):
    assert trustworthiness(DIGITS[:150], neighbour_map(change(DIGITS[:150])), n_neighbors=5) > 0.97


def test_sparse_rows_of_a_million_columns_are_never_made_dense():
    groups = np.arange(1000) % 4
    columns = 250_000 * groups[:, None] + np.random.default_rng(0).integers(30, size=(1000, 10))
    rows = sparse.csr_array((np.ones(10_000), columns.ravel(), 10 * np.arange(1001)), (1000, 10**6))
    places = neighbour_map(rows)
    centres = np.array([places[groups == group].mean(axis=0) for group in range(4)])
    assert_array_equal(np.linalg.norm(places[:, None] - centres, axis=2).argmin(axis=1), groups)


@pytest.mark.parametrize("rows", [DIGITS[:1], DIGITS[:2], DIGITS[:12], np.ones((50, 9)), DIGITS[[0, 1] * 60]])
def test_few_or_repeated_rows_get_finite_places_that_part_unlike_rows(rows):
    places = neighbour_map(rows)
    assert places.shape == (len(rows), 2)
    assert np.isfinite(places).all()
    assert (np.ptp(places) > 0) == bool(np.ptp(rows, axis=0).any())
