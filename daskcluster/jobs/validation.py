"""What the sections of a config share: no unknown keys, errors of one line, and ${NAME}."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.credentials import scrub


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = list(cls.model_fields)
        if unknown := [str(key) for key in given if key not in known]:
            raise ValueError("; ".join(_name_unknown(key, known) for key in unknown))
        return given


def explain(error: ValidationError) -> str:
    """Name each bad key with its fault, in one line."""
    faults = []
    for fault in error.errors():
        key = ".".join(str(step) for step in fault["loc"])
        if fault["type"] == "missing":
            faults.append(f"{key} is required")
        elif fault["type"] == "value_error":
            faults.append(f"{key}: {fault['ctx']['error']}".removeprefix(": "))
        elif "storage_options" in fault["loc"] or isinstance(fault["input"], dict | list):
            # The value may be or hold a credential.
            faults.append(f"{key}: {fault['msg']}")
        else:
            faults.append(f"{key}: {fault['msg']}, not {fault['input']!r}")
    return scrub("; ".join(faults))


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """Nested settings with `change` applied to every text among their values."""
    if isinstance(value, Mapping):
        return {name: each_text(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def variable(key: str, reference: re.Match[str]) -> str:
    """The present value of a ${NAME} that was found under `key`."""
    if reference[1] not in os.environ:
        raise DaskclusterError(
            f"{key} refers to {reference[0]}, which is not set. Export it where the job runs."
        )
    return os.environ[reference[1]]


def _name_unknown(key: str, known: list[str]) -> str:
    # Without its space, `secret:abc` is all key.
    key = key.partition(":")[0] + ":..." if ":" in key else key
    if near := get_close_matches(key.lower(), known, n=2, cutoff=0.7):
        return f"unknown key {key!r} (did you mean {' or '.join(map(repr, near))}?)"
    return f"unknown key {key!r} (the keys are {', '.join(known)})"
