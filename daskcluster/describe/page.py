"""A model as HTML: a summary for notebooks, and the whole report."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from itertools import starmap
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from daskcluster.describe import findings, tables
from daskcluster.describe.pictures import draw_images
from daskcluster.describe.subject import Subject
from daskcluster.describe.tables import stored_roles
from daskcluster.engine.threads import one_blas_thread
from daskcluster.features.roles import grouped_roles
from daskcluster.io.files.credentials import redact
from daskcluster.methods.arguments import plain
from daskcluster.model.automatic import AutoModel
from daskcluster.model.base import Model
from daskcluster.model.groups import AnyModel
from daskcluster.store.location import Location
from daskcluster.store.model_files import REPORT, store_report
from daskcluster.wording import abridge, count, number, row_counts, transformed

logger = logging.getLogger("daskcluster")

_MOST_FILES = 20
TEMPLATES = Environment(
    loader=PackageLoader("daskcluster.describe"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)


def summary_html(subject: Subject) -> str:
    """Return an HTML fragment with no pictures, small enough to show after every notebook cell."""
    clusters = tables.cluster_table(subject, 30, 8) if "components" in subject.model.tables else None
    return TEMPLATES.get_template("summary.html").render(_overview(subject), clusters=clusters)


def write_report(subject: Subject, folder: Location) -> None:
    """Write the report into a model's folder."""
    write_page(partial(report_html, subject), folder)


def write_page(make: Callable[[], str], folder: Location) -> None:
    """Store a report. A failure is only logged, so that it cannot cost the model."""
    try:
        with one_blas_thread():
            html = make()
        store_report(folder, html)
    except Exception as error:
        logger.warning("The model is saved, but %s could not be written: %r", folder / REPORT, error)


def report_html(subject: Subject) -> str:
    """Return the report as one page that refers to no other file."""
    model = subject.model
    makers = {"components": tables.cluster_table, "drift": tables.drift_table, "sweep": tables.sweep_table}
    described = "components" in model.tables
    images = draw_images(subject)
    made = {name: make(subject) for name, make in makers.items() if name in model.tables}
    # Wide rows begin with their map, and the list of their clusters follows the cards.
    leading = [image for image in images if subject.is_wide and image.kind == "clusters"]
    listing = made.pop("components") if subject.is_wide else None
    return TEMPLATES.get_template("report.html").render(
        _overview(subject),
        findings=described and findings.findings(subject),
        cards=described and findings.cards(subject),
        key=described and findings.card_legend(subject),
        leading=leading,
        listing=listing,
        pictures=[image for image in images if not image.technical and image not in leading],
        choices=[row for row in zip(*model.choices.values(), strict=True) if not _is_role(row[0], model)],
        roles=sorted(grouped_roles(stored_roles(model)), key=lambda group: bool(group[1].left_out)),
        diagnostics=[image for image in images if image.technical],
        tables=made.values(),
        **provenance_of(model),
    )


def provenance_of(model: AnyModel) -> dict[str, Any]:
    """Return what the template of the provenance shows."""
    files = model.provenance.files
    return {
        "provenance": _provenance(model),
        "files": [redact(stamp["path"]) for stamp in files[:_MOST_FILES]],
        "more_files": max(0, len(files) - _MOST_FILES),
    }


def _is_role(choice: str, model: Model) -> bool:
    """Return whether a choice only repeats what the list of the columns' roles says."""
    roles = {item["role"] for item in model.provenance.roles.values()}
    return bool(roles) and choice in {*roles, "left out", "categorical", "missing code"}


def _overview(subject: Subject) -> dict[str, Any]:
    model = subject.model
    scores, origin = model.scores, model.provenance
    schema = model.schema
    facts = [f"{count(origin.n_rows, 'row')} in {count(len(schema.columns), 'column')}"]
    if schema.sparse:
        facts = [f"{count(origin.n_rows, 'row')} in {count(schema.sparse.width, 'sparse column')}"]
        facts += [f"projected on {len(schema.columns):,} axes"] if schema.sparse.projection else []
    if schema.levels:
        facts.append(f"{len(schema.levels):,} of them categorical")
    if schema.scaling:
        facts.append("standardised")
    if schema.numeric and (family := scores.get("covariance_type")):
        prior = (model.mixture if isinstance(model, AutoModel) else model).parameters.get("prior")
        facts.append(f"{family} covariance with a prior" if prior else f"{family} covariance")
    if len(sweep := model.tables.get("sweep", ())) > 1:
        facts.append(f"the best of {len(sweep):,} candidates by {tables.in_words(scores['criterion'])}")
    title = f"{subject.title}, {count(scores['k'], 'cluster')}"
    sentences = [", ".join(facts)]
    if (noise := model.noise_weight) is not None:
        sentences.append(f"Noise, which has the label -1, has a fitted weight of {noise:.1%}")
    if n_incomplete := origin.n_incomplete:
        sentences.append(f'Gaps are kept (missing="keep"), in {count(n_incomplete, "row")}')
    if schema.transforms:
        sentences.append(f"Fitted as {abridge(starmap(transformed, schema.named_transforms.items()))}")
    if codes := schema.missing_code_list:
        sentences.append(f"Read as missing: {codes}")
    if left_out := model.left_out:
        sentences.append(f"Left out: {abridge(left_out)}")
    return {"title": title, "facts": ". ".join(sentences), "warnings": model.warnings}


def _provenance(model: AnyModel) -> dict[str, str]:
    origin, reading = model.provenance, model.provenance.reading
    facts = {
        "Fitted": origin.created,
        "Rows": row_counts(origin.n_rows, origin.n_incomplete, origin.n_dropped),
        "Total weight": number(origin.total_weight) * (origin.total_weight != origin.n_rows),
        "Columns": abridge(tables.column_names(model.schema)),
        "Left out": abridge(f"{name} ({reason})" for name, reason in (model.left_out or {}).items()),
        "Categorical": abridge(
            f"{name} ({count(len(levels), 'level')})" if levels else name
            for name, levels in model.schema.categorical.items()
        ),
        "Filters": "; ".join(reading.get("filters", ())),
        "Weights": reading.get("weights", ""),
        "Passes over all rows": str(origin.n_passes),
        "Seed": str(origin.seed),
        "Parameters": ", ".join(
            f"{name}={_parameter_text(value)}" for name, value in plain(dict(model.parameters)).items()
        ),
        "Versions": ", ".join(f"{name} {version}" for name, version in origin.versions.items()),
        "Updates": f"{origin.updates['count']:,}. The files, the passes and the drift are the last one's."
        if origin.updates
        else "",
        "Held back": str(origin.held_back or ""),
    }
    if refit := origin.refit:
        facts["Previous model"] = f"fitted {refit['previous_created']}"
        if refit["previous_score"] is not None:
            scores = f"{refit['previous_score']:.6g}, and this model's {refit['score']:.6g}"
            which = "the new" if origin.updates else "these"
            facts["Previous model"] += f"; its {refit['measure']} on {which} rows is {scores}"
    return {name: fact for name, fact in facts.items() if fact}


def _parameter_text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_parameter_text(item)}" for name, item in value.items()) + "}"
    return "[…]" if isinstance(value, list) else str(value)
