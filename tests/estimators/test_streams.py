"""What `partial_fit` reports describes all rows so far."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from tests.support.expectations import expect_warnings

STORED = Path(__file__).parents[1] / "release/stored"
CENTRES = 30.0 * np.eye(3) + 1


def blobs(n, seed, shift=0.0):
    return pd.DataFrame(
        np.random.default_rng(seed).normal(CENTRES[np.arange(n) % 3] + shift), columns=list("abc")
    )


def assert_describes(model, table, weights, atol=1e-9):
    summary, labels, origin = model.summary(), model.predict(table), model.get_model().provenance
    assert origin.n_rows == len(table)
    assert origin.total_weight == pytest.approx(weights.sum())
    inertia = 0
    for cluster, centre in zip(model.cluster_ids_, model.cluster_centers_, strict=True):
        rows, own = np.ma.masked_invalid(table[labels == cluster]), weights[labels == cluster]
        means = np.ma.average(rows, 0, own)
        assert summary["size"][cluster] == pytest.approx(own.sum())
        assert_allclose(centre, means, atol=atol)
        assert_allclose(
            summary["spread"].loc[cluster], np.ma.average((rows - means) ** 2, 0, own) ** 0.5, atol=atol
        )
        inertia += own @ ((rows - centre) ** 2).sum(axis=1)
    assert model.sweep_["inertia"].item() == pytest.approx(inertia, rel=atol)


def test_a_batch_after_a_large_fit_weighs_as_its_rows_do(tmp_path):
    first, batch = blobs(300_000, 0), blobs(800, 1, shift=0.5)
    model = dc.MiniBatchKMeans(3).fit(first)
    before, sizes = model.cluster_centers_, np.bincount(model.labels_)[:, None]
    model.partial_fit(batch)
    assert model.summary()["size"].sum() == 300_800
    groups = batch.groupby(model.labels_)
    expected = (sizes * before + groups.sum()) / (sizes + groups.count())
    assert_allclose(model.cluster_centers_, expected, atol=1e-12)
    # Mini-batches leave the centres near their rows' means, and not at them.
    assert_describes(model, pd.concat([first, batch]), np.ones(300_800), atol=0.05)
    assert model.inertia_ == pytest.approx(-model.score(batch))
    model.save(tmp_path)
    assert "The 300,800 rows fall into 3 clusters" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("mean_weight", [3, 1e-4])
@pytest.mark.parametrize("in_order", [False, True])
def test_a_stream_with_weights_and_gaps_is_described_whole_across_saves(mean_weight, in_order, tmp_path):
    table, weights = blobs(600, 0), np.linspace(0.5, 1.5, 600) * mean_weight
    table.loc[100::7, "b"] = np.nan
    order = np.argsort(np.arange(600) % 3, kind="stable") if in_order else np.arange(600)
    model = dc.MiniBatchKMeans(3)
    for some in np.split(order, 6):
        model.partial_fit(table.iloc[some], sample_weight=weights[some]).save(tmp_path, report=False)
        model = dc.load(tmp_path)
    assert_describes(model, table, weights / min(mean_weight, 1))
    origin = model.get_model().provenance
    assert origin.n_incomplete == table["b"].isna().sum()
    assert origin.missing_shares == pytest.approx({"b": table["b"].isna().mean()})


def test_a_model_without_its_tables_keeps_its_sizes_and_inertia(tmp_path):
    dc.MiniBatchKMeans(3).fit(blobs(900, 0)).save(tmp_path, report=False)
    whole = dc.load(tmp_path).partial_fit(blobs(30, 1))
    (tmp_path / "components.parquet").unlink()
    bare = dc.load(tmp_path).partial_fit(blobs(30, 1))
    assert_array_equal(bare.summary()["size"], [310] * 3)
    assert bare.sweep_["inertia"].item() == pytest.approx(whole.sweep_["inertia"].item(), rel=1e-3)


def test_a_centre_that_moves_away_leaves_its_rows_to_another():
    table = blobs(300, 0)
    table.iloc[0] = 100
    with expect_warnings("Only 3 of 4 clusters have rows"):
        model = dc.MiniBatchKMeans(4, init=np.r_[CENTRES, [[100] * 3]], reassignment_ratio=0.1).partial_fit(
            table
        )
    sizes = model.summary()["size"].to_numpy()
    assert sizes.sum() == 300
    assert_allclose(sizes @ model.cluster_centers_, table.sum())


def test_ids_and_what_the_fit_saw_outlast_a_batch():
    table = blobs(300, 0).assign(row_id=np.arange(300))
    previous = dc.fit(table.assign(a=table["a"].where(table["a"] < 20, -300)), 3, method="minibatch")
    model = dc.fit(table, 3, method="minibatch", previous=previous)
    labels, before = model.predict(table), model.get_model()
    assert 3 in model.cluster_ids_
    assert_array_equal(model.partial_fit(table).labels_, labels)
    assert_array_equal(model.summary().index, np.unique(labels))
    assert model.get_model().fitted.next_id == before.fitted.next_id
    assert model.get_model().provenance.left_out == before.provenance.left_out


def test_a_column_that_is_constant_in_the_first_batch_stays():
    first = blobs(90, 0).assign(row_id=np.arange(90), c=0.0)
    with pytest.warns(dc.DaskclusterWarning, match="constant"):
        model = dc.MiniBatchKMeans(3).partial_fit(first)
    assert model.partial_fit(first).get_model().provenance.constant_columns == ["c"]
    assert list(model.partial_fit(blobs(90, 1)).feature_names_in_) == ["a", "b", "c"]
    assert model.get_model().provenance.constant_columns == []


def test_a_first_batch_with_an_empty_column_is_refused():
    with pytest.raises(dc.DaskclusterError, match="no value at all in b"):
        dc.MiniBatchKMeans(3).partial_fit(blobs(90, 0).assign(b=np.nan))


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_a_model_of_an_earlier_release_goes_on_from_all_its_rows(release):
    [folder] = (path.parent for path in (STORED / release).glob("**/minibatch/model.json"))
    model, rows = dc.load(folder), pd.read_parquet(STORED / release / "rows.parquet").dropna()[:10]
    sizes = model.summary()["size"]
    assert model.partial_fit(rows).summary()["size"].sum() == pytest.approx(sizes.sum() + 10)
    assert_array_equal(model.cluster_ids_, sizes.index)
