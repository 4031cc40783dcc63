"""The flags and keys that say how a job's input is read."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.jobs.config import JobConfig

PENGUINS = Path(__file__).parents[2] / "examples/penguins"
BIRDS = pd.read_parquet(PENGUINS).dropna(subset="body_mass_g")
MASS = ["-k", "1", "--columns", "body_mass_g", "-o", "out"]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "condition"),
    [
        ("year>=2008", ("year", ">=", "2008")),
        ("land = 'Trinidad and Tobago'", ("land", "==", "Trinidad and Tobago")),
        ("land != Côte d'Ivoire", ("land", "!=", "Côte d'Ivoire")),
        ("state in WA, OR, CA", ("state", "in", ["WA", "OR", "CA"])),
        ("land not in ['Korea, South', \"a<b\"]", ("land", "not in", ["Korea, South", "a<b"])),
    ],
)
def test_a_filter_as_text(text, condition):
    assert JobConfig(data="in", k=2, output="out", filters=text).filters == [condition]


@pytest.mark.parametrize(
    "text",
    [
        "island != Dream and year >= 2008",
        "island != 'Dream' AND island != 'Biscoe'",
        "island != Dream or Biscoe",
        "island in Dream,Biscoe & year>2007",
        "2007 < year < 2009",
    ],
)
def test_several_conditions_in_one_filter_are_refused(text, capsys):
    assert main(["fit", str(PENGUINS), *MASS, "--filter", text]) == 1
    assert "several conditions" in capsys.readouterr().err


def test_filters_take_the_date_and_are_recorded():
    flags = ["--filter", "year >= {date-1:%Y}", "--date", "2009-01-01", "--weights", "flipper_length_mm"]
    assert main(["fit", str(PENGUINS), *MASS, *flags]) == 0
    kept = BIRDS.query("year >= 2008")
    assert_allclose(dc.load("out").means_, [[np.average(kept.body_mass_g, weights=kept.flipper_length_mm)]])
    [report] = Path("out").rglob("report.html")
    assert "year &gt;= 2008" in report.read_text(encoding="utf-8")


def test_labels_are_written_when_a_filter_prunes_a_whole_location():
    places = map(str, sorted(PENGUINS.glob("island=*")))
    assert main(["fit", *places, *MASS, "--filter", "island != Dream", "--labels"]) == 0
    [folder] = Path("out").rglob("labels")
    assert (pd.read_parquet(folder).label == 0).sum() == (BIRDS.island != "Dream").sum()


def test_a_prediction_reads_as_the_fit_did():
    Path("a.csv").write_bytes("größe|b\n1.200|1\n3.400|2\n".encode("latin-1"))
    text = ["--encoding", "latin-1", "--separator", "|"]
    marks = ["--thousands", ".", "--decimal", ","]
    assert main(["fit", "a.csv", "-k", "1", "-o", "out", "--covariance-type", "diag", *text, *marks]) == 0
    assert_allclose(dc.load("out").means_, [[2300, 1.5]])
    for flags in ([], text, [*text, *marks]):
        assert main(["predict", "out", "a.csv", "-o", "labels", "--log-density", *flags]) == 0
        assert_allclose(
            pd.read_parquet("labels").log_density, dc.load("out").score_samples([[1200, 1], [3400, 2]])
        )


def test_an_output_inside_the_input_is_refused_before_anything_is_written(capsys):
    Path("lake").mkdir()
    BIRDS.to_parquet("lake/a.parquet")
    assert main(["fit", "lake", "-k", "1", "-o", "lake/out"]) == 1
    assert "lies inside" in capsys.readouterr().err
    assert not Path("lake/out").exists()


def test_sections_whose_entries_are_commented_out_are_empty():
    sections = "parameters:\n  # tol: 0\ncluster:\nstorage_options:\nexclude: []\n"
    Path("job.yaml").write_text(f"data: in\nk: 2\noutput: out\n{sections}")
    assert JobConfig.from_file("job.yaml") == JobConfig(data="in", k=2, output="out")


def test_unchanged_input_is_fitted_again_to_take_another_models_ids():
    job = ["fit", str(PENGUINS), *MASS, "--no-report"]
    assert main(job) == 0
    dc.fit(BIRDS, 2, columns="body_mass_g", method="kmeans").save("champion", report=False)
    for previous in ("champion", "champion", "out"):
        assert main([*job, "--previous", previous]) == 0
        assert len(list(Path("out/runs").iterdir())) == 2
    assert not dc.load("out").drift_.empty


def test_header_skip_rows_and_comment_reach_a_fit_and_a_prediction():
    Path("a.csv").write_text("9,9\n5,7\n1,2\n%8,8\n3,6\n")
    lines = ["--skip-rows", "1", "--comment", "%"]
    for header, means in (("--no-header", [3, 5]), ("--header", [2, 4])):
        assert main(["fit", "a.csv", "-k", "1", "-o", "out", "--method", "kmeans", header, *lines]) == 0
        assert_allclose(dc.load("out").cluster_centers_, [means])
    assert main(["predict", "out", "a.csv", "-o", "labels", "--header", *lines]) == 0
    assert len(pd.read_parquet("labels")) == 2


def test_an_option_that_the_format_does_not_use_is_named():
    with pytest.warns(dc.DaskclusterWarning, match="`encoding` does not apply to Parquet"):
        dc.read(PENGUINS, encoding="utf-8")
    with pytest.raises(dc.DaskclusterError, match="`skip_rows` does not apply to Parquet"):
        dc.read(PENGUINS, skip_rows=1)
