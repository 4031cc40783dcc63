"""Worker processes come and go in the middle of a fit."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import daskcluster as dc
from daskcluster.engine.loading import load
from daskcluster.engine.scheduling import Scheduler
from daskcluster.plan import build

GENERATOR = np.random.default_rng(0)
ROWS = GENERATOR.normal(3 * GENERATOR.integers(0, 3, (140_000, 2)))


@pytest.fixture(scope="module")
def cluster():
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **settings) as started, Client(started):
        yield started


def fatal_once(marker):
    """A question that kills the first worker to answer it. Being local, it travels by value."""

    @dataclass
    class Fatal:
        question: object

        def __call__(self, chunk):
            try:
                Path(marker).touch(exist_ok=False)
            except FileExistsError:
                return self.question(chunk)
            return os.kill(os.getpid(), signal.SIGKILL)

    return Fatal


@pytest.mark.system
@pytest.mark.parametrize(
    ("memory", "as_files"), [(None, True), (0, True), (0, False)], ids=["memory", "cache", "array"]
)
def test_a_worker_killed_in_a_pass_and_one_added_change_nothing(cluster, memory, as_files, tmp_path):
    pd.DataFrame(ROWS, columns=["a", "b"]).to_parquet(tmp_path / "rows.parquet", row_group_size=35_000)
    data = tmp_path / "rows.parquet" if as_files else da.from_array(ROWS, (35_000, 2))
    with dask.config.set(scheduler="threads"):
        calm = dc.fit(ROWS, 4)
    cluster.scale(2)
    with dask.config.set({"daskcluster.memory": memory}), load(data) as rows:
        ask, fatal = rows.aggregate, fatal_once(str(tmp_path / "killed"))
        cluster.scale(3)
        rows.aggregate = lambda questions: ask([fatal(question) for question in questions])
        troubled = build("gmm", 4).fit(rows)
    assert (tmp_path / "killed").exists()
    assert_allclose(troubled.fitted.means, calm.means_, rtol=1e-7)
    assert troubled.provenance.n_passes == calm.n_passes_


@pytest.mark.system
def test_a_collection_that_recomputes_to_other_rows_is_an_error(cluster, tmp_path):
    fickle = da.zeros((80_000, 2), chunks=(40_000, 2)).map_blocks(
        lambda block: np.random.default_rng().normal(size=block.shape), dtype=float
    )
    with load(fickle) as rows, pytest.raises(dc.DaskclusterError, match="input changed during the fit"):
        rows.aggregate([fatal_once(str(tmp_path / "killed"))(lambda chunk: None)])


def test_a_cluster_with_no_workers_is_not_waited_for_without_end():
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty,
        Client(empty),
        dask.config.set({"daskcluster.worker-timeout": "1s"}),
        pytest.raises(TimeoutError, match="no workers for 1 seconds"),
    ):
        dc.fit(ROWS, 2)


@pytest.mark.system
def test_a_task_that_kills_every_worker_is_an_error_with_a_remedy():
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, **settings) as started,
        Client(started),
        pytest.raises(ChildProcessError, match="more memory"),
    ):
        Scheduler().map(os._exit, [(1,)])
