"""Serving a mixture of 8 components in 16 columns, one row at a time, beside scikit-learn's."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import daskcluster as dc
from benchmarks.harness import against, fastest, header, row
from daskcluster import scoring
from tests.support.mixtures import generate

#: Each program loads a model from the folder in its first argument, and answers for one row.
FIRST_ANSWERS = {
    "ours": "from daskcluster.scoring import load; load(sys.argv[1]).predict([[0] * 16])",
    "peer": "import pickle; pickle.load(open(sys.argv[1] + '/peer', 'rb')).predict([[0] * 16])",
}


def run():
    rows = generate(16, 8, 2).rows(20_000, 2)
    names = [f"column {place}" for place in range(16)]
    with tempfile.TemporaryDirectory() as folder:
        dc.fit(dict(zip(names, rows.T, strict=True)), 8).save(folder, report=False)
        peer, scorer = dc.fit(rows, 8).to_sklearn(), scoring.load(folder)
        Path(folder, "peer").write_bytes(pickle.dumps(peer))
        commands = ([sys.executable, "-c", f"import sys; {code}", folder] for code in FIRST_ANSWERS.values())
        ours, theirs = (fastest(5, subprocess.run, command, check=True) for command in commands)
    header("Scoring", "what", "daskcluster.scoring", "scikit-learn", "ratio", "target")
    row("a new process's first answer, s", ours, theirs, ours / theirs, against(0.5, ours <= 0.5))
    requests = [dict(zip(names, values, strict=True)) for values in rows[:1000].tolist()]
    theirs = _milliseconds_each(peer.predict, rows[:1000, None])
    ours = _milliseconds_each(scorer.predict, requests)
    row("a row, ms", ours, theirs, ours / theirs, against(0.3, ours <= 0.3))
    ours = _milliseconds_each(scorer.predict, [request | {names[3]: None} for request in requests])
    row("a row with a gap, ms", ours, "refused", "", "")


def _milliseconds_each(predict, requests):
    return 1000 * fastest(5, lambda: list(map(predict, requests))) / len(requests)
