"""Small files that are read together give what they give one by one, and a fault still names its file."""

import gzip
import pickle
from dataclasses import replace
from functools import partial

import fsspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster.errors import DaskclusterError
from daskcluster.io.files.listing import File, list_files
from daskcluster.io.opening import open_source
from daskcluster.io.options import ReadOptions
from daskcluster.io.readers.csv import CsvReader
from daskcluster.io.readers.precedent import inspect_text

WRITERS = {
    "parquet": pd.DataFrame.to_parquet,
    "csv": partial(pd.DataFrame.to_csv, index=False),
    "csv.gz": partial(pd.DataFrame.to_csv, index=False),
    "jsonl": partial(pd.DataFrame.to_json, orient="records", lines=True, double_precision=15),
}
each_format = pytest.mark.parametrize("form", WRITERS)


def write(folder, form, change=lambda frame: frame):
    """Write twelve files, of which the eighth is changed, and return all their rows."""
    frames = []
    for number in range(12):
        frame = pd.DataFrame(np.random.default_rng(number).random((1 + number % 4, 2)), columns=["a", "b"])
        frame = frame.assign(name=f"file, {number}")
        frame = change(frame) if number == 7 else frame
        (folder / f"day={number // 5}").mkdir(exist_ok=True)
        WRITERS[form](frame, folder / f"day={number // 5}" / f"{number}.{form}")
        frames.append(frame.assign(day=number // 5, number=number))
    return pd.concat(frames)


@each_format
def test_rows_keys_and_filters_are_those_of_each_file(tmp_path, load, form):
    rows = write(tmp_path, form).query("a > 0.3")
    options = ReadOptions(filters=(("a", ">", 0.3),))
    result = load(tmp_path, columns=["a", "b", "day"], keep=["name", "day"], options=options)
    assert_allclose(result.values, rows[["a", "b", "day"]])
    assert result.kept == rows[["name", "day"]].to_dict("list")
    (batch,) = result.batches
    assert [length for _, length in batch.files] == np.bincount(rows["number"], minlength=12).tolist()


@each_format
def test_a_file_with_its_columns_in_another_order_is_matched_by_name(tmp_path, load, form):
    rows = write(tmp_path, form, lambda frame: frame[["name", "b", "a"]])
    assert_allclose(load(tmp_path).values, rows[["a", "b"]])


@each_format
@pytest.mark.parametrize(
    "change",
    [lambda frame: frame.drop(columns="b"), lambda frame: frame.assign(b="high")],
    ids=["lacks", "text"],
)
def test_a_file_with_other_columns_is_named(tmp_path, load, form, change):
    write(tmp_path, form, change)
    with pytest.raises(DaskclusterError, match=rf"/7\.{form} (lacks|holds)"):
        load(tmp_path)


@each_format
def test_a_value_that_a_model_refuses_is_traced_to_its_file(tmp_path, form):
    write(tmp_path, form, lambda frame: frame.assign(b=[1, np.nan, 1, 1]))
    model = dc.KMeans(2, missing="raise").fit(pd.DataFrame({"a": [0.0, 1], "b": [0.0, 1]}))
    for call in (lambda: model.predict(tmp_path).compute(), lambda: model.fit(tmp_path)):
        with pytest.raises(DaskclusterError, match=rf"'b' of \S+/7\.{form} has"):
            call()


@pytest.mark.parametrize(
    ("form", "content", "fault"),
    [
        ("csv", b'a,b,name\n1,2,"open\n', "not closed"),
        ("csv", b"a,b,name\n1,2,x\n3,4,y\n5,6,z,w\n", "line 4"),
        ("csv", b"a,b,name\n1,2,x\n3,4,y\nTotal,6,\n", "totals"),
        ("csv.gz", gzip.compress(b"a,b,name\n1,2,x\n")[:-9], "not a complete gzip"),
        ("jsonl", b'{"a": 1, "b": 2, "name": "x"}\n{"a": 1,\n', "Line 2"),
        ("parquet", None, "not readable"),
    ],
    ids=range(6),
)
def test_a_damaged_file_is_named(tmp_path, load, form, content, fault):
    write(tmp_path, form)
    path = tmp_path / "day=1" / f"7.{form}"
    path.write_bytes(content or b"PAR1" + b"\xff" * 60 + path.read_bytes()[64:])
    with pytest.raises(DaskclusterError, match=rf"(?=.*/7\.{form}).*{fault}"):
        load(tmp_path)


def test_blank_lines_quoted_lines_and_a_missing_last_line_end(tmp_path, load):
    bodies = ["1,x", "2,y\r\n", '3,"two\nlines"\n', "\n4,z\n\n5,z\n", "", "6,w\n"]
    for number, body in enumerate(bodies):
        (tmp_path / f"{number}.csv").write_text(f"a,name\n{body}", newline="")
    for pattern, values in (("*", [1, 2, 3, 4, 5, 6]), ("[0145]*", [1, 2, 6]), ("[0125]*", [1, 2, 3, 6])):
        assert load(f"{tmp_path}/{pattern}", keep=["name"]).values.ravel().tolist() == values


def test_a_later_pass_reads_nothing_but_notices_a_change(tmp_path, monkeypatch):
    write(tmp_path, "parquet")
    (part,) = open_source(tmp_path).parts
    (first,) = part.batches()
    fetched, real = [], File.content
    monkeypatch.setattr(File, "content", lambda file: fetched.append(file) or real(file))
    assert_array_equal(next(part.batches()).values, first.values)
    assert not fetched
    # The rows do not travel with the part.
    assert_array_equal(next(pickle.loads(pickle.dumps(part)).batches()).values, first.values)
    assert len(fetched) == 12
    (tmp_path / "day=1" / "7.parquet").write_bytes(b"new")
    with pytest.raises(DaskclusterError, match=r"/7\.parquet was changed"):
        list(part.batches())


CELLS = [
    "1",
    "987",
    "1.250",
    "2.5",
    "007",
    "a7",
    "",
    "NA",
    "yes",
    "word",
    "3 mm",
    "$4",
    '"1,5"',
    '"x;y"',
    "1;2",
]


@pytest.mark.system
@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(["a,b\n", "0,1\n", "a,2020\n", ",b\n", "a\n", "#a,b\n", ""]),
    st.lists(st.sampled_from(CELLS), min_size=1, max_size=4),
    st.sampled_from([{}, {}, {"header": False}, {"header": True}, {"decimal": ","}, {"skip_rows": 0}]),
    st.integers(0, 99),
)
def test_a_shared_layout_is_the_one_that_the_file_has_alone(header, cells, given, seed):
    rng, store = np.random.default_rng(seed), fsspec.filesystem("memory")
    for number in range(8):
        rows = rng.choice([*cells, "2.5"], (rng.integers(1, 4), 1 if header == "a\n" else 2))
        store.pipe(f"/shared-layouts/{number}.csv", (header + "\n".join(map(",".join, rows))).encode())
    options, reader = ReadOptions(**given), CsvReader()
    files, inspect = (
        list_files("memory://shared-layouts", options),
        partial(inspect_text, reader, options=options),
    )
    for place, layout in reader.shared_layouts(files, options, inspect).items():
        alone = inspect(files[place])
        assert layout == replace(alone, dialect=replace(alone.dialect, spaced=layout.dialect.spaced))
    store.rm("/shared-layouts", recursive=True)


def test_like_csv_files_are_not_inspected_one_by_one(tmp_path):
    write(tmp_path, "csv")
    options, reader, inspected = ReadOptions(), CsvReader(), []

    def inspect(file):
        inspected.append(file)
        return inspect_text(reader, file, options)

    assert len(reader.shared_layouts(list_files(str(tmp_path), options), options, inspect)) == 12
    assert len(inspected) <= 2
