"""K-means and the automatic fit on sparse rows."""

import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

import daskcluster as dc
from daskcluster import scoring
from daskcluster.errors import DaskclusterError, DaskclusterWarning
from daskcluster.jobs.config import JobConfig
from daskcluster.jobs.stages import run_job
from tests.support.documents import documents

COUNTS, TOPICS = documents(400, 2000, 4, 50, on_topic=0.8)
NAMES = [f"word{j}" for j in range(2000)]


def agreement(labels, truth=TOPICS):
    return metrics.adjusted_rand_score(truth, labels)


@pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_kmeans_finds_the_topics_and_answers_alike_in_every_form(tmp_path, kind, metric):
    model = kind(4, metric=metric).fit(COUNTS, feature_names=NAMES)
    distances = metrics.pairwise_distances(COUNTS, model.cluster_centers_, metric=metric)
    assert agreement(model.labels_) > 0.95
    assert_allclose(model.transform(COUNTS), distances, rtol=1e-5)
    assert_allclose(model.inertia_, (distances.min(axis=1) ** (1 + (metric == "euclidean"))).sum(), rtol=1e-5)
    assert_allclose(model.score(COUNTS), -model.inertia_)
    model.save(tmp_path, report=False)
    for copy in (dc.load(tmp_path), pickle.loads(pickle.dumps(model)), scoring.load(tmp_path)):
        assert_array_equal(copy.predict(COUNTS), distances.argmin(axis=1))
        assert_array_equal(copy.predict(COUNTS[:5].toarray()), model.labels_[:5])
        with pytest.raises(DaskclusterError, match="expecting 2000 features"):
            copy.predict(COUNTS[:, :1999])
    row = COUNTS[[7]]
    assert scoring.load(tmp_path).predict(dict(zip(row.indices, row.data, strict=True))) == model.labels_[7]
    assert_array_equal(model.to_sklearn().predict(COUNTS), model.labels_)
    assert dc.load(tmp_path).feature_names_in_.tolist() == NAMES


def test_a_given_start_and_weights_end_where_scikit_learn_does():
    rows, weights = normalize(COUNTS.astype(float)), np.random.default_rng(0).integers(0, 4, 400)
    start = rows[:4].toarray()
    theirs = sklearn.cluster.KMeans(4, init=start, n_init=1).fit(rows, sample_weight=weights)
    ours = dc.KMeans(4, init=start).fit(rows, sample_weight=weights)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert_allclose(ours.inertia_, theirs.inertia_)


def test_a_sweep_finds_k_with_the_scores_of_dense_rows():
    model = dc.fit(COUNTS, range(2, 7), method="kmeans")
    best, dense = model.sweep_.query("best").iloc[0], COUNTS.toarray()
    assert model.n_clusters == 4
    for name in ("silhouette", "calinski_harabasz", "davies_bouldin"):
        assert_allclose(best[name], getattr(metrics, f"{name}_score")(dense, model.labels_), rtol=1e-4)


def test_the_widest_rows_stay_sparse_and_the_report_has_their_terms(tmp_path):
    wide = sp.csr_array((COUNTS.data, COUNTS.indices * 500, COUNTS.indptr), shape=(400, 10**6))
    model = dc.fit(wide, 4, method="kmeans")
    model.save(tmp_path)
    assert agreement(model.labels_) > 0.95
    assert (tmp_path / "model.json").stat().st_size < 50_000
    assert (tmp_path / "report.html").exists()
    assert len(model.summary()) == 4


def test_terms_are_a_topics_words_and_never_those_of_a_few_rows():
    rows = sp.hstack([COUNTS, 9 * sp.csr_array((np.arange(400) < 4)[:, None])])
    model = dc.fit(rows, 4, method="kmeans", metric="cosine", feature_names=[*NAMES, "secret"])
    for cluster, terms in enumerate(model.get_model().tables["components"]["terms"]):
        own, columns = COUNTS[model.labels_ == cluster], list(map(NAMES.index, terms))
        assert (own[:, columns] > 0).sum(axis=0).min() >= 5
        assert own[:, columns[:1]].sum() > 0.9 * COUNTS[:, columns[:1]].sum()


