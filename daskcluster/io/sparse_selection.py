"""Deciding whether a table's rows are the sparse vectors in one of its columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import SPARK_VECTOR, VECTORS, Field, Request, Scan, SparseVector
from daskcluster.io.sparse import check_sparse_width, spark_cells

#: Spark's vectors of up to this size are read as dense rows, which every method takes.
MOST_DENSE_SIZE = 1024
_MEASURED_ROWS = 64


def sparse_vector(
    fields: Sequence[Field], request: Request, scan: Scan, named: bool, origin: str
) -> SparseVector | None:
    """Return the column whose vectors are to stay sparse, if the request means one.

    A stored sparse matrix always does. A column of Spark's does if it did for the model, or if its vectors
    are long and the first of them are mostly zeros.
    """
    asked = None if request.if_named and not named else request.columns
    offered = [field for field in fields if field.name not in (*request.exclude, request.weights)]
    if asked is not None and named:
        offered = [field for field in offered if field.name in asked]
    elif any(field.kind in VECTORS and field.role is None for field in offered):
        return None
    # Unless the vectors are named, measurements beside them are what the caller means.
    measured = not (asked or request.sparse_width) and any(map(_is_measurement, offered))
    if named and (measured or request.sparse_width == 0):
        return None
    found = []
    for field in (field for field in offered if field.role == SPARK_VECTOR):
        vector = _measure(field.name, scan, request.sparse_width)
        long = vector and vector.width > max(MOST_DENSE_SIZE, 2 * vector.fill)
        found += [vector] if vector and (long or request.sparse_width or not named) else []
    if not found:
        return None
    if len(found) > 1 or len(asked or ()) > named or request.categorical:
        raise DaskclusterError(
            f"The sparse vectors of {origin} are clustered whole and alone. In a table, name only their "
            "column in `columns`, or assemble all columns into one vector; leave `categorical` out."
        )
    check_sparse_width(found[0].width, origin)
    return found[0]


def _is_measurement(field: Field) -> bool:
    return field.role is None and field.type_name.startswith(("halffloat", "float", "double", "decimal"))


def _measure(name: str, scan: Scan, model_width: int | None) -> SparseVector | None:
    """Return the size of a column's first vector, and the mean number of values in its first few."""
    for table in scan([name]):
        for chunk in table[name].chunks:
            if len(
                first := chunk.drop_null()[:_MEASURED_ROWS] if chunk.null_count else chunk[:_MEASURED_ROWS]
            ):
                _, _, starts, sizes = spark_cells(first)
                return SparseVector(name, int(sizes[0]), int(np.diff(starts).mean()))
    return SparseVector(name, model_width, 0) if model_width else None
