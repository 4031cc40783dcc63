"""Rows that exceed the memory budget give the same model from disk, or from the source."""

import gc
import pickle
import shutil
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster.engine.loading import load
from daskcluster.io.readers.parquet import ParquetReader
from daskcluster.methods.registry import METHODS
from daskcluster.plan import build
from tests.support.expectations import expect_warnings

GENERATOR = np.random.default_rng(0)
FRAME = pd.DataFrame(
    GENERATOR.normal(8 * GENERATOR.integers(0, 3, (1500, 1)), size=(1500, 2)), columns=["a", "b"]
)
FRAME["w"] = GENERATOR.integers(0, 4, 1500)
FRAME.loc[::17, "a"] = np.nan


@pytest.fixture
def folder(tmp_path):
    for index in range(3):
        FRAME[500 * index : 500 * (index + 1)].to_parquet(tmp_path / f"part-{index}.parquet", index=False)
    return tmp_path


@pytest.fixture
def decoded(monkeypatch):
    counts, read = [], ParquetReader.read

    def counting(*arguments, **keywords):
        for numbers, kept in read(*arguments, **keywords):
            counts.append(numbers.num_rows)
            yield numbers, kept

    monkeypatch.setattr(ParquetReader, "read", counting)
    # These files stand for large ones, which are streamed one by one.
    monkeypatch.setattr("daskcluster.io.files.listing.SMALL_BYTES", 0)
    return counts


@pytest.fixture
def scratch(tmp_path_factory):
    """No memory for rows, and a folder of its own for the cache."""
    path = tmp_path_factory.mktemp("scratch")
    with dask.config.set({"daskcluster.memory": 0, "temporary-directory": str(path)}):
        yield path


def open_caches(scratch):
    links = (fd.readlink() for fd in Path("/proc/self/fd").iterdir() if fd.exists())
    return [link for link in links if link.parent == scratch]


def fit(data, method="gmm"):
    with expect_warnings("Dropped 89", when=method in ("kmedoids", "linkage")):
        return dc.fit(data, 3, method=method, weights="w").get_model().tables["components"]["centre"].tolist()


@pytest.mark.parametrize("method", METHODS)
def test_cached_rows_are_decoded_once_and_give_the_same_model(method, folder, scratch, decoded):
    cached = fit(folder, method)
    # Before it knows how to encode them, an automatic fit reads the rows for its columns and transforms.
    assert sum(decoded) == len(FRAME) * (3 if method == "auto" else 1)
    assert_allclose(cached, fit(FRAME, method), rtol=1e-9)


def test_a_few_rows_that_are_sought_in_the_cache_are_the_right_ones(scratch):
    values = np.arange(600_000.0).reshape(-1, 2)
    with load(da.from_array(values, (300_000, 2))) as rows:
        sample = rows.sample(3, np.random.default_rng(0))
        assert sys.getsizeof(rows._parts[0].value) < values.nbytes / 10
    assert_array_equal(sample.values, values[sample.row_numbers])
    assert len(sample) == 3


@pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")
def test_the_cache_has_no_name_and_goes_with_the_rows(folder, scratch):
    with load(folder):
        assert len(open_caches(scratch)) == 1
        assert list(scratch.iterdir()) == []
    gc.collect()
    assert open_caches(scratch) == []


@pytest.mark.parametrize(("memory", "held"), [(10**9, True), (1000, False)])
def test_files_that_exceed_all_memory_are_cached_whole(folder, monkeypatch, memory, held):
    monkeypatch.setattr("daskcluster.engine.rows.SMALL_BYTES", 0)
    monkeypatch.setattr("daskcluster.engine.scheduling.process_limit", lambda: memory)
    with load(folder) as rows:
        assert (sys.getsizeof(rows._parts[0].value) > 1000) == held
        assert len(rows.sample(2000, np.random.default_rng(0))) == len(FRAME.dropna())


def test_a_full_disk_falls_back_to_reading_again(folder, scratch, decoded, monkeypatch, caplog):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert_allclose(fit(folder), fit(FRAME), rtol=1e-9)
    assert sum(decoded) > 2 * len(FRAME)
    assert caplog.text.count("each pass reads the rest again") == 1


def test_a_block_that_moves_is_rebuilt_from_its_source(folder, scratch):
    with load(folder, weights="w") as rows:
        block = rows._parts[0].value
        travelling = pickle.dumps(block)
        assert len(travelling) < FRAME.memory_usage().sum() / 4
        for before, after in zip(block.chunks(7), pickle.loads(travelling).chunks(7), strict=True):
            assert_array_equal(after.values, before.values)
            assert_array_equal(after.row_numbers(np.arange(9)), before.row_numbers(np.arange(9)))


def test_rows_that_dask_has_spilled_return_to_the_cache(scratch):
    values = np.arange(600_000.0).reshape(-1, 2)
    with load(da.from_array(values, (300_000, 2))) as rows:
        returned = [pickle.loads(pickle.dumps(part.value)) for part in rows._parts]
        chunks = [chunk.values for part in returned for chunk in part.chunks(0)]
        assert_array_equal(np.concatenate(chunks), values)
        assert sum(map(sys.getsizeof, returned)) < values.nbytes / 10


def test_many_tiny_files_become_one_chunk_that_keeps_row_numbers(tmp_path):
    for index in range(100):
        FRAME[15 * index : 15 * (index + 1)].to_parquet(tmp_path / f"part-{index}.parquet", index=False)
    with load(tmp_path, weights="w") as rows:
        assert len(list(rows._parts[0].value.chunks(0))) == 1
        sample = rows.sample(2000, np.random.default_rng(0))
    assert_array_equal(sample.row_numbers, FRAME.dropna().query("w > 0").index)


@pytest.mark.system
@pytest.mark.parametrize("method", METHODS)
def test_memory_does_not_follow_the_number_of_rows(method, scratch, monkeypatch):
    monkeypatch.setattr("daskcluster.io.planning.PART_BYTES", 2**20)
    monkeypatch.setattr("daskcluster.methods.samples.SAMPLE_BYTES", 2**19)
    settings = {"sample_size": 300} if method in ("kmedoids", "linkage") else {}
    # The automatic search's own peak swings by 12 MB with the views that happen to run side by side.
    scheduler = "synchronous" if method == "auto" else "threads"
    peaks = []
    for n_chunks in (1, 8, 80):
        rows = da.random.default_rng(0).normal(size=(n_chunks * 2**14, 8), chunks=(2**14, 8))
        tracemalloc.start()
        with dask.config.set(scheduler=scheduler):
            model = dc.fit(rows + 9 * (rows[:, :1] > 0), 2, method=method, **settings)
        assert model.predict(rows).max().compute() <= 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < rows.nbytes / 8


def test_statistics_that_cannot_fit_are_refused_before_a_row_is_read():
    unreadable = da.zeros((10**6, 50_000)).map_blocks(lambda block: 1 / 0, dtype=float)
    with pytest.raises(dc.DaskclusterError, match=r'50,000 columns and K=64.* take 1,280.03 GB.*"diag"'):
        dc.fit(unreadable, 64)


@pytest.mark.parametrize("change", [lambda path: FRAME[:9].to_parquet(path), lambda path: path.unlink()])
@pytest.mark.parametrize("cached", [True, False])
def test_a_file_that_changes_during_the_fit_is_an_error(change, cached, folder, scratch, monkeypatch):
    if not cached:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    plan = build("gmm", 3)
    with load(folder) as rows:
        change(folder / "part-1.parquet")
        with pytest.raises(dc.DaskclusterError, match=r"part-1\.parquet was changed or removed"):
            plan.fit(rows)
