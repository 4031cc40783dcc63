"""The timestamps of Spark, Hive and Impala, and other times that nanoseconds cannot hold."""

import datetime as dt

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import daskcluster as dc
from daskcluster.io.options import ReadOptions
from daskcluster.jobs.config import PredictConfig
from daskcluster.jobs.prediction import run_prediction

TIMES = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1), dt.datetime(2027, 1, 1, 0, 0, 0, 5), None]
TIMES += [dt.datetime(1960, 1, 1, 0, 0, 0, 7), dt.datetime(9999, 12, 31, 23, 59, 59, 999999)]
ROWS = pa.table({"x": range(6), "to": TIMES, "span": [{"ends": [time, None]} for time in TIMES]})
PRECISE = pa.array([1_700_000_000_123_456_789, -1, None, 0, 1, 2], pa.timestamp("ns"))


def write(rows, path, **options):
    pq.write_table(rows, path, use_deprecated_int96_timestamps=True, store_schema=False, **options)
    return path


@pytest.mark.parametrize("form", ["file", "spark", "dataset", "csv"])
def test_filters_find_the_first_and_the_last_day(tmp_path, load, form):
    data = write(ROWS, tmp_path / "a.parquet", row_group_size=2)
    if form == "spark":
        with pq.ParquetWriter(data, ROWS.schema, use_deprecated_int96_timestamps=True) as writer:
            writer.write(ROWS)
            writer.add_key_value_metadata({"org.apache.spark.version": "3.5.1"})
    elif form == "csv":
        (data := tmp_path / "a.csv").write_text(
            "x,to\n" + "".join(f"{n},{t or ''}\n" for n, t in enumerate(TIMES))
        )
    for sign, value, met in [
        (">", "2026-12-29", [0, 2, 5]),
        ("<", "1900-01-01", [1]),
        (">=", "9999-12-31", [0, 5]),
        ("==", dt.date(1, 1, 1), [1]),
    ]:
        options = ReadOptions(filters=[("to", sign, value)])
        given = ds.dataset(data) if form == "dataset" else data
        assert load(given, columns="x", options=options).values[:, 0].tolist() == met


def test_kept_times_are_written_beside_the_labels(tmp_path):
    dc.fit(ROWS, 2, columns="x", method="kmeans").save(tmp_path / "model", report=False)
    job = {"model": str(tmp_path / "model"), "data": str(write(ROWS, tmp_path / "a.parquet"))}
    run_prediction(PredictConfig(**job, output=str(tmp_path / "labels"), keep=["to", "span"]))
    assert (
        pq.read_table(tmp_path / "labels", columns=["to", "span"]).to_pylist() == ROWS.drop("x").to_pylist()
    )


def test_nanoseconds_are_kept_or_refused_but_never_cut(tmp_path, load):
    path = write(ROWS.append_column("at", PRECISE), tmp_path / "a.parquet")
    assert load(path, columns="x", keep="at").kept["at"] == PRECISE.to_pylist()
    assert load(path, columns="x", keep="to").kept["to"] == TIMES
    later = ReadOptions(filters=[("at", ">", pd.Timestamp(1))])
    assert load(path, columns="x", options=later).values[:, 0].tolist() == [0, 5]
    with pytest.raises(dc.DaskclusterError, match="cannot be read together"):
        load(path, columns="x", keep=["at", "to"])
    late = pa.array([0] * 2000 + [1], pa.timestamp("ns"))
    with pytest.raises(dc.DaskclusterError, match="cannot be kept"):
        load(write(pa.table({"x": range(2001), "at": late}), path), columns="x", keep="at")
