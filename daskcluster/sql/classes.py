"""The label of a row whose class is known."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskcluster.model.classes import UNKNOWN
from daskcluster.sql.choice import Choice, best_of
from daskcluster.sql.encoding import Row
from daskcluster.sql.level_codes import UNSURE, level_code
from daskcluster.sql.stages import Stages
from daskcluster.sql.terms import Term, case, equals, node, text


def known_labels(stages: Stages, model: Any, row: Row, choice: Choice) -> list[tuple[Term, Term]]:
    """Return a condition and a label for each class that has a cluster. The table may lack their column."""
    if (known := model.schema.known) is None or (owners := known.owners(model.cluster_ids)).max() == UNKNOWN:
        return []
    cell = stages.define(stages.dialect.fill(stages.dialect.optional_cell, text(known.column)), "t")
    code = level_code(stages, node(cell), known.levels)
    branches: list[tuple[Term, Term]] = [(equals(code, UNSURE), None)]
    for owner in np.unique(owners[owners != UNKNOWN]).tolist():
        own = np.flatnonzero(owners == owner)
        ids = model.cluster_ids[own].tolist()
        label: Term = ids[model.fitted.weights[own].argmax()]
        if len(own) > 1:
            unlabelled = [(choice.unlabelled, None)] if choice.unlabelled else []
            likeliest = best_of(stages, "GREATEST", [choice.scores[place] for place in own.tolist()], ids)
            label = case([(row.dropped, label), *unlabelled], likeliest)
        branches.append((equals(code, owner), label))
    return branches
