"""The whole statement: the encoded row, the method's choice, and the columns of the result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlglot import exp

from daskcluster.errors import DaskclusterError
from daskcluster.model.automatic import AutoModel
from daskcluster.model.base import Model
from daskcluster.model.mixtures import EllipticalModel
from daskcluster.model.partitions import CentreModel, MedoidModel, TreeModel
from daskcluster.sql.choice import Choice
from daskcluster.sql.classes import known_labels
from daskcluster.sql.dialects import dialect_named
from daskcluster.sql.encoding import SOURCE, Row, encode, source_column
from daskcluster.sql.mixtures import mixture_choice
from daskcluster.sql.partitions import centre_choice, medoid_choice, tree_choice
from daskcluster.sql.stages import EXACT_REMEDY, Stages, check_terms
from daskcluster.sql.terms import as_text, call, case, node, text
from daskcluster.wording import abridge

_NULL_NOTE = (
    "The label is NULL for a row that predict would refuse, or whose cells SQL cannot read as it does."
)


def statement(
    model: Model, table: str | Sequence[str], dialect: str, keep: Any, approximate: bool
) -> tuple[str, str | None]:
    """Return the query, and how it differs from the model if it does."""
    target = dialect_named(dialect)
    source, names = target.table(table), model.cluster_names
    kept = _kept(keep, ["label", "name"] if names else ["label"])
    if model.schema.sparse or model.is_precomputed:
        kind = "sparse rows" if model.schema.sparse else "precomputed distances"
        raise DaskclusterError(f"A model of {kind} has no table's columns to write SQL for. {EXACT_REMEDY}")
    check_terms(len(model.schema.columns) * len(model.cluster_ids))
    target = target.reading(model.schema.read_columns, model.left_out or ())
    # No step may hide the table.
    stages = Stages(target, "part_" if source.name.lower().startswith("step_") else "step_")
    outputs = {name: node(stages.define(source_column(stages, name), "kept")) for name in kept}
    row = encode(stages, model)
    choice = _choice(stages, model, row, approximate)
    unlabelled = [(choice.unlabelled, None)] if choice.unlabelled else []
    known = known_labels(stages, model, row, choice)
    label = stages.define(
        case([(row.refused, None), *known, (row.dropped, -1), *unlabelled], choice.label), "label"
    )
    outputs["label"] = node(label)
    if names:
        outputs["name"] = as_text(case(((one, text(name)) for one, name in names.items()), of=label))

    columns = [exp.Alias(this=value, alias=target.identifier(name)) for name, value in outputs.items()]
    order = []
    if stages.has_detour and target.numbers_rows:
        order = [node(stages.define(exp.Window(this=call("ROW_NUMBER")), "place"))]
    source.set("alias", exp.TableAlias(this=exp.to_identifier(SOURCE)))
    tables, last = stages.written(source, columns + order)
    select = exp.Select(expressions=columns).from_(last, copy=False)
    # A kept column may have the name of any alias, so each is given with its table.
    for alias in [part for item in columns for part in item.find_all(exp.Var)]:
        alias.replace(exp.column(alias.name, last.name))
    for alias in order:
        select.order_by(exp.column(alias.name, last.name), copy=False)
    caveat = " ".join(filter(None, [choice.caveat, _renaming_note(target.renamed)])) or None
    notes = "".join(f"/* {_harmless(note)} */\n" for note in (_NULL_NOTE, caveat) if note)
    query = f"WITH\n{notes}" + ",\n".join(tables) + f"\n{stages.sql(select)}"
    if target.most_characters and len(query) > target.most_characters:
        raise DaskclusterError(
            f"The query has {len(query):,} characters, and {target.name} takes {target.most_characters:,}. "
            f"Fit fewer clusters or columns, or a simpler covariance_type. {EXACT_REMEDY}"
        )
    return query, caveat


def _choice(stages: Stages, model: Model, row: Row, approximate: bool) -> Choice:
    match model:
        case AutoModel() | EllipticalModel():
            return mixture_choice(stages, model, row, approximate)
        case CentreModel():
            return centre_choice(stages, model, row)
        case MedoidModel():
            return medoid_choice(stages, model, row)
        case TreeModel():
            return tree_choice(stages, model, row, approximate)
    raise DaskclusterError(f"A {model.method} model cannot be written as SQL. {EXACT_REMEDY}")


def _kept(keep: Any, own: list[str]) -> list[str]:
    names = (
        []
        if keep is None
        else list(keep)
        if isinstance(keep, Iterable) and not isinstance(keep, str)
        else [keep]
    )
    if not all(isinstance(name, str) for name in names):
        raise DaskclusterError(f"`keep` takes the names of the table's columns, not {keep!r}.")
    names = list(dict.fromkeys(names))
    # Most engines tell no names apart by their case.
    counts = Counter(name.lower() for name in names + own)
    if clash := next((name for name in names if counts[name.lower()] > 1), None):
        raise DaskclusterError(
            f"`keep` has {clash!r}, and the result has another column of that name. Leave it out, or rename "
            "it in a view of the table."
        )
    return names


def _renaming_note(renamed: Mapping[str, str]) -> str | None:
    if not renamed:
        return None
    return (
        "Some columns' names differ only in case, so the query reads "
        f"{abridge(map(repr, renamed.values()))}, as DuckDB calls the later ones. The table must have them "
        "in the order of the fit."
    )


def _harmless(note: str) -> str:
    """Return a note without the signs by which a column's name could end a comment or a statement."""
    return "".join(sign if sign.isalnum() or sign in " .,%=()_-" else "" for sign in note)
