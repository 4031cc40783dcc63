"""An update that gets SIGKILL before any change to the disk loses nothing, and counts nothing twice."""

import shutil
from itertools import count

import dask
import pytest

from tests.support.growing_input import Growing
from tests.support.killing import killed_at


@pytest.mark.system
def test_a_kill_at_each_step(tmp_path):
    job, outcomes = Growing(tmp_path), set()
    job.settings |= {"keep_runs": 1}
    job.write(1)
    # A forked process has none of its parent's threads.
    with dask.config.set(scheduler="synchronous"):
        job.run()
        before = shutil.copytree(job.out, tmp_path / "before")
        job.write(2)
        for step in count():
            shutil.rmtree(job.out)
            shutil.copytree(before, job.out)
            job.file(3).unlink(missing_ok=True)
            if not killed_at(step, job.run):
                break
            outcomes.add(job.latest().provenance.n_rows)
            # The next job is in turn a retry, and the next night's.
            job.write(*(later := [3] * (step % 2)))
            job.run()
            assert job.holds(1, 2, *later), step
    assert outcomes == {300, 600}
