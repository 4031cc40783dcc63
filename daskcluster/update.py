"""A whole update: reading new rows as a model's own were read, taking them in, and describing all rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskcluster.describe.subject import sample_to_show
from daskcluster.describe.upkeep import redescribed
from daskcluster.engine.class_counts import with_new_classes
from daskcluster.engine.loading import read
from daskcluster.engine.new_levels import with_new_levels
from daskcluster.engine.progress import Listener
from daskcluster.engine.rows import Rows, snapped, weight_scale
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.threads import one_blas_thread
from daskcluster.errors import DaskclusterError
from daskcluster.features.baseline import Baseline, Cells
from daskcluster.features.roles import CONSTANT
from daskcluster.io.columns import NO_VALUES
from daskcluster.io.options import ReadOptions
from daskcluster.methods.arguments import plain
from daskcluster.methods.auto import topic_updates
from daskcluster.methods.auto import updates as table_updates
from daskcluster.methods.context import FitContext
from daskcluster.methods.kmeans import streaming
from daskcluster.methods.method import Method
from daskcluster.methods.mixture import stepwise
from daskcluster.methods.prediction import MatchedInput
from daskcluster.methods.terms import names_of
from daskcluster.model.base import Model, Provenance, Updates
from daskcluster.model.classes import ClassRule
from daskcluster.plan import Plan
from daskcluster.wording import abridge


def _updated_automatic(method: Any, earlier: Any, rows: Rows, least_id: int) -> Model:
    step = topic_updates.updated if earlier.schema.embedding else table_updates.updated
    return step(method, earlier, rows, least_id)


#: By method, the function of the method, the earlier model, the new rows and the least new id.
_STEPS: dict[str, Callable[[Any, Any, Rows, int], Model]] = {
    "auto": _updated_automatic,
    "gmm": stepwise.updated,
    "student": stepwise.updated,
    "kmeans": streaming.updated,
    "minibatch": streaming.updated,
}
#: These decide what a model's numbers mean, so its earlier rows cannot follow a change in them.
_LASTING_OPTIONS = (
    "metric",
    "standardize",
    "covariance_type",
    "rank",
    "prior",
    "noise",
    "reg_covar",
    "degrees_of_freedom",
)
_DROPPED = "Dropped "


def first_batch(plan: Plan, data: Any, options: ReadOptions, listener: Listener | None, weights: Any) -> Rows:
    """Read a stream's first batch. A column that is constant there may vary later, so it stays."""
    rows = plan.load(data, options, listener, weights=weights)
    constant, empty = (
        [name for name, why in rows.source.left_out if why == cause] for cause in (CONSTANT, NO_VALUES)
    )
    if not (constant or empty):
        return rows
    rows.close()
    if empty:
        raise DaskclusterError(
            f"The first batch has no value at all in {abridge(empty)}. Begin with a batch that has some, "
            "or leave such columns out with `exclude`."
        )
    schema, scheduler = rows.schema, Scheduler()
    used = replace(schema, columns=(*schema.numeric, *constant, *schema.categorical))
    source = plan.open(data, options, weights=weights, parallelism=scheduler.parallelism)
    return read(source, scheduler, replace(plan.features, used=used), listener)


def _class_notes(model: Model, method: Method) -> list[str]:
    """Return what the user should know of an updated model's classes."""
    if (known := model.schema.known) is None or not known.levels.values:
        return []
    notes, k, before = [], len(model.cluster_ids), model.provenance.refit
    if before and before["new"] and (stated := method.parameters[method.k_name]) is not None and k > stated:
        notes.append(f"K has grown to {k}, as clusters are not joined to make room where classes are known.")
    if homeless := [name for name, own in zip(known.names, known.clusters, strict=True) if not own]:
        notes.append(
            f"No cluster could be made for {abridge(homeless)}, whose rows count as unknown. Give more of "
            "them in one batch, or fit all rows again."
        )
    return notes


