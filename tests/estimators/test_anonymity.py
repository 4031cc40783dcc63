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
from daskcluster.methods.mixture.memory import Memory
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


HEAVY_ROW = pd.DataFrame({"salary": [45_678.91], "age": [25.4321]})


def with_heavy_row(frame, weight):
    return pd.concat([HEAVY_ROW.assign(w=weight), frame[["salary", "age"]].assign(w=1.0)], ignore_index=True)


def nearest_to_heavy_row(centres):
    """Return the least distance of any centre from the row, in a cluster's standard deviations."""
    offsets = (np.array(centres, float) - HEAVY_ROW.to_numpy()) / [4000, 3]
    return np.nanmin(np.linalg.norm(offsets, axis=1))


@pytest.mark.parametrize(("weight", "unit"), [(1e3, 1), (1e4, 1e-9), (1e6, 1)])
def test_a_row_that_outweighs_its_cluster_is_neither_a_centre_nor_a_figure(weight, unit, tmp_path):
    frame = with_heavy_row(staff(0)[:1000], weight)
    # Beside the heaviest row, the other cluster is too light to be one.
    with expect_warnings("one cluster", when=weight > 1e5):
        model = dc.fit(frame.assign(w=frame["w"] * unit), weights="w", transforms={})
    fitted, table = model.get_model().fitted, model.get_model().tables["components"]
    figures = [model.get_model().provenance.figures["row_average"], *table["row_average"]]
    figures += [row for cut in fitted.cuts.values() for row in cut["columns"]["row_average"]]
    shown = [*model.mixture_.means_, *fitted.parts.means, *(row for row in figures if row is not None)]
    assert nearest_to_heavy_row(shown) > 0.05
    for marginal in model.get_model().provenance.baseline["marginals"].values():
        assert len(set(marginal["quantiles"])) == len(marginal["quantiles"])
    assert "blurred" in model.choices_["reason"].iloc[-1]
    own = model.predict(HEAVY_ROW)[0]
    assert model.weights_[own] >= weight / frame["w"].sum() - 0.01
    assert model.summary()["centre"].notna().all(axis=None)
    assert not model.summary()["set_apart_by"].str.contains("all: –").any()
    model.save(tmp_path, report=False)
    text = (tmp_path / "model.json").read_text(encoding="utf-8")
    assert not re.search(r"\b(45,?67[89]|25\.432)", text)


def test_a_spike_that_many_rows_share_is_named():
    frame = staff(0)[:1000].assign(bonus=lambda rows: rows["bonus"] + 12.5)
    reasons = dc.fit(frame).choices_.query("choice == 'spike'")["reason"]
    assert reasons.str.contains("of its values are 12.5.", regex=False).tolist() == [True]


@pytest.mark.parametrize("seed", range(4))
def test_a_heavy_row_among_correlated_columns_keeps_the_cluster_that_holds_its_weight(seed):
    generator, groups, weights = np.random.default_rng(seed), GROUPS[:600], np.r_[300, np.ones(599)]
    loadings = generator.normal(size=(2, 3, 8))[groups]
    table = np.einsum("ij,ijk->ik", generator.normal(size=(600, 3)), loadings)
    table += generator.normal(0, 0.05, (600, 8)) * (1 + 9 * groups[:, None])
    frame = pd.DataFrame(table).add_prefix("x")
    model = dc.fit(frame.assign(w=weights), weights="w", transforms={})
    shares = np.bincount(model.predict(frame), weights / weights.sum(), model.n_clusters_)
    assert shares == pytest.approx(model.weights_, abs=0.05)
    assert np.abs(model.mixture_.means_ - table[0]).max(axis=1).min() > 0.01


def test_a_frequency_table_keeps_its_exact_figures_though_one_row_has_most_of_the_weight():
    generator = np.random.default_rng(0)
    counts = np.r_[np.zeros((8000, 2)), generator.poisson(1, (1000, 2)), generator.poisson(15, (2000, 2))]
    frame = pd.DataFrame(counts, columns=["a", "b"])
    model = dc.fit(frame.value_counts().reset_index(), weights="count")
    assert adjusted_rand_score(np.arange(len(frame)) >= 9000, model.predict(frame)) > 0.98
    assert model.weights_ == pytest.approx([9 / 11, 2 / 11], abs=0.01)
    assert model.means_[0] == pytest.approx(counts[:9000].mean(axis=0), abs=0.05)
    assert model.summary()["set_apart_by"][0].startswith("mean")


@pytest.mark.parametrize(("n_rows", "weight"), [(0, 1e5), (400, 1e5), (200, 1e3)])
def test_a_row_that_outweighs_a_batch_is_not_stored_by_an_update(n_rows, weight):
    model = dc.fit(staff(0)[["salary", "age"]][:1000], transforms={})
    batch = with_heavy_row(staff(0)[1000 : 1000 + n_rows], weight)
    model.partial_fit(batch[["salary", "age"]], sample_weight=batch["w"].to_numpy())
    memory = Memory.restore(model.get_model().tables["memory"])
    cells = [part.statistics.moments.means for part in (memory, memory.cells, memory.strays)]
    assert nearest_to_heavy_row(np.concatenate([model.mixture_.means_, *cells])) > 0.2
    assert model.n_clusters_ == 2
    assert adjusted_rand_score(GROUPS, model.predict(staff(0))) > 0.95
