"""The update of an automatic model of a table: its mixture takes a step, and its clusters follow."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from daskcluster.engine.rows import Rows
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.extended import extend_moments
from daskcluster.estimation.hierarchy import Hierarchy
from daskcluster.estimation.mixed import log_likelihoods
from daskcluster.estimation.mixture import Mixture
from daskcluster.methods.auto.auto_method import AutoMethod, by_cluster, carrier_of, component_rows
from daskcluster.methods.auto.explanations import NO_CLUSTERS, SLICES, STATED
from daskcluster.methods.known.identities import with_classes
from daskcluster.methods.known.succession import Holdings
from daskcluster.methods.lineage import Numbering
from daskcluster.methods.method import components_table
from daskcluster.methods.mixture.absorption import Rules
from daskcluster.methods.mixture.memory import MEMORY
from daskcluster.methods.mixture.newcomers import neighbours
from daskcluster.methods.mixture.stepwise import Step, crowding_notes
from daskcluster.methods.names import with_names
from daskcluster.methods.succession import stated_count
from daskcluster.model.automatic import AutoModel, ComponentRows, StoredMixture
from daskcluster.model.base import Model
from daskcluster.model.schema import Schema
from daskcluster.wording import count


def updated(method: AutoMethod, earlier: AutoModel, rows: Rows, least_id: int) -> Model:
    """Return the model of the earlier model's rows and these. Only K and `forget` may be new options."""
    carrier, schema, k = (
        carrier_of(earlier),
        rows.schema,
        stated_count(method.options.n_clusters, earlier, "n_clusters"),
    )
    rules = Rules(
        method.options.forget,
        carrying=True,
        widen=earlier.parameters["covariance_type"] == "auto",
        holdings=Holdings.of(earlier, rows),
    )
    step = Step.of(carrier, earlier.mixture, earlier.tables, rows, rules)
    step = _with_round_noise(step, earlier)
    statistics, candidate = step.absorbed.estimate.statistics, step.candidate
    if step.redundancy is not None:
        statistics = replace(statistics, moments=extend_moments(step.redundancy, statistics.moments))
    parts, grouping = component_rows(statistics, schema), _Grouping(step, earlier)
    raised = k is not None and k > (earlier.parameters["n_clusters"] or len(earlier.cluster_ids))
    crowded = grouping.resize(k, raised, parts, schema) if k is not None and not rules.holdings else []
    classes = None
    if holdings := step.absorbed.holdings:
        grouping.groups, grouping.merges, classes = holdings.regrouped(grouping.groups, grouping.merges)
    groups = grouping.groups if holdings else parts.by_size(grouping.groups)
    if "components" not in earlier.tables:
        old, noise = earlier.fitted.parts, (earlier.noise_weight or 0) * earlier.provenance.total_weight
        table = components_table(
            np.bincount(earlier.groups, old.sizes), noise, old.describe(earlier.groups), earlier.schema
        )
        earlier = earlier.with_tables(components=table.assign(cluster=earlier.cluster_ids))
    components = components_table(
        np.bincount(groups, parts.sizes), candidate.noise, parts.describe(groups), schema
    )
    numbering, tables, refit = step.succession(earlier, components, grouping.heirs(groups), least_id)

    n_clusters, stored = len(numbering.ids), earlier.fitted.mixture
    mixture = replace(
        stored,
        parameters=stored.parameters
        | {"n_components": len(groups), "covariance_type": step.absorbed.family.name},
        fitted=step.fitted(Numbering.fresh(len(groups))),
        scores=candidate.scores | {"criterion": "bic"},
    )
    scores = candidate.scores | {"k": n_clusters, "n_components": len(groups)}
    del scores["degenerate"]
    resolutions = grouping.resolutions()
    if holdings:
        resolutions = {
            "k": [n_clusters],
            "agreement": [resolutions["agreement"][resolutions["k"].index(n_clusters)]],
        }
    fitted = replace(
        earlier.fitted,
        **numbering.fields(),
        **by_cluster(parts, np.argsort(numbering.order)[groups], np.sort(numbering.ids), mixture),
        noise_weight=mixture.fitted.noise_weight,
        mixture=mixture,
        merges=grouping.merges,
        parts=parts,
        resolutions=resolutions,
        cuts={},
        choices=_choices(
            earlier, schema, n_clusters, k is not None, bool(refit["new"]), resolutions["k"], mixture
        ),
        converged=True,
        n_iter=1,
    )
    tables |= {
        MEMORY: step.absorbed.memory.stored(),
        "mixture": components_table(
            candidate.sizes, candidate.noise, carrier.describe_clusters(candidate), schema
        ),
        "sweep": pd.DataFrame([scores | {"best": True}]),
    }
    outdated = (NO_CLUSTERS, SLICES) if refit["new"] else ()
    crowding = crowding_notes(np.unique(numbering.ids[groups[crowded]]), k, "n_clusters")
    notes = [note for note in step.lasting_notes(earlier, raised, crowding) if note not in outdated]
    swept = k is None and method.options.n_clusters is not None
    model = replace(
        earlier.amended(refit=refit, identity=None),
        schema=schema,
        parameters={**earlier.parameters, "n_clusters": n_clusters if swept else k},
        fitted=fitted,
        scores=scores | {"criterion": earlier.scores["criterion"]},
        warnings=tuple(notes),
        tables=tables,
        sample=None,
    )
    return with_classes(with_names(model, earlier.given_names), classes, numbering.ids, earlier)


