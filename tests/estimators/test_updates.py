"""`partial_fit` reads a batch as the fit read its rows, and leaves the model true of all rows so far."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.cluster import KMeans as ReferenceKMeans
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from daskcluster.features.baseline import SHARES
from daskcluster.io.options import ReadOptions
from daskcluster.methods.registry import method_of
from daskcluster.update import Update
from tests.support.expectations import expect_warnings

CENTRES = 12.0 * np.array([[0, 0], [1, 0], [0, 3], [5, 5]])
both_kinds = pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans])


def rows_of(*populations, n=100, seed=0):
    values = np.random.default_rng(seed).normal(CENTRES[list(populations)].repeat(n, axis=0))
    return pd.DataFrame(values, columns=["a", "b"])


def reloaded(model):
    return pickle.loads(pickle.dumps(model))


def statuses(model):
    return model.drift_.set_index("cluster")["status"].to_dict()


@both_kinds
def test_forgetting_is_a_weight_on_the_earlier_rows(kind):
    batches = [rows_of(0, 1, seed=seed) + seed / 4 for seed in range(3)]
    model = kind(2, init=CENTRES[:2], forget=0.5).partial_fit(batches[0]).partial_fit(batches[1])
    model.partial_fit(batches[2], forget=0.8)
    weights = np.repeat([0.4, 0.8, 1], 200)
    whole = ReferenceKMeans(2, init=CENTRES[:2]).fit(pd.concat(batches), sample_weight=weights)
    assert_allclose(model.cluster_centers_, whole.cluster_centers_)
    assert_allclose(model.summary()["size"], 220)
    assert model.sweep_["inertia"].item() == pytest.approx(whole.inertia_)
    assert reloaded(model).forget == 0.5
    assert model.get_model().provenance.n_rows == 600


def test_k_means_iterates_on_the_batch_with_the_past_held():
    past, batch = np.array([[0.0], [10.0]]), np.array([[4.0], [4.5], [5.2], [14.0], [14.0]])
    model = dc.KMeans(2, init=past).fit(past).partial_fit(batch)
    whole = ReferenceKMeans(2, init=past).fit(np.r_[past, batch])
    assert_allclose(model.cluster_centers_, whole.cluster_centers_)
    assert model.inertia_ == pytest.approx(whole.inertia_)


def test_relative_weights_keep_their_unit_between_batches():
    first, second = rows_of(0, 1), rows_of(0, 1, seed=1) + 0.5
    model = reloaded(dc.KMeans(2, init=CENTRES[:2]).fit(first, sample_weight=np.full(200, 0.01)))
    model.partial_fit(second, sample_weight=np.full(200, 0.03))
    means = [side.to_numpy().reshape(2, 100, 2).mean(axis=1) for side in (first, second)]
    assert_allclose(model.cluster_centers_, np.average(means, 0, [1, 3]))
    assert model.summary()["size"].sum() == pytest.approx(400)


def test_a_new_population_gets_a_new_id_and_a_rule_and_k_stays():
    first, batch = rows_of(0, 1, 2), rows_of(3)
    model = reloaded(dc.KMeans(3, init=CENTRES[:3]).fit(first).named({2: "far"}))
    with expect_warnings(r"distinct clusters 1 and 0 were joined.*n_clusters=4"):
        model.partial_fit(batch)
    assert statuses(model) == {0: "moved", 1: "vanished", 2: "kept", 3: "new"}
    assert model.cluster_names_ == {2: "far"}
    everything = pd.concat([first, batch], ignore_index=True)
    assert_array_equal(labels := model.predict(everything), np.repeat([0, 0, 2, 3], 100))
    for cluster, rule in model.rules()["rule"].items():
        assert (everything.eval(rule) == (labels == cluster)).mean() > 0.98
    assert model.outlier_score(batch).mean() < 0.7
    # The warning is not given again.
    assert set(statuses(model.partial_fit(batch)).values()) == {"kept"}


def test_mini_batch_labels_stay_places_among_the_centres_except_for_a_job():
    model = dc.MiniBatchKMeans(3).partial_fit(rows_of(0, 2))
    update = Update(method_of(earlier := model.get_model()), earlier, least_id=7)
    with update.load(rows_of(3), ReadOptions(), None) as rows:
        assert update.fit(rows).provenance.refit["new"] == [7]
    [label] = set(model.partial_fit(rows_of(3)).labels_)
    assert statuses(model)[label] == "new"
    assert_allclose(model.cluster_centers_[label], rows_of(3).mean())


@pytest.mark.parametrize("raised", [True, False])
def test_k_grows_where_it_was_raised_or_found(raised):
    model = dc.fit(rows_of(0, 1, 2), 3 if raised else range(2, 5), method="kmeans")
    model.partial_fit(rows_of(0, 1, 2, seed=1))
    before = model.predict(rows_of(0, 1, 2))
    (model.set_params(n_clusters=4) if raised else model).partial_fit(rows_of(0, 3, n=30))
    assert statuses(model) == {0: "kept", 1: "kept", 2: "kept", 3: "new"}
    assert model.n_clusters == 4
    assert_array_equal(model.predict(rows_of(0, 1, 2)), before)


def test_a_population_in_batches_too_small_to_pay_for_a_join_gathers():
    generator = np.random.default_rng(0)
    past, later = generator.normal(0, 1, (3000, 1)), generator.normal(8, 1, (120, 1))
    model = dc.KMeans(2).fit(past)
    for batch in np.split(later, 12):
        model.partial_fit(batch)
    assert_allclose(np.sort(model.cluster_centers_.ravel()), [0, 8], atol=0.2)


@pytest.mark.system
@both_kinds
@pytest.mark.parametrize("form", ["euclidean", "cosine", "sparse"])
def test_a_sorted_stream_ends_as_one_fit_does(kind, form):
    generator, truth = np.random.default_rng(0), np.arange(5).repeat(200)
    rows = generator.normal(generator.normal(0, 4, (5, 12))[truth])
    rows = csr_array(rows) if form == "sparse" else rows
    model = kind(5, metric="cosine" if form == "cosine" else "euclidean")
    for start in range(0, 1000, 100):
        model = reloaded(model.partial_fit(rows[start : start + 100]))
    assert adjusted_rand_score(truth, model.predict(rows)) == 1
    assert model.sweep_["inertia"].item() == pytest.approx(-model.score(rows), rel=1e-3)


@pytest.mark.parametrize("batch", [rows_of(0)[:0], rows_of(0) * np.nan])
def test_a_batch_without_usable_rows_changes_nothing(batch):
    model = dc.KMeans(2, forget=0.5).fit(rows_of(0, 1))
    before = pickle.dumps(model)
    with expect_warnings("no usable row"):
        model.partial_fit(batch)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        (rows_of(0).rename(columns={"b": "c"}), {}, "'b'"),
        (np.ones((5, 3)), {}, "expecting 2 features"),
        (rows_of(0) * np.inf, {}, "infinite"),
        (rows_of(0), {"forget": 0}, "forget"),
    ],
)
def test_a_refused_batch_changes_nothing(batch, options, message):
    model = dc.KMeans(2).fit(rows_of(0, 1))
    before = pickle.dumps(model)
    with pytest.raises(dc.DaskclusterError, match=message):
        model.partial_fit(batch, **options)
    assert pickle.dumps(model) == before


def test_what_cannot_be_updated_says_why():
    assert not hasattr(dc.KMedoids(), "partial_fit")
    medoids = dc.KMedoids(2).fit(rows_of(0, 1, n=10)).get_model()
    assert "keeps no sums" in Update(method_of(medoids), medoids).obstacle()
    with pytest.raises(dc.DaskclusterError, match="fitted with metric='euclidean'"):
        dc.KMeans(2).fit(rows_of(0, 1)).set_params(metric="cosine").partial_fit(rows_of(0))


def test_a_batch_is_read_with_the_fits_transforms_scales_and_missing_codes():
    first = np.exp(rows_of(0, 1) / 10)
    model = dc.KMeans(1, transforms={"a": "log"}, standardize=True).fit(first, na_values={"b": [-9]})
    schema = model.get_model().schema
    model.partial_fit((2 * first).assign(b=-9, extra="text")[["extra", "b", "a"]])
    assert model.get_model().schema == schema
    assert_allclose(model.cluster_centers_, [[np.log(first["a"]).mean() + np.log(2) / 2, first["b"].mean()]])
    assert model.get_model().provenance.missing_shares == {"b": 0.5}


def test_an_update_drops_stability_and_identity_and_keeps_one_batchs_warnings():
    model = dc.fit(rows_of(0, 1, n=30), 2, method="kmeans", missing="drop", stability=True)
    for n_dropped in (1, 2, 2):
        batch = rows_of(0, 1, n=30)
        batch.iloc[:n_dropped] = np.nan
        with expect_warnings(f"Dropped {n_dropped} of 60"):
            model.partial_fit(batch)
    record = model.get_model()
    assert len(record.warnings) == 1
    assert (record.provenance.n_rows, record.provenance.n_dropped) == (235, 5)
    assert record.provenance.identity is None
    with pytest.raises(dc.DaskclusterError, match="stability"):
        model.stability()


@pytest.mark.system
def test_a_stored_model_stays_true_of_a_drifting_stream_and_keeps_its_size(tmp_path):
    batches = [rows_of(0, 1, n=60, seed=day) * 2 + day / 10 for day in range(40)]
    model, sizes = dc.KMeans(2), []
    for batch in batches:
        model = reloaded(model.partial_fit(batch))
        sizes.append(len(pickle.dumps(model)))
    assert sizes[-1] < 1.2 * sizes[15]
    rows = pd.concat(batches, ignore_index=True)
    labels = model.predict(rows)
    for cluster, rule in model.rules().iterrows():
        chosen = rows.eval(rule["rule"])
        assert rule["precision"] == pytest.approx((labels[chosen] == cluster).mean(), abs=0.02)
        assert rule["recall"] == pytest.approx(chosen[labels == cluster].mean(), abs=0.02)
    assert_allclose(np.quantile(model.outlier_score(rows), [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.05)
    quantiles = model.get_model().provenance.baseline["marginals"]["b"]["quantiles"]
    assert_allclose([(rows["b"] <= value).mean() for value in quantiles], SHARES, atol=0.02)
    model.save(tmp_path)
    assert "updated 39 times" in (tmp_path / "report.html").read_text()


def topics(*which, n=60, seed=0):
    generator, labels = np.random.default_rng(seed), np.repeat(which, n)
    rows = np.random.default_rng(0).normal(size=(6, 64))[labels] + generator.normal(0, 0.7, (len(labels), 64))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32), labels


@pytest.mark.system
@pytest.mark.parametrize("k", [None, 4])
def test_a_new_topic_gets_a_cluster_and_old_ones_breed_none(k):
    model = dc.AutoMixture(k, metric="cosine").fit(topics(0, 1, 2, 3, n=150)[0])
    for seed, which in enumerate([(0, 1, 2, 3), (1,), (2, 2, 2)], 1):
        assert set(statuses(model.partial_fit(topics(*which, seed=seed)[0])).values()) == {"kept"}
    with expect_warnings(*["raise K"] if k else []):
        model = reloaded(model).partial_fit(topics(0, 4, seed=4)[0])
    assert model.n_clusters_ == (k or 5)
    assert model.set_params(n_clusters=k and 5).partial_fit(topics(4, seed=5)[0]).n_clusters_ == 5
    rows, truth = topics(0, 1, 2, 3, 4, seed=6)
    assert set(model.predict(rows)[truth == 4]) == {4}
    assert model.summary()["size"].sum() == pytest.approx(1260)
    assert adjusted_rand_score(model.cut(2).predict(rows), model.predict(rows)) > 0


def customers(*populations, plans="xy", seed=0):
    table = rows_of(*populations, seed=seed)
    return table.assign(plan=np.resize(list(plans), len(table)))


@pytest.mark.parametrize("kind", [dc.GaussianMixture, dc.StudentMixture])
def test_new_levels_join_however_rare_and_in_any_spelling(kind):
    model = kind(2, categorical=["plan"]).partial_fit(customers(0, 2))
    for seed in range(2):
        batch = customers(0, 2, plans="Xy", seed=seed)
        batch.loc[0, "plan"] = "rare"
        model = reloaded(model).partial_fit(batch)
    shares = model.summary()["shares"]
    assert list(shares) == ["plan=x", "plan=y", "plan=rare"]
    assert shares["plan=rare"].max() == pytest.approx(2 / 300, abs=0.003)
    assert_allclose(model.summary()["rows"], 300)
    assert np.isfinite(model.outlier_score(batch)).all()


def test_an_unasked_column_keeps_to_its_limits_and_stores_no_identifier():
    model = dc.GaussianMixture(1, categorical="auto").fit(customers(0))
    with expect_warnings("personal identifiers"):
        model.partial_fit(customers(0, plans=["x", "ann@example.org", "bo@example.org"]))
    assert model.get_model().schema.categorical["plan"].labels == ["x", "y"]
    model.partial_fit(customers(0, plans=["common"] * 10 + [f"plan {n}" for n in range(40)]))
    levels = model.get_model().schema.categorical["plan"]
    assert (len(levels), levels.labels[2], levels.labels[-1]) == (32, "common", "(other)")


@pytest.mark.system
def test_an_automatic_stream_from_files_shows_its_new_cluster_everywhere(tmp_path):
    first, batch = (
        customers(0, 2, plans="x").assign(site=1.0),
        customers(3, plans="z", seed=1).assign(site=2.0),
    )
    with pytest.warns(dc.DaskclusterWarning, match="constant"):
        model = reloaded(dc.AutoMixture().partial_fit(first)).named({0: "old"})
    batch.to_csv(tmp_path / "day.csv", index=False)
    model.partial_fit(tmp_path / "day.csv").save(tmp_path / "model")
    model, rows = dc.load(tmp_path / "model"), pd.concat([first, batch], ignore_index=True)
    assert set(model.feature_names_in_) == {"a", "b", "plan", "site"}
    assert statuses(model)[2] == "new"
    assert model.cluster_names_ == {0: "old"}
    assert_allclose(model.summary()["rows"], np.bincount(labels := model.predict(rows)), atol=1)
    assert (rows.eval(model.rules()["rule"][2]) == (labels == 2)).mean() > 0.98
    assert_array_equal(model.explain(rows)["label"], labels)
    assert model.cut(2).summary()["size"].sum() == pytest.approx(300)


@pytest.mark.system
@pytest.mark.parametrize("name", ["kmeans", "minibatch", "gmm", "auto", "topics"])
def test_a_model_of_an_earlier_release_takes_in_rows(name):
    model = dc.load(Path(__file__).parents[1] / "release/stored/0.4.0" / name)
    rows = model.sample(40)[0] if hasattr(model, "sample") else np.tile(model.cluster_centers_, (10, 1))
    before, ids = model.get_model().provenance, model.cluster_ids_
    rows = rows if hasattr(model, "sample") else model.get_model().schema.decode(rows)
    after = reloaded(model.partial_fit(rows)).get_model().provenance
    assert after.total_weight == pytest.approx(before.total_weight + len(rows))
    assert_array_equal(model.cluster_ids_, ids)


@pytest.mark.system
@pytest.mark.parametrize(("n_quiet", "weight"), [(12, 1), (0, 1e5)], ids=["faded", "heavy"])
def test_a_topic_does_not_move_to_one_row(n_quiet, weight):
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(3, 128))

    def topics(places, n):
        return np.repeat(centres[places], n, axis=0) + generator.normal(0, 0.7, (n * len(places), 128))

    model = dc.AutoMixture(metric="euclidean", forget=0.5).fit(topics([0, 1, 2], 100))
    for _ in range(n_quiet):
        model.partial_fit(topics([1, 2], 40))
    batch = np.r_[topics([0], 1), topics([1, 2], 40)]
    model.partial_fit(batch, sample_weight=np.r_[weight, np.ones(80)])
    own = model.means_[np.linalg.norm(model.means_ - centres[0], axis=1).argmin()]
    assert np.linalg.norm(own - centres[0]) < np.linalg.norm(batch[0] - centres[0]) / 3
