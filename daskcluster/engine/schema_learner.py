"""What a new fit's schema must learn from a table: the columns' roles, levels and transforms."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from daskcluster.engine.class_counts import read_classes
from daskcluster.engine.mapping import reduce_parts
from daskcluster.engine.progress import Listener, Progress
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import DaskclusterError
from daskcluster.features.interpretation import ONE_HOT, Interpretation, Latitude, role_of_unused
from daskcluster.features.level_counts import (
    DOUBTFUL_WORDS,
    IDS,
    MAX_LEVELS,
    MEASUREMENTS,
    MOST_UNASKED_LEVELS,
    PERSONAL,
    LevelCounts,
    distinct,
    valid_weights,
)
from daskcluster.features.roles import Role
from daskcluster.features.transform_choice import choose_transform, resolve_transforms
from daskcluster.io.columns import NO_VALUES, Everything, logger
from daskcluster.io.source import Part, Source
from daskcluster.io.wrapped_parts import narrowed
from daskcluster.model.classes import KnownClasses
from daskcluster.model.levels import NULL_WORDS, Level, Levels
from daskcluster.model.schema import Schema, split_element
from daskcluster.wording import abridge

# The rows from which columns and transforms are chosen.
_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Features:
    """The parameters that decide a new fit's schema."""

    missing: str = "drop"
    categorical: Any = None
    transforms: Any = None
    screens: bool = False  #: whether the columns' roles are decided, so that some may be left out
    #: An earlier schema whose transforms "auto" chose. A refit keeps them, so that the two models compare.
    previous: Schema | None = None
    used: Schema | None = None  #: that of an earlier model whose columns passed screening, and so stay
    left_out: tuple[tuple[str, str], ...] = ()  #: the columns that it left out, and why
    unit: bool = False
    takes_sparse: bool = False  #: whether the method works on sparse rows as they are
    #: "auto" to look for an embedding among the columns, or the distance of one that is known to be there
    embedding_metric: str | None = None


