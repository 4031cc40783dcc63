"""Writing a label for every row of a source, from the workers."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from typing import Any

import pyarrow as pa

from daskcluster.engine.mapping import compute_parts, sent_once
from daskcluster.engine.progress import Listener, Progress
from daskcluster.errors import DaskclusterError
from daskcluster.features.inspection import Inspector, in_words
from daskcluster.features.survey import Survey, joined
from daskcluster.io.file_parts import FilePart, conform
from daskcluster.io.files.listing import is_visible
from daskcluster.io.joined_batches import naming_the_file, rows_by_file
from daskcluster.io.keys import key_codes
from daskcluster.io.options import ReadOptions, StorageOptions
from daskcluster.io.planning import batch_rows
from daskcluster.io.source import Batch, Part, Source
from daskcluster.jobs import increments
from daskcluster.jobs.config import LabelOptions
from daskcluster.jobs.increments import Group
from daskcluster.jobs.label_columns import Labeller, PartLabels, label_results, labeller_of
from daskcluster.methods.method import Method, Predictor
from daskcluster.methods.mixture.mixture_methods import DensityMethod
from daskcluster.methods.registry import method_of
from daskcluster.methods.routing import AnyInput
from daskcluster.model.groups import AnyModel, GroupedModel, Unrouted
from daskcluster.store.labels import Labels, Staging
from daskcluster.store.location import Location

_OUTLINED = ("model", "columns", "n_rows", "n_unlabelled", "unrouted", "noise", "table", "created")
# The other results are floats.
_TYPES = {"label": pa.int64(), "name": pa.string(), "reason": pa.string()}


def check_options(
    options: LabelOptions, method: Method, ids: Iterable[int], named: bool, by: Sequence[str] = ()
) -> None:
    """Refuse what a model of this method cannot write for clusters with these ids, which may be `named`."""
    for name in ("probabilities", "log_density"):
        if getattr(options, name) and not isinstance(method, DensityMethod):
            raise DaskclusterError(
                f"Only a mixture has {name}, and the method is {method.name!r}. "
                "Leave it out, or fit with the method 'gmm'."
            )
    # SQL engines ignore case.
    written = set(_result_names(options, [*ids, "noise"] if method.parameters.get("noise") else ids, named))
    if clashes := [name for name in (*by, *(options.keep or ())) if name.lower() in written]:
        content = " for the clusters' names" if clashes[0].lower() == "name" else ""
        if clashes[0] in by:
            raise DaskclusterError(
                f"The labels must hold each row's group, but they have their own column {clashes[0]!r}"
                f"{content}. Rename that column of `by` in the input."
            )
        raise DaskclusterError(
            f"Cannot keep the column {clashes[0]!r}, as the labels have a column of that name{content}. "
            "Keep another key, or rename it in the input."
        )


def check_model(options: LabelOptions, model: AnyModel) -> None:
    """Refuse what this model cannot write."""
    if isinstance(model, GroupedModel):
        method = method_of(next(iter(model.members.values())))
        check_options(options, method, model.cluster_ids, _is_named(model), model.by)
        return
    check_options(options, method_of(model), model.cluster_ids, _is_named(model))
    label_results(options, Predictor.of(model))


def write_labels(
    matched: AnyInput,
    origin: dict[str, str],
    options: LabelOptions,
    target: Labels,
    listener: Listener | None = None,
    reused: Sequence[Group] = (),
    gate: bool = False,
) -> dict[str, Any]:
    """Replace the labels in `target`, and return what was written. `origin` identifies the model's file.

    `reused` are the present labels of the files that the source lists and does not read. With `gate`,
    empty or broken input is refused, and the present labels stay.
    """
    model, source, kept = matched.model, matched.source, kept_fields(matched, options)
    noise = model.common.noise if isinstance(model, GroupedModel) else model.noise_weight is not None
    names = _result_names(options, [*model.cluster_ids, *["noise"] * noise], _is_named(model))
    made_by, (labeller, inspector) = _made_by(model, origin), labeller_of(matched, options, gate)
    fields = [(name, _TYPES.get(name, pa.float64())) for name in names]
    schema = target.stored(pa.schema([*kept, *fields], metadata={"daskcluster.model": json.dumps(made_by)}))

    def report(done: int) -> None:
        if listener:
            listener(Progress("writing labels", done, len(source.parts), 0))

    with target.new_run() as staging:
        report(0)
        reused = [item if item.offset is None else _cut_out(item, staging, schema, model) for item in reused]
        task = _LabelWriter(labeller, schema, staging, not any(item.parts for item in reused)).label_part
        shared = sent_once(task) if isinstance(model, GroupedModel) else task
        written, surveys = zip(*compute_parts(shared, source, matched.scheduler, report), strict=True)
        if source.verify:
            source.verify()
        groups = increments.in_order(source.files, [*reused, *written])
        if inspector:
            _refuse_broken(inspector, joined(surveys), sum(group.n_rows for group in groups), target)
        parts = [name for group in groups for name in group.parts]
        manifest = {
            "model": made_by,
            "columns": schema.names,
            "n_rows": sum(group.n_rows for group in groups),
            "n_unlabelled": sum(group.n_unlabelled for group in groups),
            **({"unrouted": _unrouted(groups)} if isinstance(model, GroupedModel) else {}),
            **({"noise": True} if noise else {}),
            **({"table": source.table} if source.table else {}),
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "files": [vars(stamp) for stamp in source.files],
            **increments.describe(
                recipe(model, origin, options, source.options), kept, source.widened, groups
            ),
        }
        target.commit(staging, parts, manifest, schema)
    return outline(target, manifest | {"parts": parts})


def _unrouted(groups: Sequence[Group]) -> dict[str, int]:
    """Return how many rows no group's model could take, by the reason."""
    return {reason: sum(group.unrouted[reason] for group in groups) for reason in Unrouted().counts}


