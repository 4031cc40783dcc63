"""What tables and pictures are made from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from daskcluster.errors import DaskclusterError
from daskcluster.report.clusters import Clusters
from daskcluster.store.record import ModelRecord


@dataclass(frozen=True)
class Subject:
    """A model, and the rows to draw it on. There may be none."""

    record: ModelRecord
    values: np.ndarray  #: (n, d)
    weights: np.ndarray  #: (n,)
    label: Callable[[np.ndarray], np.ndarray]  #: gives rows their cluster ids

    def table(self, name: str) -> pd.DataFrame:
        """One of the model's tables; empty if it has no such table."""
        return self.record.tables.get(name, pd.DataFrame())

    @property
    def has_coordinates(self) -> bool:
        """Whether the clusters have centres and spreads."""
        return "components" in self.record.tables and self.record.parameters.get("metric") != "precomputed"

    @property
    def is_mixture(self) -> bool:
        return "covariance" in self.table("components")

    @cached_property
    def clusters(self) -> Clusters:
        if "components" not in self.record.tables:
            raise DaskclusterError(
                "The model was loaded without components.parquet, which describes its clusters. "
                "Load its whole folder."
            )
        clusters = Clusters.of(self.record.tables["components"])
        # A mixture gives a constant column a nominal variance, which is no spread of the rows.
        constant = np.isin(self.record.columns, self.record.provenance.get("constant_columns", []))
        return replace(clusters, variances=np.where(constant, 0.0, clusters.variances))

    @cached_property
    def places(self) -> np.ndarray:
        """Each row's position in `clusters`."""
        ids = self.label(self.values) if len(self.values) else np.empty(0)
        return np.searchsorted(self.clusters.ids, ids)
