"""Checks on reference data that is not in the repository. DASKCLUSTER_DATA names its folder."""

import os
from pathlib import Path

import pytest

collect_ignore_glob = [] if os.environ.get("DASKCLUSTER_DATA") else ["test_*.py"]


@pytest.fixture(scope="session")
def data_folder():
    return Path(os.environ["DASKCLUSTER_DATA"])
