"""The rows that a mixture does not explain. They wait in cells of their own, and may become a population."""

import hashlib
import math
from dataclasses import replace

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import NONE, Mixture
from daskcluster.methods.mixture.cells import LEAST_ROWS, Cells, least_exact, partition
from daskcluster.methods.mixture.pool import remoteness

#: Fewer rows than this are outliers and no population.
LEAST_POPULATION = 8
_MOST_STRAYS = 12
# A group is tight if its variance is at most so many times the usual one, or a quarter of its squared
# distance from the nearest component.
_TIGHT = 6.0
# The blur scales a row's distance from its component by up to this power of two, either way.
_RADIAL_BLUR = 0.25
# In that component's deviations, it then moves the row by so much, and makes a cloud of it that is so wide.
_JITTER, _CLOUD = 0.7, 0.7


def gathered(strays: Cells, odd: Sample, mixture: Mixture, family: Family) -> Cells:
    """Return the strays with more `odd` rows. Those in a tight stray of enough rows join it as they are."""
    if len(odd) and (open_ := strays.rows >= LEAST_ROWS - 0.5).any():
        groups, shown = strays.mixture(family), np.zeros(mixture.components.means.shape[1], bool)
        open_ &= tight(groups, mixture)
        if len(places := np.flatnonzero(open_)):
            inside = remoteness(groups.take(places), odd.values, shown)[1] <= 1
            # A large group would drown the stray, whose shape may be that of its edge.
            few = 0 < inside.sum() < least_exact(mixture)
            if few and (grown := strays.take(places).after(family, odd.take(inside), None)):
                strays, odd = strays.take(np.flatnonzero(~open_)).joined(grown[0]), odd.take(~inside)
    return (
        strays.joined(_cells_of(odd, mixture, family)).reduced(family, _MOST_STRAYS) if len(odd) else strays
    )


def unexplained(strays: Cells, mixture: Mixture, family: Family, total: float) -> np.ndarray:
    """Return whether each stray has enough rows for a component, and far more than the mixture puts there."""
    if not (enough := strays.rows >= LEAST_POPULATION - 0.5).any():
        return enough
    drawn, cells = strays.draw(family, 0, 0)
    own = strays.mixture(family).log_density(drawn.values) + math.log(strays.statistics.counts.sum() / total)
    # Only numbers make a row odd, and a blurred row has its component's levels.
    odds = np.clip(own - mixture.log_density(drawn.values), -10, 10)
    return enough & (np.bincount(cells, odds) / np.bincount(cells) > 0.5)


def tight(groups: Mixture, mixture: Mixture) -> np.ndarray:
    """Return whether each of the `groups` is compact beside the mixture, as scattered wild rows are not."""
    components = mixture.components
    usual = _usual_variances(mixture)
    if not len(usual):
        return np.ones(len(groups), bool)
    widths = (groups.components.variances / usual).mean(axis=1)
    gaps = np.array(
        [((components.means - mean) ** 2 / usual).mean(axis=1).min() for mean in groups.components.means]
    )
    return widths <= np.maximum(_TIGHT, gaps / 4)


def _cells_of(odd: Sample, mixture: Mixture, family: Family) -> Cells:
    """Return cells of rows that the mixture does not explain. Those of few rows are blurred."""
    mixture = replace(mixture, noise=None)
    values, generator = mixture.complete(odd.values), secret_generator(odd.values)
    d = mixture.components.means.shape[1]
    labels = partition(values[:, :d], np.sqrt(_usual_variances(mixture)), _MOST_STRAYS)
    sizes, hosts = np.bincount(labels), mixture.classify(values)[0]
    small = sizes[labels] < least_exact(mixture)
    values[small] = blurred(values[small], mixture, hosts[small], generator)
    # Such a row becomes a cloud of its component's shape, so that even one has a covariance.
    copies = np.where(small, np.maximum(2 * (min(d, 256) + 4) // sizes[labels], 2), 1)
    rows = np.repeat(np.arange(len(values)), copies)
    values, cloud = values[rows], small[rows]
    values[cloud, :d] += _CLOUD * _offsets(mixture, hosts[rows][cloud], generator)
    statistics = family.group(values, (odd.weights / copies)[rows], labels[rows], len(sizes))
    return Cells(statistics, sizes.astype(float), np.zeros(len(sizes)))


def blurred(
    values: np.ndarray, mixture: Mixture, hosts: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Return the rows moved at random by the spread of their `hosts`, and by a part of their distance.

    Their levels are drawn anew from those components. Gaps stay gaps.
    """
    means, moved = mixture.components.means[hosts], values.copy()
    d, factors = means.shape[1], 2 ** generator.uniform(-_RADIAL_BLUR, _RADIAL_BLUR, (len(values), 1))
    for k in np.unique(hosts) if values.shape[1] > d else ():
        moved[hosts == k] = mixture.components.draw(k, int((hosts == k).sum()), generator)
    moved[:, :d] = means + (values[:, :d] - means) * factors + _JITTER * _offsets(mixture, hosts, generator)
    return np.where(np.isnan(values), np.nan, moved)


def secret_generator(values: np.ndarray) -> np.random.Generator:
    """Return random numbers that these rows always give, and that nobody without the rows can repeat."""
    digest = hashlib.sha256(np.nan_to_num(values).tobytes("C")).digest()
    return np.random.default_rng(np.frombuffer(digest, np.uint32))


def _offsets(mixture: Mixture, hosts: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Draw a Gaussian offset from each of the components `hosts`."""
    d = mixture.components.means.shape[1]
    offsets = np.zeros((len(hosts), d))
    if d and len(hosts):
        numbers = replace(mixture.components.marginal(np.arange(d)), degrees=NONE)  # type: ignore[type-var]
        for k in np.unique(hosts):
            offsets[hosts == k] = numbers.draw(k, int((hosts == k).sum()), generator) - numbers.means[k]
    return offsets


def _usual_variances(mixture: Mixture) -> np.ndarray:
    return np.average(mixture.components.variances, 0, mixture.weights)
