import errno
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pandas as pd
import pyarrow as pa
import pytest

from daskcluster import DaskclusterError
from daskcluster.store import labels
from daskcluster.store.location import Location
from daskcluster.store.model_files import read_model
from daskcluster.store.runs import publish
from tests.support.killing import before_step, killed_at

SCHEMA = pa.schema({"label": pa.int64()})


def stage(staging, value, n_parts):
    table = pa.table({"label": [value]})
    return [name for _ in range(n_parts) for name in staging.write([table], SCHEMA)]


def write(folder, value, n_parts=2):
    with (target := labels.LabelFolder(Location.of(folder))).new_run() as staging:
        target.commit(staging, stage(staging, value, n_parts), {}, SCHEMA)


def read(folder):
    return pd.read_parquet(folder)["label"].tolist()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_step_leaves_whole_labels_and_never_a_readable_mix(tmp_path):
    whole = ([1, 1, 1], [2, 2])
    for step in count():
        write(tmp_path, 1, 3)
        assert read(tmp_path) == whole[0]
        assert len([path for path in tmp_path.iterdir() if path.suffix != ".tmp"]) == 4
        if not killed_at(step, lambda: write(tmp_path, 2)):
            break
        manifest = json.loads(max(tmp_path.glob("_labels-*.json")).read_text())
        assert read([tmp_path / part for part in manifest["parts"]]) in whole
        with suppress(pa.ArrowInvalid):
            assert read(tmp_path) in whole
    assert step > 10
    assert read(tmp_path) == whole[1]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_step_leaves_the_previous_model_whole(tmp_path, make_record):
    publish(make_record(1.0), tmp_path)
    record = make_record(2.0)
    for step in count():
        if not killed_at(
            step, lambda: publish(record, tmp_path, None, lambda run: write(f"{run}/labels", 2))
        ):
            break
        model = read_model(tmp_path)
        assert model.fitted.means[0][0] == model.tables["sweep"]["bic"][0] == 1.0
    assert step > 10
    assert read_model(tmp_path).fitted.means[0][0] == 2.0


# The steps up to the new manifest: three for each probe, two for the guard, two parts, and two for itself.
@pytest.mark.parametrize("step", range(12))
def test_a_full_disk_leaves_the_previous_labels(tmp_path, monkeypatch, step):
    def refuse():
        raise OSError(errno.ENOSPC, "No space left on device")

    write(tmp_path, 1)
    before_step(monkeypatch, step, refuse)
    with pytest.raises(OSError, match="No space"):
        write(tmp_path, 2)
    assert read(tmp_path) == [1, 1]


def test_a_repeated_task_leaves_nothing(tmp_path):
    with (target := labels.LabelFolder(Location.of(tmp_path))).new_run() as staging:
        stage(staging, 1, 1)
        target.commit(staging, stage(staging, 1, 1), {}, SCHEMA)
    assert read(tmp_path) == [1]
    assert len(list(tmp_path.iterdir())) == 2


def test_a_run_that_is_overtaken_says_so(tmp_path):
    def slow():
        with (target := labels.LabelFolder(Location.of(tmp_path))).new_run() as staging:
            staged = stage(staging, 1, 3)
            write(tmp_path, 2)
            target.commit(staging, staged, {}, SCHEMA)

    with pytest.raises(DaskclusterError, match="began later"):
        slow()
    assert read(tmp_path) == [2, 2]


def test_simultaneous_runs_leave_the_labels_of_one(tmp_path):
    def attempt(value):
        with suppress(DaskclusterError):
            write(tmp_path, value, value)

    for _ in range(10):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(attempt, range(1, 5)))
        found = read(tmp_path)
        assert found
        assert found == [len(found)] * len(found)


def test_a_long_task_ends_its_files_and_keeps_the_order(tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "BATCH_BYTES", 32)
    with (target := labels.LabelFolder(Location.of(tmp_path))).new_run() as staging:
        staged = staging.write((pa.table({"label": [row]}) for row in range(101)), SCHEMA)
        target.commit(staging, staged, {}, SCHEMA)
    assert len(staged) == 4
    assert read(tmp_path) == list(range(101))
