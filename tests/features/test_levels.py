"""One table has the same levels, however it is stored and divided."""

import dask
import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster.features import level_counts
from tests.support.expectations import expect_warnings

NAMES = ["word", "flag", "code"]
TABLE = pd.DataFrame(
    {
        "word": ["b", "a", "b", "b", None, None, None, None, "c", "a", "é,", "c"],
        "flag": [True, False, True, True, False, None, True, True, None, None, None, None],
        "code": [10, 2, 2, 2, 7, None, 10, 2, 7, 2, 2, 10],
        "x": np.arange(12.0) ** 1.5,
    }
)
# Each has the types that pandas would guess from its own rows.
PIECES = [
    TABLE[:4].astype({"flag": bool, "code": int}),
    TABLE[4:8].assign(word=np.nan),
    TABLE[8:].astype({"word": "category", "code": "int8"}),
]


def files(folder, ending, write):
    for index, piece in enumerate(PIECES):
        write(piece, folder / f"{index}.{ending}")
    return folder


def dataset(folder):
    pq.write_table(pa.table(TABLE), folder / "0.parquet", row_group_size=5)
    return ds.dataset(folder)


def dask_objects(_):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(TABLE.astype({"word": object}), 3)


INPUTS = {
    "parquet": lambda at: files(at, "parquet", lambda rows, to: rows.to_parquet(to, index=False)),
    "csv": lambda at: files(at, "csv", lambda rows, to: rows.to_csv(to, index=False, na_rep="NA")),
    "jsonl": lambda at: files(at, "jsonl", lambda rows, to: rows.to_json(to, orient="records", lines=True)),
    "category": lambda _: TABLE.astype(dict.fromkeys(NAMES, "category")),
    "object": lambda _: TABLE.astype(dict.fromkeys(NAMES, object)),
    "nullable": lambda _: TABLE.convert_dtypes(),
    "polars": lambda _: pl.from_pandas(TABLE).cast({"word": pl.Categorical}),
    "lazy": lambda _: pl.from_pandas(TABLE).lazy(),
    "duckdb": lambda _: duckdb.from_df(TABLE.astype({"word": "category"})),
    "arrow": lambda _: pa.table(TABLE),
    "dataset": dataset,
    "dask": lambda _: dd.from_pandas(TABLE, 3).astype({"word": "category"}),
    "dask objects": dask_objects,
}


def shares(model):
    return {name: table.loc[0].to_dict() for name, table in model.category_probabilities_.items()}


def found(data, name, **settings):
    return list(shares(dc.fit(data, 1, **{"categorical": name, "missing": "keep"} | settings))[name])


@pytest.mark.system
@pytest.mark.parametrize("numbers", [["x"], []])
@pytest.mark.parametrize("kind", INPUTS)
def test_every_input_gives_one_model_which_reads_the_others(kind, numbers, tmp_path):
    data, settings = INPUTS[kind](tmp_path), {"columns": numbers, "categorical": NAMES, "missing": "keep"}
    with expect_warnings("Dropped", when=not numbers):
        model, reference = dc.fit(data, 1, **settings), dc.fit(TABLE, 1, **settings)
    for name in NAMES:
        expected = TABLE[name].value_counts(normalize=True).sort_index()
        assert_allclose(list(shares(model)[name].values()), expected, atol=1e-2)
    assert_allclose(model.score_samples(TABLE), reference.score_samples(TABLE))
    assert_allclose(np.asarray(reference.score_samples(data)), reference.score_samples(TABLE))
    filled = reference.impute(data)
    filled = filled.compute() if isinstance(filled, dd.DataFrame) else filled
    assert_allclose(reference.score_samples(filled), reference.score_samples(reference.impute(TABLE)))
    automatic = dc.fit(data, 1, categorical="auto", missing="keep", exclude="code")
    assert list(shares(automatic)) == ["word", "flag"]


@pytest.mark.parametrize("categorical", [[0, 1], [1]])
def test_arrays_of_codes(categorical, tmp_path):
    X = np.array([[1, 5], [2, 5], [2, 7], [4, 5], [1, 5]])
    np.save(path := tmp_path / "codes.npy", X.astype(np.int8))
    reference = dc.fit(pd.DataFrame(X, columns=["x0", "x1"]), 1, categorical=[f"x{j}" for j in categorical])
    for data in (X, X.astype(">f4"), da.from_array(X, (2, 1)), path):
        model = dc.fit(data, 1, categorical=categorical)
        assert shares(model) == shares(reference)
        assert_allclose(np.asarray(model.score_samples(data)), reference.score_samples(X))


def test_a_frame_without_names_matches_its_text_by_position():
    tables = TABLE.rename(columns={"code": "size"}), TABLE.set_axis(range(4), axis=1)
    models = [dc.fit(data, 1, categorical="auto", missing="keep") for data in tables]
    scores = [model.score_samples(data) for model in models for data in tables]
    assert_allclose(scores, [scores[0]] * 4)


def test_partition_keys(tmp_path):
    for key in ("01", "10", "__HIVE_DEFAULT_PARTITION__"):
        (tmp_path / f"month={key}").mkdir()
        TABLE[["x"]][: 3 + int(key == "01")].to_parquet(tmp_path / f"month={key}/0.parquet")
    model = dc.fit(tmp_path, 1, categorical="month", missing="keep")
    assert shares(model)["month"] == pytest.approx({"01": 4 / 7, "10": 3 / 7}, abs=1e-2)
    scores = model.score_samples(tmp_path).compute()
    assert_allclose(model.score_samples(tmp_path / "month=10").compute(), scores[4:7])
    assert_allclose(model.score_samples(TABLE[:4].assign(month=1)), scores[:4])
    with expect_warnings("Dropped"):
        assert found(tmp_path, "month", columns=[]) == ["01", "10"]


