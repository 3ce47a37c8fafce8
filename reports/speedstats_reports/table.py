"""All of a result's comparisons as one pandas table of text."""

import pandas as pd

from speedstats_reports import text
from speedstats_reports.result import Comparison, Result, Side
from speedstats_reports.scaling import Scaling

COLUMNS = ("case", "contender", "ms", "speed", "interval", "scaling", "first step s", "peak MB", "verdict")


def comparison_table(result: Result) -> pd.DataFrame:
    """A row for each comparison, under a row for its case's baseline.

    The baseline's row shows its longest record. A candidate's speed is against the replicates that the two shared.
    """
    cases: dict[str, list[Comparison]] = {}
    for comparison in result.comparisons:
        cases.setdefault(text.case_label(comparison.case), []).append(comparison)
    rows = []
    scaling = Scaling(result.comparisons)
    for case, comparisons in cases.items():
        if sides := [each.baseline_side for each in comparisons if each.baseline_side]:
            baseline = max(sides, key=lambda side: side.steps)
            name = comparisons[0].baseline
            rows.append(_row(case, name, "baseline", baseline, scaling.efficiency(comparisons[0].case, name, baseline)))
        for each in comparisons:
            efficiency = scaling.efficiency(each.case, each.candidate, each.candidate_side)
            row = _row(case, each.candidate, each.verdict, each.candidate_side, efficiency)
            if each.relative_speed is not None:
                row |= {"speed": text.speed(each), "interval": text.interval(each)}
            rows.append(row)
    columns = [column for column in COLUMNS if column != "scaling" or any(column in row for row in rows)]
    return pd.DataFrame(rows, columns=columns, dtype=object).fillna("-")


def _row(case: str, name: str, verdict: str, side: Side | None, efficiency: str | None) -> dict[str, str]:
    row = {"case": case, "contender": text.one_line(name), "verdict": verdict}
    if side:
        row["ms"] = text.milliseconds(side.total_ms / side.steps)
        row["first step s"] = f"{side.first_step_s:.1f}"
        row["peak MB"] = f"{side.peak_memory_mb:.0f}"
    if efficiency:
        row["scaling"] = efficiency
    return row
