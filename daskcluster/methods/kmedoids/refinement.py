"""Improving medoids on more rows than a matrix could hold. No round raises the inertia."""

from dataclasses import dataclass

import numpy as np

from daskcluster.estimation.medoids import N_REMOTE, Medoids, SwapCosts, Swaps, check_finite
from daskcluster.kernels.moments import share
from daskcluster.kernels.pam_kernel import TIE
from daskcluster.methods.kmedoids.pam import first_best
from daskcluster.methods.loop import Fit

#: A round that gains less than this share of the inertia is the last.
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Refinement:
    """Where some rounds ended."""

    proposal: Swaps  #: the last medoids, and the candidates that another round would try
    inertias: tuple[float, ...] = ()  #: at the start of each round
    converged: bool = True


def refine(proposal: Swaps, max_iter: int) -> Fit[Refinement]:
    """Each round prices the candidates, adopts the best, and picks the next from the rows it sees."""
    inertias: list[float] = []
    # A small gain proves little until the candidates come from these rows and these clusters.
    informed = False
    while len(inertias) < max_iter:
        priced: SwapCosts = yield proposal
        check_finite(priced.inertia)
        inertias.append(priced.inertia)
        centres, gain, relocated = _move(proposal, priced)
        proposal = _next_proposal(proposal, centres, priced)
        if priced.inertia == 0 or (informed and not relocated and gain <= TOLERANCE * priced.inertia):
            return Refinement(proposal, tuple(inertias))
        informed = not relocated
    return Refinement(proposal, tuple(inertias), converged=False)


def _move(proposal: Swaps, priced: SwapCosts) -> tuple[np.ndarray, float, bool]:
    """The next medoids, the least that they gain, and whether any of them left its cluster.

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
    """The farthest rows, less any that are on a medoid."""
    return priced.far.rows[priced.far.keys < 0]
