"""From a fitted estimator to its pictures and its report."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator

from daskcluster.data.options import ReadOptions
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.threads import one_blas_thread
from daskcluster.report import page, tables
from daskcluster.report.subject import Subject
from daskcluster.store.location import Location
from daskcluster.store.model_files import REPORT

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

logger = logging.getLogger("daskcluster")

_MOST_ROWS, _MOST_BYTES = 4000, 4 * 2**20


class Presentable(BaseEstimator):
    """The ways in which a `Clusterer` shows itself."""

    #: rows of the last fit. They are labelled when drawn, so a fit that is never drawn pays little.
    _shown: Sample | None = None

    def summary(self) -> pd.DataFrame:
        """A row for each cluster, by id and in the input's units.

        The columns are `size`, `weight`, `set_apart_by`, and the groups `centre` and `spread` (standard
        deviations), which each have the input's columns. K-medoids adds `medoid_index`.
        """
        return tables.summary(_subject(self, None))

    def plot(
        self, kind: str = "clusters", X: Any = None, *, sample_weight: Any = None, **read_options: Any
    ) -> Figure:
        """Draw the model. The figure is not pyplot's: show it as a cell's value, or call its `savefig`.

        Args:
            kind: "clusters", "profiles", "criterion" (a sweep), "convergence", "dendrogram" (linkage) or
                "density" (a mixture of one column).
            X: Data to sample the drawn rows from, with `sample_weight` and the `read_options` of
                `daskcluster.read`. By default, rows that the fit kept; a loaded model has none.
        """
        from daskcluster.report import plots

        subject = _subject(self, self._shown)
        plots.check_kind(subject, kind)
        if X is not None:
            subject = _subject(self, _sample_other(self, X, sample_weight, ReadOptions.of(read_options)))
        with one_blas_thread():
            return plots.plot(subject, kind)

    def __getstate__(self) -> dict[str, Any]:
        """Like a model's files, a pickle does not pass on the rows that were kept for pictures."""
        return {name: value for name, value in super().__getstate__().items() if name != "_shown"}

    def _repr_html_inner(self) -> str:
        if not hasattr(self, "_provenance"):
            return super()._repr_html_inner()
        return page.summary_html(_subject(self, None))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_inner()} if get_config()["display"] == "diagram" else {}
        return {"text/plain": repr(self)} | html


def sample_to_show(rows: Rows, seed: int) -> Sample:
    """Enough rows for a picture, and fewer where they are wide."""
    size = max(1, min(_MOST_ROWS, _MOST_BYTES // (8 * len(rows.columns))))
    return rows.sample(size, np.random.default_rng(seed))


def write_report(model: Presentable, folder: Location) -> None:
    """A failure is only logged: the model is worth more than its report, and a warning may be an error."""
    try:
        with one_blas_thread():
            html = page.report_html(_subject(model, model._shown))
        (folder / REPORT).write(html.encode(errors="replace"))
    except Exception as error:
        logger.warning("The model is saved, but %s could not be written: %r", folder / REPORT, error)


def _subject(model: Any, sample: Sample | None) -> Subject:
    record = model._record()

    def label(values: np.ndarray) -> np.ndarray:
        return model._label_ids[model._positions()(values)]

    if sample is None:
        return Subject(record, np.empty((0, len(record.columns))), np.empty(0), label)
    return Subject(record, sample.values, sample.weights, label)


def _sample_other(model: Any, data: Any, weights: Any, options: ReadOptions) -> Sample:
    scheduler = Scheduler()
    source = model._open(data, scheduler, weights=weights, options=options)
    with Rows(source, scheduler, model.missing, reused=False) as rows:
        return sample_to_show(rows, 0)
