"""Binds convolution kernels to tensors: float32, on CPU, channels-last and not empty. Nothing here checks that.

Every function takes an op's arguments, then the tensor for its result, then where to get scratch memory.
"""

from collections.abc import Sequence

from torch import Tensor

from speedstats_models.ops.blocks import Launch
from speedstats_models.ops.conv import depthwise, filter_gradient, product
from speedstats_models.ops.conv.geometry import Shape, axes, backward_walks, dense_walk, forward_walk
from speedstats_models.ops.conv.walking import Workspace
from speedstats_models.ops.cpu.runtime import threads_for


def _shape(x: Tensor, weight: Tensor, layout: Sequence[int]) -> Shape:
    return Shape(x.shape[0], x.shape[1], weight.shape[0], *axes(x.shape, weight.shape[2:], layout))


def _is_depthwise(x: Tensor, weight: Tensor) -> bool:
    return weight.shape[1] < x.shape[1]


def _threads(y: Tensor, weight: Tensor) -> int:
    return threads_for(y.numel() * (weight.numel() // weight.shape[0]) // 8)


def _in_turn(launches: list[Launch]) -> Launch:
    def launch() -> None:
        for each in launches:
            each()

    return launches[0] if len(launches) == 1 else launch


def conv(x: Tensor, weight: Tensor, layout: Sequence[int], y: Tensor, room: Workspace) -> Launch:
    shape, threads = _shape(x, weight, layout), _threads(y, weight)
    if _is_depthwise(x, weight):
        return depthwise.bind(forward_walk(shape, 1), (x, weight, y), False, threads, room)
    return product.bind(dense_walk(shape), (x, weight, y), True, False, threads, room)


def conv_input_gradient(
    grad_y: Tensor,
    weight: Tensor,
    layout: Sequence[int],
    _size: Sequence[int],
    grad_x: Tensor,
    room: Workspace,
    accumulate: bool = False,
) -> Launch:
    shape, threads = _shape(grad_x, weight, layout), _threads(grad_y, weight)
    walks = [walk for walk in backward_walks(shape, weight.shape[1]) if walk.taps or not accumulate]
    if _is_depthwise(grad_x, weight):
        return _in_turn([depthwise.bind(walk, (grad_y, weight, grad_x), accumulate, threads, room) for walk in walks])
    return _in_turn([product.bind(walk, (grad_y, weight, grad_x), False, accumulate, threads, room) for walk in walks])


def conv_weight_gradient(
    grad_y: Tensor, x: Tensor, layout: Sequence[int], _size: Sequence[int], grad_weight: Tensor, room: Workspace
) -> Launch:
    shape, threads = _shape(x, grad_weight, layout), _threads(grad_y, grad_weight)
    if _is_depthwise(x, grad_weight):
        return depthwise.bind_filter_gradient(forward_walk(shape, 1), (x, grad_weight, grad_y), threads, room)
    return filter_gradient.bind(dense_walk(shape), grad_y, x, grad_weight, threads, room)
