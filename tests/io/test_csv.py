import bz2
import gzip
import io
import lzma
import zipfile

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fsspec.implementations.local import LocalFileOpener
from numpy.testing import assert_array_equal

from daskcluster.errors import DaskclusterError, DaskclusterWarning
from daskcluster.io.opening import open_source
from daskcluster.io.options import ReadOptions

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
        "Unnamed: 0,a,b\n0,1,\n1,2.5,4\n",
        "a|b\r1|#N/A\r2.5|4\r",
        "a,b\r\n1,null\n2.5,4\r\n",
        "\n\na,b\n\n1,\n,\n  \n2.5,4\n,,,\n\n",
        "Sales, by region\n\na,note,b\n1,x,\n2.5,y,4\n",
        "Sales;;\n;;\nRows:;2;\na;note;b\n1;x;\n2.5;y;4\n",
        "# Exported: 2026-01-31\n# By: A; B\n\na,b\n1,\n2.5,4\n",
        "sep=;\na;b\n1;\n2.5;4\n",
        "a,b,\n1,,\n2.5,4,\n",
        "a,b\n1,,\n2.5,4,\n",
        "a,b,\n1,\n2.5,4\n",
        ' a , note, b \n 1 , "x, y", NA \n2.5\u00a0, "z", 4\n',
        "a,note,b\n1,5\" pipe,\n2.5,'tis,4\n",
        'a,note,b\n1,"say \\"x, y\\"",\n2.5,z,4\n',
        "a,tags,b\n1,x;y;z;w,\n2.5,x;y;z;w,4\n",
        "Sales, by region, and year\na;b\n1;\n2.5;4\n",
        "Sales\na\tnote\tb\n1\tx, y\t\n2.5\tx, y\t4\n",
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


@pytest.mark.parametrize(
    ("name", "pack"), [("a.csv", bytes), ("a.csv.gz", gzip.compress), ("a.csv.xz", lzma.compress)]
)
def test_a_failing_store_stays_an_os_error(csv, monkeypatch, name, pack):
    def fail(*_):
        raise OSError("connection reset")

    (part,) = open_source(csv(pack(LONG.encode()), name)).parts
    monkeypatch.setattr(LocalFileOpener, "read", fail)
    with pytest.raises(OSError, match="connection reset"):
        list(part.batches())


@pytest.mark.parametrize(
    ("text", "columns", "values"),
    [
        ("1,2\n3,4\n", ("column0", "column1"), [[1, 2], [3, 4]]),
        ("x,NA,2\ny,3,4\n", ("column1", "column2"), [[np.nan, 2], [3, 4]]),
        ("0,2\n3,4\n", ("column0", "column1"), [[0, 2], [3, 4]]),
        ("0,1\n0.5,2.0\n", ("0", "1"), [[0.5, 2]]),
        (",0,1\n0,7,8\n", ("0", "1"), [[7, 8]]),
        ("age,income,0\n30,5,1\n", ("age", "income", "0"), [[30, 5, 1]]),
        ('a\n1\n""\n\n \n', ("a",), [[1], [np.nan]]),
        ("a,ids\n1,123|234|345\n3,111|222|333\n", ("a",), [[1], [3]]),
        ("a\n1\nNA\n", ("a",), [[1], [np.nan]]),
        ("a,note\n1,x\n,y\n", ("a",), [[1], [np.nan]]),
    ],
)
def test_no_row_of_values_is_taken_for_a_header_or_a_blank(csv, load, text, columns, values):
    result = load(csv(text))
    assert result.source.columns == columns
    assert_array_equal(result.values, values)


