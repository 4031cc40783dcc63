"""The error and the warning that are addressed to users."""

import inspect
import warnings


class DaskclusterError(ValueError):
    """Bad data, settings or model files. The message names the cause and the remedy; a retry cannot help.

    It is a `ValueError`.

    Examples:
        >>> import daskcluster as dc
        >>> dc.fit([[1.0], [2.0]], k=3)
        Traceback (most recent call last):
            ...
        daskcluster.errors.DaskclusterError: There are fewer rows than clusters...
    """


class NoRowsError(DaskclusterError):
    """The input is empty, or none of its rows can be used."""


class DaskclusterWarning(UserWarning):
    """A fact about the data or the fit that changes how the result should be read.

    It is a `UserWarning`. A fit's warnings are also saved with its model, and shown in its report.

    Examples:
        >>> import warnings
        >>> import daskcluster as dc
        >>> with warnings.catch_warnings(action="error", category=dc.DaskclusterWarning):
        ...     dc.fit("examples/penguins", k=1, columns="body_mass_g")
        Traceback (most recent call last):
            ...
        daskcluster.errors.DaskclusterWarning: Dropped 2 of 344 rows...
    """


def warn(message: str, category: type[Warning] = DaskclusterWarning) -> None:
    """Warn at the user's own line, however deep in this package the cause was found."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("daskcluster."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
