"""`speedstats run`"""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from speedstats.cli import options

if TYPE_CHECKING:
    from speedstats.verdict.explanation import Explain


def _part(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r" *([0-9]{1,9}) */ *([0-9]{1,9}) *", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"expected I/N with I from 1 to N, such as 2/4, not `{text}`")
    return int(match[1]), int(match[2])


@click.command()
@click.argument("suite_name", metavar="[SUITE]", default="quick")
@options.overrides
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for result.json and the reports.  [default: a new one under speedstats-results/]",
)
@click.option("--strict", is_flag=True, help="Exit 1 when a comparison stays undecided.")
@click.option("--resume", is_flag=True, help="Continue the run in --out, or the latest one, keeping what it finished.")
@click.option("--shard", metavar="I/N", callback=_part, help="Run the I-th of N parts of the suite, counting from 1.")
@options.explain
def run(
    suite_name: str,
    overrides: tuple[str, ...],
    out: Path | None,
    strict: bool,
    resume: bool,
    shard: tuple[int, int] | None,
    explain: "Explain",
) -> None:
    """Time a suite's candidates against its baseline and print Speed stats.

    SUITE is a YAML file or the name of a shipped suite: quick (the default), resnet50, ops, oneflow or parity.
    """
    from speedstats.suite.load import load_suite

    suite = load_suite(suite_name, overrides)

    from speedstats.measure.run import run_suite
    from speedstats.verdict.status import exit_status

    result = run_suite(suite, out, resume=resume, part=shard, explain=explain)

    from speedstats_reports.terminal import render_terminal

    click.echo(render_terminal(result))
    raise SystemExit(exit_status(result, strict=strict))
