"""Each case must compute what the stock module does. The report says how far fusion went."""

import copy
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from speedstats_models import fuse


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.other = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 1)
        self.bn, self.relu = nn.BatchNorm2d(4), nn.ReLU(inplace=True)
        self.shift, self.gain, self.log = nn.Parameter(torch.randn(4, 1, 1)), 1.0, []

    def forward(self, x):
        return self.relu(self.bn(self.conv(x)) + x) * self.gain


def outcome(model):
    torch.manual_seed(1)
    random.seed(1)
    x = torch.randn(2, 4, 5, 5, requires_grad=True)
    given = x.clone()
    output = model(given)
    model.zero_grad()
    (output * torch.randn(output.shape)).sum().backward()
    return output, given, x.grad, [weight.grad for weight in model.parameters()], model.state_dict()


def assert_same(model, stock):
    for training in (True, True, False):
        got, wanted = (outcome(each.train(training)) for each in (model, stock))
        torch.testing.assert_close(got, wanted, atol=1e-4, rtol=1e-4)


def both(model):
    return fuse(copy.deepcopy(model)), model


CASES = []


def case(pattern):
    return lambda forward: CASES.append(pytest.param(forward, pattern, id=forward.__name__))


@case("bn+add+relu6")
def functions_and_a_sum_from_the_left(self, x):
    return functional.relu6(torch.add(x, self.bn(self.conv(x))))


@case("bn+add+relu")
def a_shortcut_computed_in_between(self, x):
    y = self.bn(self.conv(x))
    y += self.other(x)
    return y.relu_()


@case("bn+add+relu")
def a_sum_that_broadcasts(self, x):
    return self.relu(self.bn(x) + self.shift)


@case("bn+add+relu")
def a_sum_that_grows_and_promotes(self, x):
    wide = x.double()
    return self.relu(self.bn(x.mean((2, 3), keepdim=True) * 9) + wide)


@case("bn")
def a_scaled_sum(self, x):
    return self.relu(torch.add(self.bn(x), x, alpha=2))


@case("bn")
def a_value_with_two_readers(self, x):
    y = self.bn(x)
    return torch.relu(y) * y


@case("bn+add")
def a_sum_with_two_readers(self, x):
    y = self.bn(x) + x
    return torch.relu(y) * y


@case("bn")
def a_relu_in_place_whose_result_is_dropped(self, x):
    y = self.bn(x)
    self.relu(y)
    return y


@case("bn")
def a_sum_into_the_callers_tensor(self, x):
    x += self.bn(x * 2)
    return self.relu(x)


@case("bn+relu")
def an_alias_of_a_sum_in_place(self, x):
    y = alias = self.relu(self.bn(x)) * 2
    y += x
    return alias


@case("bn+add")
def statistics_used_twice_in_order(self, x):
    first = self.bn(self.conv(x))
    return first + self.bn(self.other(x) * 5)


@case("bn+relu")
def a_branch_on_training(self, x):
    y = self.relu(self.bn(x))
    return y * 2 if self.training else y


@case("bn+relu")
def a_branch_on_the_inputs_type(self, x):
    return self.relu(self.bn(x if isinstance(x, torch.Tensor) else x[0]))


@case("bn+relu")
def a_view_of_feature_maps(self, x):
    return self.relu(self.bn(self.conv(x))).view(x.size(0), -1)


@case("bn+relu")
def a_write_through_a_view(self, x):
    y = self.other(self.relu(self.bn(self.conv(x))))
    y.view(2, -1)[:, :9].mul_(3)
    return y


@case("bn")
def a_view_in_code_that_cannot_be_traced(self, x):
    y = self.relu(self.bn(self.conv(x)))
    return y.view(2, -1) if y.sum() > 0 else y


@case("bn")
def pythons_random_numbers(self, x):
    return self.relu(self.bn(x)) * random.random()


@case("bn")
def torchs_random_numbers(self, x):
    return self.relu(self.bn(x)) * torch.rand(())


@case("bn")
def a_counter(self, x):
    self.gain += 1
    return self.relu(self.bn(x)) * self.gain


@case("bn")
def a_list_that_grows(self, x):
    self.log.append(1)
    return self.relu(self.bn(x)) * len(self.log)


@case("bn")
def no_grad(self, x):
    with torch.no_grad():
        gate = self.other(x)
    return self.relu(self.bn(x)) * gate


@case("bn")
def a_checkpoint(self, x):
    return self.relu(self.bn(checkpoint(self.conv, x, use_reentrant=False)))


@pytest.mark.parametrize(("forward", "pattern"), CASES)
def test_forward(forward, pattern):
    torch.manual_seed(0)
    model, stock = both(type("Case", (Block,), {"forward": forward})())
    assert model.fusion_report.fused == {"bn": pattern}
    assert_same(model, stock)


