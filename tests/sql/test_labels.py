"""The query gives the labels of `predict` on real engines, for every kind of model."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import sqlglot

import daskcluster as dc
from tests.support.expectations import allow_warnings, expect_warnings

NUMBERS = ["a", "b", "c", "d"]
MIXED = {"categorical": ["plan", "member"], "missing": "keep"}
MODELS = {
    "auto": {},
    "full": {"k": 3, "method": "gmm", "covariance_type": "full", **MIXED},
    "tied, noise": {"k": 3, "method": "gmm", "covariance_type": "tied", "noise": True, **MIXED},
    "student": {"k": 3, "method": "student", "covariance_type": "full", **MIXED},
    "student, dropped": {"k": 3, "method": "student", "covariance_type": "diag", "columns": NUMBERS},
    "spherical": {"k": 3, "method": "gmm", "covariance_type": "spherical", **MIXED},
    "low rank": {"k": 3, "method": "gmm", "covariance_type": "lowrank", "rank": 2, **MIXED},
    "low rank, dropped": {
        "k": 3,
        "method": "gmm",
        "covariance_type": "lowrank",
        "rank": 2,
        "columns": NUMBERS,
    },
    "levels alone": {"k": 2, "method": "gmm", "columns": ["plan", "member"], **MIXED},
    "transforms": {"k": 3, "method": "gmm", "columns": NUMBERS, "transforms": {"a": "asinh", "d": "log"}},
    "kmeans": {"k": 4, "method": "kmeans", "columns": NUMBERS, "missing": "keep"},
    "kmeans, cosine": {"k": 4, "method": "kmeans", "columns": NUMBERS, "metric": "cosine"},
    "minibatch": {"k": 4, "method": "minibatch", "columns": NUMBERS, "standardize": True},
    "gower": {"k": 3, "method": "kmedoids", "metric": "gower", **MIXED},
    **{
        metric: {"k": 3, "method": "kmedoids", "metric": metric, "columns": NUMBERS}
        for metric in ("manhattan", "chebyshev", "cosine", "canberra", "mahalanobis", "minkowski")
    },
    "ward": {"k": 5, "method": "linkage", "columns": NUMBERS},
    "average": {"k": 5, "method": "linkage", "linkage": "average", "columns": NUMBERS},
}
# These compile few kernels.
QUICK = ("full", "kmeans", "gower")
EACH = [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.system]) for name in MODELS]


def rows(seed, n, gaps, spread=1.0):
    """Three overlapping clusters, with a column of integers and one that is the sum of two others."""
    generator = np.random.default_rng(seed)
    groups = generator.integers(3, size=n)
    mixing = np.random.default_rng(0).normal(size=(3, 4, 4))
    values = 3.0 * groups[:, None] + spread * np.einsum(
        "ni,nij->nj", generator.normal(size=(n, 4)), mixing[groups]
    )
    frame = pd.DataFrame(values, columns=NUMBERS).assign(
        c=lambda f: (10 * f["c"]).round().astype("Int64"),
        d=lambda f: np.exp(f["d"] / 8),
        both=lambda f: f["a"] + f["b"],
        plan=np.array(["free", "paid", "team"])[(groups + (generator.random(n) < 0.3)) % 3],
        member=pd.array(generator.random(n) < 0.2 + 0.3 * groups, "boolean"),
    )
    return frame.mask(generator.random(frame.shape) < gaps)


def fit(frame, **options):
    with allow_warnings(""):
        return dc.fit(frame, **options)


def predicted(model, frame):
    with allow_warnings(""):
        return np.asarray(model.predict(frame))


@cache
def fitted(name):
    return fit(rows(0, 200, 0.03), **MODELS[name])


@pytest.mark.parametrize("name", EACH)
def test_the_labels_are_those_of_predict(name, database):
    frame = pd.concat(
        [rows(0, 200, 0.03), rows(1, 300, 0.3), rows(2, 100, 0.05, spread=40)], ignore_index=True
    )
    frame.loc[200:220, "plan"] = "unseen"
    frame.loc[221] = None
    expected = predicted(fitted(name), frame)
    assert len(set(expected)) > 2
    np.testing.assert_array_equal(database.labels(fitted(name), frame), expected)


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark"])
@pytest.mark.parametrize("name", QUICK)
def test_the_other_dialects_parse_as_one_select(name, dialect):
    [parsed] = sqlglot.parse(fitted(name).to_sql("shop.rows", dialect, ["id"]), read=dialect)
    assert parsed.named_selects == ["id", "label"]


@pytest.mark.system
def test_a_cut_has_its_own_labels(database):
    model, frame = fitted("auto").cut(2), rows(3, 200, 0.2)
    np.testing.assert_array_equal(database.labels(model, frame), predicted(model, frame))


@pytest.mark.system
@pytest.mark.parametrize("options", [{}, {"k": 3, "method": "kmeans", "metric": "cosine"}])
def test_vectors_are_read_by_their_elements(options, database):
    generator = np.random.default_rng(0)
    points = generator.normal(size=(3, 48))[generator.integers(3, size=300)] + generator.normal(
        size=(300, 48)
    )
    vectors = list(points.astype(np.float32))
    model = fit(pd.DataFrame({"vector": vectors}), **options)
    frame = pd.DataFrame({"vector": [*vectors, None, vectors[0][:5]]})
    np.testing.assert_array_equal(database.labels(model, frame), [*predicted(model, frame[:-1]), np.nan])


@pytest.mark.system
@pytest.mark.parametrize("unit", [False, True])
def test_embeddings_are_labelled_with_their_gaps(unit, database):
    generator = np.random.default_rng(0)
    points = generator.normal(size=(5, 128))[generator.integers(5, size=400)] + generator.normal(
        size=(400, 128)
    )
    points /= np.linalg.norm(points, axis=1, keepdims=True) if unit else 1
    model = fit(pd.DataFrame({"vector": list(points)}), metric="cosine" if unit else "euclidean")
    assert model.get_model().spheres
    points[:200][generator.random((200, 128)) < 0.9] = np.nan
    frame = pd.DataFrame({"vector": list(points)})
    np.testing.assert_array_equal(database.labels(model, frame), predicted(model, frame))


@cache
def wide(n_with_gaps):
    generator = np.random.default_rng(0)
    values = generator.normal(size=(400, 34)) + 0.6 * generator.integers(2, size=(400, 1))
    values[:, :n_with_gaps][generator.random((400, n_with_gaps)) < 0.03] = np.nan
    frame = pd.DataFrame(values).add_prefix("c")
    return frame, fit(frame, k=2, method="gmm", covariance_type="full", missing="keep", max_iter=5)


@pytest.mark.system
def test_a_wide_covariance_is_exact_where_the_fit_had_gaps_and_null_elsewhere(database):
    frame, model = wide(3)
    frame = frame.assign(c20=frame["c20"].mask(frame.index < 10))
    with expect_warnings("gets the label NULL"):
        labels = database.labels(model, frame)
    assert np.isnan(labels[:10]).all()
    np.testing.assert_array_equal(labels[10:], predicted(model, frame)[10:])


@pytest.mark.system
def test_many_gaps_under_a_wide_covariance_are_refused_or_approximated(database):
    frame, model = wide(34)
    with pytest.raises(dc.DaskclusterError, match=r"gaps in 34 columns.*approximate=True"):
        model.to_sql("rows")
    with expect_warnings(r"filled with the column's mean.*\d% kept"):
        same = database.labels(model, frame, approximate=True) == predicted(model, frame)
    assert same[frame.notna().all(axis=1)].all()
    assert same.mean() > 0.97


@pytest.mark.system
def test_a_large_linkage_is_refused_or_approximated(database):
    model = fit(rows(0, 1500, 0)[["a", "b"]], k=4, method="linkage", linkage="average")
    with pytest.raises(dc.DaskclusterError, match=r"1,500 of its rows.*sample_size=1000"):
        model.to_sql("rows")
    frame = rows(1, 500, 0)
    with pytest.warns(dc.DaskclusterWarning, match="joins the nearest") as caught:
        agreement = np.mean(database.labels(model, frame, approximate=True) == predicted(model, frame))
    stated = float(str(caught[0].message).split("%")[0].split()[-1]) / 100
    assert agreement == pytest.approx(stated, abs=0.03)
