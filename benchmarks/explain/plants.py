"""torchvision's ResNet50, with one slowdown planted in each factory. The constants size them for two CPU cores."""

import time
from functools import partial
from itertools import count

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torchvision.models import resnet50


def _task(model, before_batch=lambda number: None, **more):
    def batches(size):
        batch = torch.randn(size, 3, 224, 224), torch.randint(1000, (size,))
        for number in count():
            before_batch(number)
            yield batch

    return {"model": model, "batches": batches, **more}


def _planted(plant):
    def factory():
        model = resnet50()
        return _task(model, **plant(model) or {})

    return factory


def _repeated(function, times, value):
    for _ in range(times):
        value = function(value)
    return value


def _replace_all(root, kind, make):
    for parent in list(root.modules()):
        for name, child in parent.named_children():
            if type(child) is kind:
                setattr(parent, name, make(child))


@_planted
def plain(model):
    pass


@_planted
def extra_copy(model):
    model.layer1[1].register_forward_hook(lambda _, __, output: _repeated(torch.clone, 240, output))


@_planted
def layout_change(model):
    """Each layer of the stage turns its input into columns and back, three times."""
    for layer in model.layer1.modules():
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
            layer.register_forward_pre_hook(lambda _, inputs: _repeated(lambda x: x.mT.contiguous(), 6, inputs[0]))


@_planted
def loader_stall(model):
    return {"before_batch": lambda number: time.sleep(0.009)}


class _SlowGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        gradient[:, :640].abs().flatten().sort()
        return gradient


@_planted
def slow_backward(model):
    model.layer3[2].conv1.register_forward_pre_hook(lambda _, inputs: _SlowGradient.apply(inputs[0]))


@_planted
def recomputation(model):
    for block in model.layer2[1:]:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)


class MaskedReLU(nn.Module):
    def forward(self, x):
        return x * (x.sign() + 1) / 2


@_planted
def slow_activation(model):
    _replace_all(model, nn.ReLU, lambda _: MaskedReLU())


@_planted
def double_precision(model):
    conv = model.layer4[1].conv2
    conv.forward = lambda x: functional.conv2d(x.double(), conv.weight.double(), padding=1).float()


@_planted
def logging_hook(model):
    model.maxpool.register_forward_hook(lambda _, __, output: str(output[0, :7].tolist()) and None)


class HandmadeNorm(nn.BatchNorm2d):
    def forward(self, x):
        centred = x - x.mean((0, 2, 3), keepdim=True)
        scaled = centred / (centred.square().mean((0, 2, 3), keepdim=True) + self.eps).sqrt()
        return scaled * self.weight[:, None, None] + self.bias[:, None, None]


@_planted
def handmade_norm(model):
    for stage in (model.layer2, model.layer3):
        _replace_all(stage, nn.BatchNorm2d, lambda norm: HandmadeNorm(norm.num_features))


@_planted
def slow_loss(model):
    def loss(output, labels):
        return (sum(column.exp() for column in output.unbind(1)).log() - output[range(len(labels)), labels]).mean()

    return {"loss": loss}


@_planted
def gradient_clipping(model):
    for weight in model.parameters():
        weight.register_hook(lambda gradient: gradient / gradient.norm().clamp(min=1))


@_planted
def periodic_stall(model):
    return {"before_batch": lambda number: time.sleep(0.04 * (number % 4 == 0))}


@_planted
def weight_norm(model):
    for conv in list(model.layer4.modules()):
        if isinstance(conv, nn.Conv2d):
            nn.utils.parametrizations.weight_norm(conv)


@_planted
def larger_kernel(model):
    """No operator is new, and none is called more often."""
    model.conv1 = nn.Conv2d(3, 64, 19, stride=2, padding=9, bias=False)
