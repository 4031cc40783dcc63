"""Promotions and pins under kills, power cuts and rival writers."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import fsspec
import pytest

from daskcluster import DaskclusterError
from daskcluster.store import ledger
from daskcluster.store.location import Location
from daskcluster.store.model_files import read_model
from daskcluster.store.runs import list_runs, pin, promote, prune, publish
from tests.support.killing import before_step, killed_at
from tests.support.servers import MOTO, started


@pytest.fixture
def runs_in(make_record):
    def make(out, n, options=None):
        provenances = (make_record().provenance.changed(n_rows=9, identity=f"night {i}") for i in range(n))
        records = (make_record(float(i), provenance=item) for i, item in enumerate(provenances))
        return [publish(record, out, options).rpartition("/")[2] for record in records]

    return make


def marked(out, mark):
    return [row["run"] for row in list_runs(out) if row[mark]]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_step_of_a_promotion_loses_nothing(tmp_path, runs_in):
    for step in count():
        out = Location.of(tmp_path / str(step))
        good, bad = runs_in(out.path, 2)
        pin(out, good)
        if not killed_at(step, lambda out=out, good=good: promote(out, good), every_call=True):
            break
        value = read_model(out.path).fitted.means[0][0]
        # The rollback is never visible without the rejection that makes it hold.
        assert value == 1.0 or marked(out, "rolled_back") == [bad]
        promote(out, good)
        assert [marked(out, mark) for mark in ("latest", "pinned", "rolled_back")] == [[good], [good], [bad]]
        assert read_model(out.path).fitted.means[0][0] == 0.0
    assert step > 8


@pytest.mark.parametrize("store", ["disk", "s3"])
@pytest.mark.system
def test_simultaneous_writers_lose_no_change(tmp_path, runs_in, store):
    with started(MOTO, tmp_path) as address:
        options = {"endpoint_url": address, "key": "key", "secret": "secret"}
        url = "s3://lake/out" if store == "s3" else str(tmp_path / "out")
        fsspec.filesystem("s3", **options).mkdir("lake")
        runs, out = runs_in(url, 4, options), Location.of(url, options)
        entry = out / "ledger" / "claimed"
        assert [entry.claim("file", content) for content in (b"first", b"second")] == [True, False]
        with ThreadPoolExecutor(5) as pool:
            promotion = pool.submit(promote, out, runs[1])
            list(pool.map(lambda run: pin(out, run), runs))
        assert [marked(out, mark) for mark in ("latest", "pinned")] == [[promotion.result()], runs]
        assert marked(out, "rolled_back") == runs[2:]


def test_a_pin_at_any_step_of_a_removal_saves_the_run_or_is_refused(tmp_path, runs_in):
    outcomes = set()
    for step in range(5):
        out = Location.of(tmp_path / str(step))
        old, pinned = runs_in(out.path, 2)[0], []

        def try_to_pin(out=out, old=old, pinned=pinned):
            with suppress(DaskclusterError):
                pinned.append(pin(out, old))

        with pytest.MonkeyPatch.context() as patch:
            before_step(patch, step, try_to_pin)
            prune(out, 1)
        assert [row["run"] for row in list_runs(out)][:-1] == pinned
        outcomes.add(bool(pinned))
    assert outcomes == {True, False}


def test_a_run_is_on_the_device_before_latest_names_it(tmp_path, make_record, monkeypatch):
    synced, real = {}, os.fsync

    def note(descriptor):
        synced.setdefault(os.fstat(descriptor).st_ino, []).append((tmp_path / "latest.json").exists())
        real(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    publish(make_record(), tmp_path)
    for path in (*tmp_path.glob("runs/**/*"), tmp_path / "runs", tmp_path / "latest.json"):
        assert False in synced[path.stat().st_ino], path
    assert True in synced[tmp_path.stat().st_ino]


def test_a_damaged_run_is_not_promoted_and_a_damaged_pointer_is_mended(tmp_path, runs_in):
    first, second = runs_in(tmp_path, 2)
    (tmp_path / "runs" / first / "sweep.parquet").write_bytes(b"?")
    (tmp_path / "latest.json").write_text("{")
    with pytest.raises(DaskclusterError, match="is damaged"):
        promote(Location.of(tmp_path), first)
    promote(Location.of(tmp_path), second)
    assert read_model(tmp_path).fitted.means[0][0] == 1.0
    (tmp_path / "ledger/000003/state.json").write_text("{")
    with pytest.raises(DaskclusterError, match="remove its folder"):
        ledger.read(Location.of(tmp_path))
