import numpy as np
import pandas as pd
import pytest

import daskcluster as dc
from daskcluster.cli import main
from tests.support.expectations import allow_warnings, expect_warnings

TYCHO_COLUMNS = ["pm_ra", "pm_dec", "bt_mag", "vt_mag"]
#: Of scikit-learn 1.9's GaussianMixture with its defaults, for K = 2..8.
SKLEARN_BICS = [51_536_951, 50_738_574, 50_423_069, 50_120_617, 49_970_656, 49_913_951, 49_719_234]


def test_tycho2_sweep(data_folder):
    with expect_warnings("Dropped 109,539 of 2,539,913 rows", "The best K"):
        model = dc.fit(data_folder / "tycho2", range(1, 9), columns=TYCHO_COLUMNS, missing="drop")
    bics = model.sweep_["bic"].to_numpy()
    assert bics[0] == pytest.approx(57_270_478, abs=1)
    assert (bics[1:] <= SKLEARN_BICS).all()


def test_the_readmes_job_runs_on_tycho2(data_folder, tmp_path):
    data, out, labels = (
        str(path) for path in (data_folder / "tycho2", tmp_path / "out", tmp_path / "labels")
    )
    assert main(["fit", data, "-o", out]) == main(["predict", out, data, "-o", labels]) == 0
    found = pd.read_parquet(labels)["label"]
    assert (len(found), sorted(found.unique())) == (2_539_913, dc.load(out).cluster_ids_.tolist())


def test_the_retinas_background_is_reported_as_a_spike(data_folder):
    path = data_folder / "retina_pixels.parquet"
    with allow_warnings("The best K"), expect_warnings("Degenerate components"):
        model = dc.fit(path, range(1, 7))
    assert model.n_components > 1
    assert np.isfinite(model.sweep_[["log_likelihood", "aic", "bic", "icl"]]).all(axis=None)
    background = pd.read_parquet(path).value_counts().idxmax()
    assert model.degenerate_[model.predict(np.array([background]))].all()
