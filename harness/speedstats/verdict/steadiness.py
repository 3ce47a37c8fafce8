"""Reads a process's first step times: where the warm-up ends, and how far apart its slow steps are."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

_TOLERANCE = 0.02  # or twice the median deviation, where that is more
_SLOW = 1.5  # times the median
_SLOW_SHARE = 0.02  # of all the time; slow steps that cost less are left to chance


def warmup_length(times: Sequence[float]) -> int:
    """How many leading samples are slower than the level of the last third.

    The warm-up ends at the first sample that is at that level, together with one of the next two.
    """
    tail = times[-max(2, len(times) // 3) :]
    level = median(tail)
    limit = level + max(_TOLERANCE * level, 2 * median(abs(time - level) for time in tail))
    steady = [time <= limit for time in times]
    return next((index for index, calm in enumerate(steady) if calm and any(steady[index + 1 : index + 3])), len(times))


def is_steady(times: Sequence[float]) -> bool:
    """The last half or more is past the warm-up. Times that keep falling never are."""
    return warmup_length(times) <= len(times) // 2


def slow_step_spacing(times: Sequence[float]) -> int:
    """The longest stretch of samples that holds just one slow one, or 1 if slow ones do not matter."""
    level = median(times)
    slow = [index for index, time in enumerate(times) if time > _SLOW * level]
    if sum(times[index] - level for index in slow) < _SLOW_SHARE * sum(times):
        return 1
    return max(later - earlier for earlier, later in pairwise([-1, *slow, len(times)]))
