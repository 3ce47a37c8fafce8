"""The line between the trainer and the process of its own that OneFlow runs in."""

import pickle
from multiprocessing.connection import Connection


def send(line: Connection, message: object) -> None:
    """NumPy 1.26 reads NumPy 2's arrays in this protocol, but not in the next."""
    line.send_bytes(pickle.dumps(message, protocol=4))
