"""Where the tasks run does not change the model."""

import os
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster.engine.loading import load
from daskcluster.estimation.mixture import Mixture
from tests.support.expectations import expect_warnings
from tests.support.mixtures import generate

MATRIX = generate(2, 3, seed=3).rows(170_000, seed=0)


@pytest.fixture(scope="module")
def reference():
    with dask.config.set(scheduler="synchronous", num_workers=1):
        return dc.fit(MATRIX, [2, 3, 4])


def assert_same(model, reference):
    for name in ("weights_", "means_", "covariances_"):
        assert_allclose(getattr(model, name), getattr(reference, name), rtol=1e-7, atol=1e-9)
    assert_allclose(model.sweep_["bic"], reference.sweep_["bic"], rtol=1e-9)


@pytest.mark.parametrize("n_threads", [2, 5])
def test_threads(n_threads, reference):
    with dask.config.set(scheduler="threads", num_workers=n_threads):
        assert_same(dc.fit(MATRIX, [2, 3, 4]), reference)


@pytest.mark.system
def test_worker_processes(reference, client):
    from distributed import get_task_stream

    with get_task_stream(client) as stream:
        model = dc.fit(da.from_array(MATRIX, (17_000, 2)), [2, 3, 4])
    assert len({task["worker"] for task in stream.data}) == 2
    assert_same(model, reference)
    assert_array_equal(
        model.predict(da.from_array(MATRIX[:5000])).compute(), reference.predict(MATRIX[:5000])
    )


@pytest.mark.system
def test_worker_processes_whose_threads_all_hold_fits(reference, client):
    def fit(lazy):
        return dc.fit(da.from_array(MATRIX, (85_000, 2)) if lazy else MATRIX, [2, 3, 4])

    for model in client.gather(client.map(fit, [True, True, False], pure=False)):
        assert_same(model, reference)


@pytest.mark.system
def test_bad_data_on_a_worker_raises_the_same_error(client):
    with pytest.raises(dc.DaskclusterError, match=r"'x1'.*infinite"):
        dc.fit(da.from_array(np.array([[0, 1], [2, np.inf], [3, 4]])), 1)


@pytest.mark.parametrize("seed", range(5))
def test_rounding_does_not_reorder_the_components(seed, monkeypatch):
    """Sums differ in their last bits from one worker to another."""
    rows = generate(2, 3, seed).rows(400, 0)
    summarize, generator = Mixture.summarize, np.random.default_rng(0)

    def jittered(*arguments):
        exact = summarize(*arguments)
        return replace(exact, log_likelihood=exact.log_likelihood * (1 + generator.uniform(-1e-15, 1e-15)))

    with expect_warnings("lower edge", when=seed == 0):
        reference = dc.fit(rows, [2, 3, 4])
    monkeypatch.setattr(Mixture, "summarize", jittered)
    for _ in range(3):
        with expect_warnings("lower edge", when=seed == 0):
            assert_same(dc.fit(rows, [2, 3, 4]), reference)


@pytest.mark.system
def test_a_few_calls_on_a_shared_value_go_to_different_workers(client):
    with load(np.arange(20.0)) as rows:
        held = rows.share(np.zeros(10**6))
        assert len(set(rows.map(lambda _: os.getpid(), [(held,)] * 2))) == 2
