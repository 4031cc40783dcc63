"""What the sections of a config share: no unknown keys, and errors of one line."""

from __future__ import annotations

from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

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
        else:
            faults.append(f"{key}: {fault['msg']}, not {fault['input']!r}")
    return "; ".join(faults)


def _name_unknown(key: str, known: list[str]) -> str:
    if near := get_close_matches(key.lower(), known, n=2, cutoff=0.7):
        return f"unknown key {key!r} (did you mean {' or '.join(map(repr, near))}?)"
    return f"unknown key {key!r} (the keys are {', '.join(known)})"
