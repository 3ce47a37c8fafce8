"""A result's exit status."""

from speedstats.errors import Exit
from speedstats_reports.result import Result


def exit_status(result: Result, *, strict: bool = False) -> Exit:
    verdicts = {comparison.verdict for comparison in result.comparisons}
    if "error" in verdicts or verdicts <= {"unsupported"} or len(result.comparisons) < result.planned:
        return Exit.BROKEN
    if (
        verdicts & {"fail", "mismatch"}
        or any(map(result.refuses_numerics, result.comparisons))
        or (strict and "inconclusive" in verdicts)
    ):
        return Exit.FAILED
    return Exit.OK
