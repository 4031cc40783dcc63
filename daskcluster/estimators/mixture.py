"""The Gaussian mixture estimator."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from daskcluster.algorithms.loop import Summarize
from daskcluster.algorithms.mixture.fitting import Settings, fit_mixtures
from daskcluster.algorithms.mixture.starts import GivenStart
from daskcluster.algorithms.sweep import Candidate
from daskcluster.data.columns import abridge
from daskcluster.engine.mapping import RowFunction
from daskcluster.engine.rows import Rows
from daskcluster.errors import DaskclusterError
from daskcluster.estimators.base import Grid
from daskcluster.estimators.density import Density, describe
from daskcluster.estimators.exporting import sklearn_mixture
from daskcluster.estimators.other_mixtures import mixtures_in, tabulate
from daskcluster.estimators.parameters import (
    AMOUNT,
    ARRAY,
    AUTO,
    COUNT,
    FLAG,
    NONE,
    Rule,
    one_of,
    shaped,
    whole,
)
from daskcluster.numerics.criteria import information_criteria
from daskcluster.numerics.families import FAMILIES
from daskcluster.numerics.mixture import Mixture, precision_factors
from daskcluster.numerics.moments import Moments, diagonals, outer, per_group

_INIT_PARAMS = ("auto", "kmeans", "k-means++", "random", "random_from_data")
_AUTO_STARTS = ("kmeans", "whitened", "k-means++")


class GaussianMixture(DensityMixin, Density):
    """A Gaussian mixture, fitted out of core. Parameters and fitted attributes follow scikit-learn's.

    By default the fit searches a sample for the best optimum, and converges on all rows in a few passes.

    Args:
        n_components: K.
        covariance_type: "full", "tied", "diag" or "spherical".
        tol: A number gives plain EM on all rows, which stops when an iteration changes the mean
            log-likelihood by less. "auto" stops by the gain that is still to come.
        reg_covar: A number is added to the variances. "auto" adds nothing, and keeps them above the
            rounding error of each column's own resolution.
        max_iter: The most iterations of any one run of EM.
        n_init: The number of starts from which the search sets out.
        init_params: How starts are made: "kmeans", "k-means++", "random" or "random_from_data".
            "auto" takes in turn K-means on standardised rows, K-means on whitened rows, and K-means++.
        weights_init, means_init, precisions_init: A start of your own, in the input's units. There is
            then no search, and the fit is plain EM.
        random_state: The seed of samples and starts.
        warm_start: Start each later `fit` from the fitted parameters.
        standardize: Measure spherical variances and `reg_covar` in each column's standard deviations.
            Other results do not depend on units.
        missing: "drop" or "raise", for rows with a missing value.

    Attributes:
        degenerate_: Whether each component has collapsed onto a point, a plane or too few rows.
        history_: The log-likelihood, entropy and Q on all rows, at the start and after each iteration.
        sweep_: A row of scores for each candidate.
        n_passes_: The passes over all rows, reading included.
    """

    _method = "gmm"
    _k_name = "n_components"
    _variant = "covariance_type"
    _criteria = ("bic", "aic", "icl", "knee")
    _knee_of = "bic"
    _objective = ("log_likelihood", True)
    _stored = ("weights_", "means_", "covariances_", "degenerate_", "converged_", "n_iter_", "lower_bound_")
    _rules: ClassVar[Mapping[str, Rule]] = {
        "n_components": COUNT,
        "covariance_type": one_of(FAMILIES),
        "tol": AMOUNT | AUTO,
        "reg_covar": AMOUNT | AUTO,
        "max_iter": whole(0),
        "n_init": whole(1) | AUTO,
        "init_params": one_of(_INIT_PARAMS),
        "weights_init": ARRAY | NONE,
        "means_init": ARRAY | NONE,
        "precisions_init": ARRAY | NONE,
        "warm_start": FLAG,
    }

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        init_params: str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = 0,
        warm_start: bool = False,
        standardize: bool = False,
        missing: str = "drop",
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.standardize = standardize
        self.missing = missing

    def predict_proba(self, X: Any, **read_options: Any) -> Any:
        """Each row's (K,) responsibilities; NaN for a row with a missing value."""
        return self._map(X, self._probabilities(), read_options)

    def score_samples(self, X: Any, **read_options: Any) -> Any:
        """Each row's log-density; NaN for a row with a missing value."""
        return self._map(X, self._log_density(), read_options)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density of the complete rows."""
        return self._criteria_on(X, sample_weight)["score"]

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """−2 log L + 2p on `X`. Lower is better."""
        return self._criteria_on(X, sample_weight)["aic"]

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """−2 log L + p ln N on `X`. Lower is better."""
        return self._criteria_on(X, sample_weight)["bic"]

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """BIC plus twice the entropy of the responsibilities on `X`, which favours separate clusters."""
        return self._criteria_on(X, sample_weight)["icl"]

    def to_sklearn(self) -> Any:
        """scikit-learn's `GaussianMixture` with these parameters. Its labels are places in `cluster_ids_`."""
        return sklearn_mixture(self, self._mixture())

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        """Upper-triangular U with U Uᵀ = Σ⁻¹, in the shape of `covariances_`."""
        if FAMILIES[self.covariance_type].diagonal:
            return self.covariances_**-0.5
        d = self.n_features_in_
        return precision_factors(self.covariances_.reshape(-1, d, d)).reshape(self.covariances_.shape)

    @property
    def precisions_(self) -> np.ndarray:
        """The inverse covariances."""
        factors = self.precisions_cholesky_
        return factors**2 if FAMILIES[self.covariance_type].diagonal else factors @ factors.swapaxes(-1, -2)

    def _n_statistics(self, grid: Grid, n_columns: int) -> int:
        widths = (2 if FAMILIES[name].diagonal else n_columns + 1 for name in grid.variants)
        return sum(grid.ks) * n_columns * sum(widths)

    def _candidates(self, rows: Rows, grid: Grid, seed: int) -> list[Candidate]:
        unit = self._scale(len(rows.columns)) ** 2
        kinds = _AUTO_STARTS if self.init_params == "auto" else (self.init_params,)
        n_starts = self.n_init if isinstance(self.n_init, int | np.integer) else 2
        rival = self._rival(grid)
        settings = Settings(
            unit=unit,
            ridge=None if isinstance(self.reg_covar, str) else float(self.reg_covar),
            starts=tuple(kinds[index % len(kinds)] for index in range(n_starts)),
            given=self._given_start(grid, unit),
            tol=None if isinstance(self.tol, str) else float(self.tol),
            max_iter=self.max_iter,
            seed=seed,
            previous={} if rival is None else self._inheritance(rival, rows),
        )
        try:
            return fit_mixtures(rows, grid.variants, grid.ks, settings, self._notes)
        except np.linalg.LinAlgError as error:
            if settings.ridge is None:
                raise DaskclusterError(
                    "The values are too small to square (about 1e-150 or less). Rescale the columns."
                ) from error
            raise DaskclusterError(
                f"A covariance became singular with reg_covar={self.reg_covar}: a component has too few "
                'distinct rows, or columns are constant or collinear. Raise reg_covar, or leave it at "auto".'
            ) from error

    def _given_start(self, grid: Grid, unit: np.ndarray) -> GivenStart | None:
        k, d, family = grid.ks[0], len(unit), FAMILIES[grid.variants[0]]
        weights, means, precisions = self.weights_init, self.means_init, self.precisions_init
        if self.warm_start and hasattr(self, "means_"):
            weights, means, precisions = self.weights_, self.means_, self.precisions_
        if weights is None and means is None and precisions is None:
            return None
        if len(grid.ks) * len(grid.variants) > 1:
            raise DaskclusterError("A start of your own fits one K and one family. Leave it out of a sweep.")
        covariances = None
        if precisions is not None:
            shape = family.compact(np.ones((k, d) if family.diagonal else (k, d, d)), unit).shape
            precisions = shaped("precisions_init", precisions, shape)
            if not _are_precisions(family.expand(precisions, k, unit)):
                raise DaskclusterError("precisions_init must be symmetric and positive definite.")
            covariances = family.expand(
                1 / precisions if family.diagonal else np.linalg.inv(precisions), k, unit
            )
        if weights is not None:
            weights = shaped("weights_init", weights, (k,))
            if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
                raise DaskclusterError(
                    f"weights_init must be non-negative and sum to 1, not {weights.sum():g}."
                )
        return GivenStart(
            weights, None if means is None else shaped("means_init", means, (k, d)), covariances
        )

    def _adopt(self, best: Candidate, rows: Rows) -> None:
        mixture, self.degenerate_ = best.model
        unit = self._scale(self.n_features_in_) ** 2
        self.weights_, self.means_ = mixture.weights, mixture.means
        self.covariances_ = FAMILIES[self.covariance_type].compact(mixture.covariances, unit)
        self.converged_, self.n_iter_ = best.scores["converged"], best.scores["n_iter"]
        self.lower_bound_ = best.scores["log_likelihood"] / rows.total_weight

    def _conclude(self, rows: Rows, grid: Grid, candidates: list[Candidate], seed: int) -> Self:
        super()._conclude(rows, grid, candidates, seed)
        self._others = tabulate(
            [item for item, best in zip(candidates, self.sweep_["best"], strict=True) if not best]
        )
        return self

    def _fits(self) -> dict[tuple[str, int], Mixture]:
        """This mixture, then its sweep's other candidates."""
        return {(self.covariance_type, len(self.weights_)): self._mixture()} | mixtures_in(self._others)

    def _inheritance(self, rival: GaussianMixture, rows: Rows) -> dict[tuple[str, int], Moments]:
        """The moments behind each of the rival's fits, in this fit's columns."""
        places, varies = self._places_in(rival), rows.survey.deviation > 0
        ridge = (0.0 if isinstance(rival.reg_covar, str) else rival.reg_covar) * rival._scale(
            len(places)
        ) ** 2
        inherited = {}
        for (name, k), mixture in rival._fits().items():
            if FAMILIES[name].diagonal:
                # A spherical variance is the mean over all columns, the constant ones included.
                spreads = (mixture.covariances - ridge)[:, places] * (varies | (name == "spherical"))
            else:
                spreads = (mixture.covariances - np.diag(ridge))[:, places[:, None], places]
                spreads = spreads * np.outer(varies, varies)
            means = self._carry_over(mixture.means, rival, rows)
            inherited[name, k] = Moments(
                mixture.weights, means, per_group(mixture.weights, spreads) * spreads
            )
        return inherited

    def _remarks(self, rows: Rows) -> list[str]:
        if not self.degenerate_.any():
            return []
        pairs = zip(self.cluster_ids_[self.degenerate_], self.weights_[self.degenerate_], strict=True)
        return [
            f"Degenerate components: {abridge(f'{k} ({weight:.1%} of rows)' for k, weight in pairs)}. "
            "Each has collapsed onto repeated values or too few rows, so its spread is the variance floor "
            "and not a measurement. Treat it as a spike, remove those rows or lower K."
        ]

    def _reorder(self, order: np.ndarray) -> None:
        unit = self._scale(self.n_features_in_) ** 2
        self.covariances_ = FAMILIES[self.covariance_type].compact(self._mixture().covariances[order], unit)
        for name in ("weights_", "means_", "degenerate_", "_label_ids"):
            setattr(self, name, getattr(self, name)[order])

    def _score_rival(self, rival: Any, rows: Rows, best: Candidate) -> float:
        assert best.rival_score is not None
        return best.rival_score

    def _positions(self) -> Callable[[np.ndarray], np.ndarray]:
        return partial(_classified, self._mixture(), 0)

    def _probabilities(self) -> RowFunction:
        mixture = self._mixture()
        return RowFunction(mixture.posteriors, shape=(len(mixture),))

    def _log_density(self) -> RowFunction:
        return RowFunction(partial(_classified, self._mixture(), 1))

    def _describe_clusters(self, best: Candidate) -> dict[str, Any]:
        return describe(self._mixture()) | {"degenerate": self.degenerate_}

    def _mixture(self) -> Mixture:
        check_is_fitted(self)
        unit = self._scale(self.n_features_in_) ** 2
        covariances = FAMILIES[self.covariance_type].expand(self.covariances_, len(self.weights_), unit)
        return Mixture.of(self.weights_, self.means_, covariances)

    def _criteria_on(self, data: Any, weights: Any) -> dict[str, float]:
        mixture = self._mixture()
        statistics = self._ask(data, weights, Summarize(mixture))
        n = float(statistics.moments.counts.sum())
        n_parameters = FAMILIES[self.covariance_type].n_parameters(*mixture.means.shape)
        criteria = information_criteria(statistics.log_likelihood, statistics.entropy, n_parameters, n)
        return criteria | {"score": statistics.log_likelihood / n}


def _are_precisions(matrices: np.ndarray) -> bool:
    try:
        precision_factors(matrices)
    except np.linalg.LinAlgError:
        return False
    if matrices.ndim == 2:
        return True
    # Cholesky reads one triangle only. The margin leaves room for a computed inverse's rounding.
    relative = matrices / outer(np.sqrt(diagonals(matrices)), matrices)
    return np.allclose(relative, relative.swapaxes(1, 2), rtol=0, atol=1e-5)


def _classified(mixture: Mixture, field: int, block: np.ndarray) -> np.ndarray:
    return mixture.classify(block)[field]
