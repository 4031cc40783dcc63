"""The E-step in which a row with a known class meets only that class's components."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import bdtr

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import EStep, Statistics
from daskcluster.features.chunk import Chunk
from daskcluster.model.classes import UNKNOWN

#: A class needs so many known rows before any of them can be taken for a mistake.
LEAST_DOUBTED = 10
# A known row whose other columns give its class less than this probability counts as an unknown one.
_LOG_DOUBT = math.log(1e-4)
# A cluster is not a class's if it has at most this share of the known rows that are due, and that is so
# unlikely.
_LACKING, _UNLIKELY = 0.25, 0.01


@dataclass(frozen=True)
class Guided:
    """A mixture some of whose components belong to classes. Calling it is the aggregation of its E-step.

    The step's likelihood is that of the rows together with their classes, where those are known (Miller and
    Uyar, 1997). A class that has no component counts as unknown.
    """

    mixture: Mixture
    owners: np.ndarray  #: (K,) each component's class, or `UNKNOWN`
    #: the classes whose rows may be wrongly labelled, so that a remote one does not stretch their components
    doubted: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))

    def __call__(self, rows: Chunk | Sample) -> EStep:
        if (classes := rows.classes) is None:
            return self.mixture.summarize(rows.values, rows.weights)
        return self.of_rows(
            rows.values, np.ones(len(classes)) if rows.weights is None else rows.weights, classes
        )

    def of_rows(self, values: np.ndarray, weights: np.ndarray, classes: np.ndarray) -> EStep:
        """Return the E-step of rows with these classes. Those of no weight are passed over."""
        mixture, free, steps, places, cost = self.mixture, weights > 0, [], [], 0.0
        for code, members in by_class(np.where(free, classes, UNKNOWN)):
            if not len(own := np.flatnonzero(self.owners == code)):
                continue
            alone = replace(mixture.take(own), noise=None)
            if code in self.doubted:
                block = values[members]
                wrong = alone.log_density(block) < mixture.log_density(block) + _LOG_DOUBT
                members, cost = members[~wrong], cost + _LOG_DOUBT * weights[members[wrong]].sum()
            if len(members):
                steps.append(alone.summarize(values[members], weights[members]))
                places.append(own)
                free[members] = False
        rest = mixture.summarize(values[free], weights[free]) if free.any() else _empty(mixture, values)
        if not steps:
            return replace(rest, log_likelihood=rest.log_likelihood + cost)
        others = np.setdiff1d(np.arange(len(mixture)), np.concatenate(places))
        known = Statistics.join(
            [*(step.statistics for step in steps), rest.statistics.take(others).times(0.0)]
        )
        likelihood, entropy = np.sum([(step.log_likelihood, step.entropy) for step in steps], axis=0)
        statistics = known.take(np.argsort(np.concatenate([*places, others])))
        return rest.merge(EStep(statistics, float(likelihood + cost), float(entropy)))

    def components(self, sample: Sample) -> np.ndarray:
        """Return each row's likeliest component, which for a known row is one of its class's."""
        mixture = replace(self.mixture, noise=None)
        components = np.full(len(sample), -1)
        for code, members in by_class(sample.classes) if sample.classes is not None else ():
            if len(own := np.flatnonzero(self.owners == code)):
                components[members] = own[mixture.take(own).classify(sample.values[members])[0]]
        if (free := components < 0).any():
            components[free] = mixture.classify(sample.values[free])[0]
        return components

    def predicted(self, values: np.ndarray) -> np.ndarray:
        """Return the class of each row's likeliest component, whatever class the row has."""
        return self.owners[replace(self.mixture, noise=None).classify(values)[0]]


def by_class(classes: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Return each class that some rows have, with the places of those rows."""
    known = np.flatnonzero(classes != UNKNOWN)
    known = known[np.argsort(classes[known], kind="stable")]
    codes, starts = np.unique(classes[known], return_index=True)
    return list(zip(codes.tolist(), np.split(known, starts[1:]), strict=False))


def shrunk_m_step(family: Family, statistics: Statistics, near: Mixture | None, n_rows: float) -> Mixture:
    """Take an M-step in which each component's shape also counts `n_rows` of the average one.

    This is Friedman's regularised discriminant analysis (1989). It gives a class of few rows a usable shape.
    """
    # Factors have no common frame in which to average their statistics.
    if not (n_rows and family.linear):
        return family.m_step(statistics, near)
    usual = near or family.m_step(statistics)
    own = statistics.counts / (statistics.counts + n_rows)
    borrowed = usual.components.transplant(statistics.counts, statistics).times(1 - own)
    return family.m_step(statistics.times(own).merge(replace(borrowed, noise=0.0)), near)


def _empty(mixture: Mixture, values: np.ndarray) -> EStep:
    return EStep(mixture.summarize(values[:1], None).statistics.times(0.0), 0.0, 0.0)


def lacks_known(found: np.ndarray, counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return whether each cluster has too few of a class's known rows to hold these `shares` of the class.

    The class has `counts` (K,) of them, of which `found` (K,) lie in the cluster.
    """
    shares = np.minimum(shares, 1)
    return (found <= _LACKING * counts * shares) & (bdtr(found.round(), counts, shares) < _UNLIKELY)
