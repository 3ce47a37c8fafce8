"""Lays a revision out in a temporary git worktree.

`git worktree add` would register it in the user's repository, where a kill would leave it. Here the worktree's own
records lie beside it and only point at the repository, through the `commondir` file of gitrepository-layout(5).
"""

import shutil
from pathlib import Path
from tempfile import mkdtemp

from speedstats.errors import RunError
from speedstats.revisions.repository import GitError, git

_SUBMODULE_MODE = "160000"
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def lay_out_commit(repository: Path, commit: str, tree: Path, records: Path) -> None:
    """With each submodule that the user has initialised, at the commit that `commit` names for it."""
    _link(repository, commit, tree, records)
    git(tree, "read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
    for entry in git(tree, "ls-files", "--stage", "-z").split("\0"):
        if entry.startswith(_SUBMODULE_MODE):
            details, _, path = entry.partition("\t")
            if (repository / path / ".git").exists():
                try:
                    lay_out_commit(repository / path, details.split()[1], tree / path, records)
                except GitError as error:
                    raise RunError(f"submodule {path}: {error.message}; run `git fetch` in it") from None


def lay_out_working_tree(repository: Path, tree: Path, records: Path) -> None:
    """A copy of all that git does not ignore, so that the user can go on editing."""
    _link(repository, git(repository, "rev-parse", "HEAD"), tree, records)
    git(tree, "read-tree", "--no-recurse-submodules", "HEAD")
    untracked = _listed(repository, "--others", "--exclude-standard")
    environments = {
        parent.parent
        for path in untracked
        for parent in (path, *path.parents)
        if parent.name in _ENVIRONMENT_MARKS and parent.parent != Path()
    }
    for path in {*_listed(repository), *(each for each in untracked if environments.isdisjoint(each.parents))}:
        source, copy = repository / path, tree / path
        if source.is_relative_to(records.parent):  # $TMPDIR may lie in the repository
            continue
        if source.is_symlink() or source.is_file():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, copy, follow_symlinks=False)
        elif (source / ".git").exists():
            lay_out_working_tree(source, copy, records)
    # A sparse checkout leaves files out that it has not deleted.
    left_out = (entry[2:] for entry in git(repository, "ls-files", "-t", "-z").split("\0") if entry.startswith("S "))
    missing = [path for path in left_out if not (tree / path).exists()]
    for start in range(0, len(missing), 500):
        git(tree, "checkout-index", "--", *missing[start : start + 500])


def _link(repository: Path, commit: str, tree: Path, records: Path) -> None:
    for folder in (tree, records):
        folder.mkdir(parents=True, exist_ok=True)
    own = Path(mkdtemp(dir=records))
    common = repository / git(repository, "rev-parse", "--git-common-dir")
    for file, line in ((own / "commondir", common), (own / "HEAD", commit), (tree / ".git", f"gitdir: {own}")):
        file.write_text(f"{line}\n", errors="surrogateescape")


def _listed(repository: Path, *options: str) -> list[Path]:
    return [Path(name) for name in git(repository, "ls-files", "-z", *options).split("\0") if name]
