import datetime as dt
import operator
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskcluster.errors import DaskclusterError
from daskcluster.io.filters import filter_rows, row_mask
from daskcluster.io.opening import open_source
from daskcluster.io.options import ReadOptions

DAYS = [dt.datetime(2024, 1, day) for day in range(1, 7)]
#: Six ascending values of each type, and the text of the fourth.
TYPES = {
    "int8": (pa.array(range(6), pa.int8()), "3"),
    "uint64": (pa.array([2**63 + i for i in range(6)], pa.uint64()), str(2**63 + 3)),
    "float16": (pa.array(np.arange(6, dtype=np.float16)), "3"),
    "float32": (pa.array(np.arange(6) / 10).cast(pa.float32()), "0.3"),
    "decimal": (pa.array([Decimal(i) / 10 for i in range(6)]), "0.30"),
    "decimal32": (pa.array(range(6), pa.decimal32(4, 1)), "3"),
    "view": (pa.array(list("abcdef"), pa.string_view()), "d"),
    "text": (pa.array(list("abcdef")), "d"),
    "category": (pa.array(list("abcdef")).dictionary_encode(), "d"),
    "date": (pa.array([day.date() for day in DAYS]), "2024-01-04"),
    "seconds": (pa.array(DAYS, pa.timestamp("s")), "2024-01-04"),
    "zoned": (pa.array(DAYS, pa.timestamp("ns", "Asia/Tokyo")), "2024-01-04 09:00"),
}
TESTS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge", "in": "eq", "not in": "ne"}


def write(path, group=2, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=group)
    return path


@pytest.fixture
def rows(load):
    def rows(data, *filters, column="row"):
        return load(data, columns=[column], options=ReadOptions(filters=filters)).values[:, 0].tolist()

    return rows


@pytest.mark.parametrize("name", TYPES)
def test_every_operator_on_every_type(tmp_path, rows, name):
    cells, text = TYPES[name]
    write(tmp_path / "a.parquet", row=range(7), c=pa.concat_arrays([cells, pa.nulls(1, cells.type)]))
    for sign, test in TESTS.items():
        expected = [row for row in range(6) if getattr(operator, test)(row, 3)]
        for value in (text, cells[3].as_py()):
            assert rows(tmp_path, ("c", sign, [value] if "in" in sign else value)) == expected
    (part,) = open_source(tmp_path, options=ReadOptions(filters=[("c", "==", text)])).parts
    assert name == "float16" or part.segments[0].rows.start == 2


def test_values_beyond_the_columns_type(tmp_path, rows):
    write(tmp_path / "a.parquet", row=np.int8([0, 1, 2]), f=[-0.0, np.nan, 1], on=[True, False, None])
    assert rows(tmp_path, ("row", ">", 0.5), ("row", "<", 1000), ("row", "<", "inf")) == [1, 2]
    assert rows(tmp_path, ("row", "==", 1.5)) == rows(tmp_path, ("row", "in", [])) == []
    assert rows(tmp_path, ("f", "==", 0)) == rows(tmp_path, ("f", "!=", 1)) == [0]
    assert rows(tmp_path, ("on", "==", "false")) == [1]


def test_row_groups_are_pruned(tmp_path, rows):
    write(tmp_path / "a.parquet", row=range(10))
    filters = [("row", "in", [2, 8, 9])]
    source = open_source(tmp_path, options=ReadOptions(filters=filters))
    assert [segment.rows for segment in source.parts[0].segments] == [range(2, 4), range(8, 10)]
    assert source.lengths == (None,)
    assert rows(tmp_path, *filters) == [2, 8, 9]


