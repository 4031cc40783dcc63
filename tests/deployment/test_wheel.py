"""The package as users install it, run from outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(
    "DASKCLUSTER_DEPLOYMENT" not in os.environ, reason="run by `make deployment-test`"
)

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def run_job(site, folder, *prefix, **variables):
    """Sweep the penguins with the package in `site`, and check that it is the one in use."""
    shutil.copytree(ROOT / "examples/penguins", folder / "penguins")
    options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(site)} | variables, "text": True}
    where = subprocess.check_output(
        [sys.executable, "-c", "import daskcluster as d; print(d.__file__)"], **options
    )
    assert Path(where.strip()).parent == site / "daskcluster"
    assert (site / "daskcluster/py.typed").exists()
    job = ["fit", "penguins", "-k", "1..4", "--exclude", "year", "-o", "out", "--json"]
    result = json.loads(
        subprocess.check_output([*prefix, sys.executable, site / "bin/daskcluster", *job], **options)
    )
    assert result["k"] == 3
    assert (folder / result["path"] / "report.html").stat().st_size > 10_000


def test_a_read_only_wheel_with_no_writable_home_runs_the_job(tmp_path):
    subprocess.run([*PIP, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT], check=True)
    site = tmp_path / "site"
    subprocess.run(
        [*PIP, "install", "--no-deps", "--no-index", "--target", site, *tmp_path.glob("*.whl")], check=True
    )
    before = set(site.rglob("*"))
    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    # Root ignores permissions unless it gives up that capability.
    prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    try:
        run_job(site, tmp_path, *prefix, HOME=str(site), XDG_CACHE_HOME=str(site))
    finally:
        subprocess.run(["chmod", "-R", "u+w", site], check=True)
    assert set(site.rglob("*")) == before


def test_an_install_from_a_git_url_runs_the_job(tmp_path):
    site = tmp_path / "site"
    install = ["install", "--no-deps", "--no-build-isolation", "--target", site, f"git+{ROOT.as_uri()}"]
    subprocess.run([*PIP, *install], check=True)
    run_job(site, tmp_path)


def test_an_install_with_numpy_alone_scores_a_stored_model(tmp_path):
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", "--no-deps", "--no-build-isolation", "--target", site, ROOT], check=True)
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (site / folder.name).symlink_to(folder)
    stored = ROOT / "tests/release/stored/v1"
    program = (
        "import sys; from daskcluster.scoring import load;"
        "print(load(sys.argv[1]).predict({'x': [20, 0, 40], 'y': [0, 20, 40]}).tolist())"
    )
    # With -S, Python sees no other installed package.
    command = [sys.executable, "-S", "-c", program, stored / "gmm"]
    labels = subprocess.check_output(command, cwd=tmp_path, env={"PYTHONPATH": str(site)})
    assert json.loads(labels) == json.loads((stored / "labels.json").read_text())["gmm"]
