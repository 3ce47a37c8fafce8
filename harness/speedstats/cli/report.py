"""`speedstats report`"""

from pathlib import Path

import click

from speedstats.cli import options
from speedstats.errors import ConfigError


@click.command()
@click.argument("files", metavar="[RESULT]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--db", type=click.Path(dir_okay=False, path_type=Path), help="A history, for trends and change points.")
@options.branch
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The HTML file to write.")
def report(files: tuple[Path, ...], db: Path | None, branch: str | None, out: Path) -> None:
    """Write one HTML page from results, a history, or both.

    A RESULT is a result.json or its folder; give all the shards of a suite.
    """
    from speedstats.history.store import open_history
    from speedstats.inputs import read_results, result_file
    from speedstats_reports.result import replace_file

    if not files and not db:
        raise ConfigError("give a result, --db, or both")
    if out.resolve() in {result_file(path).resolve() for path in (*files, db) if path}:
        raise ConfigError(f"--out would overwrite {out}, which the report is made from")
    results, trends = read_results(files), None
    if db:
        from speedstats.history.trends import load_trends

        with open_history(db) as database:
            trends = list(load_trends(database, branch))

    from speedstats_reports.html.page import render_page

    page = render_page(results, trends)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        replace_file(out, page)
    except OSError as error:
        raise ConfigError(f"cannot write {out}: {error.strerror}") from None
    click.echo(f"wrote {out}", err=True)
