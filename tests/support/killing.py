"""Interrupting a writer between any two of its changes to a disk."""

import multiprocessing
import os
import signal
from itertools import count

import pytest
from fsspec.implementations.local import LocalFileSystem


def before_step(patch, step, action, every_call=False):
    """Run `action` just before the disk's `step`th change. With `every_call`, syncs and links count too."""
    steps = count()

    def counted(real):
        def change(*arguments, **keywords):
            if next(steps) == step:
                action()
            return real(*arguments, **keywords)

        return change

    for name in ("pipe_file", "mv", "rm_file"):
        patch.setattr(LocalFileSystem, name, counted(getattr(LocalFileSystem, name)))
    for name in ("fsync", "rename", "link", "mkdir") if every_call else ():
        patch.setattr(os, name, counted(getattr(os, name)))


def killed_at(step, work, every_call=False):
    """Do `work` in a process that gets SIGKILL at that step, and say whether it came to that."""

    def child():
        before_step(pytest.MonkeyPatch(), step, lambda: os.kill(os.getpid(), signal.SIGKILL), every_call)
        work()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(30)
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0
