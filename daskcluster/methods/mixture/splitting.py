"""The best two-component fit to each component's own rows."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.components import slices
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.methods.mixture.em import Estimate
from daskcluster.methods.mixture.problem import Halves, Problem
from daskcluster.methods.mixture.starts import group

# In a large search, two components that share this much of their rows are split alike.
_ALIKE = 0.93
# What a second component's parameter gains on pure noise. Scaled up from a thinned sample, that would win.
_LUCK = 0.7


@dataclass(frozen=True)
class Members:
    """A component's rows in a sample, without those that it barely explains."""

    rows: np.ndarray
    shares: np.ndarray  #: its responsibility for each

    @property
    def core(self) -> np.ndarray:
        """The rows that are mostly its own, by which it is known again."""
        return self.rows[self.shares > self.shares.max(initial=0) / 2]


@dataclass(frozen=True)
class Split:
    """Two components for one, and a rough figure for their gain in log-likelihood."""

    component: int
    gain: float
    pair: Statistics
    source: Halves


def members(sample: Sample, mixture: Mixture) -> list[Members]:
    """Of each component."""
    pieces = [piece for pieces in sample.by_slice(_responsibilities, mixture) for piece in pieces]
    starts = np.cumsum([0, *(piece[0] for piece in pieces)])
    rows = np.concatenate([start + piece[1] for start, piece in zip(starts, pieces, strict=False)])
    components, shares = (np.concatenate([piece[field] for piece in pieces]) for field in (2, 3))
    ends = np.bincount(components, minlength=len(mixture) + 1).cumsum()[: len(mixture)]
    groups = np.split(components.argsort(kind="stable"), ends)[:-1]
    return [Members(rows[own].astype(np.int32), shares[own]) for own in groups]


def _responsibilities(sample: Sample, mixture: Mixture) -> list[tuple]:
    pieces = []
    for some in slices(sample.values, len(mixture)):
        posteriors = mixture.posteriors(sample.values[some])
        rows, components = np.nonzero(posteriors > 0.01)
        pieces.append((len(posteriors), rows, components.astype(np.int16), posteriors[rows, components]))
    return pieces


def find_splits(
    problem: Problem, estimate: Estimate, owners: Sequence[Members], generator: np.random.Generator
) -> list[Split]:
    """Of the components that can be split. The new ones join `problem.halves`."""
    alone = replace(problem.family, noise=None) if problem.family.noise else problem.family
    size = alone.n_parameters(1)
    known = {k: _recall(problem, own.core) for k, own in enumerate(owners) if len(own.rows) > 1}
    calls = {}
    for k in (k for k, halves in known.items() if halves is None):
        own = problem.sample.take(owners[k].rows)
        own = replace(own, weights=own.weights * owners[k].shares).thin(1000 + 20 * size, generator)
        component = replace(estimate.mixture.take(slice(k, k + 1)), noise=None)
        calls[k] = Problem(own, alone, problem.max_iter, large=problem.large), component, owners[k].core
    found = dict(zip(calls, problem.sample.map(_halve, list(calls.values())), strict=True))
    problem.halves.extend(filter(None, found.values()))
    luck, splits = _LUCK * problem.family.n_parameters(1), []
    for k, halves in (known | found).items():
        if halves:
            factor = estimate.statistics.counts[k] / halves.pair.total
            splits.append(Split(k, (halves.gain - luck) * factor, halves.pair.times(factor), halves))
    return splits


def _recall(problem: Problem, core: np.ndarray) -> Halves | None:
    inside, likeness = np.zeros(len(problem.sample), bool), _ALIKE if problem.large else 1
    inside[core] = True
    for halves in reversed(problem.halves):
        least = likeness * max(len(core), len(halves.core))
        if min(len(core), len(halves.core)) >= least and np.count_nonzero(inside[halves.core]) >= least:
            return halves
    return None


def _halve(problem: Problem, component: Mixture, core: np.ndarray) -> Halves | None:
    """Cut the rows in the ways that their shape suggests, and let EM pursue the best cut."""
    sample, family = problem.sample, problem.family
    with contextlib.suppress(np.linalg.LinAlgError):
        single = problem.evaluate(family.m_step(problem.expect(component).statistics))
        cuts = single.mixture.components.splits(sample.values, sample.weights)
        starts = (family.m_step(group(sample, family, cut.astype(np.intp), 2)) for cut in cuts)
        trials = [problem.improve(problem.evaluate(start), 1 if problem.large else 3) for start in starts]
        to_beat = single.log_likelihood + _LUCK * family.n_parameters(1) if problem.large else -math.inf
        best = problem.improve(problem.best(trials, problem.objective), 9, to_beat)
        return Halves(core, problem.objective(best) - problem.objective(single), best.statistics)
    return None
