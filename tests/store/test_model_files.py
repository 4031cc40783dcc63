import contextlib
import itertools
import json
import math
import shutil
from pathlib import Path

import pytest
from fsspec.implementations.local import LocalFileSystem
from hypothesis import given, settings
from hypothesis import strategies as st

from daskcluster import DaskclusterError
from daskcluster.methods.arguments import plain
from daskcluster.model.document import to_document
from daskcluster.store.location import Location
from daskcluster.store.model_files import check_pointer, read_model, remove_model, store_report, write_model

RUN = "20260131T020000.123456Z-9f3c1a2b"
# The head and the end of a report of release 0.1.0.
OLD_REPORT = Path(__file__).with_name("old_report.html").read_text()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def stored(model):
    return plain(to_document(model))


def values(record):
    return {
        record.fitted.means[0][0],
        record.tables["components"]["covariance"][0][0][0],
        record.tables["sweep"]["bic"][0],
    }


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_floats_round_trip_exactly(make_record, value):
    write_model(make_record(value), "memory://round-trip")
    record = read_model("memory://round-trip")
    assert {float(found).hex() for found in values(record)} == {value.hex()}
    assert stored(record) == stored(make_record(value))


def test_undefined_scores_become_null_and_other_non_finite_values_are_refused(make_record, tmp_path):
    write_model(make_record(scores={"bic": math.inf, "silhouette": math.nan}), tmp_path)
    assert json.loads((tmp_path / "model.json").read_text())["scores"] == {"bic": None, "silhouette": None}
    with pytest.raises(DaskclusterError, match="'fitted' cannot be saved"):
        write_model(make_record(math.nan), tmp_path)
    assert values(read_model(tmp_path)) == {1.5}


def test_model_json_stands_alone_and_may_be_reindented(make_record, tmp_path):
    write_model(make_record(), tmp_path / "model")
    document = json.loads((tmp_path / "model/model.json").read_text())
    (tmp_path / "copy.json").write_text(json.dumps(document, sort_keys=True))
    assert read_model(tmp_path / "copy.json").tables == {}
    assert stored(read_model(tmp_path / "copy.json")) == stored(make_record())


def test_saving_again_removes_the_earlier_tables_and_nothing_else(make_record, tmp_path):
    (tmp_path / "mine.parquet").write_text("not the model's")
    write_model(make_record(), tmp_path)
    write_model(make_record(tables={"sweep": make_record().tables["sweep"]}), tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {"mine.parquet", "model.json", "sweep.parquet"}


@pytest.mark.parametrize("operation", ["pipe_file", "mv"])
def test_a_save_that_stops_at_any_step_leaves_one_whole_model(make_record, tmp_path, monkeypatch, operation):
    real = getattr(LocalFileSystem, operation)
    for last_step in itertools.count():
        folder = tmp_path / str(last_step)
        write_model(make_record(1.0), folder)
        allowed = iter(range(last_step))

        def failing(*args, allowed=allowed):
            if next(allowed, None) is None:
                raise OSError("No space left on device")
            real(*args)

        with monkeypatch.context() as patch:
            patch.setattr(LocalFileSystem, operation, failing)
            try:
                write_model(make_record(2.0), folder)
                break
            except OSError:
                assert values(read_model(folder)) in ({1.0}, {2.0})
        write_model(make_record(3.0), folder)
        assert values(read_model(folder)) == {3.0}
    assert last_step >= 3
    assert values(read_model(folder)) == {2.0}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:100], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: "[]", "not a daskcluster model"),
        (lambda text: text.replace('"format_version": 2', '"format_version": 6'), "Upgrade daskcluster"),
        (lambda text: text.replace('"fitted"', '"other"'), "lacks fitted"),
        (lambda text: text.replace("1.5", "2.5"), "changed after it was saved"),
    ],
)
def test_a_damaged_model_file_is_named(make_record, tmp_path, edit, message):
    write_model(make_record(), tmp_path)
    file = tmp_path / "model.json"
    file.write_text(edit(file.read_text()))
    with pytest.raises(DaskclusterError, match=rf"model\.json.*{message}"):
        read_model(tmp_path)


def test_a_table_from_another_model_is_named(make_record, tmp_path):
    write_model(make_record(1.0), tmp_path / "a")
    write_model(make_record(2.0), tmp_path / "b")
    shutil.copy(tmp_path / "b/sweep.parquet", tmp_path / "a")
    with pytest.raises(DaskclusterError, match=r"sweep\.parquet is damaged or belongs to another model"):
        read_model(tmp_path / "a")


