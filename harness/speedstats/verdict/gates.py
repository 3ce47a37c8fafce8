"""Holds a comparison's estimates against its limits."""

from dataclasses import dataclass

from speedstats.suite.schema import Limits
from speedstats.verdict.estimate import Estimate
from speedstats_reports.result import Verdict


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str | None = None
    replicates_needed: int | None = None  # to decide an inconclusive one, if any number will


def decide(limits: Limits, speed: Estimate, ms: Estimate, peak_memory_mb: float, compile_s: float) -> Decision:
    """`fail` needs one limit clearly broken, `pass` every limit clearly kept."""
    broken, open_limits = [], []
    low, high = speed.interval
    if high < limits.min_relative_speed:
        broken.append(f"relative speed is under {limits.min_relative_speed:g}")
    elif low < limits.min_relative_speed:
        open_limits.append(("relative speed", speed, limits.min_relative_speed))
    if limits.max_ms:
        low, high = ms.interval
        if low > limits.max_ms:
            broken.append(f"a step takes {low:.4g} to {high:.4g} ms, over the limit of {limits.max_ms:g} ms")
        elif high > limits.max_ms:
            open_limits.append(("the step's milliseconds", ms, limits.max_ms))
    if limits.max_peak_memory_mb and peak_memory_mb > limits.max_peak_memory_mb:
        broken.append(f"peak memory is {peak_memory_mb:.1f} MB, over the limit of {limits.max_peak_memory_mb:g} MB")
    if limits.max_compile_time and compile_s > limits.max_compile_time:
        broken.append(f"the first step took {compile_s:.2f} s, over the limit of {limits.max_compile_time:g} s")

    if broken:
        return Decision("fail", "; ".join(broken))
    if not open_limits:
        return Decision("pass")
    reason = "; ".join(f"{name} may lie on either side of {limit:g}" for name, _, limit in open_limits)
    needed = [estimate.replicates_to_clear(limit) for _, estimate, limit in open_limits]
    return Decision("inconclusive", reason, max(filter(None, needed)) if all(needed) else None)
