import json
import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist, squareform

from daskcluster.engine.loading import load
from daskcluster.errors import DaskclusterError
from daskcluster.kernels.distances import Metric, euclidean
from daskcluster.methods.arguments import plain
from daskcluster.methods.metrics import compiled_metric, learn_distance
from daskcluster.model.distances import Distance
from tests.support.layouts import LAYOUTS

ROWS = np.random.default_rng(0).normal(size=(300, 5)) @ np.random.default_rng(1).normal(size=(5, 5)) + 1
VI = np.linalg.inv(np.cov(ROWS[:20].T))
#: our name and parameters, and the same distance from SciPy
CASES = {
    **{
        name: (name, None, lambda x, y, name=name: cdist(x, y, name))
        for name in ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "canberra", "cosine", "minkowski")
    },
    "l1": ("l1", None, lambda x, y: cdist(x, y, "cityblock")),
    "p=3": ("minkowski", {"p": 3}, lambda x, y: cdist(x, y, "minkowski", p=3)),
    "a=0.5": ("minkowski", {"a": 0.5}, lambda x, y: cdist(x, y, "minkowski", p=0.5)),
    "a=3,b=2": ("minkowski", {"a": 3, "b": 2}, lambda x, y: cdist(x, y, "minkowski", p=3) ** 1.5),
    "a=1,b=2": ("minkowski", {"a": 1, "b": 2}, lambda x, y: cdist(x, y, "cityblock") ** 0.5),
    "VI": ("mahalanobis", {"VI": VI}, lambda x, y: cdist(x, y, "mahalanobis", VI=VI)),
}
every_case = pytest.mark.parametrize(("name", "params", "reference"), CASES.values(), ids=CASES)


def learn(name, params=None, data=ROWS, scaling=None, weights=None):
    with load(data, weights=weights) as rows:
        stored = plain(learn_distance(name, params, rows, scaling).stored())
    distance = Distance.restore(json.loads(json.dumps(stored, allow_nan=False)))
    return pickle.loads(pickle.dumps(compiled_metric(distance)))


@every_case
def test_values_are_scipys(name, params, reference):
    metric = learn(name, params)
    for rows, others in ((ROWS, ROWS[:7]), (ROWS[:7], ROWS), (ROWS, ROWS[:100]), (ROWS[:0], ROWS)):
        assert_allclose(metric.pairwise(rows, others), reference(rows, others), rtol=1e-12, atol=1e-14)


@every_case
def test_standardizing_measures_standardized_rows(name, params, reference):
    mean, deviation = ROWS.mean(axis=0), ROWS.std(axis=0)
    metric = learn(name, params, scaling={"offset": mean.tolist(), "scale": deviation.tolist()})
    standard = (ROWS - mean) / deviation
    assert_allclose(metric.pairwise(ROWS, ROWS), reference(standard, standard), rtol=1e-11, atol=1e-14)


@every_case
def test_a_distance_does_not_depend_on_the_rows_around_it(name, params, reference):
    metric = learn(name, params)
    matrix = metric.pairwise(ROWS, ROWS)
    assert_array_equal(matrix, matrix.T)
    assert not matrix.diagonal().any()
    assert_array_equal(metric.pairwise(ROWS[277:278], ROWS[3:4]), matrix[277:278, 3:4])


@every_case
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nearest_in_every_layout(name, params, reference, dtype):
    metric, rows, references = learn(name, params), ROWS.astype(dtype), ROWS[:37] + 0.1
    expected = reference(rows.astype(float), references)
    for layout in LAYOUTS.values():
        indices, distances = metric.nearest(layout(rows), layout(np.r_[references, references]))
        assert_array_equal(indices, expected.argmin(axis=1))
        assert_allclose(distances, expected.min(axis=1), rtol=1e-12, atol=1e-14)


@every_case
def test_embedded_rows_have_the_same_neighbours(name, params, reference):
    metric = learn(name, params)
    if name == "canberra":
        assert metric.minkowski_power is None
        return
    points = metric.embed(ROWS)
    norms = cdist(points[40:], points[:40], "minkowski", p=metric.minkowski_power)
    assert_array_equal(norms.argmin(axis=1), reference(ROWS[40:], ROWS[:40]).argmin(axis=1))


