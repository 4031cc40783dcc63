from itertools import combinations

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_score
from sklearn.model_selection import cross_val_score

import daskcluster as dc

ROWS = np.random.default_rng(0).normal(np.resize([[0, 0], [9, 0], [0, 9]], (90, 2)))
MATRIX = cdist(ROWS, ROWS)


def fit(matrix, k=3, **arguments):
    return dc.fit(matrix, k, method="kmedoids", metric="precomputed", **arguments)


def test_a_matrix_gives_the_model_of_its_rows(tmp_path):
    model, reference = fit(da.from_array(MATRIX, 40)), dc.KMedoids(3).fit(ROWS)
    assert set(model.medoid_indices_) == set(reference.medoid_indices_)
    assert_allclose([model.inertia_, -model.score(MATRIX)], reference.inertia_)
    model.save(tmp_path / "model", report=False)
    new = cdist(ROWS[:7] + 3, ROWS)
    for copy in (model, dc.load(tmp_path / "model")):
        assert_array_equal(copy.transform(new), new[:, model.medoid_indices_])
        assert_array_equal(copy.predict(new), new[:, model.medoid_indices_].argmin(axis=1))


def test_an_asymmetric_matrix_with_weights_reaches_the_optimum():
    matrix, weights = np.random.default_rng(1).random((15, 15)) * (1 - np.eye(15)), np.arange(15) % 3
    choices = map(list, combinations(np.flatnonzero(weights), 3))
    best = min(choices, key=lambda medoids: weights @ matrix[:, medoids].min(axis=1))
    assert_array_equal(fit(matrix, weights=weights).medoid_indices_, best)


def test_a_sweep_has_only_the_scores_that_need_no_coordinates():
    model = fit(MATRIX, range(2, 6), criterion="silhouette")
    assert model.n_clusters == 3
    assert_allclose(model.sweep_["silhouette"][1], silhouette_score(ROWS, model.labels_))
    assert model.sweep_[["bic", "aic", "calinski_harabasz", "davies_bouldin"]].isna().all(axis=None)


def test_cross_validation_cuts_both_axes():
    scores = cross_val_score(dc.KMedoids(3, metric="precomputed"), MATRIX, cv=3, error_score="raise")
    assert_allclose(scores, cross_val_score(dc.KMedoids(3), ROWS, cv=3))


@pytest.mark.parametrize(
    ("matrix", "arguments", "message"),
    [
        (ROWS, {}, r"square.*\(90, 2\)"),
        (MATRIX - 1, {}, "Negative values.*-1"),
        (np.where(MATRIX.max() == MATRIX, np.nan, MATRIX), {}, "2 missing"),
        (np.exp(-MATRIX), {}, "diagonal.*similarities"),
        (MATRIX, {"standardize": True}, "no columns to standardize"),
        (MATRIX, {"sample_size": 20}, "Leave sample_size out"),
        (MATRIX, {"metric_params": {"p": 1}}, "takes none"),
        (MATRIX, {"k": [2, 3]}, "'bic' needs coordinates"),
    ],
)
def test_an_error_names_the_cause(matrix, arguments, message):
    with pytest.raises(dc.DaskclusterError, match=message):
        fit(matrix, **arguments)


def test_prediction_needs_a_dissimilarity_to_every_training_row():
    model = fit(MATRIX)
    with pytest.raises(dc.DaskclusterError, match="expecting 90 features"):
        model.predict(ROWS)
    with pytest.raises(dc.DaskclusterError, match="Negative"):
        model.predict(-MATRIX)


def test_a_matrix_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 80_000)
    with pytest.raises(dc.DaskclusterError, match="At most 50 rows"):
        fit(MATRIX)
