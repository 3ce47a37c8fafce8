"""One optimizer update of many tensors, also as the op `speedstats::optimizer_step` for tracing.

The tensors of a call share a device and a dtype. A list of state that the rule does not use is empty. `values` and
`live` are lr, weight_decay, beta1, beta2 and eps; a tensor in `live` replaces the value, and is read at each launch.
"""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from speedstats_models.ops import backends
from speedstats_models.ops.blocks import Launch, address, like, same_layout
from speedstats_models.ops.optimizer_spec import Settings

_library = torch.library.Library("speedstats", "FRAGMENT")
_library.define(
    "optimizer_step(str rule, Tensor(a!)[] params, Tensor(b!)[] grads, Tensor(c!)[] first, Tensor(d!)[] second, "
    "Tensor(e!)[] third, Tensor(f!)[] steps, float[] values, Tensor?[] live, Tensor? grad_scale, Tensor? found_inf, "
    "bool nesterov, bool maximize, bool decoupled) -> ()",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
)


def bind_step(
    rule: str,
    params: Sequence[Tensor],
    grads: Sequence[Tensor],
    first: Sequence[Tensor],
    second: Sequence[Tensor],
    third: Sequence[Tensor],
    steps: Sequence[Tensor],
    values: Sequence[float],
    live: Sequence[Tensor | None],
    grad_scale: Tensor | None,
    found_inf: Tensor | None,
    nesterov: bool,
    maximize: bool,
    decoupled: bool,
) -> Launch:
    """Checks nothing: each parameter must have no gaps or overlaps, and its gradient and state its layout."""
    columns = (
        map(Tensor.data_ptr, column) if column else repeat(0) for column in (params, grads, first, second, third, steps)
    )
    entries = list(zip(*columns, map(Tensor.numel, params), strict=False))
    pointers = map(address, (*live, grad_scale, found_inf))
    settings = Settings._make((*values, *pointers, nesterov, maximize, decoupled))
    launch: Launch = backends.kernels("optimizers", params[0]).bind(rule, settings, entries, params[0])
    return launch


def prepare(example: Tensor) -> None:
    """Do now what the first step on such tensors would have to, and could not while a CUDA graph is captured."""
    if not backends.is_traced(example) and backends.family(example) == "cuda":
        backends.kernels("optimizers", example).prepare(example)


def _without_gaps(tensor: Tensor) -> Tensor:
    if tensor.is_contiguous() or tensor.is_contiguous(memory_format=torch.channels_last):
        return tensor
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor if tensor.permute(order).is_contiguous() else tensor.contiguous()


def fits(params: Sequence[Tensor], *others: Sequence[Tensor]) -> bool:
    """Whether `bind_step` can take these parameters, and these lists of gradients and state, as they are."""
    dense = all(_without_gaps(param) is param for param in params)
    return dense and all(all(map(same_layout, column, params)) for column in others)


def _step(rule: str, *args: Any) -> None:
    """For any layouts: a tensor that does not fit is updated in a copy."""
    originals, rest = args[:5], args[5:]
    params = list(map(_without_gaps, originals[0]))
    fitted: list[Any] = [params, *(list(map(like, column, params)) for column in originals[1:])]
    bind_step(rule, *fitted, *rest)()
    grad_scale = rest[3]
    for column, copies in zip(originals, fitted, strict=True):
        if column is not originals[1] or grad_scale is not None:
            for original, copy in zip(column, copies, strict=True):
                if copy is not original:
                    original.copy_(copy)
    torch.autograd.graph.increment_version(originals[0])


_library.impl("optimizer_step", _step, "CompositeExplicitAutograd")
torch.library.register_fake("speedstats::optimizer_step", lambda *_: None, lib=_library)


def step(rule: str, params: Sequence[Tensor], *rest: Any) -> None:
    """Takes the arguments of `bind_step`."""
    run = torch.ops.speedstats.optimizer_step.default if backends.is_traced(params[0]) else _step
    run(rule, params, *rest)
