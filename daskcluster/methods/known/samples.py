"""A bounded sample in which no class, however rare, and no small group of the other rows is missing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.errors import DaskclusterError
from daskcluster.features.chunk import Chunk
from daskcluster.methods.known.guidance import LEAST_DOUBTED, by_class
from daskcluster.methods.samples import most_rows
from daskcluster.model.classes import UNKNOWN
from daskcluster.wording import abridge

# The known rows that are kept, in all and at least of each class. The pass collects some times more.
_KNOWN_ROWS, _LEAST_EACH, _COLLECTED = 4096, 16, 4
# The unknown rows that are drawn, those of them that are kept, and the least that are kept of each stratum.
_DRAWN_ROWS, _UNKNOWN_ROWS, _STRATUM_ROWS = 2**17, 6000, 64
# Around each of so many of the rarest classes, this many unknown rows are kept.
_RARE_CLASSES, _NEAR_ROWS = 12, 128


@dataclass(frozen=True)
class ClassRows:
    """Some rows of each class, by weighted reservoir sampling (Efraimidis and Spirakis, 2006)."""

    sample: Sample
    keys: np.ndarray  #: (n,) of which each class keeps its lowest
    totals: np.ndarray  #: (2, C + 1) the number and the weight of the rows of each class, and of the others
    most: int  #: of each class

    def merge(self, other: "ClassRows") -> "ClassRows":
        sample, keys = Sample.join([self.sample, other.sample]), np.r_[self.keys, other.keys]
        kept = _ranks(codes_of(sample), keys) < self.most
        return ClassRows(sample.take(kept), keys[kept], self.totals + other.totals, self.most)


@dataclass(frozen=True)
class CollectClasses:
    """The aggregation that gives `ClassRows`."""

    n_classes: int
    most: int

    def __call__(self, chunk: Chunk) -> ClassRows:
        classes = chunk.classes
        assert classes is not None
        places = np.where(classes == UNKNOWN, self.n_classes, classes)
        totals = np.array([np.bincount(places, w, self.n_classes + 1) for w in (None, chunk.weights)], float)
        known = np.flatnonzero(classes != UNKNOWN)
        keys = -np.log(_uniform(chunk.row_numbers(known)))
        keys = keys if chunk.weights is None else keys / chunk.weights[known]
        kept = _ranks(classes[known], keys) < self.most
        return ClassRows(Sample.of(chunk, known[kept]), keys[kept], totals, self.most)


@dataclass(frozen=True)
class KnownRows:
    """Samples of the known and of the unknown rows, whose weights add up to those of all such rows.

    Their classes are numbered among those that have rows.
    """

    known: Sample
    unknown: Sample
    codes: np.ndarray  #: (C,) the schema's code of each class
    counts: np.ndarray  #: (C,) the number of its known rows in the whole input
    n_drawn: int  #: the rows from which the unknown ones were taken
    names: tuple[str, ...]  #: of each class

    @staticmethod
    def of(rows: Rows) -> "KnownRows | None":
        """Draw the samples, which takes a pass. Return None if no usable row has a class."""
        if rows.schema.known is None or not (n_classes := len(rows.schema.known.levels)):
            return None
        rows.report("collecting the known rows", 0, 1)
        most = max(_LEAST_EACH, min(_COLLECTED * _KNOWN_ROWS, most_rows(rows)) // n_classes)
        [found] = rows.aggregate([CollectClasses(n_classes, most)])
        (counts, weights), known = found.totals, found.sample
        if not len(codes := np.flatnonzero(counts[:-1])):
            return None
        order = np.lexsort((found.keys, _ranks(known.classes, found.keys)))
        known = known.take(order[: max(_KNOWN_ROWS, _LEAST_EACH * len(codes))])
        # Sorted rows make the folds, and so the fit, the same in any order of the input.
        known = known.take(np.lexsort((*known.values.T, known.classes)))
        classes = np.searchsorted(codes, known.classes)
        # Where a class was thinned, its light rows each stand for several.
        thinned = np.bincount(classes) < counts[codes]
        own = np.maximum(known.weights, (thinned * weights[codes] / np.bincount(classes))[classes])
        own *= (weights[codes] / np.bincount(classes, own))[classes]
        drawn = rows.sample(min(_DRAWN_ROWS, most_rows(rows)), np.random.default_rng(0))
        if len(unknown := drawn.take(codes_of(drawn) == UNKNOWN)):
            unknown = unknown.collapse().times(weights[-1] / unknown.total_weight)
        unknown = replace(unknown, classes=np.full(len(unknown), UNKNOWN))
        known, names = replace(known, weights=own, classes=classes), rows.schema.known.names
        return KnownRows(known, unknown, codes, counts[codes], len(drawn), tuple(names[c] for c in codes))

    @property
    def doubted(self) -> np.ndarray:
        """The classes that have enough known rows to tell a wrong one."""
        return np.flatnonzero(self.counts >= LEAST_DOUBTED)

    @property
    def whole(self) -> Sample:
        return Sample.join([self.known, self.unknown])

    def check_room(self, ks: Sequence[int]) -> None:
        """Refuse a fit that allows no number of clusters as large as that of the classes."""
        if ks and max(ks) < len(self.codes):
            rarest = abridge(repr(self.names[c]) for c in np.argsort(self.counts, kind="stable"))
            raise DaskclusterError(
                f"There are {len(self.codes):,} known classes, each of which needs a cluster, and "
                f"K={max(ks):,}. From the rarest, they are {rarest}. Raise K to {len(self.codes):,} or "
                "more, or join some classes."
            )

    def in_codes(self, classes: np.ndarray) -> np.ndarray:
        """Return the schema's codes of these classes. Any other number gives `UNKNOWN`."""
        return np.append(self.codes, UNKNOWN)[np.where(classes < len(self.codes), classes, UNKNOWN)]

    def thinned(self, stratum_of: Callable[[np.ndarray], np.ndarray], d: int) -> Sample:
        """Return the known rows, and after them some unknown ones of each stratum.

        Those that lie nearest to a rare class in the first `d` columns all stay.
        """
        unknown, parts = self.unknown, [self.known]
        if len(unknown) <= _UNKNOWN_ROWS:
            return self.whole
        near, generator = self._near_rare_classes(d), np.random.default_rng(0)
        for _, members in by_class(np.where(near, UNKNOWN, stratum_of(unknown.values))):
            own = unknown.take(members)
            size = max(_STRATUM_ROWS, round(_UNKNOWN_ROWS * own.total_weight / unknown.total_weight))
            some = own.thin(size, generator)
            parts.append(some.times(own.total_weight / some.total_weight))
        return Sample.join([*parts, unknown.take(near)])

    def _near_rare_classes(self, d: int) -> np.ndarray:
        numbers, near = self.unknown.values[:, :d], np.zeros(len(self.unknown), bool)
        some = np.ma.masked_invalid(numbers[:: 1 + len(numbers) // _UNKNOWN_ROWS])
        deviations = np.where((spread := some.std(axis=0).filled(0)) > 0, spread, 1)
        rarest = np.argsort(self.counts, kind="stable")[:_RARE_CLASSES]
        for code in rarest[self.counts[rarest] < _STRATUM_ROWS] if d else ():
            own = np.ma.masked_invalid(self.known.values[self.known.classes == code, :d])
            offsets = (numbers - np.ma.median(own, axis=0).filled(np.nan)) / deviations
            squares = np.nan_to_num(offsets**2, copy=False, nan=1.0).sum(axis=1)
            near[np.argpartition(squares, _NEAR_ROWS)[:_NEAR_ROWS]] = True
        return near


def codes_of(sample: Sample) -> np.ndarray:
    """Return the classes of a sample that is sure to have them."""
    assert sample.classes is not None
    return sample.classes


def _ranks(classes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return each row's rank by key within its class."""
    order, ranks = np.lexsort((keys, classes)), np.empty(len(keys), np.intp)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(classes[order], classes[order])
    return ranks


def _uniform(row_numbers: np.ndarray) -> np.ndarray:
    """Return a number in (0, 1) for each row by the hash of SplitMix64, so that chunks do not matter."""
    bits = (row_numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52
