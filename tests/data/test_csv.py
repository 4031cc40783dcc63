import gzip

import fsspec
import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.local import LocalFileOpener
from numpy.testing import assert_array_equal

from daskcluster.data.opening import open_source
from daskcluster.errors import DaskclusterError

# More rows than the sniffer samples.
LONG = "a,b,note\n" + "1,2,x\n" * 30_000


@pytest.fixture
def csv(tmp_path):
    def csv(text, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return csv


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,NA\n2.5,4\n",
        "a;b\r\n1;\r\n2.5;4\r\n",
        "\ufeffa\tb\n1\tNA\n2.5\t4",
        "a, b\n1, NA\n2.5, 4\n",
        'a,note,b\n1,"two\nlines, ""quoted""",\n"2.5",x,4\n',
        "colour,a,b\n#fff,1,\nred,2.5,4\n",
        ",a,b\n0,1,\n1,2.5,4\n",
        '"","a","b"\n"1",1,NA\n"2",2.5,4\n',
    ],
)
def test_dialects(csv, load, text):
    result = load(csv(text))
    assert result.source.columns == ("a", "b")
    assert_array_equal(result.values, [[1, np.nan], [2.5, 4]])


def test_floats_are_exact(csv, load):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)) * [1e-9, 1e12], columns=["a", "b"])
    assert_array_equal(load(csv(gzip.compress(frame.to_csv().encode()), "a.csv.gz")).values, frame)


def test_a_late_float_and_a_late_quoted_newline(csv, load):
    result = load(csv(LONG + '1.5,2,"x,\ny"\n'), keep=["note"])
    assert (len(result.values), result.values[-1, 0], result.kept["note"][-1]) == (30_001, 1.5, "x,\ny")


@pytest.mark.parametrize("text", ["a,b,note\n1,2,x\n3,4,x\n", LONG], ids=["early", "late"])
def test_a_stray_word_is_reported(csv, load, text):
    with pytest.raises(DaskclusterError, match=r"'b' of .*data\.csv holds 'oops'"):
        load(csv(text + "1,oops,x\n"))


@pytest.mark.parametrize(
    "text",
    ["", "a,b\n1,2\n3,4\n5,6,7\n", LONG + "1,2,x,4\n", LONG * 20 + "1\n", b"a,b\n1,caf\xe9\n"],
    ids=["empty", "ragged", "late ragged", "very late ragged", "latin-1"],
)
def test_a_malformed_file_is_named(csv, load, text):
    with pytest.raises(DaskclusterError, match=r"data\.csv"):
        load(csv(text))


@pytest.mark.parametrize("content", [b"a,b\n1,2\n", gzip.compress(LONG.encode())[:-50]], ids=["plain", "cut"])
def test_a_damaged_gzip_file_is_named(csv, load, content):
    with pytest.raises(DaskclusterError, match=r"a\.csv\.gz is not a complete gzip"):
        load(csv(content, "a.csv.gz"))


def test_names_and_paths_are_taken_literally(csv, load):
    csv("other\n0\n", "it's 1.csv")
    result = load(csv('"a ""b""; --",$path\n1,2\n', "it's [1].csv"), columns=['a "b"; --', "$path"])
    assert_array_equal(result.values, [[1, 2]])


def test_partitions_and_empty_files(csv, load, tmp_path):
    csv("a,id\n1,007\n2,NA\n", "k=1/0.csv")
    csv("a,id\n", "k=2/0.csv")
    csv("", "k=2/1.csv")
    csv("id,a\n9,3\n", "k=10/0.CSV")
    result = load(tmp_path, columns=["k"], keep=["id", "k"])
    assert_array_equal(result.values[:, 0], [1, 1, 10])
    assert result.kept == {"id": ["007", "NA", "9"], "k": [1, 1, 10]}


def test_a_url(tmp_path, load):
    url = f"memory://{tmp_path.name}/a.csv"
    with fsspec.open(url, "w") as stream:
        stream.write("a,b\n1,2\n")
    assert_array_equal(load(url).values, [[1, 2]])


def test_a_failing_store_stays_an_os_error(csv, monkeypatch):
    def fail(*_):
        raise OSError("connection reset")

    (part,) = open_source(csv(LONG)).parts
    monkeypatch.setattr(LocalFileOpener, "read", fail)
    with pytest.raises(OSError, match="connection reset"):
        list(part.batches())
