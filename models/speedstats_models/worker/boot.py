"""`python boot.py MODULE ARGUMENT...` runs a module of this package in any interpreter.

Only `speedstats_models` becomes importable. Putting its folder on the path would also expose the packages that lie
beside it, which were installed for another Python or another build of the framework.
"""

import os
import runpy
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 (a contender's interpreter may be any)
        sys.exit(f"{sys.executable} is Python {sys.version.split()[0]}; a worker needs Python 3.10 or newer")
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    package = Path(os.environ.pop("SPEEDSTATS_MODELS", here.parent))  # another revision's, when those are compared
    spec = spec_from_file_location("speedstats_models", package / "__init__.py")
    assert spec and spec.loader
    sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
