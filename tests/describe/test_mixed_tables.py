"""Gaps, categories and transforms, wherever a model is shown."""

import html
import io
import json

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.collections import LineCollection, PathCollection
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.stats import chi2, lognorm

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.flows.artifacts import summary_markdown

NUMBERS, LEVELS = ["amount", "delay", "age"], ["carrier", "late"]
TRANSFORMS = {"amount": "log", "delay": ("asinh", 5)}
GOWER = {"metric": "gower"}
METHODS = {"gmm": {}, "kmedoids": GOWER, "linkage": GOWER | {"linkage": "average"}}


def table(gaps=0.0, n=240):
    """Two distant groups. A text column comes first, where a careless pairing would put a number."""
    generator, group = np.random.default_rng(0), (np.arange(n) % 3 == 0).astype(int)
    frame = pd.DataFrame(
        {
            "carrier": np.where(group & (generator.random(n) < 0.8), "EV", generator.choice(["AA", "UA"], n)),
            "amount": np.exp(generator.normal(1 + 6 * group, 0.4)),
            "late": generator.choice(["no", "yes"], n),
            "delay": 5 * np.sinh(generator.normal(5 * group - 2, 0.4)),
            "age": generator.normal(30 + 40 * group, 3),
        }
    )
    return frame.mask(generator.random(frame.shape) < gaps)


def fit(frame, k=2, method="gmm", **options):
    return dc.fit(
        frame,
        k,
        method=method,
        missing="keep",
        categorical=[name for name in LEVELS if name in frame] or None,
        transforms={name: kind for name, kind in TRANSFORMS.items() if name in frame} or None,
        **METHODS.get(method, {}) | options,
    )


def drawn(figure, kind):
    return next(artist for artist in figure.axes[0].collections if isinstance(artist, kind))


def by_row(points):
    return points[np.lexsort(points.round(6).T)]


@pytest.mark.parametrize("method", ["gmm", "linkage"])
def test_the_summary_agrees_with_a_group_by(method):
    frame = table(0.05)
    model = fit(frame, method=method, **({"covariance_type": "diag"} if method == "gmm" else {}))
    summary, labels = model.summary(), model.predict(frame)
    logs, ages = np.log(frame["amount"]).groupby(labels), frame["age"].groupby(labels)
    assert list(summary["centre"]) == list(summary["spread"]) == NUMBERS
    assert_allclose(summary["centre", "age"], ages.mean(), rtol=1e-3)
    assert_allclose(summary["spread", "age"], ages.std(ddof=0), rtol=1e-2)
    assert_allclose(summary["centre", "amount"], np.exp(logs.mean()), rtol=1e-3)
    assert_allclose(summary["spread", "amount"], np.exp(logs.mean()) * np.sinh(logs.std(ddof=0)), rtol=1e-2)
    shares = pd.concat(
        [pd.crosstab(labels, frame[name], normalize="index").add_prefix(f"{name}=") for name in LEVELS],
        axis=1,
    )
    assert list(summary["shares"]) == list(shares)
    assert_allclose(summary["shares"], shares)
    theirs = shares["carrier=EV"].idxmax()
    own, overall = shares["carrier=EV"][theirs], (frame["carrier"].dropna() == "EV").mean()
    assert summary["set_apart_by"][theirs].endswith(f"carrier EV {own:.0%} (all: {overall:.0%})")
    assert not summary["set_apart_by"].str.contains("late").any()


def test_a_level_that_a_cluster_lacks_sets_it_apart():
    frame = pd.DataFrame({"x": np.r_[np.linspace(0, 1, 200), np.linspace(50, 51, 200)]})
    frame["shop"] = [*"abcdefghij" * 20, *"abcdefghij" * 10, *"z" * 100]
    traits = dc.fit(frame, 2, categorical="shop").summary()["set_apart_by"]
    assert sorted(traits) == [
        "mean x 0.50 (all: 26); shop z 0% (all: 25%)",
        "mean x 50.50 (all: 26); shop z 50% (all: 25%)",
    ]


