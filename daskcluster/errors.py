"""The error and the warning that are addressed to users."""


class DaskclusterError(ValueError):
    """Bad data, settings or model files. The message names the cause and the remedy; a retry cannot help."""


class DaskclusterWarning(UserWarning):
    """A fact about the data or the fit that changes how the result should be read."""
