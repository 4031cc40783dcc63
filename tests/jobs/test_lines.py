"""With no option given, a job follows its output: it keeps the ids, and holds back a broken night."""

import logging

import numpy as np
import pandas as pd
import pytest

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.jobs.config import JobConfig
from daskcluster.jobs.stages import run_job
from daskcluster.store.location import Location
from daskcluster.store.runs import list_runs, promote
from tests.support.expectations import allow_warnings, expect_warnings

PLACES = np.array([[10, 50, 0], [17, 50, 7], [10, 57, 14.0]])
N_ROWS = 450
METHODS = ["auto", "gmm", "student", "kmeans", "minibatch", "kmedoids", "linkage"]


class Nights:
    def __init__(self, folder):
        self.folder, self.out, self.count = folder, folder / "out", 0

    def table(self, places=PLACES, n_rows=N_ROWS):
        self.count += 1
        random = np.random.default_rng(self.count)
        return pd.DataFrame(random.normal(random.choice(places, n_rows)), columns=["a", "b", "c"])

    def run(self, table=None, method="gmm", **settings):
        """Return why the run was held back, or None."""
        (self.table() if table is None else table).to_parquet(data := self.folder / f"{self.count}.parquet")
        settings = {"method": method, "k": None if method == "auto" else 3, "report": False} | settings
        self.last = dc.load(run_job(JobConfig(data=data, output=self.out, checkpoint=False, **settings)))
        return self.last.get_model().provenance.held_back

    def ids(self, places=PLACES):
        return dc.load(self.out).predict(pd.DataFrame(places, columns=["a", "b", "c"])).tolist()

    def runs(self):
        return list_runs(Location.of(self.out))


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.system
def test_five_nights_have_the_same_ids_and_one_of_three_rows_is_held_back(nights, method):
    nights.run(method=method)
    ids = nights.ids()
    for _ in range(4):
        assert nights.run(method=method) is None
        assert nights.ids() == ids
    # A model of three rows has much to warn of.
    with allow_warnings("form one cluster", "no more rows", "Degenerate"):
        assert "its 3 rows are only" in nights.run(nights.table(n_rows=3), method)
    assert nights.ids() == ids


def shuffled(column):
    return column.sample(frac=1, random_state=0).to_numpy()


FAULTS = {
    "swapped: a and c": lambda rows: rows.assign(a=rows["c"], c=rows["a"]),
    "copy of another: a and b": lambda rows: rows.assign(b=rows["a"]),
    "'c' seems to have changed its units, by a factor of 2.5": lambda rows: rows.assign(c=rows["c"] * 2.54),
    "'a' seems to have changed its units, by a factor of 1.6": lambda rows: rows.assign(a=rows["a"] / 1.61),
    "seems to have changed its units": lambda rows: rows * 2.2,
    "join to the wrong rows": lambda rows: rows.assign(c=shuffled(rows["c"])),
    "the share of one repeated": lambda rows: rows.mul(rows.index % 2, axis=0),
    "repeated value of 'b'": lambda rows: rows.assign(b=rows["b"].where(rows.index % 4 > 0, 50.0)),
}


@pytest.mark.parametrize("method", ["auto", "gmm", "kmeans"])
@pytest.mark.system
def test_a_night_that_was_put_together_wrongly_is_held_back_for_that_reason(nights, method):
    nights.run(nights.table(n_rows=900), method)
    for reason, fault in FAULTS.items():
        with allow_warnings("collinear", "Degenerate"):
            assert reason in nights.run(fault(nights.table(n_rows=900)), method)
    assert [run["latest"] for run in nights.runs()] == [True] + [False] * len(FAULTS)


def test_categories_that_were_swapped_recoded_or_misjoined_are_held_back(nights):
    def night(change=lambda rows: rows):
        rows = nights.table()
        chance = np.random.default_rng(nights.count).random(len(rows))
        rows["plan"] = np.where(rows["a"] > 13.5, "pro", "basic")
        rows["region"] = np.where(chance < 0.5, "north", np.where(chance < 0.8, "south", "west"))
        return nights.run(change(rows), categorical=["plan", "region"])

    night()
    swapped = night(lambda rows: rows.assign(plan=rows["region"], region=rows["plan"]))
    assert "swapped: plan and region" in swapped
    assert "previous levels: region" in night(lambda rows: rows.assign(region=rows["region"].str[0]))
    assert "wrong rows" in night(lambda rows: rows.assign(plan=shuffled(rows["plan"])))
    assert night(lambda rows: rows.assign(plan=rows["plan"].str.upper())) is None
    assert nights.last.drift_["status"].tolist() == ["kept"] * 3


@pytest.mark.parametrize(
    "places",
    [PLACES + 0.5, PLACES[[0, 0, 1, 2]], PLACES * [[1], [1], [1.3]], [*PLACES[:2], [30, 40, -9]], PLACES[1:]],
    ids=["all move", "one grows", "one moves", "one is replaced", "one vanishes"],
)
def test_drift_is_published(nights, places):
    nights.run()
    assert nights.run(nights.table(places)) is None


@pytest.mark.parametrize(("method", "absence"), [("auto", 1), ("gmm", 1), ("kmeans", 1), ("kmeans", 3)])
@pytest.mark.system
def test_a_cluster_that_returns_has_its_id_and_so_have_the_others(nights, method, absence):
    nights.run(method=method)
    ids = nights.ids()
    for gone in range(3):
        for _ in range(absence):
            # With a cluster absent, a mixture may spend its third component on a few rows.
            with allow_warnings("Degenerate"):
                assert nights.run(nights.table(np.delete(PLACES, gone, 0)), method) is None
            assert ids[gone] not in nights.last.cluster_ids_
        assert nights.run(method=method) is None
        assert nights.ids() == ids
        assert ids[gone] in nights.last.get_model().provenance.refit["returned"]


