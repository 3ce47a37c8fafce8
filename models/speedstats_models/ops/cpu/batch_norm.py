"""BatchNorm on CPU. The formulas are in `bn_spec`.

Each kernel has three phases with barriers between: every thread sums its share of the lines, in float64; finishes its
share of the channels; and writes its lines, last first, because those are still in its cache.

`scratch` holds two sums a channel for each thread, then one more pair of rows for the backward pass's coefficients.
"""

import math
from typing import Any

import torch

from speedstats_models.ops.blocks import Launch
from speedstats_models.ops.bn_spec import BackwardArgs, ForwardArgs, Geometry
from speedstats_models.ops.cpu.runtime import Kernel, barrier, inlined, share, thread_count, thread_index, threads_for
from speedstats_models.ops.cpu.simd import LANES, as_bits, double, fma, load, present, single, sqrt, store, total, where

# Rows summed in registers before the sums go to memory.
_TILE = 8
# Values of a plane summed in float32 before the sums go to float64.
_RUN = 64 * LANES


@inlined
def _vectors(length: int) -> int:
    return (length + LANES - 1) // LANES


@inlined
def _cleared_sums(a: Any) -> int:
    """Where this thread's sums start in the scratch memory."""
    start: int = 2 * a.channels * thread_index()
    for i in range(start, start + 2 * a.channels):
        a.scratch[i] = 0.0
    return start


@inlined
def _add_sums(a: Any, at: int, lanes: int, first: Any, second: Any) -> None:
    store(a.scratch, at, lanes, load(a.scratch, at, lanes) + first)
    store(a.scratch, at + a.channels, lanes, load(a.scratch, at + a.channels, lanes) + second)


@inlined
def _all_threads_sums(a: Any, c: int) -> tuple[Any, Any]:
    first = second = double(0.0)
    for thread in range(thread_count()):
        first += load(a.scratch, 2 * thread * a.channels + c, a.channels - c)
        second += load(a.scratch, (2 * thread + 1) * a.channels + c, a.channels - c)
    return first, second


@inlined
def _row_stats(a: Any, c: int) -> tuple[Any, Any, Any]:
    """Mean, scale and bias of 16 channels."""
    n = a.channels
    return load(a.stats, c, n - c), load(a.stats, 2 * n + c, n - c), load(a.stats, 3 * n + c, n - c)


@inlined
def _plane_stats(a: Any, c: int) -> tuple[Any, Any, Any]:
    """Mean, scale and bias of one channel."""
    return single(a.stats[c]), single(a.stats[2 * a.channels + c]), single(a.stats[3 * a.channels + c])


@inlined
def _finish_statistics(a: Any) -> None:
    n, count = a.channels, a.outer * a.inner
    factor = a.momentum
    if math.isnan(factor):
        factor = 1.0 / (a.batches[0] + 1) if present(a.batches) else 0.0
    barrier()
    start, stop = share(_vectors(n))
    for c in range(start * LANES, stop * LANES, LANES):
        lanes = n - c
        if a.training:
            first, second = _all_threads_sums(a, c)
            mean = first / count
            var = second / count - mean * mean
            var = where(var <= 0.0, 0.0, var)
            if present(a.running_mean):
                unbiased = var * (count / (count - 1))
                store(a.running_mean, c, lanes, mean * factor + load(a.running_mean, c, lanes) * (1 - factor))
                store(a.running_var, c, lanes, unbiased * factor + load(a.running_var, c, lanes) * (1 - factor))
        else:
            mean, var = double(load(a.running_mean, c, lanes)), double(load(a.running_var, c, lanes))
        invstd = 1.0 / sqrt(single(var + a.eps))
        store(a.stats, c, lanes, mean)
        store(a.stats, n + c, lanes, invstd)
        store(a.stats, 2 * n + c, lanes, invstd * load(a.weight, c, lanes) if present(a.weight) else invstd)
        store(a.stats, 3 * n + c, lanes, load(a.bias, c, lanes) if present(a.bias) else single(0.0))
    if a.training and present(a.batches) and thread_index() == 0:
        a.batches[0] += 1
    barrier()


@inlined
def _write_output(a: Any, at: int, lanes: int, slot: int, stats: Any) -> None:
    mean, scale, bias = stats
    value = fma(load(a.x, at, lanes) - mean, scale, bias)
    if present(a.addend):
        value += load(a.addend, at, lanes)
    below, above = value <= a.low, value >= a.high
    if present(a.mask):
        as_bits(a.mask)[slot] = below | above
    store(a.y, at, lanes, where(below, a.low, where(above, a.high, value)))


def _forward_rows(block: Any) -> None:
    a = block[0]
    n, vectors = a.channels, _vectors(a.channels)
    start, stop = share(a.outer)
    if a.training:
        sums = _cleared_sums(a)
        for tile in range(start, stop, _TILE):
            for c in range(0, n, LANES):
                first = second = double(0.0)
                for row in range(tile, min(tile + _TILE, stop)):
                    value = double(load(a.x, row * n + c, n - c))
                    first, second = first + value, fma(value, value, second)
                _add_sums(a, sums + c, n - c, first, second)
    _finish_statistics(a)
    for row in range(start, stop):
        for vector in range(vectors):
            c = vector * LANES
            _write_output(a, row * n + c, n - c, row * vectors + vector, _row_stats(a, c))


