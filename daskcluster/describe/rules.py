"""A short rule for each cluster, with its precision and recall on rows that it was not learnt from."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from daskcluster.describe.conditions import Cells, Conjunction, all_hold, stored_conditions
from daskcluster.describe.rule_rows import HELD_OUT_ONE_IN, LEAST_JUDGED, decoded_cells, draw_reservoir, split
from daskcluster.describe.rule_search import MOST_CONDITIONS, Effort, RuleSearch
from daskcluster.describe.rule_text import RuleWriter, Written, written_levels
from daskcluster.describe.subject import Subject
from daskcluster.engine.mapping import reduce_parts
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.threads import one_blas_thread
from daskcluster.errors import DaskclusterError
from daskcluster.io.source import Part, Source
from daskcluster.io.wrapped_parts import start_of
from daskcluster.methods.mixture.cells import LEAST_ROWS
from daskcluster.methods.prediction import MatchedInput
from daskcluster.model.base import Model
from daskcluster.model.schema import Schema

#: The columns of components.parquet that hold a cluster's rule.
COLUMNS = ("rule", "precision", "recall")
#: The column that holds it in a form that an update can test on new rows.
CONDITIONS = "conditions"
#: The column that says whether an update judged it on rows that were drawn from the model.
DRAWN = "rule_drawn"
#: A fit with more clusters than this stores no rules.
MOST_STORED = 500
#: A rule with no higher F1 score misleads more than it tells. It must also beat taking every row.
LEAST_F1 = 0.5
#: The effort of a fit's search, by the most clusters that it is spent on.
_IN_A_FIT = {
    16: Effort(n_rows=3000, n_counted=500, n_columns=48, n_sweeps=1, n_starts=2),
    MOST_STORED: Effort(n_rows=3000, n_counted=200, n_columns=48, n_sweeps=1, n_starts=1),
}
_ON_REQUEST = Effort(n_rows=20_000, n_counted=4000, n_columns=128, n_sweeps=3, n_starts=3)
_JUDGED_PER_LEARNT, _ENOUGH_JUDGED = 4, 20
_ESTIMATED = "An update has estimated its figures on the earlier rows from the model."
_GIVE_DATA = "Give the data: rules(data)."


class RuleMaker:
    """A sample in two portions, on which the rules of any labelling of it are learnt and judged."""

    def __init__(
        self,
        cells: Callable[[np.ndarray], Cells],
        weights: np.ndarray,
        groups: np.ndarray,
        writer: Callable[[Cells], RuleWriter],
        effort: Effort,
        dropped: Dropped | None = None,
    ) -> None:
        """`cells` gives those of some rows. Each of the `groups`, from zero, gets its share of the rows."""
        self._learnt, self._judged = split(groups, weights, effort.n_rows, _JUDGED_PER_LEARNT * effort.n_rows)
        both, n = cells(np.r_[self._learnt.rows, self._judged.rows]), len(self._learnt.rows)
        self._writer, self._judged_cells, self._dropped = writer(both), [item[n:] for item in both], dropped
        self._search = RuleSearch(
            [item[:n] for item in both],
            self._learnt.weights,
            groups[self._learnt.rows],
            self._writer.usable,
            effort,
        )
        self._rules: dict[Hashable, Conjunction] = {}

    def columns(self, places: np.ndarray, keys: Sequence[Hashable]) -> dict[str, list[Any]]:
        """Return the `COLUMNS` of some clusters, given each row's place among them or −1.

        Clusters of several labellings that have the same key share a rule, and each has its own figures.
        """
        learnt, judged, found = places[self._learnt.rows], places[self._judged.rows], []
        for place, key in enumerate(keys):
            if key not in self._rules:
                self._rules[key] = self._search.rule_for(learnt == place)
            found.append(
                self._judge(self._rules[key], learnt == place, judged == place) or (None, None, None)
            )
        return {name: list(cells) for name, cells in zip(COLUMNS, zip(*found, strict=True), strict=True)}

    def conditions(self, keys: Sequence[Hashable]) -> list[str]:
        """Return the stored form of the rules that `columns` has found, whether they fit or not."""
        return [stored_conditions(self._rules[key]) for key in keys]

    def _judge(
        self, rule: Conjunction, learnt: np.ndarray, own: np.ndarray
    ) -> tuple[str, float, float] | None:
        """Return a rule's text and held-out figures if it fits, given the cluster's rows in both portions."""
        if not rule or (n_judged := np.count_nonzero(own)) < LEAST_JUDGED:
            return None
        held_out = _tally(all_hold(rule, self._judged_cells), own, self._judged.weights)
        known = _tally(all_hold(rule, self._search.cells), learnt, self._learnt.weights)
        # A few held-out rows would refuse a good rule by chance, so the others then have a say.
        hits, taken, size, total = n_judged * held_out + max(0, _ENOUGH_JUDGED - n_judged) * known
        if 2 * hits / (taken + size) <= max(LEAST_F1, 2 * size / (total + size)) or not held_out[0]:
            return None
        hits, taken, size, total = held_out.tolist()
        taken += self._dropped.meeting(rule, taken, total) if self._dropped else 0
        return self._writer.text(rule), hits / taken, hits / size


def _tally(chosen: np.ndarray, own: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weights of the cluster's chosen rows, of all chosen rows, of the cluster and of all rows."""
    return np.array([*(weights[rows].sum() for rows in (chosen & own, chosen, own)), weights.sum()])


