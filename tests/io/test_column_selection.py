import numpy as np
import pandas as pd
import pytest

from daskcluster.errors import DaskclusterError
from daskcluster.io.opening import open_source
from daskcluster.io.options import ReadOptions
from daskcluster.limits import MAX_COLUMNS

FRAME = pd.DataFrame({"id": [1], "s_b": 2.0, "s_a": 3, "s_name": "x", "s_on": True, "t[12]": 4.0, "t1": 5.0})


def chosen(columns=None, exclude=(), data=FRAME, **arguments):
    return open_source(data, columns=columns, options=ReadOptions(exclude=exclude), **arguments).columns


def test_patterns_and_exclusions():
    assert chosen(["s_*"]) == ("s_b", "s_a")
    assert chosen(["s_*"], weights="s_b") == ("s_a",)
    assert chosen(["s_a", "s_*", "*_b"]) == ("s_a", "s_b")
    assert chosen(["t[12]"]) == ("t[12]",)
    assert chosen(exclude=("id", "t*", "s_on")) == ("s_b", "s_a")
    assert chosen(["s_*"], ("s_b", "s_name")) == ("s_a",)
    assert chosen(exclude=(-1, "x0"), data=np.ones((1, 4))) == ("x1", "x2")


@pytest.mark.parametrize(
    ("columns", "exclude", "message"),
    [
        (["z*"], (), r"no column 'z\*'"),
        (["s_n*"], (), "no numeric column.*s_name"),
        (None, ("ID",), "mean 'id'"),
        (None, ("z*",), "`exclude`"),
        (["id"], ("id",), "leaves none"),
        (["id", "id"], (), "more than once"),
    ],
)
def test_wrong_choices(columns, exclude, message):
    with pytest.raises(DaskclusterError, match=message):
        chosen(columns, exclude)


def test_a_models_columns_are_literal():
    assert chosen(["s_a"], ("absent",), if_named=True) == ("s_a",)
    with pytest.raises(DaskclusterError, match=r"no column 't\[12\]'"):
        chosen(["t[12]"], data=FRAME.drop(columns="t[12]"), if_named=True)


@pytest.mark.system
def test_the_widest_input(load):
    frame = pd.DataFrame(np.ones((2, MAX_COLUMNS)), columns=[f"sensor_{i}" for i in range(MAX_COLUMNS)])
    assert load(frame, columns="sensor_*").values.shape == (2, MAX_COLUMNS)
    with pytest.raises(DaskclusterError, match="mean 'sensor_98765'"):
        chosen(["sensr_98765"], data=frame)
    with pytest.raises(DaskclusterError, match="limit is 100,000"):
        open_source(np.broadcast_to(1.0, (2, 10**9)))
