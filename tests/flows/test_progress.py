from uuid import uuid4

from daskcluster.engine.progress import Progress
from daskcluster.flows import artifacts


def test_a_burst_of_events_costs_one_update_and_the_end_always_shows(monkeypatch):
    shown = []
    monkeypatch.setattr(artifacts, "create_progress_artifact", lambda at, *_: shown.append(at) or uuid4())
    monkeypatch.setattr(artifacts, "update_progress_artifact", lambda _, at, text: shown.append(at))
    bar = artifacts.ProgressBar()
    for done in range(1000):
        bar(Progress("reading", done, 1000, 0))
    bar.finish()
    assert shown == [0, 100]


def test_a_server_that_is_away_does_not_stop_the_fit(monkeypatch, caplog):
    def refuse(*_):
        raise ConnectionError

    monkeypatch.setattr(artifacts, "create_progress_artifact", refuse)
    bar = artifacts.ProgressBar()
    bar(Progress("reading", 0, 0, 0))
    bar.finish()
    assert caplog.text.count("did not take the progress") == 1
