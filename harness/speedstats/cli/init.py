"""`speedstats init`"""

import click


@click.command()
@click.option("--tipc", is_flag=True, help="Write test_tipc/: TIPC's scripts, and configs for them.")
@click.option("--force", is_flag=True, help="Replace files that exist and differ.")
def init(tipc: bool, force: bool) -> None:
    """Write starting files into the current repository."""
    from speedstats.tipc.scaffold import tipc_files, write_files

    if not tipc:
        raise click.UsageError("say what to write: --tipc")
    written = write_files(tipc_files(), force=force)
    click.echo("\n".join(f"wrote {path}" for path in written) or "Everything is already in place.")
