"""Two real workers whose vectors have different widths give the models that equal workers do."""

import platform

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, Nanny, Scheduler, SpecCluster
from numba.core.codegen import get_host_cpu_features
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster.estimation.mixed import Categories, Mixed
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.truncated import Anchor, Supports
from daskcluster.kernels import simd
from daskcluster.methods.kmeans import centre_search
from daskcluster.methods.mixture import em
from tests.support.expectations import expect_warnings
from tests.support.mixtures import generate

pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 has two widths"),
]


def other_width():
    """Return the features of a processor whose width is not this one's, and whose code runs here.

    Kernels take wide vectors where AVX-512 is named. LLVM obeys the last mention, and splits them in two.
    """
    features = get_host_cpu_features()
    return (
        features.replace("+avx512", "-avx512") if "+avx512f" in features else f"{features},+avx512f,-avx512f"
    )


@pytest.fixture(scope="module")
def mixed():
    """One worker finds this process's kernels. The other compiles its own, and optimises little."""
    environments = {"same": {}, "other": {"NUMBA_CPU_FEATURES": other_width(), "NUMBA_OPT": "1"}}
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = {
        name: {"cls": Nanny, "options": {"nthreads": 1, "env": env, **local}}
        for name, env in environments.items()
    }
    with SpecCluster(workers, {"cls": Scheduler, "options": local}) as cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        assert sorted(client.run(lambda: simd.REGISTER_BYTES).values()) == [32, 64]
        yield client


def table(n=1200, d=4, k=3, gaps=False, levels=False):
    generator = np.random.default_rng(0)
    groups = generator.integers(0, k, n)
    centres = 9 * np.linalg.qr(generator.normal(size=(max(k, d),) * 2))[0][:k, :d] * max(1, k / d)
    rows = pd.DataFrame(centres[groups] + generator.normal(size=(n, d))).add_prefix("x")
    if gaps:
        rows.iloc[:, 1:] = rows.iloc[:, 1:].mask(generator.random((n, d - 1)) < 0.1)
    if levels:
        rows["kind"] = np.array(list("pqr"))[(groups + (generator.random(n) < 0.2)) % 3]
    return rows


GAPS, BOTH = {"gaps": True}, {"gaps": True, "levels": True}
KEEP = {"missing": "keep"}
LEVELS = KEEP | {"categorical": "kind"}
FITS = {
    "a sweep with gaps": (GAPS, {"k": range(2, 5), **KEEP}),
    "complete rows": ({}, {"k": 3}),
    "diagonal": (GAPS, {"k": 3, "covariance_type": "diag", **KEEP}),
    "tied": (GAPS, {"k": 3, "covariance_type": "tied", **KEEP}),
    "common axes": (GAPS, {"k": 3, "covariance_type": "VVE", **KEEP}),
    "low rank": (BOTH, {"k": 3, "covariance_type": "lowrank", "rank": 1, **LEVELS}),
    "student": (GAPS, {"k": 3, "method": "student", **KEEP}),
    "noise": (GAPS, {"k": 3, "noise": True, **KEEP}),
    "categories": (BOTH, {"k": range(2, 5), **LEVELS}),
    "supports": ({"n": 30_000, "d": 12, "k": 9}, {"k": 9}),
    "auto": (BOTH, {}),
    "kmeans": ({}, {"k": 3, "method": "kmeans"}),
    "kmeans with gaps": (GAPS, {"k": 3, "method": "kmeans", **KEEP}),
    "grown kmeans": ({"d": 12, "k": 9}, {"k": [8, 9], "method": "kmeans", "criterion": "inertia"}),
    "minibatch": ({}, {"k": 3, "method": "minibatch"}),
    "minibatch with gaps": (GAPS, {"k": 3, "method": "minibatch", **KEEP}),
    "kmedoids": (BOTH, {"k": 3, "method": "kmedoids", "metric": "gower", "sample_size": 300, **LEVELS}),
    "linkage": ({}, {"k": 3, "method": "linkage", "sample_size": 300}),
}


@pytest.mark.parametrize("name", FITS)
def test_every_kind_of_model_is_that_of_equal_workers(name, mixed, monkeypatch):
    rows, settings = table(**FITS[name][0]), FITS[name][1]
    # Small inputs then take the paths of large ones.
    if name == "supports":
        monkeypatch.setattr(em, "_WORTH_A_SLICE", 1e6)
    if name == "grown kmeans":
        monkeypatch.setattr(centre_search, "_COSTLY", 0)
    halves = dd.from_pandas(rows, npartitions=2)
    with dask.config.set(scheduler="threads"), expect_warnings("The best K", when=name == "grown kmeans"):
        equal = dc.fit(halves, **settings)
    placed = [
        mixed.persist(half, workers=[worker])
        for half, worker in zip(halves.to_delayed(), ("same", "other"), strict=True)
    ]
    halves = dd.from_delayed(placed, meta=halves._meta)
    with expect_warnings("The best K", when=name == "grown kmeans"):
        found = dc.fit(halves, **settings)
    assert_allclose(found.summary()["centre"], equal.summary()["centre"], atol=1e-3)
    assert_allclose(found.summary()["size"], equal.summary()["size"], rtol=1e-4)
    assert_array_equal(found.predict(halves).compute(), equal.predict(rows))
    assert_array_equal(mixed.submit(found.predict, rows, workers=["other"]).result(), equal.predict(rows))


@pytest.mark.parametrize(("maker", "user"), [("same", "other"), ("other", "same")])
def test_what_one_worker_has_prepared_serves_the_other(maker, user, mixed):
    truth, generator = generate(9, 12, seed=3), np.random.default_rng(0)
    rows, weights, gaussians = truth.rows(3000, 0), generator.uniform(0.1, 3, 3000), truth.mixture()
    classes = Categories.estimate(generator.random((12, 3)), (3,))
    mixture = Mixture(truth.weights, Mixed(gaussians.components, classes))
    wider = np.c_[np.where(generator.random(rows.shape) < 0.1, np.nan, rows), generator.integers(0, 3, 3000)]

    def prepare():
        return mixture, Supports.of(Anchor.of(gaussians), rows, weights, 1e-6, np.inf)

    def use(prepared):
        assert prepared[1].blocks
        return prepared, [prepared[0].summarize(wider, weights), prepared[1].e_step(gaussians)]

    made = mixed.submit(lambda: use(prepare()), workers=[maker], pure=False)
    moved = mixed.submit(lambda made: use(made[0]), made, workers=[user])
    for there, here in zip(moved.result()[1], made.result()[1], strict=True):
        assert there.log_likelihood == pytest.approx(here.log_likelihood, rel=1e-6)
        assert_allclose(there.statistics.counts, here.statistics.counts, rtol=1e-4)
        assert_allclose(there.statistics.moments.means, here.statistics.moments.means, atol=1e-4)
