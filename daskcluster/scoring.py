"""Scoring rows with a stored model, with NumPy as the only dependency."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.model import document
from daskcluster.model.base import Model
from daskcluster.model.oddness import Oddness
from daskcluster.model.requests import read_request, vector_lengths

__all__ = ["Scorer", "load"]

# Rows are scored in slices whose arrays hold about this many values.
_SLICE_VALUES = 2**20


def load(path: str | os.PathLike[str]) -> "Scorer":
    """Open a stored model of any method and any release, without Dask, numba or pandas.

    Args:
        path: A folder that `save` wrote, a job's output folder (its latest run), a run folder or a
            model.json, on a local disk. Only model.json is read.

    Raises:
        DaskclusterError: There is no model at `path`, or it is damaged or from a newer version.
    """
    if "://" in os.fspath(path):
        raise DaskclusterError(
            "daskcluster.scoring reads only local files. Copy the run's model.json to this machine, or open "
            "the URL with daskcluster.load."
        )
    file = document.find_model(Path(path).expanduser())
    document.check_size(file.stat().st_size, str(file))
    return Scorer(document.from_document(document.parse(file.read_bytes(), str(file)), {}))


class Scorer:
    """A stored model that answers as its estimator does. `load` makes one, and threads may share it.

    Each method takes one row as a dict, a list of such dicts, a dict of columns, or an (n, d) array in the
    order of `columns`. None, NaN and a key that a row lacks are gaps. A model of sparse rows takes a SciPy
    matrix or an array, or each row as a dict from positions to values, or of `indices` and `values`.

    Attributes:
        method: The name of the method that fitted the model.
        columns: The names of the model's columns. Sparse ones have only positions.
        cluster_ids: The labels, in the order of the columns of `predict_proba`.
        cluster_names: The name of each cluster that has one, by label.

    Examples:
        >>> import daskcluster as dc
        >>> from daskcluster.scoring import load
        >>> dc.KMeans(2, init=[[0], [90]]).fit({"income": [0, 6, 100, 106]}).save("out/model", report=False)
        >>> load("out/model").predict([{"income": 97}, {"income": 12}])
        array([1, 0])
    """

    def __init__(self, model: Model) -> None:
        self._model, self._schema, self._vectors = model, model.prediction_schema, vector_lengths(model)
        self.method, self.columns = model.method, () if model.schema.sparse else model.schema.read_columns
        self.cluster_ids, self.cluster_names = model.cluster_ids, model.cluster_names

    def predict(self, rows: Any) -> np.ndarray:
        """Return each row's cluster, or -1 for noise and for a row that the model's `missing` drops."""
        positions = self._apply(self._model.positions, rows, np.array(-1))
        return np.append(self._model.fitted.label_ids, -1)[positions]

    def predict_proba(self, rows: Any) -> np.ndarray:
        """Return a mixture's probability of each cluster, and then of any noise. A dropped row has NaN."""
        width = len(self.cluster_ids) + (self._model.noise_weight is not None)
        return self._apply(self._model.probabilities, rows, np.full(width, np.nan))

    def score_samples(self, rows: Any) -> np.ndarray:
        """Return each row's log-density under a mixture, or NaN for a row that is dropped."""

        def log_densities(values: np.ndarray) -> np.ndarray:
            return self._model.log_densities(values) + self._schema.log_jacobian(values)

        return self._apply(log_densities, rows, np.array(np.nan))

    def outlier_score(self, rows: Any) -> np.ndarray:
        """Return the share of the fitted rows that are less odd than each row, or NaN for a dropped row."""
        return self._apply(self._oddness.scores, rows, np.array(np.nan))

    @cached_property
    def _oddness(self) -> Oddness:
        return Oddness.of(self._model)

    def _apply(
        self, function: Callable[[np.ndarray], np.ndarray], data: Any, blank: np.ndarray
    ) -> np.ndarray:
        """Return the function's result for each usable row of a request, and `blank` for the others."""
        rows = read_request(data, self._schema, self._vectors)
        values = self._schema.encode(rows)
        usable = np.flatnonzero(self._schema.keeps(self._schema.gaps(values, rows)))
        results, step = np.full((len(values), *blank.shape), blank), max(1, _SLICE_VALUES // self._model.size)
        for start in range(0, len(usable), step):
            some = usable[start : start + step]
            results[some] = function(values[some])
        return results
