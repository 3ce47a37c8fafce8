"""torch's modules, calling our kernels where those apply."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.utils import _pair

from speedstats_models.ops.conv import autograd
from speedstats_models.ops.conv.geometry import axes

# The register tile is laid out and measured for these. On other processors torch's kernels stay.
_HAS_VECTOR_UNIT = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_FEW_CHANNELS = 16
_MOST_POOL_TAPS = 256


def _suits_kernels(x: Tensor) -> bool:
    plain = x.dtype == torch.float32 and x.layout == torch.strided and not torch.is_autocast_enabled("cpu")
    return _HAS_VECTOR_UNIT and x.is_cpu and plain and x.dim() == 4 and x.numel() > 0


def _fits(x: Tensor, kernel: tuple[int, ...], layout: list[int]) -> bool:
    """Whether there is an output. If not, torch words the error."""
    return all(axis.stride > 0 <= axis.padding and axis.out > 0 for axis in axes(x.shape, kernel, layout))


class Conv2d(nn.Conv2d):
    """Ours for ordinary and depthwise float32 convolutions with zero padding."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        if isinstance(self.padding, str) or self.padding_mode != "zeros" or not self._applies(input, weight):
            return super()._conv_forward(input, weight, bias)
        layout = [*_pair(self.stride), *_pair(self.padding), *_pair(self.dilation)]
        if len(layout) != 6 or not _fits(input, weight.shape[2:], layout):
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


class MaxPool2d(nn.MaxPool2d):
    """Ours for channels-last float32 images, without `ceil_mode`, dilation or `return_indices`."""

    def forward(self, input: Tensor) -> Any:
        kernel, stride, padding = _pair(self.kernel_size), _pair(self.stride), _pair(self.padding)
        layout = [*stride, *padding, 1, 1]
        plain = (
            not (self.ceil_mode or self.return_indices) and self.dilation == 1 and len(kernel + stride + padding) == 6
        )
        if not (plain and _suits_kernels(input) and input.stride(1) == 1 and _fits(input, kernel, layout)):
            return super().forward(input)
        if kernel[0] * kernel[1] > _MOST_POOL_TAPS or 2 * padding[0] > kernel[0] or 2 * padding[1] > kernel[1]:
            return super().forward(input)
        return autograd.max_pool(input, list(kernel), layout)[0]
