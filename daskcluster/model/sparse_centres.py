"""The model of K-means on sparse rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from daskcluster.model.base import Fitted, Model
from daskcluster.model.records import Floats
from daskcluster.model.sparse import SparseRows

# The size of a model allows for rows of this many values.
_USUAL_VALUES = 64


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedSparseCentres(Fitted):
    cluster_centers: SparseRows
    inertia: float
    dtype: str  #: the precision of the fitted rows
    n_iter: int
    n_steps: int
    counts: Floats  #: (K,) the weight that each centre has absorbed, as the input gave it


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SparseCentreModel(Model):
    """K-means whose rows and centres are sparse. Under the cosine, distances are 1 − cos."""

    fitted_type = FittedSparseCentres

    fitted: FittedSparseCentres

    @property
    def size(self) -> int:
        return _USUAL_VALUES * len(self.fitted.cluster_centers)

    def positions(self, rows: Any) -> np.ndarray:
        return self._excesses(rows).argmin(axis=1)

    def distances(self, rows: Any) -> np.ndarray:
        squares = np.maximum(rows.squares()[:, None] + self._excesses(rows), 0)
        return squares / 2 if self.schema.unit else np.sqrt(squares)

    def _excesses(self, rows: SparseRows) -> np.ndarray:
        """Return the (n, K) squared distances to the centres, less the rows' own squared lengths."""
        by_column, squares = self._prepared
        met, k = by_column[rows.indices], len(squares)
        pairs = np.repeat(rows.owners * k, met.counts) + met.indices
        products = np.bincount(
            pairs, np.repeat(rows.data.astype(float), met.counts) * met.data, len(rows) * k
        )
        return squares - 2 * products.reshape(-1, k)

    @cached_property
    def _prepared(self) -> tuple[SparseRows, np.ndarray]:
        return self.fitted.cluster_centers.transposed(), self.fitted.cluster_centers.squares()
