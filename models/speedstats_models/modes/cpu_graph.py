"""A whole step as one traced graph of ATen ops and ours."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from speedstats_models.contract.errors import ModeError
from speedstats_models.modes.step import Outcome


class CpuGraph:
    def __init__(self, train: Callable[[Tensor, Tensor], Outcome], inputs: Tensor, labels: Tensor) -> None:
        self._module = _trace(train, inputs, labels)
        count = sum(node.op == "call_function" for node in self._module.graph.nodes)
        self.description = f"a traced graph of {count} ops"

    def __call__(self, inputs: Tensor, labels: Tensor) -> Outcome:
        with torch.no_grad():
            outcome: Outcome = tree_map_only(Tensor, Tensor.clone, self._module(inputs, labels))
        return outcome


class _FakeEverything(TorchDispatchMode):
    """Hands ops a fake alias of each real tensor. Torch would really run `count.add_(1)`, whose operands are all real."""

    def __init__(self) -> None:
        super().__init__()
        self._aliases: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.ops.aten.lift_fresh.default:  # a literal, made anew in each step
            args, kwargs = tree_map_only(Tensor, self._alias, (args, kwargs))
        return func(*args, **kwargs or {})

    def _alias(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, FakeTensor):
            return tensor
        if id(tensor) not in self._aliases:
            self._aliases[id(tensor)] = tensor, torch.ops.aten.alias(tensor)
        return self._aliases[id(tensor)][1]


def _trace(train: Callable[[Tensor, Tensor], Outcome], inputs: Tensor, labels: Tensor) -> fx.GraphModule:
    """Fake tensors carry no values, so tracing computes and changes nothing."""
    from torch._subclasses import fake_tensor
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    def step(inputs: Tensor, labels: Tensor) -> Outcome:
        with _FakeEverything():
            return train(inputs, labels)

    try:
        module = make_fx(step, tracing_mode="fake", _allow_non_fake_inputs=True)(inputs.detach(), labels.detach())
    except (
        GuardOnDataDependentSymNode,
        fake_tensor.DataDependentOutputException,
        fake_tensor.DynamicOutputShapeException,
        fake_tensor.UnsupportedOperatorException,
    ) as error:
        raise ModeError(
            "graph mode cannot trace this step; it must not depend on a tensor's values, as `.item()` or a branch on "
            f"a tensor does: {str(error).splitlines()[0]}"
        ) from error
    for node in reversed(module.graph.nodes):
        if getattr(node.target, "namespace", None) == "profiler":
            module.graph.erase_node(node)
    module.recompile()
    return module
