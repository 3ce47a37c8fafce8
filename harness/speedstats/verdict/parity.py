"""How far two training runs from the same weights have come apart.

For each tensor that is |update - twin's update| / |twin's update|, in L2 norms. Some updates are all rounding, such as
a bias's before a BatchNorm, so the divisor is at least a tenth of the mean update of all tensors.
"""

from math import inf, isnan
from statistics import fmean

import numpy as np

from speedstats.verdict.numerics import Arrays

# One step with a wrong rate among a hundred moves the weights by several times this.
TOLERANCE = 1e-3
_LEAST_SHARE = 0.1


def largest_difference(twin_loss: float, twin: Arrays, loss: float, updates: Arrays) -> tuple[str, float]:
    """What differs most, and by what share of the twin's."""
    sizes = {name: float(np.linalg.norm(expected)) for name, expected in twin.items()}
    least = _LEAST_SHARE * fmean(sizes.values())
    shares = {"the loss": _share(abs(loss - twin_loss), max(abs(twin_loss), 1))}
    for name, size in sizes.items():
        shares[f"the update of {name}"] = _share(float(np.linalg.norm(updates[name] - twin[name])), max(size, least))
    return max(shares.items(), key=lambda entry: inf if isnan(entry[1]) else entry[1])


def _share(error: float, size: float) -> float:
    return error / size if size else error
