"""Updates of mixtures, beside one fit to all rows."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from tests.support.expectations import allow_warnings

system = pytest.mark.system

CENTRES = np.array([[0.0, 0, 0], [9, 0, 0], [0, 9, 0]])
FAR = np.array([[0.0, 0, 16]])
SHEAR = np.array([[1, 0.5, 0], [0, 1, 0.4], [0, 0, 0.8]])


def rows(n, seed, centres=CENTRES):
    """Return `n` rows around each of the centres, one centre after another."""
    offsets = np.random.default_rng(seed).normal(size=(n * len(centres), 3)) @ SHEAR
    return np.repeat(centres, n, axis=0) + offsets


def feed(model, batches, **options):
    """Return the clusters that were new, and those that vanished, as the model took in the batches."""
    changes = {"new": [], "vanished": []}
    for batch in batches:
        drift = model.partial_fit(batch, **options).drift_
        for status, ids in changes.items():
            ids += drift["cluster"][drift["status"] == status].tolist()
    return changes["new"], changes["vanished"]


def swept(data):
    return dc.fit(data, range(1, 5), method="gmm")


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 59), min_size=1, max_size=3, unique=True), st.sampled_from([1.0, 0.7]))
@allow_warnings("no more rows", "Degenerate")
def test_one_component_has_the_weighted_moments_of_all_rows(cuts, forget):
    generator = np.random.default_rng(0)
    values, weights = generator.lognormal(size=(60, 3)), generator.uniform(1, 3, 60)
    model, faded = dc.GaussianMixture(1, forget=forget, reg_covar=1e-3), np.zeros(60)
    for batch in np.split(np.arange(60), sorted(cuts)):
        model.partial_fit(values[batch], sample_weight=weights[batch])
        faded *= forget
        faded[batch] = weights[batch]
    expected = np.cov(values.T, aweights=faded, bias=True) + 1e-3 * np.eye(3)
    np.testing.assert_allclose(model.means_[0], np.average(values, 0, faded), rtol=1e-8)
    np.testing.assert_allclose(model.covariances_[0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("gmm", {}),
        pytest.param("gmm", {"covariance_type": "lowrank", "rank": 2}, marks=system),
        pytest.param("student", {}, marks=system),
        *(
            pytest.param("gmm", {"covariance_type": code}, marks=system)
            for code in ("EII", "VEI", "EEE", "VVE", "VEV")
        ),
        pytest.param("gmm", {"covariance_type": "spherical", "standardize": True}, marks=system),
        pytest.param("gmm", {"prior": True}, marks=system),
        pytest.param("gmm", {"noise": True}, marks=system),
        pytest.param("gmm", {"transforms": {"x0": ("asinh", 30)}}, marks=system),
    ],
    ids=str,
)
def test_a_stream_that_is_sorted_by_cluster_ends_at_the_fit_of_all_rows(method, options):
    data = rows(500, 0)
    first, *later = np.split(data, [400, 900, 1300])
    model = dc.fit(first, 3, method=method, **options)
    new, vanished = feed(model, later)
    assert len(new) == len(vanished) >= 2
    assert adjusted_rand_score(np.arange(1500) // 500, model.predict(data)) > 0.97
    assert model.score(data) > dc.fit(data, 3, method=method, **options).score(data) - 0.02
    assert model.sweep_["log_likelihood"][0] / 1500 == pytest.approx(model.score(data), abs=0.05)


@pytest.mark.parametrize("method", ["gmm", pytest.param("auto", marks=system)])
@allow_warnings("lower edge of the sweep")
def test_gaps_levels_and_new_levels_end_at_the_fit_of_all_rows(method):
    generator, table = np.random.default_rng(1), pd.DataFrame(rows(400, 1), columns=list("abc"))
    table = table.mask(generator.random(table.shape) < 0.05)
    table["kind"] = np.where(generator.random(1200) < 0.9, np.repeat(list("pqr"), 400), "s")
    table.loc[:399, "kind"] = generator.choice(["p", "q"], 400)
    table.loc[400:799, "kind"] = generator.choice(["p", "q"], 400, p=[0.1, 0.9])
    first, options = table[:800], {"method": method, "categorical": ["kind"], "transforms": {}}
    model = dc.fit(first.sample(400, random_state=0), None if method == "auto" else [2, 3], **options)
    new, _ = feed(model, [first.drop(first.sample(400, random_state=0).index), table[800:]])
    assert new == [2]
    assert model.score(table) > dc.fit(table, 3, **options).score(table) - 0.02


@pytest.mark.parametrize("options", [{"reg_covar": 0.5}, {"prior": True}, {}], ids=str)
@allow_warnings("Degenerate")
def test_a_ridge_a_prior_and_the_widening_of_coarse_columns_count_once(options):
    def coarse(n, seed):
        values = rows(n, seed)
        values[:, 2] = np.repeat([0, 1, 3], n)
        return values

    model = dc.fit(coarse(60, 0), 3, method="gmm", **options)
    feed(model, [coarse(60, 0)] * 2)
    expected = dc.fit(np.tile(coarse(60, 0), (3, 1)), 3, method="gmm", **options).covariances_
    found = np.sort(model.covariances_.diagonal(axis1=1, axis2=2), axis=0)
    np.testing.assert_allclose(found, np.sort(expected.diagonal(axis1=1, axis2=2), axis=0), rtol=0.03)


@pytest.mark.parametrize("family", ["full", pytest.param("diag", marks=system)])
@allow_warnings("A constant column", "are collinear", "Distinct populations share")
def test_columns_that_were_constant_or_collinear_may_begin_to_vary(family):
    def table(seed, free):
        values, noise = rows(200, seed), np.random.default_rng(seed + 9).normal(size=(600, 2))
        return np.c_[values, 5 + free * noise[:, 0], 2 * values[:, 0] + free * noise[:, 1], np.ones(600)]

    batches = [table(0, 0), table(1, 0), table(2, 1), table(3, 1)]
    model = dc.GaussianMixture(1, covariance_type=family)
    for batch in batches:
        model.partial_fit(batch)
    expected = dc.GaussianMixture(1, covariance_type=family).fit(np.vstack(batches))
    np.testing.assert_allclose(model.means_, expected.means_, atol=1e-8)
    # The variance of the column that is still constant is nominal.
    np.testing.assert_allclose(
        model.covariances_[..., :5], expected.covariances_[..., :5], rtol=1e-3, atol=1e-6
    )


def heavy(n, seed):
    generator = np.random.default_rng(seed)
    return np.repeat(CENTRES, n, axis=0) + generator.standard_t(3, (3 * n, 3))


def wild(n, seed):
    return np.r_[rows(n, seed), np.random.default_rng(seed).normal(0, 150, (2, 3))]


@system
@pytest.mark.parametrize("fit", [swept, dc.fit])
@pytest.mark.parametrize(
    ("first", "batch", "n_batches"),
    [
        (rows, lambda i: rows(200, i), 4),
        (rows, lambda i: rows(100, i, CENTRES + FAR * i / 80), 16),
        (heavy, lambda i: heavy(300, i), 6),
        (rows, lambda i: wild(150, i), 8),
    ],
    ids=["same", "drift", "tails", "wild"],
)
@allow_warnings("largest that was tried", "held aside")
def test_batches_without_a_new_population_breed_no_cluster(fit, first, batch, n_batches):
    past = first(300, 0)
    model = fit(past)
    labels = model.predict(past)
    assert feed(model, map(batch, range(1, n_batches + 1))) == ([], [])
    assert (model.predict(past) != labels).mean() < 0.05


@pytest.mark.parametrize("fit", [swept, pytest.param(dc.fit, marks=system)])
def test_several_small_populations_get_an_id_each(fit):
    past, others = rows(500, 0), np.r_[FAR, -FAR, [[-14, 0, 0]]]
    model = fit(past)
    labels = model.predict(past)
    assert feed(model, [np.r_[rows(200, 1), rows(20, 2, others)]]) == ([3, 4, 5], [])
    assert sorted(model.predict(others)) == [3, 4, 5]
    np.testing.assert_array_equal(model.predict(past), labels)


@system
@pytest.mark.parametrize("fit", [swept, dc.fit])
@allow_warnings("unlike those that the model")
def test_a_population_that_trickles_in_gets_a_cluster(fit):
    centre = FAR / 2
    model = fit(rows(500, 0))
    assert feed(model, (np.r_[rows(20, i), rows(2, 100 + i, centre)] for i in range(1, 13))) == ([3], [])
    assert (model.predict(rows(50, 0, centre)) == 3).mean() > 0.95


@pytest.mark.parametrize("method", ["gmm", pytest.param("auto", marks=system)])
def test_a_stated_k_stays_until_it_is_raised(method):
    name, everywhere = {"gmm": "n_components", "auto": "n_clusters"}[method], np.r_[CENTRES, 2 * FAR]
    model = dc.fit(rows(300, 0), 3, method=method)
    with pytest.warns(UserWarning, match=rf"raise it with set_params\({name}="):
        new, vanished = feed(model, [rows(400, 1, 2 * FAR)])
    assert new == [3]
    assert len(vanished) == 1
    assert feed(model.set_params(**{name: 4}), [rows(1, 2)[:1]]) == ([4], [])
    assert len(set(model.predict(everywhere))) == 4


@pytest.mark.parametrize("fit", [swept, pytest.param(dc.fit, marks=system)])
@allow_warnings("Degenerate")
def test_a_cluster_that_fades_away_is_retired(fit):
    model = fit(rows(200, 0))
    gone = model.predict(CENTRES[2:]).tolist()
    assert feed(model, (rows(200, i, CENTRES[:2]) for i in range(1, 5)), forget=0.1) == ([], gone)
    with np.errstate(all="raise", under="ignore"):
        assert len(feed(model, [rows(200, 9, FAR)], forget=1e-300)[0]) == 1
    np.testing.assert_allclose(model.means_, FAR, atol=0.3)


@system
def test_a_batch_that_is_larger_than_its_sample_gives_one_result_however_it_is_chunked():
    first, batch = swept(rows(300, 0)), np.r_[rows(7000, 1), rows(12, 2, FAR)]
    whole, chunked = (pickle.loads(pickle.dumps(first)) for _ in range(2))
    assert feed(whole, [batch]) == feed(chunked, [da.from_array(batch, (1700, 3))]) == ([3], [])
    np.testing.assert_allclose(whole.covariances_, chunked.covariances_, rtol=1e-6)
    assert whole.n_passes_ <= 7


def test_a_loaded_model_goes_on_as_the_one_in_memory_does(tmp_path):
    model = swept(rows(200, 0)).partial_fit(np.r_[rows(50, 1), rows(6, 2, FAR)])
    model.save(tmp_path)
    loaded, batch = dc.load(tmp_path), rows(6, 3, FAR)
    assert feed(model, [batch]) == feed(loaded, [batch]) == ([3], [])
    np.testing.assert_allclose(loaded.covariances_, model.covariances_, rtol=1e-9)


@system
@pytest.mark.parametrize("method", ["gmm", "auto"])
def test_a_model_without_its_tables_can_be_updated(tmp_path, method):
    dc.fit(rows(200, 0), 3, method=method).partial_fit(rows(50, 1)).save(tmp_path)
    for table in tmp_path.glob("*.parquet"):
        table.unlink()
    model = dc.load(tmp_path).partial_fit(rows(50, 2))
    assert model.drift_["status"].tolist() == ["kept"] * 3
    np.testing.assert_allclose(model.summary()["size"], 300, rtol=0.01)


@system
def test_the_size_stays_flat():
    model, sizes = swept(rows(300, 0)), []
    for seed in range(1, 21):
        sizes.append(len(pickle.dumps(model.partial_fit(heavy(40, seed)))))
    assert max(sizes) < 1.3 * min(sizes)


def test_a_wild_row_is_held_aside_and_wrecks_no_component():
    model = dc.fit(rows(200, 0), 3, method="gmm")
    covariances = model.covariances_
    with pytest.warns(UserWarning, match="held aside"):
        model.partial_fit(np.array([[1e140, 0, 0]]))
    np.testing.assert_allclose(model.covariances_, covariances, atol=0.01)
