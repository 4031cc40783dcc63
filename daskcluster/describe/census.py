"""What a fit records about the rows that have each label, so that a stored model can describe them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from daskcluster.describe.figures import Census
from daskcluster.describe.rules import COLUMNS, CONDITIONS, MOST_STORED, RuleMaker, rule_makers
from daskcluster.describe.subject import CERTAIN, sample_to_show
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.threads import one_blas_thread
from daskcluster.estimation.components import slices
from daskcluster.estimation.hierarchy import Clustered
from daskcluster.features.baseline import Baseline, Cells
from daskcluster.features.chunk import column_resolutions
from daskcluster.methods import separation
from daskcluster.methods.auto.auto_method import AutoMethod, groups_at
from daskcluster.methods.mixture.mixture_methods import DensityMethod
from daskcluster.methods.registry import compiled_predictor, method_of
from daskcluster.methods.samples import most_rows
from daskcluster.model.automatic import AutoModel
from daskcluster.model.base import Model
from daskcluster.model.classes import ClassRule
from daskcluster.model.schema import Schema

# A table within both bounds is described exactly.
_MOST_ROWS, _MOST_VALUES = 2**19, 2**22
# A larger one is described by a sample within these, which costs little beside its fit.
_SAMPLED_ROWS, _SAMPLED_VALUES, _LEAST_SAMPLE = 2**16, 2**20, 1024
# A mixture's labels are counted on at most this many rows.
_MOST_COUNTED = 2**19
# All cuts of an automatic model are described in at most this many figures, from this many values.
_MOST_CUT_FIGURES, _MOST_CUT_VALUES = 2**14, 2**25
# Beyond its resolutions, a model stores the rules of cuts until they have so many distinct clusters.
_MOST_CUT_RULES = 24
# With fewer sampled values than this, a cluster's fitted centre says more than their mean.
_LEAST_SAMPLED = 20


def with_figures(model: Model, rows: Rows) -> Model:
    """Return a model that was just fitted to `rows`, with their figures, rules, baseline and a sample."""
    if isinstance(method_of(model), DensityMethod):
        model = _with_label_counts(model, rows)
    model = replace(model, sample=sample_to_show(rows, model.provenance.seed))
    with one_blas_thread():
        drawn, predictor = DescribedRows.of(model, rows), compiled_predictor(model)
        places = [predictor.places(sample.values, sample.classes) for sample in drawn.samples]
        model = model.with_description(drawn.describe(places, model.cluster_ids))
        if rules := rule_makers(model, rows):
            maker, keys = rules(drawn.census.sample, places[0] + 1), range(len(model.cluster_ids))
            columns = maker.columns(places[0], keys)
            pairs = zip(columns["rule"], maker.conditions(keys), strict=True)
            columns[CONDITIONS] = [rule and conditions for rule, conditions in pairs]
            model = model.with_description({"columns": columns, "provenance": {}})
        if isinstance(model, AutoModel) and not ClassRule.of(model):
            model = model.with_fitted(cuts=_describe_cuts(model, drawn, rules))
        if model.is_precomputed:
            return model
        baseline = Baseline.of(Cells.of(model.schema, model.sample.values, model.sample.weights))
    return model.amended(baseline=baseline.stored())


@dataclass(frozen=True)
class DescribedRows:
    """The rows of a fit on which its clusters are described and judged."""

    census: Census
    neighbourhood: separation.Neighbourhood
    least: int  #: the fewest rows on which a figure may rest
    least_effective: int  #: the same by their effective size

    @staticmethod
    def of(model: Model, rows: Rows) -> DescribedRows:
        """Draw the rows for a model that has just been fitted to them."""
        schema, d = model.schema, len(rows.columns)
        generator = np.random.default_rng(model.provenance.seed)
        size = max(_LEAST_SAMPLE, min(_SAMPLED_ROWS, _SAMPLED_VALUES // d))
        complete = rows.n_rows <= max(size, min(_MOST_ROWS, _MOST_VALUES // d))
        if rows.n_rows == len(shown := model.sample):
            sample = shown
        else:
            sample = rows.sample(rows.n_rows if complete else size, generator)
        near = shown.thin(separation.N_ROWS, generator)
        near = near.times(max(1.0, len(near) / near.total_weight))
        if model.is_precomputed:
            # A matrix of distances has labels to count, and no columns to describe.
            schema = Schema((), named=False)
        steps = (
            column_resolutions(schema, near.values, near.weights, rows.statistics)
            if schema.columns
            else np.empty(0)
        )
        method = method_of(model)
        return DescribedRows(
            Census(schema, sample, complete),
            separation.Neighbourhood(near, method.row_distances(model, near)(slice(None)), steps),
            max(method.least_described, 1 if complete else _LEAST_SAMPLED),
            method.least_described,
        )

    def thinned(self, size: int) -> DescribedRows:
        """Return the same with at most `size` rows to describe."""
        if len(self.census.sample) <= (size := max(size, _LEAST_SAMPLE)):
            return self
        sample = self.census.sample.thin(size, np.random.default_rng(0))
        census = Census(self.census.schema, sample, False)
        return replace(self, census=census, least=max(self.least, _LEAST_SAMPLED))

    @property
    def samples(self) -> tuple[Sample, Sample]:
        """The rows that are described, and those that are judged."""
        return self.census.sample, self.neighbourhood.sample

    def describe(self, places: list[np.ndarray], ids: np.ndarray) -> dict[str, Any]:
        """Return a model's description, given the places among `ids` of both `samples`' rows."""
        census, k = self.census, len(ids)
        columns, whole = census.figures(places[0], k, self.least, self.least_effective).stored()
        found = self.neighbourhood.separation(places[1], k)
        origin: dict[str, Any] = {"figures": whole, "separation": found and found.stored(ids)}
        if census.complete:
            columns["rows"] = np.bincount(places[0] + 1, census.sample.weights, k + 1)[1:].tolist()
            origin["counted_all"] = True
        return {"columns": columns, "provenance": origin}


def _describe_cuts(
    model: AutoModel, drawn: DescribedRows, rules: Callable[[Sample, np.ndarray], RuleMaker] | None
) -> dict[str, Any]:
    """Describe the resolutions and the nearest other cuts by their k, since `cut` has no rows."""
    mixture, offered, own = (
        AutoMethod.of_model(model).mixture(model),
        model.resolutions["k"],
        len(model.cluster_ids),
    )
    ks = np.array(sorted(range(1, len(mixture) + 1), key=lambda k: (k not in offered, abs(k - own))))
    width = 2 * len(model.schema.numeric) + len(model.schema.level_names) + 2
    ks = ks[(ks + 1).cumsum() * width <= _MOST_CUT_FIGURES]
    drawn = drawn.thinned(_MOST_CUT_VALUES // (max(1, len(ks)) * (width + len(mixture))))
    posteriors, cuts = [mixture.posteriors(sample.values) for sample in drawn.samples], {}
    # A cluster is the same group of components in many cuts, so its rule is sought once.
    maker, sought = rules and rules(drawn.census.sample, posteriors[0].argmax(axis=1)), set[bytes]()
    for k in ks.tolist():
        groups = groups_at(model, k)
        places = list(map(Clustered(mixture, groups).likeliest, posteriors))
        cuts[k] = drawn.describe(places, np.arange(k))
        keys = [(groups == place).tobytes() for place in range(k)]
        if k == own and np.array_equal(groups, model.groups) and rules:
            table = model.tables["components"][list(COLUMNS)].astype(object)
            cuts[k]["columns"] |= table.where(table.notna(), None).to_dict("list")
        elif maker and len(sought.union(keys)) <= (MOST_STORED if k in offered else _MOST_CUT_RULES):
            sought.update(keys)
            cuts[k]["columns"] |= maker.columns(places[0], keys)
    return {str(k): cuts[k] for k in sorted(cuts)}


def _with_label_counts(model: Model, rows: Rows) -> Model:
    """Count a mixture's labels on a sample, since the E-step only sums probabilities."""
    size, generator = min(_MOST_COUNTED, most_rows(rows)), np.random.default_rng(model.provenance.seed)
    tally = partial(
        tally_labels,
        compiled_predictor(model).probabilities,
        len(model.cluster_ids),
        rule=ClassRule.of(model),
    )
    counts = label_columns(np.sum(rows.on_sample(size, generator, tally), axis=0), rows.total_weight)
    return model.with_description({"columns": counts, "provenance": {"counted_all": rows.n_rows <= size}})


