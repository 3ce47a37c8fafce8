"""`speedstats init`"""

import click

from speedstats.cli import options


@click.command()
@options.model
@options.input_shape
@click.option("--tipc", is_flag=True, help="Write test_tipc/: TIPC's scripts, and configs for them.")
@click.option("--force", is_flag=True, help="Replace files that exist and differ.")
def init(model: str | None, input_shape: list[int] | None, tipc: bool, force: bool) -> None:
    """Write a commented suite, speedstats.yaml, and a GitHub workflow into the current folder."""
    from speedstats.suite.starter import starter_files
    from speedstats.tipc.scaffold import tipc_files, write_files

    if tipc and (model or input_shape):
        raise click.UsageError("--model and --input-shape are for the suite, which --tipc does not write")
    written = write_files(tipc_files() if tipc else starter_files(model, input_shape), force=force)
    click.echo("\n".join(f"wrote {path}" for path in written) or "Everything is already in place.")
