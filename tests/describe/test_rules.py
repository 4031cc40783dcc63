"""Rules select, through pandas, the rows that their figures say."""

import re
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.datasets import load_breast_cancer, load_digits, load_wine

import daskcluster as dc
from daskcluster.describe import rule_rows, rules
from daskcluster.describe.rule_rows import split
from daskcluster.errors import DaskclusterError
from tests.support.expectations import allow_warnings
from tests.support.rule_peers import f1, faithfulness, n_conditions, selects
from tests.support.tables import messy

N = 600
SIDE = np.random.default_rng(0).random(N) < 0.4
NOISE = np.random.default_rng(1).normal(size=N)
SOME = np.random.default_rng(2).random(N) < 0.15
AMOUNTS = (np.where(SIDE, 1500, -300) + 100 * NOISE).round(1)


def ruled(table):
    return table.dropna(subset="rule")


def assert_figures_are_pandas(table, frame, labels, weights=None):
    """On the very rows that were held out, the figures are exact."""
    weights = np.ones(len(frame)) if weights is None else weights
    groups = np.where(labels < 0, 0, table.index.searchsorted(labels) + 1)
    held = split(groups, weights, 3000, 12_000)[1]
    assert len(ruled(table))
    for cluster, row in ruled(table).iterrows():
        chosen, own = selects(frame, row["rule"])[held.rows], labels[held.rows] == cluster
        hits = held.weights[chosen & own].sum()
        assert row["precision"] == pytest.approx(hits / held.weights[chosen].sum()), row["rule"]
        assert row["recall"] == pytest.approx(hits / held.weights[own].sum()), row["rule"]
        assert n_conditions(row["rule"]) <= 4


def check_both(model, frame, least=0.0):
    for table in (model.rules(), model.rules(frame)):
        assert_figures_are_pandas(table, frame, model.predict(frame))
        assert table[["precision", "recall"]].min(axis=None, skipna=False) >= least or not least


@pytest.fixture(scope="module")
def automatic():
    frame = messy()[0]
    return frame, dc.fit(frame)


def test_an_automatic_model_has_rules_that_are_stored(automatic, tmp_path):
    frame, model = automatic
    check_both(model, frame, 0.85)
    assert list(model.rules().columns) == ["rule", "precision", "recall"]
    model.save(tmp_path / "model", report=False)
    loaded = dc.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.rules(), model.rules())
    pd.testing.assert_frame_equal(loaded.cut(2).cut(model.n_clusters_).rules(), model.rules())
    labels = loaded.cut(2).predict(frame)
    for cluster, rule in loaded.cut(2).rules()["rule"].items():
        assert f1(selects(frame, rule), labels == cluster) > 0.9
    assert "no other cluster" in loaded.cut(1).rules().loc[0, "note"]


def test_names_stand_beside_the_rules(automatic):
    named = automatic[1].get_model().with_fitted(names={"1": "older"})
    assert rules.rules_table(named, None)["name"].dropna().to_dict() == {1: "older"}


def test_a_model_without_stored_rules_needs_data(automatic):
    frame, model = automatic
    table = model.get_model().tables["components"].drop(columns=list(rules.COLUMNS))
    old = dc.AutoMixture().set_model(model.get_model().with_tables(components=table))
    with pytest.raises(DaskclusterError, match=r"rules\(data\)"):
        old.rules()
    pd.testing.assert_frame_equal(old.rules(dd.from_pandas(frame, npartitions=3)), model.rules(frame))


@pytest.mark.system
@pytest.mark.parametrize("method", ["kmeans", "minibatch", "kmedoids", "linkage", "gmm", "student"])
def test_every_method_has_rules(method):
    frame = pd.DataFrame({"a": NOISE + 9 * SIDE, "b": NOISE[::-1]})
    check_both(dc.fit(frame, 2, method=method, random_state=0), frame, 0.99)


