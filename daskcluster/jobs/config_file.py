"""Reading a job's YAML into plain values."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import yaml

from daskcluster.errors import DaskclusterError

#: The largest config, as a file and with its aliases written out.
MAX_CONFIG_BYTES = 2**20


class _Loader(yaml.SafeLoader):
    """Scalars mean what they mean in JSON.

    PyYAML's own rules read `1e-6` as text, a column named `no` as false, and a folder named `2026-01-31` as a
    date. It also lets the last of two equal keys win silently.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_document(self, node: yaml.Node) -> Any:
        _measure(node, {})
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, KeyError, IndexError, AttributeError):
            # PyYAML lets out whatever the conversion of a value such as `!!int x` raises.
            raise _fault(f"the value is no {node.tag.rpartition(':')[2]}", node) from None


def _measure(node: yaml.Node, sizes: dict[yaml.Node, int | None]) -> int:
    """The characters in a node with its aliases written out, in time linear in the text. Checks keys too."""
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value)
    if node not in sizes:
        sizes[node] = None
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
            children = [child for pair in node.value for child in pair]
        sizes[node] = 1 + sum(_measure(child, sizes) for child in children)
    if (size := sizes[node]) is None:
        raise _fault("a value contains itself through an alias", node)
    if size > MAX_CONFIG_BYTES:
        raise _fault(f"its aliases expand to more than {MAX_CONFIG_BYTES:,} characters; nest fewer", node)
    return size


def _check_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _fault("a key must be a name; put a value that starts with { in quotes", key)
        if key.value in seen:
            raise _fault(f"{key.value!r} is set twice", key)
        seen.add(key.value)


def _fault(problem: str, node: yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "merge": r"<<",
    "int": r"[-+]?(0|[1-9]\d*(_\d{3})*)",
    "float": r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    """`origin` names the text in messages."""
    if len(text) > MAX_CONFIG_BYTES:
        raise DaskclusterError(
            f"{origin} is larger than {MAX_CONFIG_BYTES:,} bytes, the limit for a config. Check that it is "
            "the config and not the data, and name many files or columns by a pattern."
        )
    try:
        return yaml.load(text, _Loader)
    except RecursionError:
        raise DaskclusterError(f"{origin} nests its values too deeply. A config needs few levels.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        # A secret that starts with * or ! reads as an alias or a tag, and the error itself quotes its line.
        problem = re.sub(r"(alias|tag|handle) ['\"].*", r"\1; put the value in quotes", str(error.problem))
        if "'\\t'" in problem:
            problem += "; use spaces, not tabs"
        elif "escape" in problem:
            problem += "; put a path with backslashes in single quotes"
        raise DaskclusterError(f"{origin}{line}: not valid YAML: {problem}.") from None
    except yaml.YAMLError as error:
        raise DaskclusterError(f"{origin} is not a YAML text file. Save it as UTF-8.") from error


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with Path(path).expanduser().open("rb") as stream:
            content = stream.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise DaskclusterError(f"Cannot read the config {path}: {error.strerror}.") from error
    settings = parse_yaml(content, str(path))
    if not isinstance(settings, dict):
        raise DaskclusterError(f"{path} must hold keys and values, such as data and output.")
    return settings
