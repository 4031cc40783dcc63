"""Where passes run: threads, a cluster that the job starts and closes, or a scheduler that it joins."""

from __future__ import annotations

import json
import signal
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

import dask
from dask.utils import parse_timedelta

from daskcluster.engine.workers import (
    POLL_SECONDS,
    TIMEOUT_KEY,
    await_workers,
    check_versions,
    worker_timeout,
)
from daskcluster.errors import DaskclusterError

# Importing distributed is slow, and a job on threads has no use for it.
if TYPE_CHECKING:
    from distributed import Client, Security


@contextmanager
def open_cluster(kind: str, timeout: str | None = None, **options: Any) -> Iterator[Client | None]:
    """Yield the current client once its workers are ready, or None for Dask's threads."""
    with ExitStack() as stack:
        stack.enter_context(unwinding_on_sigterm())
        if kind == "threads":
            yield None
            return
        from daskcluster.engine.provisioning import class_cluster, local_cluster

        if timeout is not None:
            stack.enter_context(dask.config.set({TIMEOUT_KEY: timeout}))
        connect: Any = {"local": local_cluster, "scheduler": existing_scheduler, "class": class_cluster}[kind]
        client = stack.enter_context(connect(**options))
        stack.enter_context(_naming_a_lost_scheduler(client))
        await_workers(client, options.get("workers") or 1)
        check_versions(client)
        yield client


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into SystemExit, since dying at once would leave batch jobs and pods behind."""
    # Only the main thread can set a handler. One that is set already, such as Prefect's, raises on its own.
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
    ):
        yield
        return
    received = False

    def leave(number: int, _: FrameType | None) -> None:
        nonlocal received
        # A batch system and a wrapping script may each send one, and the second must not stop the closing.
        if not received:
            received = True
            raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is leave:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def _naming_a_lost_scheduler(client: Client) -> Iterator[None]:
    address = client.scheduler.address
    try:
        yield
    except Exception as error:
        # The loss surfaces as a cancelled future, a closed stream or a closed client.
        if client.status == "running" or isinstance(error, DaskclusterError):
            raise
        raise ConnectionError(
            f"The connection to the Dask scheduler at {address} was lost. Check its log, and run again."
        ) from error


@contextmanager
def existing_scheduler(
    address: str | None = None,
    scheduler_file: str | None = None,
    workers: int | None = None,
    **tls_files: str,
) -> Iterator[Client]:
    """Connect, and leave the scheduler running. It forgets a client's tasks and data when the client closes.

    `workers` is only waited for: their number is up to the scheduler's owner.
    """
    security = _security(tls_files) if tls_files else None
    # A mistyped address should not take the default wait for workers to fail, so only a chosen wait applies.
    deadline = time.monotonic() + (worker_timeout() if dask.config.get(TIMEOUT_KEY, None) else 0)
    while True:
        # Each try reads the file again, as it may be left from an earlier scheduler.
        target = _read_address(Path(scheduler_file).expanduser()) if scheduler_file else str(address)
        try:
            client = _connect(target, security)
            break
        except TimeoutError:
            if time.monotonic() >= deadline:
                raise
    with client, client.as_current():
        yield client


def _security(files: dict[str, str]) -> Security:
    from distributed import Security

    paths = {key: Path(name).expanduser() for key, name in files.items()}
    for key, path in paths.items():
        if not path.is_file():
            raise DaskclusterError(f"cluster.{key}: there is no file {path}. Give the path of a PEM file.")
    security = Security(
        require_encryption=True,
        tls_ca_file=str(paths["tls_ca_file"]),
        tls_client_cert=str(paths["tls_cert"]),
        tls_client_key=str(paths["tls_key"]) if "tls_key" in paths else None,
    )
    try:
        security.get_connection_args("client")
    except OSError as error:
        raise DaskclusterError(
            f"Cannot load the cluster's TLS files ({error}). They must be readable PEM files, and tls_key, "
            "or else tls_cert itself, must hold the certificate's key."
        ) from error
    return security


def _read_address(file: Path) -> str:
    limit, start = worker_timeout(), time.monotonic()
    while True:
        try:
            return str(json.loads(file.read_bytes())["address"])
        except FileNotFoundError:
            fault = "did not appear"
        except (ValueError, KeyError, TypeError):
            # The scheduler may be writing it.
            fault = "did not name an address"
        if time.monotonic() - start > limit:
            raise TimeoutError(
                f"The scheduler file {file} {fault} within {limit:g} seconds. Start `dask scheduler` with "
                "this --scheduler-file on a shared disk, or raise cluster.timeout."
            )
        time.sleep(POLL_SECONDS)


def _connect(address: str, security: Security | None) -> Client:
    from distributed import Client

    if security and "://" not in address:
        address = f"tls://{address}"
    if security and address.startswith("tcp://"):
        raise DaskclusterError(f"TLS files are given, but {address} is not encrypted. Use a tls:// address.")
    seconds = min(worker_timeout(), parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))
    try:
        # A default client that fails to connect stays the default, and later fits would wait on it.
        return Client(address, security=security, timeout=seconds, set_as_default=False)
    except ValueError as error:
        raise DaskclusterError(
            f"{address!r} is not a scheduler's address ({error}). Write it as tcp://HOST:PORT."
        ) from error
    except TypeError as error:
        if security or not address.startswith("tls://"):
            raise
        raise DaskclusterError(
            f"The scheduler at {address} needs TLS. Set cluster.tls_ca_file, tls_cert and tls_key."
        ) from error
    except OSError as error:
        # Dask retries a refused connection, and then raises a plain OSError.
        if type(error) is OSError or isinstance(error, TimeoutError):
            raise TimeoutError(
                f"No Dask scheduler answered at {address}. Check the address and that the scheduler runs, "
                "or set cluster.timeout to wait longer for it."
            ) from error
        # Trying again cannot mend a certificate.
        lasting = isinstance(error.__cause__, ssl.SSLCertVerificationError)
        raise (DaskclusterError if lasting else ConnectionError)(
            f"The connection to {address} failed ({error.__cause__ or error}). Check that it is a Dask "
            "scheduler, that both sides use TLS or neither does, and that their certificates match."
        ) from error
