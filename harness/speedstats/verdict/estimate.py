"""Relative speed with an interval. The replicate is the unit of evidence.

A side's step time is its total time over its total steps, so a slow step counts for what it costs. The interval is
the jackknife's, on a log scale, leaving out one replicate (both sides of it) at a time:

    log(estimate) ± t(n - 1, 1 - a/2) · sqrt((n - 1)/n · sum((left_out[i] - mean(left_out))²))

A run may stop only at the replicate counts in LOOKS, or when its budget ends. The run's error rate is divided evenly
among those occasions and among its intervals, which gives `a`. By the union bound all intervals of a run then hold
together with probability CONFIDENCE, wherever each one stopped.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, exp, log, sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

CONFIDENCE = 0.95
LOOKS = (5, 6, 8, 10, 13, 17, 24, 40, 100)
FEWEST_REPLICATES = 3  # taken even if the budget is too small for them
_WIDEST = 20.0  # in log units; keeps the bounds of a hopeless interval finite

Totals = Sequence[tuple[float, int]]  # for each replicate: milliseconds, steps


@dataclass(frozen=True)
class Estimate:
    value: float
    standard_error: float  # of log(value)
    replicates: int
    error_rate: float

    @property
    def interval(self) -> tuple[float, float]:
        reach = min(self._reach(self.replicates), _WIDEST)
        return self.value * exp(-reach), self.value * exp(reach)

    def replicates_to_clear(self, threshold: float) -> int | None:
        """How many replicates would put the interval on one side of `threshold`; None if over 100 times as many."""
        gap = abs(log(self.value / threshold))
        count = self.replicates + 1
        while self._reach(count) > gap:
            count = ceil(count * 1.1)
            if count > 100 * self.replicates:
                return None
        return count

    def _reach(self, count: int) -> float:
        t = -float(stdtrit(count - 1, self.error_rate / 2))
        return t * self.standard_error * sqrt(self.replicates / count)


def error_rate(intervals: int) -> float:
    """The share of the run's error rate that one look at one of its `intervals` may spend."""
    return (1 - CONFIDENCE) / intervals / (len(LOOKS) + 1)


def step_time(side: Totals, rate: float) -> Estimate:
    return _jackknife(_log_step_times(side), rate)


def relative_speed(baseline: Totals, candidate: Totals, rate: float) -> Estimate:
    return _jackknife(_log_step_times(baseline) - _log_step_times(candidate), rate)


def _log_step_times(side: Totals) -> NDArray[np.float64]:
    """From all replicates, and then with each one left out."""
    totals = np.array([(0, 0), *side], dtype=np.float64)
    ms, steps = (totals.sum(axis=0) - totals).T
    logs: NDArray[np.float64] = np.log(ms / steps)
    return logs


def _jackknife(logs: NDArray[np.float64], rate: float) -> Estimate:
    count = len(logs) - 1
    return Estimate(exp(logs[0]), float(logs[1:].std()) * sqrt(count - 1), count, rate)
