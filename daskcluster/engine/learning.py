"""What a new schema learns from the rows: which columns to leave out, levels and transforms."""

from collections.abc import Callable, Sequence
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
from daskcluster.features import transforms
from daskcluster.features.levels import IDS, MAX_LEVELS, LevelCounts, Levels, distinct
from daskcluster.features.schema import Schema
from daskcluster.features.screening import CONSTANT, ID, is_named_as_id, screen
from daskcluster.io.columns import NO_VALUES, TIMES, abridge, logger, split_element
from daskcluster.io.source import Part, Source
from daskcluster.io.wrapped_parts import narrowed

# The rows from which columns and transforms are chosen.
_SAMPLE_ROWS = 2000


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


@dataclass
class Learner:
    """It counts its passes, and collects remarks for the user."""

    source: Source
    scheduler: Scheduler
    features: Features
    listener: Listener | None
    n_passes: int = 0
    notes: list[str] = field(default_factory=list)

    def read(self, numeric: Schema) -> Rows:
        """Complete the schema of the numeric columns, and encode the rows with it.

        The pass that finds columns to leave out is also the reading of the rows, unless it finds any.
        """
        schema = self.with_levels(numeric) if self.source.categorical else numeric
        chooses_transforms = self.features.transforms == "auto"
        if not (optional := self.optional(schema)):
            return self.rows(self.with_transforms(schema) if chooses_transforms else schema)
        final = not (chooses_transforms or schema.unit)
        with ExitStack() as stack:
            rows = stack.enter_context(self._unscreened(replace(schema, unit=False), final))
            whole, sample = rows.schema, _sample_of(rows)
            if not (reasons := self._misleading(rows, sample, optional)) and final and whole == schema:
                stack.pop_all()
                return rows
        self.source = narrowed(self.source, reasons)
        schema = schema.select(
            [whole.columns.index(name) for name in schema.input_columns if name not in reasons]
        )
        if chooses_transforms:
            schema = self.with_transforms(
                schema, replace(sample, values=sample.values[:, whole.places_of(schema)])
            )
        return self.rows(schema)

    def rows(self, schema: Schema, reused: bool = True) -> Rows:
        """Read the rows, which takes a pass."""
        rows = Rows(self.source, self.scheduler, schema, self.listener, reused, self.n_passes)
        rows.notes, self.n_passes = self.notes, rows.n_passes
        return rows

    def optional(self, schema: Schema) -> list[str]:
        """Return the numeric columns that may be left out, since nobody named them.

        An array or a vector is one thing, and its centres are expected to be as wide as it is.
        """
        if not (self.features.screens and (self.source.named or self.source.style is not None)):
            return []
        chosen = set(self.source.optional) - set(schema.named_transforms)
        return [name for name in schema.numeric if name in chosen and not split_element(name)]

    def lasting(self, found: dict[str, str]) -> dict[str, str]:
        """Return the reasons that hold for a refit, given those that screening `found` in its own rows.

        A column that the earlier model used stays while it has values, so that the gate sees what became of
        it. An id or a time stays out, as one night's rows may not show what it is. All else is judged anew.
        """
        used = self.features.used.columns if self.features.used else ()
        reasons = {name: why for name, why in found.items() if name not in used or why == NO_VALUES}
        return reasons | {name: why for name, why in self.features.left_out if why in (ID, TIMES)}

    def check_remaining(self, reasons: dict[str, str], n_columns: int) -> dict[str, str]:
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

    def _unscreened(self, schema: Schema, reused: bool) -> Rows:
        """Read the rows in all columns. Gaps that stop that may lie in a column that is to be left out."""
        if schema.missing != "keep":
            with suppress(DaskclusterError):
                return self.rows(schema, reused)
        return self.rows(replace(schema, missing="keep"), reused=reused and schema.missing == "keep")

    def _misleading(self, rows: Rows, sample: Sample, optional: list[str]) -> dict[str, str]:
        """Return the reason to leave out each of the `optional` columns that has one."""
        if len(rows.columns) == 1 and not is_named_as_id(rows.columns[0]):
            return {}
        places, statistics = {name: j for j, name in enumerate(rows.columns)}, rows.statistics
        values = sample.values[:, [places[name] for name in optional]]
        found = screen(values, optional, len(optional), statistics.n_input, self.source.named)
        # Values too rare for the sample may be one of the K clusters that were asked for.
        varies = dict(zip(rows.columns, statistics.deviation > 0, strict=True))
        found = {name: why for name, why in found.items() if why in (ID, TIMES) or not varies[name]}
        reasons = self.lasting(found)
        reasons = self.check_remaining(
            {name: reasons[name] for name in optional if name in reasons}, len(places)
        )
        if reasons:
            logger.info("Left out: %s.", abridge(f"{name} ({why})" for name, why in reasons.items()))
        return reasons

    def with_levels(self, schema: Schema) -> Schema:
        """With the categorical columns."""
        auto = isinstance(self.features.categorical, str) and self.features.categorical == "auto"
        # A gap cannot drop a row until its column is known to be used.
        counts = self._count(schema, self.source.categorical, self.source.categorical * auto)
        unfit = dict.fromkeys(self.source.categorical, IDS if auto else None)
        unfit |= {name: item.unfit(name) for name, item in counts.items() if auto}
        counts = {name: item for name, item in counts.items() if not unfit[name]}
        if auto and schema.missing == "drop" and len(counts) > 1 and any(c.n_gaps for c in counts.values()):
            counts = self._count(schema, list(counts))
        if not auto and schema.missing == "drop" and not any(item.n_cells for item in counts.values()):
            # No row is left. Without levels, every column would be blamed for it.
            counts = self._count(replace(schema, missing="keep"), list(counts))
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

    def sample(self, schema: Schema) -> tuple[Sample, int]:
        """Return the rows that choices are made on, and the number of the input's. It takes a pass."""
        with self.rows(schema, reused=False) as rows:
            return _sample_of(rows), rows.statistics.n_input

    def with_transforms(self, schema: Schema, sample: Sample | None = None) -> Schema:
        """Choose for the columns that have no transform, and that the previous model did not have."""
        previous = self.features.previous
        known = {*(previous.numeric if previous else ()), *schema.named_transforms}
        kept = {
            name: value
            for name, value in (previous.named_transforms if previous else {}).items()
            if name in schema.numeric
        }
        chosen = transforms.resolve(kept, schema.numeric, named=True) | dict(schema.transforms)
        if places := [place for place, name in enumerate(schema.numeric) if name not in known]:
            sample = (sample or self.sample(schema)[0]).collapse()
            found = {place: transforms.choose(sample.values[:, place], sample.weights) for place in places}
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

    def _count(
        self, schema: Schema, names: Sequence[str], tentative: Sequence[str] = ()
    ) -> dict[str, LevelCounts]:
        """A second pass makes bounded counts exact. Of `tentative` columns, plain ids are omitted instead."""
        count = partial(_count_part, schema, () if tentative else names)
        counts = self._pass(partial(count, dict.fromkeys(names)))
        counts = {
            name: item for name, item in counts.items() if not (name in tentative and item.surely_scattered())
        }
        if bounded := {name: set(item.weights) for name, item in counts.items() if not item.exact}:
            again = self._pass(partial(count, bounded))
            counts |= {name: replace(item, exact=False) for name, item in again.items()}
        return counts

    def _pass(self, count: Callable[[Part], object]) -> dict[str, LevelCounts]:
        def report(done: int) -> None:
            if self.listener:
                self.listener(Progress("finding the levels", done, len(self.source.parts), self.n_passes))

        counts = reduce_parts(count, self.source, self.scheduler, _merge, report)
        self.n_passes += 1
        return counts


def _sample_of(rows: Rows) -> Sample:
    """Return rows in the input's order, weighted as copies."""
    sample = rows.sample(_SAMPLE_ROWS, np.random.default_rng(0))
    return sample.times(min(_SAMPLE_ROWS, rows.total_weight) / sample.total_weight)


def _count_part(
    schema: Schema, required: Sequence[str], wanted: dict[str, Any], part: Part
) -> dict[str, LevelCounts]:
    """The levels in the rows that no gap in a number or a `required` column drops.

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
        counts = _merge(
            counts, {name: LevelCounts.of(*cells[name], weights, wanted[name]) for name in wanted}
        )
    return counts


def _merge(*parts: dict[str, LevelCounts]) -> dict[str, LevelCounts]:
    return {name: reduce(LevelCounts.merge, (part[name] for part in parts)) for name in parts[0]}
