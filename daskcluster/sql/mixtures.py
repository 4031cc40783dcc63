"""The label of a row under a mixture, or under the automatic model's groups of components."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.model.automatic import AutoModel
from daskcluster.model.mixtures import EllipticalModel
from daskcluster.model.redundancy import Redundancy
from daskcluster.sql.choice import Choice, best_of
from daskcluster.sql.densities import Shapes, log_densities, sphere_odds
from daskcluster.sql.encoding import Row
from daskcluster.sql.stages import EXACT_REMEDY, MOST_TERMS, Stages
from daskcluster.sql.terms import (
    any_of,
    call,
    case,
    dot,
    double,
    extreme,
    is_null,
    minus,
    over,
    total,
    when,
)
from daskcluster.wording import abridge

#: Under a full covariance, so many columns may have gaps. The query grows with the cube of their number.
MOST_GAP_COLUMNS = 32
# PostgreSQL's EXP raises an error where it would underflow.
_LEAST_EXPONENT = -600.0
_TINY = float(np.finfo(np.float64).tiny)
_TRIAL_ROWS = 500
# An engine plans a query of so many numbers in a few seconds.
_CHEAP_TERMS = 20_000


def mixture_choice(stages: Stages, model: AutoModel | EllipticalModel, row: Row, approximate: bool) -> Choice:
    mixture = model.mixture if isinstance(model, AutoModel) else model
    fitted, schema, numbers = mixture.fitted, model.schema, list(row.numbers)
    free = mixture.free_places[mixture.free_places < len(numbers)]
    if fitted.redundancy is not None and row.keeps_gaps:
        numbers = _filled(stages, fitted.redundancy, numbers)
    numbers, shapes = [numbers[j] for j in free], Shapes.of(mixture, free)

    gaps, unlabelled, caveat = list(range(len(free))) if row.keeps_gaps else [], None, None
    shares = np.array([model.provenance.missing_shares.get(schema.columns[j], 0) for j in free])
    costly = shapes.correlations is not None
    if shapes.loadings is not None:
        # Every pattern of gaps is provided for while that is cheap, or is needed and possible.
        needed = np.count_nonzero(shares) > MOST_GAP_COLUMNS
        costly = shapes.factored_terms(len(gaps)) > (MOST_TERMS if needed else _CHEAP_TERMS)
    if costly and len(gaps) > MOST_GAP_COLUMNS:
        gaps = sorted(int(j) for j in np.argsort(-shares, kind="stable")[:MOST_GAP_COLUMNS] if shares[j])
        others = np.setdiff1d(np.arange(len(free)), gaps)
        names = abridge(repr(schema.columns[j]) for j in free[others])
        if approximate:
            means = fitted.weights @ shapes.means / fitted.weights.sum()
            for j in others:
                numbers[j] = stages.define(call("COALESCE", numbers[j], means[j]), "x")
            agreement = _agreement_of_means(model, mixture, shapes, free, others, shares)
            caveat = (
                f"A gap in {names} is filled with the column's mean. Of {_TRIAL_ROWS} rows with such gaps, "
                f"drawn from the model, {agreement:.1%} kept their label. Other rows are labelled exactly."
            )
        elif shares[others].any():
            raise DaskclusterError(
                f"The model has wide covariances, and its rows had gaps in {np.count_nonzero(shares)} "
                f"columns. Exact SQL can have them in {MOST_GAP_COLUMNS}. Fit with covariance_type='diag' or "
                "with missing='drop', or pass approximate=True (--approximate) to fill the "
                f"other gaps with means. {EXACT_REMEDY}"
            )
        else:
            unlabelled = stages.define(any_of(is_null(numbers[j]) for j in others))
            caveat = (
                f"A row with a gap in {names} gets the label NULL. The fitted rows had none there, and a "
                f"covariance of over {MOST_GAP_COLUMNS} columns is too wide for every pattern of gaps. "
                f"Pass approximate=True (--approximate) to fill them with means. {EXACT_REMEDY}"
            )

    joints, tables = [], [np.log(np.maximum(table, _TINY)) for table in mixture.level_probabilities]
    if isinstance(model, AutoModel) and model.spheres:
        densities = sphere_odds(stages, model.spheres, row.numbers, row.keeps_gaps)
    else:
        densities = log_densities(stages, shapes, numbers, gaps)
    for k, density in enumerate(densities):
        levels = [
            double(case(enumerate(table[k]), 0, of=code))
            for table, code in zip(tables, row.codes, strict=True)
        ]
        joints.append(stages.define(total([math.log(max(fitted.weights[k], _TINY)), density, *levels]), "p"))
    noise = []
    if fitted.noise_bounds is not None:
        widths = np.r_[fitted.noise_bounds[1] - fitted.noise_bounds[0], schema.n_levels][mixture.free_places]
        logs = (
            when(is_null(x), 0, double(v))
            for x, v in zip([*numbers, *row.codes], np.log(widths), strict=True)
        )
        noise = [stages.define(minus(math.log(max(fitted.noise_weight or 0, _TINY)), total(logs)), "p")]
    scores = (
        _by_cluster(stages, joints, model.groups, noise) if isinstance(model, AutoModel) else joints + noise
    )
    labels = [*model.fitted.label_ids.tolist(), *[-1] * len(noise)]
    return Choice(best_of(stages, "GREATEST", scores, labels), unlabelled, caveat, scores)


def _by_cluster(stages: Stages, joints: list[str], groups: np.ndarray, noise: list[str]) -> list[str]:
    """Return the odds of each cluster and of any noise, relative to the likeliest component's."""
    top = stages.define(extreme("GREATEST", joints + noise))
    members = [[joints[k] for k in np.flatnonzero(groups == group)] for group in range(groups.max() + 1)]

    def odds(joint: str) -> Any:
        return call("EXP", call("GREATEST", minus(joint, top), _LEAST_EXPONENT))

    return [stages.define(total(map(odds, group)), "p") for group in members + [noise] * len(noise)]


