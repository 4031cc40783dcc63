"""The search for Gaussian mixtures of a small group's complete rows, with its runs of EM in compiled code.

It makes the moves of `methods.mixture.search`: splits, births and merges between neighbouring K (Ueda et al.,
2000). But it makes none from a fit that is settled, in which every component's rows look Gaussian, so that a
move could gain only by chance. Most groups then take one run of K-means and one of EM.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from daskcluster.estimation.constraints import Constraint
from daskcluster.kernels.matrix_kernel import CONDITION
from daskcluster.kernels.mixture_kernel import N_ROW_LINES
from daskcluster.kernels.small_mixture_kernel import COUNT, MEAN, MIXTURE, MOMENTS, SCATTER, race
from daskcluster.kernels.small_move_kernel import LEAST_SHARE, N_CUTS, inspect, place_centres
from daskcluster.kernels.tiles import workspace
from daskcluster.methods.mixture.proposals import FINISH_STEPS, RACE_STEPS

#: The families whose M-step is compiled, by mclust's codes.
CODES = ("VVV", "VVI", "EEE", "EEI")
#: The search takes at most so many rows, columns and components. Beyond them the ordinary one is as quick.
MOST_ROWS, MOST_COLUMNS, MOST_COMPONENTS = 2**14, 32, 16
_TILE_ROWS = 256
# K-means places a start on so many rows for each centre, and keeps the best of so many runs.
_SEEDED_ROWS, _N_RUNS = 64, 3
# Gaussian rows give a component more than the first misfit about once in fifty times, so a trial split then
# decides. They hardly ever give the second.
_SUSPECT, _MISFIT = 8.0, 15.0
_SPLIT_STEPS = 9
# Optima that differ by chance alone are close if there are so many rows for each parameter, or if the rows'
# mean entropy shows that hardly any could change their component.
_ROWS_A_PARAMETER, _CERTAIN = 8, 0.01
# Another sample would change the log-likelihood by about the root of half the number of parameters. So the
# first run of EM ends when a cycle gains under this share of their root, and goes on unless it is settled.
_CHANCE = 0.25
# The most turns to propose moves that a K gets, on average.
_MOST_TURNS = 12
# With fewer rows than parameters there are many optima, so the search is made this many times.
_N_SEARCHES = 3
_NO_HALVES = np.empty((0, 0, 0, 0, 0))


class SmallFit(NamedTuple):
    """A mixture and its E-step, as the two states of `small_mixture_kernel`."""

    states: np.ndarray
    log_likelihood: float
    entropy: float
    spurious_likelihood: float
    n_iter: int
    converged: bool
    doubtful: bool  #: whether a component is near the floor, or has too few rows

    @property
    def objective(self) -> float:
        return self.log_likelihood - self.spurious_likelihood

    @property
    def k(self) -> int:
        return self.states.shape[1]

    @property
    def order(self) -> np.ndarray:
        """The components from the largest on, which does not depend on the start that led to them."""
        moments = self.states[MOMENTS]
        return np.lexsort((moments[:, MEAN, 0], -moments[:, COUNT, 0].round(3)))

    def by_size(self) -> SmallFit:
        return self._replace(states=self.states[:, self.order])


class Inspection(NamedTuple):
    """What a mixture makes of each row, and how each of its components could be cut."""

    shares: np.ndarray  #: (K, n) responsibilities
    densities: np.ndarray  #: (n,)
    misfits: np.ndarray  #: (K,)
    halves: np.ndarray  #: (K, cuts, 2, d + 2, d), where they were asked for


@dataclass(frozen=True, eq=False)
class SmallSearch:
    """Complete rows, and the family of the mixtures to fit to them."""

    values: np.ndarray  #: (n, d) float64
    weights: np.ndarray  #: (n,), or empty if all are one
    constraint: Constraint
    floor: np.ndarray  #: (d,) the variance of each column's rounding
    coarse: np.ndarray  #: (d,) whether a narrow component is widened in each column
    max_iter: int
    seed: int

    def fits(self, ks: Sequence[int], earlier: Iterable[np.ndarray] = ()) -> dict[int, SmallFit]:
        """Return the best fit of each K that has one. One from an `earlier` state must be clearly beaten."""
        near = {k + step for k in ks if k > 1 for step in (-1, 0, 1)}.union(ks)
        inherited = [self.race([state]) for state in earlier if len(state) in near]
        best = self._search(ks, near, inherited, attempt=0)
        n_parameters = self._n_parameters(max(ks))
        for attempt in range(1, _N_SEARCHES if len(self.values) < n_parameters and not inherited else 0):
            for fit in self._search(ks, near, [], attempt).values():
                self._keep(best, fit)
        for fit in filter(None, inherited):
            if fit.objective + 10 * self._tolerance(fit.k) > best[fit.k].objective:
                best[fit.k] = fit
        return {k: best[k] for k in ks if k in best}

    def finished(self, fit: SmallFit, tolerance: float | None = None) -> SmallFit:
        """Return a fit after as many more steps as it takes to gain under `tolerance`."""
        after = self.race([fit.states[MOMENTS]], steps=self.max_iter, tolerance=tolerance) or fit
        return after._replace(n_iter=fit.n_iter + after.n_iter)

    def inspection(self, fit: SmallFit, cuts: bool = False) -> Inspection:
        if self._last and self._last[0] is fit and (len(self._last[1].halves) or not cuts):
            return self._last[1]
        (n, d), k = self.values.shape, fit.k
        halves = np.zeros((k, N_CUTS, 2, d + 2, d)) if cuts else _NO_HALVES
        found = Inspection(np.empty((k, n)), np.empty(n), np.empty(k), halves)
        inspect(self.values, self.weights, fit.states[MIXTURE], self.floor, self._work, *found)
        self._last[:] = fit, found
        return found

    def _search(
        self, ks: Sequence[int], near: set[int], inherited: list[SmallFit | None], attempt: int
    ) -> dict[int, SmallFit]:
        best: dict[int, SmallFit] = {}
        for fit in inherited:
            self._keep(best, fit)
        waiting = []
        for k in ks:
            if k not in best:
                start = self._start(k, attempt, whitened=False)
                self._keep(best, self.race([start], tolerance=_CHANCE * math.sqrt(self._n_parameters(k))))
            if k in best and self._is_settled(best[k]):
                continue
            if k in best:
                self._keep(best, self.race([best[k].states[MOMENTS]]))
            if k > 1:
                self._keep(best, self.race([self._start(k, attempt, whitened=True)]))
            waiting.append(k)
        waiting = [k for k in waiting if k in best]
        for _ in range(_MOST_TURNS * len(near)):
            if not waiting:
                break
            fit = best[k := max(waiting, key=lambda k: self._penalized(best[k]))]
            waiting.remove(k)
            if k in ks and k - 1 not in ks and self._is_settled(fit):
                continue
            for other, propose in ((k + 1, self._grown), (k - 1, self._shrunk)):
                if other in near:
                    to_beat = best[other].log_likelihood if other in best else -math.inf
                    if self._keep(best, self.race(propose(fit), to_beat)) and other not in waiting:
                        waiting.append(other)
        return best

    def _keep(self, best: dict[int, SmallFit], fit: SmallFit | None) -> bool:
        """Keep a fit if it is the best of its K, and return whether it gained more than noise."""
        if fit is None:
            return False
        gain = fit.objective - best[fit.k].objective if fit.k in best else math.inf
        if gain > self._tolerance(fit.k) / 100:
            best[fit.k] = fit
        return gain > 10 * self._tolerance(fit.k)

    def _is_settled(self, fit: SmallFit) -> bool:
        """Return whether no move can gain but by chance. Only full covariances fit any Gaussian rows."""
        n_rows = len(self.values)
        clear = n_rows >= _ROWS_A_PARAMETER * self._n_parameters(fit.k) or (
            n_rows >= self._n_parameters(fit.k) and fit.entropy < _CERTAIN * self._total_weight
        )
        if not (clear and self.constraint.code == "VVV") or fit.doubtful or fit.spurious_likelihood:
            return False
        misfits = self.inspection(fit).misfits.tolist()
        if not _SUSPECT < max(misfits) < _MISFIT:
            return max(misfits) < _MISFIT
        found, size = self.inspection(fit, cuts=True), self._n_parameters(1)
        splits = (self._split(fit, found, place) for place, misfit in enumerate(misfits) if misfit > _SUSPECT)
        # On rows that were picked for their misfit, noise gains up to about a nat for each parameter.
        return all(split[0] < size + 3 * math.sqrt(size) for split in splits if split)

    def race(
        self,
        starts: Sequence[np.ndarray] | np.ndarray,
        to_beat: float = -math.inf,
        steps: int = FINISH_STEPS,
        tolerance: float | None = None,
        rows: tuple[np.ndarray, np.ndarray] | None = None,
        race_steps: int = RACE_STEPS // 2,
    ) -> SmallFit | None:
        """Return the fit from the best of some states, on all rows or on some with their weights."""
        if not len(starts):
            return None
        states = np.empty((2, *starts[0].shape))
        tolerance = self._tolerance(len(starts[0])) if tolerance is None else tolerance
        limits = min(race_steps, self.max_iter), min(steps, self.max_iter), to_beat
        values, weights = rows or (self.values, self.weights)
        scores = race(values, weights, np.array(starts), self._rule, tolerance, *limits, self._work, states)
        return SmallFit(states, *scores) if scores[0] > -math.inf else None

    def _start(self, k: int, attempt: int, whitened: bool) -> np.ndarray:
        """Return narrow components at the centres of K-means, on standardised or on whitened rows."""
        d = self.values.shape[1]
        state, draws = np.zeros((k, d + 2, d)), _draws(self.seed, attempt, k, whitened)
        if not whitened:
            place_centres(self.values, self.weights, *draws, state)
            return state
        weights = self.weights if len(self.weights) else np.ones(len(self.values))
        offsets = self.values - (mean := np.average(self.values, 0, weights))
        offsets /= (scale := np.sqrt(np.average(offsets**2, 0, weights) + self.floor))
        widths, axes = np.linalg.eigh((offsets.T * (weights / weights.sum())) @ offsets)
        widths = np.sqrt(np.maximum(widths, CONDITION))
        place_centres(offsets @ (axes / widths), self.weights, *draws, state)
        frame = (axes * widths).T * scale
        state[:, MEAN], state[:, SCATTER:] = (
            mean + state[:, MEAN] @ frame,
            frame.T @ state[:, SCATTER:] @ frame,
        )
        return state

    def _grown(self, fit: SmallFit) -> list[np.ndarray]:
        """Return the states after the best splits and after some births."""
        found, moments = self.inspection(fit, cuts=True), fit.states[MOMENTS]
        splits = []
        for component in range(fit.k):
            if split := self._split(fit, found, component):
                others = moments[:component], moments[component + 1 :]
                splits.append((-split[0], component, np.concatenate([*others, split[1]])))
        births = (np.concatenate([moments, born[None]]) for born in self._newborn(moments, found.densities))
        return [state for _, _, state in sorted(splits)[:3]] + list(births)

    def _split(self, fit: SmallFit, found: Inspection, component: int) -> tuple[float, np.ndarray] | None:
        """Return what the best two components gain on the rows of one, and their moments."""
        shares, halves = found.shares[component], found.halves[component]
        own = np.flatnonzero(shares > LEAST_SHARE)
        rows = self.values[own], shares[own] * (self.weights[own] if len(self.weights) else 1)
        pair = self.race(halves[(halves[:, :, COUNT, 0] > 0).all(axis=1)], steps=_SPLIT_STEPS, rows=rows)
        single = self.race([fit.states[MOMENTS, component : component + 1]], steps=0, rows=rows)
        return (pair.objective - single.objective, pair.states[MOMENTS]) if pair and single else None

    def _newborn(self, moments: np.ndarray, densities: np.ndarray) -> list[np.ndarray]:
        """Return components for the worst-explained rows: a wide one, and two of the usual shape."""
        order = np.argsort(densities, kind="stable")[: 1 + len(densities) // 4]
        worst, weights = self.values[order], self.weights[order] if len(self.weights) else np.ones(len(order))
        wide = np.zeros(moments.shape[1:])
        wide[COUNT, 0], wide[MEAN] = weights.sum() / 4, weights @ worst / weights.sum()
        offsets = worst - wide[MEAN]
        wide[SCATTER:] = (offsets.T * (weights / 4)) @ offsets
        born = [wide]
        for row in sorted({0, math.isqrt(len(order) - 1)}):
            born.append(moments.sum(axis=0) / 100)
            born[-1][MEAN] = worst[row]
        return born

    def _shrunk(self, fit: SmallFit) -> list[np.ndarray]:
        """Return the states without the lightest component, and after the merges that lose least."""
        mixture, moments = fit.states
        counts, (first, second) = moments[:, COUNT, 0], _pairs(fit.k)
        # Runnalls' (2007) bound is overstated for pairs that lie apart, by the entropy of choosing one.
        fitted = mixture.copy()
        fitted[:, COUNT, 0] = counts
        fitted[:, SCATTER:] *= counts[:, None, None]
        joint = _merged(fitted[first], fitted[second])
        sizes = joint[:, COUNT, 0]
        apart = counts * np.linalg.slogdet(mixture[:, SCATTER:])[1]
        together = sizes * np.linalg.slogdet(joint[:, SCATTER:] / sizes[:, None, None])[1]
        losses = (together - apart[first] - apart[second]) / 2
        entropies = counts * np.log(counts)
        choices = sizes * np.log(sizes) - entropies[first] - entropies[second]
        chosen = list(
            dict.fromkeys([*losses.argsort()[:2], *(losses - choices).argsort()[:2], sizes.argmin()])
        )
        merged, places = _merged(moments[first[chosen]], moments[second[chosen]]), np.arange(fit.k)
        states = [moments[places != counts.argmin()]]
        for pair, component in zip(chosen, merged, strict=True):
            states.append(moments[places != second[pair]])
            states[-1][first[pair]] = component
        return states

    def _penalized(self, fit: SmallFit) -> float:
        return fit.objective - self._n_parameters(fit.k) * math.log(len(self.values)) / 2

    def _n_parameters(self, k: int) -> int:
        return _n_parameters(self.constraint, k, self.values.shape[1])

    def _tolerance(self, k: int) -> float:
        """Return the gain that EM may leave, which is that of the ordinary search."""
        size = self._n_parameters(k)
        return (
            0.02 * max(math.sqrt(size), size / k) * math.sqrt(max(1.0, self._total_weight / len(self.values)))
        )

    @cached_property
    def _total_weight(self) -> float:
        return float(self.weights.sum()) if len(self.weights) else float(len(self.values))

    @cached_property
    def _rule(self) -> tuple:
        code, least_rows = self.constraint.code, self.constraint.min_rows(self.values.shape[1])
        return self.floor, self.coarse.astype(np.float64), code[2] == "I", code[0] == "E", float(least_rows)

    @cached_property
    def _work(self) -> np.ndarray:
        d = self.values.shape[1]
        return workspace(N_ROW_LINES + MOST_COMPONENTS + 1 + 2 * (d + -d % 4), _TILE_ROWS, np.float64)

    @cached_property
    def _last(self) -> list:
        """The last fit that was inspected, and its inspection."""
        return []


def compile_in_background() -> None:
    """Have other processes compile the two long kernels side by side, unless they are cached."""
    for kernel in (race, inspect):
        kernel.compile_in_background(np.dtype(np.float64))


def state_of(counts: np.ndarray, means: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """Return the state of K components' moments, whose scatter is (K, d, d)."""
    lines = np.zeros((len(counts), 1, means.shape[1]))
    lines[:, 0, 0] = counts
    return np.concatenate([lines, means[:, None], scatter], axis=1)


def _merged(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the moments of each pair of components together."""
    both, shifts = first + second, second[:, MEAN] - first[:, MEAN]
    shares = second[:, COUNT, :1] / both[:, COUNT, :1]
    both[:, MEAN] = first[:, MEAN] + shares * shifts
    both[:, SCATTER:] += (first[:, COUNT, :1] * shares * shifts)[:, :, None] * shifts[:, None]
    return both


@lru_cache(256)
def _draws(seed: int, attempt: int, k: int, whitened: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the uniform numbers of a start, which all groups share."""
    generator = np.random.default_rng((seed, attempt, k, int(whitened)))
    return generator.random(_SEEDED_ROWS * k), generator.random((_N_RUNS, k, 2 + int(math.log(k))))


@cache
def _pairs(k: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(k, 1)


@cache
def _n_parameters(constraint: Constraint, k: int, d: int) -> int:
    return k - 1 + k * d + constraint.n_parameters(k, d)
