"""The Gaussian mixture of one small group among many, which is searched in compiled code."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.estimation.constraints import CONSTRAINTS
from daskcluster.estimation.covariances import Dense
from daskcluster.estimation.gaussian_family import GaussianFamily
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.features.chunk import column_resolutions
from daskcluster.groups.small_search import (
    CODES,
    MOST_COLUMNS,
    MOST_COMPONENTS,
    MOST_ROWS,
    SmallFit,
    SmallSearch,
    state_of,
)
from daskcluster.kernels.moments import Moments
from daskcluster.kernels.small_mixture_kernel import COUNT, MEAN, MOMENTS, SCATTER
from daskcluster.methods.arguments import plain
from daskcluster.methods.context import FitContext
from daskcluster.methods.mixture.candidates import score_estimates
from daskcluster.methods.mixture.diagnosis import too_few_rows_note
from daskcluster.methods.mixture.elliptical_methods import GaussianMethod, extended
from daskcluster.methods.mixture.em import Estimate, Problem, squarem
from daskcluster.methods.mixture.fit_stages import calibration
from daskcluster.methods.options import defaults_of
from daskcluster.methods.sweep import Candidate
from daskcluster.model.mixtures import MixtureModel
from daskcluster.plan import Plan

# The search heeds these options, or they do not concern it. Any other must have its default.
_HEEDED = (
    *("n_components", "covariance_type", "max_iter", "random_state", "standardize", "missing"),
    *("transforms", "categorical", "describe_by", "forget"),
)
# The search sees only complete rows, so at most this share may have gaps. EM then goes on with all.
_MOST_INCOMPLETE = 0.1
# The nats a row that the last runs of EM may leave: in compiled code, and then on rows with gaps too.
_COMPILED_PRECISION, _PRECISION = 1e-6, 1e-4


def suits_small_search(plan: Plan) -> bool:
    """Return whether a plan's settings allow the compiled search, for the groups whose rows do."""
    method, grid = plan.method, plan.grid
    if type(method) is not GaussianMethod or len(grid.variants) > 1 or max(grid.ks) > MOST_COMPONENTS:
        return False
    defaults, constraint = defaults_of(type(method.options)), CONSTRAINTS.get(grid.variants[0])
    usual = all(
        name in _HEEDED or plain(value) == defaults[name] for name, value in method.parameters.items()
    )
    return usual and constraint is not None and constraint.code in CODES


class SmallGaussianMethod(GaussianMethod):
    """Its models are those of any Gaussian mixture. Rows that its search cannot take get the ordinary one."""

    def candidates(self, context: FitContext) -> list[Candidate]:
        if _is_small(context.rows, context.grid.ks[-1]):
            dense, notes = CONSTRAINTS[context.grid.variants[0]].form is Dense, list(context.notes)
            with self.in_free_columns(context, dense) as (narrow, redundancy):
                candidates = self._searched(narrow)
            if candidates:
                return [extended(item, redundancy) for item in candidates]
            context.notes[:] = notes
        return super().candidates(context)

    def _searched(self, context: FitContext) -> list[Candidate]:
        """Return a candidate for each K, or none if any K had only singular starts."""
        rows, (name,), ks = context.rows, context.grid.variants, context.grid.ks
        sample = rows.sample(rows.n_rows, np.random.default_rng(0)).collapse()
        steps = column_resolutions(rows.schema, sample.values, sample.weights, rows.statistics)
        family = calibration(rows, sample, steps, False, False)(self.family(name, context.schema))
        assert isinstance(family, GaussianFamily)
        complete = sample.take(~np.isnan(sample.values).any(axis=1))
        coarse = np.zeros(len(steps), bool) if family.coarse is None else family.coarse
        settings = family.constraint, family.rounding, coarse, self.options.max_iter, context.seed
        search = SmallSearch(complete.values, complete.weights, *settings)
        problem, previous = Problem(sample, family, self.options.max_iter), self._previous(context, family)
        earlier = [problem.expect(previous)] if previous else []
        fits = search.fits(ks, [_state(step.statistics.moments) for step in earlier])
        if len(fits) < len(ks):
            return []
        context.notes.extend(filter(None, [too_few_rows_note(rows, family.n_parameters(1), False)]))
        estimates = {
            (name, k): _finished(problem, search.finished(fit, _COMPILED_PRECISION * rows.total_weight))
            for k, fit in fits.items()
        }
        return [
            replace(candidate, previous_score=earlier[0].log_likelihood if earlier else None)
            for candidate in score_estimates(rows, estimates, {name: family}, context.grid.criterion)
        ]

    def _previous(self, context: FitContext, family: GaussianFamily) -> Mixture | None:
        """Return the previous model's mixture in this fit's columns and within its floor, if there is one."""
        if not isinstance(model := context.previous, MixtureModel):
            return None
        (name, _), statistics = next(iter(self.of_model(model).inherited(model, context).items()))
        theirs = self.family(name, context.schema)
        if not isinstance(theirs, GaussianFamily):
            return None
        theirs = replace(theirs, rounding=family.rounding, overall=family.overall)
        return theirs.mixture(theirs.estimate(statistics), statistics.counts)


def _is_small(rows: Rows, k: int) -> bool:
    schema, statistics = rows.schema, rows.statistics
    few_gaps = statistics.n_incomplete <= _MOST_INCOMPLETE * rows.n_rows
    numbers = not schema.levels and len(schema.columns) <= MOST_COLUMNS and statistics.deviation.any()
    return bool(numbers and few_gaps and k < rows.n_rows <= MOST_ROWS)


def _state(moments: Moments) -> np.ndarray:
    return state_of(moments.counts, moments.means, Dense.convert(moments.scatter))


def _finished(problem: Problem, fit: SmallFit) -> Estimate:
    """Return the estimate of all rows, with their gaps, that follows from a fit of the complete ones."""
    family, state = problem.family, fit.by_size().states[MOMENTS]
    assert isinstance(family, GaussianFamily)
    parts = state[:, COUNT, 0], state[:, MEAN], family.constraint.form.convert(state[:, SCATTER:])
    mixture = family.m_step(Statistics.of(Moments(*map(np.ascontiguousarray, parts))))
    start, tolerance = (
        Estimate.first(mixture, problem.expect(mixture)),
        _PRECISION * problem.sample.total_weight,
    )
    end = squarem(start, problem.expect, family, tolerance, problem.max_iter)
    return start.then(end.mixture, end.e_step).finished(end.converged)