def _filled(stages: Stages, redundancy: Redundancy, numbers: list[str]) -> list[str]:
    """Fill each gap that a derived column settles. With a second gap among its sources, the sum is NULL."""
    for derived, slopes, intercept in zip(
        redundancy.derived, redundancy.slopes, redundancy.intercepts, strict=True
    ):
        sources, slopes = redundancy.sources[slopes != 0], slopes[slopes != 0]
        before = [numbers[j] for j in sources]
        for own, j in enumerate(sources):
            others = dot(np.where(np.arange(len(sources)) == own, 0.0, slopes), before, intercept)
            implied = over(minus(numbers[derived], others), slopes[own])
            numbers[j] = stages.define(call("COALESCE", before[own], implied), "x")
    return numbers


def _agreement_of_means(
    model: AutoModel | EllipticalModel,
    mixture: EllipticalModel,
    shapes: Shapes,
    free: np.ndarray,
    others: np.ndarray,
    shares: np.ndarray,
) -> float:
    """Return how often a row keeps its label when its gaps among the `others` are filled with means.

    The rows are drawn from the components, with gaps as common as in the fit and at least one of that kind.
    """
    generator, weights = np.random.default_rng(0), mixture.fitted.weights / mixture.fitted.weights.sum()
    drawn = generator.choice(len(weights), _TRIAL_ROWS, p=weights)
    numbers = generator.standard_normal((_TRIAL_ROWS, len(free)))
    if shapes.correlations is not None:
        for k, factor in enumerate(np.linalg.cholesky(shapes.correlations)):
            numbers[drawn == k] @= factor.T
    elif shapes.loadings is not None:
        factors = generator.standard_normal((_TRIAL_ROWS, shapes.loadings.shape[2]))
        numbers += np.einsum("nja,na->nj", shapes.loadings[drawn], factors)
    numbers = shapes.means[drawn] + numbers * np.sqrt(shapes.variances)[drawn]
    numbers[generator.random(numbers.shape) < shares] = np.nan
    numbers[np.arange(_TRIAL_ROWS), generator.choice(others, _TRIAL_ROWS)] = np.nan
    rows = np.full((_TRIAL_ROWS, len(model.schema.columns)), np.nan)
    rows[:, free] = numbers
    for place, table in enumerate(mixture.level_probabilities, len(model.schema.numeric)):
        rows[:, place] = (table.cumsum(axis=1)[drawn, :-1] < generator.random((_TRIAL_ROWS, 1))).sum(axis=1)
    filled = rows.copy()
    filled[:, free[others]] = np.where(np.isnan(numbers), weights @ shapes.means, numbers)[:, others]
    return float(np.mean(model.positions(rows) == model.positions(filled)))
