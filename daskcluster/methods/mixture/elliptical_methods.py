"""Gaussian and Student-t mixtures as methods: their families of covariances, their starts and marginals."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.estimation.constraints import CODES, CONSTRAINTS
from daskcluster.estimation.covariances import Dense
from daskcluster.estimation.extended import Extended
from daskcluster.estimation.factor_family import FactorFamily
from daskcluster.estimation.family import Family
from daskcluster.estimation.gaussian_family import GaussianFamily
from daskcluster.estimation.mixed import MixedFamily
from daskcluster.estimation.mixture import Mixture
from daskcluster.methods.arguments import shaped
from daskcluster.methods.context import FitContext, Grid
from daskcluster.methods.method import in_input_units
from daskcluster.methods.mixture.diagnosis import find_redundancy
from daskcluster.methods.mixture.mixture_methods import MixtureMethod
from daskcluster.methods.mixture.starts import GivenStart
from daskcluster.methods.parameters import GaussianParameters, StudentParameters
from daskcluster.methods.sweep import Candidate
from daskcluster.model.base import Model
from daskcluster.model.mixtures import EllipticalModel
from daskcluster.model.redundancy import Redundancy
from daskcluster.model.schema import Schema
from daskcluster.wording import abridge

LOW_RANK = "lowrank"
_USUAL_RANK = 8
#: The fields of `FittedElliptical` of which a family has only some.
_OPTIONAL_ARRAYS = ("covariances", "loadings", "unique_variances", "category_probabilities")


class GaussianMethod(MixtureMethod):
    name, title = "gmm", "Gaussian mixture"
    variant, all_variants = "covariance_type", CODES

    options: GaussianParameters

    @property
    def degrees(self) -> float | None:
        """The degrees of freedom: infinite for a Gaussian, or None to estimate them."""
        return math.inf

    def check_grid(self, grid: Grid) -> None:
        if self.options.rank is not None and LOW_RANK not in grid.variants:
            raise DaskclusterError(
                'rank applies only to covariance_type="lowrank". Set that, or leave rank out.'
            )
        if self.options.precisions_init is not None and LOW_RANK in grid.variants:
            raise DaskclusterError(
                'covariance_type="lowrank" takes no precisions_init, as it forms no d×d matrix. Start it '
                "from means_init."
            )

    def n_statistics(self, grid: Grid, n_columns: int) -> int:
        widths = (
            self._rank(n_columns) + 1
            if name == LOW_RANK
            else n_columns ** (CONSTRAINTS[name].form.n_axes - 1)
            for name in grid.variants
        )
        return sum(grid.ks) * n_columns * sum(1 + width for width in widths)

    def starts_from(self, previous: Model) -> bool:
        return super().starts_from(previous) and self.options.rank == previous.parameters.get("rank")

    def winner(self, scores: dict[str, Any]) -> dict[str, Any]:
        return super().winner(scores) | ({} if scores["covariance_type"] == LOW_RANK else {"rank": None})

    def family(self, name: str, schema: Schema) -> Family:
        ridge = None if isinstance(self.options.reg_covar, str) else float(self.options.reg_covar)
        prior = bool(self.options.prior)
        settings: dict[str, Any] = {"ridge": ridge, "degrees": self.degrees, "regularised": prior}
        numbers = GaussianFamily(name, schema.scale**2, **settings)
        if name == LOW_RANK:
            numbers = FactorFamily(name, schema.scale**2, rank=self._rank(len(schema.numeric)), **settings)
        return MixedFamily(name, numbers, schema.n_levels, regularised=prior) if schema.levels else numbers

    def candidates(self, context: FitContext) -> list[Candidate]:
        dense = any(name != LOW_RANK and CONSTRAINTS[name].form is Dense for name in context.grid.variants)
        with self.in_free_columns(context, dense) as (narrow, redundancy):
            candidates = super().candidates(narrow)
        return [extended(item, redundancy) for item in candidates]

    @contextmanager
    def in_free_columns(
        self, context: FitContext, dense: bool
    ) -> Iterator[tuple[FitContext, Redundancy | None]]:
        """Yield the context in which to fit, and the constant or derived columns that it lacks."""
        options = self.options
        # A number for reg_covar is scikit-learn's remedy for such columns, and gives scikit-learn's model.
        plain = not (isinstance(options.reg_covar, str) or options.noise) and self.degrees == math.inf
        redundancy = None if plain else find_redundancy(context.rows, dense)
        if redundancy is not None:
            context.notes.extend(_collinear_note(redundancy, context.schema.columns))
        with context.without(redundancy) as narrow:
            self._check_columns(narrow)
            try:
                yield narrow, redundancy
            except np.linalg.LinAlgError as error:
                raise self._singular_error(narrow) from error

    def remarks(self, context: FitContext, best: Candidate, ids: np.ndarray) -> list[str]:
        if not isinstance(mixture := best.model.mixture, Extended):
            return super().remarks(context, best, ids)
        with context.without(mixture.redundancy) as narrow:
            return super().remarks(
                narrow, replace(best, model=replace(best.model, mixture=mixture.core)), ids
            )

    def stored_arrays(self, family: Family, mixture: Mixture) -> dict[str, Any]:
        """The `family` is that of the free columns, from which a spherical variance is read."""
        arrays, numbers = mixture.components.arrays(), _numeric(family)
        if family.name != LOW_RANK:
            source = mixture.core if isinstance(mixture, Extended) and family.name == "spherical" else mixture
            shape = (len(mixture), *[source.components.means.shape[1]] * numbers.constraint.form.n_axes)
            values = source.components.arrays()["covariances"].reshape(shape)
            arrays["covariances"] = numbers.constraint.compact(values, numbers.unit)
        redundancy = mixture.redundancy if isinstance(mixture, Extended) else None
        return dict.fromkeys(_OPTIONAL_ARRAYS) | arrays | {"redundancy": redundancy}

    def component_arrays(self, model: EllipticalModel) -> dict[str, Any]:
        fitted, arrays = model.fitted, super().component_arrays(model)
        if fitted.covariances is None:
            return arrays
        constraint, unit = CONSTRAINTS[model.family], model.schema.scale**2
        return arrays | {"covariances": constraint.expand(fitted.covariances, len(fitted.weights), unit)}

    def mixture(self, model: Any) -> Mixture:
        mixture = super().mixture(model)
        if (redundancy := model.fitted.redundancy) is None:
            return mixture
        return Extended(mixture.weights, mixture.components, mixture.noise, redundancy=redundancy)

    def covariances(self, model: EllipticalModel) -> np.ndarray:
        """Return the stored covariances, or the matrices that a low-rank model's factors make."""
        if model.fitted.covariances is not None:
            return model.fitted.covariances
        return self.mixture(model).components.covariance_matrices(np.arange(len(model.schema.numeric)))

    def inverses(self, model: EllipticalModel, name: str) -> np.ndarray:
        """Return the covariances' "precisions", or the Cholesky "factors" of those, in the same shape."""
        values = self.covariances(model)
        if model.family == LOW_RANK:
            return getattr(Dense.of(values), name)
        constraint, ones = CONSTRAINTS[model.family], np.ones(len(model.schema.numeric))
        return constraint.compact(getattr(constraint.form.of(constraint.expand(values, 1, ones)), name), ones)

    def marginal(self, model: EllipticalModel, columns: str | int | Iterable[str | int]) -> EllipticalModel:
        """Return the model of some of the columns, by name or position."""
        mixture, schema = self.mixture(model), model.schema.select(model.schema.find(columns))
        name, chosen, shape = model.family, model.schema.places_of(schema), {}
        if isinstance(mixture, Extended) and mixture.needs_matrices(chosen):
            name, shape, mixture = "full", {"covariance_type": "full", "rank": None}, mixture.densely()
        narrow, free, tables = mixture.marginal(chosen), schema, {}
        if isinstance(narrow, Extended):
            free = schema.select(narrow.redundancy.free(len(chosen)).tolist())
        if "components" in model.tables:
            kept = model.tables["components"][["cluster", "weight", "size", "degenerate"]]
            tables["components"] = kept.assign(**in_input_units(narrow.components.describe(), schema))
        fields = self.mixture_fields(self.family(name, free), narrow)
        return replace(
            model.amended(identity=None, refit=None),
            schema=schema,
            parameters={**model.parameters, **shape, "means_init": None, "precisions_init": None}
            | column_options(schema),
            fitted=replace(model.fitted, oddness=None, **fields).changed(lower_bound=None),
            scores={key: model.scores[key] for key in ("k", "converged", "criterion")}
            | {"covariance_type": name},
            tables=tables,
            sample=None,
        )

    def given_start(self, context: FitContext) -> GivenStart | None:
        # A start has all columns, of which the fit takes the free ones.
        if context.whole is None:
            return self._whole_start(context)
        if (start := self._whole_start(context.whole)) is None:
            return None
        places = context.whole.schema.places_of(context.schema)[: len(context.schema.numeric)]
        arrays = dict(start.arrays)
        for name in arrays.keys() & {"means", "loadings", "unique_variances"}:
            arrays[name] = np.ascontiguousarray(arrays[name][:, places])
        if "covariances" in arrays:
            form = CONSTRAINTS[self.options.covariance_type].form
            arrays["covariances"] = form.select(arrays["covariances"], places)
        return replace(start, arrays=arrays)

    def _whole_start(self, context: FitContext) -> GivenStart | None:
        options, warm = self.options, context.grid.warm
        weights, means, precisions = options.weights_init, options.means_init, options.precisions_init
        if warm is None and weights is None and means is None and precisions is None:
            return None
        if context.grid.is_sweep:
            start = "warm_start" if warm else "A start of your own"
            raise DaskclusterError(f"{start} fits one K and one family. Leave it out of a sweep.")
        if isinstance(warm, EllipticalModel):
            return self._warm_start(context, warm)
        k, arrays = context.grid.ks[0], {}
        family = _numeric(self.family(options.covariance_type, context.schema))
        if means is not None:
            means = shaped("means_init", means, (k, len(family.unit)), context.schema)
            arrays["means"] = context.schema.encode_numbers(means, "means_init")
        if precisions is not None:
            arrays["covariances"] = _covariances_from(precisions, k, family, context.schema)
        if weights is not None:
            weights = shaped("weights_init", weights, (k,))
            if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
                raise DaskclusterError(
                    f"weights_init must be non-negative and sum to 1, not {weights.sum():g}."
                )
        return GivenStart(weights, arrays)

    def _warm_start(self, context: FitContext, last: EllipticalModel) -> GivenStart:
        """Return the last fit's parameters, with their columns matched by name where both fits have names."""
        before, now, k = last.schema, context.schema, context.grid.ks[0]
        shaped("The fitted means_, from which warm_start sets out,", last.fitted.means, (k, len(now.numeric)))
        same = last.family == self.options.covariance_type and self.starts_from(last)
        if not same or (before.named and now.named and not before.encodes_like(now)):
            raise DaskclusterError(
                f"warm_start needs the last fit's covariance_type, {last.family!r}, its rank if it has one, "
                f"and its columns: {abridge(before.columns)}. Turn it off to fit afresh."
            )
        places = before.places_of(now) if before.named and now.named else np.arange(len(now.columns))
        arrays = self.of_model(last).mixture(last).components.marginal(places).arrays()
        if before.categorical != now.categorical:
            arrays.pop("category_probabilities", None)
        return GivenStart(last.fitted.weights, arrays, last.noise_weight or 0.0)

    def _rank(self, d: int) -> int:
        return int(self.options.rank or min(_USUAL_RANK, max(1, d // 4)))

    def _check_columns(self, context: FitContext) -> None:
        d = len(context.schema.numeric)
        if not d and self.degrees != math.inf:
            raise DaskclusterError(
                'Student-t components need a numeric column, as levels have no tails. Use method="gmm".'
            )
        if LOW_RANK in context.grid.variants and self._rank(d) >= d:
            raise DaskclusterError(
                f'covariance_type="lowrank" needs more numeric columns than its rank, {self._rank(d)}, and '
                f'has n_features={d}. Give more columns or a lower rank, or use covariance_type="full".'
            )

    def _singular_error(self, context: FitContext) -> DaskclusterError:
        if not isinstance(ridge := self.options.reg_covar, str):
            return DaskclusterError(
                f"A covariance became singular with reg_covar={ridge}: a component has too few distinct "
                'rows, or columns are constant or collinear. Raise reg_covar, or leave it at "auto".'
            )
        deviation = context.rows.statistics.deviation
        least = int(np.where(deviation > 0, deviation, np.inf).argmin())
        return DaskclusterError(
            "No covariance can be factored, as happens when values are too small to square (about "
            "1e-150 or less). Rescale the columns: the narrowest, "
            f"{context.schema.columns[least]!r}, has a standard deviation of {deviation[least]:.3g}."
        )


class StudentMethod(GaussianMethod):
    name, title = "student", "Student-t mixture"

    options: StudentParameters

    @property
    def degrees(self) -> float | None:
        return self.options.degrees_of_freedom


def column_options(schema: Schema) -> dict[str, Any]:
    """Return the options that give a fit this schema's categorical columns and transforms."""
    return {"categorical": list(schema.categorical) or None, "transforms": schema.named_transforms or None}


def extended(candidate: Candidate, redundancy: Redundancy | None) -> Candidate:
    """Return a candidate that was fitted to the free columns, with a mixture that covers all."""
    if redundancy is None:
        return candidate
    fit = candidate.model
    return replace(candidate, model=replace(fit, mixture=Extended.of(fit.mixture, redundancy)))


def _collinear_note(redundancy: Redundancy, columns: tuple[str, ...]) -> list[str]:
    if not len(derived := redundancy.derived[redundancy.slopes.any(axis=1)]):
        return []
    involved = abridge(columns[j] for j in np.union1d(derived, redundancy.sources))
    return [
        f"The columns {involved} are collinear, so the fit is that without "
        f"{abridge(columns[j] for j in derived)}. To choose for yourself, leave one out with `exclude`."
    ]


def _numeric(family: Any) -> GaussianFamily:
    return family.numbers if isinstance(family, MixedFamily) else family


def _covariances_from(precisions: Any, k: int, family: GaussianFamily, schema: Schema) -> np.ndarray:
    constraint, ones = family.constraint, np.ones(len(family.unit))
    shape = constraint.compact(np.broadcast_to(1.0, (k, *[len(ones)] * constraint.form.n_axes)), ones).shape
    precisions = shaped(
        "precisions_init", precisions, shape, schema, square=len(shape) > 2 or family.name == "tied"
    )
    given = constraint.expand(precisions, k, ones)
    if (constraint.compact(given, ones) != precisions).any():
        raise DaskclusterError(f"precisions_init must be diagonal under {family.name}. Set the rest to zero.")
    try:
        inverses = constraint.form.of(constraint.form.symmetric(given)).precisions
        return constraint.form.of(
            constraint.expand(constraint.compact(inverses, ones), k, family.unit)
        ).values
    except np.linalg.LinAlgError as error:
        raise DaskclusterError(
            "precisions_init must be symmetric and positive definite, and far enough from singular to invert."
        ) from error