class _Grouping:
    """The clusters and the hierarchy of a step's components.

    The `merges` within clusters always come first, so the clusters are a cut of the hierarchy.
    """

    def __init__(self, step: Step, earlier: AutoModel) -> None:
        """Keep the earlier merges. A new component joins a neighbour that no valley parts it from."""
        self._earlier, self._pool, self._heirs = earlier, step.absorbed.pool, step.absorbed.heirs
        self._mixture: Mixture = step.absorbed.estimate.mixture
        heirs, k = self._heirs, len(self._heirs)
        kept = np.isin(np.arange(len(earlier.groups)), heirs)
        old = Hierarchy(earlier.merges, 0).among(kept).merges
        old[:, :2] = np.argsort(heirs)[(heirs < 0).sum() :][old[:, :2].astype(np.intp)]
        self.groups = np.where(heirs >= 0, earlier.groups[heirs], len(earlier.groups) + np.arange(k))
        joins, bridges = list[list[float]](), list[list[float]]()
        if len(born := np.flatnonzero(heirs < 0).tolist()):
            self._posteriors = self._pool.posteriors(self._mixture)
            distances = self._mixture.components.separations()
            distances = np.minimum(distances, distances.T)
            pairs = [(j, i) for j in born for i in neighbours(self._mixture, j, np.ones(k, bool)).tolist()]
            for j, i in sorted(pairs, key=distances.__getitem__):
                sides = [self.groups == self.groups[side] for side in (j, i)]
                # A chain of new components must not join two clusters that were there before.
                bridging = all((heirs[side] >= 0).any() for side in sides)
                if not (sides[0][i] or bridging or self._parted(j, i)):
                    self.groups[sides[0] | sides[1]] = min(self.groups[j], self.groups[i])
                    joins.append([j, i, 1.0])
            bridges = [[j, i, 0.0] for j in born for i in range(k)]
            bridges.sort(key=lambda merge: distances[int(merge[0]), int(merge[1])])
        self.merges = np.array([*joins, *old, *bridges], float).reshape(-1, 3)
        self._settle()

    def resize(self, k: int, raised: bool, parts: ComponentRows, schema: Schema) -> list[int]:
        """Have at most `k` clusters, or exactly `k` if that was `raised`.

        Return a component of each cluster that now holds distinct ones.
        """
        crowded = []
        if raised and self.groups.max() + 1 < k:
            if k > len(self.groups):
                raise DaskclusterError(
                    f"The model has {count(len(self.groups), 'component')}, so an update cannot make {k} "
                    f'clusters of them. Lower n_clusters, or fit all rows with k={k} and method="auto".'
                )
            self.groups = Hierarchy(self.merges, k).cut(k)
        while self.groups.max() + 1 > k:
            self._posteriors = self._pool.posteriors(self._mixture)
            first, second = (
                np.flatnonzero(self.groups == side) for side in _cheapest(parts, self.groups, schema)
            )
            distances = self._mixture.components.separations()
            nearest = np.minimum(distances, distances.T)[np.ix_(first, second)]
            i, j = divmod(int(nearest.argmin()), len(second))
            if self._parted(int(first[i]), int(second[j])):
                crowded.append(int(first[i]))
            n_within = len(self.groups) - self.groups.max() - 1
            self.merges = np.insert(self.merges, n_within, np.array([first[i], second[j], 0.0]), axis=0)
            self.groups[second] = self.groups[first[0]]
            self._settle()
        return crowded

    def heirs(self, groups: np.ndarray) -> np.ndarray:
        """Return for each of the `groups` the place of the earlier cluster that it continues, or −1."""
        earlier, old = self._earlier, self._heirs >= 0
        shared = np.zeros((groups.max() + 1, len(earlier.cluster_ids)))
        sizes = earlier.fitted.parts.sizes[self._heirs[old]] + 1e-300
        np.add.at(shared, (groups[old], earlier.groups[self._heirs[old]]), sizes)
        places = np.full(len(shared), -1)
        while shared.any():
            group, place = np.unravel_index(shared.argmax(), shared.shape)
            places[group], shared[group], shared[:, place] = place, 0, 0
        return places

    def resolutions(self) -> dict[str, list]:
        """Return the earlier resolutions that are still cuts, with the new clusters counted in."""
        earlier, old, own = self._earlier, self._heirs >= 0, int(self.groups.max()) + 1
        before, after = Hierarchy(earlier.merges, 0), Hierarchy(self.merges, 0)
        n_new, found = own - len(np.unique(self.groups[old])), {}
        agreements = dict(zip(earlier.resolutions["k"], earlier.resolutions["agreement"], strict=True))
        for k, agreement in agreements.items():
            labels = before.cut(k)[self._heirs[old]]
            now = (n_old := len(np.unique(labels))) + n_new
            if 0 < now <= len(old):
                cut = after.cut(now)[old]
                if len(np.unique(cut)) == n_old == len(set(zip(cut, labels, strict=True))):
                    found[now] = agreement
        # No views have judged clusters that only an update made, so those have the default's agreement.
        found[own] = found.get(own, agreements.get(len(earlier.cluster_ids), math.nan))
        ks = sorted(found)
        return {"k": ks, "agreement": [found[k] for k in ks]}

    def _parted(self, first: int, second: int) -> bool:
        return self._pool.parted(self._mixture, self._posteriors, first, second)

    def _settle(self) -> None:
        """Put the merges within clusters first, and drop those that join nothing."""
        self.groups = np.unique(self.groups, return_inverse=True)[1]
        ends = self.groups[self.merges[:, :2].astype(np.intp)]
        sets, kept = np.arange(len(self.groups)), []
        for merge in self.merges[np.argsort(ends[:, 0] != ends[:, 1], kind="stable")]:
            first, second = sets[merge[:2].astype(np.intp)]
            if first != second:
                sets[sets == second] = first
                kept.append(merge)
        self.merges = np.array(kept, float).reshape(-1, 3)