NUMBERS = {
    "single": (np.where(SIDE, 0.3, 0.1).astype("f4"), {}),
    "logarithm": ((np.where(SIDE, 0.6, 0.3) + NOISE.clip(-1, 1) / 10).round(1), {"transforms": {"x": "log"}}),
    "nullable": (pd.array(np.where(SOME, None, AMOUNTS.round()), "Int64"), {}),
    "low code": (np.where(SOME, -999, AMOUNTS), {"na_values": [-999]}),
    "two codes": (np.where(SOME, np.where(NOISE > 0, -300, 9999), AMOUNTS), {"na_values": [-300, 9999]}),
    "decimal": ([Decimal(str(x)) for x in AMOUNTS], {}),
    "dollars": (np.where(SOME, "N/A", [f"${x:,.2f}" if x > 0 else f"(${-x:,.2f})" for x in AMOUNTS]), {}),
    "euros": ([f"{x:_.2f} €".replace(".", ",").replace("_", ".") for x in AMOUNTS], {}),
    "percentages": ([f"{x}%" for x in AMOUNTS], {}),
    "words": (np.where(SOME, "unknown", AMOUNTS.astype(str)), {"na_values": ["unknown"]}),
    "durations": (pd.to_timedelta(np.where(SOME, np.nan, AMOUNTS + 1000), "min"), {}),
    "written durations": (pd.to_timedelta((AMOUNTS + 1000).round(), "min").astype(str), {}),
}


@pytest.mark.system
@pytest.mark.parametrize("kind", NUMBERS)
def test_numbers_are_tested_as_the_table_has_them(kind):
    cells, options = NUMBERS[kind]
    frame = pd.DataFrame({"x": cells, "y": NOISE[::-1] / 1000})
    with allow_warnings("swamps", "degenerate", "collapsed"):
        model = dc.fit(frame, 2, method="gmm", missing="keep", columns=["x", "y"], random_state=0, **options)
        check_both(model, frame, 0.8)


THREE = np.where(SIDE, 0, np.where(NOISE > 0, 1, 2))
LEVELS = {
    "odd": np.array(['it\'s "@a" `b` & c\\', "x\ny", "not and"])[THREE],
    "padded": np.array([" a", " b ", "c"])[THREE],
    "boolean": pd.array(np.where(SOME, None, SIDE), "boolean"),
    "spelt booleans": np.where(SIDE, np.where(SOME, "TRUE", "true"), "false"),
    "codes": pd.array(np.where(SOME, None, THREE), "Int64"),
    "float codes": np.where(SOME, np.nan, THREE),
    "single codes": (THREE / 10).astype("f4"),
    "digits": np.array(["007", "1", "2"])[THREE],
    "objects": np.array([1, 2, "3+"], object)[THREE],
    "marks": np.where(SIDE, "x", None),
    "null words": np.where(SOME, "n/a", np.array(["a", "b", "c"])[THREE]),
    "categories": pd.Categorical.from_codes(THREE, ["a", "b", "c", "unused"]),
    "intervals": pd.cut(THREE, [0, 1, 2, 3], right=False),
    "dates": pd.Timestamp("2026-01-01") + pd.to_timedelta(THREE, "D"),
}


@pytest.mark.system
@pytest.mark.parametrize("kind", LEVELS)
def test_levels_are_named_as_the_table_has_them(kind):
    # The number tells the clusters apart, and no query can refer to it.
    frame = pd.DataFrame({"inf": NOISE[::-1] + 20 * SIDE, "x": LEVELS[kind]})
    check_both(dc.fit(frame, 2, method="gmm", categorical=["x"], missing="keep", random_state=0), frame, 0.75)


@pytest.mark.system
def test_one_hot_columns_and_pooled_levels():
    shops = np.where(SIDE, "big", np.char.add("s", (np.arange(N) % 50).astype(str)))
    for added in (pd.get_dummies(pd.Series(np.array(list("abc"))[THREE]), prefix="plan"), {"shop": shops}):
        frame = pd.DataFrame({"inf": NOISE[::-1] + 20 * SIDE}).join(pd.DataFrame(added))
        model = dc.fit(frame, 2, method="auto")
        [levels] = model.get_model().schema.levels
        assert levels.indicators or levels.pooled
        check_both(model, frame, 0.99)


def test_a_text_file_has_the_types_that_pandas_gives_it(tmp_path):
    for cells in (np.array(["007", "1", "2"])[THREE], np.where(SIDE, "TRUE", "FALSE"), LEVELS["padded"]):
        pd.DataFrame({"x": cells}).to_csv(path := tmp_path / "t.csv", index=False)
        model, frame = dc.fit(path, 2, method="gmm", categorical=["x"], header=True), pd.read_csv(path)
        for table in (model.rules(), model.rules(path, header=True)):
            assert_figures_are_pandas(table, frame, np.asarray(model.predict(path, header=True)))


@pytest.mark.system
@pytest.mark.parametrize("name", ["a b", "class", "it's", "@x", "größe (€)", "2nd", "a.b", "index", "list"])
def test_odd_column_names_are_quoted(name):
    frame = pd.DataFrame({name: NOISE + 20 * SIDE})
    check_both(dc.KMeans(2, random_state=0).fit(frame), frame, 1)


