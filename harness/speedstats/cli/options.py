"""Options that several commands share."""

import click

overrides = click.option(
    "-o",
    "--override",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a key of the config, such as -o workload.optimizer.lr=0.1. The value is YAML. May be repeated.",
)
