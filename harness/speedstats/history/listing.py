"""The history's comparisons as JSON, CSV or a table."""

import csv
import json
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from speedstats.history.records import Series
from speedstats.history.store import all_series
from speedstats_reports import text
from speedstats_reports.result import Case

Row = dict[str, Any]
_OWN_KEYS = (
    *("date", "commit", "branch", "source", "verdict", "reason"),
    *("baseline_ms", "candidate_ms", "relative_speed", "ips"),
)


def list_rows(database: sqlite3.Connection) -> Iterator[Row]:
    """Oldest first, and undated ones before all. The lock is let go before the first row is handed out."""
    found = database.execute(
        """SELECT series, low, high, date, revision, branch, source, verdict, reason,
        baseline_ms, candidate_ms, relative_speed, ips
        FROM points JOIN runs ON runs.id = run ORDER BY date, started, run, series"""
    ).fetchall()
    series = {number: each.model_dump(mode="json") for number, each in all_series(database).items()}
    return (
        {
            "series": number,
            **series[number],
            **dict(zip(_OWN_KEYS, values, strict=True)),
            "interval": [low, high] if low and high else None,
        }
        for number, low, high, *values in found
    )


def write_json(rows: Iterable[Row], stream: TextIO) -> None:
    stream.write("[")
    for index, row in enumerate(rows):
        stream.write(f"{',' if index else ''}\n{json.dumps(row, ensure_ascii=False)}")
    stream.write("\n]\n")


def write_csv(rows: Iterable[Row], stream: TextIO) -> None:
    keys = [key for key in Series.model_fields if key != "case"]
    columns = ["series", *keys, *Case.model_fields, *_OWN_KEYS, "interval_low", "interval_high"]
    writer = csv.writer(stream)
    writer.writerow(columns)
    for row in rows:
        low, high = row["interval"] or (None, None)
        flat = row | row["case"] | {"interval_low": low, "interval_high": high}
        writer.writerow([_csv_cell(flat[column]) for column in columns])


def write_table(rows: Iterable[Row], stream: TextIO) -> None:
    import pandas as pd  # slow to load, and the other two forms do without

    table = pd.DataFrame(map(_table_row, rows))
    with pd.option_context("display.unicode.east_asian_width", True):
        print("The history is empty." if table.empty else table.to_string(index=False), file=stream)


def _csv_cell(value: object) -> object:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def _table_row(row: Row) -> dict[str, str]:
    speed = row["relative_speed"] or row["ips"]
    cells = {
        "date": (row["date"] or "undated")[:10],
        "commit": text.short_commit(row["commit"] or ""),
        "machine": row["machine"],
        "workload": row["workload"],
        "case": text.case_label(Case(**row["case"])),
        "candidate": row["candidate"],
        "ms": row["candidate_ms"] and text.milliseconds(row["candidate_ms"]),
        "speed": speed and f"{speed:.3f} {row['speed_unit'] or 'x ' + row['baseline']}",
        "verdict": row["verdict"],
    }
    return {column: text.one_line(cell or "-") for column, cell in cells.items()}
