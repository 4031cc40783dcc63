"""The mixture that carries a sample's clusters to all rows, so that a model needs no graph and no rows."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Family
from daskcluster.estimation.hierarchy import Clustered
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.features.chunk import Chunk
from daskcluster.methods.auto.ensemble import renumbered
from daskcluster.methods.auto.selection import Nesting
from daskcluster.methods.auto.views import Mapper
from daskcluster.methods.mixture.starts import group
from daskcluster.methods.mixture.trimming import Trimmed

# EM within the clusters takes at most so many steps, and stops when one gains less than this a row.
_EM_STEPS, _TOLERANCE = 20, 2e-3
# Beyond this many columns EM is cut short. Hardly a row changes its component there, and what a step gains
# is little beside the penalty of a component.
_MANY_COLUMNS = 40
# Once more components lose this many nats a row, and so many in all, still more will not earn that back.
_HOPELESS, _LEAST_HOPELESS = 1.0, 1000
# A cluster needs so many distinct rows, or else so many copies and this share of all rows.
_LEAST_DISTINCT, _LEAST_COPIES, _SUBSTANTIAL = 5, 25, 0.05


class Shape(NamedTuple):
    """The kind of a mixture's components."""

    covariance_type: str
    prior: bool
    student: bool


@dataclass(frozen=True)
class Carrier:
    """A mixture whose components each lie within one cluster at every resolution."""

    shape: Shape
    mixture: Mixture
    nesting: Nesting  #: of the components
    score: float  #: the log-likelihood of the rows with their clusters, less BIC's penalty

    @property
    def n_clusters(self) -> int:
        """The number of clusters at the default resolution."""
        return self.nesting.counts[self.nesting.chosen]

    def surviving(self, sample: Sample, labels: np.ndarray) -> np.ndarray:
        """Return the `labels` that it was fitted to, without the clusters that are artefacts of the sample.

        One kind would lose most of its rows, as it comes from something that the model cannot see, such as
        how gaps were filled. The other is small, and only the copies of a few heavy rows.
        """
        clusters = self.nesting.levels[self.nesting.chosen]
        posteriors = Clustered(replace(self.mixture, noise=None), clusters).posteriors(sample.values)
        kept = 2 * np.bincount(labels, posteriors.argmax(axis=1) == labels) > np.bincount(labels)
        firsts = np.unique(sample.row_numbers, return_index=True)[1]
        distinct = np.bincount(labels[firsts], minlength=len(kept))
        kept &= (distinct >= _LEAST_DISTINCT) | (
            np.bincount(labels) >= max(_LEAST_COPIES, _SUBSTANTIAL * len(labels))
        )
        return renumbered(np.where(kept[labels], labels, np.where(kept, posteriors, -1).argmax(axis=1)))


def carry(
    sample: Sample, pieces: np.ndarray, nesting: Nesting, families: dict[Shape, Family], mapper: Mapper
) -> Carrier:
    """Return the best mixture by BIC, for rows that lie in these `pieces` of the `nesting`.

    A resolution with more clusters than that mixture has components is not worth offering, and is dropped.
    """
    calls = [(sample, pieces, nesting, shape, family) for shape, family in families.items()]
    found = mapper(_best_count, calls)
    best = int(np.argmax([score for score, _ in found]))
    return _fit_count(*calls[best], int(found[best][1]))


def _best_count(
    sample: Sample, pieces: np.ndarray, nesting: Nesting, shape: Shape, family: Family
) -> np.ndarray:
    """Return the best score and its number of components, which grows until two in a row bring nothing."""
    count, n_steps = nesting.counts[nesting.chosen], math.ceil(_EM_STEPS / _haste(sample))
    found: list[tuple[float, int]] = []
    while len(found) < 3 or max(found[-2:])[0] > max(found[:-2])[0]:
        score = -math.inf
        with contextlib.suppress(np.linalg.LinAlgError):
            score = _fit_count(sample, pieces, nesting, shape, family, count, n_steps).score
        found.append((score, count))
        lost = max(found)[0] - score if math.isfinite(score) else 0.0
        if count == len(nesting.sizes) or lost > max(_HOPELESS * sample.total_weight, _LEAST_HOPELESS):
            break
        count = min(math.ceil(1.5 * count), len(nesting.sizes), *(k for k in nesting.counts if k > count))
    return np.array(max(found, key=lambda pair: pair[0]))


