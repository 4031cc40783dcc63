"""What the Gaussian and the Student-t estimators share: families of covariances, and starts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from daskcluster.errors import DaskclusterError
from daskcluster.estimation.constraints import CODES, CONSTRAINTS
from daskcluster.estimation.covariances import Dense
from daskcluster.estimation.factors import FactorFamily
from daskcluster.estimation.family import Family
from daskcluster.estimation.gaussian_family import GaussianFamily
from daskcluster.estimation.mixed import Mixed, MixedFamily
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.redundancy import Extended, Redundancy
from daskcluster.estimators.context import FitContext, Grid
from daskcluster.estimators.density import Density
from daskcluster.estimators.parameters import AMOUNT, ARRAY, AUTO, FLAG, NONE, Rule, one_of, shaped, whole
from daskcluster.features.schema import Schema
from daskcluster.io.columns import abridge
from daskcluster.methods.mixture.diagnosis import find_redundancy
from daskcluster.methods.mixture.starts import GivenStart
from daskcluster.methods.sweep import Candidate

LOW_RANK = "lowrank"
_USUAL_RANK = 8


@dataclass(eq=False, repr=False)
class EllipticalMixture(Density):
    """A mixture whose components each have a mean and a matrix."""

    _variant, _all_variants = "covariance_type", CODES
    _stored = (*Density._stored, "means_", "covariances_", "loadings_", "unique_variances_")
    _rules: ClassVar[Mapping[str, Rule]] = {
        **Density._rules,
        "covariance_type": one_of([*CONSTRAINTS, "all", LOW_RANK]),
        "rank": whole(1) | NONE,
        "noise": FLAG,
        "prior": FLAG,
        "reg_covar": AMOUNT | AUTO,
        "weights_init": ARRAY | NONE,
        "means_init": ARRAY | NONE,
        "precisions_init": ARRAY | NONE,
        "warm_start": FLAG,
    }

    means_: np.ndarray = field(init=False)

    n_components: int = 1
    _: KW_ONLY
    covariance_type: str = "full"
    tol: float | str = "auto"
    reg_covar: float | str = "auto"
    max_iter: int = 1000
    n_init: int | str = "auto"
    init_params: str = "auto"
    weights_init: Any = None
    means_init: Any = None
    precisions_init: Any = None
    random_state: Any = 0
    warm_start: bool = False
    standardize: bool = False
    missing: str | None = None
    categorical: Any = None
    transforms: Any = None
    rank: int | None = None
    noise: bool = False
    prior: bool = False

    @property
    def covariances_(self) -> np.ndarray:
        """A low-rank model makes them only when asked."""
        if "covariances_" in vars(self):
            return vars(self)["covariances_"]
        return self._mixture().components.covariance_matrices(np.arange(self.means_.shape[1]))

    @covariances_.setter
    def covariances_(self, values: np.ndarray) -> None:
        self.__dict__["covariances_"] = values

    @property
    def covariance_type_(self) -> str:
        """The family that was fitted."""
        return self._own_family().name

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        """Upper-triangular U with U Uᵀ = Σ⁻¹, in the shape of `covariances_`."""
        return self._inverse("factors")

    @property
    def precisions_(self) -> np.ndarray:
        """The inverse covariances."""
        return self._inverse("precisions")

    @property
    def category_probabilities_(self) -> dict[str, pd.DataFrame]:
        """For each categorical column, a frame of components by levels."""
        components, index = self._mixture().components, pd.Index(self.cluster_ids_, name="cluster")
        columns = components.categories.by_column if isinstance(components, Mixed) else []
        return {
            name: pd.DataFrame(probabilities, index, pd.Index(levels.labels, name=name))
            for (name, levels), probabilities in zip(
                self._result.schema.categorical.items(), columns, strict=True
            )
        }

    @property
    def _degrees(self) -> float | None:
        """Of freedom; None to learn them."""
        return math.inf

    def _inverse(self, name: str) -> np.ndarray:
        if self.covariance_type_ == LOW_RANK:
            return getattr(Dense.of(self.covariances_), name)
        constraint, ones = _numeric(self._own_family()).constraint, np.ones(self.means_.shape[1])
        covariances = constraint.form.of(constraint.expand(self.covariances_, 1, ones))
        return constraint.compact(getattr(covariances, name), ones)

    def _check_grid(self, grid: Grid) -> None:
        if self.rank is not None and LOW_RANK not in grid.variants:
            raise DaskclusterError(
                'rank applies only to covariance_type="lowrank". Set that, or leave rank out.'
            )
        if self.precisions_init is not None and LOW_RANK in grid.variants:
            raise DaskclusterError(
                'covariance_type="lowrank" takes no precisions_init, as it forms no d×d matrix. Start it '
                "from means_init."
            )

    def _winner(self, scores: dict[str, Any]) -> dict[str, Any]:
        return super()._winner(scores) | ({} if scores["covariance_type"] == LOW_RANK else {"rank": None})

    def _starts_from(self, previous: Any) -> bool:
        return super()._starts_from(previous) and self.rank == previous.rank

    def _family(self, name: str, schema: Schema) -> Family:
        ridge = None if isinstance(self.reg_covar, str) else float(self.reg_covar)
        settings: dict[str, Any] = {"ridge": ridge, "degrees": self._degrees, "regularised": bool(self.prior)}
        numbers = GaussianFamily(name, schema.scale**2, **settings)
        if name == LOW_RANK:
            numbers = FactorFamily(name, schema.scale**2, rank=self._rank(len(schema.numeric)), **settings)
        sizes = tuple(map(len, schema.levels))
        return MixedFamily(name, numbers, sizes, regularised=numbers.regularised) if sizes else numbers

    def _rank(self, d: int) -> int:
        return int(self.rank or min(_USUAL_RANK, max(1, d // 4)))

    def _attributes(self, family: Family, mixture: Mixture) -> dict[str, Any]:
        """The `family` is that of the free columns, from which a spherical variance is read."""
        arrays, numbers = mixture.components.arrays(), _numeric(family)
        if family.name != LOW_RANK:
            source = mixture.core if isinstance(mixture, Extended) and family.name == "spherical" else mixture
            shape = (len(mixture), *[source.components.means.shape[1]] * numbers.constraint.form.n_axes)
            values = source.components.arrays()["covariances"].reshape(shape)
            arrays["covariances"] = numbers.constraint.compact(values, numbers.unit)
        return arrays

    def _arrays(self) -> dict[str, Any]:
        arrays, family = super()._arrays(), self._own_family()
        if family.name != LOW_RANK:
            arrays["covariances"] = _numeric(family).constraint.expand(
                self.covariances_, len(self.weights_), self._result.schema.scale**2
            )
        return arrays | {
            "category_probabilities": np.asarray(self._result.fitted.get("category_probabilities", ()))
        }

    def _n_statistics(self, grid: Grid, n_columns: int) -> int:
        widths = (
            self._rank(n_columns) + 1
            if name == LOW_RANK
            else n_columns ** (CONSTRAINTS[name].form.n_axes - 1)
            for name in grid.variants
        )
        return sum(grid.ks) * n_columns * sum(1 + width for width in widths)

    def _candidates(self, context: FitContext) -> list[Candidate]:
        names = context.grid.variants
        dense = any(name != LOW_RANK and CONSTRAINTS[name].form is Dense for name in names)
        with self._in_free_columns(context, dense) as (narrow, redundancy):
            candidates = super()._candidates(narrow)
        return [extended(item, redundancy) for item in candidates]

    @contextmanager
    def _in_free_columns(
        self, context: FitContext, dense: bool
    ) -> Iterator[tuple[FitContext, Redundancy | None]]:
        """Yield the context in which to fit, and the constant or derived columns that it lacks."""
        # A number for reg_covar is scikit-learn's remedy for such columns, and gives scikit-learn's model.
        plain = not (isinstance(self.reg_covar, str) or self.noise) and self._degrees == math.inf
        redundancy = None if plain else find_redundancy(context.rows, dense)
        if redundancy is not None:
            context.learnt["redundancy"] = vars(redundancy)
            context.notes.extend(_collinear_note(redundancy, context.schema.columns))
        with context.without(redundancy) as narrow, self._explaining(narrow):
            yield narrow, redundancy

    def _remarks(self, context: FitContext, best: Candidate, ids: np.ndarray) -> list[str]:
        if not isinstance(mixture := best.model.mixture, Extended):
            return super()._remarks(context, best, ids)
        with context.without(mixture.redundancy) as narrow:
            return super()._remarks(
                narrow, replace(best, model=replace(best.model, mixture=mixture.core)), ids
            )

    def _own_family(self) -> Any:
        """Return the family of the free columns, which are all that have parameters to count."""
        family, schema = super()._own_family(), self._result.schema
        if (redundancy := self._redundancy) is None:
            return family
        free = schema.select(redundancy.free(len(schema.columns)).tolist())
        return type(self)(**self._result.parameters)._family(family.name, free)

    def _mixture(self) -> Mixture:
        mixture = super()._mixture()
        if (redundancy := self._redundancy) is None:
            return mixture
        return Extended(mixture.weights, mixture.components, mixture.noise, redundancy=redundancy)

    @property
    def _redundancy(self) -> Redundancy | None:
        stored = self._result.fitted.get("redundancy")
        return None if stored is None else Redundancy.restore(stored)

    @contextmanager
    def _explaining(self, context: FitContext) -> Iterator[None]:
        """Refuse columns that do not suit the components, and name the cause of a singular covariance."""
        d = len(context.schema.numeric)
        if LOW_RANK in context.grid.variants and self._rank(d) >= d:
            raise DaskclusterError(
                f'covariance_type="lowrank" needs more numeric columns than its rank, {self._rank(d)}, and '
                f"has n_features={d}. "
                'Give more columns or a lower rank, or use covariance_type="full".'
            )
        try:
            yield
        except np.linalg.LinAlgError as error:
            if isinstance(self.reg_covar, str):
                deviation = context.rows.statistics.deviation
                least = int(np.where(deviation > 0, deviation, np.inf).argmin())
                raise DaskclusterError(
                    "No covariance can be factored, as happens when values are too small to square (about "
                    "1e-150 or less). Rescale the columns: the narrowest, "
                    f"{context.schema.columns[least]!r}, has a standard deviation of {deviation[least]:.3g}."
                ) from error
            raise DaskclusterError(
                f"A covariance became singular with reg_covar={self.reg_covar}: a component has too few "
                'distinct rows, or columns are constant or collinear. Raise reg_covar, or leave it at "auto".'
            ) from error

    def _given_start(self, context: FitContext) -> GivenStart | None:
        """A start has all columns, of which the fit takes the free ones."""
        if context.whole is None:
            return self._whole_start(context)
        if (start := self._whole_start(context.whole)) is None:
            return None
        places = context.whole.schema.places_of(context.schema)[: len(context.schema.numeric)]
        arrays = dict(start.arrays)
        for name in arrays.keys() & {"means", "loadings", "unique_variances"}:
            arrays[name] = np.ascontiguousarray(arrays[name][:, places])
        if "covariances" in arrays:
            arrays["covariances"] = CONSTRAINTS[self.covariance_type].form.select(
                arrays["covariances"], places
            )
        return replace(start, arrays=arrays)

    def _whole_start(self, context: FitContext) -> GivenStart | None:
        weights, means, precisions = self.weights_init, self.means_init, self.precisions_init
        warm = self.warm_start and hasattr(self, "_result")
        if not warm and weights is None and means is None and precisions is None:
            return None
        if context.grid.is_sweep:
            start = "warm_start" if warm else "A start of your own"
            raise DaskclusterError(f"{start} fits one K and one family. Leave it out of a sweep.")
        if warm:
            return self._warm_start(context)
        k, arrays = context.grid.ks[0], {}
        family = _numeric(self._family(self.covariance_type, context.schema))
        if means is not None:
            means = shaped("means_init", means, (k, len(family.unit)), context.schema)
            arrays["means"] = context.schema.transformed(means, "means_init")
        if precisions is not None:
            arrays["covariances"] = _covariances_from(precisions, k, family, context.schema)
        if weights is not None:
            weights = shaped("weights_init", weights, (k,))
            if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
                raise DaskclusterError(
                    f"weights_init must be non-negative and sum to 1, not {weights.sum():g}."
                )
        return GivenStart(weights, arrays)

    def _warm_start(self, context: FitContext) -> GivenStart:
        """The fitted parameters, with their columns matched by name where both fits have names."""
        before, now, k = self._result.schema, context.schema, context.grid.ks[0]
        shaped("The fitted means_, from which warm_start sets out,", self.means_, (k, len(now.numeric)))
        same = (
            self.covariance_type_ == self.covariance_type and self._result.parameters.get("rank") == self.rank
        )
        if not same or (before.named and now.named and not before.encodes_like(now)):
            raise DaskclusterError(
                "warm_start needs the last fit's covariance_type, "
                f"{self.covariance_type_!r}, its rank if it has one, and its columns: "
                f"{abridge(before.columns)}. "
                "Turn it off to fit afresh."
            )
        places = before.places_of(now) if before.named and now.named else np.arange(len(now.columns))
        arrays = self._mixture().components.marginal(places).arrays()
        if before.categorical != now.categorical:
            arrays.pop("category_probabilities", None)
        return GivenStart(self.weights_, arrays, self.noise_weight_)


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
