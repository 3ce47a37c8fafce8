"""Which comparisons a run makes: all of a suite's, or with `--shard I/N` one machine's part of them."""

from speedstats.errors import ConfigError
from speedstats.suite.schema import Contender, Suite
from speedstats_reports.result import Case, Shard

Work = list[tuple[Case, list[Contender]]]


def plan_work(suite: Suite, cases: list[Case], part: tuple[int, int] | None) -> tuple[Work, Shard | None]:
    """Whole cases are dealt out in turn, since their candidates share a baseline; with too few, comparisons are."""
    work: Work = [(case, suite.candidates) for case in cases]
    if not part:
        return work, None
    index, count = part
    planned = len(cases) * len(suite.candidates)
    if count > planned:
        raise ConfigError(f"--shard {index}/{count}: the suite has only {planned} comparisons to share out")
    if count > len(cases):
        work = [(case, [candidate]) for case in cases for candidate in suite.candidates]
    return work[index - 1 :: count], Shard(index=index, count=count, planned_in_all=planned)
