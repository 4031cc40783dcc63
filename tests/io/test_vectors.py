import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.errors import DaskclusterError, DaskclusterWarning
from daskcluster.io.opening import open_source
from daskcluster.io.options import ReadOptions

ROWS = [None, [1.0, 2.0, 3.0], [4.0, None, 6.0], None, [7.0, 8.0, 9.0]]
EXPECTED = np.array([row or [None] * 3 for row in ROWS], float)


@pytest.fixture(params=["arrow", "parquet", "pandas", "arrow-backed", "dask", "dask-objects"])
def as_input(request, tmp_path):
    def convert(table):
        if request.param == "parquet":
            pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
            return tmp_path
        if request.param == "arrow":
            return table
        objects = request.param in ("pandas", "dask-objects")
        frame = table.to_pandas(types_mapper=None if objects else pd.ArrowDtype)
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_pandas(frame, 5) if "dask" in request.param else frame

    return convert


@pytest.mark.parametrize("size", [-1, 3])
def test_vectors_become_columns(as_input, load, size):
    data = as_input(pa.table({"id": range(5), "e": pa.array(ROWS, pa.list_(pa.float32(), size))}))
    result = load(data, columns=["e"])
    assert (result.source.columns, result.source.dtype) == (("e[0]", "e[1]", "e[2]"), np.float32)
    assert_array_equal(result.values, EXPECTED)
    mixed = load(data, columns=["e[2]", "id", "e[0]"]).values
    assert_array_equal(mixed, np.c_[EXPECTED[:, 2], range(5), EXPECTED[:, 0]])


def test_ragged_vectors_are_refused(as_input, load):
    data = as_input(pa.table({"e": [[1, 2], [3], [4, 5, 6]]}))
    with pytest.raises(DaskclusterError, match=r"'e' of (the input|.*a\.parquet) has a vector of 1 values"):
        load(data, columns=["e"])


def test_vectors_are_a_default_only_without_other_numbers():
    table = pa.table({"id": [1], "e": [[1.0, 2.0]], "words": [["a"]]})
    with pytest.warns(DaskclusterWarning, match="vectors: e. The columns used are id"):
        assert open_source(table).columns == ("id",)
    assert open_source(table, options=ReadOptions(exclude=("id", "e[0]"))).columns == ("e[1]",)


def test_a_file_with_numbers_in_place_of_vectors_is_named(tmp_path):
    pq.write_table(pa.table({"e": [[1.0]]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"e": [1.0]}), tmp_path / "1.parquet")
    with pytest.raises(DaskclusterError, match=r"1\.parquet holds double, not vectors"):
        open_source(tmp_path)


def test_a_model_finds_its_elements_by_name(tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 3)) + np.repeat([[0], [9]], 20, axis=0)
    pq.write_table(pa.table({"e": list(X)}), tmp_path / "a.parquet")
    model = dc.fit(tmp_path, k=2, method="kmeans")
    assert_array_equal(model.predict(pd.DataFrame({"id": 1, "e": list(X)})), model.predict(X))
    with pytest.raises(DaskclusterError, match=r"no column 'e\[2\]'"):
        model.predict(pa.table({"e": list(X[:, :2])}))
    with pytest.raises(DaskclusterError, match=r"have 6 values, but .* had 3"):
        model.predict(pa.table({"e": list(np.c_[X, X])}))


@pytest.mark.parametrize("columns", [None, "e", ["e[0]", "e[1]"], ["e[2]"]])
def test_a_model_takes_vectors_of_the_length_that_it_was_fitted_on(columns):
    X = np.random.default_rng(0).normal(size=(40, 4)) + np.repeat([[0], [9]], 20, axis=0)
    fitted, longer = pa.table({"e": list(X)}), pa.table({"e": list(np.c_[X, X])})
    model = dc.fit(fitted, k=2, method="kmeans", columns=columns)
    assert_array_equal(model.predict(fitted), model.labels_)
    with pytest.raises(DaskclusterError, match=r"have 8 values, but .* had 4"):
        model.predict(longer)
    # An earlier release recorded only whether columns were chosen.
    reading = {"picked": True} if columns else {}
    model.set_model(model.get_model().amended(reading=reading))
    if columns is None:
        with pytest.raises(DaskclusterError, match=r"have 8 values, but .* had 4"):
            model.predict(longer)
    elif columns == ["e[0]", "e[1]"]:
        with pytest.warns(DaskclusterWarning, match="does not record how long"):
            assert_array_equal(model.predict(fitted), model.labels_)
    else:
        assert_array_equal(model.predict(fitted), model.labels_)


def test_sparks_vectors_are_read_when_named(as_input, load):
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0]}
    sparse = {"type": 0, "size": 3, "indices": [2], "values": [7.0]}
    zeros = {"type": 0, "size": 3, "indices": [], "values": []}
    data = as_input(pa.table({"id": range(5), "e": [None, sparse, dense, zeros, sparse]}))
    expected = [[np.nan] * 3, [0, 0, 7], [1, 2, 3], [0, 0, 0], [0, 0, 7]]
    assert_array_equal(load(data, columns="e").values, expected)


@pytest.mark.parametrize(
    "cell", [True, "15", "[1.0, 2e-3]", [1.0, 2.0], {"type": 0, "size": 3, "indices": [2], "values": [7.0]}]
)
def test_what_looks_like_a_feature_is_not_left_out_quietly(as_input, cell):
    data = as_input(
        pa.table({"id": range(5), "e": [cell] * 5, "name": list("abcde"), "day": ["2024-01-31"] * 5})
    )
    with pytest.warns(DaskclusterWarning, match=": e. The columns used are id.*`exclude`") as caught:
        source = open_source(data)
    assert (source.columns, source.notes) == (("id",), (str(caught[0].message),))
    assert not open_source(data, options=ReadOptions(exclude=("e",))).notes
