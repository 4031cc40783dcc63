import pickle

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileOpener
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from daskcluster.errors import DaskclusterError
from daskcluster.io import planning
from daskcluster.io.files.credentials import redact
from daskcluster.io.opening import open_source
from daskcluster.io.options import ReadOptions
from daskcluster.io.source import BATCH_BYTES


def write(path, group=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=group)
    return path


def test_files_are_in_natural_order_and_coalesced(tmp_path, load):
    for index in range(12):
        write(tmp_path / f"part.{index}.parquet", a=[index])
    write(tmp_path / "_temporary" / "part.0.parquet", a=[-1])
    write(tmp_path / "placeholder.parquet", b=pa.array([], pa.string()))
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part.0.parquet").touch()
    for data in (tmp_path, f"{tmp_path}/", tmp_path / "*", f"file://{tmp_path}/**/*.parquet"):
        result = load(data, parallelism=4)
        assert result.source.lengths == (12,)
        assert_array_equal(result.values[:, 0], range(12))
    assert_array_equal(load([tmp_path / "part.3.parquet", tmp_path / "part.1.parquet"]).values, [[3], [1]])


def test_partition_keys_are_left_out_unless_named(tmp_path, load):
    write(tmp_path / "zip=012" / "month=10" / "0.parquet", a=[2.0])
    write(tmp_path / "zip=012" / "month=2" / "0.parquet", a=[1.0])
    write(tmp_path / "zip=a%20b" / "month=__HIVE_DEFAULT_PARTITION__" / "0.parquet", a=[3.0])
    result = load(tmp_path, keep=["month", "zip"])
    assert result.source.columns == ("a",)
    assert result.kept == {"month": [2, 10, None], "zip": ["012", "012", "a b"]}
    assert_array_equal(load(tmp_path, columns=["month"]).values[:, 0], [2, 10, np.nan])


def test_a_stored_index_is_left_out(tmp_path):
    pd.DataFrame({"id": [5, 3, 9], "a": 1.0}).set_index("id").to_parquet(tmp_path / "a.parquet")
    assert open_source(tmp_path).columns == ("a",)


def test_columns_may_change_order_and_type(tmp_path, load):
    write(tmp_path / "0.parquet", a=np.float32([1]), b=pa.nulls(1))
    write(tmp_path / "1.parquet", b=[2**60 + 1], a=np.float16([3]))
    assert_array_equal(load(tmp_path).values, [[1, np.nan], [3, 2.0**60]])
    assert open_source(tmp_path, columns=["a"]).dtype == np.float32


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"a": [1]}, r"0\.parquet lacks the column 'b'"), ({"a": [1], "b": ["x"]}, "'b' of .*0")],
)
def test_a_file_that_differs_is_named(tmp_path, columns, message):
    write(tmp_path / "0.parquet", **columns)
    write(tmp_path / "1.parquet", a=[1], b=[2])
    with pytest.raises(DaskclusterError, match=message):
        open_source(tmp_path)


def test_no_rows(tmp_path, load):
    assert load(write(tmp_path / "a.parquet", a=np.empty(0))).source.lengths == (0,)


def test_no_usable_files(tmp_path):
    for data in (tmp_path, tmp_path / "absent", tmp_path / "*.parquet", ""):
        with pytest.raises(DaskclusterError, match="No files"):
            open_source(data)
    (tmp_path / "a.xlsx").touch()
    with pytest.raises(DaskclusterError, match=r"a\.xlsx is unknown"):
        open_source(tmp_path)
    (tmp_path / "a.csv").touch()
    write(tmp_path / "a.parquet", a=[1])
    with pytest.raises(DaskclusterError, match="mixes"):
        open_source(tmp_path)


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-20], lambda b: b[:4] + b"\xff" * 60 + b[64:]]
)
def test_a_corrupt_file_is_named(tmp_path, load, damage):
    path = write(tmp_path / "bad.parquet", a=np.arange(1000.0))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DaskclusterError, match=r"bad\.parquet is not readable"):
        load(tmp_path)


def test_a_failing_store_stays_an_os_error(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("connection reset")

    (part,) = open_source(write(tmp_path / "a.parquet", a=[1])).parts
    monkeypatch.setattr(LocalFileOpener, "read", fail)
    with pytest.raises(OSError, match="connection reset"):
        list(part.batches())


def test_a_huge_row_group_is_streamed(tmp_path):
    rows = 12_000_000
    pq.write_table(
        pa.table({"a": np.arange(rows)}),
        tmp_path / "a.parquet",
        rows,
        compression="none",
        use_dictionary=False,
    )
    source = open_source(tmp_path, parallelism=2)
    assert source.lengths == (rows // 2, rows // 2)
    position, before = rows // 2, pa.total_allocated_bytes()
    for batch in source.parts[1].batches():
        assert batch.values[0, 0] == position
        assert batch.values.nbytes <= BATCH_BYTES
        assert pa.total_allocated_bytes() - before < 4 * BATCH_BYTES
        position += len(batch.values)
    assert position == rows


def test_small_row_groups_share_a_batch(tmp_path, load):
    assert len(load(write(tmp_path / "a.parquet", group=10, a=np.arange(1000))).batches) == 1


def test_a_url_with_storage_options(tmp_path):
    url = f"memory://{tmp_path.name}/a.parquet"
    with fsspec.open(url, "wb") as stream:
        pq.write_table(pa.table({"a": [1.0]}), stream)
    options = ReadOptions({"secret": "hunter2"})
    source = open_source(url, options=options)
    assert next(pickle.loads(pickle.dumps(source.parts[0])).batches()).values == 1
    assert "hunter2" not in repr(source) + repr(options)


def test_credentials_are_removed_from_urls():
    assert redact("https://me:p@ss@host/a=1/b.csv?token=x") == "https://host/a=1/b.csv"


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 60)), min_size=1, max_size=4), st.integers(1, 5))
def test_any_layout_gives_every_row_in_order(tmp_path_factory, load, files, parallelism):
    folder, total = tmp_path_factory.mktemp("layout"), 0
    for index, (rows, group) in enumerate(files):
        write(folder / f"{index}.parquet", group, a=np.arange(total, total + rows))
        total += rows
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planning, "PART_BYTES", 200)
        patch.setattr(planning, "BATCH_BYTES", 120)
        result = load(folder, parallelism=parallelism, weights=np.arange(total), keep=["a"])
    assert_array_equal(result.values[:, 0], range(total))
    assert not total or list(result.weights) == result.kept["a"] == list(range(total))
