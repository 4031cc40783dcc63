"""Reading a config: its YAML, and sections that refuse unknown keys and explain a fault in one line."""

from __future__ import annotations

import os
import re
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.credentials import scrub

MAX_CONFIG_BYTES = 2**20


class _Loader(yaml.SafeLoader):
    """A loader whose scalars mean what they mean in JSON, and which refuses a key that is set twice.

    PyYAML's own rules read `1e-6` as text, a column named `no` as false, and a folder named `2026-01-31` as a
    date.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), []
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is set twice", problem_mark=key.start_mark)
            seen.append(key.value)
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        if _expanded_size(node, {}) > MAX_CONFIG_BYTES:
            problem = f"its aliases expand to more than {MAX_CONFIG_BYTES:,} characters; nest fewer"
            raise yaml.MarkedYAMLError(problem=problem)
        # When it builds depth first, PyYAML refuses a value that contains itself.
        return self.construct_object(node, deep=True)


def _expanded_size(node: yaml.Node, sizes: dict[yaml.Node, int]) -> int:
    """Return the characters in a node with its aliases written out, visiting each node once."""
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value)
    if node not in sizes:
        sizes[node] = 0
        children = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        sizes[node] = 1 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[node]


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "merge": r"<<",
    "int": r"[-+]?(0|[1-9]\d*(_\d{3})*)",
    "float": r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


# What to do about the problems that PyYAML reports with these words.
_REMEDIES = {
    "'\\t'": "use spaces, not tabs",
    "escape": "put a path with backslashes in single quotes",
    "unhashable": "put a value that starts with { in quotes",
}


def parse_yaml(text: str | bytes, origin: str) -> Any:
    """Return the plain values in `text`, which messages call `origin`."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        # A secret that starts with * or ! reads as an alias or a tag, and the error itself quotes its line.
        problem = re.sub(r"(alias|tag|handle) ['\"].*", r"\1; put the value in quotes", str(error.problem))
        remedies = "".join(f"; {remedy}" for words, remedy in _REMEDIES.items() if words in problem)
        raise DaskclusterError(f"{origin}{line}: not valid YAML: {problem}{remedies}.") from None
    except yaml.YAMLError as error:
        raise DaskclusterError(f"{origin} is not a YAML text file. Save it as UTF-8.") from error
    except (RecursionError, ValueError, LookupError, AttributeError):
        raise DaskclusterError(
            f"{origin} nests its values too deeply, or has one that does not suit its type, as in `!!int x`."
        ) from None


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with Path(path).expanduser().open("rb") as stream:
            content = stream.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise DaskclusterError(f"Cannot read the config {path}: {error.strerror}.") from error
    if len(content) > MAX_CONFIG_BYTES:
        raise DaskclusterError(
            f"{path} is larger than {MAX_CONFIG_BYTES:,} bytes, the limit for a config. Check that it is "
            "the config and not the data, and name many files or columns by a pattern."
        )
    settings = parse_yaml(content, str(path))
    if not isinstance(settings, dict):
        raise DaskclusterError(f"{path} must hold keys and values, such as data and output.")
    return settings


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True, defer_build=True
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
            faults.append(f"{key}: {fault['ctx']['error']}".removeprefix(": ").removesuffix("."))
        elif "storage_options" in fault["loc"] or isinstance(fault["input"], dict | list):
            # The value may be or hold a credential.
            faults.append(f"{key}: {fault['msg']}")
        else:
            faults.append(f"{key}: {fault['msg']}, not {fault['input']!r}")
    return scrub("; ".join(faults))


def _name_unknown(key: str, known: list[str]) -> str:
    # Without its space, `secret:abc` is all key.
    key = key.partition(":")[0] + ":..." if ":" in key else key
    if near := get_close_matches(key.lower(), known, n=2, cutoff=0.7):
        return f"unknown key {key!r} (did you mean {' or '.join(map(repr, near))}?)"
    return f"unknown key {key!r} (the keys are {', '.join(known)})"