def test_rows_with_nan_are_dropped_and_empty_ones_only_under_the_cosine():
    rows = sp.vstack([COUNTS, sp.csr_array((1, 2000)), np.nan * COUNTS[:1]])
    for metric, n_dropped in (("euclidean", 1), ("cosine", 2)):
        with pytest.warns(DaskclusterWarning, match=f"Dropped {n_dropped} of 402"):
            labels = dc.KMeans(4, metric=metric).fit_predict(rows)
        assert np.flatnonzero(labels < 0).tolist() == [400, 401][-n_dropped:]
    with pytest.raises(DaskclusterError, match="missing value"):
        dc.KMeans(4, missing="raise").fit(rows)
    with pytest.raises(DaskclusterError, match="infinite"):
        dc.KMeans(4).fit(COUNTS * np.inf)


def test_a_stream_keeps_the_running_means():
    model = dc.MiniBatchKMeans(4).partial_fit(COUNTS[:200], feature_names=NAMES)
    labels = np.r_[model.labels_, model.predict(COUNTS[200:])]
    model = pickle.loads(pickle.dumps(model)).partial_fit(COUNTS[200:])
    assert_allclose(model.cluster_centers_, [COUNTS[labels == k].mean(axis=0) for k in range(4)], atol=1e-6)
    assert model.summary()["size"].sum() == 400
    assert model.get_model().tables["components"]["terms"][0][0] in NAMES


@pytest.mark.parametrize("settings", [{"k": 4, "method": "kmeans"}, {}])
def test_a_refit_keeps_its_ids_in_another_vocabulary(settings):
    first = dc.fit(COUNTS[:300], feature_names=NAMES, **settings)
    order = np.random.default_rng(0).permutation(2000)[:1900]
    later = COUNTS[100:][:, order]
    second = dc.fit(later, feature_names=np.array(NAMES)[order], previous=first, **settings)
    assert (second.predict(later) == first.predict(COUNTS[100:])).mean() > 0.95
    assert second.drift_["status"].tolist() == ["kept"] * 4


@pytest.mark.parametrize("weighted", [False, True])
def test_the_automatic_fit_finds_the_topics_of_counts_and_of_tfidf(tmp_path, weighted):
    rows = TfidfTransformer().fit_transform(COUNTS) if weighted else COUNTS
    model = dc.fit(rows, feature_names=NAMES)
    model.save(tmp_path, report=False)
    labels = model.predict(rows)
    assert agreement(labels) > 0.95
    assert_array_equal(scoring.load(tmp_path).predict(rows), labels)
    assert model.n_features_in_ == 2000
    assert all(map(len, dc.load(tmp_path).get_model().tables["components"]["terms"]))


def test_stability_of_sparse_kmeans():
    assert dc.KMeans(4).fit(COUNTS).stability(COUNTS, n_refits=2)["jaccard"].min() > 0.9


@pytest.mark.system
@pytest.mark.parametrize("settings", [{"k": 4, "method": "minibatch"}, {}])
def test_a_nightly_job_labels_npz_files_and_passes_its_gate(tmp_path, settings):
    (tmp_path / "in").mkdir()
    (tmp_path / "names.txt").write_text("\n".join(NAMES))
    places = {"data": tmp_path / "in", "output": tmp_path / "out", "feature_names": tmp_path / "names.txt"}
    for night in range(2):
        sp.save_npz(tmp_path / "in" / f"{night}.npz", COUNTS[200 * night :][:200])
        run = run_job(JobConfig(**places, **settings, labels=True))
    assert agreement(pq.read_table(f"{run}/labels")["label"].to_numpy()) > 0.95
    assert dc.load(tmp_path / "out").drift_["status"].tolist() == ["kept"] * 4
