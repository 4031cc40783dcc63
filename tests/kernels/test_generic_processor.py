import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.system
def test_the_kernels_are_right_without_wide_vectors_or_fused_products(tmp_path):
    folder = Path(__file__).parent
    files = [
        folder / name
        for name in (
            "test_simd.py",
            "../estimation/test_gaussian.py",
            "test_centroid_kernel.py",
            "test_tiles.py",
        )
    ]
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files],
        env=os.environ | settings | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert list(tmp_path.rglob("*.nbc")), "the kernels were not compiled afresh and cached"
