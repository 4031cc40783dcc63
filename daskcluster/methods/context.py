"""What one fit works from, whatever its method, and what its model records of those rows."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

import dask
import numpy as np

from daskcluster._version import __version__
from daskcluster.engine.rows import Rows
from daskcluster.errors import DaskclusterError
from daskcluster.features.roles import NumericColumn, is_row_id
from daskcluster.io.source import Source
from daskcluster.model.base import Model, Provenance
from daskcluster.model.distances import Distance
from daskcluster.model.redundancy import Redundancy
from daskcluster.model.schema import Schema
from daskcluster.wording import abridge


@dataclass(frozen=True)
class Grid:
    """The candidates of a fit, how to choose between them, and the models that it follows."""

    ks: tuple[int, ...]  #: ascending; empty where the method finds K itself
    variants: tuple[str, ...] = ()  #: values of the option that the method's `variant` names
    criterion: str = "bic"
    previous: Model | None = None  #: the model whose cluster ids a refit keeps
    least_id: int = 0  #: of a refit's new clusters, where other models have used the lower ones
    warm: Model | None = None  #: the estimator's last model, from which `warm_start` sets out

    @property
    def is_sweep(self) -> bool:
        return len(self.ks) > 1 or len(self.variants) > 1


@dataclass(frozen=True)
class FitContext:
    """The rows of a fit, and all that its candidates share."""

    rows: Rows
    grid: Grid
    schema: Schema
    seed: int
    notes: list[str]  #: remarks for the user, to which the fit adds
    previous: Model | None = None  #: the grid's, if it can start this fit and be scored on its rows
    distance: Distance | None = None  #: of the methods that take any
    whole: FitContext | None = None  #: the context of all columns, where this one has only some

    @contextmanager
    def without(self, redundancy: Redundancy | None) -> Iterator[FitContext]:
        """Yield the context of the same rows, less any columns that are constant or follow from others."""
        if redundancy is None:
            yield self
            return
        free = redundancy.free(len(self.schema.columns)).tolist()
        with self.rows.narrowed(self.rows.schema.select(free), redundancy.narrow) as rows:
            yield replace(self, rows=rows, schema=self.schema.select(free), whole=self)

    @property
    def constants(self) -> np.ndarray:
        """The value of each constant numeric column, and NaN for the others."""
        statistics = self.rows.statistics
        return np.where(statistics.deviation == 0, statistics.mean, np.nan)[: len(self.schema.numeric)]

    def provenance(self) -> Provenance:
        """Return what a model records of these rows."""
        rows, source, gaps = self.rows, self.rows.source, self.rows.statistics.gaps
        provenance = Provenance(
            n_rows=rows.n_rows,
            n_dropped=rows.n_dropped,
            n_incomplete=rows.statistics.n_incomplete if rows.schema.missing == "keep" else None,
            missing_shares={
                rows.columns[j]: float(gaps[j] / rows.statistics.n_input) for j in np.flatnonzero(gaps)
            },
            total_weight=rows.total_weight,
            weight_scale=rows.weight_scale,
            n_passes=rows.n_passes,
            seed=self.seed,
            files=[asdict(stamp) for stamp in source.files],
            table=source.table or None,
            versions={"daskcluster": __version__, "dask": dask.__version__, "numpy": np.__version__},
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            k=list(self.grid.ks),
            left_out=dict(source.left_out) if source.optional else None,
            roles={name: {"role": role.kind, "reason": role.reason} for name, role in rows.roles.items()},
        )
        return provenance.changed(constant_columns=constant_columns(rows), reading=_reading(source))


def seed_from(random_state: Any) -> int:
    """Return a seed as it is, and draw a fresh one from a generator or from None."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if isinstance(random_state, numbers.Integral):
        return int(random_state)
    return int(np.random.default_rng(random_state).integers(2**31))


def check_rows(rows: Rows, grid: Grid, needs_variances: bool) -> None:
    """Refuse too few rows, and columns that the fit could do nothing with."""
    if grid.ks and rows.n_rows < grid.ks[-1]:
        dropped = f" {rows.describe_dropped()}" if rows.n_dropped else ""
        raise DaskclusterError(
            f"There are fewer rows than clusters: n_samples={rows.n_rows}, and K={grid.ks[-1]}. "
            f"Lower K or give more rows.{dropped}"
        )
    # Beside other columns, a tiny one merely counts for nothing in a distance.
    if (needs_variances or not rows.statistics.deviation.any()) and (tiny := _underflowing_columns(rows)):
        raise DaskclusterError(
            f"The values of {abridge(tiny)} are too small to square (about 1e-160 or less). Rescale "
            "them, or `exclude` those columns."
        )
    if empty := [rows.columns[j] for j in np.flatnonzero(rows.statistics.moments.counts[0] == 0)]:
        raise DaskclusterError(
            f"There is no value at all in {abridge(empty)}. Leave such columns out with `exclude`."
        )


def notes_on(rows: Rows) -> list[str]:
    """Return the remarks on the data that a fit passes on to the user."""
    notes = rows.notes + ([rows.describe_dropped()] if rows.n_dropped else [])
    if rows.schema.sparse:
        return notes
    # Nobody chose an embedding's columns one by one, so there is nothing to tell of any one.
    if rows.schema.embedding:
        return notes
    if tiny := _underflowing_columns(rows):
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
    """Return the columns that have no spread in the usable rows."""
    return [rows.columns[j] for j in np.flatnonzero(rows.statistics.deviation == 0)]


def _underflowing_columns(rows: Rows) -> list[str]:
    """Return the columns whose values are not zero, but so small that their squares are."""
    suspects = np.flatnonzero((rows.statistics.deviation == 0) & (np.abs(rows.statistics.mean) < 1e-140))
    if not len(suspects):
        return []
    return [rows.columns[j] for j in suspects[(np.abs(_small_sample(rows)[:, suspects]) > 0).any(axis=0)]]


def _small_sample(rows: Rows) -> np.ndarray:
    return rows.sample(max(50, min(1000, 10**6 // len(rows.columns))), np.random.default_rng(0)).values


def _id_columns(rows: Rows) -> list[str]:
    if rows.n_rows < 50 or len(rows.columns) < 2 or len(values := _small_sample(rows)) < 30:
        return []
    unique = np.diff(np.sort(values[:100], axis=0), axis=0).all(axis=0)
    whole = np.flatnonzero((unique & (values == values.round()).all(axis=0))[: len(rows.schema.numeric)])
    n_input, named = rows.statistics.n_input, rows.source.named
    return [
        rows.columns[j]
        for j in whole
        if is_row_id(NumericColumn(rows.columns[j], values[:, j], n_input, named))
    ]


def _reading(source: Source) -> dict[str, Any]:
    """Return the choices that decided which numbers were fitted, as far as any were made."""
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
