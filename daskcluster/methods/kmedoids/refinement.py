"""The passes of K-medoids over all rows: rounds that never raise the inertia, and the last assignment."""

from dataclasses import dataclass

import numpy as np

from daskcluster.estimation.medoids import N_REMOTE, Cost, Medoids, SwapCosts, Swaps, check_finite
from daskcluster.estimation.statistics import Tally
from daskcluster.features.chunk import Chunk
from daskcluster.kernels.dissimilarity_kernel import TIE
from daskcluster.kernels.distances import same_rows
from daskcluster.kernels.moments import share
from daskcluster.methods.kmedoids.pam import first_best
from daskcluster.methods.loop import Fit

#: A round that gains less than this share of the inertia is the last.
TOLERANCE = 1e-4
_UNSEEN = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Refinement:
    """The state in which the rounds of refinement ended."""

    proposal: Swaps  #: the last medoids, and the candidates that another round would try
    inertias: tuple[float, ...] = ()  #: at the start of each round
    converged: bool = True


def refine(proposal: Swaps, max_iter: int) -> Fit[Refinement]:
    """Improve the medoids in rounds, each of which costs the candidate swaps and adopts the best."""
    inertias: list[float] = []
    # A small gain proves little until the candidates come from these rows and these clusters.
    informed = False
    while len(inertias) < max_iter:
        priced: SwapCosts = yield proposal
        check_finite(priced.inertia)
        inertias.append(priced.inertia)
        centres, gain, relocated = _move_medoids(proposal, priced)
        proposal = _next_proposal(proposal, centres, priced)
        if priced.inertia == 0 or (informed and not relocated and gain <= TOLERANCE * priced.inertia):
            return Refinement(proposal, tuple(inertias))
        informed = not relocated
    return Refinement(proposal, tuple(inertias), converged=False)


def _move_medoids(proposal: Swaps, priced: SwapCosts) -> tuple[np.ndarray, float, bool]:
    """Return the next medoids, the least that they gain, and whether any of them left its cluster.

    Each local candidate is priced on its own cluster's rows, so all clusters can adopt theirs at once. A
    remote row is priced with the other medoids in place, so it moves alone.
    """
    centres, clusters = proposal.medoids.centres, np.arange(len(priced.costs))
    winners = first_best(priced.costs)
    moved = np.concatenate([centres[:, None], proposal.local], axis=1)[clusters, winners]
    gain = float((priced.costs[:, 0] - priced.costs[clusters, winners]).sum())
    empty, far = np.flatnonzero(priced.counts == 0), _far_rows(priced)
    if n_filled := min(len(empty), len(far)):
        moved[empty[:n_filled]] = far[:n_filled]
        return moved, gain, True
    if priced.swaps.size:
        row, cluster = divmod(int(first_best(priced.swaps.ravel())), len(centres))
        if (swap_gain := -priced.swaps[row, cluster]) > gain + TIE * priced.inertia:
            moved = centres.copy()
            moved[cluster] = proposal.remote[row]
            return moved, float(swap_gain), True
    return moved, gain, False


def _next_proposal(old: Swaps, centres: np.ndarray, priced: SwapCosts) -> Swaps:
    local = np.concatenate([priced.near.padded(centres), priced.central.padded(centres)], axis=1)
    # Cutting the step to 20 bits keeps the order of summation out of the choice of candidates.
    mantissa, exponent = np.frexp(share(priced.shifts, priced.counts[:, None] - priced.gaps))
    means = old.origins + np.ldexp(np.round(mantissa * 2.0**20), exponent - 20)
    targets = np.column_stack([means, *(first_best(-table) for table in priced.levels)])
    return Swaps(Medoids(centres, old.medoids.metric), local, _far_rows(priced)[:N_REMOTE], targets)


def _far_rows(priced: SwapCosts) -> np.ndarray:
    """Return the rows farthest from their medoids, without any that are on a medoid."""
    return priced.far.rows[priced.far.keys < 0]


@dataclass(frozen=True)
class ChosenMedoids:
    """The final medoids, their places in the input, and the tally of their clusters."""

    rows: np.ndarray  #: (K, all columns) the medoids
    row_numbers: np.ndarray  #: (K,) theirs in the input
    tally: Tally


@dataclass(frozen=True)
class Assigned:
    """The cost and the tally of some rows, each assigned to its nearest medoid."""

    cost: Cost
    tally: Tally
    row_numbers: np.ndarray  #: (K,) of the first row of the input that equals each medoid

    def merge(self, other: "Assigned") -> "Assigned":
        row_numbers = np.minimum(self.row_numbers, other.row_numbers)
        return Assigned(self.cost.merge(other.cost), self.tally.merge(other.tally), row_numbers)


@dataclass(frozen=True)
class Assign:
    """The last pass of a fit, which assigns every row and finds where in the input the medoids are."""

    medoids: Medoids

    def __call__(self, chunk: Chunk) -> Assigned:
        centres = self.medoids.centres
        labels, distances = self.medoids.classify(chunk.values)
        row_numbers = np.full(len(centres), _UNSEEN)
        # Distance zero is not enough: under the cosine, say, a medoid's multiples have it too.
        close = np.flatnonzero(distances == 0)
        owners = self.medoids.classify(centres)[0]
        for k in np.flatnonzero(np.isin(owners, labels[close])):
            members = close[labels[close] == owners[k]]
            if len(equal := members[same_rows(chunk.values[members], centres[k])]):
                row_numbers[k] = chunk.row_numbers(equal[:1])[0]
        tally = Tally.of(chunk.values, chunk.weights, labels, len(centres), self.medoids.metric.n_levels)
        return Assigned(Cost.of(distances, chunk.weights), tally, row_numbers)
