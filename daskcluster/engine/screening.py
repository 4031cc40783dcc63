"""Which rows of a batch can be used, and which values are errors."""

from collections.abc import Sequence

import numpy as np

from daskcluster.data.source import Batch
from daskcluster.errors import DaskclusterError


def complete_rows(batch: Batch, columns: Sequence[str], missing: str) -> np.ndarray | None:
    """A mask of the rows with no missing value, or None if that is all of them."""
    finite = np.isfinite(batch.values)
    if finite.all():
        return None
    infinite = np.isinf(batch.values)
    if infinite.any():
        raise DaskclusterError(
            f"Column {columns[infinite.any(axis=0).argmax()]!r} of {batch.origin} holds an infinite value. "
            "Replace infinity with a null to drop those rows, or leave the column out."
        )
    if missing == "raise":
        raise DaskclusterError(
            f"Column {columns[finite.all(axis=0).argmin()]!r} of {batch.origin} has missing values (NaN). "
            'Fill them, leave the column out, or drop those rows with missing="drop".'
        )
    return finite.all(axis=1)


def check_weights(batch: Batch, column: str | None, missing: str) -> None:
    """Refuse weights that are negative, infinite or, if `missing` is "raise", missing."""
    weights = batch.weights
    if weights is None:
        return
    origin = batch.origin if column is None else f"column {column!r} of {batch.origin}"
    if (wrong := (weights < 0) | np.isinf(weights)).any():
        kind = "a negative" if weights[wrong][0] < 0 else "an infinite"
        raise DaskclusterError(
            f"{kind.capitalize()} weight, {weights[wrong][0]:g}, is among the weights of {origin}. "
            "A weight counts copies of its row: make each finite, and zero or more."
        )
    if missing == "raise" and np.isnan(weights).any():
        raise DaskclusterError(
            f'A weight of {origin} is missing. Fill it, or drop its row with missing="drop".'
        )
