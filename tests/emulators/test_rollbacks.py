"""The commands that look after an output, on each store."""

import json

from tests.support.outputs import REPLACED, Output


def test_a_pinned_run_is_compared_and_promoted_and_the_rollback_holds(store, bucket, tmp_path, capsys):
    out, options = Output(tmp_path, capsys), store.options()
    out.path = f"{bucket}/out"
    flags = [f"--storage-option={name}={value}" for name, value in options.items() if isinstance(value, str)]

    good = out.run(out.write(), storage_options=options)
    out.command("pin", out.path, good, *flags)
    bad = out.run(night := out.write(REPLACED), storage_options=options, keep_runs=1)
    compared = json.loads(out.command("compare", f"{out.path}/runs/{good}", out.path, "--json", *flags))
    assert (len(compared["new"]), len(compared["vanished"])) == (1, 1)

    out.command("promote", out.path, good, *flags)
    again = out.run(night, storage_options=options)
    runs = json.loads(out.command("runs", out.path, "--json", *flags))
    marks = ("latest", "pinned", "rolled_back", "held_back")
    assert {run["run"]: [mark for mark in marks if run[mark]] for run in runs} == {
        good: ["latest", "pinned"],
        bad: ["rolled_back"],
        again: ["held_back"],
    }
