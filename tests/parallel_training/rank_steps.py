"""Steps that differ by rank. None imports a framework."""

import itertools
import json
import os
import signal
import time
from pathlib import Path


def _rank():
    return int(os.environ["RANK"])


def slow_in_turn():
    """In every step one of the two ranks takes 20 ms, and the other none."""
    steps = itertools.count(_rank())
    return lambda: time.sleep(0.02 * (next(steps) % 2))


def telling(folder):
    Path(folder, f"{_rank()}.tmp").write_text(json.dumps({"pid": os.getpid(), **os.environ}))
    Path(folder, f"{_rank()}.tmp").rename(Path(folder, f"{_rank()}.json"))
    return lambda: time.sleep(0.001)


def failing(how):
    """Rank 1 dies or hangs in its second step. Rank 0 then waits for ever, as it would in a collective."""
    steps = itertools.count()

    def step():
        if next(steps):
            if _rank() == 1 and how == "dies":
                print("last words")
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(600)

    return step
