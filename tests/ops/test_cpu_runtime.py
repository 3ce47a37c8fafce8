"""Where the CPU kernels' compiled code goes, and which threads run it."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, sys, torch
from speedstats_models.ops import FusedBatchNorm1d
assert "numba" not in sys.modules
torch.set_num_threads(3)
x = torch.randn(4096, 64).exp()
import numba
threads = len(os.listdir("/proc/self/task"))
y = FusedBatchNorm1d(64, activation=None)(x)
assert len(os.listdir("/proc/self/task")) == threads
assert y.mean(0).abs().max() < 1e-4
assert not numba.config.CACHE_DIR
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_code_is_cached_outside_the_package_and_no_thread_is_added(tmp_path):
    env = {**os.environ, "SPEEDSTATS_CACHE": str(tmp_path), "NUMBA_DEBUG_CACHE": "1", "NUMBA_CACHE_DIR": ""}
    env["OPENBLAS_NUM_THREADS"] = "1"  # Numba imports SciPy, whose BLAS would start idle threads.
    first, second = (subprocess.check_output([sys.executable, "-c", SCRIPT], env=env, text=True) for _ in range(2))
    assert f"data saved to '{tmp_path}" in first
    assert f"data loaded from '{tmp_path}" in second
    assert "saved" not in second
