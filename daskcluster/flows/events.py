"""The Prefect events of an output, for automations to act on."""

from __future__ import annotations

from typing import Any

from prefect.events import emit_event
from prefect.settings import get_current_settings

from daskcluster.io.files.credentials import redact
from daskcluster.jobs.group_summary import group_drift
from daskcluster.jobs.summary import refit_facts, summarize
from daskcluster.model.document import RUNS
from daskcluster.store.location import Location
from daskcluster.store.model_files import open_model

PUBLISHED, HELD_BACK, DRIFT = (
    "daskcluster.run.published",
    "daskcluster.run.held-back",
    "daskcluster.run.drift",
)
# An event's size is limited, and a model may have thousands of clusters.
_MOST_CLUSTERS = 100


def announce(summary: dict[str, Any], output: str, run: str, promoted: bool = False) -> str | None:
    """Emit what became of a run. If it was published with drift, return that in words."""
    output, refit = redact(output).rstrip("/"), summary.get("refit") or {}
    changed = [row for row in summary.get("drift", ()) if row["status"] != "kept"]
    payload = {
        "output": output,
        "run": run,
        **{name: summary.get(name) for name in ("method", "k", "n_rows", "n_dropped", "gate", "update")},
        **{name: refit.get(name) for name in ("measure", "score", "previous_score")},
        **{word: refit.get(word, [])[:_MOST_CLUSTERS] for word in ("new", "vanished", "moved")},
        "clusters": [
            {name: value for name, value in row.items() if name != "centre_change"}
            for row in changed[:_MOST_CLUSTERS]
        ],
    }
    resource = {"prefect.resource.id": f"daskcluster.output.{output}", "prefect.resource.name": output}
    if summary["held_back"] and not promoted:
        emit_event(HELD_BACK, resource, payload=payload | {"reason": summary["held_back"]})
        return None
    emit_event(PUBLISHED, resource, payload=payload | {"promoted": promoted})
    if promoted or not (drift := refit_facts(refit)["Drift"] if changed else group_drift(summary)):
        return None
    reason = f"The clusters have drifted ({drift})."
    emit_event(DRIFT, resource, payload=payload | {"reason": reason})
    return reason


def announce_promotion(out: Location, output: str, run: str) -> None:
    """Emit the publication of a promoted run, if Prefect's settings name a server in any way.

    `output` is how the user named `out`.
    """
    # Without a server Prefect would start a temporary one, to which nobody listens.
    if get_current_settings().api.url:
        announce(summarize(open_model(out / RUNS / run)[0]), output, run, promoted=True)