@pytest.mark.parametrize(
    ("text", "options", "named", "values"),
    [
        ("1,5;2,5\n3,5;4,5\n", {"decimal": ","}, "`decimal`", [[1.5, 2.5], [3.5, 4.5]]),
        ("a\n1,5\n2,5\n", {"decimal": ","}, "`decimal`", [[1.5], [2.5]]),
        ("a;b\n1.234;2,5\n5.678;4\n", {"thousands": "."}, "thousands=", [[1234, 2.5], [5678, 4]]),
        ("a;b\n987;2\n1.250;4\n", {"thousands": "."}, "thousands=", [[987, 2], [1250, 4]]),
        ("a;b\n987;2\n1.251;4\n", {"thousands": "."}, "thousands=", [[987, 2], [1251, 4]]),
        ("a;b\n987;2\n1.250;4\n", {"decimal": "."}, "decimal=", [[987, 2], [1.25, 4]]),
        ("Title\na;b\n1,5;2,5\n3,5;4,5\n", {"decimal": ","}, "`decimal`", [[1.5, 2.5], [3.5, 4.5]]),
        ("w, kg;h, m\n1,5;2,5\n", {"decimal": ",", "separator": ";"}, "`separator`", [[1.5, 2.5]]),
        ("a,,\n1,2,3\n", {"header": True}, "`header`", [[1, 2, 3]]),
        ("Sales,,\n5,9,7\n1,2,3\n", {"skip_rows": 1}, "`skip_rows`", [[5, 9, 7], [1, 2, 3]]),
        ("a b\n1 2\n3 4\n", {"separator": " "}, "`separator`", [[1, 2], [3, 4]]),
        ("a\tb\r\n1\t2\r\n".encode("utf-16"), {"encoding": "utf-16"}, "`encoding`", [[1, 2]]),
        ("a\tb\r\n1\t2\r\n".encode("utf-16-le"), {"encoding": "utf-16-le"}, "`encoding`", [[1, 2]]),
        ("é,b\n1,2\n".encode("cp1252"), {"encoding": "cp1252"}, "`encoding`", [[1, 2]]),
    ],
)
def test_a_file_that_needs_an_option_names_it(csv, load, text, options, named, values):
    with pytest.raises(DaskclusterError, match=named):
        load(csv(text))
    assert_array_equal(load(csv(text), options=ReadOptions(**options)).values, values)


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        ("a;b\n1,5;2,5\n3,5;4,5\n", {"decimal": ","}, [[1.5, 2.5], [3.5, 4.5]]),
        ('a,b\n"1,5",2\n"3,5",4\n', {"decimal": ","}, [[1.5, 2], [3.5, 4]]),
        ('a,b\n"1,234.5",2\n"12,34,567",4\n', {"thousands": ","}, [[1234.5, 2], [1234567, 4]]),
        ("a;b\n1.234;2\n1.234.567;4\n", {"thousands": "."}, [[1234, 2], [1234567, 4]]),
        ("a;b\n−1\u00a0234,5;2\n", {"decimal": ",", "thousands": " "}, [[-1234.5, 2]]),
    ],
)
def test_marks_that_have_one_reading_need_no_option(csv, load, text, options, values):
    assert_array_equal(load(csv(text)).values, values)
    assert_array_equal(load(csv(text), options=ReadOptions(**options)).values, values)


def test_one_columns_thousands_points_put_the_others_in_doubt(csv, load):
    with pytest.raises(DaskclusterError, match=r"'income' .* holds '58\.138'"):
        load(csv("income;spent\n58.138;635\n46.344;1.012\n"), columns="income")


@pytest.mark.parametrize("options", [{"decimal": ","}, {"thousands": "."}])
def test_a_point_is_not_dropped_from_a_number(csv, load, options):
    with pytest.raises(DaskclusterError, match=r"holds '1\.5'"):
        load(csv("a;b\n1.5;2\n"), options=ReadOptions(**options))


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "klingon"},
        {"encoding": "zlib"},
        {"separator": ";;"},
        {"separator": '"'},
        {"decimal": ";"},
        {"header": 0},
        {"skip_rows": -1},
        {"comment": ""},
        {"thousands": "0"},
        {"decimal": ",", "thousands": ","},
    ],
)
def test_a_bad_option_is_named(csv, options):
    with pytest.raises(DaskclusterError, match=f"`{next(iter(options))}`"):
        open_source(csv("a\n1\n"), options=ReadOptions(**options))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,a\nx,1\ny,2\nTotal,3\n", "holds totals"),
        ("a,b\n$1,2\n€3,4\n", "mixes the units"),
        (LONG + "1,2\n", "line 30,002, '1,2', has 2 cells"),
        (LONG + '1,2,"x\n3,4,y\n', "not closed"),
    ],
    ids=["totals", "amounts", "short row", "open quote"],
)
def test_what_would_be_misread_is_refused(csv, load, text, message):
    with pytest.raises(DaskclusterError, match=message):
        load(csv(text))


