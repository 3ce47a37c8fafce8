"""Makes a case's shared weights and batches, and the right answer for one step from them.

The answer comes from a plain torch loop in float64. It uses none of this project's kernels or modes.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from speedstats_models.contract.errors import WorkloadError
from speedstats_models.contract.job import Job
from speedstats_models.contract.messages import (
    BATCHES_FILE,
    CALM_WEIGHTS_FILE,
    OUTPUT,
    WEIGHTS_FILE,
    Outcome,
    Probe,
    Reference,
)
from speedstats_models.frameworks.pytorch.conditioning import condition
from speedstats_models.frameworks.pytorch.device import open_device
from speedstats_models.frameworks.pytorch.models import build_model
from speedstats_models.frameworks.pytorch.optimization import build_optimizer, build_scheduler
from speedstats_models.frameworks.pytorch.probe import run_probe
from speedstats_models.frameworks.pytorch.randomness import switch_off_randomness
from speedstats_models.frameworks.pytorch.state import model_state, save_tensors
from speedstats_models.frameworks.pytorch.stepper import LOSS_SCALE
from speedstats_models.modes.precision import Precision
from speedstats_models.nets.probe import probe_loss, probe_net

BATCHES = 4  # steps cycle through these


def share(job: Job, folder: Path, probe: Probe | None) -> Reference | None:
    job = replace(job, framework="torch", ops="stock")
    assert job.batch_size
    half = Precision(job.precision, open_device(replace(job, world_size=1))).dtype
    samples = job.batch_size * job.world_size
    model = build_model(job)
    inputs = torch.randn(BATCHES, samples, *job.model.input_shape)
    sample = inputs[0, : min(2, job.batch_size)]
    _, classes, *positions = _output_shape(job, model, sample)
    labels = torch.randint(classes, (BATCHES, samples, *positions))
    save_tensors(folder / BATCHES_FILE, {"inputs": inputs, "labels": labels})
    save_tensors(folder / WEIGHTS_FILE, model_state(model))
    if probe is None:
        return None

    random_layers = switch_off_randomness(model, sample)
    condition(model, sample)
    start = {name: value.to(job.device, copy=True) for name, value in model_state(model).items()}
    save_tensors(folder / CALM_WEIGHTS_FILE, start)

    def step_in(dtype: torch.dtype, half: torch.dtype | None) -> tuple[float, dict[str, Tensor]]:
        model.to(job.device, dtype).load_state_dict(start, strict=False)
        if not job.model.backward:
            with torch.no_grad(), torch.autocast(job.device, half, enabled=half is not None):
                return 0.0, {OUTPUT: model(inputs[0, : job.batch_size].to(job.device, dtype)).float()}
        step = _plain_step(job, model, cross_entropy, half)
        loss = step(inputs[0].to(job.device, dtype), labels[0].to(job.device))
        after = model_state(model)
        return loss, {name: (after[name] - old).float() for name, old in start.items() if old.is_floating_point()}

    plain_loss, plain = step_in(torch.float32, half)
    try:
        loss, exact = step_in(torch.float64, None)
    except RuntimeError as error:
        raise WorkloadError(
            f"the numerics check cannot run the model in float64 ({error}); say `numerics: skip`"
        ) from None
    save_tensors(folder / "updates.npz", exact)
    probe_model = probe_net(torch).double()
    run_probe(
        probe_model, _plain_step(replace(probe.job, world_size=1), probe_model, probe_loss), probe, folder / "probe.npz"
    )
    return Reference(
        exact=Outcome(loss, str(folder / "updates.npz"), random_layers),
        probe_file=str(folder / "probe.npz"),
        parameters=[name for name, _ in model.named_parameters(remove_duplicate=False) if name in exact],
        weight_norms={name: start[name].norm().item() for name in exact if name in start},
        plain_errors={name: (plain[name] - update).norm().item() for name, update in exact.items()},
        plain_loss=plain_loss,
    )


def _output_shape(job: Job, model: nn.Module, sample: Tensor) -> torch.Size:
    shape = [job.batch_size, *job.model.input_shape]
    try:
        output = model(sample)
    except (RuntimeError, ValueError, AssertionError) as error:
        raise WorkloadError(f"{job.model.model} cannot train on inputs of shape {shape}: {error}") from None
    if not isinstance(output, Tensor) or output.dim() < 2 or not output.requires_grad:
        raise WorkloadError(f"{job.model.model} must return class scores [batch, classes, ...] that have a gradient")
    return output.shape


def _plain_step(
    job: Job, model: nn.Module, loss_fn: Callable[[Tensor, Tensor], Tensor], half: torch.dtype | None = None
) -> Callable[[Tensor, Tensor], float]:
    optimizer = build_optimizer(replace(job.model.optimizer, fused=False), "stock", model.parameters())
    scheduler = build_scheduler(job.model.schedule, optimizer)
    scaler = torch.amp.GradScaler(job.device, init_scale=LOSS_SCALE, enabled=half is torch.float16)

    def step(inputs: Tensor, labels: Tensor) -> float:
        # One rank after another: each normalises its own samples, and the buffers of the first are kept.
        total, kept = 0.0, None
        for own_inputs, own_labels in zip(inputs.chunk(job.world_size), labels.chunk(job.world_size), strict=True):
            with torch.autocast(job.device, half, enabled=half is not None):
                loss = loss_fn(model(own_inputs), own_labels) / job.world_size
            scaler.scale(loss).backward()
            total += loss.item()
            kept = kept or [buffer.clone() for buffer in model.buffers()]
        for buffer, value in zip(model.buffers(), kept or (), strict=True):
            if not buffer.equal(value):
                buffer.copy_(value)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if scheduler:
            scheduler.step()
        return total

    return step
