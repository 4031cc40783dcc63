"""`daskcluster.scoring` is the plain reference, whose answers the kernels must give for every model."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

import daskcluster as dc
from daskcluster import scoring
from daskcluster.kernels.compiling import Kernel
from daskcluster.methods.parameters import METRICS
from tests.support.expectations import expect_warnings

STORED = Path(__file__).parents[1] / "release" / "stored"
MIXED = {"categorical": ["plan"], "transforms": {"amount": "log"}}
KINDS = {
    "auto": {"method": "auto"},
    "auto with noise": {"method": "auto", "noise": True},
    **{name: {"covariance_type": name} for name in ("full", "tied", "diag", "VEI", "EVE", "lowrank")},
    "spherical": {"covariance_type": "spherical", "standardize": True},
    "mixed with noise": {**MIXED, "noise": True},
    "levels alone": {"columns": ["plan", "flag"], "categorical": ["plan", "flag"]},
    "collinear": {"columns": ["x", "y", "sum"]},
    "dropping": {"missing": "drop"},
    "student": {"method": "student", **MIXED},
    "student lowrank": {"method": "student", "covariance_type": "lowrank"},
    "kmeans": {"method": "kmeans", "standardize": True},
    "cosine": {"method": "kmeans", "metric": "cosine"},
    "minibatch": {"method": "minibatch", "transforms": {"amount": ("asinh", 2)}},
    **{name: {"method": "kmedoids", "metric": name, "standardize": True} for name in METRICS},
    "minkowski 3": {"method": "kmedoids", "metric": "minkowski", "metric_params": {"a": 3, "b": 2}},
    "minkowski 0.5": {"method": "kmedoids", "metric": "minkowski", "metric_params": {"p": 0.5}},
    "gower with levels": {"method": "kmedoids", "metric": "gower", **MIXED},
    "ward": {"method": "linkage"},
    "single": {"method": "linkage", "linkage": "single"},
    "gower linkage": {"method": "linkage", "linkage": "average", "metric": "gower", **MIXED},
}


def table(n, seed, gaps=0.0):
    generator = np.random.default_rng(seed)
    group = generator.integers(3, size=n)
    x, y, z = (generator.normal(size=(n, 3)) + 5 * np.eye(3)[group] + 2).T
    levels = np.where(generator.random(n) < 0.8, group, generator.integers(3, size=n))
    frame = pd.DataFrame({"x": x, "y": y, "amount": np.exp(z / 4), "sum": x + 2 * y})
    frame["plan"], frame["flag"] = np.array(["basic", "plus", "pro"])[levels], np.where(x > 4, "on", "off")
    return frame.mask(generator.random(frame.shape) < gaps)


#: More rows than a small batch has, so that an estimator gives them to its kernels.
PROBE = pd.concat([table(1100, 1, gaps=0.1), table(300, 0)], ignore_index=True)
ROWS = PROBE.astype(object).where(PROBE.notna(), None).to_dict("records")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    @cache
    def fit(kind):
        """Return an estimator, and the scorer of its files."""
        settings = {"columns": ["x", "y", "amount"]} | KINDS[kind]
        with expect_warnings("collinear", when=kind == "collinear"):
            model = dc.fit(table(300, 0), 3, **settings)
        model.save(folder := tmp_path_factory.mktemp("model"), report=False)
        return model, scoring.load(folder)

    return fit


@pytest.mark.parametrize("kind", KINDS)
def test_the_kernels_give_the_reference_s_answers(kind, stored):
    model, scorer = stored(kind)
    assert_array_equal(model.predict(PROBE), scorer.predict(ROWS))
    if hasattr(model, "predict_proba"):
        assert_allclose(model.predict_proba(PROBE), scorer.predict_proba(ROWS), rtol=1e-7, atol=1e-12)
        assert_allclose(model.score_samples(PROBE), scorer.score_samples(ROWS), rtol=1e-9, atol=1e-9)
    if hasattr(model, "transform"):
        assert_allclose(model.transform(PROBE)[-400:], model.transform(PROBE[-400:]), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("kind", ["auto", "student", "kmeans", "gower with levels", "single"])
def test_a_small_batch_runs_no_kernel(kind, stored, monkeypatch, tmp_path):
    model, scorer = stored(kind)
    model.save(tmp_path, report=False)
    monkeypatch.setattr(Kernel, "__call__", lambda *_: pytest.fail("a kernel was run"))
    for batch in (ROWS[:1], ROWS[:200]):
        assert_array_equal(dc.load(tmp_path).predict(batch), scorer.predict(batch))
    if hasattr(model, "predict_proba"):
        assert_array_equal(dc.load(tmp_path).predict_proba(ROWS[0]), scorer.predict_proba(ROWS[0]))


@given(st.lists(st.floats(-20, 20) | st.none(), min_size=3, max_size=3).filter(lambda row: any(row)))
def test_a_density_is_scipy_s_over_the_values_that_a_row_has(stored, row):
    model, scorer = stored("full")
    values = np.array(row, float)
    seen = ~np.isnan(values)
    joint = [
        np.log(weight)
        + stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(values[seen])
        for weight, mean, covariance in zip(model.weights_, model.means_, model.covariances_, strict=True)
    ]
    assert scorer.score_samples([row])[0] == pytest.approx(logsumexp(joint), rel=1e-9)


def test_every_form_of_a_request_gives_one_answer(stored):
    scorer, rows = stored("student")[1], ROWS[:50]
    expected = scorer.predict_proba(rows)
    lists = [[row[name] for name in scorer.columns] for row in rows]
    sparse = [{name: cell for name, cell in reversed(row.items()) if cell is not None} for row in rows]
    columns = {name: PROBE[name][:50].to_numpy(object, na_value=None) for name in PROBE}
    for form in (lists, np.array(lists, object), sparse, columns):
        assert_array_equal(scorer.predict_proba(form), expected)
    assert_allclose(scorer.predict_proba(sparse[7]), expected[7:8])
    assert scorer.predict([]).shape == (0,)


def test_a_level_is_matched_in_other_spellings_and_an_unknown_one_is_a_gap(stored):
    scorer = stored("student")[1]
    answers = scorer.predict_proba([{"x": 4, "plan": plan} for plan in ("pro", " PRO", "gold", "", None)])
    assert_array_equal(answers, answers[[0, 0, 4, 4, 4]])
    assert not np.allclose(answers[0], answers[4])


def test_vectors_are_taken_whole_and_checked(tmp_path):
    vectors = table(60, 0)[["x", "y"]].to_numpy()
    model = dc.fit({"embedding": list(vectors)}, 3, method="kmeans")
    model.save(tmp_path, report=False)
    scorer = scoring.load(tmp_path)
    assert_array_equal(scorer.predict([{"embedding": list(vector)} for vector in vectors]), model.labels_)
    assert scorer.predict({"embedding": vectors[0]}).tolist() == [model.labels_[0]]
    with pytest.raises(dc.DaskclusterError, match="vector of 2 values"):
        scorer.predict({"embedding": [1, 2, 3]})


@pytest.mark.parametrize(
    ("kind", "rows", "message"),
    [
        ("full", [{"X": 1, "y": 2}], "the key 'X', and the model's column is 'x'"),
        ("full", [{"other": 1}], "lacks the model's columns x, y, amount"),
        ("dropping", [{"x": 1, "y": 2}], "lacks the model's columns amount"),
        ("full", [{"x": "tall"}], "Column 'x' of the input must hold numbers"),
        ("full", [{"x": np.inf}], "Column 'x' of the input holds an infinite value"),
        ("full", [[1, 2]], r"shape \(1, 2\), and the model takes rows of 3 columns"),
        ("full", {"x": [1, 2], "y": [1], "amount": [1, 2]}, "different lengths"),
        ("full", PROBE, "takes dicts and arrays, not a DataFrame"),
        ("student", [{"amount": -1}], "holds -1, which has no logarithm"),
        ("kmeans", [{"x": 1}], "A kmeans model has no probabilities"),
    ],
)
def test_a_bad_request_names_its_cause(kind, rows, message, stored):
    with pytest.raises(dc.DaskclusterError, match=message):
        stored(kind)[1].predict_proba(rows)


@pytest.mark.parametrize(("path", "message"), [("absent", "no such path"), ("s3://a/b", "only local files")])
def test_a_path_without_a_model_is_refused(path, message):
    with pytest.raises(dc.DaskclusterError, match=message):
        scoring.load(path)


def test_every_stored_format_is_scored_as_its_release_did():
    for method, labels in json.loads((STORED / "v1" / "labels.json").read_text()).items():
        assert scoring.load(STORED / "v1" / method).predict([[20, 0], [0, 20], [40, 40]]).tolist() == labels
    probe = pd.read_parquet(STORED / "v2" / "probe.parquet")
    rows = probe.astype(object).where(probe.notna(), None).to_dict("records")
    for kind, expected in json.loads((STORED / "v2" / "expected.json").read_text()).items():
        scorer = scoring.load(STORED / "v2" / "models" / kind)
        assert scorer.predict(rows).tolist() == expected["labels"]
        if "log_densities" in expected:
            assert_allclose(scorer.score_samples(rows), np.array(expected["log_densities"], float), rtol=1e-9)


def test_a_job_s_output_is_scored_with_nothing_but_numpy():
    program = (
        "import sys; before = set(sys.modules); from daskcluster.scoring import load;"
        "scorer = load(sys.argv[1]); scorer.predict_proba({scorer.columns[0]: 1});"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, STORED / "v2" / "job-auto"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert {name for name in done.stdout.split() if not name.startswith("_")} == {"daskcluster", "numpy"}
