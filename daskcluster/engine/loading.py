"""From an input to its rows, by way of what its schema must learn: columns, levels and transforms."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from daskcluster.engine.mapping import reduce_parts
from daskcluster.engine.progress import Listener, Progress
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import DaskclusterError
from daskcluster.features.level_counts import IDS, MAX_LEVELS, MEASUREMENTS, LevelCounts, distinct
from daskcluster.features.screening import CONSTANT, ID, PERSONAL, is_flag, is_named_as_id, redundant, screen
from daskcluster.features.transform_choice import choose_transform, resolve_transforms
from daskcluster.io.columns import NO_VALUES, TIMES, Everything, logger
from daskcluster.io.opening import Columns, open_source
from daskcluster.io.options import ReadOptions
from daskcluster.io.source import Part, Source
from daskcluster.io.wrapped_parts import narrowed
from daskcluster.model.levels import Levels
from daskcluster.model.schema import Schema, split_element
from daskcluster.wording import abridge

# The rows from which columns and transforms are chosen.
_SAMPLE_ROWS = 2000
# Each level costs every component a parameter, so a column that nobody asked for has its rarer ones pooled.
_MOST_UNASKED_LEVELS = 32


@dataclass(frozen=True)
class Features:
    """The parameters that decide a new fit's schema."""

    missing: str = "drop"
    categorical: Any = None
    transforms: Any = None
    screens: bool = False  #: whether ids, constants and times are left out of the columns that nobody named
    #: An earlier schema whose transforms "auto" chose. A refit keeps them, so that the two models compare.
    previous: Schema | None = None
    used: Schema | None = None  #: that of an earlier model whose columns passed screening, and so stay
    left_out: tuple[tuple[str, str], ...] = ()  #: the columns that it left out, and why
    unit: bool = False


def load(
    data: Any,
    *,
    columns: Columns | None = None,
    weights: Any = None,
    features: Features | None = None,
    options: ReadOptions | None = None,
    listener: Listener | None = None,
    admit: Callable[[Source, Scheduler], None] | None = None,
) -> Rows:
    """Read `data` onto the current Dask client, or else for Dask's threads.

    `admit` may refuse the job once the columns are known, before any row is read.
    """
    scheduler, features = Scheduler(), features or Features()
    choice = {"columns": columns, "categorical": features.categorical, "weights": weights}
    source = open_source(data, options=options or ReadOptions(), parallelism=scheduler.parallelism, **choice)
    if admit:
        admit(source, scheduler)
    return read(source, scheduler, features, listener)


def read(source: Source, scheduler: Scheduler, features: Features, listener: Listener | None) -> Rows:
    """Learn the schema, and encode the rows with it."""
    everything = isinstance(features.categorical, Everything)
    learner = (_AllColumnsLearner if everything else _SchemaLearner)(source, scheduler, features, listener)
    schema = Schema(source.columns, source.named, features.missing, unit=features.unit)
    if isinstance(features.transforms, Mapping):
        schema = replace(
            schema, transforms=resolve_transforms(features.transforms, source.columns, source.named)
        )
    return learner.read(schema)


