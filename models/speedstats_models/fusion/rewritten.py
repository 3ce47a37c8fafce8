"""Gives a module a rewritten `forward`, and leaves it an instance of its class with all its attributes."""

from functools import cache
from typing import Any

from torch import nn
from torch.nn.modules import module as torch_module

from speedstats_models.fusion.norms import original_class
from speedstats_models.fusion.planning import Held, Plan, Planner


class _Rewritten(nn.Module):
    """Runs the first plan whose assumptions still hold. After a new hook, a swapped child or a changed attribute none
    does, and the class's own code runs."""

    _unfused_class: Any
    _fused_plans: tuple[Plan, ...] = ()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not (kwargs or torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks):
            for plan in self._fused_plans:
                if plan.fits(self, args):
                    return plan.forward(Held(self), *args)
        return self._unfused_class.forward(self, *args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        state = {
            name: value for name, value in self._unfused_class.__getstate__(self).items() if name != "_fused_plans"
        }
        return _blank, (self._unfused_class,), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._unfused_class.__setstate__(self, state)
        install(self, Planner().analyse(self).plans)


@cache
def _rewritten_class(kind: type[nn.Module]) -> type[nn.Module]:
    names = {"_unfused_class": kind, "__module__": kind.__module__, "__qualname__": kind.__qualname__}
    return type(kind.__name__, (_Rewritten, kind), names)


def _blank(kind: Any) -> nn.Module:
    return object.__new__(_rewritten_class(kind))


def install(module: nn.Module, plans: tuple[Plan, ...]) -> None:
    """With no plans, the module gets its own class back."""
    vars(module).pop("_fused_plans", None)
    module.__class__ = _rewritten_class(original_class(module)) if plans else original_class(module)
    if plans:
        vars(module)["_fused_plans"] = plans
