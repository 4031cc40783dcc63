"""Delta Lake and Iceberg tables, written by their own libraries."""

import datetime as dt
import json
import shutil
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFileContent, ManifestFile
from pyiceberg.types import DoubleType

import daskcluster as dc
from daskcluster.data.opening import open_source
from daskcluster.data.options import ReadOptions
from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig


def day(number, n=40):
    ids = 100 * number + np.arange(n)
    site = ["a b/c%", "Zürich", None][number % 3]
    at = [dt.datetime(2026, 1, number, 12, 0, 0, 999)] * n
    columns = {"id": ids, "x": ids % 2 * 10 + np.sin(ids), "y": np.cos(ids), "at": at}
    return pa.table(columns | {"day": [number] * n, "site": pa.array([site] * n, pa.string())})


class Delta:
    def __init__(self, folder):
        self.path = str(folder / "a table")

    def append(self, rows):
        write_deltalake(self.path, rows, mode="append", partition_by=["day", "site"], schema_mode="merge")
        return DeltaTable(self.path).version()

    def delete(self, condition):
        DeltaTable(self.path).delete(condition)

    def add_column(self, rows):
        self.append(rows)


class Iceberg:
    def __init__(self, folder):
        catalog = SqlCatalog("lake", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
        catalog.create_namespace("lake")
        self.table = catalog.create_table("lake.events", day(1).schema)
        with self.table.update_spec() as spec:
            spec.add_identity("day")
        self.path = self.table.location().removeprefix("file://")

    def append(self, rows):
        self.table.append(rows)
        return self.table.current_snapshot().snapshot_id

    def delete(self, condition):
        self.table.delete(condition)

    def add_column(self, rows):
        with self.table.update_schema() as schema:
            schema.add_column("z", DoubleType())
        self.append(rows)


@pytest.fixture(params=[Delta, Iceberg])
def table(request, tmp_path):
    made = request.param(tmp_path)
    made.versions = [made.append(day(number)) for number in (1, 2, 3)]
    return made


def ids(path, **options):
    return dc.read(path, "id", **options).compute()[:, 0].tolist()


def ids_of(*days):
    return [one for number in days for one in day(number)["id"].to_pylist()]


def test_the_newest_snapshot_is_read_without_its_deleted_rows_or_an_earlier_one(table):
    assert ids(table.path) == ids_of(1, 2, 3)
    table.delete("id >= 110 and id < 300")
    assert sorted(ids(table.path)) == [*range(100, 110), *ids_of(3)]
    assert ids(table.path, table_version=table.versions[1]) == ids_of(1, 2)
    with pytest.raises(dc.DaskclusterError, match="table_version"):
        ids(table.path, table_version=77)


def test_partition_columns_come_from_the_log_and_are_no_measurements(table):
    assert open_source(table.path).columns == ("id", "x", "y")
    source = open_source(table.path, keep=["day", "site"])
    kept = pa.concat_tables(batch.kept for part in source.parts for batch in part.batches())
    assert kept.to_pylist()[::40] == [
        day(number).select(["day", "site"]).to_pylist()[0] for number in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    ("condition", "days"),
    [
        (("day", ">=", "2"), (2, 3)),
        (("site", "==", "Zürich"), (1,)),
        (("id", "<", 200), (1,)),
        (("at", ">", "2026-01-03T12:00:00.000500"), (3,)),
    ],
)
def test_filters_prune_files_by_the_log_alone(table, condition, days):
    assert ids(table.path, filters=[condition]) == ids_of(*days)
    files = open_source(table.path, options=ReadOptions(filters=(condition,))).files
    assert len(files) <= len(days) + (condition[0] == "site")
    with pytest.raises(dc.DaskclusterError, match="no rows that meet"):
        ids(table.path, filters=[("day", "==", 9)])


def test_a_column_that_was_added_later_is_missing_in_earlier_rows(table):
    table.add_column(day(4).append_column("z", pa.array(np.ones(40))))
    with pytest.warns(dc.DaskclusterWarning, match="Dropped"):
        assert dc.read(table.path, ["id", "z"]).compute()[:, 0].tolist() == ids_of(4)


def test_a_job_reads_one_snapshot_and_records_it(table, tmp_path):
    config = JobConfig(
        data=table.path,
        k=2,
        columns="x,y",
        output=tmp_path / "out",
        labels={"keep": "id"},
        report=False,
        gate=True,
    )
    with stages.load(config) as rows:
        table.append(day(4))
        table.delete("day == 1" if isinstance(table, Iceberg) else "day = 1")
        model = stages.fit(rows, config)
    run = stages.write(model, config)
    assert pd.read_parquet(f"{run}/labels")["id"].tolist() == ids_of(1, 2, 3)
    assert dc.load(run)._result.provenance["table"]["version"] == table.versions[-1]
    assert run != stages.run_job(config) == stages.run_job(config)


def test_a_copy_of_a_table_is_read_in_its_new_place(table, tmp_path):
    assert ids(shutil.move(table.path, tmp_path / "moved")) == ids_of(1, 2, 3)


def test_a_missing_library_names_the_extra(table, monkeypatch):
    import daskcluster.data.readers.tables as package

    monkeypatch.delattr(package, "iceberg", raising=False)
    for name in ("deltalake", "daskcluster.data.readers.tables.iceberg"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(dc.DaskclusterError, match=rf"daskcluster\[{type(table).__name__.lower()}\]"):
        ids(table.path)


def test_a_version_needs_a_table():
    for data in ("examples/penguins", np.ones((2, 2))):
        with pytest.raises(dc.DaskclusterError, match="`table_version` applies to"):
            dc.read(data, table_version=1)


def test_iceberg_s_columns_are_found_by_id(tmp_path):
    table = Iceberg(tmp_path)
    table.append(day(1))
    first = table.table.metadata_location
    for old, new in (("x", "t"), ("y", "x"), ("t", "y")):
        with table.table.update_schema() as schema:
            schema.rename_column(old, new)
    assert (
        dc.read(table.path, "y", filters=[("y", ">", 5)]).compute()[:, 0].tolist()
        == day(1)["x"].to_pylist()[1::2]
    )
    assert dc.read(first, "y").compute()[:, 0].tolist() == day(1)["y"].to_pylist()


def test_iceberg_s_imported_files_are_read_by_its_name_mapping(tmp_path):
    table = Iceberg(tmp_path)
    pq.write_table(day(1), tmp_path / "plain.parquet")
    table.table.add_files([f"file://{tmp_path}/plain.parquet"])
    with table.table.update_schema() as schema:
        schema.rename_column("x", "renamed")
    assert dc.read(table.path, "renamed").compute()[:, 0].tolist() == day(1)["x"].to_pylist()


def test_a_renamed_member_of_a_record_is_refused_and_a_new_one_is_missing(tmp_path):
    table, rows = Iceberg(tmp_path), day(1).append_column("key", pa.array([{"a": 1}] * 40))
    with table.table.update_schema() as schema:
        schema.union_by_name(rows.schema)
    table.append(rows)

    def keys():
        return (
            next(open_source(table.path, columns="x", keep=["key"]).parts[0].batches()).kept["key"][0].as_py()
        )

    with table.table.update_schema() as schema:
        schema.add_column(("key", "b"), DoubleType())
    assert keys() == {"a": 1, "b": None}
    with table.table.update_schema() as schema:
        schema.rename_column("key.a", "c")
    with pytest.raises(dc.DaskclusterError, match="member a has been renamed"):
        keys()


def test_a_damaged_manifest_is_named(tmp_path):
    table = Iceberg(tmp_path)
    table.append(day(1))
    for manifest in tmp_path.glob("**/*-m0.avro"):
        manifest.write_bytes(manifest.read_bytes()[:200])
    with pytest.raises(dc.DaskclusterError, match="manifest of its snapshot is damaged"):
        ids(table.path)


@pytest.mark.parametrize("version", [-1, 7, 2**70])
def test_an_unknown_version_is_named(table, version):
    with pytest.raises(dc.DaskclusterError, match="table_version"):
        ids(table.path, table_version=version)


def test_iceberg_s_delete_files_and_rival_metadata_are_refused(tmp_path, monkeypatch):
    """pyiceberg writes no delete files, so a manifest's entries are marked as those while it is read."""
    table, real = Iceberg(tmp_path), ManifestFile.fetch_manifest_entry
    table.append(day(1))

    def as_deletes(*given):
        for entry in real(*given):
            entry.data_file[0] = DataFileContent.POSITION_DELETES
            yield entry

    monkeypatch.setattr(ManifestFile, "fetch_manifest_entry", as_deletes)
    with pytest.raises(dc.DaskclusterError, match="position delete files"):
        ids(table.path)
    newest = table.table.metadata_location.removeprefix("file://")
    shutil.copy(newest, newest.replace(".metadata", "0.metadata"))
    with pytest.raises(dc.DaskclusterError, match="that its catalogue names"):
        ids(table.path)


def test_delta_s_deletion_vectors_are_refused_only_where_there_are_any(tmp_path):
    path = tmp_path / "table"
    write_deltalake(path, day(1), configuration={"delta.enableDeletionVectors": "true"})
    assert ids(path) == ids_of(1)
    actions = map(json.loads, (path / f"_delta_log/{0:020}.json").read_text().splitlines())
    [added] = [action["add"] for action in actions if "add" in action]
    # The inline vector of the protocol's specification, which marks six rows.
    vector = {
        "storageType": "i",
        "pathOrInlineDv": "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L",
        "sizeInBytes": 44,
        "cardinality": 6,
    }
    lines = [
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": vector}},
    ]
    (path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, lines)))
    with pytest.raises(dc.DaskclusterError, match="has deletion vectors"):
        ids(path)
