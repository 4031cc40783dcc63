"""Sparse input in all its forms gives the same rows, and is never made dense."""

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster.engine.loading import load
from daskcluster.engine.schema_learner import Features
from daskcluster.errors import DaskclusterError
from daskcluster.io.opening import open_source
from daskcluster.model.sparse import SparseRows

MATRIX = sp.random_array((40, 3000), density=0.002, format="csr", random_state=0)


def rows_of(data, **arguments):
    with load(data, features=Features(takes_sparse=True), **arguments) as rows:
        return rows.sample(1000, np.random.default_rng(0))


def spark_vectors(matrix):
    return [
        {"type": 0, "size": matrix.shape[1], "indices": row.indices.tolist(), "values": row.data.tolist()}
        for row in (matrix[[i]] for i in range(matrix.shape[0]))
    ]


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_every_format_is_read(form, kind):
    matrix = getattr(sp, f"{form}_{kind}")(MATRIX[:20, :60] + sp.eye_array(20, 60))
    assert_array_equal(rows_of(matrix).values.toarray(), matrix.toarray())


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_duplicates_disorder_and_stored_zeros_are_mended_in_a_copy(dtype):
    matrix = sp.csr_array((np.array([1, 2, 1, 0, 3], dtype), [4, 1, 4, 2, 0], [0, 4, 4, 5]), shape=(3, 5))
    rows = rows_of(matrix).values
    assert rows.indices.tolist() == [1, 4, 0]
    assert matrix.indices.tolist() == [4, 1, 4, 2, 0]
    assert_array_equal(rows.toarray(), matrix.toarray())


@pytest.mark.parametrize("form", ["chunks", "csr files", "csc files", "spark"])
@pytest.mark.parametrize("memory", ["1B", "1GB"])
def test_lazy_input_gives_the_same_rows_from_memory_and_from_disk(tmp_path, form, memory):
    data = tmp_path
    if form == "chunks":
        data = da.from_array(sp.csr_matrix(MATRIX), chunks=(15, 2000), asarray=False)
    elif form == "spark":
        pq.write_table(pa.table({"id": range(40), "v": spark_vectors(MATRIX)}), tmp_path / "a.parquet")
    else:
        for index, rows in enumerate([MATRIX[:25], MATRIX[:0], MATRIX[25:]]):
            sp.save_npz(tmp_path / f"{index}.npz", rows.asformat(form[:3]), compressed=bool(index))
    with dask.config.set({"daskcluster.memory": memory}):
        assert_array_equal(rows_of(data).values.toarray(), MATRIX.toarray())


def test_sparks_null_and_dense_vectors_and_a_column_of_weights():
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0] * 3000}
    table = pa.table({"v": [None, *spark_vectors(MATRIX), None, dense], "w": np.arange(43.0)})
    sample = rows_of(table, columns="v", weights="w")
    assert sample.row_numbers.tolist() == sample.weights.tolist() == [*range(1, 41), 42]
    assert_array_equal(sample.values.toarray(), np.vstack([MATRIX.toarray(), np.ones(3000)]))


def test_short_spark_vectors_are_dense_rows():
    assert len(open_source(pa.table({"v": spark_vectors(MATRIX[:, :100])}), columns="v").columns) == 100


def test_files_that_hold_no_matrix_or_another_width_are_refused(tmp_path):
    sp.save_npz(tmp_path / "a.npz", MATRIX)
    sp.save_npz(tmp_path / "b.npz", MATRIX[:, :2000])
    with pytest.raises(DaskclusterError, match=r"b\.npz has sparse rows of 2,000 columns"):
        rows_of(tmp_path)
    np.savez(tmp_path / "b.npz", rows=np.eye(3))
    with pytest.raises(DaskclusterError, match="holds no sparse matrix"):
        rows_of(tmp_path)
    (tmp_path / "b.npz").write_bytes((tmp_path / "a.npz").read_bytes()[:-40])
    with pytest.raises(DaskclusterError, match="not readable as a sparse matrix"):
        rows_of(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "gmm"}, "cannot take sparse rows"),
        ({"method": "linkage"}, "cannot take sparse rows"),
        ({"standardize": True}, "`standardize` does not apply"),
        ({"transforms": "auto"}, "`transforms` does not apply"),
        ({"exclude": [0]}, "Slice the matrix"),
        ({"feature_names": ["a"]}, "has 1 names"),
    ],
)
def test_what_sparse_rows_cannot_do_is_refused(settings, message):
    with pytest.raises(DaskclusterError, match=message):
        dc.fit(MATRIX, 2, **{"method": "kmeans"} | settings)


def test_feature_names_name_an_arrays_columns():
    model = dc.KMeans(2).fit(np.array([[0.0, 1], [1, 0], [9, 8], [8, 9]]), feature_names={"b": 1, "a": 0})
    assert model.feature_names_in_.tolist() == ["a", "b"]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 12), st.integers(1, 9), st.integers(0, 1000))
def test_sparse_rows_act_as_their_dense_form(n, d, seed):
    generator = np.random.default_rng(seed)
    dense = generator.normal(size=(n, d)) * (generator.random((n, d)) < 0.3)
    rows = SparseRows.restore(SparseRows.of_dense(dense).stored())
    table, some = generator.normal(size=(d, 3)), generator.permutation(n)[: n // 2]
    assert_array_equal(rows[some].toarray(), dense[some])
    assert_array_equal(rows[1:5].transposed().toarray(), dense[1:5].T)
    assert_allclose(rows.times(table, np.arange(d)), dense @ table, atol=1e-12)
    assert_allclose(rows.unit().squares(), dense.any(axis=1))
