"""The quickest way to a group's mixture: from its batch to a few numbers, of which a model is made on demand.

It is open to the groups whose rows an ordinary reading would take as they are: complete, unweighted numbers,
in columns that all vary finely. Their models are `undescribed`: they have no rules or row averages.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd

from daskcluster.describe.census import label_columns, tally_labels
from daskcluster.describe.outliers import usual_places
from daskcluster.describe.subject import CERTAIN
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.constraints import CONSTRAINTS
from daskcluster.estimation.gaussian import Gaussians
from daskcluster.estimation.mixture import NONE, Mixture
from daskcluster.features.baseline import LEAST_ROWS, SHARES
from daskcluster.features.roles import NumericColumn, missing_codes, role_of
from daskcluster.groups.columns import GroupColumns
from daskcluster.groups.order_statistics import (
    N_LEVELS,
    baseline_of,
    oddness_levels,
    oddness_record,
    quantile_windows,
)
from daskcluster.groups.small_search import MOST_COLUMNS, MOST_ROWS, SmallSearch
from daskcluster.io.source import Batch
from daskcluster.kernels.criteria import information_criteria
from daskcluster.kernels.sketch_kernel import survey, tally
from daskcluster.kernels.small_mixture_kernel import COUNT, MEAN, MIXTURE, MOMENTS, SCATTER
from daskcluster.methods.context import FitContext
from daskcluster.methods.lineage import Numbering
from daskcluster.methods.method import components_table
from daskcluster.methods.mixture.elliptical_methods import GaussianMethod
from daskcluster.methods.registry import compiled_predictor
from daskcluster.model.base import Model, Provenance
from daskcluster.model.mixtures import EllipticalModel, FittedElliptical
from daskcluster.model.oddness import parts_by_components
from daskcluster.model.schema import Schema
from daskcluster.model.steps import is_code
from daskcluster.plan import Plan

# A column varies finely if its middle half spans this many steps, which no coarse one does.
_FINE_STEPS = 12
# A sketch begins with its rows, log-likelihood, entropy and iterations.
_N_SCALARS = 4


@dataclass(frozen=True, eq=False)
class Sketcher:
    """What the sketches of one fit share, and the way to and from them."""

    method: GaussianMethod
    ks: tuple[int, ...]
    criterion: str
    schema: Schema
    provenance: Provenance  #: but for the numbers of rows
    places: np.ndarray  #: of the schema's columns in a batch
    idle: np.ndarray  #: of the columns that the schema lacks, since a sample showed them to be constant

    @staticmethod
    def of(plan: Plan, columns: GroupColumns, judged: Rows) -> Sketcher | None:
        """Return the sketcher, if the `judged` sample of the input was read as plain numbers."""
        method, schema, whole, shared = plan.method, judged.schema, columns.source, columns.left_out
        assert isinstance(method, GaussianMethod)
        options = method.options
        stated = options.standardize or options.transforms or options.categorical or options.describe_by
        if stated or plan.stability or len(schema.columns) > MOST_COLUMNS:
            return None
        schema = schema.select([place for place, name in enumerate(schema.columns) if name not in shared])
        provenance = FitContext(judged, plan.grid, schema, options.random_state, []).provenance()
        provenance = provenance.changed(
            n_dropped=0,
            n_incomplete=0 if schema.missing == "keep" else None,
            missing_shares={},
            constant_columns=[],
            n_passes=1,
            undescribed=True,
            left_out=provenance.left_out
            if provenance.left_out is None
            else {**provenance.left_out, **shared},
            roles=provenance.roles
            | {n: {"role": r.kind, "reason": r.reason} for n, r in columns.roles.items()},
        )
        others = [j for j, name in enumerate(whole.columns) if name not in (*schema.columns, *shared)]
        places = np.array([whole.columns.index(name) for name in schema.columns]), np.array(others, np.intp)
        return Sketcher(method, plan.grid.ks, plan.grid.criterion, schema, provenance, *places)

    def plain(self, batch: Batch) -> PlainRows | None:
        """Return a group's rows if an ordinary reading of them would give this schema, and drop none."""
        values, n_rows = batch.values, len(batch.values)
        if batch.weights is not None or not LEAST_ROWS <= n_rows <= MOST_ROWS:
            return None
        if len(self.places) < values.shape[1]:
            idle = values[:, self.idle]
            if (np.fmin.reduce(idle) < np.fmax.reduce(idle)).any():
                return None
            values = values[:, self.places]
        columns = np.array(values.T, np.float64, order="C")
        columns.sort(axis=1)
        d = len(columns)
        steps, marginals, suspect = np.empty(d), np.empty((d, len(SHARES) + 1)), np.empty(d, bool)
        if survey(columns, quantile_windows(n_rows), steps, marginals, suspect) < _FINE_STEPS:
            return None
        # Only whole numbers can be ids, times or codes, and only a repeated extreme can stand for a gap.
        for place in {*suspect.nonzero()[0].tolist(), *self.schema.na_values}:
            column = NumericColumn(self.schema.columns[place], values[:, place], n_rows, self.schema.named)
            if is_code(column.cells, self.schema.na_values.get(place, ())).any():
                return None
            if role_of(column).left_out or missing_codes(column.cells, set()):
                return None
        return PlainRows(values, steps, marginals)

    def sketch(self, rows: PlainRows) -> np.ndarray | None:
        """Return the sketch of a group's mixture, or None if that needs a remark or has not converged."""
        (k,), options, (n_rows, d) = self.ks, self.method.options, rows.values.shape
        # In an order that follows from their values, the rows give the same model however they came.
        ordered = rows.values.take((rows.values @ (_direction(d) / rows.steps)).argsort(), axis=0)
        settings = rows.steps**2 / 12, np.zeros(d, bool), options.max_iter, options.random_state
        constraint = CONSTRAINTS[options.covariance_type]
        search = SmallSearch(ordered.astype(np.float64, copy=False), NONE, constraint, *settings)
        if (fit := search.fits([k]).get(k)) is None:
            return None
        fit = fit if fit.converged else search.finished(fit)
        if fit.doubtful or not fit.converged:
            return None
        counts, order = np.zeros((3, k)), fit.order
        counts[0] = fit.states[MOMENTS, :, COUNT, 0]
        found, costs = search.inspection(fit), np.empty(n_rows)
        tally(found.shares, found.densities, usual_places(counts[0]), CERTAIN, counts[1:], costs)
        records = rows.marginals, oddness_levels(costs)
        scalars = n_rows, fit.log_likelihood, fit.entropy, fit.n_iter
        return np.concatenate([scalars, counts[:, order], fit.states[MIXTURE, order], *records], axis=None)

    def outlined(self, model: Model, rows: PlainRows) -> Model:
        """Return an ordinary fit of plain rows, with as many of their figures as a sketch has."""
        k, values = len(model.cluster_ids), np.asarray(rows.values, np.float64)
        sample = Sample(values, np.ones(len(values)), np.arange(len(values)))
        counts = label_columns(tally_labels(compiled_predictor(model).probabilities, k, sample), len(values))
        baseline = baseline_of(self.schema, len(values), rows.marginals)
        usual = usual_places(model.tables["components"]["size"].to_numpy())
        oddness = parts_by_components(cast(EllipticalModel, model), usual, values).sum(axis=1)
        model = model.with_fitted(oddness=oddness_record(oddness_levels(oddness), len(values), usual))
        return model.with_description(
            {
                "columns": counts,
                "provenance": {"counted_all": True, "baseline": baseline, "undescribed": True},
            }
        )

    def n_rows(self, sketch: np.ndarray) -> int:
        return int(sketch[0])

    def scores(self, sketch: np.ndarray) -> dict[str, Any]:
        """Return the row of the sweep table."""
        (n_rows, likelihood, entropy, n_iter), (k,) = sketch[:_N_SCALARS].tolist(), self.ks
        criteria = information_criteria(likelihood, entropy, self._family.n_parameters(k), n_rows)
        ending = {"converged": True, "degenerate": False, "n_iter": int(n_iter)}
        return {"k": k, "covariance_type": self._family.name, **criteria, **ending}

    def model(self, sketch: np.ndarray) -> Model:
        """Return the model of a sketch. Its tables are made when they are asked for."""
        (k,), d, scores = self.ks, len(self.places), self.scores(sketch)
        (n_rows, likelihood, entropy, n_iter), counts, state, marginals, levels = self._parts(sketch)
        form = self._family.constraint.form
        covariances = form.of(np.ascontiguousarray(form.convert(state[:, SCATTER:])))
        mixture = Mixture(state[:, COUNT, 0], Gaussians(state[:, MEAN], covariances))
        usual = usual_places(counts[0])
        peaks = mixture.log_weights - (covariances.log_determinants + d * math.log(2 * math.pi)) / 2
        fitted = FittedElliptical(
            **Numbering.fresh(k).fields(),
            **self.method.mixture_fields(self._family, mixture),
            oddness=oddness_record(levels + peaks[usual].max(), int(n_rows), usual),
            degenerate=np.zeros(k, bool),
            converged=True,
            n_iter=int(n_iter),
            lower_bound=float(likelihood / n_rows),
        )
        last = {"iteration": int(n_iter), "log_likelihood": likelihood, "entropy": entropy}
        tables = {
            "components": partial(_components, mixture, counts, self.schema),
            "sweep": partial(pd.DataFrame, [scores | {"best": True}]),
            "history": partial(pd.DataFrame, [last | {"q": likelihood - entropy}]),
        }
        baseline = baseline_of(self.schema, int(n_rows), marginals)
        counted = {"n_rows": int(n_rows), "total_weight": float(n_rows), "counted_all": True}
        return EllipticalModel(
            method=self.method.name,
            schema=self.schema,
            parameters=self.method.parameters | {"missing": self.schema.missing},
            fitted=fitted,
            scores=scores | {"criterion": self.criterion},
            provenance=replace(self.provenance, **counted, baseline=baseline),  # type: ignore[arg-type]
            tables=_LazyTables(tables),
        )

    def clusters(self, sketch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (K, d) centres and variances."""
        state = self._parts(sketch)[2]
        return state[:, MEAN], state[:, SCATTER:].diagonal(axis1=1, axis2=2)

    def _parts(self, sketch: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the scalars, the (3, K) sizes and label counts, the mixture, marginals and oddness."""
        (k,), d = self.ks, len(self.schema.columns)
        first, last = _N_SCALARS + 3 * k, _N_SCALARS + 3 * k + k * (d + 2) * d
        counts, state = sketch[_N_SCALARS:first].reshape(3, k), sketch[first:last].reshape(k, d + 2, d)
        return sketch[:_N_SCALARS], counts, state, sketch[last:-N_LEVELS].reshape(d, -1), sketch[-N_LEVELS:]

    @cached_property
    def _family(self) -> Any:
        return self.method.family(self.method.options.covariance_type, self.schema)


@dataclass(frozen=True)
class PlainRows:
    """A group's complete rows, with what sorting each column has shown."""

    values: np.ndarray  #: (n, d)
    steps: np.ndarray  #: (d,) the resolution of each column
    marginals: np.ndarray  #: (d, m) each column's quantiles, and then the share of its commonest value


@cache
def _direction(d: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(d)


def _components(mixture: Mixture, counts: np.ndarray, schema: Schema) -> pd.DataFrame:
    labels = label_columns(np.c_[counts[1:], [0, 0]], counts[1:].sum())
    described = mixture.components.describe() | {"degenerate": np.zeros(len(mixture), bool)} | labels
    return components_table(counts[0], 0.0, described, schema)


class _LazyTables(Mapping[str, pd.DataFrame]):
    def __init__(self, makers: Mapping[str, Callable[[], pd.DataFrame]]) -> None:
        self._makers, self._made = makers, dict[str, pd.DataFrame]()

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self._made:
            self._made[name] = self._makers[name]()
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)
