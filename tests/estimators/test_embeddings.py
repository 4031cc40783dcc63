"""The automatic fit of embeddings."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from daskcluster import scoring
from daskcluster.methods.auto import topic_pipeline
from tests.support.expectations import allow_warnings, expect_warnings
from tests.support.topics import topic_rows

ROWS, TOPICS = topic_rows(600, 6)


@pytest.fixture(scope="module")
def model():
    return dc.fit(ROWS)


def choice(model, name):
    return model.choices_.query("choice == @name")["value"].tolist()


def wide(n=400, d=120, k=4):
    generator = np.random.default_rng(0)
    labels = generator.integers(k, size=n)
    return generator.normal(size=(n, d)) + generator.normal(size=(k, d))[labels], labels


def vectors(rows):
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])


def test_unit_rows_are_compared_by_direction(model):
    assert choice(model, "metric") == ["cosine"]
    assert adjusted_rand_score(TOPICS, model.predict(ROWS)) == 1
    assert_array_equal(model.predict(7 * ROWS), model.predict(ROWS))
    assert model.n_passes_ == 2


def test_sizes_and_means_are_those_of_the_labelled_rows(model):
    by_label = pd.DataFrame(ROWS).groupby(model.predict(ROWS))
    assert_array_equal(model.summary()["size"], by_label.size())
    assert_allclose(model.means_, by_label.mean(), atol=1e-6)


def test_scores_are_those_of_the_spherical_mixture():
    rows, _ = wide()
    model, probe = dc.fit(rows), (rows[:20] + rows[20:40]) / 2
    probe[::2, ::3] = np.nan
    mixture = model.mixture_
    terms = norm.logpdf(probe[:, None], mixture.means_, mixture.covariances_[:, None] ** 0.5)
    joint = np.nansum(terms, axis=2) + np.log(mixture.weights_)
    shares = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    expected = shares @ np.eye(model.n_clusters_)[model.component_clusters_]
    assert_allclose(model.score_samples(probe), logsumexp(joint, axis=1))
    assert_allclose(model.predict_proba(probe), expected, atol=1e-12)
    assert_array_equal(model.predict(probe), expected.argmax(axis=1))
    assert model.sweep_["log_likelihood"].item() == pytest.approx(model.score_samples(rows).sum())


def test_a_vector_is_clustered_alone_beside_other_columns(tmp_path, model):
    n = len(ROWS)
    others = {"id": np.arange(n), "text": [f"row {i}" for i in range(n)], "stars": np.arange(n) % 5}
    pq.write_table(
        pa.table(others | {"lang": ["en", "de"] * (n // 2), "v": vectors(ROWS)}), tmp_path / "a.parquet"
    )
    fitted = dc.fit(tmp_path / "a.parquet")
    assert choice(fitted, "left out") == [*others, "lang"]
    assert_array_equal(fitted.predict(pa.table({"v": vectors(ROWS)})), model.predict(ROWS))


def test_columns_on_one_scale_are_not_standardised_and_an_id_is_left_out():
    rows, labels = wide()
    rows[:, :10] = 0
    frame = pd.DataFrame(rows + 1000).add_prefix("pixel").assign(id=np.arange(len(rows)))
    model = dc.fit(frame)
    assert choice(model, "metric") == ["euclidean"]
    assert choice(model, "left out") == ["id"]
    assert adjusted_rand_score(labels, model.predict(frame)) == 1


@pytest.mark.parametrize(("factor", "offset"), [(1, 1e9), (1e-50, 0), (1e30, 0)])
def test_double_precision_rows_may_have_any_unit_and_origin(factor, offset):
    rows, labels = wide()
    rows = rows * factor + offset
    assert adjusted_rand_score(labels, dc.fit(rows).predict(rows)) == 1


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_narrow_vectors_give_the_same_topics(dtype):
    table = pa.table({"v": vectors((ROWS * (127 if dtype is np.int8 else 1)).astype(dtype))})
    assert adjusted_rand_score(TOPICS, dc.fit(table).predict(table)) == 1


def test_the_cosine_can_be_stated_for_rows_of_any_length():
    rows = ROWS * np.random.default_rng(0).lognormal(0, 2, (len(ROWS), 1))
    rows[0] = 0
    with expect_warnings("Dropped 1 of 600 rows"):
        labels = dc.fit(rows, metric="cosine").predict(rows)
    assert labels[0] == -1
    assert adjusted_rand_score(TOPICS[1:], labels[1:]) == 1


@pytest.mark.parametrize("settings", [{"standardize": True}, {"covariance_type": "full"}, {"noise": True}])
def test_a_metric_refuses_the_options_of_a_table(settings):
    with pytest.raises(dc.DaskclusterError, match=f"takes no {next(iter(settings))}"):
        dc.fit(ROWS, metric="cosine", **settings)


@pytest.mark.system
def test_neither_order_nor_chunks_nor_copies_change_the_clusters(model):
    labels = model.predict(ROWS)
    for other in (ROWS[::-1], da.from_array(ROWS, (70, -1)), np.tile(ROWS, (3, 1))):
        assert adjusted_rand_score(labels, dc.fit(other).predict(ROWS)) == 1


def test_gaps_and_a_gross_error_leave_the_clusters_and_are_not_stored():
    rows, labels = wide()
    rows[np.random.default_rng(1).random(rows.shape) < 0.05] = np.nan
    rows[200] = 987_654.0
    model = dc.fit(rows)
    assert choice(model, "metric") == ["euclidean"]
    assert adjusted_rand_score(np.delete(labels, 200), np.delete(model.predict(rows), 200)) == 1
    assert np.abs(model.mixture_.means_).max() < 10
    assert np.abs(model.means_).max() < 10


@pytest.mark.system
@pytest.mark.parametrize("spectrum", [0, 0.5, 1])
def test_one_cloud_is_one_cluster(spectrum):
    rows = np.random.default_rng(0).normal(size=(800, 64)) / np.arange(1, 65) ** spectrum + 1
    with expect_warnings("one cluster"):
        assert dc.fit(rows, metric="cosine").n_clusters_ == 1


@pytest.mark.system
@pytest.mark.parametrize("k", [1, 2, 6, 15, 200])
def test_a_stated_count_is_met(k):
    labels = dc.fit(ROWS, k, method="auto").predict(ROWS)
    assert labels.max() + 1 == k or k == 200
    table = pd.crosstab(TOPICS, labels).to_numpy()
    assert table.max(axis=int(k <= 6)).sum() == len(ROWS)


@pytest.mark.parametrize(("n", "k"), [(1, None), (2, None), (3, 3), (7, 2), (12, None)])
def test_very_few_rows_are_fitted_and_not_given_away(n, k):
    with allow_warnings("one cluster", "one cloud"):
        model = dc.fit(ROWS[:n], k, method="auto")
    assert model.n_clusters_ == (k or model.n_clusters_)
    assert (model.predict(ROWS[:n]) >= 0).all()
    assert n == 1 or np.abs(model.mixture_.means_[:, None] - ROWS[:n]).max(axis=2).min() > 1e-4


def test_resolutions_nest_and_cuts_give_them(model):
    finer = model.predict(ROWS)
    for k in model.resolutions_.query("k < 6")["k"][::-1]:
        labels = model.cut(k).predict(ROWS)
        assert labels.max() + 1 == k
        assert (pd.crosstab(finer, labels) > 0).sum(axis=1).max() == 1
        finer = labels
    assert len(model.resolutions_) > 2


def test_the_sample_grows_with_the_clusters(monkeypatch):
    monkeypatch.setattr(topic_pipeline, "FIRST_ROWS", 700)
    rows, topics = topic_rows(4000, 60, noise=0.5)
    model = dc.fit(rows)
    assert "2,800 rows" in model.choices_["reason"][0]
    assert adjusted_rand_score(topics, model.predict(rows)) > 0.98


def test_a_refit_keeps_ids_and_gives_a_new_topic_a_new_one():
    rows, topics = topic_rows(900, 7, draw=1)
    first = dc.fit(rows[topics < 6])
    later, topics = topic_rows(900, 7, draw=2)
    second = dc.fit(later, previous=first)
    assert_array_equal(second.predict(later[topics < 6]), first.predict(later[topics < 6]))
    assert set(second.predict(later[topics == 6])) == {6}


def test_a_stored_model_answers_alike_everywhere(tmp_path, model):
    model.save(tmp_path, report=False)
    for other in (dc.load(tmp_path), pickle.loads(pickle.dumps(model)), scoring.load(tmp_path)):
        assert_array_equal(other.predict(ROWS), model.predict(ROWS))


def test_embeddings_of_another_model_are_noticed_and_one_topic_is_not():
    rows, topics = topic_rows(600, 6, d=256)
    model = dc.fit(rows)
    model.predict(rows[topics == 0])
    with expect_warnings("near none of the clusters"):
        model.predict(topic_rows(200, 6, d=256, seed=1)[0])


def test_rows_on_another_scale_are_noticed():
    rows = wide()[0] + 5
    with expect_warnings("the rows have a length of"):
        dc.fit(rows).predict(rows / 255)


def test_with_a_count_too_a_vector_beside_an_id_is_clustered():
    table = pa.table({"id": np.arange(len(ROWS)), "v": vectors(ROWS)})
    assert adjusted_rand_score(TOPICS, dc.fit(table, 6, method="kmeans").predict(table)) == 1


def test_clear_topics_are_stable(model):
    assert model.stability(ROWS, n_refits=2)["jaccard"].min() > 0.95


@pytest.mark.parametrize("n_distinct", [2, 3, 4])
def test_copies_of_a_few_rows_are_fitted(n_distinct):
    for seed in range(4):
        rows = np.random.default_rng(seed).normal(size=(n_distinct, 32)).repeat(20, axis=0)
        with allow_warnings("one cluster"):
            assert dc.fit(rows, metric="cosine").predict(rows).min() == 0


def test_a_refit_inherits_the_metric_only_with_the_embedding(model):
    assert choice(dc.fit(ROWS * (1 + TOPICS[:, None]), previous=model), "metric") == ["cosine"]
    noise = np.random.default_rng(0).normal(size=(2, 200))
    groups = np.arange(200) % 2
    table = pd.DataFrame({"age": 20 * groups + noise[0], "income": 1e4 * noise[1]})
    with allow_warnings("gave only its ids"):
        assert adjusted_rand_score(groups, dc.fit(table, previous=model).predict(table)) == 1


def test_sparse_rows_refuse_the_euclidean_distance():
    with pytest.raises(dc.DaskclusterError, match="by direction"):
        dc.fit(csr_array(ROWS), metric="euclidean")


def test_a_weight_near_zero_changes_nothing():
    model = dc.fit(ROWS, weights=np.r_[1e-305, np.ones(len(ROWS) - 1)])
    assert adjusted_rand_score(TOPICS, model.predict(ROWS)) == 1
