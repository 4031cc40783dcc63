"""What Polars has and Arrow lacks: 128-bit integers, and names that are patterns."""

import polars as pl
import pytest

from daskcluster.errors import DaskclusterError
from daskcluster.io.options import ReadOptions

WIDE = [2**100, 2**100 + 1]
FRAME = pl.DataFrame({"a": [1.0, 2.0], "ab": [0, 0], "id": pl.Series(WIDE, dtype=pl.Int128)})
FRAME = FRAME.with_columns(
    ids=pl.concat_list("id"), record=pl.struct("id"), hash=pl.lit(2**127 - 1, pl.Int128)
)


@pytest.mark.parametrize("data", [FRAME, FRAME.lazy()], ids=["eager", "lazy"])
def test_wide_integers_are_numbers_and_are_exact_in_filters(data, load):
    assert load(data, columns="a").values.tolist() == [[1], [2]]
    assert load(data, columns=["hash", "ids"]).values.tolist() == [[2.0**127, 2.0**100]] * 2
    options = ReadOptions(filters=[("id", "==", WIDE[1])])
    assert load(data, columns="a", options=options).values.tolist() == [[2]]
    with pytest.raises(DaskclusterError, match="38 digits"):
        load(data, columns="a", categorical="hash")


def test_wide_integers_without_names_are_numbers(load):
    cells = FRAME["id"]
    for data in (cells.rename(""), cells.to_frame("column_0")):
        assert load(data).values.tolist() == [[2.0**100]] * 2


def test_wide_integers_do_not_bar_a_parquet_file_s_other_columns(tmp_path, load):
    FRAME.write_parquet(tmp_path / "a.parquet")
    assert load(tmp_path, columns="a").values.tolist() == [[1], [2]]


@pytest.mark.parametrize("name", ["*", "^a.*$", ""])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_name_is_no_pattern(name, lazy, load):
    frame = pl.DataFrame(
        {"a": [1.0], "ab": [2.0], name: [3.0], "other": pl.Series([object()], dtype=pl.Object)}
    )
    data = frame.lazy() if lazy else frame
    assert load(data, columns=[name]).values.tolist() == [[3]]
    assert load(data).values.tolist() == [[1, 2, 3]]


def test_a_query_that_fails_midway_is_not_cut_short(load):
    query = pl.LazyFrame({"a": ["1"] * 300_000 + ["x"]}).cast(pl.Int64)
    with pytest.raises(DaskclusterError, match="Polars cannot compute"):
        load(query)


def test_a_query_s_types_and_order_outlast_its_pieces(load):
    n = 400_000
    query = pl.LazyFrame({"a": range(n)}).with_columns(
        plan=(pl.col("a") // 100_000).cast(pl.String).cast(pl.Categorical), name=pl.col("a").cast(pl.String)
    )
    result = load(query, columns="a", keep=["plan", "name"])
    assert result.values[:, 0].tolist() == list(range(n))
    assert result.kept["plan"][::100_000] == ["0", "1", "2", "3"]
    assert result.kept["name"][-1] == str(n - 1)
