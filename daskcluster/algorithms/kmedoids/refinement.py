"""Improving medoids on more rows than a matrix could hold. No round raises the inertia."""

from dataclasses import dataclass

import numpy as np

from daskcluster.algorithms.kmedoids.pam import first_best
from daskcluster.algorithms.loop import Fit
from daskcluster.numerics.challenges import N_REMOTE, Challenge, Verdict
from daskcluster.numerics.medoids import Medoids, check_finite
from daskcluster.numerics.moments import share
from daskcluster.numerics.pam_kernel import TIE

#: A round that gains less than this share of the inertia is the last.
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Refinement:
    """Where some rounds ended."""

    challenge: Challenge  #: the last medoids, and the challengers that another round would try
    inertias: tuple[float, ...] = ()  #: at the start of each round
    converged: bool = True


def refine(challenge: Challenge, max_iter: int) -> Fit[Refinement]:
    """Each round prices the challengers, adopts the best, and picks the next from the rows it sees."""
    inertias: list[float] = []
    # A small gain proves little until the challengers come from these rows and these clusters.
    informed = False
    while len(inertias) < max_iter:
        verdict: Verdict = yield challenge
        check_finite(verdict.inertia)
        inertias.append(verdict.inertia)
        centres, gain, relocated = _move(challenge, verdict)
        challenge = _next_challenge(challenge.medoids, centres, verdict)
        if verdict.inertia == 0 or (informed and not relocated and gain <= TOLERANCE * verdict.inertia):
            return Refinement(challenge, tuple(inertias))
        informed = not relocated
    return Refinement(challenge, tuple(inertias), converged=False)


def _move(challenge: Challenge, verdict: Verdict) -> tuple[np.ndarray, float, bool]:
    """The next medoids, the least that they gain, and whether any of them left its cluster.

    Each rival is priced on its own cluster's rows, so all clusters can adopt theirs at once. A remote row
    is priced with the other medoids in place, so it moves alone.
    """
    centres, clusters = challenge.medoids.centres, np.arange(len(verdict.costs))
    winners = first_best(verdict.costs)
    moved = np.concatenate([centres[:, None], challenge.rivals], axis=1)[clusters, winners]
    gain = float((verdict.costs[:, 0] - verdict.costs[clusters, winners]).sum())
    empty, far = np.flatnonzero(verdict.counts == 0), _far_rows(verdict)
    if n_filled := min(len(empty), len(far)):
        moved[empty[:n_filled]] = far[:n_filled]
        return moved, gain, True
    if verdict.swaps.size:
        row, cluster = divmod(int(first_best(verdict.swaps.ravel())), len(centres))
        if (swap_gain := -verdict.swaps[row, cluster]) > gain + TIE * verdict.inertia:
            moved = centres.copy()
            moved[cluster] = challenge.remote[row]
            return moved, float(swap_gain), True
    return moved, gain, False


def _next_challenge(old: Medoids, centres: np.ndarray, verdict: Verdict) -> Challenge:
    rivals = np.concatenate([verdict.near.padded(centres), verdict.central.padded(centres)], axis=1)
    # Cutting the step to 20 bits keeps the order of summation out of the choice of rivals.
    mantissa, exponent = np.frexp(share(verdict.shifts, verdict.counts[:, None]))
    means = old.centres + np.ldexp(np.round(mantissa * 2.0**20), exponent - 20)
    return Challenge(Medoids(centres, old.metric), rivals, _far_rows(verdict)[:N_REMOTE], means)


def _far_rows(verdict: Verdict) -> np.ndarray:
    """The farthest rows, less any that are on a medoid."""
    return verdict.far.rows[verdict.far.keys < 0]
