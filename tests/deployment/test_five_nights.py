"""The shipped deployments and alerts, left to run on S3."""

import json
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import fsspec
import httpx
import numpy as np
import pandas as pd
import pytest

import daskcluster as dc
from tests.support.deployments import FIT, PREDICT, ended, logs_of, runs_of
from tests.support.servers import serving

PLACES, DRIFTED = [[0, 0], [20, 0], [0, 20]], [[0, 0], [20, 0], [60, 60]]
OUTPUT = "s3://lake/segments"


@pytest.fixture
def alerts(deployed):
    """What the automation of deploy/alerts.py sends to a webhook."""
    received = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with serving(Webhook) as address:
        message = {"subject": "{{subject}}", "body": "{{body}}"}
        block = f"Block(name='hook', url='{address}', json_data={message})"
        imported = "from prefect.blocks.notifications import CustomWebhookNotificationBlock as Block"
        deployed.python("-c", f"{imported}; {block}.save('on-call')")
        for _ in range(2):
            deployed.python(str(Path(__file__).parents[2] / "deploy/alerts.py"), "custom-webhook/on-call")
        yield received


@pytest.mark.timeout(900)
def test_five_nights(deployed, s3_address, alerts):
    options = {"endpoint_url": s3_address, "key": "key", "secret": "secret"}
    s3 = fsspec.filesystem("s3", use_listings_cache=False, **options)
    s3.mkdir("lake")
    deployments, seen = deployed.deploy("s3://lake"), set()
    n_earlier = len(runs_of(deployed, deployments[PREDICT]))

    def command(*arguments):
        return deployed.python("-m", "daskcluster", *arguments)

    def night(day, places=None, factor=1):
        if places is not None:
            rows = np.random.default_rng(day).normal(np.repeat(places, 300, axis=0)) * factor
            frame = pd.DataFrame(rows, columns=["a", "b"]).assign(id=np.arange(len(rows)))
            s3.pipe_file(f"lake/events/day=2025-05-0{day}/rows.parquet", frame.to_parquet())
        date = {"date": f"2025-05-0{day + 1}"}
        run = deployed.client.create_flow_run_from_deployment(deployments[FIT].id, parameters=date)
        return ended(deployed, run).name, logs_of(deployed, run)

    def new_events(n):
        def arrived():
            query = {"filter": {"resource": {"id": [f"daskcluster.output.{OUTPUT}"]}}}
            events = httpx.post(f"{deployed.api}/events/filter", json=query).json()["events"]
            return len(events) >= len(seen) + n and events

        fresh = [event for event in deployed.wait_for(arrived, "the events") if event["id"] not in seen]
        seen.update(event["id"] for event in fresh)
        assert len(fresh) == n
        return {event["event"].removeprefix("daskcluster.run."): event["payload"] for event in fresh}

    def latest():
        return json.loads(s3.cat_file("lake/segments/latest.json"))["run"]

    def ids(places):
        return dc.load(OUTPUT, storage_options=options).predict(np.array(places, float)).tolist()

    def labels(day):
        deployed.wait_for(lambda: s3.glob(f"lake/labels/day=2025-05-0{day}/_labels-*"), "the labels")
        for run in runs_of(deployed, deployments[PREDICT]):
            assert ended(deployed, run).name == "Completed", logs_of(deployed, run)
        found = pd.read_parquet(f"s3://lake/labels/day=2025-05-0{day}", storage_options=options)
        assert found["id"].tolist() == list(range(900))
        return found["label"].tolist()[::300]

    assert night(1, PLACES)[0] == "Completed"
    good, first = latest(), ids(PLACES)
    assert new_events(1)["published"].items() >= {"run": good, "k": 3, "n_rows": 900}.items()
    assert sorted(first) == [0, 1, 2]
    assert labels(1) == first

    state, logs = night(2, DRIFTED)
    drifted, events = latest(), new_events(2)
    assert (state, events["published"]["run"]) == ("Completed", drifted)
    assert (events["drift"]["new"], events["drift"]["vanished"]) == ([3], [first[2]])
    assert "The clusters have drifted" in logs
    assert labels(2) == ids(DRIFTED) == [*first[:2], 3]

    state, logs = night(3, DRIFTED, factor=100)
    held = new_events(1)["held-back"]
    assert (state, latest(), ids(DRIFTED)) == ("HeldBack", drifted, [*first[:2], 3])
    assert held["gate"]["spread_ratio"] == pytest.approx(100, rel=0.2)
    assert held["reason"] in logs

    command("promote", OUTPUT, good)
    assert new_events(1)["published"].items() >= {"run": good, "promoted": True}.items()
    assert night(2)[0] == "HeldBack"
    assert drifted in new_events(1)["held-back"]["reason"]
    assert (latest(), ids(PLACES)) == (good, first)

    assert night(5, PLACES)[0] == "Completed"
    assert new_events(1)["published"]["run"] == latest() != good
    assert labels(5) == ids(PLACES) == first
    assert dc.load(OUTPUT, storage_options=options).get_model().fitted.next_id == 4

    runs = json.loads(command("runs", OUTPUT, "--json"))
    marks = [[mark for mark in ("latest", "held_back", "rolled_back") if run[mark]] for run in runs]
    assert marks == [[], ["rolled_back"], ["held_back"], ["held_back"], ["latest"]]
    assert len(runs_of(deployed, deployments[PREDICT])) == n_earlier + 3
    deployed.wait_for(lambda: len(alerts) >= 3, "the alerts")
    assert [alert["subject"] for alert in alerts] == [
        f"daskcluster.run.{name} in {OUTPUT}" for name in ("drift", "held-back", "held-back")
    ]
    assert "vanished" in alerts[1]["body"]
