"""What earlier releases stored still opens. The files under stored/ are never regenerated."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskcluster as dc
from daskcluster.store.packing import pack, unpack

V1 = Path(__file__).with_name("stored") / "v1"
PLACES = np.array([[20, 0], [0, 20], [40, 40.0]])


@pytest.mark.parametrize(("method", "labels"), json.loads((V1 / "labels.json").read_text()).items())
def test_a_stored_model_is_whole_and_can_be_succeeded(method, labels):
    model = dc.load(V1 / method)
    assert model.predict(PLACES).tolist() == labels
    assert model.sweep_["k"].tolist() == [2, 3]
    assert sorted(model.drift_["status"])[-1] == "vanished"
    rows = np.random.default_rng(0).normal(PLACES.repeat(30, axis=0))
    frame = pd.DataFrame(rows, columns=["x", "y"])
    assert dc.fit(frame, 3, method=method, previous=model).predict(PLACES).tolist() == labels


@pytest.mark.parametrize("path", sorted(V1.glob("checkpoints/*/*.npz")), ids=lambda path: path.parent.name)
def test_a_stored_checkpoint_step_is_rebuilt_with_every_array(path, tmp_path):
    (tmp_path / "again.npz").write_bytes(pack(unpack(path.read_bytes())))
    with np.load(path) as stored, np.load(tmp_path / "again.npz") as again:
        np.testing.assert_equal(dict(again), dict(stored))
