"""What a fit records about the rows that have each label, so that a stored model can describe them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskcluster.describe.figures import Census
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.features.schema import Schema
from daskcluster.methods import separation
from daskcluster.store.result import FitResult

# A table within both bounds is described exactly.
_MOST_ROWS, _MOST_VALUES = 2**19, 2**22
# A larger one is described by a sample within these, which costs little beside its fit.
_SAMPLED_ROWS, _SAMPLED_VALUES, _LEAST_SAMPLE = 2**16, 2**20, 1024
# With fewer sampled values than this, a cluster's fitted centre says more than their mean.
_LEAST_SAMPLED = 20


@dataclass(frozen=True)
class DescribedRows:
    """The rows of a fit on which its clusters are described and judged."""

    census: Census
    neighbourhood: separation.Neighbourhood
    least: int  #: the fewest rows on which a figure may rest

    @staticmethod
    def of(model: Any, rows: Rows) -> DescribedRows:
        """Draw the rows for a fitted `model`."""
        result, schema, d = model._result, model._result.schema, len(rows.columns)
        generator = np.random.default_rng(result.provenance["seed"])
        size = max(_LEAST_SAMPLE, min(_SAMPLED_ROWS, _SAMPLED_VALUES // d))
        complete = rows.n_rows <= max(size, min(_MOST_ROWS, _MOST_VALUES // d))
        if rows.n_rows == len(shown := result.sample):
            sample = shown
        else:
            sample = rows.sample(rows.n_rows if complete else size, generator)
        near = shown.thin(separation.N_ROWS, generator)
        near = near.times(max(1.0, len(near) / near.total_weight))
        if not (measured := model._subject().has_coordinates):
            # A matrix of distances has labels to count, and no columns to describe.
            schema = Schema((), named=False)
        steps = schema.steps(near.values, near.weights, rows.statistics) if measured else np.empty(0)
        return DescribedRows(
            Census(schema, sample, complete),
            separation.Neighbourhood(near, model._distances(near)(slice(None)), steps),
            max(model._least_described, 1 if complete else _LEAST_SAMPLED),
        )

    def thinned(self, size: int) -> DescribedRows:
        """Return the same with at most `size` rows to describe."""
        if len(self.census.sample) <= (size := max(size, _LEAST_SAMPLE)):
            return self
        sample = self.census.sample.thin(size, np.random.default_rng(0))
        return DescribedRows(
            Census(self.census.schema, sample, False), self.neighbourhood, max(self.least, _LEAST_SAMPLED)
        )

    @property
    def samples(self) -> tuple[Sample, Sample]:
        """The rows that are described, and those that are judged."""
        return self.census.sample, self.neighbourhood.sample

    def describe(self, places: list[np.ndarray], ids: np.ndarray) -> dict[str, Any]:
        """Return what `described` adds to a model, given the places among `ids` of both `samples`' rows."""
        census, k = self.census, len(ids)
        columns, whole = census.figures(places[0], k, self.least).stored()
        found = self.neighbourhood.separation(places[1], k)
        origin: dict[str, Any] = {"figures": whole, "separation": found and found.stored(ids)}
        if census.complete:
            columns["rows"] = np.bincount(places[0] + 1, census.sample.weights, k + 1)[1:].tolist()
            origin["counted_all"] = True
        return {"columns": columns, "provenance": origin}


def described(result: FitResult, description: dict[str, Any]) -> FitResult:
    """Return the result with what `DescribedRows.describe` gave."""
    table = result.tables["components"].assign(**description["columns"])
    return replace(result.amended(**description["provenance"]), tables=result.tables | {"components": table})
