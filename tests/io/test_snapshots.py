"""Delta Lake and Iceberg tables, written by their own libraries."""

import datetime as dt
import json
import shutil
import sys
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.manifest import DataFileContent, ManifestFile
from pyiceberg.types import DoubleType

import daskcluster as dc
from daskcluster.io.memory import streams
from daskcluster.io.opening import open_source
from daskcluster.io.options import ReadOptions
from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig
from tests.support.lakehouses import Delta, Iceberg, day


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
        model, _ = stages.fit(rows, config)
    _, run = stages.write(model, config)
    assert pd.read_parquet(f"{run}/labels")["id"].tolist() == ids_of(1, 2, 3)
    assert dc.load(run).get_model().provenance.table["version"] == table.versions[-1]
    assert run != stages.run_job(config) == stages.run_job(config)


def test_a_copy_of_a_table_is_read_in_its_new_place(table, tmp_path):
    assert ids(shutil.move(table.path, tmp_path / "moved")) == ids_of(1, 2, 3)


def test_a_missing_library_names_the_extra(table, monkeypatch):
    import daskcluster.io.readers as package

    monkeypatch.delattr(package, "iceberg", raising=False)
    for name in ("deltalake", "daskcluster.io.readers.iceberg"):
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
    table, rows = Iceberg(tmp_path), day(1).append_column("all", pa.array([[{"a": 1}]] * 40))
    with table.table.update_schema() as schema:
        schema.union_by_name(rows.schema)
    pq.write_table(rows, tmp_path / "plain.parquet")
    table.table.add_files([f"file://{tmp_path}/plain.parquet"])
    with table.table.update_schema() as schema:
        schema.rename_column("y", "renamed")
        schema.rename_column(("all", "element", "a"), "b")
    assert dc.read(table.path, "renamed").compute()[:, 0].tolist() == day(1)["y"].to_pylist()
    assert kept(table.path, "all") == [[{"b": 1}]] * 40


def kept(path, name, **options):
    source = open_source(path, columns="x", keep=[name], options=ReadOptions(**options))
    return [
        cell for part in source.parts for batch in part.batches() for cell in batch.kept[name].to_pylist()
    ]


def test_the_members_of_iceberg_s_records_are_found_by_id(tmp_path):
    table, records = Iceberg(tmp_path), [{"a": n, "b": -n, "c": 0.5} if n % 3 else None for n in range(40)]
    record = pa.array(records).type
    rows = day(1).append_column("key", pa.array(records))
    rows = rows.append_column("all", pa.array([[one] * (n % 3) for n, one in enumerate(records)]))
    rows = rows.append_column("by", pa.array([[("k", one)] for one in records], pa.map_(pa.string(), record)))
    with table.table.update_schema() as schema:
        schema.union_by_name(rows.schema)
    table.append(rows)
    for above in (("key",), ("all", "element"), ("by", "value")):
        with table.table.update_schema() as schema:
            schema.delete_column((*above, "c"))
            schema.rename_column((*above, "a"), "renamed")
        with table.table.update_schema() as schema:
            schema.rename_column((*above, "b"), "a")
        with table.table.update_schema() as schema:
            schema.add_column((*above, "c"), DoubleType())
    expected = [one and {"renamed": one["a"], "a": one["b"], "c": None} for one in records]
    assert kept(table.path, "key") == expected == table.table.scan().to_arrow()["key"].to_pylist()
    assert kept(table.path, "all") == [[one] * (n % 3) for n, one in enumerate(expected)]
    assert kept(table.path, "by") == [[("k", one)] for one in expected]


def test_an_iceberg_version_has_its_own_schema_and_a_job_s_labels_have_the_fit_s(tmp_path):
    table = Iceberg(tmp_path)
    version = table.append(day(1))
    for old, new in (("x", "t"), ("y", "x"), ("t", "y")):
        with table.table.update_schema() as schema:
            schema.rename_column(old, new)
    then = table.table.scan(snapshot_id=version).to_arrow()["x"].to_pylist()
    assert kept(table.path, "x", table_version=version) == then == day(1)["x"].to_pylist()
    config = JobConfig(
        data=table.path, k=2, columns="y", output=tmp_path / "out", labels={"keep": "y"}, report=False
    )
    assert pd.read_parquet(f"{stages.run_job(config)}/labels")["y"].tolist() == then


def test_a_filter_on_a_widened_iceberg_float_compares_doubles(tmp_path):
    table, rows = Iceberg(tmp_path), day(1).append_column("f", pa.array([0.1] * 40, pa.float32()))
    with table.table.update_schema() as schema:
        schema.union_by_name(rows.schema)
    table.append(rows)
    with table.table.update_schema() as schema:
        schema.update_column("f", DoubleType())
    assert (table.table.scan().to_arrow()["f"].to_numpy() > 0.1).all()
    for sign in (">", "!="):
        assert ids(table.path, filters=[("f", sign, 0.1)]) == ids_of(1)


def edit_log(path, old, new):
    log = path / f"_delta_log/{0:020}.json"
    assert old in log.read_text()
    log.write_text(log.read_text().replace(old, new))