@dataclass(frozen=True)
class Update:
    """The step from a model to the model of its rows and some new ones."""

    method: Method  #: with the options as they are now, `forget` among them
    earlier: Model
    least_id: int = 0  #: no new cluster gets a lower id
    title: str = "the model"  #: what an error calls it

    def obstacle(self) -> str | None:
        """Return why the model cannot take in more rows, if it cannot."""
        method, earlier = self.method, self.earlier
        if method.name not in _STEPS:
            return f"{method.title} rests on rows that it picks from all the data, and keeps no sums"
        if earlier.method != method.name:
            return f"the model is of the method {earlier.method!r}, not {method.name!r}"
        if "log_likelihood" not in earlier.scores:
            return "the model was made by `marginal`, and has no record of its rows"
        if (before := earlier.parameters.get("known")) != (now := method.parameters.get("known")):
            return f"the model was fitted with known={before!r}, not {now!r}"
        if ClassRule.of(earlier) and (method.parameters[method.k_name] or 0) > len(earlier.cluster_ids):
            return "K was raised, and an update does not divide known classes"
        for name in _LASTING_OPTIONS:
            now = plain(method.parameters.get(name))
            if (before := plain(earlier.parameters.get(name, now))) != now:
                return f"the model was fitted with {name}={before!r}, not {now!r}"
        return None

    def load(self, data: Any, options: ReadOptions, listener: Listener | None, weights: Any = None) -> Rows:
        """Read the new rows by the model's schema, with any new levels added to it.

        Raises:
            NoRowsError: The input is empty, or none of its rows can be used.
        """
        if why := self.obstacle():
            raise DaskclusterError(f"The model cannot be updated, as {why}. Fit it again on all rows.")
        matched = self._open(data, options, weights)
        source, scheduler = matched.source, matched.scheduler
        source = replace(source, feature_names=source.feature_names or names_of(self.earlier))
        schema, notes = with_new_levels(matched.schema, source, scheduler, self._named_categories())
        schema, more = with_new_classes(schema, source, scheduler)
        rows = Rows(
            source, scheduler, schema, listener, n_passes=bool(schema.levels) + (source.known is not None)
        )
        # An input that is matched by position has its own names, which the model does not take on.
        own = self.earlier.schema
        rows.schema = schema if own.sparse else schema.renamed(own.expanded(own.columns))
        rows.columns, rows.notes = own.columns, notes + more
        return rows

    def fit(self, rows: Rows) -> Model:
        """Return the model of all rows so far, with its drift and the figures of those rows."""
        method, earlier = self.method, self._without_batch_notes()
        before, forget = earlier.provenance, float(method.parameters["forget"])
        unit = self._earlier_unit(rows)
        given = before.updates["given_weight"] if before.updates else before.total_weight / unit
        given += rows.total_weight / rows.weight_scale
        # Whether weights are relative is judged on all rows so far, so the past may change its unit too.
        rows.scale_weights(weight_scale(before.n_rows + rows.n_rows, given))
        fading = forget * (rows.weight_scale / unit)
        fader = type(method)(replace(method.options, forget=fading))  # type: ignore[call-arg]
        with one_blas_thread():
            model = _STEPS[method.name](fader, earlier, rows, self.least_id)
            notes = [*rows.source.notes, *rows.notes, *([rows.describe_dropped()] if rows.n_dropped else [])]
            notes += _class_notes(model, method)
            updates = Updates(
                count=before.updates["count"] + 1 if before.updates else 1,
                last_rows=rows.n_rows,
                given_weight=given,
                undescribed=before.updates["undescribed"] if before.updates else 0.0,
                n_notes=len(notes),
            )
            provenance = self._joint_provenance(before, rows, fading)
            lasting = (note for note in model.warnings if note not in notes and not note.startswith(_DROPPED))
            model = replace(
                model,
                parameters=self._parameters(model),
                provenance=provenance.changed(updates=updates, refit=model.provenance.refit),
                warnings=(*notes, *dict.fromkeys(lasting)),
            )
            model = redescribed(model, earlier, rows)
        if rows.source.verify:
            rows.source.verify()
        return model

    def of_new_rows(self, model: Model, rows: Rows) -> Model:
        """Return the result of `fit` with the provenance, the baseline and a sample of the new `rows` alone.

        A gate compares that with the earlier model, as a fault in a few rows hardly shows among all.
        """
        sample = sample_to_show(rows, model.provenance.seed)
        batch = self._batch_provenance(rows)
        own = {name: getattr(batch, name) for name in ("n_rows", "n_dropped", "n_incomplete", "total_weight")}
        own |= {"missing_shares": batch.missing_shares, "constant_columns": batch.constant_columns}
        if not (model.schema.sparse or model.schema.embedding):
            own["baseline"] = Baseline.of(Cells.of(model.schema, sample.values, sample.weights)).stored()
        return replace(model, sample=sample).amended(**own)

    def _open(self, data: Any, options: ReadOptions, weights: Any) -> MatchedInput:
        """Match the input to the model's columns, and keep any text that describes the clusters."""
        missing, text = self.method.options.missing, self.method.options.describe_by
        arguments = {"options": options, "weights": weights, "keep": () if text is None else (text,)}
        return MatchedInput.open(self.earlier, data, missing, self.title, **arguments)

    def _named_categories(self) -> set[str]:
        """Return the categorical columns that the user asked for, by name or by position."""
        given, columns = self.method.options.categorical, self.earlier.schema.input_columns
        keys = [] if given is None else np.array(given, object).ravel().tolist()
        keys += (self.earlier.provenance.column_choice or {}).get("columns", [])
        return {name for place, name in enumerate(columns) if name in keys or place in keys}

    def _without_batch_notes(self) -> Model:
        earlier, before = self.earlier, self.earlier.provenance
        warnings = earlier.warnings[before.updates["n_notes"] if before.updates else 0 :]
        if earlier.method == "minibatch" and "components" in earlier.tables and not before.updates:
            # Early releases counted a stream's last batch, whose mean weight stands for all rows.
            total = float(earlier.tables["components"]["size"].sum())
            n_rows = round(before.n_rows * total / before.total_weight)
            before = replace(before, n_rows=n_rows, total_weight=snapped(total, n_rows))
        return replace(earlier, warnings=warnings, provenance=before)

    def _earlier_unit(self, rows: Rows) -> float:
        """Return the factor on the earlier rows' weights, which earlier releases did not always record."""
        earlier, before = self.earlier, self.earlier.provenance
        if before.weight_scale != 1 or before.updates or before.total_weight != before.n_rows:
            return before.weight_scale
        if recorded := getattr(earlier.fitted, "weight_scale", None):
            return recorded
        return rows.weight_scale if before.reading.get("weights") else 1.0

    def _parameters(self, model: Model) -> dict[str, Any]:
        """Return the options as they are now, with what a sweep chose and with a K that has grown."""
        method, parameters = self.method, self.method.parameters | {"missing": model.schema.missing}
        return parameters | {name: model.parameters[name] for name in (method.k_name, method.variant) if name}

    def _batch_provenance(self, rows: Rows) -> Provenance:
        seed = self.earlier.provenance.seed
        return FitContext(rows, self.method.grid(), rows.schema, seed, []).provenance()

    def _joint_provenance(self, before: Provenance, rows: Rows, fading: float) -> Provenance:
        """Return the provenance of all rows. It lists the latest batch's files alone, so it does not grow."""
        batch, past = self._batch_provenance(rows), fading * before.total_weight
        sides, n_rows = (before, batch), before.n_rows + batch.n_rows
        incomplete = [side.n_incomplete for side in sides if side.n_incomplete is not None]
        # The shares of gaps are of all input rows, dropped ones too, and fade as the weights do.
        faded = fading * before.weight_scale / rows.weight_scale * before.total_weight
        given = (
            before.updates["given_weight"] * before.weight_scale if before.updates else before.total_weight
        )
        inputs = np.array([side.n_rows + side.n_dropped for side in sides]) * [faded / given, 1]
        gaps = {
            name: float(np.average([side.missing_shares.get(name, 0.0) for side in sides], weights=inputs))
            for name in {**before.missing_shares, **batch.missing_shares}
        }
        return replace(
            batch,
            n_rows=n_rows,
            n_dropped=before.n_dropped + batch.n_dropped,
            n_incomplete=sum(incomplete) if incomplete else None,
            missing_shares=gaps,
            total_weight=snapped(past + batch.total_weight, n_rows),
            reading=before.reading | batch.reading,
            k=before.k,
            left_out=before.left_out,
            roles=before.roles,
            column_choice=before.column_choice,
            baseline=before.baseline,
        ).changed(constant_columns=self._constant_columns(rows, batch))

    def _constant_columns(self, rows: Rows, batch: Provenance) -> list[str]:
        """Return the columns that were constant, and in which the new rows have that same value or none."""
        earlier, statistics, found = self.earlier, rows.statistics, []
        for name in earlier.provenance.constant_columns:
            j, same = rows.columns.index(name), name in batch.constant_columns
            if j >= len(rows.schema.numeric):
                same &= rows.schema.categorical[name] == earlier.schema.categorical[name]
            elif statistics.moments.counts[0, j] and "components" in earlier.tables:
                centre = earlier.tables["components"]["centre"].iloc[0][j]
                value = rows.schema.decode(statistics.mean)[j]
                same &= bool(np.isclose(value, centre, rtol=1e-6, atol=0))
            found += [name] if same else []
        return found