class OddNorm(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x) * 2


class OddReLU(nn.ReLU):
    def forward(self, x):
        return super().forward(x) - 1


def halve(_module, _args, output):
    return output / 2


CHANGES = {
    "hook on the norm": lambda block: block.bn.register_forward_hook(halve),
    "hook on the activation": lambda block: block.relu.register_forward_hook(halve),
    "hook on the block": lambda block: block.register_forward_hook(halve),
    "subclass of the norm": lambda block: setattr(block, "bn", OddNorm(4)),
    "subclass of the activation": lambda block: setattr(block, "relu", OddReLU()),
    "another norm": lambda block: setattr(block, "bn", nn.GroupNorm(2, 4)),
    "patched activation": lambda block: setattr(block.relu, "forward", torch.tanh),
    "attribute": lambda block: setattr(block, "gain", 3.0),
}


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("before", [True, False])
def test_a_change_before_or_after_fusing(name, before):
    stock = Block()
    model = copy.deepcopy(stock) if before else fuse(copy.deepcopy(stock))
    CHANGES[name](model)
    CHANGES[name](stock)
    assert_same(fuse(model) if before else model, stock)


OFFSET = 0.0


class Tunable(Block):
    power = 1

    def __init__(self):
        super().__init__()
        self.gains, self.config, self.squash, self._level = [1.0], SimpleNamespace(gain=1.0), torch.tanh, 0.0
        self.register_parameter("gamma", None)

    @property
    def level(self):
        return self._level

    def forward(self, x):
        y = self.squash(self.relu(self.bn(self.conv(x)))) * self.gains[0] * self.config.gain * self.conv.dilation[0]
        return (y if self.gamma is None else y * self.gamma) ** self.power + OFFSET + self.level


FROZEN_BY_A_TRACE = {
    "list": lambda block, _: block.gains.insert(0, 2.0),
    "object": lambda block, _: setattr(block.config, "gain", 2.0),
    "function": lambda block, _: setattr(block, "squash", torch.sigmoid),
    "parameter": lambda block, _: setattr(block, "gamma", nn.Parameter(torch.tensor(2.0))),
    "property": lambda block, _: setattr(block, "_level", 2.0),
    "child": lambda block, _: setattr(block.conv, "dilation", (2, 2)),
    "class": lambda _, patch: patch.setattr(Tunable, "power", 2),
    "global": lambda _, patch: patch.setitem(globals(), "OFFSET", 2.0),
}


@pytest.mark.parametrize("name", FROZEN_BY_A_TRACE)
def test_a_value_that_changes_after_fusing(name, monkeypatch):
    model, stock = both(Tunable())
    assert model.fusion_report.fused == {"bn": "bn+relu"}
    for each in (model, stock):
        FROZEN_BY_A_TRACE[name](each, monkeypatch)
    assert_same(model, stock)


def test_torch_compile_follows_those_values(monkeypatch):
    model, stock = both(Tunable())
    compiled, x = torch.compile(model, fullgraph=True, backend="eager"), torch.randn(2, 4, 5, 5)
    with monkeypatch.context() as patch:
        patch.setattr(nn.ReLU, "forward", None)  # it has been taken in
        output = compiled(x)
    torch.testing.assert_close(output, stock(x))
    monkeypatch.setitem(globals(), "OFFSET", 2.0)
    torch.testing.assert_close(compiled(x), stock(x))


def test_a_numpy_value_is_not_frozen():
    block = Block()
    block.gain = np.float64(2)
    assert "NumPy value gain" in fuse(block).fusion_report.left_alone[""]


def test_the_report_says_why():
    class Branches(Block):
        def forward(self, x):
            return super().forward(x) if x.sum() > 0 else x

    report = fuse(nn.Sequential(Branches(), OddNorm(4), nn.BatchNorm2d(4).double())).fusion_report
    assert list(report.left_alone) == ["0", "1", "2"]
    assert "cannot be traced" in report.left_alone["0"]
    assert "left alone 1: it is a OddNorm" in str(report)


def test_other_dimensions_and_a_layer_used_twice():
    norm = nn.BatchNorm1d(4)
    model, stock = both(
        nn.Sequential(nn.Flatten(2), norm, nn.ReLU(), norm, nn.Unflatten(2, (5, 5, 1)), nn.BatchNorm3d(4))
    )
    assert model.fusion_report.fused == {"1": "bn+relu", "5": "bn"}
    assert_same(model, stock)


def test_the_caller_gets_its_own_layout_back():
    model, x = fuse(Block()), torch.randn(2, 4, 5, 5)
    assert model(x).is_contiguous()
    assert model(x.contiguous(memory_format=torch.channels_last)).is_contiguous(memory_format=torch.channels_last)
