"""A group's key is the same text from every format."""

import datetime
import uuid
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dask.delayed import Delayed

from daskcluster import DaskclusterError
from daskcluster.io.keys import key_codes, key_columns, open_keyed
from daskcluster.io.opening import open_source
from daskcluster.io.options import ReadOptions
from daskcluster.model.keys import KeyIndex, key_order, spell

TEXTS = ["007", "7", "NA", "1e3", "1.10", "1.1", "null", "a/b", "True", "é"]
HUGE = 2**63 + 1


def keys_of(data, by=("key",), **options):
    options = ReadOptions.of(options)
    source = open_keyed(open_source, data, by, options)
    assert source.columns == ("x",)
    found = []
    for part in source.parts:
        for batch in (part.compute(scheduler="sync") if isinstance(part, Delayed) else part).batches():
            keys, codes = key_codes(batch, by, options.na_values)
            assert len(set(keys)) == len(keys) == len(set(codes[codes >= 0]))
            found += ["|".join(keys[code]) if code >= 0 else None for code in codes]
    return found


def table(cells):
    return pd.DataFrame({"key": cells, "x": np.arange(len(cells)) + 0.5})


@pytest.mark.parametrize("texts", [TEXTS, ["007", "7", "1e3", "1.10"]])
def test_text_stays_as_it_was_written(tmp_path, texts):
    frame = table([*texts, None])
    frame.to_csv(tmp_path / "rows.csv", index=False)
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    inputs = [*tmp_path.iterdir(), frame, frame.astype({"key": "category"}), frame.astype({"key": object})]
    inputs += [frame.to_dict("list"), frame.to_dict("records"), pa.table(frame), dd.from_pandas(frame, 2)]
    for data in inputs:
        assert keys_of(data) == [*texts, None]


@pytest.mark.parametrize("texts", [TEXTS, ["1", "20"], ["007", "7"]])
def test_the_values_of_hive_partitions_are_keys(tmp_path, texts):
    table(texts).to_parquet(tmp_path, partition_cols=["key"])
    assert sorted(keys_of(tmp_path)) == sorted(texts)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pd.array([7, -1, None], "Int8"), ["7", "-1"]),
        ([7.0, 0.25, np.nan], ["7", "0.25"]),
        (np.array([0.1, -0.0, np.nan], np.float32), ["0.1", "0"]),
        (pd.array([True, False, None], "boolean"), ["True", "False"]),
        (pd.array([HUGE, HUGE + 1, None], "UInt64"), [str(HUGE), str(HUGE + 1)]),
        ([Decimal("7.00"), Decimal("1.10"), None], ["7", "1.10"]),
        ([datetime.date(2026, 1, 5), datetime.date(1999, 12, 31), None], ["2026-01-05", "1999-12-31"]),
        (
            pd.to_datetime(["2026-01-05", "2026-01-05 10:30:00.000000001", None], format="ISO8601"),
            ["2026-01-05", "2026-01-05 10:30:00.000000001"],
        ),
        (
            pd.to_datetime(["2026-01-05 01:00", "2026-07-05 12:00", None]).tz_localize("Europe/Paris"),
            ["2026-01-05 00:00:00+00:00", "2026-07-05 10:00:00+00:00"],
        ),
        (pd.PeriodIndex(["2026-01", "2026-02", None], freq="M"), ["2026-01", "2026-02"]),
        (pd.cut([1, 5, 99], [0, 2.5, 9]), ["(0.0, 2.5]", "(2.5, 9.0]"]),
        ([uuid.UUID(int=1), uuid.UUID(int=2), None], [str(uuid.UUID(int=1)), str(uuid.UUID(int=2))]),
    ],
)
def test_a_typed_key_is_spelt_alike_and_found_from_csv(tmp_path, cells, expected):
    frame = table(cells)
    assert keys_of(frame) == keys_of({"key": list(frame["key"].array), "x": frame["x"]}) == [*expected, None]
    assert list(map(spell, frame["key"].array)) == [*expected, None]
    frame.to_csv(tmp_path / "rows.csv", index=False)
    *written, gap = keys_of(tmp_path / "rows.csv")
    assert gap is None
    for fitted, asked in ((written, expected), (expected, written)):
        index = KeyIndex([(text,) for text in fitted])
        assert [index.place((text,)) for text in asked] == [0, 1]


def test_large_integers_among_python_objects_are_exact():
    cells, expected = [10**30 + 1, 10**30 + 2, None], [str(10**30 + 1), str(10**30 + 2), None]
    rows = [{"key": cell, "x": 0.5} for cell in cells]
    for data in (rows, {"key": cells, "x": [0.5] * 3}, table(pd.Series(cells, dtype=object))):
        assert keys_of(data) == expected


@pytest.mark.parametrize("large", [2**62, 2**63, 2**127])
def test_large_integers_in_json_are_exact(tmp_path, large):
    lines = [f'{{"key": {key}, "x": 0.5}}\n' for key in (large + 1, large + 2, 7, "null")]
    (tmp_path / "rows.jsonl").write_text("".join(lines))
    assert keys_of(tmp_path / "rows.jsonl") == [str(large + 1), str(large + 2), "7", None]


def test_several_columns_make_one_key_and_a_gap_in_any_makes_none():
    frame = table(["a", "a", None, "b", "a", "?"]).assign(day=[1, 2, 1, None, 1, 1])
    assert keys_of(frame, ("key", "day"), na_values={"key": "?"}) == ["a|1", "a|2", None, None, "a|1", None]


def test_another_number_or_case_is_another_key():
    index = KeyIndex([("007",), ("1.10",), ("a",), ("3",), ("3.0",)])
    assert [index.place((text,)) for text in ("7", "1.1", "A", "3.00", "3", "3.0")] == [-1, -1, -1, -1, 3, 4]
    assert index.twins() == [("3",), ("3.0",)]


def test_numbers_sort_by_their_size():
    keys = [("b",), ("10",), ("9",), ("009",), ("A",)]
    assert sorted(keys, key=key_order) == [("009",), ("9",), ("10",), ("A",), ("b",)]


@pytest.mark.parametrize("by", [[], ["a", "a"], 3, np.arange(3)])
def test_by_must_name_columns(by):
    with pytest.raises(DaskclusterError, match="must be the name of a column"):
        key_columns(by)


def test_lists_are_no_keys():
    with pytest.raises(DaskclusterError, match="cannot be a group's key"):
        keys_of(pa.table({"key": [[1], [2]], "x": [0.5, 1.5]}))


def test_a_decimal_comma_finds_the_number_unless_it_may_part_thousands():
    index = KeyIndex([("1,5",), ("3,0",), ("2,000",)])
    assert [index.place((text,)) for text in ("1.5", "3", "2")] == [0, 1, -1]
