"""Adding a batch to the cells and the strays that summarise a mixture's earlier rows."""

from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.methods.mixture.cells import LEAST_ROWS, Cells, partition
from daskcluster.methods.mixture.memory import Memory
from daskcluster.methods.mixture.pool import Pool, remoteness
from daskcluster.methods.mixture.strays import blurred, gathered, secret_generator

# The cells for each component, and the most parameters of all cells.
_CELLS_EACH, _MOST_CELL_PARAMETERS = 4, 2**16
# The latest rows are about so many, or else the latest batch.
_RECENT_ROWS = 100


@dataclass(frozen=True)
class Sorting:
    """The rows of a batch's sample, sorted into those that a mixture explains and the others."""

    memory: Memory
    pool: Pool
    family: Family  #: of the cells
    mixture: Mixture
    batch: Sample  #: the pool's, as the cells may see it
    hosts: np.ndarray  #: each row's likeliest component
    odd: np.ndarray  #: whether a row lies far out, or is one of very few in its component
    strays: Cells  #: the earlier ones, with those rows

    @staticmethod
    def of(memory: Memory, pool: Pool, family: Family, mixture: Mixture) -> "Sorting":
        hosts, distances = remoteness(mixture, pool.batch.values, pool.hidden)
        odd = (distances > 1) | (pool.rows @ pool.posteriors(mixture) < LEAST_ROWS - 0.5)[hosts]
        batch = pool.batch
        if pool.anonymous:
            batch = _heavy_rows_blurred(_without_gaps(batch, mixture, hosts), pool, mixture, hosts)
        strays = gathered(memory.strays, batch.take(odd), mixture, family)
        return Sorting(memory, pool, family, mixture, batch, hosts, odd, strays)

    def summary(self, divide: bool, searched: bool) -> tuple[Cells, Cells]:
        """Return the cells and the strays of all rows so far.

        To `divide` is to give the batch cells of its own. Once the strays were `searched`, those that the
        mixture explains become ordinary cells.
        """
        family, mixture, cells, strays = self.family, self.mixture, self.memory.cells, self.strays
        if len(usual := self.batch.take(~self.odd)):
            if grown := cells.after(family, usual, self._pieces(usual) if divide else None):
                share = len(usual) / (len(usual) + _RECENT_ROWS)
                marks = (1 - share) * grown[0].marks + share * grown[1] / grown[1].sum()
                cells = replace(grown[0], marks=marks)
            else:
                strays = gathered(strays, usual, mixture, family)
        if searched and len(strays):
            drawn, places = strays.draw(family, 0, 0)
            explained = remoteness(mixture, drawn.values, self.pool.hidden)[1] <= 1
            settled = np.bincount(places, explained) > 0.75 * np.bincount(places)
            settled &= strays.rows >= LEAST_ROWS - 0.5
            arrivals = strays.take(np.flatnonzero(settled))
            shares = arrivals.statistics.counts / self.pool.sample.total_weight
            cells = cells.joined(replace(arrivals, marks=shares))
            strays = replace(strays, marks=strays.rows).take(np.flatnonzero(~settled))
        most = min(_CELLS_EACH * len(mixture), _MOST_CELL_PARAMETERS // (family.n_parameters(1) + 1))
        return cells.reduced(family, max(most, len(mixture) + 1), mixture), strays

    def _pieces(self, usual: Sample) -> np.ndarray:
        """Return labels that cut each component's rows into a few compact pieces."""
        hosts = self.hosts[~self.odd]
        labels = hosts * _CELLS_EACH
        for k in np.unique(hosts):
            white = self.mixture.components.whiten(usual.values[hosts == k], k)
            n_pieces = min(_CELLS_EACH, 1 + len(white) // (50 + 10 * white.shape[1]))
            labels[hosts == k] += partition(white, np.ones(white.shape[1]), n_pieces)
        return labels


def _heavy_rows_blurred(batch: Sample, pool: Pool, mixture: Mixture, hosts: np.ndarray) -> Sample:
    """Blur the rows that weigh as much as several others, and could hold half of a cell's weight."""
    weights = batch.weights
    usual = min(float(np.median(weights)), pool.past.total_weight / pool.past_rows.sum())
    limits = np.maximum(LEAST_ROWS * usual, np.bincount(hosts, weights)[hosts] / (2 * _CELLS_EACH))
    heavy = batch.row_weights(len(pool.hidden)) > limits
    if not heavy.any():
        return batch
    values = batch.values.copy()
    values[heavy] = blurred(values[heavy], mixture, hosts[heavy], secret_generator(values))
    return replace(batch, values=values)


def _without_gaps(batch: Sample, mixture: Mixture, hosts: np.ndarray) -> Sample:
    """Fill gaps in numbers at random, since a cell's mean would show its only value in a column."""
    gaps = np.isnan(batch.values)
    gaps[:, mixture.components.means.shape[1] :] = False
    if not (rows := gaps.any(axis=1)).any():
        return batch
    values, mixture = batch.values.copy(), replace(mixture, noise=None)
    drawn = blurred(mixture.complete(values[rows]), mixture, hosts[rows], secret_generator(values))
    values[gaps] = drawn[gaps[rows]]
    return replace(batch, values=values)
