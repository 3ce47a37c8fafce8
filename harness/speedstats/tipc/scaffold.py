"""Writes `test_tipc/` into a repository."""

from contextlib import suppress
from pathlib import Path

from speedstats.errors import ConfigError
from speedstats.suite.shipped import CONFIGS

_SHIPPED = CONFIGS.with_name("test_tipc")


def tipc_files() -> dict[Path, bytes]:
    """By their path in a repository. A suite's own configs stay, and so does the script that fetches its data."""
    files = sorted([*_SHIPPED.glob("*.sh"), *_SHIPPED.glob("config/*/*")])
    contents = {file.relative_to(_SHIPPED.parent): file.read_bytes() for file in files}
    return {path: content for path, content in contents.items() if not _is_the_suites(path)}


def _is_the_suites(path: Path) -> bool:
    if path.suffix == ".sh" and path.name != "prepare.sh":
        return False
    with suppress(OSError):
        return b"speedstats" not in path.read_bytes()
    return False


def write_files(files: dict[Path, bytes], *, force: bool) -> list[Path]:
    """Writes all that are missing, or nothing at all if one would be replaced. Returns those written."""
    try:
        new = [path for path, content in files.items() if not path.is_file() or path.read_bytes() != content]
        if not force and (taken := [str(path) for path in new if path.exists() or path.is_symlink()]):
            listed = "".join(f"\n  {path}" for path in taken)
            raise ConfigError(f"nothing was written, because these exist and differ; --force replaces them:{listed}")
        for path in new:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # so that a link is replaced, not followed
            path.write_bytes(files[path])
    except OSError as error:
        raise ConfigError(f"cannot write {error.filename}: {error.strerror}") from None
    return new
