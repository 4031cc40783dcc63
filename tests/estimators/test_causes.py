"""A doubtful or impossible fit says what is really the matter."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError

import daskcluster as dc

GENERATOR = np.random.default_rng(0)
CENTRES = np.array([[0, 0, 50], [10, 20, 50], [30, 5, 70.0]])
FRAME = pd.DataFrame(GENERATOR.normal(CENTRES.repeat(100, axis=0)), columns=["a", "b", "c"])
CLOUDS = {
    "square": GENERATOR.uniform(size=(1500, 2)),
    "line": GENERATOR.uniform(size=1500),
    "long": GENERATOR.normal(size=(1500, 4)) * [4, 2, 1, 1],
}


@pytest.mark.parametrize("method", ["gmm", "kmeans", "kmedoids"])
@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.system
def test_one_cloud_has_no_knee(cloud, method, recwarn):
    table = dc.fit(CLOUDS[cloud], range(1, 8), method=method, criterion="knee").sweep_
    assert table["k"][table["best"]].item() == 1 or "no clear knee" in str(recwarn.pop().message)


def test_a_saturated_column_is_named_with_its_value():
    frame = pd.DataFrame(GENERATOR.normal(size=(2000, 2)), columns=["a", "light"])
    frame["light"] = np.minimum(3250 + 1000 * frame["light"], 4095)
    with pytest.warns(dc.DaskclusterWarning, match=r"sits at light = 4095\. If such a value is a limit"):
        dc.fit(frame, 2)


@pytest.mark.parametrize("method", ["gmm", "kmeans", "kmedoids", "linkage"])
def test_values_whose_squares_vanish_are_not_called_constant(method):
    with pytest.raises(dc.DaskclusterError, match="values of a, b, c are too small to square"):
        dc.fit(FRAME * 1e-200, 3, method=method)
    outcome = (
        pytest.raises(dc.DaskclusterError, match="values of c are too small") if method == "gmm" else None
    )
    with outcome or pytest.warns(dc.DaskclusterWarning, match="values of c are too small"):
        dc.fit(FRAME * [1, 1, 1e-250], 3, method=method)


def test_a_plainly_separate_cluster_is_a_knee_though_the_bend_is_slight():
    assert dc.fit(load_iris().data, range(1, 7), method="kmeans", criterion="knee").n_clusters == 2


def test_an_ill_conditioned_precision_starts_a_fit_and_a_singular_one_is_named():
    turn = np.linalg.qr(GENERATOR.normal(size=(3, 3)))[0]
    precision = np.linalg.inv(turn * [1, 1e-3, 1e-12] @ turn.T)
    model = dc.fit(FRAME, 1, precisions_init=[precision])
    assert_allclose(model.covariances_[0], FRAME.cov(ddof=0))
    with pytest.raises(dc.DaskclusterError, match="precisions_init must be"):
        dc.fit(FRAME, 1, precisions_init=np.ones((1, 3, 3)))


@pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans, dc.KMedoids])
def test_centres_alone_do_not_make_a_fitted_model(kind):
    model = kind(3)
    model.cluster_centers_ = CENTRES
    with pytest.raises(NotFittedError):
        model.predict(FRAME)
