"""Estimators that an earlier release pickled are the models that it saved."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import daskcluster as dc
from tests.support.format_1 import LABELS, PLACES, V1


@pytest.mark.parametrize("method", LABELS)
def test_a_pickled_estimator_predicts_and_saves(method, tmp_path):
    model = pickle.loads((V1 / "pickles" / f"{method}.pickle").read_bytes())
    assert_array_equal(model.predict(PLACES), LABELS[method])
    pickle.loads(pickle.dumps(model)).save(tmp_path, report=False)
    pd.testing.assert_frame_equal(dc.load(tmp_path).summary(), dc.load(V1 / method).summary())
    assert_array_equal(dc.load(tmp_path).predict(PLACES), LABELS[method])


class Named(pickle.Unpickler):
    """It notes the names of ours that a pickle needs."""

    def find_class(self, module, name):
        self.names |= {f"{module}.{name}"} if module.startswith("daskcluster") else set()
        return super().find_class(module, name)


@pytest.mark.parametrize("fitted", [True, False])
@pytest.mark.parametrize("path", sorted((V1.parent / "v2" / "pickles").iterdir()), ids=lambda path: path.stem)
def test_a_new_pickle_names_only_the_public_loader(path, fitted):
    model = pickle.loads(path.read_bytes())
    reader = Named(io.BytesIO(pickle.dumps(model if fitted else clone(model))))
    reader.names = set()
    again = reader.load()
    assert reader.names == {"daskcluster.unpickle"}
    assert (type(again), again.get_params()) == (type(model), model.get_params())
    assert hasattr(again, "cluster_ids_") == fitted
    if fitted:
        pd.testing.assert_frame_equal(again.summary(), model.summary())


def test_parameters_and_attributes_that_were_set_after_the_fit_are_pickled():
    model = dc.load(V1 / "kmeans").set_params(missing="raise", random_state=np.random.default_rng(0))
    model.owner = "marketing"
    again = pickle.loads(pickle.dumps(model))
    assert (again.owner, again.missing, again.random_state.random()) == (
        "marketing",
        "raise",
        model.random_state.random(),
    )