def test_a_column_that_starts_late_and_a_named_boolean(csv, load):
    path = csv("a,b,flag\n" + "1,,TRUE\n" * 10_000 + "1,2,false\n")
    with pytest.warns(DaskclusterWarning, match="booleans: flag"):
        assert open_source(path).columns == ("a", "b")
    assert_array_equal(load(path, columns=["flag"]).values[-2:, 0], [1, 0])


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", content)
        archive.writestr("__MACOSX/._a.csv", "")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("ending", "pack"),
    [
        ("GZ", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
        ("zip", zipped),
    ],
)
def test_compressions(csv, load, ending, pack):
    content = pack(LONG.encode())
    assert load(csv(content, f"a.TSV.{ending}")).values.shape == (30_000, 2)
    for damaged in (content[:-9], b"a,b\n1,2\n" * 9):
        with pytest.raises(DaskclusterError, match="is not a complete"):
            load(csv(damaged, f"a.csv.{ending}"))


def test_gzip_files_that_were_joined_are_read_whole(csv, load):
    path = csv(gzip.compress(b"a\n1\n") + gzip.compress(b"2\n"), "a.csv.gz")
    assert_array_equal(load(path).values, [[1], [2]])


@pytest.mark.parametrize("note", ["plain", '"x\n7,8,y\n"', '"7,""8\r\n"",9"', '5" pipe'])
def test_a_large_file_is_divided_between_rows(csv, load, note):
    count = 400_000
    path = csv("Title\na,b,note\n" + "".join(f"{row},1,{note}\n" for row in range(count)))
    result = load(path, parallelism=4)
    assert len(result.source.parts) > 1
    assert_array_equal(result.values[:, 0], np.arange(count))


def test_a_cut_within_a_huge_cell_is_never_misread(csv, load):
    path = csv(LONG + '1,2,"' + "3,4,x\n" * 1_000_000 + '"\n')
    with pytest.raises(DaskclusterError, match="not closed"):
        load(path, parallelism=4)
    assert len(load(csv(gzip.compress(path.read_bytes(), 1), "a.csv.gz")).values) == 30_001


@pytest.mark.parametrize("cell", ["39.1 mm", "12kg", "-3 °C", "1,200 m²"])
def test_numbers_with_units_are_not_left_out_quietly(csv, load, cell):
    with pytest.warns(DaskclusterWarning, match="whose numbers carry units: size."):
        load(csv(f'a,size,name\n1,"{cell}",Ann\n2,"{cell}",Bo\n'))


SPECTRA = np.random.default_rng(0).normal(size=(30, 3)).round(3)
SPECTRA_ROWS = "".join(f"s{row},{a},{b},{c}\n" for row, (a, b, c) in enumerate(SPECTRA))
REMARKS = ["", "# kinds d,d,d\n", '# 1,2,3,4,5,"6\n\n#\n' * 40]


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("above", [*REMARKS, "Run 4\n"], ids=range(4))
def test_the_header_is_found_below_remarks_and_titles(csv, load, above, separator):
    result = load(csv(above + f"sample,a,b,c\n{SPECTRA_ROWS}".replace(",", separator)))
    assert result.source.columns == ("a", "b", "c")
    assert_array_equal(result.values, SPECTRA)


@pytest.mark.parametrize("names", ["400,410,420", "1000.5,1000.0,999.5", "50,100,400", "2020,2021,2022"])
@pytest.mark.parametrize("above", REMARKS, ids=range(3))
def test_numbers_that_may_be_names_need_the_header_option(csv, load, above, names):
    path = csv(f"{above}sample,{names}\n{SPECTRA_ROWS}")
    with pytest.raises(DaskclusterError, match="Set `header`"):
        load(path)
    result = load(path, options=ReadOptions(header=True))
    assert result.source.columns == tuple(names.split(","))
    assert_array_equal(result.values, SPECTRA)


