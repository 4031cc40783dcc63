"""A grouped fit on worker processes, each of which keeps its own rows."""

import os
import signal

import dask
import dask.dataframe as dd
import pytest
from numpy.testing import assert_allclose

import daskcluster as dc
from daskcluster.groups import shuffle
from daskcluster.groups.plan import GroupedPlan
from daskcluster.io.options import ReadOptions
from daskcluster.plan import build
from tests.support.many_groups import grouped_rows

FRAME = grouped_rows([70_000] + [300] * 40, spread=12)[0]


@pytest.mark.system
@pytest.mark.parametrize("as_files", [True, False], ids=["files", "collection"])
def test_a_lost_worker_loses_no_group(client, as_files, tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "_BIN_BYTES", 2**20)
    with dask.config.set(scheduler="threads"):
        calm = dc.fit(FRAME, 3, by="g")
    FRAME.to_parquet(tmp_path / "rows.parquet", row_group_size=20_000)
    data = tmp_path / "rows.parquet" if as_files else dd.from_pandas(FRAME, npartitions=4)
    plan = GroupedPlan.of(build("gmm", 3), "g")
    client.wait_for_workers(2)
    with dask.config.set({"daskcluster.memory": 0}), plan.load(data, ReadOptions(), None) as rows:
        assert rows.bins[0].large
        holder = max(held := client.has_what(), key=lambda worker: len(held[worker]))
        os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
        models = dc.GroupedModels(plan.fit(rows))
    assert list(models) == list(calm)
    assert_allclose(models.summary()["centre"], calm.summary()["centre"], atol=1e-6)
