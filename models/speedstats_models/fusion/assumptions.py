"""What a trace took for granted, checked before each rewritten `forward`. `torch.compile` traces the check."""

import copy
import inspect
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from speedstats_models.fusion import source
from speedstats_models.fusion.norms import is_customized, is_norm, is_norm_act, original_class
from speedstats_models.fusion.tracing import UntraceableError
from speedstats_models.python_state import PLAIN, Globals, global_names, is_library

Path = tuple[str, ...]
Values = tuple[tuple[Path, Any], ...]
_DEPTH = 3  # as in `self.config.block.rate`
_ABSENT = object()


class Assumption(NamedTuple):
    """About one module whose call the trace replaced."""

    path: Path
    kind: type
    attributes: Values
    variables: tuple[tuple[Globals, Values], ...]
    children: tuple[str, ...] | None  # None where they do not matter

    def holds(self, root: Any) -> bool:
        module = root
        for name in self.path:
            module = module._modules.get(name)
            if module is None:
                return False
        if self.path and (original_class(module) is not self.kind or is_customized(module)):
            return False
        if self.children is not None and _children(module) != self.children:
            return False
        return _has(module, self.attributes) and all(_has(holder, values) for holder, values in self.variables)


def assume(name: str, module: nn.Module, entered: bool) -> Assumption:
    """Only what the traced code names can have been frozen into it."""
    attributes: list[tuple[Path, Any]] = [(("activation",), None)] if is_norm(module) else []
    variables = []
    if entered and not is_norm_act(module):
        code = source.read(original_class(module))
        for place, part in module.named_modules():
            attributes += _values(part, code.names, code.names, _path(place), _DEPTH)
        for function in code.functions:
            if not is_library(function.__globals__):
                holder = Globals(function)
                values = tuple(_values(holder, global_names(function.__code__), code.names, (), _DEPTH))
                variables += [(holder, values)] if values else []
    children = _children(module) if entered else None
    return Assumption(_path(name), original_class(module), tuple(attributes), tuple(variables), children)


def _path(name: str) -> Path:
    return tuple(name.split(".")) if name else ()


def _children(module: nn.Module) -> tuple[str, ...]:
    return tuple([name for name, child in module._modules.items() if child is not None])


def _has(holder: Any, values: Values) -> bool:
    for path, value in values:
        found = holder
        for name in path:
            found = getattr(found, name, None)
        if isinstance(found, Tensor) or found != value:
            return False
    return True


def _values(
    holder: Any, names: Iterable[str], inner: frozenset[str], at: Path, depth: int
) -> Iterator[tuple[Path, Any]]:
    """The holder's named attributes, and the `inner` ones of those that are objects."""
    for name in sorted(names):
        value, path = inspect.getattr_static(holder, name, _ABSENT), (*at, name)
        if isinstance(holder, nn.Module) and (name in holder._parameters or name in holder._buffers):
            value = getattr(holder, name)
        leaves = tree_leaves(value)
        if any(isinstance(leaf, np.generic | np.ndarray) for leaf in leaves):  # torch.compile could not compare them
            raise UntraceableError(f"a trace would freeze the NumPy value {name}")
        if all(isinstance(leaf, PLAIN) for leaf in leaves):
            yield path, copy.deepcopy(value)
        elif inspect.isroutine(value):
            if not isinstance(holder, Globals | ModuleType) and name in getattr(holder, "__dict__", ()):
                yield path, getattr(holder, name)
        elif depth and hasattr(value, "__dict__") and not _needs_no_watching(value):
            yield from _values(value, inner, inner, path, depth - 1)


def _needs_no_watching(value: Any) -> bool:
    return isinstance(value, Tensor | type) or (isinstance(value, ModuleType) and is_library(vars(value)))
