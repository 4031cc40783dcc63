"""The outlier score is the share of the fitted rows that are less odd, whatever the method."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import chi2, rankdata

import daskcluster as dc
from daskcluster import scoring
from daskcluster.describe.ordinary_rows import learn_yardstick
from daskcluster.model.sparse import unpacked
from tests.support.expectations import allow_warnings
from tests.support.odd_rows import segments

NUMBERS = ["age", "income", "spend"]
METHODS = ("gmm", "student", "kmeans", "minibatch", "kmedoids", "linkage")


@cache
def mixed():
    return dc.fit(segments(2000), 3, categorical=["plan"], transforms={"spend": "log"})


def test_the_score_is_the_rank_of_the_oddness_among_the_fitted_rows():
    frame = segments(2000)
    less_odd = (rankdata(mixed().explain(frame)["oddness"].sum(axis=1), "min") - 1) / len(frame)
    scores = mixed().outlier_score(frame)
    assert_allclose(scores, less_odd, atol=0.01)
    assert_allclose(scores[less_odd > 0.98], less_odd[less_odd > 0.98], atol=0.002)


def test_a_table_larger_than_the_sample_has_even_scores():
    rows = np.random.default_rng(0).normal(size=(20_000, 40))
    scores = dc.KMeans(2, n_init=1, max_iter=2, tol=1e9).fit(rows).outlier_score(rows)
    assert_allclose(np.quantile(scores, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.04)


def test_equal_rows_are_not_less_odd_than_each_other():
    frame = pd.DataFrame({"plan": np.repeat(["basic", "plus", "pro"], [700, 280, 20])})
    scores = dc.fit(frame, 1, categorical=["plan"]).outlier_score(frame.drop_duplicates())
    assert_allclose(scores, [0, 0.7, 0.98], atol=0.001)


@pytest.mark.parametrize("company", [1, 18])
def test_gross_errors_are_at_the_top_even_in_a_cluster_of_their_own(company):
    frame = segments()[NUMBERS]
    frame.loc[: company - 1, "income"] = 666_666 + np.arange(company)
    with allow_warnings("Degenerate", "outlier", "few rows", "one row"):
        models = [dc.fit(frame, 4, method=method, standardize=True) for method in METHODS]
    labels = models[METHODS.index("kmeans")].predict(frame)
    assert labels[0] not in labels[company:]
    scores = models[0].outlier_score(frame)
    assert scores[:company].min() > scores[company:].max()
    assert (models[0].explain(frame)["oddness"][:company].idxmax(axis=1) == "income").all()
    for model in models[1:]:
        assert_allclose(model.outlier_score(frame), scores)


def test_one_bell_is_ordered_by_mahalanobis_distance():
    bell = np.random.default_rng(0).normal(size=(1000, 3))
    rows = bell @ [[1, 10, 0], [0, 20, 0.05], [0, 0, 0.1]]
    assert_allclose(dc.KMeans(1).fit(rows).outlier_score(rows), chi2(3).cdf((bell**2).sum(axis=1)), atol=0.15)


def test_a_value_that_does_not_suit_its_row_is_odd():
    ordinary = {"age": 58, "plan": "basic", "income": 5e4, "spend": 1.0}
    usual, odd = mixed().outlier_score([ordinary, ordinary | {"income": 7.4e4}])
    assert usual < 0.5
    assert odd > 0.99


def test_far_rows_rank_among_themselves():
    rows = pd.DataFrame({"age": 40, "plan": "plus", "income": 10.0 ** np.arange(5, 100, 5), "spend": 1.0})
    with allow_warnings("unlike those"):
        scores = mixed().outlier_score(rows)
    assert (np.diff(scores) > 0).all()
    assert 0.99 < scores[0] < scores[-1] <= 1


@pytest.mark.parametrize("lacking", [["age"], ["plan"], ["income", "spend"]])
def test_a_gap_makes_rows_neither_more_nor_less_odd(lacking):
    with allow_warnings("unlike those"):
        scores = mixed().outlier_score(segments(2000, 1).assign(**dict.fromkeys(lacking, np.nan)))
    assert scores.mean() == pytest.approx(0.5, abs=0.07)
    assert 0.02 < (scores > 0.95).mean() < 0.09


def test_gaps_have_the_marginal_distance():
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(50, 8)) @ generator.normal(size=(8, 8))
    yardstick = learn_yardstick(rows, np.ones(50), ())
    groups, points = yardstick.groups, np.where(np.tri(7, 8), generator.normal(size=(7, 8)), np.nan)
    loadings = unpacked(groups.loadings)[0]
    covariance = (np.eye(8) + loadings.T.astype(float) @ loadings) * np.outer(*groups.deviations[[0, 0]])
    for n, (point, found) in enumerate(
        zip(points, groups.surprises(points, np.empty((7, 0))), strict=True), 1
    ):
        offset = point[:n] - groups.means[0, :n]
        square = offset @ np.linalg.solve(covariance[:n, :n], offset)
        assert found.sum() == pytest.approx(
            (8 + n) / 2 * np.log((8 + square) / (8 + n)) + groups.costs[0, :n].sum()
        )


@settings(max_examples=5)
@given(st.permutations(range(3)), st.lists(st.sampled_from([1e-9, 0.1, 2.54, 1e9]), min_size=3, max_size=3))
def test_units_and_the_order_of_columns_do_not_matter(order, factors):
    rows = segments(gaps=0.05)[NUMBERS].dropna(how="all").to_numpy()
    other = ((rows + 17) * factors)[:, order]
    first, second = (dc.KMeans(1).fit(each).outlier_score(each) for each in (rows, other))
    assert_allclose(first, second, atol=1e-4)


def test_weights_count_as_copies():
    values = np.r_[np.linspace(0, 1, 100), np.linspace(5, 6, 100)]
    weights = np.repeat([99, 1], 100)
    scores = dc.KMeans(1).fit(values, sample_weight=weights).outlier_score(values)
    assert scores[100:].min() > 0.98
    assert np.average(scores, weights=weights) == pytest.approx(0.5, abs=0.03)


def test_a_constant_column_makes_only_other_values_odd():
    frame = segments()[NUMBERS].assign(fee=0.3)
    with allow_warnings("onstant"):
        model = dc.fit(frame, 3, method="kmeans", standardize=True, columns=list(frame))
    assert_allclose(model.outlier_score(frame.astype("float32")), model.outlier_score(frame), atol=1e-3)
    assert (model.outlier_score(frame[:5].assign(fee=30)) > 0.99).all()


def test_a_dropped_row_has_no_score():
    frame = segments(gaps=0.1)[NUMBERS]
    model = dc.fit(frame.dropna(), 3, method="kmedoids", standardize=True)
    assert_array_equal(np.isnan(model.outlier_score(frame)), frame.isna().any(axis=1))


def test_a_stored_model_and_a_file_give_the_same_scores(tmp_path):
    frame = segments(300, 1, gaps=0.1)
    frame.to_parquet(tmp_path / "rows.parquet")
    mixed().save(tmp_path / "model", report=False)
    expected = mixed().outlier_score(frame)
    assert_allclose(dc.load(tmp_path / "model").outlier_score(tmp_path / "rows.parquet").compute(), expected)
    requests = frame.astype(object).where(frame.notna(), None).to_dict("records")
    assert_allclose(scoring.load(tmp_path / "model" / "model.json").outlier_score(requests), expected)


def test_the_record_does_not_follow_the_oddest_rows():
    records = []
    for far in (1e6, 1e9):
        frame = segments()[NUMBERS]
        frame.loc[:1, "income"] = far
        records.append(dc.KMeans(1).fit(frame).get_model().fitted.oddness)
    first, second = records
    assert first["yardstick"]["margins"] == second["yardstick"]["margins"]
    assert first["yardstick"]["groups"] == second["yardstick"]["groups"]
    assert first["ranks"]["levels"][-1] == pytest.approx(second["ranks"]["levels"][-1], abs=0.2)


def test_a_model_without_a_record_says_what_to_do():
    with pytest.raises(dc.DaskclusterError, match="fit again"):
        mixed().marginal(["age"]).outlier_score(segments())


def test_a_stream_is_judged_by_all_its_batches(tmp_path):
    rows = np.random.default_rng(0).normal(size=(6000, 2))
    rows, model = rows[rows[:, 0].argsort()], dc.MiniBatchKMeans(3)
    for batch in np.split(rows, 20):
        model.partial_fit(batch)
    scores = model.outlier_score(rows)
    assert scores.mean() == pytest.approx(0.5, abs=0.1)
    model.save(tmp_path, report=False)
    assert_allclose(dc.load(tmp_path).partial_fit(rows[:50]).outlier_score(rows), scores, atol=50 / 6050)


def test_sparse_rows_are_odd_far_from_the_large_clusters():
    generator = np.random.default_rng(0)
    topics = np.repeat([0, 1, 2], [200, 200, 6])
    counts = sparse.csr_array(generator.poisson(np.kron(np.eye(3), np.ones(20))[topics] + 0.02).astype(float))
    model = dc.KMeans(3, metric="cosine", init=counts[[0, 200, 400]].toarray()).fit(counts)
    scores = model.outlier_score(counts)
    assert scores[400:].min() > scores[:400].max()
    assert scores.mean() == pytest.approx(0.5, abs=0.02)


def test_precomputed_distances_have_scores():
    rows = np.r_[np.random.default_rng(0).normal(size=(150, 2)), [[40, 40]]]
    distances = cdist(rows, rows)
    with allow_warnings("outlier", "one row"):
        scores = dc.KMedoids(2, metric="precomputed").fit(distances).outlier_score(distances)
    assert scores.argmax() == 150
    assert scores[150] > 0.99


@pytest.mark.system
def test_embeddings_are_odd_far_from_every_topic():
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(4, 128))[generator.integers(4, size=600)] + generator.normal(
        size=(600, 128)
    )
    rows[:3] = generator.normal(size=(3, 128))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    model = dc.fit(rows)
    assert model.get_model().schema.embedding
    scores, frame = model.outlier_score(rows), model.explain(rows)
    assert scores[:3].min() > scores[3:].max()
    assert (np.diff(scores[frame["oddness"].sum(axis=1).argsort()]) >= 0).all()
    typical = model.typical_rows(rows, 2)
    assert_array_equal(typical["label"], model.predict(rows[typical.index]))
    assert scores[typical.index].max() < 0.2
