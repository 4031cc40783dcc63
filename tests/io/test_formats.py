"""Which of a folder's files are read."""

import pandas as pd
import pytest

from daskcluster.errors import DaskclusterError


def test_parquet_files_without_an_ending_are_read_beside_the_others(tmp_path, load):
    for value, name in enumerate(["000000_0", "part-0.parquet"]):
        pd.DataFrame({"a": [value]}).to_parquet(tmp_path / name)
    (tmp_path / "LICENSE").write_text("Free for all")
    assert load(tmp_path).values.tolist() == [[0], [1]]


@pytest.mark.parametrize("name", ["part-2.txt", "part-2.csv.lz4", "part-2"])
def test_a_part_with_another_ending_is_not_left_out(tmp_path, load, name):
    for other in ("part-1.csv", "part-1.csv.md5", "part-3.csv.tmp", "notes.txt"):
        (tmp_path / other).write_text("a\n1\n")
    assert load(tmp_path).values.tolist() == [[1]]
    (tmp_path / name).write_text("a\n2\n")
    for data in (tmp_path, [tmp_path / "part-1.csv", tmp_path / "notes.txt"]):
        with pytest.raises(DaskclusterError, match="seems to be a part of the data"):
            load(data)
