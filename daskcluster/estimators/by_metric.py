"""What the estimators that take any distance share, and with it levels and gaps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.errors import DaskclusterError
from daskcluster.estimators.context import Grid
from daskcluster.estimators.metrics import check_metric, restore_metric
from daskcluster.estimators.partitioning import Partitioner
from daskcluster.methods.sweep import Candidate
from daskcluster.store.result import FitResult


class MetricPartitioner(Partitioner):
    """Its candidates' outcomes have a model with a `tally`."""

    #: the fitted values that are rows of the input. Their gaps are NaN in memory, and null in a file.
    _rows_kept: ClassVar[tuple[str, ...]]
    _numeric_criteria: ClassVar[tuple[str, ...]] = ("calinski_harabasz", "davies_bouldin")

    metric: str
    metric_params: dict[str, Any] | None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_metric(self.metric, self.metric_params)
        if self.metric == "gower":
            return
        if self.categorical is not None and (np.ndim(self.categorical) == 0 or len(self.categorical)):
            raise DaskclusterError(
                f'metric={self.metric!r} cannot compare levels. Use metric="gower", or leave `categorical` '
                "out."
            )
        if self.missing == "keep":
            raise DaskclusterError(
                f'metric={self.metric!r} cannot measure rows with gaps, as missing="keep" needs. Use '
                'metric="gower", or missing="drop".'
            )

    def _takes_gaps(self) -> bool:
        return self.metric == "gower"

    def _fixes_columns(self) -> bool:
        return super()._fixes_columns() or self.metric == "precomputed" or "VI" in (self.metric_params or ())

    def _fit(self, rows: Rows, grid: Grid) -> FitResult:
        if grid.is_sweep and not rows.schema.numeric and grid.criterion in self._numeric_criteria:
            raise DaskclusterError(
                f"criterion={grid.criterion!r} needs numeric columns, and all of these are categorical. "
                'Use criterion="bic" or "silhouette".'
            )
        return super()._fit(rows, grid)

    def _describe_clusters(self, best: Candidate) -> dict[str, Any]:
        outcome, tally = best.model, best.model.model.tally
        described = super()._describe_clusters(best)
        if (gaps := np.isnan(outcome.centres)).any():
            described["centre"] = np.where(gaps, tally.means, outcome.centres).tolist()
        return described | ({"shares": tally.shares.tolist()} if tally.levels else {})

    def _distances(self, sample: Sample) -> Callable[[slice], np.ndarray]:
        metric = restore_metric(self._result.fitted["metric"])
        return lambda some: metric.pairwise(sample.values, sample.values[some])

    def _become(self, result: FitResult) -> Self:
        kept = {
            name: np.asarray(result.fitted[name], float) for name in self._rows_kept if name in result.fitted
        }
        return super()._become(replace(result, fitted=result.fitted | kept))

    def _record(self) -> FitResult:
        record = super()._record()
        nulls = {
            name: np.where(gaps, np.array(None), record.fitted[name])
            for name in self._rows_kept
            if (gaps := np.isnan(record.fitted.get(name, []))).any()
        }
        return replace(record, fitted=record.fitted | nulls)


def sparse_rows_note(rows: np.ndarray, kind: str) -> list[str]:
    """Warn if rows that others are assigned to have so few values that they are close to most."""
    if not (n_sparse := int((2 * np.isnan(rows).sum(axis=1) > rows.shape[1]).sum())):
        return []
    return [
        f"Most columns are missing in {n_sparse:,} of the {len(rows):,} {kind}. Gower's distance compares "
        "only the columns that two rows share, so those draw in rows that are alike in nothing else. Leave "
        'out the emptiest rows or columns, or use method="gmm".'
    ]