def _fit_count(
    sample: Sample,
    pieces: np.ndarray,
    nesting: Nesting,
    shape: Shape,
    family: Family,
    count: int,
    n_steps: int = _EM_STEPS,
) -> Carrier:
    groups = nesting.hierarchy.cut(count)
    return fit_within(sample, groups[pieces], nesting.pooled(groups), shape, family, n_steps)


def fit_within(
    sample: Sample,
    components: np.ndarray,
    nesting: Nesting,
    shape: Shape,
    family: Family,
    n_steps: int = _EM_STEPS,
) -> Carrier:
    """Run EM from each row's component, and let no row leave its cluster of the finest resolution.

    Free EM would drift to the mixture's own optimum, which is what the views are there to overrule.
    """
    expect, total = _confined_e_step(sample, components, nesting.levels[-1]), sample.total_weight
    mixture = family.m_step(group(sample, family, components, len(nesting.sizes)))
    statistics, likelihood = expect(mixture)
    for _ in range(n_steps):
        mixture, before = family.m_step(statistics, mixture), likelihood
        statistics, likelihood = expect(mixture)
        if likelihood - before < _TOLERANCE * _haste(sample) * total:
            break
    if nesting.counts[nesting.chosen] < nesting.counts[-1]:
        likelihood = _confined_e_step(sample, components, nesting.levels[nesting.chosen])(mixture)[1]
    # The views have vouched for the finer resolutions, so those need only beat the half nat that any
    # parameter gains by chance.
    vouched = family.n_parameters(nesting.counts[-1]) - family.n_parameters(nesting.counts[nesting.chosen])
    penalty = (vouched + (family.n_parameters(len(mixture)) - vouched) * math.log(max(total, 2))) / 2
    score = likelihood - family.spurious_likelihood(mixture, statistics.counts, across_k=True) - penalty
    return Carrier(shape, mixture, nesting, score)


def _haste(sample: Sample) -> float:
    """Return the factor by which the width of the rows raises EM's tolerance, and cuts a trial's steps."""
    return max(1, sample.values.shape[1] / _MANY_COLUMNS) ** 2


def _confined_e_step(
    sample: Sample, components: np.ndarray, clusters: np.ndarray
) -> Callable[[Mixture], tuple[Statistics, float]]:
    """Return the E-step in which a row meets only the components of its own component's cluster."""
    members = [np.flatnonzero(clusters == cluster) for cluster in np.unique(clusters)]
    parts = [sample.take(np.isin(components, own)) for own in members]
    order = np.argsort(np.concatenate(members))

    def expect(mixture: Mixture) -> tuple[Statistics, float]:
        steps = [
            mixture.take(own).summarize(part.values, part.weights)
            for own, part in zip(members, parts, strict=True)
        ]
        statistics = Statistics.join([step.statistics for step in steps]).take(order, noise=True)
        return statistics, sum(step.log_likelihood for step in steps)

    return expect


def outlier_floor(densities: np.ndarray) -> float:
    """Return the log-density under which a row is an outlier, given those of a sample.

    It lies as far below the lowest hundredth of the rows as the median lies above them, and as far again.
    """
    low, middle = np.quantile(densities, [0.01, 0.5])
    return float(low - 2 * (middle - low) - 1)


def lowest_floor(mixture: Mixture, values: np.ndarray) -> float:
    """Return the outlier floor of the thinnest component, so that no rare or diffuse cluster is under it."""
    components, densities = mixture.classify(values)
    places = renumbered(components + 1)
    middles = np.array([np.median(densities[places == place]) for place in range(places.max() + 1)])
    return outlier_floor(densities - middles[places]) + middles.min()


@dataclass(frozen=True)
class Trim:
    """The aggregation that gives `Trimmed`. It keeps outliers from stretching a component."""

    mixture: Mixture
    floor: float

    def __call__(self, chunk: Chunk) -> Trimmed:
        densities = np.empty(len(chunk.values))
        whole = self.mixture.summarize(chunk.values, chunk.weights, densities)
        return Trimmed.of(self.mixture, chunk, whole, densities >= self.floor)
