"""What one fit works from."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.redundancy import Redundancy
from daskcluster.estimators.parameters import seed_from
from daskcluster.estimators.provenance import notes_on, underflowing_columns
from daskcluster.features.schema import Schema
from daskcluster.io.columns import abridge


@dataclass(frozen=True)
class Grid:
    """The candidates of a fit, and how to choose between them."""

    ks: tuple[int, ...]  #: ascending; empty where the method finds K itself
    variants: tuple[str, ...] = ()  #: values of the estimator's `_variant` parameter
    criterion: str = "bic"
    previous: Any = None  #: the fitted estimator that a refit follows
    least_id: int = 0  #: of a refit's new clusters, where other models have used the lower ones
    original: Any = None  #: the fitted estimator of whose rows these are a resample

    @property
    def is_sweep(self) -> bool:
        """Whether there are several candidates."""
        return len(self.ks) > 1 or len(self.variants) > 1


@dataclass(frozen=True)
class FitContext:
    """The rows and the settings that do not depend on the method."""

    rows: Rows
    grid: Grid
    schema: Schema
    seed: int
    notes: list[str]  #: remarks for the user, to which the fit adds
    previous: Any = None  #: the grid's previous model, if it can start this fit and be scored on its rows
    learnt: dict[str, Any] = field(default_factory=dict)  #: fitted values that all candidates share
    whole: FitContext | None = None  #: the context of all columns, where this one has only some

    @staticmethod
    def of(estimator: Any, rows: Rows, grid: Grid) -> FitContext:
        """Refuse too few rows, and learn the columns' scales."""
        if grid.ks and rows.n_rows < grid.ks[-1]:
            dropped = f" {rows.describe_dropped()}" if rows.n_dropped else ""
            raise DaskclusterError(
                f"There are fewer rows than clusters: n_samples={rows.n_rows}, and K={grid.ks[-1]}. "
                f"Lower K or give more rows.{dropped}"
            )
        # Beside other columns, a tiny one counts for nothing in a distance, unless it is standardised.
        needs_all = estimator.standardize or estimator._needs_variances or not rows.statistics.deviation.any()
        if needs_all and (tiny := underflowing_columns(rows)):
            raise DaskclusterError(
                f"The values of {abridge(tiny)} are too small to square (about 1e-160 or less). Rescale "
                "them, or `exclude` those columns."
            )
        if empty := [rows.columns[j] for j in np.flatnonzero(rows.statistics.moments.counts[0] == 0)]:
            raise DaskclusterError(
                f"There is no value at all in {abridge(empty)}. Leave such columns out with `exclude`."
            )
        schema = rows.schema.standardized(rows.statistics) if estimator.standardize else rows.schema
        previous, seed = grid.previous, seed_from(estimator.random_state)
        alike = estimator._starts_from(previous) and previous._result.schema.encodes_like(schema)
        return FitContext(rows, grid, schema, seed, notes_on(rows), previous if alike else None)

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

    @property
    def previous_places(self) -> np.ndarray:
        """Where each encoded column stands among the previous model's."""
        return self.previous._result.schema.places_of(self.schema)

    @property
    def previous_centres(self) -> np.ndarray | None:
        """The previous model's, in this fit's columns and at the present value of each constant one."""
        if self.previous is None:
            return None
        centres = self.previous.cluster_centers_[:, self.previous_places[: len(self.schema.numeric)]]
        return np.where(np.isnan(self.constants), centres, self.constants)
