"""Reads a "Speed stats" comment, the original bot's or ours: two time lines, then their relative speed."""

import json
import re
from typing import Any, get_args

from speedstats.history.records import Point, Series, Upload, describe
from speedstats_reports.result import Case, Verdict
from speedstats_reports.text import MARKS

_MS = {"s": 1000.0, "ms": 1.0, "us": 1e-3, "µs": 1e-3, "μs": 1e-3}
_NUMBER = r"(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)"
_TIME = rf"{_NUMBER} ?(?:{'|'.join(_MS)})"
_MARK = rf"(?P<mark>[{''.join(mark[0] for mark in MARKS.values())}✅]?)\ufe0f?\s*"
_MACHINE_LINE = re.compile(r"(?:<[^>]*>\s*|Speed stats:\s*)*[GC]PU Name:\s*(.*)", re.IGNORECASE)
_TIME_LINE = re.compile(
    rf"{_MARK}(?P<name>.+) (?P<workload>\S+) time: (?P<time>{_TIME}) \(= {_TIME} / \d+(?P<setting>.*)\)", re.IGNORECASE
)
_RATIO_LINE = re.compile(
    rf"{_MARK}Relative speed: (?P<ratio>{_NUMBER})(?: \(= (?P<baseline>{_TIME}) / (?P<candidate>{_TIME})\))?",
    re.IGNORECASE,
)
_INTERVAL_LINE = re.compile(rf"(?P<details>.*?)interval (?:(?P<low>{_NUMBER}) to (?P<high>{_NUMBER})|none), threshold")
_VERDICTS: dict[str, Verdict] = {"❌": "fail", "❔": "inconclusive", "✔": "pass", "✅": "pass"}
_PRECISIONS = get_args(Case.model_fields["precision"].annotation)


def from_comment(content: str) -> Upload:
    """Raises ValueError, naming the line, where a block is not whole."""
    lines = [line.strip().removesuffix("</details>").strip() for line in content.splitlines()]
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line]
    machine, points = None, []
    times: list[re.Match[str]] = []
    for (number, line), (_, following) in zip(numbered, [*numbered[1:], (0, "")], strict=False):
        if found := _MACHINE_LINE.fullmatch(line):
            machine = found[1] or None
        elif found := _TIME_LINE.fullmatch(line):
            times.append(found)
        elif found := _RATIO_LINE.fullmatch(line):
            if len(times) != 2:
                raise ValueError(f"line {number}: a relative speed needs two time lines above it, and has {len(times)}")
            try:
                points.append(_block(machine, times, found, _INTERVAL_LINE.match(following)))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
            times = []
    if times:
        raise ValueError(f"no relative speed follows the line {times[-1][0]!r}")
    if not points:
        raise ValueError("not a result.json, a Speed stats comment or a TIPC _speed file")
    identity = "".join(f"{series.machine}{describe(series, point)}" for series, point in points)
    return Upload(source="comment", identity=identity, points=points)


def _block(
    machine: str | None, times: list[re.Match[str]], ratio: re.Match[str], below: re.Match[str] | None
) -> tuple[Series, Point]:
    candidate, baseline = _roles(times, ratio)
    marks = {line["mark"] for line in (*times, ratio)}
    point = Point(
        verdict=next((verdict for mark, verdict in _VERDICTS.items() if mark in marks), None),
        baseline_ms=_milliseconds(baseline["time"]),
        candidate_ms=_milliseconds(candidate["time"]),
        relative_speed=float(ratio["ratio"]),
        low=float(below["low"] or 0) if below else None,
        high=float(below["high"] or 0) if below else None,
    )
    if not (point.baseline_ms and point.candidate_ms and point.relative_speed):
        point = Point(verdict="error", reason="the comment gives a time or a ratio that is not a positive number")
    shape, case = _setting(candidate["setting"] + (f", {below['details']}" if below else ""))
    series = Series(
        machine=machine,
        workload=candidate["workload"],
        input_shape=shape,
        case=case,
        baseline=baseline["name"],
        candidate=candidate["name"],
        framework={"oneflow": "oneflow", "pytorch": "torch"}.get(candidate["name"].lower()),
    )
    return series, point


def _roles(times: list[re.Match[str]], ratio: re.Match[str]) -> tuple[re.Match[str], re.Match[str]]:
    """The candidate's line and the baseline's. The bot has printed them in both orders."""
    first, second = times
    orders = (
        [(second, first), (first, second)] if first["name"].lower() == "pytorch" else [(first, second), (second, first)]
    )
    for candidate, baseline in orders:
        if not ratio["baseline"] or (
            _same(candidate["time"], ratio["candidate"]) and _same(baseline["time"], ratio["baseline"])
        ):
            return candidate, baseline
    raise ValueError("the relative speed is not from the two times above it")


def _same(one: str, other: str) -> bool:
    return f"{_milliseconds(one):.6g}" == f"{_milliseconds(other):.6g}"


def _milliseconds(time: str) -> float:
    unit = max((unit for unit in _MS if time.lower().endswith(unit)), key=len)
    return round(float(time[: -len(unit)]) * _MS[unit], 9)


def _setting(setting: str) -> tuple[list[int] | None, Case]:
    """Words that we do not know become arguments, so that they make a series of their own."""
    shape = None
    case: dict[str, Any] = {}
    args: dict[str, Any] = {}
    for key, value in _items(setting):
        word = key.lower()
        if word == "input_shape" and isinstance(value, list) and value:
            case["batch_size"], *shape = value
        elif word in ("batch_size", "world size"):
            case[word.replace(" ", "_")] = value
        elif word in ("backward is enabled", "backward is disabled"):
            case["backward"] = word.endswith("enabled")
        elif word in _PRECISIONS:
            case["precision"] = word
        else:
            args[key] = value
    if case.get("world_size", 1) != 1:
        args.pop("ddp", None)
    return shape, Case(**case, args=args)


def _items(setting: str) -> list[tuple[str, Any]]:
    """`, a=[1, 2], b` gives (a, [1, 2]) and (b, True)."""
    items: list[tuple[str, Any]] = []
    while found := re.match(r"[,\s]*([^,=\s][^,=]*)(=?)", setting):
        value, setting = True, setting[found.end() :]
        if found[2]:
            try:
                value, end = json.JSONDecoder().raw_decode(setting)
            except json.JSONDecodeError:
                raise ValueError(f"cannot read the value of {found[1]}") from None
            setting = setting[end:]
        items.append((found[1].strip(), value))
    return items
