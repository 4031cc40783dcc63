"""A model cannot be changed, and what it does not understand of its file is kept."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest

import daskcluster as dc
from daskcluster.model.partitions import FittedMedoids

STORED = {
    "label_ids": [0],
    "next_id": 1,
    "cluster_centers": [[1.5, None]],
    "inertia": 0.0,
    "medoid_indices": [4],
    "n_iter": 1,
    "metric": None,
    "from_a_later_release": {"a": 1},
}


def test_unknown_keys_stated_defaults_and_gaps_are_stored_again():
    fitted = FittedMedoids.restore(STORED)
    assert np.isnan(fitted.cluster_centers[0, 1])
    assert {name: np.asarray(value).tolist() for name, value in fitted.stored().items()} == STORED


def test_a_changed_value_replaces_a_stated_default():
    fitted = FittedMedoids.restore(STORED).changed(metric={"name": "euclidean"})
    assert fitted.stored()["metric"] == {"name": "euclidean"}


def test_neither_a_field_nor_its_array_can_be_changed():
    centres = np.zeros((1, 2))
    fitted = FittedMedoids.restore(STORED | {"cluster_centers": centres})
    centres += 1
    assert not fitted.cluster_centers.any()
    with pytest.raises(FrozenInstanceError):
        fitted.next_id = 2
    with pytest.raises(ValueError, match="read-only"):
        fitted.cluster_centers[0, 0] = 1


def test_assigning_to_an_estimator_s_attribute_gives_it_another_model():
    estimator = dc.KMeans(2, init=[[0], [9]]).fit([[0], [1], [9], [10]])
    before = estimator.get_model()
    estimator.cluster_centers_ = estimator.cluster_centers_[::-1]
    assert estimator.predict([[0]]).tolist() == [1]
    assert before.positions(np.zeros((1, 1))).tolist() == [0]
