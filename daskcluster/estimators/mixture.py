"""The estimator of any mixture. A subclass supplies its families of components."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin, clone
from sklearn.utils.validation import check_is_fitted

from daskcluster.describe.subject import Subject, sample_to_show
from daskcluster.engine.mapping import RowFunction
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Carryover, Family
from daskcluster.estimation.mixture import Mixture, Noise
from daskcluster.estimation.statistics import Statistics
from daskcluster.estimators import label_counts
from daskcluster.estimators.base import Clusterer
from daskcluster.estimators.context import FitContext
from daskcluster.estimators.parameters import AMOUNT, AUTO, COUNT, Rule, one_of, whole
from daskcluster.estimators.partitioning import labels_of
from daskcluster.features.schema import Schema
from daskcluster.io.columns import abridge
from daskcluster.kernels.criteria import information_criteria, nan_euclidean
from daskcluster.kernels.moments import Moments
from daskcluster.methods.loop import Summarize
from daskcluster.methods.mixture.pipeline import MixtureSettings, fit_mixtures
from daskcluster.methods.mixture.proposals import CandidateKey
from daskcluster.methods.mixture.starts import GivenStart
from daskcluster.methods.samples import most_rows
from daskcluster.methods.sweep import Candidate
from daskcluster.store.result import FitResult

_AUTO_STARTS = ("kmeans", "whitened", "k-means++")
# A sweep's other candidates only save a refit's time, which is not worth a large model.
_MOST_OTHER_BYTES = 16 * 2**20
_MOST_EXPLAINED = 5

_MOST_COUNTED = 2**19


class MixtureEstimator(DensityMixin, Clusterer):
    """A subclass gives `_family`, and adds the names of `Components.arrays` to `_stored`."""

    _k_name = "n_components"
    _criteria: ClassVar[tuple[str, ...]] = ("bic", "aic", "icl", "knee")
    _knee_of = "bic"
    _needs_variances = True
    _objective = ("log_likelihood", True)
    _stored: ClassVar[tuple[str, ...]] = ("weights_", "degenerate_", "converged_", "n_iter_", "lower_bound_")
    _rules: ClassVar[Mapping[str, Rule]] = {
        "n_components": COUNT,
        "tol": AMOUNT | AUTO,
        "max_iter": whole(0),
        "n_init": whole(1) | AUTO,
        "init_params": one_of(["auto", "kmeans", "k-means++", "random", "random_from_data"]),
    }

    # The settings of a subclass that has no such parameters.
    tol: float | str = "auto"
    max_iter: int = 1000
    n_init: int | str = "auto"
    init_params: str = "auto"
    noise: bool = False

    weights_: np.ndarray
    degenerate_: np.ndarray
    converged_: bool

    @property
    def noise_weight_(self) -> float:
        """The share of the rows that is noise."""
        check_is_fitted(self)
        return self._result.fitted.get("noise_weight", 0.0)

    def predict_proba(self, X: Any, **read_options: Any) -> Any:
        """Each row's (K,) responsibilities, and then the noise's; NaN for a row that `missing` drops."""
        return self._map(X, self._probabilities(), read_options)

    def score_samples(self, X: Any, **read_options: Any) -> Any:
        """Each row's log-density; NaN for a row that `missing` drops."""
        return self._map(X, self._log_density(), read_options)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **read_options: Any) -> float:
        """The mean log-density of the rows that are not dropped."""
        return self._criteria_on(X, sample_weight, read_options)["score"]

    def aic(self, X: Any, sample_weight: Any = None, **read_options: Any) -> float:
        """−2 log L + 2p on `X`. Lower is better."""
        return self._criteria_on(X, sample_weight, read_options)["aic"]

    def bic(self, X: Any, sample_weight: Any = None, **read_options: Any) -> float:
        """−2 log L + p ln N on `X`. Lower is better."""
        return self._criteria_on(X, sample_weight, read_options)["bic"]

    def icl(self, X: Any, sample_weight: Any = None, **read_options: Any) -> float:
        """BIC plus twice the entropy of the responsibilities on `X`, which favours separate clusters."""
        return self._criteria_on(X, sample_weight, read_options)["icl"]

    @abstractmethod
    def _family(self, name: str, schema: Schema) -> Family:
        """The family of this name, which is a value of the `_variant` parameter or else the method."""

    def _given_start(self, context: FitContext) -> GivenStart | None:
        """The parts of a start that the user supplied, if any."""
        return None

    def _attributes(self, family: Any, mixture: Mixture) -> dict[str, Any]:
        """The components as `FitResult.fitted` has them."""
        return mixture.components.arrays()

    def _arrays(self) -> dict[str, Any]:
        """The inverse of `_attributes`, from the estimator."""
        return self._held()

    def _candidates(self, context: FitContext) -> list[Candidate]:
        kinds = _AUTO_STARTS if self.init_params == "auto" else (self.init_params,)
        n_starts = self.n_init if isinstance(self.n_init, int | np.integer) else 2
        names = context.grid.variants or (self._method,)
        previous = {} if context.previous is None else context.previous._inherited(context)
        settings = MixtureSettings(
            families={name: self._family(name, context.schema) for name in (*names, *dict(list(previous)))},
            starts=tuple(kinds[index % len(kinds)] for index in range(n_starts)),
            given=self._given_start(context),
            noise=bool(self.noise),
            tol=None if isinstance(self.tol, str) else float(self.tol),
            max_iter=self.max_iter,
            seed=context.seed,
            previous=previous,
            criterion=context.grid.criterion,
        )
        return fit_mixtures(context.rows, names, context.grid.ks, settings, context.notes)

    def _inherited(self, context: FitContext) -> dict[CandidateKey, Statistics]:
        """The statistics of `_fits` in the columns of a refit."""
        schema, weight = self._result.schema, context.rows.total_weight
        carried = Carryover(
            context.previous_places, context.constants, schema.codes_of(context.schema), weight
        )
        return {
            slot: self._family(slot[0], schema).inherit(fit, carried) for slot, fit in self._fits().items()
        }

    def _describe_clusters(self, best: Candidate) -> dict[str, Any]:
        return best.model.mixture.components.describe() | {"degenerate": best.model.degenerate}

    def _fitted(self, context: FitContext, best: Candidate, order: np.ndarray) -> dict[str, Any]:
        mixture, scores = best.model.mixture.take(order), best.scores
        return {
            "weights": mixture.weights,
            **self._attributes(best.model.family, mixture),
            **stored_noise(mixture),
            "degenerate": best.model.degenerate[order],
            "converged": scores["converged"],
            "n_iter": scores["n_iter"],
            "lower_bound": scores["log_likelihood"] / context.rows.total_weight,
        }

    def _other_tables(self, others: list[Candidate]) -> dict[str, pd.DataFrame]:
        """A row for each candidate, with its arrays flattened, from which the next sweep can start."""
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

    def _fits(self) -> dict[CandidateKey, Mixture]:
        """This mixture, then its sweep's other candidates."""
        fits = {(self._own_family().name, len(self.weights_)): self._mixture()}
        for row in self._result.tables.get("others", pd.DataFrame()).to_dict("records"):
            name, k, weights = (row.pop(key) for key in ("covariance_type", "k", "weights"))
            arrays = {
                key: np.reshape(array, (k, len(array) // k)) for key, array in row.items() if np.ndim(array)
            }
            fits[name, k] = self._restored(self._family(name, self._result.schema), weights, arrays)
        return fits

    def _remarks(self, context: FitContext, best: Candidate, ids: np.ndarray) -> list[str]:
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

    def _previous_score(self, context: FitContext, best: Candidate) -> float:
        assert best.previous_score is not None
        return best.previous_score

    def _subject(self, sample: Sample | None = None) -> Subject:
        return replace(super()._subject(sample), mixture=self._mixture())

    def _positions(self) -> Callable[[np.ndarray], np.ndarray]:
        return partial(labels_of, self._mixture())

    def _probabilities(self) -> RowFunction:
        mixture = self._mixture()
        return RowFunction(mixture.posteriors, shape=(len(mixture) + bool(mixture.noise),))

    def _with_sample(self, result: FitResult, rows: Rows) -> FitResult:
        """Labels are counted on a sample too, since the E-step only sums probabilities."""
        seed, size = result.provenance["seed"], min(_MOST_COUNTED, most_rows(rows))
        tallies = rows.on_sample(size, np.random.default_rng(seed), clone(self)._become(result)._tally())
        counts = label_counts.columns(np.sum(tallies, axis=0), rows.total_weight)
        return replace(
            result.amended(counted_all=rows.n_rows <= size),
            tables=result.tables | {"components": result.tables["components"].assign(**counts)},
            sample=sample_to_show(rows, seed),
        )

    def _count_labels(self, sample: Sample) -> dict[str, np.ndarray]:
        return label_counts.columns(self._tally()(sample), sample.total_weight)

    def _tally(self) -> Callable[[Sample], np.ndarray]:
        return partial(label_counts.tally, self._probabilities().function, len(self.cluster_ids_))

    def _distances(self, sample: Sample) -> Callable[[slice], np.ndarray]:
        """Units must not matter, so the numbers are standardised."""
        values, d = sample.values, len(self._result.schema.numeric)
        whole = Moments.observed(values[:, :d], sample.weights, np.zeros(len(values), np.intp), 1)
        scale = np.sqrt(np.where(whole.covariances[0] > 0, whole.covariances[0], 1.0))
        return lambda some: nan_euclidean(scale, values, values[some])

    def _log_density(self) -> RowFunction:
        return RowFunction(partial(_log_density, self._mixture(), self._result.schema))

    def _own_family(self) -> Any:
        """That of the fit, whatever parameters have been set since."""
        check_is_fitted(self)
        as_fitted = type(self)(**self._result.parameters)
        return as_fitted._family(self._result.scores["covariance_type"], self._result.schema)

    def _mixture(self) -> Mixture:
        """The fitted parameters. It refuses an unfitted model."""
        return self._restored(self._own_family(), self.weights_, self._arrays())

    def _restored(self, family: Family, weights: np.ndarray, arrays: dict[str, np.ndarray]) -> Mixture:
        """A sweep's candidates have noise over one range, which takes what their weights leave."""
        noise, sizes = None, tuple(map(len, self._result.schema.levels))
        if (bounds := self._result.fitted.get("noise_bounds")) is not None:
            weight = self.noise_weight_ if weights is self.weights_ else max(1 - weights.sum(), 1e-12)
            noise = Noise(weight, np.array(bounds, float), sizes)
        return Mixture(weights, family.restore(arrays), noise)

    def _criteria_on(self, data: Any, weights: Any, read_options: dict[str, Any]) -> dict[str, float]:
        mixture = self._mixture()
        with self._rows(data, weights, read_options, warns=True) as rows:
            [step] = rows.aggregate([Summarize(mixture)])
        likelihood = step.log_likelihood + rows.statistics.log_jacobian
        n, n_parameters = (
            step.statistics.total,
            replace(self._own_family(), noise=mixture.noise).n_parameters(len(mixture)),
        )
        criteria = information_criteria(likelihood, step.entropy, n_parameters, n)
        return criteria | {"score": likelihood / n}


def stored_noise(mixture: Mixture) -> dict[str, Any]:
    """As `FitResult.fitted` has it."""
    return (
        {"noise_weight": mixture.noise.weight, "noise_bounds": mixture.noise.bounds} if mixture.noise else {}
    )


def _log_density(mixture: Mixture, schema: Schema, block: np.ndarray) -> np.ndarray:
    return mixture.log_density(block) + schema.log_jacobian(block)


def __getattr__(name: str) -> Any:
    """Pickles of release 0.1.0 look for `GaussianMixture` here."""
    if name != "GaussianMixture":
        raise AttributeError(name)
    return import_module("daskcluster").GaussianMixture
