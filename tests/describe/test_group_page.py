"""The report that compares groups."""

import re

import numpy as np
import pytest

import daskcluster as dc
from daskcluster.describe.group_likeness import Likeness
from daskcluster.describe.group_page import report_html
from tests.support.groups import joined


def fitted(centres, seed, n_rows=600):
    generator = np.random.default_rng(seed)
    values = generator.normal(np.array(centres)[generator.integers(2, size=n_rows)]) * [1, 1000]
    return dc.fit({"x": values[:, 0], "$y$": values[:, 1]}, 2, method="kmeans", standardize=True)


@pytest.fixture(scope="module")
def usual():
    return {str(seed): fitted([[0, 0], [8, 8]], seed) for seed in range(5)}


def test_groups_from_one_population_are_not_unusual(usual):
    assert not len(Likeness(joined(usual).get_model()).unusual)


def test_a_group_is_unusual_by_a_column_or_by_how_its_clusters_lie(usual):
    odd = {"shifted": fitted([[20, 0], [28, 8]], 5), "crossed": fitted([[0, 8], [8, 0]], 6)}
    compared = Likeness(joined(usual | odd).get_model())
    traits = {compared.keys[place][0]: compared.traits(place) for place in compared.unusual}
    assert list(traits) == ["shifted", "crossed"]
    assert re.fullmatch(r"mean x 2[34]\.\d \(typical: [34]\.\d\)", *traits["shifted"])
    assert not traits["crossed"]


def test_a_remote_group_is_most_like_the_nearest_and_not_the_widest(usual):
    odd = {"far": fitted([[60, 0], [68, 8]], 5), "nearer": fitted([[30, 0], [38, 8]], 6)}
    compared = Likeness(joined(usual | odd | {"wide": fitted([[-9, -9], [12, 17]], 7)}).get_model())
    assert compared.keys[compared.neighbours[0][compared.keys.index(("far",)), 0]] == ("nearer",)


@pytest.mark.system
def test_keys_stay_text_in_the_page_and_the_pictures(usual, tmp_path):
    keys = ["<script>alert(1)</script>", r"$\nosuch{x}$", "k" * 10_000, "", "_hidden"]
    models = joined(dict(zip(keys, usual.values(), strict=True)), skipped=["<b>"])
    models.save(tmp_path)
    for html in ((tmp_path / "report.html").read_text(), models._repr_html_()):
        assert "<script>" not in html
        assert "&lt;script&gt;" in html
        assert "&lt;b&gt;" in html
        assert "k" * 100 not in html
    report = (tmp_path / "report.html").read_text()
    assert report.count("<img") == 3
    assert f"<td>{usual['0'].inertia_ / 600:.4f}</td>" in report
    assert r"$\nosuch{x}$" in [label.get_text() for label in models.plot().axes[0].get_yticklabels()]
    with pytest.raises(dc.DaskclusterError, match="They have groups, likeness, clusters"):
        models.plot("pairs")


@pytest.mark.system
def test_the_report_of_many_groups_is_small_and_names_the_odd_one(usual):
    many = {str(place): usual[str(place % 5)] for place in range(1000)}
    html = report_html(joined(many | {"odd": fitted([[20, 0], [28, 8]], 5)}, skipped=["tiny"]).get_model())
    assert "Unlike the others is “odd”." in html
    assert html.count("<img") == 3
    assert len(html) < 600_000
