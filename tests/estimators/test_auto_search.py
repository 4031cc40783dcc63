"""The kinds of table on which one view of the rows goes wrong."""

from functools import cache

import dask
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from tests.support import clouds
from tests.support.expectations import allow_warnings, expect_warnings
from tests.support.tables import penguins_with, with_junk

WINE = load_wine(as_frame=True).data


@cache
def wine_labels():
    return dc.fit(WINE).predict(WINE)


def check(table, labels, least=0.9):
    model = dc.fit(table)
    assert model.n_clusters_ == len(set(labels))
    assert adjusted_rand_score(labels, model.predict(table)) > least
    return model


@pytest.mark.parametrize("on_axes", [False, True])
def test_clusters_are_found_among_many_columns_of_noise(on_axes):
    check(*clouds.round_clusters(500, 4, 90, 8, 0, on_axes))


@pytest.mark.parametrize("extra", [100, "category"])
def test_unrelated_columns_are_ignored_and_named(extra):
    model = check(*penguins_with(extra))
    assert model.choices_.query("choice == 'unrelated'")["value"].str.match("noise|tag").item()


@pytest.mark.parametrize(
    "case",
    [clouds.side_by_side(600, 2), clouds.counts_with_zeros(700, 6, 0), clouds.latent_classes(700, 3, 7, 0)],
    ids=["long and side by side", "counts with extra zeros", "categories alone"],
)
def test_the_clusters_of_other_kinds_of_table_are_found(case):
    check(*case)


@pytest.mark.system
def test_the_count_has_no_low_ceiling():
    check(*clouds.round_clusters(15_000, 150, 10, 8, 0), least=0.99)


@pytest.mark.system
def test_a_group_of_a_thousandth_of_a_large_table_is_found():
    table, labels = clouds.rare_cluster(200_000, 3, share=0.001)
    model = check(table, labels)
    with expect_warnings("unlike those"):
        assert (model.predict(table[labels == 2]) == 2).all()
    assert model.n_passes_ <= 8


@pytest.mark.system
def test_a_rare_and_diffuse_group_is_not_trimmed_as_outliers():
    table = clouds.round_clusters(20_000, 2, 20, 10, 0)[0]
    rare = np.random.default_rng(0).normal(30, 5, (100, 20))
    model = dc.fit(np.r_[table, rare], transforms={})
    assert model.n_clusters_ == 3
    assert model.means_[2] == pytest.approx(rare.mean(axis=0), abs=0.1)


@pytest.mark.system
def test_scattered_junk_in_a_large_table_makes_no_clusters():
    table, labels = clouds.round_clusters(40_000, 3, 5, 8, 0)
    model = dc.fit(with_junk(pd.DataFrame(table).add_prefix("x"), 0))
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(labels, model.predict(pd.DataFrame(table).add_prefix("x"))) > 0.99


@pytest.mark.parametrize(
    "change",
    [lambda frame: frame.iloc[::-1, ::-1], lambda frame: pd.concat([frame] * 10)],
    ids=["reversed", "ten copies"],
)
def test_the_same_rows_give_the_same_clusters_under_any_seed(change):
    labels = dc.fit(change(WINE), random_state=7).predict(WINE)
    assert adjusted_rand_score(wine_labels(), labels) > 0.95


@pytest.mark.parametrize("seed", range(2))
def test_a_little_junk_changes_no_cluster(seed):
    labels = dc.fit(with_junk(WINE, seed)).predict(WINE)
    assert adjusted_rand_score(wine_labels(), labels) > 0.9


def test_threads_change_nothing():
    with dask.config.set(scheduler="synchronous"):
        alone = dc.fit(WINE)
    assert_array_equal(dc.fit(WINE).predict_proba(WINE), alone.predict_proba(WINE))


def test_weights_count_as_copies():
    grid = np.arange(60.0)
    counts = np.round(500 * (np.exp(-((grid - 15) ** 2) / 30) + np.exp(-((grid - 42) ** 2) / 50)))
    weighted = dc.fit(pd.DataFrame({"x": grid, "n": counts}), columns="x", weights="n")
    repeated = dc.fit(pd.DataFrame({"x": grid.repeat(counts.astype(int))}))
    assert weighted.n_clusters_ == 2
    assert weighted.means_ == pytest.approx(repeated.means_)


