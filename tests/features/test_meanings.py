"""The clusters come from the rows, and not from how a column is written in a frame, CSV or Parquet."""

import json
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from daskcluster import scoring
from daskcluster.cli import main
from daskcluster.store import runs
from tests.support.expectations import allow_warnings

N = 450
GROUPS = np.arange(N) % 3
NUMBERS = pd.DataFrame(np.random.default_rng(0).normal(7 * np.eye(3)[GROUPS]), columns=list("xyz")).round(2)
CLOUD = NUMBERS - 7 * np.eye(3)[GROUPS]


def drawn(values, seed=1, p=None):
    """Return a column that has nothing to do with the groups."""
    return pd.Series(np.random.default_rng(seed).choice(np.array(values, object), N, p=p)).infer_objects()


REGION = drawn(["north", "south", "east", "west"])
CITY = drawn(["Lyon", "Paris", "Bonn", "Köln", "Rome"], 2)
PLAN = drawn(["basic", "plus", "pro"], 3)
OFFLINE = drawn([True, False], 4, [0.3, 0.7])
#: Columns that state one attribute between them, or that hold codes.
ATTRIBUTES = {
    "one-hot": pd.get_dummies(REGION, prefix="region"),
    "one-hot numbers less the first": pd.get_dummies(REGION, prefix="region", dtype=int, drop_first=True),
    "one-hot without a prefix": pd.get_dummies(REGION, dtype=float),
    "city and country": {
        "country": CITY.map(lambda city: "FR" if city in "Lyon Paris" else "other"),
        "city": CITY,
    },
    "plan and price": {"price": PLAN.map({"basic": 9.99, "plus": 19.99, "pro": 49.0}), "plan": PLAN},
    "a shared level": {
        f"addon {j}": drawn(["Yes", "No"], 5 + j).mask(OFFLINE, "No internet") for j in range(5)
    },
    "postcodes": {"zip_code": drawn([1067, 10115, 20095, 50667, 80331, 99084])},
    "codes without a telling name": {"where": drawn([101, 205, 307, 412])},
    "small codes": {"store": drawn([3, 17, 42, 88])},
    "months": {"period": drawn([202511, 202512, 202601, 202602])},
}


# Parquet's columns have the types of a frame's, so the quick suite leaves it out.
@pytest.fixture(params=["frame", "csv", pytest.param("parquet", marks=pytest.mark.system)])
def saved(request, tmp_path):
    """Return the function that puts a frame into the form under test."""

    def save(frame, name="table"):
        if request.param == "frame":
            return frame
        getattr(frame, f"to_{request.param}")(path := tmp_path / f"{name}.{request.param}", index=False)
        return str(path)

    return save


def labels(model, data):
    return np.asarray(model.predict(data))


def roles(model):
    return {name: item["role"] for name, item in model.get_model().provenance.roles.items()}


def scorer_of(model, tmp_path):
    model.save(tmp_path / "model", report=False)
    return scoring.load(tmp_path / "model")


