"""The names and calls that the manual shows, as JSON. Defaults are no part of them, as a safer one may
replace one. `python -m tests.release.surface` prints the snapshot of a new release.
"""

import contextlib
import inspect
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import daskcluster as dc
from daskcluster import flows, scoring
from daskcluster.cli import app, main

PENGUINS = str(Path(__file__).parents[2] / "examples" / "penguins")
METHODS = ("auto", "gmm", "student", "kmeans", "minibatch", "kmedoids", "linkage")


def signatures():
    """The parameters of each public function, class and method, as [name, kind, is optional]."""
    found = {}
    for module in (dc, flows, scoring):
        for name in module.__all__:
            item, title = getattr(module, name), f"{module.__name__}.{name}"
            item = getattr(item, "fn", item)
            if not inspect.isclass(item):
                found[title] = _parameters(item) if callable(item) else []
                continue
            found[title] = _parameters(item) if hasattr(item, "get_params") else []
            for member, value in inspect.getmembers(item, inspect.isroutine):
                ours = (getattr(value, "__module__", None) or "").startswith("daskcluster")
                if ours and not member.startswith("_"):
                    found[f"{title}.{member}"] = _parameters(value)
    return found


def _parameters(function):
    return [
        [name, item.kind.name, item.default is not item.empty]
        for name, item in inspect.signature(function).parameters.items()
    ]


def attributes():
    """The fitted attributes of each method's estimator, and the columns of its tables."""
    rows = np.random.default_rng(0).normal(np.repeat([[0, 0], [9, 9]], 40, axis=0))
    frame, found = pd.DataFrame(rows, columns=["x", "y"]), {}
    for method in METHODS:
        model = dc.fit(frame, [1, 2, 3], method=method, previous=dc.fit(frame, 2, method=method))
        names = [
            name for name in dir(model) if name.endswith("_") and name[0] != "_" and hasattr(model, name)
        ]
        tables = {name: getattr(model, name) for name in ("sweep_", "history_", "drift_")}
        tables["summary"] = model.summary()
        found[method] = names + [f"{name}.{column}" for name, table in tables.items() for column in table]
    return found


def flags():
    """Each command's flags and arguments."""
    return {
        command: [name for argument in app[command].assemble_argument_collection() for name in argument.names]
        for command in app
        if not command.startswith("-")
    }


def config_keys():
    """Each section's keys, of which those that must be given end in "=required"."""
    found = {}
    for config in (flows.JobConfig, flows.PredictConfig):
        schema = config.model_json_schema()
        for name, section in {config.__name__: schema, **schema["$defs"]}.items():
            found[name] = [
                f"{key}=required" if key in section.get("required", ()) else key
                for key in section["properties"]
            ]
    return found


def json_keys():
    """The nested keys that each command prints under --json."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder) / "job.yaml").write_text("{exclude: year, report: false}")
        for method in METHODS:
            out, fit = f"{folder}/{method}", ["fit", PENGUINS, "--method", method, "--config", str(config)]
            # Some keys are the names of categorical columns, and the snapshots have this partition key.
            fit += ["--categorical", "island"] * (method == "auto")
            _printed([*fit, "-k", "2", "-o", out])
            found[f"fit {method}"] = _printed([*fit, "-k", "2,3", "-o", out, "--previous", "latest"])
            found[f"show {method}"] = _printed(["show", out])
        found["predict"] = _printed(["predict", f"{folder}/gmm", PENGUINS, "-o", f"{folder}/labels"])
    return found


def _printed(arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([*arguments, "--json"]) == 0
    return sorted(_keys(json.loads(printed.getvalue()), ""))


def _keys(value, path):
    if isinstance(value, list):
        return {key for item in value for key in _keys(item, f"{path}[]")}
    if isinstance(value, dict):
        return {
            key for name, item in value.items() for key in _keys(item, f"{path}.{name}") | {f"{path}.{name}"}
        }
    return set()


#: The parts in which a later release must keep every entry.
LISTS = {"attributes": attributes, "flags": flags, "config_keys": config_keys, "json_keys": json_keys}

if __name__ == "__main__":
    parts = {"signatures": signatures(), **{name: describe() for name, describe in LISTS.items()}}
    blocks = (
        f'"{name}": {{\n' + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in part.items()) + "\n}"
        for name, part in parts.items()
    )
    print("{" + ",\n".join(blocks) + "}")