def test_heavy_rows_are_no_clusters():
    table, labels = clouds.round_clusters(500, 3, 4, 9, 0)
    frame = pd.DataFrame(table).add_prefix("x").assign(w=np.random.default_rng(0).lognormal(0, 1, 500))
    assert adjusted_rand_score(labels, dc.fit(frame, weights="w").predict(frame)) == 1


def test_a_mass_of_equal_rows_is_a_cluster_and_blurs_no_other():
    table, labels = clouds.round_clusters(500, 3, 4, 9, 0)
    check(np.r_[table + 20, np.zeros((500, 4))], np.r_[labels, np.full(500, 3)], least=0.99)


def test_slices_of_one_cloud_have_some_size_and_are_called_slices():
    table = clouds.one_cloud(600, 7)[0]
    with pytest.warns(dc.DaskclusterWarning, match="slices"):
        model = dc.fit(table, 4, method="auto")
    assert np.bincount(model.predict(table), minlength=4).min() > 600 / 40
    assert "slices" in model.choices_["reason"][0]


def test_more_clusters_than_the_search_can_give_are_refused():
    with pytest.raises(dc.DaskclusterError, match=r'up to 1,000 clusters.*method="kmeans"'):
        dc.fit(np.random.default_rng(0).normal(size=(2000, 2)), 1001, method="auto")


@pytest.fixture(scope="module")
def families():
    """Three families of two clusters each, both labellings, and their model."""
    generator, fine = np.random.default_rng(0), np.arange(600) % 6
    centres = 30 * np.eye(6)[fine // 2] + 8 * np.eye(6)[3 + fine // 2] * (fine % 2)[:, None]
    table = (centres + generator.normal(size=(600, 6))) @ np.linalg.qr(generator.normal(size=(6, 6)))[0]
    return table, {3: fine // 2, 6: fine}, dc.fit(table)


def test_the_resolutions_hold_both_right_answers_and_the_finer_is_chosen(families, tmp_path):
    table, truths, model = families
    offered = model.resolutions_
    assert list(offered) == ["k", "agreement", "chosen"]
    assert len(offered) <= 5
    assert offered["k"].is_monotonic_increasing
    assert offered["agreement"].between(0, 1).all()
    assert offered.query("chosen")["k"].item() == 6
    for k, labels in truths.items():
        assert offered.set_index("k")["agreement"][k] > 0.75
        assert adjusted_rand_score(labels, model.cut(k).predict(table)) == 1
    assert model.cut(3).resolutions_.query("chosen")["k"].item() == 3
    model.save(tmp_path)
    pd.testing.assert_frame_equal(dc.load(tmp_path).resolutions_, offered)
    assert "The resolutions plot" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_picture_has_a_block_for_each_cluster_of_each_resolution(families):
    model = families[2]
    blocks = pd.DataFrame(
        [(bar.get_y(), bar.get_width()) for bar in model.plot("resolutions").axes[0].patches]
    )
    assert blocks.groupby(0).size().tolist() == model.resolutions_["k"].tolist()
    assert blocks.groupby(0)[1].sum().to_numpy() == pytest.approx(1)


def test_refits_keep_the_resolution_of_the_model_that_they_follow(families):
    table, truths, model = families
    coarse = dc.fit(table[:300], previous=model.cut(3))
    assert adjusted_rand_score(truths[3], coarse.predict(table)) == 1
    assert_array_equal(dc.fit(table[300:], previous=coarse).predict(table), coarse.predict(table))


@settings(max_examples=25)
@given(n=st.integers(1, 30), d=st.integers(1, 3), values=st.sampled_from([2, 5, 1000]), k=st.integers(0, 3))
def test_any_tiny_table_gets_a_model_that_labels_it(n, d, values, k):
    table = np.random.default_rng(n).integers(values, size=(n, d)) * 2.5
    with allow_warnings("form one cl", "A constant column"):
        model = dc.fit(table, min(k, n) or None, method="auto")
    assert set(model.predict(table)) <= set(range(model.n_clusters_))
    assert np.isfinite(model.score_samples(table)).all()
    assert model.n_clusters_ == (min(k, n) or model.n_clusters_)
