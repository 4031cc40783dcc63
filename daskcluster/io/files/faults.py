"""What a store's failure means. Each driver says so in a way of its own, and none of them is imported."""

from __future__ import annotations

import errno
import ssl
from collections.abc import Iterator
from http import HTTPStatus

# Stores raise these by class, with no errno.
_LASTING = (PermissionError, FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
_LASTING_CODES = {
    errno.EROFS,
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EFBIG,
    errno.ENAMETOOLONG,
    errno.ELOOP,
    errno.EINVAL,
    errno.ENOSYS,
}
_BUGS = (AttributeError, LookupError, NotImplementedError)
_DRIVERS = {"aiobotocore", "aiohttp", "azure", "botocore", "gcsfs", "google", "requests"}
# botocore, Azure and Google raise these when they cannot log in, before the store is asked.
_NO_LOGIN = {
    "NoCredentialsError",
    "PartialCredentialsError",
    "ProfileNotFound",
    "ClientAuthenticationError",
    "DefaultCredentialsError",
    "RefreshError",
}
_BY_STATUS: dict[int, type[OSError]] = {
    HTTPStatus.UNAUTHORIZED: PermissionError,
    HTTPStatus.FORBIDDEN: PermissionError,
    HTTPStatus.NOT_FOUND: FileNotFoundError,
    HTTPStatus.GONE: FileNotFoundError,
    HTTPStatus.REQUEST_TIMEOUT: OSError,
    HTTPStatus.TOO_MANY_REQUESTS: OSError,
}


def is_lasting(error: OSError) -> bool:
    """Return whether retrying cannot help. A certificate that fails its check is a ValueError."""
    return isinstance(error, (*_LASTING, ValueError)) or error.errno in _LASTING_CODES


def is_from_driver(error: BaseException) -> bool:
    """Return whether a store's driver raised the error, which is then no sign of a damaged file."""
    return _package(type(error)) in _DRIVERS or _status(error) is not None


def root_cause(error: BaseException) -> BaseException:
    """Return the cause of a web failure, which fsspec reports as a missing file, or else the error."""
    cause = error.__cause__
    from_web = isinstance(cause, TimeoutError) or _package(type(cause)) == "aiohttp"
    return cause if cause and from_web and isinstance(error, FileNotFoundError) else error


def builtin_equivalent(error: BaseException) -> tuple[type[OSError], int | None]:
    """Return the built-in class for a driver's error, with an errno if only that marks it as lasting."""
    causes = list(_causes(error))
    if any(isinstance(link, ssl.SSLCertVerificationError) for c in causes for link in (c, c.__context__)):
        return OSError, errno.EINVAL
    for cause in causes:
        if kind := next((kind for kind in _LASTING if isinstance(cause, kind)), None):
            return kind, None
        if isinstance(cause, OSError) and cause.errno in _LASTING_CODES:
            return OSError, cause.errno
        # S3 sends some timeouts and conflicts with the status of a bad request.
        if isinstance(cause, TimeoutError) or getattr(cause, "errno", None) == errno.EBUSY:
            break
        if status := _status(cause):
            if status in _BY_STATUS:
                return _BY_STATUS[status], None
            return OSError, errno.EINVAL if status < 500 or status == HTTPStatus.NOT_IMPLEMENTED else None
        names = {kind.__name__ for kind in type(cause).__mro__}
        if names & _NO_LOGIN and not getattr(cause, "retryable", False):
            return PermissionError, None
    return OSError, errno.EINVAL if isinstance(error, _BUGS) else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _status(error: BaseException) -> int | None:
    """Return the HTTP status of a refusal, as botocore, Azure, aiohttp or gcsfs records it."""
    if type(error) is OSError and str(error).startswith("Forbidden"):
        # That word is all that gcsfs keeps of it.
        return HTTPStatus.FORBIDDEN
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = next(filter(None, (getattr(error, n, None) for n in ("status_code", "status", "code"))), 0)
    return int(status) if str(status).isdecimal() and 400 <= int(status) < 600 else None
