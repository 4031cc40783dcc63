"""What every method promises."""

import pickle
from functools import cache

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import daskcluster as dc
from daskcluster.methods.registry import METHODS

pytestmark = pytest.mark.parametrize("method", METHODS)

GROUPS = np.random.default_rng(0).integers(0, 3, 360)
ROWS = np.array([[0, 0], [20, 5], [40, -20]])[GROUPS] + np.random.default_rng(1).normal(size=(360, 2))
FRAME = pd.DataFrame(ROWS, columns=["a", "b"])


def centres(model):
    return np.array(sorted(map(list, model.means_ if hasattr(model, "means_") else model.cluster_centers_)))


def assert_same(model, other):
    assert_allclose(centres(model), centres(other), rtol=1e-9, atol=1e-9)


def assert_centres_of_groups(model, method, weights=None):
    """The groups lie far apart, so each centre is a group's weighted mean, or its medoid by brute force.

    Student's t weighs each row down by its distance.
    """
    expected = []
    for group in range(3):
        rows, own = ROWS[group == GROUPS], (np.ones(360) if weights is None else weights)[group == GROUPS]
        if method == "student":
            k = model.predict(rows[:1]).item()
            distances = cdist(rows, model.means_[[k]], "mahalanobis", VI=model.precisions_[k])[:, 0]
            own = own / (model.degrees_of_freedom_[k] + distances**2)
        medoid = rows[(cdist(rows, rows) @ own).argmin()]
        expected.append(medoid if method == "kmedoids" else np.average(rows, 0, own))
    # Mini-batches draw rows at random, and so only estimate the means. Student's t converges to its own.
    assert_allclose(
        centres(model), expected, rtol=0, atol={"minibatch": 0.05, "student": 1e-4}.get(method, 1e-9)
    )


@cache
def plain_fit(method):
    return dc.fit(ROWS, 3, method=method)


def assert_finds_groups(labels, groups):
    assert len(set(zip(labels, groups, strict=True))) == len(set(labels)) == 3


def test_separate_groups_give_their_own_centres_and_labels(method):
    assert_centres_of_groups(plain_fit(method), method)
    assert_finds_groups(plain_fit(method).predict(ROWS), GROUPS)


def test_a_dask_array_with_unknown_chunk_sizes(method):
    array = da.from_array(ROWS, (50, 2))
    masked, kept = array[array[:, 1] < 5], ROWS[ROWS[:, 1] < 5]
    model = dc.fit(masked, 3, method=method)
    assert_same(model, dc.fit(kept, 3, method=method))
    assert_array_equal(model.predict(masked).compute(), model.predict(kept))


@pytest.mark.parametrize("chunks", [((0, 5, 5), 2), ((5, 0, 5, 0), 2), (5, 1)], ids=str)
def test_empty_chunks_and_chunks_of_columns(method, chunks):
    rows = np.r_[ROWS[GROUPS == 0][:5], ROWS[GROUPS == 1][:5]]
    array = da.from_array(rows, chunks)
    model = dc.fit(array, 2, method=method)
    assert_same(model, dc.fit(da.from_array(rows, (5, 2)), 2, method=method))
    assert_array_equal(model.predict(array).compute(), model.predict(rows))


@pytest.mark.system
def test_chunk_sizes_and_worker_counts_do_not_change_the_model(method):
    rows = np.random.default_rng(0).normal(np.resize(ROWS, (100_000, 2)), 6)
    settings = {"method": method} | ({"sample_size": 500} if method in ("kmedoids", "linkage") else {})
    with dask.config.set(num_workers=1):
        reference = dc.fit(rows, 3, **settings)
    for chunk, n_workers in [(7001, 2), (40_000, 3)]:
        with dask.config.set(num_workers=n_workers):
            assert_same(dc.fit(da.from_array(rows, (chunk, 2)), 3, **settings), reference)


@pytest.mark.parametrize(
    "convert", [pd.DataFrame.copy, pa.table, lambda f: dd.from_pandas(f, 5)], ids=["pandas", "arrow", "dask"]
)
def test_tables_fit_as_their_numbers_do(method, convert):
    table = convert(FRAME.assign(name="text"))
    model, reference = dc.fit(table, 3, method=method), plain_fit(method)
    assert_same(model, reference)
    labels = model.predict(table)
    assert isinstance(labels, da.Array if isinstance(table, dd.DataFrame) else np.ndarray)
    assert_array_equal(labels, reference.predict(ROWS))


def test_weight_three_is_three_copies(method):
    copies = np.where(np.arange(360) % 5 == 0, 3, 1)
    repeated = dc.fit(ROWS.repeat(copies, axis=0), 3, method=method)
    assert_centres_of_groups(repeated, method, copies)
    assert_same(dc.fit(ROWS, 3, method=method, weights=copies), repeated)
    assert_same(dc.fit(FRAME.assign(w=copies), 3, method=method, weights="w"), repeated)


def test_weights_of_any_size_give_the_same_centres(method):
    for weight in (1e-6, 1e6):
        assert_same(dc.fit(ROWS, 3, method=method, weights=np.full(360, weight)), plain_fit(method))


def test_weight_zero_is_absence(method):
    model = dc.fit(np.r_[[[1e9, 1e9]], ROWS], 3, method=method, weights=np.r_[0, np.ones(360)])
    assert_same(model, plain_fit(method))


