"""Both K-means with kept gaps, against a naive k-POD."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import nan_euclidean_distances

import daskcluster as dc
from daskcluster.engine.sampling import Sample
from daskcluster.methods.kmeans.lloyd import descend
from daskcluster.methods.kmeans.seeding import kmeans_plus_plus, random_rows
from daskcluster.methods.loop import run_on
from tests.support.expectations import allow_warnings

both = pytest.mark.parametrize("method", ["kmeans", "minibatch"])
NAN = np.nan


def with_gaps(values, rate, seed=0):
    generator = np.random.default_rng(seed)
    gaps = generator.random(values.shape) < rate
    gaps[np.arange(len(values)), generator.integers(values.shape[1], size=len(values))] = False
    return np.where(gaps, NAN, values)


def blobs(n=100, k=3, d=4):
    """Any one column tells the clusters apart."""
    generator = np.random.default_rng(0)
    centres = 20.0 * np.array([generator.permutation(k) for _ in range(d)]).T
    labels = np.arange(k).repeat(n)
    return centres, labels, generator.normal(centres[labels])


def squares(X, centres, scale=1.0):
    return np.nansum(((X[:, None] - centres) / scale) ** 2, axis=2)


def pod_step(X, weights, centres, scale=1.0):
    members = (squares(X, centres, scale).argmin(axis=1) == np.arange(len(centres))[:, None]) * weights
    counts = members @ ~np.isnan(X)
    return np.where(counts > 0, members @ np.nan_to_num(X) / np.where(counts > 0, counts, 1), centres)


@given(st.integers(2, 7), st.integers(1, 4), st.floats(0.05, 0.8), st.integers(0, 99))
def test_plain_lloyd_follows_a_naive_k_pod(d, k, rate, seed):
    generator = np.random.default_rng(seed)
    full, weights = generator.normal(size=(90, d)), generator.uniform(0.5, 2, 90)
    X, centres = np.vstack([full[:30], with_gaps(full[30:], rate, seed)]), full[:k]
    model = dc.KMeans(k, init=centres, tol=0, max_iter=4, missing="keep")
    with allow_warnings("did not converge"):
        model.fit(da.from_array(X, chunks=(30, d)), sample_weight=weights)
    for inertia in model.history_["inertia"][:-1]:
        assume(len(set(squares(X, centres).argmin(axis=1))) == k)
        assert inertia == pytest.approx(weights @ squares(X, centres).min(axis=1))
        centres = pod_step(X, weights, centres)
    assert_allclose(model.cluster_centers_, centres, atol=1e-12)


@given(
    st.sampled_from([kmeans_plus_plus, random_rows]), st.integers(1, 12), st.floats(0, 1), st.integers(0, 99)
)
def test_momentum_never_raises_the_inertia_and_ends_at_a_fixed_point(seeding, k, rate, seed):
    generator = np.random.default_rng(seed)
    X, scale = with_gaps(generator.normal(size=(150, 4)), rate, seed), generator.uniform(0.5, 2, 4)
    sample = Sample(X, generator.uniform(0.5, 2, 150), np.arange(150))
    found = run_on(sample, descend(seeding(sample, k, scale, generator), 0, 500))
    centres = found.centroids.centres
    assert (np.diff(found.inertias) <= 0).all()
    assert found.inertia == pytest.approx(sample.weights @ squares(X, centres, scale).min(axis=1))
    assert_allclose(pod_step(X, sample.weights, centres, scale), centres, atol=1e-6)


@pytest.mark.parametrize("seeding", [kmeans_plus_plus, random_rows])
def test_a_seeds_gaps_are_filled_from_its_own_cluster(seeding):
    centres, _, full = blobs(k=5, d=6)
    sample = Sample(with_gaps(full, 0.3) + 1e9, np.ones(500), np.arange(500))
    seeds = seeding(sample, 5, np.ones(6), np.random.default_rng(0)).centres
    assert squares(seeds - 1e9, centres).min(axis=1).max() < 40


@both
@pytest.mark.parametrize("standardize", [False, True])
def test_without_gaps_keep_gives_drops_model(method, standardize):
    X = np.random.default_rng(0).normal(size=(300, 3))
    kept, dropped = (
        dc.fit(X, 4, method=method, missing=m, standardize=standardize) for m in ("keep", "drop")
    )
    assert_array_equal(kept.cluster_centers_, dropped.cluster_centers_)
    pd.testing.assert_frame_equal(kept.sweep_, dropped.sweep_, check_exact=True)


@both
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e3), (np.float64, 1e9)])
def test_a_sweep_finds_the_clusters_when_no_row_is_complete(method, dtype, offset):
    centres, labels, full = blobs(k=5)
    X = (full + offset).astype(dtype)
    X[np.arange(500), np.arange(500) % 4] = NAN
    model = dc.fit(X, range(3, 8), method=method, missing="keep")
    assert model.cluster_centers_.dtype == dtype
    assert adjusted_rand_score(labels, model.labels_) == 1
    assert_allclose(model.cluster_centers_[model.labels_[::100]] - offset, centres, atol=0.5)


@both
def test_every_output_is_over_the_observed_values_and_survives_saving(method, tmp_path):
    X = with_gaps(blobs()[2], 0.3) * [1, 10, 100, 0.1]
    fitted = dc.fit(X, 3, method=method, missing="keep", standardize=True)
    fitted.save(tmp_path, report=False)
    table = squares(X, fitted.cluster_centers_, np.nanstd(X, axis=0))
    assert_array_equal(fitted.labels_, table.argmin(axis=1))
    for model in (fitted, dc.load(tmp_path)):
        assert model.inertia_ == pytest.approx(table.min(axis=1).sum())
        assert model.score(X) == pytest.approx(-model.inertia_)
        assert_allclose(model.transform(X) ** 2, table)
        assert model.predict([[NAN] * 4, X[0]]).tolist() == [-1, fitted.labels_[0]]
        assert np.isnan(model.transform([[NAN] * 4])).all()
        assert model.summary()["size"].tolist() == [100] * 3


def test_the_scores_follow_their_definitions_over_observed_values():
    X = with_gaps(blobs(40)[2], 0.5) * [1, 2, 3, 4]
    model = dc.fit(X, 3, method="kmeans", missing="keep", standardize=True)
    scores, labels, scale, seen = model.sweep_.iloc[0], model.labels_, np.nanstd(X, axis=0), ~np.isnan(X)
    deviation = scale * np.sqrt(model.inertia_ / seen.sum())
    likelihood = np.nansum(norm.logpdf(X, model.cluster_centers_[labels], deviation)) + 120 * np.log(1 / 3)
    assert scores["bic"] == pytest.approx(-2 * likelihood + 15 * np.log(120))
    ratio = (seen.sum() - model.inertia_) / (2 * 4) / (model.inertia_ / (seen.sum() - 3 * 4))
    assert scores["calinski_harabasz"] == pytest.approx(ratio)

    points = X / scale
    distances = nan_euclidean_distances(points) + np.diag(np.full(120, NAN))
    means = np.array([np.nanmean(distances[:, labels == k], axis=1) for k in range(3)]).T
    inside, outside = np.sort(means, axis=1).T[:2]
    assert scores["silhouette"] == pytest.approx((1 - inside / outside).mean())

    centres = model.cluster_centers_ / scale
    radii = np.array([nan_euclidean_distances(points[labels == k], centres[[k]]).mean() for k in range(3)])
    worst = ((radii + radii[:, None]) / (squares(centres, centres) ** 0.5 + np.diag([np.inf] * 3))).max(
        axis=1
    )
    assert scores["davies_bouldin"] == pytest.approx(worst.mean(), rel=0.1)


@both
def test_a_column_that_one_cluster_lacks_takes_the_columns_mean_there(method):
    _, labels, X = blobs()
    X[labels == 0, 1] = NAN
    model = dc.fit(X, 3, method=method, missing="keep")
    assert adjusted_rand_score(labels, model.labels_) == 1
    assert model.cluster_centers_[model.labels_[0], 1] == pytest.approx(np.nanmean(X[:, 1]))
    assert np.isfinite(model.sweep_[["bic", "silhouette", "davies_bouldin", "calinski_harabasz"]]).all(
        axis=None
    )


def test_an_empty_cluster_takes_the_farthest_row_and_its_old_centres_value_in_the_gap():
    X = np.array([[0, 5], [1, 7], [NAN, 6], [100, NAN]])
    model = dc.KMeans(2, init=[[0, 6], [1e4, 1e4]], missing="keep").fit(X)
    assert_allclose(model.cluster_centers_, [[0.5, 6], [100, 6]])


def test_weights_count_as_copies():
    X, weights = with_gaps(blobs(30)[2], 0.4), np.arange(90) % 4
    settings = {"missing": "keep", "standardize": True}
    weighted = dc.KMeans(4, **settings).fit(X, sample_weight=weights)
    copied = dc.KMeans(4, **settings).fit(X.repeat(weights, axis=0))
    assert_allclose(weighted.cluster_centers_, copied.cluster_centers_)
    pd.testing.assert_frame_equal(weighted.sweep_, copied.sweep_)


@pytest.mark.parametrize("in_order", [False, True])
def test_a_stream_keeps_each_columns_running_mean_through_saving_and_regrouping(in_order, tmp_path):
    centres, labels, full = blobs(120)
    X = with_gaps(full, 0.4)
    X[:10] = full[:10]
    # In order, every centre starts in the first cluster, so later batches must win theirs.
    model = dc.MiniBatchKMeans(3, init=full[:3] if in_order else centres, missing="keep")
    for batch in np.split(X if in_order else X[np.arange(360).reshape(3, -1).T.ravel()], 6):
        model.partial_fit(batch).save(tmp_path, report=False)
        model = dc.load(tmp_path)
    means = [np.nanmean(X[labels == k], axis=0) for k in range(3)]
    assert_allclose(model.cluster_centers_[model.predict(centres)], means, atol=1e-9)


def test_a_batch_that_lacks_a_column_leaves_it_as_it_was():
    model = dc.MiniBatchKMeans(2, init=[[0, 0], [100, 100]], missing="keep")
    model.partial_fit([[0, 1], [4, 3], [100, 101], [104, 103]]).partial_fit([[5, NAN], [99, NAN]])
    assert_allclose(model.cluster_centers_, [[3, 2], [101, 102]])


@both
def test_a_refit_keeps_its_ids(method):
    centres, _, full = blobs()
    first = dc.fit(full, 3, method=method)
    second = dc.fit(with_gaps(full, 0.4), 3, method=method, missing="keep", previous=first, random_state=5)
    assert_array_equal(second.predict(centres), first.predict(centres))
    assert set(second.drift_["status"]) == {"kept"}


@both
def test_transforms_give_the_model_of_the_transformed_table(method):
    centres, _, full = blobs(d=2)
    X = with_gaps(full / 10, 0.2)
    raw, start = (pd.DataFrame({"a": np.exp(v[:, 0]), "b": 2 * np.sinh(v[:, 1])}) for v in (X, centres / 10))
    settings = {"method": method, "missing": "keep"}
    model = dc.fit(raw, 3, transforms={"a": "log", "b": ("asinh", 2)}, init=start[["b", "a"]], **settings)
    plain = dc.fit(X, 3, init=centres / 10, **settings)
    assert_allclose(model.cluster_centers_, plain.cluster_centers_)
    assert_allclose(model.history_, plain.history_)
    assert_allclose(model.transform(raw), plain.transform(X), atol=1e-9)
    assert_allclose(model.summary()["centre"]["a"], np.exp(plain.cluster_centers_[:, 0]))
    with pytest.raises(dc.DaskclusterError, match=r"`transforms` of .*a.*b"):
        model.to_sklearn()


def test_a_start_outside_a_transforms_domain_is_refused():
    with pytest.raises(dc.DaskclusterError, match="init holds -1 in column 'a'"):
        dc.KMeans(1, init=[[-1]], transforms={"a": "log"}).fit(pd.DataFrame({"a": [1.0, 2]}))


def test_a_model_of_rows_with_gaps_is_exported_for_complete_rows():
    full = blobs()[2]
    model = dc.KMeans(3).fit(with_gaps(full, 0.2))
    assert_array_equal(model.to_sklearn().predict(full), model.predict(full))


@both
@pytest.mark.parametrize("categorical", ["auto", ["kind"], 0])
def test_categories_are_refused_before_any_data_is_read(method, categorical, tmp_path):
    with pytest.raises(dc.DaskclusterError, match=r"categorical.*gmm.*kmedoids.*linkage.*gower"):
        dc.fit(tmp_path / "absent.csv", 2, method=method, categorical=categorical)
