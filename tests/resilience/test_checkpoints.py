"""A job that is run again carries on from where it was stopped."""

import io
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import daskcluster as dc
from daskcluster.engine.loading import load
from daskcluster.engine.scheduling import Scheduler
from daskcluster.jobs.config import JobConfig
from daskcluster.jobs.stages import run_job
from daskcluster.methods.arguments import plain
from daskcluster.methods.mixture import em, moves
from daskcluster.methods.registry import METHODS
from daskcluster.store import checkpoints
from daskcluster.store.location import Location
from tests.support.classes import cells
from tests.support.expectations import expect_warnings
from tests.support.mixtures import generate

# The driver kills itself just before its nth rename, so a finished draft is left behind too.
DOOMED = """
import itertools, os, signal, sys
from daskcluster.cli import main
from daskcluster.store.location import Location

count, move, fatal = itertools.count(1), Location.move_to, int(sys.argv.pop())
Location.move_to = lambda *a: os.kill(os.getpid(), signal.SIGKILL) if next(count) == fatal else move(*a)
main()
"""


def write_rows(path, seed=0):
    generator = np.random.default_rng(seed)
    rows = generator.normal(3 * generator.integers(0, 2, (100_000, 2)))
    pd.DataFrame(rows, columns=["a", "b"]).to_parquet(path)
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("data") / "rows.parquet")


@pytest.fixture
def passes(monkeypatch):
    """The passes that are really made. Setting `limit` interrupts the job after that many."""

    class Passes(list):
        limit = None

    made, map_reduce = Passes(), Scheduler.map_reduce

    def counted(*arguments):
        if len(made) == made.limit:
            made.limit = None
            raise KeyboardInterrupt
        made.append(1)
        return map_reduce(*arguments)

    monkeypatch.setattr(Scheduler, "map_reduce", counted)
    return made


def result(out):
    record = dc.load(out).get_model()
    return plain(record.fitted.stored()), record.tables["sweep"].to_json(), record.provenance.n_passes


def interrupt(config, passes, after):
    passes[:], passes.limit = [], after
    with pytest.raises(KeyboardInterrupt):
        run_job(config)
    passes.clear()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.system
def test_every_method_resumes_without_repeating_a_pass(method, data, tmp_path, passes, caplog):
    parameters = {"sample_size": 300, "metric": "mahalanobis"} if method in ("kmedoids", "linkage") else {}
    parameters |= {"linkage": "average"} if method == "linkage" else {}
    settings = {"data": data, "k": "3..5", "method": method, "parameters": parameters, "report": False}
    with expect_warnings("slices", when=method == "auto"):
        run_job(JobConfig(output=tmp_path / "calm", checkpoint=False, **settings))
    n_passes, config = len(passes), JobConfig(output=tmp_path / "out", **settings)
    interrupt(config, passes, n_passes - 1)
    with expect_warnings("slices", when=method == "auto"):
        run_job(config)
    assert len(passes) == 1
    assert "Resuming from a checkpoint" in caplog.text
    assert result(tmp_path / "out") == result(tmp_path / "calm")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["latest.json", "ledger", "runs"]


@pytest.mark.system
@pytest.mark.parametrize("spread", [False, True])
def test_a_search_with_trades_resumes_without_repeating_one(spread, tmp_path, passes, monkeypatch):
    made, trades = [], moves.trades
    monkeypatch.setattr(moves, "trades", lambda *given: made.append(1) or trades(*given))
    if spread:
        monkeypatch.setattr(em, "_WORTH_A_SLICE", 5e5)
    rows = pd.DataFrame(generate(4, 12, seed=3).rows(100_000, 0), columns=list("abcd"))
    rows.to_parquet(data := tmp_path / "rows.parquet")
    settings = {"data": data, "k": 12, "method": "gmm", "report": False}
    run_job(JobConfig(output=tmp_path / "calm", checkpoint=False, **settings))
    assert made
    interrupt(config := JobConfig(output=tmp_path / "out", **settings), passes, len(passes) - 1)
    made.clear()
    run_job(config)
    assert not made
    assert result(tmp_path / "out") == result(tmp_path / "calm")


