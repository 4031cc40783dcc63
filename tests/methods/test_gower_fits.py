"""K-medoids and linkage on numbers, levels and gaps."""

import itertools
import json
import shutil

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score, silhouette_score

import daskcluster as dc
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.medoids import Medoids, Swaps
from daskcluster.jobs.config import JobConfig
from daskcluster.jobs.stages import run_job
from daskcluster.kernels.distances import Gower
from daskcluster.methods.kmedoids.pam import _build, eligible
from daskcluster.methods.kmedoids.refinement import refine
from daskcluster.methods.linkage.cuts import Assignment
from daskcluster.methods.linkage.tree import build_tree
from daskcluster.methods.loop import run_on
from daskcluster.store.checkpoints import Checkpoint
from tests.support.expectations import expect_warnings
from tests.support.references import naive_gower
from tests.support.tables import ANIMALS

NUMBERS, LEVELS = ["x", "y", "z"], ["colour", "size", "shop"]
GOWER = {"metric": "gower", "missing": "keep", "categorical": "auto"}
METHODS = {
    "kmedoids": GOWER | {"method": "kmedoids"},
    "linkage": GOWER | {"method": "linkage", "linkage": "average"},
}
both_methods = pytest.mark.parametrize("options", METHODS.values(), ids=METHODS)
SEEDS = st.integers(0, 2**32 - 1)


def customers(n=300, seed=0, gaps=True):
    """Row i is in group i % 3. With `gaps`, each row lacks one value."""
    generator, groups = np.random.default_rng(seed), np.arange(n) % 3
    numbers = generator.normal(np.array([[0, 8, 0], [8, 0, 0], [8, 8, 8]])[groups]) * [1, 1000, 0.01]
    table = pd.DataFrame(numbers, columns=NUMBERS)
    for place, name in enumerate(LEVELS):
        codes = np.where(generator.random(n) < 0.93, groups, generator.integers(0, 3, n))
        table.insert(2 * place, name, np.array(["p", "q", "r"])[(codes + place) % 3])
    return table.mask(generator.integers(0, 6, (n, 1)) == np.arange(6)) if gaps else table


def distances(rows, others, fitted):
    numeric, coded = ([name for name in names if name in fitted] for names in (NUMBERS, LEVELS))
    both = pd.concat([rows, others])
    codes = [both[name].astype("category").cat.codes.replace(-1, np.nan) for name in coded]
    values = np.column_stack([both[numeric].to_numpy(float), *codes])
    ranges = (fitted[numeric].max() - fitted[numeric].min()).to_numpy(float)
    return naive_gower(values[: len(rows)], values[len(rows) :], ranges)


def test_medoids_and_tree_are_rs():
    """`pam(d, 2)` and `hclust(d, "average")` of daisy's distances."""
    table = ANIMALS.drop(index=5)
    named = {"columns": list(table.select_dtypes("number"))}
    with expect_warnings("constant column"):
        assert dc.fit(table, 2, **named, **METHODS["kmedoids"]).inertia_ == pytest.approx(0.627083333333)
        heights = [0.09375, 0.125, 0.244791666667, 0.402083333333, 0.632291666667]
        assert_allclose(dc.fit(table, 2, **named, **METHODS["linkage"]).distances_, heights)


@settings(max_examples=10)
@given(SEEDS)
def test_small_tables_reach_the_weighted_optimum(seed):
    generator = np.random.default_rng(seed)
    table = customers(12, seed).mask((generator.random((12, 6)) < 0.3) & (np.arange(12) > 5)[:, None])
    table = table.dropna(how="all")
    weights, matrix = generator.integers(1, 5, len(table)), distances(table, table, table)
    codes = [table[name].map({"p": 0, "q": 1, "r": 2}) for name in LEVELS]
    sample = Sample(np.column_stack([table[NUMBERS], *codes]), weights * 1.0, np.arange(len(table)))
    metric = Gower.of((table[NUMBERS].max() - table[NUMBERS].min()).to_numpy(), (3, 3, 3))
    candidates = (sample := sample.collapse()).row_numbers[eligible(sample, metric, 3)]
    best = min(weights @ matrix[:, rows].min(axis=1) for rows in itertools.combinations(candidates, 3))
    model = dc.fit(table, 3, weights=weights, **METHODS["kmedoids"] | {"categorical": LEVELS})
    assert model.inertia_ == pytest.approx(best)


