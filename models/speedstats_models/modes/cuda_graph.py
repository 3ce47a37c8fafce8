"""A whole step as a CUDA graph, after "Whole-network capture" in torch's CUDA notes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from speedstats_models.contract.errors import ModeError
from speedstats_models.modes.step import Outcome

WARM_UP_STEPS = 3  # cuDNN picks its algorithms, and kernels compile and load, none of which a capture allows


class CudaGraph:
    description = "a CUDA graph"

    def __init__(
        self,
        train: Callable[..., Outcome],
        batch: list[Tensor],
        state: list[Tensor],
        sibling: "CudaGraph | None",
    ) -> None:
        """`state` is all that a step changes. A `sibling` lends its memory: the two never run at once."""
        self._device = batch[0].device
        self._batch = [tensor.detach().clone() for tensor in batch]
        self._state = state  # the graph holds bare addresses
        with torch.cuda.device(self._device):
            self._stream: torch.cuda.Stream = sibling._stream if sibling else torch.cuda.Stream()
            with restored(state), torch.random.fork_rng([self._device]):
                self._stream.wait_stream(torch.cuda.current_stream())
                try:
                    with torch.cuda.stream(self._stream):
                        for _ in range(WARM_UP_STEPS):
                            train(*self._batch)
                finally:
                    torch.cuda.current_stream().wait_stream(self._stream)
            self._graph: torch.cuda.CUDAGraph = torch.cuda.CUDAGraph()
            pool = sibling._graph.pool() if sibling else None
            try:
                # "thread_local" lets a data loader's thread go on pinning memory meanwhile. The outer context puts the
                # caller's stream back, which `torch.cuda.graph` omits after a failed capture.
                with (
                    torch.cuda.stream(self._stream),
                    torch.cuda.graph(self._graph, pool, self._stream, capture_error_mode="thread_local"),
                ):
                    self._outcome = train(*self._batch)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:  # the same step has just run uncaptured
                raise ModeError(
                    "graph mode cannot capture this step; it must not wait for the GPU, as `.item()` or a branch on a "
                    f"tensor does: {error.__context__ or error}"
                ) from error

    def __call__(self, *batch: Tensor) -> Outcome:
        with torch.cuda.device(self._device), torch.no_grad():
            for place, tensor in zip(self._batch, batch, strict=True):
                place.copy_(tensor)
            self._graph.replay()
            outcome: Outcome = tree_map_only(Tensor, Tensor.clone, self._outcome)  # the next replay overwrites it
        return outcome


@contextmanager
def restored(tensors: list[Tensor]) -> Iterator[None]:
    """Put the tensors' values back afterwards. They wait on the host, so as not to raise the device's peak memory."""
    saved = {id(tensor): (tensor, tensor.detach().to("cpu", copy=True)) for tensor in tensors}
    try:
        yield
    finally:
        for tensor, value in saved.values():
            if 0 not in tensor.stride():  # an expanded constant cannot be written
                tensor.detach().copy_(value)
