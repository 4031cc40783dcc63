"""Adding rows to an automatic model of embeddings or sparse rows, in which a new topic gets a new cluster."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import xlogy

from daskcluster.engine.rows import Rows
from daskcluster.estimation.sphere_sums import SphereSums
from daskcluster.kernels.criteria import information_criteria
from daskcluster.kernels.moments import Moments
from daskcluster.methods.auto.auto_method import AutoMethod
from daskcluster.methods.auto.explanations import NO_CLUSTERS
from daskcluster.methods.auto.topic_newcomers import Linkage, newcomers
from daskcluster.methods.auto.topic_pipeline import likeliest_spheres, sum_rows
from daskcluster.methods.known.identities import with_classes
from daskcluster.methods.known.samples import KnownRows, codes_of
from daskcluster.methods.known.succession import Holdings
from daskcluster.methods.method import components_table
from daskcluster.methods.mixture.cells import LEAST_ROWS
from daskcluster.methods.succession import Succession, stated_count
from daskcluster.model.automatic import AutoModel, ComponentRows
from daskcluster.model.base import Model
from daskcluster.model.classes import UNKNOWN
from daskcluster.model.spheres import Spheres

# A row is an outlier, and moves no mean, beyond this many times the squared radius of all rows.
_REACH = 32
_MOST_HISTORY = 100


def updated(method: AutoMethod, earlier: AutoModel, rows: Rows, least_id: int) -> Model:
    """Return the model of the earlier rows and these, each in the sphere that it is given on arrival."""
    parts, forget, spheres = earlier.fitted.parts, method.options.forget, earlier.spheres
    assert spheres is not None
    sizes = np.maximum(parts.sizes * forget, 1e-300)
    past = Moments(sizes, parts.means, parts.variances * sizes[:, None])
    found = newcomers(rows, spheres, parts, earlier.provenance.n_rows / earlier.provenance.total_weight)
    if holdings := Holdings.of(earlier, rows):
        found, holdings = _with_new_classes(rows, past, found, holdings)
    start, classes = Moments.join([past, found]), None
    # Classes are never joined to make room, so with any of them a stated K may grow.
    k = None if holdings else stated_count(method.options.n_clusters, earlier, "n_clusters")
    linkage = Linkage.of(earlier, start, k)
    if holdings:
        groups, merges, classes = holdings.regrouped(linkage.groups, linkage.merges)
        linkage = Linkage(groups, merges, 0)
    widened = likeliest_spheres(start, linkage.groups) if len(found.counts) else spheres
    reach = _REACH * float(start.pooled().covariances.sum()) or np.inf
    sums, before = rows.aggregate([partial(sum_rows, item, reach) for item in (widened, spheres)])
    moments = _merged(Moments.join([past, found.times(1e-12)]), sums, widened)

    groups, n_old = linkage.groups, len(sizes)
    shared = np.zeros((len(earlier.cluster_ids), groups.max() + 1))
    np.add.at(shared, (earlier.groups, groups[:n_old]), sizes)
    heirs = shared.argmax(axis=1)
    succession = Succession.of(
        earlier,
        np.bincount(earlier.groups, sizes),
        heirs,
        np.bincount(groups, moments.counts),
        least_id,
        False,
    )
    model: Model = _model(
        earlier, rows, moments, linkage, succession, _scores(earlier, moments, sums, forget)
    )
    scores = (item.log_likelihood / rows.total_weight for item in (sums, before))
    model = succession.applied(model, earlier, "log-likelihood per row", *scores)
    n_clusters = method.options.n_clusters and (k or len(model.cluster_ids))
    model = replace(model, parameters={**earlier.parameters, "n_clusters": n_clusters})
    model = with_classes(model, classes, succession.numbering.ids, earlier)
    if holdings and len(earlier.resolutions["k"]) > 1:
        model = model.with_fitted(resolutions=None)
    if not (k and linkage.n_forced and len(found.counts)):
        return model
    return model.amended(
        f"The batch has a new topic, so distinct clusters were joined to keep K at {k}. To part them again, "
        f"raise K before the next batch: set_params(n_clusters={k + linkage.n_forced})."
    )


def _merged(past: Moments, sums: SphereSums, spheres: Spheres) -> Moments:
    """Add a batch to the components. A figure that would then rest on too few rows stays as it was.

    That happens where the past has faded, or a row is very heavy. The past counts as the fewest rows that it
    can rest on, in Kish's (1965) effective size of a weighted sample.
    """
    both, before = past.merge(sums.e_step(spheres).statistics.moments), past.counts[:, None]
    enough = (before + sums.observed) ** 2 >= before**2 + LEAST_ROWS * sums.squared_weights
    variances = np.where(enough, both.covariances, past.covariances)
    return Moments(both.counts, np.where(enough, both.means, past.means), variances * both.counts[:, None])


def _with_new_classes(
    rows: Rows, past: Moments, found: Moments, holdings: Holdings
) -> tuple[Moments, Holdings]:
    """Return the new components, with one for each class that claims none and has enough known rows."""
    holdings = holdings.extended(np.full(len(found.counts), UNKNOWN))
    if rows.source.known is None or (known := KnownRows.of(rows)) is None:
        return found, holdings
    both, sample, whole = Moments.join([past, found]), known.known, known.whole
    spheres = likeliest_spheres(both, np.arange(len(both.counts)))
    sizes = np.bincount(spheres.positions(whole.values), whole.weights, len(both.counts))
    holdings = holdings.claimed(known, spheres.probabilities(sample.values), sizes)
    homeless = holdings.homeless(known)
    homeless = homeless[known.counts[homeless] >= LEAST_ROWS]
    values = np.where(np.isnan(sample.values), spheres.origin, sample.values)
    seeds = Moments.by_label(values, sample.weights, codes_of(sample), len(known.codes)).take(homeless)
    return Moments.join([found, seeds]), holdings.extended(known.codes[homeless])


def _scores(earlier: AutoModel, moments: Moments, batch: SphereSums, forget: float) -> dict[str, Any]:
    """Return the scores of all rows, whose log-likelihood is that with their labels plus an entropy."""
    scores, (m, d), total = earlier.scores, moments.means.shape, float(moments.counts.sum())
    entropy = forget * (scores["icl"] - scores["bic"]) / 2 + batch.entropy
    variance = likeliest_spheres(moments, np.arange(m)).variance
    squares = total * d * math.log(2 * math.pi * variance) + moments.scatter.sum() / variance
    likelihood = float(xlogy(moments.counts, moments.counts / total).sum() - squares / 2 + entropy)
    n_parameters = scores["n_parameters"] + (m - len(earlier.groups)) * (d + 2)
    return information_criteria(likelihood, entropy, n_parameters, total)


def _model(
    earlier: AutoModel,
    rows: Rows,
    moments: Moments,
    linkage: Linkage,
    succession: Succession,
    criteria: dict[str, Any],
) -> AutoModel:
    numbering, fitted, schema = succession.numbering, earlier.fitted, rows.schema
    groups, (m, d) = np.argsort(numbering.order)[linkage.groups], moments.means.shape
    spheres, ids, k = likeliest_spheres(moments, groups), np.sort(numbering.ids), len(numbering.ids)
    variances = np.maximum(moments.covariances, 0)
    parts = ComponentRows(
        sizes=moments.counts, means=moments.means, variances=variances, shares=np.empty((m, 0))
    )
    arrays = {"weights": spheres.weights, "means": spheres.means, "degenerate": np.zeros(m, bool)}
    mixture = fitted.mixture.changed(
        parameters=fitted.mixture.parameters | {"n_components": m},
        fitted=fitted.mixture.fitted.changed(
            **arrays,
            label_ids=np.arange(m),
            next_id=m,
            covariances=np.full(m, spheres.variance / schema.scale[0] ** 2),
            lower_bound=criteria["log_likelihood"] / moments.counts.sum(),
        ),
        scores=fitted.mixture.scores | criteria | {"k": m},
    )
    described, scores = parts.describe(groups), {**earlier.scores, **criteria, "k": k, "n_components": m}
    fitted = fitted.changed(
        **numbering.fields(),
        weights=np.bincount(groups, spheres.weights),
        means=described["centre"],
        component_clusters=ids[groups],
        mixture=mixture,
        merges=linkage.merges,
        parts=parts,
    )
    if m != len(earlier.groups) or k != len(earlier.cluster_ids):
        first = {"value": str(k), "reason": "An update has added to the topics of the fit."}
        choices = {name: [cell, *fitted.choices[name][1:]] for name, cell in first.items()}
        fitted = fitted.changed(resolutions=None, choices=fitted.choices | choices)
    own = {"centre": spheres.means.tolist(), "variance": np.full((m, d), spheres.variance).tolist()}
    entropy, history = (criteria["icl"] - criteria["bic"]) / 2, earlier.tables.get("history", pd.DataFrame())
    records = history.to_dict("records")[1 - _MOST_HISTORY :]
    last = {
        "iteration": records[-1]["iteration"] + 1 if records else 1,
        "log_likelihood": criteria["log_likelihood"],
    }
    tables = {
        "components": components_table(np.bincount(groups, parts.sizes), 0.0, described, schema).assign(
            cluster=ids
        ),
        "mixture": components_table(parts.sizes, 0.0, own | {"degenerate": arrays["degenerate"]}, schema),
        "sweep": pd.DataFrame(
            [{name: value for name, value in scores.items() if name != "criterion"} | {"best": True}]
        ),
        "history": pd.DataFrame(
            [*records, last | {"entropy": entropy, "q": criteria["log_likelihood"] - entropy}]
        ),
    }
    warnings = tuple(note for note in earlier.warnings if note == NO_CLUSTERS and k == 1)
    return replace(earlier, schema=schema, fitted=fitted, scores=scores, tables=tables, warnings=warnings)
