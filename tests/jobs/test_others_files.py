"""A job and a save leave alone what daskcluster did not write."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import daskcluster as dc
from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig
from daskcluster.store import checkpoints, runs
from daskcluster.store.location import Location


def run(out, k=2, **settings):
    job = {"data": "examples/penguins", "columns": "bill_*", "method": "kmeans", "report": False}
    job["filters"] = [("bill_length_mm", ">", 0)]
    return Path(stages.run_job(JobConfig(output=out, k=k, **job | settings)))


def test_another_program_s_latest_json_stops_a_job_and_a_promotion(tmp_path):
    first = run(tmp_path)
    (tmp_path / "latest.json").write_text(mine := '{"version": 3}')
    with pytest.raises(dc.DaskclusterError, match="not written by daskcluster"):
        run(tmp_path, 3)
    with pytest.raises(dc.DaskclusterError, match="not written by daskcluster"):
        runs.promote(Location.of(tmp_path), first.name)
    assert (tmp_path / "latest.json").read_text() == mine


def test_removing_old_runs_leaves_a_user_s_files_in_them(tmp_path):
    plain, noted = run(tmp_path, 2, labels=True), run(tmp_path, 3, labels=True)
    for name in ("notes.txt", "labels/mine.parquet"):
        (noted / name).write_text("mine")
    run(tmp_path, 4, keep_runs=1)
    assert not plain.exists()
    assert {path.name for path in noted.rglob("*")} == {"notes.txt", "labels", "mine.parquet"}


def test_a_second_save_replaces_our_report_unless_it_was_edited(tmp_path):
    model = dc.KMeans(2, random_state=0).fit(np.arange(20.0).reshape(10, 2))
    model.save(tmp_path / "ours")
    report = shutil.copytree(tmp_path / "ours", tmp_path / "edited") / "report.html"
    report.write_bytes(report.read_bytes().replace(b"</body>", b"My note</body>"))
    with pytest.raises(dc.DaskclusterError, match=r"report\.html is not part"):
        model.save(tmp_path / "edited")
    model.save(tmp_path / "ours", report=False)
    assert not (tmp_path / "ours/report.html").exists()


def test_a_job_s_checkpoint_is_keyed_by_its_rows(tmp_path, monkeypatch):
    counts, real = [], checkpoints.Checkpoint.__init__

    def counting(self, root, identity, rows=None):
        counts.append(rows and rows.n_rows)
        real(self, root, identity, rows)

    monkeypatch.setattr(checkpoints.Checkpoint, "__init__", counting)
    run(tmp_path)
    assert counts[0] == 342
