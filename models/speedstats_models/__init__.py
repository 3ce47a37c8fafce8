"""Models, fused kernels and training modes. Runs inside a worker, or as a library.

Nothing is imported until it is asked for, so the harness can read `contract` without loading a framework.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from speedstats_models.fusion import fuse
    from speedstats_models.modes import GraphStep

__all__ = ["GraphStep", "fuse"]

_HOMES = {"GraphStep": "modes", "fuse": "fusion"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
