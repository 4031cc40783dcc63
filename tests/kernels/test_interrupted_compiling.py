import subprocess
import sys

PROGRAM = """
import os, signal
import numpy as np
from numba.core.codegen import CPUCodeLibrary

original, pending = CPUCodeLibrary._object_getbuffer_hook, [signal.SIGTERM]

def signalling(module):
    while pending:
        os.kill(os.getpid(), pending.pop())
    return original(module)

CPUCodeLibrary._object_getbuffer_hook = staticmethod(signalling)

from daskcluster.engine.connection import unwinding_on_sigterm
from daskcluster.kernels.compiling import Kernel

with unwinding_on_sigterm():
    Kernel(lambda block: block[0, 0], lambda _: ())(np.ones((1, 1)))
"""


def test_a_signal_that_arrives_in_a_callback_of_llvm_still_ends_the_process():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=False)
    assert result.returncode == 143, result.stderr