def requests(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


@pytest.mark.system
@pytest.mark.parametrize("attribute", ATTRIBUTES)
def test_an_unrelated_attribute_cuts_no_cluster(attribute, saved, tmp_path):
    frame = NUMBERS.assign(**ATTRIBUTES[attribute])
    model = dc.fit(data := saved(frame))
    assert adjusted_rand_score(GROUPS, labels(model, data)) > 0.99
    assert model.get_model().schema.numeric == ("x", "y", "z")
    assert_array_equal(scorer_of(model, tmp_path).predict(requests(frame)), labels(model, data))


@pytest.mark.system
@pytest.mark.parametrize("attribute", ATTRIBUTES)
def test_one_attribute_makes_no_clusters_of_one_cloud(attribute):
    with pytest.warns(dc.DaskclusterWarning, match="one cluster"):
        assert dc.fit(CLOUD.assign(**ATTRIBUTES[attribute])).n_clusters_ == 1


def test_one_hot_columns_give_the_model_of_their_category(saved):
    text = NUMBERS.assign(region=REGION.where(GROUPS > 0, "north"))
    encoded = pd.get_dummies(text, dtype=int)
    model, expected = dc.fit(data := saved(encoded)), dc.fit(text)
    assert model.feature_names_in_.tolist() == list(encoded)
    assert_allclose(model.summary()["shares"], expected.summary()["shares"])
    assert_allclose(np.asarray(model.score_samples(data)), expected.score_samples(text))
    assert_allclose(model.score_samples(encoded.to_numpy()), expected.score_samples(text))
    assert (model.sample(50)[0].filter(like="region").sum(axis=1) == 1).all()
    pd.testing.assert_frame_equal(model.impute(encoded), encoded)


def test_a_method_without_categories_leaves_out_codes_and_one_hot_columns(saved):
    frame = NUMBERS.assign(
        **ATTRIBUTES["postcodes"], **ATTRIBUTES["one-hot numbers less the first"], year=drawn([2024, 2025])
    )
    with pytest.warns(dc.DaskclusterWarning, match="one-hot columns region_north"):
        model = dc.fit(data := saved(frame), 3, method="kmeans")
    assert model.feature_names_in_.tolist() == ["x", "y", "z"]
    with allow_warnings("swamps"):
        assert dc.fit(data, 3, method="kmeans", columns=list(frame)).n_features_in_ == len(frame.columns)
    mixed = dc.fit(data, 3, categorical="auto").get_model().schema
    assert (mixed.numeric, list(mixed.categorical)) == (("x", "y", "z"), ["zip_code", "region"])


@pytest.mark.parametrize(
    "settings", [{}, {"k": 3}, {"k": 3, "method": "kmeans", "columns": list("xyz")}], ids=str
)
def test_a_far_repeated_value_is_a_gap(settings, saved, tmp_path):
    gaps = np.random.default_rng(2).random(NUMBERS.shape) < 0.05
    coded, expected = NUMBERS.mask(gaps, -999), dc.fit(NUMBERS.mask(gaps), **settings)
    model = dc.fit(data := saved(coded), **settings)
    assert_array_equal(labels(model, data), expected.predict(NUMBERS.mask(gaps)))
    assert_array_equal(scorer_of(model, tmp_path).predict(requests(coded)), labels(model, data))
    assert json.loads((tmp_path / "model" / "model.json").read_text())["format_version"] == 3
    assert_allclose(model.profile(data)["centre"], expected.profile(NUMBERS.mask(gaps))["centre"])
    if not settings:
        assert model.choices_.query("choice == 'missing code'")["value"].tolist() == [
            "x: -999",
            "y: -999",
            "z: -999",
        ]
        assert_allclose(model.impute(coded), expected.impute(NUMBERS.mask(gaps)))


def test_a_survey_s_code_is_a_gap_and_stays_one_in_a_refit(saved):
    generator = np.random.default_rng(3)
    centres = np.array([[1.5, 1.5, 4.5, 4.5, 3, 3], [4.5, 3, 1.5, 3, 4.5, 1.5], [3, 4.5, 3, 1.5, 1.5, 4.5]])
    answers = pd.DataFrame(generator.normal(np.tile(centres, 2)[GROUPS], 0.6).round().clip(1, 5)).add_prefix(
        "q"
    )
    model = dc.fit(data := saved(answers.mask(generator.random(answers.shape) < 0.03, 99).astype(int)))
    assert adjusted_rand_score(GROUPS, labels(model, data)) > 0.98
    refit = dc.fit(saved(answers, "later"), previous=model)
    assert refit.get_model().schema.na_values == dict.fromkeys(range(12), (99,))


def test_stated_values_are_gaps_at_the_fit_and_in_a_prediction(saved):
    frame = NUMBERS.assign(
        plan=PLAN.mask(OFFLINE, "?"), x=NUMBERS["x"].astype(str).mask(np.arange(N) % 9 == 0, "?")
    )
    clean = NUMBERS.assign(plan=PLAN.mask(OFFLINE), x=NUMBERS["x"].mask(np.arange(N) % 9 == 0))
    model, expected = (
        dc.fit(saved(frame), 3, categorical="plan", na_values=["?"]),
        dc.fit(clean, 3, categorical="plan"),
    )
    assert_allclose(np.asarray(model.score_samples(saved(frame))), expected.score_samples(clean))
    later = saved(clean.fillna({"x": 0.125, "plan": "n.a."}), "later")
    scores = model.score_samples(later, na_values={"x": 0.125, "plan": ["n.a."]})
    assert_allclose(np.asarray(scores), expected.score_samples(clean))
    assert dc.read(later, na_values={"y": []}).compute().shape == (N, 3)


def test_a_column_that_na_values_names_has_no_other_codes():
    frame = NUMBERS.assign(x=NUMBERS["x"].mask(OFFLINE, -999))
    with allow_warnings("swamps"):
        model = dc.fit(frame, 2, method="kmeans", na_values={"x": []})
    assert model.cluster_centers_.min() == -999
    with pytest.raises(dc.DaskclusterError, match="In `na_values`: There is no column 'X'"):
        dc.fit(frame, na_values={"X": [-999]})


AMOUNTS = (NUMBERS["x"] * 400).round(2)
SPELLINGS = {
    "dollars": lambda x: f"-${-x:,.2f}" if x < 0 else f"${x:,.2f}",
    "euros": lambda x: f"{x:,.2f} €".replace(",", " ").replace(".", ","),
    "German": lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,")),
    "Swiss": lambda x: f"CHF {x:,.2f}".replace(",", "'"),
    "percent": lambda x: f"{x:.2f}%",
    "accounts": lambda x: f"({-x:,.2f})" if x < 0 else f"{x:,.2f}",
    "dollars in brackets": lambda x: f"(${-x:.2f})" if x < 0 else f"${x:.2f}",
}


@cache
def plain_model():
    return dc.fit(NUMBERS.assign(x=AMOUNTS), 3)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_numbers_are_read_as_people_write_them(spelling, saved, tmp_path):
    frame = NUMBERS.assign(x=AMOUNTS.map(SPELLINGS[spelling]))
    assert_array_equal(dc.read(data := saved(frame)).compute(), NUMBERS.assign(x=AMOUNTS))
    model, expected = dc.fit(data, 3), plain_model().score_samples(NUMBERS.assign(x=AMOUNTS))
    assert_allclose(np.asarray(model.score_samples(data)), expected)
    assert_allclose(model.score_samples(NUMBERS.assign(x=AMOUNTS)), expected)
    assert_allclose(scorer_of(model, tmp_path).score_samples(requests(frame)), expected)


def test_a_column_with_a_unit_is_a_measurement_whatever_its_values(saved):
    values = {
        "rent": drawn([1995, 2010, 2023]),
        "wait": drawn([307, 412, 905], 2),
        "due": drawn([0, -1250], 3),
    }
    written = {
        "rent": values["rent"].map("£{}".format),
        "wait": pd.to_timedelta(values["wait"], "s"),
        "due": values["due"].map({0: " $ -   ", -1250: " $ (1,250.00)"}),
    }
    assert_array_equal(dc.read(data := saved(NUMBERS.assign(**written))).compute(), NUMBERS.assign(**values))
    assert set(roles(dc.fit(data, 1)).values()) == {"measurement"}


def test_one_error_lists_every_column_at_fault(saved):
    faults = {
        "price": drawn(["$5", "€7"]),
        "rent": drawn(["1,200", "2,450", "3,075"]),
        "rate": drawn(["21%", "35"]),
        "fee": drawn(["1,25", "3.75"]),
    }
    with pytest.raises(dc.DaskclusterError) as error:
        dc.fit(saved(NUMBERS.assign(**faults)))
    assert re.findall(r"Column '(\w+)'", str(error.value)) == list(faults)
    assert re.search(
        r"mixes the units.*thousands or for decimals.*percentages.*no decimal mark", str(error.value)
    )
    rents = saved(pd.DataFrame({"rent": ["1,200", "2,450"], "rooms": [2, 3]}), "rents")
    assert dc.read(rents, "rent", thousands=",").compute().ravel().tolist() == [1200, 2450]


def test_a_model_reads_later_text_as_it_read_its_own(saved, tmp_path):
    model = dc.fit(saved(NUMBERS.assign(x=AMOUNTS.map(SPELLINGS["euros"]))), 3)
    later, expected = (
        pd.DataFrame({"x": ["2.800 €"], "y": [0.5], "z": [0.5]}),
        model.score_samples([[2800, 0.5, 0.5]]),
    )
    assert_allclose(np.asarray(model.score_samples(saved(later, "later"))), expected)
    assert_allclose(scorer_of(model, tmp_path).score_samples(requests(later)), expected)
    with pytest.raises(dc.DaskclusterError, match=r"is in \$, and the model was fitted to €"):
        model.predict(saved(later.assign(x="$28.50"), "dollars"))


def test_another_currency_far_down_a_column_is_refused(saved):
    prices = pd.DataFrame({"price": ["$1.50", "$2.25"] * 2000 + ["£3.00"], "n": 1})
    with pytest.raises(
        dc.DaskclusterError, match=r"'price' .* holds '£3.00', not a number as its first rows"
    ):
        dc.read(saved(prices)).compute()


def test_durations_and_large_quantities_are_measurements_and_unix_times_are_not(saved, tmp_path):
    generator = np.random.default_rng(4)
    frame = pd.DataFrame(
        {
            "revenue": (1e9 + 3e7 * NUMBERS["x"]).round().astype(int),
            "resident": (2**30 + 1e6 * NUMBERS["y"]).round().astype(int),
            "wait": pd.to_timedelta((NUMBERS["z"] * 36_000).round(), "s"),
            "created": generator.integers(9e8, 1.2e9, N),
            "last": generator.integers(1.7e12, 1.8e12, N),
        }
    )
    model = dc.fit(data := saved(frame), 3)
    assert model.feature_names_in_.tolist() == ["revenue", "resident", "wait"]
    assert [roles(model)[name] for name in ("created", "last")] == ["time", "time"]
    assert model.weights_ @ model.means_[:, 2] == pytest.approx(
        frame["wait"].mean().total_seconds(), rel=1e-4
    )
    assert_array_equal(scorer_of(model, tmp_path).predict(requests(frame)), labels(model, data))


@pytest.mark.parametrize(
    ("words", "levels"),
    [
        (["NA", "EU", "APAC"], ["APAC", "EU", "NA"]),
        (["None", "Basic", "Pro"], ["Basic", "None", "Pro"]),
        (["NA", "Basic", "Pro"], ["Basic", "Pro"]),
        (["None", "red", "blue"], ["blue", "red"]),
        (["N/A", "EU", "APAC"], ["APAC", "EU"]),
    ],
)
def test_a_word_for_a_null_is_a_level_among_like_levels(words, levels, saved):
    frame = NUMBERS.assign(kind=drawn(words))
    model = dc.fit(data := saved(frame), 3, categorical="kind")
    assert list(model.category_probabilities_["kind"]) == levels
    filled = model.impute(data)
    assert sorted(set(filled["kind"].compute() if isinstance(data, str) else filled["kind"])) == levels
    for stated, expected in ([], sorted(words)), ([words[0]], sorted(words[1:])):
        told = dc.fit(data, 3, categorical="kind", na_values={"kind": stated})
        assert list(told.category_probabilities_["kind"]) == expected


def test_columns_of_yes_or_blank_are_flags(saved, tmp_path):
    ticks = pd.DataFrame(
        np.random.default_rng(5).random((N, 12)) < 0.05 + 0.85 * np.tile(np.eye(3), 4)[GROUPS]
    )
    ticks = ticks.add_prefix("uses ").assign(id=np.arange(N))
    frame = ticks.assign(**{name: np.where(ticks[name], "Yes", None) for name in ticks if name != "id"})
    model, expected = dc.fit(data := saved(frame)), dc.fit(ticks).predict(ticks)
    assert adjusted_rand_score(GROUPS, expected) > 0.95
    assert_array_equal(labels(model, data), expected)
    assert_array_equal(scorer_of(model, tmp_path).predict(requests(frame)), expected)


def test_a_calendar_column_is_no_feature_unless_it_is_named(saved):
    penguins = pd.read_csv("examples/penguins.csv").drop(columns="species")
    model = dc.fit(saved(penguins))
    assert_array_equal(labels(model, saved(penguins.assign(year=2026), "later")), model.predict(penguins))
    with allow_warnings("Dropped 2 of"):
        assert "year" in dc.fit(saved(penguins), 1, columns=["year", "body_mass_g"]).feature_names_in_


@pytest.mark.parametrize("keys", [["b", "a"], [7, 3]])
@pytest.mark.parametrize("kind", ["hive", "delta"])
def test_a_partition_key_is_clustered_only_if_it_is_named(kind, keys, tmp_path):
    frame = NUMBERS.assign(shard=drawn(keys))
    if kind == "hive":
        frame.to_parquet(tmp_path, partition_cols=["shard"])
    else:
        pytest.importorskip("deltalake").write_deltalake(tmp_path, frame, partition_by=["shard"])
    model = dc.fit(tmp_path, 3, method="auto")
    assert model.feature_names_in_.tolist() == ["x", "y", "z"]
    assert model.get_model().left_out == {"shard": "a partition key"}
    assert "shard" in dc.fit(tmp_path, 3, categorical="shard").feature_names_in_


def test_the_check_and_the_report_give_each_column_s_role(tmp_path, capsys):
    frame = NUMBERS.assign(x=AMOUNTS.map(SPELLINGS["dollars"]), y=NUMBERS["y"].mask(OFFLINE, -99), plan=PLAN)
    frame.assign(**ATTRIBUTES["postcodes"], year=drawn([2025, 2026]), id=np.arange(N)).to_csv(
        tmp_path / "in.csv", index=False
    )
    job = ["fit", str(tmp_path / "in.csv"), "-o", str(tmp_path / "out"), "--na-values", "z=-1", "--json"]
    assert main([*job, "--check"]) == 0
    rows = {row["column"]: row for row in json.loads(capsys.readouterr().out)["roles"]}
    expected = dict.fromkeys("xyz", "measurement") | {
        "plan": "category",
        "zip_code": "code",
        "year": "time",
        "id": "id",
    }
    assert {name: row["role"] for name, row in rows.items()} == expected
    assert [name for name, row in rows.items() if row["used"] == "no"] == ["year", "id"]
    assert main(job) == 0
    assert roles(dc.load(tmp_path / "out")) == expected
    report = next(tmp_path.glob("out/runs/*/report.html")).read_text(encoding="utf-8")
    for remark in ("read as numbers in $", "-99 is read as missing", "-1 is read as missing", "recent years"):
        assert remark in report
        assert any(remark in row["reason"] for row in rows.values())


def test_a_job_decides_the_roles_that_an_earlier_release_did_not_and_is_not_held_back(tmp_path):
    flags = ATTRIBUTES["one-hot numbers less the first"]
    frame = NUMBERS.assign(**flags, store=drawn([1, 2, 3], 2), year=drawn([2024, 2025], 3), shard=PLAN)
    frame.to_parquet(data := tmp_path / "in", partition_cols=["shard"])
    earlier = dc.fit(data, columns=list(frame)).get_model()
    assert earlier.schema.numeric[-2:] == ("store", "year")
    runs.publish(earlier.amended(roles={}, left_out={}, column_choice=None), str(tmp_path / "out"), None)
    assert main(["fit", str(data), "-o", str(tmp_path / "out"), "--no-report"]) == 0
    refit = dc.load(tmp_path / "out").get_model()
    assert refit.provenance.refit
    assert refit.schema.columns == ("x", "y", "z", "region", "store")


BASE = NUMBERS.assign(
    x=AMOUNTS, y=NUMBERS["y"].mask(np.arange(N) % 17 == 0), plan=PLAN.where(GROUPS > 0, "basic")
)
RESPELLINGS = {
    **{
        name: lambda frame, spell=spell: frame.assign(x=AMOUNTS.map(spell))
        for name, spell in SPELLINGS.items()
    },
    "a code for gaps": lambda frame: frame.fillna({"y": 9999}),
    "a duration": lambda frame: frame.assign(z=pd.to_timedelta(NUMBERS["z"], "s")),
    "one-hot": lambda frame: frame.drop(columns="plan", errors="ignore").assign(
        **pd.get_dummies(BASE[["plan"]])
    ),
    "a copy in other units": lambda frame: frame.assign(inches=NUMBERS["z"] / 2.54),
    "a copy by name": lambda frame: frame.assign(tier=BASE["plan"].str.upper()),
    "a coarser copy": lambda frame: frame.assign(paid=BASE["plan"] != "basic"),
    "a price": lambda frame: frame.assign(fee=BASE["plan"].map({"basic": 0.0, "plus": 4.5, "pro": 30.0})),
}


@cache
def base_labels():
    return dc.fit(BASE).predict(BASE)


@pytest.mark.system
@settings(max_examples=12)
@given(st.lists(st.sampled_from(list(RESPELLINGS)), min_size=1, max_size=5, unique=True))
def test_respelling_columns_or_copying_an_attribute_leaves_the_clusters(changes):
    frame = BASE
    for change in changes:
        frame = RESPELLINGS[change](frame)
    model = dc.fit(frame)
    assert len(model.get_model().schema.columns) == len(BASE.columns)
    assert_array_equal(model.predict(frame), base_labels())


def test_the_stability_of_an_automatic_model_with_categories_can_be_measured():
    assert (dc.fit(BASE).stability(BASE, n_refits=2)["jaccard"] > 0.9).all()
