"""Embeddings are shown on a map and described whole, and never column by column."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import daskcluster as dc
from daskcluster.cli.terminal import print_summary
from daskcluster.describe.page import report_html
from daskcluster.describe.subject import Subject
from daskcluster.flows.artifacts import summary_markdown
from daskcluster.jobs.summary import summarize

GROUPS = np.arange(200) % 4
_GENERATOR = np.random.default_rng(0)
ROWS = _GENERATOR.normal(_GENERATOR.normal(0, 4, (4, 40))[GROUPS], np.array([0.3, 1, 1, 2])[GROUPS, None])
BY_COLUMN = re.compile(r"\(all: |x12 |embedding\\?\[12")


@pytest.fixture(scope="module")
def model():
    return dc.fit(pd.DataFrame({"embedding": list(ROWS)}), 4, method="kmeans")


def with_terms(model, terms):
    fitted = model.get_model()
    return dc.KMeans(4).set_model(
        fitted.with_tables(components=fitted.tables["components"].assign(terms=terms))
    )


def test_a_cluster_is_described_by_its_size_its_spread_and_its_nearest_clusters(model):
    labels = model.predict(ROWS)
    spreads = np.array([np.sqrt(ROWS[labels == k].var(axis=0).sum()) for k in range(4)])
    nearest = cdist(model.cluster_centers_, model.cluster_centers_).argsort()[:, 1:3]
    lines = model.summary()["set_apart_by"]
    for line, ratio, (first, second) in zip(lines, spreads / np.median(spreads), nearest, strict=True):
        assert line.startswith("25.0% of the rows; ")
        assert line.endswith(f"spread {ratio:.2f} × the median; nearest to clusters {first} and {second}")
    assert "tight" in lines[labels[0]]
    assert "loose" in lines[labels[3]]


@pytest.mark.parametrize(
    ("data", "settings", "wide"),
    [
        (ROWS, {"method": "gmm", "covariance_type": "diag"}, True),
        (ROWS[:, :8], {"method": "kmeans"}, False),
        (ROWS[:, :8], {"method": "kmedoids", "metric": "cosine"}, True),
        (pd.DataFrame(ROWS).add_prefix("item"), {"method": "kmeans"}, False),
        (pd.DataFrame(ROWS).add_prefix("item"), {"method": "kmeans", "metric": "cosine"}, True),
        (pd.DataFrame(ROWS[:, :8]).add_prefix("item"), {"method": "kmeans", "metric": "cosine"}, False),
    ],
)
def test_columns_with_names_of_their_own_are_still_quoted(data, settings, wide):
    lines = dc.fit(data, 4, **settings).summary()["set_apart_by"]
    assert all(("nearest to" in line) == wide and ("(all: " in line) != wide for line in lines)


def test_the_map_keeps_each_cluster_together_and_names_it(model):
    axes = with_terms(model, [["$x^$", "b"], ["c"], [], ["d"]]).plot().axes[0]
    [dots] = axes.collections
    gaps = cdist(dots.get_offsets(), dots.get_offsets()) + np.diag(np.full(len(ROWS), np.inf))
    assert (dots.get_facecolors()[gaps.argmin(axis=1)] == dots.get_facecolors()).all()
    assert sorted(text.get_text() for text in axes.texts) == ["0 $x^$, b", "1 c", "2", "3 d"]
    axes.figure.draw_without_rendering()


def test_a_loaded_model_maps_its_centres_and_chosen_columns_are_still_axes(model, tmp_path):
    model.save(tmp_path, report=False)
    assert len(dc.load(tmp_path).plot().axes[0].collections[0].get_offsets()) == 4
    assert model.plot(columns=["embedding[3]", "embedding[5]"]).axes[0].get_xlabel() == "embedding[3]"


def test_every_view_shows_the_terms_as_text_and_no_column(model, capsys):
    model = with_terms(model, [["<b>bold</b>", "[red]*star*"], ["refund"], [], ["fee"]])
    summary = summarize(model.get_model()) | {"path": "here"}
    print_summary(summary)
    terminal, markdown = capsys.readouterr().out, summary_markdown(summary, "run")
    pages = report_html(Subject(model.get_model())), model._repr_html_()
    assert "Cluster 0: <b>bold</b>, [red]*star*" in terminal
    assert "embedding (40 values)" in terminal
    assert r"\<b\>bold\<\/b\>\, \[red\]\*star\*" in markdown
    assert all("&lt;b&gt;bold&lt;/b&gt;" in page and "<b>bold" not in page for page in pages)
    assert not any(map(BY_COLUMN.search, [terminal, markdown, *pages]))
    assert re.findall('alt="The (\\w+) plot"', pages[0]) == ["clusters"]
    assert model.summary()["terms"].tolist()[1:] == [["refund"], [], ["fee"]]


@pytest.mark.system
def test_hundreds_of_clusters_give_a_short_page_that_lists_them_all(capsys):
    rows = np.random.default_rng(0).normal(size=(300, 32))
    fitted = dc.KMeans(300, init=rows, max_iter=5).fit(np.r_[rows, rows + 0.01]).get_model()
    page = report_html(Subject(replace(fitted, sample=None)))
    assert page.count('class="card"') == 24
    assert page[page.index("<details>") : page.index("</details>")].count("nearest to") == 300
    assert len(page) < 800_000
    print_summary(summarize(fitted) | {"path": "here"})
    assert "These are the 100 largest of 300 clusters." in capsys.readouterr().out


@pytest.mark.system
@pytest.mark.parametrize("settings", [{"k": 4, "method": "kmeans", "metric": "cosine"}, {}])
def test_sparse_rows_get_a_map_and_their_terms_in_every_cut(settings, tmp_path):
    columns = 25_000 * GROUPS[:, None] + np.random.default_rng(0).integers(12, size=(200, 8))
    rows = csr_array((np.ones(1600), columns.ravel(), 8 * np.arange(201)), (200, 100_000))
    model = dc.fit(rows, feature_names=[f"<{j // 25_000}>{j}" for j in range(100_000)], **settings)
    for cut in [model] if settings else [model, model.cut(2)]:
        for label, line in cut.summary()["set_apart_by"].items():
            assert int(line[1]) in GROUPS[cut.predict(rows) == label]
    assert len(model.plot().axes[0].collections[0].get_offsets()) == 200
    model.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "200 rows in 100,000 sparse columns" in page
    assert all(text in page for text in ("The clusters plot", "&lt;3&gt;750", "nearest to clusters"))
    assert len(dc.load(tmp_path).plot().axes[0].texts) == 4
    assert "sparse rows (100,000 values)" in summary_markdown(summarize(model.get_model()), "run").replace(
        "\\", ""
    )
