import json

import pytest
import torch

from speedstats.suite.shipped import CONFIGS
from speedstats.suite.training import load_training, plan_training
from speedstats_models.contract.errors import UnsupportedError
from speedstats_models.train.endings import StoppedError
from speedstats_models.train.loop import Trainer
from tests.train.conftest import Run, StopAfter

# Five steps an epoch, the last one smaller.
CONFIG = {
    "workload": {
        "model": f"{CONFIGS}/suites/parity_net.py:build",
        "input_shape": [3, 8, 8],
        "optimizer": {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01},
        "schedule": {"name": "cosine", "t_max": 3},
    },
    "schedule_unit": "epoch",
    "device": "cpu",
    "batch_size": 8,
    "epochs": 3,
    "log_every": 1,
    "label_smoothing": 0.1,
    "data": {"train": {"synthetic": 36}, "eval": {"synthetic": 21}},
}


def train(folder, *overrides, resume=False, stop_after=-1):
    """In this process. Two ranks' tests compare themselves with it."""
    folder.mkdir(exist_ok=True)
    (folder / "config.yaml").write_text(json.dumps(CONFIG))
    config = load_training(folder / "config.yaml", overrides)
    Trainer(plan_training(config, "cpu", 1, folder, resume=resume), StopAfter(stop_after)).run()
    return Run(folder)


def assert_same_training(run, other):
    weights, others = (
        {name: value for name, value in each.checkpoint()["model"].items() if value.is_floating_point()}
        for each in (run, other)
    )
    torch.testing.assert_close(weights, others, atol=1e-5, rtol=1e-4)
    for marker, key in (("[Iter", "lr"), ("[Iter", " loss"), ("[Avg]", "top1"), ("[Avg]", " loss")):
        assert run.values(marker, key) == pytest.approx(other.values(marker, key), abs=1e-4)


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_oneflow_trains_as_torch_does_across_a_stop(tmp_path, oneflow_python, mode):
    on_oneflow = ("framework=oneflow", f"python={oneflow_python}", f"mode={mode}")
    with pytest.raises(StoppedError):
        train(tmp_path / "oneflow", *on_oneflow, stop_after=10)
    run = train(tmp_path / "oneflow", *on_oneflow, resume=True)
    assert "after 2 of the 5 steps of epoch 2" in run.log
    assert ("nn.Graph (2 built)" in run.log) == (mode == "graph")
    assert_same_training(run, train(tmp_path / "torch"))


def test_what_oneflow_cannot_train_is_refused(tmp_path, oneflow_python):
    with pytest.raises(UnsupportedError, match="besides fp32"):
        train(tmp_path, "framework=oneflow", f"python={oneflow_python}", "workload.precision=bf16")
