"""Exit statuses, and the error for input that cannot be used."""

from enum import IntEnum

import click


class Exit(IntEnum):
    OK = 0
    FAILED = 1  # a gate failed, or numerics differ
    USAGE = 2
    BROKEN = 3  # a run broke, or nothing was timed


class ConfigError(click.ClickException):
    """Bad usage or config. The message names the cause and the place."""

    exit_code = Exit.USAGE


class RunError(click.ClickException):
    """The command started, but could not finish."""

    exit_code = Exit.BROKEN
