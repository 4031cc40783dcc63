"""How often `dc.fit(table)` finds the true count of generated clusters, as the rows grow."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from benchmarks.harness import against, header, row, timed
from tests.support import clouds

SIZES = (2000, 100_000, 2_000_000)
#: Each kind's generator, number of cases, least adjusted Rand index, and the share of cases that must pass.
KINDS = {
    "Separate, not Gaussian": (clouds.separate_clusters, 20, 0.95, 0.9),
    "One cloud": (clouds.one_cloud, 24, 0.95, 0.95),
    "Gaussians four deviations apart": (clouds.near_gaussians, 12, 0.85, 0.9),
    "A far cluster of 0.5%": (clouds.rare_cluster, 10, 0.95, 0.9),
    "With spikes": (clouds.with_spikes, 15, 0.95, 0.9),
    "Long, and side by side": (clouds.side_by_side, 6, 0.95, None),
    "Moons, rings and waves": (clouds.winding, 8, 0.95, None),
}


def is_found(generate, n, seed, least):
    """Whether the count is right, and the index high enough."""
    table, labels = generate(n, seed)
    model = timed(dc.fit, table)[1]
    index = adjusted_rand_score(labels[:100_000], model.predict(table[:100_000]))
    return model.n_clusters_ == len(np.unique(labels)) and index >= least


def run():
    header("Generated clusters", "Kind", *(f"{n:,} rows" for n in SIZES), "Target")
    for name, (generate, cases, least, target) in KINDS.items():
        found = [sum(is_found(generate, n, seed, least) for seed in range(cases)) for n in SIZES]
        verdict = against(f"{target:.0%}", min(found) >= target * cases) if target else ""
        row(name, *(f"{count} of {cases}" for count in found), verdict)