@pytest.mark.system
def test_kill_9_at_several_points_then_a_rerun_gives_the_same_model(data, tmp_path, monkeypatch):
    renames, move_to = [], Location.move_to
    monkeypatch.setattr(Location, "move_to", lambda *arguments: renames.append(move_to(*arguments)))
    run_job(JobConfig(data=data, k="3..5", output=tmp_path / "calm"))
    for point in (2, len(renames) // 2, len(renames) - 3, len(renames)):
        out = tmp_path / str(point)
        command = [sys.executable, "-c", DOOMED, "fit", data, "-k", "3..5", "-o", out, str(point)]
        assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
        assert not (out / "latest.json").exists()
        run_job(JobConfig(data=data, k="3..5", output=out, report=False))
        assert result(out) == result(tmp_path / "calm")


@pytest.mark.parametrize("change", ["data", "settings", "damage"])
def test_a_checkpoint_of_other_data_or_settings_or_a_damaged_one_is_not_used(change, tmp_path, passes):
    settings = {"data": write_rows(tmp_path / "rows.parquet"), "k": 4, "method": "kmeans", "report": False}
    interrupt(JobConfig(output=tmp_path / "out", **settings), passes, 1)
    if change == "data":
        write_rows(tmp_path / "rows.parquet", seed=1)
    elif change == "settings":
        settings["criterion"] = "aic"
    else:
        for path in (tmp_path / "out").rglob("*.npz"):
            path.write_bytes(path.read_bytes()[:-40])
    run_job(JobConfig(output=tmp_path / "out", **settings))
    n_passes = len(passes)
    run_job(JobConfig(output=tmp_path / "calm", **settings))
    assert len(passes) == 2 * n_passes
    assert result(tmp_path / "out") == result(tmp_path / "calm")


@pytest.mark.parametrize("method", ["kmeans", "minibatch"])
def test_k_means_resumes_with_gaps_and_transforms(method, data, tmp_path, passes):
    rows = pd.read_parquet(data)
    rows.mask(np.random.default_rng(0).random(rows.shape) < 0.2).to_parquet(tmp_path / "gaps.parquet")
    settings = {"data": tmp_path / "gaps.parquet", "k": 3, "method": method, "report": False}
    settings |= {"missing": "keep", "parameters": {"transforms": {"a": "asinh"}}}
    with expect_warnings("Dropped"):
        run_job(JobConfig(output=tmp_path / "calm", checkpoint=False, **settings))
    n_passes, config = len(passes), JobConfig(output=tmp_path / "out", **settings)
    interrupt(config, passes, n_passes - 1)
    with expect_warnings("Dropped"):
        run_job(config)
    assert len(passes) == 1
    assert result(tmp_path / "out") == result(tmp_path / "calm")


def arrays_in(content):
    with np.load(io.BytesIO(content)) as archive:
        return [archive[name] for name in archive]


def n_found(values, arrays):
    """Count the values whose bytes occur in the arrays, at any offset and whatever the arrays' types."""
    content = b"".join(array.tobytes() for array in arrays)
    numbers = [np.frombuffer(content, np.uint64, (len(content) - start) // 8, start) for start in range(8)]
    return np.isin(values.ravel().view(np.uint64), np.concatenate(numbers)).sum()


@pytest.mark.parametrize("method", ["auto", "gmm", "kmeans", "kmedoids"])
@pytest.mark.system
def test_a_checkpoint_shows_no_value_of_the_input(method, data, tmp_path, monkeypatch):
    rows = pd.read_parquet(data)
    rows.loc[7] = 9_876_543.21, 1_234.56
    rows.to_parquet(tmp_path / "rows.parquet")
    packed, pack = [], checkpoints.pack
    monkeypatch.setattr(checkpoints, "pack", lambda value: packed.append(pack(value)) or packed[-1])
    monkeypatch.setattr(checkpoints.Checkpoint, "discard", lambda self: None)
    settings = {"k": 4, "method": method, "transforms": {}, "report": False}
    with expect_warnings("Degenerate", when=method == "gmm"):
        run_job(JobConfig(data=tmp_path / "rows.parquet", output=tmp_path / "out", **settings))
    stored = [array for path in tmp_path.rglob("*.npz") for array in arrays_in(path.read_bytes())]
    assert n_found(rows.to_numpy(), stored) == 0
    # The search does find them in the results before those are stored. The automatic fit's steps hold no
    # rows.
    n_plain = n_found(rows.to_numpy(), [array for content in packed for array in arrays_in(content)])
    assert packed
    assert (n_plain > 0) == (method != "auto")


def test_only_the_same_rows_open_a_step(tmp_path):
    def remembered(shift, result):
        with load(np.arange(20.0).reshape(10, 2) + shift) as rows:
            return checkpoints.Checkpoint(Location.of(tmp_path), "job", rows).remember("step", lambda: result)

    assert remembered(0, "first") == remembered(0, "again") == "first"
    [first] = tmp_path.rglob("*.npz")
    assert remembered(1, "other") == "other"
    [other] = set(tmp_path.rglob("*.npz")) - {first}
    first.replace(other)
    assert remembered(1, "anew") == "anew"


def test_discarding_leaves_the_user_s_folder_and_files(data, tmp_path, passes):
    settings = {
        "data": data,
        "k": 4,
        "method": "kmeans",
        "report": False,
        "checkpoint": str(tmp_path / "mine"),
    }
    interrupt(config := JobConfig(output=tmp_path / "out", **settings), passes, 1)
    [folder] = (tmp_path / "mine").iterdir()
    (note := folder / "notes.npz").write_text("mine")
    run_job(config)
    assert list(folder.iterdir()) == [note]
    note.unlink()
    run_job(JobConfig(output=tmp_path / "again", **settings))
    assert list((tmp_path / "mine").iterdir()) == []


@pytest.mark.system
@pytest.mark.parametrize("k", [None, 3])
def test_a_fit_with_known_classes_resumes_as_the_same_model(k, tmp_path, passes, caplog):
    cells([60] * 3, ["T", "B", None], 0.2)[0].to_parquet(data := tmp_path / "cells.parquet")
    settings = {"data": data, "k": k, "known": "type", "report": False}
    run_job(JobConfig(output=tmp_path / "calm", checkpoint=False, **settings))
    config = JobConfig(output=tmp_path / "out", checkpoint=True, **settings)
    interrupt(config, passes, len(passes) - 1)
    run_job(config)
    assert "Resuming from a checkpoint" in caplog.text
    assert result(tmp_path / "out") == result(tmp_path / "calm")
