"""Generated tables whose clusters are not Gaussian."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist


def _skewed(generator, n, d):
    if generator.random() < 0.5:
        return generator.lognormal(0, generator.uniform(0.4, 0.7), (n, d))
    return generator.gamma(generator.uniform(1, 3), size=(n, d))


def _heavy(generator, n, d):
    degrees = generator.uniform(3, 6)
    return generator.standard_normal((n, d)) * np.sqrt(degrees / generator.chisquare(degrees, (n, 1)))


def _flat(generator, n, d):
    return generator.uniform(-1, 1, (n, d))


def _curved(generator, n, d):
    """A parabola or a half circle."""
    bend, rows = generator.uniform(0.3, 0.8), generator.standard_normal((n, d))
    if bend < 0.6:
        rows[:, 1] = 0.4 * rows[:, 1] + bend * rows[:, 0] ** 2
    else:
        angles = generator.uniform(0, np.pi, n)
        rows[:, :2] += 8 * np.column_stack([np.cos(angles), np.sin(angles)])
    return rows


SHAPES = {"skewed": _skewed, "heavy-tailed": _heavy, "flat-topped": _flat, "curved": _curved}
#: Rows with no clusters.
CLOUDS = {
    "Gaussian": lambda generator, n, d: generator.standard_normal((n, d)) @ generator.normal(size=(d, d)),
    "log-normal": lambda generator, n, d: generator.lognormal(0, generator.uniform(0.5, 1.5, d), (n, d)),
    "uniform": _flat,
    "Student-t": _heavy,
}


def separate_clusters(n, seed):
    """A frame of 3 to 6 clusters in 3 to 8 numbers and a category, with 3% gaps, and its labels.

    The seed also picks the shape: each of `SHAPES` in turn, and then a mix of them. Neighbouring centres are
    12 standard deviations apart.
    """
    generator = np.random.default_rng([seed, 8])
    k, d, makers = generator.integers(3, 7), generator.integers(3, 9), list(SHAPES.values())
    centres = generator.standard_normal((k, d))
    centres *= 12 / (np.linalg.norm(centres[:, None] - centres, axis=2) + 1e9 * np.eye(k)).min()
    weights, edges = generator.uniform(1, 4, k), generator.dirichlet(np.full(4, 2.0), k).cumsum(axis=1)
    streams = generator.spawn(k)
    labels, rows = generator.choice(k, n, p=weights / weights.sum()), np.empty((n, d))
    for label, stream in enumerate(streams):
        turn = np.linalg.qr(stream.standard_normal((d, d)))[0] * stream.uniform(0.6, 1.2, (d, 1))
        own = makers[seed % 5 if seed % 5 < 4 else label % 4](stream, (labels == label).sum(), d)
        rows[labels == label] = centres[label] + (own - own.mean(axis=0)) / own.std(axis=0) @ turn
    frame = pd.DataFrame(rows).add_prefix("x")
    codes = (generator.random((n, 1)) > edges[labels, :-1]).sum(axis=1)
    frame["kind"] = pd.Categorical.from_codes(codes, list("abcd"))
    return frame.mask(generator.random(frame.shape) < 0.03), labels


def one_cloud(n, seed):
    """Rows of each of `CLOUDS` in turn, in 1 to 10 columns, and their labels."""
    generator = np.random.default_rng([seed, 9])
    d = (2, 4, 1, 10, 3, 6)[seed // 4 % 6]
    return list(CLOUDS.values())[seed % 4](generator, n, d), np.zeros(n, int)


def near_gaussians(n, seed):
    """2 to 4 round Gaussians in a line, four deviations apart, with weights of up to 3:1."""
    generator = np.random.default_rng([seed, 10])
    d, weights = (2, 4, 1, 8)[seed % 4], generator.uniform(1, 3, 2 + seed % 3)
    labels, direction = generator.choice(len(weights), n, p=weights / weights.sum()), generator.normal(size=d)
    return generator.standard_normal((n, d)) + np.outer(
        4 * labels, direction / np.hypot.reduce(direction)
    ), labels


def rare_cluster(n, seed, share=0.005):
    """Two Gaussian clusters, and a far one of a small share of the rows."""
    generator = np.random.default_rng([seed, 11])
    d, labels = (
        2 + seed % 5,
        generator.permutation(np.searchsorted([0.6, 1 - share], np.arange(n) / n, "right")),
    )
    centres = (
        np.array([[0, 0], [8, 0], [4, 12 + 6 * (seed % 4)]])
        @ np.linalg.qr(generator.normal(size=(d, 2)))[0].T
    )
    return centres[labels] + generator.standard_normal((n, d)), labels


def with_spikes(n, seed):
    """1 to 3 Gaussian clusters, beside columns that are often zero and one that saturates."""
    generator = np.random.default_rng([seed, 12])
    labels = generator.integers(1 + seed % 3, size=n)
    rows = generator.standard_normal((n, 3)) + 6 * np.eye(3)[labels]
    amounts = [generator.lognormal(3, 1, n), generator.normal(50, 5, n), generator.exponential(4, n)]
    spiked = [amount * (generator.random(n) > generator.uniform(0.15, 0.7)) for amount in amounts]
    if seed % 5 > 2:
        rows[:, 0] = np.minimum(rows[:, 0], np.quantile(rows[:, 0], 0.8))
    return np.column_stack([rows, *([spiked[0]], [spiked[1]], spiked, [], [spiked[2]])[seed % 5]]), labels


def round_clusters(n, k, d, apart, seed, on_axes=False):
    """`k` unit Gaussians in `d` columns, the nearest two of which are `apart`, and their labels."""
    generator = np.random.default_rng([seed, 14])
    centres = generator.standard_normal((k, d))
    if k <= d:
        centres = np.eye(k, d) if on_axes else np.linalg.qr(centres.T)[0].T
    labels = generator.integers(k, size=n)
    return (centres * apart / pdist(centres).min())[labels] + generator.standard_normal((n, d)), labels


def side_by_side(n, seed):
    """2 to 4 long, thin Gaussians that lie side by side and across the axes, and their labels."""
    generator = np.random.default_rng([seed, 17])
    k, d = 2 + seed % 3, (5, 8, 10)[seed // 3 % 3]
    labels, rows = generator.integers(k, size=n), generator.standard_normal((n, d))
    rows[:, :3] = rows[:, :3] * [30, 1, 1] + 6 * np.column_stack([0 * labels, labels % 2, labels // 2])
    return rows @ np.linalg.qr(np.c_[np.ones(d), generator.standard_normal((d, d - 1))])[0].T, labels


def counts_with_zeros(n, d, seed):
    """Three groups of Poisson counts, of which a fifth are lost as zeros, and their labels."""
    generator = np.random.default_rng([seed, 15])
    rates = np.transpose([np.roll([3, 15, 40], shift) for shift in generator.permutation(d)])
    labels = generator.integers(3, size=n)
    return generator.poisson(rates[labels]) * (generator.random((n, d)) > 0.2), labels


def latent_classes(n, k, d, seed):
    """Answers to `d` questions of four levels, which `k` classes each have a habit in, and the classes."""
    generator = np.random.default_rng([seed, 16])
    usual, labels = (
        np.transpose([generator.permutation(4)[:k] for _ in range(d)]),
        generator.integers(k, size=n),
    )
    codes = np.where(generator.random((n, d)) < 0.8, usual[labels], generator.integers(4, size=(n, d)))
    return pd.DataFrame(np.array(list("abcd"))[codes]).add_prefix("q"), labels


def winding(n, seed):
    """Two moons, two rings, one ring or three long waves."""
    generator = np.random.default_rng([seed, 13])
    labels, along = generator.integers((2, 2, 1, 3)[seed % 4], size=n), generator.uniform(0, np.pi, n)
    moons = [labels + (1 - 2 * labels) * np.cos(along), labels / 2 + (1 - 2 * labels) * np.sin(along)]
    rings = (1 + labels) * np.array([np.cos(2 * along), np.sin(2 * along)])
    waves = [2 * along, np.sin(2 * along) + 2.5 * labels]
    rows = np.transpose((moons, rings, rings, waves)[seed % 4])
    return rows + generator.normal(0, generator.uniform(0.05, 0.09), (n, 2)), labels
