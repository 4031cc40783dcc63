"""A new type of component takes one file: it sweeps, checkpoints, is stored and predicts as Gaussians do."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import gammaln, logsumexp
from scipy.stats import poisson
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from daskcluster.engine.scheduling import Scheduler
from daskcluster.estimation.components import Components
from daskcluster.estimation.family import Family
from daskcluster.estimators.estimator import fitted_value
from daskcluster.estimators.mixtures import DensityEstimator
from daskcluster.estimators.registry import ESTIMATORS
from daskcluster.jobs.config import JobConfig
from daskcluster.jobs.stages import run_job
from daskcluster.methods.mixture.mixture_methods import MixtureMethod
from daskcluster.methods.parameters import PARAMETERS, MixtureParameters
from daskcluster.methods.registry import METHODS
from daskcluster.model.document import MODELS
from daskcluster.model.mixtures import FittedMixture, MixtureModel
from daskcluster.model.records import Floats


@dataclass(frozen=True)
class Poissons(Components):
    rates: np.ndarray
    means = variances = property(lambda self: self.rates)

    def log_densities(self, block):
        return np.log(self.rates) @ block.T - self.rates.sum(axis=1)[:, None] - gammaln(block + 1).sum(axis=1)

    def expectation(self, statistics):
        return statistics.counts * (statistics.moments.means * np.log(self.rates) - self.rates).sum(axis=1)


@dataclass(frozen=True)
class PoissonFamily(Family):
    n_columns: int

    def estimate(self, statistics):
        return Poissons(np.maximum(statistics.moments.means, 1e-9))

    def n_component_parameters(self, k):
        return k * self.n_columns

    def restore(self, arrays):
        return Poissons(arrays["rates"])


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedPoisson(FittedMixture):
    rates: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class PoissonModel(MixtureModel):
    fitted_type = FittedPoisson
    size = property(lambda self: self.fitted.rates.size)

    def component_log_densities(self, rows):
        return Poissons(self.fitted.rates).log_densities(rows).T


class PoissonMethod(MixtureMethod):
    name, title = "poisson", "Poisson mixture"

    def family(self, name, schema):
        return PoissonFamily(name, len(schema.columns))


class PoissonMixture(MixtureParameters, DensityEstimator):
    _method_name = "poisson"
    rates_ = fitted_value("rates")


RATES = np.array([[1.0, 12, 5], [9, 2, 5], [14, 15, 0.5]])
GROUPS = np.random.default_rng(0).choice(3, 120_000, p=[0.5, 0.3, 0.2])
COUNTS = pd.DataFrame(np.random.default_rng(1).poisson(RATES[GROUPS]), columns=["a", "b", "c"])


@pytest.fixture(autouse=True)
def _entered(monkeypatch):
    monkeypatch.setitem(PARAMETERS, "poisson", MixtureParameters)
    monkeypatch.setitem(MODELS, "poisson", PoissonModel)
    monkeypatch.setitem(METHODS, "poisson", PoissonMethod)
    monkeypatch.setitem(ESTIMATORS, "poisson", PoissonMixture)


def test_a_sweep_finds_the_rates_and_a_refit_of_the_stored_model_keeps_its_ids(tmp_path):
    rows = COUNTS[:3000]
    dc.fit(rows, range(1, 6), method="poisson").save(tmp_path)
    model = dc.load(tmp_path)
    assert_allclose(model.rates_[model.rates_[:, 0].argsort()], RATES, rtol=0.1)
    assert adjusted_rand_score(GROUPS[:3000], model.predict(rows)) > 0.98
    joint = np.log(model.weights_) + poisson.logpmf(rows.to_numpy()[:, None], model.rates_).sum(axis=2)
    assert model.bic(rows) == pytest.approx(-2 * logsumexp(joint, axis=1).sum() + 11 * np.log(3000))
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("data:image/png") >= 3
    refit = dc.fit(COUNTS[3000:6000][["c", "a", "b"]], range(1, 6), method="poisson", previous=model)
    assert (refit.predict(rows) == model.predict(rows)).mean() > 0.99


def test_a_job_resumes_from_its_checkpoint_and_writes_labels(tmp_path, monkeypatch):
    COUNTS.to_parquet(tmp_path / "counts.parquet")
    settings = {"data": tmp_path / "counts.parquet", "output": tmp_path / "out", "labels": True}
    config = JobConfig(k="2..4", method="poisson", report=False, **settings)
    with monkeypatch.context() as patch:
        patch.setattr("daskcluster.store.runs.publish", None)
        with pytest.raises(TypeError):
            run_job(config)
    monkeypatch.setattr(Scheduler, "map_reduce", lambda *_: pytest.fail("a pass was made again"))
    run = run_job(config)
    assert dc.load(run).n_components == 3
    assert_array_equal(pd.read_parquet(f"{run}/labels")["label"], dc.load(run).predict(COUNTS))
