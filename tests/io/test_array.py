import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.io.opening import open_source


@pytest.fixture
def path(tmp_path):
    table = pa.table({"a": [1, 2, 3], "b": [4.0, None, 6.0], "c": [7.0, np.nan, 9.0]})
    pq.write_table(table, tmp_path / "data.parquet")
    return tmp_path / "data.parquet"


def test_without_nulls_the_shape_is_known_and_nothing_is_filtered(path):
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        array = dc.read(path, ["c", "a"])
    assert array.shape == (3, 2)
    assert_array_equal(array.compute(), [[7, 1], [np.nan, 2], [9, 3]])


def test_rows_with_nulls_are_dropped_and_counted(path):
    array = dc.read(path, ["a", "b"])
    assert np.isnan(array.shape[0])
    with pytest.warns(dc.DaskclusterWarning, match=r"1 of 3 rows.*data\.parquet.* in b"):
        assert_array_equal(array.compute(), [[1, 4], [3, 6]])


def test_missing_values_can_be_refused(path):
    array = dc.read(path, missing="raise")
    with pytest.raises(dc.DaskclusterError, match=r"'b' of .*data\.parquet"):
        array.compute()
    with pytest.raises(dc.DaskclusterError, match="'keep'"):
        dc.read(path, missing="keep")


def test_only_the_returned_array_has_names(path, load):
    array = dc.read(path, ["c", "a"])
    assert open_source(array).columns == ("c", "a")
    assert_array_equal(load(array, columns=["a"]).values, [[1], [2], [3]])
    assert not open_source(array[:, ::-1]).named


def test_in_memory_and_dask_input():
    assert dc.read(pd.DataFrame({"a": [1, 2]})).shape == (2, 1)
    assert dc.read(np.empty((0, 2))).compute().shape == (0, 2)
    for data in (np.array([1, np.nan, 3]), da.from_array(np.array([1, np.nan, 3]), chunks=1)):
        with pytest.warns(dc.DaskclusterWarning, match="1 of 3"):
            assert_array_equal(dc.read(data).compute(), [[1], [3]])


def test_several_chunks_of_unknown_size():
    values = da.arange(10, chunks=3)
    assert_array_equal(dc.read(values[values % 2 == 0]).compute()[:, 0], range(0, 10, 2))
