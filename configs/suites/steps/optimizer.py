"""One optimizer step on ResNet50's 161 parameters."""

import torch

from speedstats_models.nets import build_net
from speedstats_models.optim import FusedAdam, FusedSGD

RULES = {"sgd": (FusedSGD, torch.optim.SGD, {"momentum": 0.9}), "adam": (FusedAdam, torch.optim.Adam, {})}


def make_step(rule, kind, device):
    """`kind` is "ours", or the switch that picks one of torch's implementations: "foreach" or "fused"."""
    torch.manual_seed(0)
    params = list(build_net("resnet50", torch.nn, 1000).to(device).parameters())
    for param in params:
        param.grad = torch.randn_like(param)
    ours, torchs, options = RULES[rule]
    options = {"lr": 1e-3, "weight_decay": 1e-4, **options}
    return (ours(params, **options) if kind == "ours" else torchs(params, **options, **{kind: True})).step
