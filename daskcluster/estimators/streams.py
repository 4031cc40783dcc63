"""What a model records of a stream: the rows of its earlier fits and of one more batch, as one set."""

from typing import Any

import numpy as np

from daskcluster.engine.rows import Rows, snapped, weight_scale
from daskcluster.estimation.centroids import Centroids
from daskcluster.methods.kmeans.minibatch import Learner, Stream
from daskcluster.store.result import FitResult

# These describe the first fit's columns, which a stream keeps.
_LASTING = ("baseline", "left_out", "column_choice")


def resume(earlier: FitResult, centroids: Centroids, rows: Rows) -> Stream:
    """Return the stream of the rows that a model has seen, and give the next `rows` the same unit of weight.

    Whether weights are relative is judged on the whole stream, so that batches keep their proportions.
    """
    fitted, table = earlier.fitted, earlier.tables.get("components")
    sizes = _sizes(earlier) / fitted.get("weight_scale", 1.0)
    if table is not None:
        variances = np.array(table.get("transformed_variance", table["variance"]).tolist(), float)
    else:
        # A model.json without its tables has only the inertia, which is then shared out evenly.
        each = earlier.scores["inertia"] / earlier.provenance["total_weight"] / len(centroids.scale)
        variances = np.broadcast_to(each * centroids.scale**2, centroids.centres.shape)
    n_rows, given = _n_rows(earlier) + rows.n_rows, sizes.sum() + rows.total_weight / rows.weight_scale
    rows.scale_weights(weight_scale(n_rows, given))
    coverage = np.array(fitted.get("coverage", [[1.0]]))
    return Stream.of(Learner(centroids, sizes * rows.weight_scale, fitted["error"], coverage), variances)


def joint_provenance(earlier: FitResult, batch: dict[str, Any], stream: Stream) -> dict[str, Any]:
    """Return the provenance of all rows of a stream, from that of its last batch."""
    before, columns = earlier.provenance | {"n_rows": _n_rows(earlier)}, earlier.schema.columns
    sides: list[dict[str, Any]] = [before, batch]
    joint: dict[str, Any] = {
        name: sum(side.get(name, 0) for side in sides)
        for name in ("n_rows", "n_dropped", "n_incomplete")
        if name in before or name in batch
    }
    gaps = {
        name: sum(side.get("missing_shares", {}).get(name, 0) * _n_read(side) for side in sides)
        for name in columns
    }
    if any(gaps.values()):
        joint["missing_shares"] = {name: n / _n_read(joint) for name, n in gaps.items() if n}
    alike = np.ptp(stream.centroids.centres[stream.sizes > 0], axis=0) == 0
    flat = alike & ~(stream.moments.scatter > 0).any(axis=0)
    return (
        batch
        | joint
        | {name: before[name] for name in _LASTING if name in before}
        | {
            "total_weight": snapped(float(stream.sizes.sum()), joint["n_rows"]),
            "constant_columns": [columns[j] for j in np.flatnonzero(flat)],
            "files": before["files"] + batch["files"],
            "reading": before.get("reading", {}) | batch["reading"],
        }
    )


def _sizes(result: FitResult) -> np.ndarray:
    """The `counts` that earlier releases stored are those of their batches, and not of all rows."""
    if "components" in result.tables:
        return result.tables["components"]["size"].to_numpy(float)
    counts = np.asarray(result.fitted["counts"], float)
    return counts * max(1.0, result.provenance["total_weight"] / counts.sum())


def _n_rows(result: FitResult) -> int:
    """Earlier releases counted only a stream's last batch, whose mean weight then stands for all."""
    return round(result.provenance["n_rows"] * _sizes(result).sum() / result.provenance["total_weight"])


def _n_read(provenance: dict[str, Any]) -> int:
    return provenance["n_rows"] + provenance["n_dropped"]