@pytest.mark.parametrize("method", ["kmeans", "kmedoids", "linkage"])
@pytest.mark.system
def test_the_chance_differences_between_wide_nights_hold_none_back(nights, method):
    centres, labels = np.random.default_rng(9).normal(size=(8, 300)), []
    for night in range(3):
        nights.count += 1
        rows = pd.DataFrame(np.random.default_rng(night).normal(centres.repeat(20, axis=0))).add_prefix("c")
        with expect_warnings("constant column", when=night > 0):
            assert nights.run(rows.assign(c0=(rows.index == 7) * float(night == 0)), method, k=8) is None
        labels.append(nights.last.predict(rows).tolist())
    assert labels[0] == labels[1] == labels[2]


@pytest.mark.parametrize("settings", [{"method": "auto"}, {"categorical": "plan"}], ids=["auto", "gmm"])
def test_a_mixture_with_levels_is_refitted_on_a_night_when_a_column_is_stuck(nights, settings):
    def night():
        return nights.table().assign(plan=lambda rows: np.where(rows["a"] > 13.5, "pro", "basic"))

    nights.run(night(), **settings)
    for stuck in (["b"], ["a", "b", "c"]):
        with pytest.warns(dc.DaskclusterWarning):
            assert "now constant" in nights.run(night().assign(**dict.fromkeys(stuck, 1.0)), **settings)


def test_a_few_gross_outliers_are_no_change_of_spread(nights):
    nights.run(nights.table(n_rows=900), k=1)
    table = nights.table(n_rows=900)
    assert nights.run(table.assign(b=table["b"].mask(table.index < 3, 5000)), k=1) is None


def test_a_held_back_run_in_which_a_cluster_returns_can_be_promoted(nights):
    nights.run(method="auto")
    ids = nights.ids()
    nights.run(nights.table(PLACES[:2]), "auto")
    assert nights.run(method="auto", gate={"min_rows": 1000})
    promote(Location.of(nights.out), nights.runs()[-1]["run"])
    assert nights.ids() == ids


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"k": 2}, "k"), ({"method": "kmeans"}, "method"), ({"exclude": "b"}, "choice of columns")],
)
def test_other_settings_start_a_new_line_and_the_old_one_can_go_on(nights, caplog, settings, cause):
    nights.run()
    ids = nights.ids()
    with caplog.at_level(logging.WARNING, "daskcluster"):
        assert nights.run(nights.table(n_rows=30), **settings) is None
    assert f"has another {cause} than the latest run" in caplog.text
    assert nights.last.drift_.empty
    assert nights.run() is None
    assert (nights.ids(), len(nights.last.drift_)) == (ids, 3)


def test_the_order_of_names_and_other_parameters_keep_the_line(nights):
    nights.run(nights.table().assign(c=lambda rows: rows["c"] + rows["a"]), columns="a,b,c")
    sheared = nights.table().assign(c=lambda rows: rows["c"] + rows["a"])
    # A diagonal mixture fits these rows worse, which is the user's choice.
    assert nights.run(sheared, columns="c,b,a", covariance_type="diag") is None
    assert nights.last.get_model().provenance.refit["worse"]


def test_a_job_on_a_matrix_of_distances_fits_afresh(nights, caplog):
    for _ in range(2):
        rows = nights.table(n_rows=30).to_numpy()
        matrix = pd.DataFrame(np.linalg.norm(rows - rows[:, None], axis=2)).add_prefix("row ")
        assert nights.run(matrix, "kmedoids", parameters={"metric": "precomputed"}) is None
    assert (len(nights.runs()), caplog.text) == (2, "")


def test_the_gate_and_the_line_can_be_turned_off(nights):
    nights.run()
    nights.table(n_rows=30).to_parquet(few := nights.folder / "few.parquet")
    (config := nights.folder / "job.yaml").write_text(f"{{data: {few}, k: 3, report: false}}")
    for flags, follows in ((["--no-gate"], True), (["--previous", "none"], False)):
        assert main(["fit", "--config", str(config), "-o", str(nights.out), *flags]) == 0
        assert nights.runs()[-1]["latest"]
        assert dc.load(nights.out).drift_.empty != follows
    assert len(nights.runs()) == 3


def test_runs_that_are_held_back_push_out_no_good_one(nights):
    for n_rows in [N_ROWS] * 4 + [30] * 4:
        nights.run(nights.table(n_rows=n_rows), keep_runs=3)
    assert [run["n_rows"] for run in nights.runs()] == [N_ROWS] * 3 + [30] * 3
    for _ in range(3):
        nights.run(keep_runs=3)
    assert [run["n_rows"] for run in nights.runs()] == [N_ROWS] * 3


@pytest.mark.parametrize("first", [lambda rows: rows["a"], lambda rows: 1.0], ids=["duplicate", "constant"])
def test_a_column_that_was_useless_on_the_first_night_is_used_afterwards(nights, first):
    nights.run(nights.table().assign(b=first), "auto")
    assert nights.last.feature_names_in_.tolist() == ["a", "c"]
    with pytest.warns(dc.DaskclusterWarning, match="gave only its ids"):
        assert nights.run(method="auto") is None
    assert nights.last.feature_names_in_.tolist() == ["a", "b", "c"]


def test_an_id_stays_out_on_a_night_that_does_not_show_it_to_be_one(nights):
    nights.run(nights.table().assign(row=np.arange(N_ROWS)))
    assert (
        nights.run(nights.table().assign(row=np.random.default_rng(0).integers(10**6, size=N_ROWS))) is None
    )
    assert nights.last.feature_names_in_.tolist() == ["a", "b", "c"]
