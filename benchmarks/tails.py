"""Student-t components and noise: whether sweeps find the truth, and what an iteration costs."""

import numpy as np

import daskcluster as dc
from benchmarks.harness import against, header, per_iteration, row, timed
from tests.support.mixtures import generate, student_rows, with_background

SHAPES = ((2, 4), (4, 5), (8, 6))


def student_trial(seed):
    """Whether BIC finds K, and then each component's relative error in ν."""
    d, k = SHAPES[seed % 3]
    truth, degrees = (
        generate(d, k, 5 * seed + 2 + seed // 3 % 3),
        np.random.default_rng(seed).uniform(2.5, 10, k),
    )
    model = timed(dc.fit, student_rows(truth, degrees, 200_000, seed), range(k - 2, k + 3), method="student")[
        1
    ]
    if model.n_components != k:
        return False, []
    nearest = np.linalg.norm(truth.means[:, None] - model.means_, axis=2).argmin(axis=1)
    return True, list(np.abs(model.degrees_of_freedom_[nearest] / degrees - 1))


def noise_trial(seed):
    """Whether BIC finds K, and the error in the noise's weight."""
    (d, k), n = SHAPES[seed % 3], (2_000, 100_000)[seed % 2]
    rows = with_background(generate(d, k, 5 * seed + 3 + seed // 6 % 2).rows(n, seed), 0.1, seed)
    model = timed(dc.fit, rows, range(k - 2, k + 3), noise=True)[1]
    return model.n_components == k, abs(model.noise_weight_ - 0.1)


def _iterations():
    header("A Student-t iteration", "Rows × columns, K", "Gaussian, ms", "Student-t, ms", "Ratio", "Target")
    for n, d, k in ((2_000_000, 2, 8), (1_000_000, 8, 8), (500_000, 16, 16), (100_000, 64, 16)):
        truth = generate(d, k, 2)
        rows = student_rows(truth, np.full(k, 5.0), n, 0)
        light, heavy = (
            per_iteration(lambda steps: kind(k, tol=0, max_iter=steps, **truth.start()).fit(rows), 2, 22)  # noqa: B023
            for kind in (dc.GaussianMixture, dc.StudentMixture)
        )
        row(
            f"{n:,} × {d}, {k}", 1000 * light, 1000 * heavy, heavy / light, against(1.6, heavy <= 1.6 * light)
        )


def run(n_seeds=30):
    _iterations()
    header("Generated sweeps", "Measure", "Share", "Target")
    found, errors = zip(*map(student_trial, range(n_seeds)), strict=True)
    noise_found, noise_errors = zip(*map(noise_trial, range(n_seeds)), strict=True)
    for name, hits in {
        "Student-t: the true K": found,
        "Student-t: components with ν within 15%": np.concatenate(errors) < 0.15,
        "Noise: the true K": noise_found,
        "Noise: its weight within 0.02": np.array(noise_errors) < 0.02,
    }.items():
        row(name, f"{sum(hits)} of {len(hits)}", against("90%", np.mean(hits) >= 0.9))
