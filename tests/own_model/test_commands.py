"""`--model`, `--input-shape` and `speedstats init`."""

import json
import subprocess

import pytest
from click.testing import CliRunner

from speedstats.cli import main
from speedstats.revisions.repository import Repository
from speedstats.revisions.suites import read_suite
from speedstats.suite.load import load_suite
from speedstats.suite.starter import SUITE_FILE, WORKFLOW_FILE
from tests.reports.programs import git, program


def speedstats(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "my nets: #1").mkdir()
    (tmp_path / "my nets: #1/net.py").write_text("from layers import build\n")
    (tmp_path / "layers.py").write_text("import torch\ndef build():\n    return torch.nn.Conv1d(2, 3, 1)\n")
    monkeypatch.chdir(tmp_path)


def test_a_model_runs_without_a_suite_and_imports_from_its_repository(tmp_path):
    quickly = ["-o", "candidates={name: again}", "-o", "budget=100ms", "-o", "gate.min_relative_speed=1e-9"]
    ran = speedstats("run", "--model", "my nets: #1/net.py:build", "--input-shape", "2X5", "--out", "out", *quickly)
    assert ran.exit_code == 0, ran.output
    (comparison,) = json.loads((tmp_path / "out/result.json").read_text())["comparisons"]
    assert (comparison["workload"], comparison["input_shape"]) == ("net.py:build", [2, 5])


def test_compare_takes_a_model_alone_as_one_plain_contender(tmp_path):
    (only,) = read_suite(Repository(tmp_path), None, ["workload.model=timm:resnet18"]).candidates
    assert (only.model, only.mode, only.ops) == ("timm:resnet18", "eager", "stock")


@pytest.mark.parametrize("command", ["run", "init"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--input-shape", "3x0"], "such as 3x224x224"),
        (["--input-shape", "3xx4"], "such as 3x224x224"),
        (["--model", "absent.py:build"], "absent.py does not exist"),
        (["--model", "layers.py"], "expected path/to/file.py:factory"),
    ],
)
def test_bad_options(command, options, message, tmp_path):
    ran = speedstats(command, *options)
    assert (ran.exit_code, message in ran.stderr, (tmp_path / SUITE_FILE).exists()) == (2, True, False)


def test_init_writes_a_suite_that_loads_and_replaces_nothing(tmp_path):
    assert speedstats("init", "--model", f"{tmp_path}/my nets: #1/net.py:build", "--input-shape", "2x5").exit_code == 0
    written = (tmp_path / SUITE_FILE).read_text()
    assert str(tmp_path) not in written
    baseline = load_suite(SUITE_FILE).baseline
    assert (baseline.factory_file, baseline.input_shape) == (str(tmp_path / "my nets: #1/net.py"), (2, 5))
    assert speedstats("init").exit_code == 2
    assert (tmp_path / SUITE_FILE).read_text() == written


def test_actionlint_accepts_the_workflow(tmp_path):
    assert speedstats("init").exit_code == 0
    git(tmp_path, "init")
    done = subprocess.run([program("actionlint"), WORKFLOW_FILE], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