@pytest.mark.parametrize("title", ["Run 4\n", "Run 4,,,\n"])
def test_a_title_above_numbers_as_names_needs_skip_rows(csv, load, title):
    path = csv(f"{title}sample,400,410,420\n{SPECTRA_ROWS}")
    with pytest.raises(DaskclusterError, match="`skip_rows`"):
        load(path)
    assert_array_equal(load(path, options=ReadOptions(header=True, skip_rows=1)).values, SPECTRA)


@pytest.mark.parametrize(
    ("text", "options", "columns", "values"),
    [
        ("# kinds d,d\na,b\n1,2\n", {}, ("a", "b"), [[1, 2]]),
        ("# kinds d,d\n#a,b\n1,2\n", {}, ("#a", "b"), [[1, 2]]),
        ("#fff,1\n#000,2\nred,3\n", {}, ("column1",), [[1], [2], [3]]),
        ("5,7\n1,2\n", {"header": True}, ("5", "7"), [[1, 2]]),
        ("0,1\n0.5,2.5\n", {"header": False}, ("column0", "column1"), [[0, 1], [0.5, 2.5]]),
        ('\ufeff9,9\r\n\r\n"x\r\na,b\r\n1,2\r\n', {"skip_rows": 3}, ("a", "b"), [[1, 2]]),
        ("9,9\n" * 50_000 + "1,2\n", {"skip_rows": 50_000}, ("column0", "column1"), [[1, 2]]),
        ("//9,9\na\n1\n//é\n2\n//", {"comment": "//"}, ("a",), [[1], [2]]),
    ],
    ids=range(8),
)
def test_header_skip_rows_and_comment(csv, load, text, options, columns, values):
    for path in (csv(text), csv(gzip.compress(text.encode()), "a.csv.gz")):
        result = load([path, path], options=ReadOptions(**options))
        assert result.source.columns == columns
        assert_array_equal(result.values, values * 2)


@pytest.mark.parametrize(
    "text",
    [
        "sample,400,410,420\nx,0.1,0.2,0.3\n",
        "land,2020,2021\nx,1,2\n",
        "land,2020,2021\n" + "x,5000000,5100000\ny,80000000,80100000\n" * 9,
        "0,1,2\n" + "2,0,1\n0,2,2\n" * 9,
    ],
    ids=range(4),
)
def test_a_doubtful_first_row_is_refused(csv, load, text):
    with pytest.raises(DaskclusterError, match="Set `header`"):
        load(csv(text))
    assert len(load(csv(text), options=ReadOptions(header=False)).values) == text.count("\n")


@pytest.mark.parametrize("rows", [[[7], [3]], [[3, 4], [5, 6]], [[3, 0.5], [5, 1.5]], [["a", 4], ["b", 6]]])
def test_pandas_default_names_above_whole_numbers_are_never_read_as_a_row(csv, load, rows):
    path = csv(pd.DataFrame(rows).to_csv(index=False))
    with pytest.raises(DaskclusterError, match=r"names that pandas gives.*Set `header`"):
        load(path)
    assert len(load(path, options=ReadOptions(header=True)).values) == 2
    assert len(load(path, options=ReadOptions(header=False)).values) == 3


def test_a_first_row_with_a_stray_word_is_not_taken_for_names(csv, load):
    with pytest.raises(DaskclusterError, match="Set `header`"):
        load(csv("about 5,3.5\n4.9,3\n4.7,3.2\n"))


def test_comments_in_a_divided_file_spare_quoted_cells(csv, load):
    count = 100_000
    rows = "".join(f'{row},1,"x\n#y"\n#9,9,"z\n' for row in range(count))
    options = ReadOptions(skip_rows=1, comment="#")
    result = load(csv(f"7,7,7\na,b,note\n{rows}"), keep=["note"], options=options, parallelism=4)
    assert len(result.source.parts) > 1
    assert_array_equal(result.values[:, 0], np.arange(count))
    assert set(result.kept["note"]) == {"x\n#y"}
