"""Pictures that other processes draw. Each test has a new process, since one with threads is not forked."""

import subprocess
import sys

import pytest
from dask.system import CPU_COUNT

pytestmark = pytest.mark.skipif(sys.platform != "linux" or CPU_COUNT < 2, reason="nothing is forked")

FIT = """
import multiprocessing, sys
import numpy as np
from daskcluster.describe.pictures import draw_images, drawing_process
from daskcluster.describe.subject import Subject

with drawing_process():
    import daskcluster as dc
    [child] = multiprocessing.active_children()
    rows = np.random.default_rng(0).normal(size=(100, 2)) + 8 * np.eye(2).repeat(50, axis=0)
    subject = Subject(dc.fit(rows, 2)._model)
"""


def run(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_they_equal_this_process_s_which_takes_over_if_the_other_is_killed():
    program = """
    theirs = draw_images(subject)
    print("matplotlib" in sys.modules)
    child.kill()
    ours = draw_images(subject)
print("matplotlib" in sys.modules, theirs == ours, sum(bool(image.png) for image in ours))
"""
    imported_before, imported_after, equal, n_drawn = run(FIT + program)
    assert (imported_before, imported_after, equal) == ("False", "True", "True")
    assert int(n_drawn) >= 2


def test_the_other_process_ends_when_this_one_dies():
    program = """
import multiprocessing, os
from daskcluster.describe.pictures import drawing_process

with drawing_process():
    print(len(multiprocessing.active_children()), flush=True)
    os._exit(0)
"""
    # The output ends only once every process that holds it has ended.
    assert run(program) == ["1"]
