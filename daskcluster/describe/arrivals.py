"""The rows from which an updated model is described: the new ones, and stand-ins for those that are gone."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskcluster.describe.subject import sample_to_show
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.kernels.moments import share
from daskcluster.methods.mixture.mixture_methods import DensityMethod
from daskcluster.methods.registry import compiled_predictor, method_of
from daskcluster.model.base import Model
from daskcluster.model.steps import unit_rows

# A stream's sample grows to this many rows, and a loaded model draws as many, within so many values.
_STAND_INS, _STAND_IN_VALUES = 2500, 2**19
# A batch's labels and rules are counted on at most so many rows and values.
_COUNTED_ROWS, _COUNTED_VALUES = 2**16, 2**21


@dataclass(frozen=True)
class Arrival:
    """A model that has just taken in some rows. The weights of its samples add up to what they stand for."""

    model: Model
    earlier: Model
    rows: Rows

    @property
    def share(self) -> float:
        """The new rows' share of all the weight."""
        return min(1.0, self.rows.total_weight / self.model.provenance.total_weight)

    @property
    def past_weight(self) -> float:
        return max(
            self.model.provenance.total_weight - self.rows.total_weight, 1e-12 * self.rows.total_weight
        )

    @property
    def fading(self) -> float:
        """The factor on the earlier rows' weights."""
        return self.past_weight / self.earlier.provenance.total_weight

    @cached_property
    def origins(self) -> np.ndarray:
        """Each cluster's place in the earlier model, or −1 if it is new."""
        ids, old, refit = self.model.cluster_ids, self.earlier.cluster_ids, self.model.provenance.refit
        new = ~np.isin(ids, old) | np.isin(ids, refit["new"] if refit else [])
        return np.where(new, -1, np.searchsorted(old, ids))

    @cached_property
    def batch(self) -> Sample:
        """Enough of the new rows for a picture."""
        return _weighing(sample_to_show(self.rows, self._seed), self.rows.total_weight)

    @cached_property
    def counted(self) -> tuple[Sample, np.ndarray]:
        """Enough of the new rows to count a small cluster, and each one's place among the clusters or −1."""
        rows, sample = self.rows, self.batch
        if len(sample) < min(rows.n_rows, size := min(_COUNTED_ROWS, _COUNTED_VALUES // len(rows.columns))):
            sample = _weighing(rows.sample(size, np.random.default_rng(self._seed)), rows.total_weight)
        return sample, compiled_predictor(self.model).places(sample.values, sample.classes)

    @cached_property
    def stand_ins(self) -> Sample | None:
        """The earlier model's sample. A loaded model has none, so rows are drawn from it if they can be."""
        earlier, sample = self.earlier, self.earlier.sample
        if sample is None and not earlier.schema.stays_sparse and "components" in earlier.tables:
            n = min(_STAND_INS, max(256, _STAND_IN_VALUES // len(earlier.schema.columns)))
            values = _drawn(earlier, min(n, earlier.provenance.n_rows), np.random.default_rng(self._seed))
            sample = Sample(values, np.ones(len(values)), np.arange(len(values)))
        return sample and _weighing(sample, self.past_weight)

    @cached_property
    def relabelled(self) -> tuple[np.ndarray, np.ndarray]:
        """The stand-ins' places among the earlier clusters and among the present ones, or −1 for noise."""
        assert self.stand_ins is not None
        values = self.stand_ins.values
        return compiled_predictor(self.earlier).places(values), compiled_predictor(self.model).places(values)

    @cached_property
    def earlier_counts(self) -> np.ndarray:
        """The faded weight of the earlier rows that had each of the earlier labels."""
        table = self.earlier.tables["components"]
        return table.get("rows", table["size"]).to_numpy(float) * self.fading

    def label_counts(self) -> np.ndarray:
        """Return the weight of all rows by label. Earlier rows change theirs as often as the stand-ins do."""
        if self.stand_ins is None:
            return self.model.tables["components"]["size"].to_numpy()
        (sample, places), k = self.counted, len(self.origins)
        before = np.append(self.earlier_counts, max(0.0, self.past_weight - self.earlier_counts.sum()))
        moves, kept = np.zeros((len(before), k + 1)), np.flatnonzero(self.origins >= 0)
        # A cluster that no stand-in is in keeps its rows.
        moves[np.append(self.origins[kept], -1), np.append(kept, -1)] = 1e-9 * self.stand_ins.weights.min()
        np.add.at(moves, self.relabelled, self.stand_ins.weights)
        counts = before @ share(moves, moves.sum(axis=1, keepdims=True))
        counts += np.bincount(np.where(places < 0, k, places), sample.weights, k + 1)
        return counts[:-1] * (self.model.provenance.total_weight / counts.sum())

    def joined_sample(self) -> Sample | None:
        """Return a bounded sample of all rows, or None if the earlier model has none of its own."""
        if (earlier := self.earlier.sample) is None:
            return None
        batch, generator, weight = self.batch, np.random.default_rng(self._seed), self.share
        n_new, size = len(batch), max(len(earlier), len(batch), _STAND_INS)
        if len(earlier) + len(batch) > size:
            n_new = math.floor(size * weight + generator.random())
            n_new = int(np.clip(n_new, size - len(earlier), min(len(batch), size - 1)))
            # Where chance has rounded the batch's rows, they weigh as much as any others.
            weight = n_new / size if abs(n_new - size * weight) < 1 and n_new < len(batch) else weight
        if not n_new:
            return earlier
        sides = [(earlier, size - n_new, max(1 - weight, 1e-12)), (batch, n_new, weight)]
        taken = [(side.take(np.sort(generator.permutation(len(side))[:n])), part) for side, n, part in sides]
        n_taken = sum(len(side) for side, _ in taken)
        return Sample.join(_weighing(side, n_taken * part) for side, part in taken)

    @property
    def _seed(self) -> int:
        return self.model.provenance.seed + self.model.provenance.n_rows


def _weighing(sample: Sample, weight: float) -> Sample:
    return sample.times(weight / sample.total_weight)


def _drawn(model: Model, n: int, generator: np.random.Generator) -> np.ndarray:
    """Return encoded rows from a mixture, or from a Gaussian about each centre."""
    if isinstance(method := method_of(model), DensityMethod):
        return method.draw(model, n, generator)[0]
    table, prefix = model.tables["components"], "transformed_" if model.schema.transforms else ""
    centres, variances = (np.array(table[prefix + name].tolist(), float) for name in ("centre", "variance"))
    places = generator.choice(len(table), n, p=table["size"] / table["size"].sum())
    values = generator.normal(centres[places], np.sqrt(variances[places]))
    return unit_rows(values) if model.schema.unit else values
