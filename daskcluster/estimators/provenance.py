"""What a model records about the rows that it was fitted to."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import dask
import numpy as np

from daskcluster._version import __version__
from daskcluster.engine.rows import Rows
from daskcluster.features.screening import looks_like_id
from daskcluster.io.columns import abridge
from daskcluster.io.source import Source


def notes_on(rows: Rows) -> list[str]:
    """Remarks on the data, for the user."""
    notes = rows.notes + ([rows.describe_dropped()] if rows.n_dropped else [])
    if tiny := underflowing_columns(rows):
        notes.append(
            f"The values of {abridge(tiny)} are too small to square, so they do not count. Rescale them."
        )
    if (constant := [name for name in constant_columns(rows) if name not in tiny]) and rows.n_rows > 1:
        notes.append(
            f"A constant column cannot separate clusters: {abridge(constant)}. Leave it out with `exclude`."
        )
    if ids := _id_columns(rows):
        notes.append(
            f"A column looks like a row id, which would be clustered as if it were a measurement: "
            f"{abridge(ids)}. Leave it out with `exclude`."
        )
    return notes


def constant_columns(rows: Rows) -> list[str]:
    """Those with no spread in the usable rows."""
    return [rows.columns[j] for j in np.flatnonzero(rows.statistics.deviation == 0)]


def underflowing_columns(rows: Rows) -> list[str]:
    """Those whose values are not zero, but so small that their squares are."""
    suspects = np.flatnonzero((rows.statistics.deviation == 0) & (np.abs(rows.statistics.mean) < 1e-140))
    if not len(suspects):
        return []
    return [rows.columns[j] for j in suspects[(np.abs(_glimpse(rows)[:, suspects]) > 0).any(axis=0)]]


def _glimpse(rows: Rows) -> np.ndarray:
    return rows.sample(max(50, min(1000, 10**6 // len(rows.columns))), np.random.default_rng(0)).values


def _id_columns(rows: Rows) -> list[str]:
    if rows.n_rows < 50 or len(rows.columns) == 1 or len(values := _glimpse(rows)) < 30:
        return []
    unique = np.diff(np.sort(values[:100], axis=0), axis=0).all(axis=0)
    whole = np.flatnonzero((unique & (values == values.round()).all(axis=0))[: len(rows.schema.numeric)])
    n_input, named = rows.statistics.n_input, rows.source.named
    return [rows.columns[j] for j in whole if looks_like_id(rows.columns[j], values[:, j], n_input, named)]


def provenance(rows: Rows, seed: int) -> dict[str, Any]:
    """The `provenance` of model.json."""
    return {
        "n_rows": rows.n_rows,
        "n_dropped": rows.n_dropped,
        **({"n_incomplete": rows.statistics.n_incomplete} if rows.schema.missing == "keep" else {}),
        **({"missing_shares": shares} if (shares := _missing_shares(rows)) else {}),
        "total_weight": rows.total_weight,
        "constant_columns": constant_columns(rows),
        "n_passes": rows.n_passes,
        "seed": seed,
        "files": [asdict(stamp) for stamp in rows.source.files],
        **({"table": rows.source.table} if rows.source.table else {}),
        "reading": _reading(rows.source),
        "versions": {"daskcluster": __version__, "dask": dask.__version__, "numpy": np.__version__},
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def _missing_shares(rows: Rows) -> dict[str, float]:
    gaps = rows.statistics.gaps
    return {rows.columns[j]: float(gaps[j] / rows.statistics.n_input) for j in np.flatnonzero(gaps)}


def _reading(source: Source) -> dict[str, Any]:
    """The choices that decided which numbers were fitted, where any was made."""
    options = source.options
    choices = {
        "picked": source.picked,
        "weights": source.weights_column,
        "filters": [f"{column} {operator} {value}" for column, operator, value in options.filters],
        "vector_lengths": {vector.name: vector.width for vector in source.vectors},
    }
    # A later batch that is no text file says nothing new about how the model's text files are written.
    style = options.precedent.style if source.style is None and options.precedent else source.style
    return {name: choice for name, choice in choices.items() if choice} | dict(style or {})
