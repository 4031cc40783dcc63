"""Saying which of daskcluster's warnings a block gives. Any other one stays an error."""

import warnings
from contextlib import ExitStack, contextmanager

import pytest

from daskcluster import DaskclusterWarning


@contextmanager
def expect_warnings(*patterns, when=True):
    """Require a warning that matches each pattern. Unless `when` holds, require that there is none."""
    with ExitStack() as stack:
        for pattern in patterns if when else ():
            stack.enter_context(pytest.warns(DaskclusterWarning, match=pattern))
        yield


@contextmanager
def allow_warnings(*patterns):
    """Let these warnings pass, in a test that does not choose its own rows or that fits many tables."""
    with warnings.catch_warnings():
        for pattern in patterns:
            warnings.filterwarnings("ignore", f".*{pattern}", DaskclusterWarning)
        yield
