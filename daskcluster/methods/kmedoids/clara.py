"""K-medoids on all rows, as in CLARA: search samples, compare their medoids in a pass, refine the best."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.medoids import Medoids, Swaps, check_finite
from daskcluster.kernels.distances import Metric
from daskcluster.methods.kmedoids.pam import eligible, first_best, largest_matrix, search
from daskcluster.methods.kmedoids.refinement import Assign, ChosenMedoids, Refinement, refine
from daskcluster.methods.loop import Summarize, run_on, run_together
from daskcluster.methods.partitions import AUDIT_ROWS, Outcome, score_by_metric
from daskcluster.methods.samples import SAMPLE_BYTES
from daskcluster.methods.sweep import Candidate

N_SAMPLES = 4
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER = 2000, 10
# The samples come from one pool, on which their medoids are refined before they cost a pass.
_POOL_ROWS, _POOL_ROUNDS = 65_536, 20
# Fewer rows fit in any memory that can run Python.
_ALWAYS_FITS = 2000


@dataclass(frozen=True)
class MedoidSettings:
    """The settings that the fits for all values of K share."""

    metric: Metric
    sample_size: int
    max_iter: int
    seed: int


def plan_sample(rows: Rows, ks: Sequence[int], wanted: int | None) -> int:
    """Return each sample's size. `wanted` is refused if it is too small for K or too large for memory."""
    if wanted is not None and wanted < ks[-1]:
        raise DaskclusterError(
            f"A sample of {wanted} rows cannot hold K={ks[-1]} medoids. Raise sample_size to at least K."
        )
    size = wanted or max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * ks[-1])
    n = min(size, rows.n_rows)
    if n <= _ALWAYS_FITS:
        return size
    # One sample of all rows needs fewer matrices than several smaller ones.
    memory = Scheduler().task_memory
    most = largest_matrix(memory(len(ks) * N_SAMPLES))
    if n <= (largest_matrix(memory(len(ks))) if n == rows.n_rows else most):
        return size
    if wanted is None and most >= ks[-1]:
        return most
    raise DaskclusterError(
        f"A sample of {n:,} rows needs {8 * n**2 / 1e9:,.2f} GB of memory for its distances, and each search "
        f"can have {8 * most**2 / 1e9:,.2f} GB. Set sample_size={most} or less; the medoids are still "
        "refined on all rows."
    )


def fit_kmedoids(rows: Rows, ks: Sequence[int], settings: MedoidSettings) -> list[Candidate]:
    """Return a candidate for each K, whose outcome's model is `ChosenMedoids`. They share every pass."""
    pool_generator, audit_generator = np.random.default_rng(settings.seed).spawn(2)
    usual = min(_POOL_ROWS, SAMPLE_BYTES // (8 * len(rows.columns)))
    pool_size = max(usual, N_SAMPLES * settings.sample_size)
    pool = rows.sample(pool_size, pool_generator).collapse()
    starts = _search_samples(rows, pool, ks, settings)
    # FasterPAM has then seen every row, and tried every swap that a round could.
    searched_all = rows.n_rows <= pool_size and len(pool) <= settings.sample_size
    if searched_all:
        refinements = [Refinement(start) for start in starts]
    else:
        refinements = run_together(rows, [refine(start, settings.max_iter) for start in starts])
    assignments = rows.aggregate([Assign(item.proposal.medoids) for item in refinements])
    audit = rows.sample(AUDIT_ROWS, audit_generator)
    outcomes = []
    for refinement, assigned in zip(refinements, assignments, strict=True):
        medoids, inertia = refinement.proposal.medoids, assigned.cost.inertia
        check_finite(inertia)
        history = [{"iteration": i, "inertia": x} for i, x in enumerate([*refinement.inertias, inertia])]
        labels = medoids.classify(audit.values)[0]
        outcomes.append(
            Outcome(
                ChosenMedoids(medoids.centres, assigned.row_numbers, assigned.tally),
                medoids.centres[:, : len(settings.metric.scale)],
                assigned.tally.observed,
                inertia,
                labels,
                refinement.converged,
                history,
                assigned.tally.sizes,
            )
        )
    return score_by_metric(outcomes, audit, settings.metric)


def _search_samples(rows: Rows, pool: Sample, ks: Sequence[int], settings: MedoidSettings) -> list[Swaps]:
    """Return, for each K, the medoids of the sample that does best on all rows."""
    n_samples = N_SAMPLES if len(pool) > settings.sample_size else 1
    rows.report("searching samples", 0, len(ks))
    shared = rows.share(pool)
    found = rows.map(_search_sample, [(shared, k, index, settings) for k in ks for index in range(n_samples)])
    rows.report("searching samples", len(ks), len(ks))
    if n_samples == 1:
        return found
    costs = [cost.inertia for cost in rows.aggregate([Summarize(item.medoids) for item in found])]
    winners = first_best(np.reshape(costs, (len(ks), n_samples)))
    return [found[place * n_samples + winner] for place, winner in enumerate(winners)]


def _search_sample(pool: Sample, k: int, index: int, settings: MedoidSettings) -> Swaps:
    generator = np.random.default_rng([settings.seed, k, index])
    sample = pool.thin(settings.sample_size, generator)
    allowed = eligible(sample, settings.metric, k)
    ordered = sample.take(np.argsort(~allowed, kind="stable"))
    matrix = settings.metric.pairwise(ordered.values[: allowed.sum()], ordered.values)
    check_finite(matrix)
    # Draws favour costly rows, so they pass over those with gaps, which are close to many.
    share, build = 1.0 if sample is pool else 1 / N_SAMPLES, bool(np.isnan(sample.values).any())
    chosen = search(matrix, ordered.weights, k, generator, share, build)
    start = Swaps.none(Medoids(ordered.values[chosen], settings.metric))
    return start if sample is pool else run_on(pool, refine(start, _POOL_ROUNDS)).proposal
