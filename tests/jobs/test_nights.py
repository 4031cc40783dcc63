"""One output, refitted night after night."""

import shutil

import numpy as np
import pandas as pd
import pytest

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.jobs.config import JobConfig
from daskcluster.jobs.stages import run_job
from daskcluster.jobs.summary import summarize
from tests.support.expectations import expect_warnings

PLACES = [[0, 0], [20, 0], [0, 20]]


@pytest.fixture
def run(tmp_path):
    """Run the job, on new data if `places` are given."""
    seeds = iter(range(100))

    def run(places=None, **settings):
        if places is not None:
            rows = np.random.default_rng(next(seeds)).normal(np.repeat(places, 300, axis=0))
            pd.DataFrame(rows, columns=["x", "y"]).to_parquet(tmp_path / "rows.parquet")
        defaults = {
            "data": tmp_path / "rows.parquet",
            "output": tmp_path / "out",
            "k": "2..6",
            "previous": "latest",
            "report": False,
        }
        return run_job(JobConfig(**defaults | settings))

    return run


def latest(tmp_path):
    return pd.read_json(tmp_path / "out/latest.json", typ="series")["run"]


def runs(tmp_path):
    return sorted(path.name for path in (tmp_path / "out/runs").iterdir())


def test_three_nights_and_a_corrupt_one(run, tmp_path, capsys):
    ids = dc.load(run(PLACES)).predict(np.array(PLACES)).tolist()
    shifted = [[0, 0], [24, 0], [0, 20]]
    nights = [(PLACES, [], []), (shifted, [ids[1]], []), ([*shifted, [30, 30]], [], [3])]
    for places, moved, new in nights:
        folder = run(places, labels={"probabilities": True})
        refit = summarize(dc.load(tmp_path / "out").get_model())["refit"]
        assert (refit["moved"], refit["new"], refit["vanished"]) == (moved, new, [])
        assert refit["previous_score"] < refit["score"]
        assert pd.read_parquet(f"{folder}/labels")["label"].tolist() == np.repeat(ids + new, 300).tolist()
    assert pd.read_parquet(f"{folder}/drift.parquet")["status"].tolist() == ["kept"] * 3 + ["new"]

    (tmp_path / "rows.parquet").write_bytes(b"PAR1 and then nothing")
    with pytest.raises(dc.DaskclusterError, match=r"rows\.parquet"):
        run()
    assert folder.endswith(latest(tmp_path))
    for flags in ([], ["--json"]):
        assert main(["show", str(tmp_path / "out"), *flags]) == 0
    assert "Drift    new: 3" in capsys.readouterr().out


def test_unchanged_input_and_settings_skip_the_fit(run, tmp_path):
    first = run(PLACES)
    assert run() == run(keep_runs=5) == first
    assert (
        len({first, run(labels=True), run(k="2..5"), run(k="2..5", previous="none")})
        == len(runs(tmp_path))
        == 4
    )


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"k": 2}, "is worse than"), ({"parameters": {"max_iter": 1, "tol": 0}}, "did not converge")],
)
def test_the_gate_keeps_the_previous_model(run, tmp_path, settings, reason):
    good = run(PLACES, gate=True)
    with expect_warnings("did not converge", when="parameters" in settings):
        held = run(PLACES, gate=True, keep_runs=1, **settings)
    assert reason in summarize(dc.load(held).get_model())["held_back"]
    assert good.endswith(latest(tmp_path))
    assert len(runs(tmp_path)) == 2
    with expect_warnings("lower edge"):
        assert run(PLACES[:2], gate=True).endswith(latest(tmp_path))


def test_retention_removes_only_our_complete_old_runs(run, tmp_path):
    oldest = run(PLACES)
    spared = ["20200101T000000.000000Z-00000000", "20200101T000000.000000Z-11111111", "champion"]
    for name in spared:
        shutil.copytree(oldest, tmp_path / "out/runs" / name)
    (tmp_path / "out/runs" / spared[0] / "_SUCCESS").unlink()
    (tmp_path / "out/runs" / spared[1] / "model.json").write_text('{"someone": "else"}')
    folders = [run(PLACES, keep_runs=2) for _ in range(3)]
    assert set(runs(tmp_path)) == {*spared, *(folder.rpartition("/")[2] for folder in folders[1:])}
