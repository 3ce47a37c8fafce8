"""The files of a run's folder. Every command that measures ends with `write_outputs`."""

from pathlib import Path

from speedstats_reports.result import RESULT_FILE, Result, replace_file, write_result

REPORT_FILES = ("comment.md", "junit.xml", "report.html")


def write_progress(result: Result, folder: Path) -> None:
    """Write `result.json` alone. The reports go first, so that no kill leaves old ones beside a newer result."""
    for name in REPORT_FILES:
        (folder / name).unlink(missing_ok=True)
    write_result(result, folder / RESULT_FILE)


def write_outputs(result: Result, folder: Path) -> None:
    """Write `result.json` and its three reports into an existing folder."""
    write_progress(result, folder)

    # pandas and matplotlib take a second to load, which neither the result nor a run's start should wait for.
    from speedstats_reports.html.page import render_page
    from speedstats_reports.junit import render_junit
    from speedstats_reports.markdown import render_markdown

    comment, junit, page = (folder / name for name in REPORT_FILES)
    replace_file(comment, render_markdown([result]))
    replace_file(junit, render_junit(result))
    replace_file(page, render_page([result]))