@pytest.mark.parametrize("columns", [NUMBERS + LEVELS, NUMBERS, LEVELS])
def test_medoids_are_rows_of_the_input_and_measure_new_ones(columns):
    table, new = customers(900)[columns], customers(50, 1)[columns]
    table.iloc[0] = None
    with pytest.warns(dc.DaskclusterWarning, match="Dropped 1 of"):
        model = dc.fit(table, 3, sample_size=40, **METHODS["kmedoids"])
    medoids = table.iloc[model.medoid_indices_]
    pd.testing.assert_frame_equal(model.medoids_.astype(table.dtypes), medoids.set_axis(model.medoids_.index))
    assert_array_equal(model.cluster_centers_, medoids.select_dtypes("number"))
    assert model.inertia_ == pytest.approx(distances(table[1:], medoids, table).min(axis=1).sum())
    assert model.labels_[0] == -1
    assert (np.diff(model.history_["inertia"]) <= 1e-9).all()
    expected = distances(new, medoids, table)
    assert_allclose(model.transform(new[columns[::-1]]), expected)
    assert_array_equal(model.predict(new), expected.argmin(axis=1))
    assert model.score(new) == pytest.approx(-expected.min(axis=1).sum())


@pytest.mark.parametrize("sample_size", [150, 600])
@pytest.mark.parametrize("lacking", [[], ["x"], ["x", "size", "shop"]])
def test_medoids_lack_only_what_their_whole_cluster_lacks(lacking, sample_size):
    table, groups = customers(600, gaps=False), np.arange(600) % 3
    table = table.mask(np.random.default_rng(1).random(table.shape) < 0.02)
    table.loc[:14, ["x", "y", "z", "size"]] = None
    table.loc[groups == 2, lacking] = None
    table = table.dropna(how="all")
    model = dc.fit(table, 3, sample_size=sample_size, **METHODS["kmedoids"])
    medoids = table.iloc[model.medoid_indices_]
    gaps = {groups[index]: set(table.columns[row.isna()]) for index, row in medoids.iterrows()}
    assert gaps == {0: set(), 1: set(), 2: set(lacking)}


@pytest.mark.parametrize("sample_size", [150, 450])
@pytest.mark.parametrize(
    "options",
    [
        {"method": "kmedoids"},
        *({"method": "linkage", "linkage": name} for name in ("single", "complete", "average")),
    ],
    ids=["kmedoids", "single", "complete", "average"],
)
def test_by_default_rows_with_gaps_neither_join_clusters_nor_draw_in_other_rows(options, sample_size):
    generator, groups = np.random.default_rng(0), np.arange(450) % 3
    rows, gaps = generator.normal(9 * np.eye(3)[groups]), generator.random((450, 3)) < 0.25
    rows[gaps & ~gaps.all(axis=1, keepdims=True)] = np.nan
    model = dc.fit(rows, range(1, 6), metric="gower", sample_size=sample_size, **options)
    # Two values tell a row's group, and one may not.
    telling = np.isnan(rows).sum(axis=1) < 2
    assert adjusted_rand_score(groups[telling], model.labels_[telling]) == 1
    assert model.labels_.min() == 0
    assert_array_equal(clone(model).fit(rows).labels_, model.labels_)


