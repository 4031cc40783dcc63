"""Updates of the automatic model of a table: its clusters, its hierarchy and its anonymity."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from daskcluster.methods.mixture.memory import Memory

system = pytest.mark.system

CENTRES = np.array([[0.0, 0], [8, 0], [40, 0], [48, 0]])


def rows(n, seed, centres=CENTRES, shear=0.0):
    offsets = np.random.default_rng(seed).normal(size=(n * len(centres), 2)) @ [[1, shear], [0, 1]]
    return pd.DataFrame(np.repeat(centres, n, axis=0) + offsets, columns=["a", "b"])


def choice(model, name):
    return model.choices_.set_index("choice")["value"][name]


def test_a_curved_population_is_one_cluster_of_several_components_and_every_cut_stays_true():
    past, generator = rows(150, 0), np.random.default_rng(1)
    angles = generator.uniform(0, np.pi, 900)
    moon = np.c_[20 + 12 * np.cos(angles), 30 + 12 * np.sin(angles)] + generator.normal(0, 0.6, (900, 2))
    moon, model = pd.DataFrame(moon, columns=["a", "b"]), dc.fit(past, transforms={})
    cuts = {k: model.cut(k).predict(past) for k in model.resolutions_["k"]}
    n_components = len(model.mixture_.weights_)
    model.partial_fit(moon)
    assert model.drift_["status"].tolist() == ["kept"] * 4 + ["new"]
    assert set(model.predict(moon)) == {4}
    assert len(model.mixture_.weights_) > n_components + 1
    assert (choice(model, "clusters"), choice(model, "components")) == (
        "5",
        str(len(model.mixture_.weights_)),
    )
    assert model.resolutions_["k"].tolist() == [k + 1 for k in cuts]
    for k, labels in cuts.items():
        assert adjusted_rand_score(labels, model.cut(k + 1).predict(past)) == 1


@system
def test_a_cut_can_be_updated_and_keeps_its_clusters():
    past = rows(150, 0)
    model = dc.fit(past).cut(2)
    labels = model.predict(past)
    model.partial_fit(rows(150, 1))
    np.testing.assert_array_equal(model.predict(past), labels)
    assert len(set(model.cut(4).predict(past))) == 4


@system
def test_the_covariance_family_widens_when_later_rows_need_it():
    batches = [rows(200, 0, CENTRES[:2]), *(rows(100, seed, CENTRES[2:], shear=2) for seed in range(1, 5))]
    model, everything = dc.fit(batches[0], transforms={}), pd.concat(batches)
    assert choice(model, "covariance") != "full"
    for batch in batches[1:]:
        model.partial_fit(batch)
    assert choice(model, "covariance") == model.mixture_.covariance_type == "full"
    assert model.score(everything) > dc.fit(everything, transforms={}).score(everything) - 0.02


def stored_centres(model, folder):
    """Return every centre in a model's files."""
    model.save(folder)
    fitted = json.loads((folder / "model.json").read_text(encoding="utf-8"))["fitted"]
    memory = Memory.restore(pd.read_parquet(folder / "memory.parquet"))
    groups = (memory.statistics, memory.cells.statistics, memory.strays.statistics)
    own = fitted["means"], fitted["parts"]["means"], fitted["mixture"]["fitted"]["means"]
    return np.vstack([*own, *(group.moments.means for group in groups)])


@pytest.mark.parametrize(
    ("row", "options", "forget"),
    [
        ([9876.54321, 0.123], {}, 1),
        pytest.param([9876.54321, 0.123], {"noise": True}, 1, marks=system),
        pytest.param([0.54321, 0.123], {}, 1e-9, marks=system),
    ],
)
def test_a_batch_of_one_row_leaves_no_trace_of_it(tmp_path, row, options, forget):
    model = dc.fit(rows(100, 0), transforms={}, **options)
    variances = model.mixture_.covariances_
    model.partial_fit(pd.DataFrame([row], columns=["a", "b"]), forget=forget)
    assert not np.isclose(stored_centres(model, tmp_path), row, rtol=1e-3, atol=0).any()
    if forget == 1:
        np.testing.assert_allclose(model.mixture_.covariances_, variances, rtol=0.02, atol=1e-3)


@system
def test_a_clusters_only_value_in_a_column_of_a_batch_is_not_stored():
    batch = rows(200, 1, np.r_[CENTRES, [[80, 0]]])
    batch.loc[600:, "b"] = np.nan
    batch.loc[[600, 999], "b"] = secrets = [1.414213, -0.577215]
    memory = dc.fit(rows(150, 0), transforms={}).partial_fit(batch).get_model().tables["memory"]
    assert not np.isclose(np.concatenate(memory["values"].tolist())[:, None], secrets, rtol=1e-5).any()


@system
def test_a_heavy_outlier_drags_no_cluster():
    batch = pd.concat([rows(100, 1), pd.DataFrame({"a": [120.0], "b": [-40.0]})])
    model = dc.fit(rows(150, 0), transforms={}).partial_fit(batch, sample_weight=np.r_[np.ones(400), 1000])
    assert np.abs(model.means_[model.means_[:, 0].argsort()] - CENTRES).max() < 0.5
