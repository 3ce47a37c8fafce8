"""The Python side of a model, which a graph freezes."""

import random
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from speedstats_models.contract.errors import ModeError

SCALARS = frozenset({bool, int, float, str, type(None)})


def walk(roots: Iterable[Any]) -> list[nn.Module]:
    """All modules under the roots. This runs at every step, and takes a tenth of the time of `modules()`."""
    modules = [root for root in roots if isinstance(root, nn.Module)]
    for module in modules:
        modules += [child for child in module._modules.values() if child is not None]
    return modules


def settings(modules: list[nn.Module]) -> Hashable:
    """The modules' plain attributes, such as `training` or a dropout rate."""
    return tuple([value for module in modules for value in vars(module).values() if type(value) in SCALARS])


def tensors(modules: list[nn.Module]) -> list[Tensor]:
    """Parameters, buffers and tensors kept as plain attributes."""
    found = [value for module in modules for value in (*module._parameters.values(), *module._buffers.values())]
    found += [value for module in modules for value in vars(module).values() if type(value) is Tensor]
    return [value for value in found if value is not None]


def random_state() -> Hashable:
    """Differs after any draw from Python's, NumPy's or torch's generator on the host."""
    numpy_state: Any = np.random.get_state()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2], torch.get_rng_state().numpy().tobytes()


@contextmanager
def unchanged(modules: list[nn.Module]) -> Iterator[None]:
    """Undo and refuse what the enclosed code does on the host, because a replay would not repeat it."""
    tables = [(module, table, dict(table)) for module in modules for table in (vars(module), module._buffers)]
    draws = random_state()
    try:
        yield
        for module, table, before in tables:
            for name, value in table.items():
                # Pre-hooks such as weight_norm's recompute a tensor from the parameters at every call.
                derived = isinstance(value, Tensor) and module._forward_pre_hooks and table is not module._buffers
                if _differs(value, before.get(name)) and not derived:
                    raise ModeError(
                        f"graph mode cannot repeat the assignment to {type(module).__name__}.{name} in the forward "
                        "pass; update a buffer in place, or use another mode"
                    )
        if random_state() != draws:
            raise ModeError(
                "graph mode cannot repeat random numbers drawn on the host in the forward pass; "
                "draw them with torch on the model's device, or use another mode"
            )
    finally:
        for _, table, before in tables:
            table.clear()
            table.update(before)


def _differs(value: Any, before: Any) -> bool:
    if isinstance(value, Tensor):
        return value is not before
    return type(value) in SCALARS and value is not before and (type(value) is not type(before) or value != before)
