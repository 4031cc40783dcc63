"""Every figure in a description is the one that pandas gives for the rows with that label."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import daskcluster as dc
from daskcluster.describe import findings
from daskcluster.describe.figures import COLUMNS
from daskcluster.describe.subject import Subject
from tests.support.expectations import expect_warnings

NUMBER = r"(-?[\d,]*\d(?:\.\d+)?)"
FIGURE = rf"{NUMBER}(?:(?: ±|, IQR) {NUMBER})?"


@cache
def table(seed=0):
    """Three groups that overlap, so that no fitted centre is the mean or the median of a label's rows."""
    generator, groups = np.random.default_rng(seed), np.arange(900) % 3
    frame = pd.DataFrame(
        {
            "spend": generator.gamma(1.5, 40 * 4.0**groups).round(),
            "age": generator.normal(np.array([30, 42, 36])[groups], np.array([3, 4, 12])[groups]),
            "plan": np.where(generator.random(900) < 0.1 + 0.4 * groups, "paid", "free"),
        }
    )
    return frame.mask(np.arange(2700).reshape(900, 3) % 41 == 0)


@cache
def automatic():
    with expect_warnings("slices"):
        return dc.fit(table(), 3, method="auto", transforms={"spend": ("asinh", 10)})


def assert_shown(text, value):
    assert abs(float(text.replace(",", "")) - value) <= 0.5001 * 10.0 ** -len(text.partition(".")[2])


def checked_statistics(model, frame):
    """Compare each trait with pandas, and return the statistics that were named."""
    labels, summary, named = model.predict(frame), model.summary(), set()
    frame, labels = frame[labels >= 0], labels[labels >= 0]
    assert_allclose(summary["rows"], pd.Series(labels).value_counts().reindex(summary.index, fill_value=0))
    for cluster, description in summary["set_apart_by"][summary["rows"] >= 10].items():
        for trait in description.split("; "):
            sides = frame[labels == cluster], frame
            if level := re.fullmatch(r"plan (\w+) [<>]?(\d+)% \(all: (\d+)%\)", trait):
                for text, side in zip(level.groups()[1:], sides, strict=True):
                    assert_shown(text, 100 * (side["plan"].dropna() == level[1]).mean())
                named.add("share")
                continue
            statistic, name, *texts = re.fullmatch(
                rf"(mean|median) (\w+) {FIGURE} \(all: {FIGURE}\)", trait
            ).groups()
            for side, average, spread in zip(sides, texts[::2], texts[1::2], strict=True):
                assert_shown(average, side[name].agg(statistic))
                quartiles = side[name].quantile([0.25, 0.75])
                if spread:
                    assert_shown(spread, side[name].std(ddof=0) if statistic == "mean" else np.ptp(quartiles))
            named.add(statistic)
    return named


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("gmm", {"categorical": "plan"}),
        ("student", {}),
        ("kmeans", {"standardize": True}),
        ("minibatch", {"standardize": True}),
        ("kmedoids", {"standardize": True}),
        ("linkage", {"metric": "gower", "linkage": "average", "categorical": "plan"}),
    ],
)
def test_every_method_describes_its_rows_and_so_does_its_stored_model(method, settings, tmp_path):
    with expect_warnings("Dropped 44 of 900", when=method == "kmedoids"):
        model = dc.fit(table(), 3, method=method, transforms={"spend": ("asinh", 10)}, **settings)
    model.save(tmp_path, report=False)
    assert "median" in checked_statistics(dc.load(tmp_path), table())
    pd.testing.assert_frame_equal(dc.load(tmp_path).summary(), model.summary())


def test_every_cut_of_a_stored_model_describes_its_own_rows(tmp_path):
    automatic().save(tmp_path, report=False)
    model = dc.load(tmp_path)
    assert checked_statistics(model, table()) == {"mean", "median", "share"}
    for k in range(2, len(model.component_clusters_) + 1):
        assert checked_statistics(model.cut(1).cut(k), table())


def test_figures_follow_the_ids_of_a_refit():
    settings = {"method": "kmeans", "columns": ["spend", "age"], "standardize": True}
    before = dc.fit(table(), 4, **settings)
    model = dc.fit(
        table(1).assign(age=lambda frame: frame["age"].mask(frame["age"] > 40, 400.0)),
        3,
        previous=before,
        **settings,
    )
    assert list(model.cluster_ids_) != [0, 1, 2]
    assert checked_statistics(
        model, table(1).assign(age=lambda frame: frame["age"].mask(frame["age"] > 40, 400.0))
    )


def test_a_weight_counts_as_copies_of_its_row():
    weights = np.where(table()["age"] > 36, 4, 1)
    model = dc.fit(
        table().assign(w=weights), 3, weights="w", categorical="plan", transforms={"spend": "asinh"}
    )
    assert "median" in checked_statistics(model, table().iloc[np.arange(900).repeat(weights)])


def test_a_column_with_a_far_outlier_has_medians():
    frame = pd.DataFrame({"age": np.random.default_rng(0).normal(30 + 20 * (np.arange(400) % 2))})
    frame.loc[0, "age"] = 999
    assert checked_statistics(dc.fit(frame, 2, method="kmedoids"), frame) == {"median"}


def test_a_large_table_says_that_its_figures_come_from_a_sample():
    rows = np.random.default_rng(0).normal(20.0 * (np.arange(600_000) % 2))[:, None]
    model = dc.fit(rows, 2, method="kmeans")
    assert sorted(model.summary()["set_apart_by"].str[:19]) == ["sample mean x0 0.0 ", "sample mean x0 20.0"]
    assert "in a sample of 65,536" in findings.card_legend(Subject(model.get_model()))
    assert [card.size for card in findings.cards(Subject(model.get_model()))] == ["300,000 rows"] * 2


def test_a_stream_claims_no_figure_of_its_rows_and_its_shares_sum_to_one():
    rows = table()[["spend", "age"]]
    with expect_warnings("'spend' swamps"):
        model = dc.MiniBatchKMeans(3).fit(rows).partial_fit(rows[:50])
    cards = findings.cards(Subject(model.get_model()))
    assert all(trait.startswith("fitted centre of ") for card in cards for trait in card.traits)
    assert all(card.size.startswith("about ") for card in cards)
    assert sum(float(card.share[:-1]) for card in cards) == pytest.approx(100, abs=0.2)
    assert "The 50 rows" not in findings.findings(Subject(model.get_model()))[0]


def test_a_model_without_figures_says_that_it_shows_fitted_ones():
    record = automatic().get_model()
    tables = record.tables | {"components": record.tables["components"].drop(columns=list(COLUMNS))}
    model = dc.AutoMixture().set_model(replace(record, tables=tables))
    assert all(
        trait.startswith("fitted ") for trait in "; ".join(model.summary()["set_apart_by"]).split("; ")
    )
    assert "not a figure of the rows" in findings.card_legend(Subject(model.get_model()))
