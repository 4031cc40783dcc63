"""Runs, models and labels are written where the system's calls fail as they do on Windows."""

import errno
import fcntl
import os
import shutil

import pandas as pd
import pytest

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.store import location
from daskcluster.store.location import Location

PENGUINS = "examples/penguins"


@pytest.fixture
def synced(monkeypatch):
    """Make the calls fail as on Windows, and collect the inodes of the files that are synced."""
    real_open, real_rename, inodes = os.open, os.rename, set()

    def open_no_folder(path, *arguments, **keywords):
        if os.path.isdir(path):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return real_open(path, *arguments, **keywords)

    def sync_for_writers(descriptor):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        inodes.add(os.fstat(descriptor).st_ino)

    def rename_over_nothing(source, target):
        if os.path.exists(target):
            raise FileExistsError(errno.EEXIST, "Cannot create a file when that file already exists", target)
        real_rename(source, target)

    monkeypatch.setattr(os, "open", open_no_folder)
    monkeypatch.setattr(os, "fsync", sync_for_writers)
    monkeypatch.setattr(os, "rename", rename_over_nothing)
    monkeypatch.setattr(shutil, "_use_fd_functions", False, raising=False)
    monkeypatch.setattr(location, "_WINDOWS", True)
    return inodes


def test_runs_are_published_synced_promoted_and_labelled(synced, tmp_path):
    (tmp_path / "job.yaml").write_text("report: false")
    out, labels = str(tmp_path / "out"), str(tmp_path / "labels")
    for k in ("2", "3"):
        flags = ["-k", k, "--method=kmeans", "--columns=bill_*", "--labels", f"--config={tmp_path}/job.yaml"]
        assert main(["fit", PENGUINS, "-o", out, *flags]) == 0
        assert dc.load(out).n_clusters == int(k)
        assert main(["predict", out, PENGUINS, "-o", labels]) == 0
    assert pd.read_parquet(labels)["label"].max() >= 2
    for _ in range(2):
        dc.load(out).save(tmp_path / "saved", report=False)
    for folder in ("out/runs", "labels", "saved"):
        assert {path.stat().st_ino for path in (tmp_path / folder).rglob("*") if path.is_file()} <= synced
    assert main(["promote", out, min(os.listdir(tmp_path / "out/runs"))]) == 0
    assert dc.load(out).n_clusters == 2


def test_a_file_is_replaced_in_one_step_once_its_reader_lets_go(synced, tmp_path, monkeypatch):
    file, real, held = Location.of(tmp_path / "latest.json"), os.replace, [True]
    file.write(b"old")

    def replace_unless_held(source, target):
        if held and held.pop():
            raise PermissionError(errno.EACCES, "Access is denied", target)
        real(source, target)

    monkeypatch.setattr(os, "replace", replace_unless_held)
    with open(file.path, "rb") as reader:
        file.write(b"new", durable=True)
        assert reader.read() == b"old"
    assert file.read() == b"new"
