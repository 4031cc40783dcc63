"""What an updated mixture remembers of its rows, and the table in which a model stores that."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from daskcluster.estimation.family import Family
from daskcluster.estimation.statistics import Statistics
from daskcluster.kernels.moments import Moments
from daskcluster.methods.mixture.cells import Cells
from daskcluster.model.redundancy import Redundancy

#: The name of the model's table.
MEMORY = "memory"
# The past keeps at least this share of a batch's weight, and a cell this share of the past's.
_FAINTEST = 1e-12


@dataclass(frozen=True)
class Memory:
    """The statistics of all rows so far, in the columns that follow from no others."""

    statistics: Statistics  #: of the K components, whose parameters are one M-step away
    support: np.ndarray  #: (K, 1 + d) each component's rows and its values in each column, unweighted
    cells: Cells  #: of the rows that the mixture explains; a mark is a cell's share of the latest rows
    strays: Cells  #: of the other rows; a mark is the number of its rows that a search has seen
    steps: np.ndarray  #: (d,) the resolution of each numeric column
    n_measured: np.ndarray  #: (d,) the values that showed each resolution
    unsearched: float = 0.0  #: the weight that has come since the last search

    @staticmethod
    def implied(statistics: Statistics, support: np.ndarray) -> "Memory":
        """Return the memory of a fit, which knows no more than its components' statistics."""
        counts, d = statistics.counts, statistics.moments.means.shape[1]
        cells = Cells(statistics, support[:, 0], counts / counts.sum())
        strays = replace(cells, statistics=replace(statistics, noise=0.0)).take(np.arange(0))
        return Memory(statistics, support, cells.take(np.flatnonzero(counts)), strays, *np.zeros((2, d)))

    @staticmethod
    def restore(table: pd.DataFrame) -> "Memory":
        arrays = {
            name: np.array(values, float).reshape(tuple(shape))
            for name, shape, values in zip(table["name"], table["shape"], table["values"], strict=True)
        }
        cells, strays = (
            Cells(_restored(arrays, name), arrays[f"{name}.rows"], arrays[f"{name}.marks"])
            for name in ("cells", "strays")
        )
        own = arrays["steps"], arrays["n_measured"], float(arrays["unsearched"])
        return Memory(_restored(arrays, "components"), arrays["support"], cells, strays, *own)

    def stored(self) -> pd.DataFrame:
        """Return a table with the `name`, `shape` and flat `values` of each array."""
        arrays = {name: getattr(self, name) for name in ("support", "steps", "n_measured", "unsearched")}
        arrays |= _stored(self.statistics, "components")
        for name, cells in {"cells": self.cells, "strays": self.strays}.items():
            arrays |= _stored(cells.statistics, name) | {
                f"{name}.rows": cells.rows,
                f"{name}.marks": cells.marks,
            }
        return pd.DataFrame(
            {
                "name": list(arrays),
                "shape": [np.array(np.shape(array), np.int64) for array in arrays.values()],
                "values": [np.ravel(array).astype(float) for array in arrays.values()],
            }
        )

    def faded(self, factor: float, batch_weight: float) -> "Memory":
        """Multiply the weight of all rows by `factor`, as far as that leaves them a trace beside a batch."""
        factor = max(factor, min(1.0, _FAINTEST * batch_weight / self.statistics.total))
        # A new unit of weight may raise the weights, but it adds no rows.
        kept, least = min(factor, 1.0), _FAINTEST * self.statistics.total

        def fade(cells: Cells, marks: float) -> Cells:
            cells = cells.take(np.flatnonzero(cells.statistics.counts > least))
            return Cells(cells.statistics.times(factor), cells.rows * kept, cells.marks * marks)

        return replace(
            self,
            statistics=self.statistics.times(factor),
            support=self.support * kept,
            cells=fade(self.cells, 1.0),
            strays=fade(self.strays, kept),
            unsearched=self.unsearched * factor,
        )

    def with_levels(self, before: tuple[int, ...], now: tuple[int, ...]) -> "Memory":
        """Give each categorical column its new levels, of which no row has been seen."""
        if before == now:
            return self
        places = np.repeat(np.cumsum(before), np.subtract(now, before))
        return self._changed(lambda old: replace(old, sums=np.insert(old.sums, places, 0, axis=1)))

    def with_cells_of(self, family: Family) -> "Memory":
        """Return the memory whose cells have their scatter in the family's form."""
        cells, strays = (
            replace(item, statistics=family.translate(item.statistics) or item.statistics)
            for item in (self.cells, self.strays)
        )
        return replace(self, cells=cells, strays=strays)

    def freed(self, before: Redundancy, now: Redundancy | None) -> "Memory":
        """Add the columns that followed from others in the rows so far, and no longer do."""
        width = len(self.steps) + len(before.derived)
        free = np.arange(width) if now is None else now.free(width)
        origin = before.widen(np.zeros((1, len(self.steps))))[0, free]
        linear = replace(before, intercepts=0 * before.intercepts).widen(np.eye(len(self.steps))).T[free]

        def widened(old: Statistics) -> Statistics:
            moments, latent = old.moments, dict(old.latent)
            scatter = moments.scatter
            scatter = linear @ scatter @ linear.T if scatter.ndim == 3 else scatter @ (linear**2).T
            if "loadings" in latent:
                latent["loadings"] = linear @ latent["loadings"] + origin[:, None] * latent["scores"][:, None]
            means = moments.means @ linear.T + origin
            return replace(old, moments=Moments(moments.counts, means, scatter), latent=latent)

        rows, values = self.support[:, :1], before.spaced(self.support[:, 1:])
        values[:, before.derived] = rows
        steps, n_measured = before.spaced(np.array([self.steps, self.n_measured]))[:, free]
        support = np.c_[rows, values[:, free]]
        return replace(self._changed(widened), support=support, steps=steps, n_measured=n_measured)

    def _changed(self, change: Callable[[Statistics], Statistics]) -> "Memory":
        cells, strays = (
            replace(item, statistics=change(item.statistics)) for item in (self.cells, self.strays)
        )
        return replace(self, statistics=change(self.statistics), cells=cells, strays=strays)


def _stored(statistics: Statistics, prefix: str) -> dict[str, np.ndarray | float]:
    moments = statistics.moments
    arrays: dict[str, np.ndarray | float] = {"weights": moments.counts, "means": moments.means}
    if moments.scatter.ndim == 3:
        arrays["triangles"] = moments.scatter[:, *np.triu_indices(moments.means.shape[1])]
    else:
        arrays["squares"] = moments.scatter
    arrays |= {"levels": statistics.sums, "noise": statistics.noise}
    arrays |= {f"latent.{name}": sums for name, sums in statistics.latent.items()}
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def _restored(arrays: dict[str, np.ndarray], prefix: str) -> Statistics:
    own = {name.partition(".")[2]: array for name, array in arrays.items() if name.startswith(f"{prefix}.")}
    if (scatter := own.get("squares")) is None:
        k, d = own["means"].shape
        scatter, (left, right) = np.empty((k, d, d)), np.triu_indices(d)
        scatter[:, left, right] = scatter[:, right, left] = own["triangles"]
    latent = {name.partition(".")[2]: array for name, array in own.items() if name.startswith("latent.")}
    return Statistics(
        Moments(own["weights"], own["means"], scatter), own["levels"], latent, float(own["noise"])
    )