@pytest.mark.system
@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.text("a `\"'\\#\nµ😀$=", min_size=1, max_size=4))
def test_a_rule_never_has_a_name_that_pandas_refuses(name):
    frame = pd.DataFrame({name: NOISE + 20 * SIDE, "other": NOISE + 19 * SIDE})
    check_both(dc.KMeans(2, random_state=0).fit(frame), frame, 1)


def test_arrays_and_vectors():
    rows = np.c_[NOISE[::-1], NOISE + 20 * SIDE]
    model = dc.KMeans(2, random_state=0).fit(rows)
    assert_figures_are_pandas(model.rules(), pd.DataFrame(rows).add_prefix("x"), model.predict(rows))
    frame = pd.DataFrame({"v": list(rows)})
    check_both(dc.fit(frame, 2, method="kmeans", columns=["v"], random_state=0), frame, 1)


def test_weights_count_in_the_figures():
    frame, weights = pd.DataFrame({"a": NOISE, "b": NOISE[::-1]}), 1.0 + 9 * SOME
    model = dc.KMeans(5, random_state=0).fit(frame, sample_weight=weights)
    for table in (model.rules(), model.rules(frame, sample_weight=weights)):
        assert_figures_are_pandas(table, frame, model.predict(frame), weights)


@pytest.mark.parametrize("weights", [np.full(N, 1e-200), np.r_[1e-320, np.ones(N - 1)]])
def test_minute_weights_give_the_same_rules(weights):
    frame, model = pd.DataFrame({"a": NOISE + 20 * SIDE}), dc.KMeans(2, init=[[0], [20]])
    assert model.fit(frame, sample_weight=weights).rules()["rule"].tolist() == ["a < 10", "a >= 10"]


def test_rows_that_are_dropped_count_against_precision():
    frame = pd.DataFrame({"a": NOISE + 20 * SIDE, "b": np.where(SOME, np.nan, NOISE[::-1])})
    with allow_warnings("Dropped"):
        model = dc.KMeans(2, missing="drop", random_state=0).fit(frame)
    assert_figures_are_pandas(model.rules(frame), frame, model.predict(frame))
    assert model.rules()["precision"].tolist() == pytest.approx([1 - SOME.mean()] * 2)


def test_empty_rows_all_count_against_a_rule_that_takes_gaps():
    frame = pd.DataFrame({"a": np.where(SIDE & SOME, np.nan, NOISE + 20 * SIDE), "b": NOISE[::-1]})
    frame = frame.reindex(range(2 * N))
    with allow_warnings("Dropped"):
        model = dc.GaussianMixture(2, missing="keep", random_state=0).fit(frame)
    table, labels = model.rules(), model.predict(frame)
    assert table["rule"].str.contains("isna").any()
    for cluster, row in table.iterrows():
        chosen = labels[selects(frame, row["rule"])] == cluster
        assert row["precision"] == pytest.approx(chosen.mean(), abs=0.04)


def test_a_rare_cluster_has_a_rule_however_the_rows_are_sampled(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(60_000, 2))
    rows[::2000] += 500
    frame = pd.DataFrame(rows, columns=["a", "b"])
    model = dc.KMeans(4, random_state=0).fit(frame)
    labels = model.predict(frame)
    monkeypatch.setattr(rule_rows, "_KEPT_ROWS", 10_000)
    for table in (model.rules(), model.rules(dd.from_pandas(frame, npartitions=4))):
        assert table.loc[labels[0], ["precision", "recall"]].tolist() == [1, 1]
        for cluster, row in table.iterrows():
            chosen = labels[selects(frame, row["rule"])] == cluster
            assert row["precision"] == pytest.approx(chosen.mean(), abs=0.04)
            assert row["recall"] == pytest.approx(chosen.sum() / (labels == cluster).sum(), abs=0.04)


@pytest.mark.system
@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(-6, 9), st.integers(2, 6))
def test_no_condition_rests_on_a_few_rows(seed, exponent, k):
    rows = np.random.default_rng(seed).lognormal(size=(150, 3)) * 10.0**exponent
    frame = pd.DataFrame(rows, columns=list("abc"))
    with allow_warnings("swamps"):
        model = dc.KMeans(k, random_state=0).fit(frame)
    table, sizes = model.rules(), np.bincount(model.predict(frame))
    assert table["rule"][sizes < 7].isna().all()
    for rule in table["rule"].dropna():
        parts = rule.split(" and ")
        for part in parts:
            rest = " and ".join(other for other in parts if other != part) or "a == a"
            assert len(frame.query(rest)) - len(frame.query(rule)) >= 5
        for number in re.findall(r"[0-9][0-9.]*", re.sub(r"e[-+][0-9]+", "", rule)):
            assert len(number.replace(".", "").strip("0")) <= 3