def _cut_out(piece: Group, staging: Staging, schema: pa.Schema, model: AnyModel) -> Group:
    """Copy the labels of some files, which share earlier parts with others, into parts of their own."""
    own = replace(piece, parts=[], offset=None, unrouted=Counter())

    def counted(table: pa.Table) -> pa.Table:
        own.n_unlabelled += int((table["label"].to_numpy() < 0).sum())
        if isinstance(model, GroupedModel):
            keys = key_codes(Batch(None, None, str(staging.folder), table), model.by)
            own.unrouted += model.directory.route(*keys)[1].counts
        return table.cast(schema)

    if piece.n_rows:
        rows = range(start := piece.offset or 0, start + piece.n_rows)
        own.parts = staging.write(map(counted, staging.read(piece.parts, rows)), schema)
    return own


def _refuse_broken(inspector: Inspector, survey: Survey | None, n_rows: int, target: Labels) -> None:
    """Refuse an input that has no rows in all, or whose newly read rows have a broken column."""
    if not n_rows:
        cause, remedy = "The input has no rows", "Check the path and any filters"
    elif survey and (faults := inspector.faults(survey)):
        cause = f"The input is unlike the data that the model was fitted to: {in_words(faults)}"
        remedy = "Mend the input or fit again"
    else:
        return
    raise DaskclusterError(
        f"{cause}. Nothing was written, and any labels in {target.folder} are as they were. {remedy}, or "
        "go on even so with --no-gate (gate: false)."
    )


