"""Asks git about the current repository."""

import os
import shutil
import subprocess
from datetime import datetime, timezone

from speedstats_reports.result import Revision


def describe_revision() -> Revision | None:
    """What is checked out here; None without git, a repository or a commit."""
    if revision := find_commit("HEAD"):
        # GitHub Actions checks a pull request out with a detached HEAD.
        revision.branch = _ask("branch", "--show-current") or os.environ.get("GITHUB_HEAD_REF") or None
        revision.dirty = bool(_ask("status", "--porcelain", "--untracked-files=no"))
    return revision


def find_commit(name: str) -> Revision | None:
    commit = _ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    if not commit or not (seconds := _ask("log", "-1", "--no-show-signature", "--format=%ct", commit, "--")):
        return None
    return Revision(commit=commit, date=datetime.fromtimestamp(int(seconds), timezone.utc))


def _ask(*arguments: str) -> str | None:
    if not shutil.which("git"):
        return None
    # Without optional locks, `status` does not write the index under the user's own git commands.
    command = ["git", "--no-optional-locks", *arguments]
    answer = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    return None if answer.returncode else answer.stdout.strip()