@dataclass
class _SchemaLearner:
    """Learns which columns to leave out, the levels and the transforms, and collects notes for the user."""

    source: Source
    scheduler: Scheduler
    features: Features
    listener: Listener | None
    n_passes: int = 0
    notes: list[str] = field(default_factory=list)

    def read(self, schema: Schema) -> Rows:
        """Complete the schema of the numeric columns, and encode the rows with it.

        The pass that finds columns to leave out is also the reading of the rows, unless it finds any.
        """
        if self.source.categorical:
            schema = self._with_levels(schema)
        chooses_transforms = self.features.transforms == "auto"
        if not (optional := self._optional_columns(schema)):
            return self._read_rows(self._with_transforms(schema) if chooses_transforms else schema)
        final = not (chooses_transforms or schema.unit)
        with ExitStack() as stack:
            rows = stack.enter_context(self._read_unscreened(replace(schema, unit=False), final))
            whole, sample = rows.schema, _sample_of(rows)
            if not (reasons := self._screen(rows, sample, optional)) and final and whole == schema:
                stack.pop_all()
                return rows
        self.source = narrowed(self.source, reasons)
        schema = schema.select(
            [whole.columns.index(name) for name in schema.input_columns if name not in reasons]
        )
        if chooses_transforms:
            schema = self._with_transforms(
                schema, replace(sample, values=sample.values[:, whole.places_of(schema)])
            )
        return self._read_rows(schema)

    def _read_rows(self, schema: Schema, reused: bool = True) -> Rows:
        """Read the rows, which takes a pass."""
        rows = Rows(self.source, self.scheduler, schema, self.listener, reused, self.n_passes)
        rows.notes, self.n_passes = self.notes, rows.n_passes
        return rows

    def _optional_columns(self, schema: Schema) -> list[str]:
        """Return the numeric columns that may be left out, since nobody named them.

        An array or a vector is one thing, and its centres are expected to be as wide as it is.
        """
        if not (self.features.screens and (self.source.named or self.source.style is not None)):
            return []
        chosen = set(self.source.optional) - set(schema.named_transforms)
        return [name for name in schema.numeric if name in chosen and not split_element(name)]

    def _reasons_for_refit(self, found: dict[str, str]) -> dict[str, str]:
        """Return the reasons that hold for a refit, given those that screening `found` in its own rows.

        A column that the earlier model used stays while it has values, so that the gate sees what became of
        it. An id or a time stays out, as one night's rows may not show what it is. All else is judged anew.
        """
        used = self.features.used.columns if self.features.used else ()
        reasons = {name: why for name, why in found.items() if name not in used or why == NO_VALUES}
        return reasons | {name: why for name, why in self.features.left_out if why in (ID, TIMES)}

    def _check_remaining(self, reasons: dict[str, str], n_columns: int) -> dict[str, str]:
        """Return the reasons, or refuse the table if they leave none of its columns."""
        if len(reasons) == n_columns:
            # Rows that are all the same are one cluster.
            reasons = {name: why for name, why in reasons.items() if why != CONSTANT}
        if len(reasons) == n_columns:
            causes = abridge(f"{name} ({why})" for name, why in reasons.items())
            raise DaskclusterError(
                f"There is no column to cluster, as all are left out: {causes}. To use some of them even so, "
                "name them in `columns`."
            )
        return reasons

    def _read_unscreened(self, schema: Schema, reused: bool) -> Rows:
        """Read the rows in all columns. Gaps that stop that may lie in a column that is to be left out."""
        if schema.missing != "keep":
            with suppress(DaskclusterError):
                return self._read_rows(schema, reused)
        return self._read_rows(replace(schema, missing="keep"), reused=reused and schema.missing == "keep")

    def _screen(self, rows: Rows, sample: Sample, optional: list[str]) -> dict[str, str]:
        """Return the reason to leave out each of the `optional` columns that has one."""
        if len(rows.columns) == 1 and not is_named_as_id(rows.columns[0]):
            return {}
        places, statistics = {name: j for j, name in enumerate(rows.columns)}, rows.statistics
        values = sample.values[:, [places[name] for name in optional]]
        found = screen(values, optional, len(optional), statistics.n_input, self.source.named)
        # Values too rare for the sample may be one of the K clusters that were asked for.
        varies = dict(zip(rows.columns, statistics.deviation > 0, strict=True))
        found = {name: why for name, why in found.items() if why in (ID, TIMES) or not varies[name]}
        reasons = self._reasons_for_refit(found)
        reasons = self._check_remaining(
            {name: reasons[name] for name in optional if name in reasons}, len(places)
        )
        if reasons:
            logger.info("Left out: %s.", abridge(f"{name} ({why})" for name, why in reasons.items()))
        return reasons

    def _with_levels(self, schema: Schema) -> Schema:
        """Return the schema with the categorical columns, whose levels take a pass to count."""
        auto = isinstance(self.features.categorical, str) and self.features.categorical == "auto"
        # A gap cannot drop a row until its column is known to be used.
        counts = self._count_levels(schema, self.source.categorical, self.source.categorical * auto)
        unfit = dict.fromkeys(self.source.categorical, IDS if auto else None)
        unfit |= {name: item.unfit(name) for name, item in counts.items() if auto}
        counts = {name: item for name, item in counts.items() if not unfit[name]}
        if auto and schema.missing == "drop" and len(counts) > 1 and any(c.n_gaps for c in counts.values()):
            counts = self._count_levels(schema, list(counts))
        if not auto and schema.missing == "drop" and not any(item.n_cells for item in counts.values()):
            # No row is left. Without levels, every column would be blamed for it.
            counts = self._count_levels(replace(schema, missing="keep"), list(counts))
        if left_out := [f"{name} ({reason})" for name, reason in unfit.items() if reason]:
            self.notes.append(
                f'categorical="auto" left out {abridge(left_out)}. To use such a column, name it in '
                "`categorical`; otherwise `exclude` it."
            )
        levels = {name: item.levels() for name, item in counts.items()}
        if not (levels or schema.columns):
            raise DaskclusterError(f"There is no column to cluster. {self.notes[-1]}")
        self._note_pooling(levels, counts)
        order = tuple(name for name in self.source.order if not unfit.get(name)) if levels else ()
        return replace(schema, columns=(*schema.columns, *levels), levels=tuple(levels.values()), order=order)

    def _draw_sample(self, schema: Schema) -> tuple[Sample, int]:
        """Return the rows that choices are made on, and the number of the input's. It takes a pass."""
        with self._read_rows(schema, reused=False) as rows:
            return _sample_of(rows), rows.statistics.n_input

    def _with_transforms(self, schema: Schema, sample: Sample | None = None) -> Schema:
        """Choose transforms for the columns that have none, and that the previous model did not have."""
        previous = self.features.previous
        known = {*(previous.numeric if previous else ()), *schema.named_transforms}
        kept = {
            name: value
            for name, value in (previous.named_transforms if previous else {}).items()
            if name in schema.numeric
        }
        chosen = resolve_transforms(kept, schema.numeric, named=True) | dict(schema.transforms)
        if places := [place for place, name in enumerate(schema.numeric) if name not in known]:
            sample = (sample or self._draw_sample(schema)[0]).collapse()
            found = {place: choose_transform(sample.values[:, place], sample.weights) for place in places}
            chosen |= {place: transform for place, transform in found.items() if transform}
        return replace(schema, transforms=dict(sorted(chosen.items())))

    def _note_pooling(self, levels: dict[str, Levels], counts: dict[str, LevelCounts]) -> None:
        pooled = [
            f"{name} ({1 - counts[name].share(item):.1%} of rows)"
            for name, item in levels.items()
            if item.pooled
        ]
        if pooled:
            self.notes.append(
                f"Beyond {MAX_LEVELS:,} levels, the rare ones are pooled into one: {abridge(pooled)}."
            )

    def _count_levels(
        self, schema: Schema, names: Sequence[str], tentative: Sequence[str] = ()
    ) -> dict[str, LevelCounts]:
        """Count the levels, in a second pass if the first overflowed. Omit `tentative` columns of ids."""
        count = partial(_count_part, schema, () if tentative else names)
        counts = self._counting_pass(partial(count, dict.fromkeys(names)))
        counts = {
            name: item for name, item in counts.items() if not (name in tentative and item.surely_scattered())
        }
        if bounded := {name: set(item.weights) for name, item in counts.items() if not item.exact}:
            again = self._counting_pass(partial(count, bounded))
            counts |= {name: replace(item, exact=False) for name, item in again.items()}
        return counts

    def _counting_pass(self, count: Callable[[Part], object]) -> dict[str, LevelCounts]:
        def report(done: int) -> None:
            if self.listener:
                self.listener(Progress("finding the levels", done, len(self.source.parts), self.n_passes))

        counts = reduce_parts(count, self.source, self.scheduler, _merge_counts, report)
        self.n_passes += 1
        return counts


