"""Names stay with their clusters, and stay text wherever they are shown."""

import html
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy.sparse import csr_array

import daskcluster as dc
from daskcluster import scoring
from daskcluster.describe import findings
from daskcluster.describe.canvas import png
from daskcluster.describe.subject import Subject
from tests.support.expectations import expect_warnings

PLACES = {"home": [0, 0], "east": [20, 0], "north": [0, 20], "far": [60, 60]}
THREE = ["home", "east", "north"]
AWKWARD = "<b>$x^$ [red]|*'"


def rows_at(*places, each=100):
    values = np.random.default_rng(0).normal(np.repeat([PLACES[name] for name in places], each, axis=0))
    return pd.DataFrame(values, columns=["x", "y"])


def names_at(model, *places):
    return [model.cluster_names_.get(one) for one in model.predict(np.array([PLACES[at] for at in places]))]


def named_by_place(model, *places):
    return model.named(dict(zip(model.predict(np.array([PLACES[at] for at in places])), places, strict=True)))


@pytest.fixture(scope="module")
def model():
    return named_by_place(dc.fit(rows_at(*THREE), 3, method="kmeans"), *THREE)


def test_named_adds_to_a_copy_and_none_takes_away(model):
    before = dict(model.cluster_names_)
    changed = model.named({"0": "other", np.int64(1): None})
    assert changed.cluster_names_ == {0: "other", 2: before[2]}
    assert model.cluster_names_ == before
    assert changed.summary()["name"].fillna("").tolist() == ["other", "", before[2]]
    assert changed.profile(rows_at(*THREE))["name"][0] == "other"
    assert changed.labels_ is model.labels_
    assert "name" not in model.named(dict.fromkeys(range(3))).summary()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({3: "a"}, "no cluster 3 to name. The model's ids are 0, 1, 2"),
        ({-1: "noise"}, "label -1"),
        ({"a": 0}, "'a' is not a cluster id"),
        ({True: "a"}, "True is not a cluster id"),
        ({0: "a", "0": "b"}, "named twice"),
        ({0: 7}, "must be text"),
        ({0: " "}, "is blank"),
        ({0: "a" * 1001}, "1,001 characters"),
        ({0: "a\ud800"}, "cannot store"),
        (["a", "b", "c"], "not a list"),
    ],
)
def test_bad_names_are_refused(model, names, message):
    with pytest.raises(dc.DaskclusterError, match=message):
        model.named(names)


def test_names_are_stored(model, tmp_path):
    model.save(tmp_path, report=False)
    assert dc.load(tmp_path).cluster_names_ == model.cluster_names_
    assert scoring.load(tmp_path).cluster_names == model.cluster_names_
    assert pickle.loads(pickle.dumps(model)).cluster_names_ == model.cluster_names_


@pytest.mark.parametrize("method", ["kmeans", "gmm", "linkage"])
def test_a_name_leaves_and_returns_with_its_cluster(model, method):
    with expect_warnings("another method", when=method != "kmeans"):
        without = dc.fit(rows_at("far", "east", "home"), 3, method=method, previous=model)
    assert names_at(without, "home", "east", "far") == ["home", "east", None]
    assert "north" not in without.cluster_names_.values()
    back = dc.fit(rows_at("north", "far", "east", "home"), 4, method=method, previous=without)
    assert names_at(back, *THREE, "far") == [*THREE, None]


def test_clusters_that_are_numbered_anew_have_no_names(model):
    assert model.named({}).fit(rows_at("far", "east", "home")).cluster_names_ == {}
    automatic = dc.fit(rows_at(*THREE), names={0: "a"})
    assert automatic.cut(3).cluster_names_ == {0: "a"}
    assert automatic.cut(2).cluster_names_ == {}
    assert automatic.mixture_.cluster_names_ == {}


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_a_stream_keeps_its_names(form):
    rows = form(rows_at(*THREE).to_numpy())
    stream = dc.MiniBatchKMeans(3).partial_fit(rows).named({1: "a"})
    assert stream.partial_fit(rows).cluster_names_ == {1: "a"}


def test_a_centre_that_a_new_region_wins_does_not_take_its_name_along():
    stream = named_by_place(dc.MiniBatchKMeans(3).partial_fit(rows_at(*THREE)), *THREE)
    with expect_warnings("regrouped the clusters", "distinct clusters"):
        stream.partial_fit(rows_at("far"))
    assert names_at(stream, "far") == [None]
    assert len(kept := list(stream.cluster_names_.values())) == 2
    assert names_at(stream, *kept) == kept


@pytest.mark.system
@pytest.mark.parametrize("kind", ["clusters", "profiles", "pairs", "categories", "uncertainty", "merges"])
def test_pictures_show_names_as_text(kind):
    model = dc.fit(rows_at(*THREE).assign(plan=np.repeat(["a", "b", "c"], 100))).named({1: AWKWARD})
    png(figure := model.plot(kind))
    assert any(f"1 {AWKWARD}" in text.get_text() for text in figure.findobj(Text))


@pytest.mark.system
def test_pages_show_names_as_text(model, tmp_path):
    awkward = model.named({1: AWKWARD})
    awkward.save(tmp_path)
    for page in (awkward._repr_html_(), (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert AWKWARD in html.unescape(page)
        assert "<b>$" not in page
        assert "could not be drawn" not in page


def test_a_card_has_its_clusters_rule_or_none(model):
    fitted, figures = model.get_model(), {"precision": [0.9, np.nan, 1], "recall": [0.8, np.nan, 1]}
    table = fitted.tables["components"].assign(rule=["x < 10", None, "y > 10"], **figures)
    rules = [tuple(card.rule) for card in findings.cards(Subject(fitted.with_tables(components=table)))]
    assert rules == [("x < 10", "90%", "80%"), ("", "", ""), ("y > 10", "100%", "100%")]
    earlier = fitted.with_tables(components=table.drop(columns="rule"))
    assert [card.rule for card in findings.cards(Subject(earlier))] == [None] * 3