def _cheapest(parts: ComponentRows, groups: np.ndarray, schema: Schema) -> tuple[int, int]:
    """Return the two clusters whose rows lose the least likelihood as one, if columns were independent."""
    described, sizes = parts.describe(groups), np.bincount(groups, parts.sizes) + 1e-300
    centres, variances = np.array(described["centre"]), np.array(described["variance"])
    variances = variances + 1e-2 * np.average(variances, 0, sizes) + 1e-300
    a, b = np.triu_indices(len(sizes), 1)
    share = (sizes[a] / (joint := sizes[a] + sizes[b]))[:, None]
    merged = share * variances[a] + (1 - share) * (variances[b] + share * (centres[a] - centres[b]) ** 2)
    own = sizes * np.log(variances).sum(axis=1)
    losses = (joint * np.log(merged).sum(axis=1) - own[a] - own[b]) / 2
    if schema.levels:
        counts = sizes[:, None] * np.array(described["shares"])
        own = log_likelihoods(counts, schema.n_levels)
        losses += own[a] + own[b] - log_likelihoods(counts[a] + counts[b], schema.n_levels)
    # What it takes to tell the two apart is not lost, and slices of one cloud lose no more than that.
    losses += sizes[a] * np.log(share[:, 0]) + sizes[b] * np.log(sizes[b] / joint)
    return int(a[losses.argmin()]), int(b[losses.argmin()])


def _with_round_noise(step: Step, earlier: AutoModel) -> Step:
    """Round the noise's bounds outwards where the batch has widened them, as they are values of rows."""
    fit, before = step.candidate.model, earlier.mixture.fitted.noise_bounds
    if (noise := fit.mixture.noise) is None:
        return step
    cell = np.ldexp(0.5, np.frexp(np.ptp(noise.bounds, axis=0) / 4)[1])
    rounded = np.array([np.floor(noise.bounds[0] / cell), np.ceil(noise.bounds[1] / cell)]) * cell
    noise = replace(noise, bounds=np.where(noise.bounds == before, before, rounded))
    return replace(
        step, candidate=replace(step.candidate, model=replace(fit, mixture=replace(fit.mixture, noise=noise)))
    )


def _choices(
    earlier: AutoModel,
    schema: Schema,
    k: int,
    stated: bool,
    changed: bool,
    resolutions: list[int],
    mixture: StoredMixture,
) -> dict[str, list[str]]:
    """Return the table of choices, with the rows that an update has made untrue written anew."""
    rows, before, n_components = [], earlier.choices, len(mixture.fitted.weights)
    for choice, value, reason in zip(before["choice"], before["value"], before["reason"], strict=True):
        if choice == "clusters":
            if value != str(k) or changed:
                reason = (
                    STATED if stated else "Updates have added new populations, and retired those that faded."
                )
            rows.append((choice, str(k), reason))
            if len(resolutions) > 1:
                nested = "These clusterings nest, and the methods support them best. `cut` gives each."
                rows.append(("resolutions", ", ".join(map(str, resolutions)), nested))
        elif choice == "components" and value != str(n_components):
            rows.append(
                (choice, str(n_components), "Updates have added or retired some since the first fit.")
            )
        elif choice == "categorical" and schema.categorical[value] != earlier.schema.categorical[value]:
            levels = schema.categorical[value]
            pooled = ", of which the last pools the rare ones" * levels.pooled
            rows.append((choice, value, f"It holds {count(len(levels), 'level')}{pooled}."))
        elif choice == "covariance" and value != mixture.scores["covariance_type"]:
            rows.append((choice, "full", "Later rows paid for each component's own correlations."))
        elif choice == "gaps":
            rows.append((choice, value, "A row counts by the values that it has."))
        elif choice != "resolutions":
            rows.append((choice, value, reason))
    return dict(zip(("choice", "value", "reason"), map(list, zip(*rows, strict=True)), strict=True))
