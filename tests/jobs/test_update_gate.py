"""The gate judges an update's new rows against the past, and keeps a held-back day out of later nights."""

import shutil

import numpy as np
import pytest

from daskcluster.store import runs
from daskcluster.store.location import Location
from tests.support.expectations import allow_warnings
from tests.support.growing_input import Growing

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def year(tmp_path_factory):
    job = Growing(tmp_path_factory.mktemp("year"))
    job.write(1, n=100_000)
    job.run()
    return job


@pytest.fixture
def job(year, tmp_path):
    """A model in which one day is a three-hundredth of the rows."""
    job = Growing(shutil.copytree(year.folder, tmp_path / "copy"))
    with allow_warnings("Dropped", "raise", "Raise"):
        yield job


def hundredfold(frame):
    return frame.assign(x=frame["x"] * 100)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda frame: frame.assign(x=frame["x"] * 2.54), "max_unit_ratio"),
        (lambda frame: frame.assign(x=frame["y"], y=frame["x"]), "swapped"),
        (lambda frame: frame.assign(y=frame["y"] + 50), "max_shift"),
        (lambda frame: frame.assign(y=10.0), "now constant"),
        (lambda frame: frame.assign(y=frame["y"].where(frame.index % 2 == 0)), "max_missing_rise"),
        (lambda frame: frame.iloc[np.where(frame.index % 2, 0, frame.index)], "max_repeat_rise"),
    ],
)
def test_one_bad_day_is_held_back(job, change, fault):
    job.write(2, change=change)
    assert fault in job.run().provenance.held_back
    assert job.holds(1)


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.head(1),
        lambda frame: frame.head(25),
        lambda frame: frame.iloc[::3],
        lambda frame: frame.assign(y=frame["y"] + 70 * (frame.index < 150)),
    ],
    ids=["one row", "few rows", "one cluster", "a new population"],
)
def test_an_ordinary_day_passes(job, change):
    job.write(2, change=change)
    assert job.run().provenance.held_back is None


@pytest.mark.parametrize("way_out", ["mend", "remove", "no gate", "promote"])
def test_later_nights_go_on_without_a_held_day_until_it_is_dealt_with(job, caplog, way_out):
    job.settings["keep_runs"] = None if way_out == "promote" else 1
    job.write(2, change=hundredfold)
    assert job.run().provenance.held_back
    assert job.run().provenance.held_back
    held = job.last
    for day in (3, 4):
        job.write(day)
        assert job.run().provenance.intake["withheld_files"] == 1
    assert job.holds(1, 3, 4)
    assert "Left out files that the gate held back" in caplog.text

    if way_out == "mend":
        job.write(2)
    elif way_out == "remove":
        job.file(2).unlink()
    elif way_out == "promote":
        runs.promote(Location.of(job.out), held)
    job.write(5)
    model = job.run(gate=False if way_out == "no gate" else None)
    assert job.holds(1, *[2] * (way_out != "remove"), 3, 4, 5)
    assert model.provenance.intake["withheld_files"] == 0
    assert model.provenance.intake["n_updates"] > 0
    assert not any("held" in note for note in model.warnings)


def test_removing_the_bad_file_frees_those_that_came_with_it(job):
    job.write(2, n=3000, change=hundredfold)
    job.write(3)
    assert job.run().provenance.held_back
    job.file(2).unlink()
    job.run()
    assert job.holds(1, 3)


def test_a_full_refit_leaves_a_held_day_out_too(job):
    job.write(2, change=hundredfold)
    job.run()
    job.run(max_iter=50)
    assert job.latest().provenance.intake["reason"]
    assert job.holds(1)


@pytest.mark.system
def test_a_held_day_is_remembered_by_runs_of_other_dates(job, caplog):
    job.write(2, change=hundredfold)
    job.run(2)
    job.write(3)
    job.run(3)
    assert "Left out files that the gate held back" in caplog.text
    job.run(3, max_iter=50)
    assert job.holds(1, 3)
    job.write(2, 4)
    job.run(4, max_iter=50)
    assert job.holds(1, 2, 3, 4)


@pytest.mark.parametrize("dated", [False, pytest.param(True, marks=pytest.mark.system)])
def test_too_few_rows_wait_for_more(job, dated):
    job.settings["gate"] = {"min_rows": 700}
    for day in (2, 3):
        job.write(day)
        assert "min_rows" in job.run(day * dated).provenance.held_back
    job.write(4)
    job.run(4 * dated)
    assert job.holds(1, 2, 3, 4)
