import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import daskcluster as dc
from tests.support.expectations import expect_warnings


@pytest.fixture
def frame():
    """The last 200 rows are high in mass and wide in speed. Noise sets nothing apart."""
    values = np.random.default_rng(0).normal(size=(600, 3))
    values[400:] = values[400:] * [1, 4, 1] + [40, 0, 0]
    return pd.DataFrame(values * [1000, 1, 1], columns=["mass", "speed", "size"])


def digits(column):
    """Return the decimals that give a deviation near one its two digits."""
    return 2 if column.std(ddof=0) < 0.995 else 1


@pytest.mark.parametrize("method", ["gmm", "kmeans", "linkage"])
def test_it_agrees_with_a_group_by_of_the_labels(frame, method):
    frame["mass"] /= 1000
    model = dc.fit(frame, 2, method=method)
    summary, groups = model.summary(), frame.groupby(model.predict(frame))
    assert_allclose(summary["size"], groups.size())
    assert_allclose(summary["weight"], groups.size() / 600)
    assert_allclose(summary["centre"], groups.mean(), atol=1e-6)
    assert_allclose(summary["spread"], groups.std(ddof=0), atol=1e-6)
    means, spreads = frame.mean(), frame.std(ddof=0)
    assert list(summary["set_apart_by"]) == [
        f"mean mass {own['mass'].mean():z.{digits(own['mass'])}f} (all: {means['mass']:.0f}); mean speed "
        f"{own['speed'].mean():z.{digits(own['speed'])}f} ± "
        f"{own['speed'].std(ddof=0):.{digits(own['speed'])}f} "
        f"(all: {means['speed']:z.1f} ± {spreads['speed']:.1f})"
        for _, own in groups
    ]


def test_a_standardised_fit_reports_the_units_of_the_input_and_survives_saving(frame, tmp_path):
    model = dc.fit(frame, 2, method="kmedoids", standardize=True)
    summary = model.summary()
    assert_allclose(summary["centre"], frame.iloc[summary["medoid_index"]])
    model.save(tmp_path, report=False)
    pd.testing.assert_frame_equal(dc.load(tmp_path).summary(), summary)


def test_a_constant_column_has_no_spread_in_a_mixture(frame):
    with pytest.warns(dc.DaskclusterWarning, match="constant"):
        summary = dc.fit(frame.assign(year=2013), 2, columns=[*frame, "year"]).summary()
    assert summary["spread", "year"].tolist() == [0, 0]
    assert not summary["set_apart_by"].str.contains("year").any()


def test_a_description_has_the_column_that_tells_a_cluster_from_its_twin():
    groups = np.arange(900) % 3
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 6))).add_prefix("size")
    frame += 30.0 * (groups[:, None] > 0)
    frame["delay"] = np.random.default_rng(1).normal(np.array([12, 8, 16])[groups])
    model = dc.fit(frame, 3, method="kmeans")
    descriptions = model.summary()["set_apart_by"][model.predict(frame[:3])]
    told = [float(text.partition("delay ")[2].split()[0]) for text in descriptions[1:]]
    assert_allclose(told, frame["delay"].groupby(groups).mean()[1:], atol=0.05)


@pytest.mark.parametrize("rows", [np.random.default_rng(0).normal(size=(4000, 1)) ** 3, np.ones((50, 2))])
def test_no_two_descriptions_are_the_same(rows):
    with expect_warnings("constant column", "Only 1 of 40", when=not rows.std()):
        assert dc.fit(rows, 40, method="kmeans").summary()["set_apart_by"].nunique() == 40
