"""Finds and reads the suite of a compare or a bisect."""

from collections.abc import Sequence
from pathlib import Path

from speedstats.errors import ConfigError
from speedstats.measure.oneflow_env import with_interpreters
from speedstats.measure.progress import Progress
from speedstats.revisions.repository import Repository
from speedstats.suite.load import build_suite
from speedstats.suite.schema import Suite
from speedstats.suite.shipped import find_config
from speedstats.suite.starter import SUITE_FILE
from speedstats.suite.tree import Node, parse_tree, read_tree
from speedstats_reports.text import short_commit


def read_suite(repository: Repository, name: str | None, overrides: Sequence[str], *, at: str | None = None) -> Suite:
    """Without a name: the repository's own, or else a plain step of the overrides' workload, or else `quick`.

    With `at`, a suite inside the repository is read as that commit has it.
    """
    own = repository.root / SUITE_FILE
    if not name and (own.is_file() or (at and repository.read(at, own))):
        name = str(own)
    if not name and any(each.lower().startswith(("workload.model=", "workload.step=")) for each in overrides):
        tree = Node({}, "the command line", Path.cwd())
    else:
        file = find_config(name or "quick", "suites")
        tree = (at and _committed(repository, at, file)) or read_tree(file)
    suite = with_interpreters(build_suite(tree, overrides, revisions=True))
    return suite.model_copy(update={"keep_workers": False})  # a worker enters one revision, for good


def load_suite_at(commit: str, name: str, overrides: Sequence[str]) -> Suite:
    """For `run`: the suite as that commit has it. The files that it names are the checkout's."""
    repository, file = Repository.here(), find_config(name, "suites")
    return build_suite(_committed(repository, repository.commit(commit), file) or read_tree(file), overrides)


def _committed(repository: Repository, commit: str, file: Path) -> Node | None:
    # A link in the checkout must not decide which of the commit's files is read.
    place = next((each for each in (file.absolute(), file.resolve()) if each.is_relative_to(repository.root)), None)
    if not place:
        return None
    source = f"{file} at {short_commit(commit)}"
    if (content := repository.read(commit, place)) is None:
        Progress().say(f"there is no {source}, so the checkout's is used")
        return None
    try:
        return parse_tree(content.decode("utf-8-sig"), source, place.parent, numbered=True)
    except UnicodeDecodeError as error:
        raise ConfigError(f"{source}: not UTF-8 text (byte {error.start})") from None