@given(
    arrays(float, st.tuples(st.integers(1, 70), st.integers(1, 9)), elements=st.integers(-3, 3)),
    st.floats(0.2, 30),
    st.floats(0.5, 5),
)
def test_minkowski_and_canberra_on_rows_with_zeros_and_ties(rows, a, b):
    scale = np.ones(rows.shape[1])
    expected = (np.abs(rows[:, None] - rows) ** a).sum(axis=2) ** (1 / b)
    assert_allclose(Metric(scale, a, b).pairwise(rows, rows), expected, rtol=1e-12)
    assert_allclose(Metric(scale, None).pairwise(rows, rows), cdist(rows, rows, "canberra"), rtol=1e-14)


def test_a_large_exponent_neither_overflows_nor_underflows():
    rows = np.array([[3e5, 1e5], [3e-5, 1e-5]])
    assert_allclose(Metric(np.ones(2), 500, 500).pairwise(rows, np.zeros((1, 2)))[:, 0], rows[:, 0])


def test_a_large_offset_costs_no_accuracy():
    near = np.round(ROWS * 64) / 64
    far, metric = near + 2.0**40, euclidean(np.full(5, 3.0))
    assert_array_equal(metric.pairwise(far, far), metric.pairwise(near, near))
    expected = squareform(pdist(near, "mahalanobis"))
    assert_allclose(learn("mahalanobis", data=far).pairwise(far, far), expected, rtol=1e-10)


def test_the_zero_row_is_at_a_right_angle_to_all_others():
    rows = np.array([[0, 0], [0, 0], [3e-200, 0], [-1e200, 0]])
    expected = [[0, 0, 1, 1], [0, 0, 1, 1], [1, 1, 0, 2], [1, 1, 2, 0]]
    assert_array_equal(learn("cosine", data=np.eye(2)).pairwise(rows, rows), expected)


def test_mahalanobis_learns_the_covariance_of_all_weighted_rows():
    copies = np.arange(300) % 3 + 1
    inverse = np.linalg.inv(np.cov(ROWS.repeat(copies, axis=0).T))
    metric = learn("mahalanobis", data=da.from_array(ROWS, (70, 5)), weights=copies)
    assert_allclose(metric.pairwise(ROWS, ROWS), cdist(ROWS, ROWS, "mahalanobis", VI=inverse), rtol=1e-10)


def test_mahalanobis_ignores_units_and_redundant_columns():
    wide = np.c_[ROWS * [1e-8, 1, 1e8, 1, 1], np.full(300, 0.1), ROWS[:, 1] - 3 * ROWS[:, 3]]
    expected = squareform(pdist(ROWS, "mahalanobis"))
    assert_allclose(learn("mahalanobis", data=wide).pairwise(wide, wide), expected, rtol=1e-10)
    assert not learn("mahalanobis", data=np.ones((4, 5))).pairwise(ROWS, ROWS).any()


@pytest.mark.parametrize("name", ["euclidean", "cosine", "mahalanobis"])
def test_nearest_needs_little_beyond_its_result(name):
    metric, rows = learn(name), np.resize(ROWS.astype(np.float32), (300_000, 5))
    extra = {"VI": np.linalg.inv(np.cov(ROWS.T))} if name == "mahalanobis" else {}
    expected = cdist(rows[:300], ROWS[:50], name, **extra).argmin(axis=1)
    # Compiling takes memory of its own.
    metric.nearest(rows[:300], ROWS[:50])
    tracemalloc.start()
    indices = metric.nearest(rows, ROWS[:50])[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(indices, np.resize(expected, len(rows)))
    assert peak < 16 * len(rows) + 8 * 2**20


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("euclidean", {"p": 3}, "takes none. Use metric='minkowski'"),
        ("minkowski", {"w": 3}, "takes a, b, p"),
        ("minkowski", {"p": np.inf}, "chebyshev"),
        ("minkowski", {"a": 0}, "above 0, not 0"),
        ("minkowski", {"b": np.nan}, "above 0, not nan"),
        ("minkowski", {"a": "3"}, "above 0, not '3'"),
        ("minkowski", {"p": 3, "b": 2}, "either it or them"),
        ("mahalanobis", {"VI": np.eye(2)}, r"shape \(5, 5\)"),
        ("mahalanobis", {"VI": -np.eye(5)}, "positive semi-definite"),
        ("mahalanobis", {"VI": np.tri(5)}, "symmetric"),
    ],
)
def test_bad_parameters_are_explained(name, params, message):
    with pytest.raises(DaskclusterError, match=message):
        learn(name, params)
