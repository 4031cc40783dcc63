"""A job with `by` publishes all groups as one run, and its refits keep each group's ids."""

import json

import numpy as np
import pandas as pd
import pytest

import daskcluster as dc
from daskcluster.errors import DaskclusterError
from daskcluster.jobs.config import PredictConfig
from daskcluster.jobs.prediction import run_prediction
from daskcluster.store.model_files import read_model
from tests.support.expectations import allow_warnings
from tests.support.outputs import Output

slow = pytest.mark.system
STORES = {"007": [[30, 10], [50, 10]], "7": [[30, 40], [50, 40]], "../b|*": [[35, 20], [35, 45]]}


class Stores(Output):
    def night(self, stores=STORES, change=lambda frame: frame, **settings):
        """Run the job on a new night's rows, and return the run's id."""
        self.n_nights += 1
        random = np.random.default_rng(self.n_nights)
        frames = [
            pd.DataFrame(random.normal(random.permutation(np.repeat(places, 60, axis=0))), columns=["x", "y"])
            for places in stores.values()
        ]
        rows = pd.concat(frames, keys=list(stores), names=["store", None]).reset_index("store")
        change(rows.reset_index(drop=True)).to_parquet(self.folder / f"{self.n_nights}.parquet")
        return self.again(**settings)

    def again(self, **settings):
        with allow_warnings("Skipped as too small"):
            return self.run(
                self.n_nights, **{"by": "store", "k": 2, "method": "kmeans", "gate": None} | settings
            )

    def ids(self, stores=STORES):
        models = dc.load(self.path)
        return {key: models[key].predict(np.array(places, float)).tolist() for key, places in stores.items()}

    def model(self, run):
        return read_model(f"{self.path}/runs/{run}")


@pytest.fixture
def out(tmp_path, capsys):
    return Stores(tmp_path, capsys)


def test_a_run_has_all_groups_and_their_labels_and_is_not_repeated(out):
    run = out.night(labels={"keep": "x"})
    labels, rows = pd.read_parquet(f"{out.path}/runs/{run}/labels"), pd.read_parquet(out.folder / "1.parquet")
    assert labels["store"].tolist() == rows["store"].tolist()
    assert labels["label"].tolist() == dc.load(out.path).predict(rows).tolist()
    assert labels.groupby(["store", "label"]).size().tolist() == [60] * 6
    assert out.again(labels={"keep": "x"}) == run


@slow
@pytest.mark.parametrize("method", ["kmeans", "gmm"])
def test_each_group_keeps_its_ids_through_an_absence_and_a_rollback(out, method):
    good, first = out.night(method=method), out.ids()
    absent = out.night({key: STORES[key] for key in ("007", "7")}, method=method)
    assert out.model(absent).provenance.gate["groups"] == {"new": 0, "lost": 1, "changed": 0}
    out.night(replaced := STORES | {"7": [[30, 40], [90, 90]]}, method=method)
    assert out.ids(replaced) == first | {"7": [first["7"][0], 2]}

    out.command("promote", out.path, good)
    assert "rolled back" in out.model(out.again(method=method)).provenance.held_back
    out.night(replaced := STORES | {"7": [[30, 40], [-20, 70]]}, method=method, keep_runs=1)
    assert out.ids(replaced) == first | {"7": [first["7"][0], 3]}
    assert len(out.runs()) == len(list(out.folder.glob("out/runs/*"))) == 1


@slow
@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda rows: rows.assign(x=rows["x"] * 2.54), "max_unit_ratio"),
        (lambda rows: rows.assign(x=rows["y"], y=rows["x"]), "swapped"),
        (lambda rows: rows.assign(y=1.0), "now constant"),
        (lambda rows: rows.assign(store=rows["store"].where(rows.index % 2 == 0)), "max_missing_rise"),
        (lambda rows: rows.assign(store="shop " + rows["store"]), "max_lost_groups"),
        (lambda rows: rows.assign(y=rows["y"] + 200), "max_vanished_weight|max_shift"),
    ],
)
def test_a_fault_of_the_whole_input_holds_all_groups_back(out, change, fault):
    good = out.night()
    with allow_warnings("constant", "gap in store"):
        held = out.night(change=change)
    assert any(word in out.model(held).provenance.held_back for word in fault.split("|"))
    assert out.marked("latest") == [good]
    out.command("promote", out.path, held)
    assert out.marked("latest") == [held]


@slow
def test_without_k_a_named_method_sweeps_and_keeps_its_line(out):
    out.night(k=None)
    ids = out.ids()
    assert out.model(out.night(k=None)).provenance.refit
    assert out.ids() == ids
    assert dc.load(out.path).groups_["k"].tolist() == [2, 2, 2]


def test_a_key_that_is_called_as_a_column_of_the_labels_is_refused(out):
    with pytest.raises(DaskclusterError, match="Rename that column of `by`"):
        out.night(change=lambda rows: rows.rename(columns={"store": "label"}), by="label", labels=True)


@slow
def test_one_broken_group_does_not_hold_the_others_back(out):
    stores = {str(number): [[30, 10 + number], [50, 10]] for number in range(6)}
    out.night(stores)
    run = out.night(stores | {"0": [[3000, 1000], [5000, -70]]}, gate=True)
    assert out.marked("latest") == [run]


@slow
def test_grouped_and_single_models_are_lines_of_their_own(out):
    grouped, first = out.night(), out.ids()
    with pytest.raises(DaskclusterError, match="has no `by`"):
        out.again(by=None, previous="latest")
    out.again(by=None, columns="x,y", update=True, names={0: "a"})
    with pytest.raises(DaskclusterError, match="without `by`"):
        out.again(previous="latest")
    assert (
        out.model(out.night()).provenance.refit["previous_created"] == out.model(grouped).provenance.created
    )
    assert out.ids() == first


@pytest.mark.parametrize("settings", [{"update": True}, {"names": "0=a"}])
def test_what_cannot_go_with_by_is_refused(out, settings):
    with pytest.raises(DaskclusterError, match="cannot go with `by`"):
        out.night(**settings)


@slow
def test_the_commands(out):
    out.night(change=lambda rows: rows.head(241))
    fit = ["fit", out.folder / "1.parquet", "-k", 2, "--by", "store", "-o", out.path]
    assert "store" not in out.command(*fit, "--check")
    printed = out.command(*fit)
    assert "gmm by store, k=2" in printed
    assert "2 with a model, 1 without" in printed
    assert len(list(out.folder.glob("out/runs/*/report.html"))) == 1
    shown = json.loads(out.command("show", out.path, "--json"))
    assert {row["key"][0]: row["k"] for row in shown["groups"]} == {"007": 2, "7": 2, "../b|*": None}
    assert "2 groups" in out.command("runs", out.path)
    assert "drift_" in out.command("compare", out.path, out.path, status=1)
    assert "to_sql" in out.command("sql", out.path, "sales", status=1)


@slow
def test_an_incremental_prediction_counts_the_rows_without_a_model(out):
    out.night()
    rows, data = pd.read_parquet(out.folder / "1.parquet"), out.folder / "new"
    data.mkdir()
    config = PredictConfig(model=out.path, data=data, output=out.folder / "labels", incremental=True)
    for number in (1, 2):
        rows.assign(store=["unseen"] * 5 + [None] * 2 + rows["store"].tolist()[7:]).to_parquet(
            data / f"{number}.parquet"
        )
        written = run_prediction(config)
    assert (written["n_reused"], written["n_unlabelled"]) == (1, 14)
    assert (written["unrouted"]["unseen"], written["unrouted"]["no_key"]) == (10, 4)