def test_partitions_are_pruned_unread(tmp_path, rows):
    for month in (1, 9, 10):
        write(tmp_path / f"m={month:02}" / f"day=2024-{month:02}-01" / "a.parquet", row=[month, -month])
    (tmp_path / "m=01" / "day=2024-01-01" / "a.parquet").write_bytes(b"damaged")
    for late in [("m", ">=", "9"), ("m", "in", ["9", 10]), ("day", ">", dt.date(2024, 2, 1))]:
        assert rows(tmp_path, late, ("row", ">", 0)) == [9, 10]
        assert open_source(tmp_path, options=ReadOptions(filters=[late])).length == 4
    with pytest.raises(DaskclusterError, match=r"No file.*01, 09, 10"):
        rows(tmp_path, ("m", "==", 5))


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_text_files(tmp_path, rows, ending):
    frame = pd.DataFrame({"row": [8, 9, 10, 11], "day": [str(d.date()) for d in DAYS[:4]], "on": True})
    frame.loc[1, "on"] = False
    path = tmp_path / f"a.{ending}"
    frame.to_csv(path, index=False) if ending == "csv" else frame.to_json(path, orient="records", lines=True)
    assert rows(path, ("row", ">=", "9"), ("day", "<", DAYS[3]), ("on", "==", True)) == [10]


def test_a_stored_array(tmp_path, rows):
    np.save(tmp_path / "a.npy", np.arange(8).reshape(4, 2))
    assert rows(tmp_path, ("x1", ">", 3), column=0) == [4, 6]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (("rwo", "==", 1), "mean 'row'"),
        (("row", "=>", 1), "Use one of"),
        (("row", "in", 1), "a list"),
        (("row", "==", None), "missing"),
        (("row", "==", "one"), "does not fit"),
        (("t", ">", "01/02/2024"), "does not fit"),
        (("t", ">", "2024-01-01T00:00Z"), "time zone"),
        (("late", ">", 0), r"0\.parquet has 0 columns"),
        ("row", "A filter is"),
    ],
)
def test_bad_filters_are_refused_on_opening(tmp_path, condition, message):
    write(tmp_path / "0.parquet", row=[1], t=DAYS[:1])
    write(tmp_path / "1.parquet", row=[1], t=DAYS[:1], late=[1])
    with pytest.raises(DaskclusterError, match=message):
        open_source(tmp_path, columns="row", options=ReadOptions(filters=[condition]))


def test_a_table_in_memory_is_filtered_as_a_file_is():
    table = pa.table({"n": [1, None, 3, 4], "s": pa.array(["a", "b", "b", None], pa.string_view())})
    mask = row_mask(table, [("n", ">", 1.5), ("s", "!=", "a")], "the input")
    assert filter_rows(table, mask).equals(table.slice(2, 1))
    with pytest.raises(DaskclusterError, match=r"no column 'N' in the input\. Did you mean 'n'"):
        row_mask(table[:0], [("N", "==", 1)], "the input")
    with pytest.raises(DaskclusterError, match="does not fit column 'n'"):
        row_mask(table[:0], [("n", "==", "x")], "the input")


def test_the_identity_follows_the_values_of_a_filter(tmp_path, rows):
    write(tmp_path / "a.parquet", row=[1, 1000, 5000])

    def identity(values):
        return open_source(tmp_path, options=ReadOptions(filters=[("row", "in", values)])).identity

    values = np.arange(2000)
    forms = [values, pd.Series(values), range(2000), iter(values), list(values)]
    assert set(map(identity, forms)) == {identity(values.tolist())}
    assert identity(pd.Series(values).replace(1000, 5000)) != identity(pd.Series(values))
    assert identity({0, 8}) == identity({8, 0})
    assert rows(tmp_path, ("row", "in", iter(values))) == [1, 1000]


@pytest.mark.parametrize(("name", "line"), [("a.csv", "{},{}\n"), ("a.jsonl", '{{"id": {}, "x": {}}}\n')])
def test_long_ids_in_text_are_compared_exactly(tmp_path, load, name, line):
    first = 1_234_567_890_123_456_789
    (tmp_path / name).write_text(
        "id,x\n" * name.endswith("csv") + "".join(line.format(first + n, n) for n in range(3))
    )
    for sign, met in (("==", [1]), (">", [2]), ("!=", [0, 2])):
        for value in (first + 1, str(first + 1)):
            options = ReadOptions(filters=[("id", sign, value)])
            assert load(tmp_path, columns="x", options=options).values[:, 0].tolist() == met