def test_a_csv_keeps_its_zeros_and_knows_its_gaps(tmp_path):
    (path := tmp_path / "rows.csv").write_text("x,id\n1,007\n2,7\n3,\n4,NA\n5, 7\n6,1.10\n7,1.1\n8,007\n")
    assert found(path, "id") == ["1.1", "1.10", "007", "7"]
    frame = pd.DataFrame({"x": [1, 2, 4, 3], "id": ["7", "NA", "NA", "07"]})
    pd.concat([frame, frame]).to_csv(path, index=False)
    assert found(path, "id", categorical="auto") == ["07", "7"]
    model = dc.fit(frame, 1, categorical="id", missing="drop", na_values={"id": []})
    assert_allclose(model.score_samples(path).compute()[:4], model.score_samples(frame))
    assert list(model.predict(frame.assign(id=["7", "007", "7.0", ""]))) == [0, -1, 0, -1]


def test_json_codes_may_change_type_late(tmp_path):
    (path := tmp_path / "rows.jsonl").write_text('{"c": 1}\n' * 20_000 + '{"c": 1.0}\n{"c": "x"}\n')
    assert list(map(str, found(path, "c"))) == ["1", "x"]


def test_bins_and_dates_are_the_levels_that_their_csv_has(tmp_path):
    frame = TABLE[["x"]].assign(
        bin=pd.cut(TABLE["x"], 3), day=pd.to_datetime(["2026-01-02", "2026-02-03"] * 6)
    )
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    for name in ("bin", "day"):
        assert found(frame, name, columns="x") == found(path, name, columns="x")


def test_auto_leaves_out_what_is_no_category_and_prediction_does_not_need_it(tmp_path):
    rows = np.arange(200)
    frame = pd.DataFrame(
        {
            "x": np.sqrt(rows),
            "id": [f"u{i}" for i in rows],
            "day": [f"2026-01-{1 + i % 5:02}" for i in rows],
            "length": [f"{i % 40}.5 mm" for i in rows],
            "network": [f"{3 + i % 3}G" for i in rows],
            "seat": [f"{i % 30}A" for i in rows],
            "note": [None if i % 3 else f"call back {i}" for i in rows],
        }
    )
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    for data in (frame, path):
        with pytest.warns(
            dc.DaskclusterWarning, match=r"id \(ids.*day \(dates.*length \(measure.*note \(ids"
        ):
            model = dc.fit(data, 1, categorical="auto")
        assert_array_equal(model.predict(frame[["seat", "network", "x"]]), 0 * rows)
    frame[["x"]].assign(y=[*rows[1:], "many"]).to_csv(path, index=False)
    with pytest.raises(dc.DaskclusterError, match=r"'many', not a number.*`categorical`"):
        dc.fit(path, 1, categorical="auto")


def test_a_warning_of_booleans_names_the_option():
    with pytest.warns(dc.DaskclusterWarning, match="booleans: flag.*`categorical`"):
        dc.fit(PIECES[0], 1)


@pytest.mark.parametrize("capacity", [1500, 20_000])
def test_pooling_keeps_the_commonest_levels_whatever_the_parts(capacity, monkeypatch):
    monkeypatch.setattr(level_counts, "_CAPACITY", capacity)
    codes = np.random.default_rng(0).zipf(1.3, 20_000)
    frame = pd.DataFrame({"c": [f"v{code}" for code in codes], "d": ["a", "b", "b", None] * 5000})
    counts = frame.dropna()["c"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    expected = [*sorted(counts[counts > 15_000 / capacity].index[:999]), "(other)"]
    for data in (frame, dd.from_pandas(frame.sort_values("c", ignore_index=True), 7)):
        with expect_warnings("Beyond 1,000", "Dropped"):
            assert found(data, "c", categorical="auto", missing="drop") == expected
    with expect_warnings("Beyond 1,000", "left out id "):
        assert "id" not in shares(
            dc.fit(frame.assign(id=frame.index.map("u{}".format)), 1, categorical="auto")
        )


def test_a_gap_is_never_filled_with_the_pool():
    table = pa.table({"c": [*range(3000), 5, None]})
    with expect_warnings("Beyond 1,000", "Dropped"):
        assert dc.fit(table, 1, categorical="c").impute(table)["c"].to_pylist() == [*range(3000), 5, 5]


def test_only_the_empty_column_is_blamed_for_dropping_every_row():
    with pytest.raises(dc.DaskclusterError, match=r"\(b: 2\)"):
        dc.fit({"a": ["x", "y"], "b": [None, None]}, 1, categorical=["a", "b"], missing="drop")


def test_rows_of_weight_zero_give_no_level_and_no_error():
    frame = pd.DataFrame({"c": ["a", "b", "a", "z"], "w": [1, 2, 1, 0]})
    assert found(frame, "c", weights="w", missing="raise") == ["a", "b"]


@pytest.mark.system
def test_workers_agree_with_threads(client):
    data = dd.from_pandas(TABLE, 4).astype({"word": "category"})
    assert found(data, "word", transforms="auto") == ["a", "b", "c", "é,"]
