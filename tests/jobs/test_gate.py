"""What the gate holds back and lets pass, and how an output is rolled back."""

import json
import shutil

import numpy as np
import pytest

import daskcluster as dc
from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig, read_config
from tests.support.expectations import allow_warnings, expect_warnings
from tests.support.outputs import PLACES, REPLACED, REPLACED_AGAIN, Output


@pytest.fixture
def out(tmp_path, capsys):
    return Output(tmp_path, capsys)


@pytest.mark.system
@pytest.mark.parametrize("method", ["gmm", "kmeans", "auto"])
def test_suspect_nights_are_held_back_with_the_reason_and_change_no_later_id(out, method):
    good = out.run(out.write(each=200), method=method)
    ids = out.ids(PLACES)
    nights = {
        "max_vanished_weight": {"change": lambda frame: frame * 100},
        "spread of": {"change": lambda frame: frame / 100},
        "its 39 rows are only": {"each": 13},
        "missing values rose": {"change": lambda frame: frame.assign(y=frame["y"].mask(frame.index % 2 > 0))},
    }
    for reason, night in nights.items():
        run = out.run(out.write(**{"each": 200} | night), method=method)
        assert reason in out.runs()[run]["held_back"]
        assert out.marked("latest") == [good]
    drifted = out.run(out.write(REPLACED, each=200), method=method)
    assert out.marked("latest") == [drifted]
    assert out.ids(REPLACED) == [*ids[:2], 3]


@pytest.mark.parametrize("method", ["gmm", "auto"])
def test_a_lost_or_stuck_column_is_held_back(out, method):
    good = out.run(out.write(each=100), method=method)
    changes = [
        lambda frame: frame[["x"]],
        lambda frame: frame.assign(y=None),
        lambda frame: frame.assign(y=np.where(frame["y"] > 9, "high", "low")),
        lambda frame: frame.assign(y=0.0),
        lambda frame: frame.rename(columns=str.upper),
    ]
    for change in changes:
        with allow_warnings("only its ids", "Degenerate", "constant column"):
            run = out.run(out.write(each=100, change=change), method=method)
        assert " y (max_" in out.runs()[run]["held_back"]
        assert out.marked("latest") == [good]


def test_a_column_can_be_left_out_on_purpose(out):
    out.run(out.write(change=lambda frame: frame.assign(z=frame["x"].to_numpy() % 1)))
    night = out.write(change=lambda frame: frame.assign(z=frame["x"].to_numpy() % 1))
    with expect_warnings("only its ids"):
        assert [out.run(night, exclude="z")] == out.marked("latest")


def test_other_units_are_noticed_under_a_logarithm(out):
    def night(unit):
        written = out.write([[0, 0]], 3000, lambda frame: unit * np.exp(1.5 * frame))
        return out.run(written, k=1, parameters={"transforms": {"x": "log", "y": "log"}})

    assert [night(1), night(1)][-1:] == out.marked("latest")
    run = night(100)
    assert "the spread of" in out.runs()[run]["held_back"]


def test_other_units_are_noticed_in_one_cloud_about_zero(out):
    out.run(out.write([[0, 0]]), k=1)
    run = out.run(out.write([[0, 0]], change=lambda frame: frame.assign(y=frame["y"] * 100)), k=1)
    assert "the spread of 'y' changed" in out.runs()[run]["held_back"]


@pytest.mark.parametrize("places", [[[0, 0], [26, 0], [0, 20]], [*PLACES, [90, 90]], PLACES[:2]])
def test_ordinary_drift_is_published(out, places):
    out.run(out.write(), k="2..4")
    with expect_warnings("The best K", when=len(places) != 3):
        assert [out.run(out.write(places, each=150), k="2..4")] == out.marked("latest")


