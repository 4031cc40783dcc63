"""The estimators' `partial_fit`, which takes in new rows without the old."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

from daskcluster.engine.rows import Rows
from daskcluster.errors import NoRowsError, warn
from daskcluster.estimators.estimator import Estimator
from daskcluster.estimators.notebook import notebook_progress
from daskcluster.io.options import ReadOptions
from daskcluster.methods.kmeans.streaming import opening_method
from daskcluster.methods.method import Method
from daskcluster.model.base import Model
from daskcluster.plan import Plan, fit_model
from daskcluster.update import Update, first_batch


class StreamEstimator(Estimator):
    """An estimator whose model keeps sums of its rows, to which later rows can be added."""

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        forget: float | None = None,
        **read_options: Any,
    ) -> Self:
        """Take in more rows, without the earlier ones. An estimator that is not fitted yet is fitted to them.

        The model then describes all rows so far, and `drift_` says what the batch has changed. A new
        population gets a new cluster. The columns, transforms and scales stay those of the first fit, and
        new levels are added. A batch that has no usable row, or that is refused, changes nothing.

        Args:
            X: Anything that `daskcluster.fit` takes, with the model's columns.
            y: Ignored.
            sample_weight: An array, or a column's name. Weights keep their proportions between batches.
            forget: The factor on the weight of all earlier rows, in place of the parameter for this call.
            **read_options: How to read `X`.

        Examples:
            >>> import daskcluster as dc
            >>> model = dc.KMeans(2, init=[[0], [100]]).fit([[0], [4], [100], [104]])
            >>> model.partial_fit([[2], [6], [102], [106]]).cluster_centers_.ravel()
            array([  3., 103.])
        """
        method, options = self._method(), ReadOptions.of(read_options)
        own = method.parameters["forget"]
        if forget is not None:
            method = type(method)(replace(method.options, forget=forget))  # type: ignore[call-arg]
        method.check_options()
        if not self.__sklearn_is_fitted__():
            return self._begin(opening_method(self._method()), X, sample_weight, options)
        earlier = self._model
        update = Update(method, earlier, title=type(self).__name__)
        with notebook_progress() as listener:
            try:
                rows = update.load(X, options, listener, sample_weight)
            except NoRowsError as error:
                warn(f"The batch has no usable row, so the model stays as it was. {error}")
                return self
            with rows:
                model = update.fit(rows)
                model = replace(model, parameters={**model.parameters, "forget": own})
                self._take_on(model, rows, given=earlier.warnings)
        if model.parameters[method.k_name] != method.parameters[method.k_name]:
            self.set_params(**{method.k_name: model.parameters[method.k_name]})
        return self

    def _begin(self, method: Method, data: Any, weights: Any, options: ReadOptions) -> Self:
        method.check_grid(grid := method.grid())
        with (
            notebook_progress() as listener,
            first_batch(Plan(method, grid), data, options, listener, weights) as rows,
        ):
            return self._take_on(replace(fit_model(method, rows, grid), parameters=method.parameters), rows)

    def _take_on(self, model: Model, rows: Rows, given: tuple[str, ...] = ()) -> Self:
        """Take on a model without repeating the lasting warnings that were `given`, or else stay as is."""
        state, updates = dict(vars(self)), model.provenance.updates
        n_own = updates["n_notes"] if updates else 0
        fresh = (note for place, note in enumerate(model.warnings) if place < n_own or note not in given)
        try:
            self.set_model(replace(model, warnings=tuple(fresh)), rows)
        except BaseException:
            self.__dict__ = state
            raise
        return self.set_model(replace(self._model, warnings=model.warnings))
