"""A model that succeeds another."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import daskcluster as dc
from daskcluster.methods.registry import METHODS
from tests.support.expectations import expect_warnings
from tests.support.references import joint_densities

A, B, C, D, E = np.array([[0, 0], [20, 0], [0, 20], [40, 40], [-30, -20]])


def night(places, seed, n=120):
    rows = np.random.default_rng(seed).normal(np.repeat(places, n, axis=0))
    return pd.DataFrame(np.random.default_rng(seed).permutation(rows), columns=["x", "y"])


def ids_at(model, places):
    return model.predict(np.array(places, float)).tolist()


def named(model, status):
    return model.drift_.query("status == @status")["cluster"].tolist()


@pytest.mark.system
@pytest.mark.parametrize("method", METHODS)
def test_ids_hold_and_drift_names_the_right_clusters(method, tmp_path):
    def refit(previous, places, seed):
        previous.save(tmp_path, report=False)
        return dc.fit(night(places, seed), len(places), method=method, previous=tmp_path, random_state=seed)

    first = dc.fit(night([A, B, C], 0), 3, method=method)
    a, b, c = ids_at(first, [A, B, C])
    same = refit(first, [C, A, B], 1)
    assert named(same, "kept") == [0, 1, 2]
    assert ids_at(same, [A, B, C]) == [a, b, c]

    moved = refit(same, [A, B + np.array([3, 4]), C], 2)
    assert (ids_at(moved, [A, B, C]), named(moved, "moved")) == ([a, b, c], [b])
    assert_allclose(moved.drift_["centre_change"][b], [3, 4], atol=0.6)
    assert moved.drift_["shift"][b] == pytest.approx(5, rel=0.2)

    replaced = refit(moved, [B, C, D], 3)
    assert (ids_at(replaced, [B, C, D]), named(replaced, "vanished"), named(replaced, "new")) == (
        [b, c, 3],
        [a],
        [3],
    )
    assert replaced.drift_["weight_change"][a] == pytest.approx(-1 / 3)

    shrunk = refit(replaced, [B, C], 4)
    grown = refit(shrunk, [E, B, C], 5)
    assert ids_at(grown, [E, B, C]) == [4, b, c]
    centres = grown.means_ if method in ("auto", "gmm", "student") else grown.cluster_centers_
    assert_array_equal(grown.predict(centres), grown.cluster_ids_)
    rows = night([E, B, C], 5)
    expected = np.array([4, b, c])[cdist(rows, [E, B, C]).argmin(axis=1)]
    assert_array_equal(grown.predict(rows), expected)
    if method not in ("auto", "gmm", "student"):
        assert_array_equal(grown.labels_, expected)


@pytest.mark.parametrize("family", ["full", "tied", "diag", "spherical"])
def test_a_reordered_mixture_is_the_same_density(family):
    previous, rows = dc.fit(night([C, D], 0), 2, covariance_type=family), night([A, B, C, D], 1) * [1, 1.1]
    refit = dc.fit(rows, 4, covariance_type=family, previous=previous)
    assert refit.score(rows) == pytest.approx(dc.fit(rows, 4, covariance_type=family).score(rows), abs=1e-7)
    assert_array_equal(refit.cluster_ids_[refit.predict_proba(rows).argmax(axis=1)], refit.predict(rows))


@pytest.mark.parametrize("method", ["gmm", "kmeans", "minibatch"])
@pytest.mark.parametrize("n", [100, 25_000])
def test_a_warm_start_is_no_trap(method, n):
    # Two old centres share what is now one cluster, and one faces two.
    previous = dc.fit(night([A - 3, A + 3, D, C], 0, n), 4, method=method)
    rows = night([A, C, D - 5, D + 5], 1, n)
    warm, cold = (dc.fit(rows, 4, method=method, previous=start) for start in (previous, None))
    assert warm.score(rows) == pytest.approx(cold.score(rows), rel=1e-3)


@pytest.mark.parametrize("method", ["gmm", "kmeans", "kmedoids"])
@pytest.mark.parametrize("n", [100, 30_000])
def test_the_previous_models_score_is_exact_on_the_new_data(method, n):
    previous, rows = dc.fit(night([A, B, C], 0, n), 3, method=method), night([A, B, C + 0.05], 1, n)
    refit = dc.fit(rows, 3, method=method, previous=previous).get_model().provenance.refit
    if method == "gmm":
        per_row = np.log(joint_densities(previous, rows).sum(axis=1)).mean()
    else:
        metric = "sqeuclidean" if method == "kmeans" else "euclidean"
        per_row = cdist(rows, previous.cluster_centers_, metric).min(axis=1).mean()
    assert refit["previous_score"] == pytest.approx(per_row, rel=1e-10)
    assert not refit["worse"]


def test_another_method_and_other_columns_still_keep_the_ids():
    previous, rows = dc.fit(night([A, B, C], 0), 3), night([A, B, C], 1).assign(z=np.sin(np.arange(360)))
    with pytest.warns(dc.DaskclusterWarning, match="gave only its ids"):
        refit = dc.fit(rows, 3, method="kmeans", previous=previous)
    assert_array_equal(refit.labels_, previous.predict(rows))


def test_the_same_files_and_settings_return_the_previous_model(tmp_path):
    night([A, B], 0).to_parquet(path := tmp_path / "rows.parquet")
    previous = dc.fit(path, 2)
    assert dc.fit(path, 2, previous=previous) is previous
    for change in ({"random_state": 1}, {"weights": np.ones(240)}, {"max_iter": 50}):
        assert dc.fit(path, 2, previous=previous, **change) is not previous
    night([A, B], 1).to_parquet(path)
    assert dc.fit(path, 2, previous=previous) is not previous


def test_an_unfitted_previous_model_is_refused():
    with pytest.raises(dc.DaskclusterError, match="previous must be a fitted"):
        dc.fit(night([A, B], 0), 2, previous=dc.KMeans(2))


@pytest.mark.system
def test_a_sweep_starts_from_all_saved_candidates_and_still_finds_a_new_cluster(tmp_path):
    settings = {"k": range(2, 6), "covariance_type": ["diag", "full"]}
    dc.fit(night([A, B, C], 0, 25_000), **settings).save(tmp_path, report=False)
    assert len(dc.load(tmp_path).get_model().tables["others"]) == 8 - 1
    for places in ([A, B, C], [A, B, C, C + 3]):
        rows = night(places, 1, 25_000)
        warm, cold = dc.fit(rows, previous=tmp_path, **settings), dc.fit(rows, **settings)
        assert warm.n_components == len(places)
        assert_allclose(warm.sweep_["bic"], cold.sweep_["bic"], rtol=1e-3)


def lopsided(seed, share, rise=0.0, n=4000):
    generator = np.random.default_rng(seed)
    return pd.DataFrame(
        {"x": generator.normal(20.0 * (generator.random(n) > share)), "y": generator.normal(rise, 1, n)}
    )


@pytest.mark.parametrize("family", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize(
    ("extra", "before", "after"),
    [
        ({"year": 2026}, {}, {}),
        ({}, {"reg_covar": 1e-6}, {"reg_covar": 0.5}),
        ({}, {"reg_covar": 0.5}, {"reg_covar": 0.5}),
        ({}, {"standardize": True}, {"standardize": True}),
    ],
)
def test_a_refit_leaves_a_previous_mixture_that_todays_floor_or_units_rule_out(family, extra, before, after):
    previous = dc.fit(lopsided(0, 0.8).assign(**extra), 2, covariance_type=family, **before)
    rows = lopsided(1, 0.7, 0.2).assign(**extra)
    warm, cold = (dc.fit(rows, 2, covariance_type=family, previous=p, **after) for p in (previous, None))
    assert_allclose(np.sort(warm.weights_), np.sort(cold.weights_), atol=2e-3)
    assert warm.score(rows) == pytest.approx(cold.score(rows), abs=1e-3)
    assert not warm.get_model().provenance.refit["worse"]


@pytest.mark.parametrize("method", METHODS)
def test_a_refit_follows_columns_to_their_new_places(method):
    previous = dc.fit(night([A, B, E], 0) * [1, 3], 3, method=method, standardize=True)
    rows = night([A, B, E], 1) * [1, 3]
    straight, swapped = (
        dc.fit(data, 1, method=method, standardize=True, previous=previous).get_model().provenance.refit
        for data in (rows, rows[["y", "x"]])
    )
    assert swapped["previous_score"] == pytest.approx(straight["previous_score"])
    # An automatic model's one cluster still has three components.
    assert swapped["worse"] == (method != "auto")


@pytest.mark.parametrize("method", METHODS)
def test_a_constant_column_may_change_from_night_to_night(method):
    settings = {"method": method, "columns": ["x", "y", "day"]}
    with expect_warnings("constant column"):
        previous = dc.fit(night([A, B, C], 0).assign(day=20260131), 3, **settings)
    rows = night([A, B, C], 1)
    with expect_warnings("constant column"):
        same_day, next_day = (
            dc.fit(rows.assign(day=day), 3, **settings, previous=previous) for day in (20260131, 20260201)
        )
    assert named(next_day, "kept") == [0, 1, 2]
    assert next_day.drift_["centre_change"][0][2] == pytest.approx(70)
    scores = [model.get_model().provenance.refit["previous_score"] for model in (same_day, next_day)]
    assert scores[0] == pytest.approx(scores[1])
