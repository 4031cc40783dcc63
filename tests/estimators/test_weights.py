"""Weights that sum to less than the number of rows are relative."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.cluster import KMeans

import daskcluster as dc

GENERATOR = np.random.default_rng(0)
ROWS = GENERATOR.normal(7 * np.eye(3).repeat(100, axis=0))
WEIGHTS = GENERATOR.uniform(0.2, 2, 300)
WEIGHTS /= WEIGHTS.mean()
SHARES = WEIGHTS / 300
SETTINGS = {
    "gmm": {},
    "prior": {"prior": True},
    "student": {"method": "student", "noise": True},
    "kmeans": {"method": "kmeans"},
    "minibatch": {"method": "minibatch"},
    "kmedoids": {"method": "kmedoids", "metric": "mahalanobis"},
    "linkage": {"method": "linkage"},
    "auto": {"method": "auto"},
}


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_weights_that_sum_to_one_give_the_sweep_of_weights_with_mean_one(settings):
    expected, model = (dc.fit(ROWS, range(1, 5), weights=w, **settings) for w in (WEIGHTS, SHARES))
    assert len(model.cluster_ids_) == 3
    assert_frame_equal(model.sweep_, expected.sweep_, rtol=1e-6)
    assert_array_equal(model.predict(ROWS), expected.predict(ROWS))
    assert model.summary()["size"].sum() == pytest.approx(300, abs=0.1)


@pytest.mark.parametrize("total", [1e-9, 100, 299])
def test_neither_their_sum_nor_the_chunks_matter(total):
    model = dc.fit(da.from_array(ROWS, (70, 3)), range(1, 5), weights=SHARES * total)
    logs = model.score_samples(ROWS)
    bic = -2 * WEIGHTS @ logs + 29 * np.log(300)
    assert model.sweep_["bic"][2] == pytest.approx(bic)
    assert model.bic(ROWS, sample_weight=SHARES * total) == pytest.approx(bic)
    assert model.aic(ROWS[:150], sample_weight=np.full(150, total / 300)) == pytest.approx(
        -2 * logs[:150].sum() + 58
    )


def test_a_sample_of_many_rows_follows_relative_weights():
    rows, weights = ROWS.repeat(30, axis=0) + GENERATOR.normal(0, 0.1, (9000, 3)), WEIGHTS.repeat(30)
    expected, model = (
        dc.fit(da.from_array(rows, (size, 3)), 3, method="linkage", sample_size=200, weights=w)
        for size, w in [(9000, weights), (2000, weights * 1e-9)]
    )
    assert_array_equal(model.sample_indices_, expected.sample_indices_)


def test_inertia_and_score_sum_over_the_given_weights_as_in_scikit_learn():
    ours, theirs = (
        kind(3, init=ROWS[::100], n_init=1).fit(ROWS, sample_weight=SHARES) for kind in (dc.KMeans, KMeans)
    )
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(ROWS, sample_weight=SHARES) == pytest.approx(theirs.score(ROWS, sample_weight=SHARES))


def test_levels_transforms_and_stability_take_relative_weights():
    table = pd.DataFrame(np.exp(ROWS / 4)).rename(columns=str).assign(kind=np.repeat(list("pqr"), 100))
    settings = {"categorical": "kind", "transforms": {"0": "log"}}
    expected, model = (dc.fit(table, 3, weights=w, **settings) for w in (WEIGHTS, SHARES))
    assert_allclose(model.sweep_["bic"], expected.sweep_["bic"])
    assert_frame_equal(*(model.stability(table, n_refits=2, sample_weight=w) for w in (WEIGHTS, SHARES)))


def test_weights_too_small_to_divide_by_are_refused():
    with pytest.raises(dc.DaskclusterError, match="too small to divide by"):
        dc.fit(ROWS, 3, weights=np.full(300, 1e-320))