@pytest.mark.parametrize(("name", "message"), [("", "holds neither"), ("absent", "no such path")])
def test_no_model(tmp_path, name, message):
    with pytest.raises(DaskclusterError, match=message):
        read_model(tmp_path / name)


@settings(max_examples=200)
@given(st.floats(0, 1), st.integers(0, 10**6), st.binary(max_size=3))
def test_a_cut_or_edited_model_file_loads_unchanged_or_is_refused(make_record, place, length, patch):
    record = make_record(tables={})
    file = Location.of("memory://edited/model.json")
    file.remove()
    write_model(record, "memory://edited")
    content = file.read()
    start = int(place * len(content))
    file.write(content[:start] + patch + content[start + length :])
    with contextlib.suppress(DaskclusterError):
        assert stored(read_model("memory://edited")) == stored(record)


@pytest.mark.parametrize("name", ["model.json", "sweep.parquet", "report.html"])
def test_a_file_that_is_no_models_is_not_replaced(name, make_record, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(DaskclusterError, match=f"{name} is not part of a daskcluster model"):
        write_model(make_record(), tmp_path, report=True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


@pytest.mark.parametrize("name", ["drift.parquet", "sweep.parquet", "report.html"])
def test_a_user_s_file_in_a_model_s_folder_is_left_alone_or_refused(name, make_record, tmp_path):
    record = make_record()
    write_model(record, tmp_path)
    (tmp_path / name).write_text("<!doctype html><html>daskcluster, by me</html>")
    before = contents(tmp_path)
    with pytest.raises(DaskclusterError, match=f"{name} is not part of a daskcluster model"):
        write_model(
            make_record(tables=record.tables | {"drift": record.tables["sweep"]}), tmp_path, report=True
        )
    assert contents(tmp_path) == before
    write_model(make_record(2.0, tables={}), tmp_path)
    assert contents(tmp_path).keys() == {"model.json", name}
    remove_model(Location.of(tmp_path))
    assert contents(tmp_path) == {name: before[name]}


@pytest.mark.parametrize("content", ['{"format_version": 2, "layers": []}', "{}", ""])
def test_another_program_s_model_json_is_not_replaced_whatever_lies_beside_it(content, make_record, tmp_path):
    write_model(make_record(), tmp_path)
    (tmp_path / "model.json").write_text(content)
    before = contents(tmp_path)
    with pytest.raises(DaskclusterError, match=r"model\.json is not part"):
        write_model(make_record(), tmp_path)
    remove_model(Location.of(tmp_path))
    assert contents(tmp_path) == before


@pytest.mark.parametrize("release", ["present", "earlier"])
def test_our_report_goes_with_its_model(release, make_record, tmp_path):
    folder = write_model(make_record(), tmp_path)
    if release == "present":
        store_report(folder, "<p>größe</p>")
    else:
        (tmp_path / "report.html").write_text(OLD_REPORT)
    write_model(make_record(2.0), tmp_path, report=True)
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    "edit", [lambda text: text.replace("<body>", "<body>Note"), lambda text: text + "Note"]
)
def test_a_report_that_someone_has_edited_stays(edit, make_record, tmp_path):
    store_report(write_model(make_record(), tmp_path), OLD_REPORT)
    edited = edit((file := tmp_path / "report.html").read_text())
    file.write_text(edited)
    write_model(make_record(2.0), tmp_path)
    assert file.read_text() == edited


@pytest.mark.parametrize(
    ("content", "has_runs", "ours"),
    [
        (f'{{"run": "{RUN}"}}', False, True),
        ('{\n  "run": "2026', True, True),
        ("\0\0\0", True, True),
        ("", False, False),
        ('{"run": "tuesday"}', False, False),
        ('{"version": 3}', True, False),
        ("my notes", True, False),
    ],
)
def test_another_program_s_latest_json_is_told_from_a_damaged_one(content, has_runs, ours, tmp_path):
    (tmp_path / "runs" / (RUN if has_runs else "tuesday")).mkdir(parents=True)
    (tmp_path / "latest.json").write_text(content)
    with contextlib.nullcontext() if ours else pytest.raises(DaskclusterError, match="not written by"):
        check_pointer(Location.of(tmp_path))