@pytest.mark.parametrize(
    "threshold",
    [{"min_rows": 1300}, {"max_vanished_weight": 0.2}, {"max_shift": 0.5}, {"max_score_drop": 2}],
    ids=lambda threshold: next(iter(threshold)),
)
@pytest.mark.parametrize("method", ["gmm", "kmeans"])
def test_a_threshold_can_be_tightened(out, threshold, method):
    out.run(out.write(), method=method)
    night = out.write(np.add(REPLACED, 1))
    run = out.run(night, method=method, gate=threshold)
    assert next(iter(threshold)) in out.runs()[run]["held_back"]
    assert [out.run(night, method=method)] == out.marked("latest")


def test_the_score_drop_is_the_previous_model_s_own(out):
    first = dc.load(f"{out.path}/runs/{out.run(out.write())}")
    out.run(out.write(np.add(PLACES, 1)), gate={"min_row_ratio": None})
    figures = json.loads(out.command("show", out.path, "--json"))["gate"]
    drop = first.score(out.folder / "1.parquet") - first.score(out.folder / "2.parquet")
    assert figures["score_drop"] == pytest.approx(drop)


def test_a_bad_threshold_is_named_and_the_flag_keeps_the_file_s(tmp_path):
    file = tmp_path / "job.yaml"
    file.write_text("{data: a, output: b, gate: {max_shft: 1}}")
    with pytest.raises(dc.DaskclusterError, match=r"gate: unknown key 'max_shft' \(did you mean 'max_shift'"):
        JobConfig.from_file(file)
    file.write_text("{data: a, output: b, gate: {max_shift: 1}}")
    assert read_config(JobConfig, str(file), {"gate": True}).gate.max_shift == 1
    assert read_config(JobConfig, str(file), {"gate": False}).gate is False


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_rollback_holds_and_no_id_is_reused(out, by_hand):
    good, ids, pointer = out.run(out.write()), out.ids(PLACES), out.folder / "out/latest.json"
    content = pointer.read_bytes()
    bad = out.run(night := out.write(REPLACED))
    pointer.write_bytes(content) if by_hand else out.command("promote", out.path, good)
    assert out.marked("rolled_back") == [bad]
    for gate in (True, False):
        again = out.run(night, gate=gate)
        assert f"{bad} had the same input" in out.runs()[again]["held_back"]
        assert out.marked("latest") == [good]
    out.run(out.write(REPLACED_AGAIN), keep_runs=1)
    assert out.marked("rolled_back") == []
    assert out.ids(REPLACED_AGAIN) == [*ids[:2], 4]
    assert len(out.runs()) == 1
    assert out.run(night) not in out.marked("latest")


def test_a_rollback_rejects_runs_that_are_already_removed(out):
    out.command("pin", out.path, good := out.run(out.write()))
    nights = [out.write(REPLACED), out.write(REPLACED)]
    for night in nights:
        out.run(night, keep_runs=1)
    out.command("promote", out.path, good)
    assert [out.run(night) for night in nights] == out.marked("held_back")


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_run_that_was_accepted_late_keeps_its_ids_and_can_be_rolled_back(out, by_hand):
    out.run(out.write())
    held, good = out.run(out.write(np.multiply(PLACES, 7) + 100)), out.run(out.write())
    pointer = json.dumps({"run": held, "path": f"runs/{held}"})
    (out.folder / "out/latest.json").write_text(pointer) if by_hand else out.command(
        "promote", out.path, held
    )
    out.command("pin", out.path, held)
    out.command("promote", out.path, good)
    assert out.marked("rolled_back") == [held]
    out.run(out.write(REPLACED))
    assert out.ids(REPLACED)[2] == 6


def test_a_lost_pointer_costs_no_id(out):
    out.run(out.write())
    out.run(out.write(REPLACED))
    ids = out.ids(REPLACED)
    (out.folder / "out/latest.json").unlink()
    out.run(out.write(REPLACED))
    assert out.ids(REPLACED) == ids


def test_a_rollback_can_be_undone(out):
    good, bad = out.run(out.write()), out.run(night := out.write(REPLACED))
    out.command("promote", out.path, good)
    out.command("promote", out.path, f"{out.path}/runs/{bad}/")
    assert (out.marked("latest"), out.marked("rolled_back")) == ([bad], [])
    assert out.run(night) == bad


