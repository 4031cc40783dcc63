"""Versions and faults of the stores that need no emulator. The others are in tests/emulators."""

import errno
import ssl
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler

import fsspec
import numpy as np
import pytest
from botocore.exceptions import NoCredentialsError

import daskcluster as dc
from daskcluster.io.files.credentials import scrub, secrets_of
from daskcluster.io.files.faults import is_lasting
from daskcluster.io.files.stores import store_errors
from daskcluster.io.opening import open_source
from tests.support.servers import proxy, serving


@pytest.mark.parametrize("path", ["", "/*.csv", "/0.csv"])
def test_a_file_in_memory_is_read_until_it_changes(path):
    memory, folder = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}"
    memory.pipe_file(f"{folder}/0.csv", b"a\n1\n2\n")
    rows = dc.read(folder + path)
    np.testing.assert_array_equal(rows.compute(scheduler="sync"), [[1], [2]])
    source = open_source(folder + path)
    memory.pipe_file(f"{folder}/0.csv", b"a\n3\n4\n")
    with pytest.raises(dc.DaskclusterError, match="was changed"):
        source.verify()


@pytest.fixture
def web(tmp_path):
    (tmp_path / "0.csv").write_text("a\n1\n2\n")
    with serving(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as address:
        yield address


def test_a_web_servers_listing_needs_no_sizes(web):
    source = open_source(f"{web}/*.csv")
    assert [file.size for file in source.files] == [6]
    source.verify()


@pytest.mark.parametrize(("status", "lasting"), [(400, True), (403, True), (429, False), (503, False)])
def test_a_web_server_that_refuses_has_not_lost_the_file(web, status, lasting):
    with proxy(web, lambda *_: (status, b"")) as address, pytest.raises(OSError, match=str(status)) as caught:
        open_source(f"{address}/0.csv")
    assert is_lasting(caught.value) == lasting


@pytest.mark.parametrize(
    ("error", "lasting"),
    [
        (OSError(errno.ENOSPC, "full"), True),
        (IsADirectoryError(), True),
        (ssl.SSLCertVerificationError(), True),
        (NoCredentialsError(), True),
        (NotImplementedError(), True),
        (ConnectionResetError(), False),
        (TimeoutError(), False),
    ],
)
def test_reporting_a_fault_keeps_whether_it_lasts(error, lasting):
    with pytest.raises(OSError, match="Cannot use") as caught, store_errors(fsspec.filesystem("memory"), "a"):
        raise error
    assert caught.value.__context__ is None
    assert is_lasting(caught.value) == lasting


def test_each_secret_within_a_setting_is_scrubbed():
    options = {
        "connection_string": "AccountName=lake;AccountKey=hunter2==",
        "sas_token": "sv=1&sig=hunter%2B3",
    }
    scrubbed = scrub("lake refused hunter2==, hunter%2B3 and hunter+3", secrets_of("az://in", options))
    assert "hunter" not in scrubbed
    assert scrubbed.startswith("lake refused")
