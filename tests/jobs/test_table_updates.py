"""Updates from Delta Lake and Iceberg tables, written and compacted by their own libraries."""

import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from daskcluster.errors import DaskclusterError
from tests.support.expectations import allow_warnings
from tests.support.growing_input import Growing, rows_of
from tests.support.lakehouses import Delta, Iceberg, day

pytestmark = pytest.mark.system


def outcome(model):
    facts = model.provenance.intake
    return model.provenance.n_rows, facts["n_updates"], facts["new_files"]


@pytest.mark.parametrize("kind", [Delta, Iceberg])
def test_appends_are_added_and_deletions_refit(tmp_path, kind):
    table, job = kind(tmp_path), Growing(tmp_path)
    job.settings |= {"data": table.path, "columns": "x,y", "k": 2}
    versions = [table.append(day(number)) for number in (1, 2, 3)]
    assert outcome(job.run(table_version=versions[0])) == (40, 0, 1)
    assert outcome(job.run(table_version=versions[1])) == (80, 1, 1)
    table.add_column(day(4).append_column("z", pa.array([1.0] * 40)))
    assert outcome(job.run(labels={"keep": "id"})) == (160, 2, 2)
    assert sorted(set(pd.read_parquet(f"{job.last}/labels")["id"] // 100)) == [3, 4]
    table.delete("id = 101")
    model = job.run()
    assert outcome(model) == (159, 0, 4)
    assert "deleted or rewritten" in model.provenance.intake["reason"]
    assert outcome(job.run(table_version=versions[1])) == (80, 0, 2)


def test_renamed_iceberg_columns_refit(tmp_path):
    table, job = Iceberg(tmp_path), Growing(tmp_path)
    job.settings |= {"data": table.path, "columns": "x,y", "k": 2, "gate": False}
    table.append(day(1))
    job.run()
    for old, new in (("x", "spare"), ("y", "x"), ("spare", "y")):
        with table.table.update_schema() as schema:
            schema.rename_column(old, new)
    assert "changed or dropped: x, y" in job.run().provenance.intake["reason"]


@pytest.mark.parametrize(("operation", "n_updates"), [("replace", 1), ("overwrite", 0)])
def test_an_iceberg_rewrite_is_no_change_only_if_its_snapshot_says_so(tmp_path, operation, n_updates):
    table, job = Iceberg(tmp_path), Growing(tmp_path)
    job.settings |= {"data": table.path, "columns": "x,y", "k": 2}
    table.append(day(1))
    job.run()
    table.append(day(1, 30))
    # pyiceberg has no compaction, so this makes the commit that Spark's rewrite_data_files would.
    from pyiceberg.io.pyarrow import _dataframe_to_data_files

    iceberg = table.table
    old, rows = [task.file for task in iceberg.scan().plan_files()], iceberg.scan().to_arrow()
    with iceberg.transaction() as change, change.update_snapshot().overwrite() as snapshot:
        for file in old:
            snapshot.delete_data_file(file)
        for file in _dataframe_to_data_files(iceberg.metadata, rows, iceberg.io):
            snapshot.append_data_file(file)
    file = Path(iceberg.metadata_location.removeprefix("file://"))
    metadata = json.loads(file.read_text())
    metadata["snapshots"][-1]["summary"]["operation"] = operation
    file.write_text(json.dumps(metadata))
    assert outcome(job.run()) == (70, n_updates, 1)


@pytest.fixture
def job(tmp_path):
    job = Growing(tmp_path)
    append(job, 1)
    append(job, 2)
    job.run()
    return job


def append(job, number, factor=1):
    write_deltalake(job.data, rows_of(number) * factor, mode="append")


def compact(job):
    DeltaTable(job.data).optimize.compact()


def vacuum(job):
    DeltaTable(job.data).vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)


def test_a_compaction_of_seen_files_is_nothing_new(job):
    run = job.last
    compact(job)
    vacuum(job)
    job.run()
    assert job.last == run
    append(job, 3)
    assert outcome(job.run()) == (900, 1, 1)


def test_new_rows_that_were_compacted_with_old_ones_are_read_from_their_own_files(job):
    for number in (3, 4):
        append(job, number)
        compact(job)
    append(job, 5)
    assert outcome(job.run(labels={"keep": "id"})) == (1500, 1, 3)
    assert sorted(set(pd.read_parquet(f"{job.last}/labels")["id"] // 1000)) == [3, 4, 5]
    job.data = job.data.rename(job.folder / "moved")
    append(job, 6)
    assert outcome(job.run()) == (1800, 2, 1)


@pytest.mark.parametrize(
    ("then", "reason", "n_rows"),
    [(vacuum, "vacuumed", 900), (lambda job: DeltaTable(job.data).delete("id = 1000"), "deleted", 899)],
)
def test_a_compaction_hides_no_loss(job, then, reason, n_rows):
    append(job, 3)
    compact(job)
    then(job)
    model = job.run()
    assert reason in model.provenance.intake["reason"]
    assert model.provenance.n_rows == n_rows


def test_held_rows_do_not_slip_in_with_a_compaction(job):
    append(job, 3, factor=100)
    with allow_warnings("aise"):
        assert job.run().provenance.held_back
    compact(job)
    with pytest.raises(DaskclusterError, match="compacted together"):
        job.run()
    DeltaTable(job.data).delete("x > 1000")
    job.run()
    assert job.latest().provenance.n_rows == 600
