"""The mixture whose components lie within given clusters, and tell them apart as well as they can."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.components import principal_scores
from daskcluster.estimation.family import Family
from daskcluster.estimation.hierarchy import Clustered
from daskcluster.methods.known.guidance import Guided, by_class, shrunk_m_step
from daskcluster.methods.known.samples import codes_of

#: Components are added, or another family is preferred, only if this share of the rows gains its label by it.
WORTHWHILE = 0.003
# The steps of EM after each change, and the most rounds of splits.
_EM_STEPS, _ROUNDS = 3, 7
# A component is made from no fewer rows than this. One row in so many is held out to judge them by.
_LEAST_ROWS, _HELD_OUT = 12, 4
# Splits stop at so many components, or at two for each cluster if that is more.
_MOST_COMPONENTS = 96


@dataclass(frozen=True)
class Trial:
    """The components that a family needs, and how they do on rows that they were not fitted to."""

    components: np.ndarray  #: (n,) of each row
    fidelity: float  #: the share of the rows that get their own cluster
    log_likelihood: float  #: of a row with its cluster, on average


@dataclass(frozen=True)
class Confinement:
    """Rows whose classes are their clusters, and a family to fit within those."""

    sample: Sample
    places: np.ndarray  #: (n, m) the points by which components are split
    family: Family
    shrinkage: float  #: the rows of the average shape that each component's shape also counts

    def fit(self, components: np.ndarray) -> Guided:
        """Run EM from each row's component. Each sampled row counts about once, whatever it stands for."""
        family, clusters, weights = (
            replace(self.family, noise=None),
            codes_of(self.sample),
            self.sample.weights,
        )
        scales = np.bincount(clusters, weights) / np.bincount(clusters)
        sample, owners = (
            self.sample.weighted(weights / scales[clusters]),
            np.zeros(components.max() + 1, np.intp),
        )
        owners[components] = clusters
        statistics = family.group(sample.values, sample.weights, components, len(owners))
        mixture = shrunk_m_step(family, statistics, None, self.shrinkage)
        for _ in range(_EM_STEPS):
            statistics = Guided(mixture, owners)(sample).statistics
            mixture = shrunk_m_step(family, statistics, mixture, self.shrinkage)
        return Guided(self.family.mixture(mixture.components, mixture.weights * scales[owners]), owners)

    def search(self, pieces: np.ndarray) -> Trial:
        """Set out from the clusters' shares of some `pieces`, and split the components that cause errors."""
        clusters, held = codes_of(self.sample), np.zeros(len(self.sample), bool)
        for _, members in by_class(clusters):
            held[np.random.default_rng(0).permutation(members)[: len(members) // _HELD_OUT]] = True
        own, judges = self._take(~held), self.sample.take(held if held.any() else ~held)
        components, most = own.within(pieces[~held]), max(_MOST_COMPONENTS, 2 * (clusters.max() + 1))
        best, n_idle = Trial(self.within(pieces), -1.0, -np.inf), 0
        with contextlib.suppress(np.linalg.LinAlgError):
            for _ in range(_ROUNDS):
                guided = own.fit(components)
                fidelity = np.average(labels_under(guided, judges) == judges.classes, weights=judges.weights)
                components, n_idle = _renumbered(guided.components(self.sample)), n_idle + 1
                if fidelity > best.fidelity + WORTHWHILE:
                    likelihood = guided(judges).log_likelihood / judges.total_weight
                    best, n_idle = Trial(components, float(fidelity), likelihood), 0
                if n_idle == 2 or best.fidelity > 1 - WORTHWHILE:
                    break
                before = _renumbered(components[~held])
                components = own.split(
                    before, own.culprits(guided, before)[: max(0, most - before.max() - 1)]
                )
                if components.max() == before.max():
                    break
        return best

    def within(self, pieces: np.ndarray) -> np.ndarray:
        """Return a component for each large piece of a cluster. The rows of small ones join the nearest."""
        components, count = np.empty(len(pieces), np.intp), 0
        for _, members in by_class(codes_of(self.sample)):
            own, places = pieces[members], self.places[members]
            sizes = np.bincount(own)
            large = np.flatnonzero((sizes >= max(2 * _LEAST_ROWS, len(own) / 50)) | (sizes == sizes.max()))
            large = large if sizes.max() >= 2 * _LEAST_ROWS else large[:1]
            squares = [((places - places[own == piece].mean(axis=0)) ** 2).sum(axis=1) for piece in large]
            joined = np.where(np.isin(own, large), np.searchsorted(large, own), np.argmin(squares, axis=0))
            components[members], count = count + joined, count + len(large)
        return components

    def culprits(self, guided: Guided, components: np.ndarray) -> np.ndarray:
        """Return the components that lose or take more rows than most, the worst first."""
        sample, k = self.sample, components.max() + 1
        taken = replace(guided.mixture, noise=None).classify(sample.values)[0]
        errors = sample.weights * (guided.owners[taken] != sample.classes)
        # A row's component stands for the fitted one that it chose among its own cluster's.
        intruded = np.bincount(taken, errors, len(guided.owners))[guided.components(sample)]
        blame = np.bincount(components, errors + intruded / np.bincount(components)[components], k)
        blame *= np.bincount(components) >= 2 * _LEAST_ROWS
        worst = np.argsort(-blame, kind="stable")
        return worst[blame[worst] > blame.mean() / 2]

    def split(self, components: np.ndarray, chosen: np.ndarray, least: int = _LEAST_ROWS) -> np.ndarray:
        """Cut the `chosen` components in two by K-means, where that leaves each half the `least` rows."""
        components = components.copy()
        for component in chosen:
            members = np.flatnonzero(components == component)
            places = self.places[members] - self.places[members].mean(axis=0)
            side = principal_scores(places, np.ones(len(places)))[:, -1] > 0 if places.any() else members < 0
            for _ in range(_EM_STEPS):
                if side.any() and not side.all():
                    first, second = places[side].mean(axis=0), places[~side].mean(axis=0)
                    side = (places - (first + second) / 2) @ (first - second) > 0
            if least <= side.sum() <= len(side) - least:
                components[members[side]] = components.max() + 1
        return components

    def _take(self, rows: np.ndarray) -> "Confinement":
        return replace(self, sample=self.sample.take(rows), places=self.places[rows])


def labels_under(guided: Guided, sample: Sample) -> np.ndarray:
    """Return each row's likeliest cluster by its values alone, where every component has a cluster."""
    return Clustered(replace(guided.mixture, noise=None), guided.owners).labels(sample.values)


def _renumbered(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]
