"""A job with `update` counts each file once, whatever happens between its runs."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.errors import DaskclusterError
from daskcluster.io.readers.parquet import ParquetReader
from daskcluster.jobs import stages
from daskcluster.store import runs
from daskcluster.store.location import Location
from tests.support.expectations import allow_warnings
from tests.support.growing_input import PLACES, Growing, rows_of

slow = pytest.mark.system


@pytest.fixture
def job(tmp_path):
    job = Growing(tmp_path)
    job.write(2, 3)
    return job


def facts(model):
    return model.provenance.intake


def promote(job, run):
    runs.promote(Location.of(job.out), run)


def spoil(file):
    """Make a file unreadable, and leave its size and time as they are."""
    status = file.stat()
    file.write_bytes(b"x" * status.st_size)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    "method",
    ["kmeans", *(pytest.param(name, marks=slow) for name in ("minibatch", "gmm", "student", "auto"))],
)
def test_only_new_files_are_opened_and_nothing_new_is_no_run(job, method):
    job.settings["method"] = method
    first = job.run()
    labels = dc.load(job.out).predict(PLACES).tolist()
    spoil(job.file(2))
    spoil(job.file(3))
    job.write(1, 4)
    model, run = job.run(), job.last
    assert (facts(first)["n_updates"], facts(model)["n_updates"]) == (0, 1)
    assert (model.provenance.n_rows, facts(model)["new_rows"], facts(model)["n_files"]) == (1200, 600, 4)
    assert dc.load(job.out).predict(PLACES).tolist() == labels
    job.run()
    assert job.last == run


@slow
def test_the_record_is_beside_model_json_and_outlasts_keep_runs(job):
    sizes = []
    for day in range(4, 10):
        job.write(day)
        model = job.run(keep_runs=1)
        sizes.append(len(json.dumps([facts(model), model.provenance.files])))
    assert job.holds(*range(2, 10))
    assert len(model.tables["seen"]) == 8
    assert max(sizes[1:]) - min(sizes[1:]) < 10


@slow
@pytest.mark.parametrize(
    ("change", "reason", "days"),
    [
        (lambda job: job.write(2, n=200), "were changed: .*day=2026-01-02", (2, 3, 4)),
        (lambda job: job.file(2).unlink(), "removed from the input: .*day=2026-01-02", (3, 4)),
        (lambda job: job.settings.update(filters="x > 0"), "have changed: filters", (2, 3, 4)),
        (lambda job: job.settings.update(columns="x,y", max_iter=50), "columns, max_iter", (2, 3, 4)),
        (lambda job: job.settings.update(k=2), "have changed: k", (2, 3, 4)),
        (lambda job: next(job.out.glob("runs/*/seen.parquet")).unlink(), "no record", (2, 3, 4)),
    ],
)
def test_a_full_refit_says_why(job, caplog, change, reason, days):
    job.run()
    job.write(4)
    change(job)
    model = job.run()
    assert job.holds(*days)
    assert facts(model)["n_updates"] == 0
    assert pd.Series([facts(model)["reason"]]).str.contains(reason).all()
    assert facts(model)["reason"] in caplog.text
    job.write(5)
    assert facts(job.run())["n_updates"] == 1
    assert job.holds(*days, 5)


@slow
def test_a_model_that_cannot_be_updated_is_refitted_only_for_new_files(job):
    job.settings["method"] = "kmedoids"
    job.run()
    run = job.last
    job.run()
    assert job.last == run
    job.write(4)
    model = job.run()
    assert "cannot be updated" in facts(model)["reason"]
    assert model.provenance.n_rows == 900


def test_another_spelling_of_the_path_and_a_moved_folder_are_the_same_files(job, monkeypatch):
    job.run()
    run = job.last
    monkeypatch.chdir(job.folder)
    (job.folder / "link").symlink_to(job.data)
    for data in ("./events/", "out/../events", "link", f"file://{job.data}/*/*.parquet", ["events", "link"]):
        job.run(data=data)
        assert job.last == run
    job.data = job.data.rename(job.folder / "elsewhere")
    job.write(4)
    assert facts(job.run())["new_files"] == 1
    assert job.holds(2, 3, 4)


@slow
def test_a_copy_with_new_times_is_refitted_and_not_added(job):
    job.run()
    job.data = shutil.copytree(job.data, job.folder / "copy", copy_function=shutil.copy)
    assert "write {date} in the path" in facts(job.run())["reason"]
    assert job.holds(2, 3)


@slow
def test_new_files_without_rows_change_nothing(job):
    job.settings["filters"] = "id < 4000"
    job.run()
    run = job.last
    job.write(4, change=lambda frame: frame.head(0))
    job.write(5, change=lambda frame: pd.DataFrame())
    job.run()
    job.write(6)
    job.run()
    assert job.last == run
    job.write(1)
    assert facts(job.run())["n_files"] == 6
    assert job.holds(1, 2, 3)


@slow
def test_text_files_are_read_as_the_first_were(job):
    job.data = job.folder / "text"
    job.data.mkdir()
    rows_of(1).to_csv(job.data / "1.csv", index=False, sep=";", decimal=",")
    job.run()
    run = job.last
    (job.data / "2.csv").write_text("x;y;id\n")
    (job.data / "3.csv").write_text("")
    job.run()
    assert job.last == run
    rows_of(4).assign(extra=1.5)[["extra", "y", "id", "x"]].to_csv(
        job.data / "4.csv", index=False, sep=";", decimal=","
    )
    model = job.run()
    assert (model.provenance.n_rows, model.schema.columns, model.provenance.held_back) == (
        600,
        ("x", "y"),
        None,
    )


@slow
def test_a_file_that_is_being_written_is_taken_once_it_is_whole(job, monkeypatch):
    job.run()
    job.write(4)
    job.file(4).write_bytes(job.file(4).read_bytes()[:500])
    with pytest.raises(DaskclusterError, match="day=2026-01-04"):
        job.run()
    job.write(4)
    read = ParquetReader.read

    def rewriting(*arguments):
        yield from read(*arguments)
        os.utime(job.file(4), (1, 1))

    with monkeypatch.context() as patch:
        patch.setattr(ParquetReader, "read", rewriting)
        with pytest.raises(DaskclusterError, match="changed or removed during the run"):
            job.run()
    assert job.holds(2, 3)
    job.run()
    assert job.holds(2, 3, 4)


def test_days_accumulate_and_neither_a_rerun_nor_a_backfill_counts_twice(job):
    job.write(1)
    for day in (2, 3, 2, 1, 3, 1):
        job.run(day)
    assert job.holds(1, 2, 3)
    assert len(list(job.out.glob("runs/*"))) == 3


@slow
def test_a_changed_day_refits_all_days_and_lost_days_are_held_back(job):
    job.run()
    job.write(4, 5)
    job.run(4)
    job.run(5)
    job.write(4, n=200)
    assert "were changed" in facts(job.run(4))["reason"]
    assert job.holds(2, 3, 4, 5)

    shutil.rmtree(job.file(4).parent)
    job.write(6)
    assert job.run(6).provenance.n_rows == 1400


@slow
@pytest.mark.parametrize("first", [2, None], ids=["a day", "the whole history"])
def test_a_refit_that_has_lost_earlier_days_is_held_back(job, first):
    job.run(first)
    job.run(3)
    shutil.rmtree(job.file(2).parent)
    assert "02/part-0.parquet, which can no longer be found" in job.run(3, k=2).provenance.held_back
    assert job.latest().provenance.n_rows == 600


@slow
def test_days_are_known_again_under_a_moved_root(job):
    job.run(2)
    job.run(3)
    job.data = shutil.copytree(job.data, job.folder / "copy", copy_function=shutil.copy)
    job.run(2)
    assert job.holds(2, 3)


@slow
def test_a_dated_filter_may_widen_and_may_not_pick_one_day(job):
    with pytest.raises(DaskclusterError, match="leave the filter out"):
        job.run(filters="day == {date}")
    config = job.config().model_copy(update={"filters": [("day", "<=", "{date}")]})
    for day in (2, 3):
        stages.run_job(config.with_date(pd.Timestamp(2026, 1, day).date()))
    assert facts(job.latest())["n_updates"] == 1
    assert job.holds(2, 3)


@slow
@pytest.mark.parametrize("dated", [False, True])
def test_a_rollback_takes_the_record_back_too(job, caplog, dated):
    job.run()
    first = job.last
    job.write(4)
    job.run(4 * dated)
    promote(job, first)
    assert "rolled back" in job.run(4 * dated).provenance.held_back
    job.write(5)
    job.run(5 * dated)
    if dated:
        assert "day=2026-01-04. To add them" in caplog.text
        assert job.holds(2, 3, 5)
        job.run(4)
    assert job.holds(2, 3, 4, 5)


@slow
@pytest.mark.parametrize("first", [True, False])
def test_of_two_overlapping_runs_one_publishes(job, first):
    job.write(4)
    if not first:
        job.run(4)
    with stages.load(config := job.config(2)) as rows:
        job.run(3)
        model, base = stages.fit(rows, config)
    with pytest.raises(DaskclusterError, match="Another writer"):
        stages.write(model, config, base)
    job.run(2)
    job.run(4)
    assert job.holds(2, 3, 4)


@slow
def test_a_plain_run_is_continued_if_it_had_the_same_settings(job):
    job.run(update=False)
    job.write(4)
    assert facts(job.run(forget=0.5))["new_files"] == 1
    assert job.run(update=False).provenance.total_weight == 900
    job.write(5)
    assert "other settings" in facts(job.run(max_iter=50))["reason"]
    assert job.holds(2, 3, 4, 5)


@slow
def test_another_model_is_updated_and_then_its_successors(job):
    dc.fit(job.data, k=3, method="kmeans", exclude="id").save(job.folder / "saved", report=False)
    job.settings["previous"] = job.folder / "saved"
    job.run()
    assert job.holds(2, 3)
    for day in (4, 5):
        job.write(day)
        assert facts(job.run(day))["new_files"] == 1
    assert job.holds(2, 3, 4, 5)
    assert facts(job.run(previous="none"))["n_updates"] == 0


@slow
def test_rows_from_outside_the_job_are_not_taken_for_its_own(job):
    job.run()
    job.write(4)
    dc.load(job.out).partial_fit(job.file(4)).save(job.folder / "saved", report=False)
    job.run(previous=job.folder / "saved")
    assert job.holds(2, 3, 4)


@slow
def test_forget_applies_once_for_each_update(job):
    job.settings["forget"] = 0.5
    job.run()
    job.write(4, 5)
    job.run()
    job.run(names={0: "first"})
    assert job.latest().tables["components"]["size"].sum() == pytest.approx(0.5 * 600 + 600)


@slow
def test_labels_and_stability_cover_the_runs_own_rows_and_names_are_kept(job):
    job.run(2, names={0: "first"})
    model = job.run(3, labels={"keep": "id"}, stability=True)
    assert model.tables["stability"]["jaccard"].min() > 0.9
    assert pd.read_parquet(f"{job.last}/labels")["id"].tolist() == rows_of(3)["id"].tolist()
    job.run(2, labels={"keep": "id"}, names={1: "second"})
    assert pd.read_parquet(f"{job.last}/labels")["id"].tolist() == rows_of(3)["id"].tolist()
    job.write(4)
    model = job.run(4)
    assert model.cluster_names == {0: "first", 1: "second"}
    assert "stability" not in model.tables
    assert job.holds(2, 3, 4)


@slow
def test_a_partition_column_may_be_new_each_day(job):
    job.settings |= {"method": "gmm", "columns": "x,y,day", "categorical": "day"}
    job.run()
    job.write(4)
    with allow_warnings("level"):
        model = job.run()
    assert model.provenance.held_back is None
    assert len(model.schema.categorical["day"]) == 3


@slow
def test_the_command_says_what_it_added(job, capsys):
    command = ["fit", f"{job.data}/day={{date}}", "-k", "3", "-o", str(job.out), "--update", "--no-report"]
    for day in (2, 3):
        assert main([*command, "--date", f"2026-01-0{day}"]) == 0
    assert "added 300 rows from 1 of its 2 files" in capsys.readouterr().out


@slow
def test_known_classes_name_the_clusters_of_a_job_and_of_its_updates(job):
    kinds = np.array(["red", "green", "blue"])

    def classed(frame):
        return frame.assign(kind=pd.Series(kinds[frame.index % 3]).where(frame.index < 30))

    job.settings |= {"method": "gmm", "known": "kind", "labels": True}
    job.write(2, 3, change=classed)
    job.run()
    job.write(4, change=classed)
    assert facts(job.run())["n_updates"] == 1
    assert pd.read_parquet(f"{job.last}/labels")["name"].tolist() == kinds.tolist() * 100
    with allow_warnings("gave only its ids"):
        assert "known" in facts(job.run(known=None))["reason"]
