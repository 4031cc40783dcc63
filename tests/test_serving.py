"""The MLflow recipe of the manual, behind MLflow's own server."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pandas as pd
import psutil
import pytest

import daskcluster as dc


@pytest.mark.system
def test_a_served_model_labels_single_rows_with_levels_and_gaps(tmp_path):
    import mlflow

    penguins = pd.read_csv("examples/penguins.csv")[["bill_length_mm", "flipper_length_mm", "island"]]
    model = dc.fit(penguins, 3, categorical=["island"], missing="keep")
    model.save(tmp_path / "model", report=False)
    mlflow.pyfunc.save_model(
        tmp_path / "served",
        python_model="examples/mlflow_model.py",
        artifacts={"model": str(tmp_path / "model")},
        pip_requirements=["daskcluster"],
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = f"-m mlflow models serve --env-manager local --host 127.0.0.1 --port {port} -m served".split()
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    server = psutil.Popen(
        [sys.executable, *command], cwd=tmp_path, env=os.environ | path, stderr=subprocess.STDOUT
    )
    try:
        while True:
            assert server.poll() is None
            with suppress(httpx.TransportError):
                httpx.get(f"http://127.0.0.1:{port}/ping").raise_for_status()
                break
            time.sleep(0.3)
        rows = penguins.iloc[[0, 3, 200, 300]]
        for (_, row), label in zip(rows.iterrows(), model.predict(rows), strict=True):
            record = {name: None if pd.isna(value) else value for name, value in row.items()}
            answer = httpx.post(
                f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": [record]}, timeout=90
            )
            assert answer.json() == {"predictions": [label]}
    finally:
        for process in (*server.children(recursive=True), server):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait()
