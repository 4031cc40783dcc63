"""Profiles of any columns, against pandas."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from tests.support.expectations import expect_warnings

NUMBERS, LEVELS = ["x", "y", "spend"], ["plan", "member"]


def table(n=900):
    generator = np.random.default_rng(0)
    groups = generator.integers(3, size=n)
    frame = pd.DataFrame(
        {
            "x": generator.normal(5 * groups),
            "spend": 1e9 + generator.lognormal(groups),
            "plan": generator.choice(["free", "paid", "trial"], n),
            "y": generator.lognormal(groups % 2),
            "member": pd.array(generator.random(n) < 0.2 + 0.3 * groups, "boolean"),
        }
    )
    extra = {"name": [f"user {i}" for i in range(n)], "w": generator.integers(4, size=n)}
    return frame.mask(generator.random(frame.shape) < 0.1).assign(**extra)


def assert_is_group_by(profile, frame, labels):
    """Of the rows repeated by their weights."""
    frame = frame.assign(label=labels).query("label >= 0")
    frame = frame.loc[frame.index.repeat(frame["w"])].reset_index(drop=True)
    groups = frame.groupby("label")
    assert_array_equal(profile["rows"], groups.size())
    assert_allclose(profile["centre"][NUMBERS], groups[NUMBERS].mean(), rtol=1e-12)
    assert_allclose(profile["spread"][NUMBERS], groups[NUMBERS].std(ddof=0), rtol=1e-6)
    shares = pd.concat(
        [
            pd.crosstab(frame["label"], frame[name], normalize="index").add_prefix(f"{name}=")
            for name in LEVELS
        ],
        axis=1,
    )
    assert sorted(profile["shares"]) == sorted(shares)
    assert_allclose(profile["shares"][list(shares)], shares)


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "gmm", "categorical": "plan", "missing": "keep", "transforms": {"y": "log"}},
        {"method": "gmm", "noise": True},
        {"method": "kmeans"},
        {"method": "linkage"},
    ],
)
def test_it_is_a_group_by_of_the_labels_with_weights_and_gaps(settings):
    frame = table()
    with expect_warnings("Dropped"):
        model = dc.fit(frame, 3, columns=["y", "x"], **settings)
    profile = model.profile(frame, sample_weight="w")
    assert list(profile["centre"]) == ["x", "spend", "y"]
    assert_is_group_by(profile, frame, model.predict(frame))


@pytest.mark.parametrize("kind", ["parquet", "csv", "json", "dask", "stream"])
def test_every_input_gives_the_same_profile(kind, tmp_path):
    frame = table()
    parts = dd.from_pandas(frame, 4)
    if kind == "parquet":
        parts.to_parquet(tmp_path, write_index=False)
    elif kind == "csv":
        parts.to_csv(f"{tmp_path}/*.csv", index=False, sep=";", decimal=",")
    elif kind == "json":
        frame.to_json(tmp_path / "rows.jsonl", orient="records", lines=True, double_precision=15)
    data = {"dask": parts, "stream": pa.table(frame).to_reader(100)}.get(kind, tmp_path)
    with expect_warnings("Dropped"):
        model = dc.fit(frame, 3, columns=["x"])
    profile = model.profile(data, sample_weight="w", **({"decimal": ","} if kind == "csv" else {}))
    assert_is_group_by(profile, frame, model.predict(frame))


def test_it_reads_each_part_once_after_a_look_at_the_first_text():
    frame, reads = table(), []
    parts = dd.from_pandas(frame, 3)
    counted = parts.map_partitions(lambda part: reads.append(len(part)) or part, meta=parts._meta)
    with expect_warnings("Dropped"):
        dc.fit(frame, 3, columns=["x"]).profile(counted, ["spend", "plan"])
    assert reads == [300] * (1 + 3)


def test_columns_are_chosen_by_name_or_pattern_and_codes_can_be_levels():
    frame = table()
    with expect_warnings("Dropped"):
        model = dc.fit(frame, 3, columns=["x", "y"], missing="keep")
    assert list(model.profile(frame, "sp*")) == [("rows", ""), ("centre", "spend"), ("spread", "spend")]
    assert list(model.profile(frame, ["w"], categorical="w")["shares"]) == [f"w={j}" for j in range(4)]
    assert list(model.profile(frame, exclude=["spend", "x"])["centre"]) == ["y", "w"]
    with pytest.raises(dc.DaskclusterError, match=r"no column 'spent'.*'spend'"):
        model.profile(frame, ["spent"])
    with pytest.raises(dc.DaskclusterError, match=r"'spend'.* infinite"):
        model.profile(frame.assign(spend=np.inf))


def test_a_cluster_without_rows_keeps_its_row():
    frame = table()
    with expect_warnings("Dropped"):
        model = dc.fit(frame, 3, columns=["x"])
    profile = model.profile(frame, filters=[("x", "<", 1)]).sort_values(("rows", ""))
    assert list(profile["rows"]) == [0, 0, (frame["x"] < 1).sum()]
    assert profile.drop(columns="rows", level=0)[:2].isna().all(axis=None)


def test_an_arrays_other_columns_are_profiled_by_position():
    rows = table()[NUMBERS].dropna().to_numpy()
    model = dc.fit(rows, 3, columns=[1, 0], method="kmeans")
    means = pd.DataFrame(rows).groupby(model.predict(rows)).mean()
    assert_allclose(model.profile(rows)["centre"], means)
    assert_allclose(model.profile(rows, [2])["centre"], means[[2]])


def test_levels_without_bound_are_pooled_and_the_common_ones_stay_exact():
    n = 60_000
    frame = pd.DataFrame(
        {"x": np.arange(n) % 2 * 9.0, "key": [f"k{i}" if i % 4 else "same" for i in range(n)]}
    )
    model = dc.fit(frame, 2, method="kmeans")
    shares = model.profile(dd.from_pandas(frame, 3), ["key"])["shares"].loc[model.predict(frame[:2])]
    assert shares.to_dict("list") == {"key=same": [0.5, 0], "key=(other)": [0.5, 1]}
