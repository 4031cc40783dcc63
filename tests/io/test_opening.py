import logging
import pickle
import subprocess
import sys
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from daskcluster.errors import DaskclusterError, DaskclusterWarning
from daskcluster.io.opening import open_source

X = np.arange(30.0).reshape(10, 3)
FRAME = pd.DataFrame(X, columns=["height", "width", "mass"]).assign(tag=list("abcdefghij"), flag=True)


@pytest.fixture(params=["pandas", "arrow", "dask", "parquet", "csv"])
def table(request, tmp_path):
    if request.param in ("parquet", "csv"):
        for index in range(2):
            write = getattr(FRAME[5 * index : 5 * index + 5], f"to_{request.param}")
            write(tmp_path / f"{index}.{request.param}", index=False)
        return tmp_path
    return {"pandas": FRAME, "arrow": pa.table(FRAME), "dask": dd.from_pandas(FRAME, 3)}[request.param]


def test_numeric_columns_are_taken_and_reported(table, load, caplog):
    with (
        caplog.at_level(logging.INFO, "daskcluster"),
        pytest.warns(DaskclusterWarning, match="booleans: flag"),
    ):
        result = load(table, weights="mass")
    assert result.source.columns == ("height", "width")
    assert_array_equal(result.values, X[:, :2])
    assert_array_equal(result.weights, X[:, 2])
    assert all(text in caplog.text for text in ["height, width", "mass (weights)", "tag (", "flag (bool"])


def test_named_columns_come_in_the_order_asked(table, load):
    result = load(table, columns=["mass", "flag", "height"], keep=["tag"])
    assert_array_equal(result.values, np.c_[X[:, 2], np.ones(10), X[:, 0]])
    assert result.kept == {"tag": list("abcdefghij")}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["Hieght"], "'Hieght'.*mean 'height'"),
        (["tag"], "'tag'.*not numbers"),
        ([0], "by name"),
        ([], "empty"),
    ],
)
def test_bad_column_choices(table, columns, message):
    with pytest.raises(DaskclusterError, match=message):
        open_source(table, columns=columns)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        pd.Series,
        lambda w: da.from_array(w, chunks=3),
        lambda w: da.from_array(w, chunks=3)[da.ones(10, chunks=3) > 0],
        lambda w: dd.from_pandas(pd.Series(w), 4),
    ],
)
def test_weight_arrays_follow_the_rows(table, load, convert):
    assert_array_equal(load(table, columns="mass", weights=convert(np.arange(10))).weights, np.arange(10))


def test_weights_of_the_wrong_length(table):
    with pytest.raises(DaskclusterError, match="9 weights for 10 rows"):
        open_source(table, columns="mass", weights=np.ones(9))


@pytest.mark.parametrize(
    "data",
    [
        X.astype(int),
        X.astype(object),
        X.astype(">f8"),
        X.tolist(),
        np.asfortranarray(X),
        pd.DataFrame(X),
        da.from_array(X, chunks=((0, 5, 0, 5), (2, 1))),
        da.from_array(X, chunks=(4, 2))[da.ones(10, chunks=4) > 0],
        dd.from_pandas(pd.DataFrame(X), 2),
    ],
)
def test_unnamed_input(data, load):
    result = load(data)
    assert (result.source.columns, result.source.named) == (("x0", "x1", "x2"), False)
    assert_array_equal(result.values, X)
    assert_array_equal(load(data, columns=[2, 0]).values, X[:, [2, 0]])


@pytest.mark.parametrize(
    "convert",
    [np.array, pd.Series, da.from_array, lambda x: dd.from_pandas(pd.Series(x), 2)],
)
def test_one_dimension_is_one_column(convert, load):
    assert_array_equal(load(convert(X[:, 0])).values, X[:, :1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_arrays_become_views(dtype, load):
    data = np.zeros((100_000, 2), dtype)
    result = load(data, parallelism=2)
    assert (result.source.lengths, result.source.dtype) == ((50_000, 50_000), dtype)
    assert all(np.shares_memory(batch.values, data) for batch in result.batches)


@pytest.mark.parametrize(
    "data",
    [
        [1, None],
        np.ma.array([1, 2], mask=[False, True]),
        list(np.ma.masked_equal([1, -9999], -9999)),
        list(np.ma.masked_equal([[1], [-9999]], -9999)),
        pd.Series([1, None], dtype="Sparse[float]"),
        pd.Series([1, None], dtype="Int64"),
        pd.Series([1, None], dtype="float32[pyarrow]"),
        pd.Series([Decimal(1), None]),
        pa.table({"a": [Decimal(1), None]}),
    ],
)
def test_missing_values_become_nan(data, load):
    assert_array_equal(load(data).values, [[1], [np.nan]])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (scipy.sparse.eye(3, dtype=complex), "Complex"),
        (X * 1j, "Complex"),
        (np.zeros((2, 2, 2)), "3 dimensions"),
        ([[1, 2], [3]], "same length"),
        (np.array([["a"]]), "not numbers"),
        ({"a": [1], "b": [1, 2]}, "equally long"),
        ({1.5}, "a set"),
        (FRAME[["tag", "flag"]], "no numeric column"),
        (pd.DataFrame(X, columns=list("aab")), "2 columns called 'a'"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(DaskclusterError, match=message):
        open_source(data)


def test_small_dask_chunks_are_coalesced_without_computing():
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        assert open_source(da.zeros((100_000, 2), chunks=1000), parallelism=2).lengths == (50_000, 50_000)


def test_a_dask_frame_read_from_parquet(tmp_path, load):
    dd.from_pandas(FRAME, 5).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    result = load(frame, columns=["width"], weights=frame["mass"] * 2)
    assert_array_equal(np.c_[result.values, result.weights / 2], X[:, 1:])


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, lambda x: pa.table({"a": x})])
def test_a_pickled_part_carries_only_its_rows(convert):
    data = np.zeros(200_000)
    part = open_source(convert(data), parallelism=4).parts[1]
    assert len(pickle.dumps(part)) < data.nbytes / 3


def test_libraries_are_imported_only_for_the_inputs_that_need_them():
    script = """
import sys
from daskcluster.io.opening import open_source
for data in ("examples/penguins", [[1.0, 2.0]], [{"a": 1.0}]):
    list(open_source(data).parts[0].batches())
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    optional = {"duckdb", "dask.array", "dask.dataframe", "deltalake", "pyiceberg", "polars", "zarr"}
    assert optional & set(loaded.split()) == set()
