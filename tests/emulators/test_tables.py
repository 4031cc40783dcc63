"""Delta Lake and Iceberg tables on each store. `deltalake` reaches the stores with drivers of its own."""

from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from deltalake import DeltaTable, write_deltalake

import daskcluster as dc
from daskcluster.jobs.config import PredictConfig
from daskcluster.jobs.prediction import run_prediction
from tests.support.emulated_stores import ROWS, SECRET, check, failing, read
from tests.support.lakehouses import Iceberg, day

KEPT = ROWS[ROWS["a"] < 9]


def upload(store, folder, url):
    for file in filter(Path.is_file, folder.rglob("*")):
        store.fs.pipe_file(f"{url}/{file.relative_to(folder)}", file.read_bytes())
    return url


@pytest.fixture
def table(store, bucket, tmp_path):
    write_deltalake(folder := tmp_path / "table", ROWS)
    DeltaTable(folder).delete("a >= 9")
    return upload(store, folder, f"{bucket}/table")


@pytest.fixture
def iceberg(store, bucket, tmp_path):
    table = Iceberg(tmp_path)
    table.append(day(1))
    table.delete("id >= 110")
    return upload(store, Path(table.path), f"{bucket}/table")


def test_an_iceberg_table_whose_metadata_may_not_be_listed_is_refused(store, iceberg):
    refusing = failing(store, 403, lambda _, path: "table/metadata" in unquote(path))
    with refusing as options, pytest.raises(dc.DaskclusterError, match="table in the Iceberg format"):
        read(iceberg, options)


def test_an_iceberg_table_is_read_without_its_deleted_rows(store, iceberg):
    ids = dc.read(iceberg, columns=["id"], storage_options=store.options()).compute(scheduler="sync")
    assert ids[:, 0].tolist() == list(range(100, 110))


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("file", [".avro", ".metadata.json"])
def test_a_store_that_fails_is_not_taken_for_a_damaged_iceberg_table(store, iceberg, file, status):
    refusing = failing(store, status, lambda _, path: file in path)
    with refusing as options, pytest.raises(OSError, match="/table") as caught:
        read(iceberg, options)
    check(caught.value, status)


def test_each_version_of_a_delta_table_is_read(store, table):
    np.testing.assert_array_equal(read(table, store.options()), KEPT)
    first = dc.read(table, storage_options=store.options(), table_version=0)
    np.testing.assert_array_equal(first.compute(scheduler="sync"), ROWS)


def test_labels_are_written_as_a_delta_table(store, bucket, table, tmp_path):
    model = dc.fit(ROWS, 2)
    model.save(tmp_path / "model", report=False)
    job = {"model": str(tmp_path / "model"), "data": table, "storage_options": store.options()}
    for _ in range(2):
        run_prediction(PredictConfig(**job, output=f"{bucket}/labels", format="delta"))
        labels = dc.read(f"{bucket}/labels", columns=["label"], storage_options=store.options())
        np.testing.assert_array_equal(labels.compute(scheduler="sync")[:, 0], model.predict(KEPT))


def test_a_broken_log_is_reported_in_plain_text(store, table):
    store.fs.pipe_file(f"{table}/_delta_log/{2:020}.json", b'{"add": {"path": ')
    with pytest.raises(dc.DaskclusterError, match="Delta Lake") as caught:
        read(table, store.options())
    assert str(caught.value).isprintable()
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(("file", "status"), [("_delta_log", 403), ("1.json", 401), ("1.json", 403)])
def test_a_delta_log_that_may_not_be_read_is_reported_and_not_retried(store, table, file, status):
    refusing = failing(store, status, lambda _, path: file in path)
    with refusing as options, pytest.raises(PermissionError, match="/table") as caught:
        read(table, options)
    check(caught.value, status)
