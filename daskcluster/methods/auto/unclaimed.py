"""The groups of unknown rows that belong to none of the known classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import bdtr, chdtri, pdtr

from daskcluster.engine.sampling import Sample
from daskcluster.errors import DaskclusterError
from daskcluster.kernels.moments import share
from daskcluster.methods.auto.constants import Constants
from daskcluster.methods.auto.ensemble import renumbered, squared_distances, ward_tree
from daskcluster.methods.auto.valleys import Borders
from daskcluster.methods.known.guidance import by_class
from daskcluster.methods.known.points import Points, nearest, towards_sphere
from daskcluster.methods.known.samples import codes_of
from daskcluster.model.classes import UNKNOWN
from daskcluster.model.partitions import cut_tree

# A lack of known rows must be so unlikely, or only so unlikely in a cluster that the rows show by themselves.
_UNLIKELY, _SUSPICIOUS = 0.01, 0.1
# A smaller such cluster stays if it lies so many deviations from the classes, or if all hold this share.
_FAR, _MUCH = 6, 1 / 3
# Of the known rows that are due in a group, these shares may be there as mistakes, and as strays.
_MISTAKES, _STRAYS = 1 / 15, 1 / 3
# Strays lie towards the rest of their class, by so many of the group's deviations on average.
_LEANING = 0.5
# The known rows of a class are foreign to a cluster if their mean lies so many deviations from its own.
_FOREIGN = 3
# A class's core is the ball that holds this share of its known rows. It takes so many to show where it lies.
_CORE, _LEAST_KNOWN = 2 / 3, 3
# The rows of the tree in which groups are sought, and the most of its branches that are tried.
_LEAVES, _MOST_TRIED = 2000, 12
# A group has at least so many rows.
_LEAST_ROWS = 5


@dataclass(frozen=True)
class GroupSearch:
    """The search for groups without a class among a sample's rows. Each group is the places of its rows."""

    sample: Sample
    points: Points
    clusters: np.ndarray  #: (n,) those that the rows show by themselves
    constants: Constants

    def natural(self) -> list[np.ndarray]:
        """Return the clusters that no class claims, and the parts of others that lie apart and unknown."""
        groups = self._unclaimed_clusters()
        refused: list[np.ndarray] = []
        for chance, members in self._branches if len(self._leaves) >= 4 * _LEAST_ROWS else ():
            # The chance allows for all the places in which a group of its size could lie.
            if chance * len(self.sample) / len(members) > _UNLIKELY or len(refused) == _MOST_TRIED:
                break
            if self._taken(groups)[members].mean() > 0.1 or any(_alike(members, old) for old in refused):
                continue
            own = members[self._unknown[members] & ~self._taken(groups)[members]]
            if len(own) >= _LEAST_ROWS and self._lacks_known(members) and self._lies_apart(members, groups):
                groups.append(own)
            else:
                refused.append(members)
        return groups

    def with_count(self, groups: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
        """Return exactly `count` groups, by joining the nearest, or by adding the likeliest and halving."""
        groups = list(groups) if count else []
        while len(groups) > count:
            centres = np.array([self.points.places[members].mean(axis=0) for members in groups])
            sizes = np.array([self.sample.weights[members].sum() for members in groups])
            costs = squared_distances(centres) / np.add.outer(1 / sizes, 1 / sizes)
            first, second = divmod((costs + np.diag(np.full(len(sizes), np.inf))).argmin(), len(sizes))
            groups[first] = np.union1d(groups[first], groups[second])
            del groups[second]
        branches = iter(self._branches if len(groups) < count else ())
        while len(groups) < count:
            chance, members = next(branches, (1.0, None))
            largest = max(range(len(groups)), key=lambda place: len(groups[place]), default=None)
            can_halve = largest is not None and len(groups[largest]) >= 2 * (
                1 if members is None else _LEAST_ROWS
            )
            if largest is not None and can_halve and chance > _UNLIKELY:
                groups[largest : largest + 1] = self._halves(groups[largest])
            elif members is None:
                raise DaskclusterError(
                    "Too few rows are unknown to make the clusters beyond those of the classes. "
                    "Lower k, or leave it out."
                )
            elif not (taken := self._taken(groups))[members].any() and self._unknown[members].any():
                groups.append(members[self._unknown[members] & ~taken[members]])
        return groups

    @cached_property
    def _unknown(self) -> np.ndarray:
        return codes_of(self.sample) == UNKNOWN

    @cached_property
    def _metric(self) -> np.ndarray:
        return self.points.whitened(~self._unknown, codes_of(self.sample)[~self._unknown])

    @cached_property
    def _hosts(self) -> np.ndarray:
        """Each row's class, or else that of the nearest known row."""
        classes = codes_of(self.sample)
        near = nearest(self._metric, self._metric[~self._unknown], 1)[:, 0]
        return np.where(self._unknown, classes[~self._unknown][near], classes)

    @cached_property
    def _due(self) -> np.ndarray:
        """The known rows that each row would bring, at the rate at which its host class is known."""
        hosts, weights = self._hosts, self.sample.weights
        return weights * (np.bincount(hosts, ~self._unknown) / np.bincount(hosts, weights))[hosts]

    @cached_property
    def _leaves(self) -> np.ndarray:
        """Rows that are drawn by weight, known or not, so that their density is that of all rows."""
        keys = np.random.default_rng(0).exponential(size=len(self.sample)) / self.sample.weights
        return np.sort(np.argsort(keys)[:_LEAVES])

    @cached_property
    def _branches(self) -> list[tuple[float, np.ndarray]]:
        """The branches of Ward's trees in both metrics, by the chance that each has so few known rows."""
        found: list[tuple[float, np.ndarray]] = []
        for places in (self.points.places, self._metric) if len(self._leaves) > 1 else ():
            own = nearest(places, places[self._leaves], 1)[:, 0]
            members = [np.empty(0, np.intp)] * len(self._leaves)
            for leaf, rows in by_class(own):
                members[leaf] = rows
            for left, right in ward_tree(squared_distances(places[self._leaves]))[:-1, :2].astype(np.intp):
                members.append(rows := np.r_[members[left], members[right]])
                if len(rows) >= _LEAST_ROWS:
                    found.append((self._chance(rows), rows))
        return sorted(found, key=lambda pair: pair[0] / len(pair[1]))

    def _chance(self, members: np.ndarray) -> float:
        return float(pdtr((~self._unknown[members]).sum(), self._due[members].sum()))

    def _taken(self, groups: Sequence[np.ndarray]) -> np.ndarray:
        return np.isin(np.arange(len(self.sample)), np.concatenate([np.empty(0, np.intp), *groups]))

    def _unclaimed_clusters(self) -> list[np.ndarray]:
        groups: list[np.ndarray] = []
        claimed: list[np.ndarray] = []
        for _, members in by_class(self.clusters):
            (groups if self._is_unclaimed(members) else claimed).append(members)
        # Where the known rows miss much of the table, they say nothing against any of its clusters.
        if self.sample.weights[self._taken(groups)].sum() < _MUCH * self.sample.total_weight:
            groups = [members for members in groups if self._stands_alone(members, claimed)]
        groups = [members[self._unknown[members]] for members in groups]
        return [members for members in groups if self.sample.weights[members].sum() >= _LEAST_ROWS]

    def _is_unclaimed(self, members: np.ndarray) -> bool:
        """Return whether a cluster has no known rows but strays, or those of small classes at its side."""
        if (unknown := self._unknown[members]).all():
            return True
        if unknown.sum() < _LEAST_ROWS:
            return False
        offsets, d = self._standardised(members), self.points.places.shape[1]

        def is_foreign(code: int, rows: np.ndarray) -> bool:
            square = (offsets[rows].mean(axis=0) ** 2).sum()
            far = square - d / len(rows) > _FOREIGN**2 and square * len(rows) > chdtri(d, _UNLIKELY**2)
            if far and len(rows) >= _LEAST_KNOWN:
                return True
            n_known = (codes_of(self.sample) == code).sum()
            is_aside = n_known >= _LEAST_KNOWN and (far or 2 * len(rows) < n_known)
            return bool(is_aside and self._is_denser_elsewhere(code, len(rows), members))

        own = [rows for code, rows in by_class(codes_of(self.sample)[members]) if not is_foreign(code, rows)]
        if not own:
            return True
        claimed = np.concatenate([np.flatnonzero(unknown), *own])
        return self._chance(members[claimed]) < _UNLIKELY and self._lacks_known(members[claimed])

    def _is_denser_elsewhere(self, code: int, n_known: int, members: np.ndarray) -> bool:
        """Return whether a class's `n_known` rows among these are mistakes, by how much of its core is known.

        The rate over all rows that a class hosts cannot show that, as a rare class may host a whole table.
        """
        n_core, core = self._cores[code]
        size = self.sample.weights[members].sum()
        chance = bdtr(n_known, n_known + n_core, size / (size + core))
        return bool(n_known <= _MISTAKES * size * n_core / core and chance < _UNLIKELY**2)

    @cached_property
    def _cores(self) -> dict[int, tuple[int, float]]:
        """The number of each class's known rows in its core, and the weight of all rows there."""
        places, cores = self.points.places, {}
        lengths = np.einsum("ij,ij->i", places, places)
        for code, own in by_class(codes_of(self.sample)):
            squares = lengths - 2 * places @ np.median(places[own], axis=0)
            inside = squares <= np.quantile(squares[own], _CORE, method="inverted_cdf")
            cores[code] = int(inside[own].sum()), float(self.sample.weights[inside].sum())
        return cores

    def _lacks_known(self, members: np.ndarray) -> bool:
        """Return whether any known rows among these can be mistakes, or strays from classes nearby."""
        known, due = members[~self._unknown[members]], self._due[members].sum()
        if len(known) <= _MISTAKES * due:
            return True
        if len(known) > _STRAYS * due:
            return False
        classes, outside = codes_of(self.sample), ~self._taken([members])
        places, leanings = self._metric[members] - self._metric[members].mean(axis=0), np.zeros(len(known))
        for code, own in by_class(classes[known]):
            if (others := outside & (classes == code)).any():
                along = places @ (self._metric[others].mean(axis=0) - self._metric[members].mean(axis=0))
                leanings[own] = share(along[~self._unknown[members]][own], along.std())
        return bool(leanings.mean() > _LEANING)

    def _stands_alone(self, members: np.ndarray, claimed: list[np.ndarray]) -> bool:
        """Return whether a cluster without known rows is too large or too far to be part of a class."""
        if self._chance(members[self._unknown[members]]) < _SUSPICIOUS:
            return True
        for others in claimed:
            ours, theirs = self._metric[members], self._metric[others]
            direction = ours.mean(axis=0) - theirs.mean(axis=0)
            spread = np.sqrt(((ours @ direction).var() + (theirs @ direction).var()) / 2)
            if direction @ direction < _FAR * spread:
                return False
        return True

    def _standardised(self, members: np.ndarray) -> np.ndarray:
        """Return some rows in the coordinates in which they are a unit sphere."""
        places, weights = self.points.places[members], self.sample.weights[members]
        offsets = places - np.average(places, axis=0, weights=weights)
        covariance = (offsets.T * weights) @ offsets / weights.sum()
        covariance = towards_sphere(covariance, places.shape[1] / len(places))
        return offsets @ np.linalg.inv(np.linalg.cholesky(covariance)).T

    def _lies_apart(self, members: np.ndarray, groups: Sequence[np.ndarray]) -> bool:
        """Return whether a valley parts some rows from every class and group that they border on.

        Known rows that were chosen from one side of a class leave the other side empty, with no valley.
        """
        labels = self._hosts.copy()
        for label, rows in enumerate([*groups, members], labels.max() + 1):
            labels[rows] = label
        if not (own := labels[self._leaves] == labels.max()).any() or own.all():
            return False
        labels = renumbered(labels[self._leaves])
        borders = Borders.of(self._metric[self._leaves], self._squares, labels)
        beside = (borders.pairs == labels.max()).any(axis=1)
        return bool((borders.significances[beside] >= self.constants.sure_valley).all())

    @cached_property
    def _squares(self) -> np.ndarray:
        return squared_distances(self._metric[self._leaves])

    def _halves(self, members: np.ndarray) -> list[np.ndarray]:
        places = self.points.places[members]
        some = places[:: 1 + len(places) // _LEAVES]
        sides = cut_tree(ward_tree(squared_distances(some)), 2)
        sides = sides if len(some) == len(places) else sides[nearest(places, some, 1)[:, 0]]
        return [members[sides == sides[0]], members[sides != sides[0]]]


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    return len(np.intersect1d(first, second)) > 0.8 * max(len(first), len(second))
