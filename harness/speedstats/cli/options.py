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
branch = click.option("--branch", help="Leave the history's runs of other branches out.")
explain = click.option(
    "--explain/--no-explain",
    default=None,
    callback=lambda _context, _option, flag: {None: "failures", True: "always", False: "never"}[flag],
    help="Profile every comparison, or none, to say where the sides differ.  [default: those that are too slow]",
)
