"""Small problems that each program must get right on a device before it is used there.

The reference is torch on CPU in float64. The global random generator is left alone.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from speedstats_models.contract.errors import MismatchError
from speedstats_models.ops import bn_launch, optimizer_launch


def _random(generator: torch.Generator, dtype: torch.dtype, *shape: int) -> Tensor:
    """In float64, but exact in `dtype`."""
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(dtype).double()


def _expect(name: str, found: Tensor, wanted: Tensor) -> None:
    allowed = max(1e-4, 4 * torch.finfo(found.dtype).eps)
    error = float((found.cpu().double() - wanted.detach()).abs().max() / wanted.detach().abs().max())
    if not error <= allowed:
        raise MismatchError(f"{name} is off by {error:.2g} of its largest value, where {allowed:.2g} is allowed")


def batch_norm(device: torch.device, data: torch.dtype, param: torch.dtype, width: int, rows: bool) -> None:
    """A tensor small enough for one launch, without an addend, and one that takes two, with an addend."""
    random = partial(_random, torch.Generator().manual_seed(0))
    for with_addend in (False, True):
        if rows:
            shape: tuple[int, ...] = (2500 if with_addend else 70, 11 * width)
        else:
            shape = (600 if with_addend else 3, 3, 29 * width)
        inputs = [random(data, *shape), random(data, *shape), random(param, shape[1]), random(param, shape[1])]
        grad_y, running = random(data, *shape), [random(param, shape[1]), random(param, shape[1])]
        x, addend, grad = (tensor.to(device, data) for tensor in (*inputs[:2], grad_y))
        weight, bias, mean, var = (tensor.to(device, param) for tensor in (*inputs[2:], *running))
        y, stats, mask = bn_launch.forward(
            x, addend if with_addend else None, weight, bias, mean, var, None, True, 0.5, 1e-5, "relu"
        )
        grads = bn_launch.backward(grad, x, stats, mask, True, "relu", True, param)

        for tensor in inputs:
            tensor.requires_grad_()
        linear = torch.nn.functional.batch_norm(inputs[0], running[0], running[1], inputs[2], inputs[3], True, 0.5)
        linear = linear + (inputs[1] if with_addend else inputs[1] - inputs[1].detach())
        # Within rounding of zero, either side of the ReLU is right.
        passed = torch.where(linear.abs() < 1e-4, grads[1].cpu() != 0, linear > 0)
        wanted = (linear.relu(), *running, *torch.autograd.grad(linear, inputs, grad_y * passed))
        names = ("y", "running_mean", "running_var", "grad_x", "grad_addend", "grad_weight", "grad_bias")
        for name, found, reference in zip(names, (y, mean, var, *grads), wanted, strict=True):
            _expect(name, found, reference)


def optimizers(device: torch.device, data: torch.dtype) -> None:
    """The fourth step of each rule, on tensors of less than a pack and of more than a block."""
    random = partial(_random, torch.Generator().manual_seed(0), data)
    lr, decay, beta1, beta2, eps = values = (0.5, 0.25, 0.75, 0.5, 0.125)
    for rule in ("sgd", "adam"):
        wanted: list[Any] = [[random(size).abs() for size in (3, 9001)] for _ in range(3 if rule == "sgd" else 5)]
        steps = [torch.full((), 3.0, dtype=torch.float32, device="cpu") for _ in wanted[0]]
        found = [[tensor.to(device, data) for tensor in column] for column in wanted]
        found += [[]] * (5 - len(wanted)) + [[step.to(device, copy=True) for step in steps]]
        optimizer_launch.step(rule, *found, values, [None] * len(values), None, None, False, False, False)

        shared: dict[str, Any] = {"lr": lr, "weight_decay": decay, "maximize": False, "foreach": False}
        if rule == "sgd":
            params, grads, first = wanted
            sgd(params, grads, first, momentum=beta1, dampening=beta2, nesterov=False, **shared)
        else:
            params, grads, first, second, third = wanted
            adam(params, grads, first, second, third, steps, amsgrad=True, beta1=beta1, beta2=beta2, eps=eps, **shared)
        for name, ours, theirs in zip(("param", "grad", "first", "second", "third"), found, wanted, strict=False):
            _expect(f"{rule}'s {name}", torch.cat(ours), torch.cat(theirs))
        _expect(f"{rule}'s step count", torch.stack(found[-1]), torch.full((2,), 4.0, device="cpu"))
