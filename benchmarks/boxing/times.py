"""The boxing suite's times beside its byte counts, with geometric means. Shards of one run may be given together.

speedstats run boxing --out out && python -m benchmarks.boxing.times out/result.json
"""

import re
import sys
from pathlib import Path

import pandas as pd
from scipy.stats import gmean

from speedstats_reports.result import read_result


def row(comparison):
    moved = dict(re.findall(r"(\w+): its plan moves ([\d,]+) bytes", "\n".join(comparison.notes)))
    return {
        "candidate": comparison.candidate,
        **comparison.case.args,
        "DTensor bytes": moved.get(comparison.baseline, "-"),
        "bytes": moved.get(comparison.candidate, "-"),
        "DTensor ms": comparison.baseline_ms,
        "ms": comparison.candidate_ms,
        "speed": comparison.relative_speed,
        "verdict": comparison.verdict,
    }


if __name__ == "__main__":
    table = pd.DataFrame(row(each) for file in sys.argv[1:] for each in read_result(Path(file)).comparisons)
    print(table.sort_values(["candidate", "size", "conversion"]).to_string(index=False, float_format="%.2f"))
    for name, rows in table.groupby("candidate"):
        sizes = ", ".join(f"size {size}: {gmean(each.speed):.2f}" for size, each in rows.groupby("size"))
        print(f"{name}: geometric mean {gmean(rows.speed):.2f} ({sizes})")
