"""Loads a user's `file.py:factory`."""

import importlib.util
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from speedstats_models.contract.errors import WorkloadError


def load_factory(spec: str) -> Callable[..., Any]:
    file, _, name = spec.rpartition(":")
    module = _load(Path(file))
    factory: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(factory):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise WorkloadError(f"{file} has no function `{name}`; it defines: {', '.join(own) or 'nothing'}")
    return factory


@cache
def _load(file: Path) -> ModuleType:
    """Import the file as Python would run it: able to import what lies beside it, and in the current folder.

    It gets a name that no other module has, since users' files are often called `resnet.py` or `models.py`.
    """
    sys.path.insert(0, str(file.parent))
    sys.path.append(str(Path.cwd()))
    spec = importlib.util.spec_from_file_location(f"speedstats_user_{file.stem.replace('.', '_')}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
