"""Convolution, max pooling and their gradients as ops of torch's dispatcher, so that autograd and tracers see them.

`layout` is stride, padding and dilation, two numbers each. A weight of one input channel, with an input of more, means
a depthwise convolution. Results are channels-last.
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from speedstats_models.ops.blocks import Launch
from speedstats_models.ops.conv.geometry import axes

_library = torch.library.Library("speedstats", "FRAGMENT")


def _empty(size: Sequence[int], example: Tensor) -> Tensor:
    return torch.empty(size, dtype=example.dtype, device=example.device, memory_format=torch.channels_last)


def _output(x: Tensor, weight: Tensor, layout: Sequence[int]) -> Tensor:
    down, across = axes(x.shape, weight.shape[2:], layout)
    return _empty((x.shape[0], weight.shape[0], down.out, across.out), x)


def _gradient(grad_y: Tensor, *rest: Any) -> Tensor:
    return _empty(rest[-1], grad_y)


def fitted(arg: Any) -> Any:
    """An argument as the kernels need it."""
    return arg.contiguous(memory_format=torch.channels_last) if isinstance(arg, Tensor) else arg


def binder(name: str) -> Callable[..., Launch]:
    """The function of `launch` for an op. This is what loads Numba."""
    bind: Callable[..., Launch] = getattr(import_module("speedstats_models.ops.conv.launch"), name)
    return bind


def _scratch(floats: int) -> Tensor:
    return torch.empty(floats, dtype=torch.float32, device="cpu")


def _define(name: str, schema: str, allocate: Callable[..., Any]) -> Any:
    def run(*args: Any) -> Any:
        args, result = tuple(map(fitted, args)), allocate(*args)
        binder(name)(*args, *(result if isinstance(result, tuple) else [result]), _scratch)()
        return result

    _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    _library.impl(name, run, "CPU")
    torch.library.register_fake(f"speedstats::{name}", allocate, lib=_library)
    return getattr(torch.ops.speedstats, name).default


conv = _define("conv", "(Tensor x, Tensor weight, int[] layout) -> Tensor", _output)
conv_input_gradient = _define(
    "conv_input_gradient", "(Tensor grad_y, Tensor weight, int[] layout, SymInt[] size) -> Tensor", _gradient
)
conv_weight_gradient = _define(
    "conv_weight_gradient", "(Tensor grad_y, Tensor x, int[] layout, SymInt[] size) -> Tensor", _gradient
)


def _remember_conv(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, ctx.layout = inputs
    ctx.save_for_backward(x, weight)


def _conv_backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight), layout = ctx.saved_tensors, ctx.layout
    for_x, for_weight = ctx.needs_input_grad[:2]
    if torch.is_grad_enabled():  # `create_graph=True`: torch's backward pass has a gradient in turn
        rest = (layout[:2], layout[2:4], layout[4:], False, [0, 0], x.shape[1] // weight.shape[1])
        return tuple(torch.ops.aten.convolution_backward(grad_y, x, weight, None, *rest, [for_x, for_weight, False]))
    grad_y = fitted(grad_y)
    grad_x = conv_input_gradient(grad_y, weight, layout, x.shape) if for_x else None
    return grad_x, conv_weight_gradient(grad_y, x, layout, weight.shape) if for_weight else None, None


torch.library.register_autograd(conv, _conv_backward, setup_context=_remember_conv, lib=_library)


def _pooled(x: Tensor, kernel: Sequence[int], layout: Sequence[int]) -> tuple[Tensor, Tensor]:
    down, across = axes(x.shape, kernel, layout)
    y = _empty((*x.shape[:2], down.out, across.out), x)
    return y, torch.empty_like(y, dtype=torch.bfloat16)


max_pool = _define("max_pool", "(Tensor x, int[] kernel, int[] layout) -> (Tensor, Tensor)", _pooled)
max_pool_gradient = _define(
    "max_pool_gradient",
    "(Tensor grad_y, Tensor winners, int[] kernel, int[] layout, SymInt[] size) -> Tensor",
    _gradient,
)


def _remember_pool(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, ctx.kernel, ctx.layout = inputs
    ctx.size = x.shape
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1])


def _pool_backward(ctx: Any, grad_y: Tensor | None, _grad_winners: None) -> tuple[Tensor | None, ...]:
    if grad_y is None:
        return None, None, None
    (winners,), kernel, layout = ctx.saved_tensors, ctx.kernel, ctx.layout
    if not torch.is_grad_enabled():
        return max_pool_gradient(grad_y, winners, kernel, layout, ctx.size), None, None
    # `create_graph=True`: the same in torch's ops, which have a gradient in turn.
    taps = torch.arange(kernel[0] * kernel[1]).view(-1, 1, 1)
    spread = grad_y.unsqueeze(2) * (winners.unsqueeze(2) == taps)
    columns = spread.flatten(1, 2).flatten(2)
    return functional.fold(columns, ctx.size[2:], kernel, padding=layout[2:4], stride=layout[:2]), None, None


torch.library.register_autograd(max_pool, _pool_backward, setup_context=_remember_pool, lib=_library)
