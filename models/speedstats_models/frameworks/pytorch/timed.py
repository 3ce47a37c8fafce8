"""A torch training step on a case's shared weights and batches."""

from itertools import cycle
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from speedstats_models import kernel_log
from speedstats_models.contract.errors import WorkloadError
from speedstats_models.contract.job import NETS, Job, model_source
from speedstats_models.contract.messages import BATCHES_FILE, CALM_WEIGHTS_FILE, WEIGHTS_FILE, Facts, Outcome, Probe
from speedstats_models.frameworks.pytorch import device
from speedstats_models.frameworks.pytorch.models import build_model
from speedstats_models.frameworks.pytorch.probe import ProbeModel, probe_loss, run_probe
from speedstats_models.frameworks.pytorch.randomness import switch_off_randomness
from speedstats_models.frameworks.pytorch.state import load_shared, model_state, read_tensors, save_tensors
from speedstats_models.frameworks.pytorch.stepper import build_stepper, place_inputs, place_model
from speedstats_models.memory import peak_resident_mb


class Training:
    def __init__(self, job: Job, shared: Path, *, checked: bool) -> None:
        self._job, self._checked = job, checked
        self._weights = shared / (CALM_WEIGHTS_FILE if checked else WEIGHTS_FILE)
        device.open_device(job)
        batches = read_tensors(shared / BATCHES_FILE)
        model = _build_blank(job) if job.model.model in NETS and not checked else build_model(job)

        if any(map(nn.parameter.is_lazy, model.parameters())):  # those get their tensors from the first input
            model(batches["inputs"][0])
        self._random_layers = switch_off_randomness(model, batches["inputs"][0, :2]) if checked else []
        self._names = load_shared(model, self._weights)
        self._stepper = build_stepper(job, place_model(job, model), cross_entropy)
        # Copies, not views of one tensor: a loader yields whole tensors, and compiled code tells the two apart.
        self._batches = cycle(
            [
                (place_inputs(job, inputs.clone()), labels.to(job.device, copy=True))
                for inputs, labels in zip(batches["inputs"], batches["labels"], strict=True)
            ]
        )

    def step(self) -> None:
        self._loss = self._stepper.step(*next(self._batches))

    def synchronize(self) -> None:
        if self._job.device == "cuda":
            torch.cuda.synchronize()

    def outcome(self, folder: Path) -> Outcome:
        before, after = read_tensors(self._weights), model_state(self._stepper.model)
        updates = {
            shared: after[own].cpu().float() - before[shared]
            for own, shared in self._names.items()
            if before[shared].is_floating_point()
        }
        save_tensors(folder / "updates.npz", updates)
        return Outcome(self._loss.item(), str(folder / "updates.npz"), self._random_layers)

    def probe(self, probe: Probe, file: Path) -> None:
        model = ProbeModel().to(self._job.device)
        run_probe(model, build_stepper(probe.job, model, probe_loss).step, probe, file)

    def facts(self) -> Facts:
        if not self._checked and not self._loss.isfinite():  # a checked job's rate is meant for one step only
            raise WorkloadError(f"training diverged: the loss is {self._loss.item()}")
        on_host: dict[str, Any] = {"device": "cpu", "peak_memory_mb": peak_resident_mb()}
        return Facts(
            **(device.gpu_facts() if self._loss.is_cuda else on_host),
            kernels=kernel_log.drain(),
            source=model_source(self._job),
            proof=self._stepper.step.proof(),
            settings=device.settings(),
        )


def _build_blank(job: Job) -> nn.Module:
    """A shipped network keeps all it has in its `state_dict`, so drawing random weights first is wasted time."""
    with torch.device("meta"):
        return build_model(job).to_empty(device="cpu")
