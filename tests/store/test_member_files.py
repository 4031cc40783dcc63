"""A grouped model is a fixed few checksummed files, which are replaced together."""

import gzip
import json
import shutil
from dataclasses import replace

import pytest
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster import scoring
from daskcluster.store import member_files
from daskcluster.store.location import Location
from tests.support.groups import joined, stores

FILES = ["details.jsonl.gz", "members.jsonl.gz", "model.json", "oddness.jsonl.gz", "outlines.jsonl.gz"]
AWKWARD = ["../x", "a/b", "", "CON", "a", "A", "k" * 10_000, "\0\n"]


@pytest.fixture(scope="module")
def fits():
    rows = stores(["a", "b"])
    return [dc.fit(own[["x", "y"]], 2, method="kmeans") for _, own in rows.groupby("store")]


@pytest.mark.parametrize("held", [2**22, 100])
def test_keys_never_become_paths_and_a_model_outlasts_its_folder(fits, tmp_path, monkeypatch, held):
    monkeypatch.setattr(member_files, "_HELD_BYTES", held)
    own = {key: fits[place % 2] for place, key in enumerate(AWKWARD)}
    joined(own).save(folder := tmp_path / "model", report=False)
    assert sorted(path.name for path in tmp_path.rglob("*")) == sorted(["model", *FILES])
    assert json.loads((folder / "model.json").read_text())["format_version"] == 5
    assert len(gzip.decompress((folder / "members.jsonl.gz").read_bytes()).splitlines()) == len(own)
    models = dc.load(folder)
    shutil.rmtree(folder)
    for key, estimator in own.items():
        assert_array_equal(models[key].cluster_centers_, estimator.cluster_centers_)


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_bytes(b"x")])
def test_a_damaged_file_is_refused(fits, tmp_path, damage):
    joined({"a": fits[0]}).save(tmp_path, report=False)
    damage(tmp_path / "members.jsonl.gz")
    for load in (dc.load, scoring.load):
        with pytest.raises(dc.DaskclusterError, match=r"members\.jsonl\.gz is missing, is damaged"):
            load(tmp_path)


def test_either_kind_of_model_replaces_the_other_but_no_foreign_file(fits, tmp_path):
    fits[0].save(tmp_path, report=False)
    joined({"a": fits[0]}).save(tmp_path, report=False)
    assert sorted(path.name for path in tmp_path.iterdir()) == FILES
    fits[0].save(tmp_path, report=False)
    assert not list(tmp_path.glob("*.gz"))
    (tmp_path / "members.jsonl.gz").write_text("mine")
    with pytest.raises(dc.DaskclusterError, match="not part of a daskcluster model"):
        joined({"a": fits[0]}).save(tmp_path, report=False)


@pytest.mark.parametrize("step", range(9))
def test_a_save_that_stops_leaves_the_old_model_or_the_new(fits, tmp_path, monkeypatch, step):
    joined({"old": fits[0]}).save(tmp_path, report=False)
    move, steps = Location.move_to, iter(range(99))

    def stopping(self, target):
        if next(steps) == step:
            raise OSError("The disk is gone.")
        move(self, target)

    monkeypatch.setattr(Location, "move_to", stopping)
    with pytest.raises(OSError, match="disk is gone"):
        joined({"new": fits[1]}).save(tmp_path, report=False)
    monkeypatch.undo()
    key, fitted = ("new", fits[1]) if step > 4 else ("old", fits[0])
    assert list(dc.load(tmp_path)) == list(scoring.load(tmp_path)) == [key]
    assert_array_equal(dc.load(tmp_path)[key].cluster_centers_, fitted.cluster_centers_)
    joined({"next": fits[0]}).save(tmp_path, report=False)
    assert list(dc.load(tmp_path)) == ["next"]


def test_dormant_groups_are_stored_but_not_offered(fits):
    model = replace(joined({"a": fits[0]}).get_model(), dormant={("b",): fits[1].get_model()})
    dc.GroupedModels(model).save("memory://dormant", report=False)
    models = dc.load("memory://dormant")
    assert list(models) == ["a"]
    assert_array_equal(models.get_model().dormant["b",].fitted.cluster_centers, fits[1].cluster_centers_)
