"""A prediction job refuses empty or broken input and leaves the earlier labels. In Python a batch warns."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable

import daskcluster as dc
from daskcluster.cli import main


def table(seed, n_rows=900):
    random = np.random.default_rng(seed)
    group = random.integers(3, size=n_rows)
    return pd.DataFrame(
        {
            "grams": random.normal(3000 + 900 * group, 150),
            "amount": random.lognormal(3 + group, 1).round(2),
            "refund": random.lognormal(2, 1, n_rows) * (random.random(n_rows) < 0.2),
            "balance": random.normal(7 * (group == 1)),
            "plan": np.where(random.random(n_rows) < 0.8, np.array(["Low", "Mid", "Top"])[group], "Trial"),
        }
    )


FAULTS = {
    "kilograms": ("grams", lambda column: column / 1000),
    "ounces": ("grams", lambda column: column / 28.35),
    "cents": ("amount", lambda column: column * 100),
    "thousands": ("amount", lambda column: column / 1000),
    "cents beside zeros": ("refund", lambda column: column * 100),
    "smaller about zero": ("balance", lambda column: column / 100),
    "inches": ("balance", lambda column: column * 2.54),
    "a code for gaps": ("balance", lambda column: -999.0),
    "zeros": ("balance", lambda column: 0.0),
    "nulls": ("amount", lambda column: np.nan),
    "unseen levels": ("plan", lambda column: "tier " + column),
}


def broken(fault):
    name, change = FAULTS[fault]
    return name, table(1).assign(**{name: lambda rows: change(rows[name])})


@pytest.fixture(scope="module")
def models():
    numbers = {"standardize": True, "exclude": "plan", "transforms": "auto"}
    return {
        "auto": dc.fit(table(0)),
        "kmeans": dc.fit(table(0), 3, method="kmeans", **numbers),
        "drop": dc.fit(table(0), 3, method="kmeans", missing="drop", **numbers),
    }


class Job:
    def __init__(self, folder, model, capsys):
        self.folder, self.capsys = folder, capsys
        model.save(folder / "model", report=False)
        (folder / "in").mkdir()

    def run(self, rows, *flags, name="rows.parquet"):
        """Return the error, or "" if labels were written."""
        file = self.folder / "in" / name
        rows.to_csv(file, index=False) if name.endswith(".csv") else rows.to_parquet(file)
        paths = [str(self.folder / part) for part in ("model", "in", "out")]
        self.capsys.readouterr()
        status = main(["predict", *paths[:2], "-o", paths[2], *flags])
        return self.capsys.readouterr().err if status else ""

    def contents(self):
        return {path: path.read_bytes() for path in (self.folder / "out").rglob("*") if path.is_file()}


@pytest.mark.parametrize("kind", ["auto", "kmeans", "drop"])
def test_a_job_names_the_broken_column_and_leaves_the_labels(models, kind, tmp_path, capsys):
    job = Job(tmp_path, models[kind], capsys)
    assert job.run(table(1)) == ""
    before = job.contents()
    for name, rows in map(broken, FAULTS):
        if name in models[kind].feature_names_in_:
            error = job.run(rows)
            assert f"column {name!r}" in error
            assert error.count("column '") == 1
            assert job.contents() == before
    assert job.run(broken("kilograms")[1][:500], "--no-gate") == ""
    assert len(pd.read_parquet(tmp_path / "out")) == 500


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_empty_input_is_refused(models, format, tmp_path, capsys):
    job, flags = Job(tmp_path, models["auto"], capsys), ["--format", format]
    job.run(table(1), *flags)
    before = job.contents()
    assert "no rows" in job.run(table(1), "--filter", "grams < 0", *flags)
    assert "no rows" in job.run(table(1)[:0], *flags)
    assert "no rows" in job.run(table(1)[:0], "--incremental", *flags)
    (tmp_path / "in/rows.parquet").unlink()
    assert "no rows" in job.run(table(1)[:0], *flags, name="rows.csv")
    assert job.contents() == before
    if format == "delta":
        assert DeltaTable(tmp_path / "out").version() == 0


def test_a_few_rows_that_all_lose_their_label_are_refused(models, tmp_path, capsys):
    assert "column 'amount' is empty" in Job(tmp_path, models["drop"], capsys).run(broken("nulls")[1][:2])


def test_an_incremental_run_judges_the_new_files_alone(models, tmp_path, capsys):
    job = Job(tmp_path, models["auto"], capsys)
    assert job.run(table(2, 5000), "--incremental", name="1.parquet") == ""
    assert job.run(table(3)[:0], "--incremental", name="2.parquet") == ""
    assert "column 'grams'" in job.run(broken("kilograms")[1], "--incremental", name="3.parquet")
    assert len(pd.read_parquet(tmp_path / "out")) == 5000


def test_a_model_json_alone_checks_its_input(models, tmp_path, capsys):
    job = Job(tmp_path, models["auto"], capsys)
    for path in (tmp_path / "model").glob("*.parquet"):
        path.unlink()
    assert "column 'amount'" in job.run(broken("cents")[1])


@pytest.mark.parametrize("fault", FAULTS)
def test_in_python_a_batch_warns_and_a_few_odd_rows_do_not(models, fault):
    name, rows = broken(fault)
    with pytest.warns(dc.DaskclusterWarning, match=f"column {name!r}") as caught:
        labels = models["auto"].predict(rows)
    assert [warning.filename for warning in caught] == [__file__]
    assert models["auto"].predict(rows[:10]).tolist() == labels[:10].tolist()


def test_a_lazy_result_warns_when_it_is_computed(models):
    lazy = models["auto"].predict_proba(dd.from_pandas(broken("kilograms")[1], 1))
    with pytest.warns(dc.DaskclusterWarning, match="column 'grams'"):
        lazy.compute()


@pytest.mark.parametrize("kind", ["auto", "kmeans"])
def test_any_part_of_the_population_passes_and_so_does_drift(models, kind):
    rows, model = table(1, 3000), models[kind]
    labels = model.predict(rows)
    parts = [rows[labels == one] for one in model.cluster_ids_] + [part for _, part in rows.groupby("plan")]
    gaps = rows.assign(amount=rows["amount"].where(rows.index % 3 > 0))
    drifted = rows.assign(grams=rows["grams"] + 400, amount=rows["amount"] * 1.3, balance=rows["balance"] - 1)
    for part in [*parts, gaps, drifted, *(rows[start : start + 25] for start in range(0, 1000, 25))]:
        assert (model.predict(part) >= 0).all()
