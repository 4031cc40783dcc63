"""The schema of a table of which every usable column is wanted."""

from dataclasses import replace

import numpy as np

from daskcluster.engine.learning import Learner
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.features import transforms
from daskcluster.features.identifiers import PERSONAL
from daskcluster.features.levels import IDS, MAX_LEVELS, MEASUREMENTS, Levels
from daskcluster.features.schema import Schema
from daskcluster.features.screening import is_flag, redundant, screen
from daskcluster.io.columns import NO_VALUES, abridge, split_element
from daskcluster.io.wrapped_parts import narrowed

# Each level costs every component a parameter, so a column that nobody asked for has its rarer ones pooled.
_MOST_UNASKED_LEVELS = 32


class UsableLearner(Learner):
    """It takes two passes, or one where there is no text."""

    def read(self, numeric: Schema) -> Rows:
        return self.rows(self._learn(numeric))

    def _learn(self, schema: Schema) -> Schema:
        """Leave out what would mislead, and take flags for levels. The source loses those columns too."""
        source, previous = self.source, self.features.previous
        used = set(previous.columns) if previous else set()
        optional = set(source.optional) - set(schema.named_transforms)
        levels, reasons = self._usable_levels(replace(schema, missing="keep"), optional, used)
        whole = replace(
            schema, columns=(*schema.columns, *levels), levels=tuple(levels.values()), missing="keep"
        )
        sample, n_input = self.sample(whole) if whole.columns else (Sample(*np.empty((3, 0, 0))), 0)
        found = screen(sample.values, whole.columns, len(whole.numeric), n_input, source.named)
        found |= redundant(sample.values, whole.columns, len(whole.numeric), found)
        reasons |= self.lasting(found)
        reasons = {name: reasons[name] for name in source.order if name in reasons and name in optional}
        reasons = self.check_remaining(reasons, len(source.order))
        self._note_unusable(reasons)
        cells = dict(zip(whole.columns, sample.values.T, strict=True))
        for name in set(whole.numeric) - {*reasons, *schema.named_transforms}:
            flag = name in previous.categorical if previous and name in used else is_flag(cells[name])
            if flag and not split_element(name):
                known = previous.categorical[name].values if previous and name in used else ()
                levels[name] = Levels(
                    tuple(sorted({*known, *map(int, set(cells[name][~np.isnan(cells[name])]))}))
                )
        self.source = source = narrowed(source, reasons, levels)
        schema = replace(
            schema,
            columns=source.columns + source.categorical,
            levels=tuple(levels[name] for name in source.categorical),
            transforms=transforms.resolve(schema.named_transforms, source.columns, named=True),
            order=source.order if source.categorical else (),
        )
        numbers = replace(sample, values=sample.values[:, whole.places_of(schema)])
        return self.with_transforms(schema, numbers) if self.features.transforms else schema

    def _usable_levels(
        self, schema: Schema, optional: set[str], used: set[str]
    ) -> tuple[dict[str, Levels], dict[str, str]]:
        names = self.source.categorical
        counts = self._count(schema, names, [name for name in names if name in optional]) if names else {}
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
