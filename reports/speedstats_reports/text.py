"""How a result's names and numbers read, in any format."""

import json
import re
from math import ceil, floor, log10

from speedstats_reports.result import Case, Comparison, Result, Verdict

MARKS: dict[Verdict, str] = {
    "pass": "✔️",
    "fail": "❌",
    "inconclusive": "❔",
    "mismatch": "❌",
    "error": "❌",
    "unsupported": "➖",  # noqa: RUF001
}


def one_line(text: str) -> str:
    """Users' text, unable to start a line of its own or to steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def milliseconds(value: float) -> str:
    """One decimal, as the bot has it; three significant digits under a millisecond, where that would say nothing."""
    return f"{value:.{1 if value >= 1 else 2 - floor(log10(value))}f}"


def duration(seconds: float) -> str:
    """Rounded up, as a suite would write it."""
    return f"{ceil(seconds)}s" if seconds < 300 else f"{ceil(seconds / 60)}m"


def interval(comparison: Comparison) -> str:
    """With as many decimals as it takes to see on which side of the threshold each end lies."""
    assert comparison.interval
    low, high = comparison.interval
    threshold = comparison.gate.min_relative_speed

    def clear(digits: int) -> bool:
        return all((round(end, digits) < threshold) == (end < threshold) for end in (low, high))

    digits = next(filter(clear, range(3, 17)), 17)
    return f"{low:.{digits}f} to {high:.{digits}f}"


def case_details(case: Case) -> list[str]:
    """What sets a case apart, beyond the batch and world size."""
    arguments = [one_line(f"{key}={json.dumps(value, ensure_ascii=False)}") for key, value in case.args.items()]
    return [*([case.precision] if case.precision != "fp32" else []), *arguments]


def case_label(case: Case) -> str:
    sizes = [f"batch {case.batch_size}"] if case.batch_size else []
    ranks = [f"world size {case.world_size}"] if case.world_size > 1 else []
    return ", ".join(sizes + ranks + case_details(case)) or "default"


def device_line(result: Result) -> str:
    sides = (side for each in result.comparisons for side in (each.baseline_side, each.candidate_side) if side)
    names = {side.device: side.device_name for side in sides} or {result.environment.device: None}
    if "cuda" in names:
        return f"GPU Name: {names['cuda'] or result.environment.gpu_name or 'unknown'}"
    return f"CPU Name: {result.environment.cpu_name}"