def tally_labels(
    probabilities: Callable[[np.ndarray], np.ndarray], k: int, sample: Sample, rule: ClassRule | None = None
) -> np.ndarray:
    """Return the (2, k + 1) weight of the certain and of the uncertain rows, by label and then for noise.

    A row whose label the `rule` gives is as certain of it as its other columns alone would be.
    """
    sums = np.zeros(2 * k + 2)
    for some in slices(sample.values, k):
        posteriors = probabilities(sample.values[some])
        labels = posteriors.argmax(axis=1)
        if rule and sample.classes is not None:
            known = sample.take(some).take(covered := rule.covers(sample.classes[some]))
            labels[covered] = np.searchsorted(
                rule.ids, rule.labels(known.values, sample.classes[some][covered])
            )
        unsure = posteriors[np.arange(len(labels)), labels] < CERTAIN
        sums += np.bincount(labels + unsure * (k + 1), sample.weights[some], len(sums))
    return sums.reshape(2, -1)


def label_columns(sums: np.ndarray, total_weight: float) -> dict[str, np.ndarray]:
    """Return the components table's `rows` and `uncertain`, from a tally that stands for `total_weight`."""
    sizes = sums.sum(axis=0)
    with np.errstate(invalid="ignore"):
        return {"rows": sizes[:-1] * (total_weight / sizes.sum()), "uncertain": (sums[1] / sizes)[:-1]}