def test_twelve_partitions_are_labelled_in_input_order(method, tmp_path):
    dd.from_pandas(FRAME, npartitions=12).to_parquet(tmp_path)
    labels = dc.fit(tmp_path, 3, method=method).predict(tmp_path)
    assert isinstance(labels, da.Array)
    assert_finds_groups(labels.compute(), GROUPS)


def test_a_row_with_a_missing_value_is_dropped_and_keeps_its_place(method):
    frame = FRAME.assign(b=FRAME["b"].mask(FRAME.index % 10 == 0))
    with pytest.warns(dc.DaskclusterWarning, match=r"Dropped 36 of 360 rows.*b: 36"):
        model = dc.fit(frame, 3, method=method, missing="drop")
    assert_same(model, dc.fit(frame.dropna(), 3, method=method))
    assert_array_equal(model.predict(frame), np.where(frame["b"].isna(), -1, model.predict(FRAME)))


def test_by_default_a_row_is_kept_wherever_the_method_can_measure_it(method, recwarn):
    frame = FRAME.assign(b=FRAME["b"].mask(FRAME.index % 10 == 0))
    model, drops = dc.fit(frame, 3, method=method), method in ("kmedoids", "linkage")
    assert any("Dropped 36" in str(warning.message) for warning in recwarn) == drops
    assert_array_equal(model.predict(frame) == -1, frame["b"].isna() & drops)
    assert_finds_groups(model.predict(FRAME), GROUPS)


def test_prediction_matches_columns_by_name(method):
    model = dc.fit(FRAME, 3, method=method)
    assert_array_equal(model.predict(FRAME.assign(c=1.0)[["c", "b", "a"]]), model.predict(ROWS))
    with pytest.raises(dc.DaskclusterError, match="'b'"):
        model.predict(FRAME[["a"]])
    with pytest.raises(dc.DaskclusterError, match="expecting 2 features"):
        model.predict(ROWS[:, :1])


def test_standardized_centres_are_in_the_inputs_units(method):
    plain, stretched = (dc.fit(ROWS * unit, 3, method=method, standardize=True) for unit in (1, [1e-3, 1e4]))
    assert_allclose(centres(stretched) / [1e-3, 1e4], centres(plain), atol=1e-8)
    assert_finds_groups(stretched.predict(ROWS * [1e-3, 1e4]), GROUPS)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_saved_or_pickled_model_predicts_identically(method, standardize, tmp_path):
    model = dc.fit(FRAME, 3, method=method, standardize=standardize)
    model.save(tmp_path / "model", report=False)
    elsewhere = np.random.default_rng(2).uniform(-30, 50, (2000, 2))
    for copy in (dc.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert type(copy) is type(model)
        assert copy.get_params() == model.get_params()
        assert_array_equal(centres(copy), centres(model))
        assert_array_equal(copy.predict(elsewhere), model.predict(elsewhere))


def test_a_clone_is_unfitted_and_refits_to_the_same_model(method):
    model = plain_fit(method)
    with pytest.raises(NotFittedError):
        clone(model).predict(ROWS)
    assert_same(clone(model).fit(ROWS), model)


@pytest.mark.parametrize(
    ("frame", "arguments", "cause"),
    [
        (FRAME[:2], {}, "fewer rows than clusters"),
        (FRAME[:0], {}, "no rows"),
        (FRAME.map("no. {}".format), {}, "no numeric column"),
        (FRAME.assign(b=np.inf), {}, r"'b' of .*bad\.parquet.*infinite"),
        (FRAME.assign(b=np.nan), {}, r"missing value \(b: 360\)"),
        (FRAME.assign(b=np.nan), {"missing": "raise"}, r"'b' of .*bad\.parquet.*missing"),
        (FRAME.assign(b=ROWS[:, 1] * 1e200), {}, "'b'.*too large"),
        (FRAME.assign(mass=-2.0), {"weights": "mass"}, r"negative weight, -2.*'mass'.*bad\.parquet"),
        (FRAME.assign(mass=0.0), {"weights": "mass"}, "all weights are zero"),
    ],
    ids=["few", "empty", "text", "infinite", "null", "raise", "huge", "negative weight", "zero weights"],
)
def test_an_error_names_the_cause(method, frame, arguments, cause, tmp_path):
    frame.to_parquet(tmp_path / "bad.parquet")
    if frame["b"].isna().any():
        # An empty column that nobody named would be left out.
        arguments = {"columns": ["a", "b"], "missing": "drop"} | arguments
    cause = "no column to cluster" if method == "auto" and cause == "no numeric column" else cause
    with pytest.raises(dc.DaskclusterError, match=cause):
        dc.fit(tmp_path, 3, method=method, **arguments)


@pytest.mark.parametrize("choice", [{"columns": [0, 1]}, {"exclude": [2]}, {"weights": "x2"}])
def test_a_model_of_an_arrays_first_columns_predicts_that_array(method, choice, tmp_path):
    wider = np.column_stack([ROWS, np.ones(len(ROWS))])
    dc.fit(wider, 3, method=method, **choice).save(tmp_path, report=False)
    model = dc.load(tmp_path)
    assert_array_equal(model.predict(wider), model.predict(ROWS))
