"""Checking rows that are to be labelled against what the model's fit saw.

Any part of the fitted population must pass, such as one day or one cluster, and so must drift. A column is
at fault only where most of its values are missing or far from the fit's.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from daskcluster.features.baseline import (
    LEAST_ROWS,
    SHARES,
    Baseline,
    Cells,
    Marginal,
    Values,
    chance,
    level_shares,
    unit_changes,
    watched,
)
from daskcluster.features.survey import Survey
from daskcluster.kernels import moments
from daskcluster.model.base import Model
from daskcluster.model.schema import Schema

# The range of a column reaches this share of its width beyond its outermost quantiles.
_MARGIN = 0.25
# Where a range holds zero, values in a smaller unit stay inside it. They show by being this much too small.
_MAGNITUDE = 2.5
# A model may label rows long after its fit, so a smaller factor than this is put down to drift.
_OTHER_UNITS = 2.0
# A column counts as continuous if no value had a larger share than this.
_CONTINUOUS = 0.01
# Without a baseline of so many rows, a range is that of the clusters' centres and so many deviations.
_ROWS_FOR_TAILS, _DEVIATIONS = 200, 3
# Every fault moves the share of values below one of these quantiles (10%, 30% to 90%) by more than this.
_PROBES, _PLAIN = slice(2, None, 4), 0.08
_MOST_TOLD = 5


@dataclass(frozen=True)
class Inspector:
    """What a model expects of its input."""

    schema: Schema
    places: list[int]  #: of the watched columns
    missing: np.ndarray  #: (d,) the share of gaps that the fit saw
    baseline: Baseline
    ranges: dict[str, tuple[float, float]]
    pooled: dict[str, float]  #: the share of the level that pools the rare ones, where there is one
    clusters: moments.Moments | None = None  #: of an embedding, whose rows are judged whole

    @staticmethod
    def of(model: Model) -> Inspector:
        """Gather a model's expectations."""
        schema, provenance = model.schema, model.provenance
        components = None if model.is_precomputed else model.tables.get("components")
        # No fault lies in one axis of an embedding or a projection.
        names = [] if schema.sparse or schema.embedding else watched(schema)
        baseline = Baseline.restore(provenance.baseline)
        ranges, pooled = {}, {}
        if components is not None:
            known = baseline.marginals if baseline.n_rows >= _ROWS_FOR_TAILS else {}
            if others := [name for name in names if name not in known and name not in schema.categorical]:
                ranges = _clusters_ranges(schema, components, others)
            shares = level_shares(schema, components)
            pooled = {name: shares[name][-1] for name, levels in schema.categorical.items() if levels.pooled}
        for name, marginal in baseline.marginals.items():
            if baseline.n_rows >= _ROWS_FOR_TAILS:
                ranges[name] = marginal.quantiles[0], marginal.quantiles[-1]
        ranges = {name: (a - _MARGIN * (b - a), b + _MARGIN * (b - a)) for name, (a, b) in ranges.items()}
        missing = np.array([provenance.missing_shares.get(name, 0.0) for name in schema.columns])
        places = sorted(map(schema.columns.index, names))
        if not schema.embedding or schema.sparse or components is None:
            return Inspector(schema, places, missing, baseline, ranges, pooled)
        centres, variances = (np.array(components[name].tolist(), float) for name in ("centre", "variance"))
        weights = components["weight"].to_numpy()
        clusters = moments.Moments(weights, centres, variances * weights[:, None])
        return Inspector(
            schema, list(range(len(schema.columns))), missing, baseline, ranges, pooled, clusters
        )

    def faults(self, survey: Survey) -> list[str]:
        """Return a clause for each column that is broken in the surveyed rows."""
        if not survey.n_rows:
            return []
        found = dict(self._gaps(survey))
        whole = list(_embedding_faults(self.clusters, survey)) if self.clusters and len(survey.values) else []
        if len(survey.values) and not self.clusters:
            cells = Cells.of(self.schema.select(self.places), survey.values, survey.weights)
            columns = {name: cells.column(name) for name in self._unusual(cells) if name not in found}
            found |= {name: fault for name, item in columns.items() if (fault := self._fault(name, item))}
            found |= {name: fault for name, fault in self._units(columns, cells.n_rows) if name not in found}
        return whole + [f"column {name!r} {fault}" for name, fault in found.items()]

    def _unusual(self, cells: Cells) -> list[str]:
        """Return the columns that need a closer look. Most are plainly as they were, and need no sorting."""
        marginals, expected = self.baseline.marginals, SHARES[_PROBES]
        # A common value would blur the shares below the quantiles, and a fit of few rows has rough ones.
        names = [
            name for name in cells.table if name in marginals and marginals[name].commonest < expected[0]
        ]
        if not names or self.baseline.n_rows < _ROWS_FOR_TAILS:
            return list(cells.table)
        values = np.array([cells.table[name] for name in names])
        edges = np.array([marginals[name].quantiles[_PROBES] for name in names])
        seen = ~np.isnan(values) @ cells.weights
        below = np.column_stack(
            [moments.share((values < edge[:, None]) @ cells.weights, seen) for edge in edges.T]
        )
        limit = max(_PLAIN, 1.5 / np.sqrt(cells.n_rows))
        plain = dict(zip(names, np.abs(below - expected).max(axis=1) < limit, strict=True))
        return [name for name in cells.table if not plain.get(name)]

    def _gaps(self, survey: Survey) -> Iterator[tuple[str, str]]:
        shares = survey.gaps / survey.n_rows
        # However few the rows are, a column that leaves all of them without a label is at fault.
        ruinous = (shares == 1) & (not len(survey.values))
        for j in np.flatnonzero((shares - self.missing > _most(survey.n_rows)) | ruinous):
            name = self.schema.columns[j]
            state = (
                "empty, or has a level that the fit did not see,"
                if name in self.schema.categorical
                else "empty"
            )
            yield name, f"is {state} in {shares[j]:.0%} of the rows ({self.missing[j]:.0%} at the fit)"

    def _units(self, columns: dict[str, Values], n_rows: float) -> Iterator[tuple[str, str]]:
        marginals = self.baseline.marginals
        known = {
            name: item for name, item in columns.items() if name in marginals and len(item) >= LEAST_ROWS
        }
        for name, factor in unit_changes(known, marginals, chance(n_rows, self.baseline.n_rows)).items():
            if max(factor, 1 / factor) > _OTHER_UNITS:
                yield (
                    name,
                    f"seems to be in other units, as its values are {factor:.3g} times those at the fit",
                )

    def _fault(self, name: str, column: Values) -> str | None:
        if name in self.pooled:
            share = column.share(column.values == len(self.schema.categorical[name]) - 1)
            if share - self.pooled[name] > _most(len(column)):
                return f"has rare or new levels in {share:.0%} of rows ({self.pooled[name]:.0%} at the fit)"
        low, high = self.ranges.get(name, (0, 0))
        # A column that was constant, or nearly, has no width to measure by.
        if low == high:
            return None
        if (share := column.share((column.values < low) | (column.values > high))) > _most(len(column)):
            return f"has {share:.0%} of its values outside the fit's range of {low:.4g} to {high:.4g}"
        marginal = self.baseline.marginals.get(name)
        return _change_of_scale(column, marginal) if marginal else None


