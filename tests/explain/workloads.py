"""Steps and models with slowdowns that no machine's noise can hide."""

import os
import signal
import sys
import time
from pathlib import Path


def _decode(ms):
    time.sleep(ms / 1000)


def loader(ms=1, when_profiled=None, file=None):
    def step():
        _decode(ms)
        if file:
            Path(file).write_text(" ".join(sys.modules))
        if when_profiled and "cProfile" in sys.modules:
            FAULTS[when_profiled]()

    return step


FAULTS = {"raise": lambda: 1 / 0, "kill": lambda: os.kill(os.getpid(), signal.SIGKILL), "hang": lambda: time.sleep(60)}


def net():
    from torch import nn

    def block():
        return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU())

    return nn.Sequential(block(), block(), nn.Linear(4, 3))


def stalling():
    """One stall in each phase but the optimizer's, of 40, 30 and 20 ms."""
    import torch

    def batches(size):
        time.sleep(0.04)
        yield torch.randn(size, 4), torch.zeros(size, dtype=torch.long)

    def slow_gradient(_module, _inputs, output):
        output.grad_fn.register_hook(lambda *_: time.sleep(0.02))

    model = net()
    model[1][0].register_forward_pre_hook(lambda *_: time.sleep(0.03))
    model[0][1].register_forward_hook(slow_gradient)
    return {"model": model, "batches": batches}


def straggler():
    model = net()
    model[2].register_forward_pre_hook(lambda *_: time.sleep(0.05 * int(os.environ.get("RANK", "0"))))
    return model