def test_a_small_cluster_has_a_rule_and_a_caution():
    frame = pd.DataFrame({"a": np.r_[NOISE, 666_666 + np.arange(8.0)]})
    model = dc.KMeans(2, random_state=0).fit(frame)
    row = model.rules().loc[model.predict(frame)[-1]]
    assert row["rule"] == "a >= 400000"
    assert "under 5 rows" in row["note"]


def test_it_says_where_no_short_rule_fits():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 30))).add_prefix("c")
    frame.iloc[:3] += 100
    model = dc.KMeans(12, random_state=0).fit(frame)
    table = model.rules()
    assert table[list(rules.COLUMNS)].isna().all(axis=None)
    assert table["note"].str.startswith("No short rule fits").all()
    assert "7 rows" in table.loc[model.predict(frame)[0], "note"]


def test_models_that_store_no_rules_say_why(monkeypatch):
    frame = pd.DataFrame({"a": NOISE + 20 * SIDE, "b": NOISE[::-1] + 20 * ~SIDE})
    cosine = dc.KMeans(2, metric="cosine", random_state=0).fit(frame)
    with pytest.raises(DaskclusterError, match="directions"):
        cosine.rules()
    assert_figures_are_pandas(cosine.rules(frame), frame, cosine.predict(frame))
    with pytest.raises(DaskclusterError, match="embedding"):
        dc.KMeans(2, random_state=0).fit(np.tile(frame, 20)).rules()
    sparse = csr_array(frame.to_numpy())
    for data in (None, sparse):
        with pytest.raises(DaskclusterError, match="terms"):
            dc.KMeans(2, random_state=0).fit(sparse).rules(data)
    monkeypatch.setattr(rules, "MOST_STORED", 2)
    with pytest.raises(DaskclusterError, match="up to 2 clusters"):
        dc.KMeans(3, random_state=0).fit(frame).rules()


def test_a_stream_judges_its_rules_on_all_rows():
    frame = pd.DataFrame({"a": NOISE + 20 * SIDE})
    model = dc.MiniBatchKMeans(2, random_state=0).fit(frame).partial_fit(frame + 1)
    both = pd.concat([frame, frame + 1], ignore_index=True)
    assert_figures_are_pandas(model.rules(), both, model.predict(both))


def test_rules_follow_ids_with_gaps():
    frame = pd.DataFrame({"a": NOISE + 20 * THREE})
    first = dc.fit(frame, 3, method="kmeans", random_state=0)
    rest = frame[first.predict(frame) != 1].reset_index(drop=True)
    with allow_warnings("vanished"):
        model = dc.fit(rest, 2, method="kmeans", previous=first, random_state=0)
    assert model.rules().index.tolist() == [0, 2]
    check_both(model, rest, 0.99)


@pytest.mark.system
def test_rules_are_as_faithful_as_trees():
    scores = []
    for load, k in ((load_wine, 3), (load_breast_cancer, 3), (load_digits, 6)):
        frame = load(as_frame=True).data
        train = np.arange(len(frame)) % 3 > 0
        model = dc.KMeans(k, standardize=True, random_state=0).fit(frame[train])
        scores.append(faithfulness(model.rules(), frame, model.predict(frame), train))
    ours, *trees = np.mean(scores, axis=0)
    assert ours >= max(trees[:3])


@pytest.mark.parametrize("n", [1, 2, 6])
def test_a_fit_of_very_few_rows_has_no_rules_and_says_so(n):
    frame = pd.DataFrame({"a": np.arange(n) ** 2.0, "b": np.arange(n) * 0.5})
    model, coded = dc.KMeans(min(n, 2)).fit(frame), frame.assign(c=np.array(["x", "y"] * 3)[:n])
    medoids = dc.KMedoids(min(n, 2), metric="gower", categorical=["c"]).fit(coded)
    for table in (model.rules(), model.rules(frame), medoids.rules(), medoids.rules(coded)):
        assert table["rule"].isna().all()
        assert table["note"].str.startswith("No short rule fits").all()