@pytest.mark.system
@pytest.mark.parametrize(
    ("method", "columns", "k", "kinds"),
    [
        ("gmm", NUMBERS + LEVELS, 2, {"clusters", "profiles"}),
        ("gmm", ["delay", "late"], 2, {"clusters", "profiles", "density"}),
        ("gmm", LEVELS, 1, {"clusters", "categories"}),
        ("gmm", ["carrier"], 2, {"profiles"}),
        ("kmeans", NUMBERS, 2, {"clusters", "profiles"}),
        ("minibatch", ["amount"], 2, {"clusters"}),
        ("kmedoids", LEVELS, 3, {"clusters", "profiles"}),
        ("linkage", NUMBERS + LEVELS, 2, {"clusters", "profiles", "dendrogram"}),
    ],
)
def test_every_picture_is_drawn_with_and_without_rows(method, columns, k, kinds, tmp_path):
    model = fit(table(0.1)[columns].dropna(how="all"), k, method)
    model.save(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "could not be drawn" not in page
    assert all(f"The {kind} plot" in page for kind in kinds)
    loaded = dc.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.summary(), model.summary())
    for kind in kinds - {"profiles"}:
        loaded.plot(kind).savefig(io.BytesIO(), dpi=20)


def test_one_categorical_column_has_no_plane():
    with pytest.raises(dc.DaskclusterError, match=r"several categorical.*This model has 'profiles'"):
        fit(table()[["carrier"]]).plot()


def test_transformed_axes_take_the_input_s_units_and_gaps_are_hollow():
    frame = table(0.1)[["amount", "delay", "carrier"]].dropna(how="all")
    model = fit(frame)
    figure = model.plot()
    axes, rows = figure.axes[0], drawn(figure, PathCollection)
    points, hollow = np.asarray(rows.get_offsets()), rows.get_facecolors()[:, 3] == 0
    expected, gaps = model.impute(frame)[["amount", "delay"]], frame[["amount", "delay"]].isna().any(axis=1)
    assert_allclose(by_row(points[hollow]), by_row(expected[gaps].to_numpy()))
    assert_allclose(by_row(points[~hollow]), by_row(expected[~gaps].to_numpy()))
    assert f"Hollow: {gaps.sum()} with gaps" in figure.get_supxlabel()
    outlines = drawn(figure, LineCollection).get_segments()
    for outline, mean, precision in zip(outlines, model.means_, model.precisions_, strict=True):
        encoded = np.c_[np.log(outline[:, 0]), np.arcsinh(outline[:, 1] / 5)]
        assert_allclose(cdist(encoded, [mean], "mahalanobis", VI=precision) ** 2, chi2.ppf(0.9, 2))
        on_screen = axes.transData.transform(outline)
        assert_allclose(np.diag(np.corrcoef(encoded.T, on_screen.T), 2), 1)
    for axis in (axes.xaxis, axes.yaxis):
        values = [float(label.get_text().replace(",", "")) for label in axis.get_ticklabels()]
        assert len(values) >= 4
        assert_allclose(values, axis.get_ticklocs())


@pytest.mark.parametrize("rounded", [False, True])
def test_the_density_and_its_histogram_are_of_the_input_s_units(rounded):
    frame = table(0.1)[["amount"]].dropna()
    frame = np.ceil(frame) if rounded else frame
    model = fit(frame)
    axes = model.plot("density").axes[0]
    x, y = next(line for line in axes.lines if line.get_label() == "mixture").get_data()
    curves = lognorm.pdf(x[:, None], np.sqrt(model.covariances_.ravel()), scale=np.exp(model.means_.ravel()))
    assert_allclose(y, curves @ model.weights_, atol=1e-12)
    heights, edges, _ = axes.patches[0].get_data()
    assert_allclose(heights, np.histogram(frame["amount"], edges, density=True)[0])


