"""Reading a job's YAML into plain values."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import yaml

from daskcluster.errors import DaskclusterError


class _Loader(yaml.SafeLoader):
    """Scalars mean what they mean in JSON.

    PyYAML's own rules read `1e-6` as text, a column named `no` as false, and a folder named `2026-01-31` as a
    date. It also lets the last of two equal keys win silently.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = []
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is set twice", problem_mark=key.start_mark)
            seen.append(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|",
    "bool": r"true|True|false|False",
    "int": r"[-+]?(0|[1-9]\d*(_\d{3})*)",
    "float": r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    """`origin` names the text in messages."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        # A secret that starts with * or ! reads as an alias or a tag, and the error itself quotes its line.
        problem = re.sub(r"(alias|tag|handle) ['\"].*", r"\1; put the value in quotes", str(error.problem))
        raise DaskclusterError(f"{origin}{line}: not valid YAML: {problem}.") from None
    except yaml.YAMLError as error:
        raise DaskclusterError(f"{origin} is not a YAML text file.") from error


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise DaskclusterError(f"Cannot read the config {path}: {error.strerror}.") from error
    settings = parse_yaml(content, str(path))
    if not isinstance(settings, dict):
        raise DaskclusterError(f"{path} must hold keys and values, such as data and output.")
    return settings
