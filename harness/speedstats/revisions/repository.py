"""What compare and bisect ask of the user's repository. Nothing here writes to it."""

import os
import subprocess
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from speedstats.errors import ConfigError
from speedstats_reports.result import Revision
from speedstats_reports.text import one_line, short_commit

# A git hook is started with these, and they would turn our commands, and a `setup`, on the user's own index.
_REDIRECTING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.sparseCheckout=false", "core.splitIndex=false")
_DEEPEN = "this clone is shallow: run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`"


class GitError(ConfigError):
    pass


def git(folder: Path, *arguments: str) -> str:
    settings = (part for setting in _SETTINGS for part in ("-c", setting))
    command = ["git", "--no-optional-locks", "--literal-pathspecs", *settings, *arguments]
    try:
        answer = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    except OSError as error:
        raise GitError(f"cannot run git: {error.strerror}") from None
    if answer.returncode:
        raise GitError(f"git {arguments[0]}: {answer.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(answer.stdout).removesuffix("\n")


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def here(cls) -> "Repository":
        for name in _REDIRECTING_VARIABLES:
            os.environ.pop(name, None)
        try:
            return cls(Path(git(Path.cwd(), "rev-parse", "--show-toplevel")).resolve())
        except GitError as error:
            raise ConfigError(f"run this inside a git repository ({error.message})") from None

    def commit(self, name: str) -> str:
        try:
            return git(self.root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        except GitError:
            raise self._refuse(f"`{name}` is not a commit of {self.root}") from None

    def merge_base(self, one: str, other: str) -> str:
        try:
            return git(self.root, "merge-base", one, other)
        except GitError:
            raise self._refuse(f"{short_commit(one)} and {short_commit(other)} have no common ancestor") from None

    def parents(self, commit: str) -> list[str]:
        return git(self.root, "rev-parse", f"{commit}^@").split()

    def line(self, first: str, last: str) -> list[str]:
        """The commits from `first` to `last`, each a parent of the next: its first, wherever that leads there."""
        rows = git(self.root, "rev-list", "--parents", "--ancestry-path", f"{first}..{last}", "--").splitlines()
        parents = {commit: rest for commit, *rest in map(str.split, rows)}
        if last not in parents:
            raise self._refuse(f"{short_commit(first)} is not an ancestor of {short_commit(last)}")
        line = [last]
        while line[-1] != first:
            line.append(next(each for each in parents[line[-1]] if each in parents or each == first))
        return line[::-1]

    def branch(self, trunk: str, tip: str) -> list[str]:
        """The line from where `tip` left `trunk` to `tip`. Empty if it brings nothing new, or shares no history."""
        try:
            return self.line(self.merge_base(trunk, tip), tip)
        except ConfigError:
            return []

    def title(self, commit: str) -> str:
        return f"{short_commit(commit)} ({one_line(self._show(commit, '%s'))})"

    def revision(self, commit: str) -> Revision:
        return Revision(commit=commit, date=datetime.fromtimestamp(int(self._show(commit, "%ct")), timezone.utc))

    def read(self, commit: str, path: Path) -> bytes | None:
        """None if the commit has no such file."""
        if not git(self.root, "ls-tree", commit, "--", str(path)):
            return None
        return os.fsencode(git(self.root, "cat-file", "blob", f"{commit}:{path.relative_to(self.root)}"))

    def tracks(self, path: Path) -> bool:
        """Here, or in a submodule."""
        return bool(git(self.root, "ls-files", "--recurse-submodules", "--", str(path)))

    def _show(self, commit: str, form: str) -> str:
        return git(self.root, "log", "-1", "--no-show-signature", f"--format={form}", commit, "--")

    def _refuse(self, problem: str) -> ConfigError:
        shallow = git(self.root, "rev-parse", "--is-shallow-repository") == "true"
        return ConfigError(f"{problem}; {_DEEPEN}" if shallow else problem)
