"""Everything that turns what an earlier release stored into what this one reads.

Releases before 0.3 pickled estimators with the names of private classes. Those modules are gone, so
`PickledModules` stands in for them, and `from_old_pickle` turns what it unpickles into a model's document.
A newer pickle holds only the stored format and `daskcluster.unpickle`, and needs none of this.
"""

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_OLD_ESTIMATORS = {
    "daskcluster.estimators.auto": "AutoMixture",
    "daskcluster.estimators.gaussian": "GaussianMixture",
    "daskcluster.estimators.kmeans": "KMeans",
    "daskcluster.estimators.kmedoids": "KMedoids",
    "daskcluster.estimators.linkage": "AgglomerativeClustering",
    "daskcluster.estimators.minibatch": "MiniBatchKMeans",
    "daskcluster.estimators.mixture": "GaussianMixture",
    "daskcluster.estimators.student": "StudentMixture",
}
_OLD_RECORDS = {
    "daskcluster.engine.sampling": "Sample",
    "daskcluster.features.levels": "Levels",
    "daskcluster.features.schema": "Schema",
    "daskcluster.features.transforms": "Transform",
    "daskcluster.store.result": "FitResult",
}
#: The tables that an estimator held as attributes, which a user may have replaced since the fit.
_OLD_TABLES = ("sweep_", "history_", "drift_", "_components", "_others")
#: The private attributes that held fitted values. All public ones end in an underscore.
_OLD_FITTED = ("_label_ids", "_next_id", "_metric", "_by_mean", "_dtype", "_counts", "_error")


def upgraded(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return a model's document with the keys that earlier releases left out."""
    missing = document["parameters"].get("missing") or "drop"
    absent: dict[str, Any] = {
        "levels": [],
        "transforms": {},
        "missing": missing,
        "unit": False,
        "na_values": {},
        "spellings": {},
    }
    return {**absent, **document}


class PickledModules:
    """An import hook for the modules that old pickles name. Python asks it only if it finds no such file."""

    @classmethod
    def install(cls) -> None:
        sys.meta_path.append(cls())

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        known = name in _OLD_ESTIMATORS or name in _OLD_RECORDS
        return ModuleSpec(name, self) if known else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if name := _OLD_ESTIMATORS.get(module.__name__):
            setattr(module, name, getattr(import_module("daskcluster"), name))
        else:
            setattr(module, _OLD_RECORDS[module.__name__], _OldRecord)


class _OldRecord:
    """Any of the old records. Unpickling gives it their fields as attributes."""


def from_old_pickle(method: str, state: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """Take the fit out of an old pickle's `state`, and return its document and tables, if it has any."""
    if "_result" not in state and "_provenance" not in state:
        return None
    named = state.pop("feature_names_in_", None) is not None
    del state["n_features_in_"], state["n_passes_"]
    tables = {name.strip("_"): state.pop(name) for name in _OLD_TABLES if name in state}
    names = [name for name in state if name in _OLD_FITTED or (name.endswith("_") and name != "labels_")]
    fitted = {name.strip("_"): state.pop(name) for name in names}
    if result := state.pop("_result", None):
        document, tables = vars(result) | _stored_schema(result.schema), result.tables | tables
        fitted = result.fitted | fitted
    else:
        keys = {name: state.pop(f"_{name}") for name in ("columns", "scaling", "scores", "provenance")}
        document = keys | {"method": method, "named": named, "warnings": state.pop("_notes")}
        if sample := state.pop("_sample", None):
            fitted |= {"sample_rows": sample.values, "sample_weights": sample.weights}
        document["parameters"] = {
            name: value for name, value in state.items() if "_" not in (name[0], name[-1])
        }
    return document | {"fitted": fitted}, {
        name: table for name, table in tables.items() if len(table.columns)
    }


def _stored_schema(schema: Any) -> dict[str, Any]:
    categorical = schema.columns[len(schema.columns) - len(schema.levels) :]
    return {
        "columns": schema.order or schema.columns,
        "named": schema.named,
        "scaling": schema.scaling,
        "levels": [
            {"column": name, "values": levels.values, "pooled": levels.pooled}
            for name, levels in zip(categorical, schema.levels, strict=True)
        ],
        "transforms": {
            schema.columns[place]: "log" if item.cofactor is None else ["asinh", item.cofactor]
            for place, item in schema.transforms.items()
        },
        "missing": schema.missing,
        "unit": schema.unit,
    }
