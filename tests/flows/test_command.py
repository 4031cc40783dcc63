import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest


@pytest.mark.system
def test_sigterm_stops_the_temporary_server(tmp_path):
    job = {
        "data": str(Path(__file__).parents[2] / "examples/penguins"),
        "k": 2,
        "output": str(tmp_path / "out"),
        "parameters": {"tol": 0, "max_iter": 10**7},
    }
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    command = [sys.executable, "-m", "daskcluster", "run", tmp_path / "job.yaml"]
    process, children = psutil.Popen(command, stderr=subprocess.PIPE, text=True), []
    try:
        assert any("Read 342 rows" in line for line in process.stderr)
        children = process.children()
        [server] = [child for child in children if "uvicorn" in child.cmdline()]
        process.terminate()
        assert process.wait(60) == 143
        assert not server.is_running()
    finally:
        for member in [process, *children]:
            if member.is_running():
                member.kill()
        process.stderr.close()