def test_profiles_write_each_share_beside_its_level():
    frame = table()
    model = fit(frame)
    axes, labels = model.plot("profiles").axes[0], model.predict(frame)
    names = [label.get_text() for label in axes.get_yticklabels()]
    cells = {(int(text.get_position()[0]), names[int(text.get_position()[1])]): text for text in axes.texts}
    for (cluster, level), share in pd.crosstab(labels, frame["carrier"], normalize="index").stack().items():
        assert float(cells[cluster, f"carrier={level}"].get_text()[:-1]) == pytest.approx(
            100 * share, abs=0.51
        )
    for cluster, mean in np.log(frame["amount"]).groupby(labels).mean().items():
        assert float(cells[cluster, "amount"].get_text().replace(",", "")) == pytest.approx(
            np.exp(mean), 0.02
        )


def test_latent_classes_lie_apart_in_their_plane():
    generator = np.random.default_rng(0)
    answers = np.where(generator.random((300, 12)) < 0.9, np.arange(300)[:, None] % 3, 3)
    frame = (
        pd.DataFrame(np.array(list("abcd"))[answers]).add_prefix("q").mask(generator.random((300, 12)) < 0.1)
    )
    rows = drawn(dc.fit(frame, 3, categorical="auto", missing="keep").plot(), PathCollection)
    points, colours = (
        np.asarray(rows.get_offsets()),
        np.unique(rows.get_edgecolors()[:, 0], return_inverse=True)[1],
    )
    centres = pd.DataFrame(points).groupby(colours).mean()
    assert len(centres) == 3
    assert (cdist(points, centres).argmin(axis=1) == colours).all()


def test_a_thousand_levels_take_one_column_of_the_page():
    frame = table(n=3000).assign(carrier=[f"shop {i % 1000}" for i in range(3000)])
    model = fit(frame)
    assert model.summary()["shares"].shape == (2, 1002)
    assert model._repr_html_().count("shop ") <= 8
    assert len(model.plot("profiles").axes[0].get_yticklabels()) <= 30


def test_the_page_the_terminal_json_and_markdown_agree_and_keep_levels_as_text(tmp_path, capsys):
    levels = {"EV": "<b>a|b</b>", "AA": r"$\bad{x$", "UA": "[/bold] 質量"}
    frame = table(0.05).replace(levels)
    model = fit(frame)
    model.save(tmp_path)
    assert main(["show", str(tmp_path), "--json"]) == 0
    summary, expected = json.loads(capsys.readouterr().out), model.summary()
    assert summary["columns"] == NUMBERS + LEVELS
    assert summary["levels"] == {name: sorted(frame[name].dropna().unique()) for name in LEVELS}
    assert summary["transforms"] == {"amount": "log", "delay": ["asinh", 5]}
    assert summary["n_incomplete"] == (n_incomplete := frame.isna().any(axis=1).sum())
    assert_allclose([row["centre"] for row in summary["components"]], expected["centre"])
    shares = [[*row["shares"]["carrier"], *row["shares"]["late"]] for row in summary["components"]]
    assert_allclose(shares, expected["shares"])

    assert main(["show", str(tmp_path)]) == 0
    terminal = capsys.readouterr().out
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    markdown = MarkdownIt().enable("table").render(summary_markdown(summary, "run"))
    assert "could not be drawn" not in report
    assert "<b>" not in report + markdown
    for text in (terminal, html.unescape(report), html.unescape(markdown)):
        assert "log(amount), asinh(delay / 5)" in text
        assert f"({n_incomplete} with gaps)" in text
        assert all(description in text for description in expected["set_apart_by"])
        for level in levels.values():
            assert f"{level} {expected['shares', f'carrier={level}'].max():.0%}" in text
    assert f'Gaps are kept (missing="keep"), in {n_incomplete} rows' in html.unescape(model._repr_html_())