def _sample_of(rows: Rows) -> Sample:
    """Return rows in the input's order, weighted as copies."""
    sample = rows.sample(_SAMPLE_ROWS, np.random.default_rng(0))
    return sample.times(min(_SAMPLE_ROWS, rows.total_weight) / sample.total_weight)


def _count_part(
    schema: Schema, required: Sequence[str], wanted: dict[str, Any], part: Part
) -> dict[str, LevelCounts]:
    """Count the levels in the rows that no gap in a number or a `required` column drops.

    `wanted` may limit each column's to a set.
    """
    counts = {name: LevelCounts() for name in wanted}
    for batch in part.batches():
        cells = {name: distinct(batch, name) for name in {*wanted, *required}}
        weights = np.ones(len(batch.values)) if batch.weights is None else batch.weights
        # Encoding refuses the weights that are not valid.
        weights = np.where((weights > 0) & np.isfinite(weights), weights, 0)
        if schema.missing == "drop":
            gaps = [np.array([v is None for v in cells[name][0]])[cells[name][1]] for name in required]
            weights = weights * schema.keeps(np.column_stack([np.isnan(batch.values), *gaps]))
        counts = _merge_counts(
            counts, {name: LevelCounts.of(*cells[name], weights, wanted[name]) for name in wanted}
        )
    return counts


