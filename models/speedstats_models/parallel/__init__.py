"""Training on several ranks, on `torch.distributed`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from speedstats_models.parallel.boxing import BoxingError, GlobalTensor, Mesh, plan

__all__ = ["BoxingError", "GlobalTensor", "Mesh", "plan"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.boxing"), name)
