"""Two stored models side by side."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from daskcluster.errors import DaskclusterError
from daskcluster.estimators.refits import changes, inherit_ids
from daskcluster.jobs.summary import drift_rows, summarize
from daskcluster.store.location import Location
from daskcluster.store.model_files import open_model

_FACTS = ("method", "k", "columns", "n_rows", "n_dropped", "scores", "held_back")


def compare(first: Location, second: Location) -> dict[str, Any]:
    """The second's clusters are matched to the first's as in a refit, whatever their ids are."""
    (before, origin), (after, other) = open_model(first), open_model(second)
    for record, place in ((before, first), (after, second)):
        if "components" not in record.tables:
            raise DaskclusterError(
                f"{place} lacks the components.parquet to match by. Give its whole folder."
            )
    components, constant = after.tables["components"], after.provenance.get("constant_columns", ())
    # A cluster that the first model lacks is new here, even if one of its ancestors had it.
    alone = replace(before, fitted=before.fitted | {"retired": None})
    ids, _, drift = inherit_ids(alone, after.schema, constant, components)
    own = dict(zip(ids.tolist(), components["cluster"].tolist(), strict=True))
    rows = [
        row
        | {
            "cluster": own.get(row["cluster"]),
            "previous_cluster": None if row["status"] == "new" else row["cluster"],
        }
        for row in drift_rows(drift)
    ]
    found = changes(drift)
    sides = [
        {"path": source["path"]} | {name: summary[name] for name in _FACTS}
        for source, summary in ((origin, summarize(before)), (other, summarize(after)))
    ]
    renamed = {word: [own[one] for one in found[word]] for word in ("new", "moved")}
    return {"first": sides[0], "second": sides[1], **found, **renamed, "drift": rows}
