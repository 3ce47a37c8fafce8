"""torch's modules, calling our kernels where those apply."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from speedstats_models.ops.conv import autograd
from speedstats_models.ops.conv.geometry import axes

# The register tile is laid out and measured for these. On other processors torch's kernels stay.
_HAS_VECTOR_UNIT = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_FEW_CHANNELS = 16


def _suits_kernels(x: Tensor) -> bool:
    plain = x.dtype == torch.float32 and x.layout == torch.strided and not torch.is_autocast_enabled("cpu")
    return _HAS_VECTOR_UNIT and x.is_cpu and plain and x.dim() == 4 and x.numel() > 0


def _fits(x: Tensor, kernel: tuple[int, ...], layout: list[int]) -> bool:
    """Whether there is an output. If not, torch words the error."""
    return all(axis.stride > 0 <= axis.padding and axis.out > 0 for axis in axes(x.shape, kernel, layout))


class Conv2d(nn.Conv2d):
    """Ours for ordinary and depthwise float32 convolutions with zero padding."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if isinstance(self.padding, str) or self.padding_mode != "zeros" or not self._applies(input, weight):
            return super()._conv_forward(input, weight, bias)
        layout = [*self.stride, *self.padding, *self.dilation]
        if not _fits(input, weight.shape[2:], layout):
            return super()._conv_forward(input, weight, bias)
        if self.groups == 1 and input.shape[1] < _FEW_CHANNELS and layout[3]:
            input = functional.pad(input, (layout[3], layout[3]))  # see `geometry.dense_walk`
            layout[3] = 0
        output: Tensor = autograd.conv(input.contiguous(memory_format=torch.channels_last), weight, layout)
        return output if bias is None else output + bias.view(-1, 1, 1)

    def _applies(self, x: Tensor, weight: Tensor) -> bool:
        if not (_suits_kernels(x) and _suits_kernels(weight) and x.shape[1] == weight.shape[1] * self.groups):
            return False
        return self.groups == 1 or self.groups == x.shape[1] == weight.shape[0]
