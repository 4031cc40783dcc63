"""An automatic model's files give no row away."""

import json
import pickle
import re
import struct

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from tests.support.expectations import expect_warnings

SALARIES = [9_876_543.21, 7_654_321.09, 5_912_345.67]
GROUPS = np.arange(3000) % 2


def staff(n_outliers):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "salary": generator.normal(40_000 + 40_000 * GROUPS, 4000),
            "age": generator.normal(30 + 20 * GROUPS, 3),
            "bonus": generator.gamma(4, 500, 3000) * (generator.random(3000) < 0.1),
        }
    )
    frame.loc[: n_outliers - 1, "salary"] = SALARIES[:n_outliers]
    return frame


def numbers_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | np.ndarray):
        return [number for item in value for number in numbers_in(item)]
    return [value] if isinstance(value, float) else []


def stored_numbers(model, folder):
    """Return the numbers of every file, as they are and with each transform undone."""
    document = json.loads((folder / "model.json").read_text(encoding="utf-8"))
    # Likelihoods are no values of any column, and may be of any size.
    tables = [
        pd.read_parquet(folder / f"{name}.parquet").to_dict("list") for name in ("components", "mixture")
    ]
    fitted = document["fitted"] | {"mixture": document["fitted"]["mixture"]["fitted"]}
    found = np.array(numbers_in([fitted, document["provenance"], tables]))
    cofactors = [transform[1] for transform in model.transforms_.values()]
    return np.concatenate([found, *(cofactor * np.sinh(found[abs(found) < 50]) for cofactor in cofactors)])


def assert_holds_no_cell(model, frame, folder):
    cells = frame.to_numpy().ravel()
    cells, stored = np.sort(cells[cells != cells.round(1)]), stored_numbers(model, folder)
    nearest = cells[np.minimum(np.searchsorted(cells, stored - 1e-10 * abs(stored)), len(cells) - 1)]
    assert not np.isclose(stored, nearest, rtol=1e-10, atol=0).any()
    content = pickle.dumps(model)
    assert not any(
        struct.pack(f"{order}d", cell) in content for cell in frame.iloc[0] if cell for order in "<>"
    )


@pytest.mark.parametrize(
    ("n_outliers", "settings"),
    [(1, {}), (2, {"transforms": {}}), (3, {"noise": True}), (1, {"k": 2, "weights": "w"})],
)
def test_outliers_get_a_label_and_leave_no_trace(n_outliers, settings, tmp_path):
    frame = staff(n_outliers)[:1000]
    # The outlier weighs as much as many rows, and is still one.
    weighted = frame.assign(w=np.r_[900, np.full(999, 30)]) if "weights" in settings else frame
    model = dc.fit(weighted, method="auto", **settings)
    model.save(tmp_path, report=not settings)
    assert_holds_no_cell(model, frame, tmp_path)
    centres = model.get_model().schema.decode(model.mixture_.means_)
    assert centres[:, 0].max() < 100_000
    labels = model.predict(frame)
    assert adjusted_rand_score(GROUPS[:1000][labels >= 0], labels[labels >= 0]) > 0.99
    assert labels.min() == 0 or "noise" in settings
    assert model.summary()["spread", "salary"].max() < 5000
    assert not model.summary()["set_apart_by"].str.contains("mean salary").any()
    assert model.weights_.sum() + model.noise_weight_ == pytest.approx(1)
    if "noise" in settings:
        assert not np.isclose(
            np.ravel(model.mixture_.get_model().fitted.noise_bounds)[:, None], SALARIES, 0.01
        ).any()
    if not settings:
        text = (tmp_path / "report.html").read_text(encoding="utf-8")
        # Pictures and the checksum hold any digits by chance.
        text = re.sub(r'src="[^"]*"|[0-9a-f]{64}', "", text)
        assert not re.search(r"9,?8\d\d,?\d\d\d|9\.8\d*e", text)
        assert [model.cut(k).n_clusters_ for k in range(1, len(centres) + 1)][-1] == len(centres)


def test_a_cluster_of_one_or_two_rows_keeps_its_label_and_has_a_blurred_centre(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 2)), columns=["a", "b"])
    groups = np.array([0, 1, 1, 2, 2, 2, 2, 2, 2])
    frame += np.array([[977.0, 31], [203, 555], [20, 40]])[groups]
    with expect_warnings("slices"):
        model = dc.fit(frame, 3, method="auto", transforms={})
    model.save(tmp_path, report=False)
    assert adjusted_rand_score(groups, model.predict(frame)) == 1
    assert_holds_no_cell(model, frame, tmp_path)
    means = frame.groupby(groups).mean().to_numpy()[:2]
    assert not np.isclose(stored_numbers(model, tmp_path)[:, None], means.ravel(), 1e-3).any()
    assert model.choices_["reason"].iloc[-1].count("blurred") == 1


def test_a_further_cluster_that_was_asked_for_is_not_the_outlier(tmp_path):
    frame = staff(1)[:600]
    model = dc.fit(frame, 3, method="auto", transforms={})
    model.save(tmp_path, report=False)
    assert len(np.unique(model.predict(frame))) == 3
    assert_holds_no_cell(model, frame, tmp_path)
    assert not np.isclose(model.mixture_.means_, SALARIES[0], 0.01).any()


def test_the_only_value_that_a_cluster_has_in_a_column_is_not_its_centre(tmp_path):
    frame = staff(0)[:600].drop(columns="bonus")
    frame["pension"] = np.where(GROUPS[:600], np.random.default_rng(1).normal(900, 50, 600), np.nan)
    frame.loc[0, "pension"] = 812.3456
    model = dc.fit(frame)
    model.save(tmp_path, report=False)
    assert adjusted_rand_score(GROUPS[:600], model.predict(frame)) > 0.99
    assert not np.isclose(stored_numbers(model, tmp_path), 812.3456, 1e-4).any()
