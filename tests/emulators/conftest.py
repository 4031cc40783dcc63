import asyncio
import os
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pytest

from tests.support.emulated_stores import SECRET
from tests.support.servers import MOTO, started

# They need drivers and emulators that only `make emulator-test` installs.
collect_ignore_glob = [] if "DASKCLUSTER_AZURITE" in os.environ else ["test_*.py"]

GCS = [sys.executable, str(Path(__file__).with_name("gcs_server.py"))]
AZURITE = "--blobHost 127.0.0.1 --blobPort 0 --inMemoryPersistence --disableTelemetry --skipApiVersionCheck"


@dataclass
class Store:
    protocol: str
    address: str

    def options(self, address=None):
        """Credentials are always given, so that no driver asks a metadata server for some."""
        address = address or self.address
        login = f"AccountName=lake;AccountKey={SECRET};BlobEndpoint={address}/lake"
        once = {"retries": {"total_max_attempts": 1}}
        session = {"headers": {"X-Key": SECRET}}
        return {
            "s3": {"endpoint_url": address, "key": "dummy-key", "secret": SECRET, "config_kwargs": once},
            # gcsfs would send a token to Google to learn when it expires.
            "gs": {"endpoint_url": address, "token": "anon", "project": "lake", "session_kwargs": session},
            "az": {"connection_string": f"DefaultEndpointsProtocol=http;{login}"},
        }[self.protocol]

    @property
    def fs(self):
        return fsspec.filesystem(self.protocol, skip_instance_cache=True, **self.options())


@pytest.fixture(scope="module", params=["s3", "gs", "az"])
def store(request, tmp_path_factory):
    command = {
        "s3": MOTO,
        "gs": GCS,
        "az": [os.environ["DASKCLUSTER_AZURITE"], "--silent", *AZURITE.split()],
    }[request.param]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AZURITE_ACCOUNTS", f"lake:{SECRET}")
        with started(command, tmp_path_factory.mktemp(request.param)) as address:
            yield Store(request.param, address)


@pytest.fixture
def bucket(store):
    store.fs.mkdir(name := uuid.uuid4().hex)
    return f"{store.protocol}://{name}"


@pytest.fixture(autouse=True)
def _drivers_retry_without_waiting(monkeypatch):
    import gcsfs.retry
    import s3fs
    from azure.storage.blob.aio import ExponentialRetry

    hurried = SimpleNamespace(**vars(asyncio) | {"sleep": lambda _: asyncio.sleep(0)})
    monkeypatch.setattr(gcsfs.retry, "asyncio", hurried)
    monkeypatch.setattr(s3fs.core, "asyncio", hurried)
    monkeypatch.setattr(ExponentialRetry, "get_backoff_time", lambda *_: 0)