def _forward_planes(block: Any) -> None:
    a = block[0]
    n, vectors = a.inner, _vectors(a.inner)
    start, stop = share(a.outer * a.channels)
    if a.training:
        sums = _cleared_sums(a)
        for plane in range(start, stop):
            first = second = double(0.0)
            for i in range(0, n, LANES):
                value = double(load(a.x, plane * n + i, n - i))
                first, second = first + value, fma(value, value, second)
            _add_sums(a, sums + plane % a.channels, 1, double(total(first)), double(total(second)))
    _finish_statistics(a)
    for plane in range(start, stop):
        stats = _plane_stats(a, plane % a.channels)
        for vector in range(vectors):
            i = vector * LANES
            _write_output(a, plane * n + i, n - i, plane * vectors + vector, stats)


@inlined
def _gated(a: Any, at: int, lanes: int, slot: int, stats: Any) -> tuple[Any, Any]:
    """The gradient that passes the activation, and the centred input."""
    mean, scale, bias = stats
    centred = load(a.x, at, lanes) - mean
    if present(a.mask):
        clamped = as_bits(a.mask)[slot]
    else:
        value = fma(centred, scale, bias)
        clamped = (value <= a.low) | (value >= a.high)
    return where(clamped, 0.0, load(a.grad_y, at, lanes)), centred


@inlined
def _finish_gradients(a: Any) -> int:
    """Returns where the coefficients start in the scratch memory."""
    n, count = a.channels, a.outer * a.inner
    coefficients: int = 2 * n * thread_count()
    barrier()
    start, stop = share(_vectors(n))
    for c in range(start * LANES, stop * LANES, LANES):
        lanes = n - c
        grad_bias, second = _all_threads_sums(a, c)
        invstd = load(a.stats, n + c, lanes)
        grad_weight = second * invstd
        if present(a.grad_weight):
            store(a.grad_weight, c, lanes, grad_weight)
        if present(a.grad_bias):
            store(a.grad_bias, c, lanes, grad_bias)
        store(a.scratch, coefficients + c, lanes, grad_bias * (1 / count))
        store(a.scratch, coefficients + n + c, lanes, grad_weight * invstd * (-1 / count))
    barrier()
    return coefficients


@inlined
def _write_gradients(a: Any, at: int, lanes: int, slot: int, stats: Any, offset: Any, slope: Any) -> None:
    grad, centred = _gated(a, at, lanes, slot, stats)
    if present(a.grad_addend):
        store(a.grad_addend, at, lanes, grad)
    if a.training:
        grad = fma(centred, single(slope), grad - single(offset))
    store(a.grad_x, at, lanes, grad * stats[1])


def _backward_rows(block: Any) -> None:
    a = block[0]
    n, vectors = a.channels, _vectors(a.channels)
    start, stop = share(a.outer)
    sums = _cleared_sums(a)
    for tile in range(start, stop, _TILE):
        for vector in range(vectors):
            c = vector * LANES
            stats = _row_stats(a, c)
            first = second = single(0.0)
            for row in range(tile, min(tile + _TILE, stop)):
                grad, centred = _gated(a, row * n + c, n - c, row * vectors + vector, stats)
                first, second = first + grad, fma(grad, centred, second)
            _add_sums(a, sums + c, n - c, double(first), double(second))
    at = _finish_gradients(a)
    for row in range(start, stop):
        for vector in range(vectors):
            c = vector * LANES
            offset, slope = load(a.scratch, at + c, n - c), load(a.scratch, at + n + c, n - c)
            _write_gradients(a, row * n + c, n - c, row * vectors + vector, _row_stats(a, c), offset, slope)


def _backward_planes(block: Any) -> None:
    a = block[0]
    n, vectors = a.inner, _vectors(a.inner)
    start, stop = share(a.outer * a.channels)
    sums = _cleared_sums(a)
    for plane in range(start, stop):
        c = plane % a.channels
        stats = _plane_stats(a, c)
        for run in range(0, n, _RUN):
            first = second = single(0.0)
            for i in range(run, min(run + _RUN, n), LANES):
                grad, centred = _gated(a, plane * n + i, n - i, plane * vectors + i // LANES, stats)
                first, second = first + grad, fma(grad, centred, second)
            _add_sums(a, sums + c, 1, double(total(first)), double(total(second)))
    at = _finish_gradients(a)
    for plane in range(start, stop):
        c = plane % a.channels
        stats, offset, slope = _plane_stats(a, c), a.scratch[at + c], a.scratch[at + a.channels + c]
        for vector in range(vectors):
            i = vector * LANES
            _write_gradients(a, plane * n + i, n - i, plane * vectors + vector, stats, offset, slope)


_KERNELS: dict[tuple[type, bool], Kernel] = {
    (block, rows): Kernel(name, function, block)
    for name, block, rows, function in (
        ("bn_forward", ForwardArgs, True, _forward_rows),
        ("bn_forward", ForwardArgs, False, _forward_planes),
        ("bn_backward", BackwardArgs, True, _backward_rows),
        ("bn_backward", BackwardArgs, False, _backward_planes),
    )
}


def bind(block: type, fields: tuple[Any, ...], shape: Geometry, x: torch.Tensor, param: torch.dtype) -> Launch:
    threads = threads_for(x.numel())
    scratch = torch.empty(2 * shape.channels * (threads + 1), dtype=torch.float64, device=x.device)
    args = (*fields, *shape, scratch.data_ptr())
    return _KERNELS[block, shape.inner == 1].bind(args, threads, x.dtype, param, keep=scratch)
