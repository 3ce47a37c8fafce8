"""Prints what `gpu.sh` left in a folder as one table. Exits 1 unless every row is ok."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

LEAST_SHARE = 0.8
LEAST_SPEED = {"eager": 3.0, "compile": 1.1}
TIMED_OUT = ("124", "137")


def tests(folder, _stage):
    suite = ElementTree.parse(folder / "tests.xml").find("testsuite")
    total, skipped, failures, errors = (int(suite.get(key)) for key in ("tests", "skipped", "failures", "errors"))
    failed = failures + errors
    passed = total - skipped - failed
    yield "GPU tests", f"{passed} passed, {failed} failed, {skipped} skipped", "none fails", passed > 0 and not failed


def bandwidth(folder, _stage):
    for row in pd.read_csv(folder / "bandwidth.csv").to_dict("records"):
        result = f"{row['GB/s']:.0f} GB/s, {row['share']:.1%} of a copy"
        yield row["kernel"], result, f"{LEAST_SHARE:.0%}", row["share"] >= LEAST_SHARE


def speeds(folder, stage):
    for each in json.loads((folder / stage / "result.json").read_text(encoding="utf-8"))["comparisons"]:
        name = f"ResNet50 batch {each['case']['batch_size']}, {each['candidate']} against {each['baseline']}"
        speed, target = each["relative_speed"], LEAST_SPEED[stage]
        if speed is None:
            yield name, f"{each['verdict']}: see {stage}.log", f"{target}x", False
        else:
            result = f"{speed:.3f}x ({each['baseline_ms']:.2f} ms / {each['candidate_ms']:.2f} ms)"
            yield name, result, f"{target}x", speed >= target


def rows(folder):
    for stage, status in map(str.split, (folder / "stages.txt").read_text(encoding="utf-8").splitlines()):
        try:
            found = list({"tests": tests, "bandwidth": bandwidth}.get(stage, speeds)(folder, stage))
        except FileNotFoundError:
            found = []
        yield from found
        if not found or (status != "0" and all(ok for *_, ok in found)):
            ending = "ran out of time" if status in TIMED_OUT else f"exit status {status}"
            yield stage, f"{ending}: see {stage}.log", "finishes", False


if __name__ == "__main__":
    table = pd.DataFrame(rows(Path(sys.argv[1])), columns=["check", "result", "target", "ok"])
    print(table.assign(ok=table.ok.map({True: "yes", False: "NO"})).to_string(index=False))
    sys.exit(0 if table.ok.all() else 1)
