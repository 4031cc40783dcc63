"""The methods whose models are densities. A mixture of new components only has to supply their family."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Carryover, Family
from daskcluster.estimation.mixture import Mixture, Noise
from daskcluster.estimation.statistics import Statistics
from daskcluster.kernels.criteria import information_criteria, nan_euclidean
from daskcluster.kernels.moments import Moments
from daskcluster.methods.context import FitContext
from daskcluster.methods.known.samples import KnownRows
from daskcluster.methods.lineage import Numbering
from daskcluster.methods.loop import Summarize
from daskcluster.methods.method import Method, Predictor
from daskcluster.methods.mixture.fit_stages import MixtureSettings, fit_mixtures
from daskcluster.methods.mixture.guided_fit import fit_guided
from daskcluster.methods.mixture.proposals import CandidateKey
from daskcluster.methods.mixture.starts import GivenStart
from daskcluster.methods.parameters import MixtureParameters
from daskcluster.methods.sweep import Candidate
from daskcluster.model.base import Model
from daskcluster.model.document import MODELS
from daskcluster.model.mixtures import MixtureModel
from daskcluster.model.schema import Schema
from daskcluster.wording import abridge

_AUTO_STARTS = ("kmeans", "whitened", "k-means++")
# A sweep's other candidates only save a refit's time, which is not worth a large model.
_MOST_OTHER_BYTES = 16 * 2**20
_MOST_EXPLAINED = 5


class DensityMethod(Method):
    """A method whose models have a mixture, and so probabilities and densities."""

    knee_of, objective, needs_variances = "bic", "log_likelihood", True

    @abstractmethod
    def mixture(self, model: Any) -> Mixture:
        """Return the kernels' form of a model's mixture."""

    @abstractmethod
    def fitted_family(self, model: Any) -> Family:
        """Return the family of a model's components, in the columns that have parameters to count."""

    def draw(self, model: Any, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return random encoded rows, sorted by cluster with any noise last, and each one's position."""
        return self.mixture(model).draw(n, generator)

    def criteria_on(self, model: Model, rows: Rows) -> dict[str, float]:
        """Return a model's information criteria on other rows, and as `score` their mean log-density."""
        mixture = self.mixture(model)
        [step] = rows.aggregate([Summarize(mixture)])
        likelihood, n = step.log_likelihood + rows.statistics.log_jacobian, step.statistics.total
        n_parameters = replace(self.fitted_family(model), noise=mixture.noise).n_parameters(len(mixture))
        return information_criteria(likelihood, step.entropy, n_parameters, n) | {"score": likelihood / n}

    def previous_score(self, context: FitContext, best: Candidate) -> float:
        assert best.previous_score is not None
        return best.previous_score

    def row_distances(self, model: Model, sample: Sample) -> Callable[[slice], np.ndarray]:
        # Units must not matter to a mixture, so the numbers are standardised.
        values, d = sample.values, len(model.schema.numeric)
        whole = Moments.observed(values[:, :d], sample.weights, np.zeros(len(values), np.intp), 1)
        scale = np.sqrt(np.where(whole.covariances[0] > 0, whole.covariances[0], 1.0))
        return lambda some: nan_euclidean(scale, values, values[some])


class MixtureMethod(DensityMethod):
    """A mixture whose components are its clusters."""

    k_name = "n_components"
    criteria: ClassVar[tuple[str, ...]] = ("bic", "aic", "icl", "knee")

    options: MixtureParameters

    @abstractmethod
    def family(self, name: str, schema: Schema) -> Family:
        """Return the family of this name, which is a value of the `variant` option or else the method."""

    def given_start(self, context: FitContext) -> GivenStart | None:
        """Return the parts of a start that the user supplied, if any."""
        return None

    def stored_arrays(self, family: Any, mixture: Mixture) -> dict[str, Any]:
        """Return the fields of a model's `fitted` that hold the components."""
        return mixture.components.arrays()

    def component_arrays(self, model: Any) -> dict[str, Any]:
        """Return the arrays from which `Family.restore` makes a model's components."""
        return vars(model.fitted)

    def candidates(self, context: FitContext) -> list[Candidate]:
        options, earlier = self.options, context.previous
        kinds = _AUTO_STARTS if options.init_params == "auto" else (options.init_params,)
        n_starts = options.n_init if isinstance(options.n_init, int | np.integer) else 2
        names, previous = context.grid.variants or (self.name,), {}
        if isinstance(earlier, MixtureModel):
            previous = self.of_model(earlier).inherited(earlier, context)
        settings = MixtureSettings(
            families={name: self.family(name, context.schema) for name in (*names, *dict(list(previous)))},
            starts=tuple(kinds[index % len(kinds)] for index in range(n_starts)),
            given=self.given_start(context),
            noise=bool(options.noise),
            tol=None if isinstance(options.tol, str) else float(options.tol),
            max_iter=options.max_iter,
            seed=context.seed,
            previous=previous,
            criterion=context.grid.criterion,
        )
        if known := KnownRows.of(context.rows):
            keys = [(name, k) for name in names for k in context.grid.ks]
            return fit_guided(context.rows, known, keys, settings, context.notes)
        return fit_mixtures(context.rows, names, context.grid.ks, settings, context.notes)

    def inherited(self, model: MixtureModel, context: FitContext) -> dict[CandidateKey, Statistics]:
        """Return the statistics of a model and of its sweep's other candidates, in a refit's columns."""
        schema, now = model.schema, context.schema
        fits = {(model.family, len(model.fitted.weights)): self.mixture(model)}
        for row in model.tables.get("others", pd.DataFrame()).to_dict("records"):
            name, k, weights = (row.pop(key) for key in ("covariance_type", "k", "weights"))
            arrays = {
                key: np.reshape(array, (k, len(array) // k)) for key, array in row.items() if np.ndim(array)
            }
            # A sweep's candidates have noise over one range, which takes what their weights leave.
            noise = _noise(model, max(1 - weights.sum(), 1e-12))
            fits[name, k] = Mixture(weights, self.family(name, schema).restore(arrays), noise)
        carried = Carryover(
            schema.places_of(now), context.constants, schema.codes_of(now), context.rows.total_weight
        )
        return {key: self.family(key[0], schema).inherit(fit, carried) for key, fit in fits.items()}

    def describe_clusters(self, best: Candidate) -> dict[str, Any]:
        return best.model.mixture.components.describe() | {"degenerate": best.model.degenerate}

    def fitted(self, context: FitContext, best: Candidate, numbering: Numbering) -> Any:
        values = {
            **self.mixture_fields(best.model.family, best.model.mixture.take(numbering.order)),
            "degenerate": best.model.degenerate[numbering.order],
            "converged": best.scores["converged"],
            "n_iter": best.scores["n_iter"],
            "lower_bound": best.scores["log_likelihood"] / context.rows.total_weight,
        }
        return MODELS[self.name].fitted_type(**numbering.fields(), **values)

    def mixture_fields(self, family: Family, mixture: Mixture) -> dict[str, Any]:
        """Return the fields of a model's `fitted` that hold its mixture."""
        noise = mixture.noise
        return {
            "weights": mixture.weights,
            **self.stored_arrays(family, mixture),
            "noise_weight": noise and noise.weight,
            "noise_bounds": noise and noise.bounds,
        }

    def other_tables(self, context: FitContext, best: Candidate, others: list[Candidate]) -> dict[str, Any]:
        """Return a row for each other candidate, with its arrays flattened, to start the next sweep."""
        fits = [item.model for item in others]
        arrays = [{"weights": fit.mixture.weights} | fit.mixture.components.arrays() for fit in fits]
        if sum(array.nbytes for each in arrays for array in each.values()) > _MOST_OTHER_BYTES:
            return {}
        rows = [
            {"k": len(fit.mixture), "covariance_type": fit.family.name}
            | {name: a.ravel() for name, a in each.items()}
            for fit, each in zip(fits, arrays, strict=True)
        ]
        absent = dict.fromkeys(name for row in rows for name in row)
        return {"others": pd.DataFrame([absent | row for row in rows])}

    def remarks(self, context: FitContext, best: Candidate, ids: np.ndarray) -> list[str]:
        fit, columns = best.model, context.schema.columns
        means = context.schema.decode(fit.mixture.components.means)
        flat = fit.family.flat_columns(fit.mixture.components) & np.isnan(context.constants)
        spikes = sorted(np.flatnonzero(fit.degenerate), key=ids.__getitem__)
        if not spikes:
            return []
        causes = [
            f" Component {ids[k]} sits at "
            + abridge(f"{columns[j]} = {means[k, j]:.7g}" for j in np.flatnonzero(flat[k]))
            + "."
            for k in spikes[:_MOST_EXPLAINED]
            if flat[k].any()
        ]
        shares = abridge(f"{ids[k]} ({fit.mixture.weights[k]:.1%} of rows)" for k in spikes)
        if causes:
            causes.append(
                " If such a value is a limit or a placeholder, make it missing or `exclude` its column."
            )
        return [
            f"Degenerate components: {shares}. Each has collapsed onto repeated values or too few rows, so "
            f"its spread is the variance floor and not a measurement.{''.join(causes)} "
            "Treat the component as a spike or as outliers, or lower K."
        ]

    def fitted_family(self, model: MixtureModel) -> Family:
        return self.family(model.family, model.schema.select(model.free_places.tolist()))

    def mixture(self, model: MixtureModel) -> Mixture:
        components = self.fitted_family(model).restore(self.component_arrays(model))
        return Mixture(model.fitted.weights, components, _noise(model, model.noise_weight or 0.0))

    def predictor(self, model: MixtureModel) -> Predictor:
        mixture = self.mixture(model)
        return Predictor.of(
            model,
            positions=partial(_likeliest, mixture),
            probabilities=mixture.posteriors,
            log_densities=mixture.log_density,
        )


def _noise(model: MixtureModel, weight: float) -> Noise | None:
    bounds = model.fitted.noise_bounds
    return None if bounds is None else Noise(weight, bounds, model.schema.n_levels)


def _likeliest(mixture: Mixture, rows: np.ndarray) -> np.ndarray:
    return mixture.classify(rows)[0]
