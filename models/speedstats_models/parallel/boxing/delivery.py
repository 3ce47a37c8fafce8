"""Two ways to deliver one round of messages between ranks."""

from contextlib import suppress
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from speedstats_models.parallel.boxing.exchange import Messages

_SMALL = 2**17  # bytes
_MOST_STANDING = 128


def deliver_in_batch(outgoing: Messages, incoming: Messages) -> None:
    """NCCL would deadlock on two ranks that each began with a send of its own."""
    batch = [dist.P2POp(dist.isend, tensor, peer) for peer, tensor in outgoing]
    batch += [dist.P2POp(dist.irecv, tensor, peer) for peer, tensor in incoming]
    for work in dist.batch_isend_irecv(batch) if batch else ():
        work.wait()


class Mailboxes:
    """Messages on a gloo group of their own.

    gloo sends nothing until the receiver has said that it is ready, and that handshake is most of a small message's
    time. Training repeats its conversions, so after a small message we at once ask for the next of that size from that
    peer. The size is the tag, and the sender need not know whether a receive stands ready.
    """

    def __init__(self, timeout: timedelta | None) -> None:
        group = dist.new_group(timeout=timeout, backend="gloo")
        assert isinstance(group, dist.ProcessGroup)  # every rank is a member
        self._group = group
        self._standing: dict[tuple[int, int], tuple[Tensor, dist.Work]] = {}

    def deliver(self, outgoing: Messages, incoming: Messages) -> None:
        sends = [self._group.send([tensor], peer, _tag(tensor)) for peer, tensor in outgoing]
        receives = [self._receive(peer, tensor) for peer, tensor in incoming]
        for (peer, tensor), (box, work) in zip(incoming, receives, strict=True):
            work.wait()
            if box is not tensor:
                tensor.view(-1).view(torch.uint8).copy_(box)
            if tensor.nbytes <= _SMALL and len(self._standing) < _MOST_STANDING:
                self._stand_ready(peer, tensor.nbytes)
        for work in sends:
            work.wait()

    def _receive(self, peer: int, tensor: Tensor) -> tuple[Tensor, dist.Work]:
        key = peer, tensor.nbytes
        return self._standing.pop(key) if key in self._standing else self._ask(peer, tensor)

    def _ask(self, peer: int, tensor: Tensor) -> tuple[Tensor, dist.Work]:
        return tensor, self._group.recv([tensor], peer, _tag(tensor))

    def _stand_ready(self, peer: int, size: int) -> None:
        # The peer may have finished and gone. If it is needed again, that receive raises the same error.
        with suppress(RuntimeError):
            self._standing[peer, size] = self._ask(peer, torch.empty(size, dtype=torch.uint8, device="cpu"))


def _tag(tensor: Tensor) -> int:
    return tensor.nbytes if tensor.nbytes <= _SMALL else 0
