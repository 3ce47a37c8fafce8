"""How to start one of this package's programs."""

import sys
from pathlib import Path

BOOT_SCRIPT = Path(__file__).parents[1] / "worker" / "boot.py"


def module_command(module: str, python: str | None = None) -> list[str]:
    """The command that runs `module` in `python`, where this package need not be installed."""
    return [python or sys.executable, str(BOOT_SCRIPT), module]
