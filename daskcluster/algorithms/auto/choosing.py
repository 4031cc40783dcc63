"""Choosing a mixture on one sample: its family, prior and tails, and the number of its components."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskcluster.algorithms.auto.contacts import FEW_ROWS, WIDE, contacts, strays
from daskcluster.algorithms.auto.joining import join
from daskcluster.algorithms.mixture.problem import Problem
from daskcluster.algorithms.mixture.rounds import Slot
from daskcluster.algorithms.mixture.search import Search
from daskcluster.algorithms.mixture.starts import group
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.models.family import Family
from daskcluster.models.hierarchy import Clustered
from daskcluster.models.mixture import Mixture

# The most components are those that have this many parameters, within these bounds.
_MOST_PARAMETERS, _MOST_COMPONENTS = 2000, (32, 128)
# Under this many rows for each numeric column, "diag" is tried too.
_DIAG_ROWS = 10
_WIDE_PRICE = 1.5
MAX_ITER = 100
_MOST_OUTLYING = 4
# For more clusters than this, the mixture does not grow from one component.
_MANY = 12
# The nats a row by which a fresh mixture must beat the previous model's.
_STALE = 0.05


class Shape(NamedTuple):
    """What is chosen of the components, but for their number."""

    covariance_type: str
    prior: bool
    student: bool


class Choice(NamedTuple):
    """A mixture of some shape."""

    shape: Shape
    mixture: Mixture


@dataclass(frozen=True)
class Settings:
    """What the user stated. The rest is chosen."""

    family: Callable[[Shape], Family]
    covariance_types: Sequence[str]  #: empty to choose
    prior: bool | None
    student: bool
    noise: bool
    ks: Sequence[int]  #: the numbers of clusters that are allowed; empty for any
    seed: int
    smoothed: bool  #: whether the table is known to have more detail than a sample shows


@dataclass(frozen=True)
class Chooser:
    """Its methods take samples whose weights count rows."""

    rows: Rows
    settings: Settings
    calibrate: Callable[[Family], Family]
    steps: np.ndarray  #: (d,) the resolution of each numeric column
    generator: np.random.Generator
    smoothed: bool

    def family(self, shape: Shape) -> Family:
        """For these rows."""
        return self.calibrate(self.settings.family(shape))

    def choose(self, sample: Sample) -> Choice:
        """The best by BIC, of those that have a component beside the outliers' for each wanted cluster."""
        shapes = {shape.covariance_type: shape for shape in self._shapes(sample.total_weight)}
        least = min(self.settings.ks, default=1)
        most = max(
            least, min(max(most_components(self.family(next(iter(shapes.values())))), least + 8), len(sample))
        )
        search = self._search(sample, list(shapes.values()), range(least if least > _MANY else 1, most + 1))
        search.grow(least)
        if not any(k >= least for _, k in search.best):
            raise np.linalg.LinAlgError("every start had a singular covariance")
        handicap = (
            0.0 if self.settings.covariance_types else self._handicap(next(iter(shapes.values())), sample)
        )

        def rank(slot: Slot) -> tuple[bool, bool, float]:
            fit = search.best[slot].estimate
            enough = slot[1] - strays(fit.mixture, fit.statistics.counts).sum() >= least
            return (
                slot[1] >= least,
                enough,
                search.penalized(slot) - handicap * (slot[0] != next(iter(shapes))),
            )

        best = max(search.best, key=rank)
        return Choice(shapes[best[0]], search.mixtures[best])

    def clustered(self, mixture: Mixture, sample: Sample) -> Clustered:
        """With the components joined as far as the sample shows."""
        hierarchy = join(contacts(mixture, sample, self.steps, self.generator), self.smoothed)
        return Clustered(replace(mixture, noise=None), hierarchy.cut(hierarchy.n_clusters))

    def stands(self, earlier: Choice, fresh: Choice, sample: Sample) -> bool:
        """Whether an earlier fit's mixture, once refitted, is about as good as a fresh one."""
        margin = _STALE * sample.total_weight + self._handicap(earlier.shape, sample)
        good = self._refit(earlier, sample)[0] > self._refit(fresh, sample)[0] - margin
        return good and len(earlier.mixture) >= min(self.settings.ks, default=1)

    def with_outliers(self, choice: Choice, sample: Sample) -> Choice:
        """Give components to the rows that the search did not see, before they stretch a cluster's."""
        shape, mixture = choice
        for _ in range(_MOST_OUTLYING):
            slot, larger = (shape.covariance_type, len(mixture)), (shape.covariance_type, len(mixture) + 1)
            search = self._search(sample, [shape], range(slot[1], slot[1] + 2))
            search.adopt({slot: mixture})
            search.add_components({slot: mixture})
            if max(search.best, key=search.penalized, default=slot) != larger:
                break
            mixture = search.mixtures[larger]
        return Choice(shape, mixture)

    def with_tails(self, choice: Choice, sample: Sample) -> Choice:
        """One Student-t component for each cluster, if those do better than the Gaussians."""
        clustered = self.clustered(choice.mixture, sample)
        if min(self.settings.ks, default=1) <= (k := clustered.groups.max() + 1) < len(choice.mixture):
            family = self.family(heavy := choice.shape._replace(student=True))
            with contextlib.suppress(np.linalg.LinAlgError):
                start = family.m_step(group(sample, family, clustered.labels(sample.values), k))
                score, mixture = self._refit(Choice(heavy, start), sample)
                if score > self._refit(choice, sample)[0]:
                    return Choice(heavy, mixture)
        return choice

    def _handicap(self, shape: Shape, sample: Sample) -> float:
        """Half a component's price, by which a constrained family must win, as it may tile a cluster."""
        return self.family(shape).n_parameters(1) * _price(sample, len(self.steps)) / 2

    def _shapes(self, n: float) -> list[Shape]:
        """The freest first."""
        settings, d, rows = self.settings, len(self.steps), self.rows
        names = ["full"] + ["tied"] * (d > 1) + ["diag"] * (d > 1 and n < _DIAG_ROWS * d)
        if d > WIDE:
            # On few rows, one component's factors would take up the differences between clusters.
            names = ["diag" if n < _DIAG_ROWS / 2 * min(d, 4 * WIDE) else "lowrank"]
        few = rows.total_weight < FEW_ROWS * min(d, WIDE)
        prior = bool(few) if settings.prior is None else settings.prior
        return [Shape(name, prior, settings.student) for name in settings.covariance_types or names]

    def _search(self, sample: Sample, shapes: Sequence[Shape], ks: range) -> Search:
        families = {shape.covariance_type: self.family(shape) for shape in shapes}
        slots = [(name, k) for name in families for k in ks]
        search = Search(
            self.rows, (sample, sample), families, slots, MAX_ITER, self.settings.seed, serial=True
        )
        search.price = _price(sample, len(self.steps))
        return search

    def _refit(self, choice: Choice, sample: Sample) -> tuple[float, Mixture]:
        """The objective less BIC's penalty, once EM has run on the sample, and the mixture then."""
        problem = Problem(sample, self.family(choice.shape), MAX_ITER)
        estimate = problem.improve(problem.evaluate(choice.mixture))
        penalty = problem.family.n_parameters(len(choice.mixture)) * _price(sample, len(self.steps))
        return problem.objective(estimate) - penalty, estimate.mixture


def most_components(family: Family) -> int:
    """Where the search stops, unless more clusters are asked for."""
    return int(np.clip(_MOST_PARAMETERS // max(family.n_parameters(1), 1), *_MOST_COMPONENTS))


def _price(sample: Sample, d: int) -> float:
    """Of a parameter. On wide rows BIC's would let one component do for all."""
    bic = math.log(max(sample.total_weight, 2)) / 2
    return min(bic, _WIDE_PRICE) if d > WIDE else bic
