"""Scaling efficiency: a contender's samples a second on n ranks, over n times its own on one rank.

Every rank takes the case's whole batch size, so that is the step time on one rank over the step time on n.
"""

from collections.abc import Iterable

from speedstats_reports.result import Case, Comparison, Side


class Scaling:
    def __init__(self, comparisons: Iterable[Comparison]) -> None:
        self._alone: dict[tuple[str, str], Side] = {}
        for each in comparisons:
            for name, side in ((each.baseline, each.baseline_side), (each.candidate, each.candidate_side)):
                if side and each.case.world_size == 1:
                    key = _key(each.case, name)
                    self._alone[key] = max(side, self._alone.get(key, side), key=lambda record: record.steps)

    def efficiency(self, case: Case, name: str, side: Side | None) -> str | None:
        """Such as `87%`. None on one rank, and where the contender was not timed on one."""
        alone = self._alone.get(_key(case, name))
        if case.world_size == 1 or not side or not alone:
            return None
        return f"{alone.total_ms / alone.steps / (side.total_ms / side.steps):.0%}"


def _key(case: Case, name: str) -> tuple[str, str]:
    return case.model_dump_json(exclude={"world_size"}), name
