"""The automatic model, whose clusters are groups of a mixture's components."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from daskcluster.model.base import Fitted, Model
from daskcluster.model.mixtures import EllipticalModel, FittedElliptical
from daskcluster.model.records import Flags, Floats, Integers, Record
from daskcluster.model.spheres import Spheres


@dataclass(frozen=True, kw_only=True, eq=False)
class ComponentRows(Record):
    """The moments of each component's rows, from which the description of any group of them follows."""

    sizes: Floats  #: (K,)
    #: (K,) whether a component holds outliers, which do not describe its group. Fits no longer make any.
    strays: Flags | None = None
    means: Floats  #: (K, d)
    variances: Floats  #: (K, d) with no floor or prior
    shares: Floats  #: (K, m) of each level

    def by_size(self, groups: np.ndarray) -> np.ndarray:
        """Return the components' groups, renumbered from the largest."""
        return np.argsort(np.argsort(-np.bincount(groups, self.sizes).round(6), kind="stable"))[groups]

    def describe(self, groups: np.ndarray) -> dict[str, Any]:
        """Return the groups' columns of the components table."""
        members = np.arange(groups.max() + 1)[:, None] == groups
        usual = members if self.strays is None else members * ~self.strays
        weights = np.where(usual.any(axis=1, keepdims=True), usual, members) * (self.sizes + 1e-300)
        weights /= weights.sum(axis=1, keepdims=True)
        centres = weights @ self.means
        variances = weights @ (self.variances + (self.means - centres[groups]) ** 2)
        levels = {"shares": (weights @ self.shares).tolist()} if self.shares.size else {}
        return {"centre": centres.tolist(), "variance": variances.tolist()} | levels


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredMixture(Record):
    """The fields in which the model of the density differs from the model that holds it."""

    method: str
    parameters: dict[str, Any]
    fitted: FittedElliptical
    scores: dict[str, Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedAuto(Fitted):
    weights: Floats  #: by cluster
    means: Floats  #: by cluster
    noise_weight: float | None = None
    component_clusters: Integers  #: the id of each component's cluster
    mixture: StoredMixture
    merges: Floats  #: the hierarchy of the components, as rows of two components and their closeness
    parts: ComponentRows
    resolutions: dict[str, list[Any]] | None = None  #: the `k` and the `agreement` of nested clusterings
    cuts: dict[str, Any] = field(default_factory=dict)  #: the figures of the rows at other values of k
    choices: dict[str, list[str]]  #: the table of what the fit chose, by column
    left_out: dict[str, str]
    converged: bool
    n_iter: int


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AutoModel(Model):
    fitted_type = FittedAuto

    fitted: FittedAuto

    @cached_property
    def mixture(self) -> EllipticalModel:
        """The model of the density, whose clusters are the components."""
        stored, names = self.fitted.mixture, {"components": "mixture", "history": "history"}
        return EllipticalModel(
            method=stored.method,
            schema=replace(self.schema, known=None),
            parameters=stored.parameters,
            fitted=stored.fitted,
            scores=stored.scores,
            provenance=self.provenance.changed(refit=None),
            tables={name: self.tables[own] for name, own in names.items() if own in self.tables},
            sample=self.sample,
        )

    @cached_property
    def spheres(self) -> Spheres | None:
        """The mixture of a model of embeddings, in the form that scores rows by one matrix product."""
        if not self.schema.embedding:
            return None
        fitted = self.fitted.mixture.fitted
        variance = np.asarray(fitted.covariances)[0] * self.schema.scale[0] ** 2
        return Spheres(fitted.means, float(variance), fitted.weights, self.groups)

    @property
    def groups(self) -> np.ndarray:
        """The position in `cluster_ids` of each component's cluster."""
        return np.searchsorted(self.cluster_ids, self.fitted.component_clusters)

    @property
    def merges(self) -> np.ndarray:
        """The (K − 1, 3) merges. JSON forgets their width where there are none."""
        return self.fitted.merges.reshape(-1, 3)

    @property
    def resolutions(self) -> dict[str, list[Any]]:
        """The `k` and the `agreement` of the nested clusterings. A model that stored none has its own k."""
        return self.fitted.resolutions or {"k": [len(self.cluster_ids)], "agreement": [np.nan]}

    @property
    def size(self) -> int:
        return self.mixture.size

    @property
    def noise_weight(self) -> float | None:
        return self.fitted.noise_weight

    @property
    def left_out(self) -> dict[str, str]:
        return self.fitted.left_out

    @property
    def choices(self) -> dict[str, list[str]]:
        return self.fitted.choices

    def positions(self, rows: np.ndarray) -> np.ndarray:
        if self.spheres:
            return self.spheres.positions(rows)
        likeliest = self.probabilities(rows).argmax(axis=1)
        return np.where(likeliest == len(self.fitted.label_ids), -1, likeliest)

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        if self.spheres:
            return self.spheres.probabilities(rows)
        return np.minimum(self.mixture.probabilities(rows) @ self._members, 1)

    def log_densities(self, rows: np.ndarray) -> np.ndarray:
        return (self.spheres or self.mixture).log_densities(rows)

    @cached_property
    def _members(self) -> np.ndarray:
        return group_members(self.groups, self.noise_weight is not None)


def group_members(groups: np.ndarray, noise: bool) -> np.ndarray:
    """Return the indicator matrix of each component's group, in which any noise is a last group."""
    groups = np.append(groups, groups.max() + 1) if noise else groups
    return np.eye(groups.max() + 1)[groups]
