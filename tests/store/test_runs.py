import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from daskcluster import DaskclusterError
from daskcluster.store.location import Location
from daskcluster.store.model_files import read_model, write_model
from daskcluster.store.runs import check_output, publish


def value_at(path):
    return read_model(path).fitted.means[0][0]


@pytest.mark.parametrize("protocol", ["", "memory://"])
def test_runs_sort_by_time_and_the_last_is_the_latest(make_record, tmp_path, protocol):
    out = f"{protocol}{tmp_path}/out"
    runs = [publish(make_record(value), out) for value in (1.0, 2.0, 3.0)]
    assert runs == sorted(runs)
    assert value_at(out) == value_at(f"{out}/latest.json") == 3.0
    assert value_at(runs[0]) == value_at(f"{runs[0]}/model.json") == 1.0


def test_simultaneous_runs_stay_apart(make_record, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda value: publish(make_record(value), tmp_path), range(8)))
    assert [value_at(run) for run in runs] == list(range(8))
    assert value_at(tmp_path) in range(8)


def test_a_failed_run_leaves_the_previous_one_latest(make_record, tmp_path, monkeypatch):
    def refuse(self, target):
        raise OSError("No space left on device")

    publish(make_record(1.0), tmp_path)
    monkeypatch.setattr(Location, "move_to", refuse)
    with pytest.raises(OSError, match="No space"):
        publish(make_record(2.0), tmp_path)
    assert value_at(tmp_path) == 1.0


def test_an_output_can_be_moved(make_record, tmp_path):
    publish(make_record(), tmp_path / "before")
    assert value_at((tmp_path / "before").rename(tmp_path / "after [1]")) == 1.5


@pytest.mark.parametrize("content", ["", "[]", '{"run": 3}', '{"run": "../elsewhere"}'])
def test_a_damaged_pointer_is_named(make_record, tmp_path, content):
    publish(make_record(), tmp_path)
    (tmp_path / "latest.json").write_text(content)
    with pytest.raises(DaskclusterError, match=r"latest\.json is damaged"):
        read_model(tmp_path)


def test_a_removed_run_is_named(make_record, tmp_path):
    run = Path(publish(make_record(), tmp_path))
    shutil.rmtree(run)
    with pytest.raises(DaskclusterError, match=run.name):
        read_model(tmp_path)


def test_runs_and_a_saved_model_never_share_a_folder(make_record, tmp_path):
    publish(make_record(), tmp_path / "runs")
    write_model(make_record(), tmp_path / "saved")
    with pytest.raises(DaskclusterError, match="holds a job's runs"):
        write_model(make_record(), tmp_path / "runs")
    with pytest.raises(DaskclusterError, match="holds a saved model"):
        check_output(tmp_path / "saved")


def test_checking_an_output_leaves_no_file_and_refuses_a_file_in_the_way(tmp_path):
    check_output(tmp_path)
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(DaskclusterError, match="a file is in the way"):
        check_output(tmp_path / "file")
