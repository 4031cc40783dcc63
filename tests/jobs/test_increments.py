"""Incremental labels end as a full run's would, in a folder and in a Delta table."""

import json
import os
from contextlib import suppress
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pandas.testing import assert_frame_equal

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.io.files.listing import File
from daskcluster.io.readers import parquet
from daskcluster.jobs.config import PredictConfig
from daskcluster.jobs.prediction import run_prediction
from tests.support.killing import killed_at

each_format = pytest.mark.parametrize("form", ["parquet", "delta"])


def write_day(day, n=30, key=np.int64):
    os.makedirs(f"in/day={day}", exist_ok=True)
    rows = np.random.default_rng([day, n]).normal(10 * (np.arange(n) % 2)[:, None], size=(n, 2))
    rows[:1, 0] = np.nan
    frame = pd.DataFrame(rows, columns=["a", "b"]).assign(id=(1000 * day + np.arange(n)).astype(key))
    frame.to_parquet(f"in/day={day}/rows.parquet")


@pytest.fixture(autouse=True)
def _days(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day in (2, 4, 6):
        write_day(day)
    dc.KMeans(2).fit(pd.DataFrame({"a": [0.0, 10], "b": [0.0, 10]})).save("model", report=False)


@pytest.fixture
def opened(monkeypatch):
    """The days of which any byte is read."""
    days, real = set(), parquet._open
    monkeypatch.setattr(
        parquet, "_open", lambda file, *rest: days.add(file.partition_keys["day"]) or real(file, *rest)
    )
    return days


def predict(form="parquet", output="labels", **settings):
    job = {"model": "model", "data": "in", "output": output, "keep": "id,day", "incremental": True}
    return run_prediction(PredictConfig(**job | {"format": form} | settings))


def read(form, output="labels"):
    if form == "parquet":
        return pd.read_parquet(output)
    return DeltaTable(output).to_pandas().sort_values("id", ignore_index=True)


def check(form, written, **settings):
    full = predict(form, "full", incremental=False, **settings)
    assert_frame_equal(read(form), read(form, "full"))
    assert [written[key] for key in ("n_rows", "n_unlabelled")] == [full["n_rows"], full["n_unlabelled"]]


@each_format
def test_only_new_and_changed_files_are_read(form, opened):
    predict(form)
    changes = [
        (lambda: write_day(8), {"8"}),
        (lambda: write_day(3), {"3"}),
        (lambda: write_day(4, n=7), {"4"}),
        (lambda: write_day(5, n=0) or write_day(9), {"5", "9"}),
        (lambda: write_day(10, key=np.int32), {"10"}),
        # With nothing to read, the last file still shows the columns.
        (lambda: os.remove("in/day=2/rows.parquet"), {"10"}),
    ]
    for change, days in changes:
        change()
        opened.clear()
        written = predict(form)
        assert opened == days
        check(form, written)
    names = sorted(os.listdir("labels"))
    assert predict(form) == written
    assert sorted(os.listdir("labels")) == names


@each_format
def test_a_full_run_s_labels_are_reused_too(form, opened):
    predict(form, incremental=False)
    write_day(8)
    opened.clear()
    assert (predict(form)["n_reused"], opened) == (3, {"8"})
    write_day(3)
    check(form, predict(form))


@each_format
@pytest.mark.parametrize("change", ["model", "keep", "filters", "type", "part"])
def test_all_is_labelled_again_when_the_old_labels_no_longer_hold(form, change):
    predict(form)
    settings = {"keep": {"keep": "id"}, "filters": {"filters": ["b > 0"]}}.get(change, {})
    if change == "model":
        dc.KMeans(3).fit(pd.DataFrame({"a": [9.0, 0, 11], "b": [9.0, 0, 11]})).save("model", report=False)
    elif change == "type":
        write_day(8, key=np.float64)
    elif change == "part":
        for name in filter(lambda name: name.startswith("part-"), os.listdir("labels")):
            os.remove(f"labels/{name}")
    written = predict(form, **settings)
    assert written["n_reused"] == 0
    check(form, written, **settings)


@each_format
@pytest.mark.parametrize("day", [3, 9])
def test_an_empty_file_with_a_placeholder_schema_is_no_fault(form, day):
    predict(form)
    os.mkdir(f"in/day={day}")
    pd.DataFrame().to_parquet(f"in/day={day}/rows.parquet")
    for _ in range(2):
        check(form, predict(form))


@pytest.mark.parametrize("wide_first", [False, True])
def test_a_kept_type_narrows_when_the_wide_file_goes(wide_first):
    write_day(1, key=np.float64)
    for day in (2, 4, 6) if wide_first else ():
        os.remove(f"in/day={day}/rows.parquet")
    predict()
    write_day(7)
    check("parquet", predict())
    os.remove("in/day=1/rows.parquet")
    check("parquet", predict())
    assert read("parquet")["id"].dtype == np.int64


def test_a_file_of_several_parts_is_reused_whole(opened):
    write_day(4, n=200_000)
    assert predict()["n_parts"] >= 3
    write_day(2, n=5)
    opened.clear()
    written = predict()
    assert opened == {"2"}
    check("parquet", written)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_step_loses_nothing():
    predict()
    for step in count():
        before = read("parquet")
        write_day(4, n=5 + step)
        predict(output="full", incremental=False)
        if not killed_at(step, predict):
            break
        whole = [before.to_dict("list"), read("parquet", "full").to_dict("list")]
        newest = max(name for name in os.listdir("labels") if name.startswith("_labels"))
        with open(f"labels/{newest}") as manifest:
            parts = [f"labels/{part}" for part in json.load(manifest)["parts"]]
        assert pd.read_parquet(parts).to_dict("list") in whole
        with suppress(pa.ArrowInvalid):
            assert read("parquet").to_dict("list") in whole
        assert predict()["n_reused"] >= 2
        assert read("parquet").to_dict("list") == whole[1]
    assert step > 10


def test_each_run_of_a_delta_table_is_one_commit_and_earlier_ones_stay_readable(capsys):
    assert main(["predict", "model", "in", "-o", "labels", "--format", "delta", "--keep", "id"]) == 0
    write_day(8)
    assert (
        main(["predict", "model", "in", "-o", "labels", "--format", "delta", "--keep", "id", "--incremental"])
        == 0
    )
    assert "the labels of 3 files" in capsys.readouterr().out
    assert [len(DeltaTable("labels", version).to_pandas()) for version in (0, 1)] == [90, 120]
    DeltaTable("labels").delete("id < 3000")
    check("delta", predict("delta", keep="id"), keep="id")


def test_keys_take_the_types_that_delta_has():
    keys = {
        "at": pd.to_datetime(["2026-01-01"]).as_unit("ns"),
        "n": np.uint8([200]),
        "c": pd.Categorical(["x"]),
    }
    nested = {"list": [np.uint8([200])], "record": [{"at": pd.Timestamp("2026-01-01"), "n": np.uint8(200)}]}
    pd.DataFrame({"a": [1.0], "b": [1.0], **keys, **nested}).to_parquet("keys.parquet")
    # The table is there before it has a time without a zone.
    for keep in ("n", "at,n,c,list,record"):
        predict("delta", data="keys.parquet", keep=keep)
    (row,) = DeltaTable("labels").to_pyarrow_table().drop_columns("label").to_pylist()
    assert list(row.values()) == [keys["at"][0], 200, "x", [200], nested["record"][0]]
    assert DeltaTable("labels").count() == 1


def test_what_a_delta_table_cannot_take_is_named():
    at = pd.to_datetime(["2026-01-01 00:00:00.000000001"])
    pd.DataFrame({"a": [1.0], "b": [1.0], "id": [1], "ID": [2], "at": at}).to_parquet("keys.parquet")
    faults = [
        ("labels", "id,ID", "ignores case"),
        ("labels", "at", "write Parquet"),
        ("a%20b", "id", "Rename"),
    ]
    for output, keep, message in faults:
        with pytest.raises(dc.DaskclusterError, match=message):
            predict("delta", output, data="keys.parquet", keep=keep)


def test_a_delta_table_s_path_is_no_url():
    for day in (7, 8):
        write_day(day)
        written = predict("delta", "what? #1 at 5%")
    assert len(read("delta", "what? #1 at 5%")) == written["n_rows"] == 150


@pytest.mark.parametrize("incremental", [False, True])
def test_another_s_table_and_a_commit_meanwhile_are_left_alone(monkeypatch, incremental):
    write_deltalake("theirs", pa.table({"x": [1]}))
    predict()
    for form, output in (("delta", "theirs"), ("parquet", "theirs"), ("delta", "labels")):
        with pytest.raises(dc.DaskclusterError, match="new or empty folder"):
            predict(form, output)
    predict("delta", "table")
    write_day(8)
    rival = [lambda: predict("delta", "table", incremental=False, filters=["day == 2"])]
    real = parquet._open
    monkeypatch.setattr(parquet, "_open", lambda *given: (rival and rival.pop()(), real(*given))[1])
    with pytest.raises(dc.DaskclusterError, match="Another writer"):
        predict("delta", "table", incremental=incremental)
    assert len(read("delta", "table")) == 30


@each_format
def test_many_small_files_share_parts_and_only_the_changed_ones_are_read(form, monkeypatch):
    for day in range(10, 200, 2):
        write_day(day, n=day % 7)
    assert predict(form)["n_parts"] < len(os.listdir("in")) / 2
    days, real = set(), File.content
    monkeypatch.setattr(File, "content", lambda file: days.add(file.partition_keys["day"]) or real(file))
    for added, removed in (([51, 100, 300], [60, 62]), ([53, 102], [98])):
        for day in added:
            write_day(day, n=9)
        for day in removed:
            os.remove(f"in/day={day}/rows.parquet")
        days.clear()
        written = predict(form)
        assert days == set(map(str, added))
        check(form, written)
