"""The columns of a sparse input, and the steps that check its rows and project them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.model.sparse import SparseRows, packed, unpacked
from daskcluster.model.steps import InputRows, Step

# By the bytes of a float, the size beyond which squares could not be summed.
_LARGEST = {4: 1e16, 8: 1e150}


def damped(rows: SparseRows) -> SparseRows:
    """Return the signed square roots of the values, so that a term's repetitions count less than its use."""
    roots = np.copysign(np.sqrt(np.abs(rows.data)), rows.data)
    return replace(rows, data=roots).unit().astype(np.float32)


@dataclass(frozen=True, eq=False)
class Projection(Step):
    """A linear map from `damped` sparse rows to a few dense columns.

    A row that has values, but none in a column with loadings, lies along the first axis, as the mean does.
    """

    columns: np.ndarray  #: (m,) ascending, those that have loadings
    loadings: np.ndarray  #: (m, r) float16

    def apply(self, values: Any, rows: InputRows) -> np.ndarray:
        places = np.zeros(values.width, np.int32)
        places[self.columns] = np.arange(1, len(self.columns) + 1)
        points: np.ndarray = damped(values).times(self._table, places)
        points[(values.counts > 0) & ~points.any(axis=1), 0] = 1
        return points

    @cached_property
    def _table(self) -> np.ndarray:
        """The loadings in float32, after a row of zeros for all other columns."""
        return np.pad(self.loadings, ((1, 0), (0, 0))).astype(np.float32)

    def __getstate__(self) -> dict[str, Any]:
        return {"columns": self.columns, "loadings": self.loadings}


@dataclass(frozen=True)
class SparseColumns(Step):
    """The columns of a sparse input. As a step, it makes any rows sparse and refuses those that do not fit.

    The columns are only counted, since a million names would weigh on every task.
    """

    width: int
    vector: str | None = None  #: the table's column that held the rows
    projection: Projection | None = None

    @staticmethod
    def restore(stored: Mapping[str, Any]) -> "SparseColumns":
        arrays = {name: unpacked(array) for name, array in stored.get("projection", {}).items()}
        return SparseColumns(stored["width"], stored["vector"], Projection(**arrays) if arrays else None)

    def stored(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"width": self.width, "vector": self.vector}
        if self.projection:
            arrays = {"columns": self.projection.columns, "loadings": self.projection.loadings}
            stored["projection"] = {name: packed(array) for name, array in arrays.items()}
        return stored

    def check_width(self, width: int, title: str = "the model") -> None:
        """Refuse rows of another width. `title` is what the error calls the model."""
        if width != self.width:
            raise DaskclusterError(
                f"X has {width} features, but {title} is expecting {self.width} features as input. Reshape "
                "your data to the fit's columns, for a text with the same vocabulary, or fit again."
            )

    def apply(self, values: Any, rows: InputRows) -> Any:
        self.check_width(values.shape[1])
        values = values if isinstance(values, SparseRows) else SparseRows.of_dense(values)
        if (large := np.abs(values.data) > _LARGEST[values.dtype.itemsize]).any():
            raise DaskclusterError(
                f"Column {values.indices[large.argmax()]} of {rows.origin} holds an infinite value, or one "
                "too large to square. Rescale it, or replace it with NaN to drop its row."
            )
        return values
