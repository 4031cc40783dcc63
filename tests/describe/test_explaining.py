"""Pictures in chosen columns, the kinds that explain clusters, and the top of the report."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import daskcluster as dc
from tests.support import clouds


@cache
def table():
    """Six copies of one column part the first cluster, and only `rare` parts the other two."""
    generator, groups = np.random.default_rng(0), np.arange(900) % 3
    frame = pd.DataFrame(generator.normal(20.0 * (groups[:, None] > 0), size=(900, 6))).add_prefix("copy")
    return frame.assign(
        noise=generator.normal(size=900),
        rare=np.exp(generator.normal(np.array([1.5, 0, 3])[groups])),
        plan=np.where(generator.random(900) < 0.2 + 0.3 * groups, "_free", "$paid^$"),
    )


@cache
def model():
    return dc.fit(table(), 3, categorical="plan", transforms={"rare": "log"}, covariance_type="diag")


def widths(axes):
    return np.array([[bar.get_width() for bar in bars] for bars in axes.containers]).T


def test_two_chosen_columns_are_the_axes_in_the_inputs_units():
    [axes] = model().plot("clusters", columns=["rare", "copy2"]).axes
    assert (axes.get_xlabel(), axes.get_xscale(), axes.get_ylabel()) == ("rare (log scale)", "log", "copy2")
    points = np.asarray(axes.collections[0].get_offsets())
    assert_allclose(np.sort(points, axis=0), np.sort(table()[["rare", "copy2"]], axis=0))


@pytest.mark.parametrize(
    ("kind", "columns"),
    [
        ("clusters", "rare"),
        ("clusters", ["noise", "plan", "rare", "copy0"]),
        ("density", "rare"),
        ("profiles", ["plan", "noise"]),
        ("pairs", ["noise", "rare"]),
        ("categories", "plan"),
    ],
)
def test_a_picture_shows_only_the_chosen_columns_with_or_without_rows(kind, columns, tmp_path):
    model().save(tmp_path, report=False)
    for drawn in (model(), dc.load(tmp_path)):
        figure = drawn.plot(kind, columns=columns)
        figure.savefig(tmp_path / "picture.png", dpi=30)
        texts = " ".join(text.get_text() for text in figure.findobj(lambda item: hasattr(item, "get_text")))
        assert {name for name in table() if name in texts} <= set(np.atleast_1d(columns))
        assert any(name in texts for name in np.atleast_1d(columns))


@pytest.mark.parametrize(
    ("kind", "columns", "message"),
    [
        ("clusters", ["rare", "rate"], "no column 'rate'.*rare"),
        ("pairs", ["rare"], "two numeric columns.*In these columns"),
        ("convergence", ["rare"], "Leave `columns` out"),
        ("merges", None, "auto"),
    ],
)
def test_a_wrong_choice_is_explained(kind, columns, message):
    with pytest.raises(dc.DaskclusterError, match=message):
        model().plot(kind, columns=columns)


def test_pairs_takes_the_column_that_parts_what_the_others_do_not():
    titles = [axes.get_title() for axes in model().plot("pairs").axes if axes.get_title()]
    assert (titles[0].startswith("copy"), titles[1], "noise" in titles) == (True, "rare", False)


def test_categories_are_the_levels_shares_and_their_names_stay_text():
    [axes] = model().plot("categories").axes
    shares = pd.crosstab(model().predict(table()), table()["plan"], normalize="index", margins=True)
    assert [text.get_text() for text in axes.get_legend().get_texts()] == list(shares)
    assert_allclose(widths(axes), shares)


def test_uncertainty_divides_each_clusters_rows_by_their_top_probability(tmp_path):
    top, labels = model().predict_proba(table()).max(axis=1), model().predict(table())
    bands = pd.cut(top, [0, 0.5, 0.8, 0.95, 1.1], right=False)
    expected = pd.crosstab(labels, bands, normalize="index", margins=True, dropna=False).iloc[:, ::-1]
    assert_allclose(widths(model().plot("uncertainty").axes[0]), expected)
    model().save(tmp_path, report=False)
    with pytest.raises(dc.DaskclusterError, match="keeps no rows"):
        dc.load(tmp_path).plot("uncertainty")


def test_merges_are_grey_only_above_the_cut():
    auto = dc.fit(clouds.winding(800, 0)[0]).cut(3)
    tints = auto.plot("merges").axes[0].collections[0].get_colors()
    assert (len(tints), (np.ptp(tints[:, :3], axis=1) == 0).sum()) == (len(auto.component_clusters_) - 1, 2)


def test_the_report_counts_labels_and_drops_what_says_nothing(tmp_path):
    generator = np.random.default_rng(0)
    rows = np.r_[generator.normal(size=(14_000, 2)), generator.normal(1, 2, (6000, 2))]
    blurred = dc.fit(rows, 2)
    blurred.save(tmp_path)
    page, counts = (tmp_path / "report.html").read_text(encoding="utf-8"), np.bincount(blurred.predict(rows))
    assert abs(counts - blurred.summary()["size"]).min() > 500
    assert re.findall(r"<p>([\w ,]+) rows \(", page) == [f"{count:,}" for count in counts]
    assert f"blurred: {(blurred.predict_proba(rows).max(axis=1) < 0.8).mean():.0%} of the rows" in page
    assert re.findall(r"The (\w+) plot", page) == ["clusters", "profiles", "uncertainty"]