def test_the_fullest_rows_make_up_for_too_few_candidates():
    rows = np.array([[0, 0, 0], [1, 1, np.nan], [2, np.nan, np.nan], [3, np.nan, 3]])
    sample = Sample(rows, np.array([9.0, 1, 1, 1]), np.arange(4))
    assert_array_equal(eligible(sample, Gower.of(np.full(3, 3.0), ()), 2), [True, True, False, True])


def test_the_greedy_start_is_pams_build():
    table, generator = customers(600), np.random.default_rng(0)
    matrix, weights, medoids = distances(table, table, table), generator.random(600), []
    for _ in range(5):
        medoids.append((np.minimum(matrix, matrix[medoids].min(axis=0, initial=np.inf)) @ weights).argmin())
    assert_array_equal(_build(matrix, weights, 5), medoids)


def test_refinement_finds_the_row_of_modes():
    rows = np.random.default_rng(0).choice(5, (3000, 8), p=[0.3, 0.1, 0.1, 0.1, 0.4]).astype(float)
    rows[-1] = 4
    start = Swaps.none(Medoids(np.ones((1, 8)), Gower.of(np.empty(0), (5,) * 8)))
    result = run_on(Sample(rows, np.ones(3000), np.arange(3000)), refine(start, 3))
    assert_array_equal(result.proposal.medoids.centres, rows[-1:])


@given(SEEDS, st.sampled_from([0, 0.3]))
def test_other_rows_follow_their_nearest_leaf_despite_gaps(seed, gap_share):
    generator = np.random.default_rng(seed)
    rows = np.column_stack(
        [generator.normal(generator.choice([0, 9], (900, 2))), generator.integers(0, 2, 900)]
    )
    rows[:, 1:][generator.random((900, 2)) < np.where(np.arange(900) < 600, gap_share, 0.3)[:, None]] = np.nan
    ranges = np.array([12.0, 40.0])
    metric, sample = Gower.of(ranges, (2,)), Sample(rows[:600], np.ones(600), np.arange(600))
    assignment = Assignment.of(sample, build_tree(sample, "complete", metric), [8], metric, False)
    own = assignment.label(sample.values)
    assert_array_equal(
        assignment.label(rows[600:]), own[naive_gower(rows[600:], rows[:600], ranges).argmin(1)]
    )


def test_a_leaf_keeps_its_cluster_whichever_nan_marks_its_gap():
    rows = np.array([[0, 0], [0, np.nan], [0, 9], [1, 9]])
    tree = np.array([[1, 2, 0, 2], [3, 4, 0.3, 3], [0, 5, 0.5, 4]])
    assignment = Assignment.of(
        Sample(rows, np.ones(4), np.arange(4)), tree, [2], Gower.of(np.r_[1, 9.0], ()), False
    )
    assert_array_equal(assignment.label(np.where(np.isnan(rows), -np.nan, rows)), [0, 1, 1, 1])


@both_methods
@pytest.mark.parametrize("columns", [NUMBERS + LEVELS, NUMBERS, LEVELS])
def test_a_default_sweep_finds_the_groups(options, columns):
    table = customers(gaps=len(columns) > 3)[columns]
    model = dc.fit(table, range(1, 7), **options)
    assert len(model.cluster_ids_) == 3
    assert adjusted_rand_score(np.arange(300) % 3, model.labels_) > 0.85
    expected = silhouette_score(distances(table, table, table), model.labels_, metric="precomputed")
    assert model.sweep_["silhouette"][2] == pytest.approx(expected)


@both_methods
def test_independent_columns_are_one_cluster(options):
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"x": generator.normal(size=600), "y": generator.integers(0, 2, 600)})
    table["colour"] = generator.choice(["p", "q", "r"], 600)
    assert len(dc.fit(table, range(1, 7), **options).cluster_ids_) == 1