@dataclass
class SchemaLearner:
    """Learns the columns' roles, levels and transforms, and collects notes for the user."""

    source: Source
    scheduler: Scheduler
    features: Features
    listener: Listener | None
    n_passes: int = 0
    notes: list[str] = field(default_factory=list)
    #: the reason for each text column that is no category
    unusable: dict[str, str] = field(default_factory=dict)

    def read(self, schema: Schema) -> Rows:
        """Complete the schema of the numeric columns, and encode the rows with it.

        The pass that shows the roles is also the reading of the rows, unless the roles change that reading.
        """
        features, everything = self.features, self._wants_everything
        if self.source.categorical:
            schema = self._with_usable_levels(schema) if everything else self._with_levels(schema)
        chooses_transforms = bool(features.transforms) if everything else features.transforms == "auto"
        if not self._judges_columns(schema):
            return self._read_rows(self._with_transforms(schema) if chooses_transforms else schema)
        final = not (chooses_transforms or schema.unit or everything)
        with ExitStack() as stack:
            whole = replace(schema, unit=False, missing="keep" if everything else schema.missing)
            rows = stack.enter_context(self._read_unscreened(whole, final)) if schema.columns else None
            sample = _sample_of(rows) if rows else Sample(*np.empty((3, 0, 0)))
            found = self._interpret(schema, sample, rows)
            schema, roles = found.schema(), self._all_roles(found)
            if schema.na_values and not everything:
                logger.info("Read as missing: %s.", schema.missing_code_list)
            if rows and final and rows.schema == schema:
                stack.pop_all()
                rows.roles = roles
                return rows
        self.source = narrowed(
            self.source, self._in_order(found.left_out | (self.unusable if everything else {})), found.coded
        )
        if chooses_transforms:
            schema = self._with_transforms(schema, replace(sample, values=found.numbers(schema)))
        rows = self._read_rows(schema)
        rows.roles = roles
        return rows

    def classes(self) -> tuple[KnownClasses, list[str]]:
        """Return the known classes, which take a pass to count, and notes on them."""
        earlier = self.features.used.known if self.features.used else None
        return read_classes(self.source, self.scheduler, earlier, self._report_counting)

    @property
    def _wants_everything(self) -> bool:
        return isinstance(self.features.categorical, Everything)

    @property
    def _takes_levels(self) -> bool:
        """Whether categories are clustered without being named."""
        categorical = self.features.categorical
        return self._wants_everything or (isinstance(categorical, str) and categorical == "auto")

    def _judges_columns(self, schema: Schema) -> bool:
        """Return whether roles are decided. With a K, an array or a vector is taken whole."""
        is_table = self.source.named or self.source.style is not None
        scalars = any(not split_element(name) for name in schema.numeric) or (
            self._takes_levels and schema.levels
        )
        return self._wants_everything or bool(self.features.screens and is_table and scalars)

    def _interpret(self, schema: Schema, sample: Sample, rows: Rows | None) -> Interpretation:
        source, features, everything = self.source, self.features, self._wants_everything
        optional = {*source.optional, *(source.categorical if self._takes_levels and not everything else ())}
        optional = {name for name in optional if everything or not split_element(name)}
        latitude = Latitude(
            optional - set(schema.named_transforms),
            self._takes_levels,
            everything,
            source.options.na_values.by_column,
            features.used,
            dict(features.left_out),
        )
        found = Interpretation(schema, sample.values, rows.statistics.n_input if rows else 0, latitude)
        # Values that are too rare for the sample may be one of the K clusters that were asked for.
        varying = np.array(schema.columns)[rows.statistics.deviation > 0] if rows and not everything else ()
        found.decide(self.unusable, set(varying))
        if found.left_out and not everything:
            logger.info("Left out: %s.", abridge(f"{name} ({why})" for name, why in found.left_out.items()))
        if one_hot := [name for name, why in found.left_out.items() if why == ONE_HOT]:
            self.notes.append(
                f"Left out the one-hot columns {abridge(one_hot)}, as categories are. To cluster on them, "
                'name them in `columns`, or give a mixture categorical="auto"; otherwise `exclude` them.'
            )
        return found

    def _all_roles(self, found: Interpretation) -> dict[str, Role]:
        unused = dict(self.source.left_out) | self.unusable
        return found.roles | {name: role_of_unused(why) for name, why in unused.items()}

    def _in_order(self, reasons: dict[str, str]) -> dict[str, str]:
        return {name: reasons[name] for name in self.source.order if name in reasons}

    def _read_rows(self, schema: Schema, reused: bool = True) -> Rows:
        """Read the rows, which takes a pass."""
        rows = Rows(self.source, self.scheduler, schema, self.listener, reused, self.n_passes)
        rows.notes, self.n_passes = self.notes, rows.n_passes
        return rows

    def _read_unscreened(self, schema: Schema, reused: bool) -> Rows:
        """Read the rows in all columns. Gaps that stop that may lie in a column that is to be left out."""
        if schema.missing != "keep":
            with suppress(DaskclusterError):
                return self._read_rows(schema, reused)
        return self._read_rows(replace(schema, missing="keep"), reused=reused and schema.missing == "keep")

    def _with_levels(self, schema: Schema) -> Schema:
        """Return the schema with the categorical columns, whose levels take a pass to count."""
        auto = self._takes_levels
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
        self.unusable = {name: reason for name, reason in unfit.items() if reason}
        levels = {name: self._levels_of(name, item, MAX_LEVELS) for name, item in counts.items()}
        if not (levels or schema.columns):
            raise DaskclusterError(f"There is no column to cluster. {self.notes[-1]}")
        self._note_pooling(levels, counts)
        order = tuple(name for name in self.source.order if not unfit.get(name)) if levels else ()
        return replace(schema, columns=(*schema.columns, *levels), levels=tuple(levels.values()), order=order)

    def _with_usable_levels(self, schema: Schema) -> Schema:
        """Return the schema with every text column that holds categories, and note why the others do not."""
        names, optional, earlier = self.source.categorical, set(self.source.optional), self.features.used
        counts = self._count_levels(
            replace(schema, missing="keep"), names, [n for n in names if n in optional]
        )
        levels, self.unusable = {}, {name: IDS for name in names if name not in counts}
        for name, item in counts.items():
            levels[name] = self._levels_of(
                name, item, MOST_UNASKED_LEVELS if name in optional else MAX_LEVELS
            )
            why = name in optional and levels[name].blank is None and item.unusable(name, levels[name])
            if why and (not earlier or name not in earlier.columns or why in (NO_VALUES, PERSONAL)):
                self.unusable[name] = why
                del levels[name]
        if misspelt := [name for name, why in self.unusable.items() if why == MEASUREMENTS]:
            self.notes.append(
                f"Left out {MEASUREMENTS}: {abridge(misspelt)}. Convert them to numbers, or `exclude` them."
            )
        order = tuple(name for name in self.source.order if name not in self.unusable) if levels else ()
        return replace(schema, columns=(*schema.columns, *levels), levels=tuple(levels.values()), order=order)

    def _levels_of(self, name: str, counts: LevelCounts, most: int) -> Levels:
        earlier = self._earlier_levels(name)
        # A flag stays one on a night when no row is marked, or all are.
        if earlier.blank is not None and len(counts.weights) < 2:
            return earlier
        return replace(
            counts.as_flag(name) or counts.levels(most), gaps=self.source.options.na_values.of(name)
        )

    def _earlier_levels(self, name: str) -> Levels:
        return self.features.used.categorical.get(name, Levels(())) if self.features.used else Levels(())

    def _level_words(self, name: str) -> tuple[Level, ...]:
        """Return the words for a null that are known to be levels of a column."""
        stated = name in self.source.options.na_values.by_column
        return tuple(
            word for word in NULL_WORDS if word and (stated or word in self._earlier_levels(name).values)
        )

    def _draw_sample(self, schema: Schema) -> Sample:
        """Return the rows that choices are made on. It takes a pass."""
        with self._read_rows(schema, reused=False) as rows:
            return _sample_of(rows)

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
            sample = (sample or self._draw_sample(schema)).collapse()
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
        stated = self.source.options.na_values.of
        spellings = {
            name: Levels((*DOUBTFUL_WORDS, *self._level_words(name)), gaps=stated(name)) for name in names
        }
        count = partial(_count_part, schema, spellings, () if tentative else names)
        counts = self._counting_pass(partial(count, dict.fromkeys(names)))
        counts = {
            name: item for name, item in counts.items() if not (name in tentative and item.surely_scattered())
        }
        if bounded := {name: set(item.weights) for name, item in counts.items() if not item.exact}:
            again = self._counting_pass(partial(count, bounded))
            counts |= {name: replace(item, exact=False) for name, item in again.items()}
        return {name: item.without_null_words(self._level_words(name)) for name, item in counts.items()}

    def _counting_pass(self, count: Callable[[Part], object]) -> dict[str, LevelCounts]:
        counts = reduce_parts(count, self.source, self.scheduler, _merge_counts, self._report_counting)
        self.n_passes += 1
        return counts

    def _report_counting(self, done: int) -> None:
        if self.listener:
            self.listener(Progress("finding the levels", done, len(self.source.parts), self.n_passes))


