"""`backward: false`: each mode with the forward pass for its whole step. A step returns 0, and leaves `output`."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from speedstats_models import modes
from speedstats_models.modes.step import Outcome


class _ForwardOnly(modes.Step):
    def _train(self, inputs: Tensor, labels: Tensor, optimizer: Optimizer) -> Outcome:
        with torch.no_grad(), self._precision.autocast():
            return torch.zeros((), device=self.device), self._forward(inputs)


def forward_only(step: type[modes.Step]) -> type[modes.Step]:
    return type(step.__name__, (_ForwardOnly, step), {})
