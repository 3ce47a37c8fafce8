"""Files as each released version wrote them, with made-up figures. Later versions must read them as they are.

A folder under stored/ has a history, what `history list --json` printed for it, and the files that were added last.
"""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from speedstats.cli import main
from speedstats.history.store import VERSION
from speedstats_reports.junit import render_junit
from speedstats_reports.markdown import render_markdown
from speedstats_reports.result import Result, read_result

STORED = Path(__file__).with_name("stored")


@pytest.fixture(params=sorted(folder.name for folder in STORED.iterdir()))
def stored(request, history):
    shutil.copy(STORED / request.param / "history.db", "speedstats-history.db")
    return STORED / request.param


def cut_to(old, new):
    """`new` without the keys that were added since `old`."""
    if isinstance(old, dict):
        return {key: cut_to(old[key], new[key]) for key in old}
    if isinstance(old, list):
        return [cut_to(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_the_current_versions_are_stored():
    assert (STORED / str(VERSION) / "history.db").is_file()
    formats = {json.loads(file.read_bytes())["format"] for file in STORED.glob("*/result.json")}
    assert Result.model_fields["format"].default in formats


def test_a_stored_result_loses_nothing_and_is_reported(stored):
    old, read = json.loads((stored / "result.json").read_bytes()), read_result(stored / "result.json")
    assert cut_to(old, read.model_dump(mode="json")) == old
    assert "❌ Relative speed: 0.80 (= 200.0ms / 250.0ms)" in render_markdown([read])
    assert 'failures="1" errors="1"' in render_junit([read])
    done = CliRunner().invoke(main, ["report", str(stored), "--db", "speedstats-history.db", "--out", "r.html"])
    assert done.exit_code == 0, done.output
    page = Path("r.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("20.0% slower", "50.0% slower", "aten::clone"))


def test_a_stored_history_keeps_its_rows_and_what_it_has_reported(history, stored):
    old = json.loads((stored / "listed.json").read_bytes())
    assert cut_to(old, history.rows()) == old
    assert history("check").startswith("known: Fused")


def test_a_stored_history_knows_its_files_and_continues_its_series(history, stored):
    rows, files = history.rows(), [stored / name for name in ("result.json", "comment.txt", "ResNet50_d2sT_speed")]
    history("add", *files)
    assert history.rows() == rows
    history("add", *files, "--date", "2030-01-01")
    assert len(history.rows()) == len(rows) + 4
    assert set(history.column("series")) == {row["series"] for row in rows}
