"""Keeping a model's description true of all its rows, as it takes in new ones without the old.

What can be counted is carried forward: labels, the rules' hits, the ranks of oddness and the baseline. What
must be learnt is learnt again from time to time, on the new rows and on stand-ins for the earlier ones.
Other figures are dropped, so that the model's own centres and shares are shown, and named as such.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from daskcluster.describe import figures, rules
from daskcluster.describe.arrivals import Arrival
from daskcluster.describe.outliers import with_updated_oddness
from daskcluster.describe.rule_upkeep import CARRIED, updated_rules
from daskcluster.describe.terms import with_words
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.features.baseline import Baseline, Cells
from daskcluster.methods.mixture.mixture_methods import DensityMethod
from daskcluster.methods.registry import compiled_predictor, method_of
from daskcluster.methods.terms import TERM_ROWS, leading_terms
from daskcluster.model.automatic import AutoModel
from daskcluster.model.base import Model
from daskcluster.model.schema import Schema
from daskcluster.model.steps import InputRows

# Rules and the yardstick are sought again once this share of the weight has come since they last were.
_RENEWAL = 1 / 6
_OF_LABELS = (*figures.COLUMNS, *rules.COLUMNS, *CARRIED, "rows", "uncertain", "terms")
_STALE_TABLES = ("stability", "others")


def redescribed(model: Model, earlier: Model, rows: Rows) -> Model:
    """Return a model that has just taken in `rows`, with its description brought up to date."""
    tables = {**earlier.tables, **model.tables}
    tables = {name: table for name, table in tables.items() if name not in _STALE_TABLES}
    tables["components"] = tables["components"].drop(columns=list(_OF_LABELS), errors="ignore")
    model, updates, refit = replace(model, tables=tables), model.provenance.updates, model.provenance.refit
    assert updates is not None
    assert refit is not None
    arrival = Arrival(model, earlier, rows)
    undescribed = 1 - (1 - updates["undescribed"]) * (1 - arrival.share)
    renews = undescribed >= _RENEWAL or bool(refit["new"] or refit["vanished"])
    columns = updated_rules(arrival, renews) | _terms(arrival, renews)
    if isinstance(method_of(model), DensityMethod) and not model.schema.embedding:
        columns["rows"] = arrival.label_counts()
    origin = {"updates": updates | {"undescribed": 0.0 if renews else undescribed}}
    model = replace(model, sample=arrival.joined_sample()).with_description(
        {"columns": columns, "provenance": origin}
    )
    model = with_updated_oddness(model.amended(baseline=_baseline(model, arrival, renews)), arrival, renews)
    return model.with_fitted(cuts={}) if isinstance(model, AutoModel) else model


def _baseline(model: Model, arrival: Arrival, renews: bool) -> dict[str, Any]:
    if renews and model.sample is not None and not model.schema.sparse:
        return Baseline.of(Cells.of(model.schema, model.sample.values, model.sample.weights)).stored()
    if not (before := Baseline.restore(model.provenance.baseline)).columns:
        return model.provenance.baseline
    cells = Cells.of(model.schema, arrival.batch.values, arrival.batch.weights)
    return before.merged(cells, arrival.share).stored()


def _terms(arrival: Arrival, renews: bool) -> dict[str, Any]:
    """Return each cluster's terms, which are the batch's if that has brought most of its rows."""
    model, rows, column = arrival.model, arrival.rows, arrival.model.parameters.get("describe_by")
    if not (column or model.schema.sparse):
        return {}
    table, before = model.tables["components"], arrival.earlier.tables.get("components", pd.DataFrame())
    terms, outweighed = [], []
    for place, size in zip(arrival.origins, table["size"], strict=True):
        known = place >= 0 and "terms" in before and before["terms"].iloc[place] is not None
        terms.append(list(before["terms"].iloc[place]) if known else [])
        outweighed.append(not known or size > 2 * arrival.fading * before["size"].iloc[place])
    if not (any(outweighed) or (renews and not all(terms))):
        return {"terms": terms}
    if column:
        found = with_words(model, rows, column).tables["components"]["terms"].tolist()
    else:
        sample = _sparse_sample(rows)
        places = compiled_predictor(model).places(model.schema.encode(InputRows(sample.values, "the input")))
        found = leading_terms(sample, places, len(table), rows.source.feature_names)
    triples = zip(terms, found, outweighed, strict=True)
    return {"terms": [new if new and (is_newer or not old) else old for old, new, is_newer in triples]}


def _sparse_sample(rows: Rows) -> Sample:
    """Draw sparse rows as the input has them. Where they were projected, that takes a pass."""
    generator, schema = np.random.default_rng(0), rows.schema
    if schema.stays_sparse or not schema.sparse:
        return rows.sparse_sample(TERM_ROWS, generator)
    plain = Schema((), False, "drop", unit=True, sparse=replace(schema.sparse, projection=None))
    with Rows(rows.source, Scheduler(), plain, reused=False) as raw:
        return raw.sparse_sample(TERM_ROWS, generator)