def _sample_of(rows: Rows) -> Sample:
    """Return rows in the input's order, weighted as copies."""
    sample = rows.sample(_SAMPLE_ROWS, np.random.default_rng(0))
    return sample.times(min(_SAMPLE_ROWS, rows.total_weight) / sample.total_weight)


def _count_part(
    schema: Schema,
    spellings: Mapping[str, Levels],
    required: Sequence[str],
    wanted: dict[str, Any],
    part: Part,
) -> dict[str, LevelCounts]:
    """Count the levels in the rows that no gap in a number or a `required` column drops.

    `spellings` say which words are gaps in each column, and `wanted` may limit its levels to a set.
    """
    counts = {name: LevelCounts() for name in wanted}
    for batch in part.batches():
        cells = {name: distinct(batch, name, spellings[name]) for name in {*wanted, *required}}
        weights = valid_weights(batch)
        if schema.missing == "drop":
            gaps = [np.array([v is None for v in cells[name][0]])[cells[name][1]] for name in required]
            weights = weights * schema.keeps(np.column_stack([np.isnan(batch.values), *gaps]))
        counts = _merge_counts(
            counts, {name: LevelCounts.of(*cells[name], weights, wanted[name]) for name in wanted}
        )
    return counts


def _merge_counts(*parts: dict[str, LevelCounts]) -> dict[str, LevelCounts]:
    return {name: reduce(LevelCounts.merge, (part[name] for part in parts)) for name in parts[0]}
