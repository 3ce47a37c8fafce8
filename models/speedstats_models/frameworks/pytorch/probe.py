"""A model whose gradients are its inputs, to check an optimizer and a schedule apart from any network.

A weight decay of 1e-4 is lost in a network's gradients, and a milestone lies many chaotic steps away. Here the
gradients are prescribed, so every step of a long run can be compared.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from speedstats_models.contract.messages import Probe
from speedstats_models.frameworks.pytorch.state import save_tensors

_WIDTH = 64


class ProbeModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # The names appear in messages. The first moves by weight decay alone; the last shows momentum running out.
        self.zero_gradient = nn.Parameter(torch.linspace(1, 2, _WIDTH))
        self.random_gradient = nn.Parameter(torch.zeros(_WIDTH))
        self.interrupted_gradient = nn.Parameter(torch.zeros(_WIDTH))

    def forward(self, gradients: Tensor) -> Tensor:
        return gradients * torch.stack([self.zero_gradient, self.random_gradient, self.interrupted_gradient])


def probe_loss(output: Tensor, _: Tensor) -> Tensor:
    return output.sum()


def run_probe(model: ProbeModel, step: Callable[[Tensor, Tensor], object], probe: Probe, file: Path) -> None:
    gradients = torch.randn(probe.steps, 1, 3, _WIDTH, generator=torch.Generator().manual_seed(0))
    gradients[:, :, 0] = 0
    gradients[torch.arange(probe.steps) % 6 >= 3, :, 2] = 0
    history = {name: [value.detach().clone()] for name, value in model.named_parameters()}
    for gradient in gradients.to(model.zero_gradient):
        step(gradient, gradient.new_zeros(1))
        for name, value in model.named_parameters():
            history[name].append(value.detach().clone())
    save_tensors(file, {name: torch.stack(values) for name, values in history.items()})