def outline(target: Labels, manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the part of a manifest that a prediction reports."""
    facts = {name: manifest[name] for name in _OUTLINED if name in manifest}
    return {"path": str(target.folder), **facts, "n_parts": len(manifest["parts"])}


def kept_fields(matched: AnyInput, options: LabelOptions) -> pa.Schema:
    """Return the columns that are copied beside the labels."""
    names = _kept_names(matched.model, options)
    return pa.schema([item for item in matched.source.kept or () if item.name in names])


def _kept_names(model: AnyModel, options: LabelOptions) -> list[str]:
    """Return the columns to copy. A group's labels mean nothing without its key, so that is always one."""
    return [*(model.by if isinstance(model, GroupedModel) else ()), *(options.keep or ())]


def _is_named(model: AnyModel) -> bool:
    return bool(model.common.longest_name if isinstance(model, GroupedModel) else model.given_names)


def recipe(model: AnyModel, origin: dict[str, str], options: LabelOptions, reading: ReadOptions) -> str:
    """Return a digest that two runs share if they give a file the same labels."""
    return increments.recipe(_made_by(model, origin), options.stored(), reading)


def _made_by(model: AnyModel, origin: dict[str, str]) -> dict[str, Any]:
    if isinstance(model, GroupedModel):
        return origin | {"method": model.method, "by": list(model.by), "n_groups": len(model.members)}
    return origin | {"method": model.method, "k": int(model.scores["k"])}


def _result_names(options: LabelOptions, ids: Iterable[int | str], named: bool) -> list[str]:
    probabilities = [f"probability_{cluster}" for cluster in ids if options.probabilities]
    others = [name for name in ("log_density", "outlier_score", "reason") if getattr(options, name)]
    return ["label", *(["name"] if named else []), *probabilities, *others]


@dataclass(frozen=True, repr=False)
class _LabelWriter:
    labeller: Labeller
    schema: pa.Schema
    staging: Staging
    write_if_empty: bool  #: true where no reused part is there to carry the schema

    def label_part(self, part: Part) -> tuple[Group, Survey | None]:
        written, labels = Group(part.files if isinstance(part, FilePart) else []), PartLabels()
        if written.files or self.write_if_empty:
            written.parts = self.staging.write(self._tables(part, labels, written), self.schema)
        written.unrouted = +labels.unrouted.counts
        return written, labels.survey

    def _keys(self, batch: Batch) -> list[pa.ChunkedArray]:
        """Return a batch's kept columns, in the types of the output."""
        if batch.kept is None:
            return []
        keys = pa.schema(list(self.schema)[: self.schema.get_field_index("label")])
        return conform(batch.kept.select(keys.names), keys, batch.origin, by_output=True).columns

    def _tables(self, part: Part, labels: PartLabels, written: Group) -> Iterator[pa.Table]:
        step = batch_rows(len(self.schema) + self.labeller.text_width // 8)
        for batch, columns_of in self.labeller.batches(part, labels):
            n_rows = len(batch.values)
            for name, length in rows_by_file(batch):
                written.lengths[name] += length
            keys = naming_the_file(self._keys, batch)
            for start in range(0, n_rows, step):
                results = columns_of(start, min(start + step, n_rows))
                written.n_rows += len(results[0])
                written.n_unlabelled += int((results[0].to_numpy() < 0).sum())
                columns = [*(key.slice(start, step) for key in keys), *results]
                yield pa.Table.from_arrays(columns, self.schema.names).cast(self.schema)


def refuse_output_in_input(folder: Location, data: Sequence[str], options: StorageOptions) -> None:
    for place in data:
        inner, outer = (_resolved(str(location)) for location in (folder, Location.of(place, options)))
        if inner.startswith(outer) and is_visible(inner.removeprefix(outer).split("/")):
            raise DaskclusterError(
                f"The output {folder} is the input or lies inside it, so its files would be read as data. "
                "Choose a folder outside the input."
            )


def refuse_input_in_output(source: Source, folder: Location) -> None:
    """Refuse to read the labels that are about to be replaced, to which a glob or a link may lead."""
    inside = _resolved(str(folder))
    resolved_folder = cache(_resolved)
    for stamp in source.files:
        folder_name, slash, name = stamp.path.rpartition("/")
        linked = not slash or ("://" not in stamp.path and os.path.islink(stamp.path))
        path = _resolved(stamp.path) if linked else f"{resolved_folder(folder_name + slash)}{name}/"
        if path.startswith(inside):
            raise DaskclusterError(
                f"The output {folder} holds the input {stamp.path}, which the labels would replace. "
                "Choose another output."
            )


def _resolved(name: str) -> str:
    return (name if "://" in name else os.path.realpath(name)).rstrip("/") + "/"
