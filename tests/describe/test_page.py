from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.features.roles import ID
from tests.support.expectations import expect_warnings

NAMES = ["<script>alert(1)</script>", r"$\bad{x$", "{{ 7 * 7 }} & 質量"]
ROWS = np.random.default_rng(0).normal(size=(120, 3)) + 9 * (np.arange(120) % 2)[:, None]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def report_in(folder):
    page = Page((folder / "report.html").read_text(encoding="utf-8"))
    assert "could not be drawn" not in page.text
    return page


@pytest.mark.parametrize("method", ["gmm", "kmeans", "minibatch", "kmedoids", "linkage"])
def test_a_report_is_self_contained_and_names_stay_text(method, tmp_path):
    frame = pd.DataFrame(ROWS, columns=NAMES, copy=True)
    frame.iloc[0, 0] = np.nan
    drops = method in ("kmedoids", "linkage")
    with expect_warnings("The best K"), expect_warnings("Dropped 1 of 120", when=drops):
        model = dc.fit(frame.assign(customer_id=range(120)), range(2, 4), method=method)
    model.save(tmp_path)
    report = report_in(tmp_path)
    assert len(report.links) >= 3
    assert all(link.startswith("data:image/png") for link in report.links)
    for page in (report, Page(model._repr_html_())):
        assert "script" not in page.tags
        gaps = "Dropped 1 of 120 rows" if drops else 'Gaps are kept (missing="keep"), in 1 row'
        assert all(text in page.text for text in [*NAMES, gaps, "Left out: customer_id"])
    assert f"customer_id ({ID})" in report.text


@pytest.mark.parametrize(
    ("rows", "k", "options", "warned"),
    [
        (np.ones((5, 1)), 1, {}, ["constant column"]),
        (np.ones((5, 3)), 2, {"method": "kmeans"}, ["constant column", "Only 1 of 2"]),
        (ROWS[:1], 1, {"method": "linkage"}, []),
        (ROWS * 1e-9 + 1, 1, {"covariance_type": "spherical"}, []),
        (ROWS * 1e30, 60, {"method": "linkage"}, []),
        (np.tile(ROWS, 50), 30, {"covariance_type": "diag"}, ["collinear", "Degenerate"]),
        (np.r_[np.zeros(100), ROWS[:, 0]], 3, {}, ["Degenerate"]),
        (cdist(ROWS, ROWS), 2, {"method": "kmedoids", "metric": "precomputed"}, []),
    ],
    ids=["constant", "identical", "one row", "tiny", "huge", "wide", "spike", "precomputed"],
)
def test_awkward_models_get_a_whole_report(rows, k, options, warned, tmp_path):
    with expect_warnings(*warned):
        dc.fit(rows, k, **options).save(tmp_path)
    assert f"{k} cluster" in report_in(tmp_path).text


def test_a_refit_s_run_reports_its_drift_and_its_input(tmp_path):
    for night, shift in enumerate((0, 0.5)):
        pd.DataFrame(ROWS + shift, columns=list("abc")).to_parquet(path := tmp_path / f"{night}.parquet")
        assert main(["fit", str(path), "-k", "2", "--previous", "latest", "-o", str(tmp_path / "out")]) == 0
    texts = [report_in(run).text for run in (tmp_path / "out/runs").iterdir()]
    assert {("Drift" in text, "1.parquet" in text) for text in texts} == {(False, False), (True, True)}


def test_saving_without_a_report_removes_the_replaced_model_s(tmp_path):
    dc.fit(ROWS, 2).save(tmp_path)
    dc.fit(ROWS, 3).save(tmp_path, report=False)
    assert not (tmp_path / "report.html").exists()


def test_a_report_that_fails_does_not_cost_the_model(tmp_path, failed_reports):
    (tmp_path / "report.html/in the way").mkdir(parents=True)
    dc.fit(ROWS, 2).save(tmp_path)
    assert dc.load(tmp_path).n_components == 2
    assert "report.html could not be written" in failed_reports.pop()