@both_methods
def test_scores_use_ranges_and_count_levels(options):
    table = customers(gaps=False)
    model = dc.fit(table, 3, **options)
    scores, groups, numbers = model.sweep_.iloc[0], table.groupby(model.labels_), table[NUMBERS]
    expected = calinski_harabasz_score(numbers / (numbers.max() - numbers.min()), model.labels_)
    assert scores["calinski_harabasz"] == pytest.approx(expected)
    residuals = numbers - groups[NUMBERS].transform("mean")
    likelihood = stats.norm.logpdf(residuals, 0, residuals.std(ddof=0)).sum()
    likelihood -= 300 * stats.entropy(groups.size())
    likelihood -= sum(
        len(rows) * stats.entropy(rows[name].value_counts()) for _, rows in groups for name in LEVELS
    )
    assert scores["bic"] == pytest.approx(-2 * likelihood + (2 + 9 + 3 + 18) * np.log(300), abs=0.01)


@both_methods
def test_chunks_and_standardizing_change_nothing(options):
    table = customers(900)
    whole = dc.fit(table, 4, sample_size=60, **options)
    parted = dc.fit(dd.from_pandas(table, npartitions=7), 4, sample_size=60, standardize=True, **options)
    assert_array_equal(parted.labels_.compute(), whole.labels_)
    assert parted.inertia_ == pytest.approx(whole.inertia_)


@both_methods
def test_components_are_finite_and_share_out_the_levels(options):
    table, weights = customers(), np.arange(300) % 4 + 1
    table.loc[::3, ["x", "shop"]] = None
    model = dc.fit(table, 3, weights=weights, **options)
    components, copies = model.get_model().tables["components"], table.iloc[np.arange(300).repeat(weights)]
    for cluster, rows in copies.groupby(model.labels_.repeat(weights)):
        present = {name: rows[name] if rows[name].count() else copies[name] for name in table}
        shares = [(present[name].dropna() == level).mean() for name in LEVELS for level in "pqr"]
        assert_allclose(components["shares"][cluster], shares)
        means, centre = [present[name].mean() for name in NUMBERS], model.cluster_centers_[cluster]
        assert_allclose(components["centre"][cluster], np.where(np.isnan(centre), means, centre))
        assert_allclose(components["variance"][cluster], rows[NUMBERS].var(ddof=0).fillna(0))
        assert components["size"][cluster] == len(rows)


@both_methods
@pytest.mark.parametrize("columns", [NUMBERS + LEVELS, LEVELS])
def test_gaps_survive_saving(options, columns, tmp_path):
    table, new = customers()[columns], customers(60, 1)[columns]
    table.iloc[::3, 0] = table.iloc[1::3, -1] = None
    model = dc.fit(table.dropna(how="all"), 3, **options)
    for name in ("first", "second"):
        model.save(tmp_path / name, report=False)
        fitted = json.loads((tmp_path / name / "model.json").read_text(), parse_constant=pytest.fail)[
            "fitted"
        ]
        assert "null" in json.dumps([fitted.get(key, 0) for key in ("medoid_codes", "sample_rows")])
        expected, model = model, dc.load(tmp_path / name)
        assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
        assert_array_equal(model.predict(new), expected.predict(new))


@both_methods
def test_a_job_resumes_from_its_checkpoint_and_labels_the_rows(options, tmp_path, monkeypatch):
    (table := customers(900)).to_parquet(tmp_path / "rows.parquet")
    parameters = {name: options[name] for name in options.keys() - {"method", "missing"}} | {
        "sample_size": 60
    }
    config = {
        "data": tmp_path / "rows.parquet",
        "k": 3,
        "method": options["method"],
        "parameters": parameters,
    }
    config = JobConfig(**config, missing="keep", labels=True, report=False, output=tmp_path / "out")
    monkeypatch.setattr(Checkpoint, "discard", lambda self: None)
    run_job(config)
    (tmp_path / "out/latest.json").unlink()
    shutil.rmtree(tmp_path / "out/runs")
    monkeypatch.setattr(Checkpoint, "_store", lambda *_: pytest.fail("A step was repeated."))
    run_job(config)
    [labels] = (tmp_path / "out/runs").glob("*/labels")
    assert_array_equal(pd.read_parquet(labels)["label"], dc.fit(table, 3, sample_size=60, **options).labels_)