def _merge_counts(*parts: dict[str, LevelCounts]) -> dict[str, LevelCounts]:
    return {name: reduce(LevelCounts.merge, (part[name] for part in parts)) for name in parts[0]}


class _AllColumnsLearner(_SchemaLearner):
    """Learns the schema of a table of which every usable column is wanted, in at most two passes."""

    def read(self, schema: Schema) -> Rows:
        """Leave out what would mislead, and take flags for levels. The source loses those columns too."""
        source, previous = self.source, self.features.previous
        used = set(previous.columns) if previous else set()
        optional = set(source.optional) - set(schema.named_transforms)
        levels, reasons = self._usable_levels(replace(schema, missing="keep"), optional, used)
        whole = replace(
            schema, columns=(*schema.columns, *levels), levels=tuple(levels.values()), missing="keep"
        )
        sample, n_input = self._draw_sample(whole) if whole.columns else (Sample(*np.empty((3, 0, 0))), 0)
        found = screen(sample.values, whole.columns, len(whole.numeric), n_input, source.named)
        found |= redundant(sample.values, whole.columns, len(whole.numeric), found)
        reasons |= self._reasons_for_refit(found)
        reasons = {name: reasons[name] for name in source.order if name in reasons and name in optional}
        reasons = self._check_remaining(reasons, len(source.order))
        self._note_unusable(reasons)
        cells = dict(zip(whole.columns, sample.values.T, strict=True))
        for name in set(whole.numeric) - {*reasons, *schema.named_transforms}:
            flag = name in previous.categorical if previous and name in used else is_flag(cells[name])
            if flag and not split_element(name):
                known = previous.categorical[name].values if previous and name in used else ()
                seen = map(int, set(cells[name][~np.isnan(cells[name])]))
                levels[name] = Levels(tuple(sorted({*known, *seen})))
        self.source = source = narrowed(source, reasons, levels)
        schema = replace(
            schema,
            columns=source.columns + source.categorical,
            levels=tuple(levels[name] for name in source.categorical),
            transforms=resolve_transforms(schema.named_transforms, source.columns, named=True),
            order=source.order if source.categorical else (),
        )
        numbers = replace(sample, values=sample.values[:, whole.places_of(schema)])
        return self._read_rows(self._with_transforms(schema, numbers) if self.features.transforms else schema)

    def _usable_levels(
        self, schema: Schema, optional: set[str], used: set[str]
    ) -> tuple[dict[str, Levels], dict[str, str]]:
        names = self.source.categorical
        counts = (
            self._count_levels(schema, names, [name for name in names if name in optional]) if names else {}
        )
        levels, reasons = {}, dict.fromkeys(set(names) - set(counts), IDS)
        for name, item in counts.items():
            levels[name] = item.levels(_MOST_UNASKED_LEVELS if name in optional else MAX_LEVELS)
            why = item.unfit(name) or (item.mostly_single() and IDS)
            why = why or (item.share(levels[name]) < 0.5 and "too many levels")
            if why and name in optional and (name not in used or why in (NO_VALUES, PERSONAL)):
                reasons[name] = why
                del levels[name]
        return levels, reasons

    def _note_unusable(self, reasons: dict[str, str]) -> None:
        if misspelt := [name for name, why in reasons.items() if why == MEASUREMENTS]:
            self.notes.append(
                f"Left out {MEASUREMENTS}: {abridge(misspelt)}. Convert them to numbers, or `exclude` them."
            )