def test_a_held_back_run_can_be_promoted_until_its_new_ids_are_taken(out):
    out.run(out.write())
    first, second = (out.run(out.write(np.multiply(PLACES, 7) + shift)) for shift in (100, 500))
    assert out.marked("held_back") == [first, second]
    out.command("promote", out.path, first[:-3])
    assert dc.load(out.path).cluster_ids_.tolist() == [3, 4, 5]
    assert "under its new ids" in out.command("promote", out.path, second, status=1)
    assert out.marked("latest") == [first]


def test_an_output_without_a_ledger_reuses_no_id_either(out):
    good = out.run(out.write())
    dc.fit(out.folder / f"{out.write(REPLACED)}.parquet", 3, previous=out.path).save(
        old := out.folder / "out/runs/29990101T000000.000000Z-00000000", report=False
    )
    (old / "_SUCCESS").touch()
    shutil.rmtree(out.folder / "out/ledger")
    assert out.marked("latest") == [good]
    out.run(out.write(REPLACED_AGAIN))
    assert out.ids(REPLACED_AGAIN)[2] == 4


def test_a_pinned_run_outlasts_keep_runs(out):
    good = out.run(out.write())
    out.command("pin", out.path, good)
    newest = [out.run(out.write(), keep_runs=1) for _ in range(2)][-1]
    assert (list(out.runs()), out.marked("pinned")) == ([good, newest], [good])
    assert "pinned" in out.command("runs", out.path)
    out.command("pin", out.path, good, "--remove")
    assert [out.run(out.write(), keep_runs=1)] == list(out.runs())
    assert "no complete run" in out.command("pin", out.path, good, status=1)
    assert "no such path" in out.command("runs", out.folder / "nowhere", status=1)


@pytest.mark.parametrize(("gate", "other"), [(True, "fit"), (True, "promote"), (False, "promote")])
def test_a_fit_does_not_undo_what_another_writer_did_meanwhile(out, gate, other):
    good, _ = out.run(out.write()), out.run(out.write())
    with stages.load(config := out.config(out.write(REPLACED), gate=gate)) as rows:
        model, base = stages.fit(rows, config)
    theirs = out.run(out.write(REPLACED_AGAIN)) if other == "fit" else good
    out.command("promote", out.path, good) if other == "promote" else None
    with pytest.raises(dc.DaskclusterError, match=f"its run {theirs} stays the latest"):
        stages.write(model, config, base)
    assert (out.marked("latest"), len(out.marked("held_back"))) == ([theirs], 1)


def test_compare_matches_clusters_whatever_their_ids(out):
    models = [dc.fit(out.folder / f"{out.write(places)}.parquet", 3) for places in (PLACES, REPLACED)]
    for name, model in zip("ab", models, strict=True):
        model.save(out.folder / name, report=False)
    before, after = (
        m.predict(np.array(p, float)).tolist() for m, p in zip(models, (PLACES, REPLACED), strict=True)
    )
    found = json.loads(out.command("compare", out.folder / "a", out.folder / "b", "--json"))
    assert {(row["previous_cluster"], row["cluster"], row["status"]) for row in found["drift"]} == {
        (before[0], after[0], "kept"),
        (before[1], after[1], "kept"),
        (before[2], None, "vanished"),
        (None, after[2], "new"),
    }
    assert f"new: {after[2]}; vanished: {before[2]}" in out.command(
        "compare", out.folder / "a", out.folder / "b"
    )


def test_a_check_fits_nothing_and_tells_a_lasting_fault_by_its_status(out):
    command = ["fit", out.folder / f"{out.write()}.parquet", "-o", out.path, "--check"]
    out.command(*command)
    assert not (out.folder / "out/runs").exists()
    for fault in (["-k", "0"], ["--columns", "z"], ["-k", "2", "-p", "max_itr=3"]):
        assert "error" in out.command(*command, *fault, status=78)
