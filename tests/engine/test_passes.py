"""What a fit reads, and what it brings back to the client."""

import pickle

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import daskcluster as dc
from daskcluster.engine.loading import load
from daskcluster.engine.rows import Rows
from daskcluster.engine.scheduling import Scheduler
from daskcluster.io.readers.parquet import ParquetReader


def two_clusters(n):
    return np.random.default_rng(0).normal(size=(n, 2)) + 6 * (np.arange(n) % 2)[:, None]


def test_parquet_is_decoded_once_however_many_passes_follow(tmp_path, monkeypatch):
    for index, piece in enumerate(np.split(two_clusters(3000), 3)):
        pd.DataFrame(piece, columns=["a", "b"]).to_parquet(tmp_path / f"part-{index}.parquet")
    decoded, read = [], ParquetReader.read

    def counting(*arguments, **keywords):
        for numbers, kept in read(*arguments, **keywords):
            decoded.append(numbers.num_rows)
            yield numbers, kept

    monkeypatch.setattr(ParquetReader, "read", counting)
    # These files stand for large ones, which are streamed one by one.
    monkeypatch.setattr("daskcluster.io.files.listing.SMALL_BYTES", 0)
    with pytest.warns(dc.DaskclusterWarning, match="max_iter"):
        model = dc.fit(tmp_path, [1, 2, 3], tol=0, max_iter=6)
    assert model.n_passes_ > 6
    assert sum(decoded) == 3000


def test_a_dask_array_is_computed_once():
    computed = []

    def note(chunk):
        computed.append(len(chunk))
        return chunk

    dc.fit(da.from_array(two_clusters(3000), (500, 2)).map_blocks(note, meta=np.empty((0, 0))), 2)
    assert sum(computed) == 3000


def test_what_reaches_the_client_does_not_grow_with_the_rows(monkeypatch):
    sizes, map_, ask = [], Scheduler.map, Rows.aggregate

    def measured(method):
        def call(*arguments, **keywords):
            result = method(*arguments, **keywords)
            sizes[-1] += len(pickle.dumps(result))
            return result

        return call

    monkeypatch.setattr(Scheduler, "map", measured(map_))
    monkeypatch.setattr(Rows, "aggregate", measured(ask))
    for n in (1_500_000, 4_500_000):
        sizes.append(0)
        dc.fit(two_clusters(n), 2)
    assert 0 < sizes[1] < 1.1 * sizes[0]


def test_the_first_pass_counts_and_measures_the_usable_rows():
    matrix, weights = two_clusters(100_000) + 1e9, np.arange(100_000) % 4.0
    matrix[1::100, 1], weights[2::100] = np.nan, np.nan
    usable = ~np.isnan(matrix[:, 1]) & (weights > 0)
    with dask.config.set(num_workers=3), load(matrix, weights=weights) as rows:
        assert (rows.n_rows, rows.n_dropped, rows.n_passes) == (usable.sum(), 2000, 1)
        assert rows.total_weight == weights[usable].sum()
        covariance = np.cov((matrix[usable] - 1e9).T, aweights=weights[usable], bias=True)
        assert_allclose(rows.statistics.deviation**2, covariance.diagonal(), rtol=1e-7)


@pytest.mark.parametrize("n_calls", [1, 16, 17, 300])
def test_the_tree_merges_every_result_once_and_in_order(n_calls):
    calls = [([index],) for index in range(n_calls)]
    merged = Scheduler().map_reduce(list, calls, lambda *parts: [item for part in parts for item in part])
    assert merged == list(range(n_calls))
