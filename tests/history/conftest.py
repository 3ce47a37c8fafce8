import json

import pytest
from click.testing import CliRunner

from speedstats.cli import main
from speedstats_reports.result import Result


class History:
    """The `history` commands on the default file of an empty folder."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments, status=0):
        done = CliRunner().invoke(main, ["history", *map(str, arguments)], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output

    def add(self, content, *options, name="file", status=0):
        if isinstance(content, Result):
            content = content.model_dump_json()
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self("add", name, *options, status=status)

    def rows(self):
        return json.loads(self("list", "--json"), parse_constant=pytest.fail)

    def column(self, key):
        return [row[key] for row in self.rows()]


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    return History(tmp_path)
