"""Reading from the emulated object stores, and making them refuse requests."""

import json
import pickle
import traceback
from contextlib import contextmanager
from urllib.parse import unquote

import numpy as np
import pandas as pd

import daskcluster as dc
from daskcluster.flows.definitions import is_transient
from tests.support.servers import proxy

SECRET = "aHVudGVyMmh1bnRlcjI="


ROWS = pd.DataFrame(np.random.default_rng(0).normal([[0, 0], [9, 9]] * 100), columns=["a", "b"])


def read(url, options):
    return dc.read(url, storage_options=options).compute(scheduler="sync")


@contextmanager
def failing(store, status, when):
    """Options for a store that refuses some requests, and quotes the secret as it does."""
    told = f"Refused {SECRET}"
    code = {400: "InvalidArgument", 401: "Unauthorized", 403: "AccessDenied"}.get(status, "SlowDown")
    body = f"<Error><Code>{code}</Code><Message>{told}</Message></Error>"
    if store.protocol == "gs":
        body = json.dumps({"error": {"code": status, "message": told}})
    refusal = (status, body.encode())
    with proxy(store.address, lambda method, path: when(method, unquote(path)) and refusal) as address:
        yield store.options(address)


def check(error, status):
    # A worker sends its error back pickled.
    assert SECRET.encode() not in (sent := pickle.dumps(error))
    assert is_transient(pickle.loads(sent)) == (status in (429, 503))
    assert isinstance(error, PermissionError) == (status in (401, 403))
    assert SECRET not in "".join(traceback.format_exception(error))
