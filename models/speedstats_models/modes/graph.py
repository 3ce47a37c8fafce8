"""`graph`: the whole step is built once, then replayed."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_map_only

from speedstats_models.contract.errors import UnsupportedError
from speedstats_models.modes import host_state
from speedstats_models.modes.cpu_graph import CpuGraph
from speedstats_models.modes.cuda_graph import CudaGraph
from speedstats_models.modes.schedule import Hyperparameters
from speedstats_models.modes.step import Outcome, Step
from speedstats_models.modes.updates import for_graph

KEPT_GRAPHS = 8


class GraphStep(Step):
    """A step that is one CUDA graph on a GPU, and one traced graph on a CPU.

    A graph holds for one input shape and one setting of the model (`train()` or `eval()`, frozen weights, dropout
    rates); each new one gets a graph of its own. Building does not train the model. Gradients live inside the graph,
    so `.grad` is None between steps.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Takes `Step`'s arguments."""
        super().__init__(*args, **kwargs)
        if self.device.type not in ("cpu", "cuda"):
            raise UnsupportedError(f"graph mode needs a CPU or a CUDA device, not {self.device.type}")
        self._update = for_graph(self.optimizer)
        self._hyperparameters = Hyperparameters(self.optimizer, self.device)
        self._graphs: dict[Hashable, Callable[..., Outcome]] = {}  # the least recently used first
        self._addresses: list[tuple[int, int]] = []
        self._built = 0
        self._description = ""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._graphs.clear()  # they hold the scaler's growth settings

    def _evidence(self) -> str:
        return f"{self._steps} steps replayed {self._description} ({self._built} built)"

    def _run(self, inputs: Tensor, labels: Tensor) -> Outcome:
        modules = host_state.walk([self.model, self.loss_fn])
        tensors = self._tensors(modules)
        if _addresses(tensors) != self._addresses:  # as after an optimizer's `load_state_dict`
            self._graphs.clear()
        leaves, structure = tree_flatten((inputs, labels))
        batch = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        key = (
            structure,
            *(_layout(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves),
            tuple([weight.requires_grad for group in self.optimizer.param_groups for weight in group["params"]]),
            host_state.settings(modules),
            torch.get_num_threads(),
            self._hyperparameters.frozen(),
        )
        graph = self._graphs.pop(key, None) or self._build(modules, (inputs, labels), batch)
        self._graphs[key] = graph
        if len(self._graphs) > KEPT_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        self._hyperparameters.refresh()
        return graph(*batch)

    def _tensors(self, modules: list[nn.Module]) -> list[Tensor]:
        """Every tensor that outlives a step."""
        found = host_state.tensors(modules)
        found += [weight for group in self.optimizer.param_groups for weight in group["params"]]
        found += [item for state in self.optimizer.state.values() for item in state.values() if type(item) is Tensor]
        return found + [item for item in vars(self._scaler).values() if type(item) is Tensor]

    def _build(self, modules: list[nn.Module], example: tuple[Any, Any], batch: list[Tensor]) -> CpuGraph | CudaGraph:
        """`batch` lists the tensors of `example`, the inputs and labels. The graph takes such a list."""
        self._update.init_state()
        self._scaler.scale(torch.zeros((), device=self.device))  # creates the scaler's tensors
        tensors = self._tensors(modules)
        if _addresses(tensors) != self._addresses:
            self._graphs.clear()
            self._addresses = _addresses(tensors)

        def train(*batch: Tensor) -> Outcome:
            given = iter(batch)
            inputs, labels = tree_map_only(Tensor, lambda _: next(given), example)
            try:
                _drop_gradients(tensors)
                return self._train(inputs, labels, self._update)
            finally:
                _drop_gradients(tensors)

        graph: CpuGraph | CudaGraph
        sibling: Any = next(iter(self._graphs.values()), None)
        with self._hyperparameters.on_device(), host_state.unchanged(modules):
            if self.device.type == "cuda":
                graph = CudaGraph(train, batch, tensors, sibling)
            else:
                graph = CpuGraph(train, batch, sibling)
        self._built += 1
        self._description = graph.description
        return graph


def _layout(tensor: Tensor) -> Hashable:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device


def _addresses(tensors: list[Tensor]) -> list[tuple[int, int]]:
    return [(id(tensor), tensor.data_ptr()) for tensor in tensors]


def _drop_gradients(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        tensor.grad = None