@dataclass(frozen=True)
class Dropped:
    """The rows that a fit dropped for their gaps. A query may select them, and they are in no cluster."""

    per_row: float  #: for each row that was fitted
    gap_shares: np.ndarray  #: of those rows, in each column of cells

    @staticmethod
    def of(rows: Rows) -> Dropped | None:
        if not rows.n_dropped:
            return None
        widths = [1] * len(rows.schema.numeric) + [len(item.indicators) or 1 for item in rows.schema.levels]
        shares = np.minimum(rows.statistics.gaps / rows.n_dropped, 1)
        return Dropped(rows.n_dropped / rows.n_rows, np.repeat(shares, widths))

    def meeting(self, rule: Conjunction, taken: float, total: float) -> float:
        """Estimate the weight of the dropped rows that meet a rule, if gaps are random.

        The rule has `taken` this much of the fitted rows' `total` weight.
        """
        if all(condition.takes_gaps and self.gap_shares[condition.column] == 1 for condition in rule):
            return self.per_row * total
        needed = list({condition.column for condition in rule if not condition.takes_gaps})
        return self.per_row * taken * float(np.prod(1 - self.gap_shares[needed]))


def rule_makers(model: Model, rows: Rows) -> Callable[[Sample, np.ndarray], RuleMaker] | None:
    """Return what makes a fit's rules from a sample and its rows' groups, or None if it stores no rules."""
    if _why_none_are_stored(model):
        return None
    schema = model.schema
    effort = next(effort for most, effort in _IN_A_FIT.items() if len(model.cluster_ids) <= most)
    written = cache(partial(_first_written, schema, rows.source))

    def maker(sample: Sample, groups: np.ndarray) -> RuleMaker:
        def cells(some: np.ndarray) -> Cells:
            return decoded_cells(schema, sample.values[some])

        writer = partial(RuleWriter, schema, rows.source, written())
        return RuleMaker(cells, sample.weights, groups, writer, effort, Dropped.of(rows))

    return maker


def _first_written(schema: Schema, source: Source) -> Mapping[str, Written]:
    """Return how the input's first batch writes its levels, which the encoded rows no longer show."""
    if not schema.levels:
        return {}
    return reduce_parts(partial(_written_in, schema), start_of(source, 1), Scheduler(), dict)


def _written_in(schema: Schema, part: Part) -> dict[str, Written]:
    return next((written_levels(schema, batch) for batch in part.batches()), {})