def test_an_unseen_level_is_a_gap():
    model, new = dc.fit(customers(), 3, **METHODS["kmedoids"]), customers(9, 1)
    assert_array_equal(model.transform(new.assign(shop="s")), model.transform(new.assign(shop=None)))


@both_methods
def test_a_refit_scores_the_previous_model_under_other_codes_and_columns(options):
    old, new = customers(), customers(seed=1)
    new.loc[:5, "colour"] = "a"
    new["shop"] = new["shop"].replace("r", "s")
    previous = dc.fit(old, 3, **options)
    model = dc.fit(new[new.columns[::-1]], 3, previous=previous, **options)
    if options["method"] == "kmedoids":
        expected = distances(new, old.iloc[previous.medoid_indices_], new).min(axis=1).sum()
    else:
        scaled = new[NUMBERS] / (new[NUMBERS].max() - new[NUMBERS].min())
        expected = ((scaled - scaled.groupby(previous.predict(new)).transform("mean")) ** 2).sum().sum()
    assert model.get_model().provenance.refit["previous_score"] == pytest.approx(expected / 300)


@both_methods
def test_a_refit_may_change_to_and_from_gowers_distance(options):
    gappy, whole = customers()[NUMBERS], customers(gaps=False)[NUMBERS]
    plain = options | {"metric": "manhattan", "missing": "drop", "categorical": None, "standardize": True}
    for (before, first), (after, second) in itertools.permutations([(gappy, options), (whole, plain)]):
        model = dc.fit(after, 3, previous=dc.fit(before, 3, **first), **second)
        assert model.get_model().provenance.refit["previous_score"] > 0


@both_methods
@pytest.mark.parametrize("metric", ["gower", "manhattan", "cosine", "mahalanobis"])
def test_transforms_come_before_any_distance(options, metric):
    logs = customers(gaps=False)[["x", "z"]] * [1, 100]
    options = options | {"metric": metric, "missing": "drop", "categorical": None}
    model, expected = dc.fit(np.exp(logs), 3, transforms={"*": "log"}, **options), dc.fit(logs, 3, **options)
    assert_array_equal(model.predict(np.exp(logs)), expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    if options["method"] == "kmedoids":
        assert_allclose(model.medoids_, np.exp(logs).iloc[model.medoid_indices_])


@both_methods
def test_nearly_empty_representatives_are_reported(options):
    table = customers(gaps=False)
    table["colour"] = np.tile(["p", "q", "r"], 100)
    table.loc[::3, ["x", "y", "z", "size", "shop"]] = None
    with pytest.warns(dc.DaskclusterWarning, match="Most columns are missing in"):
        dc.fit(table, 3, sample_size=100, **options)


@both_methods
@pytest.mark.parametrize("change", [{"missing": "drop"}, {"categorical": None}])
def test_other_distances_refuse_levels_and_gaps(options, change):
    with pytest.raises(dc.DaskclusterError, match='metric="gower"'):
        dc.fit("no such file", 2, **options | change | {"metric": "manhattan"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (METHODS["linkage"] | {"linkage": "ward"}, "Ward linkage cannot use metric='gower'"),
        (METHODS["linkage"] | {"criterion": "knee"}, "'knee' needs numeric columns"),
        (METHODS["kmedoids"] | {"criterion": "davies_bouldin"}, "'davies_bouldin' needs numeric columns"),
        (
            {"method": "kmedoids", "metric": "precomputed", "transforms": "auto"},
            "no columns for `transforms`",
        ),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(dc.DaskclusterError, match=message):
        dc.fit(customers(gaps=False)[LEVELS], [2, 3, 4], **options)
