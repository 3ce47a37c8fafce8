"""A result's relative speeds and peak memory by case, with geometric means.

speedstats run resnet50 --out out && python -m benchmarks.speeds out/result.json
"""

import sys
from pathlib import Path

import pandas as pd
from scipy.stats import gmean

from speedstats_reports.result import read_result
from speedstats_reports.text import case_label


def row(comparison):
    if comparison.relative_speed is None:
        raise SystemExit(f"{comparison.candidate} was not timed: {comparison.reason}")
    return {
        "case": case_label(comparison.case),
        "candidate": comparison.candidate,
        "baseline ms": comparison.baseline_ms,
        "relative speed": comparison.relative_speed,
        "peak memory / baseline's": comparison.candidate_side.peak_memory_mb / comparison.baseline_side.peak_memory_mb,
    }


if __name__ == "__main__":
    rows = pd.DataFrame(row(each) for file in sys.argv[1:] for each in read_result(Path(file)).comparisons)
    for figure in rows.columns[2:]:
        table = rows.pivot_table(figure, index="candidate", columns="case", sort=False)
        print(figure, table.assign(mean=gmean(table, axis=1)).to_string(float_format="%.2f"), "", sep="\n")