def _why_there_are_none(model: Model) -> str | None:
    if model.is_precomputed:
        return 'With metric="precomputed" the rows have no columns for a rule to test. Fit the table itself.'
    if model.schema.sparse:
        return (
            "A model of sparse rows has no rules, as a few of so many columns say little. Its `summary` "
            "gives each cluster's terms."
        )
    return None


def _why_none_are_stored(model: Model) -> str | None:
    if why := _why_there_are_none(model):
        return why
    if model.schema.embedding or Subject(model).is_wide:
        return (
            "The fit stored no rules, as the coordinates of an embedding mean nothing one by one. See "
            "`typical_rows` and `describe_by`, or search them even so with rules(data)."
        )
    if model.schema.unit:
        return f"The fit stored no rules, as it kept only the rows' directions, not their units. {_GIVE_DATA}"
    if model.provenance.undescribed:
        return f"A fit of many groups stores no rules, which would take most of its time. {_GIVE_DATA}"
    if len(model.cluster_ids) > MOST_STORED:
        return f"A fit stores rules for up to {MOST_STORED} clusters, and this has more. {_GIVE_DATA}"
    return None


def rules_table(model: Model, matched: MatchedInput | None) -> pd.DataFrame:
    """Return each cluster's rule: the stored one, or one that is learnt and judged on some data."""
    columns, sizes = _stored(model) if matched is None else _learnt(model, matched)
    ids = model.cluster_ids
    table = pd.DataFrame(columns, pd.Index(ids, name="cluster")).astype({"precision": float, "recall": float})
    table["rule"] = pd.Series(
        [rule if isinstance(rule, str) else None for rule in columns["rule"]], table.index, object
    )
    if names := model.cluster_names:
        table.insert(0, "name", [names.get(one) for one in ids.tolist()])
    notes = [_note(rule, size, len(ids)) for rule, size in zip(table["rule"], sizes, strict=True)]
    if matched is None and DRAWN in (stored := model.tables["components"]):
        notes = [
            f"{note} {_ESTIMATED}".strip() if drawn else note
            for note, drawn in zip(notes, stored[DRAWN], strict=True)
        ]
    return table.assign(note=notes) if any(notes) else table


def _note(rule: str | None, size: float, k: int) -> str:
    if rule is not None:
        return (
            f"Its recall is that of under {LEAST_ROWS} rows." if size < HELD_OUT_ONE_IN * LEAST_ROWS else ""
        )
    if k == 1:
        return "No short rule fits, as there is no other cluster."
    if size < LEAST_ROWS + LEAST_JUDGED:
        return f"No short rule fits, as one needs {LEAST_ROWS + LEAST_JUDGED} rows."
    return f"No short rule fits, of up to {MOST_CONDITIONS} conditions."


def _stored(model: Model) -> tuple[dict[str, list[Any]], np.ndarray]:
    table = model.tables.get("components", pd.DataFrame())
    if "rule" not in table:
        raise DaskclusterError(
            _why_none_are_stored(model)
            or "The model has no stored rules: it is of an earlier release or a far cut, or was loaded "
            f"without components.parquet. {_GIVE_DATA}"
        )
    return {name: table[name].tolist() for name in COLUMNS}, np.asarray(table.get("rows", table["size"]))


def _learnt(model: Model, matched: MatchedInput) -> tuple[dict[str, list[Any]], np.ndarray]:
    if why := _why_there_are_none(model):
        raise DaskclusterError(why)
    source, schema, ids = matched.source, matched.schema, model.cluster_ids
    drawn = draw_reservoir(source, matched.scheduler, schema, matched.predictor().labeller(), ids)
    if drawn is None or not drawn.groups.any():
        raise DaskclusterError("No row of the input is in a cluster. Check any filters, weights and gaps.")
    writer = partial(RuleWriter, schema, source, drawn.written)
    with one_blas_thread():
        maker = RuleMaker(drawn.cells, drawn.estimated_weights, drawn.groups, writer, _ON_REQUEST)
        columns = maker.columns(drawn.groups - 1, range(len(ids)))
    return columns, np.bincount(drawn.groups, minlength=len(ids) + 1)[1:]
