"""Our estimators among scikit-learn's own."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import daskcluster as dc
from daskcluster.estimators.registry import ESTIMATORS
from tests.support.families import FAMILIES

GROUPS = np.arange(300) % 3
FRAME = pd.DataFrame(np.random.default_rng(0).normal(12 * np.eye(3)[GROUPS]) * [1, 2, 4], columns=list("abc"))


@pytest.mark.system
@pytest.mark.parametrize("kind", ESTIMATORS.values())
def test_a_grid_search_over_a_pipeline_finds_k(kind):
    k_name = "n_clusters" if "n_clusters" in kind().get_params() else "n_components"
    grid = {f"{kind.__name__.lower()}__{k_name}": [2, 3, 5]}
    search = GridSearchCV(make_pipeline(StandardScaler(), kind()), grid, scoring="adjusted_rand_score", cv=2)
    assert adjusted_rand_score(GROUPS, search.fit(FRAME, GROUPS).predict(FRAME)) == 1


def served(model):
    content = pickle.dumps(model.to_sklearn())
    assert b"daskcluster" not in content
    return pickle.loads(content)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("standardize", [False, True])
def test_an_exported_mixture_scores_identically(family, standardize):
    model = dc.fit(FRAME, 3, covariance_type=family, standardize=standardize)
    assert_allclose(served(model).score_samples(FRAME), model.score_samples(FRAME), rtol=1e-10)
    assert_array_equal(served(model).predict(FRAME), model.predict(FRAME))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["kmeans", "minibatch"])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exported_centres_give_the_same_distances(method, standardize, dtype):
    frame = FRAME.astype(dtype)
    model = dc.fit(frame, 3, method=method, standardize=standardize)
    assert_allclose(served(model).transform(frame), model.transform(frame), atol=2e-4)
    assert_array_equal(served(model).predict(frame), model.labels_)
