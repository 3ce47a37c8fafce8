"""What differs between the contenders of a run, and between its results."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from speedstats_reports.result import Result
from speedstats_reports.summary import Summary


@dataclass(frozen=True)
class Differences:
    columns: list[str]
    differing: dict[str, list[str]]
    shared: dict[str, str]


def between_results(results: Sequence[Result]) -> Differences:
    columns = {}
    for number, result in enumerate(results, 1):
        revision = result.revision.model_dump(include={"commit", "branch"}) if result.revision else {}
        columns[f"result {number}"] = result.environment.facts() | _flat(revision)
    return _compare(columns)


def between_contenders(summary: Summary) -> Differences:
    """What each one's suite entry asked for, and what its worker reported."""
    columns: dict[str, dict[str, str]] = {}
    for entry in summary.entries:
        each, suite = entry.comparison, entry.result.suite
        entries = (suite.get("baseline"), *(suite.get("candidates") or ()))
        asked = {keys.get("name"): keys for keys in entries if isinstance(keys, dict)}
        for name, side in ((each.baseline, each.baseline_side), (each.candidate, each.candidate_side)):
            if side and name not in columns:
                reported = side.model_dump(include={"device", "device_name", "source"}) | side.settings
                columns[name] = _flat({**asked.get(name, {}), **reported, "name": None})
    return _compare(columns)


def _compare(columns: dict[str, dict[str, str]]) -> Differences:
    keys = dict.fromkeys(key for facts in columns.values() for key in facts)
    rows = {key: [facts.get(key, "-") for facts in columns.values()] for key in keys}
    differing = {key: values for key, values in rows.items() if len(set(values)) > 1}
    return Differences(list(columns), differing, {key: rows[key][0] for key in rows if key not in differing})


def _flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        elif value is not None:
            flat[prefix + key] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return flat