def in_words(faults: Sequence[str]) -> str:
    """Join the first few of `Inspector.faults` into part of a sentence."""
    rest = [f"and {len(faults) - _MOST_TOLD:,} more"] if len(faults) > _MOST_TOLD else []
    return "; ".join([*faults[:_MOST_TOLD], *rest])


def _embedding_faults(clusters: moments.Moments, survey: Survey) -> Iterator[str]:
    """Describe rows on another scale, and another model's, which lie nearer the mean than any cluster."""
    middle, n_rows = clusters.pooled().means[0], len(survey.values)
    rows = np.where(np.isnan(survey.values), middle, survey.values)
    usual = np.sqrt((clusters.means**2 + clusters.covariances).sum(axis=1))
    lengths = np.linalg.norm(rows, axis=1)
    odd = (lengths < usual.min() / _MAGNITUDE) | (lengths > usual.max() * _MAGNITUDE)
    if np.average(odd, weights=survey.weights) > _most(n_rows):
        yield f"the rows have a length of {np.median(lengths):.3g}, and had {np.median(usual):.3g} at the fit"
    centres = clusters.means - middle
    lost = ((rows - middle) @ centres.T < (centres**2).sum(axis=1) / 2).all(axis=1)
    # A cluster that holds most of the rows lies at the mean itself.
    if (
        clusters.counts.max() < 0.5
        and (share := np.average(lost, weights=survey.weights)) > _most(n_rows) + 0.25
    ):
        yield f"{share:.0%} of the embeddings are near none of the clusters, as another model's would be"


def _change_of_scale(column: Values, marginal: Marginal) -> str | None:
    """Describe values that are in the fit's range, but on another scale or all zero."""
    sizes = column.magnitudes()
    if marginal.magnitudes:
        low, high = marginal.magnitudes
        odd = (sizes.values < low / _MAGNITUDE) | (sizes.values > high * _MAGNITUDE)
        if sizes.share(odd) > _most(len(sizes)):
            usual = np.median(sizes.values)
            return f"has values of the size {usual:.3g}, where most at the fit were {low:.3g} to {high:.3g}"
    zeros = column.share(column.values == 0)
    if marginal.commonest < _CONTINUOUS and zeros > _most(len(column) / 4) - 0.25:
        return f"is zero in {zeros:.0%} of the rows, and hardly ever was at the fit"
    return None


def _most(n_rows: float) -> float:
    """Return the share above which so many rows are a majority beyond chance. Under five never are."""
    return 0.5 + 1 / np.sqrt(max(n_rows, 1))


def _clusters_ranges(
    schema: Schema, components: pd.DataFrame, names: list[str]
) -> dict[str, tuple[float, float]]:
    centres, variances = (np.array(components[name].tolist(), float) for name in ("centre", "variance"))
    if not schema.numeric or centres.shape != (len(components), len(schema.numeric)):
        return {}
    # A medoid is no mean, and a column may be skewed, so each cluster gets the widest one's deviation.
    reach = _DEVIATIONS * np.sqrt(variances.max(axis=0))
    ends = zip(centres.min(axis=0) - reach, centres.max(axis=0) + reach, strict=True)
    return {name: pair for name, pair in zip(schema.numeric, ends, strict=True) if name in names}
