"""Rows of float16 and of bytes, which are kept as they are and computed in float32."""

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from daskcluster.engine.loading import load
from daskcluster.engine.parts import CacheFile
from daskcluster.engine.schema_learner import Features


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.uint8])
@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("form", ["parquet", "npy"])
def test_narrow_rows_are_cached_narrow_and_seen_in_float32(tmp_path, monkeypatch, dtype, unit, form):
    rows = np.random.default_rng(0).integers(1, 100, (300, 8)).astype(dtype)
    rows[5] = 0
    path, cached, write = tmp_path / f"rows.{form}", [], CacheFile.write
    if form == "npy":
        np.save(path, rows)
    else:
        pq.write_table(pa.table({"e": pa.FixedSizeListArray.from_arrays(rows.ravel(), 8)}), path)
    monkeypatch.setattr(CacheFile, "write", lambda file, array: cached.append(array) or write(file, array))
    with dask.config.set({"daskcluster.memory": "1B"}), load(path, features=Features(unit=unit)) as read:
        sample = read.sample(1000, np.random.default_rng(0), None)
    expected = np.delete(rows, 5, axis=0).astype(float) if unit else rows
    assert [array.dtype for array in cached if array.ndim == 2] == [dtype]
    assert sample.values.dtype == np.float32
    lengths = np.linalg.norm(expected, axis=1, keepdims=True) if unit else 1
    assert_allclose(sample.values, expected / lengths, rtol=1e-6)


def test_files_of_bytes_with_and_without_null_vectors_are_all_scaled(tmp_path):
    for name, vectors in (("a", [[3, 4], [0, 5]]), ("b", [None, [4, 3]])):
        pq.write_table(pa.table({"e": pa.array(vectors, pa.list_(pa.int8()))}), tmp_path / f"{name}.parquet")
    with load(tmp_path, features=Features(unit=True)) as read:
        sample = read.sample(10, np.random.default_rng(0))
    assert_allclose(sample.values, [[0.6, 0.8], [0, 1], [0.8, 0.6]], rtol=1e-6)
