"""Scaling efficiency: a contender's samples a second on n ranks, over n times its own on one rank.

Every rank takes the case's whole batch size, so that is the step time on one rank over the step time on n.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from speedstats_reports.result import Comparison, Side


@dataclass(frozen=True)
class _Timing:
    subject: tuple[str, str, str]  # what is the same at every world size
    ranks: int
    ms: float | None
    steps: int


class Scaling:
    """Among comparisons from one machine and commit. An efficiency reads `87%`.

    There is none on one rank, and none where the contender was not timed on one.
    """

    def __init__(self, comparisons: Iterable[Comparison]) -> None:
        timings = (timing for each in comparisons if each.case.world_size == 1 for timing in _timings(each))
        longest_last = sorted(timings, key=lambda timing: timing.steps)
        self._alone_ms = {timing.subject: timing.ms for timing in longest_last if timing.ms}

    def of_baseline(self, comparison: Comparison) -> str | None:
        return self._efficiency(_timings(comparison)[0])

    def of_candidate(self, comparison: Comparison) -> str | None:
        return self._efficiency(_timings(comparison)[1])

    def of_both(self, comparison: Comparison) -> str | None:
        """`87% (baseline 91%)`"""
        own, other = self.of_candidate(comparison), self.of_baseline(comparison)
        return f"{own} (baseline {other})" if own and other else own

    def _efficiency(self, timing: _Timing) -> str | None:
        alone = self._alone_ms.get(timing.subject)
        return f"{alone / timing.ms:.0%}" if timing.ranks > 1 and timing.ms and alone else None


def _timings(each: Comparison) -> list[_Timing]:
    case = each.case.model_dump_json(exclude={"world_size"})
    sides = (
        (each.baseline, each.baseline_workload, each.baseline_ms, each.baseline_side),
        (each.candidate, each.workload, each.candidate_ms, each.candidate_side),
    )
    return [
        _Timing((name, workload, case), each.case.world_size, *_mean(side, ms)) for name, workload, ms, side in sides
    ]


def _mean(side: Side | None, logged_ms: float | None) -> tuple[float | None, int]:
    """With the steps behind it. A TIPC benchmark has only the time from its log."""
    return (side.total_ms / side.steps, side.steps) if side else (logged_ms, 0)
