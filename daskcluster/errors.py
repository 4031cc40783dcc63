"""The error and the warning that are addressed to users."""

import inspect
import warnings


class DaskclusterError(ValueError):
    """Bad data, settings or model files. The message names the cause and the remedy; a retry cannot help."""


class DaskclusterWarning(UserWarning):
    """A fact about the data or the fit that changes how the result should be read."""


def warn(message: str, category: type[Warning] = DaskclusterWarning) -> None:
    """Warn at the user's own line, however deep in this package the cause was found."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("daskcluster."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