def test_a_delta_column_may_have_been_widened_or_be_spelt_in_another_case(tmp_path):
    write_deltalake(tmp_path, pa.table({"id": [1], "f": pa.array([0.1], pa.float32())}))
    edit_log(tmp_path, '\\"float\\"', '\\"double\\"')
    edit_log(tmp_path, '\\"id\\"', '\\"ID\\"')
    log = tmp_path / f"_delta_log/{0:020}.json"
    # Spark prints a float's bounds in its own few digits.
    log.write_text(log.read_text().replace("0.10000000149011612", "0.1"))
    assert dc.read(tmp_path, "ID", filters=[("f", ">", 0.1)]).compute().tolist() == [[1]]


def test_a_delta_bound_may_lie_in_the_year_10000(tmp_path):
    write_deltalake(tmp_path, pa.table({"id": [1], "to": [dt.datetime(9999, 12, 31, 20, tzinfo=dt.UTC)]}))
    edit_log(tmp_path, "20:00:00Z", "20:00:00-08:00")
    assert ids(tmp_path, filters=[("to", ">", "2026-12-29")]) == [1]


def test_a_table_s_int96_times_keep_their_years(table, tmp_path):
    last = dt.datetime(9999, 12, 31)
    before = set(tmp_path.rglob("*.parquet"))
    table.append(day(4).set_column(3, "at", pa.array([last] * 40)))
    [file] = set(tmp_path.rglob("*.parquet")) - before
    pq.write_table(pq.ParquetFile(file).read(), file, use_deprecated_int96_timestamps=True)
    # The log has the size of the file that was replaced.
    source = open_source(table.path, keep=["at"], options=ReadOptions(filters=[("at", ">", "2026-12-29")]))
    [segment] = source.parts[0].segments
    [(rows, _)] = source.parts[0].reader.read(segment, ["id"], ["at"], 100)
    assert rows.to_pydict() == {"id": ids_of(4), "at": [last] * 40}


def test_a_version_whose_files_are_gone_is_named(table):
    table.delete("id < 200")
    if isinstance(table, Delta):
        DeltaTable(table.path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    else:
        Path(table.table.snapshots()[0].manifest_list.removeprefix("file://")).unlink()
    with pytest.raises(dc.DaskclusterError, match=r"is gone.*later table_version"):
        ids(table.path, table_version=table.versions[0])
    assert ids(table.path) == ids_of(2, 3)


def test_a_delta_scan_serves_a_fit_and_its_labels_and_is_then_let_go(tmp_path):
    for number in (1, 2):
        Delta(tmp_path).append(day(number))
    scan = DeltaTable(Delta(tmp_path).path).scan()
    labels = dc.fit(scan, 2, columns="x", method="kmeans").predict(scan)
    assert len(labels) == 80
    assert len(set(zip(labels, dc.read(scan, "x").compute()[:, 0] > 5, strict=True))) == 2
    rows = weakref.ref(streams._CACHED[id(scan)])
    del scan
    assert len(open_source(day(1).to_reader()).parts) == 1
    assert rows() is None


@pytest.mark.parametrize(("n_old", "n_new", "pruned"), [(3, 1, 0), (1, 3, 0), (6, 1, 3)])
def test_an_iceberg_table_that_was_dropped_and_created_again_is_refused(tmp_path, n_old, n_new, pruned):
    old = Iceberg(tmp_path)
    for _ in range(n_old):
        old.append(day(1))
    for file in sorted(Path(old.path).glob("metadata/*.metadata.json"))[:pruned]:
        file.unlink()
    old.table.catalog.drop_table("lake.events")
    old.table.catalog.drop_namespace("lake")
    new = Iceberg(tmp_path)
    for _ in range(n_new):
        new.append(day(2))
    with pytest.raises(dc.DaskclusterError, match="two table-uuids"):
        ids(new.path)
    assert ids(new.table.metadata_location) == ids_of(2) * n_new


def test_iceberg_s_version_hint_is_followed(tmp_path):
    table = Iceberg(tmp_path)
    for number in (1, 2, 3):
        table.append(day(number))
    folder = Path(table.path, "metadata")
    *committed, failed = sorted(folder.glob("*.metadata.json"))
    for number, file in enumerate(committed, 1):
        file.rename(folder / f"v{number}.metadata.json")
    leftover = failed.rename(folder / "12345678-9abc-4def-8123-456789abcdef.metadata.json")
    assert ids(table.path) == ids_of(1, 2)
    # The hint is written after the commit, so it may lag behind.
    for hint in ("4", "4\n", "2", "v4.metadata.json"):
        (folder / "version-hint.text").write_text(hint)
        assert ids(table.path) == ids_of(1, 2)
    leftover.rename(failed)
    with pytest.raises(dc.DaskclusterError, match="was written after v4"):
        ids(table.path)
    (folder / "version-hint.text").write_text(failed.name.removesuffix(".metadata.json"))
    assert ids(table.path) == ids_of(1, 2, 3)
    (folder / "version-hint.text").write_text("9")
    with pytest.raises(dc.DaskclusterError, match="names no single file"):
        ids(table.path)


@pytest.mark.parametrize("place", ["elsewhere", "elsewhere/metadata", "lake/events/logs/deep"])
def test_iceberg_s_metadata_may_lie_elsewhere(tmp_path, place):
    table = Iceberg(tmp_path, {"write.metadata.path": f"file://{tmp_path}/{place}"})
    table.append(day(1))
    table.delete("id >= 110")
    assert ids(table.table.metadata_location) == list(range(100, 110))
    with pytest.raises(dc.DaskclusterError, match="data files of a table in the Iceberg format"):
        ids(table.path)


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
