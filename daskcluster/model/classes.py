"""The column that gives some rows their class, and the clusters that each class has."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster.model.levels import Level, Levels, level_key

#: The most classes that a fit takes.
MOST_CLASSES = 1000
#: The code of a row whose class is not known, and the owner of a cluster that belongs to no class.
UNKNOWN = -1
# Rows are scored in slices whose arrays hold about this many values.
_SLICE_VALUES = 2**20


@dataclass(frozen=True)
class KnownClasses:
    """A column of classes. It is never a feature, and an input may lack it."""

    column: str
    levels: Levels  #: a class's code is its position among these
    #: The ids of each class's clusters, once they are fitted. They may include some that have vanished.
    clusters: tuple[tuple[int, ...], ...] = ()

    @staticmethod
    def restore(stored: dict[str, Any]) -> "KnownClasses":
        return KnownClasses(stored["column"], Levels.restore(stored), tuple(map(tuple, stored["clusters"])))

    def stored(self) -> dict[str, Any]:
        return {"column": self.column, **self.levels.stored(), "clusters": list(map(list, self.clusters))}

    @property
    def names(self) -> list[str]:
        """Each class as text, which is the same whether a format has it as 7, 7.0 or "7"."""
        return [str(level_key(value)) for value in self.levels.values]

    def codes(self, cells: list[Level | None], places: np.ndarray) -> np.ndarray:
        """Return the rows' classes, from the column's distinct `cells` and each row's place among them."""
        codes = np.array(list(map(self.levels.code, cells)), np.float64)
        return np.nan_to_num(codes, nan=UNKNOWN).astype(np.int16)[places]

    def owners(self, ids: np.ndarray) -> np.ndarray:
        """Return the class of the cluster with each of the `ids`, or `UNKNOWN`."""
        by_id = {cluster: code for code, own in enumerate(self.clusters) for cluster in own}
        return np.array([by_id.get(cluster, UNKNOWN) for cluster in ids.tolist()], np.intp)


@dataclass(frozen=True)
class ClassRule:
    """Puts a known row in its class's cluster, or in the likeliest of them where the class has several."""

    ids: np.ndarray  #: (K,) of the clusters
    owners: np.ndarray  #: (K,) each one's class
    #: of the rows and each cluster, where some class has several
    log_joint: Callable[[np.ndarray], np.ndarray] | None
    n_columns: int  #: of the probabilities, which have one more for any noise
    size: int  #: the number of values that `log_joint` goes through for a row

    @staticmethod
    def of(model: Any) -> "ClassRule | None":
        """Return a model's rule, if any of its clusters has a class."""
        known, ids = model.schema.known, model.cluster_ids
        if known is None or (owners := known.owners(ids)).max() == UNKNOWN:
            return None
        log_joint = model.log_joint if np.bincount(owners[owners != UNKNOWN]).max() > 1 else None
        return ClassRule(ids, owners, log_joint, len(ids) + (model.noise_weight is not None), model.size)

    def covers(self, classes: np.ndarray) -> np.ndarray:
        """Return whether each row has a class that has a cluster."""
        return np.isin(classes, self.owners[self.owners != UNKNOWN])

    def labels(self, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return the cluster ids of encoded rows that the rule `covers`."""
        places, several = self._first_places(classes)
        for some in several:
            places[some] = self._odds(rows[some], classes[some]).argmax(axis=1)
        return self.ids[places]

    def probabilities(self, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return the probabilities of such rows, which are zero outside their classes."""
        (places, several), table = self._first_places(classes), np.zeros((len(rows), self.n_columns))
        table[np.arange(len(rows)), places] = 1
        for some in several:
            odds = self._odds(rows[some], classes[some])
            table[some, : len(self.ids)] = odds / odds.sum(axis=1, keepdims=True)
        return table

    def _first_places(self, classes: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the place of the first cluster of each row's class, and runs of the rows that have more."""
        codes, firsts, counts = np.unique(self.owners, return_index=True, return_counts=True)
        own = np.searchsorted(codes, classes)
        several, step = np.flatnonzero(counts[own] > 1), max(1, _SLICE_VALUES // self.size)
        return firsts[own], [several[start : start + step] for start in range(0, len(several), step)]

    def _odds(self, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
        assert self.log_joint is not None
        joint = np.where(self.owners == classes[:, None], self.log_joint(rows)[:, : len(self.ids)], -np.inf)
        return np.exp(joint - joint.max(axis=1, keepdims=True))
