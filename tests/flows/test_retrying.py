import errno
import ssl

import pytest
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError
from distributed.scheduler import KilledWorker

from daskcluster.errors import DaskclusterError
from daskcluster.flows.definitions import is_transient


def test_faults_that_may_pass_are_transient():
    lost = [KilledWorker("key", None, 3), FutureCancelledError("key", "lost"), CommClosedError()]
    assert all(map(is_transient, [*lost, OSError("503"), OSError(errno.EIO, ""), TimeoutError()]))


@pytest.mark.parametrize(
    "error",
    [
        DaskclusterError(),
        PermissionError(),
        FileNotFoundError(),
        OSError(errno.EROFS, ""),
        ssl.SSLCertVerificationError(),
        MemoryError(),
        KeyError(),
    ],
)
def test_faults_that_need_mending_are_not(error):
    assert not is_transient(error)
